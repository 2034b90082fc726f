#include "runtime/kernel_host.h"

#include "runtime/threads.h"

namespace torch_ops {

template <class Body>
auto KernelHost::or_zero(const Body& body) -> decltype(body()) {
  try {
    return body();
  } catch (...) {
    if (!failed_.exchange(true)) failure_ = std::current_exception();
    return {};
  }
}

torch_ops_call KernelHost::make_call(const torch_ops_attribute* attributes, const int64_t* sizes) {
  torch_ops_call made{};
  made.abi_version = TORCH_OPS_ABI_VERSION;
  made.threads = thread_count();
  made.attributes = attributes;
  made.sizes = sizes;
  made.host = this;
  made.parallel_for = parallel_for;
  made.workspace = [](const torch_ops_call* call, int64_t bytes) {
    return of(call).or_zero([&] { return of(call).workspace(bytes); });
  };
  made.fail = [](const torch_ops_call* call, torch_ops_status status, const char* message) {
    of(call).or_zero([&] {
      of(call).throw_failure(status, message);
      return 0;
    });
  };
  made.allocate_output = [](const torch_ops_call* call, int32_t index, DType dtype, int32_t rank,
                            const int64_t* shape) {
    KernelHost& self = of(call);
    return self.or_zero([&]() -> const torch_ops_tensor* {
      return &self.outputs_.emplace_front(
          self.allocate_output(index, dtype, {shape, shape + rank}));
    });
  };
  made.allow_any_order = [](const torch_ops_call* call) {
    return of(call).or_zero([&] {
      of(call).throw_if_deterministic();
      return 1;
    });
  };
  return made;
}

}  // namespace torch_ops

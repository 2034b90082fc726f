#include "runtime/kernel_host.h"

#include <chrono>

#include "runtime/matrix_product.h"
#include "runtime/threads.h"

namespace torch_ops {
namespace {

std::atomic<InterruptCheck> interrupt_check{nullptr};

// A check may have to wait for Python's lock, so it is made seldom.
void check_for_interrupt() {
  constexpr std::chrono::milliseconds kInterval(100);
  thread_local std::chrono::steady_clock::time_point last_check;
  const auto now = std::chrono::steady_clock::now();
  const InterruptCheck check = interrupt_check.load();
  if (check == nullptr || now - last_check < kInterval) return;
  last_check = now;
  check();
}

}  // namespace

void set_interrupt_check(InterruptCheck check) { interrupt_check = check; }

template <class Body>
auto KernelHost::or_zero(const Body& body) -> decltype(body()) {
  try {
    return body();
  } catch (...) {
    if (!failed_.exchange(true)) failure_ = std::current_exception();
    return {};
  }
}

const void* KernelHost::guarded(const torch_ops_call* call,
                                const std::function<const void*()>& body) {
  return of(call).or_zero(body);
}

torch_ops_call KernelHost::make_call(const torch_ops_entry& entry,
                                     const torch_ops_attribute* attributes, const int64_t* sizes) {
  torch_ops_call made{};
  made.abi_version = TORCH_OPS_ABI_VERSION;
  made.threads = thread_count();
  made.attributes = attributes;
  made.sizes = sizes;
  made.host = this;
  made.entry = &entry;
  made.gpu = gpu();
  made.parallel_for = parallel_for;
  made.workspace = [](const torch_ops_call* call, int64_t bytes) {
    return of(call).or_zero([&] { return of(call).workspace(bytes); });
  };
  made.residual = [](const torch_ops_call* call, int32_t index, int64_t bytes) {
    return of(call).or_zero([&] { return of(call).residual(index, bytes); });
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
  made.must_stop = [](const torch_ops_call* call) -> int32_t {
    of(call).or_zero([] {
      check_for_interrupt();
      return 0;
    });
    return of(call).failed_.load() ? 1 : 0;
  };
  if (!can_multiply()) return made;
  made.multiply = [](const torch_ops_call* call, const torch_ops_product* product) {
    return of(call).or_zero([&] { return multiply(*product, of(call).gpu()); });
  };
  return made;
}

}  // namespace torch_ops

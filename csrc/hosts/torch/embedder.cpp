#include "hosts/torch/embedder.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <chrono>

namespace torch_ops {
namespace {

std::atomic<Embedder*> installed_embedder{new Embedder};
thread_local const Function* differentiated_function = nullptr;

void wait_for_devices(const Stack& arguments) {
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensor() || !argument.toTensor().is_cuda()) continue;
    const c10::impl::VirtualGuardImpl devices(at::kCUDA);
    devices.synchronizeStream(devices.getStream(argument.toTensor().device()));
  }
}

}  // namespace

TensorLists Embedder::call_backward(const Function& forward, const Stack& /*arguments*/) {
  raise(forward,
        "its backward is a Python function, and this program has no Python; register an "
        "operator as its backward");
}

std::optional<TensorLists> Embedder::call_fake(const Function& /*function*/,
                                               const Stack& /*arguments*/) {
  return std::nullopt;
}

std::optional<TensorLists> Embedder::call_on_shards(const Function& /*function*/,
                                                    const Stack& /*arguments*/) {
  return std::nullopt;
}

int64_t Embedder::vmap_level() { C10_THROW_ERROR(Error, "vmap needs `import torch_ops`"); }

Embedder& embedder() { return *installed_embedder.load(std::memory_order_acquire); }
void set_embedder(Embedder& embedder) { installed_embedder.store(&embedder); }

GradientScope::GradientScope(const Function& forward)
    : outer_(std::exchange(differentiated_function, &forward)) {}
GradientScope::~GradientScope() { differentiated_function = outer_; }

TensorLists observe(const Function& function, bool is_python_backward, const Stack& arguments,
                    c10::function_ref<TensorLists()> body) {
  wait_for_devices(arguments);
  const auto start = std::chrono::steady_clock::now();
  TensorLists results = body();
  wait_for_devices(arguments);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  embedder().observe(
      {function, differentiated_function, is_python_backward, arguments, results, time.count()});
  return results;
}

}  // namespace torch_ops

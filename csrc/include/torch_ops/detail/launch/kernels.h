// A plan's kernels, each loaded into a context when it is first launched there.
#pragma once

#include <map>
#include <mutex>
#include <tuple>
#include <vector>

#include <torch_ops/abi.h>
#include <torch_ops/detail/launch/driver.h>
#include <torch_ops/detail/launch/plan.h>

namespace torch_ops::detail::launch {

// Safe on any thread.
class Kernels {
 public:
  virtual ~Kernels() = default;

  // Null if the host has recorded a failure.
  void* function(const torch_ops_call* call, const ContextScope& scope, const Plan& plan,
                 int kernel, bool is_narrow) {
    const std::tuple key(scope.context(), kernel, is_narrow);
    std::unique_lock lock(mutex_);
    if (const auto known = functions_.find(key); known != functions_.end()) return known->second;
    lock.unlock();  // a build waits for Python's lock
    const Driver& driver = Driver::get();
    const void* code = image(call, kernel, is_narrow, driver.architecture(scope.device()));
    if (code == nullptr) return nullptr;
    lock.lock();
    void*& module = modules_[{scope.context(), code}];
    if (module == nullptr) driver.load_module(&module, code);
    void* found = nullptr;
    driver.get_function(&found, module, plan.kernel_names[kernel]);
    return functions_[key] = found;
  }

 private:
  // A cubin or PTX that holds the kernel, and lives as long as this does. Null as above.
  virtual const void* image(const torch_ops_call* call, int kernel, bool is_narrow,
                            int architecture) = 0;

  std::mutex mutex_;
  std::map<std::tuple<void*, int, bool>, void*> functions_;
  std::map<std::pair<void*, const void*>, void*> modules_;
};

// What device code was compiled for.
struct Architecture {
  int number;  // as in sm_90
  bool is_ptx;
  bool is_exact = false;  // as sm_90a is

  // The driver compiles PTX for any later GPU. A cubin runs on later ones of its major version.
  bool runs_on(int gpu) const {
    return number == gpu || (!is_exact && number < gpu && (is_ptx || number / 10 == gpu / 10));
  }
};

// The kernels of a wheel.
class EmbeddedKernels final : public Kernels {
 public:
  struct Images {
    Architecture architecture;
    const void* narrow;
    const void* wide;
  };

  // The best come first.
  explicit EmbeddedKernels(std::vector<Images> images) : images_(std::move(images)) {}

 private:
  const void* image(const torch_ops_call* /*call*/, int /*kernel*/, bool is_narrow,
                    int architecture) override {
    for (const Images& own : images_) {
      if (own.architecture.runs_on(architecture)) return is_narrow ? own.narrow : own.wide;
    }
    throw CudaError("its wheel has no code for sm_" + std::to_string(architecture) +
                    ". Add this GPU's architecture to TORCH_CUDA_ARCH_LIST and build again");
  }

  const std::vector<Images> images_;
};

}  // namespace torch_ops::detail::launch

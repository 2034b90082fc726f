// CUDA's driver API. It is found at run time, so nothing links to it and no toolkit is needed.
#pragma once

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace torch_ops::detail::launch {

struct CudaError : std::runtime_error {
  explicit CudaError(const std::string& words) : std::runtime_error("CUDA error: " + words) {}
};

class Driver {
  template <class... Parameters>
  struct Function {
    int (*address)(Parameters...);

    explicit Function(const char* symbol) {
      void* library = dlopen("libcuda.so.1", RTLD_NOW);
      address = reinterpret_cast<decltype(address)>(library ? dlsym(library, symbol) : nullptr);
      if (address == nullptr) throw CudaError(std::string("no NVIDIA driver: ") + dlerror());
    }

    void operator()(Parameters... arguments) const {
      if (const int error = address(arguments...)) throw CudaError(get().explain(error));
    }
  };

 public:
  // Throws CudaError if there is no driver, as each function does if it fails.
  static const Driver& get() {
    static const Driver driver;
    return driver;
  }

  // As in sm_90.
  int architecture(int device) const {
    constexpr int kMajor = 75, kMinor = 76;
    int major = 0, minor = 0;
    get_attribute(&major, kMajor, device);
    get_attribute(&minor, kMinor, device);
    return 10 * major + minor;
  }

  // Handles are void*, and enumerations int. A test compares all these with NVIDIA's cuda.h.
  // clang-format off
  Function<unsigned> initialize{"cuInit"};
  Function<int, const char**> get_error_string{"cuGetErrorString"};
  Function<int*> count_devices{"cuDeviceGetCount"};
  Function<int*, int> get_device{"cuDeviceGet"};
  Function<int*, int, int> get_attribute{"cuDeviceGetAttribute"};
  Function<void**, int> retain_primary_context{"cuDevicePrimaryCtxRetain"};
  Function<int> release_primary_context{"cuDevicePrimaryCtxRelease_v2"};
  Function<void**> get_context{"cuCtxGetCurrent"};
  Function<int*> get_device_of_context{"cuCtxGetDevice"};
  Function<void*> push_context{"cuCtxPushCurrent_v2"};
  Function<void**> pop_context{"cuCtxPopCurrent_v2"};
  Function<void**, const void*> load_module{"cuModuleLoadData"};
  Function<void**, void*, const char*> get_function{"cuModuleGetFunction"};
  Function<uint64_t, uint8_t, size_t, void*> set_bytes{"cuMemsetD8Async"};
  Function<void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**, void**> launch{"cuLaunchKernel"};
  // clang-format on

 private:
  std::string explain(int error) const {
    constexpr int kInvalidImage = 200, kUnsupportedPtx = 222, kCaptureUnsupported = 900;
    const char* words = nullptr;
    get_error_string.address(error, &words);
    std::string text = words != nullptr ? words : "number " + std::to_string(error);
    if (error == kInvalidImage || error == kUnsupportedPtx) {
      text += ". The driver may be older than the compiler: run python -m torch_ops doctor";
    } else if (error == kCaptureUnsupported) {
      text += ". Call the operator once to warm up before capturing a graph";
    }
    return text;
  }
};

// Makes a context of the GPU current while it lives. PyTorch's autograd threads may have none, as
// only the runtime API would make one current by itself.
class ContextScope {
 public:
  // With a negative `gpu`, the current context is the right one.
  explicit ContextScope(int gpu) {
    const Driver& driver = Driver::get();
    driver.get_context(&context_);
    if (context_ != nullptr || gpu < 0) driver.get_device_of_context(&device_);
    int wanted = device_;
    if (gpu >= 0) driver.get_device(&wanted, gpu);
    if (std::exchange(device_, wanted) == wanted) return;
    driver.retain_primary_context(&context_, device_);
    driver.push_context(context_);
    is_pushed_ = true;
  }

  // The framework whose tensors these are keeps the primary context alive.
  ~ContextScope() {
    if (!is_pushed_) return;
    Driver::get().pop_context.address(&context_);
    Driver::get().release_primary_context.address(device_);
  }

  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

  void* context() const { return context_; }
  int device() const { return device_; }

 private:
  void* context_ = nullptr;
  int device_ = -1;
  bool is_pushed_ = false;
};

}  // namespace torch_ops::detail::launch

// Stands in for NVIDIA's driver, with an sm_90 and an sm_80. It keeps the rules that NVIDIA
// documents for contexts: each thread has a stack of them, which starts empty; a module belongs to
// the one that was current when it was loaded; and work needs that one to be current again.
#include <dlfcn.h>

#include <atomic>
#include <string>
#include <vector>

#include "host.h"

namespace {

constexpr int kGpus = 2;
constexpr int kInvalidValue = 1, kInvalidDevice = 101, kInvalidImage = 200, kInvalidContext = 201,
              kInvalidHandle = 400, kNotFound = 500;

struct Context {
  int gpu;
};

struct Module {
  const Context* context;
  void* library;
};

struct Function {
  const Context* context;
  const emulation::Kernel* kernel;
};

Context primary_contexts[kGpus] = {{0}, {1}};
std::atomic<int> retained{0};
thread_local std::vector<Context*> stack;

Context* current() { return stack.empty() ? nullptr : stack.back(); }

// Not the GPU's number, so that one cannot be taken for the other.
int handle_of(int gpu) { return 100 + gpu; }
bool is_device(int handle) { return handle >= handle_of(0) && handle < handle_of(kGpus); }

template <class T>
int give(T* result, T value) {
  *result = value;
  return 0;
}

}  // namespace

int64_t emulation::driver_state() { return static_cast<int64_t>(stack.size() << 32) + retained; }

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
extern "C" {

int cuInit(unsigned flags) { return flags == 0 ? 0 : kInvalidValue; }
int cuDriverGetVersion(int* version) { return give(version, 12080); }
int cuDeviceGetCount(int* count) { return give(count, kGpus); }

int cuGetErrorString(int error, const char** words) {
  if (error == kInvalidContext) return give(words, "invalid device context");
  if (error == kInvalidImage) return give(words, "device kernel image is invalid");
  return give(words, cudaGetErrorString(static_cast<cudaError_t>(error)));
}

int cuDeviceGet(int* device, int gpu) {
  return is_device(handle_of(gpu)) ? give(device, handle_of(gpu)) : kInvalidDevice;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  if (!is_device(device)) return kInvalidDevice;
  if (attribute == 75) return give(value, device == handle_of(0) ? 9 : 8);
  return attribute == 76 ? give(value, 0) : kInvalidValue;
}

int cuDevicePrimaryCtxRetain(Context** context, int device) {
  if (!is_device(device)) return kInvalidDevice;
  ++retained;
  return give(context, &primary_contexts[device - handle_of(0)]);
}

int cuDevicePrimaryCtxRelease_v2(int device) {
  if (!is_device(device)) return kInvalidDevice;
  return retained-- > 0 ? 0 : kInvalidContext;
}

int cuCtxGetCurrent(Context** context) { return give(context, current()); }

int cuCtxGetDevice(int* device) {
  return current() != nullptr ? give(device, handle_of(current()->gpu)) : kInvalidContext;
}

int cuCtxPushCurrent_v2(Context* context) {
  stack.push_back(context);
  return 0;
}

int cuCtxPopCurrent_v2(Context** context) {
  if (stack.empty()) return kInvalidContext;
  *context = stack.back();
  stack.pop_back();
  return 0;
}

int cuModuleLoadData(Module** module, const char* path) {
  if (current() == nullptr) return kInvalidContext;
  void* library = dlopen(path, RTLD_NOW);
  return library != nullptr ? give(module, new Module{current(), library}) : kInvalidImage;
}

int cuModuleGetFunction(Function** function, const Module* module, const char* name) {
  const void* kernel = dlsym(module->library, ("emulated_" + std::string(name)).c_str());
  if (kernel == nullptr) return kNotFound;
  return give(function,
              new Function{module->context, static_cast<const emulation::Kernel*>(kernel)});
}

int cuMemsetD8Async(void* p, uint8_t byte, size_t count, cudaStream_t stream) {
  if (current() == nullptr) return kInvalidContext;
  emulation::expect_context_of_call(current()->gpu);
  return cudaMemsetAsync(p, byte, count, stream);
}

int cuLaunchKernel(const Function* function, unsigned blocks_x, unsigned blocks_y,
                   unsigned blocks_z, unsigned threads_x, unsigned threads_y, unsigned threads_z,
                   unsigned shared_bytes, cudaStream_t stream, void** arguments, void** extra) {
  if (current() == nullptr) return kInvalidContext;
  if (current() != function->context) return kInvalidHandle;
  if (shared_bytes != 0 || extra != nullptr) return kInvalidValue;
  emulation::expect_context_of_call(current()->gpu);
  const auto [image, run, strides] = *function->kernel;
  // With few blocks, small tensors take several strides of the grid.
  const dim3 blocks(strides && blocks_x > 3 ? 3 : blocks_x, blocks_y, blocks_z);
  emulation::launch({blocks, {threads_x, threads_y, threads_z}, stream}, image, run,
                    static_cast<void*>(arguments));
  return cudaGetLastError();
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

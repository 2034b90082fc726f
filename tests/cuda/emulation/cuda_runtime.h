// Enough of CUDA for a host compiler to build `.cu` source and run it on the CPU, for tests only.
// Each thread of a block is a fibre, so barriers and shuffles really wait (see blocks.cpp).
#pragma once

#include <assert.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#include <torch_ops/abi.h>

// NOLINTBEGIN: the names and types are CUDA's.
#define __CUDACC__ 1
#define __global__
#define __device__
#define __host__
#define __shared__ static  // blocks run one at a time
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __assert_fail emulation::fail_assertion

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidConfiguration,
  cudaErrorNoKernelImageForDevice,
  cudaErrorInsufficientDriver,
  cudaErrorStreamCaptureUnsupported,
  cudaErrorAssert
};
using cudaStream_t = struct CUstream_st*;
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

extern "C" __attribute__((visibility("hidden"))) char __ehdr_start, _end;  // the linker's

#pragma GCC visibility push(default)
namespace emulation {

// The library that holds a kernel, and with it the statics that stand for shared memory.
struct Image {
  const void* begin;
  const void* end;
};

cudaError_t launch(const cudaLaunchConfig_t& configuration, Image image, void (*body)(void*),
                   void* context);
// Runs `kernel` on CPU tensors, with what the runtime would give it on a GPU (see host.cpp).
void call_as_on_gpu(const torch_ops_call* call, torch_ops_kernel kernel);

template <torch_ops_kernel Kernel>
void as_on_gpu(const torch_ops_call* call) {
  call_as_on_gpu(call, Kernel);
}

// Every lane of `mask` offers a value, and gets that of the lane it names.
uint64_t exchange(unsigned mask, uint64_t value, unsigned source_lane);
unsigned lane();
// Makes the launch return an error. A GPU would report it at the next synchronisation.
void fail_assertion(const char* condition, const char* file, unsigned line, const char* function);

template <class T>
T shuffle(unsigned mask, T value, unsigned source_lane) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = exchange(mask, bits, source_lane < 32 ? source_lane : lane());
  memcpy(&value, &bits, sizeof value);
  return value;
}

}  // namespace emulation

void __syncthreads();
float atomicAdd(float* p, float value);
double atomicAdd(double* p, double value);
unsigned long long atomicAdd(unsigned long long* p, unsigned long long value);
unsigned atomicCAS(unsigned* p, unsigned expected, unsigned value);
unsigned long long atomicCAS(unsigned long long* p, unsigned long long expected,
                             unsigned long long value);
int atomicExch(int* p, int value);
cudaError_t cudaGetLastError();
const char* cudaGetErrorString(cudaError_t error);

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits) {
  return emulation::shuffle(mask, value, emulation::lane() ^ bits);
}

cudaError_t cudaMemsetAsync(void* p, int byte, size_t count, cudaStream_t stream);

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* configuration,
                               void (*kernel)(Parameters...), Arguments&&... arguments) {
  auto body = [&] { kernel(arguments...); };
  return emulation::launch(
      *configuration, {&__ehdr_start, &_end},
      [](void* context) { (*static_cast<decltype(body)*>(context))(); }, &body);
}

extern dim3 gridDim, blockDim, blockIdx, threadIdx;
#pragma GCC visibility pop
// NOLINTEND

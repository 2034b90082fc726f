// Enough of CUDA for a host compiler to build `.cu` source and run it on the CPU, for tests only.
// Each thread of a block is a fibre, so barriers and shuffles really wait (see blocks.cpp).
#pragma once

#include <assert.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#include <utility>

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

enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration = 9, cudaErrorAssert = 710 };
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

// What a generated module exports for each kernel, for the stand-in driver (see driver.cpp).
struct Kernel {
  Image image;
  void (*run)(void* arguments);
  bool strides;  // it would cover its work with fewer blocks too
};

template <class... Parameters, size_t... Positions>
void unpack(void (*kernel)(Parameters...), void** arguments, std::index_sequence<Positions...>) {
  kernel(*static_cast<Parameters*>(arguments[Positions])...);
}

template <class... Parameters>
void unpack(void (*kernel)(Parameters...), void* arguments) {
  unpack(kernel, static_cast<void**>(arguments), std::index_sequence_for<Parameters...>());
}

// emulated.py turns `kernel<<<configuration>>>` into `launcher(kernel, configuration)`.
template <class Function>
auto launcher(Function kernel, dim3 blocks, dim3 threads, size_t /*shared_bytes*/ = 0,
              cudaStream_t stream = nullptr) {
  return [=](auto... arguments) {
    auto body = [&] { kernel(arguments...); };
    launch(
        {blocks, threads, stream}, {&__ehdr_start, &_end},
        [](void* context) { (*static_cast<decltype(body)*>(context))(); }, &body);
  };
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

inline uint32_t __umulhi(uint32_t a, uint32_t b) { return uint64_t{a} * b >> 32; }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return static_cast<__uint128_t>(a) * b >> 64; }

extern dim3 gridDim, blockDim, blockIdx, threadIdx;
#pragma GCC visibility pop
// NOLINTEND

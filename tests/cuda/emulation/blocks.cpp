// Runs a launch block by block, with a fibre for each thread. Blocks and threads go in a shuffled
// order, so that a kernel which depends on one is found out.
#undef _FORTIFY_SOURCE  // it forbids jumping between stacks
#include <dlfcn.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <type_traits>
#include <utility>
#include <vector>

#include "cuda_runtime.h"
#include "host.h"
#include "races.h"

dim3 gridDim, blockDim, blockIdx, threadIdx;  // NOLINT: the names are CUDA's

namespace emulation {
namespace {

constexpr unsigned kWarp = 32;
constexpr unsigned kMostThreads = 1024;
constexpr size_t kStackBytes = 256 << 10;

struct Barrier {
  unsigned arrived = 0;
  uint64_t passed = 0;
};

struct Thread {
  jmp_buf registers;
  char* stack = nullptr;
  const Barrier* waits_at = nullptr;
  uint64_t passed_before = 0;
  bool is_done = false;
};

struct Warp {
  Barrier barrier;
  uint64_t offered[2][kWarp];  // two sets, as a lane may offer again before another has taken
};

jmp_buf scheduler;
Thread threads[kMostThreads];
Warp warps[kMostThreads / kWarp];
Barrier block_barrier;
unsigned live_threads = 0;
Thread* running = nullptr;
Accessor accessor;
void (*kernel)(void*) = nullptr;
void* kernel_context = nullptr;
cudaError_t last_error = cudaSuccess;

// The C library's own: AddressSanitizer's would take the frames left behind for dead ones.
const auto jump = reinterpret_cast<void (*)(jmp_buf, int)>(
    dlsym(dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD), "_longjmp"));

void yield() {
  if (_setjmp(running->registers) == 0) jump(scheduler, 1);
}

void release_if_full(Barrier& barrier, unsigned expected) {
  if (barrier.arrived == 0 || barrier.arrived < expected) return;
  barrier.arrived = 0;
  ++barrier.passed;
}

void wait_at(Barrier& barrier, unsigned expected) {
  running->waits_at = &barrier;
  running->passed_before = barrier.passed;
  ++barrier.arrived;
  release_if_full(barrier, expected);
  yield();
  running->waits_at = nullptr;
}

// A fibre serves the same thread number in block after block.
void fibre() {
  for (;;) {
    kernel(kernel_context);
    running->is_done = true;
    release_if_full(block_barrier, --live_threads);
    yield();
  }
}

dim3 coordinates(uint64_t number, dim3 shape) {
  return dim3(number % shape.x, number / shape.x % shape.y, number / shape.x / shape.y);
}

void resume(unsigned number) {
  running = &threads[number];
  threadIdx = coordinates(number, blockDim);
  accessor.thread = number;
  accessor.barriers = block_barrier.passed;
  if (_setjmp(scheduler) != 0) return;
  if (running->stack != nullptr) jump(running->registers, 1);
  running->stack = static_cast<char*>(mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {running->stack, 0, kStackBytes};
  makecontext(&start, fibre, 0);
  setcontext(&start);
}

void run_block(const std::vector<unsigned>& order) {
  live_threads = order.size();
  for (const unsigned number : order) threads[number].is_done = false;
  while (live_threads > 0) {
    bool has_moved = false;
    for (const unsigned number : order) {
      const Thread& thread = threads[number];
      if (thread.is_done) continue;
      if (thread.waits_at != nullptr && thread.waits_at->passed == thread.passed_before) continue;
      resume(number);
      has_moved = true;
    }
    if (!has_moved) die("deadlock: threads wait at a barrier or shuffle that others never reach");
  }
  running = nullptr;
}

template <class T>
std::vector<T> shuffled(T count) {
  static std::minstd_rand random;
  std::vector<T> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  return order;
}

template <class T, class Change>
T atomically(T* p, Change change) {
  if constexpr (std::is_floating_point_v<T>) expect_any_order_allowed();
  record(p, Access::Atomic);
  return std::exchange(*p, change(*p));
}

}  // namespace

void die(const char* message) {
  fprintf(stderr, "CUDA emulation, block %u, thread %u: %s\n", blockIdx.x, threadIdx.x, message);
  abort();
}

const Accessor* current_accessor(const void* address) {
  if (running == nullptr) return nullptr;
  return address >= running->stack && address < running->stack + kStackBytes ? nullptr : &accessor;
}

void fail_assertion(const char* condition, const char* file, unsigned line, const char* function) {
  fflush(stdout);
  fprintf(stderr, "%s:%u: %s: Assertion `%s` failed.\n", file, line, function, condition);
  last_error = cudaErrorAssert;
}

unsigned lane() { return accessor.thread % kWarp; }

uint64_t exchange(unsigned mask, uint64_t value, unsigned source_lane) {
  Warp& warp = warps[accessor.thread / kWarp];
  uint64_t* offered = warp.offered[warp.barrier.passed % 2];
  offered[lane()] = value;
  wait_at(warp.barrier, __builtin_popcount(mask));
  return offered[source_lane];
}

cudaError_t launch(const cudaLaunchConfig_t& configuration, Image image, void (*body)(void*),
                   void* context) {
  const auto [blocks, block, stream] = configuration;
  expect_stream_of_call(stream);
  watch_accesses(image);
  const uint64_t block_count = uint64_t{blocks.x} * blocks.y * blocks.z;
  const uint64_t thread_count = uint64_t{block.x} * block.y * block.z;
  if (block_count == 0 || blocks.x > INT32_MAX || blocks.y > 65535 || blocks.z > 65535 ||
      thread_count == 0 || thread_count > kMostThreads) {
    return last_error = cudaErrorInvalidConfiguration;
  }
  gridDim = blocks;
  blockDim = block;
  kernel = body;
  kernel_context = context;
  const std::vector<unsigned> order = shuffled<unsigned>(thread_count);
  for (const uint64_t number : shuffled(block_count)) {
    accessor.block = number;
    blockIdx = coordinates(number, blocks);
    run_block(order);
  }
  return last_error;
}

}  // namespace emulation

// NOLINTBEGIN: the names and types are CUDA's.
void __syncthreads() { emulation::wait_at(emulation::block_barrier, emulation::live_threads); }

#define ATOMIC_ADD(T)                                                    \
  T atomicAdd(T* p, T value) {                                           \
    return emulation::atomically(p, [=](T old) { return old + value; }); \
  }
ATOMIC_ADD(float)
ATOMIC_ADD(double)
ATOMIC_ADD(unsigned long long)

#define ATOMIC_CAS(T)                                                                      \
  T atomicCAS(T* p, T expected, T value) {                                                 \
    return emulation::atomically(p, [=](T old) { return old == expected ? value : old; }); \
  }
ATOMIC_CAS(unsigned)
ATOMIC_CAS(unsigned long long)

int atomicExch(int* p, int value) {
  return emulation::atomically(p, [=](int) { return value; });
}

cudaError_t cudaMemsetAsync(void* p, int byte, size_t count, cudaStream_t stream) {
  emulation::expect_stream_of_call(stream);
  memset(p, byte, count);
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return std::exchange(emulation::last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorAssert) return "device-side assert triggered";
  return error == cudaSuccess ? "no error" : "invalid configuration argument";
}
// NOLINTEND

// With -fsanitize=thread a compiler calls these functions at every access to memory. They stand in
// for the sanitizer's library, which cannot be loaded into a running Python. One file of a library
// includes this, and is built without that flag.
#pragma once

#include <pthread.h>

#include <torch_ops/detail/inspect/monitor.h>

// NOLINTBEGIN: the compiler and the linker choose these names
namespace torch_ops::detail::inspect {

void run(const torch_ops_call* call, torch_ops_kernel kernel, const Role* roles, int count) {
  try {
    Monitor monitor(call, roles, count);
    if (const auto& failure = monitor.run(kernel)) {
      call->fail(call, failure->status(), failure->what());
    }
  } catch (const std::bad_alloc&) {
    call->fail(call, TORCH_OPS_RUNTIME_ERROR,
               "there is no memory to watch it: use smaller tensors");
  }
}

// Not std::exchange: the linker could pick a copy of that which has hooks itself.
static void see(const volatile void* place, int64_t bytes, Access access) {
  Monitor* const monitor = Monitor::watching;
  if (monitor == nullptr) return;
  Monitor::watching = nullptr;
  monitor->see(const_cast<const void*>(place), bytes, access);
  Monitor::watching = monitor;
}

static void see_order(int order) {
  if (order != __ATOMIC_RELAXED && Monitor::watching != nullptr) Monitor::watching->see_lock();
}

#define TORCH_OPS_PLAIN_HOOKS(BYTES)                                                  \
  void __tsan_read##BYTES(void* place) { see(place, BYTES, Access::Read); }           \
  void __tsan_write##BYTES(void* place) { see(place, BYTES, Access::Write); }         \
  void __tsan_unaligned_read##BYTES(void* place) { see(place, BYTES, Access::Read); } \
  void __tsan_unaligned_write##BYTES(void* place) { see(place, BYTES, Access::Write); }

#define TORCH_OPS_ATOMIC_HOOK(BITS, NAME, ACCESS, RESULT, ...)                               \
  uint##BITS##_t __tsan_atomic##BITS##_##NAME(volatile uint##BITS##_t* place, __VA_ARGS__) { \
    see(place, BITS / 8, Access::ACCESS);                                                    \
    see_order(order);                                                                        \
    return RESULT;                                                                           \
  }
#define TORCH_OPS_UPDATE_HOOK(BITS, NAME, BUILTIN)                                        \
  TORCH_OPS_ATOMIC_HOOK(BITS, NAME, AtomicWrite, BUILTIN(place, value, __ATOMIC_SEQ_CST), \
                        uint##BITS##_t value, int order)
#define TORCH_OPS_SWAP(EXPECTED) \
  __atomic_compare_exchange_n(place, EXPECTED, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)
#define TORCH_OPS_ATOMIC_HOOKS(BITS)                                                          \
  TORCH_OPS_ATOMIC_HOOK(BITS, load, AtomicRead, __atomic_load_n(place, __ATOMIC_SEQ_CST),     \
                        int order)                                                            \
  TORCH_OPS_UPDATE_HOOK(BITS, store, __atomic_exchange_n)                                     \
  TORCH_OPS_UPDATE_HOOK(BITS, exchange, __atomic_exchange_n)                                  \
  TORCH_OPS_UPDATE_HOOK(BITS, fetch_add, __atomic_fetch_add)                                  \
  TORCH_OPS_UPDATE_HOOK(BITS, fetch_sub, __atomic_fetch_sub)                                  \
  TORCH_OPS_UPDATE_HOOK(BITS, fetch_and, __atomic_fetch_and)                                  \
  TORCH_OPS_UPDATE_HOOK(BITS, fetch_or, __atomic_fetch_or)                                    \
  TORCH_OPS_UPDATE_HOOK(BITS, fetch_xor, __atomic_fetch_xor)                                  \
  TORCH_OPS_UPDATE_HOOK(BITS, fetch_nand, __atomic_fetch_nand)                                \
  TORCH_OPS_ATOMIC_HOOK(BITS, compare_exchange_strong, AtomicWrite, TORCH_OPS_SWAP(old),      \
                        uint##BITS##_t* old, uint##BITS##_t value, int order, int)            \
  TORCH_OPS_ATOMIC_HOOK(BITS, compare_exchange_weak, AtomicWrite, TORCH_OPS_SWAP(old),        \
                        uint##BITS##_t* old, uint##BITS##_t value, int order, int)            \
  TORCH_OPS_ATOMIC_HOOK(BITS, compare_exchange_val, AtomicWrite, (TORCH_OPS_SWAP(&old), old), \
                        uint##BITS##_t old, uint##BITS##_t value, int order, int)

extern "C" {

TORCH_OPS_PLAIN_HOOKS(1)
TORCH_OPS_PLAIN_HOOKS(2)
TORCH_OPS_PLAIN_HOOKS(4)
TORCH_OPS_PLAIN_HOOKS(8)
TORCH_OPS_PLAIN_HOOKS(16)
TORCH_OPS_ATOMIC_HOOKS(8)
TORCH_OPS_ATOMIC_HOOKS(16)
TORCH_OPS_ATOMIC_HOOKS(32)
TORCH_OPS_ATOMIC_HOOKS(64)

void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}
void __tsan_vptr_read(void*) {}
void __tsan_vptr_update(void*, void*) {}
void __tsan_atomic_signal_fence(int) {}
void __tsan_atomic_thread_fence(int order) {
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  see_order(order);
}
void __tsan_read_range(void* place, size_t bytes) { see(place, bytes, Access::Read); }
void __tsan_write_range(void* place, size_t bytes) { see(place, bytes, Access::Write); }

// The linker's --wrap sends the library's calls of these here.
void* __real_memmove(void*, const void*, size_t);
void* __real_memset(void*, int, size_t);
int __real_pthread_mutex_lock(pthread_mutex_t*);

void* __wrap_memmove(void* target, const void* source, size_t bytes) {
  see(source, bytes, Access::Read);
  see(target, bytes, Access::Write);
  return __real_memmove(target, source, bytes);
}
void* __wrap_memset(void* target, int byte, size_t bytes) {
  see(target, bytes, Access::Write);
  return __real_memset(target, byte, bytes);
}
int __wrap_pthread_mutex_lock(pthread_mutex_t* mutex) {
  see_order(__ATOMIC_ACQUIRE);
  return __real_pthread_mutex_lock(mutex);
}
[[gnu::alias("__wrap_memmove")]] void* __wrap_memcpy(void*, const void*, size_t);
[[gnu::alias("__wrap_memmove")]] void* __tsan_memcpy(void*, const void*, size_t);
[[gnu::alias("__wrap_memmove")]] void* __tsan_memmove(void*, const void*, size_t);
[[gnu::alias("__wrap_memset")]] void* __tsan_memset(void*, int, size_t);

}  // extern "C"
}  // namespace torch_ops::detail::inspect
// NOLINTEND

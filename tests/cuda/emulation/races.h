// Finds data races between the threads of an emulated launch.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "cuda_runtime.h"

namespace emulation {

// Two accesses are ordered only if one thread made both, or a barrier of their block parts them.
struct Accessor {
  uint64_t block = 0;
  unsigned thread = 0;
  uint64_t barriers = 0;
};

enum class Access : uint8_t { Read, Write, Atomic };

// Null outside a kernel, and for an address on the running thread's stack.
const Accessor* current_accessor(const void* address);

void record(const void* address, Access access);
void watch_accesses(Image image);  // of a new launch

[[noreturn]] void die(const char* message);

}  // namespace emulation

// Advice to the system about the memory that kernels are about to fill.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

namespace torch_ops {

// Large blocks come fresh from the system, and faulting in small pages costs more than a kernel.
inline void prefer_huge_pages(void* block, size_t bytes) {
  constexpr size_t kSmallest = size_t{4} << 20;
  if (bytes < kSmallest) return;
  const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const uintptr_t skipped = -reinterpret_cast<uintptr_t>(block) % page;
  madvise(static_cast<char*>(block) + skipped, (bytes - skipped) / page * page, MADV_HUGEPAGE);
}

}  // namespace torch_ops

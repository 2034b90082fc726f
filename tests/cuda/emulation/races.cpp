// Fibres never interrupt each other, so a race would lose no update. Instead kernels are built with
// -fsanitize=thread, and the hooks that it calls are these rather than ThreadSanitizer's.
#include "races.h"

#include <unordered_map>

namespace emulation {
namespace {

constexpr int kKinds = 3;

struct History {
  // Of each kind, the last access and the last by another thread: one of them is not by this one.
  Accessor last[kKinds][2];
  int count[kKinds] = {};
};

std::unordered_map<const void*, History> histories;
Image kernel_image;

bool is_same_thread(const Accessor& a, const Accessor& b) {
  return a.block == b.block && a.thread == b.thread;
}

}  // namespace

void record(const void* address, Access access) {
  const Accessor* now = current_accessor(address);
  if (now == nullptr) return;
  // Shared memory is static here, and every block has its own.
  const bool is_shared = address >= kernel_image.begin && address < kernel_image.end;
  History& history = histories[address];
  for (const Access kind : {Access::Read, Access::Write, Access::Atomic}) {
    if (kind == access && kind != Access::Write) continue;
    for (int k = 0; k < history.count[static_cast<int>(kind)]; ++k) {
      const Accessor& then = history.last[static_cast<int>(kind)][k];
      const bool races = then.block == now->block
                             ? then.thread != now->thread && then.barriers == now->barriers
                             : !is_shared;
      if (races) die("data race: two threads reach one address, and no barrier parts them");
    }
  }
  Accessor* last = history.last[static_cast<int>(access)];
  int& count = history.count[static_cast<int>(access)];
  if (count == 0 || !is_same_thread(last[0], *now)) {
    last[1] = last[0];
    count += count < 2 ? 1 : 0;
  }
  last[0] = *now;
}

void watch_accesses(Image image) {
  kernel_image = image;
  histories.clear();
}

}  // namespace emulation

// NOLINTBEGIN: the names are the compiler's.
static void record_words(void* p, size_t bytes, emulation::Access access) {
  for (size_t k = 0; k < bytes; k += 4) emulation::record(static_cast<char*>(p) + k, access);
}

#define HOOK(name, bytes, access)                      \
  extern "C" void __tsan_##name##bytes(void* p) {      \
    record_words(p, bytes, emulation::Access::access); \
  }
#define HOOKS(bytes)                \
  HOOK(read, bytes, Read)           \
  HOOK(write, bytes, Write)         \
  HOOK(unaligned_read, bytes, Read) \
  HOOK(unaligned_write, bytes, Write)

HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)

extern "C" {
void __tsan_read_range(void* p, size_t bytes) { record_words(p, bytes, emulation::Access::Read); }
void __tsan_write_range(void* p, size_t bytes) { record_words(p, bytes, emulation::Access::Write); }
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}
void __tsan_vptr_update(void*, void*) {}
}
// NOLINTEND

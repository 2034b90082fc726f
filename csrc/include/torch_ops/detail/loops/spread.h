// Giving each thread whole tiles of a product, with all that is computed around them.
#pragma once

#include "tasks.h"

namespace torch_ops::detail::simd {

// Hands out the steps of a loop whose tiles are independent, to whichever thread asks first.
class SpreadTiles {
 public:
  // `bytes` is about the size of the temporaries that each thread needs.
  TORCH_OPS_SETUP SpreadTiles(const torch_ops_call* call, int64_t count, double bytes)
      : call_(call), count_(count) {
    constexpr double kMostBytes = 1 << 27;
    constexpr int64_t kTilesToBalance = 4;
    const int64_t threads = call->threads;
    is_spread_ = threads > 1 && bytes * static_cast<double>(threads) <= kMostBytes &&
                 (count % threads == 0 || count >= kTilesToBalance * threads);
    if (is_spread_) share_ = padded(static_cast<int64_t>(bytes)) + kSpareBytes;
  }

  // Calls body(call) on each thread, with a call that has no threads of its own. With too few
  // tiles it is called once, and the threads share each of them.
  template <class Body>
  TORCH_OPS_INLINE void run(Body body) {
    if (!is_spread_) return body(call_);
    char* const memory = allocate<char>(call_, share_ * call_->threads);
    if (memory == nullptr) return;
    for_ranges(call_, call_->threads, 1, [&](int64_t thread, int64_t /*end*/) {
      const SerialCall serial(this, memory + thread * share_);
      body(&serial);
    });
  }

  bool take(int64_t& step) {
    step = __atomic_fetch_add(&next_, 1, __ATOMIC_RELAXED);
    return step < count_ && !has_nan();
  }

  void note_nan() { __atomic_store_n(&has_nan_, true, __ATOMIC_RELAXED); }
  bool has_nan() const { return __atomic_load_n(&has_nan_, __ATOMIC_RELAXED); }

 private:
  static constexpr int64_t kSpareBytes = 1 << 16;  // for rows of scratch

  // It asks the host for workspace only when its own share is used up.
  struct SerialCall : torch_ops_call {
    SerialCall(SpreadTiles* tiles, char* memory)
        : torch_ops_call(*tiles->call_), tiles(tiles), memory(memory) {
      threads = 1;
      parallel_for = [](const torch_ops_call*, int64_t begin, int64_t end, int64_t,
                        torch_ops_task task, void* context) { task(context, begin, end); };
      workspace = [](const torch_ops_call* call, int64_t bytes) -> void* {
        const auto& self = *static_cast<const SerialCall*>(call);
        if (bytes > self.tiles->share_ - self.used) return self.tiles->take_workspace(bytes);
        self.used += padded(bytes);
        return self.memory + self.used - padded(bytes);
      };
    }
    SpreadTiles* tiles;
    char* memory;
    mutable int64_t used = 0;
  };

  void* take_workspace(int64_t bytes) {
    while (__atomic_test_and_set(&is_allocating_, __ATOMIC_ACQUIRE)) {
    }
    void* const memory = call_->workspace(call_, bytes);
    __atomic_clear(&is_allocating_, __ATOMIC_RELEASE);
    return memory;
  }

  const torch_ops_call* call_;
  int64_t count_;
  int64_t share_ = 0;  // the bytes of each thread
  int64_t next_ = 0;
  bool is_spread_;
  bool is_allocating_ = false;
  bool has_nan_ = false;
};

}  // namespace torch_ops::detail::simd

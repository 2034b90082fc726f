// Giving each thread whole tiles of a product, with all that is computed around them.
#pragma once

#include "tasks.h"

namespace torch_ops::detail::simd {

// Hands out the steps of a loop whose tiles are independent, to whichever thread asks first.
class SpreadTiles {
 public:
  // `elements` is the size of the temporaries that each thread needs.
  TORCH_OPS_SETUP SpreadTiles(const torch_ops_call* call, int64_t count, double elements)
      : call_(call), count_(count) {
    constexpr double kMostElements = 1 << 25;
    constexpr int64_t kTilesToBalance = 4;
    const int64_t threads = call->threads;
    is_spread_ = threads > 1 && elements * static_cast<double>(threads) <= kMostElements &&
                 (count % threads == 0 || count >= kTilesToBalance * threads);
  }

  // Calls body(call) on each thread, with a call that has no threads of its own. With too few
  // tiles it is called once, and the threads share each of them.
  template <class Body>
  TORCH_OPS_INLINE void run(Body body) {
    if (!is_spread_) return body(call_);
    for_ranges(call_, call_->threads, 1, [&](int64_t /*first*/, int64_t /*end*/) {
      const SerialCall serial(this);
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
  struct SerialCall : torch_ops_call {
    explicit SerialCall(SpreadTiles* tiles) : torch_ops_call(*tiles->call_), tiles(tiles) {
      threads = 1;
      parallel_for = [](const torch_ops_call*, int64_t begin, int64_t end, int64_t,
                        torch_ops_task task, void* context) { task(context, begin, end); };
      workspace = [](const torch_ops_call* self, int64_t bytes) {
        return static_cast<const SerialCall*>(self)->tiles->take_workspace(bytes);
      };
    }
    SpreadTiles* tiles;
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
  int64_t next_ = 0;
  bool is_spread_;
  bool is_allocating_ = false;
  bool has_nan_ = false;
};

}  // namespace torch_ops::detail::simd

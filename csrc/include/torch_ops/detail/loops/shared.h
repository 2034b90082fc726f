// A buffer that several tasks may merge values into, without atomics and in a fixed order.
#pragma once

#include "tasks.h"

namespace torch_ops::detail::simd {

enum class Merge { kAdd, kMax, kMin };

// What a kernel reports to `count`: terms if one task can be a long sum, and otherwise tasks.
enum class Counting { kTasks, kTerms };

// Either the chunks are cut where they cannot collide, or each gets a copy of its own. A float32
// sum of many terms also moves into float64 totals as it goes, to bound its rounding error.
template <class T, Merge Op>
class Shared {
 public:
  // Tasks that differ in their first `owned` coordinates touch different elements. `updates` is
  // about how many times the tasks write an element, in all, and `is_chosen` whether data choose
  // it.
  TORCH_OPS_SETUP Shared(Tasks& tasks, T* data, int64_t size, int owned, double updates,
                         Counting counting, bool is_chosen)
      : tasks_(tasks), data_(data), size_(size), stride_(padded(size)) {
    if (tasks.count == 0 || size == 0) return;
    int64_t colliding = 1;
    for (int axis = owned; axis < tasks.rank; ++axis) colliding *= tasks.extents[axis];
    const double per_element = updates / size;
    // Data may send every term to one element, and a small buffer is cheap to flush.
    const double terms_per_flush = is_chosen && size <= kSmall ? 16 : 128;
    if (kHasTotals && per_element > terms_per_flush) {
      is_copied_ = true;
      const double steps = counting == Counting::kTerms ? size : tasks.count / per_element;
      flush_interval_ = static_cast<int64_t>(steps * terms_per_flush) + 1;
      limit_copies(sizeof(T) + sizeof(double));
      return;
    }
    if (colliding == 1) return;
    const int64_t independent = tasks.count / colliding;
    const double affordable = size <= kSmall ? tasks.work / size : per_element;
    if (independent % tasks.chunks == 0 || independent >= 4 * tasks.chunks ||
        affordable < independent + 1) {
      if (colliding > tasks.granule) tasks.granule = colliding;
      if (independent < tasks.chunks) tasks.chunks = independent;
    } else {
      is_copied_ = true;
      if (affordable < tasks.chunks) tasks.chunks = static_cast<int64_t>(affordable);
      limit_copies(sizeof(T));
    }
  }

  // To be called once every buffer has had its say on the chunks. False if memory ran out.
  TORCH_OPS_SETUP bool prepare(T identity) {
    if (!is_copied_) return true;
    first_copy_ = flush_interval_ == kNever ? 1 : 0;
    const int64_t elements = (tasks_.chunks - first_copy_) * stride_;
    if (elements == 0) return true;
    copies_ = allocate<T>(tasks_.call, elements);
    if (copies_ == nullptr) return false;
    if constexpr (Op == Merge::kAdd) {
      clear(tasks_.call, copies_, elements * int64_t{sizeof(T)});
    } else {
      fill(copies_, elements, identity);
    }
    if (flush_interval_ == kNever) return true;
    totals_ = allocate<double>(tasks_.call, elements);
    if (totals_ != nullptr) clear(tasks_.call, totals_, elements * int64_t{sizeof(double)});
    return totals_ != nullptr;
  }

  TORCH_OPS_INLINE T* target(int64_t chunk) const {
    return copies_ == nullptr || chunk < first_copy_ ? data_ : copy(chunk);
  }

  // To be called after `steps` more tasks or terms, with a counter of the chunk's own that starts
  // at 0.
  TORCH_OPS_INLINE void count(int64_t chunk, int64_t& counter, int64_t steps) const {
    if constexpr (kHasTotals) {
      counter += steps;
      if (TORCH_OPS_LIKELY(counter < flush_interval_)) return;
      counter = 0;
      flush(copy(chunk), totals_ + chunk * stride_, size_);
    }
  }

  TORCH_OPS_SETUP void merge() const {
    if (copies_ == nullptr) return;
    for_ranges(tasks_.call, size_, kSmall, [this](int64_t begin, int64_t end) {
      if (totals_ == nullptr) return merge_copies(begin, end);
      for (int64_t k = begin; k < end; ++k) {
        double sum = data_[k];
        for (int64_t chunk = 0; chunk < tasks_.chunks; ++chunk) {
          sum += totals_[chunk * stride_ + k] + copy(chunk)[k];
        }
        data_[k] = static_cast<T>(sum);
      }
    });
  }

 private:
  static constexpr bool kHasTotals = std::is_same_v<T, float> && Op == Merge::kAdd;
  static constexpr int64_t kNever = INT64_MAX;
  static constexpr int64_t kSmall = 1 << 14;

  // However many threads there are, their copies fit in a fixed budget. Two may always have one.
  TORCH_OPS_INLINE void limit_copies(int64_t element_bytes) {
    constexpr int64_t kBudget = 128 << 20;
    tasks_.chunks = minimum(tasks_.chunks, maximum(kBudget / element_bytes / size_, int64_t{2}));
  }

  TORCH_OPS_INLINE T* copy(int64_t chunk) const {
    return copies_ + (chunk - first_copy_) * stride_;
  }

  // Padding makes whole vectors safe.
  __attribute__((noinline)) static void flush(T* running, double* totals, int64_t size) {
    using V = Floats<Lanes<double>>;
    for (int64_t k = 0; k < size; k += V::Shape::count) {
      store(totals + k, load<V>(totals + k) + load<V>(running + k));
      store(running + k, V{});
    }
  }

  TORCH_OPS_INLINE void merge_copies(int64_t begin, int64_t end) const {
    T* const data = data_;
    for (int64_t chunk = 1; chunk < tasks_.chunks; ++chunk) {
      const T* const own = copy(chunk);
      for (int64_t k = begin; k < end; ++k) {
        if constexpr (Op == Merge::kAdd) {
          data[k] += own[k];
        } else {
          data[k] = Op == Merge::kMax ? maximum(data[k], own[k]) : minimum(data[k], own[k]);
        }
      }
    }
  }

  Tasks& tasks_;
  T* data_;
  int64_t size_;
  int64_t stride_;
  bool is_copied_ = false;
  int64_t first_copy_ = 0;           // the chunks before it work in place
  int64_t flush_interval_ = kNever;  // in what is counted
  T* copies_ = nullptr;
  double* totals_ = nullptr;
};

}  // namespace torch_ops::detail::simd

// Reductions. Each point of a result belongs to a team of threads in one block, which share out its
// terms and merge by shuffles and shared memory. When the points are too few to fill a GPU, several
// blocks take a split of the terms each, and a second launch merges their partial results. The
// order of the terms depends on the sizes alone, so a result has the same bits on every run.
#pragma once

#include <torch_ops/detail/cuda/points.h>

namespace torch_ops::detail::cuda {

// One thread's running result.
template <class Combine, class T>
class Total {
 public:
  TORCH_OPS_DEVICE explicit Total(T identity) : recent_(identity) {}

  TORCH_OPS_DEVICE void add(T term) { recent_ = Combine::of(recent_, term); }
  TORCH_OPS_DEVICE T value() const {
    if constexpr (kRounds) return earlier_ + recent_;
    return recent_;
  }
  // Keeps a long sum accurate without doubles, which most GPUs are slow at: the recent terms join
  // the earlier ones, and what that rounds off starts the next run (Kahan).
  TORCH_OPS_DEVICE void flush() {
    if constexpr (kRounds) {
      const T sum = earlier_ + recent_;
      const T lost = (earlier_ - sum) + recent_;
      recent_ = lost - lost == 0 ? lost : 0;
      earlier_ = sum;
    }
  }

  // Merges the threads whose numbers differ only in bits [low, high), into the first of them.
  TORCH_OPS_DEVICE void merge_team(int low, int high, int64_t* shared) {
    T merged = value();
    for (int bit = low; bit < high && bit < kWarpBits; ++bit) {
      merged = Combine::of(merged, __shfl_xor_sync(0xffffffffU, merged, 1 << bit));
    }
    if (high > kWarpBits && high > low) {
      T* slots = reinterpret_cast<T*>(shared);
      slots[threadIdx.x] = merged;
      __syncthreads();
      const unsigned step = 1U << (low > kWarpBits ? low : kWarpBits);
      if ((threadIdx.x & ((1U << high) - (1U << low))) == 0) {
        for (unsigned other = step; other < 1U << high; other += step) {
          merged = Combine::of(merged, slots[threadIdx.x + other]);
        }
      }
      __syncthreads();
    }
    recent_ = merged;
    earlier_ = 0;
  }

  TORCH_OPS_DEVICE void save(int64_t* slot) const { *reinterpret_cast<T*>(slot) = value(); }
  TORCH_OPS_DEVICE void add_saved(const int64_t* slot) { add(*reinterpret_cast<const T*>(slot)); }

 private:
  static constexpr bool kRounds = std::is_same_v<Combine, Add> && std::is_floating_point_v<T>;
  T recent_;
  T earlier_ = 0;
};

// Calls `body` with first, first + stride, ... below `count`. It adds to `totals`.
template <class Body, class... Totals>
TORCH_OPS_DEVICE void for_each_term(int64_t first, int64_t stride, int64_t count, Body body,
                                    Totals&... totals) {
  constexpr int64_t kTermsPerFlush = 128;
  count =
      minimum(count, INT64_MAX / 2);  // no such loop ends, and now the additions cannot overflow
  for (int64_t n = first;;) {
    for (const int64_t end = minimum(count, n + kTermsPerFlush * stride); n < end; n += stride) {
      body(n);
    }
    if (n >= count) return;
    (totals.flush(), ...);
  }
}

template <class Body, class... Totals>
TORCH_OPS_DEVICE void for_each_step(int64_t count, Body body, Totals&... totals) {
  for_each_term(0, 1, count, body, totals...);
}

enum class Fastest : uint8_t { Points, Terms };

// How a launch shares out points and terms.
struct Tiling {
  int64_t points = 0;
  int team_bits = 0;  // a team has 2^team_bits threads
  int team_low = 0;   // the lowest bit of a thread's number that tells team mates apart
  int split_bits = 0;
  bool is_merging = false;  // the second launch
  int64_t* partials = nullptr;

  // `fastest` is what neighbouring threads should differ in, for their reads to coalesce. `terms`
  // may be a guess, as any tiling is right for any number of them.
  Tiling(int64_t points, int64_t terms, Fastest fastest, bool may_split) : points(points) {
    constexpr int kFullGpuBits = 18;  // about the threads that the largest GPUs keep resident
    constexpr int kLeastShareBits = 3;
    constexpr int kLeastSplitShareBits = 5;
    const int point_bits = bits_for(points);
    const int term_bits = bits_for(terms);
    const int wanted = minimum(kFullGpuBits - point_bits, term_bits - kLeastShareBits);
    if (fastest == Fastest::Terms) {
      team_bits = minimum(maximum(wanted, minimum(term_bits, kWarpBits)), kBlockBits);
    } else {
      team_bits = minimum(maximum(wanted, 0), kBlockBits - minimum(point_bits, kWarpBits));
      team_low = kBlockBits - team_bits;
    }
    const int spare = minimum(kFullGpuBits - point_bits, term_bits - kLeastSplitShareBits);
    split_bits = may_split ? maximum(spare - team_bits, 0) : 0;
  }

  TORCH_OPS_ANYWHERE int active_split_bits() const { return is_merging ? 0 : split_bits; }
  TORCH_OPS_ANYWHERE int64_t tiles() const {
    return (((points << team_bits) + kBlock - 1) >> kBlockBits) << active_split_bits();
  }
};

// One thread's part in the tiles that its block strides over. Every thread of a block takes the
// same path through `merge`, so one past the last point repeats that point and stores nothing.
class Tile {
 public:
  TORCH_OPS_DEVICE explicit Tile(const Tiling& tiling) : tiling_(tiling), number_(blockIdx.x) {}
  TORCH_OPS_DEVICE bool exists() const { return number_ < tiling_.tiles(); }
  TORCH_OPS_DEVICE void advance() { number_ += gridDim.x; }

  TORCH_OPS_DEVICE int64_t point() const { return minimum(own_point(), tiling_.points - 1); }

  // Calls `body` with this thread's share of the numbers below `count`.
  template <class Body, class... Totals>
  TORCH_OPS_DEVICE void for_each_term(int64_t count, Body body, Totals&... totals) const {
    if (tiling_.is_merging || own_point() >= tiling_.points) return;
    cuda::for_each_term((split() << tiling_.team_bits) + rank(),
                        int64_t{1} << (tiling_.team_bits + tiling_.split_bits), count, body,
                        totals...);
  }

  // Whether this thread now holds the point's finished totals.
  template <class... Totals>
  TORCH_OPS_DEVICE bool merge(Totals&... totals) const {
    __shared__ int64_t shared[kBlock];
    constexpr int width = sizeof...(Totals);
    const int64_t first_partial = point() << tiling_.split_bits;
    if (tiling_.is_merging) {
      for (int64_t k = rank(); k < int64_t{1} << tiling_.split_bits; k += 1 << tiling_.team_bits) {
        const int64_t* slot = tiling_.partials + (first_partial + k) * width;
        (totals.add_saved(slot++), ...);
      }
    }
    (totals.merge_team(tiling_.team_low, tiling_.team_low + tiling_.team_bits, shared), ...);
    if (rank() != 0 || own_point() >= tiling_.points) return false;
    if (tiling_.active_split_bits() == 0) return true;
    int64_t* slot = tiling_.partials + (first_partial + split()) * width;
    (totals.save(slot++), ...);
    return false;
  }

 private:
  TORCH_OPS_DEVICE int rank() const {
    return static_cast<int>(threadIdx.x >> tiling_.team_low) & ((1 << tiling_.team_bits) - 1);
  }
  TORCH_OPS_DEVICE int64_t split() const {
    return number_ & ((int64_t{1} << tiling_.active_split_bits()) - 1);
  }
  TORCH_OPS_DEVICE int64_t own_point() const {
    const int teams_bits = kBlockBits - tiling_.team_bits;
    const unsigned team = tiling_.team_low == 0 ? threadIdx.x >> tiling_.team_bits
                                                : threadIdx.x & ((1U << teams_bits) - 1);
    return (number_ >> tiling_.active_split_bits() << teams_bits) + team;
  }

  const Tiling tiling_;
  int64_t number_;
};

}  // namespace torch_ops::detail::cuda

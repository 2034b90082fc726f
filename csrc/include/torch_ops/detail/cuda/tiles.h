// Reductions. Each point of a result belongs to a team of threads in one block, which share out its
// terms and merge by shuffles and shared memory. When the points are too few to fill a GPU, several
// blocks take a split of the terms each, and a second launch merges their partial results. The
// order of the terms depends on the sizes alone, so a result has the same bits on every run.
#pragma once

#include <torch_ops/detail/cuda/points.h>
#include <torch_ops/detail/cuda/values.h>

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
#pragma unroll 1
    for (int bit = low; bit < high && bit < kWarpBits; ++bit) {
      merged = Combine::of(merged, __shfl_xor_sync(0xffffffffU, merged, 1 << bit));
    }
    if (high > kWarpBits && high > low) {
      T* slots = reinterpret_cast<T*>(shared);
      slots[threadIdx.x] = merged;
      __syncthreads();
      const unsigned step = 1U << (low > kWarpBits ? low : kWarpBits);
      if ((threadIdx.x & ((1U << high) - (1U << low))) == 0) {
#pragma unroll 1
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

// Calls `body` with the numbers below `count`. It adds to `totals`. The inner loop has a plain trip
// count, so that the compiler unrolls it and has several loads in flight.
template <class Count, class Body, class... Totals>
TORCH_OPS_DEVICE void for_each_step(Count count, Body body, Totals&... totals) {
  constexpr Count kTermsPerFlush = 128;
  for (Count n = 0;;) {
    for (const Count end = n + minimum(count - n, kTermsPerFlush); n < end; ++n) body(n);
    if (n >= count) return;
    (totals.flush(), ...);
  }
}

// One thread's part in the tiles that its block strides over. Every thread of a block takes the
// same path to each barrier, so one past the last point repeats that point and stores nothing.
template <class Index>
class Tile {
 public:
  TORCH_OPS_DEVICE explicit Tile(const Tiling& tiling)
      : tiling_(tiling), points_(tiling.points), number_(blockIdx.x) {}
  TORCH_OPS_DEVICE bool exists() const { return number_ < static_cast<Index>(tiling_.tiles()); }
  TORCH_OPS_DEVICE void advance() { number_ += gridDim.x; }

  TORCH_OPS_DEVICE Index point() const { return minimum(own_point(), points_ - 1); }

  // Whether the launch runs this phase. If so, it now sees what the earlier ones stored.
  TORCH_OPS_DEVICE bool enters_phase(int phase) const {
    if (phase < tiling_.first_phase || phase > tiling_.last_phase) return false;
    if (phase > tiling_.first_phase) __syncthreads();
    return true;
  }

  // Calls `body` with this thread's share of the numbers below `count`.
  template <class Count, class Body, class... Totals>
  TORCH_OPS_DEVICE void for_each_term(Count count, Body body, Totals&... totals) const {
    const int first = (split() << tiling_.team_bits) + rank();
    if (tiling_.is_merging || own_point() >= points_ || first >= count) return;
    const int bits = tiling_.team_bits + tiling_.split_bits;
    for_each_step(((count - 1 - first) >> bits) + 1, [&](Count k) { body(first + (k << bits)); },
                  totals...);
  }

  // Whether this thread now holds the point's finished totals.
  template <class... Totals>
  TORCH_OPS_DEVICE bool merge(Totals&... totals) const {
    __shared__ int64_t shared[kBlock];
    constexpr int width = sizeof...(Totals);
    const Index first_partial = point() << tiling_.split_bits;
    if (tiling_.is_merging) {
#pragma unroll 1
      for (int k = rank(); k < 1 << tiling_.split_bits; k += 1 << tiling_.team_bits) {
        const int64_t* slot = tiling_.partials + (first_partial + k) * width;
        (totals.add_saved(slot++), ...);
      }
    }
    (totals.merge_team(tiling_.team_low, tiling_.team_low + tiling_.team_bits, shared), ...);
    if (rank() != 0 || own_point() >= points_) return false;
    if (tiling_.active_split_bits() == 0) return true;
    int64_t* slot = tiling_.partials + (first_partial + split()) * width;
    (totals.save(slot++), ...);
    return false;
  }

 private:
  TORCH_OPS_DEVICE int rank() const {
    return static_cast<int>(threadIdx.x >> tiling_.team_low) & ((1 << tiling_.team_bits) - 1);
  }
  TORCH_OPS_DEVICE int split() const {
    return static_cast<int>(number_) & ((1 << tiling_.active_split_bits()) - 1);
  }
  TORCH_OPS_DEVICE Index own_point() const {
    const int teams_bits = kBlockBits - tiling_.team_bits;
    const unsigned team = tiling_.team_low == 0 ? threadIdx.x >> tiling_.team_bits
                                                : threadIdx.x & ((1U << teams_bits) - 1);
    return (number_ >> tiling_.active_split_bits() << teams_bits) + static_cast<Index>(team);
  }

  const Tiling tiling_;
  const Index points_;
  Index number_;
};

}  // namespace torch_ops::detail::cuda

// Dividing a kernel's outer loops between the host's threads.
#pragma once

#include "../../abi.h"
#include "../simd.h"

// Bookkeeping that runs once per call is not worth the time that optimising it adds to a build.
#if defined(__clang__)
#define TORCH_OPS_SETUP __attribute__((noinline)) inline
#else
#define TORCH_OPS_SETUP __attribute__((noinline, noclone, optimize("O1"))) inline
#endif

namespace torch_ops::detail::simd {

// The number of points in a box, as an estimate that cannot overflow.
template <class... Extent>
TORCH_OPS_INLINE double volume(Extent... extent) {
  return (1.0 * ... * (extent > 0 ? static_cast<double>(extent) : 0.0));
}

// The same exactly, or more than can be allocated.
template <class... Extent>
TORCH_OPS_INLINE int64_t element_count(Extent... extent) {
  constexpr int64_t kTooMany = int64_t{1} << 56;
  const double estimate = volume(extent...);
  if (estimate == 0) return 0;
  return estimate >= kTooMany ? kTooMany : (int64_t{1} * ... * extent);
}

// Null if the host has recorded a failure.
template <class T>
TORCH_OPS_INLINE T* allocate(const torch_ops_call* call, int64_t count) {
  return static_cast<T*>(call->workspace(call, (count > 0 ? count : 1) * int64_t{sizeof(T)}));
}

template <class Body>
TORCH_OPS_INLINE void for_ranges(const torch_ops_call* call, int64_t count, int64_t grain,
                                 Body body) {
  const torch_ops_task task = [](void* context, int64_t begin, int64_t end) {
    (*static_cast<Body*>(context))(begin, end);
  };
  call->parallel_for(call, 0, count, grain, task, &body);
}

TORCH_OPS_SETUP void clear(const torch_ops_call* call, void* data, int64_t bytes) {
  constexpr int64_t kGrain = 1 << 18;
  if (bytes <= 0) return;
  for_ranges(call, bytes, kGrain, [data](int64_t begin, int64_t end) {
    __builtin_memset(static_cast<char*>(data) + begin, 0, end - begin);
  });
}

template <class T>
TORCH_OPS_INLINE void fill(T* data, int64_t count, T value) {
  for (int64_t k = 0; k < count; ++k) data[k] = value;
}

// The points of some outer loops, each cut into blocks along the vector loop, in a few contiguous
// chunks. The chunks depend only on the sizes and the thread count, and so do a kernel's bits.
struct Tasks {
  const torch_ops_call* call;
  int64_t* extents;  // of the outer loops, then room for the number of blocks
  int rank;          // including the blocks
  double work;       // in simple instructions
  int64_t count = 0;
  int64_t chunks = 1;
  int64_t granule = 1;  // chunks begin at multiples of this
  int64_t block = 0;
  bool failed = false;

  // `length` is that of the vector loop if it may be cut, and 1 otherwise.
  TORCH_OPS_SETUP void plan(int64_t length, int64_t longest_block) {
    constexpr double kWorkPerChunk = 65536;
    constexpr int64_t kWholeVectors = 64;
    constexpr int64_t kRowsPerChunk = 8;
    count = length > 0 ? 1 : 0;
    for (int axis = 0; axis < rank - 1; ++axis) count *= extents[axis] > 0 ? extents[axis] : 0;
    if (count == 0) return;
    const double affordable = work / kWorkPerChunk;
    chunks = affordable >= call->threads ? call->threads : static_cast<int64_t>(affordable);
    if (chunks < 1) chunks = 1;

    const bool rows_suffice = count % chunks == 0 || count >= kRowsPerChunk * chunks;
    block = rows_suffice ? length : ((length - 1) / (chunks * kWholeVectors) + 1) * kWholeVectors;
    if (block > longest_block) block = longest_block;
    extents[rank - 1] = (length - 1) / block + 1;
    count *= extents[rank - 1];
    if (chunks > count) chunks = count;
  }

  // Calls body(chunk, first task, last task + 1) for each chunk; false if one of them failed.
  template <class Body>
  TORCH_OPS_INLINE bool run(Body body) {
    return run_chunks(&body, [](void* context, int64_t chunk, int64_t begin, int64_t end) {
      // The captures of a local copy can stay in registers, as no store can reach them.
      const Body local = *static_cast<Body*>(context);
      local(chunk, begin, end);
    });
  }

  // `format` takes two long longs.
  TORCH_OPS_SETUP void fail(torch_ops_status status, const char* format, int64_t a, int64_t b) {
    char message[1024];
    // NOLINTNEXTLINE(google-runtime-int)
    __builtin_snprintf(message, sizeof message, format, static_cast<long long>(a),
                       static_cast<long long>(b));
    call->fail(call, status, message);
    give_up();
  }

  // The host has recorded a failure.
  void give_up() { __atomic_store_n(&failed, true, __ATOMIC_RELAXED); }

 private:
  using ChunkFunction = void (*)(void*, int64_t, int64_t, int64_t);

  TORCH_OPS_SETUP bool run_chunks(void* context, ChunkFunction function) {
    if (count == 0) return true;
    if (chunks == 1) {
      function(context, 0, 0, count);
      return !failed;
    }
    for_ranges(call, chunks, 1, [this, context, function](int64_t first, int64_t last) {
      const int64_t units = count / granule;
      for (int64_t chunk = first; chunk < last; ++chunk) {
        const int64_t begin = units * chunk / chunks * granule;
        const int64_t end = units * (chunk + 1) / chunks * granule;
        if (begin < end) function(context, chunk, begin, end);
      }
    });
    return !failed;
  }
};

// A task's coordinates, which advance without a division.
template <int Rank>
struct Position {
  int64_t at[Rank];
  int64_t extents[Rank];

  TORCH_OPS_INLINE Position(const Tasks& tasks, int64_t task) { seek<Rank - 1>(tasks, task); }

  template <int Axis = Rank - 1>
  TORCH_OPS_INLINE void advance() {
    ++at[Axis];
    if constexpr (Axis > 0) {
      if (at[Axis] < extents[Axis]) return;
      at[Axis] = 0;
      advance<Axis - 1>();
    }
  }

 private:
  template <int Axis>
  TORCH_OPS_INLINE void seek(const Tasks& tasks, int64_t task) {
    extents[Axis] = tasks.extents[Axis];
    at[Axis] = Axis == 0 ? task : task % extents[Axis];
    if constexpr (Axis > 0) seek<Axis - 1>(tasks, task / extents[Axis]);
  }
};

// Rounds a chunk's share of a buffer up, so that no two chunks write one cache line.
TORCH_OPS_INLINE int64_t padded(int64_t count) { return (count + 63) / 64 * 64; }

}  // namespace torch_ops::detail::simd

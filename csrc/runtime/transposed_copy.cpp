#include "runtime/transposed_copy.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <stdexcept>

#include "runtime/threads.h"
#include "signature/layout.h"

namespace torch_ops {
namespace {

constexpr int64_t kTile = 64;
constexpr int64_t kShortestAxis = 8;
constexpr int64_t kFewestElements = 1 << 14;

std::optional<int64_t> contiguous_axis(const torch_ops_tensor& tensor) {
  for (int64_t axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.strides[axis] == 1 && tensor.sizes[axis] >= kShortestAxis) return axis;
  }
  return std::nullopt;
}

struct TransposedCopy {
  int64_t rank;
  const int64_t *sizes, *target_strides, *source_strides;
  char* target;
  const char* source;
  int64_t read_axis, written_axis;

  int64_t step_along(int64_t axis) const {
    return axis == read_axis || axis == written_axis ? kTile : 1;
  }
  int64_t tiles_along(int64_t axis) const { return (sizes[axis] - 1) / step_along(axis) + 1; }

  // Through a buffer, since rows a power of two apart share a few cache sets.
  template <class T>
  void copy_tile(int64_t tile) const {
    int64_t to = 0, from = 0, read = 0, written = 0;
    for (int64_t axis = rank; axis-- > 0;) {
      const int64_t start = tile % tiles_along(axis) * step_along(axis);
      tile /= tiles_along(axis);
      to += start * target_strides[axis];
      from += start * source_strides[axis];
      if (axis == read_axis) read = std::min(kTile, sizes[axis] - start);
      if (axis == written_axis) written = std::min(kTile, sizes[axis] - start);
    }
    T buffer[kTile][kTile + 1];
    for (int64_t w = 0; w < written; ++w) {
      const int64_t row = from + w * source_strides[written_axis];
      std::memcpy(buffer[w], source + row * sizeof(T), read * sizeof(T));
    }
    for (int64_t r = 0; r < read; ++r) {
      T* const row = reinterpret_cast<T*>(target) + to + r * target_strides[read_axis];
#pragma GCC unroll 8
      for (int64_t w = 0; w < written; ++w) row[w] = buffer[w][r];
    }
  }

  template <class T>
  void run() {
    int64_t tiles = 1;
    for (int64_t axis = 0; axis < rank; ++axis) tiles *= tiles_along(axis);
    const torch_ops_task task = [](void* self, int64_t begin, int64_t end) {
      for (; begin < end; ++begin) static_cast<TransposedCopy*>(self)->copy_tile<T>(begin);
    };
    torch_ops_call call{};
    call.threads = thread_count();
    call.fail = [](const torch_ops_call*, torch_ops_status, const char* message) {
      throw std::runtime_error(message);
    };
    parallel_for(&call, 0, tiles, kFewestElements / (kTile * kTile), task, this);
  }
};

}  // namespace

bool try_transposed_copy(const torch_ops_tensor& target, const torch_ops_tensor& source) {
  if (element_count(source.sizes, source.rank) < kFewestElements || source.dtype != target.dtype ||
      !std::equal(source.sizes, source.sizes + source.rank, target.sizes,
                  target.sizes + target.rank)) {
    return false;
  }
  const std::optional<int64_t> read = contiguous_axis(source), written = contiguous_axis(target);
  if (!read || !written || read == written) return false;
  TransposedCopy copy{source.rank,
                      source.sizes,
                      target.strides,
                      source.strides,
                      static_cast<char*>(target.data),
                      static_cast<const char*>(source.data),
                      *read,
                      *written};
  switch (dtype_bytes(source.dtype)) {
    case sizeof(uint16_t):
      copy.run<uint16_t>();
      return true;
    case sizeof(uint32_t):
      copy.run<uint32_t>();
      return true;
    case sizeof(uint64_t):
      copy.run<uint64_t>();
      return true;
    default:
      return false;
  }
}

}  // namespace torch_ops

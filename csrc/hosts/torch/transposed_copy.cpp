#include "hosts/torch/transposed_copy.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "runtime/threads.h"

namespace torch_ops {
namespace {

constexpr int64_t kTile = 64;
constexpr int64_t kShortestAxis = 8;
constexpr int64_t kFewestElements = 1 << 14;

std::optional<int64_t> contiguous_axis(const at::Tensor& tensor) {
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.stride(axis) == 1 && tensor.size(axis) >= kShortestAxis) return axis;
  }
  return std::nullopt;
}

struct TransposedCopy {
  c10::IntArrayRef sizes, target_strides, source_strides;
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
    for (auto axis = static_cast<int64_t>(sizes.size()); axis-- > 0;) {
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
    for (size_t axis = 0; axis < sizes.size(); ++axis)
      tiles *= tiles_along(static_cast<int64_t>(axis));
    const torch_ops_task task = [](void* self, int64_t begin, int64_t end) {
      for (; begin < end; ++begin) static_cast<TransposedCopy*>(self)->copy_tile<T>(begin);
    };
    torch_ops_call call{};
    call.threads = thread_count();
    call.fail = [](const torch_ops_call*, torch_ops_status, const char* message) {
      TORCH_CHECK(false, message);
    };
    parallel_for(&call, 0, tiles, kFewestElements / (kTile * kTile), task, this);
  }
};

}  // namespace

bool try_transposed_copy(const at::Tensor& target, const at::Tensor& source) {
  if (!source.is_cpu() || source.numel() < kFewestElements || source.dtype() != target.dtype() ||
      source.sizes() != target.sizes() || source.is_conj() || source.is_neg() ||
      source._is_zerotensor()) {
    return false;
  }
  const std::optional<int64_t> read = contiguous_axis(source), written = contiguous_axis(target);
  if (!read || !written || read == written) return false;
  TransposedCopy copy{source.sizes(),
                      target.strides(),
                      source.strides(),
                      static_cast<char*>(target.mutable_data_ptr()),
                      static_cast<const char*>(source.const_data_ptr()),
                      *read,
                      *written};
  switch (source.itemsize()) {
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

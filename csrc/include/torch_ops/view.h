// The arguments of a hand-written kernel. They own nothing and are cheap to copy.
#pragma once

#include <stdint.h>

#include <type_traits>

#include <torch_ops/check.h>
#include <torch_ops/detail/macros.h>

namespace torch_ops {
namespace detail {

// With TORCH_OPS_DEBUG defined, fails unless 0 <= index < size. Otherwise it costs nothing.
TORCH_OPS_HOST_DEVICE inline void check_bounds([[maybe_unused]] const char* name,
                                               [[maybe_unused]] int axis,
                                               [[maybe_unused]] int64_t index,
                                               [[maybe_unused]] int64_t size) {
#if defined(TORCH_OPS_DEBUG) && defined(__CUDA_ARCH__)
  TORCH_OPS_CHECK(0 <= index && index < size);
#elif defined(TORCH_OPS_DEBUG)
  if (index >= 0 && index < size) return;
  throw Failure(TORCH_OPS_INDEX_ERROR, "index ", index, " is out of range for axis ", axis, " of ",
                name, ", which has size ", size);
#endif
}

}  // namespace detail

// A tensor with `Rank` axes. It can be passed by value to a CUDA kernel.
template <class T, int Rank>
class View {
 public:
  View() = default;

  // Strides count elements. The name appears in the errors of debug builds.
  TORCH_OPS_HOST_DEVICE View(T* data, const int64_t* sizes, const int64_t* strides,
                             const char* name = "a view")
      : data_(data), name_(name) {
    for (int axis = 0; axis < Rank; ++axis) {
      sizes_[axis] = sizes[axis];
      strides_[axis] = strides[axis];
    }
  }

  template <class Mutable, class = std::enable_if_t<std::is_same_v<const Mutable, T>>>
  TORCH_OPS_HOST_DEVICE View(const View<Mutable, Rank>& other)
      : View(other.data_, other.sizes_, other.strides_, other.name_) {}

  TORCH_OPS_HOST_DEVICE T* data() const { return data_; }
  // A negative axis counts from the last.
  TORCH_OPS_HOST_DEVICE int64_t size(int axis) const { return sizes_[position(axis)]; }
  TORCH_OPS_HOST_DEVICE int64_t stride(int axis) const { return strides_[position(axis)]; }

  TORCH_OPS_HOST_DEVICE int64_t numel() const {
    int64_t count = 1;
    for (int axis = 0; axis < Rank; ++axis) count *= sizes_[axis];
    return count;
  }

  template <class... Indices>
  TORCH_OPS_HOST_DEVICE T& operator()(Indices... indices) const {
    static_assert(sizeof...(indices) == Rank, "a View takes one index for each axis");
    static_assert(((std::is_integral_v<Indices> || std::is_enum_v<Indices>) && ...),
                  "the indices of a View are integers");
    [[maybe_unused]] int axis = 0;
    int64_t offset = 0;
    ((offset += offset_along(axis++, static_cast<int64_t>(indices))), ...);
    return data_[offset];
  }

 private:
  template <class, int>
  friend class View;

  TORCH_OPS_HOST_DEVICE int position(int axis) const {
    TORCH_OPS_CHECK(-Rank <= axis && axis < Rank, name_, " has no axis ", axis, ": its rank is ",
                    Rank);
    return axis < 0 ? axis + Rank : axis;
  }

  TORCH_OPS_HOST_DEVICE int64_t offset_along(int axis, int64_t index) const {
    detail::check_bounds(name_, axis, index, sizes_[axis]);
    return index * strides_[axis];
  }

  T* data_ = nullptr;
  const char* name_ = "a view";
  int64_t sizes_[Rank > 0 ? Rank : 1] = {};
  int64_t strides_[Rank > 0 ? Rank : 1] = {};
};

// A list attribute. Its elements are in host memory, also in a CUDA launcher.
template <class T>
class Span {
 public:
  Span() = default;
  TORCH_OPS_HOST_DEVICE Span(T* data, int64_t size) : data_(data), size_(size) {}

  TORCH_OPS_HOST_DEVICE T* data() const { return data_; }
  TORCH_OPS_HOST_DEVICE int64_t size() const { return size_; }
  TORCH_OPS_HOST_DEVICE bool empty() const { return size_ == 0; }
  TORCH_OPS_HOST_DEVICE T* begin() const { return data_; }
  TORCH_OPS_HOST_DEVICE T* end() const { return data_ + size_; }

  TORCH_OPS_HOST_DEVICE T& operator[](int64_t index) const {
    detail::check_bounds("a list", 0, index, size_);
    return data_[index];
  }

 private:
  T* data_ = nullptr;
  int64_t size_ = 0;
};

}  // namespace torch_ops

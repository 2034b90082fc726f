// A vector that stays off the heap while it is short, for the lists that every call builds.
#pragma once

#include <array>
#include <cstddef>
#include <utility>
#include <vector>

namespace torch_ops {

template <class T, size_t kInline = 6>
class SmallVector {
 public:
  using value_type = T;

  SmallVector() = default;
  explicit SmallVector(size_t count, const T& value = T()) { resize(count, value); }
  SmallVector(const T* first, const T* last) { append(first, last); }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return size_ > kInline ? heap_.data() : inline_.data(); }
  const T* data() const { return size_ > kInline ? heap_.data() : inline_.data(); }
  T* begin() { return data(); }
  T* end() { return data() + size_; }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size_; }
  T& operator[](size_t index) { return data()[index]; }
  const T& operator[](size_t index) const { return data()[index]; }
  T& back() { return data()[size_ - 1]; }

  void push_back(T value) {
    if (size_ < kInline) {
      inline_[size_++] = std::move(value);
      return;
    }
    if (size_ == kInline) heap_.assign(inline_.begin(), inline_.end());
    heap_.push_back(std::move(value));
    ++size_;
  }
  void append(const T* first, const T* last) {
    for (; first != last; ++first) push_back(*first);
  }
  // Only grows.
  void resize(size_t count, const T& value = T()) {
    while (size_ < count) push_back(value);
  }

 private:
  std::array<T, kInline> inline_{};
  std::vector<T> heap_;
  size_t size_ = 0;
};

}  // namespace torch_ops

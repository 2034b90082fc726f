// A vector that stays off the heap while it is short, for the lists that every call builds.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <utility>

namespace torch_ops {

// Unused places hold no object, so an empty one costs three stores to make and nothing to destroy.
template <class T, size_t kInline = 6>
class SmallVector {
 public:
  using value_type = T;

  // Not `= default`, under which `SmallVector()` would clear the unused places.
  SmallVector() : data_(inline_data()) {}
  explicit SmallVector(size_t count, const T& value = T()) : SmallVector() { resize(count, value); }
  SmallVector(const T* first, const T* last) : SmallVector() { append(first, last); }
  SmallVector(const SmallVector& other) : SmallVector(other.begin(), other.end()) {}
  SmallVector(SmallVector&& other) noexcept : SmallVector() { take(other); }
  ~SmallVector() { release(); }

  SmallVector& operator=(SmallVector other) noexcept {
    release();
    data_ = inline_data();
    capacity_ = kInline;
    size_ = 0;
    take(other);
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t index) { return data_[index]; }
  const T& operator[](size_t index) const { return data_[index]; }
  T& back() { return data_[size_ - 1]; }

  void push_back(T value) { emplace_back(std::move(value)); }
  // The arguments must not refer to an element.
  template <class... Arguments>
  T& emplace_back(Arguments&&... arguments) {
    if (size_ == capacity_) grow();
    T* const item = new (end()) T(std::forward<Arguments>(arguments)...);
    ++size_;
    return *item;
  }
  void append(const T* first, const T* last) {
    for (; first != last; ++first) emplace_back(*first);
  }
  // These two only grow.
  void resize(size_t count) {
    while (size_ < count) emplace_back();
  }
  void resize(size_t count, const T& value) {
    while (size_ < count) emplace_back(value);
  }

 private:
  T* inline_data() { return reinterpret_cast<T*>(inline_); }

  void release() {
    std::destroy(begin(), end());
    if (capacity_ > kInline) std::allocator<T>().deallocate(data_, capacity_);
  }

  __attribute__((noinline)) void grow() {
    T* const larger = std::allocator<T>().allocate(2 * capacity_);
    std::uninitialized_move(begin(), end(), larger);
    release();
    data_ = larger;
    capacity_ *= 2;
  }

  // This one is empty, and has no block on the heap.
  void take(SmallVector& other) {
    if (other.capacity_ > kInline) {
      data_ = std::exchange(other.data_, other.inline_data());
      capacity_ = std::exchange(other.capacity_, kInline);
      size_ = std::exchange(other.size_, 0);
      return;
    }
    for (T& item : other) new (data_ + size_++) T(std::move(item));
  }

  T* data_;
  size_t size_ = 0;
  size_t capacity_ = kInline;
  alignas(T) std::byte inline_[kInline * sizeof(T)];
};

}  // namespace torch_ops

// A value that is computed when it is first asked for.
#pragma once

#include <atomic>
#include <memory>

namespace torch_ops {

// It takes no lock, which a fork could leave held: threads that race each compute the value, and
// all but one drop theirs.
template <class T>
class Lazy {
 public:
  Lazy() = default;
  Lazy(const Lazy&) = delete;
  Lazy& operator=(const Lazy&) = delete;
  ~Lazy() { delete value_.load(); }

  template <class Make>
  const T& get(const Make& make) const {
    const T* known = value_.load(std::memory_order_acquire);
    if (known != nullptr) return *known;
    auto fresh = std::make_unique<const T>(make());
    return value_.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
  }

 private:
  mutable std::atomic<const T*> value_{nullptr};
};

}  // namespace torch_ops

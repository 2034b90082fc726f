// TORCH_OPS_CHECK(condition, message...): fails the call unless the condition holds.
//
// The parts of the message are strings, numbers and ranges of numbers, and are evaluated only on
// failure. In host code the operator raises a RuntimeError. In device code it is an assertion,
// which reports the condition and its line but not the message.
#pragma once

#include <stdio.h>

#include <exception>
#include <string_view>
#include <type_traits>

#include <torch_ops/abi.h>

namespace torch_ops::detail {

// Holds its text in place, since <string> and <sstream> would double a kernel's build time.
class Failure : public std::exception {
 public:
  template <class... Parts>
  explicit Failure(torch_ops_status status, const Parts&... parts) : status_(status) {
    (append(parts), ...);
  }

  const char* what() const noexcept override { return text_; }
  torch_ops_status status() const { return status_; }

  template <class Part>
  void append(const Part& part) {
    if constexpr (std::is_convertible_v<const Part&, std::string_view>) {
      const std::string_view text = part;
      print("%.*s", static_cast<int>(text.size()), text.data());
    } else if constexpr (std::is_same_v<Part, char>) {
      print("%c", part);
    } else if constexpr (std::is_same_v<Part, bool>) {
      append(part ? "true" : "false");
    } else if constexpr (std::is_unsigned_v<Part>) {
      print("%llu", static_cast<unsigned long long>(part));
    } else if constexpr (std::is_integral_v<Part> || std::is_enum_v<Part>) {
      print("%lld", static_cast<long long>(part));
    } else if constexpr (std::is_convertible_v<const Part&, double>) {
      print("%g", static_cast<double>(part));
    } else {
      const char* separator = "";
      append('[');
      for (const auto& item : part) {
        append(separator);
        append(item);
        separator = ", ";
      }
      append(']');
    }
  }

 private:
  static constexpr int kCapacity = 2048;

  template <class... Values>
  void print(const char* format, Values... values) {
    const int wanted = snprintf(text_ + length_, kCapacity - length_, format, values...);
    length_ = wanted >= 0 && wanted < kCapacity - length_ ? length_ + wanted : kCapacity - 1;
  }

  torch_ops_status status_;
  int length_ = 0;
  char text_[kCapacity] = {};
};

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail_check(const char* condition, const char* file,
                                                       int line, Parts... parts) {
  if constexpr (sizeof...(parts) == 0) {
    throw Failure(TORCH_OPS_RUNTIME_ERROR, "expected ", condition, " (", file, ':', line, ')');
  } else {
    throw Failure(TORCH_OPS_RUNTIME_ERROR, parts..., " (", file, ':', line, ')');
  }
}

}  // namespace torch_ops::detail

#ifdef __CUDA_ARCH__
// Not assert(), which NDEBUG would remove.
#define TORCH_OPS_CHECK(condition, ...)                               \
  do {                                                                \
    if (!(condition)) {                                               \
      printf("%s:%d: expected %s\n", __FILE__, __LINE__, #condition); \
      __trap();                                                       \
    }                                                                 \
  } while (false)
#else
#define TORCH_OPS_CHECK(condition, ...)                                               \
  do {                                                                                \
    if (!(condition)) {                                                               \
      ::torch_ops::detail::fail_check(#condition, __FILE__, __LINE__, ##__VA_ARGS__); \
    }                                                                                 \
  } while (false)
#endif

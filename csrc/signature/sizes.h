// Sizes and strides of a host's tensors, in whatever integer type the host reasons with.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

#include "signature/dtype.h"
#include "signature/signature.h"
#include "signature/small_vector.h"

namespace torch_ops {

// A call that does not fit the signature. The host adds the operator's name and file.
struct CallError : std::runtime_error {
  using std::runtime_error::runtime_error;
};
struct DTypeError : CallError {
  using CallError::CallError;
};

template <class Int>
using Shape = SmallVector<Int>;

template <class Int>
struct TensorInfo {
  const Int* sizes = nullptr;
  const Int* strides = nullptr;  // in elements; binding does not read them
  int rank = -1;                 // -1 for an optional tensor that was not given
  DType dtype = TORCH_OPS_FLOAT32;
  bool is_readable = true;  // false if a kernel needs a copy, whatever the strides
};

// What binding asks of an integer type. A host with symbolic sizes specialises it.
template <class Int>
struct SizeRules;

template <>
struct SizeRules<int64_t> {
  // A symbolic size may be undecided: `is_` then answers false, and `expect_` true.
  static bool is_equal(int64_t a, int64_t b) { return a == b; }
  static bool is_less(int64_t a, int64_t b) { return a < b; }
  static bool expect_equal(int64_t a, int64_t b) { return a == b; }
  static bool expect_not_negative(int64_t a) { return a >= 0; }
  // Empty on overflow, or a zero divisor.
  static std::optional<int64_t> apply(SizeExpression::Op op, int64_t a, int64_t b);
  static std::string text(int64_t a) { return std::to_string(a); }
};

// "[2, 3]"
template <class Int>
std::string shape_text(const Int* sizes, size_t rank) {
  std::string text = "[";
  for (size_t axis = 0; axis < rank; ++axis) {
    text += (axis ? ", " : "") + SizeRules<Int>::text(sizes[axis]);
  }
  return text + "]";
}

}  // namespace torch_ops

// One call to a Function, with its arguments in the form that every dispatch key works on.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>

#include <optional>

#include "hosts/torch/function.h"
#include "signature/bind.h"

namespace torch_ops {

template <>
struct SizeRules<c10::SymInt> {
  static bool is_equal(const c10::SymInt& a, const c10::SymInt& b) {
    return are_plain(a, b) ? a.as_int_unchecked() == b.as_int_unchecked()
                           : TORCH_GUARD_OR_FALSE(a.sym_eq(b));
  }
  static bool is_less(const c10::SymInt& a, const c10::SymInt& b) {
    return TORCH_GUARD_OR_FALSE(a.sym_lt(b));
  }
  static bool expect_equal(const c10::SymInt& a, const c10::SymInt& b) {
    return are_plain(a, b) ? a.as_int_unchecked() == b.as_int_unchecked()
                           : a.sym_eq(b).expect_true(__FILE__, __LINE__);
  }
  static bool expect_not_negative(const c10::SymInt& a) {
    return are_plain(a, a) ? a.as_int_unchecked() >= 0
                           : a.sym_ge(0).expect_true(__FILE__, __LINE__);
  }
  static std::optional<c10::SymInt> apply(SizeExpression::Op op, const c10::SymInt& a,
                                          const c10::SymInt& b);
  static std::string text(const c10::SymInt& a) { return c10::str(a); }

 private:
  static bool are_plain(const c10::SymInt& a, const c10::SymInt& b) {
    return !a.is_heap_allocated() && !b.is_heap_allocated();
  }
};

using SymShape = Shape<c10::SymInt>;
using Tensors = c10::SmallVector<at::Tensor, 4>;

template <class Int>
c10::ArrayRef<Int> view_of(const Shape<Int>& shape) {
  return {shape.data(), shape.size()};
}
template <class Int>
Shape<Int> shape_from(c10::ArrayRef<Int> sizes) {
  return {sizes.begin(), sizes.end()};
}
Shape<int64_t> concrete(const SymShape& shape);

at::ScalarType to_scalar_type(DType dtype);
std::optional<DType> find_dtype(at::ScalarType type);
DType to_dtype(at::ScalarType type);  // throws DTypeError

// The tensors of several parameters or results, laid end to end. An absent one is undefined.
struct TensorLists {
  Tensors flat;
  c10::SmallVector<int64_t, 2> lengths;  // may be empty if each has one tensor

  size_t size() const { return lengths.empty() ? flat.size() : lengths.size(); }
  size_t start(size_t index) const;
  size_t length(size_t index) const { return lengths.empty() ? 1 : lengths[index]; }
  at::TensorList operator[](size_t index) const {
    return {flat.data() + start(index), length(index)};
  }
  void append(at::TensorList list);
  void append(at::Tensor tensor);
};

// What the inputs decide about a call. A derivative or a vmapped formula is given one, since its
// inputs cannot tell; there any tensor may have batch axes, and an output is summed over those that
// it lacks.
struct Frame : Binding<c10::SymInt> {
  SmallVector<DType> output_dtypes;
};

// What a formula's kernel has saved for its gradient's. They are a cache: a call that loses them on
// its way through the dispatcher computes them again.
struct Residuals {
  Saving saving;
  Tensors tensors = {};  // of bytes
};

struct Call {
  explicit Call(const Function& function) : function(&function) {}

  const Function* function;
  TensorLists inputs;  // a derivative may lack those that its kernel does not read
  c10::SmallVector<c10::IValue, 2> attributes;  // torch.compile may give a float as a tensor
  std::optional<Frame> frame;                   // never without shapes, or with lists
  Residuals* residuals = nullptr;
  // The inputs that the caller will copy a formula's last outputs into. Where it is safe, the
  // kernel writes there at once, and those outputs are the inputs themselves.
  const std::vector<size_t>* overwritten = nullptr;
};

[[noreturn]] void raise(const Function& function, std::string_view message);

// Runs `body`, and gives what the compiler throws the operator's name and file.
template <class Body>
decltype(auto) naming_errors(const Function& function, const Body& body) {
  try {
    return body();
  } catch (const CallError& error) {
    raise(function, error.what());
  } catch (const LimitError& error) {
    raise(function, error.what());
  }
}

// Checks the inputs against the signature and sets the frame, unless there is one.
// A call with lists gets none.
void bind(Call& call);

// For a signature that has_shaped_lists: a bound call for each position in the lists.
std::vector<Call> bind_positions(const Call& call);

// Checks that the inputs and outputs of a call to a formula fit the frame that it was given.
void check_frame(const Call& call);

// Where the call runs. A tensor with no axes may be on the CPU instead.
at::Device device_of(const Call& call);

Mask defined_among(at::TensorList tensors);

// Whether no mode, transform or subclass would see a call on these, so that it may skip the
// dispatcher.
bool are_plain(at::TensorList tensors);

inline bool is_differentiable(at::ScalarType type) {
  return at::isFloatingType(type) || at::isComplexType(type);
}

}  // namespace torch_ops

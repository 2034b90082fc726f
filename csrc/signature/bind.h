// Checks a call's shapes and dtypes against a signature, and finds those of its outputs.
#pragma once

#include <algorithm>
#include <string>

#include "signature/sizes.h"

namespace torch_ops {

struct DTypeBinding {
  SmallVector<DType> groups;
  DType compute = TORCH_OPS_FLOAT32;  // for formulas: float64 if any tensor is promoted to it

  // The dtype of an output, or the one to which an input is promoted.
  DType of(const TensorSpec& tensor) const {
    return tensor.dtype ? *tensor.dtype : groups[tensor.group];
  }
};

struct DTypeInfo {
  DType dtype;
  int rank;  // -1 if absent
};

// Outputs whose dtype no input gives take `fallback`, if it is allowed. Throws DTypeError.
DTypeBinding bind_dtypes(const Signature& signature, const DTypeInfo* inputs, DType fallback);

// The dtype of the tensor that stands for a Python number given as `input`. It does not widen the
// other tensors of its group. `number` is bool, int64, float64 or complex128, and `usual` is the
// host's default dtype. The inputs that are numbers count as absent.
DType dtype_for_number(const Signature& signature, const DTypeInfo* inputs, size_t input,
                       DType number, DType usual, bool is_formula);

template <class Int>
struct Binding {
  Shape<Int> sizes;  // as in Signature::sizes; 0 if only absent tensors have the name
  Shape<Int> batch;  // broadcast from the inputs that have `...`
  SmallVector<Shape<Int>, 2> outputs;
  DTypeBinding dtypes;
};

namespace detail {

// The value of a size expression. Throws CallError.
template <class Int>
class SizeEvaluator {
  using Rules = SizeRules<Int>;
  using Op = SizeExpression::Op;

 public:
  SizeEvaluator(const Signature& signature, const Int* sizes, const Int* attributes)
      : signature_(signature), sizes_(sizes), attributes_(attributes) {}

  Int operator()(const TensorSpec& spec, const SizeExpression& expression) const {
    if (expression.postfix.size() == 1) return leaf(expression.postfix[0]);
    Shape<Int> stack;
    stack.push_back(Int(0));  // or GCC warns that the result may be unset
    stack.resize(expression.postfix.size(), Int(0));
    size_t depth = 0;
    for (const SizeExpression::Term& term : expression.postfix) {
      if (term.op <= Op::Attribute) {
        stack[depth++] = leaf(term);
        continue;
      }
      --depth;
      auto result = Rules::apply(term.op, stack[depth - 1], stack[depth]);
      if (!result) {
        const bool by_zero = term.op == Op::FloorDiv && Rules::is_equal(stack[depth], Int(0));
        throw CallError("a size of '" + spec.name + "' " +
                        (by_zero ? "divides by zero" : "overflows 64 bits") + ": it is " +
                        explain(expression));
      }
      stack[depth - 1] = *std::move(result);
    }
    return stack[0];
  }

  // "n - k, with n = 1, k = 2"
  std::string explain(const SizeExpression& expression) const {
    std::string values;
    for (const SizeExpression::Term& term : expression.postfix) {
      if (term.op != Op::Size && term.op != Op::Attribute) continue;
      const std::string& name = term.op == Op::Size ? signature_.sizes[term.value]
                                                    : signature_.attributes[term.value].name;
      if (values.find(", " + name + " = ") != std::string::npos) continue;
      values += ", " + name + " = " + Rules::text(leaf(term));
    }
    return expression.text + (values.empty() ? "" : ", with" + values.substr(1));
  }

 private:
  Int leaf(const SizeExpression::Term& term) const {
    if (term.op == Op::Constant) return Int(term.value);
    return term.op == Op::Size ? sizes_[term.value] : attributes_[term.value];
  }

  const Signature& signature_;
  const Int* sizes_;
  const Int* attributes_;
};

template <class Int>
class Binder {
  using Rules = SizeRules<Int>;
  using Op = SizeExpression::Op;

 public:
  Binder(const Signature& signature, const TensorInfo<Int>* inputs, const Int* attributes,
         Binding<Int>& binding)
      : signature_(signature), inputs_(inputs), attributes_(attributes), binding_(binding) {}

  void run() {
    binding_.sizes.resize(signature_.sizes.size(), Int(0));
    givers_.resize(signature_.sizes.size(), kNobody);
    int batch_rank = 0;
    for_each_input([&](int input) { batch_rank = std::max(batch_rank, check_rank(input)); });
    binding_.batch.resize(batch_rank, Int(1));
    for_each_input([&](int input) { read_sizes(input); });
    for (const SolvedSize& solved : signature_.solved) solve(solved);
    for_each_input([&](int input) { check_expressions(input); });
    binding_.outputs.resize(signature_.outputs.size());
    for (size_t k = 0; k < signature_.outputs.size(); ++k) {
      find_shape(signature_.outputs[k], binding_.outputs[k]);
    }
  }

 private:
  static constexpr int kNobody = -1;

  SizeEvaluator<Int> evaluator() const { return {signature_, binding_.sizes.data(), attributes_}; }

  template <class Visit>
  void for_each_input(const Visit& visit) const {
    for (int input = 0; input < static_cast<int>(signature_.inputs.size()); ++input) {
      if (inputs_[input].rank >= 0) visit(input);
    }
  }

  // Returns the number of batch axes.
  int check_rank(int input) const {
    const TensorSpec& spec = signature_.inputs[input];
    const int rank = inputs_[input].rank;
    if (rank < spec.rank() || (rank > spec.rank() && !spec.batched)) {
      throw CallError("expected " + std::string(spec.batched ? "at least " : "") +
                      std::to_string(spec.rank()) + (spec.rank() == 1 ? " axis" : " axes") +
                      ", but " + describe(input));
    }
    check_axis_count(spec, rank);
    return rank - spec.rank();
  }

  static void check_axis_count(const TensorSpec& spec, size_t rank) {
    if (rank <= kMaxAxes) return;
    throw CallError("'" + spec.name + "' has " + std::to_string(rank) + " axes, and the limit is " +
                    std::to_string(kMaxAxes) + "; flatten some batch axes");
  }

  void read_sizes(int input) {
    const TensorSpec& spec = signature_.inputs[input];
    const Int* sizes = inputs_[input].sizes;
    const int batch_rank = inputs_[input].rank - spec.rank();
    Int* batch = binding_.batch.end() - batch_rank;
    for (int axis = 0; axis < batch_rank; ++axis) {
      if (Rules::is_equal(batch[axis], Int(1))) {
        batch[axis] = sizes[axis];
      } else if (!Rules::is_equal(sizes[axis], Int(1)) &&
                 !Rules::expect_equal(sizes[axis], batch[axis])) {
        throw CallError(describe(input) + ", whose batch axes do not broadcast with " +
                        shape_text(binding_.batch.data(), binding_.batch.size()) +
                        ", those of the arguments before it");
      }
    }
    for (int axis = 0; axis < spec.rank(); ++axis) {
      if (!spec.axes[axis].is(Op::Size)) continue;
      const auto name = spec.axes[axis].postfix[0].value;
      const Int& size = sizes[batch_rank + axis];
      if (givers_[name] == kNobody) {
        givers_[name] = input;
        binding_.sizes[name] = size;
      } else if (!Rules::expect_equal(size, binding_.sizes[name])) {
        throw CallError(describe(input) + ", but " + signature_.sizes[name] + " is " +
                        Rules::text(binding_.sizes[name]) + " since " + describe(givers_[name]) +
                        "; named sizes must agree, and do not broadcast");
      }
    }
  }

  // The axis is offset + slope * the size. `check_expressions` finds a remainder.
  void solve(const SolvedSize& solved) {
    const TensorSpec& spec = signature_.inputs[solved.input];
    const TensorInfo<Int>& input = inputs_[solved.input];
    const SizeExpression& expression = spec.axes[solved.axis];
    Int& size = binding_.sizes[solved.size];
    const auto axis_with = [&](int64_t trial) {
      size = Int(trial);
      return evaluator()(spec, expression);
    };
    const Int offset = axis_with(0);
    const auto slope = Rules::apply(Op::Sub, axis_with(1), offset);
    const auto rest =
        Rules::apply(Op::Sub, input.sizes[input.rank - spec.rank() + solved.axis], offset);
    auto found = slope && rest ? Rules::apply(Op::FloorDiv, *rest, *slope) : std::nullopt;
    if (!found || !Rules::expect_not_negative(*found)) {
      throw CallError(describe(solved.input) + ", and no size " + signature_.sizes[solved.size] +
                      " makes " + expression.text + " that long");
    }
    size = *std::move(found);
    givers_[solved.size] = solved.input;
  }

  void check_expressions(int input) const {
    const TensorSpec& spec = signature_.inputs[input];
    const Int* sizes = inputs_[input].sizes + (inputs_[input].rank - spec.rank());
    for (int axis = 0; axis < spec.rank(); ++axis) {
      const SizeExpression& expression = spec.axes[axis];
      if (expression.is(Op::Size)) continue;
      const Int expected = evaluator()(spec, expression);
      if (Rules::expect_equal(sizes[axis], expected)) continue;
      throw CallError(describe(input) + ", but expected " + Rules::text(expected) +
                      " for the size " + evaluator().explain(expression));
    }
  }

  void find_shape(const TensorSpec& spec, Shape<Int>& shape) const {
    if (spec.batched) shape.append(binding_.batch.begin(), binding_.batch.end());
    for (const SizeExpression& expression : spec.axes) {
      shape.push_back(evaluator()(spec, expression));
      if (Rules::expect_not_negative(shape.back())) continue;
      throw CallError("a size of '" + spec.name + "' would be " + Rules::text(shape.back()) +
                      ": it is " + evaluator().explain(expression));
    }
    check_axis_count(spec, shape.size());
  }

  std::string describe(int input) const {
    const TensorSpec& spec = signature_.inputs[input];
    return "'" + spec.name + "', declared " + to_string(signature_, spec) + ", has shape " +
           shape_text(inputs_[input].sizes, inputs_[input].rank);
  }

  const Signature& signature_;
  const TensorInfo<Int>* inputs_;
  const Int* attributes_;
  Binding<Int>& binding_;
  SmallVector<int> givers_;  // the input from which each size was read
};

}  // namespace detail

// Fills in an empty `binding`. `attributes` has an element for every attribute; only those of `int`
// ones are read. The signature must have shapes. Throws CallError.
template <class Int>
void bind_call(Binding<Int>& binding, const Signature& signature, const TensorInfo<Int>* inputs,
               const Int* attributes, DType fallback = TORCH_OPS_FLOAT32) {
  SmallVector<DTypeInfo> dtypes;
  for (size_t k = 0; k < signature.inputs.size(); ++k) {
    dtypes.push_back({inputs[k].dtype, inputs[k].rank});
  }
  binding.dtypes = bind_dtypes(signature, dtypes.data(), fallback);
  detail::Binder<Int>(signature, inputs, attributes, binding).run();
}

}  // namespace torch_ops

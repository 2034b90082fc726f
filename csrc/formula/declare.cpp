#include "formula/declare.h"

#include "formula/operations.h"
#include "ir/build.h"

namespace torch_ops {
namespace {

Type parameter_type(const Parameter& parameter) {
  switch (parameter.type) {
    case ParameterType::Tensor:
    case ParameterType::Float:
      return Type::Real;
    case ParameterType::Int:
      return Type::Int;
    case ParameterType::Bool:
      return Type::Bool;
    default:
      throw FormulaTypeError("a formula's parameters are tensors, float, int or bool, and " +
                             parameter.name +
                             " is none of them: capture it from outside, or write a kernel");
  }
}

Type element_type(const TensorSpec& tensor) {
  if (!tensor.dtype || is_floating(*tensor.dtype)) return Type::Real;
  if (is_complex(*tensor.dtype)) {
    throw FormulaTypeError("formulas compute with real numbers, and " + tensor.name +
                           " is complex: pass torch.view_as_real of it, or write a kernel");
  }
  return is_integer(*tensor.dtype) ? Type::Int : Type::Bool;
}

// Binding has already refused a zero divisor or an overflow when a kernel evaluates this.
Value size_value(Graph& graph, const SizeExpression& size) {
  using Op = SizeExpression::Op;
  Values stack;
  const auto combine = [&stack](Prim prim) {
    const Value right = stack.back();
    stack.pop_back();
    stack.back() = apply(prim, {stack.back(), right});
  };
  for (const auto& [op, number] : size.postfix) {
    // clang-format off
    switch (op) {
      case Op::Constant: stack.push_back(graph.integer(number)); break;
      case Op::Size: stack.push_back(graph.size(number)); break;
      case Op::Attribute: stack.push_back(graph.attribute(number, Type::Int)); break;
      case Op::Add: combine(Prim::Add); break;
      case Op::Sub: combine(Prim::Sub); break;
      case Op::Mul: combine(Prim::Mul); break;
      case Op::FloorDiv: combine(Prim::FloorDiv); break;
    }
    // clang-format on
  }
  return stack.back();
}

void declare_tensor(Program& program, const TensorSpec& tensor, Role role) {
  if (tensor.saved) {
    throw FormulaTypeError(
        "a formula has no `saved` output, since its gradient is derived: use to.stage for scratch");
  }
  Values shape;
  for (const SizeExpression& axis : tensor.axes) shape.push_back(size_value(*program.graph, axis));
  program.add_buffer({tensor.name, role, element_type(tensor), std::move(shape)});
}

}  // namespace

Program declare(const Signature& signature) {
  Program program;
  program.sizes = signature.sizes;
  for (const Parameter& parameter : signature.parameters()) {
    const Type type = parameter_type(parameter);
    if (!parameter.is_tensor()) program.attributes.push_back({parameter.name, type});
  }
  for (const TensorSpec& input : signature.inputs) declare_tensor(program, input, Role::Input);
  if (!signature.has_shapes()) return program;
  for (const TensorSpec& output : signature.outputs) declare_tensor(program, output, Role::Output);
  return program;
}

}  // namespace torch_ops

#include "ir/elements.h"

#include <cmath>

#include "ir/build.h"

namespace torch_ops {

Values exact_operands(Value value) {
  if (value.type() != Type::Real) return {};
  const bool is_extreme = value.kind() == Kind::Reduce && value.combine() != Combine::Add;
  if (is_extreme || value.kind() == Kind::Checked) return {value[0]};
  if (value.is(Prim::Select)) return {value[1], value[2]};
  const bool is_exact =
      value.kind() == Kind::Apply && primitive(value.prim()).accuracy == Accuracy::Exact;
  return is_exact ? value.operands() : Values();
}

// Adding -0 changes no number, not even a zero's sign, and needs no primitive of its own.
Value widened(Value value) {
  const bool may_be_element =
      value.kind() == Kind::Load || (value.node().has_load && !exact_operands(value).empty());
  return may_be_element ? apply(Prim::Add, {value, value.graph().real(-0.0)}) : value;
}

bool is_widened(Value value) {
  return value.is(Prim::Add) && value.type() == Type::Real && value[1].is_constant() &&
         value[1].real() == 0 && std::signbit(value[1].real());
}

}  // namespace torch_ops

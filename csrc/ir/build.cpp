#include "ir/build.h"

#include <algorithm>
#include <limits>

#include "ir/affine.h"
#include "ir/simplify.h"
#include "ir/traverse.h"

namespace torch_ops {
namespace {

Value make(Graph& graph, Kind kind, Type type, uint8_t tag, int64_t payload, Values operands) {
  Node node;
  node.kind = kind;
  node.type = type;
  node.tag = tag;
  node.payload = payload;
  node.operands = std::move(operands);
  return graph.intern(std::move(node));
}

// Numbers the variables by the depth of the reductions inside, which makes equal reductions one
// node. A number that a free variable already has is passed over, so that none is captured.
void number_variables(Values& operands) {
  const Values own(operands.begin() + 1, operands.end());
  int64_t depth = 0;
  Values outside;
  for (const Value operand : operands) {
    depth = std::max<int64_t>(depth, operand.node().reduce_depth);
    for (const Value variable : operand.free_variables()) {
      if (!contains(own, variable)) outside.push_back(variable);
    }
  }
  const auto is_taken = [&depth](Value variable) {
    return variable.integer() < 0 && (-1 - variable.integer()) / kVariablesPerDepth == depth;
  };
  while (std::any_of(outside.begin(), outside.end(), is_taken)) ++depth;

  ValueMap numbered;
  for (size_t k = 0; k < own.size(); ++k) {
    const Values bounds = substitute(own[k].operands(), numbered);
    const int64_t number = -1 - depth * kVariablesPerDepth - static_cast<int64_t>(k);
    numbered[own[k]] = own[k].graph().numbered_variable(number, bounds[0], bounds[1]);
  }
  operands = substitute(operands, numbered);
}

}  // namespace

Value apply(Prim prim, Values operands) {
  const std::optional<Type> type = result_type(prim, operands);
  if (!type) {
    throw std::logic_error("wrong operands for the primitive " + std::string(primitive(prim).name));
  }
  if (const Value simpler = simplify(prim, operands)) return simpler;
  Graph& graph = operands[0].graph();
  return make(graph, Kind::Apply, *type, static_cast<uint8_t>(prim), 0, std::move(operands));
}

Value operator+(Value a, Value b) {
  if (a.type() == Type::Real && b.is(Prim::Mul)) return apply(Prim::Fma, {b[0], b[1], a});
  if (a.type() == Type::Real && a.is(Prim::Mul)) return apply(Prim::Fma, {a[0], a[1], b});
  return apply(Prim::Add, {a, b});
}

Value in_range(Graph& graph, const Values& indices, const Values& shape) {
  Value inside = graph.boolean(true);
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    inside = inside & in_range(indices[axis], shape[axis]);
  }
  return inside;
}

Value reduce(Combine combine, Value body, Values variables, Order order) {
  if (variables.empty()) return body;
  if (body.type() == Type::Bool || combine == Combine::Set) {
    throw std::logic_error("wrong operands for a reduction");
  }
  Graph& graph = body.graph();
  if (body == identity(graph, combine, body.type())) return body;
  variables.insert(variables.begin(), body);
  number_variables(variables);
  return make(graph, Kind::Reduce, body.type(), static_cast<uint8_t>(combine),
              static_cast<int64_t>(order), std::move(variables));
}

Value identity(Graph& graph, Combine combine, Type type) {
  if (combine != Combine::Max && combine != Combine::Min) return graph.zero(type);
  const bool lowest = combine == Combine::Max;
  if (type == Type::Int) return graph.integer(lowest ? INT64_MIN : INT64_MAX);
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  return graph.real(lowest ? -kInfinity : kInfinity);
}

Value combine_values(Combine combine, Value a, Value b, Order order) {
  if (combine == Combine::Set) return b;
  if (combine == Combine::Add) return order == Order::Any ? a + b : apply(Prim::Add, {a, b});
  return apply(combine == Combine::Max ? Prim::Maximum : Prim::Minimum, {a, b});
}

Value checked(Value value, Value failed, int64_t fault, const Values& reported) {
  if (failed.is_constant(0)) return value;
  Values operands = {value, failed};
  operands.insert(operands.end(), reported.begin(), reported.end());
  return make(value.graph(), Kind::Checked, value.type(), 0, fault, std::move(operands));
}

Value rebuild(Graph& graph, Value like, Values operands) {
  if (&like.graph() == &graph && operands == like.operands()) return like;
  switch (like.kind()) {
    case Kind::Apply:
      return apply(like.prim(), std::move(operands));
    case Kind::Affine: {
      Affine sum;
      sum.constant = like.integer();
      for (size_t k = 0; k < operands.size(); ++k) sum.add(operands[k], like.coefficients()[k]);
      return sum.value(graph);
    }
    case Kind::Reduce:
      return reduce(like.combine(), operands[0], {operands.begin() + 1, operands.end()},
                    like.order());
    case Kind::Checked:
      return checked(operands[0], operands[1], like.integer(),
                     {operands.begin() + 2, operands.end()});
    default:
      return make(graph, like.kind(), like.type(), 0, like.integer(), std::move(operands));
  }
}

}  // namespace torch_ops

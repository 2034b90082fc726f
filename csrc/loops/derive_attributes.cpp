// Python computes `1 - beta` in float64, and rounds only the result to a tensor's dtype. Done in
// float32, it would be off by 1% for beta = 0.999999.
#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"
#include "loops/lower.h"

namespace torch_ops {
namespace {

// The nodes that are computed from sizes and attributes, with no tensor or loop.
std::unordered_set<Value> find_scalars(const Program& program) {
  std::unordered_set<Value> scalars;
  const auto is_scalar = [&scalars](Value node) { return scalars.count(node) != 0; };
  for (const Value node : topological(program.roots())) {
    const Values& operands = node.operands();
    const bool is_argument = node.kind() == Kind::Size || node.kind() == Kind::Attribute;
    if (is_argument ||
        (is_call_constant(node) && std::any_of(operands.begin(), operands.end(), is_scalar))) {
      scalars.insert(node);
    }
  }
  return scalars;
}

// In `x + rate * decay` the product is such work, though it has no node.
void split_scalar_products(Program& program) {
  const std::unordered_set<Value> scalars = find_scalars(program);
  rewrite(program, [&scalars](Value old, const Values& operands) {
    if (!old.is(Prim::Fma) || scalars.count(old) != 0) return Value();
    const size_t count = scalars.count(old[0]) + scalars.count(old[1]);
    const bool splits =
        count == 2 || (count == 1 && (old[0].is_constant() || old[1].is_constant()));
    return splits ? unfused(operands) : Value();
  });
}

// The outermost scalars that take a real. Integer work above them stays open to proofs.
Values real_work_of(const Program& program) {
  const std::unordered_set<Value> scalars = find_scalars(program);
  Values found;
  topological(program.roots(), [&](Value node) {
    const Values& operands = node.operands();
    const auto is_real = [](Value operand) { return operand.type() == Type::Real; };
    if (scalars.count(node) == 0 || std::none_of(operands.begin(), operands.end(), is_real)) {
      return true;
    }
    found.push_back(node);
    return false;
  });
  std::sort(found.begin(), found.end());
  return found;
}

}  // namespace

void derive_attributes(Program& program) {
  split_scalar_products(program);
  Graph& graph = *program.graph;
  Rewriter as_in_python(graph, [&program](Value old, const Values& operands) {
    const auto& earlier = program.derived_attributes;
    if (old.kind() == Kind::Attribute && earlier.count(old.integer()) != 0)
      return earlier.at(old.integer());
    if (old.is(Prim::Clamp)) return expanded_clamp(operands);
    return old.is(Prim::Fma) ? unfused(operands) : Value();
  });
  ValueMap attributes;
  for (const Value work : real_work_of(program)) {
    const auto position = static_cast<int64_t>(program.attributes.size());
    attributes[work] = graph.attribute(position, work.type());
    program.attributes.push_back(
        {"scalar" + std::to_string(program.derived_attributes.size() + 1), work.type()});
    program.derived_attributes[position] = as_in_python(work);
  }
  rewrite_with_shapes(program, [&attributes](Value old, const Values&) {
    const auto found = attributes.find(old);
    return found == attributes.end() ? Value() : found->second;
  });
}

}  // namespace torch_ops

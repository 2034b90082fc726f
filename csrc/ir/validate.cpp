#include "ir/validate.h"

#include <algorithm>
#include <unordered_set>

#include "ir/cycles.h"
#include "ir/scopes.h"

namespace torch_ops {
namespace {

void require(bool holds, const char* rule) {
  if (!holds) throw std::invalid_argument(std::string("invalid program: ") + rule);
}

template <class Item>
const Item& entry(const std::vector<Item>& items, int64_t index) {
  require(index >= 0 && static_cast<size_t>(index) < items.size(),
          "it refers to something that is not declared");
  return items[index];
}

bool all_of_type(const Values& values, size_t first, Type type) {
  return std::all_of(values.begin() + static_cast<std::ptrdiff_t>(first), values.end(),
                     [&](Value value) { return value.type() == type; });
}

bool are_distinct_variables(const Values& values, size_t first) {
  std::unordered_set<Value> seen;
  return std::all_of(
      values.begin() + static_cast<std::ptrdiff_t>(first), values.end(),
      [&](Value value) { return value.kind() == Kind::Variable && seen.insert(value).second; });
}

bool is_valid(const Program& program, const Node& node) {
  const Values& operands = node.operands;
  if (node.coefficients.size() != (node.kind == Kind::Affine ? operands.size() : 0)) return false;
  switch (node.kind) {
    case Kind::Constant:
      return operands.empty() &&
             (node.type != Type::Bool || node.payload == 0 || node.payload == 1);
    case Kind::Size:
      entry(program.sizes, node.payload);
      return operands.empty() && node.type == Type::Int;
    case Kind::Attribute:
      return operands.empty() && node.type == entry(program.attributes, node.payload).type;
    case Kind::Step:
      entry(program.loops, node.payload);
      [[fallthrough]];
    case Kind::Variable:
      return operands.size() == 2 && node.type == Type::Int && all_of_type(operands, 0, Type::Int);
    case Kind::Affine:
      return !operands.empty() && node.type == Type::Int && all_of_type(operands, 0, Type::Int);
    case Kind::Apply:
      return result_type(static_cast<Prim>(node.tag), operands) == node.type;
    case Kind::Load: {
      const Buffer& buffer = entry(program.buffers, node.payload);
      return buffer.role != Role::Output && node.type == buffer.type &&
             operands.size() == buffer.shape.size() && all_of_type(operands, 0, Type::Int);
    }
    case Kind::Read:
      return (node.type == entry(program.buffers, node.payload).type || node.type == Type::Real) &&
             operands.size() == 2 && operands[0].type() == Type::Int &&
             operands[1].type() == Type::Bool;
    case Kind::Reduce:
      return operands.size() >= 2 && static_cast<Combine>(node.tag) != Combine::Set &&
             node.type == operands[0].type() && node.type != Type::Bool &&
             are_distinct_variables(operands, 1);
    case Kind::Checked:
      entry(program.faults, node.payload);
      return operands.size() >= 2 && operands.size() <= 4 && node.type == operands[0].type() &&
             operands[1].type() == Type::Bool && all_of_type(operands, 2, Type::Int);
  }
  return false;
}

void validate_store(const Program& program, const Store& store) {
  require(are_distinct_variables(store.domain, 0), "a domain holds distinct variables");
  Values bound;
  const auto require_bound = [&](Value value) {
    for (Value variable : value.free_variables()) {
      require(contains(bound, variable), "a variable is used outside its loop");
    }
  };
  for (Value variable : store.domain) {
    bound.push_back(variable);
    require_bound(variable);
  }
  for (Value root : store.roots()) require_bound(root);
  for (Value root : store.roots()) {
    require(encloses(program, scope_of(program, root), store.scope),
            "a step or a step's buffer is used outside its loop");
  }
  require(store.guard && store.guard.type() == Type::Bool, "a guard is a bool");
  require(all_of_type(store.indices, 0, Type::Int), "indices are integers");
  if (store.is_check()) {
    entry(program.faults, store.fault);
    require(store.indices.size() <= 2, "a check reports two integers at most");
    return;
  }
  const Buffer& buffer = entry(program.buffers, store.buffer);
  require(buffer.role != Role::Input, "inputs are never stored");
  require(encloses(program, buffer.scope, store.scope), "a step's buffer is stored in its loop");
  require(store.indices.size() == buffer.shape.size(), "a store has one index per axis");
  require(store.value && store.value.type() == buffer.type, "a store has its buffer's type");
}

}  // namespace

void validate(const Program& program, const Node& node) {
  require(is_valid(program, node), "a value does not fit its operands");
}

void validate(const Program& program) {
  for (Value node : topological(program.roots())) validate(program, node.node());
  for (const Buffer& buffer : program.buffers) {
    for (Value size : buffer.shape) {
      require(size.type() == Type::Int && size.free_variables().empty() && !size.node().has_load,
              "a shape is made of constants, sizes and attributes");
    }
  }
  std::unordered_set<Value> visited;
  const std::set<int64_t> cyclic = cyclic_buffers(program);
  std::vector<bool> loaded(program.buffers.size());
  for (const Store& store : program.stores) {
    validate_store(program, store);
    for (Value node : topological(store.roots(), [&](Value v) { return visited.count(v) == 0; })) {
      visited.insert(node);
      if (node.kind() == Kind::Load) loaded[node.integer()] = true;
    }
    require(store.is_check() || !loaded[store.buffer] || cyclic.count(store.buffer) != 0,
            "a buffer is stored before it is loaded");
  }
}

}  // namespace torch_ops

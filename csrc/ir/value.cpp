#include "ir/value.h"

#include <algorithm>
#include <cstring>
#include <iterator>

namespace torch_ops {
namespace {

Node leaf(Kind kind, Type type, int64_t payload, Values operands = {}) {
  Node node;
  node.kind = kind;
  node.type = type;
  node.payload = payload;
  node.operands = std::move(operands);
  return node;
}

void derive_properties(Node& node) {
  Values& free = node.free_variables;
  free.clear();
  node.reduce_depth = 0;
  node.has_load = node.kind == Kind::Load || node.kind == Kind::Read;
  node.has_check = node.kind == Kind::Checked;
  node.has_step = node.kind == Kind::Step;
  for (const Value operand : node.operands) {
    const Node& below = operand.node();
    if (free != below.free_variables) {
      Values merged;
      std::set_union(free.begin(), free.end(), below.free_variables.begin(),
                     below.free_variables.end(), std::back_inserter(merged));
      free = std::move(merged);
    }
    node.reduce_depth = std::max(node.reduce_depth, below.reduce_depth);
    // A variable is only a number, wherever its bounds come from.
    node.has_load |= below.has_load && node.kind != Kind::Variable;
    node.has_check |= below.has_check;
    node.has_step |= below.has_step;
  }
  if (node.kind == Kind::Variable) free.emplace_back(&node);
  if (node.kind == Kind::Reduce) {
    ++node.reduce_depth;
    for (size_t k = 1; k < node.operands.size(); ++k) {
      const Value variable = node.operands[k];
      free.erase(std::remove(free.begin(), free.end(), variable), free.end());
      for (const Value bound : variable.operands()) node.has_load |= bound.node().has_load;
    }
  }
}

}  // namespace

double Value::real() const {
  double number = 0;
  std::memcpy(&number, &node_->payload, sizeof number);
  return number;
}

bool Value::is_constant(double number) const {
  return is_constant() &&
         (type() == Type::Real ? real() : static_cast<double>(integer())) == number;
}

bool Value::uses(Value variable) const {
  return std::binary_search(free_variables().begin(), free_variables().end(), variable);
}

size_t Graph::Hash::operator()(const Node* node) const {
  uint64_t hash = static_cast<uint64_t>(node->kind) << 16 | static_cast<uint64_t>(node->tag) << 8 |
                  static_cast<uint64_t>(node->type);
  const auto mix = [&hash](uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15ULL;
    hash ^= hash >> 29;
  };
  mix(0);
  mix(node->payload);
  for (const Value operand : node->operands) mix(operand.id());
  for (const int64_t coefficient : node->coefficients) mix(coefficient);
  return hash;
}

bool Graph::Same::operator()(const Node* a, const Node* b) const {
  return a->kind == b->kind && a->type == b->type && a->tag == b->tag && a->payload == b->payload &&
         a->operands == b->operands && a->coefficients == b->coefficients;
}

Value Graph::intern(Node description) {
  if (const auto found = index_.find(&description); found != index_.end()) return Value(*found);
  if (nodes_.size() >= limit_) throw LimitError(limit_message_);
  for (const Value operand : description.operands) {
    if (&operand.graph() != this) throw std::logic_error("an operand belongs to another graph");
  }
  Node& node = nodes_.emplace_back(std::move(description));
  node.graph = this;
  node.id = static_cast<uint32_t>(nodes_.size() - 1);
  derive_properties(node);
  if (node.kind == Kind::Variable && node.payload >= next_variable_ && node.payload < INT64_MAX) {
    next_variable_ = node.payload + 1;
  }
  index_.insert(&node);
  return Value(&node);
}

void Graph::set_limit(size_t nodes, std::string message) {
  limit_ = nodes;
  limit_message_ = std::move(message);
}

Value Graph::real(double number) {
  int64_t bits = 0;
  std::memcpy(&bits, &number, sizeof bits);
  return intern(leaf(Kind::Constant, Type::Real, bits));
}

Value Graph::integer(int64_t number) { return intern(leaf(Kind::Constant, Type::Int, number)); }
Value Graph::boolean(bool truth) { return intern(leaf(Kind::Constant, Type::Bool, truth ? 1 : 0)); }
Value Graph::zero(Type type) { return intern(leaf(Kind::Constant, type, 0)); }
Value Graph::size(int64_t index) { return intern(leaf(Kind::Size, Type::Int, index)); }

Value Graph::attribute(int64_t index, Type type) {
  return intern(leaf(Kind::Attribute, type, index));
}

Value Graph::variable(Value begin, Value end) {
  return numbered_variable(next_variable_, begin, end);
}

Value Graph::numbered_variable(int64_t number, Value begin, Value end) {
  return intern(leaf(Kind::Variable, Type::Int, number, {begin, end}));
}

Value Graph::step(int64_t loop, Value count) {
  return intern(leaf(Kind::Step, Type::Int, loop, {integer(0), count}));
}

Value Graph::load(int64_t buffer, Type type, Values indices) {
  return intern(leaf(Kind::Load, type, buffer, std::move(indices)));
}

}  // namespace torch_ops

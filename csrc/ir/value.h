// Values: typed, immutable, hash-consed expression nodes.
//
// Evaluating a value never fails and has no effect, so any value may be hoisted or computed under
// a false guard. Rewrites keep real arithmetic exactly as written (nothing is reassociated, and
// 0 * x stays), so a gradient that recomputes a decision takes the forward's.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <stdexcept>
#include <string>
#include <unordered_set>
#include <vector>

#include "ir/primitives.h"

namespace torch_ops {

// How a reduction merges its terms, and how a store merges a value into its buffer.
enum class Combine : uint8_t { Set, Add, Max, Min };

// How a sum of reals must be added up. Only `settle_rounding` asks for more than Any, so stored
// programs hold no other.
enum class Order : uint8_t {
  Any,
  Unfused,     // in any order, but each term is rounded before it is added, as in all those below
  Sequential,  // one term after another
  // These two get a nest of their own. It may share out the terms, but only by their number.
  AlongRows,    // the terms lie side by side in memory
  DownColumns,  // those of neighbouring sums do
};

enum class Kind : uint8_t {
  Constant,   // `real()`, or `integer()` for Int and Bool
  Size,       // Program::sizes[integer()]; never negative
  Attribute,  // Program::attributes[integer()]
  Variable,   // a loop variable over [operand 0, operand 1), told from others by `integer()`
  Affine,     // integer() + the sum of coefficients()[k] * operand k: every Int +, - and scaling
  Apply,      // `prim()` of the operands
  Load,       // element [operands] of Program::buffers[integer()]; zero when out of range
  Reduce,     // `combine()` of operand 0 over the variables that follow, outermost first
  Checked,    // operand 0; where it is used and operand 1 holds, Program::faults[integer()] is
              // raised, reporting the Int operands that follow
  Read,       // in a flat loop tree only: the memory of Program::buffers[integer()] at the offset
              // operand 0 where operand 1 holds, which promises that it is in range; else zero.
              // It may convert an integer to a real
  Step,       // in a lowered program only: the step of Program::loops[integer()], which lies in
              // [operand 0, operand 1). To the stores of that loop it is like a size.
};

class Graph;
struct Node;
using Values = std::vector<Value>;

// A handle to a node, valid while its graph lives. Equal handles mean equal expressions, so `==`
// compares identity; `equal()` builds a comparison.
class Value {
 public:
  Value() = default;
  explicit Value(const Node* node) : node_(node) {}
  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(Value other) const { return node_ == other.node_; }
  bool operator!=(Value other) const { return node_ != other.node_; }
  bool operator<(Value other) const { return id() < other.id(); }

  const Node& node() const { return *node_; }
  Graph& graph() const;
  uint32_t id() const;  // greater than the id of any operand
  Kind kind() const;
  Type type() const;
  Prim prim() const;
  Combine combine() const;
  Order order() const;  // of a reduction
  int64_t integer() const;
  double real() const;
  const Values& operands() const;
  Value operator[](size_t operand) const { return operands()[operand]; }
  const std::vector<int64_t>& coefficients() const;
  // Sorted by id. A variable is free in itself, as are the variables in its bounds.
  const Values& free_variables() const;

  bool is(Prim id) const { return kind() == Kind::Apply && prim() == id; }
  bool is_constant() const { return kind() == Kind::Constant; }
  bool is_constant(double number) const;
  bool uses(Value variable) const;

 private:
  const Node* node_ = nullptr;
};

struct Node {
  Kind kind = Kind::Constant;
  Type type = Type::Real;
  uint8_t tag = 0;      // the Prim or the Combine
  int64_t payload = 0;  // `integer()`, `order()`, or the bits of `real()`
  Values operands;
  std::vector<int64_t> coefficients;

  // Derived by the graph.
  Graph* graph = nullptr;
  uint32_t id = 0;
  Values free_variables;
  int reduce_depth = 0;  // the longest chain of reductions at or below this node
  bool has_load = false;
  bool has_check = false;
  bool has_step = false;
};

// Thrown when a graph outgrows its limit.
struct LimitError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Owns nodes. Not thread-safe: passes work on a `clone` of a shared program.
class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  Value real(double number);
  Value integer(int64_t number);
  Value boolean(bool truth);
  Value zero(Type type);
  Value size(int64_t index);
  Value attribute(int64_t index, Type type);
  Value variable(Value begin, Value end);  // a new one on each call
  // The same one on each call, so that equal expressions in different stores are one node.
  // Stores number theirs from 0, and reductions from -1 downwards.
  Value numbered_variable(int64_t number, Value begin, Value end);
  Value load(int64_t buffer, Type type, Values indices);
  Value step(int64_t loop, Value count);

  // The node exactly as described, with no simplification.
  Value intern(Node description);
  size_t node_count() const { return nodes_.size(); }
  // Creating more than `nodes` nodes in all throws LimitError(message).
  void set_limit(size_t nodes, std::string message);

 private:
  static constexpr int64_t kNumberedVariables = 4096;

  struct Hash {
    size_t operator()(const Node* node) const;
  };
  struct Same {
    bool operator()(const Node* a, const Node* b) const;
  };
  std::deque<Node> nodes_;
  std::unordered_set<const Node*, Hash, Same> index_;
  int64_t next_variable_ = kNumberedVariables;
  size_t limit_ = SIZE_MAX;
  std::string limit_message_;
};

inline Graph& Value::graph() const { return *node_->graph; }
inline uint32_t Value::id() const { return node_->id; }
inline Kind Value::kind() const { return node_->kind; }
inline Type Value::type() const { return node_->type; }
inline Prim Value::prim() const { return static_cast<Prim>(node_->tag); }
inline Combine Value::combine() const { return static_cast<Combine>(node_->tag); }
inline Order Value::order() const { return static_cast<Order>(node_->payload); }
inline int64_t Value::integer() const { return node_->payload; }
inline const Values& Value::operands() const { return node_->operands; }
inline const std::vector<int64_t>& Value::coefficients() const { return node_->coefficients; }
inline const Values& Value::free_variables() const { return node_->free_variables; }

}  // namespace torch_ops

template <>
struct std::hash<torch_ops::Value> {
  size_t operator()(torch_ops::Value value) const { return value.id(); }
};

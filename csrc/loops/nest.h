// A phase whose statements all stand in its innermost loop, unpacked so that a pass can move loops.
// Phases have this form until `sum_in_registers`.
#pragma once

#include "loops/tree.h"

namespace torch_ops {

struct Nest {
  Values outer;
  Values lanes;  // one variable on the CPU; none in scalar code
  Values inner;
  Block leaves;  // writes and prefetches, or else checks
  int registers = 1;
  int64_t scope = kTop;

  Nest() = default;
  explicit Nest(const Statement& phase);
  explicit Nest(const Store& store)
      : outer(store.domain), leaves{{as_write(store)}}, scope(store.scope) {}
  Statement phase() const;

  Values loops() const;
  Value vector() const { return lanes.empty() ? Value() : lanes.back(); }
  std::vector<const Write*> writes() const { return writes_in(leaves); }
  bool is_check() const { return leaves[0].as<Check>() != nullptr; }
  // Its writes agree on this, since `group_stores` keeps the others apart.
  Order order() const { return is_check() ? Order::Any : leaves[0].as<Write>()->order; }
  bool has_fixed_order() const { return order() >= Order::Sequential; }
  // Whether `loop` runs over the terms of sums whose order is fixed, so that it may not be divided.
  bool is_ordered(Value loop) const;
  // The nodes that its statements reach and that pass `enter`, operands first.
  Values nodes(const ValueTest& enter = nullptr) const;
};

// The phases of a block, or of Tasks within it.
std::vector<Nest> nests_in(const Block& block);

// Lets `edit` change the nests of one Tasks statement, but not their number.
void edit_nests(Statement& tasks, const std::function<void(std::vector<Nest>&)>& edit);

// Calls `edit` with each Tasks statement of the tree and its nests.
void edit_tasks(Tree& tree, const std::function<void(Statement&, std::vector<Nest>&)>& edit);

// The temporaries that each of the tasks has for itself.
std::set<int64_t> scratch_of(const Statement& tasks);

// How many leading `loops` the store's indices depend on. It can be summed in registers over the
// rest.
size_t indexed_depth(const Store& store, const Values& loops);
// Those leading loops, which go round its write to memory.
Values writing_loops(const Store& store, Values loops);
// Whether its indices depend on every one of them.
bool sums_in_registers(const Store& store, const Values& loops);

}  // namespace torch_ops

// Finds the matrix product in a sum, however it was written.
#pragma once

#include <optional>

#include "ir/program.h"

namespace torch_ops {

struct Access {
  int64_t buffer;
  Values indices;
};
// The store's loads, and then its write.
std::vector<Access> accesses_of(const Store& store);

// The conditions that `&` joins.
Values clauses_of(Value condition);

struct Factor {
  Value value;
  bool divides = false;
};

Value multiplied(Value value, const std::vector<Factor>& factors);

// A store whose value is left * right * outer, where each side ignores a loop that the other uses.
struct Contraction {
  Store store;   // over axes. Its guard ignores the terms: the other conditions are in the sides.
  Values terms;  // the summed loops that both sides use
  Value left;
  Value right;
  std::vector<Factor> outer;
  // A condition is in only one side, as zeros, which would not hide a NaN in the other.
  bool is_half_guarded = false;
};

struct Parts {
  std::vector<Contraction> contractions;
  std::vector<Store> others;
};

// The store as a sum of stores. If none of them is a contraction, both lists are empty.
Parts find_contractions(const Program& program, const Store& store, bool may_half_guard);

// The store with a sum moved inward, past work that is linear, if that leaves only contractions.
Store with_sums_inside(const Store& store, const ValueTest& is_contraction);

// Whether the values hold a loop that only a guard may keep short, and so cannot be computed whole.
bool has_wild_loop(const Program& program, const Values& roots);

// A loop from 0 that covers all the values of `variable`, as `first + axis`.
struct Box {
  Value first;
  Value axis;
};
// None if data decide the range, or if it slides and so fills little of its box.
std::optional<Box> box_of(Value variable);

}  // namespace torch_ops

// The parts of `form_loops`. They work on one scope at a time, from the outside in.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "ir/program.h"

namespace torch_ops {

// A ring for a longer delay would need too much code to start and to checkpoint.
inline constexpr int64_t kLongestLag = 16;

// A loop whose stores have their scope and their Step, but whose buffers still hold every step.
struct Draft {
  int64_t loop;
  Value step;
  Recurrence order;
  int64_t age;                     // a gradient's loop has a greater one than its forward's
  std::map<int64_t, size_t> axes;  // the axis of the steps, in each buffer of its circles
  int64_t source = kTop;           // the earlier loop whose steps it computes again

  // How many steps after the one that writes `step + written` another reads `step + read`.
  int64_t lag(int64_t written, int64_t read) const {
    return order.is_reversed ? read - written : written - read;
  }
  Value count() const { return step[1]; }
};
using Drafts = std::vector<Draft>;

// `index - base`, if that is a small constant.
std::optional<int64_t> offset_from(Value base, Value index);

// The axis that the loop's stores to `buffer` step along, if they agree on one.
std::optional<size_t> time_axis(const Program& program, const Draft& draft, int64_t buffer);

Values without_axis(Values values, size_t axis);
Store with_step(const Store& store, Value from, Value to);

// The stores of one scope that are computed from each other, by their positions.
using Circle = std::vector<size_t>;
std::vector<Circle> circles_in(const Program& program, int64_t scope);

// A load in a circle and a store there to its buffer: how far each index is from its variable.
struct Link {
  int64_t buffer;
  std::vector<std::optional<int64_t>> written;
  std::vector<std::optional<int64_t>> read;

  bool crosses(size_t axis) const { return !written[axis] || written[axis] != read[axis]; }
  size_t first_crossed() const;  // the rank, if there is none
};
std::vector<Link> links_of(const Program& program, const Circle& circle);

// Turns recurrences over two axes into ones over their diagonals, whose elements are independent.
void skew_wavefronts(Program& program, int64_t scope);

// Makes a draft of each circle, and moves into it whatever can run in step with it.
Drafts draft_loops(Program& program, int64_t scope);

// Chooses each loop's `source`, and has that store the fewest values that the loop needs of it.
void choose_sources(Program& program, Drafts& drafts);

// Takes the axis of the steps from the buffers that the loop stores, wherever a ring can serve.
// Returns how many steps before the current one each ring must hold.
using Depths = std::map<int64_t, int64_t>;
Depths fold_steps(Program& program, int64_t scope, const Draft& draft, const Drafts& all);

// Cuts the source and its readers into segments. The source saves its rings before each, and a
// reader runs the source's steps again before its own. Returns the new copies of the source.
std::vector<int64_t> add_checkpoints(Program& program, const Draft& source, const Depths& depths,
                                     const Drafts& all);

// A new view of `memory` for the stores of `scope`.
int64_t add_view(Program& program, int64_t memory, int64_t scope, Value step, Shows shows);

}  // namespace torch_ops

// The loop tree: a program's stores, arranged in the loops that one kernel runs.
//
// Scheduling is a list of passes from tree to tree (`passes.h`). After each of them the tree can be
// printed, validated and interpreted, and the last one leaves nothing for a printer to choose but
// instructions. Values stay pure: a buffer keeps all its axes, whatever memory it is given.
#pragma once

#include <set>
#include <variant>

#include "ir/program.h"
#include "loops/target.h"
#include "signature/variant.h"

namespace torch_ops {

// A rough count that a kernel works out from its sizes: the sum of these products.
struct Product {
  int64_t factor;
  Values extents;  // a negative one is 0
};
using Estimate = std::vector<Product>;

// Statements that have no body.

// A store at one point of the loops around it, so its `domain` is empty.
struct Write : Store {
  enum class Mode : uint8_t {
    Merge,   // other tasks may write the element too
    Update,  // none does
    First,   // nor has any statement yet: it starts as the identity, whatever the memory holds
  };
  Mode mode = Mode::Merge;
  // Where this is false the point is a copy past the end of a loop, and touches nothing.
  Value exists;
};

// Raises Program::faults[fault] where `failed` holds.
struct Check {
  Value failed;
  int64_t fault;
  Values reported;
};

// Merges `value` into a total of the Sums around it, where `guard` holds.
struct Accumulate {
  int64_t total;
  Value value;
  Value guard;
};

// Asks for the element at a flat offset, which may lie outside the buffer.
struct Prefetch {
  int64_t buffer;
  Value offset;
  int cache;  // 1 for the nearest
};

// Gives a temporary memory until the end of the block. Inside Tasks, each task has its own.
struct Allocate {
  int64_t buffer;
  std::set<size_t> folded_axes = {};  // one element of each is held at a time
  bool is_tile = false;               // the last axis holds only the task's tile
  int64_t on_stack = 0;               // its number of elements, if it is so small
  int64_t takes_over = kNoBuffer;     // a temporary whose memory is no longer needed
};

// Sets all of a buffer's memory to the identity of `combine`.
struct Fill {
  int64_t buffer;
  Combine combine;
};

// Statements that have one.

// A buffer that several tasks, or one task many times, may merge values into.
struct Share {
  int64_t buffer;
  Combine combine;
  Estimate updates = {};
  size_t owned = 0;         // tasks that differ in this many leading variables never meet
  bool is_counted = false;  // one task may add so many float32 terms that it must count them
  bool is_chosen = false;   // data choose the element
};

// Lets the tasks of several steps take turns, row by row. All the Tasks of that loop have the same.
struct Skew {
  size_t rows;    // the position of their variable
  int64_t reach;  // how many rows away a task may meet one of another statement or step
  Estimate row_elements;
};

// Which accesses of a GPU's thread may be made `width` elements at a time.
struct Packing {
  int64_t width = 1;
  std::set<int64_t> buffers = {};  // their last extents are multiples of the width
  Values multiples = {};           // as these are, wherever the launch runs
};

// Runs the body for each point of the variables, in any order or all at once: on the CPU's threads,
// or as one launch on a GPU. The body holds Allocate, Fill and Phase.
struct Tasks {
  Value tiled = {};          // Lanes over this variable are divided among the tasks as well
  int64_t longest_tile = 0;  // 0 for any length
  std::vector<Share> shares = {};
  Estimate work = {};  // in simple instructions
  std::optional<Skew> skew = {};
  // On a GPU, neighbouring threads differ in their lane, and not in their task.
  bool lanes_are_adjacent = false;
  bool is_on_host = false;  // checks that read no data
  // On a GPU a launch may have several forms, one after another, and the first whose condition
  // holds is run. The host may pass over one that has a condition: the last has none.
  Value condition = {};
  bool is_fallback = false;  // it is not the first
  Packing packing = {};
  // If not 0, a block takes each point, and has a thread for each of up to so many lanes.
  int64_t longest_row = 0;
};

// Null if the tasks do not share the buffer.
const Share* share_of(const Tasks& tasks, int64_t buffer);

// Loops that end before the next phase starts. They load nothing that they store, so a value may be
// computed anywhere within them.
struct Phase {
  int registers = 1;  // in each vector
};

// Stands at the top, like Tasks. The host runs its body, one write that is a product, for each
// point of the variables. See loops/products/.
struct MatrixProduct {};

// Runs the body for each point of the variables, in order.
struct Loop {};

// Runs the body for many points at once: the lanes of a vector, or a team of a GPU's threads.
struct Lanes {};

struct If {
  Value condition;
};

// 0 <= base + slope * the variable of the lanes < size
struct Requirement {
  Value base;
  int64_t slope;
  Value size;
};

// The first statement of Lanes, or the second. Where all the lanes meet the requirements, its body
// may run in place of the statements that follow it.
struct Interior {
  std::vector<Requirement> requirements;
  // The reads and reductions that rely on them, and so may not be moved out of the body.
  std::unordered_set<Value> unguarded = {};
};

// A running result in registers. It ends as the value of `reduction`, or else in `destination`.
struct Total {
  int64_t id;
  Combine combine;
  Type type;
  Order order;
  bool is_long;  // so many real terms that they must be added up in stages
  Value reduction = {};
  Write destination = {};  // has no value
};

struct Sums {
  std::vector<Total> totals;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  std::variant<Write, Check, Accumulate, Prefetch, Allocate, Fill, Tasks, Phase, Loop, Lanes, If,
               Interior, Sums, MatrixProduct>
      what;
  Values variables = {};  // outermost first; there may be none
  Block body = {};
  // Of a statement at the top, or of a phase. See ir/scopes.h.
  int64_t scope = kTop;

  template <class What>
  What* as() {
    return std::get_if<What>(&what);
  }
  template <class What>
  const What* as() const {
    return std::get_if<What>(&what);
  }
};

// A kernel runs the stores that are still in `program`, then `body`. At first they are all there,
// and in the end only those of constant tables.
struct Tree {
  Program program;
  Variant variant;
  Target target;
  Block body = {};

  std::set<int64_t> oversized = {};  // temporaries that may only exist a row at a time
  // Until `initialize`, a buffer starts as the identity of its stores, with no Fill.
  bool starts_filled = true;
  // After `flatten_accesses`, loads are Reads, and a write has one index, which is in range.
  bool is_flat = false;
  int64_t total_count = 0;
};

// Whether each of the tasks runs loops of steps. Their body then holds only phases.
bool runs_steps(const Statement& tasks);

// The store as a write that any task may make.
Write as_write(Store store);

// Calls `visit` for each statement of `block` and of the bodies within it, parents first.
template <class Statements, class Visit>
void walk(Statements& block, const Visit& visit) {
  for (auto& statement : block) {
    visit(statement);
    walk(statement.body, visit);
  }
}

// The writes within `block`, with the destinations of totals.
std::vector<Write*> writes_in(Block& block);
std::vector<const Write*> writes_in(const Block& block);

// The values that one statement holds, its variables first, and those of a whole block.
Values own_values(const Statement& statement);
Values values_in(const Block& block);
Values loads_in(const Block& block);

// Replaces all the values of a block at once. `change` gives them back in the same order.
void change_values(Block& block, const std::function<Values(const Values&)>& change);
void rewrite(Block& block, Rewriter& rewriter);
void substitute(Block& block, const ValueMap& replacements);

// The shape of the memory, and the indices into it. A tile's indices are not shifted.
Values stored_shape(const Program& program, const Tasks* tasks, const Allocate& memory);
Values stored_indices(const Values& indices, const Allocate& memory);

// A sum with a term for each axis, so that each is computed in the loop that it varies in.
Value flat_offset(Graph& graph, const Values& indices, const Values& shape);

// Lets std::visit take a lambda for each kind of statement.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace torch_ops

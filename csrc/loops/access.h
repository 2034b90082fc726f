// Questions that passes ask about how buffers are indexed and stored.
#pragma once

#include <algorithm>
#include <map>
#include <optional>

#include "ir/program.h"
#include "signature/variant.h"

namespace torch_ops {

// The constant indices of an access, with null on the other axes. Unrolling splits a buffer into
// such planes.
using Plane = std::vector<std::optional<int64_t>>;
Plane plane_of(const Values& indices);
bool have_same_axes(const Plane& a, const Plane& b);

// Whether the store is in a loop of steps that also reads its buffer, where that is finished. The
// store's indices and guard keep it away from those elements, so neither may be widened.
bool adds_while_loop_reads(const Program& program, const Store& store);

// Whether the store reaches exactly its plane: every other index is a variable of its own that
// runs over the whole axis, or the step of such a loop. No loop of steps repeats it.
bool fills_plane(const Program& program, const Store& store);

// How many planes like `plane` the buffer has, if that is fixed.
std::optional<int64_t> plane_count(const Buffer& buffer, const Plane& plane);

// Loops are split, and vectors interleaved, by constant steps up to this.
inline constexpr int64_t kLongestStep = 4;

// The divisor, if `node` is the quotient or remainder of `variable`, shifted, by such a step.
std::optional<int64_t> short_divisor(Value node, Value variable);

// Whether the store only writes each element of its plane once.
bool is_assignment(const Program& program, const Store& store);

// Whether a loop of steps runs the store again on the same elements of its buffer, as far as its
// indices tell.
bool is_repeated(const Program& program, const Store& store);

// The loops of steps in which a sum of reals adds to the same elements again and again.
std::vector<int64_t> piling_steps(const Program& program, const Store& store);

// Whether the stores, all those of one buffer, copy all of `source` and do nothing else.
bool are_copies(const Program& program, const std::vector<const Store*>& stores, int64_t source);

// Redirects the stores of `from` to `to`, whose own stores are dropped.
void retarget(Program& program, int64_t from, int64_t to);

// Redirects an output's stores to a new temporary, which it then copies. Returns that.
int64_t compute_apart(Program& program, int64_t output, const std::string& suffix);

// Whether the buffer is a temporary that is assigned constants at constant indices.
bool is_table(const Program& program, int64_t buffer, const std::vector<const Store*>& stores);

std::vector<std::vector<const Store*>> stores_by_buffer(const Program& program);

// Numbered variables, one for each axis of `shape`.
Values variables_over(Graph& graph, const Values& shape);

// A store's variables by position, then those of reductions from the outside in.
Values in_loop_order(Values variables);

Values extents_of(const Values& variables);

// Whether data or attributes decide the loop's length, so that no tensor's size limits it.
bool is_unbounded(const Program& program, Value variable);

// Where a loop ends unless `guard_ranges` has emptied it.
Value unguarded_end(Value variable);

Values joined(Values first, const Values& second);

template <class Test>
Values those(const Values& values, Test test) {
  Values kept;
  std::copy_if(values.begin(), values.end(), std::back_inserter(kept), test);
  return kept;
}

bool any_uses(const Values& values, Value variable);

// Whether the bounds of any of `variables` use `variable`.
bool bounds_use(const Values& variables, Value variable);

// The store's value where its guard holds, and elsewhere a value that changes nothing.
Value guarded_value(const Store& store);

// Like `rewrite`, for a rule that must change the buffers' extents as it does the loops'.
void rewrite_with_shapes(Program& program, const Rewriter::Rule& rule);

// Stores values in new temporaries, one for all the values that differ only in their variables.
class Stager {
 public:
  explicit Stager(Program& program, bool only_tensors = false);

  // Whether a temporary for `value` would be no larger than a buffer that exists already.
  bool fits(Value value) const;
  bool fits(const Values& shape) const;
  // A load of `value` from its temporary. A reduction is stored term by term.
  Value stage(Value value, const std::string& name);
  // The same, with its free variables as the axes in that order.
  Value stage(Value value, const std::string& name, const Values& variables);
  // Adds the stores to the program, which may not be done while it is being rewritten.
  void finish();

 private:
  Program& program_;
  std::vector<Values> shapes_;
  std::map<Value, int64_t> buffers_;
  std::vector<Store> stores_;
};

// The buffer's position among the kernel's tensors; none for a temporary or a residual.
std::optional<size_t> tensor_position(const Program& program, int64_t buffer);

// The dtype that values of `type` are computed in, and the one that a buffer is stored in.
torch_ops_dtype computed_dtype(Type type, const Variant& variant);
torch_ops_dtype stored_dtype(const Program& program, const Variant& variant, int64_t buffer);

// Whether it runs over a batch axis that may well have one element. An axis that is inside a named
// one in memory, as the channels of a channels-last image are, does not count.
bool is_batch_variable(const Program& program, const Variant& variant, Value variable);

}  // namespace torch_ops

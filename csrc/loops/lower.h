// The passes over a program, which come before it has loops. Each one keeps its meaning.
#pragma once

#include <string_view>

#include "ir/program.h"
#include "loops/target.h"
#include "signature/variant.h"

namespace torch_ops {

using ProgramPass = std::pair<std::string_view, std::function<void(Program&)>>;

// They give the program that a kernel runs: it has the variant's batch axes and uses no Clamp,
// Shift or Detach. Inputs and outputs keep their order. An output is accumulated in place only if
// it has the dtype that its values are computed in. Each pass needs the stores in running order.
std::vector<ProgramPass> lowering_passes(const Variant& variant, const Target& target);

// Replaces the primitives that only guide derivatives, and Either, by their values.
void drop_hints(Program& program);

// The program with the first of the two sizes in each Either, and the condition for that. Nothing
// if it has none.
std::optional<std::pair<Program, Value>> with_even_splits(const Program& program);

// Undoes the divisions of a flat index. A loop over h * w that divides by w becomes two loops.
void unflatten(Program& program);

// Makes an attribute of each real expression that uses only attributes and sizes, so that it is
// computed once, in float64.
void derive_attributes(Program& program);

// Gives one rounding to whatever feeds a decision, and PyTorch's to what may reach the edge of a
// domain: undoes their fused multiply-adds, and sets the order of their sums.
void settle_rounding(Program& program, const Target& target);

// Adds the batch axes as the last sizes, and drops the inputs' constant axes.
void specialize(Program& program, const Variant& variant);

// Permutes each tensor's axes into the variant's memory order, so that every buffer is row-major.
// Loops and the axes of temporaries are ordered to match.
void follow_memory_order(Program& program, const Variant& variant);

// Replaces the sizes that the variant fixes by constants.
void fix_sizes(Program& program, const Variant& variant);

// Removes the buffers' axes of constant length 1, so that a column [n, 1] is a contiguous row.
void drop_unit_axes(Program& program);

// Makes one axis of two that every access walks together, as a pointwise formula does an image's.
void merge_axes(Program& program);

// Makes two axes of one that is written as y[g * n + k], so that the store covers its buffer.
void split_written_axes(Program& program);

// Makes a window that slides start at 0, so that x[k] for i - 1 <= k < i + 2 is x[i + k - 1].
void rebase_windows(Program& program);

// Empties each loop whose length comes from data or attributes wherever its result is not used.
void guard_ranges(Program& program, const Target& target);

// Writes out the loops that are tiny, or short and along a table or the rows of every tensor.
void unroll(Program& program);

// Replaces loads of a temporary by its value, where that costs no more than storing it.
void inline_temporaries(Program& program);

// Gives a reduction a temporary, and so a loop nest of its own, if its results take no more
// room than some tensor does.
void hoist_reductions(Program& program);

// Shortens the loops of a sum to the few steps where its terms count and its result is used.
void skip_unused_sums(Program& program);

// Makes two loops of one that indices divide into long pieces, as scale[i // 128] does.
void split_axes(Program& program);

// Turns add-stores at shifted indices into reads at the inverse ones, plus edge terms.
void gather(Program& program);

// Puts loops over the same extents in the same order.
void align_domains(Program& program);

// Sums the add-stores to one place, and makes an assignment of each that is left alone.
void merge_stores(Program& program);
std::vector<Store> summed_by_place(const Program& program, const std::vector<Store>& stores);

// Stores straight into an output instead of into a temporary that it copies, and the reverse
// where the output's dtype would round a partial sum.
void place_outputs(Program& program, const Variant& variant);
// The temporary that nothing loads but `stores`, all those of `output`, which merely copy it.
std::optional<int64_t> only_copied_by(const Program& program, int64_t output,
                                      const std::vector<const Store*>& stores);

// Replaces the primitives that only derivatives need, and powers with simple exponents.
void expand_primitives(Program& program);
// A Clamp or an Fma of these operands, as two operations.
Value expanded_clamp(const Values& operands);
Value unfused(const Values& operands);

}  // namespace torch_ops

// The passes that arrange a program's loops for the CPU, in the order that they run.
#pragma once

#include <optional>

#include "loops/nest.h"
#include "loops/passes.h"

namespace torch_ops::cpu {

Tree schedule(const Program& program, const Variant& variant, const Target& target,
              const Observer& observe = nullptr);

// Gives a temporary to each costly value that an outer loop would compute again and again.
void stage_invariants(Tree& tree);

// Gives the sums for pairs of elements temporaries, if these then need only a row of memory.
void stage_pairs(Tree& tree);

// The loops by which the nest indexes such a temporary, if it does.
Values pair_of(const Tree& tree, const Nest& nest);

// `group_stores` and the five passes below, which turn stores into tasks.
std::vector<Pass> arranging_passes();

// Picks each phase's vector loop, and the loops to put inside it.
void order_loops(Tree& tree);
Nest ordered(const Tree& tree, Nest nest);

// Gives a buffer that vectors would cross with a stride, again and again, a transposed copy.
void pack(Tree& tree);

// The axis of a buffer that vectors along `variable` would run along after a transposition, if
// the access is strided without one and the nest repeats it, or takes it step by step.
std::optional<size_t> axis_to_pack(const Program& program, const Nest& nest, int64_t buffer,
                                   const Values& indices, Value variable);

// Makes one Tasks statement of a loop of steps whose channels are independent.
void fuse_steps(Tree& tree);

// Puts the rows first, and the sums inside the vector loop.
void put_rows_first(Nest& nest, const Values& rows);

// Puts the other phases into tasks. Those that pass rows or tiles to each other share theirs, so
// that the data stay in the cache.
void fuse(Tree& tree);

// The longest tile, in elements: the rows of several fit in the nearest cache together.
inline int64_t longest_tile(const Target& target) { return target.nearest_cache / 64; }

// Gives each task its own row or tile of the temporaries that stay within it.
void fold_scratch(Tree& tree);

// Lets threads divide the vector loop of a phase that has its tasks to itself, and sorts its rows.
void divide_lanes(Tree& tree);

// Stores a row of each costly value that several phases of a task compute.
void keep_values(Tree& tree);

// Splits a loop that indices divide by a small constant, so that they become affine.
void split_loops(Tree& tree);

// Makes `loop`, of the tasks or of the nest, run over groups of `factor` points, with a copy of
// the writes for each point.
void jam(const Program& program, Statement& tasks, Nest& nest, Value& loop, int64_t factor);

// Unrolls and jams a row loop that loads ignore or read transposed, and widens vectors until sums
// overlap.
void block_registers(Tree& tree);

// Computes in reals what unpacks the elements of a narrow integer tensor.
void unpack_as_reals(Tree& tree);

// Finds the buffers that tasks may meet in, or add long sums to, and how much work the tasks are.
void share_buffers(Tree& tree);

// Marks the loops of steps whose rows can go through several steps at a time.
void block_steps(Tree& tree);

// Marks the loops over tiles whose steps can run on different threads.
void spread_tiles(Tree& tree);

// Asks early for the memory that the hardware cannot foresee.
void prefetch(Tree& tree);

// Turns indices into an offset, and a condition that says whether they are in range.
void flatten_accesses(Tree& tree);

// Gives each vector loop a copy of its body that needs no boundary logic.
void split_interiors(Tree& tree);
// The same for the vector loops of one statement, inside loops over `outside`.
void split_interiors_of(Statement& statement, const Values& outside, bool is_ordered = false);

// Whether the nest only has work to do where some index is out of range.
bool is_only_at_edges(const Values& rows, const Nest& nest);

// Gives each reduction its loops, as far out as its variables allow.
void write_out_reductions(Tree& tree);

}  // namespace torch_ops::cpu

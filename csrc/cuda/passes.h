// The passes that divide a program into launches, and each launch's loops among threads.
//
// A launch is a Tasks statement. A thread takes each of its points, or a team of threads if its
// first phase has Lanes. The host knows the bounds of the points, and those of the lanes unless
// they have just one variable. Neighbouring threads differ in the last variable.
#pragma once

#include "loops/nest.h"
#include "loops/passes.h"

namespace torch_ops::cuda {

Tree schedule(const Program& program, const Variant& variant, const Target& target,
              const Observer& observe = nullptr);

// Turns `for i, for k in [0, i + 1): g[k] += v` into a guarded loop over all of g's axis, so that
// each element has one writer and needs no atomics.
void square_triangles(Tree& tree);

// Splits phases until the writes of each have the same writers and cannot meet, unless atomically.
void separate_writers(Tree& tree);

// Makes one launch of a loop of steps whose channels are independent, with a thread for each.
void fuse_steps(Tree& tree);

// Makes a launch of each other phase, and shares out its loops so that a warp's accesses coalesce.
void assign_loops(Tree& tree);

// Shares the buffers to which many float32 terms may be added atomically, so that the host may give
// them float64 totals.
void widen_sums(Tree& tree);

// Joins a reduction along rows with the phases that use its results row by row, which then find
// the row in the cache.
void fuse_rows(Tree& tree);

// Adds a form of each launch in which a thread takes up to 16 bytes of neighbouring elements.
void pack(Tree& tree);

// Adds a form of a fused row that keeps the row in registers, and its sums out of global memory.
void keep_rows(Tree& tree);

// Has each thread take several points at once, where they share loads or are cheap.
void jam(Tree& tree);

// Skips with one test the points where a phase has nothing to do: for edge terms, nearly all.
void skip_idle_points(Tree& tree);

// Whether the host can compute them before any kernel runs.
bool has_uniform_bounds(Value variable);

// Whether the host could run the statement in these loops.
bool needs_no_data(const Statement& leaf, const Values& loops);

// The variables of `domain` for each of whose values the statement acts. It sums over the others
// first.
Values writing_variables(const Statement& leaf, const Values& domain);

// Whether a phase in a launch writes once for each point, after summing over its own loops.
bool reduces(const Nest& nest);

}  // namespace torch_ops::cuda

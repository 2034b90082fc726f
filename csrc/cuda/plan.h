// Divides a lowered program into kernel launches, and each launch's loops among threads.
#pragma once

#include <algorithm>
#include <vector>

#include "ir/program.h"
#include "signature/variant.h"

namespace torch_ops::cuda {

enum class Write : uint8_t {
  Assign,  // the first write to each element of a plane, which needs no fill before it
  Update,  // no other thread of the phase touches the element
  Atomic,
};

struct PlannedStore {
  Store store;
  Write write = Write::Update;
  Value exists;  // false in the copies that `jam` makes past the end of a loop
  // It may add many float32 terms to one element atomically, so the host may give it float64
  // totals.
  bool may_widen = false;
};

// A thread, or a team of them, takes each point. Within it a team shares out `spread`, and each
// thread runs `serial`. The three together are the stores' domain.
struct Phase {
  Values points;  // with bounds that the host knows; neighbouring threads differ in the last
  Values spread;  // the same, or else one variable with any bounds
  Values serial;
  bool reduces = false;         // stores once for each point, rather than in the innermost loop
  bool terms_fastest = false;   // neighbouring threads differ in `spread`, not in `points`
  bool checks_on_host = false;  // its stores are checks that read no data
  std::vector<PlannedStore> stores;
  std::vector<int64_t> filled;  // the buffers that must hold their identity first

  // Its stores agree on this, since `group_stores` keeps the others apart.
  bool has_fixed_order() const { return stores[0].store.has_fixed_order(); }
  Values roots() const;
  Values loads() const;
  bool stores_to(int64_t buffer) const;
  // Whether the host knows the bounds of `spread`.
  bool has_term_box() const;
};

// One kernel. Its phases have the same points, and a team takes its point through them in turn.
using Launch = std::vector<Phase>;

// The launches in running order. Buffers that no store reaches are left to the caller.
std::vector<Launch> plan_launches(Program& program, const Variant& variant);

// The passes that it runs, in order.

// Turns `for i, for k in [0, i + 1): g[k] += v` into a guarded loop over all of g's axis, so that
// each element has one writer and needs no atomics.
void square_triangles(Program& program);

// Shares out the loops of the phase's stores so that a warp's accesses coalesce.
void assign_loops(const Program& program, Phase& phase);

// Joins a reduction along rows with the phases that use its results row by row, which then find
// the row in the cache.
std::vector<Launch> fuse_rows(std::vector<Phase> phases);

// Has each thread take several points at once, where they share loads or are cheap.
void jam(const Program& program, const Variant& variant, Phase& phase);

// Whether the host can compute the value before any kernel runs.
bool is_uniform(Value value);
bool has_uniform_bounds(Value variable);

// The variables for each of whose values the store writes; it sums over the others first.
Values writing_variables(const Store& store);

template <class Test>
Values those(const Values& values, Test test) {
  Values kept;
  std::copy_if(values.begin(), values.end(), std::back_inserter(kept), test);
  return kept;
}

}  // namespace torch_ops::cuda

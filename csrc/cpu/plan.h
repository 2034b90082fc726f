// A lowered program's stores arranged in loops for the CPU, and the passes that arrange them.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "ir/program.h"
#include "signature/variant.h"

namespace torch_ops {

// Stores that share their loops: `outer`, then `vector`, then `inner`. A store is summed in
// registers over the trailing loops that its indices ignore.
struct Nest {
  std::vector<Store> stores;
  Values outer;
  Value vector;  // null for scalar code, which runs once per row
  Values inner;
  int registers = 1;                    // in each vector
  std::set<int64_t> overwrites;         // buffers whose elements this nest writes first, once each
  std::set<int64_t> clears;             // buffers to fill with their identity beforehand
  std::map<int64_t, Value> prefetches;  // the flat offset in each buffer
  int prefetch_level = 2;               // the cache that they fill

  Values loops() const;
  void rewrite(Rewriter& rewriter);  // the stores' values, and the loops' bounds with them
  bool is_check() const { return stores[0].is_check(); }
  // Whether `loop` runs over the terms of sums whose order is fixed, so that it may not be divided.
  bool is_ordered(Value loop) const;
};

inline constexpr int64_t kTileWidth = 512;

// Nests that run one after another for each point of `rows`, which threads divide among them.
struct Region {
  Values rows;
  std::vector<Nest> nests;    // their outer loops no longer include the rows
  bool is_split = false;      // the vector loop, which all its nests share, is divided as well
  std::set<int64_t> scratch;  // temporaries that only hold one row
  // Buffers to whose elements one task may add many float32 terms, so that it must count them.
  std::set<int64_t> long_sums = {};

  // Then a task is at most kTileWidth long, and the last axis of scratch holds just that part.
  bool is_tiled() const { return is_split && nests.size() > 1; }
  // The shape of the memory that a task has for the buffer.
  Values stored_shape(const Program& program, int64_t buffer) const;
};

struct Plan {
  Program program;  // only its tables keep their stores
  Variant variant;
  std::vector<Region> regions;
  std::set<int64_t> pairs;  // temporaries that are too large to exist whole
};

// Runs the passes below, in order.
Plan plan_loops(const Program& lowered, const Variant& variant);

// Gives a temporary to each costly value that an outer loop would compute again and again.
void stage_invariants(Program& program);

// Gives the sums for pairs of elements temporaries. The plan is only good if they become scratch.
void stage_pairs(Plan& plan);

// The loops by which the stores index such a temporary, if they do.
Values pair_of(const Plan& plan, const std::vector<Store>& stores);

// Picks the vector loop, and the loops to put inside it.
Nest order_loops(const Plan& plan, std::vector<Store> stores);

// Gives a buffer that vectors would cross with a stride, again and again, a transposed copy.
std::vector<Nest> pack(Plan& plan, std::vector<Nest> nests);

// Makes regions. Nests that pass rows to each other share one, so the rows stay in the cache.
void fuse_rows(Plan& plan, std::vector<Nest> nests);

// Joins the regions that are left, where they pass columns to each other.
void fuse_columns(Plan& plan);

// Takes the rows out of the nests, and shrinks temporaries that stay within a task to scratch.
void make_tasks(Plan& plan);

// Stores a row of each costly value that several nests of a region compute.
void keep_values(Plan& plan);

// Finds the stores that can overwrite their buffer, and clears the other buffers.
void initialize(Plan& plan);

// Splits a loop that indices divide by a small constant, so that they become affine.
void split_loops(Plan& plan);

// Makes `loop` run over groups of `factor` points, with a copy of the stores for each point.
void jam(Nest& nest, Value& loop, int64_t factor);

// Unrolls and jams a row loop that loads ignore or read transposed, and widens vectors until sums
// overlap.
void block_registers(Plan& plan);

// Notes each region's `long_sums`.
void find_long_sums(Plan& plan);

// Prefetches the rows that fused nests will need next, those that data choose, and a stencil's
// newest.
void prefetch_rows(Plan& plan);

// How many leading `loops` the store's indices depend on.
size_t indexed_depth(const Store& store, const Values& loops);

// Whether each of `loops` that the store's indices ignore comes after all those that they use.
bool sums_in_registers(const Store& store, const Values& loops);

// The leading `loops` that the store's indices depend on, which go round its write to memory.
Values writing_loops(const Store& store, Values loops);

// The axis of a buffer that vectors along `variable` would run along after a transposition, if
// the access is strided without one and a loop of `domain` repeats it.
std::optional<size_t> axis_to_pack(const Values& indices, Value variable, const Values& domain);

// A sum with a term for each axis, so that each is computed in the loop that it varies in.
Value flat_offset(Graph& graph, const Values& indices, const Values& shape);

// Every value of the stores but their domains.
Values body_of(const std::vector<Store>& stores);

}  // namespace torch_ops

// Which axes and loops of a program are divided among the ranks, once its inputs' are given. Ranks
// form a mesh, and a *direction* is one of the mesh's axes.
#pragma once

#include <map>
#include <set>
#include <stdexcept>

#include "ir/program.h"
#include "shard/reach.h"

namespace torch_ops::shard {

inline constexpr int kWhole = -1;  // in place of a direction

// It says, in the user's terms, why a formula cannot run on shards.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A buffer in which each rank has its own part of a sum or an extreme.
struct Total {
  Combine combine;
  bool has_gradient;
  std::set<int> directions = {};
};

class Division {
 public:
  // `inputs` has a direction for each axis of each input. Throws Refusal.
  Division(const Program& program, const std::vector<std::vector<int>>& inputs);

  // The same program, in which whatever sums over a divided loop is the store of a total.
  const Program& program() const { return program_; }
  const std::vector<int>& directions(int64_t buffer) const { return directions_[buffer]; }
  const std::map<int64_t, Total>& totals() const { return totals_; }

  // The store's divided loops, with those of a total's reduction.
  std::map<Value, int> loops_of(const Store& store) const;
  // The axis must be divided.
  Reach reach(int64_t buffer, const Values& indices, size_t axis) const;

 private:
  void rebase_ranges();
  std::map<Value, int> loops_in(const Values& loads) const;
  bool try_to_stage_reductions(size_t position);
  Value stage_reduction(Value reduction, bool has_gradient);
  bool try_to_divide_target(const Store& store);
  void stage_scatter(size_t position);
  int64_t add_total(const std::string& name, Type type, const Values& shape, Total total);
  std::set<int> summed_directions(const Store& store) const;
  [[noreturn]] void refuse(int64_t buffer, const std::string& problem) const;

  Program program_;
  std::vector<std::vector<int>> directions_;
  std::map<int64_t, Total> totals_;
  std::map<Value, int64_t> staged_;
};

}  // namespace torch_ops::shard

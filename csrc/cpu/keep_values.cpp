// A softmax needs exp(x - top) for its sum and again for its result. The first nest that computes
// such a value keeps a row of it for the others.
#include <algorithm>

#include "cpu/plan.h"
#include "ir/affine.h"
#include "loops/access.h"

namespace torch_ops {
namespace {

// In simple instructions: a division, and the load of its operand.
constexpr int64_t kWorthKeeping = 7;
// Each row that is kept competes for the first-level cache.
constexpr size_t kMostKeptValues = 4;

class Keeper {
 public:
  Keeper(Program& program, Region& region) : program_(program), region_(region) {}

  void run() {
    for (size_t position = 0; position < region_.nests.size(); ++position) survey(position);
    for (size_t position = 0; position < region_.nests.size(); ++position) {
      Rewriter rewriter(*program_.graph, [&](Value old, const Values&) {
        const auto kept = loads_.find(old);
        return kept != loads_.end() && first_nest_.at(old) < position ? kept->second : Value();
      });
      region_.nests[position].rewrite(rewriter);
    }
  }

 private:
  // Keeps what the nest shares with earlier ones, and notes what it could give to later ones.
  void survey(size_t position) {
    const Nest& nest = region_.nests[position];
    const Values computed =
        topological(body_of(nest.stores), [this](Value node) { return !try_to_keep(node); });
    const Values loops = nest.loops();
    if (!nest.vector || !is_axis(nest.vector) || (loops.size() > 1 && !region_.is_tiled())) return;
    for (const Value node : computed) {
      const Values& variables = node.free_variables();
      const bool is_bound = std::all_of(variables.begin(), variables.end(), [&](Value variable) {
        return contains(loops, variable) || contains(region_.rows, variable);
      });
      const bool is_innermost =
          std::all_of(loops.begin(), loops.end(), [=](Value loop) { return node.uses(loop); });
      if (node.type() == Type::Real && is_bound && is_innermost) {
        first_nest_.try_emplace(node, position);
      }
    }
  }

  bool try_to_keep(Value node) {
    if (loads_.count(node) != 0) return true;
    const auto first = first_nest_.find(node);
    if (first == first_nest_.end() || loads_.size() == kMostKeptValues) return false;
    Nest& source = region_.nests[first->second];
    const Value along = source.vector;
    const auto is_repeated = [&](Value v) { return v.uses(along) && loads_.count(v) == 0; };
    if (cost({node}, is_repeated) < kWorthKeeping) return false;

    Values indices = source.loops();
    std::stable_partition(indices.begin(), indices.end(), [=](Value v) { return v != along; });
    const int64_t row =
        program_.add_buffer({"kept", Role::Temporary, Type::Real, extents_of(indices)});
    Store store = program_.assignment(row, indices, node);
    store.domain = source.stores[0].domain;
    source.stores.push_back(std::move(store));
    region_.scratch.insert(row);
    loads_[node] = program_.load(row, indices);
    return true;
  }

  Program& program_;
  Region& region_;
  std::unordered_map<Value, size_t> first_nest_;
  ValueMap loads_;
};

}  // namespace

void keep_values(Plan& plan) {
  for (Region& region : plan.regions) {
    if (region.nests.size() > 1) Keeper(plan.program, region).run();
  }
}

}  // namespace torch_ops

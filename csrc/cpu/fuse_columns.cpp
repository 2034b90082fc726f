// A softmax over channels passes columns from nest to nest. Such nests run one after another on
// each tile of their vector loop, so that the columns stay in the cache.
#include <algorithm>

#include "cpu/fusion.h"
#include "ir/affine.h"
#include "loops/access.h"

namespace torch_ops {
namespace {

// Gives loops over equal extents the same variable, wherever they stand in their nests.
class Renamer {
 public:
  Nest operator()(Nest nest) {
    ValueMap names;
    std::map<Value, int> seen;
    Values loops = nest.loops();
    std::stable_partition(loops.begin(), loops.end(), [&](Value v) { return v == nest.vector; });
    for (const Value loop : loops) {
      const auto next = kFirstNumber + static_cast<int64_t>(numbers_.size());
      const int64_t number = numbers_.try_emplace({loop[1], seen[loop[1]]++}, next).first->second;
      names[loop] = loop.graph().numbered_variable(number, loop[0], loop[1]);
    }
    for (Store& store : nest.stores) store = substitute(store, names);
    nest.outer = substitute(nest.outer, names);
    nest.vector = names.at(nest.vector);
    nest.inner = substitute(nest.inner, names);
    return nest;
  }

 private:
  static constexpr int64_t kFirstNumber = 1024;
  std::map<std::pair<Value, int>, int64_t> numbers_;
};

bool has_columns(const Region& region) {
  const Nest& nest = region.nests[0];
  const Values loops = nest.loops();
  return region.nests.size() == 1 && nest.vector && !nest.is_check() &&
         !nest.is_ordered(nest.vector) && std::all_of(loops.begin(), loops.end(), is_axis);
}

// Puts the rows first, and the sums inside the vector loop. False if some sum cannot go there.
bool reorder(Nest& nest, const Values& rows) {
  Values others;
  for (const Value loop : nest.outer) {
    if (contains(rows, loop)) continue;
    const bool is_summed =
        std::none_of(nest.stores.begin(), nest.stores.end(),
                     [=](const Store& store) { return any_uses(store.indices, loop); });
    (is_summed ? nest.inner : others).push_back(loop);
  }
  nest.outer = others;
  const bool fits = sums_in_registers(nest, nest.loops());
  nest.outer.insert(nest.outer.begin(), rows.begin(), rows.end());
  return fits;
}

// The region of `nests`, if the last takes columns from the others.
std::optional<Region> fused(std::vector<Nest> nests) {
  // One small nest is no reason to walk through a large one by tiles.
  if (nests[0].loops().size() < nests[1].loops().size()) return std::nullopt;
  const Value column = nests[0].vector;
  Values rows = nests[0].outer;
  const auto keep_rows = [&rows](const ValueTest& keep) {
    rows.erase(std::remove_if(rows.begin(), rows.end(), std::not_fn(keep)), rows.end());
  };
  for (const Nest& nest : nests) {
    if (nest.vector != column) return std::nullopt;
    keep_rows([&nest](Value row) { return contains(nest.outer, row); });
  }
  bool is_related = false;
  for (const auto& entry : accesses_of(nests)) {
    const Accesses& buffer = entry.second;
    if (buffer.nests.size() < 2 || !buffer.is_stored) continue;
    if (!buffer.axis_of(column)) return std::nullopt;
    is_related |= buffer.nests.count(nests.size() - 1) != 0;
    keep_rows([&buffer](Value row) { return buffer.axis_of(row).has_value(); });
  }
  // A second loop beside the columns would make a tile as large as a tensor.
  const bool all_fit = std::all_of(nests.begin(), nests.end(), [&rows](Nest& nest) {
    return nest.loops().size() <= rows.size() + 2 && reorder(nest, rows);
  });
  if (!is_related || !all_fit) return std::nullopt;
  return Region{rows, std::move(nests), true, {}};
}

}  // namespace

void fuse_columns(Plan& plan) {
  std::vector<Region> regions;
  for (auto next = plan.regions.begin(); next != plan.regions.end();) {
    Renamer rename;
    std::vector<Nest> nests;
    regions.push_back(*next);
    if (has_columns(*next)) nests.push_back(rename(next->nests[0]));
    for (++next; next != plan.regions.end(); ++next) {
      if (nests.empty() || nests.size() == kMostFusedNests || !has_columns(*next)) break;
      nests.push_back(rename(next->nests[0]));
      std::optional<Region> region = fused(nests);
      if (!region) break;
      regions.back() = std::move(*region);
    }
  }
  plan.regions = std::move(regions);
}

}  // namespace torch_ops

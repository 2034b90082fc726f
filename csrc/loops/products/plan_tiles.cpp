#include "loops/products/plan_tiles.h"

#include <algorithm>

#include "ir/affine.h"
#include "ir/scopes.h"
#include "loops/change_loops.h"
#include "loops/products/contraction.h"

namespace torch_ops {
namespace {

class Planner {
 public:
  Planner(const Program& program, int64_t scope) : program_(program), scope_(scope) {
    for (const Store& store : program.stores) {
      Unit& unit = units_[unit_of(accesses_.size())];
      accesses_.push_back(accesses_of(store));
      for (const Value load : loads_of(store))
        unit.loaded.insert(memory_of(program, load.integer()));
      if (!store.is_check()) unit.written.insert(memory_of(program, store.buffer));
    }
  }

  std::optional<Tiling> plan(int64_t seed, size_t axis, const std::set<int64_t>& wanted) const {
    std::optional<Tiling> best = complete({{seed, axis}});
    std::set<int64_t> tried;
    while (best) {
      const std::optional<std::pair<int64_t, size_t>> next = neighbour(*best, wanted, tried);
      if (!next) break;
      tried.insert(next->first);
      std::map<int64_t, size_t> axes = best->axes;
      axes.insert(*next);
      if (std::optional<Tiling> larger = complete(axes)) best = std::move(larger);
    }
    return best;
  }

 private:
  static std::optional<size_t> axis_of(const Access& access, Value loop) {
    const auto found = std::find(access.indices.begin(), access.indices.end(), loop);
    if (found == access.indices.end()) return std::nullopt;
    return found - access.indices.begin();
  }

  std::optional<std::pair<int64_t, size_t>> neighbour(const Tiling& tiling,
                                                      const std::set<int64_t>& wanted,
                                                      const std::set<int64_t>& tried) const {
    for (const auto& [store, loop] : tiling.loops) {
      for (const Access& access : accesses_[store]) {
        const int64_t id = access.buffer;
        if (wanted.count(id) == 0 || tried.count(id) != 0 || tiling.axes.count(id) != 0) continue;
        if (const std::optional<size_t> axis = axis_of(access, loop)) return {{id, *axis}};
      }
    }
    return std::nullopt;
  }

  // A store, or a whole loop that is there already.
  struct Unit {
    std::set<int64_t> loaded, written;
  };

  static bool meet(const std::set<int64_t>& a, const std::set<int64_t>& b) {
    return std::any_of(a.begin(), a.end(), [&b](int64_t id) { return b.count(id) != 0; });
  }

  // The buffers that are computed from the stores, and that they need in turn.
  std::set<int64_t> passed_among(const std::set<size_t>& stores) const {
    std::set<int64_t> after, before, both;
    for (const size_t k : stores) {
      const Unit& unit = units_.at(unit_of(k));
      after.insert(unit.written.begin(), unit.written.end());
      before.insert(unit.loaded.begin(), unit.loaded.end());
    }
    for (size_t known = 0; known != after.size() + before.size();) {
      known = after.size() + before.size();
      for (const auto& [place, unit] : units_) {
        if (meet(unit.loaded, after)) after.insert(unit.written.begin(), unit.written.end());
        if (meet(unit.written, before)) before.insert(unit.loaded.begin(), unit.loaded.end());
      }
    }
    std::set_intersection(after.begin(), after.end(), before.begin(), before.end(),
                          std::inserter(both, both.end()));
    return both;
  }

  size_t unit_of(size_t k) const {
    const int64_t own = program_.stores[k].scope;
    if (own == scope_ || !encloses(program_, scope_, own)) return k;
    return program_.stores.size() + loops_between(program_, scope_, own).back();
  }

  // The stores of the tiling: all that touch the `held` buffers, and whatever lies between them.
  std::set<size_t> members(const std::map<int64_t, size_t>& held, std::set<int64_t>& passed) const {
    std::set<size_t> stores;
    for (size_t known = SIZE_MAX; known != stores.size(); passed = passed_among(stores)) {
      known = stores.size();
      for (size_t k = 0; k < accesses_.size(); ++k) {
        const auto is_held = [&](const Access& access) { return held.count(access.buffer) != 0; };
        if (std::any_of(accesses_[k].begin(), accesses_[k].end(), is_held) ||
            passed.count(program_.stores[k].buffer) != 0) {
          stores.insert(k);
        }
      }
    }
    return stores;
  }

  // Finds the store's loop from the axes that are known, and further axes from that. False if it
  // reaches another row than its own.
  bool follow(size_t k, const std::set<int64_t>& passed, Tiling& tiling) const {
    const Store& store = program_.stores[k];
    for (const Access& access : accesses_[k]) {
      const auto loop = tiling.loops.find(k);
      if (const auto axis = tiling.axes.find(access.buffer); axis != tiling.axes.end()) {
        const Value index = access.indices[axis->second];
        if (!contains(store.domain, index) || !is_axis(index) || is_ordered(store, index) ||
            index[1] != program_.buffers[access.buffer].shape[axis->second] ||
            tiling.loops.try_emplace(k, index).first->second != index) {
          return false;
        }
      } else if (loop != tiling.loops.end() && passed.count(access.buffer) != 0) {
        const std::optional<size_t> own = axis_of(access, loop->second);
        if (!own) return false;
        tiling.axes[access.buffer] = *own;
      }
    }
    return true;
  }

  std::optional<Tiling> complete(const std::map<int64_t, size_t>& held) const {
    std::set<int64_t> passed;
    const std::set<size_t> stores = members(held, passed);
    // What a loop of steps keeps must be written in a certain order around that loop.
    const auto is_elsewhere = [this](size_t k) {
      const Store& store = program_.stores[k];
      return store.scope != scope_ || (!store.is_check() && shares_memory(program_, store.buffer));
    };
    const auto is_fixed = [this](int64_t id) {
      return shares_memory(program_, id) || program_.buffers[id].scope != scope_;
    };
    if (std::any_of(stores.begin(), stores.end(), is_elsewhere) ||
        std::any_of(passed.begin(), passed.end(), is_fixed)) {
      return std::nullopt;
    }
    Tiling tiling{held, {}};
    for (size_t known = 0; known != tiling.axes.size() + tiling.loops.size();) {
      known = tiling.axes.size() + tiling.loops.size();
      for (const size_t k : stores) {
        if (!follow(k, passed, tiling)) return std::nullopt;
      }
    }
    return tiling.loops.size() == stores.size() ? std::optional(tiling) : std::nullopt;
  }

  const Program& program_;
  const int64_t scope_;
  std::vector<std::vector<Access>> accesses_;
  std::map<size_t, Unit> units_;
};

}  // namespace

std::optional<Tiling> plan_tiles(const Program& program, int64_t scope, int64_t seed, size_t axis,
                                 const std::set<int64_t>& wanted) {
  return Planner(program, scope).plan(seed, axis, wanted);
}

}  // namespace torch_ops

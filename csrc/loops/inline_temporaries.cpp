#include <algorithm>
#include <set>

#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/lower.h"

namespace torch_ops {
namespace {

// In simple instructions: writing a plane to memory and reading it back.
constexpr int64_t kStorageCost = 16;
// The trip count assumed of a loop that reads one element again and again.
constexpr int64_t kRepeats = 8;

using Planes = std::map<Plane, Store>;

// Whether the values hold a sum that must get a nest of its own.
bool needs_own_nest(const Values& values) {
  const Values nodes = topological(values, [](Value v) { return v.node().reduce_depth > 0; });
  return std::any_of(nodes.begin(), nodes.end(), [](Value node) {
    return node.kind() == Kind::Reduce && node.order() > Order::Sequential;
  });
}

// Whether it stays the same for more steps than a loop is split by.
bool is_long_quotient(Value node) {
  return node.is(Prim::FloorDiv) && node.type() == Type::Int && node.free_variables().size() == 1 &&
         !short_divisor(node, node.free_variables()[0]);
}

class Inliner {
 public:
  explicit Inliner(Program& program) : program_(program), reads_(program.buffers.size()) {
    for (const Store& store : program.stores) {
      for (const Value load : loads_of(store)) {
        const bool is_at_each_step =
            store.scope != program.buffers[load.integer()].scope && !load.node().has_step;
        reads_[load.integer()][load] |= is_at_each_step || repeats(load, store);
        if (store.is_product) operands_.insert(load.integer());
      }
      has_own_nests_ |= store.order > Order::Sequential || needs_own_nest(store.roots());
    }
  }

  void run() {
    const auto writers = stores_by_buffer(program_);
    Rewriter rewriter(*program_.graph, [this](Value old, const Values& indices) {
      return old.kind() == Kind::Load ? inlined(old.integer(), indices) : Value();
    });
    for (Store& store : program_.stores) {
      store = transform(store, std::ref(rewriter));
      if (!store.is_check() && &store == writers[store.buffer].back()) {
        decide(store.buffer, writers[store.buffer]);
      }
    }
  }

 private:
  static bool repeats(Value load, const Store& reader) {
    const Values& indices = load.operands();
    const auto is_irregular = [](Value index) {
      const Values parts = topological({index}, [](Value v) { return v.kind() != Kind::Variable; });
      return index.node().has_load || index.free_variables().size() > 1 ||
             std::any_of(parts.begin(), parts.end(), is_long_quotient);
    };
    return std::any_of(indices.begin(), indices.end(), is_irregular) ||
           std::any_of(reader.domain.begin(), reader.domain.end(),
                       [load](Value variable) { return !load.uses(variable); });
  }

  static const Store* source(const Planes& planes, const Values& indices) {
    Plane plane = plane_of(indices);
    const Plane& pattern = planes.begin()->first;
    for (size_t axis = 0; axis < plane.size(); ++axis) {
      if (!pattern[axis]) plane[axis].reset();
    }
    const auto found = planes.find(plane);
    return found == planes.end() ? nullptr : &found->second;
  }

  // Inlined, a sum that needs its own nest might not get one, and a loop with varying bounds might
  // keep such a sum around it from using lanes.
  static bool hinders_nests(const Store& store) {
    const Values nodes = topological({store.value});
    return needs_own_nest({store.value}) || std::any_of(nodes.begin(), nodes.end(), [](Value node) {
             return node.kind() == Kind::Variable && node.free_variables().size() > 1;
           });
  }

  void decide(int64_t buffer, const std::vector<const Store*>& writers) {
    if (program_.buffers[buffer].role != Role::Temporary || shares_memory(program_, buffer)) return;
    if (operands_.count(buffer) != 0) return;
    Planes planes;
    for (const Store* store : writers) {
      if (store->combine != Combine::Set || !is_assignment(program_, *store)) return;
      if (store->scope != program_.buffers[buffer].scope) return;
      if (has_own_nests_ && hinders_nests(*store)) return;
      planes.emplace(plane_of(store->indices), *store);
    }
    if (is_table(program_, buffer, writers) || pays(planes, reads_[buffer])) {
      inlined_[buffer] = std::move(planes);
    }
  }

  // Planes that are read at the same place share their work.
  static bool pays(const Planes& planes, const std::map<Value, bool>& reads) {
    std::map<std::pair<Values, bool>, Values> values_by_place;
    for (const auto& [load, is_repeated] : reads) {
      const Store* store = source(planes, load.operands());
      if (store == nullptr) return false;
      Values place;
      for (size_t axis = 0; axis < store->indices.size(); ++axis) {
        if (!store->indices[axis].is_constant()) place.push_back(load[axis]);
      }
      values_by_place[{place, is_repeated}].push_back(guarded_value(*store));
    }
    Values all;
    for (const auto& entry : planes) all.push_back(guarded_value(entry.second));
    int64_t budget = cost(all) + kStorageCost * static_cast<int64_t>(planes.size());
    for (const auto& [place, values] : values_by_place) {
      budget -= cost(values) * (place.second ? kRepeats : 1);
    }
    return budget >= 0;
  }

  Value inlined(int64_t buffer, const Values& indices) const {
    const auto entry = inlined_.find(buffer);
    const Store* store = entry == inlined_.end() ? nullptr : source(entry->second, indices);
    if (store == nullptr) return {};
    ValueMap place;
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      if (!store->indices[axis].is_constant()) place[store->indices[axis]] = indices[axis];
    }
    Graph& graph = *program_.graph;
    return select(in_range(graph, indices, program_.buffers[buffer].shape),
                  substitute(guarded_value(*store), place), graph.zero(store->value.type()));
  }

  Program& program_;
  std::vector<std::map<Value, bool>> reads_;  // whether each load repeats
  std::map<int64_t, Planes> inlined_;
  std::set<int64_t> operands_;  // of products
  bool has_own_nests_ = false;
};

}  // namespace

void inline_temporaries(Program& program) { Inliner(program).run(); }

}  // namespace torch_ops

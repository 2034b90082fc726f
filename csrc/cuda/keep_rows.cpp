// Gives a packed launch of several phases a further form, for rows of which a block can hold a pack
// in each thread. The phases become one, and what they passed through memory becomes values. A sum
// along the row is then a reduction over its packs, whose loads are those of the thread's own pack.
#include <algorithm>

#include "cuda/passes.h"
#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/footprint.h"

namespace torch_ops::cuda {
namespace {

// The threads of a block share 64K registers, so the more each keeps, the fewer they may be.
int64_t most_threads(const Tree& tree, const Block& leaves) {
  const int64_t words = tree.variant.compute == TORCH_OPS_FLOAT64 ? 2 : 1;
  const auto kept = words * static_cast<int64_t>(loads_in(leaves).size() + leaves.size());
  return kept <= kGpu.registers / 4 ? 1024 : kept <= kGpu.registers / 2 ? 512 : 256;
}

class RowKeeper {
 public:
  RowKeeper(const Program& program, const Statement& launch)
      : program_(program), nests_(nests_in(launch.body)) {
    for (const Write* write : writes_in(launch.body)) written_.insert(write->buffer);
  }

  // The one phase, if there can be one. `is_needed` tells which buffers outlive the launch.
  std::optional<Nest> join(const std::function<bool(int64_t)>& is_needed) {
    if (nests_[0].lanes.empty()) return std::nullopt;
    pack_ = nests_[0].lanes[0];
    for (Nest& nest : nests_) {
      if (!try_to_follow(nest)) return std::nullopt;
      for (const Write* write : nest.writes()) finished_.insert(write->buffer);
    }
    Nest whole = nests_[0];
    whole.leaves = std::move(others_);
    for (const auto& [element, value] : held_) {
      if (!is_needed(element.integer())) continue;
      Write write = as_write(program_.assignment(element.integer(), element.operands(), value));
      write.combine = Combine::Set;
      write.mode = Write::Mode::Update;
      if (!element.uses(pack_)) write.guard = equal(pack_, program_.graph->integer(0));
      whole.leaves.push_back({write});
    }
    return whole.leaves.empty() ? std::nullopt : std::optional(whole);
  }

 private:
  bool try_to_follow(Nest& nest) {
    const Values nodes = nest.nodes();
    const auto is_reduction = [](Value node) { return node.kind() == Kind::Reduce; };
    const Values loops = nest.loops();
    if (loops != nest.lanes || loops.size() > 1 ||
        std::any_of(nodes.begin(), nodes.end(), is_reduction)) {
      return false;
    }
    if (!loops.empty() && loops[0].operands() != pack_.operands()) return false;
    if (!loops.empty()) substitute(nest.leaves, {{loops[0], pack_}});

    bool is_all_held = true;
    Rewriter from_registers(*program_.graph, [&](Value old, const Values& /*operands*/) {
      if (old.kind() != Kind::Load || written_.count(old.integer()) == 0) return Value();
      const auto entry = held_.find(old);
      is_all_held &= entry != held_.end();
      return entry != held_.end() ? entry->second : Value();
    });
    rewrite(nest.leaves, from_registers);
    return is_all_held && std::all_of(nest.leaves.begin(), nest.leaves.end(), [&](auto& leaf) {
             return try_to_hold(*leaf.template as<Write>(), !loops.empty());
           });
  }

  bool try_to_hold(const Write& write, bool has_lanes) {
    const int64_t buffer = write.buffer;
    const Value element = program_.load(buffer, write.indices);
    const auto earlier = held_.find(element);
    const Buffer& own = program_.buffers[buffer];
    if (own.is_wide || shares_memory(program_, buffer)) return false;
    if (write.mode != Write::Mode::First && earlier == held_.end()) {
      others_.push_back({write});
      // With no barrier between the phases, two threads could meet in the buffer.
      return element.uses(pack_) && finished_.count(buffer) == 0;
    }
    Value value = guarded_value(write);
    if (has_lanes && !element.uses(pack_)) {
      value = reduce(write.combine, value, {pack_}, write.order);
    }
    held_[element] = earlier == held_.end()
                         ? value
                         : combine_values(write.combine, earlier->second, value, write.order);
    return write.mode != Write::Mode::Merge;
  }

  const Program& program_;
  std::vector<Nest> nests_;
  std::set<int64_t> written_;
  std::set<int64_t> finished_;  // written by the phases so far
  Value pack_;
  std::map<Value, Value> held_;  // what the load of an element would give
  Block others_;                 // the writes to elements that have had a value before the launch
};

}  // namespace

void keep_rows(Tree& tree) {
  Block forms;
  for (auto launch = tree.body.begin(); launch != tree.body.end(); forms.push_back(*launch++)) {
    Tasks* tasks = launch->as<Tasks>();
    if (tasks == nullptr || !tasks->condition || launch->body.size() == 1) continue;
    // Its own fallback comes right after it.
    const Block later(launch + 2, tree.body.end());
    const auto is_needed = [&, loads = loads_in(later), writes = writes_in(later)](int64_t buffer) {
      return tree.program.buffers[buffer].role != Role::Temporary ||
             std::any_of(loads.begin(), loads.end(),
                         [=](Value v) { return v.integer() == buffer; }) ||
             std::any_of(writes.begin(), writes.end(),
                         [=](auto* w) { return w->buffer == buffer; });
    };
    const std::optional<Nest> whole = RowKeeper(tree.program, *launch).join(is_needed);
    if (!whole || !tasks->shares.empty()) continue;
    Tasks kept = *tasks;
    kept.longest_row = most_threads(tree, whole->leaves);
    const Value packs = whole->lanes[0][1];
    kept.condition = kept.condition & in_range(packs - tree.program.graph->integer(1),
                                               tree.program.graph->integer(kept.longest_row));
    kept.packing.buffers.clear();
    for (const auto& entry : footprints_of({*whole})) {
      if (tasks->packing.buffers.count(entry.first) != 0) kept.packing.buffers.insert(entry.first);
    }
    forms.push_back({kept, launch->variables, {whole->phase()}, launch->scope});
    tasks->is_fallback = true;
  }
  tree.body = std::move(forms);
}

}  // namespace torch_ops::cuda

// Each step of a loop stores into buffers of its own, which lack the axis of the steps. What other
// steps or later stores need is copied from there: into a ring where a few steps suffice, and
// otherwise into a buffer for them all.
//
// A gradient adds to several steps at once, as in g[t] += a and g[t - 1] += b. Each of those
// offsets is a *part* with buffers of its own, and a load adds up the parts.
#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/steps/drafts.h"

namespace torch_ops {
namespace {

struct Part {
  int64_t current = kNoBuffer;  // what this step stores
  int64_t history = kNoBuffer;
  int64_t depth = 0;           // how many earlier steps a ring must hold
  bool is_in_ring = false;     // some load needs the ring
  bool stays_in_range = true;  // of the axis of the steps
  std::vector<size_t> starts;  // the stores before the loop to the steps before its first
};

class Folder {
 public:
  Folder(Program& program, int64_t scope, const Draft& draft, const Drafts& all, int64_t buffer,
         size_t axis)
      : program_(program),
        graph_(*program.graph),
        scope_(scope),
        draft_(draft),
        all_(all),
        id_(buffer),
        buffer_(program.buffers[buffer]),
        axis_(axis) {}

  void run(Depths& depths) {
    split_stores_that_may_be_current();
    find_parts();
    const bool is_read_in_loop = survey_loads();
    if (!is_read_in_loop && (!has_rings_ || (has_rest_ && combine_ == Combine::Set))) return;
    for (auto& [offset, part] : parts_) {
      move_stores(offset, part);
      has_rings_ ? add_ring(offset, part) : add_history(offset, part);
      if (has_rings_ && part.is_in_ring) depths[part.history] = part.depth;
    }
    replace_loads();
  }

 private:
  Value at(int64_t offset) const { return draft_.step + graph_.integer(offset); }
  Value earlier(Value step, int64_t lag) const { return step - graph_.integer(draft_.lag(lag, 0)); }
  Value first_step() const {
    return draft_.order.is_reversed ? draft_.count() - graph_.integer(1) : graph_.integer(0);
  }
  Value after_last_step() const {
    return draft_.order.is_reversed ? graph_.integer(-1) : draft_.count();
  }
  // How many steps `step` comes before `later`.
  std::optional<int64_t> steps_before(Value step, Value later) const {
    const std::optional<int64_t> gap = offset_from(step, later);
    return gap ? std::optional(draft_.lag(*gap, 0)) : std::nullopt;
  }
  bool is_before(Value a, Value b) const {
    return draft_.order.is_reversed ? always_at_most(b, a, -1) : always_at_most(a, b, -1);
  }
  bool is_in_loop(const Store& store) const {
    return store.buffer == id_ && store.scope == draft_.loop;
  }

  // With g[i - k, j - 1] += v, the terms of k = 0 belong to this step, and to a loop within it.
  void split_stores_that_may_be_current() {
    for (size_t k = 0, count = program_.stores.size(); k < count; ++k) {
      Store& store = program_.stores[k];
      if (!is_in_loop(store)) continue;
      const Value index = store.indices[axis_];
      if (offset_from(draft_.step, index) || is_before(draft_.step, index)) continue;
      Store current = store;
      current.indices[axis_] = draft_.step;
      current.guard = store.guard & equal(index, draft_.step);
      store.guard = store.guard & not_equal(index, draft_.step);
      program_.stores.push_back(std::move(current));
    }
  }

  void find_parts() {
    for (const Store& store : program_.stores) {
      if (!is_in_loop(store)) continue;
      combine_ = store.combine;
      const Value index = store.indices[axis_];
      if (const std::optional<int64_t> offset = offset_from(draft_.step, index)) {
        parts_[*offset].stays_in_range = in_range(index, buffer_.shape[axis_]).is_constant(1);
      } else {
        has_rest_ = adds_to_rest_ = true;
      }
    }
    for (size_t k = 0; k < program_.stores.size(); ++k) {
      const Store& store = program_.stores[k];
      if (store.buffer != id_ || store.scope == draft_.loop) continue;
      const auto started = std::find_if(parts_.begin(), parts_.end(), [&](const auto& entry) {
        return store.scope == scope_ && lead_of(store, entry.first) > 0 && !waits_for_loop(store);
      });
      has_rest_ |= started == parts_.end();
      if (started != parts_.end()) started->second.starts.push_back(k);
    }
  }

  bool waits_for_loop(const Store& store) const {
    std::set<int64_t> later_loops = {draft_.loop};
    std::set<int64_t> later_memory;
    const auto waits = [&](const Store& other) {
      const Values loads = loads_of(other);
      return later_loops.count(other.scope) != 0 ||
             std::any_of(loads.begin(), loads.end(), [&](Value load) {
               return later_memory.count(memory_of(program_, load.integer())) != 0;
             });
    };
    for (size_t known = 0; known != later_loops.size() + later_memory.size();) {
      known = later_loops.size() + later_memory.size();
      for (const Store& other : program_.stores) {
        if (other.is_check() || !encloses(program_, scope_, other.scope) || !waits(other)) continue;
        later_memory.insert(memory_of(program_, other.buffer));
        if (other.scope != scope_) later_loops.insert(other.scope);
      }
    }
    return waits(store);
  }

  // How many steps before the first one the part would have stored that element.
  int64_t lead_of(const Store& store, int64_t offset) const {
    return steps_before(store.indices[axis_] - graph_.integer(offset), first_step()).value_or(0);
  }

  // The step of the loop that makes a load, if rings can serve it. After the loop there is none.
  Value step_in(int64_t scope) const {
    if (scope == draft_.loop) return draft_.step;
    for (const Draft& other : all_) {
      if (other.loop == scope && other.source == draft_.loop) return other.step;
    }
    return {};
  }

  // The step that a load's lag is counted from.
  Value base_of(int64_t scope, Value index) const {
    const Value step = step_in(scope);
    const bool is_stepwise = step && (scope == draft_.loop || offset_from(step, index));
    return is_stepwise ? step : after_last_step();
  }

  // Returns whether the loop itself has any.
  bool survey_loads() {
    bool is_read_in_loop = false;
    for (const Store& store : program_.stores) {
      for (const Value load : loads_of(store)) {
        if (load.integer() != id_) continue;
        is_read_in_loop |= store.scope == draft_.loop;
        const Value base = base_of(store.scope, load[axis_]);
        const bool is_after = base == after_last_step();
        for (auto& [offset, part] : parts_) {
          const auto lag = steps_before(load[axis_] - graph_.integer(offset), base);
          has_rings_ &= lag && *lag <= kLongestLag && (is_after || *lag >= 0);
          part.depth = std::max(part.depth, lag.value_or(0));
          part.is_in_ring |= part.depth > 0 || store.scope != draft_.loop;
        }
      }
    }
    return is_read_in_loop;
  }

  Buffer one_step() const {
    Buffer slice = buffer_;
    slice.shape = without_axis(slice.shape, axis_);
    return slice;
  }

  void move_stores(int64_t offset, Part& part) {
    Buffer current = one_step();
    current.scope = draft_.loop;
    part.current = program_.add_buffer(std::move(current));
    for (Store& store : program_.stores) {
      if (!is_in_loop(store) || store.indices[axis_] != at(offset)) continue;
      store.buffer = part.current;
      store.indices = without_axis(store.indices, axis_);
    }
  }

  int64_t view(int64_t memory, int64_t scope, Value step, Shows shows = Shows::Current) {
    const auto [entry, is_new] = views_.try_emplace({memory, scope, step ? step.id() : UINT32_MAX});
    if (is_new) entry->second = add_view(program_, memory, scope, step, shows);
    return entry->second;
  }

  void add_ring(int64_t offset, Part& part) {
    if (part.is_in_ring) {
      Buffer ring = one_step();
      ring.slots = graph_.integer(part.depth + 1);
      part.history = program_.add_buffer(std::move(ring));
    }
    std::set<int64_t> started;
    for (const size_t k : part.starts) {
      Store& store = program_.stores[k];
      const int64_t lead = lead_of(store, offset);
      if (lead > part.depth) store.guard = graph_.boolean(false);  // nothing reads it
      if (lead > part.depth) continue;
      started.insert(lead);
      store.buffer = view(part.history, scope_, earlier(first_step(), lead));
      store.indices = without_axis(store.indices, axis_);
    }
    if (!part.is_in_ring) return;
    const Values cell = variables_over(graph_, one_step().shape);
    for (int64_t lead = 1; lead <= part.depth; ++lead) {
      const int64_t slot = view(part.history, scope_, earlier(first_step(), lead));
      Store zeros = program_.assignment(slot, cell, graph_.zero(buffer_.type));
      if (started.count(lead) == 0) program_.stores.push_back(std::move(zeros));
    }
    const int64_t slot = view(part.history, draft_.loop, draft_.step);
    program_.stores.push_back(program_.assignment(slot, cell, program_.load(part.current, cell)));
  }

  void add_history(int64_t offset, Part& part) {
    part.history = program_.add_buffer(buffer_);
    for (const size_t k : part.starts) program_.stores[k].buffer = part.history;
    const Values cell = variables_over(graph_, one_step().shape);
    Store copy = program_.assignment(part.history, cell, program_.load(part.current, cell));
    copy.indices.insert(copy.indices.begin() + static_cast<ptrdiff_t>(axis_), at(offset));
    copy.scope = draft_.loop;
    if (!part.starts.empty()) copy.combine = combine_;
    program_.stores.push_back(std::move(copy));
  }

  Value load_so_far(int64_t whole, int64_t scope, const Values& indices) {
    if (scope != draft_.loop) return program_.load(whole, indices);
    return program_.load(view(whole, scope, {}, Shows::EarlierSteps), indices);
  }

  // Null if the part has nothing there.
  Value load_part(int64_t offset, const Part& part, int64_t scope, const Values& indices) {
    const Value index = indices[axis_];
    const Value step = index - graph_.integer(offset);
    const Values cell = without_axis(indices, axis_);
    const bool is_in_loop = scope == draft_.loop;
    if (is_in_loop && step == draft_.step) return program_.load(part.current, cell);
    if (!has_rings_) {
      const Value stored = load_so_far(part.history, scope, indices);
      if (!is_in_loop || is_before(step, draft_.step)) return stored;
      return select(equal(step, draft_.step), program_.load(part.current, cell), stored);
    }
    const Value base = base_of(scope, index);
    if (base != after_last_step()) {
      const Shows shows = is_in_loop ? Shows::EarlierSteps : Shows::Current;
      return program_.load(view(part.history, scope, step, shows), cell);
    }
    if (steps_before(step, base) <= 0) return {};
    // Not the view that starts the ring, which has the same step if there are no steps.
    const auto [entry, is_new] = final_views_.try_emplace({part.history, step});
    if (is_new) entry->second = add_view(program_, part.history, scope_, step, Shows::Current);
    return program_.load(entry->second, cell);
  }

  Value load(int64_t scope, const Values& indices) {
    Value total;
    const auto add = [&](Value term) {
      // Assigned parts share no element, so all but one are zero.
      const Prim merge = buffer_.type == Type::Bool ? Prim::Or : Prim::Add;
      if (term) total = total ? apply(merge, {total, term}) : term;
    };
    bool may_leave = base_of(scope, indices[axis_]) == after_last_step();
    for (const auto& [offset, part] : parts_) {
      add(load_part(offset, part, scope, indices));
      may_leave |= !part.stays_in_range;
    }
    if (has_rest_)
      add(adds_to_rest_ ? load_so_far(id_, scope, indices) : program_.load(id_, indices));
    const Value zero = graph_.zero(buffer_.type);
    if (!total || !may_leave) return total ? total : zero;
    return select(in_range(indices[axis_], buffer_.shape[axis_]), total, zero);
  }

  void replace_loads() {
    std::map<int64_t, Rewriter> by_scope;
    for (Store& store : program_.stores) {
      const auto rule = [this, scope = store.scope](Value old, const Values& indices) {
        return old.kind() == Kind::Load && old.integer() == id_ ? load(scope, indices) : Value();
      };
      store =
          transform(store, std::ref(by_scope.try_emplace(store.scope, graph_, rule).first->second));
    }
  }

  Program& program_;
  Graph& graph_;
  const int64_t scope_;
  const Draft& draft_;
  const Drafts& all_;
  const int64_t id_;
  const Buffer buffer_;
  const size_t axis_;
  Combine combine_ = Combine::Set;
  std::map<int64_t, Part> parts_;  // by offset
  // The stores of no part stay in the buffer itself. Some may be in the loop.
  bool has_rest_ = false;
  bool adds_to_rest_ = false;
  bool has_rings_ = true;
  std::map<std::tuple<int64_t, int64_t, uint32_t>, int64_t> views_;
  std::map<std::pair<int64_t, Value>, int64_t> final_views_;
};

}  // namespace

Depths fold_steps(Program& program, int64_t scope, const Draft& draft, const Drafts& all) {
  Depths depths;
  for (int64_t id = 0, count = static_cast<int64_t>(program.buffers.size()); id < count; ++id) {
    const Buffer& buffer = program.buffers[id];
    if (buffer.role != Role::Temporary || buffer.scope != scope || buffer.is_view()) continue;
    if (const std::optional<size_t> axis = time_axis(program, draft, id)) {
      Folder(program, scope, draft, all, id, *axis).run(depths);
    }
  }
  return depths;
}

}  // namespace torch_ops

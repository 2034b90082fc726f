// A buffer need not hold all its steps if its readers take them as they come. So the stores around
// a circle join its loop: those that read it, such as a readout, and those that feed it, such as
// the gradient of that readout.
#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "ir/cycles.h"
#include "loops/access.h"
#include "loops/steps/drafts.h"

namespace torch_ops {
namespace {

// How many of a store's points may be left to stores of their own, before or after the loop.
constexpr int64_t kMostLeftOver = 4;

class Drafter {
 public:
  Drafter(Program& program, int64_t scope)
      : program_(program), graph_(*program.graph), stores_(program.stores), scope_(scope) {}

  Drafts run() {
    for (const Circle& circle : circles_in(program_, scope_)) start(circle);
    // A gradient's loop chooses first, so that the forward's is left with the least to do.
    std::sort(drafts_.begin(), drafts_.end(),
              [](const Draft& a, const Draft& b) { return a.age > b.age; });
    for (bool has_grown = true; has_grown;) {
      has_grown = false;
      for (size_t k = 0; k < drafts_.size() && !has_grown; ++k) {
        has_grown = take_stores(drafts_[k]) || take_a_loop(k);
      }
    }
    return std::move(drafts_);
  }

 private:
  void start(const Circle& circle) {
    size_t axis = SIZE_MAX;
    int64_t newest = kNoBuffer;
    for (const Link& link : links_of(program_, circle)) {
      const size_t own = link.first_crossed();
      if (own == link.read.size() || !program_.buffers[link.buffer].recurrence || own > axis)
        continue;
      newest = own < axis ? link.buffer : std::max(newest, link.buffer);
      axis = own;
    }
    if (newest == kNoBuffer) throw std::logic_error("an element is computed from itself");
    const Recurrence order = *program_.buffers[newest].recurrence;
    const auto loop = static_cast<int64_t>(program_.loops.size());
    const Value step = graph_.step(loop, stores_[circle[0]].domain.at(axis)[1]);
    program_.loops.push_back({scope_, step, step[0], step[1], order.is_reversed});
    Draft& draft = drafts_.emplace_back(Draft{loop, step, order, newest, {}});
    for (const size_t k : circle) {
      stores_[k] = substitute(stores_[k], {{stores_[k].domain.at(axis), step}});
      stores_[k].scope = loop;
      draft.axes[stores_[k].buffer] = axis;
    }
  }

  const Values& loads(const Store& store) {
    const auto [entry, is_new] = loads_.try_emplace(store.roots());
    if (is_new) entry->second = loads_of(store);
    return entry->second;
  }

  Values loads_in(int64_t loop) {
    Values all;
    for (const Store& store : stores_) {
      if (store.scope == loop) all = joined(std::move(all), loads(store));
    }
    return all;
  }

  bool reads_from(const Draft& reader, const Draft& writer) {
    const Values all = loads_in(reader.loop);
    return std::any_of(all.begin(), all.end(), [&](Value load) {
      return time_axis(program_, writer, load.integer()).has_value();
    });
  }

  // Whether the loop uses the buffer at steps that are not a constant away from its own.
  bool keeps_all_of(const Draft& draft, int64_t buffer) {
    if (draft.axes.count(buffer) == 0) return false;
    const auto strays = [&](int64_t own, const Values& indices) {
      return own == buffer && !offset_from(draft.step, indices[draft.axes.at(buffer)]);
    };
    const Values all = loads_in(draft.loop);
    return std::any_of(all.begin(), all.end(),
                       [&](Value load) { return strays(load.integer(), load.operands()); }) ||
           std::any_of(stores_.begin(), stores_.end(), [&](const Store& store) {
             return store.scope == draft.loop && strays(store.buffer, store.indices);
           });
  }

  // Whether the stores that have just joined and the others read nothing of each other too early.
  // `before` is the draft without them.
  bool is_in_time(const Draft& draft, const Draft& before, const std::set<size_t>& newcomers) {
    for (size_t reader = 0; reader < stores_.size(); ++reader) {
      if (stores_[reader].scope != draft.loop) continue;
      for (const Value load : loads(stores_[reader])) {
        for (size_t writer = 0; writer < stores_.size(); ++writer) {
          const Store& store = stores_[writer];
          if (store.scope != draft.loop || store.buffer != load.integer() ||
              newcomers.count(reader) == newcomers.count(writer)) {
            continue;
          }
          const std::optional<size_t> axis = time_axis(program_, draft, store.buffer);
          if (!axis) return false;
          const std::optional<int64_t> read = offset_from(draft.step, load[*axis]);
          const std::optional<int64_t> written = offset_from(draft.step, store.indices[*axis]);
          // Only a circle's own stores stray, and never to an element that it has already read.
          const bool may_stray =
              before.axes.count(store.buffer) != 0 && newcomers.count(writer) == 0;
          if (!read || (!written && !may_stray) || draft.lag(written.value_or(0), *read) < 0) {
            return false;
          }
        }
      }
    }
    return true;
  }

  // Whether nothing outside the loops has to run in the middle of one.
  bool can_be_ordered() {
    const auto node_of = [this](size_t k) {
      const int64_t scope = stores_[k].scope;
      return scope == scope_ ? k : stores_.size() + static_cast<size_t>(scope + 1);
    };
    std::vector<size_t> inside;
    std::vector<std::set<size_t>> writers(program_.buffers.size());
    for (size_t k = 0; k < stores_.size(); ++k) {
      const int64_t scope = stores_[k].scope;
      if (scope != scope_ && (scope == kTop || program_.loops[scope].parent != scope_)) continue;
      inside.push_back(k);
      if (!stores_[k].is_check()) writers[stores_[k].buffer].insert(node_of(k));
    }
    Edges sources(stores_.size() + program_.loops.size() + 1);
    for (const size_t k : inside) {
      for (const Value load : loads(stores_[k])) {
        sources[node_of(k)].insert(writers[load.integer()].begin(), writers[load.integer()].end());
      }
    }
    return components(sources).size() == sources.size();
  }

  // Replaces store `k` by `inside`, in the loop, and by `left_over`, unless that cannot be.
  bool try_to_move(const Draft& draft, size_t k, Store inside,
                   const std::vector<Store>& left_over) {
    inside.scope = draft.loop;
    std::swap(stores_[k], inside);
    stores_.insert(stores_.end(), left_over.begin(), left_over.end());
    if (is_in_time(draft, draft, {k}) && can_be_ordered()) return true;
    stores_.resize(stores_.size() - left_over.size());
    stores_[k] = std::move(inside);
    return false;
  }

  // Runs the store's point `step - shift` in each step.
  bool try_to_run_along(const Draft& draft, size_t k, Value variable, int64_t shift) {
    const Store store = stores_[k];
    const auto at = [&](Value point) {
      Store copy = substitute(store, {{variable, point}});
      copy.guard = copy.guard & in_range(point - variable[0], variable[1] - variable[0]);
      return copy;
    };
    const std::optional<int64_t> begin = offset_from(graph_.integer(-shift), variable[0]);
    const Value after = draft.count() - graph_.integer(shift);
    const std::optional<int64_t> end = offset_from(after, variable[1]);
    if (!begin || !end || *begin < -kMostLeftOver || *end > kMostLeftOver) return false;
    // A count that is negative would let the two ends overlap.
    const bool has_both_ends = *begin < 0 && *end > 0;
    if (has_both_ends && !always_at_most(graph_.integer(0), draft.count())) return false;
    std::vector<Store> left_over;
    for (int64_t n = *begin; n < 0; ++n) left_over.push_back(at(graph_.integer(n - shift)));
    for (int64_t n = 0; n < *end; ++n) left_over.push_back(at(after + graph_.integer(n)));
    return try_to_move(draft, k, at(draft.step - graph_.integer(shift)), left_over);
  }

  // Whether the shifted store reads a step of another loop that comes after the current one. A
  // checkpoint could not bring that back.
  bool looks_ahead(const Draft& draft, size_t k, Value variable, int64_t shift) {
    const Values all = loads(stores_[k]);
    return std::any_of(drafts_.begin(), drafts_.end(), [&](const Draft& other) {
      return other.loop != draft.loop && std::any_of(all.begin(), all.end(), [&](Value load) {
               const std::optional<size_t> axis = time_axis(program_, other, load.integer());
               const std::optional<int64_t> read =
                   axis ? offset_from(variable, load[*axis]) : std::nullopt;
               return read && other.lag(shift, *read) < 0;
             });
    });
  }

  // Takes the first of the shifts that works, those that do not look ahead first.
  bool try_shifts(const Draft& draft, size_t k, Value variable, std::vector<int64_t> shifts) {
    std::stable_partition(shifts.begin(), shifts.end(),
                          [&](int64_t shift) { return !looks_ahead(draft, k, variable, shift); });
    return std::any_of(shifts.begin(), shifts.end(),
                       [&](int64_t shift) { return try_to_run_along(draft, k, variable, shift); });
  }

  // The variable that the index is a constant away from.
  static Value variable_of(Value index) {
    const Values& used = index.free_variables();
    return used.size() == 1 && offset_from(used[0], index) ? used[0] : Value();
  }

  // A sum over the steps gets a store of its own, which can then join.
  bool stage_reduction(const Draft& draft, size_t k, Value variable) {
    if (!offset_from(draft.count(), variable[1])) return false;
    Stager stager(program_);
    for (const Value node : topological(stores_[k].roots())) {
      if (node.kind() != Kind::Reduce || node.order() >= Order::Sequential ||
          !contains({node.operands().begin() + 1, node.operands().end()}, variable) ||
          !stager.fits(node) || !reads_along(draft, node, variable)) {
        continue;
      }
      const Value load = stager.stage(node, "over_steps");
      program_.buffers[load.integer()].is_gradient = is_gradient(stores_[k].buffer);
      Rewriter rewriter(graph_,
                        [=](Value old, const Values&) { return old == node ? load : Value(); });
      stores_[k] = transform(stores_[k], std::ref(rewriter));
      stager.finish();
      return true;
    }
    return false;
  }

  // Reductions share their variables, so one may be in a store for another reason.
  bool reads_along(const Draft& draft, Value reduction, Value variable) const {
    const Values nodes =
        topological({reduction}, [=](Value v) { return v == reduction || v.uses(variable); });
    return std::any_of(nodes.begin(), nodes.end(), [&](Value node) {
      if (node.kind() != Kind::Load) return false;
      const std::optional<size_t> axis = time_axis(program_, draft, node.integer());
      return axis && variable_of(node[*axis]) == variable;
    });
  }

  // Takes a store that reads the steps of `writer`, which is `draft` or a loop that it reads.
  bool take_reader(const Draft& draft, const Draft& writer, size_t k) {
    for (const Value load : Values(loads(stores_[k]))) {
      const std::optional<size_t> axis = time_axis(program_, writer, load.integer());
      const Value variable = axis ? variable_of(load[*axis]) : Value();
      if (!variable || keeps_all_of(writer, load.integer())) continue;
      if (!contains(stores_[k].domain, variable)) {
        if (stage_reduction(writer, k, variable)) return true;
        continue;
      }
      std::vector<int64_t> shifts;
      for (const Draft* own : {&draft, &writer}) {
        for (int64_t delay = 0; delay <= kMostLeftOver; ++delay) {
          const int64_t shift = own->lag(delay, 0);
          if (std::count(shifts.begin(), shifts.end(), shift) == 0) shifts.push_back(shift);
        }
      }
      if (try_shifts(draft, k, variable, shifts)) return true;
    }
    return false;
  }

  bool take_writer(const Draft& draft, size_t k, const Values& wanted) {
    const Store store = stores_[k];
    const Values own = those(wanted, [&](Value load) { return load.integer() == store.buffer; });
    if (own.empty() || keeps_all_of(draft, store.buffer)) return false;
    for (size_t axis = 0; axis < store.indices.size(); ++axis) {
      const auto is_stepwise = [&](Value load) { return offset_from(draft.step, load[axis]); };
      if (!std::all_of(own.begin(), own.end(), is_stepwise)) continue;
      const Value variable = variable_of(store.indices[axis]);
      if (!variable) return take_single_write(draft, k, axis, own);
      // The later it runs, the fewer steps are kept.
      std::vector<int64_t> shifts = {0};
      for (int64_t lead = 1; lead <= kMostLeftOver; ++lead)
        shifts.insert(shifts.end(), {lead, -lead});
      if (try_shifts(draft, k, variable, shifts)) return true;
    }
    return false;
  }

  // A store to one step, such as the gradient of the last, runs when that step has come.
  bool take_single_write(const Draft& draft, size_t k, size_t axis, const Values& wanted) {
    Store store = stores_[k];
    const Value index = store.indices[axis];
    const auto is_current = [&](Value load) { return load[axis] == draft.step; };
    if (!is_step_constant(index) || program_.buffers[store.buffer].shape[axis] != draft.count() ||
        !std::all_of(wanted.begin(), wanted.end(), is_current) || store.combine != Combine::Add) {
      return false;
    }
    store.guard = store.guard & equal(draft.step, index);
    store.indices[axis] = draft.step;
    return try_to_move(draft, k, store, {});
  }

  // The initial state of a scan goes straight into that loop's ring.
  bool starts_another(const Draft& draft, const Store& store) const {
    return std::any_of(drafts_.begin(), drafts_.end(), [&](const Draft& other) {
      const auto axis = other.axes.find(store.buffer);
      return other.loop != draft.loop && axis != other.axes.end() &&
             is_step_constant(store.indices[axis->second]);
    });
  }

  // A loop keeps its share of a buffer apart, and readers add the shares, which is wrong for these.
  bool shares_an_extreme(const Store& store) const {
    const auto is_alike = [&](const Store& other) { return other.buffer == store.buffer; };
    return (store.combine == Combine::Max || store.combine == Combine::Min) &&
           std::count_if(stores_.begin(), stores_.end(), is_alike) > 1;
  }

  // Where a formula and its gradient are one program, the forward must run without the other half.
  bool is_gradient(int64_t buffer) const {
    return buffer != kNoBuffer && program_.buffers[buffer].is_gradient;
  }

  bool take_stores(const Draft& draft) {
    std::vector<const Draft*> writers = {&draft};
    for (const Draft& other : drafts_) {
      const bool is_older = other.age < draft.age && other.count() == draft.count();
      if (is_older && reads_from(draft, other)) writers.push_back(&other);
    }
    const Values wanted = loads_in(draft.loop);
    bool has_grown = false;
    for (size_t k = 0; k < stores_.size(); ++k) {
      if (stores_[k].scope != scope_ || starts_another(draft, stores_[k]) ||
          shares_an_extreme(stores_[k]) ||
          (is_gradient(draft.age) && !is_gradient(stores_[k].buffer)))
        continue;
      const auto takes = [&](const Draft* writer) { return take_reader(draft, *writer, k); };
      has_grown |=
          std::any_of(writers.begin(), writers.end(), takes) || take_writer(draft, k, wanted);
    }
    return has_grown;
  }

  bool are_related(const Draft& a, const Draft& b) {
    return reads_from(a, b) || reads_from(b, a) ||
           std::any_of(drafts_.begin(), drafts_.end(), [&](const Draft& reader) {
             return reads_from(reader, a) && reads_from(reader, b);
           });
  }

  bool take_a_loop(size_t position) {
    const Draft draft = drafts_[position];
    for (size_t next = position + 1; next < drafts_.size(); ++next) {
      const Draft& other = drafts_[next];
      if (other.count() != draft.count() || other.order.is_reversed != draft.order.is_reversed ||
          is_gradient(other.age) != is_gradient(draft.age) || !are_related(draft, other)) {
        continue;
      }
      Draft joint = draft;
      joint.axes.insert(other.axes.begin(), other.axes.end());
      if (joint.order.checkpoint == 0) joint.order = other.order;
      const std::vector<Store> before = stores_;
      std::set<size_t> newcomers;
      for (size_t k = 0; k < stores_.size(); ++k) {
        if (stores_[k].scope != other.loop) continue;
        stores_[k] = with_step(stores_[k], other.step, draft.step);
        stores_[k].scope = draft.loop;
        newcomers.insert(k);
      }
      if (is_in_time(joint, draft, newcomers) && can_be_ordered()) {
        drafts_[position] = joint;
        drafts_.erase(drafts_.begin() + static_cast<ptrdiff_t>(next));
        return true;
      }
      stores_ = before;
    }
    return false;
  }

  Program& program_;
  Graph& graph_;
  std::vector<Store>& stores_;
  const int64_t scope_;
  Drafts drafts_;
  std::map<Values, Values> loads_;  // by the roots of a store
};

}  // namespace

Drafts draft_loops(Program& program, int64_t scope) { return Drafter(program, scope).run(); }

}  // namespace torch_ops

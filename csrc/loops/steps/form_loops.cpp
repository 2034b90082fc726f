#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "ir/cycles.h"
#include "loops/footprint.h"
#include "loops/lower.h"
#include "loops/steps/drafts.h"
#include "loops/steps/steps.h"

namespace torch_ops {
namespace {

void form_loops_in(Program& program, int64_t scope) {
  skew_wavefronts(program, scope);
  Drafts drafts = draft_loops(program, scope);
  choose_sources(program, drafts);
  std::vector<Depths> depths;
  for (const Draft& draft : drafts) depths.push_back(fold_steps(program, scope, draft, drafts));
  std::vector<int64_t> loops;
  for (size_t k = 0; k < drafts.size(); ++k) {
    const std::vector<int64_t> copies = add_checkpoints(program, drafts[k], depths[k], drafts);
    loops.insert(loops.end(), copies.begin(), copies.end());
    loops.push_back(drafts[k].loop);
  }
  for (const int64_t loop : loops) form_loops_in(program, loop);
}

std::vector<std::optional<int64_t>> offsets_of(const Values& indices, const Values& domain) {
  std::vector<std::optional<int64_t>> offsets(indices.size());
  for (size_t axis = 0; axis < std::min(indices.size(), domain.size()); ++axis) {
    offsets[axis] = offset_from(domain[axis], indices[axis]);
  }
  return offsets;
}

}  // namespace

std::optional<int64_t> offset_from(Value base, Value index) {
  const Value gap = index - base;
  if (!gap.is_constant() || !is_modest(gap.integer())) return std::nullopt;
  return gap.integer();
}

std::optional<size_t> time_axis(const Program& program, const Draft& draft, int64_t buffer) {
  std::vector<const Store*> writers;
  for (const Store& store : program.stores) {
    if (store.scope == draft.loop && store.buffer == buffer) writers.push_back(&store);
  }
  if (writers.empty()) return std::nullopt;
  if (draft.axes.count(buffer) != 0) return draft.axes.at(buffer);
  for (size_t axis = 0; axis < writers[0]->indices.size(); ++axis) {
    const auto steps_along = [&](const Store* store) {
      return offset_from(draft.step, store->indices[axis]).has_value();
    };
    if (std::all_of(writers.begin(), writers.end(), steps_along)) return axis;
  }
  return std::nullopt;
}

Values without_axis(Values values, size_t axis) {
  values.erase(values.begin() + static_cast<ptrdiff_t>(axis));
  return values;
}

Store with_step(const Store& store, Value from, Value to) {
  Rewriter rewriter(to.graph(),
                    [=](Value old, const Values&) { return old == from ? to : Value(); });
  return transform(store, std::ref(rewriter));
}

std::vector<Circle> circles_in(const Program& program, int64_t scope) {
  std::vector<std::vector<size_t>> writers(program.buffers.size());
  for (size_t k = 0; k < program.stores.size(); ++k) {
    const Store& store = program.stores[k];
    if (store.scope == scope && !store.is_check()) writers[store.buffer].push_back(k);
  }
  Edges sources(program.stores.size());
  for (size_t k = 0; k < sources.size(); ++k) {
    if (program.stores[k].scope != scope) continue;
    for (const Value load : loads_of(program.stores[k])) {
      sources[k].insert(writers[load.integer()].begin(), writers[load.integer()].end());
    }
  }
  std::vector<Circle> circles;
  for (Circle& group : components(sources)) {
    if (is_cycle(group, sources)) circles.push_back(std::move(group));
  }
  return circles;
}

size_t Link::first_crossed() const {
  size_t axis = 0;
  while (axis < read.size() && !crosses(axis)) ++axis;
  return axis;
}

std::vector<Link> links_of(const Program& program, const Circle& circle) {
  std::vector<Link> links;
  for (const size_t reader : circle) {
    for (const Value load : loads_of(program.stores[reader])) {
      for (const size_t writer : circle) {
        const Store& store = program.stores[writer];
        if (store.buffer != load.integer()) continue;
        links.push_back({store.buffer, offsets_of(store.indices, store.domain),
                         offsets_of(load.operands(), program.stores[reader].domain)});
      }
    }
  }
  return links;
}

int64_t add_view(Program& program, int64_t memory, int64_t scope, Value step, Shows shows) {
  const Buffer& whole = program.buffers[memory];
  Buffer view{whole.name, Role::Temporary, whole.type, whole.shape};
  std::tie(view.scope, view.memory, view.step, view.shows) = std::tie(scope, memory, step, shows);
  return program.add_buffer(std::move(view));
}

void form_loops(Program& program) {
  if (!program.has_recurrence()) return;
  // This program is derived no further, so the cotangents can stand in for the counts.
  rewrite(program, [&](Value old, const Values& operands) {
    return old.is(Prim::WasRead) ? not_equal(operands[1], program.graph->real(0)) : Value();
  });
  order_stores(program);
  form_loops_in(program, kTop);
  for (Store& store : program.stores) store = number_domain(store);
  derive_attributes(program);  // the intervals between checkpoints
}

}  // namespace torch_ops

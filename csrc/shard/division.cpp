#include "shard/division.h"

#include <algorithm>
#include <utility>

#include "ir/affine.h"
#include "ir/build.h"
#include "ir/cycles.h"
#include "loops/access.h"

namespace torch_ops::shard {
namespace {

Values loads_among(const Values& roots) {
  return those(topological(roots), [](Value node) { return node.kind() == Kind::Load; });
}

Values loops_of_reduction(Value reduction) {
  return {reduction.operands().begin() + 1, reduction.operands().end()};
}

}  // namespace

Division::Division(const Program& program, const std::vector<std::vector<int>>& inputs)
    : program_(clone(program)) {
  rebase_ranges();
  auto given = inputs.begin();
  for (const Buffer& buffer : program_.buffers) {
    directions_.push_back(buffer.role == Role::Input ? *given++
                                                     : std::vector(buffer.shape.size(), kWhole));
  }
  // The stores of a recurrence depend on each other, so one pass may not do.
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    for (size_t position = 0; position < program_.stores.size(); ++position) {
      has_changed |= try_to_stage_reductions(position);
      has_changed |= try_to_divide_target(program_.stores[position]);
      if (has_changed) break;  // what follows must know of the change
    }
  }
  for (size_t position = 0; position < program_.stores.size(); ++position) stage_scatter(position);
  for (const Store& store : program_.stores) {
    if (const auto total = totals_.find(store.buffer); total != totals_.end()) {
      total->second.directions.merge(summed_directions(store));
    }
  }
  order_stores(program_);
}

void Division::refuse(int64_t buffer, const std::string& problem) const {
  if (cyclic_buffers(program_).count(buffer) != 0) {
    throw Refusal("a scan or recurrence cannot run along a sharded axis");
  }
  throw Refusal("'" + program_.buffers[buffer].name + "' " + problem);
}

// A window such as to.range(i - 1, i + 2) becomes an offset from i.
void Division::rebase_ranges() {
  Graph& graph = *program_.graph;
  rewrite_with_shapes(program_, [&](Value old, const Values& operands) {
    if (old.is(Prim::Either)) return operands[2];
    if (old.kind() != Kind::Reduce) return Value();
    Values parts = operands;
    for (size_t k = 1; k < parts.size(); ++k) {
      const Value begin = parts[k][0], length = parts[k][1] - begin;
      if (begin.is_constant(0) || !is_call_constant(length)) continue;
      const Value offset = graph.variable(graph.integer(0), length);
      parts = substitute(parts, {{parts[k], offset + begin}});
      parts[k] = offset;
    }
    return rebuild(graph, old, parts);
  });
}

Reach Division::reach(int64_t buffer, const Values& indices, size_t axis) const {
  const std::optional<Reach> found = reach_of(indices[axis], program_.buffers[buffer].shape[axis]);
  if (found) return *found;
  const Value index = indices[axis];
  const std::string how = index.node().has_load            ? "at an index that comes from data"
                          : index.free_variables().empty() ? "at a fixed place"
                                                           : "at no bounded offset from an index";
  refuse(buffer, "is sharded along its named axis " + std::to_string(axis) +
                     ", but is read there " + how + ", so a halo would not do");
}

std::map<Value, int> Division::loops_in(const Values& loads) const {
  std::map<Value, int> loops;
  std::map<int, Value> by_direction;
  for (const Value load : loads) {
    const int64_t buffer = load.integer();
    for (size_t axis = 0; axis < load.operands().size(); ++axis) {
      const int direction = directions_[buffer][axis];
      if (direction == kWhole) continue;
      const Value loop = reach(buffer, load.operands(), axis).variable;
      if (loops.emplace(loop, direction).first->second != direction ||
          by_direction.emplace(direction, loop).first->second != loop) {
        refuse(buffer, "is sharded along its named axis " + std::to_string(axis) +
                           ", and its elements meet ones that any rank may hold: the tensors are "
                           "sharded along different axes, or one is read by two indices");
      }
    }
  }
  return loops;
}

std::map<Value, int> Division::loops_of(const Store& store) const {
  Values accesses = loads_of(store);
  if (!store.is_check()) accesses.push_back(program_.load(store.buffer, store.indices));
  return loops_in(accesses);
}

int64_t Division::add_total(const std::string& name, Type type, const Values& shape, Total total) {
  const int64_t buffer = program_.add_buffer({name, Role::Temporary, type, shape});
  directions_.emplace_back(shape.size(), kWhole);
  totals_.emplace(buffer, std::move(total));
  return buffer;
}

Value Division::stage_reduction(Value reduction, bool has_gradient) {
  const Values variables = in_loop_order(reduction.free_variables());
  if (!std::all_of(variables.begin(), variables.end(), is_axis)) {
    throw Refusal("a sum over a sharded axis may not stand inside a range that varies");
  }
  Store store = number_domain(program_.assignment(kNoBuffer, variables, reduction));
  const auto [entry, is_new] = staged_.try_emplace(store.value);
  if (is_new) {
    entry->second = store.buffer =
        add_total("total", reduction.type(), extents_of(variables), {reduction.combine(), false});
    program_.stores.push_back(store);
  }
  totals_.at(entry->second).has_gradient |= has_gradient && reduction.type() == Type::Real;
  return program_.load(entry->second, variables);
}

bool Division::try_to_stage_reductions(size_t position) {
  const Store store = program_.stores[position];
  const Values with_gradient = topological(
      {store.value}, [](Value node) { return !node.is(Prim::Detach) && !node.is(Prim::Shift); });
  bool has_staged = false;
  Rewriter stager(*program_.graph, [&](Value old, const Values& operands) {
    if (old.kind() != Kind::Reduce || (old == store.value && totals_.count(store.buffer) != 0)) {
      return Value();
    }
    const Value reduction = rebuild(*program_.graph, old, operands);
    if (reduction.kind() != Kind::Reduce) return reduction;
    const std::map<Value, int> divided = loops_in(loads_among({reduction}));
    const Values own = loops_of_reduction(reduction);
    if (std::none_of(own.begin(), own.end(), [&](Value v) { return divided.count(v); })) {
      return reduction;
    }
    has_staged = true;
    return stage_reduction(reduction, contains(with_gradient, old));
  });
  Store changed = transform(store, std::ref(stager));
  program_.stores[position] = std::move(changed);
  return has_staged;
}

bool Division::try_to_divide_target(const Store& store) {
  if (store.is_check()) return false;
  const std::map<Value, int> loops = loops_of(store);
  std::vector<int>& directions = directions_[store.buffer];
  bool has_changed = false;
  for (size_t axis = 0; axis < directions.size(); ++axis) {
    const Value index = store.indices[axis];
    const Value extent = program_.buffers[store.buffer].shape[axis];
    const std::optional<Reach> reach = reach_of(index, extent);
    if (!reach || loops.count(reach->variable) == 0) continue;
    const int direction = loops.at(reach->variable);
    if (index != reach->variable || index[1] != extent ||
        (directions[axis] == kWhole &&
         std::count(directions.begin(), directions.end(), direction))) {
      refuse(store.buffer,
             "is written at an offset along a sharded axis: read at the opposite offset instead");
    }
    has_changed |= std::exchange(directions[axis], direction) != direction;
  }
  return has_changed;
}

std::set<int> Division::summed_directions(const Store& store) const {
  std::set<int> summed;
  const std::vector<int>& own = directions_[store.buffer];
  for (const auto& [loop, direction] : loops_of(store)) {
    if (std::count(own.begin(), own.end(), direction) == 0) summed.insert(direction);
  }
  return summed;
}

// The buffer may have other stores, which must count only once.
void Division::stage_scatter(size_t position) {
  Store terms = program_.stores[position];
  if (terms.is_check() || totals_.count(terms.buffer) != 0 || summed_directions(terms).empty()) {
    return;
  }
  const int64_t target = terms.buffer;
  const Buffer buffer = program_.buffers[target];
  const Combine combine = terms.combine == Combine::Set ? Combine::Add : terms.combine;
  const Total total{combine, combine == Combine::Add && buffer.type == Type::Real};
  terms.buffer = add_total(buffer.name, buffer.type, buffer.shape, total);
  directions_[terms.buffer] = directions_[target];
  const Values cell = variables_over(*program_.graph, buffer.shape);
  Store merge = program_.assignment(target, cell, program_.load(terms.buffer, cell));
  merge.combine = terms.combine;
  program_.stores[position] = merge;
  if (combine != Combine::Add) {  // an element that no store reaches would be zero
    program_.stores.push_back(
        program_.assignment(terms.buffer, cell, identity(*program_.graph, combine, buffer.type)));
    program_.stores.back().combine = combine;
  }
  program_.stores.push_back(std::move(terms));
}

}  // namespace torch_ops::shard

#include "loops/access.h"

#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "ir/scopes.h"

namespace torch_ops {
namespace {

Values sorted(Values values) {
  std::sort(values.begin(), values.end());
  return values;
}

}  // namespace

Plane plane_of(const Values& indices) {
  Plane plane;
  for (const Value index : indices) {
    plane.push_back(index.is_constant() ? std::optional(index.integer()) : std::nullopt);
  }
  return plane;
}

bool have_same_axes(const Plane& a, const Plane& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](auto x, auto y) { return x.has_value() == y.has_value(); });
}

bool adds_while_loop_reads(const Program& program, const Store& store) {
  if (store.is_check() || store.combine != Combine::Add || store.scope == kTop) return false;
  return std::any_of(program.buffers.begin(), program.buffers.end(), [&](const Buffer& view) {
    return view.memory == store.buffer && view.shows == Shows::EarlierSteps;
  });
}

bool fills_plane(const Program& program, const Store& store) {
  if (store.is_check() || is_repeated(program, store) || adds_while_loop_reads(program, store)) {
    return false;
  }
  Values seen;
  for (size_t axis = 0; axis < store.indices.size(); ++axis) {
    const Value index = store.indices[axis];
    const Value extent = program.buffers[store.buffer].shape[axis];
    if (index.is_constant() && in_range(index, extent).is_constant(1)) continue;
    const bool runs = index.kind() == Kind::Step
                          ? !encloses(program, index.integer(), program.buffers[store.buffer].scope)
                          : index.kind() == Kind::Variable && is_axis(index);
    if (!runs || index[1] != extent || contains(seen, index)) {
      return false;
    }
    seen.push_back(index);
  }
  return true;
}

std::optional<int64_t> plane_count(const Buffer& buffer, const Plane& plane) {
  int64_t count = 1;
  for (size_t axis = 0; axis < plane.size(); ++axis) {
    if (!plane[axis]) continue;
    const Value extent = buffer.shape[axis];
    if (!extent.is_constant() || __builtin_mul_overflow(count, extent.integer(), &count)) return {};
  }
  return count;
}

std::optional<int64_t> short_divisor(Value node, Value variable) {
  const bool divides =
      node.type() == Type::Int && (node.is(Prim::FloorDiv) || node.is(Prim::FloorMod));
  if (!divides || !node[1].is_constant() || node.node().has_load) return {};
  const int64_t divisor = node[1].integer();
  if (divisor < 2 || divisor > kLongestStep || slope(node[0], variable).value_or(0) == 0) return {};
  return divisor;
}

bool is_assignment(const Program& program, const Store& store) {
  return fills_plane(program, store) &&
         std::all_of(store.domain.begin(), store.domain.end(),
                     [&store](Value variable) { return contains(store.indices, variable); });
}

bool is_repeated(const Program& program, const Store& store) {
  if (store.scope == kTop) return false;
  bool is_segment_indexed = false;
  for (const int64_t loop :
       loops_between(program, program.buffers[store.buffer].scope, store.scope)) {
    const bool is_indexed = contains(store.indices, program.loops[loop].step);
    if (!is_indexed && !is_segment_indexed) return true;
    is_segment_indexed = is_indexed && program.loops[loop].is_segment;
  }
  return false;
}

std::vector<int64_t> piling_steps(const Program& program, const Store& store) {
  if (store.is_check() || store.combine != Combine::Add || store.value.type() != Type::Real)
    return {};
  std::vector<int64_t> piling;
  for (const int64_t loop :
       loops_between(program, program.buffers[store.buffer].scope, store.scope)) {
    const StepLoop& steps = program.loops[loop];
    const Value position = steps.tiled ? steps.first_row : steps.step;
    const auto moves = [=](Value index) { return Affine(index).terms.count(position) != 0; };
    if (!has_segments(program, loop) &&
        std::none_of(store.indices.begin(), store.indices.end(), moves))
      piling.push_back(loop);
  }
  return piling;
}

bool are_copies(const Program& program, const std::vector<const Store*>& stores, int64_t source) {
  const Buffer& copy = program.buffers[stores[0]->buffer];
  const auto copies = [&](const Store* store) {
    return store->combine == Combine::Set && store->guard.is_constant(1) &&
           is_assignment(program, *store) && store->value == program.load(source, store->indices);
  };
  return program.buffers[source].shape == copy.shape &&
         std::all_of(stores.begin(), stores.end(), copies) &&
         plane_count(copy, plane_of(stores[0]->indices)) == static_cast<int64_t>(stores.size());
}

void retarget(Program& program, int64_t from, int64_t to) {
  for (Store& store : program.stores) {
    if (store.buffer == to) store.guard = program.graph->boolean(false);
    if (store.buffer == from) store.buffer = to;
  }
}

int64_t compute_apart(Program& program, int64_t output, const std::string& suffix) {
  Buffer buffer = program.buffers[output];
  buffer.name += suffix;
  buffer.role = Role::Temporary;
  buffer.residual = -1;
  const int64_t apart = program.add_buffer(buffer);
  retarget(program, output, apart);
  const Values cell = variables_over(*program.graph, buffer.shape);
  program.stores.push_back(program.assignment(output, cell, program.load(apart, cell)));
  return apart;
}

bool is_table(const Program& program, int64_t buffer, const std::vector<const Store*>& stores) {
  return program.buffers[buffer].role == Role::Temporary && !stores.empty() &&
         !shares_memory(program, buffer) &&
         std::all_of(stores.begin(), stores.end(),
                     [&program](const Store* store) {
                       return store->domain.empty() && store->scope == kTop &&
                              store->combine == Combine::Set && store->value.is_constant() &&
                              store->guard.is_constant(1) && fills_plane(program, *store);
                     }) &&
         plane_count(program.buffers[buffer], plane_of(stores[0]->indices)) ==
             static_cast<int64_t>(stores.size());
}

std::vector<std::vector<const Store*>> stores_by_buffer(const Program& program) {
  std::vector<std::vector<const Store*>> stores(program.buffers.size());
  for (const Store& store : program.stores) {
    if (!store.is_check()) stores[store.buffer].push_back(&store);
  }
  return stores;
}

Values variables_over(Graph& graph, const Values& shape) {
  Values variables;
  for (const Value extent : shape) {
    const auto position = static_cast<int64_t>(variables.size());
    variables.push_back(graph.numbered_variable(position, graph.integer(0), extent));
  }
  return variables;
}

Values in_loop_order(Values variables) {
  const auto rank = [](Value v) {
    const int64_t number = v.integer();
    return number >= 0 ? std::tuple(0, number, int64_t{0})
                       : std::tuple(1, -((-1 - number) / kVariablesPerDepth), -number);
  };
  std::sort(variables.begin(), variables.end(),
            [&](Value a, Value b) { return rank(a) < rank(b); });
  return variables;
}

Values extents_of(const Values& variables) {
  Values extents;
  for (const Value variable : variables) extents.push_back(variable[1]);
  return extents;
}

bool is_unbounded(const Program& program, Value variable) {
  const auto has_axis = [variable](const Buffer& b) { return contains(b.shape, variable[1]); };
  if (is_axis(variable) && std::any_of(program.buffers.begin(), program.buffers.end(), has_axis)) {
    return false;
  }
  const Values parts = topological({variable[1] - variable[0]},
                                   [](Value node) { return node.kind() != Kind::Variable; });
  return std::any_of(parts.begin(), parts.end(), [](Value node) {
    return node.kind() == Kind::Attribute || node.kind() == Kind::Load ||
           node.kind() == Kind::Reduce;
  });
}

Value unguarded_end(Value variable) {
  const Value end = variable[1];
  if (!end.is(Prim::Select)) return end;
  if (end[1] == variable[0]) return end[2];
  return end[2] == variable[0] ? end[1] : end;
}

Values joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

bool any_uses(const Values& values, Value variable) {
  return std::any_of(values.begin(), values.end(), [=](Value v) { return v.uses(variable); });
}

bool bounds_use(const Values& variables, Value variable) {
  return std::any_of(variables.begin(), variables.end(),
                     [=](Value v) { return any_uses(v.operands(), variable); });
}

Value guarded_value(const Store& store) {
  return select(store.guard, store.value,
                identity(store.guard.graph(), store.combine, store.value.type()));
}

void rewrite_with_shapes(Program& program, const Rewriter::Rule& rule) {
  rewrite(program, rule);
  Rewriter rewriter(*program.graph, rule);
  transform_extents(program, std::ref(rewriter));
}

Stager::Stager(Program& program, bool only_tensors) : program_(program) {
  for (const Buffer& buffer : program.buffers) {
    if (!only_tensors || buffer.role != Role::Temporary) shapes_.push_back(sorted(buffer.shape));
  }
}

bool Stager::fits(Value value) const {
  const Values& variables = value.free_variables();
  return std::all_of(variables.begin(), variables.end(), is_axis) && fits(extents_of(variables));
}

bool Stager::fits(const Values& wanted) const {
  const Values extents = sorted(wanted);
  return std::any_of(shapes_.begin(), shapes_.end(), [&extents](const Values& shape) {
    return std::includes(shape.begin(), shape.end(), extents.begin(), extents.end());
  });
}

Value Stager::stage(Value value, const std::string& name) {
  return stage(value, name, in_loop_order(value.free_variables()));
}

Value Stager::stage(Value value, const std::string& name, const Values& variables) {
  Store store = number_domain(program_.assignment(kNoBuffer, variables, value));
  const auto [entry, is_new] = buffers_.try_emplace(store.value);
  if (is_new) {
    entry->second = store.buffer =
        program_.add_buffer({name, Role::Temporary, value.type(), extents_of(variables)});
    program_.buffers.back().scope = store.scope = scope_of(program_, value);
    if (const Value whole = store.value; whole.kind() == Kind::Reduce) {
      store.domain.insert(store.domain.end(), whole.operands().begin() + 1, whole.operands().end());
      store.combine = whole.combine();
      store.order = whole.order();
      store.value = whole[0];
    }
    stores_.push_back(number_domain(store));
  }
  return program_.load(entry->second, variables);
}

void Stager::finish() {
  program_.stores.insert(program_.stores.end(), stores_.begin(), stores_.end());
  stores_.clear();
}

std::optional<size_t> tensor_position(const Program& program, int64_t buffer) {
  size_t position = 0;
  for (const Role role : {Role::Input, Role::Output}) {
    for (const int64_t other : program.buffers_with(role)) {
      if (program.buffers[other].residual >= 0) continue;
      if (other == buffer) return position;
      ++position;
    }
  }
  return std::nullopt;
}

torch_ops_dtype computed_dtype(Type type, const Variant& variant) {
  if (type == Type::Real) return variant.compute;
  return type == Type::Int ? TORCH_OPS_INT64 : TORCH_OPS_BOOL;
}

torch_ops_dtype stored_dtype(const Program& program, const Variant& variant, int64_t buffer) {
  if (program.buffers[buffer].is_wide) return TORCH_OPS_FLOAT64;
  const std::optional<size_t> position = tensor_position(program, buffer);
  return position ? variant.tensors.at(*position).dtype
                  : computed_dtype(program.buffers[buffer].type, variant);
}

bool is_batch_variable(const Program& program, const Variant& variant, Value variable) {
  const Value end = variable[1];
  if (end.kind() != Kind::Size) return false;
  const int64_t axis =
      end.integer() + variant.batch_rank - static_cast<int64_t>(program.sizes.size());
  const auto has_it_inside = [axis](const TensorLayout& tensor) {
    if (tensor.order.empty() || (tensor.batch_axes >> axis & 1) == 0) return false;
    // Batch axes keep their own order, so one that has moved has passed a named axis.
    const int own = __builtin_popcountll(tensor.batch_axes & ((uint64_t{1} << axis) - 1));
    return tensor.order[own] != own;
  };
  return axis >= 0 && std::none_of(variant.tensors.begin(), variant.tensors.end(), has_it_inside);
}

}  // namespace torch_ops

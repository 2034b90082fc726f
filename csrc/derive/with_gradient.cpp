// A formula and its gradient as one program, in which they share what the forward can save.
#include <algorithm>

#include "derive/derive.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "ir/cycles.h"

namespace torch_ops {
namespace {

// In simple instructions: about one exponential.
constexpr int64_t kCostlyTerm = 12;

// Whether its result can be a tensor no larger than one that the call has.
bool can_be_saved(const Program& program, Value reduction, const std::set<int64_t>& cyclic) {
  const Values nodes = topological({reduction});
  const auto is_plain = [&](Value node) {
    if (node.kind() == Kind::Load) return cyclic.count(node.integer()) == 0;
    return node.kind() != Kind::Variable ||
           (is_axis(node) && (node[1].kind() == Kind::Size || node[1].is_constant()));
  };
  std::multiset<Value> extents;
  for (const Value variable : reduction.free_variables()) extents.insert(variable[1]);
  const auto holds = [&extents](const Buffer& buffer) {
    const std::multiset<Value> shape(buffer.shape.begin(), buffer.shape.end());
    return buffer.role != Role::Temporary &&
           std::includes(shape.begin(), shape.end(), extents.begin(), extents.end());
  };
  return reduction.type() == Type::Real && std::all_of(nodes.begin(), nodes.end(), is_plain) &&
         std::any_of(program.buffers.begin(), program.buffers.end(), holds);
}

// A sum that only streams through memory is nearly free beside a gradient that reads the same. One
// of exponentials is not, nor is a product, which uses each element many times.
bool is_costly(Value reduction) {
  const Value term = reduction.operands().back();
  if (reduction.operands().size() == 2 && fixed_extent(term).value_or(INT64_MAX) <= 2 * kTinyExtent)
    return false;
  const auto is_per_term = [=](Value node) { return node.uses(term); };
  const Values nodes = topological({reduction[0]}, is_per_term);
  const Values& cell = reduction.free_variables();
  const auto is_reused = [&](Value node) {
    return node.kind() == Kind::Load &&
           !std::all_of(cell.begin(), cell.end(), [=](Value v) { return node.uses(v); });
  };
  // With a batch, a row times a matrix is a product too.
  const auto is_row = [&](Value node) {
    return is_reused(node) &&
           std::none_of(cell.begin(), cell.end(), [=](Value v) { return node.uses(v); });
  };
  return cost({reduction[0]}, is_per_term) >= kCostlyTerm ||
         std::count_if(nodes.begin(), nodes.end(), is_reused) > 1 ||
         (reduction[0].is(Prim::Mul) && std::any_of(nodes.begin(), nodes.end(), is_row));
}

// The assignment of the value to a buffer with an axis for each of its variables.
Store as_stage(const Program& program, Value value, Values& cell) {
  cell = value.free_variables();
  std::sort(cell.begin(), cell.end(), [](Value a, Value b) {
    return static_cast<uint64_t>(a.integer()) < static_cast<uint64_t>(b.integer());
  });
  return number_domain(program.assignment(kNoBuffer, cell, value));
}

// The library may give a recomputed product other last bits, which a saved maximum would not fit.
bool shifts_a_product(const Program& program) {
  std::set<int64_t> buffers;
  const auto needs_product = [&buffers](Value root) {
    const Values nodes = topological({root});
    return std::any_of(nodes.begin(), nodes.end(), [&](Value node) {
      if (node.kind() == Kind::Load) return buffers.count(node.integer()) != 0;
      return node.kind() == Kind::Reduce && node.combine() == Combine::Add &&
             !(node[0].is(Prim::Mul) && node[0][0] == node[0][1]) && node[0].kind() != Kind::Load;
    });
  };
  for (const Store& store : program.stores) {
    if (!store.is_check() && needs_product(store.value)) buffers.insert(store.buffer);
  }
  const Values nodes = topological(program.roots());
  return std::any_of(nodes.begin(), nodes.end(),
                     [&](Value node) { return node.is(Prim::Shift) && needs_product(node); });
}

// Stages the costly reductions that both sides compute, and those within them.
void stage_shared_reductions(Program& program) {
  const std::set<int64_t> cyclic = cyclic_buffers(program);
  Values roots[2];
  for (const Store& store : program.stores) {
    Values& side = roots[!store.is_check() && program.buffers[store.buffer].is_gradient ? 1 : 0];
    const Values own = store.roots();
    side.insert(side.end(), own.begin(), own.end());
  }
  Values cell;
  std::map<Value, Value> forms;
  const auto reductions_in = [&](const Values& values) {
    Values found;
    for (const Value node : topological(values)) {
      if (node.kind() != Kind::Reduce || !can_be_saved(program, node, cyclic)) continue;
      found.push_back(forms[node] = as_stage(program, node, cell).value);
    }
    return found;
  };
  const Values of_forward = reductions_in(roots[0]);
  Values costly;
  for (const Value form : reductions_in(roots[1])) {
    if (contains(of_forward, form) && is_costly(form)) costly.push_back(form);
  }
  const Values staged = reductions_in(costly);

  std::map<Value, int64_t> buffers;
  std::vector<Store> stages;
  rewrite(program, [&](Value old, const Values& operands) {
    if (forms.count(old) == 0 || !contains(staged, forms.at(old))) return Value();
    Store stage = as_stage(program, rebuild(*program.graph, old, operands), cell);
    const auto [entry, is_new] = buffers.try_emplace(forms.at(old));
    if (is_new) {
      Buffer buffer{"saved", Role::Temporary, Type::Real, {}};
      for (const Value variable : cell) buffer.shape.push_back(variable[1]);
      buffer.is_worth_saving = true;
      entry->second = stage.buffer = program.add_buffer(std::move(buffer));
      stages.push_back(std::move(stage));
    }
    return program.load(entry->second, cell);
  });
  program.stores.insert(program.stores.end(), stages.begin(), stages.end());
}

}  // namespace

Program with_gradient(const Program& program, const std::vector<bool>& needed) {
  Program joint = beside_vjp(program, needed);
  if (!shifts_a_product(program)) stage_shared_reductions(joint);
  order_stores(joint);
  return joint;
}

}  // namespace torch_ops

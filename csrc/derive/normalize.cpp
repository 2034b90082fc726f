// Turns Checked nodes into check stores, so that every value left is total.
#include <algorithm>

#include "derive/derive.h"
#include "derive/restate.h"
#include "derive/sweep.h"
#include "ir/build.h"

namespace torch_ops {
namespace {

class CheckFinder {
 public:
  explicit CheckFinder(Graph& graph)
      : sweep_(graph, [](Value node) { return node.node().has_check; }) {}

  std::vector<Store> find(const std::vector<Store>& stores) {
    for (const Store& store : stores) {
      send_bounds({}, store.domain);
      const Use everywhere{store.domain, 0, {}};
      sweep_.send(store.guard, everywhere);
      const Use guarded = sweep_.narrowed(everywhere, store.guard);
      for (const Value index : store.indices) sweep_.send(index, guarded);
      if (store.value) sweep_.send(store.value, guarded);
    }
    sweep_.run([this](Value node, const Use& use) { visit(node, use); });
    // Operands were reached last, and their faults are the ones to report.
    std::reverse(checks_.begin(), checks_.end());
    return std::move(checks_);
  }

 private:
  // A bound is used once for each point outside its loop, even if the loop is empty.
  void send_bounds(Use use, const Values& variables) {
    for (const Value variable : variables) {
      for (const Value bound : variable.operands()) sweep_.send(bound, use);
      use.domain.push_back(variable);
    }
  }

  void visit(Value node, const Use& use) {
    const Values& operands = node.operands();
    if (node.kind() == Kind::Variable) return;
    if (node.kind() == Kind::Reduce) {
      send_bounds(use, {operands.begin() + 1, operands.end()});
      sweep_.send(node[0], Sweep::inside(use, node));
      return;
    }
    if (node.kind() == Kind::Checked) add_check(node, use);
    for (size_t k = 0; k < operands.size(); ++k) {
      sweep_.send(node[k], sweep_.of_operand(use, node, static_cast<int>(k)));
    }
  }

  void add_check(Value node, const Use& use) {
    Store check;
    check.fault = node.integer();
    check.indices.assign(node.operands().begin() + 2, node.operands().end());
    const Use failing = sweep_.narrowed(use, node[1]);
    Values roots = check.indices;
    roots.push_back(sweep_.condition(failing));
    const Use distinct = sweep_.summed(failing, [&roots](Value variable) {
      return std::any_of(roots.begin(), roots.end(), [=](Value v) { return v.uses(variable); });
    });
    check.domain = distinct.domain;
    check.guard = sweep_.condition(distinct);
    checks_.push_back(std::move(check));
  }

  Sweep sweep_;
  std::vector<Store> checks_;
};

}  // namespace

Program normalize(const Program& traced) {
  Program program = clone(traced);
  for (Store& store : program.stores) store = number_domain(store);
  // A temporary that nothing reads is not computed, and so raises nothing.
  order_stores(program);
  for (const Store& check : CheckFinder(*program.graph).find(program.stores)) {
    program.stores.push_back(number_domain(check));
  }
  CheckedLoads checked;
  rewrite(program, [&checked](Value old, const Values& operands) {
    if (old.kind() != Kind::Checked) return Value();
    checked.emplace(operands[0], operands[1]);
    return operands[0];
  });
  if (program.format != Format::One) {
    mark_shifts(program, checked);
    split_cases(program);
    share_reductions(program);
  }
  order_stores(program);
  drop_unused_buffers(program, false);
  return clone(program);
}

}  // namespace torch_ops

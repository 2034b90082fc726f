#include <algorithm>

#include "cpu/passes.h"
#include "loops/access.h"

namespace torch_ops::cpu {
namespace {

// A block that is being written again, with the loops of reductions before their first uses.
struct Level {
  Level* parent;
  Values bound;                        // the variables of all the loops around it
  Value variable = {};                 // the one that it binds
  Value lanes = {};                    // that of the nearest vector loop
  const Interior* interior = nullptr;  // if it is the body of one
  std::unordered_set<Value> computed = {};
  Block block = {};

  bool has(Value reduction) const {
    return computed.count(reduction) != 0 || (parent != nullptr && parent->has(reduction));
  }

  Level& home_of(Value reduction) {
    const bool stays = parent == nullptr || (variable && reduction.uses(variable)) ||
                       (interior != nullptr && interior->unguarded.count(reduction) != 0);
    return stays ? *this : parent->home_of(reduction);
  }
};

// A reduction that all the lanes share has its own vector loop, if the order of its terms is free
// and its lanes would agree on the bounds of every loop inside.
bool takes_lanes(Value reduction, Value lanes_around) {
  const Value last = reduction.operands().back();
  const Values inside = topological({reduction[0]}, [=](Value node) { return node.uses(last); });
  return !(lanes_around && reduction.uses(lanes_around)) && reduction.order() < Order::Sequential &&
         std::none_of(
             inside.begin(), inside.end(),
             [=](Value v) { return v.kind() == Kind::Variable && v != last; });
}

Statement loops_of(Tree& tree, Value reduction, const Level& home) {
  const Values variables(reduction.operands().begin() + 1, reduction.operands().end());
  Total total =
      new_total(tree, reduction.combine(), reduction.type(), reduction.order(), variables);
  total.reduction = reduction;
  Statement loop{
      Loop{}, variables, {{Accumulate{total.id, reduction[0], reduction.graph().boolean(true)}}}};
  if (takes_lanes(reduction, home.lanes)) {
    loop.variables.pop_back();
    loop.body = {{Lanes{}, {variables.back()}, std::move(loop.body)}};
    split_interiors_of(loop, home.bound);
  }
  return {Sums{{total}}, {}, loop.variables.empty() ? std::move(loop.body) : Block{loop}};
}

void add(Tree& tree, Statement statement, Level& level);

void add_with_body(Tree& tree, Statement statement, Level& level) {
  Level inside{&level, joined(level.bound, statement.variables), {}, level.lanes};
  if (!statement.variables.empty()) inside.variable = statement.variables[0];
  if (statement.as<Lanes>()) inside.lanes = inside.variable;
  inside.interior = statement.as<Interior>();
  if (inside.interior != nullptr) inside.variable = level.lanes;
  for (Statement& child : statement.body) add(tree, std::move(child), inside);
  statement.body = std::move(inside.block);
  level.block.push_back(std::move(statement));
}

void add(Tree& tree, Statement statement, Level& level) {
  // A reduction may belong between two variables of a loop.
  if (Values& variables = statement.variables; variables.size() > 1) {
    statement.body = {
        {Loop{}, {variables.begin() + 1, variables.end()}, std::move(statement.body)}};
    variables.resize(1);
  }
  const auto is_open = [&](Value node) { return node.node().reduce_depth > 0 && !level.has(node); };
  for (const Value node : topological(own_values(statement), is_open)) {
    const Values& used = node.free_variables();
    if (node.kind() != Kind::Reduce || level.has(node) ||
        !std::all_of(used.begin(), used.end(), [&](Value v) { return contains(level.bound, v); })) {
      continue;
    }
    Level& home = level.home_of(node);
    add_with_body(tree, loops_of(tree, node, home), home);
    home.computed.insert(node);
  }
  add_with_body(tree, std::move(statement), level);
}

}  // namespace

void write_out_reductions(Tree& tree) {
  for (Statement& tasks : tree.body) {
    if (tasks.as<MatrixProduct>()) continue;
    for (Statement& phase : tasks.body) {
      Level level{nullptr, tasks.variables};
      for (Statement& statement : phase.body) add(tree, std::move(statement), level);
      phase.body = std::move(level.block);
    }
  }
}

}  // namespace torch_ops::cpu

#include "loops/validate_tree.h"

#include <algorithm>

#include "ir/affine.h"
#include "ir/scopes.h"
#include "ir/validate.h"
#include "loops/access.h"

namespace torch_ops {
namespace {

void require(bool holds, const char* rule) {
  if (!holds) throw std::invalid_argument(std::string("invalid loop tree: ") + rule);
}

// What stands around a statement.
struct Context {
  Values variables;
  std::set<int64_t> totals;
  bool in_tasks = false;
  bool in_phase = false;
};

void validate_phase(const Tree& tree, const Block& body) {
  std::set<int64_t> written;
  for (const Write* write : writes_in(body)) {
    const Buffer& buffer = tree.program.buffers.at(write->buffer);
    require(buffer.role != Role::Input, "inputs are never written");
    require(write->indices.size() == (tree.is_flat ? 1 : buffer.shape.size()),
            "a write has one index per axis");
    require(!write->value || write->value.type() == buffer.type, "a write has its buffer's type");
    written.insert(write->buffer);
  }
  for (const Value load : loads_in(body)) {
    require((load.kind() == Kind::Read) == tree.is_flat, "a tree is flat everywhere or nowhere");
    require(written.count(load.integer()) == 0, "a phase loads nothing that it writes");
  }
}

void validate_product(const Tree& tree, const Statement& statement) {
  const Write* write = statement.body.size() == 1 ? statement.body[0].as<Write>() : nullptr;
  require(write != nullptr && write->combine == Combine::Add && write->value.is(Prim::Mul) &&
              is_step_constant(write->guard) &&
              std::all_of(statement.variables.begin(), statement.variables.end(), is_axis),
          "a product adds up products over axes");
  Values indices = write->indices;
  for (const Value operand : write->value.operands()) {
    require(operand.kind() == Kind::Load && operand.integer() != write->buffer &&
                stores_by_buffer(tree.program)[operand.integer()].empty(),
            "a product's operands are in memory");
    indices = joined(indices, operand.operands());
  }
  for (const Value loop : statement.variables) {
    const auto is_strided = [=](Value index) { return slope(index, loop).value_or(-1) >= 0; };
    require(std::all_of(indices.begin(), indices.end(), is_strided), "a product has strides");
  }
}

void validate_block(const Tree& tree, const Block& block, const Context& around, bool is_lanes) {
  for (const Statement& statement : block) {
    if (statement.as<MatrixProduct>()) {
      require(!around.in_tasks && !around.in_phase, "a product stands at the top");
      validate_product(tree, statement);
      continue;
    }
    Context inside = around;
    for (const Value variable : statement.variables) {
      require(variable.kind() == Kind::Variable && !contains(inside.variables, variable),
              "a loop has variables of its own");
      inside.variables.push_back(variable);
    }
    for (const Value value : own_values(statement)) {
      const Values& used = value.free_variables();
      require(std::all_of(used.begin(), used.end(),
                          [&](Value variable) { return contains(inside.variables, variable); }),
              "a variable is used outside its loop");
    }
    const bool is_outer = statement.as<Tasks>() || statement.as<Phase>() ||
                          statement.as<Allocate>() || statement.as<Fill>();
    require(is_outer != around.in_phase, "loops and writes are inside phases, and memory outside");
    if (statement.as<Tasks>()) {
      require(!around.in_tasks, "tasks are not nested");
      inside.in_tasks = true;
    } else if (statement.as<Phase>()) {
      validate_phase(tree, statement.body);
      for (const Value value : values_in(statement.body)) {
        require(encloses(tree.program, scope_of(tree.program, value), statement.scope),
                "a step or a step's buffer is used outside its loop");
      }
      inside.in_phase = true;
    } else if (const auto* sums = statement.as<Sums>()) {
      for (const Total& total : sums->totals) inside.totals.insert(total.id);
    } else if (const auto* term = statement.as<Accumulate>()) {
      require(around.totals.count(term->total) != 0, "a term has a total around it");
    } else if (statement.as<Interior>()) {
      require(is_lanes && (&statement == &block.front() || (&statement - 1)->as<Interior>()),
              "interiors come first in their lanes");
    }
    validate_block(tree, statement.body, inside, statement.as<Lanes>() != nullptr);
  }
}

}  // namespace

void validate(const Tree& tree) {
  validate(tree.program);
  for (const Value node : topological(values_in(tree.body))) validate(tree.program, node.node());
  validate_block(tree, tree.body, {}, false);
}

}  // namespace torch_ops

#include "loops/print_tree.h"

#include "ir/print.h"
#include "ir/scopes.h"
#include "loops/access.h"

namespace torch_ops {
namespace {

void survey(const Block& block, const Values& around, std::vector<Notation::Statement>& found) {
  for (const Statement& statement : block) {
    const Values scope = joined(around, statement.variables);
    found.push_back({own_values(statement), scope});
    survey(statement.body, scope, found);
  }
}

std::vector<Notation::Statement> survey(const Block& block) {
  std::vector<Notation::Statement> found;
  survey(block, {}, found);
  return found;
}

class TreePrinter {
 public:
  explicit TreePrinter(const Tree& tree)
      : program_(tree.program), notation_(tree.program, survey(tree.body)) {}

  std::string print_with_steps(const Block& block, int64_t scope, std::string indent) {
    std::string text;
    follow_scopes(
        program_, scope, block.begin(), block.end(),
        [&](const Statement& statement) { text += print(statement, indent); },
        [&](int64_t loop, const auto& body) {
          text += with_indent(describe_loop(program_, notation_, loop), indent);
          indent += "  ";
          body();
          indent.resize(indent.size() - 2);
        });
    return text;
  }

 private:
  std::string print(const Statement& statement, const std::string& indent) {
    std::string text = with_indent(notation_.define(own_values(statement)), indent);
    const std::string ranges = notation_.ranges(statement.variables);
    text += indent + std::visit([&](const auto& what) { return head(what); }, statement.what) +
            (ranges.empty() ? "" : " " + ranges) + (statement.body.empty() ? "\n" : ":\n");
    if (runs_steps(statement))
      return text + print_with_steps(statement.body, statement.scope, indent + "  ");
    for (const Statement& inner : statement.body) text += print(inner, indent + "  ");
    return text;
  }

  std::string name(int64_t buffer) const { return notation_.element(buffer, {}); }
  std::string text(Value value) const { return notation_.list({value}); }
  std::string only(const char* word, Value condition) const {
    return condition.is_constant(1) ? "" : word + text(condition);
  }
  static std::string total_name(int64_t id) { return "total" + std::to_string(id); }

  std::string head(const Write& write, const std::string& value = "") const {
    const bool is_merged = write.combine != Combine::Set && write.mode == Write::Mode::Merge;
    return (write.mode == Write::Mode::First ? "first " : (is_merged ? "merge " : "")) +
           notation_.element(write.buffer, write.indices) + assignment_sign(write.combine) +
           (write.value ? text(write.value) : value) + only("   if ", write.guard) +
           only("   where ", write.exists);
  }

  std::string head(const Check& check) const { return "raise" + only(" if ", check.failed); }

  std::string head(const Accumulate& term) const {
    return total_name(term.total) + " takes " + text(term.value) + only("   if ", term.guard);
  }

  std::string head(const Prefetch& prefetch) const {
    return "prefetch " + notation_.element(prefetch.buffer, {prefetch.offset});
  }

  std::string head(const Allocate& memory) const {
    std::string line = "allocate " + name(memory.buffer);
    for (const size_t axis : memory.folded_axes) line += ", without axis " + std::to_string(axis);
    if (memory.is_tile) line += ", one tile";
    if (memory.takes_over != kNoBuffer) line += ", in place of " + name(memory.takes_over);
    return line;
  }

  std::string head(const Fill& fill) const { return "fill " + name(fill.buffer); }

  std::string head(const Tasks& tasks) const {
    std::string line = tasks.is_on_host ? "on the host" : "tasks";
    if (tasks.is_fallback) line.insert(0, "or else ");
    if (tasks.condition) line += " (by packs of " + std::to_string(tasks.packing.width) + ")";
    if (tasks.longest_row > 0) line += " (rows in registers)";
    if (tasks.skew) line += " (skewed by " + std::to_string(tasks.skew->reach) + ")";
    if (tasks.tiled) line += " (by tiles)";
    for (const Share& share : tasks.shares) line += " (sharing " + name(share.buffer) + ")";
    return line;
  }

  static std::string head(const Phase& phase) {
    return phase.registers == 1 ? "phase"
                                : "phase (" + std::to_string(phase.registers) + " registers wide)";
  }

  static std::string head(const MatrixProduct&) { return "matrix product"; }
  static std::string head(const Loop&) { return "for"; }
  static std::string head(const Lanes&) { return "lanes"; }
  std::string head(const If& branch) const { return "if " + text(branch.condition); }

  static std::string head(const Interior& interior) {
    return "interior (" + std::to_string(interior.requirements.size()) + " requirements)";
  }

  std::string head(const Sums& sums) const {
    std::string line = "sums";
    for (const Total& total : sums.totals) {
      const std::string own = total_name(total.id);
      line +=
          " {" +
          (total.reduction ? text(total.reduction) + " is " + own : head(total.destination, own)) +
          "}";
    }
    return line;
  }

  const Program& program_;
  Notation notation_;
};

}  // namespace

std::string describe(const Tree& tree) {
  return describe(tree.program) + TreePrinter(tree).print_with_steps(tree.body, kTop, "");
}

}  // namespace torch_ops

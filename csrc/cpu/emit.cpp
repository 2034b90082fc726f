// Writes a kernel's body: its arguments, its tensors, then each statement of its tree.
#include "cpu/emit.h"

#include "cpu/passes.h"
#include "cpu/tasks_writer.h"
#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/lower.h"
#include "loops/products/products.h"
#include "loops/products/spell_product.h"
#include "signature/dtype.h"

namespace torch_ops::cpu {
namespace {

std::string declare_residual(int64_t id, const Glossary& glossary) {
  const Buffer& buffer = glossary.program.buffers[id];
  const std::string& data = glossary.buffers[id];
  return "auto* const " + data + " = residual<" + type_name(buffer.type) + ">(" +
         join({"call", std::to_string(buffer.residual), element_count(buffer.shape, glossary)}) +
         ");\nif (" + data + " == nullptr) return;\n";
}

std::string declare_buffers(const Tree& tree, const Glossary& glossary) {
  const Program& program = tree.program;
  std::string code;
  for (int64_t buffer = 0; buffer < static_cast<int64_t>(program.buffers.size()); ++buffer) {
    const std::optional<size_t> position = tensor_position(program, buffer);
    if (program.buffers[buffer].residual >= 0) code += declare_residual(buffer, glossary);
    if (!position) continue;
    const std::string type = (program.buffers[buffer].role == Role::Input ? "const " : "") +
                             storage_name(stored_dtype(program, tree.variant, buffer));
    code += "[[maybe_unused]] auto* const " + glossary.buffers[buffer] + " = static_cast<" + type +
            "*>(call->tensors[" + std::to_string(*position) + "].data);\n";
  }
  for (const auto& [buffer, entries] : spell_tables(program)) {
    code += "static const " + type_name(program.buffers[buffer].type) + " " +
            glossary.buffers[buffer] + "[] = " + entries + ";\n";
  }
  return code;
}

std::string write_allocation(const Program& program, const Allocate& memory,
                             const Glossary& glossary) {
  const Buffer& buffer = program.buffers[memory.buffer];
  const std::string& data = glossary.buffers[memory.buffer];
  const std::string start = "auto* const " + data + " = ";
  if (memory.takes_over != kNoBuffer) return start + glossary.buffers[memory.takes_over] + ";\n";
  std::string count = element_count(longest_extents(buffer.shape), glossary);
  std::string code;
  if (buffer.slots) {
    code = "const int64_t " + data + "length = slot_length(" + count + ");\n";
    count = "element_count(" + join({spell_extent(buffer.slots, glossary), data + "length"}) + ")";
  }
  return code + start + "allocate<" + element_type(buffer) + ">(call, " + count + ");\nif (" +
         data + " == nullptr) return;\n";
}

std::vector<const Statement*> skewed_tasks(const Block& block, int64_t loop) {
  std::vector<const Statement*> found;
  for (const Statement& statement : block) {
    const auto* tasks = statement.as<Tasks>();
    if (statement.scope == loop && tasks != nullptr && tasks->skew) found.push_back(&statement);
  }
  return found;
}

// No Tasks statement asks for more blocks of memory than this.
size_t most_workspaces(const Block& block) {
  size_t most = 0;
  for (const Statement& statement : block) {
    if (const auto* tasks = statement.as<Tasks>())
      most = std::max(most, scratch_of(statement).size() + 2 * tasks->shares.size());
  }
  return most;
}

std::string write_fill(const Program& program, const Fill& fill, const Glossary& glossary) {
  const Buffer& buffer = program.buffers[fill.buffer];
  const std::string& data = glossary.buffers[fill.buffer];
  const std::string count = element_count(buffer.shape, glossary);
  if (fill.combine == Combine::Max || fill.combine == Combine::Min) {
    const Value start = identity(*program.graph, fill.combine, buffer.type);
    return "fill(" + join({data, count, literal(start)}) + ");\n";
  }
  return "clear(call, " + data + ", " + count + " * sizeof *" + data + ");\n";
}

// A tree with products jumps to `own_loops` where those would be faster, or must hide a NaN.
class TreeWriter {
 public:
  explicit TreeWriter(const Tree& tree)
      : tree_(tree), program_(tree.program), glossary_(tree.program) {}

  std::string write() {
    code_ = "using Real = " + storage_name(tree_.variant.compute) + ";\n" +
            declare_arguments(program_, glossary_.arguments);
    if (tree_.target.has_matrix_product()) {
      code_ += "if (call->multiply == nullptr || !(" + spelled(products_pay(tree_)) +
               ")) goto own_loops;\n";
    }
    code_ += declare_buffers(tree_, glossary_);
    const auto is_in_steps = [](const Statement& statement) { return statement.scope != kTop; };
    if (std::any_of(tree_.body.begin(), tree_.body.end(), is_in_steps)) declare_reusing();
    follow_scopes(
        program_, kTop, tree_.body.begin(), tree_.body.end(),
        [this](const Statement& statement) { write_statement(statement); },
        [this](int64_t loop, const auto& body) { write_loop(loop, body); });
    return code_;
  }

 private:
  std::string spelled(Value value) const { return spell_extent(value, glossary_); }

  void declare_reusing() {
    code_ += "ReusingCall<" + std::to_string(most_workspaces(tree_.body)) + "> reusing(call);\n";
  }

  void write_statement(const Statement& statement) {
    if (const auto* memory = statement.as<Allocate>()) {
      if (spread_loop(program_, program_.buffers[memory->buffer].scope) != kTop) return;
      code_ += write_allocation(program_, *memory, glossary_);
      for (const auto& [scope, view] : views_by_scope(program_, tree_.body)) {
        if (scope == kTop && memory_of(program_, view) == memory->buffer)
          code_ += declare_view(view, glossary_);
      }
    } else if (const auto* fill = statement.as<Fill>()) {
      code_ += write_fill(program_, *fill, glossary_);
    } else if (statement.as<MatrixProduct>()) {
      const bool is_spread = spread_loop(program_, statement.scope) != kTop;
      code_ += "\n" + spell_product(
                          tree_, statement, glossary_, [this](Value v) { return spelled(v); },
                          is_spread ? "return tiles.note_nan();" : "goto own_loops;");
    } else if (statement.scope != kTop) {
      code_ += "\n{\nconst torch_ops_call* const call = reusing.for_next_launch();\n" +
               write_tasks(statement, glossary_, names_) + "}\n";
    } else {
      code_ += "\n" + write_tasks(statement, glossary_, names_);
    }
  }

  void write_loop(int64_t loop, const std::function<void()>& body) {
    if (program_.loops[loop].is_spread) return write_spread_loop(loop, body);
    if (const auto skewed = skewed_tasks(tree_.body, loop); !skewed.empty()) {
      code_ += "\n" + write_skewed_steps(skewed, glossary_, names_);
      return;
    }
    code_ += "\n" + start_steps(loop, tree_.body, glossary_) + "if (must_stop(call)) return;\n";
    body();
    code_ += "}\n";
  }

  // Each thread allocates the loop's temporaries for itself.
  void write_spread_loop(int64_t loop, const std::function<void()>& body) {
    std::string allocations;
    Estimate bytes;
    for (const Statement& statement : tree_.body) {
      const auto* memory = statement.as<Allocate>();
      if (memory == nullptr || !encloses(program_, loop, program_.buffers[memory->buffer].scope))
        continue;
      allocations += write_allocation(program_, *memory, glossary_);
      const torch_ops_dtype dtype = stored_dtype(program_, tree_.variant, memory->buffer);
      bytes.push_back({static_cast<int64_t>(dtype_bytes(dtype)),
                       longest_extents(program_.buffers[memory->buffer].shape)});
    }
    const std::string step = step_name(loop);
    code_ += "\n{\nSpreadTiles tiles(" +
             join({"call", spelled(program_.loops[loop].end),
                   spell_estimate(bytes, [this](Value v) { return spelled(v); })}) +
             ");\ntiles.run([&](const torch_ops_call* call) __attribute__((noinline)) {\n" +
             allocations;
    declare_reusing();
    code_ += "for (int64_t " + step + "; tiles.take(" + step + ") && !must_stop(call);) {\n";
    body();
    code_ += "}\n});\nif (must_stop(call)) return;\nif (tiles.has_nan()) goto own_loops;\n}\n";
  }

  const Tree& tree_;
  const Program& program_;
  const Glossary glossary_;
  Names names_;
  std::string code_;
};

std::string write_body(const Program& program, const Variant& variant) {
  std::string own_loops = TreeWriter(schedule(program, variant, kCpu)).write();
  if (!has_products(program, variant, with_products(kCpu))) return own_loops;
  return "{\n" + TreeWriter(schedule(program, variant, with_products(kCpu))).write() +
         "return;\n}\n\nown_loops: {\n" + own_loops + "}\n";
}

}  // namespace

std::string emit(const Program& program, const Variant& variant) {
  const auto even = with_even_splits(program);
  if (!even) return indented(write_body(program, variant), 1);
  // Each body is a function, since it may have a label.
  const Glossary glossary(even->first);
  return indented("const bool splits_evenly = [call] {\nusing Real [[maybe_unused]] = double;\n" +
                      declare_arguments(even->first, glossary.arguments) + "return " +
                      spell_extent(even->second, glossary) +
                      ";\n}();\nif (splits_evenly) return [call] {\n" +
                      write_body(even->first, variant) + "}();\n\n" + write_body(program, variant),
                  1);
}

}  // namespace torch_ops::cpu

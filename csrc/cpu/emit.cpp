// Writes a kernel's body: its arguments, its tensors, then each statement of its tree.
#include "cpu/emit.h"

#include "cpu/passes.h"
#include "cpu/tasks_writer.h"
#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"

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
  std::string count = element_count(buffer.shape, glossary);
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

}  // namespace

std::string emit(const Program& program, const Variant& variant) {
  const Tree tree = schedule(program, variant);
  const Glossary glossary(tree.program);
  Names names;
  std::string code = "using Real = " + storage_name(variant.compute) + ";\n" +
                     declare_arguments(tree.program, glossary.arguments) +
                     declare_buffers(tree, glossary);
  const auto views = views_by_scope(tree.program, tree.body);
  const auto is_in_steps = [](const Statement& statement) { return statement.scope != kTop; };
  if (std::any_of(tree.body.begin(), tree.body.end(), is_in_steps)) {
    code += "ReusingCall<" + std::to_string(most_workspaces(tree.body)) + "> reusing(call);\n";
  }
  const auto write = [&](const Statement& statement) {
    if (const auto* memory = statement.as<Allocate>()) {
      code += write_allocation(tree.program, *memory, glossary);
      for (const auto& [scope, view] : views) {
        if (scope == kTop && memory_of(tree.program, view) == memory->buffer)
          code += declare_view(view, glossary);
      }
    } else if (const auto* fill = statement.as<Fill>()) {
      code += write_fill(tree.program, *fill, glossary);
    } else if (is_in_steps(statement)) {
      code += "\n{\nconst torch_ops_call* const call = reusing.for_next_launch();\n" +
              write_tasks(statement, glossary, names) + "}\n";
    } else {
      code += "\n" + write_tasks(statement, glossary, names);
    }
  };
  follow_scopes(tree.program, kTop, tree.body.begin(), tree.body.end(), write,
                [&](int64_t loop, const auto& body) {
                  if (const auto skewed = skewed_tasks(tree.body, loop); !skewed.empty()) {
                    code += "\n" + write_skewed_steps(skewed, glossary, names);
                    return;
                  }
                  code += "\n" + start_steps(loop, tree.body, glossary) +
                          "if (must_stop(call)) return;\n";
                  body();
                  code += "}\n";
                });
  return indented(code, 1);
}

}  // namespace torch_ops::cpu

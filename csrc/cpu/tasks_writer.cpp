#include "cpu/tasks_writer.h"

#include "cpu/phase_writer.h"
#include "ir/build.h"
#include "ir/scopes.h"

namespace torch_ops::cpu {
namespace {

std::string declare_views(int64_t loop, const Block& block, const Glossary& glossary) {
  std::string code;
  for (const auto& [scope, view] : views_by_scope(glossary.program, block)) {
    if (scope == loop) code += declare_view(view, glossary);
  }
  return code;
}

class TasksWriter {
 public:
  TasksWriter(const Statement& statement, const Glossary& glossary, Names& names)
      : statement_(statement),
        tasks_(*statement.as<Tasks>()),
        program_(glossary.program),
        glossary_(glossary),
        names_(names) {}

  void write() {
    write_plan();
    for (const Share& share : tasks_.shares) write_share(share);
    const Block& body = statement_.body;
    if (runs_steps(statement_)) {
      chunk_start_ += "uint32_t steps_taken = 0;\n";
      follow_scopes(
          program_, statement_.scope, body.begin(), body.end(),
          [this](const Statement& phase) { write_statement(phase); },
          [&](int64_t loop, const auto& write_body) {
            task_ += start_steps(loop, body, glossary_) +
                     "if (must_stop(call, steps_taken)) return tasks.give_up();\n";
            write_body();
            task_ += "}\n";
          });
    } else {
      for (const Statement& statement : body) write_statement(statement);
    }
  }

  std::string as_launch() const {
    return "{\n" + before_ + prepare_ +
           "const bool succeeded = tasks.run([=, &tasks]([[maybe_unused]] int64_t chunk, int64_t "
           "task, int64_t end) __attribute__((always_inline)) {\n" +
           chunk() + "});\nif (!succeeded) return;\n" + after_ + "}\n";
  }

  // Opens a block, in which `name` is the Sweep.
  std::string as_sweep(const std::string& name) const {
    return "{\n" + before_ + "const auto body = [=, &tasks]([[maybe_unused]] int64_t " +
           step_name(statement_.scope) +
           ", int64_t task, int64_t end) __attribute__((always_inline)) {\n" +
           declare_views(statement_.scope, statement_.body, glossary_) + chunk() +
           "};\nconst Sweep " + name + " = sweep_of(tasks, body);\n";
  }

 private:
  std::string chunk() const {
    return chunk_start_ + "for (Position<" + std::to_string(rows_.size() + 1) +
           "> position(tasks, task); task < end; ++task, position.advance()) {\n" + task_ +
           task_end_ + "}\n";
  }

  void write_statement(const Statement& statement) {
    if (const auto* memory = statement.as<Allocate>()) {
      write_scratch(*memory);
    } else if (const auto* fill = statement.as<Fill>()) {
      const Value start = start_of(fill->buffer, fill->combine);
      task_ += "fill(" + join({scratch_.at(fill->buffer), literal(start)}) + ");\n";
    } else {
      task_ += "{\n" + write_phase(statement_, statement, rows_, glossary_, names_) + "}\n";
    }
  }

  Value start_of(int64_t buffer, Combine combine) const {
    return identity(*program_.graph, combine, program_.buffers[buffer].type);
  }

  std::string spelled(const Estimate& estimate) const {
    return spell_estimate(estimate,
                          [this](Value extent) { return spell_extent(extent, glossary_); });
  }

  void write_plan() {
    std::vector<std::string> extents;
    for (const Value row : statement_.variables) {
      task_ += "[[maybe_unused]] const int64_t " + rows_.emplace_back(names_.numbered("row")) +
               " = position.at[" + std::to_string(extents.size()) + "];\n";
      extents.push_back(spell_extent(row[1], glossary_));
    }
    extents.emplace_back("1");
    const std::string length = tasks_.tiled ? spell_extent(tasks_.tiled[1], glossary_) : "1";
    const std::string longest =
        tasks_.longest_tile == 0 ? "INT64_MAX" : std::to_string(tasks_.longest_tile);
    before_ += "int64_t extents[] = {" + join(extents) + "};\nTasks tasks{call, extents, " +
               std::to_string(extents.size()) + ", " + spelled(tasks_.work) + "};\ntasks.plan(" +
               length + ", " + longest + ");\n";
    if (!tasks_.tiled) return;
    chunk_start_ += "const int64_t block = tasks.block;\n";
    task_ += "const int64_t block_begin = position.at[" + std::to_string(rows_.size()) +
             "] * block;\nconst int64_t block_end = minimum(block_begin + block, " + length +
             ");\n";
  }

  void write_share(const Share& share) {
    const Buffer& buffer = program_.buffers[share.buffer];
    const std::string& data = glossary_.buffers[share.buffer];
    const std::string shared = data + "shared";
    before_ +=
        "Shared<" + element_type(buffer) + ", Merge::k" + combiner_name(share.combine) + "> " +
        shared + "(" +
        join({"tasks", data, element_count(buffer.shape, glossary_), std::to_string(share.owned),
              spelled(share.updates), share.is_counted ? "Counting::kTerms" : "Counting::kTasks",
              share.is_chosen ? "true" : "false"}) +
        ");\n";
    prepare_ += "if (!" + shared + ".prepare(" + literal(start_of(share.buffer, share.combine)) +
                ")) return;\n";
    chunk_start_ += "auto* const " + data + " = " + shared + ".target(chunk);\nint64_t " + data +
                    "counter = 0;\n";
    if (!share.is_counted) task_end_ += shared + ".count(chunk, " + data + "counter, 1);\n";
    after_ += shared + ".merge();\n";
  }

  void write_scratch(const Allocate& memory) {
    const std::string& name = glossary_.buffers[memory.buffer];
    const std::string data = memory.is_tile ? name + "tile" : name;
    const std::string type = type_name(program_.buffers[memory.buffer].type);
    const std::string count = element_count(stored_shape(program_, &tasks_, memory), glossary_);
    scratch_[memory.buffer] = data + ", " + count;
    if (memory.is_tile)
      task_ += "auto* const " + name + " = address(" + data + ", -block_begin);\n";
    if (memory.on_stack > 0) {
      chunk_start_ += type + " " + data + "[" + std::to_string(memory.on_stack) + "];\n";
      return;
    }
    prepare_ += "const int64_t " + data + "stride = padded(" + count + ");\nauto* const " + data +
                "rows = allocate<" + type + ">(call, element_count(tasks.chunks, " + data +
                "stride));\nif (" + data + "rows == nullptr) return;\n";
    chunk_start_ += "auto* const " + data + " = " + data + "rows + chunk * " + data + "stride;\n";
  }

  const Statement& statement_;
  const Tasks& tasks_;
  const Program& program_;
  const Glossary& glossary_;
  Names& names_;
  std::vector<std::string> rows_;
  std::map<int64_t, std::string> scratch_;  // the memory of each, and its number of elements
  // The code, from the outside in and out again.
  std::string before_, prepare_, chunk_start_, task_, task_end_, after_;
};

}  // namespace

std::string spell_extent(Value value, const Glossary& glossary) {
  if (value.is_constant()) return literal(value);
  if (value.kind() == Kind::Step) return step_name(value.integer());
  if (value.operands().empty()) return glossary.arguments.at(value);
  std::vector<std::string> operands;
  for (const Value operand : value.operands()) operands.push_back(spell_extent(operand, glossary));
  const std::string text = value.kind() == Kind::Affine
                               ? spell_sum(value, operands)
                               : spell(value.prim(), value.type(), operands);
  return "(" + text + ")";  // so that it can stand beside any operator
}

std::string declare_view(int64_t view, const Glossary& glossary) {
  const Program& program = glossary.program;
  const std::string& memory = glossary.buffers[memory_of(program, view)];
  const std::string start =
      "[[maybe_unused]] auto* const " + glossary.buffers[view] + " = " + memory;
  if (!program.buffers[view].step) return start + ";\n";
  return start + " + " + spell_extent(slot_of(program, view), glossary) + " * " + memory +
         "length;\n";
}

std::string start_steps(int64_t loop, const Block& block, const Glossary& glossary) {
  const StepLoop& steps = glossary.program.loops[loop];
  return spell_steps(glossary.program, loop, spell_extent(steps.begin, glossary),
                     spell_extent(steps.end, glossary)) +
         "\n" + declare_views(loop, block, glossary);
}

std::string element_type(const Buffer& temporary) {
  return temporary.is_wide ? "double" : type_name(temporary.type);
}

std::string write_tasks(const Statement& tasks, const Glossary& glossary, Names& names) {
  TasksWriter writer(tasks, glossary, names);
  writer.write();
  return writer.as_launch();
}

std::string write_skewed_steps(const std::vector<const Statement*>& body, const Glossary& glossary,
                               Names& names) {
  std::string code;
  std::vector<std::string> sweeps;
  for (const Statement* tasks : body) {
    TasksWriter writer(*tasks, glossary, names);
    writer.write();
    code += writer.as_sweep(sweeps.emplace_back(names.numbered("sweep")));
  }
  const StepLoop& steps = glossary.program.loops[body[0]->scope];
  const Skew& skew = *body[0]->as<Tasks>()->skew;
  const auto spelled = [&](Value extent) { return spell_extent(extent, glossary); };
  code += "const Sweep sweeps[] = {" + join(sweeps) + "};\nconst SkewedSteps skewed{" +
          join({"call", "sweeps", std::to_string(sweeps.size()), spelled(steps.begin),
                spelled(steps.end), steps.is_reversed ? "true" : "false", std::to_string(skew.rows),
                std::to_string(skew.reach),
                "sizeof(Real) * (" + spell_estimate(skew.row_elements, spelled) + ")"}) +
          "};\nif (!skewed.run()) return;\n";
  for (size_t k = 0; k < body.size(); ++k) code += "}\n";
  return code;
}

std::string element_count(const Values& shape, const Glossary& glossary) {
  std::vector<std::string> extents;
  for (const Value extent : shape) extents.push_back(spell_extent(extent, glossary));
  return "element_count(" + join(extents) + ")";
}

}  // namespace torch_ops::cpu

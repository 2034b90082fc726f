#include "cuda/kernel_writer.h"

#include <algorithm>

#include "cuda/launch_writer.h"
#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"

namespace torch_ops::cuda {
namespace {

bool writes_to(const Block& block, int64_t buffer) {
  const std::vector<const Write*> writes = writes_in(block);
  return std::any_of(writes.begin(), writes.end(),
                     [=](const Write* write) { return write->buffer == buffer; });
}

std::string element_type(const Tree& tree, int64_t buffer) {
  return storage_name(stored_dtype(tree.program, tree.variant, buffer));
}

std::string pointer_type(const Tree& tree, const Statement& launch, int64_t buffer) {
  const std::string element = element_type(tree, buffer);
  // A thread that runs steps reads what it wrote, and by other names.
  if (runs_steps(launch) && tree.program.buffers[buffer].role != Role::Input) return element + "*";
  if (!writes_to(launch.body, buffer)) return "const " + element + "* __restrict__";
  // The compiler may move the accesses of a restricted pointer across a barrier.
  const auto accesses = std::count_if(launch.body.begin(), launch.body.end(), [=](auto& phase) {
    const Values loads = loads_in(phase.body);
    return writes_to(phase.body, buffer) ||
           std::any_of(loads.begin(), loads.end(), [=](Value v) { return v.integer() == buffer; });
  });
  return element + (accesses > 1 ? "*" : "* __restrict__");
}

// Without the 1, ptxas spills registers to fit more blocks on a multiprocessor.
std::string definition(const Tree& tree, const std::string& tables, const std::string& threads,
                       const std::string& name, const std::vector<std::string>& parameters,
                       const std::string& body) {
  return indented("using Real = " + storage_name(tree.variant.compute) + ";\n" + tables +
                      "\nextern \"C\" __global__ void __launch_bounds__(" + threads + ", 1) " +
                      name + "(" + join(parameters) + ") {\n" + body + "}\n",
                  0);
}

std::string over_elements(const Tree& tree, const std::string& name,
                          std::vector<std::string> parameters, const std::string& statement) {
  parameters.insert(parameters.begin(), "const Box<1> points");
  return definition(tree, "", "kBlock", name, parameters,
                    "for_each_point(Index(points.count), [&](Index n) { " + statement + " });\n");
}

}  // namespace

WrittenKernel write_kernel(const Tree& tree, const Glossary& glossary, const Statement& launch,
                           const std::string& name) {
  const Program& program = tree.program;
  const Tasks& tasks = *launch.as<Tasks>();
  FunctionWriter code(glossary, launch);
  write_launch(launch, code);

  WrittenKernel kernel{"", {}, {}, {}, code.scale()};
  std::vector<std::string> parameters;
  if (uses_tiles(launch)) parameters.emplace_back("const Tiling tiling");
  const auto add_box = [&](const std::string& box, const Values& variables) {
    parameters.push_back("const Box<" + std::to_string(variables.size()) + "> " + box);
    kernel.boxes.push_back(variables);
  };
  add_box("points", launch.variables);
  for (size_t k = 0; uses_tiles(launch) && k < launch.body.size(); ++k) {
    const Statement& phase = launch.body[k];
    if (has_term_box(phase)) add_box("terms" + std::to_string(k), lanes_of(phase));
  }

  const std::map<int64_t, std::string> entries = spell_tables(program);
  std::string tables;
  for (const int64_t buffer : code.buffers_used()) {
    const Buffer& own = program.buffers[buffer];
    if (entries.count(buffer) != 0) {
      tables += "__device__ const " + element_type(tree, buffer) + " " + glossary.buffers[buffer] +
                "[] = " + entries.at(buffer) + ";\n";
    } else if (!own.is_view() || encloses(program, own.scope, launch.scope)) {
      parameters.push_back(pointer_type(tree, launch, buffer) + " " + glossary.buffers[buffer]);
      kernel.buffers.push_back(buffer);
    }
  }
  for (const auto& [argument, parameter] : code.arguments_used()) {
    parameters.push_back("const " + type_name(argument.type()) + " " + parameter);
    kernel.arguments.push_back(argument);
  }
  for (const Share& share : tasks.shares) {
    parameters.push_back("double* __restrict__ " + wide_name(glossary.buffers[share.buffer]));
  }
  const std::string threads = tasks.longest_row > 0 ? std::to_string(tasks.longest_row) : "kBlock";
  kernel.code = definition(tree, tables, threads, name, parameters, code.text());
  return kernel;
}

std::string write_fill_kernel(const Tree& tree, const Fill& fill, const std::string& name) {
  const Program& program = tree.program;
  const Value start = identity(*program.graph, fill.combine, program.buffers[fill.buffer].type);
  return over_elements(tree, name, {element_type(tree, fill.buffer) + "* p"},
                       "store(p + n, " + literal(start) + ");");
}

std::string write_totals_kernel(const Tree& tree, int64_t buffer, const std::string& name) {
  return over_elements(tree, name, {element_type(tree, buffer) + "* p", "const double* totals"},
                       "store(p + n, p[n] + totals[n]);");
}

}  // namespace torch_ops::cuda

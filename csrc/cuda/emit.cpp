// Writes a kernel for each launch, and the host function that allocates for them and launches them.
#include "cuda/emit.h"

#include <algorithm>

#include "cuda/launch_writer.h"
#include "cuda/passes.h"
#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/products/products.h"
#include "loops/products/spell_product.h"

namespace torch_ops::cuda {
namespace {

bool writes_to(const Block& block, int64_t buffer) {
  const std::vector<const Write*> writes = writes_in(block);
  return std::any_of(writes.begin(), writes.end(),
                     [=](const Write* write) { return write->buffer == buffer; });
}

// The compiler may move the accesses of a restricted pointer across a barrier.
std::string pointer_parameter(const Block& phases, int64_t buffer, const std::string& element) {
  if (!writes_to(phases, buffer)) return "const " + element + "* __restrict__ ";
  const auto accesses = std::count_if(phases.begin(), phases.end(), [=](const Statement& phase) {
    const Values loads = loads_in(phase.body);
    return writes_to(phase.body, buffer) ||
           std::any_of(loads.begin(), loads.end(), [=](Value v) { return v.integer() == buffer; });
  });
  return element + (accesses > 1 ? "* " : "* __restrict__ ");
}

std::vector<Total> totals_of(const Statement& phase) {
  const auto* sums = phase.body[0].as<Sums>();
  return sums == nullptr ? std::vector<Total>() : sums->totals;
}

// No launch asks for more blocks of memory than this.
size_t most_workspaces(const Block& block) {
  size_t most = 0;
  for (const Statement& launch : block) {
    if (const auto* tasks = launch.as<Tasks>())
      most = std::max(most, launch.body.size() + tasks->shares.size());
  }
  return most;
}

class FileWriter {
 public:
  explicit FileWriter(const Tree& tree)
      : tree_(tree),
        program_(tree.program),
        tables_(spell_tables(program_)),
        glossary_(program_),
        host_(glossary_, FunctionWriter::Place::Host) {}

  std::string write() {
    file_ = "using Real = " + storage_name(tree_.variant.compute) + ";\n";
    if (tree_.target.has_matrix_product()) {
      host_.line("if (call->multiply == nullptr || !" + host_(products_pay(tree_)) +
                 ") return own_loops::run(call);");
    }
    declare_buffers();
    const Block& body = tree_.body;
    const auto is_in_steps = [](const Statement& statement) { return statement.scope != kTop; };
    if (std::any_of(body.begin(), body.end(), is_in_steps)) {
      host_.line("ReusingCall<" + std::to_string(most_workspaces(body)) + "> reusing(call);");
    }
    follow_scopes(
        program_, kTop, body.begin(), body.end(),
        [this](const Statement& statement) { write_statement(statement); },
        [&](int64_t loop, const auto& write_body) {
          host_.for_each_step(loop, body, [&] {
            host_.line("if (launch.failed() || must_stop(call)) return;");
            write_body();
          });
          host_.line("launch.use(call);");
        });
    file_ += "\nvoid run(const torch_ops_call* call) {\nLauncher launch(call);\n";
    file_ += declare_arguments(program_, glossary_.arguments);
    file_ += "[[maybe_unused]] const int64_t largest_size = largest(call->sizes, " +
             std::to_string(program_.sizes.size()) + ");\n";
    return indented(file_ + host_.text() + "}\n", 0);
  }

 private:
  void write_statement(const Statement& statement) {
    if (const auto* memory = statement.as<Allocate>()) {
      write_allocation(*memory);
    } else if (const auto* fill = statement.as<Fill>()) {
      write_fill(*fill);
    } else if (statement.as<MatrixProduct>()) {
      const auto spelled = [this](Value value) { return host_(value); };
      host_.line("if (launch.failed()) return;");
      host_.line(spell_product(tree_, statement, glossary_, spelled, ""));
    } else {
      if (statement.scope != kTop) host_.line("launch.use(reusing.for_next_launch());");
      write_launch(statement, std::to_string(launches_++));
    }
  }

  std::string element_type(int64_t buffer) const {
    return storage_name(stored_dtype(program_, tree_.variant, buffer));
  }

  std::string element_count(int64_t buffer) {
    Values extents = longest_extents(program_.buffers[buffer].shape);
    if (const Value slots = program_.buffers[buffer].slots) extents.push_back(slots);
    return "volume(" + join(host_(extents)) + ")";
  }

  std::string box(const Values& variables) {
    std::vector<std::string> extents;
    for (const Value variable : variables) extents.push_back(host_.steps(variable));
    return box_type(variables) + "{" + join(extents) + "}";
  }

  static std::string box_type(const Values& variables) {
    return "Box<" + std::to_string(variables.size()) + ">";
  }

  void declare_buffers() {
    for (int64_t buffer = 0; buffer < static_cast<int64_t>(program_.buffers.size()); ++buffer) {
      const std::optional<size_t> position = tensor_position(program_, buffer);
      if (const int64_t number = program_.buffers[buffer].residual; number >= 0) {
        const std::string& data = glossary_.buffers[buffer];
        host_.line("auto* const " + data + " = residual<" + element_type(buffer) + ">(" +
                   join({"call", std::to_string(number), element_count(buffer)}) + ");");
        host_.line("if (" + data + " == nullptr) return;");
      }
      if (!position) continue;
      host_.line("[[maybe_unused]] auto* const " + glossary_.buffers[buffer] + " = launch.tensor<" +
                 element_type(buffer) + ">(" + std::to_string(*position) + ");");
    }
    for (const auto& [buffer, entries] : tables_) {
      file_ += "__device__ const " + element_type(buffer) + " " + glossary_.buffers[buffer] +
               "[] = " + entries + ";\n";
    }
  }

  // The stream runs launches in order, so a temporary can follow a finished one into its memory.
  void write_allocation(const Allocate& memory) {
    const int64_t buffer = memory.buffer;
    const std::string source =
        memory.takes_over != kNoBuffer
            ? glossary_.buffers[memory.takes_over]
            : "launch.workspace<" + element_type(buffer) + ">(" + element_count(buffer) + ")";
    host_.line("auto* const " + glossary_.buffers[buffer] + " = " + source + ";");
    for (const auto& [scope, view] : views_by_scope(program_, tree_.body)) {
      if (scope == kTop && memory_of(program_, view) == buffer) host_.declare_view(view);
    }
  }

  void write_fill(const Fill& fill) {
    const auto [buffer, combine] = fill;
    const std::string whole = glossary_.buffers[buffer] + ", " + element_count(buffer);
    if (combine == Combine::Add || combine == Combine::Set) {
      host_.line("launch.zero(" + whole + ");");
    } else {
      const Value start = identity(*program_.graph, combine, program_.buffers[buffer].type);
      host_.line("launch.fill(" + whole + ", " + literal(start) + ");");
    }
  }

  // What a kernel takes, and what the host passes.
  struct Interface {
    std::vector<std::string> parameters;
    std::vector<std::string> arguments;
    std::vector<std::string> counts;  // of its boxes' points and its buffers' elements

    void add(const std::string& type, const std::string& name) {
      parameters.push_back(type + name);
      arguments.push_back(name);
    }
  };

  void add_box(const std::string& name, const Values& variables, const std::string& host_name,
               Interface& interface) {
    host_.line("const auto " + host_name + " = " + box(variables) + ";");
    interface.parameters.push_back("const " + box_type(variables) + " " + name);
    interface.arguments.push_back(host_name);
    interface.counts.push_back(host_name + ".count()");
  }

  void add_uses(const Statement& launch, const FunctionWriter& device, Interface& interface) {
    for (const int64_t buffer : device.buffers_used()) {
      const Buffer& own = program_.buffers[buffer];
      const bool is_declared_inside = own.is_view() && !encloses(program_, own.scope, launch.scope);
      if (tables_.count(buffer) != 0 || is_declared_inside) continue;
      // A thread that runs steps reads what it wrote, and by other names.
      const bool may_alias = runs_steps(launch) && own.role != Role::Input;
      interface.add(may_alias ? element_type(buffer) + "* "
                              : pointer_parameter(launch.body, buffer, element_type(buffer)),
                    glossary_.buffers[buffer]);
      const std::string count = element_count(buffer);
      if (std::count(interface.counts.begin(), interface.counts.end(), count) == 0) {
        interface.counts.push_back(count);
      }
    }
    for (const auto& [argument, name] : device.arguments_used()) {
      interface.add("const " + type_name(argument.type()) + " ", name);
    }
  }

  // Returns the code that adds the totals to their buffers after the launch.
  std::string add_wide_totals(const Tasks& tasks, const std::string& number, Interface& interface) {
    std::string merges;
    for (const Share& share : tasks.shares) {
      const std::string& data = glossary_.buffers[share.buffer];
      const std::string totals = wide_name(data) + number;
      const std::string size = element_count(share.buffer);
      const std::string updates =
          spell_estimate(share.updates, [this](Value extent) { return host_(extent); });
      host_.line("auto* const " + totals + " = launch.wide_totals(" + join({size, updates}) + ");");
      interface.parameters.push_back("double* __restrict__ " + wide_name(data));
      interface.arguments.push_back(totals);
      merges += "\nlaunch.add_totals(" + join({data, totals, size}) + ");";
    }
    return merges;
  }

  bool adds_reals_atomically(const Statement& launch) const {
    const std::vector<const Write*> writes = writes_in(launch.body);
    return std::any_of(writes.begin(), writes.end(), [this](const Write* write) {
      return write->mode == Write::Mode::Merge &&
             program_.buffers[write->buffer].type == Type::Real;
    });
  }

  void write_launch(const Statement& launch, const std::string& number) {
    const Tasks& tasks = *launch.as<Tasks>();
    Interface interface;
    host_.line("");
    if (uses_teams(launch)) interface.parameters.emplace_back("const Tiling tiling");
    add_box("points", launch.variables, "points" + number, interface);
    const std::string guessed_terms = "guess_terms(largest_size, " + interface.counts[0] + ")";
    std::vector<std::string> phases;
    for (const Statement& phase : launch.body) {
      const std::string terms = "terms" + std::to_string(phases.size());
      const bool has_box = uses_teams(launch) && has_term_box(phase);
      if (has_box) add_box(terms, lanes_of(phase), terms + "_" + number, interface);
      phases.push_back("{" + (has_box ? interface.counts.back() : guessed_terms) + ", " +
                       std::to_string(totals_of(phase).size()) + "}");
    }
    if (adds_reals_atomically(launch)) host_.line("launch.allow_any_order(points" + number + ");");

    FunctionWriter device(glossary_, FunctionWriter::Place::Device, &host_);
    write_kernel(launch, device);
    add_uses(launch, device, interface);
    const std::string merges = add_wide_totals(tasks, number, interface);
    const std::string kernel = "kernel" + number;
    // Without the 1, ptxas spills registers to fit more blocks on a multiprocessor.
    file_ += "\ntemplate <class Index>\n__global__ void __launch_bounds__(kBlock, 1) " + kernel +
             "(" + join(interface.parameters) + ") {\n" + device.text() + "}\n";
    host_.line("const auto chosen" + number + " = is_narrow(" + std::to_string(device.scale()) +
               ", largest_size, {" + join(interface.counts) + "}) ? &" + kernel + "<int32_t> : &" +
               kernel + "<int64_t>;");

    std::string call = "launch.over_points(chosen" + number;
    if (uses_teams(launch)) {
      const std::vector<Total> totals = totals_of(launch.body[0]);
      call = !totals.empty() && totals[0].order >= Order::Sequential
                 ? "launch.over_tiles_in_fixed_order(chosen" + number + ", " + phases[0]
                 : "launch.over_tiles(chosen" + number + ", {" + join(phases) + "}";
      call += std::string(", ") + (tasks.lanes_are_adjacent ? "Fastest::Terms" : "Fastest::Points");
    }
    call += ", " + join(interface.arguments) + ");" + merges;
    tasks.is_on_host ? check_on_host(launch, "points" + number, call) : host_.line(call);
  }

  // What the host has no time to check is left to `device_call`.
  void check_on_host(const Statement& launch, const std::string& points,
                     const std::string& device_call) {
    std::vector<std::string> inputs;
    for (const Value node : topological(values_in({launch}))) {
      if (glossary_.arguments.count(node) != 0) inputs.push_back(glossary_.arguments.at(node));
    }
    FunctionWriter check(glossary_, FunctionWriter::Place::HostCheck);
    check.line("static thread_local HostCheck<" + std::to_string(inputs.size()) + "> check;");
    check.line("const auto& points = " + points + ";");
    write_host_check(launch, check);
    inputs.insert(inputs.begin(), {"launch", "points.count()", "at_point"});
    check.line("if (!check.run(" + join(inputs) + ")) " + device_call);
    host_.line("{\n" + check.text() + "}");
  }

  const Tree& tree_;
  const Program& program_;
  const std::map<int64_t, std::string> tables_;
  const Glossary glossary_;
  FunctionWriter host_;
  std::string file_;
  int launches_ = 0;
};

}  // namespace

std::string emit(const Program& program, const Variant& variant) {
  std::string own_loops = FileWriter(schedule(program, variant, kGpu)).write();
  if (!has_products(program, variant, with_products(kGpu))) return own_loops;
  return "namespace own_loops {\n\n" + own_loops + "\n}  // namespace own_loops\n\n" +
         FileWriter(schedule(program, variant, with_products(kGpu))).write();
}

}  // namespace torch_ops::cuda

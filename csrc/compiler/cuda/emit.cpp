// Writes a kernel for each launch, and the host function that allocates for them and launches them.
#include "compiler/cuda/emit.h"

#include <algorithm>
#include <utility>

#include "compiler/cuda/launch_writer.h"
#include "compiler/ir/build.h"
#include "compiler/schedule/access.h"
#include "compiler/schedule/lower.h"

namespace torch_ops::cuda {
namespace {

// The length assumed of a loop whose bounds only the device knows.
constexpr int kGuessedTerms = 1024;

const Store* first_store(const Launch& launch, int64_t buffer) {
  for (const PlannedStore& planned : launch.stores) {
    if (planned.store.buffer == buffer) return &planned.store;
  }
  return nullptr;
}

std::string spell_table(std::vector<const Store*> entries) {
  std::sort(entries.begin(), entries.end(), [](const Store* a, const Store* b) {
    return plane_of(a->indices) < plane_of(b->indices);
  });
  std::string text;
  for (const Store* entry : entries) text += (text.empty() ? "{" : ", ") + literal(entry->value);
  return text + "}";
}

bool adds_reals_atomically(const Launch& launch) {
  return std::any_of(launch.stores.begin(), launch.stores.end(), [](const PlannedStore& planned) {
    return planned.write == Write::Atomic && planned.store.value.type() == Type::Real;
  });
}

class FileWriter {
 public:
  FileWriter(const Program& program, const Variant& variant)
      : program_(program),
        variant_(variant),
        launches_(plan_launches(program)),
        glossary_(program),
        host_(glossary_, "for_each_step", "bound") {}

  std::string write() {
    file_ = "using Real = " + storage_name(variant_.compute) + ";\n";
    find_last_uses();
    declare_buffers();
    for (size_t position = 0; position < launches_.size(); ++position) {
      prepare_buffers(position);
      write_launch(position);
    }
    file_ += "\nvoid run(const torch_ops_call* call) {\nLauncher launch(call);\n";
    for (const auto& [argument, name] : glossary_.arguments) {
      file_ += "[[maybe_unused]] const " + type_name(argument.type()) + " " + name + " = " +
               spell_argument(argument) + ";\n";
    }
    return indented(file_ + host_.text() + "}\n", 0);
  }

 private:
  std::string element_type(int64_t buffer) const {
    return storage_name(stored_dtype(program_, variant_, buffer));
  }

  std::string element_count(int64_t buffer) {
    return "volume(" + join(host_(program_.buffers[buffer].shape)) + ")";
  }

  std::string box(const Values& variables) {
    std::vector<std::string> extents;
    for (const Value variable : variables) extents.push_back(host_.steps(variable));
    return box_type(variables) + "{" + join(extents) + "}";
  }

  static std::string box_type(const Values& variables) {
    return "Box<" + std::to_string(variables.size()) + ">";
  }

  void find_last_uses() {
    for (size_t position = 0; position < launches_.size(); ++position) {
      for (const PlannedStore& planned : launches_[position].stores) {
        last_use_[planned.store.buffer] = position;
        for (const Value load : loads_of(planned.store)) last_use_[load.integer()] = position;
      }
    }
  }

  void declare_buffers() {
    const auto stores = stores_by_buffer(program_);
    for (int64_t buffer = 0; buffer < static_cast<int64_t>(stores.size()); ++buffer) {
      if (const std::optional<size_t> position = tensor_position(program_, buffer)) {
        host_.line("[[maybe_unused]] auto* const " + glossary_.buffers[buffer] +
                   " = launch.tensor<" + element_type(buffer) + ">(" + std::to_string(*position) +
                   ");");
        placed_.insert(buffer);
      }
      if (is_table(program_, buffer, stores[buffer])) {
        tables_.insert(buffer);
        file_ += "__device__ const " + element_type(buffer) + " " + glossary_.buffers[buffer] +
                 "[] = " + spell_table(stores[buffer]) + ";\n";
      } else if (stores[buffer].empty() && program_.buffers[buffer].role != Role::Input) {
        place(buffer, 0);
        fill(buffer, Combine::Add);
      }
    }
  }

  // The stream runs launches in order, so a temporary can follow a finished one into its memory.
  void place(int64_t buffer, size_t position) {
    if (!placed_.insert(buffer).second) return;
    const Buffer& wanted = program_.buffers[buffer];
    std::vector<int64_t>& tenants = tenants_[{wanted.type, wanted.shape}];
    const auto finished = std::find_if(tenants.begin(), tenants.end(),
                                       [&](int64_t other) { return last_use_[other] < position; });
    std::string memory;
    if (finished == tenants.end()) {
      memory = "launch.workspace<" + element_type(buffer) + ">(" + element_count(buffer) + ")";
      tenants.push_back(buffer);
    } else {
      memory = glossary_.buffers[std::exchange(*finished, buffer)];
    }
    host_.line("auto* const " + glossary_.buffers[buffer] + " = " + memory + ";");
  }

  void fill(int64_t buffer, Combine combine) {
    const std::string whole = glossary_.buffers[buffer] + ", " + element_count(buffer);
    if (combine == Combine::Add || combine == Combine::Set) {
      host_.line("launch.zero(" + whole + ");");
    } else {
      const Value start = identity(*program_.graph, combine, program_.buffers[buffer].type);
      host_.line("launch.fill(" + whole + ", " + literal(start) + ");");
    }
  }

  void prepare_buffers(size_t position) {
    const Launch& launch = launches_[position];
    host_.line("");
    for (const PlannedStore& planned : launch.stores) {
      if (!planned.store.is_check()) place(planned.store.buffer, position);
    }
    for (const int64_t buffer : launch.filled) fill(buffer, first_store(launch, buffer)->combine);
  }

  void write_launch(size_t position) {
    const Launch& launch = launches_[position];
    const std::string kernel = "kernel" + std::to_string(position);
    std::vector<std::string> parameters = {"const " + box_type(launch.points) + " points"};
    std::vector<std::string> arguments = {box(launch.points)};
    if (has_term_box(launch)) {
      parameters.push_back("const " + box_type(launch.spread) + " terms");
      arguments.push_back(box(launch.spread));
    }
    if (adds_reals_atomically(launch)) host_.line("launch.allow_any_order(" + arguments[0] + ");");
    const std::string start = start_of_call(launch, kernel);
    if (!launch.spread.empty()) parameters.insert(parameters.begin(), "const Tiling tiling");

    FunctionWriter device(glossary_, "for_each_step", "v");
    write_kernel(program_, launch, device);
    for (const int64_t buffer : device.buffers_used()) {
      if (tables_.count(buffer) != 0) continue;
      arguments.push_back(glossary_.buffers[buffer]);
      parameters.push_back((first_store(launch, buffer) != nullptr ? "" : "const ") +
                           element_type(buffer) + "* __restrict__ " + arguments.back());
    }
    for (const Value argument : device.arguments_used()) {
      arguments.push_back(glossary_.arguments.at(argument));
      parameters.push_back("const " + type_name(argument.type()) + " " + arguments.back());
    }
    file_ += "\n__global__ void __launch_bounds__(kBlock) " + kernel + "(" + join(parameters) +
             ") {\n" + device.text() + "}\n";

    const std::string call = start + join(arguments) + ");";
    launch.checks_on_host ? check_on_host(launch, call) : host_.line(call);
  }

  std::string start_of_call(const Launch& launch, const std::string& kernel) {
    if (launch.spread.empty()) {
      return "launch.over_points<" + std::to_string(launch.unroll) + ">(" + kernel + ", ";
    }
    const std::string terms =
        has_term_box(launch) ? box(launch.spread) + ".count()" : std::to_string(kGuessedTerms);
    return "launch.over_tiles(" +
           join({kernel, terms, launch.terms_fastest ? "Fastest::Terms" : "Fastest::Points",
                 std::to_string(launch.reduces ? launch.stores.size() : 0), ""});
  }

  // What the host has no time to check is left to `device_call`.
  void check_on_host(const Launch& launch, const std::string& device_call) {
    std::vector<std::string> inputs;
    for (const Value node : topological(roots_of(launch))) {
      if (glossary_.arguments.count(node) != 0) inputs.push_back(glossary_.arguments.at(node));
    }
    FunctionWriter check(glossary_, "check.for_each_step", "v");
    check.line("static thread_local HostCheck<" + std::to_string(inputs.size()) + "> check;");
    check.line("const auto points = " + box(launch.points) + ";");
    write_host_check(program_, launch, check);
    inputs.insert(inputs.begin(), {"launch", "points.count()", "at_point"});
    check.line("if (!check.run(" + join(inputs) + ")) " + device_call);
    host_.line("{\n" + check.text() + "}");
  }

  const Program& program_;
  const Variant& variant_;
  const std::vector<Launch> launches_;
  const Glossary glossary_;
  FunctionWriter host_;
  std::map<int64_t, size_t> last_use_;
  std::set<int64_t> placed_;
  std::set<int64_t> tables_;
  std::map<std::pair<Type, Values>, std::vector<int64_t>> tenants_;  // of each piece of workspace
  std::string file_;
};

}  // namespace

std::string emit(const Program& program, const Variant& variant) {
  Program lowered = lower(program, variant);
  square_triangles(lowered);
  return FileWriter(lowered, variant).write();
}

}  // namespace torch_ops::cuda

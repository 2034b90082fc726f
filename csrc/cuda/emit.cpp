// Writes a kernel for each launch, and the host function that allocates for them and launches them.
#include "cuda/emit.h"

#include <algorithm>
#include <utility>

#include "cuda/launch_writer.h"
#include "ir/build.h"
#include "loops/access.h"
#include "loops/long_sums.h"
#include "loops/lower.h"

namespace torch_ops::cuda {
namespace {

const Store* first_store(const Phase& phase, int64_t buffer) {
  for (const PlannedStore& planned : phase.stores) {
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

bool adds_reals_atomically(const Phase& phase) {
  return std::any_of(phase.stores.begin(), phase.stores.end(), [](const PlannedStore& planned) {
    return planned.write == Write::Atomic && planned.store.value.type() == Type::Real;
  });
}

// The compiler may move the accesses of a restricted pointer across a barrier.
std::string pointer_parameter(const Launch& launch, int64_t buffer, const std::string& element) {
  const bool is_stored = std::any_of(launch.begin(), launch.end(),
                                     [=](const Phase& phase) { return phase.stores_to(buffer); });
  const auto accesses = std::count_if(launch.begin(), launch.end(), [=](const Phase& phase) {
    if (!is_stored || phase.stores_to(buffer)) return is_stored;
    const Values loads = phase.loads();
    return std::any_of(loads.begin(), loads.end(), [=](Value v) { return v.integer() == buffer; });
  });
  return (is_stored ? "" : "const ") + element + (accesses > 1 ? "* " : "* __restrict__ ");
}

class FileWriter {
 public:
  FileWriter(Program& program, const Variant& variant)
      : program_(program),
        variant_(variant),
        launches_(plan_launches(program, variant)),
        glossary_(program),
        host_(glossary_, FunctionWriter::Place::Host) {}

  std::string write() {
    file_ = "using Real = " + storage_name(variant_.compute) + ";\n";
    find_last_uses();
    declare_buffers();
    for (size_t position = 0; position < launches_.size(); ++position) {
      prepare_buffers(position);
      write_launch(position);
    }
    file_ += "\nvoid run(const torch_ops_call* call) {\nLauncher launch(call);\n";
    file_ += declare_arguments(program_, glossary_.arguments);
    file_ += "[[maybe_unused]] const int64_t largest_size = largest(call->sizes, " +
             std::to_string(program_.sizes.size()) + ");\n";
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
      for (const Phase& phase : launches_[position]) {
        for (const PlannedStore& planned : phase.stores) last_use_[planned.store.buffer] = position;
        for (const Value load : phase.loads()) last_use_[load.integer()] = position;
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
    host_.line("");
    for (const Phase& phase : launches_[position]) {
      for (const PlannedStore& planned : phase.stores) {
        if (!planned.store.is_check()) place(planned.store.buffer, position);
      }
      for (const int64_t buffer : phase.filled) fill(buffer, first_store(phase, buffer)->combine);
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

  void add_uses(const Launch& launch, const FunctionWriter& device, Interface& interface) {
    for (const int64_t buffer : device.buffers_used()) {
      if (tables_.count(buffer) != 0) continue;
      interface.add(pointer_parameter(launch, buffer, element_type(buffer)),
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
  std::string add_wide_totals(const Launch& launch, const std::string& number,
                              Interface& interface) {
    std::map<int64_t, std::vector<std::string>> updates;
    for (const Phase& phase : launch) {
      Values loops = phase.points;
      if (!phase.reduces) {
        loops.insert(loops.end(), phase.spread.begin(), phase.spread.end());
        loops.insert(loops.end(), phase.serial.begin(), phase.serial.end());
      }
      for (const PlannedStore& planned : phase.stores) {
        if (!planned.may_widen) continue;
        updates[planned.store.buffer].push_back(
            spell_point_count(program_, loops, [this](Value extent) { return host_(extent); }));
      }
    }
    std::string merges;
    for (const auto& [buffer, counts] : updates) {
      const std::string totals = glossary_.wide(buffer) + number;
      const std::string size = element_count(buffer);
      host_.line("auto* const " + totals + " = launch.wide_totals(" +
                 join({size, join(counts, " + ")}) + ");");
      interface.parameters.push_back("double* __restrict__ " + glossary_.wide(buffer));
      interface.arguments.push_back(totals);
      merges += "\nlaunch.add_totals(" + join({glossary_.buffers[buffer], totals, size}) + ");";
    }
    return merges;
  }

  void write_launch(size_t position) {
    const Launch& launch = launches_[position];
    const std::string number = std::to_string(position);
    Interface interface;
    if (uses_teams(launch)) interface.parameters.emplace_back("const Tiling tiling");
    add_box("points", launch[0].points, "points" + number, interface);
    const std::string guessed_terms = "guess_terms(largest_size, " + interface.counts[0] + ")";
    std::vector<std::string> phases;
    for (const Phase& phase : launch) {
      const std::string terms = "terms" + std::to_string(phases.size());
      const bool has_box = uses_teams(launch) && phase.has_term_box();
      if (has_box) add_box(terms, phase.spread, terms + "_" + number, interface);
      phases.push_back("{" + (has_box ? interface.counts.back() : guessed_terms) + ", " +
                       std::to_string(phase.reduces ? phase.stores.size() : 0) + "}");
    }
    if (std::any_of(launch.begin(), launch.end(), adds_reals_atomically)) {
      host_.line("launch.allow_any_order(points" + number + ");");
    }

    FunctionWriter device(glossary_, FunctionWriter::Place::Device, &host_);
    write_kernel(program_, launch, device);
    add_uses(launch, device, interface);
    const std::string merges = add_wide_totals(launch, number, interface);
    const std::string kernel = "kernel" + number;
    // Without the 1, ptxas spills registers to fit more blocks on a multiprocessor.
    file_ += "\ntemplate <class Index>\n__global__ void __launch_bounds__(kBlock, 1) " + kernel +
             "(" + join(interface.parameters) + ") {\n" + device.text() + "}\n";
    host_.line("const auto chosen" + number + " = is_narrow(" + std::to_string(device.scale()) +
               ", largest_size, {" + join(interface.counts) + "}) ? &" + kernel + "<int32_t> : &" +
               kernel + "<int64_t>;");

    std::string call = "launch.over_points(chosen" + number;
    if (uses_teams(launch)) {
      call = launch[0].has_fixed_order()
                 ? "launch.over_tiles_in_fixed_order(chosen" + number + ", " + phases[0]
                 : "launch.over_tiles(chosen" + number + ", {" + join(phases) + "}";
      call += std::string(", ") + (launch[0].terms_fastest ? "Fastest::Terms" : "Fastest::Points");
    }
    call += ", " + join(interface.arguments) + ");" + merges;
    launch[0].checks_on_host ? check_on_host(launch[0], "points" + number, call) : host_.line(call);
  }

  // What the host has no time to check is left to `device_call`.
  void check_on_host(const Phase& phase, const std::string& points,
                     const std::string& device_call) {
    std::vector<std::string> inputs;
    for (const Value node : topological(phase.roots())) {
      if (glossary_.arguments.count(node) != 0) inputs.push_back(glossary_.arguments.at(node));
    }
    FunctionWriter check(glossary_, FunctionWriter::Place::HostCheck);
    check.line("static thread_local HostCheck<" + std::to_string(inputs.size()) + "> check;");
    check.line("const auto& points = " + points + ";");
    write_host_check(program_, phase, check);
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
  Program lowered = lower(program, variant, Target::Cuda);
  return FileWriter(lowered, variant).write();
}

}  // namespace torch_ops::cuda

// Writes a kernel's body: its arguments, its buffers, then each region in turn.
#include "cpu/emit.h"

#include <algorithm>

#include "cpu/region_writer.h"
#include "loops/access.h"
#include "loops/lower.h"

namespace torch_ops {
namespace {

class KernelWriter {
 public:
  explicit KernelWriter(const Plan& plan) : plan_(plan), program_(plan.program) {
    for (size_t position = 0; position < plan.regions.size(); ++position) {
      for (const Nest& nest : plan.regions[position].nests) {
        for (const Store& store : nest.stores) {
          if (!store.is_check()) first_store_.try_emplace(store.buffer, position);
          if (!store.is_check()) last_use_[store.buffer] = position;
          for (const Value load : loads_of(store)) last_use_[load.integer()] = position;
        }
      }
    }
  }

  std::string write() {
    code_ = "using Real = " + storage_name(plan_.variant.compute) + ";\n";
    name_arguments();
    code_ += declare_arguments(program_, identifiers_.arguments);
    declare_buffers();
    for (size_t position = 0; position < plan_.regions.size(); ++position) {
      const Region& region = plan_.regions[position];
      code_ += "\n";
      for (const auto& [buffer, first] : first_store_) {
        if (first == position && is_temporary(buffer) && region.scratch.count(buffer) == 0) {
          allocate(buffer, position);
        }
      }
      code_ += write_region(plan_, region, identifiers_);
    }
    return indented(code_, 1);
  }

 private:
  bool is_temporary(int64_t buffer) const {
    return program_.buffers[buffer].role == Role::Temporary;
  }

  void name_arguments() {
    const auto name = [this](Value argument, const std::string& wanted) {
      identifiers_.arguments[argument] = identifiers_.names.after(wanted);
    };
    Graph& graph = *program_.graph;
    int64_t index = 0;
    for (const std::string& size : program_.sizes) name(graph.size(index++), size);
    index = 0;
    for (const Attribute& attribute : program_.attributes) {
      name(graph.attribute(index++, attribute.type), attribute.name);
    }
  }

  void declare_buffers() {
    const auto tables = stores_by_buffer(program_);
    for (const Buffer& buffer : program_.buffers) {
      identifiers_.buffers.push_back(identifiers_.names.after(buffer.name));
    }
    for (int64_t buffer = 0; buffer < static_cast<int64_t>(tables.size()); ++buffer) {
      const bool is_input = program_.buffers[buffer].role == Role::Input;
      if (!tables[buffer].empty()) {
        declare_table(buffer, tables[buffer]);
        continue;
      }
      if (const std::optional<size_t> position = tensor_position(program_, buffer)) {
        const std::string type = (is_input ? "const " : "") +
                                 storage_name(stored_dtype(program_, plan_.variant, buffer));
        code_ += "[[maybe_unused]] auto* const " + identifiers_.buffers[buffer] +
                 " = static_cast<" + type + "*>(call->tensors[" + std::to_string(*position) +
                 "].data);\n";
      }
      if (!is_input && first_store_.count(buffer) == 0) {
        if (is_temporary(buffer)) allocate(buffer, 0);
        code_ += write_clear(program_, buffer, Combine::Add, identifiers_);
      }
    }
  }

  void declare_table(int64_t buffer, const std::vector<const Store*>& stores) {
    std::map<Plane, Value> entries;
    for (const Store* store : stores) entries[plane_of(store->indices)] = store->value;
    std::vector<std::string> literals;
    literals.reserve(entries.size());
    for (const auto& entry : entries) literals.push_back(literal(entry.second));
    code_ += "static const " + type_name(program_.buffers[buffer].type) + " " +
             identifiers_.buffers[buffer] + "[] = {" + join(literals) + "};\n";
  }

  // Takes over the memory of a temporary like it that is no longer needed, if there is one.
  void allocate(int64_t buffer, size_t position) {
    const Buffer& wanted = program_.buffers[buffer];
    const std::string& data = identifiers_.buffers[buffer];
    const auto spare = std::find_if(allocated_.begin(), allocated_.end(), [&](int64_t other) {
      return last_use_[other] < position && program_.buffers[other].type == wanted.type &&
             program_.buffers[other].shape == wanted.shape;
    });
    if (spare != allocated_.end()) {
      code_ += "auto* const " + data + " = " + identifiers_.buffers[*spare] + ";\n";
      *spare = buffer;
      return;
    }
    code_ += "auto* const " + data + " = allocate<" + type_name(wanted.type) + ">(call, " +
             element_count(wanted, identifiers_) + ");\nif (" + data + " == nullptr) return;\n";
    allocated_.push_back(buffer);
  }

  const Plan& plan_;
  const Program& program_;
  Identifiers identifiers_;
  std::map<int64_t, size_t> first_store_;  // the positions of regions
  std::map<int64_t, size_t> last_use_;
  std::vector<int64_t> allocated_;
  std::string code_;
};

}  // namespace

std::string emit_cpu(const Program& program, const Variant& variant) {
  return KernelWriter(plan_loops(lower(program, variant, Target::Cpu), variant)).write();
}

}  // namespace torch_ops

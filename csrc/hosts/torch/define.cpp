#include "hosts/torch/define.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <stdexcept>

#include "hosts/torch/dispatch.h"
#include "hosts/torch/schema.h"

namespace torch_ops {
namespace {

// Each schema that a name has had is registered under a suffix that hashes it, and the first also
// under the name itself. So a graph exported after a redefinition opens in a fresh process.
struct Versions {
  std::string first_schema;
  std::vector<Operator*> current;
};

GrowingMap<Operator> operators;
std::mutex defining;

Operator& operator_named(const std::string& registered_name, const Function& function,
                         const std::string& schema) {
  if (Operator* known = operators.find(registered_name); known && known->handle) return *known;
  if (c10::Dispatcher::singleton().findSchema({registered_name, ""})) {
    throw std::invalid_argument(registered_name +
                                " is an operator of some other extension; choose another name");
  }
  Operator& op =
      operators.find_or_add(registered_name, [&] { return Operator{function.name(), {}}; });
  try {
    register_operator(op, registered_name, schema, function.mutates());
  } catch (const std::exception& error) {
    throw std::invalid_argument("PyTorch refuses the operator " + function.name() + schema +
                                "; rename it or its parameters.\n" + error.what());
  }
  return op;
}

}  // namespace

std::string name_with_float_tensors(const Definition& definition) {
  const Signature& signature = definition.signature();
  const auto is_float = [](const Parameter& other) { return other.type == ParameterType::Float; };
  if (!signature.has_shapes() ||
      std::none_of(signature.attributes.begin(), signature.attributes.end(), is_float)) {
    return "";
  }
  return definition.name() + "_" + digest("float tensors" + schema_of(signature)).substr(24);
}

std::string define(const Definition::Pointer& definition) {
  static auto& all_versions = *new std::map<std::string, Versions>;
  const Function& function = Function::of(definition);
  const std::string schema = schema_of(definition->signature());
  const std::string suffixed = definition->name() + "_" + digest(schema).substr(24);

  const std::lock_guard lock(defining);
  Versions& versions = all_versions[definition->name()];
  const bool is_first = versions.first_schema.empty() || versions.first_schema == schema;
  std::vector<Operator*> current;
  if (is_first) current.push_back(&operator_named(definition->name(), function, schema));
  current.push_back(&operator_named(suffixed, function, schema));
  if (const std::string twin = name_with_float_tensors(*definition); !twin.empty()) {
    current.push_back(
        &operator_named(twin, function, schema_with_float_tensors(definition->signature())));
  }
  if (is_first) versions.first_schema = schema;

  for (Operator* op : current) op->current.store(&function);
  for (Operator* op : versions.current) {
    if (std::count(current.begin(), current.end(), op) == 0) op->current.store(nullptr);
  }
  versions.current = current;
  function.make_current();
  return is_first ? definition->name() : suffixed;
}

void define_serialized(const std::string& text) {
  const Definition::Pointer stored = Definition::deserialize(text);
  // Python's own definition also has the rules that are written in Python.
  const Function* current = Function::current(stored->name());
  if (current != nullptr && current->definition()->has_hash_in_any_format(stored->hash())) return;
  define(stored);
}

const Operator& find_operator(const std::string& name) {
  const Operator* op = operators.find(name);
  if (op == nullptr || !op->handle) throw std::invalid_argument(name + " is not defined");
  return *op;
}

}  // namespace torch_ops

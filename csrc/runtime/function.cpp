#include "runtime/function.h"

#include <algorithm>
#include <sstream>
#include <stdexcept>

namespace torch_ops {
namespace {

GrowingMap<Function> functions_by_hash_and_file;
GrowingMap<const Function*> functions_by_key;

std::atomic<const Function*>& current_function(const std::string& name) {
  static GrowingMap<std::atomic<const Function*>> functions;
  return functions.find_or_add(name, [] { return std::atomic<const Function*>(nullptr); });
}

std::vector<std::string> listed_parameters(const std::string& rule) {
  std::istringstream list(rule.substr(0, rule.rfind(')')).substr(rule.find('(') + 1));
  std::vector<std::string> names;
  for (std::string name; std::getline(list, name, ',');) names.push_back(name);
  return names;
}

bool can_pass(ParameterType given, ParameterType taken) {
  using Type = ParameterType;
  const bool is_single = taken == Type::Tensor || taken == Type::OptionalTensor;
  if (given == Type::Tensor || given == Type::OptionalTensor) return is_single;
  const bool is_number = given == Type::Float || given == Type::Int || given == Type::Bool;
  return given == taken || (is_number && is_single) || (given == Type::Int && taken == Type::Float);
}

ParameterType given_type(const Signature& forward, const BackwardArgument& argument) {
  const size_t index = argument.index;
  if (argument.kind == BackwardArgument::Kind::Parameter) return forward.parameters()[index].type;
  const bool is_list = index < forward.outputs.size() && forward.outputs[index].list;
  return is_list ? ParameterType::TensorList : ParameterType::Tensor;
}

Rule make_rule(const Definition& forward, const Function* backward) {
  Rule rule;
  rule.function = backward;
  if (forward.backward().kind == BackwardRule::Kind::None) {
    rule.problem = "it has no backward; give it one with register_backward";
  } else if (forward.backward().kind == BackwardRule::Kind::Operator && backward == nullptr) {
    rule.problem = "its backward, " + forward.backward().name + ", is not defined; load it first";
  } else {
    try {
      rule.arguments = match_rule(forward, backward ? backward->definition().get() : nullptr);
    } catch (const std::invalid_argument& error) {
      rule.problem = error.what();
    }
  }
  return rule;
}

}  // namespace

bool Rule::takes(BackwardArgument::Kind kind, size_t index) const {
  return std::any_of(arguments.begin(), arguments.end(), [&](const BackwardArgument& argument) {
    return argument.kind == kind && static_cast<size_t>(argument.index) == index;
  });
}

std::vector<BackwardArgument> match_rule(const Definition& forward, const Definition* backward) {
  if (backward == nullptr) {
    return match_backward(forward.signature(), listed_parameters(forward.backward().name));
  }
  const std::vector<Parameter>& parameters = backward->signature().parameters();
  std::vector<std::string> names;
  for (const Parameter& parameter : parameters) names.push_back(parameter.name);
  std::vector<BackwardArgument> arguments = match_backward(forward.signature(), names);
  for (size_t k = 0; k < parameters.size(); ++k) {
    if (can_pass(given_type(forward.signature(), arguments[k]), parameters[k].type)) continue;
    throw std::invalid_argument("the backward's parameter '" + names[k] +
                                "' cannot take what the forward has by that name; annotate the "
                                "two alike");
  }
  return arguments;
}

Function::Function(Definition::Pointer definition)
    : definition_(std::move(definition)),
      routine_(definition_->routine()),
      key_(definition_->name() + "@" + definition_->hash()),
      input_count_(signature().inputs.size()) {
  for (const auto* tensors : {&signature().inputs, &signature().outputs}) {
    for (const TensorSpec& spec : *tensors) {
      specs_.push_back(&spec);
      mutates_ |= spec.mutated;
      has_saved_outputs_ |= spec.saved;
      has_lists_ |= spec.list;
    }
  }
  if (definition_->backward().kind == BackwardRule::Kind::Operator) {
    backward_ = &current_function(definition_->backward().name);
  }
}

// The key ends in the derivative's own hash, so that a stored graph is refused, and not misread, by
// a release that derives differently.
Function::Function(const Function& parent, const Routine& routine)
    : definition_(parent.definition_),
      routine_(&routine),
      key_(definition_->name() + "@" + definition_->hash() + routine.path() + "#" +
           routine.hash().substr(0, 8)),
      input_count_(routine.input_count()) {
  for (const size_t operand : routine.parent_operands()) specs_.push_back(parent.specs_[operand]);
}

const Function& Function::of(const Definition::Pointer& definition) {
  const Function& function = functions_by_hash_and_file.find_or_add(
      definition->hash() + definition->file(), [&] { return Function(definition); });
  functions_by_key.find_or_add(function.key(), [&] { return &function; });
  return function;
}

const Function& Function::with_key(std::string_view key) {
  if (const auto* known = functions_by_key.find(key)) return **known;
  const size_t path = std::min(key.find('/'), key.size());
  if (const auto* root = functions_by_key.find(key.substr(0, path)); root && (*root)->routine_) {
    std::vector<const Routine*> steps;
    const Routine* routine = &(*root)->routine_->follow(key.substr(path, key.find('#') - path));
    for (; routine->parent() != nullptr; routine = routine->parent()) steps.push_back(routine);
    const Function* function = *root;
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
      function = &function->derivative(**step);
    }
    if (function->key() == key) return *functions_by_key.find_or_add(key, [&] { return function; });
  }
  throw std::runtime_error("this graph calls " + std::string(key) +
                           ", a definition that this process does not have. Import the module "
                           "that defines the operator or, if that has changed, trace again");
}

void Function::make_current() const { current_function(definition_->name()).store(this); }

const Function& Function::derivative(const Routine& routine) const {
  return derivatives_.find_or_add([&](const Function& known) { return known.routine_ == &routine; },
                                  [&] { return Function(*this, routine); });
}

const Function& Function::vjp(const Mask& needed, const Mask& present) const {
  return derivative(routine_->vjp(needed, present));
}

const Function& Function::jvp(const Mask& present) const {
  return derivative(routine_->jvp(present));
}

const Rule& Function::rule() const {
  const Function* backward = backward_ != nullptr ? backward_->load() : nullptr;
  return rules_.find_or_add([&](const Rule& known) { return known.function == backward; },
                            [&] { return make_rule(*definition_, backward); });
}

std::string Function::located(std::string_view message) const {
  return name() + definition_->located(message).substr(definition_->name().size());
}

}  // namespace torch_ops

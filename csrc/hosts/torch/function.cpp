#include "hosts/torch/function.h"

#include <algorithm>
#include <sstream>
#include <stdexcept>

namespace torch_ops {
namespace {

GrowingMap<Function> functions_by_hash_and_file;

GrowingList<const Function*>& functions_named(std::string_view name) {
  static GrowingMap<GrowingList<const Function*>> functions;
  return functions.find_or_add(name, [] { return GrowingList<const Function*>(); });
}

// A program with no Python knows the operators of a wheel of format 1 only by their hashes there.
std::string key_of(const Definition& definition) {
  const bool is_old = prebuilt::is_in_format_1_wheel(definition);
  return definition.name() + "@" + (is_old ? definition.in_format_1()->hash() : definition.hash());
}

// A definition that has its transcript comes first, since it is built with every later fix.
const Function* find_definition(std::string_view name, std::string_view hash) {
  GrowingList<const Function*>& named = functions_named(name);
  const Function* const* found = named.find([&](const Function* function) {
    const Definition& definition = *function->definition();
    return definition.format() != Format::One && definition.has_hash_in_any_format(hash);
  });
  if (found == nullptr) {
    found = named.find([&](const Function* other) { return other->definition()->hash() == hash; });
  }
  return found != nullptr ? *found : nullptr;
}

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
  if (given == row_of(taken).unless_none) return true;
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
      formula_kernels_(routine_ ? &FormulaKernels::of(definition_, *routine_) : nullptr),
      key_(key_of(*definition_)),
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

Function::Function(const Function& parent, const Routine& routine)
    : definition_(parent.definition_),
      routine_(&routine),
      formula_kernels_(&FormulaKernels::of(definition_, routine)),
      key_(parent.key_.substr(0, parent.key_.find(':', parent.key_.find('@'))) +
           stored_path(routine)),
      input_count_(routine.input_count()) {
  for (const size_t operand : routine.parent_operands()) specs_.push_back(parent.specs_[operand]);
}

const Function& Function::of(const Definition::Pointer& definition) {
  const Function& function = functions_by_hash_and_file.find_or_add(
      definition->hash() + definition->file(), [&] { return Function(definition); });
  functions_named(definition->name())
      .find_or_add([&](const Function* known) { return known == &function; },
                   [&] { return &function; });
  return function;
}

const Function* Function::current(const std::string& name) { return current_function(name).load(); }

// A key is "<name>@<hash>", and for a derivative its stored path.
Function::Pinned Function::resolve(std::string_view key) {
  const size_t at = std::min(key.find('@'), key.size());
  const size_t path_start = std::min(key.find_first_of(":/", at), key.size());
  const std::string_view path = key.substr(path_start);
  const Function* root =
      at < key.size() ? find_definition(key.substr(0, at), key.substr(at + 1, path_start - at - 1))
                      : nullptr;
  if (root == nullptr || (!path.empty() && root->routine_ == nullptr)) {
    throw std::runtime_error("this graph calls " + std::string(key) +
                             ", a definition that this process does not have. Import the module "
                             "that defines the operator or, if that has changed, trace again");
  }
  if (path.empty()) return {root, Mask(root->input_count_, '1')};
  const Function& function = root->derivative(follow_stored_path(*root->definition_, path));
  if (!is_path_of_format_1(path)) return {&function, Mask(function.input_count_, '1')};

  const Function& old_root = of(root->definition_->in_format_1());
  const Function& old = old_root.derivative(old_root.routine_->follow(function.routine_->path()));
  const Mask& listed = old.routine_->usage().reads;
  return {is_subset(function.routine_->usage().reads, listed) ? &function : &old, listed};
}

const Function::Pinned& Function::with_key(std::string_view key) {
  static GrowingMap<Pinned> known;
  return known.find_or_add(key, [&] { return resolve(key); });
}

void Function::make_current() const { current_function(definition_->name()).store(this); }

const Function& Function::derivative(const Routine& routine) const {
  if (&routine == routine_) return *this;
  if (routine.parent() != routine_) return derivative(*routine.parent()).derivative(routine);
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

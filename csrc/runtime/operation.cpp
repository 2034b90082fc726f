#include "runtime/operation.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <numeric>

#include "runtime/launch.h"
#include "runtime/partial_size.h"

namespace torch_ops::hosts {
namespace {

std::vector<int> consecutive(size_t first, size_t count) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), static_cast<int>(first));
  return values;
}

// Empty if a tensor's rank is unknown.
std::optional<Binding<PartialSize>> bind_partially(const Signature& signature,
                                                   const std::vector<PartialShape>& inputs,
                                                   const std::vector<bool>& present,
                                                   const std::vector<PartialSize>& integers) {
  const size_t count = signature.inputs.size();
  std::vector<std::vector<PartialSize>> sizes(count);
  std::vector<TensorInfo<PartialSize>> tensors(count);
  for (size_t k = 0; k < count; ++k) {
    if (!present[k]) continue;
    if (const PartialShape& shape = inputs[k]) {
      for (const int64_t size : *shape) sizes[k].push_back(size < 0 ? PartialSize() : size);
    } else if (signature.inputs[k].batched) {
      return std::nullopt;
    } else {
      sizes[k].resize(signature.inputs[k].axes.size());
    }
    tensors[k].sizes = sizes[k].data();
    tensors[k].rank = static_cast<int>(sizes[k].size());
  }
  Binding<PartialSize> binding;
  detail::Binder<PartialSize>(signature, tensors.data(), integers.data(), binding).run();
  return binding;
}

}  // namespace

Operation::Operation(Definition::Pointer definition, const std::string& derivative)
    : definition_(std::move(definition)) {
  const Signature& signature = definition_->signature();
  places_ = input_models_ = consecutive(0, signature.inputs.size());
  output_models_ = consecutive(signature.inputs.size(), signature.outputs.size());
  if (definition_->routine() == nullptr) return;
  descend_to(follow_stored_path(*definition_, derivative));
  kernels_ = &FormulaKernels::of(definition_, *routine_);
}

void Operation::descend_to(const Routine& routine) {
  routine_ = &routine;
  if (routine.parent() == nullptr) return;
  descend_to(*routine.parent());
  routine_ = &routine;

  const std::vector<int> parent_places = std::exchange(places_, {});
  for (const Origin& origin : routine.origins()) {
    if (origin.kind == Origin::Kind::InputTangent) {
      throw std::invalid_argument("this host has only reverse-mode derivatives");
    }
    const bool is_input = origin.kind == Origin::Kind::Input;
    places_.push_back(is_input ? parent_places[origin.index]
                               : static_cast<int>(input_models_.size()) + origin.index);
  }
  input_models_.insert(input_models_.end(), output_models_.begin(), output_models_.end());
  targets_.clear();
  output_models_.clear();
  for (const int target : routine.targets()) {
    targets_.push_back(parent_places[target]);
    output_models_.push_back(input_models_[targets_.back()]);
  }
}

std::shared_ptr<Operation> Operation::vjp(const std::vector<bool>& needed,
                                          const std::vector<bool>& present) const {
  Mask inputs = intersection(routine_->real_inputs(), routine_->usage().reads);
  Mask outputs = routine_->real_outputs();
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (!needed.at(places_[k])) inputs[k] = '0';
  }
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (!present.at(k)) outputs[k] = '0';
  }
  if (!has_any(inputs) || !has_any(outputs)) return nullptr;
  return std::make_shared<Operation>(definition_, stored_path(routine_->vjp(inputs, outputs)));
}

void Operation::check_counts(size_t inputs, size_t attributes) const {
  const size_t expected = definition_->signature().attributes.size();
  if (inputs == input_models_.size() && attributes == expected) return;
  throw CallError("expected " + std::to_string(input_models_.size()) + " tensors and " +
                  std::to_string(expected) + " attributes, but got " + std::to_string(inputs) +
                  " and " + std::to_string(attributes));
}

void Operation::check_presence(const std::vector<bool>& present) const {
  const std::vector<TensorSpec>& specs = definition_->signature().inputs;
  for (size_t k = 0; k < specs.size(); ++k) {
    if (present[k] || specs[k].optional) continue;
    throw DTypeError("expected a tensor for '" + specs[k].name + "', but got None");
  }
  const auto is_present = [&](int input) { return present[input]; };
  if (is_derivative() && !(std::all_of(places_.begin(), places_.end(), is_present) &&
                           std::all_of(targets_.begin(), targets_.end(), is_present))) {
    throw DTypeError("a gradient that the derivative reads is missing");
  }
}

void Operation::check_gradients(const std::vector<torch_ops_tensor>& inputs,
                                const Binding<int64_t>& binding) const {
  const Signature& signature = definition_->signature();
  const size_t own = signature.inputs.size();
  for (size_t k = own; k < inputs.size(); ++k) {
    const torch_ops_tensor& gradient = inputs[k];
    if (gradient.rank < 0) continue;
    const size_t model = input_models_[k];
    const std::string& name =
        (model < own ? signature.inputs[model] : signature.outputs[model - own]).name;
    const Shape<int64_t> shape =
        model < own ? Shape<int64_t>(inputs[model].sizes, inputs[model].sizes + inputs[model].rank)
                    : binding.outputs[model - own];
    if (!std::equal(shape.begin(), shape.end(), gradient.sizes, gradient.sizes + gradient.rank)) {
      throw CallError("expected shape " + shape_text(shape.data(), shape.size()) +
                      " for the gradient of '" + name + "', but got " +
                      shape_text(gradient.sizes, gradient.rank));
    }
    if (!is_floating(gradient.dtype)) {
      throw DTypeError("expected a floating dtype for the gradient of '" + name + "', but got " +
                       std::string(dtype_name(gradient.dtype)));
    }
  }
}

void Operation::run(Host& host, const std::vector<torch_ops_tensor>& inputs,
                    const std::vector<torch_ops_attribute>& attributes) const {
  located([&] {
    check_counts(inputs.size(), attributes.size());
    std::vector<bool> present(inputs.size());
    SmallVector<TensorInfo<int64_t>> tensors;
    for (size_t k = 0; k < inputs.size(); ++k) {
      present[k] = inputs[k].rank >= 0;
      tensors.push_back(info_of(inputs[k]));
    }
    check_presence(present);

    Binding<int64_t> binding;
    if (definition_->signature().has_shapes()) {
      Shape<int64_t> integers;
      for (const torch_ops_attribute& attribute : attributes) integers.push_back(attribute.integer);
      bind_call(binding, definition_->signature(), tensors.data(), integers.data());
      check_gradients(inputs, binding);
    }
    const BoundCall call{*this, host, inputs, attributes, binding};
    routine_ != nullptr ? launch_formula(call) : launch_handwritten(call);
  });
}

std::vector<PartialShape> Operation::output_shapes(
    const std::vector<PartialShape>& inputs, const std::vector<bool>& present,
    const std::vector<std::optional<int64_t>>& integers) const {
  return located([&] {
    check_counts(inputs.size(), integers.size());
    check_presence(present);
    std::vector<PartialShape> shapes(output_models_.size());
    if (is_derivative()) {
      for (size_t k = 0; k < shapes.size(); ++k) shapes[k] = inputs[targets_[k]];
      return shapes;
    }
    const auto binding = bind_partially(definition_->signature(), inputs, present, integers);
    for (size_t k = 0; binding && k < shapes.size(); ++k) {
      std::vector<int64_t>& sizes = shapes[k].emplace();
      for (const PartialSize& size : binding->outputs[k]) sizes.push_back(size.value_or(-1));
    }
    return shapes;
  });
}

std::shared_ptr<const detail::Operation> open_operation(const std::string& definition,
                                                        const std::string& derivative) {
  // Nodes that share a definition share its derivatives too. Never destroyed: a host's threads may
  // outlive static objects.
  static auto& definitions = *new std::map<std::string, Definition::Pointer>;
  static auto& mutex = *new std::mutex;
  Definition::Pointer parsed;
  {
    const std::lock_guard lock(mutex);
    auto found = definitions.find(definition);
    if (found == definitions.end()) {
      found = definitions.emplace(definition, Definition::deserialize(definition)).first;
    }
    parsed = found->second;
  }
  return std::make_shared<Operation>(std::move(parsed), derivative);
}

}  // namespace torch_ops::hosts

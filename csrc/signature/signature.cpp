#include "signature/signature.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "signature/shape_parser.h"

namespace torch_ops {
namespace {

using Op = SizeExpression::Op;

void require(bool condition, const std::string& message) {
  if (!condition) throw std::invalid_argument(message);
}

template <class Test>
bool any_input(const Signature& signature, const Test& test) {
  return std::any_of(signature.inputs.begin(), signature.inputs.end(), test);
}

// Numbers the parameters, and returns those that are tensors.
std::vector<Parameter> split_parameters(Signature& signature) {
  std::vector<Parameter>& parameters = signature.declaration.parameters;
  require(parameters.size() <= kMaxParameters,
          "there are " + std::to_string(parameters.size()) + " parameters, and the limit is " +
              std::to_string(kMaxParameters) + "; stack some tensors into one");
  std::vector<Parameter> tensors;
  for (Parameter& parameter : parameters) {
    require(!parameter.mutated || parameter.is_tensor(),
            "mutates= names '" + parameter.name + "', which is not a tensor");
    std::vector<Parameter>& list = parameter.is_tensor() ? tensors : signature.attributes;
    parameter.index = static_cast<int>(list.size());
    list.push_back(parameter);
  }
  return tensors;
}

void describe_without_shapes(Signature& signature, size_t input_count) {
  TensorSpec any;
  any.batched = true;
  signature.inputs.assign(input_count, any);
  require(signature.declaration.results.size() <= kMaxOutputs,
          "the limit is " + std::to_string(kMaxOutputs) + " outputs; return a list of tensors");
  for (const ParameterType type : signature.declaration.results) {
    any.list = type == ParameterType::TensorList;
    signature.outputs.push_back(any);
  }
}

void name_tensors(Signature& signature, const std::vector<Parameter>& tensors) {
  std::string names;
  for (const Parameter& tensor : tensors) names += (names.empty() ? ": " : ", ") + tensor.name;
  require(signature.inputs.size() == tensors.size(),
          "the shape string has " + std::to_string(signature.inputs.size()) +
              " inputs, but the function has " + std::to_string(tensors.size()) +
              " tensor parameters" + names +
              ". Give each tensor a shape, or annotate a parameter as float, int or bool");
  for (size_t k = 0; k < tensors.size(); ++k) {
    TensorSpec& spec = signature.inputs[k];
    spec.name = tensors[k].name;
    spec.optional = tensors[k].type == ParameterType::OptionalTensor;
    spec.list = tensors[k].type == ParameterType::TensorList;
    spec.mutated = tensors[k].mutated;
  }
  signature.has_shaped_lists =
      signature.has_shapes() && any_input(signature, [](auto& input) { return input.list; });
  for (size_t k = 0; k < signature.outputs.size(); ++k) {
    signature.outputs[k].list |= signature.has_shaped_lists;
    signature.outputs[k].name = signature.outputs.size() == 1 ? "out" : "out" + std::to_string(k);
  }
}

bool is_whole_axis(const TensorSpec& input, int64_t size) {
  return std::any_of(input.axes.begin(), input.axes.end(), [=](const SizeExpression& axis) {
    return axis.is(Op::Size) && axis.postfix[0].value == size;
  });
}

bool is_given(const Signature& signature, int64_t size) {
  const auto gives = [=](const TensorSpec& input) {
    return !input.optional && is_whole_axis(input, size);
  };
  return any_input(signature, gives) ||
         std::any_of(signature.solved.begin(), signature.solved.end(),
                     [=](const SolvedSize& solved) { return solved.size == size; });
}

// The one name in `axis` that is not given yet, if it occurs once and is never divided.
std::optional<int64_t> sole_unknown(const Signature& signature, const SizeExpression& axis) {
  std::optional<int64_t> unknown;
  std::vector<bool> holds_it;
  for (const auto& [op, value] : axis.postfix) {
    if (op <= Op::Attribute) {
      holds_it.push_back(op == Op::Size && !is_given(signature, value));
      if (holds_it.back() && std::exchange(unknown, value)) return std::nullopt;
      continue;
    }
    const bool is_held = holds_it.back() || holds_it[holds_it.size() - 2];
    if (is_held && op == Op::FloorDiv) return std::nullopt;
    holds_it.pop_back();
    holds_it.back() = is_held;
  }
  return unknown;
}

void solve_sizes(Signature& signature) {
  for (size_t known = SIZE_MAX;
       std::exchange(known, signature.solved.size()) != signature.solved.size();) {
    for (int input = 0; input < static_cast<int>(signature.inputs.size()); ++input) {
      const TensorSpec& spec = signature.inputs[input];
      for (int axis = 0; !spec.optional && axis < spec.rank(); ++axis) {
        if (const std::optional<int64_t> size = sole_unknown(signature, spec.axes[axis])) {
          signature.solved.push_back({*size, input, axis});
        }
      }
    }
  }
}

// Every name that `user` needs must come from an input that is there when `user` is.
void check_sizes_are_given(const Signature& signature, const TensorSpec& user) {
  for (const SizeExpression& expression : user.axes) {
    for (const SizeExpression::Term& term : expression.postfix) {
      if (term.op != Op::Size) continue;
      if (is_given(signature, term.value) || (user.optional && is_whole_axis(user, term.value)))
        continue;
      throw std::invalid_argument("'" + user.name + "' has the size '" +
                                  signature.sizes[term.value] +
                                  "', which no input gives; make it an int parameter, or the only "
                                  "new name in an axis of a required input, with no //");
    }
  }
}

void check_tensors(const Signature& signature) {
  for (const TensorSpec& input : signature.inputs) {
    require(!input.saved, "'saved' marks an output, but is on the input '" + input.name + "'");
    require(!signature.has_shaped_lists || input.list || !input.batched,
            "'" + input.name + "' is shared by all items of the lists, so it cannot have '...'");
    check_sizes_are_given(signature, input);
  }
  for (const TensorSpec& output : signature.outputs) {
    check_sizes_are_given(signature, output);
    const auto same_letter = [&](const TensorSpec& input) { return input.group == output.group; };
    require(output.group == 0 || any_input(signature, same_letter),
            "'" + output.name + "' has the dtype " + signature.groups[output.group] +
                ", which no input has; put that letter on an input, or name a dtype");
    require(!output.batched || any_input(signature, [](auto& input) { return input.batched; }),
            "'" + output.name + "' has '...', but no input has; add it to an input, or remove it");
  }
  const auto visible = [](const TensorSpec& output) { return !output.saved; };
  require(std::any_of(signature.outputs.begin(), signature.outputs.end(), visible) ||
              any_input(signature, [](auto& input) { return input.mutated; }),
          "the shape string has no output for the caller; write one after '->'");
}

}  // namespace

const std::vector<ParameterTypeRow>& parameter_types() {
  using Type = ParameterType;
  // In the order of the enumeration. Never destroyed: a host's threads may outlive static objects.
  static const auto& rows = *new std::vector<ParameterTypeRow>{
      {Type::Tensor, "Tensor", "a tensor", "Tensor", {}},
      {Type::OptionalTensor, "OptionalTensor", "a tensor or None", "Tensor?", {}},
      {Type::TensorList, "TensorList", "a list of tensors", "Tensor[]", {}},
      {Type::Float, "Float", "a float", "float", 0.0},
      {Type::Int, "Int", "an int of 64 bits", "SymInt", int64_t{0}},
      {Type::Bool, "Bool", "a bool", "bool", false},
      {Type::String, "String", "a str", "str", std::string()},
      {Type::IntList, "IntList", "a list of ints", "SymInt[]", std::vector<int64_t>()},
      {Type::FloatList, "FloatList", "a list of floats", "float[]", std::vector<double>()},
      {Type::BoolList, "BoolList", "a list of bools", "bool[]", std::vector<int64_t>()},
      {Type::StringList, "StringList", "a list of strs", "str[]", std::vector<std::string>()},
      {Type::DType, "DType", "a dtype", "ScalarType", int64_t{0}},
      {Type::Device, "Device", "a device", "Device", std::string()},
      {Type::OptionalFloat, "OptionalFloat", "a float or None", "float?", 0.0, Type::Float},
      {Type::OptionalInt, "OptionalInt", "an int of 64 bits or None", "SymInt?", int64_t{0},
       Type::Int},
      {Type::OptionalBool, "OptionalBool", "a bool or None", "bool?", false, Type::Bool},
      {Type::OptionalString, "OptionalString", "a str or None", "str?", std::string(),
       Type::String},
      {Type::OptionalDType, "OptionalDType", "a dtype or None", "ScalarType?", int64_t{0},
       Type::DType},
      {Type::OptionalDevice, "OptionalDevice", "a device or None", "Device?", std::string(),
       Type::Device},
  };
  return rows;
}

const ParameterTypeRow& row_of(ParameterType type) {
  return parameter_types()[static_cast<size_t>(type)];
}

Signature parse_signature(Declaration declaration) {
  Signature signature;
  signature.declaration = std::move(declaration);
  signature.groups = {""};
  require(!signature.declaration.dtypes.empty(), "dtypes= is empty; list at least one dtype");
  const std::vector<Parameter> tensors = split_parameters(signature);
  if (signature.has_shapes()) {
    parse_shapes(*signature.declaration.shapes, signature);
  } else {
    describe_without_shapes(signature, tensors.size());
  }
  name_tensors(signature, tensors);
  solve_sizes(signature);
  if (signature.has_shapes()) check_tensors(signature);
  return signature;
}

void check_formula_signature(const Signature& signature) {
  for (const Parameter& parameter : signature.parameters()) {
    const ParameterType type = parameter.type;
    require(type == ParameterType::Tensor ||
                (type >= ParameterType::Float && type <= ParameterType::Bool),
            "a formula's parameters are tensors, float, int or bool, but '" + parameter.name +
                "' is none of them; use lib.kernel, or a parameter for each item of a list");
  }
  for (const DType dtype : signature.declaration.dtypes) {
    require(is_floating(dtype), "a formula's dtypes= are floating ones, but it lists " +
                                    std::string(dtype_name(dtype)) +
                                    "; declare an integer tensor by a prefix, as in int64[...]");
  }
  for (const auto* tensors : {&signature.inputs, &signature.outputs}) {
    for (const TensorSpec& tensor : *tensors) {
      require(!tensor.dtype || !is_complex(*tensor.dtype),
              "'" + tensor.name + "' is complex, which only a hand-written kernel can serve");
    }
  }
  const bool batched = any_input(signature, [](auto& input) { return input.batched; });
  for (const TensorSpec& output : signature.outputs) {
    require(!output.saved, "a formula has no 'saved' outputs: it saves what its gradient reads");
    require(output.batched || !batched,
            "an input has '...', so '" + output.name + "' needs it too, since a formula sees one " +
                "batch element; to reduce over the batch, name its axes or sum the result");
  }
}

std::string to_string(const Signature& signature, const TensorSpec& tensor) {
  std::string axes = tensor.batched ? "..." : "";
  for (const SizeExpression& axis : tensor.axes) axes += (axes.empty() ? "" : ", ") + axis.text;
  const std::string prefix =
      tensor.dtype ? std::string(dtype_name(*tensor.dtype)) : signature.groups[tensor.group];
  return prefix + "[" + axes + "]";
}

}  // namespace torch_ops

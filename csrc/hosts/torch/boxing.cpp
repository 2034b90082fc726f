#include "hosts/torch/boxing.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>

#include <algorithm>
#include <numeric>

namespace torch_ops {
namespace {

void append_value(TensorLists& lists, c10::IValue value) {
  if (value.isTensor()) return lists.append(std::move(value).toTensor());
  value.isNone() ? lists.append(at::Tensor()) : lists.append(value.toTensorVector());
}

c10::IValue default_of(const Parameter& attribute) {
  const AttributeValue& value = attribute.default_value.value();
  if (attribute.type == ParameterType::Device) return at::Device(std::get<std::string>(value));
  if (attribute.type == ParameterType::BoolList) {
    const auto& flags = std::get<std::vector<int64_t>>(value);
    return std::vector<bool>(flags.begin(), flags.end());
  }
  return std::visit([](const auto& item) { return c10::IValue(item); }, value);
}

at::ScalarType type_for_number(const Function& function, const c10::IValue* arguments, size_t input,
                               const at::Scalar& number) {
  const Signature& signature = function.signature();
  SmallVector<DTypeInfo> inputs(signature.inputs.size(), {TORCH_OPS_FLOAT32, -1});
  for (const Parameter& parameter : signature.parameters()) {
    const c10::IValue& value = *arguments++;
    if (!parameter.is_tensor() || !value.isTensor() || !value.toTensor().defined()) continue;
    const at::Tensor& tensor = value.toTensor();
    const std::optional<DType> dtype = find_dtype(tensor.scalar_type());
    // Such as uint16, which only an aten=True kernel with no shapes takes.
    if (!dtype && !signature.has_shapes() && c10::canCast(number.type(), tensor.scalar_type())) {
      return tensor.scalar_type();
    }
    if (dtype) inputs[parameter.index] = {*dtype, static_cast<int>(tensor.dim())};
  }
  return to_scalar_type(dtype_for_number(
      signature, inputs.data(), input, find_dtype(number.type()).value_or(TORCH_OPS_INT64),
      to_dtype(c10::get_default_dtype_as_scalartype()), function.routine() != nullptr));
}

// The two lists of numbers that hold all of a pinned call but its tensors.
struct Packer {
  c10::List<c10::SymInt> integers;
  c10::List<double> reals;

  void count(size_t value) { integers.push_back(static_cast<int64_t>(value)); }

  template <class Items>
  void sequence(const Items& items) {
    count(items.size());
    for (const auto& item : items) integers.push_back(c10::SymInt(item));
  }

  void attribute(const Parameter& parameter, const c10::IValue& value) {
    if (parameter.is_optional_attribute()) count(!value.isNone());
    if (value.isNone()) return;
    switch (row_of(parameter.type).unless_none) {
      case ParameterType::Float:
        return reals.push_back(value.isTensor() ? 0 : value.toDouble());
      case ParameterType::Int:
      case ParameterType::DType:
        return integers.push_back(value.toSymInt());
      case ParameterType::Bool:
        return count(value.toBool());
      case ParameterType::String:
        return sequence(value.toStringRef());
      case ParameterType::Device:
        return sequence(value.toDevice().str());
      case ParameterType::IntList:
        return sequence(value.toSymIntVector());
      case ParameterType::BoolList:
        count(value.toListRef().size());
        for (const c10::IValue& item : value.toListRef()) count(item.toBool());
        return;
      case ParameterType::StringList:
        count(value.toListRef().size());
        for (const c10::IValue& item : value.toListRef()) sequence(item.toStringRef());
        return;
      default:
        count(value.toDoubleList().size());
        reals.append(value.toDoubleList().copy());
    }
  }

  void frame(const Frame& frame) {
    sequence(frame.sizes);
    sequence(frame.batch);
    sequence(frame.dtypes.groups);
    count(frame.dtypes.compute);
    for (size_t k = 0; k < frame.outputs.size(); ++k) {
      sequence(frame.outputs[k]);
      count(frame.output_dtypes[k]);
    }
  }
};

class Unpacker {
 public:
  Unpacker(std::vector<c10::SymInt> integers, std::vector<double> reals)
      : integers_(std::move(integers)), reals_(std::move(reals)) {}

  const c10::SymInt& integer() { return integers_.at(next_integer_++); }
  bool has_integers() const { return next_integer_ < integers_.size(); }
  double real() { return reals_.at(next_real_++); }
  int64_t count() { return integer().expect_int(); }

  SymShape sequence() {
    SymShape items;
    for (int64_t left = count(); left > 0; --left) items.push_back(integer());
    return items;
  }

  c10::IValue attribute(const Parameter& parameter) {
    if (parameter.is_optional_attribute() && !flag()) return {};
    switch (row_of(parameter.type).unless_none) {
      case ParameterType::Float:
        return real();
      case ParameterType::Int:
      case ParameterType::DType:
        return integer();
      case ParameterType::Bool:
        return flag();
      case ParameterType::String:
        return text();
      case ParameterType::Device:
        return at::Device(text());
      case ParameterType::IntList:
        return view_of(sequence());
      case ParameterType::BoolList:
        return list_of(&Unpacker::flag);
      case ParameterType::StringList:
        return list_of(&Unpacker::text);
      default:
        return list_of(&Unpacker::real);
    }
  }

  Frame frame(const Function& function) {
    Frame frame;
    frame.sizes = sequence();
    frame.batch = sequence();
    for (int64_t left = count(); left > 0; --left) frame.dtypes.groups.push_back(dtype());
    frame.dtypes.compute = dtype();
    for (size_t k = function.input_count(); k < function.specs().size(); ++k) {
      frame.outputs.push_back(sequence());
      frame.output_dtypes.push_back(dtype());
    }
    const Signature& signature = function.signature();
    TORCH_CHECK(frame.sizes.size() == signature.sizes.size() && frame.batch.size() <= kMaxAxes &&
                    frame.dtypes.groups.size() == signature.groups.size(),
                function.located("the sizes of this call do not fit it"));
    return frame;
  }

 private:
  bool flag() { return count() != 0; }

  std::string text() {
    const Shape<int64_t> bytes = concrete(sequence());
    return {bytes.begin(), bytes.end()};
  }

  template <class Item>
  c10::List<Item> list_of(Item (Unpacker::*next)()) {
    c10::List<Item> items;
    for (int64_t left = count(); left > 0; --left) items.push_back((this->*next)());
    return items;
  }

  DType dtype() { return to_dtype(to_scalar_type(static_cast<DType>(count()))); }

  std::vector<c10::SymInt> integers_;
  std::vector<double> reals_;
  size_t next_integer_ = 0, next_real_ = 0;
};

// The inverse of dropping the undefined tensors and noting how many each list keeps.
TensorLists regroup(at::TensorList tensors, const Shape<int64_t>& lengths,
                    c10::ArrayRef<const TensorSpec*> specs) {
  TensorLists lists;
  for (size_t k = 0; k < lengths.size(); ++k) {
    const at::TensorList list = tensors.slice(0, lengths[k]);
    tensors = tensors.slice(lengths[k]);
    if (k < specs.size() && specs[k]->list) {
      lists.append(list);
    } else {
      lists.append(list.empty() ? at::Tensor() : list[0]);
    }
  }
  return lists;
}

std::pair<c10::List<at::Tensor>, Shape<int64_t>> ungroup(const TensorLists& lists) {
  c10::List<at::Tensor> tensors;
  Shape<int64_t> lengths(lists.size(), 0);
  for (size_t k = 0; k < lists.size(); ++k) {
    for (const at::Tensor& tensor : lists[k]) {
      if (!tensor.defined()) continue;
      tensors.push_back(tensor);
      ++lengths[k];
    }
  }
  return {tensors, lengths};
}

Shape<int64_t> lengths_of_all_inputs(const Function::Pinned& pinned, const Shape<int64_t>& listed) {
  const Mask& mask = pinned.listed_inputs;
  TORCH_CHECK(static_cast<int64_t>(listed.size()) == std::count(mask.begin(), mask.end(), '1'),
              pinned.function->located("the tensors of this call do not fit it"));
  Shape<int64_t> lengths;
  const int64_t* next = listed.data();
  for (const char is_listed : mask) lengths.push_back(is_listed == '1' ? *next++ : 0);
  return lengths;
}

// Then the results end in an empty tensor, whose shape is 0 and the length of each.
bool has_uneven_results(const Function& function) {
  return std::any_of(function.specs().begin(), function.specs().end(), [](const TensorSpec* spec) {
    return spec->list || (spec->mutated && spec->optional);
  });
}

}  // namespace

c10::IValue to_ivalue(at::TensorList tensors, bool is_list) {
  if (is_list) return tensors;
  return tensors[0].defined() ? c10::IValue(tensors[0]) : c10::IValue();
}

void wrap_numbers(const Function& function, c10::IValue* arguments) {
  const std::vector<Parameter>& parameters = function.signature().parameters();
  at::Device device = at::kCPU;
  for (size_t k = 0; k < parameters.size(); ++k) {
    if (arguments[k].isTensor() && device.is_cpu()) device = arguments[k].toTensor().device();
  }
  for (size_t k = 0; k < parameters.size(); ++k) {
    if (!parameters[k].is_tensor() || !arguments[k].isScalar()) continue;
    const TensorSpec& spec = function.signature().inputs[parameters[k].index];
    if (spec.rank() > 0 || spec.mutated) {
      raise(function, "expected a tensor for '" + spec.name + "', but got a number");
    }
    const at::Scalar number = arguments[k].toScalar();
    const at::ScalarType dtype = type_for_number(function, arguments, parameters[k].index, number);
    const auto options = at::TensorOptions(device).dtype(dtype);
    // PyTorch refuses to make a tensor of a number that overflows, which arithmetic rounds to inf.
    const bool overflows = number.isFloatingPoint() && !number.isSymbolic() &&
                           at::isFloatingType(dtype) && std::abs(number.toDouble()) > 65504;
    arguments[k] = overflows ? at::scalar_tensor(number, options.dtype(at::kDouble)).to(dtype)
                             : at::scalar_tensor(number, options);
  }
}

Call take_arguments(const Function& function, c10::IValue* arguments) {
  Call call(function);
  c10::IValue* value = arguments;
  for (const Parameter& parameter : function.signature().parameters()) {
    if (parameter.is_tensor()) {
      append_value(call.inputs, std::move(*value));
    } else if (value->isNone() && !parameter.is_optional_attribute()) {
      call.attributes.push_back(default_of(parameter));
    } else {
      call.attributes.push_back(std::move(*value));
    }
    ++value;
  }
  return call;
}

Call pop_arguments(const Function& function, Stack& stack) {
  const size_t count = function.signature().parameters().size();
  Call call = take_arguments(function, stack.data() + stack.size() - count);
  torch::jit::drop(stack, count);
  return call;
}

void push_arguments(const Call& call, Stack& stack) {
  for (const Parameter& parameter : call.function->signature().parameters()) {
    const bool is_list = parameter.type == ParameterType::TensorList;
    stack.push_back(parameter.is_tensor() ? to_ivalue(call.inputs[parameter.index], is_list)
                                          : call.attributes[parameter.index]);
  }
}

TensorLists pop_outputs(const Function& function, Stack& stack) {
  const std::vector<TensorSpec>& specs = function.signature().outputs;
  const size_t count =
      std::count_if(specs.begin(), specs.end(), [](const TensorSpec& spec) { return !spec.saved; });
  TensorLists outputs;
  for (size_t k = stack.size() - count; k < stack.size(); ++k) {
    append_value(outputs, std::move(stack[k]));
  }
  torch::jit::drop(stack, count);
  return outputs;
}

void push_outputs(const Function& function, const TensorLists& outputs, Stack& stack) {
  for (size_t k = 0; k < outputs.size(); ++k) {
    stack.push_back(to_ivalue(outputs[k], function.signature().outputs[k].list));
  }
}

TensorLists visible_outputs(const Function& function, TensorLists results) {
  if (!function.has_saved_outputs() && !function.mutates()) return results;
  const std::vector<TensorSpec>& specs = function.signature().outputs;
  TensorLists outputs;
  for (size_t k = 0; k < specs.size(); ++k) {
    if (!specs[k].saved) outputs.append(results[k]);
  }
  return outputs;
}

Call pop_pinned_arguments(Stack& stack) {
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(stack, 4);
  const Function::Pinned& pinned = Function::with_key(arguments[0].toStringView());
  const Function& function = *pinned.function;
  Unpacker unpacker(arguments[2].toSymIntVector(), arguments[3].toDoubleVector());
  Call call(function);
  const Shape<int64_t> lengths = lengths_of_all_inputs(pinned, concrete(unpacker.sequence()));
  const std::vector<at::Tensor> tensors = arguments[1].toTensorVector();
  call.inputs = regroup(tensors, lengths, function.specs());
  for (const Parameter& parameter : function.signature().attributes) {
    call.attributes.push_back(unpacker.attribute(parameter));
  }
  if (function.has_derived_gradient()) {
    call.frame = unpacker.frame(function);
    check_frame(call);
  }
  for (int64_t next = std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
       unpacker.has_integers(); ++next) {
    call.attributes.at(unpacker.count()) = tensors.at(next);
  }
  torch::jit::drop(stack, 4);
  return call;
}

void push_pinned_arguments(const Call& call, Stack& stack) {
  const Function& function = *call.function;
  auto [tensors, lengths] = ungroup(call.inputs);
  Packer packer;
  packer.sequence(lengths);
  for (const Parameter& parameter : function.signature().attributes) {
    packer.attribute(parameter, call.attributes[parameter.index]);
  }
  if (function.has_derived_gradient()) packer.frame(call.frame.value());
  for (size_t k = 0; k < call.attributes.size(); ++k) {
    if (!call.attributes[k].isTensor()) continue;
    packer.count(k);
    tensors.push_back(call.attributes[k].toTensor());
  }
  // This constructor makes a list of plain integers unless one is symbolic.
  const std::vector<c10::SymInt> integers = packer.integers.vec();
  torch::jit::push(stack, function.key(), std::move(tensors), c10::SymIntArrayRef(integers),
                   std::move(packer.reals));
}

TensorLists pop_pinned_results(const Function& function, Stack& stack) {
  const std::vector<at::Tensor> tensors = torch::jit::pop(stack).toTensorVector();
  if (!has_uneven_results(function)) return {Tensors(tensors.begin(), tensors.end()), {}};
  const auto outputs = c10::ArrayRef(function.specs()).slice(function.input_count());
  return regroup(tensors, concrete(shape_from(tensors.back().sym_sizes().slice(1))), outputs);
}

void push_pinned_results(const Function& function, const TensorLists& results, Stack& stack) {
  auto [tensors, lengths] = ungroup(results);
  if (has_uneven_results(function)) {
    Shape<int64_t> shape(1, 0);
    shape.append(lengths.begin(), lengths.end());
    const at::Device device = tensors.empty() ? at::kCPU : tensors.get(0).device();
    tensors.push_back(at::empty(view_of(shape), at::TensorOptions(device)));
  }
  stack.emplace_back(std::move(tensors));
}

}  // namespace torch_ops

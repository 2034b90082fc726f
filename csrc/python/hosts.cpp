// What the NumPy and TensorFlow hosts need of the runtime.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "runtime/operation.h"
#include "signature/backward.h"

namespace torch_ops {
namespace {

namespace py = pybind11;
using hosts::HostError;
using hosts::Operation;

void translate_host_error(std::exception_ptr failure) {
  try {
    std::rethrow_exception(std::move(failure));
  } catch (const HostError& error) {
    // In the order of HostError::Kind. A kernel's message need not be UTF-8.
    PyObject* const types[] = {PyExc_ValueError, PyExc_TypeError, PyExc_IndexError,
                               PyExc_MemoryError, PyExc_RuntimeError};
    PyErr_Format(types[static_cast<int>(error.kind)], "%s", error.what());
  }
}

// `wrapper` is the entry point of hosts/numpy/wrapper.cpp. Python has checked the attributes.
py::object call_numpy(const Operation& operation, uintptr_t wrapper, const py::tuple& arrays,
                      const py::list& given) {
  std::vector<AttributeValue> values;
  for (const Parameter& parameter : operation.definition()->signature().attributes) {
    std::visit(
        [&](auto& value) { value = given[parameter.index].cast<std::decay_t<decltype(value)>>(); },
        values.emplace_back(row_of(parameter.type).blank));
  }
  std::vector<torch_ops_attribute> attributes;
  for (const AttributeValue& stored : values) {
    attributes.push_back(std::visit(
        [](const auto& value) -> torch_ops_attribute {
          using Value = std::decay_t<decltype(value)>;
          if constexpr (std::is_floating_point_v<Value>) {
            return {value, 0, nullptr};
          } else if constexpr (std::is_integral_v<Value>) {
            return {0, value, nullptr};
          } else {
            return {0, static_cast<int64_t>(value.size()), value.data()};
          }
        },
        stored));
  }
  using Wrapper =
      PyObject* (*)(const detail::Operation&, PyObject*, const std::vector<torch_ops_attribute>&);
  PyObject* outputs = reinterpret_cast<Wrapper>(wrapper)(operation, arrays.ptr(), attributes);
  if (outputs == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(outputs);
}

// Each input's dtype and rank, which is -1 if it is absent.
using InputDTypes = std::vector<std::pair<std::string, int>>;

std::vector<DTypeInfo> infos_of(const Operation& operation, const InputDTypes& inputs) {
  std::vector<DTypeInfo> infos(operation.definition()->signature().inputs.size());
  for (size_t k = 0; k < infos.size(); ++k) {
    infos[k] = {find_dtype(inputs.at(k).first).value(), inputs[k].second};
  }
  return infos;
}

std::string_view number_dtype(const Operation& operation, const InputDTypes& inputs, size_t input,
                              const std::string& number, const std::string& usual) {
  return dtype_name(dtype_for_number(
      operation.definition()->signature(), infos_of(operation, inputs).data(), input,
      find_dtype(number).value(), find_dtype(usual).value(), operation.routine() != nullptr));
}

// `dtypes` has None for an absent input.
std::vector<size_t> owners_of_gradients(const Operation& operation,
                                        const std::vector<std::optional<std::string>>& dtypes,
                                        size_t count) {
  std::vector<Given> given(dtypes.size(), Given::Nothing);
  for (size_t k = 0; k < dtypes.size(); ++k) {
    if (!dtypes[k]) continue;
    const DType dtype = find_dtype(*dtypes[k]).value();
    given[k] = is_floating(dtype) || is_complex(dtype) ? Given::Floating : Given::Other;
  }
  try {
    return gradient_owners(operation.definition()->signature(), given, count);
  } catch (const CallError& error) {
    throw std::runtime_error(operation.definition()->located(error.what()));
  }
}

// The dtypes of the inputs, then of the outputs.
std::vector<std::string_view> promoted_dtypes(const Operation& operation,
                                              const InputDTypes& inputs) {
  const Signature& signature = operation.definition()->signature();
  const std::vector<DTypeInfo> infos = infos_of(operation, inputs);
  const DTypeBinding binding =
      operation.located([&] { return bind_dtypes(signature, infos.data(), TORCH_OPS_FLOAT32); });
  std::vector<std::string_view> names;
  for (const auto* tensors : {&signature.inputs, &signature.outputs}) {
    for (const TensorSpec& tensor : *tensors) names.push_back(dtype_name(binding.of(tensor)));
  }
  return names;
}

// For each name: 0, 1 or 2 for a parameter, an output or an output's gradient, and its index.
std::vector<std::pair<int, int>> backward_arguments(const Operation& operation,
                                                    const std::vector<std::string>& names) {
  std::vector<std::pair<int, int>> places;
  for (const auto& argument : match_backward(operation.definition()->signature(), names)) {
    places.emplace_back(static_cast<int>(argument.kind), argument.index);
  }
  return places;
}

// For tests of plans: the kernel that a formula would build for inputs of these sizes, strides and
// dtypes, and the positions of the inputs and outputs that would be copied.
using Described = std::tuple<std::vector<int64_t>, std::vector<int64_t>, std::string>;
std::pair<KernelSpec, std::vector<size_t>> plan_formula(
    const std::shared_ptr<Definition>& definition, const std::vector<Described>& inputs,
    const std::vector<int64_t>& attributes) {
  const Signature& signature = definition->signature();
  const Routine* routine = definition->routine();
  if (routine == nullptr || inputs.size() != signature.inputs.size() ||
      attributes.size() != signature.attributes.size()) {
    throw py::value_error("expected a formula, its inputs, and an int for each attribute");
  }
  SmallVector<TensorInfo<int64_t>> tensors;
  for (const auto& [sizes, strides, dtype] : inputs) {
    if (sizes.size() != strides.size()) throw py::value_error("expected a stride for each size");
    tensors.push_back(
        {sizes.data(), strides.data(), static_cast<int>(sizes.size()), find_dtype(dtype).value()});
  }
  Binding<int64_t> binding;
  bind_call(binding, signature, tensors.data(), attributes.data());
  for (size_t k = 0; k < signature.outputs.size(); ++k) {
    const Shape<int64_t>& sizes = binding.outputs[k];
    tensors.push_back({sizes.data(), nullptr, static_cast<int>(sizes.size()),
                       binding.dtypes.of(signature.outputs[k])});
  }
  const CallPlan plan = plan_call(
      {*definition, *routine, binding.dtypes, binding.sizes, binding.batch, tensors.data()},
      {KernelChoice::Kind::Tailored, routine->usage()});
  std::vector<size_t> copied;
  copied.reserve(plan.stand_ins.size());
  for (const StandIn& stand_in : plan.stand_ins) copied.push_back(stand_in.position);
  return {{definition, routine, plan.layout.variant(binding.dtypes.compute), Device::Cpu, ""},
          copied};
}

}  // namespace

void bind_hosts(py::module_& module) {
  py::register_local_exception_translator(translate_host_error);
  module.attr("OPEN_OPERATION") = reinterpret_cast<uintptr_t>(&hosts::open_operation);
  module.def("plan_formula", &plan_formula);
  module.def("lost_gradient", &lost_gradient);
  module.def("is_dtype", [](const std::string& name) { return find_dtype(name).has_value(); });
  py::class_<Operation, std::shared_ptr<Operation>>(module, "HostOperation")
      .def(py::init<std::shared_ptr<Definition>, std::string>(), py::arg("definition"),
           py::arg("derivative") = "")
      .def_property_readonly("derivative",
                             [](const Operation& self) {
                               return self.is_derivative() ? stored_path(*self.routine()) : "";
                             })
      .def_property_readonly("has_rule",
                             [](const Operation& self) {
                               return self.definition()->backward().kind !=
                                      BackwardRule::Kind::None;
                             })
      .def_property_readonly("targets", &Operation::targets)
      .def("vjp", &Operation::vjp)
      .def("promoted_dtypes", promoted_dtypes)
      .def("number_dtype", number_dtype)
      .def("backward_arguments", backward_arguments)
      .def("gradient_owners", owners_of_gradients)
      .def("call_numpy", call_numpy);
}

}  // namespace torch_ops

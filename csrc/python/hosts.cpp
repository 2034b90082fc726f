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
        values.emplace_back(blank_value(parameter.type)));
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

// From each input's dtype and rank (-1 if absent), the dtypes of the inputs, then the outputs.
std::vector<std::string_view> promoted_dtypes(
    const Operation& operation, const std::vector<std::pair<std::string, int>>& inputs) {
  const Signature& signature = operation.definition()->signature();
  std::vector<DTypeInfo> infos;
  infos.reserve(inputs.size());
  for (const auto& [name, rank] : inputs) infos.push_back({find_dtype(name).value(), rank});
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

}  // namespace

void bind_hosts(py::module_& module) {
  py::register_local_exception_translator(translate_host_error);
  module.attr("OPEN_OPERATION") = reinterpret_cast<uintptr_t>(&hosts::open_operation);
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
      .def("backward_arguments", backward_arguments)
      .def("call_numpy", call_numpy);
}

}  // namespace torch_ops

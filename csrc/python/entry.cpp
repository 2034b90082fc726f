// `op(x)`: reads Python's arguments, and calls the operator without the detour through torch.ops.
#include <ATen/PythonTorchFunctionTLS.h>
#include <pybind11/stl.h>
#include <torch/csrc/Device.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/python_symnode.h>

#include <algorithm>

#include "hosts/torch/autograd.h"
#include "hosts/torch/dispatch.h"
#include "python/bindings.h"

namespace torch_ops {
namespace {

using Objects = c10::SmallVector<PyObject*, 8>;
using Value = std::optional<c10::IValue>;  // empty if the object does not fit

py::handle no_torch_function;  // the method of subclasses that override none

bool is_instance(PyObject* object, const char* module, const char* type) {
  return py::isinstance(object, py::module_::import(module).attr(type));
}

Value read_bool(PyObject* object) {
  if (!PyBool_Check(object) && !is_instance(object, "numpy", "bool_") &&
      !torch::is_symbool(object)) {
    return {};
  }
  return static_cast<bool>(py::bool_(py::reinterpret_borrow<py::object>(object)));
}

Value read_integer(PyObject* object) {
  if (!PyLong_Check(object) && torch::is_symint(object)) {
    return py::handle(object).cast<c10::SymInt>();
  }
  if (!PyIndex_Check(object)) return {};
  const int64_t number = PyNumber_AsSsize_t(object, PyExc_OverflowError);
  if (number != -1 || PyErr_Occurred() == nullptr) return number;
  PyErr_Clear();
  return {};
}

Value read_real(PyObject* object) {
  if (PyFloat_Check(object)) return PyFloat_AS_DOUBLE(object);
  const double number = PyFloat_AsDouble(object);
  if (number != -1 || PyErr_Occurred() == nullptr) return number;
  PyErr_Clear();
  return {};
}

Value read_number(PyObject* object) {
  if (PyFloat_Check(object)) return PyFloat_AS_DOUBLE(object);
  if (Value truth = PyLong_CheckExact(object) ? Value() : read_bool(object)) return truth;
  if (PyComplex_Check(object)) {
    return c10::complex<double>(PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object));
  }
  if (!PyLong_Check(object) && !torch::is_symint(object) && !torch::is_symfloat(object) &&
      !is_instance(object, "numbers", "Real")) {
    return {};
  }
  const Value integer = read_integer(object);
  return integer ? integer : read_real(object);
}

Value read_string(PyObject* object) {
  return PyUnicode_Check(object) ? Value(py::handle(object).cast<std::string>()) : std::nullopt;
}

Value read_device(PyObject* object) {
  if (THPDevice_Check(object)) return reinterpret_cast<THPDevice*>(object)->device;
  const Value name = read_string(object);
  return name ? Value(at::Device(name->toStringRef())) : std::nullopt;
}

Value read_tensor(PyObject* object) {
  return THPVariable_Check(object) ? Value(THPVariable_Unpack(object)) : std::nullopt;
}

template <class Item>
Value read_list(PyObject* object, Value (*read_item)(PyObject*)) {
  if (!PyList_Check(object) && !PyTuple_Check(object)) return {};
  std::vector<Item> items;
  for (const py::handle item : py::handle(object)) {
    const Value value = read_item(item.ptr());
    if (!value) return {};
    items.push_back(value->to<Item>());
  }
  if constexpr (std::is_same_v<Item, c10::SymInt>) {
    return c10::IValue(c10::ArrayRef<Item>(items));  // plain integers, unless one is symbolic
  } else {
    return c10::IValue(items);
  }
}

Value read(ParameterType type, PyObject* object) {
  switch (type) {
    case ParameterType::OptionalTensor:
      if (object == Py_None) return c10::IValue();
      [[fallthrough]];
    case ParameterType::Tensor:
      return THPVariable_Check(object) ? Value(THPVariable_Unpack(object)) : read_number(object);
    case ParameterType::TensorList:
      return read_list<at::Tensor>(object, read_tensor);
    case ParameterType::Float:
      // Its value would be taken, and its gradient lost.
      if (THPVariable_Check(object)) return {};
      return read_real(object);
    case ParameterType::Int:
      return read_integer(object);
    case ParameterType::Bool:
      return read_bool(object);
    case ParameterType::String:
      return read_string(object);
    case ParameterType::DType:
      if (!THPDtype_Check(object)) return {};
      return reinterpret_cast<THPDtype*>(object)->scalar_type;
    case ParameterType::Device:
      return read_device(object);
    case ParameterType::BoolList:
      return read_list<bool>(object, read_bool);
    case ParameterType::StringList:
      return read_list<std::string>(object, read_string);
    case ParameterType::IntList:
      return read_list<c10::SymInt>(object, read_integer);
    case ParameterType::FloatList:
      return read_list<double>(object,
                               [](PyObject* item) { return read(ParameterType::Float, item); });
    default:
      return object == Py_None ? Value(c10::IValue()) : read(row_of(type).unless_none, object);
  }
}

std::string mismatch(const Parameter& parameter, PyObject* object) {
  const bool is_tensor = THPVariable_Check(object);
  const std::string given =
      is_tensor
          ? "a tensor"
          : py::module_::import("reprlib").attr("repr")(py::handle(object)).cast<std::string>();
  const bool could_be_tensor = is_tensor && parameter.type == ParameterType::Float;
  return c10::str("expected ", row_of(parameter.type).expected, " for '", parameter.name,
                  "', but got ", given,
                  could_be_tensor ? "; drop the annotation to make it a tensor, which can have a "
                                    "gradient, or pass its .item()"
                                  : "");
}

bool has_torch_function(PyObject* object) {
  if (THPVariable_CheckExact(object) || PyFloat_CheckExact(object) || PyLong_CheckExact(object) ||
      PyBool_Check(object) || object == Py_None) {
    return false;
  }
  const py::object method =
      py::getattr(py::type::handle_of(object), "__torch_function__", no_torch_function);
  return !method.is(no_torch_function);
}

bool overrides_torch_functions(PyObject* object) {
  if (!PyList_Check(object) && !PyTuple_Check(object)) return has_torch_function(object);
  PyObject** items = PySequence_Fast_ITEMS(object);
  return std::any_of(items, items + PySequence_Fast_GET_SIZE(object), has_torch_function);
}

py::object wrap(const at::Tensor& tensor) {
  PyObject* object = THPVariable_Wrap(tensor);
  if (object == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(object);
}

py::object wrap_outputs(const Function& function, const TensorLists& outputs) {
  const auto output = [&](size_t k) -> py::object {
    if (!function.has_lists() || !function.signature().outputs[k].list) return wrap(outputs[k][0]);
    py::list items;
    for (const at::Tensor& tensor : outputs[k]) items.append(wrap(tensor));
    return items;
  };
  if (outputs.size() <= 1) return outputs.size() == 1 ? output(0) : py::none();
  const py::tuple all(outputs.size());
  for (size_t k = 0; k < outputs.size(); ++k) all[k] = output(k);
  return all;
}

class Entry {
 public:
  Entry(const std::string& registered_name, py::object overload, py::dict defaults,
        std::vector<size_t> overwritten)
      : operator_(find_operator(registered_name)),
        overload_(std::move(overload)),
        defaults_(std::move(defaults)),
        overwritten_(std::move(overwritten)) {
    for (const Parameter& parameter : operator_.function().signature().parameters()) {
      names_.emplace_back(parameter.name);
    }
  }

  py::object call(PyObject* positional, PyObject* keywords) const {
    const Function& function = operator_.function();
    const std::vector<Parameter>& parameters = function.signature().parameters();
    const Objects objects = arrange(function, positional, keywords);
    c10::SmallVector<c10::IValue, 6> values;
    bool has_numbers = false;
    bool is_overridden = at::impl::torch_function_mode_enabled();
    for (size_t k = 0; k < objects.size(); ++k) {
      PyObject* const object = objects[k];
      const bool overrides = overrides_torch_functions(object);
      // Such as a proxy of torch.fx, which has no value to read.
      if (overrides && !THPVariable_Check(object)) return call_overload(objects, {});
      is_overridden |= overrides;
      Value value = read(parameters[k].type, object);
      if (!value) raise(function, mismatch(parameters[k], object));
      has_numbers |= parameters[k].is_tensor() && value->isScalar();
      values.push_back(*std::move(value));
    }
    if (has_numbers) wrap_numbers(function, values.data());
    if (is_overridden) return call_overload(objects, values);
    return wrap_outputs(function, run(function, values.data()));
  }

 private:
  TensorLists run(const Function& function, c10::IValue* values) const {
    const py::gil_scoped_release other_threads_run;
    Call call = take_arguments(function, values);
    if (!overwritten_.empty() && !needs_autograd(call)) call.overwritten = &overwritten_;
    return call_by_name(operator_, call);
  }

  // The object for each parameter, in order.
  Objects arrange(const Function& function, PyObject* positional, PyObject* keywords) const {
    const size_t count = PyTuple_GET_SIZE(positional);
    if (count > names_.size()) {
      raise(function, c10::str("expected at most ", names_.size(), " arguments, but got ", count));
    }
    Objects objects(&PyTuple_GET_ITEM(positional, 0), &PyTuple_GET_ITEM(positional, 0) + count);
    Py_ssize_t unused = PyDict_GET_SIZE(keywords);
    for (size_t k = count; k < names_.size(); ++k) {
      PyObject* given = unused > 0 ? PyDict_GetItem(keywords, names_[k].ptr()) : nullptr;
      unused -= given != nullptr ? 1 : 0;
      objects.push_back(given ? given : PyDict_GetItem(defaults_.ptr(), names_[k].ptr()));
    }
    if (unused > 0) refuse_keywords(function, count, keywords);
    for (size_t k = count; k < names_.size(); ++k) {
      if (objects[k] != nullptr) continue;
      raise(function, "the argument '" + std::string(names_[k]) + "' is missing");
    }
    return objects;
  }

  void refuse_keywords(const Function& function, size_t positional, PyObject* keywords) const {
    for (const py::handle keyword : py::handle(keywords)) {
      const auto is_it = [&](const py::str& name) { return name.equal(keyword); };
      const size_t index = std::find_if(names_.begin(), names_.end(), is_it) - names_.begin();
      const std::string name = "'" + keyword.cast<std::string>() + "'";
      if (index < positional) raise(function, "got two values for " + name);
      if (index < names_.size()) continue;
      raise(function, "it has no parameter " + name + ", only " +
                          std::string(py::str(py::str(", ").attr("join")(names_))));
    }
  }

  // For modes and subclasses to see. `values` hold the tensors that stand for numbers.
  py::object call_overload(const Objects& objects, c10::ArrayRef<c10::IValue> values) const {
    const py::tuple arguments(objects.size());
    for (size_t k = 0; k < objects.size(); ++k) {
      arguments[k] = k < values.size() && values[k].isTensor()
                         ? wrap(values[k].toTensor())
                         : py::reinterpret_borrow<py::object>(objects[k]);
    }
    return overload_(*arguments);
  }

  const Operator& operator_;
  py::object overload_;
  py::dict defaults_;
  std::vector<size_t> overwritten_;  // as in Call
  std::vector<py::str> names_;
};

// Takes the tuple and the dict of a call's arguments. pybind11's dispatch would double its cost.
PyObject* enter(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  TORCH_CHECK_TYPE(count == 2 && PyTuple_Check(arguments[0]) && PyDict_Check(arguments[1]),
                   "expected a tuple and a dict");
  const auto& entry = *static_cast<Entry*>(PyCapsule_GetPointer(self, nullptr));
  return entry.call(arguments[0], arguments[1]).release().ptr();
  END_HANDLE_TH_ERRORS
}

py::object make_entry(const std::string& registered_name, py::object overload, py::dict defaults,
                      std::vector<size_t> overwritten) {
  static PyMethodDef method{"entry", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(enter)),
                            METH_FASTCALL, nullptr};
  const py::capsule self(
      new Entry(registered_name, std::move(overload), std::move(defaults), std::move(overwritten)),
      [](void* entry) { delete static_cast<Entry*>(entry); });
  return py::reinterpret_steal<py::object>(PyCFunction_New(&method, self.ptr()));
}

ternaryfunc call_in_python = nullptr;

// `Op.__call__` without its Python frame, which is a sixth of a small call. Dynamo sees only
// frames, so while it watches them the method runs after all.
PyObject* call_natively(PyObject* op, PyObject* positional, PyObject* keywords) {
  if (_PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get()) != _PyEval_EvalFrameDefault) {
    return call_in_python(op, positional, keywords);
  }
  static PyObject* const name = PyUnicode_InternFromString("_entry");
  static PyObject* const no_keywords = PyDict_New();
  const auto entry = py::reinterpret_steal<py::object>(PyObject_GetAttr(op, name));
  PyObject* const arguments[] = {positional, keywords != nullptr ? keywords : no_keywords};
  return entry ? PyObject_Vectorcall(entry.ptr(), arguments, 2, nullptr) : nullptr;
}

void skip_call_frame(const py::type& op_class) {
  auto* type = reinterpret_cast<PyTypeObject*>(op_class.ptr());
  if (type->tp_call != call_natively) call_in_python = std::exchange(type->tp_call, call_natively);
}

}  // namespace

void bind_entry(py::module_& module) {
  py::object disabled = py::module_::import("torch._C").attr("_disabled_torch_function_impl");
  no_torch_function = disabled.release();
  module.def("share_version", [](py::handle tensor, py::handle source) {
    const at::Tensor &own = THPVariable_Unpack(tensor.ptr()),
                     &other = THPVariable_Unpack(source.ptr());
    if (own.is_inference() || other.is_inference()) return;
    own.unsafeGetTensorImpl()->set_version_counter(other.unsafeGetTensorImpl()->version_counter());
  });
  module.def("make_entry", &make_entry);
  module.def("skip_call_frame", &skip_call_frame);
}

}  // namespace torch_ops

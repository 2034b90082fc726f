// Looks over the arguments of a fused function and the state that it reads, at every call. Two
// calls with the same key can run the same plan.
#include <ATen/autocast_mode.h>
#include <c10/core/DefaultDtype.h>
#include <torch/csrc/Device.h>
#include <torch/csrc/autograd/python_variable.h>

#include <array>
#include <cstring>
#include <unordered_map>

#include "python/bindings.h"

namespace torch_ops {
namespace {

// A captured list is searched for tensors and modules only if it is this short.
constexpr Py_ssize_t kLongestCapturedList = 256;
constexpr int kMostDepth = 200;

class Survey {
 public:
  explicit Survey(py::handle module_type)
      : module_type_(reinterpret_cast<PyTypeObject*>(module_type.ptr())) {
    add(at::GradMode::is_enabled());
    add(c10::get_default_dtype_as_scalartype());
    for (const at::DeviceType device : {at::kCPU, at::kCUDA}) {
      if (at::autocast::is_autocast_enabled(device)) add(at::autocast::get_autocast_dtype(device));
      add(device);
    }
  }

  // An argument counts by all that it holds. What is captured counts by its own value or identity,
  // so a list that the function appends to does not change the key.
  void visit(PyObject* object, bool is_argument, int depth = 0) {
    if (depth > kMostDepth)
      throw py::value_error("an argument holds itself, or is nested too deep");
    add(object == nullptr ? nullptr : Py_TYPE(object));
    if (object == nullptr || object == Py_None || add_number(object)) return;
    if (THPVariable_Check(object)) return add_tensor(object);
    if (PyCell_Check(object)) return visit(PyCell_GET(object), false, depth + 1);
    if (PyObject_TypeCheck(object, module_type_)) return add_state(object, depth);
    if (PySlice_Check(object)) {
      const auto* slice = reinterpret_cast<PySliceObject*>(object);
      for (PyObject* part : {slice->start, slice->stop, slice->step}) visit(part, false, depth + 1);
    } else if (PyTuple_Check(object) || (is_argument && PyList_Check(object))) {
      add(PySequence_Fast_GET_SIZE(object));
      for (Py_ssize_t k = 0; k < PySequence_Fast_GET_SIZE(object); ++k) {
        visit(PySequence_Fast_GET_ITEM(object, k), is_argument, depth + 1);
      }
    } else if (is_argument && PyDict_Check(object)) {
      add_items(object, true, depth);
    } else if (is_argument) {
      add_argument(object, depth);
    } else {
      add_identity(object);
      add_held_tensors(object, depth);
    }
  }

  // An object with attributes, such as the `self` of a method.
  void add_state(PyObject* object, int depth) {
    if (!add_identity(object)) return;
    PyObject** state = _PyObject_GetDictPtr(object);
    if (state == nullptr || *state == nullptr || PyType_Check(object) || PyModule_Check(object))
      return;
    if (!PyObject_TypeCheck(object, module_type_)) return add_items(*state, false, depth);
    PyObject* name = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t k = 0; PyDict_Next(*state, &k, &name, &value) != 0;) {
      add(name);
      if (!PyDict_Check(value) || !is_registry(name)) {
        visit(value, false, depth + 1);
      } else if (PyDict_GET_SIZE(value) > 0) {
        add_items(value, false, depth);
      }
    }
  }

  void add_global(PyObject* globals, PyObject* name) {
    add_identity(globals);
    visit(PyDict_GetItem(globals, name), false);
  }

  py::tuple result() const {
    return py::make_tuple(is_symbolic_ ? py::object(py::none()) : py::bytes(key_), tensors_, kept_);
  }

 private:
  template <class T>
  void add(const T& value) {
    std::array<char, sizeof(T)> bytes{};  // NOLINT(bugprone-sizeof-expression)
    std::memcpy(bytes.data(), static_cast<const void*>(&value), bytes.size());
    key_.append(bytes.data(), bytes.size());
  }

  // The dicts in which a module keeps its parameters, buffers, submodules and hooks.
  static bool is_registry(PyObject* name) {
    const std::string_view text = py::handle(name).cast<std::string_view>();
    return text == "_parameters" || text == "_buffers" || text == "_modules" ||
           (text.front() == '_' && text.find("_hooks") != std::string_view::npos);
  }

  // Strings count as numbers do.
  bool add_number(PyObject* object) {
    if (PyFloat_Check(object)) {
      add(PyFloat_AS_DOUBLE(object));
    } else if (PyLong_Check(object)) {
      int overflow = 0;
      add(PyLong_AsLongLongAndOverflow(object, &overflow));
      if (overflow != 0) add_identity(object);
    } else if (PyComplex_Check(object)) {
      add(PyComplex_AsCComplex(object));
    } else if (PyUnicode_Check(object)) {
      const Py_ssize_t bytes = PyUnicode_GET_LENGTH(object) * PyUnicode_KIND(object);
      add(bytes);
      key_.append(static_cast<const char*>(PyUnicode_DATA(object)), bytes);
    } else {
      return false;
    }
    return true;
  }

  // Returns whether it is new. The plan keeps it, so that no other object can get its address.
  bool add_identity(PyObject* object) {
    add(object);
    if (!seen_.try_emplace(object, 0).second) return false;
    kept_.append(object);
    return true;
  }

  void add_tensor(PyObject* object) {
    const auto [place, is_new] = seen_.try_emplace(object, tensors_.size());
    add(place->second);
    if (!is_new) return;
    tensors_.append(object);
    const at::Tensor& tensor = THPVariable_Unpack(object);
    is_symbolic_ |= tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
    add(tensor.layout());
    if (is_symbolic_ || tensor.layout() != at::kStrided || tensor.is_nested()) return;
    add(tensor.scalar_type());
    add(tensor.device().type());
    add(tensor.device().index());
    add(tensor.requires_grad());
    add(tensor.dim());
    for (const int64_t size : tensor.sizes()) add(size);
    for (const int64_t stride : tensor.strides()) add(stride);
  }

  void add_items(PyObject* dict, bool is_argument, int depth) {
    add(PyDict_GET_SIZE(dict));
    PyObject* name = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t k = 0; PyDict_Next(dict, &k, &name, &value) != 0;) {
      visit(name, false, depth + 1);
      visit(value, is_argument, depth + 1);
    }
  }

  void add_held_tensors(PyObject* object, int depth) {
    const auto add_one = [&](PyObject* item) {
      const bool is_plain = THPVariable_CheckExact(item) &&
                            !THPVariable_Unpack(item).key_set().has(c10::DispatchKey::Python);
      if (is_plain || PyObject_TypeCheck(item, module_type_)) visit(item, false, depth + 1);
    };
    if (PyList_Check(object) && PyList_GET_SIZE(object) <= kLongestCapturedList) {
      for (const py::handle item : py::handle(object)) add_one(item.ptr());
    } else if (PyDict_Check(object) && PyDict_GET_SIZE(object) <= kLongestCapturedList) {
      PyObject* value = nullptr;
      for (Py_ssize_t k = 0; PyDict_Next(object, &k, nullptr, &value) != 0;) add_one(value);
    }
  }

  void add_argument(PyObject* object, int depth) {
    const py::handle type = py::type::handle_of(object);
    is_symbolic_ |=
        py::str(type.attr("__module__")).cast<std::string>().rfind("torch.fx", 0) == 0 ||
        py::hasattr(type, "__sym_int__") || py::hasattr(type, "__sym_float__");
    if (PyObject_CheckBuffer(object) != 0) {  // as NumPy's arrays and numbers
      key_ += py::repr(py::memoryview(py::reinterpret_borrow<py::object>(object)).attr("shape"))
                  .cast<std::string>();
      key_ += py::memoryview(py::reinterpret_borrow<py::object>(object))
                  .attr("tobytes")()
                  .cast<std::string>();
    } else if (THPDevice_Check(object)) {
      key_ += py::repr(object).cast<std::string>();
    } else {
      add_state(object, depth);
    }
  }

  PyTypeObject* module_type_;
  std::string key_;
  py::list tensors_;
  py::list kept_;
  std::unordered_map<PyObject*, size_t> seen_;  // with a tensor's position
  bool is_symbolic_ = false;
};

py::tuple survey(py::handle module_type, const py::list& objects, const py::list& globals,
                 py::handle args, py::handle kwargs) {
  Survey found(module_type);
  found.visit(args.ptr(), true);
  found.visit(kwargs.ptr(), true);
  for (const py::handle object : objects) {
    const bool is_self = !PyCell_Check(object.ptr()) && !PyTuple_Check(object.ptr());
    is_self ? found.add_state(object.ptr(), 0) : found.visit(object.ptr(), false);
  }
  for (const py::handle pair : globals) {
    found.add_global(PyTuple_GET_ITEM(pair.ptr(), 0), PyTuple_GET_ITEM(pair.ptr(), 1));
  }
  return found.result();
}

}  // namespace

// Returns the key, or None for a symbolic call; the tensors; and the objects that count by
// identity.
void bind_survey(py::module_& module) { module.def("survey", &survey); }

}  // namespace torch_ops

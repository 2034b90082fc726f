// Lets a trace see every `autograd.Function.apply`, even one that was looked up long before, as in
// `spike = Spike.apply`. From PyTorch 2.14 on that is a method written in C, and no change to a
// class reaches it. So the pointer in its entry of the method table is swapped.
#include "python/bindings.h"

namespace py = pybind11;

namespace torch_ops {
namespace {

// The GIL guards these.
PyMethodDef original;
PyObject* hook = nullptr;

PyObject* diverted(PyObject* type, PyObject* args, PyObject* kwargs) {
  const auto held = py::reinterpret_borrow<py::object>(hook);  // another thread may take it away
  PyObject* result = PyObject_CallFunctionObjArgs(held.ptr(), type, args, kwargs, nullptr);
  if (result != Py_NotImplemented) return result;
  Py_DECREF(result);
  const auto method = py::reinterpret_steal<py::object>(PyCFunction_New(&original, type));
  return method ? PyObject_Call(method.ptr(), args, kwargs) : nullptr;
}

PyObject* diverted_without_keywords(PyObject* type, PyObject* args) {
  return diverted(type, args, nullptr);
}

// Until it is called with None, `apply` calls `function(cls, args)` or `function(cls, args,
// kwargs)`, and runs itself only if that returns NotImplemented.
void divert_apply(const py::object& apply, const py::object& function) {
  if (!PyCFunction_Check(apply.ptr()) || (PyCFunction_GET_FLAGS(apply.ptr()) & METH_VARARGS) == 0)
    throw std::runtime_error("this PyTorch's autograd.Function.apply cannot be traced");
  PyMethodDef& entry = *reinterpret_cast<PyCFunctionObject*>(apply.ptr())->m_ml;
  if (hook == nullptr) original = entry;
  Py_XDECREF(hook);
  hook = function.is_none() ? nullptr : function.inc_ref().ptr();
  if (hook == nullptr) {
    entry.ml_meth = original.ml_meth;
  } else if ((entry.ml_flags & METH_KEYWORDS) != 0) {
    entry.ml_meth = reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(diverted));
  } else {
    entry.ml_meth = diverted_without_keywords;
  }
}

}  // namespace

void bind_divert(py::module_& module) { module.def("divert_apply", &divert_apply); }

}  // namespace torch_ops

// Runs any operator on NumPy arrays. It is compiled at first use, for the installed NumPy.
#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <Python.h>
#include <numpy/arrayobject.h>

#include <cstdlib>

#include <torch_ops/detail/host.h>

namespace {

using torch_ops::detail::Block;
using torch_ops::detail::HostError;

struct DTypePair {
  torch_ops_dtype ours;
  int theirs;
};

constexpr DTypePair kDTypes[] = {
    {TORCH_OPS_BOOL, NPY_BOOL},
    {TORCH_OPS_UINT8, NPY_UINT8},
    {TORCH_OPS_INT8, NPY_INT8},
    {TORCH_OPS_INT16, NPY_INT16},
    {TORCH_OPS_INT32, NPY_INT32},
    {TORCH_OPS_INT64, NPY_INT64},
    {TORCH_OPS_FLOAT16, NPY_FLOAT16},
    {TORCH_OPS_FLOAT32, NPY_FLOAT32},
    {TORCH_OPS_FLOAT64, NPY_FLOAT64},
    {TORCH_OPS_COMPLEX64, NPY_COMPLEX64},
    {TORCH_OPS_COMPLEX128, NPY_COMPLEX128},
};

torch_ops_dtype from_numpy(int type) {
  for (const DTypePair& pair : kDTypes) {
    if (PyArray_EquivTypenums(pair.theirs, type)) return pair.ours;
  }
  throw HostError(HostError::Kind::DType, "an array has a dtype that no kernel supports");
}

int to_numpy(torch_ops_dtype dtype) {
  for (const DTypePair& pair : kDTypes) {
    if (pair.ours == dtype) return pair.theirs;
  }
  throw HostError(HostError::Kind::DType, "NumPy has no bfloat16; use float16 or float32");
}

struct Release {
  void operator()(PyArrayObject* array) const { Py_DECREF(array); }
  void operator()(void* memory) const { std::free(memory); }
};
using Array = std::unique_ptr<PyArrayObject, Release>;

// A kernel without shapes allocates its outputs while it runs, when the lock is released.
struct InterpreterLock {
  PyGILState_STATE state = PyGILState_Ensure();
  ~InterpreterLock() { PyGILState_Release(state); }
};

[[noreturn]] void throw_out_of_memory() {
  PyErr_Clear();
  throw HostError(HostError::Kind::Memory, "an array is too large to allocate");
}

Array allocate(const torch_ops_tensor& layout) {
  PyArray_Descr* descriptor = PyArray_DescrFromType(to_numpy(layout.dtype));
  std::vector<npy_intp> strides(layout.strides, layout.strides + layout.rank);
  for (npy_intp& stride : strides) stride *= static_cast<size_t>(PyDataType_ELSIZE(descriptor));
  Array array(reinterpret_cast<PyArrayObject*>(PyArray_NewFromDescr(
      &PyArray_Type, descriptor, layout.rank, layout.sizes, strides.data(), nullptr, 0, nullptr)));
  if (!array) throw_out_of_memory();
  return array;
}

class NumPyHost final : public torch_ops::detail::Host {
 public:
  explicit NumPyHost(PyObject* arrays) : arrays_(arrays), layouts_(PyTuple_GET_SIZE(arrays)) {}

  std::vector<torch_ops_tensor> describe_inputs() {
    std::vector<torch_ops_tensor> tensors;
    for (size_t index = 0; index < layouts_.size(); ++index) tensors.push_back(describe(index));
    return tensors;
  }

  PyObject* take_outputs() {
    PyObject* tuple = PyTuple_New(static_cast<Py_ssize_t>(outputs_.size()));
    for (size_t index = 0; tuple != nullptr && index < outputs_.size(); ++index) {
      PyTuple_SET_ITEM(tuple, index, reinterpret_cast<PyObject*>(outputs_[index].release()));
    }
    return tuple;
  }

  Block allocate_output(int index, const torch_ops_tensor& layout) override {
    const InterpreterLock lock;
    if (outputs_.size() <= static_cast<size_t>(index)) outputs_.resize(index + 1);
    outputs_[index] = allocate(layout);
    PyArrayObject* output = outputs_[index].get();
    return {PyArray_DATA(output), static_cast<size_t>(PyArray_NBYTES(output))};
  }

  void* allocate_workspace(int64_t bytes) override {
    void* memory = nullptr;
    if (posix_memalign(&memory, 64, bytes > 0 ? bytes : 1) != 0) throw std::bad_alloc();
    return workspaces_.emplace_back(memory).get();
  }

  void* copy_input(int index, const torch_ops_tensor& layout) override {
    PyArrayObject* copy = copies_.emplace_back(allocate(layout)).get();
    if (PyArray_CopyInto(copy, input(index)) != 0) throw_out_of_memory();
    return PyArray_DATA(copy);
  }

  void launch(torch_ops_kernel kernel, const torch_ops_call& call) override {
    PyThreadState* thread = PyEval_SaveThread();
    kernel(&call);
    PyEval_RestoreThread(thread);
  }

 private:
  PyArrayObject* input(size_t index) const {
    PyObject* item = PyTuple_GET_ITEM(arrays_, index);
    return PyArray_Check(item) ? reinterpret_cast<PyArrayObject*>(item) : nullptr;
  }

  // The sizes are copied, since another thread may reshape the array in place.
  torch_ops_tensor describe(size_t index) {
    PyArrayObject* array = input(index);
    if (array == nullptr) return {nullptr, nullptr, nullptr, -1, TORCH_OPS_FLOAT32};
    const int rank = PyArray_NDIM(array);
    const npy_intp item_bytes = PyArray_ITEMSIZE(array);
    const torch_ops_dtype dtype = from_numpy(PyArray_TYPE(array));
    std::vector<int64_t>& layout = layouts_[index];
    layout.resize(2 * rank + 1);
    bool readable = PyArray_ISALIGNED(array) && PyArray_ISNOTSWAPPED(array);
    for (int axis = 0; axis < rank; ++axis) {
      const npy_intp stride = PyArray_STRIDE(array, axis);
      layout[axis] = PyArray_DIM(array, axis);
      layout[rank + axis] = stride / item_bytes;
      readable = readable && (layout[axis] < 2 || (stride >= 0 && stride % item_bytes == 0));
    }
    return {PyArray_DATA(array), layout.data(), readable ? layout.data() + rank : nullptr, rank,
            dtype};
  }

  PyObject* arrays_;
  std::vector<std::vector<int64_t>> layouts_;
  std::vector<Array> outputs_;
  std::vector<Array> copies_;
  std::vector<std::unique_ptr<void, Release>> workspaces_;
};

}  // namespace

// `arrays` is a tuple of arrays and Nones. Returns a new tuple, or null with a Python error set.
extern "C" __attribute__((visibility("default"))) PyObject* torch_ops_call_numpy(
    const torch_ops::detail::Operation& operation, PyObject* arrays,
    const std::vector<torch_ops_attribute>& attributes) {
  if (PyArray_API == nullptr && _import_array() < 0) return nullptr;
  NumPyHost host(arrays);
  operation.run(host, host.describe_inputs(), attributes);
  return host.take_outputs();
}

// What the NumPy and TensorFlow hosts need of the runtime.
#include <pybind11/pybind11.h>

namespace torch_ops {

void bind_hosts(pybind11::module_& /*module*/) {}

}  // namespace torch_ops

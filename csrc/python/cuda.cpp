// A formula's CUDA kernels and their plan, for Python to compile or to put in a wheel.
#include <pybind11/stl.h>

#include "python/bindings.h"
#include "runtime/cuda_kernels.h"
#include "runtime/kernel_table.h"

namespace py = pybind11;

namespace torch_ops {
namespace {

using cuda::LaunchPlan;

LaunchPlan plan_of(const KernelSpec& spec) {
  if (spec.routine == nullptr) throw std::invalid_argument("only a formula has a plan");
  const py::gil_scoped_release others_may_run;
  return cuda::emit(spec.program(), spec.variant, spec.routine->name());
}

std::vector<std::pair<std::string, std::string>> kernels_of(const LaunchPlan& plan) {
  std::vector<std::pair<std::string, std::string>> kernels;
  kernels.reserve(plan.kernels.size());
  for (const auto& [name, code] : plan.kernels) kernels.emplace_back(name, code);
  return kernels;
}

std::vector<std::array<int32_t, 5>> rows_of_steps(const LaunchPlan& plan) {
  std::vector<std::array<int32_t, 5>> steps;
  steps.reserve(plan.steps.size());
  for (const auto& [action, result, first, count, body] : plan.steps) {
    steps.push_back({static_cast<int32_t>(action), result, first, count, body});
  }
  return steps;
}

uintptr_t entry_for(const LaunchPlan& plan, std::vector<bool> is_written, py::function compile) {
  // Never released: threads may call while the process exits.
  const auto call = [function = compile.release()](int kernel, bool is_narrow, int architecture) {
    const py::gil_scoped_acquire gil;
    return function(kernel, is_narrow, architecture).cast<std::string>();
  };
  return reinterpret_cast<uintptr_t>(make_cuda_entry(plan, std::move(is_written), call));
}

}  // namespace

void bind_cuda(py::module_& module) {
  py::class_<LaunchPlan>(module, "LaunchPlan")
      .def(py::init(&plan_of))
      .def_property_readonly("kernels", &kernels_of)
      .def_property_readonly("steps", &rows_of_steps)
      .def_readonly("operands", &LaunchPlan::operands)
      .def_readonly("registers", &LaunchPlan::registers)
      .def_readonly("messages", &LaunchPlan::messages)
      .def("make_entry", &entry_for);
  module.def("add_kernel", [](const std::string& key, uintptr_t entry) {
    add_kernel(key, reinterpret_cast<const torch_ops_entry*>(entry));  // NOLINT(*-int-to-ptr)
  });
}

}  // namespace torch_ops

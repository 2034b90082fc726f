// The parts of the module `torch_ops._C`.
#pragma once

#include <pybind11/pybind11.h>

namespace torch_ops {

void bind_signature(pybind11::module_& module);
void bind_definitions(pybind11::module_& module);
void bind_cuda(pybind11::module_& module);
void bind_embedder(pybind11::module_& module);
void bind_entry(pybind11::module_& module);
void bind_programs(pybind11::module_& module);
void bind_formula(pybind11::module_& module);
void bind_shards(pybind11::module_& module);
void bind_divert(pybind11::module_& module);
void bind_survey(pybind11::module_& module);
void bind_hosts(pybind11::module_& module);

}  // namespace torch_ops

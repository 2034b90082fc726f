// Programs and their loop trees. Only the tests of the compiler look inside them.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "cpu/passes.h"
#include "cuda/passes.h"
#include "definition/serialize.h"
#include "derive/derive.h"
#include "formula/transcript.h"
#include "ir/print.h"
#include "loops/access.h"
#include "loops/interpret.h"
#include "loops/print_tree.h"
#include "python/bindings.h"

namespace py = pybind11;

namespace torch_ops {
namespace {

using Flags = const std::vector<bool>&;

Scalar scalar_of(py::handle number, Type type) {
  return type == Type::Real ? Scalar{number.cast<double>(), 0} : Scalar{0, number.cast<int64_t>()};
}

std::pair<std::vector<int64_t>, std::vector<Scalar>> sizes_and_attributes(const Program& program,
                                                                          const py::dict& scalars) {
  std::vector<int64_t> sizes;
  sizes.reserve(program.sizes.size());
  for (const std::string& name : program.sizes) {
    sizes.push_back(scalars[py::str(name)].cast<int64_t>());
  }
  std::vector<Scalar> attributes(program.attributes.size() - program.derived_attributes.size());
  for (size_t k = 0; k < attributes.size(); ++k) {
    const auto& [name, type] = program.attributes[k];
    attributes[k] = scalar_of(scalars[py::str(name)], type);
  }
  return {sizes, attributes};
}

std::vector<std::vector<int64_t>> output_shapes(const Program& program, const py::dict& scalars) {
  const auto [sizes, attributes] = sizes_and_attributes(program, scalars);
  Evaluator values(program, sizes, attributes, nullptr, 0);
  std::vector<std::vector<int64_t>> shapes;
  for (const int64_t id : program.buffers_with(Role::Output)) {
    shapes.emplace_back();
    for (const Value extent : program.buffers[id].shape) {
      shapes.back().push_back(std::max<int64_t>(values.integer(extent), 0));
    }
  }
  return shapes;
}

// Tensors are flat lists. Gives whether each output is real and its elements, then the counts.
py::tuple interpret_lists(const Tree& tree, const py::dict& scalars, const py::list& inputs,
                          int64_t most_steps) {
  const Program& program = tree.program;
  const auto [sizes, attributes] = sizes_and_attributes(program, scalars);
  std::vector<std::vector<Scalar>> tensors;
  for (const int64_t id : program.buffers_with(Role::Input)) {
    std::vector<Scalar> elements;
    for (const py::handle number : inputs[tensors.size()]) {
      elements.push_back(scalar_of(number, program.buffers[id].type));
    }
    tensors.push_back(std::move(elements));
  }
  const Interpretation run = interpret(tree, sizes, attributes, tensors, most_steps);
  py::list outputs;
  for (const int64_t id : program.buffers_with(Role::Output)) {
    const Array& array = run.outputs[outputs.size()];
    const bool is_real = program.buffers[id].type == Type::Real;
    py::list elements;
    for (const auto& [real, integer] : array.elements) {
      elements.append(is_real ? py::cast(real) : py::cast(integer));
    }
    outputs.append(py::make_tuple(is_real, elements));
  }
  return py::make_tuple(outputs, run.counts);
}

// Each pass and the tree after it. `batched` has a flag for each input, or none. If any is set,
// those inputs and all the outputs span one batch axis. With `tile_rows`, products go to the host.
std::vector<std::pair<std::string, Tree>> trees_of(const Program& program, bool on_cuda,
                                                   bool in_float64, Flags batched,
                                                   int64_t tile_rows) {
  Variant variant;
  variant.compute = in_float64 ? TORCH_OPS_FLOAT64 : TORCH_OPS_FLOAT32;
  variant.batch_rank = std::count(batched.begin(), batched.end(), true) > 0 ? 1 : 0;
  for (const Role role : {Role::Input, Role::Output}) {
    for (const int64_t id : program.buffers_with(role)) {
      const bool spans =
          variant.batch_rank > 0 && (role == Role::Output || batched.at(variant.tensors.size()));
      TensorLayout& layout = variant.tensors.emplace_back();
      layout.dtype = computed_dtype(program.buffers[id].type, variant);
      layout.batch_axes = spans ? 1 : 0;
    }
  }
  std::vector<std::pair<std::string, Tree>> trees;
  const Observer keep = [&](std::string_view pass, const Tree& tree) {
    trees.emplace_back(pass, tree);
  };
  Target target = on_cuda ? kGpu : kCpu;
  target.tile_rows = tile_rows;
  (on_cuda ? cuda::schedule : cpu::schedule)(program, variant, target, keep);
  return trees;
}

// The program, and for each of its inputs the Origin's kind and index.
py::tuple as_tuple(const Derivative& derivative) {
  py::list origins;
  for (const auto& [kind, index] : derivative.inputs) {
    origins.append(py::make_tuple(static_cast<int>(kind), index));
  }
  return py::make_tuple(derivative.program, origins);
}

}  // namespace

void bind_programs(py::module_& module) {
  py::class_<Tree>(module, "Tree")
      .def("__str__", [](const Tree& tree) { return describe(tree); })
      .def("interpret", &interpret_lists);
  py::class_<Program>(module, "Program")
      .def("__str__", [](const Program& program) { return describe(program); })
      .def("serialize", &serialize)
      .def_static("deserialize", [](const std::string& text) { return deserialize(text); })
      .def("normalize", &normalize)
      .def("output_shapes", &output_shapes)
      .def("trees", &trees_of, py::arg("on_cuda"), py::arg("in_float64"), py::arg("batched"),
           py::arg("tile_rows") = 0)
      .def("vjp", [](const Program& program, Flags needed,
                     Flags present) { return as_tuple(vjp(program, needed, present)); })
      .def("jvp",
           [](const Program& program, Flags present) { return as_tuple(jvp(program, present)); });
  py::class_<TracedProgram, Program>(module, "TracedProgram")
      .def_readonly("transcript", &TracedProgram::transcript);
}

}  // namespace torch_ops

// A formula cut into segments for one way of sharding its inputs. torch_ops/_sharded runs them.
#include <pybind11/stl.h>

#include "definition/definition.h"
#include "definition/serialize.h"
#include "ir/evaluate.h"
#include "python/bindings.h"
#include "shard/segments.h"
#include "signature/bind.h"

namespace py = pybind11;

namespace torch_ops {
namespace {

using namespace shard;  // NOLINT(google-build-using-namespace): this file binds that namespace
using Held = std::shared_ptr<Definition>;
using Sizes = std::vector<int64_t>;

// Each input's global shape and dtype.
using Described = std::vector<std::pair<Sizes, std::string>>;

// The named sizes, and the dtypes of the inputs and then of the outputs.
std::pair<Sizes, std::vector<std::string_view>> bind_shapes(const Held& definition,
                                                            const Described& inputs,
                                                            const py::list& attributes) {
  const Signature& signature = definition->signature();
  SmallVector<TensorInfo<int64_t>> tensors;
  for (const auto& [shape, dtype] : inputs) {
    tensors.push_back(
        {shape.data(), nullptr, static_cast<int>(shape.size()), find_dtype(dtype).value()});
  }
  Sizes integers;
  for (const Parameter& attribute : signature.attributes) {
    const bool is_int = attribute.type == ParameterType::Int;
    integers.push_back(is_int ? attributes[attribute.index].cast<int64_t>() : 0);
  }
  Binding<int64_t> binding;
  bind_call(binding, signature, tensors.data(), integers.data());
  std::vector<std::string_view> dtypes;
  for (const auto* specs : {&signature.inputs, &signature.outputs}) {
    for (const TensorSpec& spec : *specs) dtypes.push_back(dtype_name(binding.dtypes.of(spec)));
  }
  return {{binding.sizes.begin(), binding.sizes.end()}, dtypes};
}

Sizes evaluate(const Segments& whole, const Values& values, const Sizes& sizes,
               const py::list& attributes) {
  const Program& program = whole.division.program();
  std::vector<Scalar> scalars;
  for (const Attribute& attribute : program.attributes) {
    const py::handle number = attributes[scalars.size()];
    scalars.push_back(attribute.type == Type::Real ? Scalar{number.cast<double>(), 0}
                                                   : Scalar{0, number.cast<int64_t>()});
  }
  Evaluator evaluator(program, sizes, scalars, nullptr, 0);
  Sizes numbers;
  for (const Value value : values) numbers.push_back(evaluator.integer(value));
  return numbers;
}

// Whether an extent or an offset depends on an attribute that is a float.
bool needs_floats(const Segments& whole) {
  Values roots;
  for (const Partition& partition : whole.partitions) roots.push_back(partition.extent);
  for (const Segment& segment : whole.segments) {
    roots.insert(roots.end(), segment.sizes.begin(), segment.sizes.end());
  }
  for (const auto& [buffer, axes] : whole.axes) {
    for (const DividedAxis& axis : axes) {
      for (const Need& need : axis.needs) roots.insert(roots.end(), {need.lowest, need.highest});
    }
  }
  const Values nodes = topological(roots);
  return std::any_of(nodes.begin(), nodes.end(), [](Value v) { return v.type() == Type::Real; });
}

Held define_segment(const Segment& segment, const std::string& name, const std::string& file,
                    const Signature& signature) {
  return std::const_pointer_cast<Definition>(
      Definition::formula(name, file, signature, segment.program, serialize(segment.program)));
}

void bind_parts(py::module_& module) {
  const py::class_<Value> expression(module, "SizeValue");
  py::class_<Partition>(module, "Partition")
      .def_readonly("direction", &Partition::direction)
      .def_readonly("extent", &Partition::extent)
      .def_readonly("length", &Partition::length)
      .def_readonly("origin", &Partition::origin);
  py::class_<Need>(module, "Need")
      .def_readonly("partition", &Need::partition)
      .def_readonly("lowest", &Need::lowest)
      .def_readonly("highest", &Need::highest)
      .def_readonly("wraps", &Need::wraps)
      .def_readonly("mirrors", &Need::mirrors);
  py::class_<DividedAxis>(module, "DividedAxis")
      .def_readonly("axis", &DividedAxis::axis)
      .def_readonly("partition", &DividedAxis::partition)
      .def_readonly("low_width", &DividedAxis::low_width)
      .def_readonly("high_width", &DividedAxis::high_width)
      .def_readonly("needs", &DividedAxis::needs);
  py::class_<shard::Total>(module, "Total")
      .def_property_readonly("sign",  // 0 for a sum, 1 for a maximum and -1 for a minimum
                             [](const shard::Total& self) {
                               return int{self.combine == Combine::Max} -
                                      int{self.combine == Combine::Min};
                             })
      .def_property_readonly("counts_ties", &counts_ties)
      .def_readonly("has_gradient", &shard::Total::has_gradient)
      .def_readonly("directions", &shard::Total::directions);
  py::class_<Piece>(module, "Piece")
      .def_readonly("buffer", &Piece::buffer)
      .def_readonly("sides", &Piece::sides);
  py::class_<Segment>(module, "Segment")
      .def_readonly("inputs", &Segment::inputs)
      .def_readonly("outputs", &Segment::outputs)
      .def_readonly("sizes", &Segment::sizes)
      .def_readonly("shapes", &Segment::shapes)
      .def_property_readonly("text", [](const Segment& self) { return serialize(self.program); })
      .def("define", &define_segment);
}

}  // namespace

void bind_shards(py::module_& module) {
  bind_parts(module);
  py::class_<Segments>(module, "Segments")
      .def(py::init([](const Held& definition, const std::vector<std::vector<int>>& directions) {
        return cut_into_segments(definition->routine()->program(), directions);
      }))
      .def_readonly("partitions", &Segments::partitions)
      .def_readonly("axes", &Segments::axes)
      .def_readonly("size_count", &Segments::size_count)
      .def_readonly("segments", &Segments::segments)
      .def_property_readonly("totals", [](const Segments& self) { return self.division.totals(); })
      .def_property_readonly(
          "inputs",
          [](const Segments& self) { return self.division.program().buffers_with(Role::Input); })
      .def_property_readonly("needs_floats", &needs_floats)
      .def("shape", [](const Segments& self,
                       int64_t buffer) { return self.division.program().buffers.at(buffer).shape; })
      .def("kind",  // "float", "int64" or "bool"
           [](const Segments& self, int64_t buffer) {
             const Type type = self.division.program().buffers.at(buffer).type;
             return type == Type::Real ? "float" : type == Type::Int ? "int64" : "bool";
           })
      .def("evaluate", &evaluate);
  py::register_exception<Refusal>(module, "ShardingRefusal");
  module.def("bind_shapes", &bind_shapes);
}

}  // namespace torch_ops

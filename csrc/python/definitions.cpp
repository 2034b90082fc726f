// Signatures, definitions and the kernels that they need.
#include <c10/core/Device.h>
#include <pybind11/stl.h>
#include <torch/csrc/Dtype.h>

#include "cpu/emit.h"
#include "cpu/passes.h"
#include "definition/format1/format1.h"
#include "formula/transcript.h"
#include "hosts/torch/define.h"
#include "hosts/torch/function.h"
#include "hosts/torch/schema.h"
#include "ir/print.h"
#include "loops/print_tree.h"
#include "loops/products/products.h"
#include "loops/steps/steps.h"
#include "python/bindings.h"
#include "runtime/kernel_table.h"

namespace torch_ops {
namespace {

namespace py = pybind11;
using WithoutGil = py::call_guard<py::gil_scoped_release>;

// pybind11 cannot hold a pointer to const. No bound method changes a definition.
using Held = std::shared_ptr<Definition>;
Held held(const Definition::Pointer& definition) {
  return std::const_pointer_cast<Definition>(definition);
}

ParameterType type_named(std::string_view name) {
  for (const ParameterTypeRow& row : parameter_types()) {
    if (row.name == name) return row.type;
  }
  throw py::value_error("unknown type " + std::string(name));
}

std::vector<DType> dtypes_named(const std::vector<std::string>& names) {
  std::vector<DType> dtypes;
  for (const std::string& name : names) {
    const std::optional<DType> dtype = find_dtype(name);
    if (!dtype) throw py::value_error("no kernel can take " + name + "; drop it from dtypes=");
    dtypes.push_back(*dtype);
  }
  return dtypes;
}

Device device_named(const std::string& name) {
  if (name == "cpu" || name == "cuda") return name == "cpu" ? Device::Cpu : Device::Cuda;
  throw py::value_error("expected the device cpu or cuda, but got " + name);
}

Parameter make_parameter(std::string name, std::string_view type, py::handle given, bool mutated) {
  Parameter parameter{std::move(name), type_named(type), std::nullopt, mutated};
  if (parameter.is_tensor() || given.is_none()) return parameter;
  const auto misfit = [&] {
    return py::type_error("the default of '" + parameter.name + "', " +
                          std::string(py::repr(given)) + ", does not fit its annotation");
  };
  const ParameterType kind = row_of(parameter.type).unless_none;
  if (kind == ParameterType::Device) {
    parameter.default_value = c10::Device(std::string(py::str(given))).str();
    return parameter;
  }
  if (kind == ParameterType::DType) {
    if (!THPDtype_Check(given.ptr())) throw misfit();
    parameter.default_value =
        static_cast<int64_t>(reinterpret_cast<THPDtype*>(given.ptr())->scalar_type);
    return parameter;
  }
  try {
    std::visit([&](auto& value) { value = given.cast<std::decay_t<decltype(value)>>(); },
               parameter.default_value.emplace(row_of(parameter.type).blank));
  } catch (const py::cast_error&) {
    throw misfit();
  }
  return parameter;
}

Signature make_signature(std::vector<Parameter> parameters, std::optional<std::string> shapes,
                         const std::vector<std::string>& dtypes,
                         const std::vector<std::string>& results) {
  Declaration declaration{std::move(parameters), std::move(shapes), dtypes_named(dtypes), {}};
  for (const std::string& result : results) declaration.results.push_back(type_named(result));
  return parse_signature(std::move(declaration));
}

Held make_formula(std::string name, std::string file, const Signature& signature,
                  const TracedProgram& traced, bool follows_input) {
  try {
    return held(Definition::formula(std::move(name), std::move(file), signature, normalize(traced),
                                    traced.transcript,
                                    follows_input ? OutputLayout::Input : OutputLayout::Default));
  } catch (const LimitError& error) {
    throw py::value_error(error.what());
  }
}

Held make_kernel(std::string name, std::string file, Signature signature,
                 std::map<std::string, std::string> properties, bool strided, bool zeroed,
                 bool aten, bool fold_batch) {
  return held(Definition::kernel(std::move(name), std::move(file), std::move(signature),
                                 {strided, zeroed, aten, fold_batch, std::move(properties)}));
}

// `backward` is the operator's definition, or nothing for a Python function.
Held with_backward(const Definition& self, std::string name, const std::optional<Held>& backward) {
  using Kind = BackwardRule::Kind;
  const auto changed =
      self.with_backward({backward ? Kind::Operator : Kind::HostFunction, std::move(name)});
  match_rule(*changed, backward ? backward->get() : nullptr);
  return held(changed);
}

const Routine& routine_of(const Definition& definition) {
  if (definition.routine() == nullptr) throw py::type_error("it is not a formula");
  return *definition.routine();
}

// The program, what its loops keep, and its products.
std::string describe_routine(const Definition& definition, const Routine& routine) {
  const Program& program = routine.program();
  DTypeBinding dtypes;
  dtypes.groups.resize(definition.signature().groups.size(), TORCH_OPS_FLOAT32);
  const Variant variant = dense_variant(definition.signature(), routine, routine.usage(), dtypes);
  return describe(program) + (program.has_recurrence() ? describe_memory(program) : "") +
         describe_products(program, variant);
}

// Nothing if no output depends on a real input.
std::optional<std::string> describe_gradient(const Definition& definition) {
  const Routine& routine = routine_of(definition);
  for (const Mask& mask : {routine.real_inputs(), routine.real_outputs()}) {
    if (!has_any(mask)) return std::nullopt;
  }
  return describe_routine(definition, routine.vjp(routine.real_inputs(), routine.real_outputs()));
}

void bind_definition(py::module_& module) {
  py::class_<Definition, Held>(module, "Definition")
      .def_static("formula", &make_formula, py::arg("name"), py::arg("file"), py::arg("signature"),
                  py::arg("traced"), py::arg("follows_input") = false)
      .def_static("kernel", &make_kernel)
      .def_static("deserialize",
                  [](const std::string& text) { return held(Definition::deserialize(text)); })
      .def("serialize", &Definition::serialize)
      .def("with_backward", &with_backward)
      .def("in_format_1", [](const Definition& self) { return held(self.in_format_1()); })
      .def("has_hash_in_any_format", &Definition::has_hash_in_any_format)
      .def("located", &Definition::located)
      .def("describe",
           [](const Definition& self) { return describe_routine(self, routine_of(self)); })
      .def("describe_gradient", &describe_gradient)
      .def_property_readonly("name", &Definition::name)
      .def_property_readonly("file", &Definition::file)
      .def_property_readonly("hash", &Definition::hash)
      .def_property_readonly("code_hash", &Definition::code_hash)
      .def_property_readonly("fingerprint", &Definition::fingerprint)
      .def_property_readonly("signature", &Definition::signature)
      .def_property_readonly("aten", [](const Definition& self) { return self.description().aten; })
      .def_property_readonly("is_formula",
                             [](const Definition& self) { return self.routine() != nullptr; });
  module.def("define", [](const Held& definition) { return define(definition); });
  module.def("name_with_float_tensors", &name_with_float_tensors);
  module.def("digest", [](const py::bytes& bytes) { return digest(std::string(bytes)); });
}

// The name of each tensor that the kernel is handed, and whether it writes there.
std::vector<std::pair<std::string, bool>> tensors_of(const KernelSpec& spec) {
  std::vector<std::pair<std::string, bool>> tensors;
  if (spec.routine != nullptr) {
    const Program& program = spec.routine->program();
    for (const Role role : {Role::Input, Role::Output}) {
      for (const int64_t buffer : program.buffers_with(role)) {
        tensors.emplace_back(program.buffers[buffer].name, role == Role::Output);
      }
    }
    return tensors;
  }
  const Signature& signature = spec.definition->signature();
  for (const TensorSpec& input : signature.inputs) tensors.emplace_back(input.name, input.mutated);
  if (!signature.has_shapes()) return tensors;
  for (const TensorSpec& output : signature.outputs) tensors.emplace_back(output.name, true);
  return tensors;
}

Program program_of(const KernelSpec& spec) {
  routine_of(*spec.definition);
  return spec.program();
}

std::string emit(const KernelSpec& spec) { return cpu::emit(program_of(spec), spec.variant); }

// As the CPU runs them with no matrix library, before indices become offsets.
std::string describe_loops(const KernelSpec& spec) {
  std::string text;
  const Observer keep = [&text](std::string_view pass, const Tree& tree) {
    if (pass == "sum_in_registers") text = describe(tree);
  };
  cpu::schedule(program_of(spec), spec.variant, kCpu, keep);
  return text;
}

void bind_kernels(py::module_& module) {
  py::class_<KernelSpec>(module, "KernelSpec")
      .def("emit", &emit, WithoutGil())
      .def("on",
           [](KernelSpec same, const std::string& device) {
             same.device = device_named(device);
             return same;
           })
      .def("describe", [](const KernelSpec& self) { return describe(program_of(self)); })
      .def("describe_loops", &describe_loops)
      .def_property_readonly("key", &KernelSpec::key)
      .def_property_readonly("format_1_key",
                             [](const KernelSpec& self) {
                               if (self.routine == nullptr) return self.key();
                               return format1::kernel_key(*self.routine, self.variant, self.device);
                             })
      .def_property_readonly("is_tailored",
                             [](const KernelSpec& self) { return is_tailored(self.variant); })
      .def_property_readonly(
          "has_residuals",
          [](const KernelSpec& self) { return self.variant.handover.side != Handover::Side::None; })
      .def_property_readonly("fixed_sizes",
                             [](const KernelSpec& self) { return self.variant.fixed_sizes; })
      .def_property_readonly("orders",
                             [](const KernelSpec& self) {
                               std::vector<std::vector<int>> orders;
                               orders.reserve(self.variant.tensors.size());
                               for (const TensorLayout& tensor : self.variant.tensors) {
                                 orders.push_back(tensor.order);
                               }
                               return orders;
                             })
      .def_readonly("wheel_name", &KernelSpec::wheel_name)
      .def_property_readonly("reads_and_writes",
                             [](const KernelSpec& self) {
                               routine_of(*self.definition);
                               const Usage& usage = self.routine->usage();
                               return std::pair(usage.reads, usage.writes);
                             })
      .def_property_readonly("tensors", &tensors_of)
      .def_property_readonly("definition",
                             [](const KernelSpec& self) { return held(self.definition); })
      .def_property_readonly("name",
                             [](const KernelSpec& self) {
                               return self.routine ? self.routine->name() : self.definition->name();
                             })
      .def_property_readonly("device",
                             [](const KernelSpec& self) { return device_name(self.device); })
      .def_property_readonly("dtypes", [](const KernelSpec& self) {
        std::vector<std::string_view> names;
        for (const TensorLayout& tensor : self.variant.tensors) {
          names.push_back(dtype_name(tensor.dtype));
        }
        return names;
      });
  module.def(
      "list_kernels",
      [](const Held& definition, const std::string& device, const std::vector<std::string>& dtypes,
         int order, bool jvp, bool for_wheel) {
        return list_kernels(definition, device_named(device), dtypes_named(dtypes), order, jvp,
                            for_wheel);
      },
      py::arg("definition"), py::arg("device"), py::arg("dtypes"), py::arg("order"), py::arg("jvp"),
      py::arg("for_wheel") = false);
  module.def("load_kernels", &load_kernels);
}

}  // namespace

void bind_signature(py::module_& module) {
  py::class_<Parameter>(module, "Parameter")
      .def(py::init(&make_parameter))
      .def_readonly("name", &Parameter::name)
      .def_readonly("index", &Parameter::index)
      .def_readonly("mutated", &Parameter::mutated)
      .def_property_readonly("needs_pytorch",
                             [](const Parameter& self) {
                               return self.type == ParameterType::TensorList ||
                                      self.type > ParameterType::FloatList;
                             })
      .def_property_readonly("is_tensor", &Parameter::is_tensor)
      .def_property_readonly("type", [](const Parameter& self) { return row_of(self.type).name; })
      .def_property_readonly("expected",
                             [](const Parameter& self) { return row_of(self.type).expected; });

  py::class_<TensorSpec>(module, "TensorSpec")
      .def_readonly("name", &TensorSpec::name)
      .def_readonly("batched", &TensorSpec::batched)
      .def_readonly("group", &TensorSpec::group)
      .def_readonly("optional", &TensorSpec::optional)
      .def_readonly("list", &TensorSpec::list)
      .def_readonly("mutated", &TensorSpec::mutated)
      .def_readonly("saved", &TensorSpec::saved)
      .def_property_readonly("rank", &TensorSpec::rank)
      .def_property_readonly("axes",
                             [](const TensorSpec& self) {
                               std::vector<std::string> axes;
                               axes.reserve(self.axes.size());
                               for (const SizeExpression& axis : self.axes)
                                 axes.push_back(axis.text);
                               return axes;
                             })
      .def_property_readonly("dtype", [](const TensorSpec& self) {
        return self.dtype ? std::optional(dtype_name(*self.dtype)) : std::nullopt;
      });

  py::class_<Signature>(module, "Signature")
      .def(py::init(&make_signature))
      .def("schema", &schema_of)
      .def("check_suits_formula", &check_formula_signature)
      .def_readonly("inputs", &Signature::inputs)
      .def_readonly("attributes", &Signature::attributes)
      .def_readonly("outputs", &Signature::outputs)
      .def_readonly("groups", &Signature::groups)
      .def_property_readonly("parameters", &Signature::parameters)
      .def_property_readonly("shapes",
                             [](const Signature& self) { return self.declaration.shapes; })
      .def_property_readonly("dtypes", [](const Signature& self) {
        std::vector<std::string_view> names;
        for (const DType dtype : self.declaration.dtypes) names.push_back(dtype_name(dtype));
        return names;
      });
}

void bind_definitions(py::module_& module) {
  bind_definition(module);
  bind_kernels(module);
}

}  // namespace torch_ops

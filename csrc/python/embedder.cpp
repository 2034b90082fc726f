// The runtime's calls up into Python, which torch_ops/_embedder.py answers.
#include "hosts/torch/embedder.h"

#include <pybind11/stl.h>
#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

#include <algorithm>

#include "python/bindings.h"
#include "runtime/kernel_host.h"
#include "runtime/kernel_table.h"

namespace torch_ops {
namespace {

py::handle answers;  // never released: threads may call while the process exits

py::object to_python(const c10::IValue& value) {
  if (value.isTensor()) return py::cast(value.toTensor());
  if (value.isDouble()) return py::float_(value.toDouble());
  if (value.isBool()) return py::bool_(value.toBool());
  if (value.isInt() || value.isSymInt()) return py::cast(value.toSymInt());
  if (value.isString()) return py::str(value.toStringRef());
  if (value.isDevice()) return py::cast(value.toDevice());
  if (!value.isList()) return py::none();
  py::list items;
  for (const c10::IValue& item : value.toListRef()) items.append(to_python(item));
  return items;
}

py::list to_python(const Stack& arguments) {
  py::list objects;
  for (const c10::IValue& argument : arguments) objects.append(to_python(argument));
  return objects;
}

// Python has made `results` a list of lists of tensors or None.
TensorLists from_python(const py::handle results) {
  TensorLists lists;
  for (const py::handle result : results) {
    std::vector<at::Tensor> tensors;
    for (const py::handle item : result) {
      tensors.push_back(item.is_none() ? at::Tensor() : item.cast<at::Tensor>());
    }
    lists.append(tensors);
  }
  return lists;
}

bool is_dtype(const Parameter& parameter) {
  return row_of(parameter.type).unless_none == ParameterType::DType;
}

// PyTorch passes a dtype as its number, so only the signature can tell which arguments are dtypes.
void restore_dtypes(const py::list& objects, const Definition& definition, bool is_backward) {
  const std::vector<Parameter>& parameters = definition.signature().parameters();
  if (std::none_of(parameters.begin(), parameters.end(), is_dtype)) return;
  const auto taken =
      is_backward ? match_rule(definition, nullptr) : std::vector<BackwardArgument>();
  for (size_t k = 0; k < objects.size(); ++k) {
    if (is_backward && taken[k].kind != BackwardArgument::Kind::Parameter) continue;
    if (!is_dtype(parameters[is_backward ? taken[k].index : k]) || objects[k].is_none()) continue;
    THPDtype* dtype = torch::getTHPDtype(static_cast<at::ScalarType>(objects[k].cast<int>()));
    objects[k] = py::handle(reinterpret_cast<PyObject*>(dtype));
  }
}

std::optional<TensorLists> ask(const char* question, const Function& function,
                               const Stack& arguments, bool is_backward = false) {
  const py::gil_scoped_acquire gil;
  const py::list objects = to_python(arguments);
  restore_dtypes(objects, *function.definition(), is_backward);
  const auto definition = std::const_pointer_cast<Definition>(function.definition());
  const py::object results = answers.attr(question)(definition, objects);
  return results.is_none() ? std::nullopt : std::optional(from_python(results));
}

class PythonEmbedder final : public Embedder {
 public:
  TensorLists call_backward(const Function& forward, const Stack& arguments) override {
    return ask("call_backward", forward, arguments, /*is_backward=*/true).value();
  }

  std::optional<TensorLists> call_fake(const Function& function, const Stack& arguments) override {
    return ask("call_fake", function, arguments);
  }

  std::optional<TensorLists> call_on_shards(const Function& function,
                                            const Stack& arguments) override {
    return ask("call_on_shards", function, arguments);
  }

  int64_t vmap_level() override {
    const py::gil_scoped_acquire gil;
    return answers.attr("vmap_level")().cast<int64_t>();
  }

  bool is_tracing_to_store() override {
    const py::gil_scoped_acquire gil;
    return answers.attr("is_tracing_to_store")().cast<bool>();
  }

  bool is_cuda_only(const Function& function) override {
    const py::gil_scoped_acquire gil;
    const auto definition = std::const_pointer_cast<Definition>(function.definition());
    return answers.attr("is_cuda_only")(definition).cast<bool>();
  }

  void throw_error(const char* name, const std::string& message) override {
    const py::gil_scoped_acquire gil;
    answers.attr("throw_error")(name, message);
  }

  void note_tracing(const Function& function) override {
    const py::gil_scoped_acquire gil;
    answers.attr("note_tracing")(function.definition()->name());
  }

  void observe(const Observation& seen) override {
    const py::gil_scoped_acquire gil;
    const std::vector<at::Tensor> results(seen.results.flat.begin(), seen.results.flat.end());
    const std::string name = seen.function.name() + (seen.is_python_backward ? "_backward" : "");
    const auto forward = seen.gradient_of ? std::optional(seen.gradient_of->name()) : std::nullopt;
    answers.attr("observe")(name, forward, to_python(seen.arguments), results, seen.seconds);
  }
};

void build_in_python(const KernelSpec& spec) {
  const py::gil_scoped_acquire gil;
  answers.attr("build_kernel")(KernelSpec(spec));
}

unsigned long main_thread = 0;  // NOLINT(google-runtime-int): the type of Python's identifier

// Python runs its handlers of signals on that thread alone.
void raise_pending_signals() {
  if (PyThread_get_thread_ident() != main_thread) return;
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

}  // namespace

void bind_embedder(py::module_& module) {
  module.def("embed", [](py::object python_side) {
    answers = python_side.release();
    set_embedder(*new PythonEmbedder);
    set_kernel_builder(build_in_python);
    const py::object thread = py::module_::import("threading").attr("main_thread")();
    main_thread = thread.attr("ident").cast<decltype(main_thread)>();
    set_interrupt_check(raise_pending_signals);
  });
  module.def("set_observing", [](bool is_on) { embedder().is_observing = is_on; });
}

}  // namespace torch_ops

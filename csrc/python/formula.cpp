// The formula builder for the tracer, and programs for the tests of the compiler.
#include "compiler/formula/formula.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <optional>

#include "compiler/compile.h"
#include "compiler/formula/declare.h"
#include "compiler/interpret.h"
#include "compiler/print.h"
#include "compiler/serialize.h"

namespace py = pybind11;

namespace torch_ops {
namespace {

// Python may keep either handle after its trace has ended.
struct NodeHandle {
  std::shared_ptr<const Formula> owner;
  Value value;
};

struct TensorHandle {
  std::shared_ptr<const Formula> owner;
  Indexable tensor;
};

// A Python bool, int or float, or a NodeHandle.
using Term = py::object;
using Terms = std::vector<Term>;
using Rules = std::vector<py::object>;

py::object to_python(const std::shared_ptr<const Formula>& owner, Value value) {
  return py::cast(NodeHandle{owner, value});
}

// A fixed size is a Python int, so that Python can loop over it.
py::tuple shape_of(const std::shared_ptr<const Formula>& owner, const Values& sizes) {
  py::list shape;
  for (Value size : sizes) {
    shape.append(size.is_constant() ? py::int_(size.integer()) : to_python(owner, size));
  }
  return shape;
}

std::vector<Boundary> boundaries_of(const Rules& rules) {
  std::vector<Boundary> boundaries;
  for (const py::object& rule : rules) {
    if (rule.is_none()) {
      boundaries.emplace_back();
    } else if (py::isinstance<py::str>(rule)) {
      boundaries.push_back(parse_boundary(rule.cast<std::string>()));
    } else {
      boundaries.push_back({Boundary::Mode::Number, rule.cast<double>()});
    }
  }
  return boundaries;
}

bool is_real(const Term& term) {
  return py::isinstance<NodeHandle>(term) ? term.cast<NodeHandle&>().value.type() == Type::Real
                                          : py::isinstance<py::float_>(term);
}

class Builder {
 public:
  explicit Builder(const Signature& signature)
      : signature_(signature), formula_(std::make_shared<Formula>(declare(signature))) {}

  Program program() { return formula_->program(); }
  bool has_shapes() { return signature_.has_shapes(); }

  // Each parameter's name, its index, and the number of its named axes or None for an attribute.
  py::list parameters() {
    py::list parameters;
    for (const Parameter& parameter : signature_.parameters()) {
      std::optional<int> rank;
      if (parameter.is_tensor()) rank = signature_.inputs[parameter.index].rank();
      parameters.append(py::make_tuple(parameter.name, parameter.index, rank));
    }
    return parameters;
  }

  std::vector<int> output_ranks() {
    std::vector<int> ranks;
    for (const TensorSpec& output : signature_.outputs) ranks.push_back(output.rank());
    return ranks;
  }

  NodeHandle attribute(int64_t position) {
    return node(graph().attribute(position, formula_->program().attributes.at(position).type));
  }

  TensorHandle input(size_t position, const Rules& rules) {
    return {formula_, formula_->input(position, boundaries_of(rules))};
  }

  TensorHandle stage(const std::string& name, const Terms& shape, const Rules& rules,
                     const py::function& function) {
    return {formula_, formula_->stage(name, values(shape), boundaries_of(rules), body(function))};
  }

  TensorHandle scatter_add(const std::string& name, const Terms& shape, const Rules& rules,
                           const Terms& ends, const py::function& function) {
    const auto contribute = [&](const Values& indices) {
      Values parts = values(call_with(function, indices).cast<Terms>());
      const Value added = parts.back();
      parts.pop_back();
      return Contribution{parts, added};
    };
    return {formula_, formula_->scatter_add(name, values(shape), boundaries_of(rules),
                                            extents(ends), contribute)};
  }

  TensorHandle table(const Terms& shape, const Rules& rules, const Terms& elements) {
    return {formula_, formula_->table(values(shape), boundaries_of(rules), operands(elements))};
  }

  NodeHandle call(const std::string& operation, const Terms& terms) {
    return node(formula_->call(operation, operands(terms, operation == "div")));
  }

  NodeHandle read(const TensorHandle& tensor, const Terms& indices) {
    return node(formula_->read(own(tensor), values(indices)));
  }

  NodeHandle reduce(Combine combine, const Terms& ends, const py::function& function) {
    return node(formula_->reduce(combine, extents(ends), body(function)));
  }

  NodeHandle position_of(Combine extreme, const Terms& ends, const py::function& function) {
    return node(formula_->position_of(extreme, extents(ends).at(0), body(function)));
  }

  void define_output(size_t position, const py::function& function) {
    formula_->define_output(position, body(function));
  }

  void copy_to_output(size_t position, const TensorHandle& tensor) {
    formula_->copy_to_output(position, own(tensor));
  }

  void append_output(const std::string& name, const Term& term) {
    formula_->append_output(name, value(term));
  }

 private:
  Graph& graph() const { return *formula_->program().graph; }
  NodeHandle node(Value value) const { return {formula_, value}; }

  const Indexable& own(const TensorHandle& handle) const {
    if (handle.owner != formula_) {
      throw FormulaTypeError(handle.tensor.name +
                             " was kept from another formula's trace: make it again here, or pass "
                             "it in as a parameter");
    }
    return handle.tensor;
  }

  Value value(const Term& term, bool meets_real = false) const {
    if (py::isinstance<NodeHandle>(term)) return term.cast<NodeHandle&>().value;
    if (py::isinstance<py::bool_>(term)) return graph().boolean(term.cast<bool>());
    if (py::isinstance<py::int_>(term)) {
      int overflow = 0;
      const int64_t number = PyLong_AsLongLongAndOverflow(term.ptr(), &overflow);
      if (overflow == 0) return graph().integer(number);
      if (!meets_real) {
        throw std::invalid_argument(
            "integers in a formula are int64, and this one does not fit: write it as a float");
      }
    }
    return graph().real(py::float_(term));
  }

  Values values(const Terms& terms, bool meets_real = false) const {
    Values converted;
    for (const Term& term : terms) converted.push_back(value(term, meets_real));
    return converted;
  }

  // Terms that will be promoted together.
  Values operands(const Terms& terms, bool to_real = false) const {
    return values(terms, to_real || std::any_of(terms.begin(), terms.end(), is_real));
  }

  // `ends` holds each range's start, then its stop.
  std::vector<Extent> extents(const Terms& ends) const {
    std::vector<Extent> ranges;
    for (size_t k = 0; k + 1 < ends.size(); k += 2) {
      ranges.push_back({value(ends[k]), value(ends[k + 1])});
    }
    return ranges;
  }

  py::object call_with(const py::function& function, const Values& indices) const {
    py::list nodes;
    for (Value index : indices) nodes.append(node(index));
    return function(nodes);
  }

  Formula::Body body(const py::function& function) const {
    return [this, &function](const Values& indices) { return value(call_with(function, indices)); };
  }

  Signature signature_;
  std::shared_ptr<Formula> formula_;
};

// While defining, a limit is a ValueError; elsewhere it is a RuntimeError.
template <class Result, class... Arguments>
auto defining(Result (Builder::*method)(Arguments...)) {
  return [method](Builder& builder, Arguments... arguments) {
    try {
      return (builder.*method)(arguments...);
    } catch (const LimitError& error) {
      throw py::value_error(error.what());
    }
  };
}

Scalar scalar_of(py::handle number, Type type) {
  return type == Type::Real ? Scalar{number.cast<double>(), 0} : Scalar{0, number.cast<int64_t>()};
}

// Tensors are flat lists. Gives each output's shape, whether it is real, and its elements.
py::list interpret_lists(const Program& program, const py::dict& sizes, const py::dict& attributes,
                         const py::list& inputs) {
  std::vector<int64_t> extents;
  for (const std::string& name : program.sizes) {
    extents.push_back(sizes[py::str(name)].cast<int64_t>());
  }
  std::vector<Scalar> scalars;
  for (const auto& [name, type] : program.attributes) {
    scalars.push_back(scalar_of(attributes[py::str(name)], type));
  }
  std::vector<std::vector<Scalar>> tensors;
  for (const int64_t id : program.buffers_with(Role::Input)) {
    std::vector<Scalar> elements;
    for (const py::handle number : inputs[tensors.size()]) {
      elements.push_back(scalar_of(number, program.buffers[id].type));
    }
    tensors.push_back(std::move(elements));
  }
  const std::vector<int64_t> outputs = program.buffers_with(Role::Output);
  py::list results;
  for (const Array& array : interpret(program, extents, scalars, tensors)) {
    const Type type = program.buffers[outputs[results.size()]].type;
    py::list elements;
    for (const auto& [real, integer] : array.elements) {
      elements.append(type == Type::Real ? py::cast(real) : py::cast(integer));
    }
    results.append(py::make_tuple(array.shape, type == Type::Real, elements));
  }
  return results;
}

// The program, and for each of its inputs the Origin's kind and index.
py::tuple as_tuple(const Derivative& derivative) {
  py::list origins;
  for (const auto& [kind, index] : derivative.inputs) {
    origins.append(py::make_tuple(static_cast<int>(kind), index));
  }
  return py::make_tuple(derivative.program, origins);
}

void bind_program(py::module_& module) {
  using Flags = const std::vector<bool>&;
  py::class_<Program>(module, "Program")
      .def("__str__", [](const Program& program) { return describe(program); })
      .def("serialize", &serialize)
      .def_static("deserialize", [](const std::string& text) { return deserialize(text); })
      .def("normalize", &normalize)
      .def("interpret", &interpret_lists)
      .def("vjp", [](const Program& program, Flags needed,
                     Flags present) { return as_tuple(vjp(program, needed, present)); })
      .def("jvp",
           [](const Program& program, Flags present) { return as_tuple(jvp(program, present)); });
}

}  // namespace

void bind_formula(py::module_& module) {
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const FormulaTypeError& error) {
      PyErr_SetString(PyExc_TypeError, error.what());
    }
  });
  bind_program(module);

  py::enum_<Combine>(module, "Combine")
      .value("add", Combine::Add)
      .value("max", Combine::Max)
      .value("min", Combine::Min);

  py::class_<NodeHandle>(module, "FormulaNode").def("__str__", [](const NodeHandle& node) {
    return describe(node.owner->program(), node.value);
  });

  py::class_<TensorHandle>(module, "FormulaTensor")
      .def_property_readonly("name", [](const TensorHandle& self) { return self.tensor.name; })
      .def_property_readonly("shape", [](const TensorHandle& self) {
        return shape_of(self.owner, self.tensor.shape);
      });

  module.def("check_boundaries", [](const Rules& rules) { boundaries_of(rules); });

  py::class_<Builder>(module, "FormulaBuilder")
      .def(py::init<const Signature&>())
      .def("program", &Builder::program)
      .def("has_shapes", &Builder::has_shapes)
      .def("parameters", &Builder::parameters)
      .def("output_ranks", &Builder::output_ranks)
      .def("attribute", defining(&Builder::attribute))
      .def("input", defining(&Builder::input))
      .def("stage", defining(&Builder::stage))
      .def("scatter_add", defining(&Builder::scatter_add))
      .def("table", defining(&Builder::table))
      .def("call", defining(&Builder::call))
      .def("read", defining(&Builder::read))
      .def("reduce", defining(&Builder::reduce))
      .def("position_of", defining(&Builder::position_of))
      .def("define_output", defining(&Builder::define_output))
      .def("copy_to_output", defining(&Builder::copy_to_output))
      .def("append_output", defining(&Builder::append_output));
}

}  // namespace torch_ops

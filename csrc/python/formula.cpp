// The formula builder for the tracer.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <optional>

#include "formula/transcript.h"
#include "ir/print.h"

namespace py = pybind11;

namespace torch_ops {
namespace {

// Python may keep either handle after its trace has ended.
struct NodeHandle {
  std::shared_ptr<const Transcriber> owner;
  Term term;

  Value value() const { return owner->value(term); }
};

struct TensorHandle {
  std::shared_ptr<const Transcriber> owner;
  Term term;

  const Indexable& tensor() const { return owner->tensor(term); }
};

// Each is a Python bool, int or float, or a NodeHandle.
using Operands = std::vector<py::object>;
using Rules = std::vector<py::object>;
using Tensors = std::vector<TensorHandle>;

// A fixed size is a Python int, so that Python can loop over it.
py::tuple shape_of(const TensorHandle& handle) {
  py::list shape;
  for (const Value size : handle.tensor().shape) {
    const Term term{Term::Kind::Size, handle.term.number, static_cast<int64_t>(shape.size())};
    shape.append(size.is_constant() ? py::object(py::int_(size.integer()))
                                    : py::cast(NodeHandle{handle.owner, term}));
  }
  return shape;
}

BoundaryRule rule_of(const py::object& rule) {
  if (rule.is_none()) return {};
  if (py::isinstance<py::str>(rule)) return parse_boundary(rule.cast<std::string>());
  return {Boundary::Mode::Number, rule.cast<double>()};
}

std::vector<Boundary> boundaries_of(const Rules& rules) {
  std::vector<Boundary> boundaries;
  for (const py::object& rule : rules) {
    if (py::hasattr(rule, "high")) {
      boundaries.push_back({rule_of(rule.attr("low")), rule_of(rule.attr("high"))});
    } else {
      boundaries.push_back({rule_of(rule)});
    }
  }
  return boundaries;
}

bool is_real(const py::object& operand) {
  return py::isinstance<NodeHandle>(operand)
             ? operand.cast<NodeHandle&>().value().type() == Type::Real
             : py::isinstance<py::float_>(operand);
}

const char* kind_of(Type type) {
  return type == Type::Real ? "float" : type == Type::Int ? "long" : "bool";
}

// None unless it is an integer or a bool that is known.
py::object constant_of(const NodeHandle& node) {
  const Value value = node.value();
  if (!value.is_constant() || value.type() == Type::Real) return py::none();
  return value.type() == Type::Int ? py::object(py::int_(value.integer()))
                                   : py::bool_(value.integer() != 0);
}

Term integer(int64_t number) { return {Term::Kind::Int, number}; }

// Turns Python's objects into calls of the language.
class Builder {
 public:
  explicit Builder(const Signature& signature)
      : signature_(signature),
        transcriber_(std::make_shared<Transcriber>(signature, Format::Two)) {}

  TracedProgram program() { return {transcriber_->program(), transcriber_->transcript()}; }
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

  NodeHandle attribute(int64_t position) { return node({"attribute", "", {integer(position)}}); }

  TensorHandle input(int64_t position, const Rules& rules) {
    return tensor({"input", "", {integer(position)}, {}, boundaries_of(rules)});
  }

  TensorHandle stage(const std::string& name, const Operands& shape, const Rules& rules,
                     const py::function& function) {
    return tensor({"stage", name, {}, terms(shape), boundaries_of(rules)}, body(function));
  }

  // `ends` holds each range's start, then its stop.
  TensorHandle scatter(const std::string& kind, const std::string& name, const Operands& shape,
                       const Rules& rules, const Operands& ends, const py::function& function) {
    return tensor({kind, name, terms(ends), terms(shape), boundaries_of(rules)},
                  scatter_body(function));
  }

  // With no `rules` it has those of the base.
  TensorHandle scatter_onto(const std::string& name, const TensorHandle& base, const Rules& rules,
                            const Operands& ends, const py::function& function) {
    Terms arguments = terms(ends);
    arguments.insert(arguments.begin(), own(base));
    return tensor({"scatter_onto", name, arguments, {}, boundaries_of(rules)},
                  scatter_body(function));
  }

  // `function` gets the step and the states, and returns the next states and then the records.
  // So does this, for all the steps.
  Tensors scan(const py::object& steps, const Tensors& initial, bool reverse, int64_t checkpoint,
               const py::function& function) {
    Terms arguments = {integer(reverse), integer(checkpoint), term(steps)};
    for (const TensorHandle& part : initial) arguments.push_back(own(part));
    const int64_t number = transcriber_->call_count();
    Terms results;
    transcriber_->run({"scan", "", arguments}, [&](const Terms& step) {
      const py::object next =
          function(NodeHandle{transcriber_, step[0]}, parts(number, initial.size()));
      for (const TensorHandle& part : next.cast<Tensors>()) results.push_back(own(part));
      return results;
    });
    return parts(number, results.size());
  }

  // `outside` is a function of the indices, or a number of the boundary's type. `function` gets the
  // recurrence and the indices.
  TensorHandle recurrence(const std::string& name, const Operands& shape, const Rules& rules,
                          const py::object& outside, bool reverse, int64_t checkpoint,
                          const py::function& function) {
    const Term rank = integer(static_cast<int64_t>(shape.size()));
    const Term boundary =
        py::isinstance<py::function>(outside)
            ? tensor({"boundary", "", {rank}}, body(outside.cast<py::function>())).term
            : term(outside);
    const int64_t number = transcriber_->call_count();
    const Terms arguments = {integer(reverse), integer(checkpoint), boundary};
    return tensor({"recurrence", name, arguments, terms(shape), boundaries_of(rules)},
                  [&](const Terms& indices) {
                    return Terms{term(function(parts(number, 1)[0], nodes_of(indices)))};
                  });
  }

  TensorHandle table(const Operands& shape, const Rules& rules, const Operands& elements) {
    return tensor({"table", "", promoted_together(elements), terms(shape), boundaries_of(rules)});
  }

  NodeHandle call(const std::string& operation, const Operands& operands) {
    return node({"apply", operation, promoted_together(operands, operation == "div")});
  }

  NodeHandle read(const TensorHandle& handle, const Operands& indices, bool is_plain) {
    Terms arguments = terms(indices);
    arguments.insert(arguments.begin(), own(handle));
    return node({is_plain ? "element" : "read", "", std::move(arguments)});
  }

  void require(const std::string& rule, const Operands& operands) {
    transcriber_->run({"require", rule, terms(operands)});
  }

  NodeHandle output_size(int64_t position, int64_t axis) {
    return node({"output_size", "", {integer(position), integer(axis)}});
  }

  NodeHandle reduce(Combine combine, const Operands& ends, const py::function& function) {
    const char* extreme = combine == Combine::Max ? "amax" : "amin";
    return node({combine == Combine::Add ? "sum" : extreme, "", terms(ends)}, body(function));
  }

  NodeHandle position_of(Combine extreme, const Operands& ends, const py::function& function) {
    return node({extreme == Combine::Max ? "argmax" : "argmin", "", terms(ends)}, body(function));
  }

  void define_output(int64_t position, const py::function& function) {
    transcriber_->run({"output", "", {integer(position)}}, body(function));
  }

  void copy_to_output(int64_t position, const TensorHandle& handle) {
    transcriber_->run({"copy", "", {integer(position), own(handle)}});
  }

  void append_output(const std::string& name, const py::object& operand) {
    transcriber_->run({"append", name, {term(operand)}});
  }

 private:
  NodeHandle node(const LanguageCall& call, const Transcriber::Body& body = {}) {
    return {transcriber_, {Term::Kind::Value, transcriber_->run(call, body)}};
  }

  TensorHandle tensor(const LanguageCall& call, const Transcriber::Body& body = {}) {
    return {transcriber_, {Term::Kind::Tensor, transcriber_->run(call, body)}};
  }

  Term own(const TensorHandle& handle) const {
    if (handle.owner == transcriber_) return handle.term;
    throw FormulaTypeError(handle.tensor().name +
                           " was kept from another formula's trace: make it again here, or pass "
                           "it in as a parameter");
  }

  Term own(const NodeHandle& handle) const {
    if (handle.owner == transcriber_) return handle.term;
    throw FormulaTypeError(
        "this value was kept from another formula's trace: compute it again here, or pass it in "
        "as a parameter");
  }

  Term term(const py::object& operand, bool meets_real = false) const {
    if (py::isinstance<NodeHandle>(operand)) return own(operand.cast<NodeHandle&>());
    if (py::isinstance<py::bool_>(operand)) return {Term::Kind::Bool, operand.cast<bool>() ? 1 : 0};
    if (py::isinstance<py::int_>(operand)) {
      int overflow = 0;
      const int64_t number = PyLong_AsLongLongAndOverflow(operand.ptr(), &overflow);
      if (overflow == 0) return integer(number);
      if (!meets_real) {
        throw std::invalid_argument(
            "integers in a formula are int64, and this one does not fit: write it as a float");
      }
    }
    return Term::real(py::float_(operand));
  }

  Terms terms(const Operands& operands, bool meets_real = false) const {
    Terms converted;
    for (const py::object& operand : operands) converted.push_back(term(operand, meets_real));
    return converted;
  }

  Terms promoted_together(const Operands& operands, bool to_real = false) const {
    return terms(operands, to_real || std::any_of(operands.begin(), operands.end(), is_real));
  }

  Tensors parts(int64_t call, size_t count) {
    Tensors all;
    while (all.size() < count) {
      all.push_back(
          tensor({"part", "", {integer(call), integer(static_cast<int64_t>(all.size()))}}));
    }
    return all;
  }

  py::list nodes_of(const Terms& indices) const {
    py::list nodes;
    for (const Term& index : indices) nodes.append(NodeHandle{transcriber_, index});
    return nodes;
  }

  Transcriber::Body body(const py::function& function) const {
    return [this, &function](const Terms& indices) {
      return Terms{term(function(nodes_of(indices)))};
    };
  }

  Transcriber::Body scatter_body(const py::function& function) const {
    return [this, &function](const Terms& indices) {
      return terms(function(nodes_of(indices)).cast<Operands>());
    };
  }

  Signature signature_;
  std::shared_ptr<Transcriber> transcriber_;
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

}  // namespace

void bind_formula(py::module_& module) {
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const FormulaTypeError& error) {
      PyErr_SetString(PyExc_TypeError, error.what());
    }
  });

  py::enum_<Combine>(module, "Combine")
      .value("add", Combine::Add)
      .value("max", Combine::Max)
      .value("min", Combine::Min);

  py::class_<NodeHandle>(module, "FormulaNode")
      .def("__str__",
           [](const NodeHandle& self) { return describe(self.owner->program(), self.value()); })
      .def_property_readonly("id", [](const NodeHandle& self) { return self.value().id(); })
      .def_property_readonly("kind",
                             [](const NodeHandle& self) { return kind_of(self.value().type()); })
      .def_property_readonly("constant", &constant_of)
      .def_property_readonly("is_static", [](const NodeHandle& self) {
        return self.value().free_variables().empty() && !self.value().node().has_load;
      });

  py::class_<TensorHandle>(module, "FormulaTensor")
      .def_property_readonly("name", [](const TensorHandle& self) { return self.tensor().name; })
      .def_property_readonly("shape", &shape_of)
      .def_property_readonly("enclosing_count", [](const TensorHandle& self) {
        return self.tensor().outer_indices.size();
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
      .def("scatter", defining(&Builder::scatter))
      .def("scatter_onto", defining(&Builder::scatter_onto))
      .def("scan", defining(&Builder::scan))
      .def("recurrence", defining(&Builder::recurrence))
      .def("table", defining(&Builder::table))
      .def("call", defining(&Builder::call))
      .def("read", defining(&Builder::read))
      .def("require", defining(&Builder::require))
      .def("output_size", defining(&Builder::output_size))
      .def("reduce", defining(&Builder::reduce))
      .def("position_of", defining(&Builder::position_of))
      .def("define_output", defining(&Builder::define_output))
      .def("copy_to_output", defining(&Builder::copy_to_output))
      .def("append_output", defining(&Builder::append_output));
}

}  // namespace torch_ops

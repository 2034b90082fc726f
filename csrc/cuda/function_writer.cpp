#include "cuda/function_writer.h"

#include <algorithm>
#include <array>

#include "cuda/passes.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/long_sums.h"

namespace torch_ops::cuda {
namespace {

// Loops with no more steps than this in all need no flushes, and an innermost one is unrolled.
constexpr int64_t kMostPlainSteps = kTermsPerRun / 2;
constexpr int64_t kMostUnrolledSteps = 9;

bool are_short(const Values& variables) {
  int64_t steps = 1;
  for (const Value variable : variables) {
    const int64_t extent = fixed_extent(variable).value_or(INT64_MAX);
    if (extent == 0 || extent > kMostPlainSteps / steps) return false;
    steps *= extent;
  }
  return true;
}

// The host's math library and the device's differ in the last bits.
bool is_approximate(Value node) {
  return node.kind() == Kind::Apply && node.type() == Type::Real &&
         primitive(node.prim()).accuracy == Accuracy::Approximate;
}

// Whether detail/cuda/indices.h has it, or C++ does, for 32-bit integers.
bool has_narrow_form(Prim prim) {
  constexpr std::array kPrims = {Prim::FloorDiv, Prim::FloorMod,  Prim::Minimum, Prim::Maximum,
                                 Prim::Less,     Prim::LessEqual, Prim::Equal,   Prim::NotEqual,
                                 Prim::Select,   Prim::ToReal,    Prim::InRange, Prim::Wrap,
                                 Prim::Reflect,  Prim::Replicate};
  return std::find(kPrims.begin(), kPrims.end(), prim) != kPrims.end();
}

}  // namespace

std::string with_totals(std::string arguments, const Totals& totals) {
  for (const NamedTotal& total : totals) arguments += (arguments.empty() ? "" : ", ") + total.name;
  return arguments;
}

FunctionWriter::FunctionWriter(const Glossary& glossary, Place place, FunctionWriter* host)
    : glossary_(glossary),
      place_(place),
      host_(host),
      index_type_(place == Place::Device ? "Index" : "int64_t"),
      scopes_(1) {}

std::string FunctionWriter::type_of(Value value) {
  return magnitudes_.is_narrow(value) ? index_type_ : type_name(value.type());
}

std::string FunctionWriter::as(const std::string& type, Value value) {
  return type_of(value) == type ? (*this)(value) : type + "(" + (*this)(value) + ")";
}

bool FunctionWriter::can_name(Value value) const {
  const Values& variables = value.free_variables();
  return std::all_of(variables.begin(), variables.end(),
                     [this](Value variable) { return name_of(variable) != nullptr; });
}

const std::string* FunctionWriter::name_of(Value value) const {
  for (const Scope& scope : scopes_) {
    if (const auto entry = scope.names.find(value); entry != scope.names.end()) {
      return &entry->second;
    }
  }
  return nullptr;
}

// This also reaches what reductions share with the loops around them, and so hoists it.
std::string FunctionWriter::operator()(Value value) {
  const auto is_known = [this](Value node) { return name_of(node) != nullptr; };
  const auto is_left = [&](Value node) {
    if (!is_known(node)) take_from_host(node);
    return !is_known(node);
  };
  for (const Value node : topological({value}, is_left)) {
    if (!is_known(node) && can_name(node)) define(node);
  }
  if (!is_known(value)) throw std::logic_error("a variable is used outside its loop");
  return *name_of(value);
}

std::vector<std::string> FunctionWriter::operator()(const Values& values) {
  std::vector<std::string> names;
  names.reserve(values.size());
  for (const Value value : values) names.push_back((*this)(value));
  return names;
}

// The scope of its innermost variable, or the branches that stand right inside that.
size_t FunctionWriter::home_of(Value value) const {
  size_t depth = 0;
  for (const Value variable : value.free_variables()) {
    size_t own = 0;
    while (scopes_[own].names.count(variable) == 0) ++own;
    depth = std::max(depth, own);
  }
  for (size_t own = depth; own < scopes_.size(); ++own) {
    if (scopes_[own].is_apart && (value.node().has_step || value.node().has_load)) depth = own;
  }
  while (depth + 1 < scopes_.size() && scopes_[depth + 1].is_branch) ++depth;
  return depth;
}

// An extent may depend on such a value, and both sides must agree on what was allocated.
void FunctionWriter::take_from_host(Value node) {
  if (host_ == nullptr || !is_approximate(node) || !is_call_constant(node)) return;
  scopes_.front().names[node] = arguments_used_[node] = (*host_)(node);
}

void FunctionWriter::define(Value node) {
  if (node.is_constant()) {
    scopes_.front().names[node] =
        type_of(node) == "Index" ? "Index(" + std::to_string(node.integer()) + ")" : literal(node);
  } else if (node.kind() == Kind::Step) {
    const std::string name = step_name(node.integer());
    if (own_steps_.count(node.integer()) == 0) arguments_used_[node] = name;
    scopes_.front().names[node] = type_of(node) == "Index" ? "Index(" + name + ")" : name;
  } else if (node.kind() == Kind::Size || node.kind() == Kind::Attribute) {
    const std::string& name = arguments_used_[node] = glossary_.arguments.at(node);
    scopes_.front().names[node] = type_of(node) == "Index" ? "Index(" + name + ")" : name;
  } else {
    // The scopes inside its home are set aside, since a reduction opens scopes of its own.
    const auto inside = scopes_.begin() + static_cast<ptrdiff_t>(home_of(node)) + 1;
    std::vector<Scope> aside(std::make_move_iterator(inside),
                             std::make_move_iterator(scopes_.end()));
    scopes_.erase(inside, scopes_.end());
    const std::string value = expression(node);
    const std::string name = scopes_.back().names[node] =
        names_.numbered(place_ == Place::Host ? "uniform" : "v");
    line("const " + type_of(node) + " " + name + " = " + value + ";");
    std::move(aside.begin(), aside.end(), std::back_inserter(scopes_));
  }
}

std::string FunctionWriter::expression(Value node) {
  if (node.kind() == Kind::Reduce) {
    const Totals result = declare({{node.combine(), node.type(), {}}});
    loop({node.operands().begin() + 1, node.operands().end()}, result,
         [&](const Totals& own) { line(own[0].name + ".add(" + (*this)(node[0]) + ");"); });
    return result[0].name + ".value()";
  }
  if (node.kind() == Kind::Load) {
    const std::string type = type_name(node.type());
    const Value exists = is_inside(node.integer(), node.operands());
    const std::string read = "load<" + type + ">(" + address(node.integer(), node.operands()) + ")";
    return exists.is_constant(1) ? read : (*this)(exists) + " ? " + read + " : " + type + "()";
  }
  if (node.kind() != Kind::Affine) return application(node);
  if (magnitudes_.is_narrow(node)) return spell_sum(node, (*this)(node.operands()));
  // Integers must wrap, and device code has no -fwrapv.
  const auto as_word = [](int64_t number) {
    return "uint64_t(" + (number == INT64_MIN ? "INT64_MIN" : std::to_string(number)) + ")";
  };
  std::vector<std::string> terms;
  for (size_t k = 0; k < node.operands().size(); ++k) {
    const int64_t coefficient = node.coefficients()[k];
    terms.push_back((coefficient == 1 ? "" : as_word(coefficient) + " * ") +
                    as("uint64_t", node[k]));
  }
  if (node.integer() != 0) terms.push_back(as_word(node.integer()));
  return "int64_t(" + join(terms, " + ") + ")";
}

std::string FunctionWriter::application(Value node) {
  const bool is_narrow =
      has_narrow_form(node.prim()) &&
      std::all_of(node.operands().begin(), node.operands().end(),
                  [this](Value v) { return v.type() != Type::Int || magnitudes_.is_narrow(v); });
  std::vector<std::string> operands;
  for (const Value operand : node.operands()) {
    operands.push_back(is_narrow ? (*this)(operand) : as(type_name(operand.type()), operand));
  }
  if (node.is(Prim::Mul) && node.type() == Type::Int) return "times(" + join(operands) + ")";
  return spell(node.prim(), node.type(), operands);
}

Value FunctionWriter::is_inside(int64_t buffer, const Values& indices) const {
  return in_range(*glossary_.program.graph, indices, glossary_.program.buffers[buffer].shape);
}

std::string FunctionWriter::address(int64_t buffer, const Values& indices) {
  buffers_used_.insert(buffer);
  if (indices.empty()) return glossary_.buffers[buffer];
  const Values& shape = glossary_.program.buffers[buffer].shape;
  std::string offset = as(index_type_, indices[0]);
  for (size_t axis = 1; axis < indices.size(); ++axis) {
    offset.insert(0, "(").append(" * " + as(index_type_, shape[axis]));
    offset.append(" + " + as(index_type_, indices[axis]) + ")");
  }
  return glossary_.buffers[buffer] + " + " + offset;
}

std::string FunctionWriter::steps(Value variable) {
  if (variable[0].is_constant(0) && variable[1].kind() == Kind::Size) return (*this)(variable[1]);
  const std::string type = type_of(variable);
  return "steps(" + join({as(type, variable[0]), as(type, variable[1])}) + ")";
}

void FunctionWriter::block(const std::string& header, const Action& body,
                           const std::string& footer) {
  scopes_.emplace_back();
  body();
  close_scope(header, footer);
}

void FunctionWriter::close_scope(const std::string& header, const std::string& footer) {
  const std::string inside = std::move(scopes_.back().text);
  scopes_.pop_back();
  line(header + "\n" + inside + footer);
}

void FunctionWriter::only_if(const std::string& condition, const Action& body) {
  block("if (" + condition + ") {", [&] {
    scopes_.back().is_branch = true;
    body();
  });
}

void FunctionWriter::apart(const std::string& header, const Action& body) {
  block(header, [&] {
    scopes_.back().is_apart = true;
    body();
  });
}

void FunctionWriter::declare_view(int64_t view) {
  const Program& program = glossary_.program;
  const int64_t memory = memory_of(program, view);
  std::string offset = as("int64_t", slot_of(program, view));
  for (const Value extent : program.buffers[view].shape) offset += " * " + as("int64_t", extent);
  buffers_used_.insert(memory);
  line("[[maybe_unused]] auto* const " + glossary_.buffers[view] + " = " +
       glossary_.buffers[memory] + " + " + offset + ";");
}

void FunctionWriter::for_each_step(int64_t loop, const Block& block, const Action& body) {
  const Program& program = glossary_.program;
  own_steps_.insert(loop);
  const std::string begin = as("int64_t", program.loops[loop].begin);
  const std::string end = as("int64_t", program.loops[loop].end);
  apart(spell_steps(program, loop, begin, end), [&] {
    for (const auto& [scope, view] : views_by_scope(program, block)) {
      if (scope == loop) declare_view(view);
    }
    body();
  });
}

void FunctionWriter::bind(Value variable, const std::string& step) {
  const std::string start = variable[0].is_constant(0) ? "" : (*this)(variable[0]) + " + ";
  const std::string name = scopes_.back().names[variable] = names_.numbered("i");
  line("[[maybe_unused]] const " + type_of(variable) + " " + name + " = " + start + step + ";");
}

Totals FunctionWriter::declare(Totals totals) {
  for (NamedTotal& total : totals) {
    total.name = names_.numbered("total");
    total.depth = scopes_.size();
    line("Total<" + combiner_name(total.combine) + ", " + type_name(total.type) + "> " +
         total.name + "{" + literal(identity(*glossary_.program.graph, total.combine, total.type)) +
         "};");
  }
  return totals;
}

void FunctionWriter::plain_loops(const Values& variables, const Action& body) {
  if (variables.empty()) return body();
  const int64_t extent = fixed_extent(variables[0]).value_or(0);
  const std::string step = names_.numbered("step");
  std::string header = "for (" + type_of(variables[0]) + " " + step + " = 0; " + step + " < " +
                       std::to_string(extent) + "; ++" + step + ") {";
  const int loops_before = loops_written_;
  scopes_.emplace_back();
  bind(variables[0], step);
  plain_loops({variables.begin() + 1, variables.end()}, body);
  if (loops_written_++ == loops_before && extent <= kMostUnrolledSteps) {
    header.insert(0, "#pragma unroll\n");
  }
  close_scope(header, "}");
}

// An inner loop keeps subtotals, so that no one float takes a long run of terms.
void FunctionWriter::loop(const Values& variables, const Totals& totals, const Accumulation& body) {
  if (variables.empty()) return body(totals);
  const bool is_inner = !totals.empty() && totals[0].depth != scopes_.size();
  const Totals own = is_inner ? declare(totals) : totals;
  if (place_ == Place::Device && are_short(variables)) {
    plain_loops(variables, [&] { body(own); });
  } else {
    const std::string step = names_.numbered("step");
    const std::string function = place_ == Place::Device ? "for_each_step" : "check.for_each_step";
    ++loops_written_;
    block(
        function + "(" + steps(variables[0]) + ", [&](" + type_of(variables[0]) + " " + step +
            ") {",
        [&] {
          bind(variables[0], step);
          loop({variables.begin() + 1, variables.end()}, own, body);
        },
        with_totals("}", own) + ");");
  }
  for (size_t k = 0; is_inner && k < totals.size(); ++k) {
    line(totals[k].name + ".add(" + own[k].name + ".value());");
  }
}

}  // namespace torch_ops::cuda

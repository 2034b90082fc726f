#include "cuda/function_writer.h"

#include <algorithm>
#include <array>

#include "cuda/passes.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"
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

// A kernel's parameters may take 4 KiB in all.
constexpr size_t kMostArguments = 128;

// Whether a boundary folds the sum of an index that is in range, and of a shift that the host
// knows.
bool folds_a_shift(Value node) {
  return is_folded_index(node) && is_call_constant(node[1]) && !node[0].node().has_load &&
         !is_call_constant(node[0]) &&
         in_range(IndexParts(node[0]).varying, node[1]).is_constant(1);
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

FunctionWriter::FunctionWriter(const Glossary& glossary, const Statement& launch)
    : glossary_(glossary), packing_(launch.as<Tasks>()->packing), scopes_(1) {
  Values roots = values_in(launch.body);
  if (launch.as<Tasks>()->longest_row > 0) {
    lane_of_row_ = launch.body[0].body[0].variables[0];
    for (const Value node : topological(roots)) {
      if (node.kind() == Kind::Reduce)
        roots.push_back(substitute(node[0], {{node[1], lane_of_row_}}));
    }
  }
  packed_ = packed_loads(glossary.program, packing_,
                         those(topological(roots), [](Value v) { return v.kind() == Kind::Load; }));
}

std::string FunctionWriter::type_of(Value value) {
  return magnitudes_.is_narrow(value) ? "Index" : type_name(value.type());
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
    if (!is_known(node) && can_name(node)) define_whole(node);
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

void FunctionWriter::name_argument(Value node, const std::string& parameter) {
  scopes_.front().names[node] = type_of(node) == "Index" ? "Index(" + parameter + ")" : parameter;
}

// Defines the node if that takes other values than its operands.
void FunctionWriter::define_whole(Value node) {
  if (node.kind() == Kind::Apply && node.type() != Type::Real && is_call_constant(node) &&
      arguments_used_.size() < kMostArguments) {
    name_argument(node, arguments_used_[node] = names_.numbered("uniform"));
  } else if (packed_.count(node) != 0 || (lane_of_row_ && node.kind() == Kind::Reduce) ||
             folds_a_shift(node)) {
    define(node);
  }
}

void FunctionWriter::prepare(Value load) {
  const auto place = packed_.find(load);
  (*this)((place == packed_.end() ? load : place->second.first).operands());
}

void FunctionWriter::define(Value node) {
  if (node.is_constant()) {
    scopes_.front().names[node] =
        type_of(node) == "Index" ? "Index(" + std::to_string(node.integer()) + ")" : literal(node);
  } else if (node.kind() == Kind::Step) {
    const std::string name = step_name(node.integer());
    // A loop's step may have several nodes, which differ in their bound.
    const bool is_passed = std::any_of(arguments_used_.begin(), arguments_used_.end(),
                                       [&](const auto& entry) { return entry.second == name; });
    if (own_steps_.count(node.integer()) == 0 && !is_passed) arguments_used_[node] = name;
    name_argument(node, name);
  } else if (node.kind() == Kind::Size || node.kind() == Kind::Attribute) {
    name_argument(node, arguments_used_[node] = glossary_.arguments.at(node));
  } else {
    // The scopes inside its home are set aside, since a reduction opens scopes of its own.
    const auto inside = scopes_.begin() + static_cast<ptrdiff_t>(home_of(node)) + 1;
    std::vector<Scope> aside(std::make_move_iterator(inside),
                             std::make_move_iterator(scopes_.end()));
    scopes_.erase(inside, scopes_.end());
    const std::string value = expression(node);
    const std::string name = scopes_.back().names[node] = names_.numbered("v");
    line("const " + type_of(node) + " " + name + " = " + value + ";");
    std::move(aside.begin(), aside.end(), std::back_inserter(scopes_));
  }
}

std::string FunctionWriter::reduction(Value node) {
  if (lane_of_row_) {
    const Value start = identity(node.graph(), node.combine(), node.type());
    const std::string term =
        as(type_name(node.type()), substitute(node[0], {{node[1], lane_of_row_}}));
    return "reduce_row<" +
           join({std::to_string(row_reductions_++), combiner_name(node.combine())}) + ">(" +
           join({"is_in_row", term, literal(start)}) + ")";
  }
  const Totals result = declare({{node.combine(), node.type(), {}}});
  loop({node.operands().begin() + 1, node.operands().end()}, result,
       [&](const Totals& own) { line(own[0].name + ".add(" + (*this)(node[0]) + ");"); });
  return result[0].name + ".value()";
}

// `function` of the element's address, or `zero` if it is out of range.
std::string FunctionWriter::guarded_read(Value load, const std::string& function,
                                         const std::string& zero) {
  const Value exists = is_inside(load.integer(), load.operands());
  const std::string read = function + "(" + address(load.integer(), load.operands()) + ")";
  return exists.is_constant(1) ? read : (*this)(exists) + " ? " + read + " : " + zero;
}

std::string FunctionWriter::pack(Value first) {
  for (const Scope& scope : scopes_) {
    if (const auto entry = scope.packs.find(first); entry != scope.packs.end())
      return entry->second;
  }
  const std::string width = "<" + std::to_string(packing_.width) + ">";
  const std::string read =
      guarded_read(first, "load_pack" + width,
                   "zero_pack" + width + "(" + glossary_.buffers[first.integer()] + ")");
  const std::string name = scopes_.back().packs[first] = names_.numbered("pack");
  line("const auto " + name + " = " + read + ";");
  return name;
}

// The host reduces the shift to one period, and so spares the kernel a division.
std::string FunctionWriter::shifted_fold(Value node) {
  Graph& graph = node.graph();
  const Value index = IndexParts(node[0]).varying, size = node[1], one = graph.integer(1);
  const bool wraps = node.is(Prim::Wrap);
  const Value period = wraps ? size : apply(Prim::Maximum, {(size - one) * graph.integer(2), one});
  const Value shift = apply(Prim::Wrap, {node[0] - index, period});
  const bool is_narrow = magnitudes_.is_narrow(index) && magnitudes_.is_narrow(period);
  const std::string type = is_narrow ? "Index" : "int64_t";
  return (wraps ? "wrap_shifted(" : "reflect_shifted(") +
         join({as(type, index), as(type, shift), as(type, period)}) + ")";
}

std::string FunctionWriter::expression(Value node) {
  if (node.kind() == Kind::Reduce) return reduction(node);
  if (node.kind() == Kind::Load) {
    const std::string type = type_name(node.type());
    const auto place = packed_.find(node);
    if (place == packed_.end()) return guarded_read(node, "load<" + type + ">", type + "()");
    return pack(place->second.first) + ".get<" + type + ">(" + std::to_string(place->second.lane) +
           ")";
  }
  if (folds_a_shift(node) && !node.is(Prim::Replicate)) return shifted_fold(node);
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
  const Values& shape = glossary_.program.buffers[buffer].shape;
  Value inside = glossary_.program.graph->boolean(true);
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    // An axis that has an index in range is not empty.
    if (folds_a_shift(indices[axis]) && indices[axis][1] == shape[axis]) continue;
    inside = inside & in_range(indices[axis], shape[axis]);
  }
  return inside;
}

std::string FunctionWriter::address(int64_t buffer, const Values& indices) {
  buffers_used_.insert(buffer);
  if (indices.empty()) return glossary_.buffers[buffer];
  const Values& shape = glossary_.program.buffers[buffer].shape;
  std::string offset = as("Index", indices[0]);
  for (size_t axis = 1; axis < indices.size(); ++axis) {
    offset.insert(0, "(").append(" * " + as("Index", shape[axis]));
    offset.append(" + " + as("Index", indices[axis]) + ")");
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
  if (are_short(variables)) {
    plain_loops(variables, [&] { body(own); });
  } else {
    const std::string step = names_.numbered("step");
    ++loops_written_;
    block(
        "for_each_step(" + steps(variables[0]) + ", [&](" + type_of(variables[0]) + " " + step +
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

#include "cpu/value_writer.h"

#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"

namespace torch_ops::cpu {

namespace {

// The terms of `offset` that use `variable`.
Value varying_part(Value offset, Value variable) {
  Affine part;
  for (const auto& [term, coefficient] : Affine(offset).terms) {
    if (term.uses(variable)) part.add(term, coefficient);
  }
  return part.value(offset.graph());
}

// Whether a boundary folds an index that counts up along `variable`.
bool is_folded_ramp(Value index, Value variable) {
  return is_folded_index(index) && slope(index[0], variable) == 1 && !index[1].uses(variable);
}

}  // namespace

std::string vector_type_name(Type type) {
  if (type == Type::Real) return "Floats<L>";
  return type == Type::Int ? "Ints<L>" : "Mask<L>";
}

Scope& ValueWriter::open() {
  Scope scope;
  scope.vector = innermost().vector;
  scope.lanes = innermost().lanes;
  return scopes_.emplace_back(std::move(scope));
}

void ValueWriter::close(const std::string& header, const std::string& footer) {
  const std::string body = std::move(innermost().text);
  scopes_.pop_back();
  line(header + "\n" + body + footer);
}

void ValueWriter::bind(Value variable, const std::string& name, bool is_vector) {
  Scope& scope = innermost();
  scope.variable = variable;
  scope.symbols[variable] = {
      name, is_vector ? Spread::Ramp : Spread::Uniform, variable.graph().integer(1), {}};
  if (is_vector) scope.vector = variable;
}

std::string ValueWriter::declare(const std::string& type, const std::string& expression) {
  std::string name = fresh("v");
  line("const " + type + " " + name + " = " + expression + ";");
  return name;
}

size_t ValueWriter::binding_depth(Value value) const {
  size_t depth = scopes_.size() - 1;
  while (depth > 0 && !(scopes_[depth].variable && value.uses(scopes_[depth].variable))) --depth;
  return depth;
}

ValueWriter::Found ValueWriter::find(Value value) {
  for (size_t depth = binding_depth(value); depth < scopes_.size(); ++depth) {
    auto& symbols = scopes_[depth].symbols;
    if (const auto entry = symbols.find(value); entry != symbols.end())
      return {&entry->second, depth};
  }
  return {nullptr, 0};
}

void ValueWriter::within(size_t depth, const std::function<void()>& action) {
  std::vector<Scope> aside;
  while (scopes_.size() > depth + 1) {
    aside.push_back(std::move(scopes_.back()));
    scopes_.pop_back();
  }
  action();
  for (; !aside.empty(); aside.pop_back()) scopes_.push_back(std::move(aside.back()));
}

// A load takes its address apart, and never needs the whole of it as a vector.
Values ValueWriter::needed_by(Value node) {
  if (node.kind() == Kind::Step) return {};
  const Value lanes = innermost().vector;
  if (node.kind() != Kind::Read || !lanes || !node[0].uses(lanes)) return node.operands();
  const Value part = varying_part(node[0], lanes);
  if (is_folded_ramp(part, lanes)) return {node[0] - part, part[0], part[1], node[1]};
  return {node[0] - part, part, node[1]};
}

// Depth first, so that a value is computed close to its use and few registers are live.
Symbol ValueWriter::symbol(Value value) {
  std::vector<std::pair<Value, size_t>> stack = {{value, 0}};
  while (!stack.empty()) {
    const auto [node, next] = stack.back();
    if (next == 0 && find(node).symbol != nullptr) {
      stack.pop_back();
    } else if (const Values needed = needed_by(node); next < needed.size()) {
      if (node.kind() == Kind::Variable || node.kind() == Kind::Reduce) {
        throw std::logic_error("a value is used outside the loops that define it");
      }
      ++stack.back().second;
      // The running sum of a chain of multiply-adds comes before its next product.
      stack.emplace_back(needed[node.is(Prim::Fma) ? (next + 2) % 3 : next], 0);
    } else {
      stack.pop_back();
      write(node);
    }
  }
  return *find(value).symbol;
}

void ValueWriter::write(Value node) {
  size_t depth = binding_depth(node);
  for (const Value operand : needed_by(node)) depth = std::max(depth, find(operand).depth);
  for (size_t inner = depth + 1; inner < scopes_.size(); ++inner) {
    const auto* unguarded = scopes_[inner].unguarded;
    if (unguarded != nullptr && unguarded->count(node) != 0) depth = inner;
  }

  within(depth, [&] {
    Symbol result;
    switch (node.kind()) {
      case Kind::Constant:
        result.name = literal(node);
        break;
      case Kind::Size:
      case Kind::Attribute:
        result.name = glossary_.arguments.at(node);
        break;
      case Kind::Step:
        result.name = step_name(node.integer());
        break;
      case Kind::Read:
        result = write_load(node);
        break;
      case Kind::Affine:
        result = write_affine(node);
        break;
      default:
        result = write_apply(node);
    }
    innermost().symbols[node] = std::move(result);
  });
}

std::string ValueWriter::vector(Value value) {
  const Symbol own = symbol(value);
  if (own.spread == Spread::Varying) return own.name;
  if (!own.vector.empty()) return own.vector;
  std::string name;
  within(find(value).depth, [&] {
    const std::string lanes = own.spread == Spread::Ramp
                                  ? "ramp<L>(" + own.name + ", " + scalar(own.step) + ")"
                                  : "splat<L>(" + own.name + ")";
    name = find(value).symbol->vector = declare(vector_type_name(value.type()), lanes);
  });
  return name;
}

std::string ValueWriter::mask(Value guard) {
  std::string lanes = innermost().lanes;
  if (guard.is_constant(1)) return lanes;
  return lanes.empty() ? vector(guard) : lanes + " & " + vector(guard);
}

Value ValueWriter::step_of(Value offset) {
  if (!varies(offset)) return {};
  const Symbol part = symbol(varying_part(offset, innermost().vector));
  return part.spread == Spread::Ramp ? part.step : Value();
}

std::string ValueWriter::lane_addresses(int64_t buffer, Value offset) {
  const Value part = varying_part(offset, innermost().vector);
  const std::string row =
      "address(" + glossary_.buffers[buffer] + ", " + scalar(offset - part) + ")";
  return join({row, vector(part)});
}

std::string ValueWriter::load(int64_t buffer, Type type, Value offset, const std::string& mask) {
  const std::string& data = glossary_.buffers[buffer];
  const std::string result = "<" + vector_type_name(type) + ">(";
  const std::string lanes = mask.empty() ? "splat<L>(true)" : mask;
  const Value part = varying_part(offset, innermost().vector);
  if (is_folded_ramp(part, innermost().vector)) {
    return "load_folded<" + vector_type_name(type) + ", " +
           std::string(primitive(part.prim()).name) + ">(address(" +
           join({data, scalar(offset - part) + ")", scalar(part[0]), scalar(part[1]), lanes}) + ")";
  }
  if (!step_of(offset)) {
    return (innermost().lanes.empty() ? "gather" : "gather_rarely") + result +
           join({lane_addresses(buffer, offset), lanes}) + ")";
  }
  const Symbol at = symbol(offset);
  std::vector<std::string> arguments = {mask.empty() ? data + " + " + at.name
                                                     : "address(" + data + ", " + at.name + ")"};
  if (!at.step.is_constant(1)) arguments.push_back(scalar(at.step));
  if (!mask.empty()) arguments.push_back(mask);
  return (at.step.is_constant(1) ? "load" : "load_strided") + result + join(arguments) + ")";
}

Symbol ValueWriter::write_load(Value node) {
  const Symbol guard = symbol(node[1]);
  if (varies(node)) {
    // A masked load of memory that is not mapped takes hundreds of cycles, so it is skipped.
    const bool may_skip = guard.spread == Spread::Uniform && !node[1].is_constant();
    const std::string type = vector_type_name(node.type());
    const std::string lanes =
        load(node.integer(), node.type(), node[0], may_skip ? innermost().lanes : mask(node[1]));
    return {declare(type, may_skip ? guard.name + " ? " + lanes + " : " + type + "{}" : lanes),
            Spread::Varying};
  }
  const std::string type = type_name(node.type());
  const std::string element =
      "load<" + type + ">(" + glossary_.buffers[node.integer()] + " + " + scalar(node[0]) + ")";
  const std::string guarded = guard.name + " ? " + element + " : " + type + "()";
  return {declare(type, node[1].is_constant(1) ? element : guarded), Spread::Uniform};
}

Symbol ValueWriter::write_affine(Value sum) {
  Graph& graph = sum.graph();
  std::vector<std::string> terms;
  Spread spread = Spread::Uniform;
  Value step = graph.integer(0);
  Value varying;  // the sum's last term that is a vector
  for (size_t k = 0; k < sum.operands().size(); ++k) {
    const Symbol term = symbol(sum[k]);
    const Value coefficient = graph.integer(sum.coefficients()[k]);
    terms.push_back(term.name);
    spread = std::max(spread, term.spread);
    if (term.spread == Spread::Ramp) step = step + coefficient * term.step;
    if (term.spread == Spread::Varying) varying = coefficient * sum[k];
  }
  if (spread != Spread::Varying)
    return {declare("int64_t", spell_sum(sum, terms)), spread, step, {}};

  // Vectors are added one at a time, so that the rest stays scalar for as long as it can.
  std::string lanes;
  if (varying != sum) {
    lanes = vector(varying) + " + " + vector(sum - varying);
  } else if (sum.coefficients()[0] == -1) {
    lanes = "-" + terms[0];
  } else {
    lanes = terms[0] + " * " + vector(graph.integer(sum.coefficients()[0]));
  }
  return {declare("Ints<L>", lanes), Spread::Varying};
}

// Comparing consecutive integers with one bound needs no 64-bit lanes. Empty if it is not that.
std::string ValueWriter::compare_ramp(Value node) {
  if (node.operands().size() != 2) return {};
  const Symbol a = symbol(node[0]);
  const Symbol b = symbol(node[1]);
  const auto counts_up = [](const Symbol& s) {
    return s.spread == Spread::Ramp && s.step.is_constant(1);
  };
  if (counts_up(a) && b.spread == Spread::Uniform) {
    if (node.is(Prim::InRange)) return "lanes_within<L>(" + a.name + ", " + b.name + ")";
    if (node.is(Prim::Less)) return "lanes_below<L>(" + a.name + ", " + b.name + ")";
  }
  if (counts_up(b) && a.spread == Spread::Uniform && node.is(Prim::LessEqual)) {
    return "!lanes_below<L>(" + b.name + ", " + a.name + ")";
  }
  return {};
}

Symbol ValueWriter::write_apply(Value node) {
  std::vector<Symbol> operands;
  std::vector<std::string> names;
  Spread spread = Spread::Uniform;
  for (const Value operand : node.operands()) {
    operands.push_back(symbol(operand));
    names.push_back(operands.back().name);
    spread = std::max(spread, operands.back().spread);
  }
  const auto spelled = [&] { return spell(node.prim(), node.type(), names); };
  if (spread == Spread::Uniform) return {declare(type_name(node.type()), spelled()), spread};

  if (spread == Spread::Ramp && node.is(Prim::Mul) && operands[0].spread != operands[1].spread) {
    const size_t ramp = operands[0].spread == Spread::Ramp ? 0 : 1;
    return {declare("int64_t", spelled()), spread, operands[ramp].step * node[1 - ramp], {}};
  }
  std::string lanes = compare_ramp(node);
  if (lanes.empty()) {
    for (size_t k = 0; k < names.size(); ++k) {
      const bool may_be_scalar =
          k == 0 ? node.is(Prim::Select) : node.is(Prim::InRange) || is_folded_index(node);
      if (!may_be_scalar || operands[k].spread != Spread::Uniform) names[k] = vector(node[k]);
    }
    lanes = spelled();
  }
  return {declare(vector_type_name(node.type()), lanes), Spread::Varying};
}

}  // namespace torch_ops::cpu

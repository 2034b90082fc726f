#include "loops/spelling.h"

#include <array>
#include <charconv>
#include <cmath>
#include <sstream>

#include "loops/access.h"

namespace torch_ops {
namespace {

std::string integer_literal(int64_t number) {
  return number == INT64_MIN ? "INT64_MIN" : std::to_string(number);
}

std::string real_literal(double number) {
  if (std::isnan(number)) return "__builtin_nan(\"\")";
  if (std::isinf(number)) return number > 0 ? "__builtin_inf()" : "-__builtin_inf()";
  std::array<char, 40> digits{};
  // The shortest text that reads back as the same double, in any locale.
  const std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

bool is_alphanumeric(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

std::string spell_argument(Value argument) {
  const std::string index = "[" + std::to_string(argument.integer()) + "]";
  if (argument.kind() == Kind::Size) return "call->sizes" + index;
  const std::string member = argument.type() == Type::Real ? ".real" : ".integer";
  return type_name(argument.type()) + "(call->attributes" + index + member + ")";
}

// A node of an attribute's definition. Integers wrap, whatever the compiler's flags.
std::string spell_scalar(Value node, const std::vector<std::string>& operands) {
  if (node.is_constant()) return literal(node);
  if (operands.empty()) return spell_argument(node);
  if (node.kind() == Kind::Apply) {
    const bool may_wrap = node.is(Prim::Mul) && node.type() == Type::Int;
    return may_wrap ? "integers::times(" + join(operands) + ")"
                    : spell(node.prim(), node.type(), operands);
  }
  std::string sum = integer_literal(node.integer());
  for (size_t k = 0; k < operands.size(); ++k) {
    sum =
        "integers::fma(" + join({integer_literal(node.coefficients()[k]), operands[k], sum}) + ")";
  }
  return sum;
}

// A block that assigns each definition to the variable that it is paired with.
std::string compute_in_float64(const std::vector<std::pair<std::string, Value>>& definitions) {
  Values roots;
  for (const auto& entry : definitions) roots.push_back(entry.second);
  std::string code = "{\nusing Real = double;\n";
  Names numbers;
  std::unordered_map<Value, std::string> names;
  for (const Value node : topological(roots)) {
    std::vector<std::string> operands;
    for (const Value operand : node.operands()) operands.push_back(names.at(operand));
    names[node] = numbers.numbered("s");
    code += "const " + type_name(node.type()) + " " + names[node] + " = " +
            spell_scalar(node, operands) + ";\n";
  }
  for (const auto& [variable, value] : definitions) {
    code += variable + " = " + names.at(value) + ";\n";
  }
  return code + "}\n";
}

}  // namespace

std::string literal(Value constant) {
  switch (constant.type()) {
    case Type::Real:
      return "Real(" + real_literal(constant.real()) + ")";
    case Type::Int:
      return "int64_t(" + integer_literal(constant.integer()) + ")";
    default:
      return constant.integer() != 0 ? "true" : "false";
  }
}

std::string type_name(Type type) {
  if (type == Type::Real) return "Real";
  return type == Type::Int ? "int64_t" : "bool";
}

std::string storage_name(torch_ops_dtype dtype) {
  constexpr std::array kNames = {"bool",    "uint8_t", "int8_t",   "int16_t", "int32_t",
                                 "int64_t", "Half",    "BFloat16", "float",   "double"};
  return kNames.at(dtype);
}

std::string spell(Prim prim, Type type, const std::vector<std::string>& operands) {
  const Primitive& row = primitive(prim);
  const std::string symbol(prim == Prim::Not && type == Type::Int ? "~" : row.symbol);
  if (symbol.empty()) {
    return std::string(row.name) + (prim == Prim::ToReal ? "<Real>(" : "(") + join(operands) + ")";
  }
  return row.arity == 1 ? symbol + operands[0] : join(operands, " " + symbol + " ");
}

std::string spell_sum(Value sum, const std::vector<std::string>& operands) {
  std::string text;
  const auto append = [&text](int64_t coefficient, const std::string& factor) {
    const bool subtracts = coefficient < 0 && coefficient != INT64_MIN;
    if (!text.empty()) text += subtracts ? " - " : " + ";
    if (text.empty() && subtracts) text += "-";
    const std::string number = integer_literal(subtracts ? -coefficient : coefficient);
    if (factor.empty()) {
      text += number;
    } else {
      text += number == "1" ? factor : number + " * " + factor;
    }
  };
  for (size_t k = 0; k < operands.size(); ++k) append(sum.coefficients()[k], operands[k]);
  if (sum.integer() != 0) append(sum.integer(), "");
  return text;
}

std::string declare_arguments(const Program& program, const std::map<Value, std::string>& names) {
  std::string code;
  std::vector<std::pair<std::string, Value>> definitions;
  for (const auto& [argument, name] : names) {
    const std::string variable = type_name(argument.type()) + " " + name;
    const auto derived = program.derived_attributes.find(argument.integer());
    if (argument.kind() == Kind::Attribute && derived != program.derived_attributes.end()) {
      code += "[[maybe_unused]] " + variable + ";\n";
      definitions.emplace_back(name, derived->second);
    } else {
      code += "[[maybe_unused]] const " + variable + " = " + spell_argument(argument) + ";\n";
    }
  }
  return definitions.empty() ? code : code + compute_in_float64(definitions);
}

std::string printf_format(const Fault& fault) {
  std::string format;
  int placeholders = 0;
  for (size_t k = 0; k < fault.message.size(); ++k) {
    if (fault.message.compare(k, 2, "{}") == 0 && placeholders++ < 2) {
      format += "%lld";
      ++k;
    } else {
      format.append(fault.message[k] == '%' ? 2 : 1, fault.message[k]);
    }
  }
  return format;
}

std::string spell_string(const std::string& text) {
  std::string escaped;
  for (const unsigned char byte : text) {
    if (byte < ' ' || byte > '~' || byte == '"' || byte == '\\' || byte == '?') {
      escaped += '\\';
      for (const int shift : {6, 3, 0}) escaped += static_cast<char>('0' + (byte >> shift & 7));
    } else {
      escaped += static_cast<char>(byte);
    }
  }
  return '"' + escaped + '"';
}

std::string spell_fault(const Fault& fault) {
  const std::string status = fault.is_index_error ? "INDEX" : "RUNTIME";
  return "TORCH_OPS_" + status + "_ERROR, " + spell_string(printf_format(fault));
}

std::string spell_estimate(const Estimate& estimate,
                           const std::function<std::string(Value)>& spell_extent) {
  std::vector<std::string> products;
  for (const auto& [factor, extents] : estimate) {
    std::vector<std::string> spelled;
    for (const Value extent : extents) spelled.push_back(spell_extent(extent));
    products.push_back(std::to_string(factor) + ".0 * volume(" + join(spelled) + ")");
  }
  return products.empty() ? "0.0" : join(products, " + ");
}

std::map<int64_t, std::string> spell_tables(const Program& program) {
  std::map<int64_t, std::map<Plane, Value>> entries;
  for (const Store& store : program.stores)
    entries[store.buffer][plane_of(store.indices)] = store.value;
  std::map<int64_t, std::string> tables;
  for (const auto& [buffer, table] : entries) {
    std::vector<std::string> literals;
    literals.reserve(table.size());
    for (const auto& entry : table) literals.push_back(literal(entry.second));
    tables[buffer] = "{" + join(literals) + "}";
  }
  return tables;
}

std::string join(const std::vector<std::string>& parts, const std::string& separator) {
  std::string text;
  for (size_t k = 0; k < parts.size(); ++k) text += (k == 0 ? "" : separator) + parts[k];
  return text;
}

std::string indented(const std::string& code, int depth) {
  std::istringstream lines(code);
  std::string result;
  for (std::string line; std::getline(lines, line);) {
    if (!line.empty()) {
      if (line.front() == '}') --depth;
      result.append(2 * static_cast<size_t>(depth), ' ').append(line);
      if (line.back() == '{') ++depth;
    }
    result += '\n';
  }
  return result;
}

std::string combiner_name(Combine combine) {
  if (combine == Combine::Add) return "Add";
  return combine == Combine::Max ? "Max" : "Min";
}

std::string step_name(int64_t loop) { return "time" + std::to_string(loop); }

std::string spell_steps(const Program& program, int64_t loop, const std::string& begin,
                        const std::string& end) {
  const std::string step = step_name(loop);
  const std::string limit = step + "limit";
  if (program.loops[loop].is_reversed) {
    return "for (int64_t " + step + " = " + end + ", " + limit + " = " + begin + "; " + step +
           "-- > " + limit + ";) {";
  }
  return "for (int64_t " + step + " = " + begin + ", " + limit + " = " + end + "; " + step + " < " +
         limit + "; ++" + step + ") {";
}

std::multimap<int64_t, int64_t> views_by_scope(const Program& program, const Block& block) {
  std::set<int64_t> used;
  for (const Write* write : writes_in(block)) used.insert(write->buffer);
  for (const Value load : loads_in(block)) used.insert(load.integer());
  walk(block, [&used](const Statement& statement) {
    if (const auto* fill = statement.as<Fill>()) used.insert(fill->buffer);
  });
  std::multimap<int64_t, int64_t> views;
  for (const int64_t id : used) {
    if (program.buffers[id].is_view()) views.emplace(program.buffers[id].scope, id);
  }
  return views;
}

Glossary::Glossary(const Program& program) : program(program) {
  Names names;
  for (size_t k = 0; k < program.sizes.size(); ++k) {
    arguments[program.graph->size(static_cast<int64_t>(k))] = names.after(program.sizes[k]);
  }
  for (size_t k = 0; k < program.attributes.size(); ++k) {
    const auto& [name, type] = program.attributes[k];
    arguments[program.graph->attribute(static_cast<int64_t>(k), type)] = names.after(name);
  }
  for (const Buffer& buffer : program.buffers) buffers.push_back(names.after(buffer.name));
}

std::string Names::after(const std::string& name) {
  std::string stem;
  for (const char c : name) {
    if (is_alphanumeric(c)) {
      stem += c;
    } else if (!stem.empty() && stem.back() != '_') {
      stem += '_';
    }
  }
  if (stem.empty() || stem[0] <= '9') stem.insert(0, "x");
  if (stem.back() == '_') stem.pop_back();
  std::string identifier = stem + "_";
  for (int copy = 2; !taken_.insert(identifier).second; ++copy) {
    identifier = stem + std::to_string(copy) + "_";
  }
  return identifier;
}

}  // namespace torch_ops

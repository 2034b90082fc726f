#include "ir/print.h"
#include "ir/scopes.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <unordered_map>
#include <unordered_set>

namespace torch_ops {
namespace {

// Longer text gets a name, which bounds each line and so keeps the whole linear.
constexpr size_t kLongestRepeated = 20;
constexpr size_t kLongestInline = 90;

enum Precedence : uint8_t { kComparison, kOr, kXor, kAnd, kSum, kProduct, kPrefix, kPower, kAtom };

struct Text {
  std::string text;
  Precedence precedence = kAtom;

  // Bracketed if it binds less tightly than `needed`.
  std::string within(int needed) const { return precedence < needed ? "(" + text + ")" : text; }
};

struct Infix {
  Prim prim;
  const char* symbol;
  Precedence precedence;
};

constexpr std::array<Infix, 14> kInfixes = {{
    {Prim::Add, " + ", kSum},
    {Prim::Sub, " - ", kSum},
    {Prim::Mul, " * ", kProduct},
    {Prim::Div, " / ", kProduct},
    {Prim::FloorDiv, " // ", kProduct},
    {Prim::FloorMod, " % ", kProduct},
    {Prim::Pow, " ** ", kPower},
    {Prim::Less, " < ", kComparison},
    {Prim::LessEqual, " <= ", kComparison},
    {Prim::Equal, " == ", kComparison},
    {Prim::NotEqual, " != ", kComparison},
    {Prim::And, " & ", kAnd},
    {Prim::Or, " | ", kOr},
    {Prim::Xor, " ^ ", kXor},
}};

std::string joined(const std::vector<std::string>& parts) {
  std::string text;
  for (const std::string& part : parts) text += (text.empty() ? "" : ", ") + part;
  return text;
}

Text constant_text(Value constant) {
  if (constant.type() == Type::Bool) return {constant.integer() != 0 ? "True" : "False"};
  std::array<char, 32> digits{};
  char* const first = digits.data();
  char* const last = first + digits.size();
  char* const end = constant.type() == Type::Int
                        ? std::to_chars(first, last, constant.integer()).ptr
                        : std::to_chars(first, last, constant.real()).ptr;
  return {std::string(first, end), digits[0] == '-' ? kPrefix : kAtom};
}

}  // namespace

class Notation::Printer {
 public:
  Printer(const Program& program, const std::vector<Statement>& statements) : program_(program) {
    reserved_.insert(program.sizes.begin(), program.sizes.end());
    for (const Attribute& attribute : program.attributes) reserved_.insert(attribute.name);
    for (const Buffer& buffer : program.buffers) buffer_names_.push_back(reserve(buffer.name));
    for (const auto& [values, scope] : statements) survey(values, scope);
    name_variables();
  }

  std::string reserve(const std::string& wanted) {
    std::string name = wanted;
    int& suffix = suffixes_[wanted];
    while (!reserved_.insert(name).second) name = wanted + "_" + std::to_string(++suffix + 1);
    return name;
  }

  // Counts uses, and notes which variables are in scope together.
  void survey(const Values& roots, const Values& domain) {
    scopes_.push_back(domain);
    Values fresh = topological(roots, [&](Value node) { return surveyed_.count(node) == 0; });
    for (Value root : roots) ++uses_[root];
    std::reverse(fresh.begin(), fresh.end());  // outer reductions take the earlier letters
    for (Value node : fresh) {
      surveyed_.insert(node);
      for (Value operand : node.operands()) ++uses_[operand];
      if (node.kind() != Kind::Reduce) continue;
      Values scope = domain;
      scope.insert(scope.end(), node.free_variables().begin(), node.free_variables().end());
      scope.insert(scope.end(), node.operands().begin() + 1, node.operands().end());
      scopes_.push_back(std::move(scope));
    }
  }

  void name_variables() {
    std::unordered_map<Value, std::vector<const Values*>> scopes_of;
    for (const Values& scope : scopes_) {
      for (Value variable : scope) scopes_of[variable].push_back(&scope);
    }
    for (const Values& scope : scopes_) {
      for (Value variable : scope) {
        if (variable_names_.count(variable) == 0) name_variable(variable, scopes_of[variable]);
      }
    }
  }

  void name_variable(Value variable, const std::vector<const Values*>& scopes) {
    std::unordered_set<std::string> taken;
    for (const Values* scope : scopes) {
      for (Value other : *scope) {
        const auto named = variable_names_.find(other);
        if (named != variable_names_.end()) taken.insert(named->second);
      }
    }
    constexpr std::string_view kLetters = "ijklpqrs";
    for (size_t k = 0;; ++k) {
      std::string name =
          k < kLetters.size() ? std::string(1, kLetters[k]) : "i" + std::to_string(k);
      if (taken.count(name) == 0 && reserved_.count(name) == 0) {
        variable_names_[variable] = std::move(name);
        return;
      }
    }
  }

  // Renders what `roots` reach, and returns the lines that define the new names.
  std::string define(const Values& roots) {
    std::string lines;
    for (Value node : topological(roots, [&](Value node) { return texts_.count(node) == 0; })) {
      Text text = render(node);
      const size_t longest = uses_[node] > 1 ? kLongestRepeated : kLongestInline;
      const bool is_whole_line = uses_[node] == 1 && contains(roots, node);
      if (text.text.size() > longest && !is_whole_line && !node.operands().empty()) {
        std::string name = reserve("t" + std::to_string(++definitions_));
        if (!node.free_variables().empty()) name += "(" + parameters(node) + ")";
        lines += name + " = " + text.text + "\n";
        text = {name};
      }
      texts_.emplace(node, std::move(text));
    }
    return lines;
  }

  std::string variable_name(Value variable) const {
    const auto named = variable_names_.find(variable);
    return named != variable_names_.end() ? named->second : "?" + std::to_string(variable.id());
  }

  std::string parameters(Value node) const {
    std::vector<std::string> names;
    for (Value variable : node.free_variables()) names.push_back(variable_name(variable));
    return joined(names);
  }

  std::string list(const Values& values) const {
    std::vector<std::string> parts;
    for (Value value : values) parts.push_back(texts_.at(value).text);
    return joined(parts);
  }

  std::string element(int64_t buffer, const Values& indices) const {
    return buffer_names_.at(buffer) + (indices.empty() ? "" : "[" + list(indices) + "]");
  }

  std::string operand(Value value, int needed) const { return texts_.at(value).within(needed); }

  std::string ranges(const Values& variables) const {
    std::vector<std::string> parts;
    for (Value variable : variables) {
      const Value begin = variable[0];
      const bool from_zero = begin.is_constant() && begin.integer() == 0;
      parts.push_back((from_zero ? "" : operand(begin, kSum) + " <= ") + variable_name(variable) +
                      " < " + operand(variable[1], kSum));
    }
    return joined(parts);
  }

  Text render(Value node) const {
    switch (node.kind()) {
      case Kind::Constant:
        return constant_text(node);
      case Kind::Size:
        return {program_.sizes.at(node.integer())};
      case Kind::Attribute:
        return {program_.attributes.at(node.integer()).name};
      case Kind::Variable:
        return {variable_name(node)};
      case Kind::Step:
        return {"step" + std::to_string(node.integer())};
      case Kind::Affine:
        return render_affine(node);
      case Kind::Apply:
        return render_application(node);
      case Kind::Load:
        return {element(node.integer(), node.operands())};
      case Kind::Read: {
        const std::string test = node[1].is_constant(1) ? "" : " if " + texts_.at(node[1]).text;
        return {buffer_names_.at(node.integer()) + "[" + texts_.at(node[0]).text + test + "]"};
      }
      case Kind::Reduce: {
        constexpr std::array<const char*, 4> kNames = {"set(", "sum(", "max(", "min("};
        return {kNames.at(static_cast<size_t>(node.combine())) + texts_.at(node[0]).text + " for " +
                ranges({node.operands().begin() + 1, node.operands().end()}) + ")"};
      }
      case Kind::Checked:
        return {"checked(" + texts_.at(node[0]).text + ", fails=" + texts_.at(node[1]).text + ")"};
    }
    return {};
  }

  Text render_affine(Value node) const {
    std::string text;
    const auto append = [&](int64_t factor, const std::string& term) {
      if (factor < 0) text += text.empty() ? "-" : " - ";
      if (factor >= 0 && !text.empty()) text += " + ";
      const std::string magnitude = std::to_string(factor).substr(factor < 0 ? 1 : 0);
      if (term.empty()) {
        text += magnitude;
      } else {
        text += magnitude == "1" ? term : magnitude + " * " + term;
      }
    };
    for (const bool positive : {true, false}) {
      for (size_t k = 0; k < node.operands().size(); ++k) {
        const int64_t factor = node.coefficients()[k];
        if ((factor > 0) != positive) continue;
        append(factor, operand(node[k], factor == 1 ? kProduct : kPrefix));
      }
    }
    if (node.integer() != 0) append(node.integer(), "");
    return {text, kSum};
  }

  Text render_application(Value node) const {
    for (const Infix& infix : kInfixes) {
      if (infix.prim != node.prim()) continue;
      const bool chains = infix.precedence != kComparison && infix.precedence != kPower;
      return {operand(node[0], infix.precedence + (chains ? 0 : 1)) + infix.symbol +
                  operand(node[1], infix.precedence + 1),
              infix.precedence};
    }
    switch (node.prim()) {
      case Prim::Fma:
        return {operand(node[2], kSum) + " + " + operand(node[0], kProduct) + " * " +
                    operand(node[1], kPrefix),
                kSum};
      case Prim::Neg:
        return {"-" + operand(node[0], kPower), kPrefix};
      case Prim::Not:
        return {"~" + operand(node[0], kPower), kPrefix};
      case Prim::InRange:
        return {"0 <= " + operand(node[0], kSum) + " < " + operand(node[1], kSum), kComparison};
      case Prim::Select:
        return {"where(" + list(node.operands()) + ")"};
      case Prim::ToReal:
        return {"float(" + list(node.operands()) + ")"};
      case Prim::ToInt:
        return {"long(" + list(node.operands()) + ")"};
      default:
        return {std::string(primitive(node.prim()).name) + "(" + list(node.operands()) + ")"};
    }
  }

 private:
  const Program& program_;
  std::unordered_set<std::string> reserved_;
  std::unordered_map<std::string, int> suffixes_;
  std::vector<std::string> buffer_names_;
  std::unordered_set<Value> surveyed_;
  std::unordered_map<Value, int> uses_;
  std::vector<Values> scopes_;
  std::unordered_map<Value, std::string> variable_names_;
  std::unordered_map<Value, Text> texts_;
  int definitions_ = 0;
};

Notation::Notation(const Program& program, const std::vector<Statement>& statements)
    : printer_(std::make_unique<Printer>(program, statements)) {}
Notation::~Notation() = default;

std::string Notation::define(const Values& values) { return printer_->define(values); }
std::string Notation::list(const Values& values) const { return printer_->list(values); }
std::string Notation::ranges(const Values& variables) const { return printer_->ranges(variables); }

std::string Notation::element(int64_t buffer, const Values& indices) const {
  return printer_->element(buffer, indices);
}

const char* assignment_sign(Combine combine) {
  constexpr std::array<const char*, 4> kSigns = {" = ", " += ", " max= ", " min= "};
  return kSigns.at(static_cast<size_t>(combine));
}

std::string describe_loop(const Program& program, Notation& notation, int64_t loop) {
  const StepLoop& steps = program.loops[loop];
  std::string text = notation.define({steps.step, steps.begin, steps.end});
  text += "for " + notation.list({steps.step}) + " in " + (steps.is_reversed ? "reversed " : "") +
          "range(" + notation.list({steps.begin, steps.end}) + "):\n";
  for (int64_t id = 0; id < static_cast<int64_t>(program.buffers.size()); ++id) {
    const Buffer& view = program.buffers[id];
    if (view.scope != loop || !view.is_view()) continue;
    text += notation.define({view.step});
    text += "  " + notation.element(id, {}) + " is " +
            notation.element(view.memory, view.step ? Values{view.step} : Values()) + "\n";
  }
  return text;
}

std::string with_indent(const std::string& lines, const std::string& indent) {
  std::string text;
  for (const char letter : lines) {
    if (text.empty() || text.back() == '\n') text += indent;
    text += letter;
  }
  return text;
}

std::string describe(const Program& program) {
  std::vector<Notation::Statement> statements;
  statements.reserve(program.stores.size());
  for (const Store& store : program.stores) statements.push_back({store.roots(), store.domain});
  Notation notation(program, statements);
  std::string all;
  std::string indent;
  const auto print = [&](const Store& store) {
    std::string text = notation.define(store.roots());
    if (store.is_check()) {
      const bool is_index_error = program.faults.at(store.fault).is_index_error;
      text += is_index_error ? "raise IndexError" : "raise RuntimeError";
    } else {
      text += notation.element(store.buffer, store.indices) + assignment_sign(store.combine);
      text += notation.list({store.value});
    }
    if (!store.domain.empty()) text += "   for " + notation.ranges(store.domain);
    if (store.guard && !store.guard.is_constant(1)) text += "   if " + notation.list({store.guard});
    all += with_indent(text + "\n", indent);
  };
  follow_scopes(program, kTop, program.stores.begin(), program.stores.end(), print,
                [&](int64_t loop, const auto& body) {
                  all += with_indent(describe_loop(program, notation, loop), indent);
                  indent += "  ";
                  body();
                  indent.resize(indent.size() - 2);
                });
  return all;
}

std::string describe(const Program& program, Value value) {
  Notation notation(program, {{{value}, value.free_variables()}});
  const std::string definitions = notation.define({value});
  return definitions + notation.list({value});
}

}  // namespace torch_ops

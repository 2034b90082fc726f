#include "hosts/torch/schema.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

namespace torch_ops {
namespace {

using Spelling = std::optional<std::string>;

Spelling spell(bool value) { return value ? "True" : "False"; }
Spelling spell(int64_t value) { return std::to_string(value); }

Spelling spell(double value) {
  if (!std::isnormal(value) && (value != 0 || std::signbit(value))) return std::nullopt;
  std::array<char, 32> buffer{};
  const std::string text(buffer.data(), std::to_chars(buffer.begin(), buffer.end(), value).ptr);
  return text.find_first_of(".e") == std::string::npos ? text + "." : text;
}

Spelling spell(const std::string& text) {
  const auto is_plain = [](unsigned char c) { return c < 128 && (std::isalnum(c) || c == '_'); };
  if (!std::all_of(text.begin(), text.end(), is_plain)) return std::nullopt;
  return '"' + text + '"';
}

template <class T>
Spelling spell(const std::vector<T>& items) {
  std::string text;
  for (const T& item : items) {
    const Spelling spelled = spell(item);
    if (!spelled) return std::nullopt;
    text += (text.empty() ? "" : ", ") + *spelled;
  }
  return "[" + text + "]";
}

// A tensor that is written in place is "Tensor(a0!)", or "Tensor(a0!)?".
std::string type_of(const Parameter& parameter) {
  std::string type = row_of(parameter.type).schema;
  if (!parameter.mutated) return type;
  return type.insert(std::string_view("Tensor").size(),
                     "(a" + std::to_string(parameter.index) + "!)");
}

// Nothing if it has no default, or PyTorch's parser could not read it.
Spelling spell_default(const Parameter& parameter) {
  using Type = ParameterType;
  if (!parameter.default_value) {
    const bool is_optional =
        parameter.type == Type::OptionalTensor || parameter.is_optional_attribute();
    return is_optional ? Spelling("None") : std::nullopt;
  }
  const Type type = row_of(parameter.type).unless_none;
  if (type == Type::BoolList || type == Type::StringList || type == Type::Device)
    return std::nullopt;
  return std::visit([](const auto& item) { return spell(item); }, *parameter.default_value);
}

// None stands for a default that cannot be spelled, unless it means itself.
bool can_have_default(const Parameter& parameter) {
  return spell_default(parameter) ||
         (parameter.default_value && !parameter.is_optional_attribute());
}

std::string declare(const Parameter& parameter, bool with_default) {
  const std::string name = " " + schema_name(parameter.name);
  if (!with_default) return type_of(parameter) + name;
  const Spelling value = spell_default(parameter);
  return type_of(parameter) + (value ? "" : "?") + name + "=" + value.value_or("None");
}

std::string results_of(const Signature& signature) {
  std::string results;
  int count = 0;
  for (const TensorSpec& output : signature.outputs) {
    if (output.saved) continue;
    results += std::string(count++ ? ", Tensor" : "Tensor") + (output.list ? "[]" : "");
  }
  return count == 1 ? results : "(" + results + ")";
}

}  // namespace

std::string schema_name(const std::string& name) {
  if (name == "Ellipsis" || name == "NoneType") return name + "_";  // keywords of the parser
  std::string ascii;
  for (const unsigned char byte : name) {
    if (byte < 128) {
      ascii += static_cast<char>(byte);
    } else {
      ascii += {'x', "0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    }
  }
  return ascii;
}

std::string schema_of(const Signature& signature) {
  std::string parameters;
  bool with_default = true;  // only the last parameters may have one
  for (auto p = signature.parameters().rbegin(); p != signature.parameters().rend(); ++p) {
    with_default &= can_have_default(*p);
    parameters = declare(*p, with_default) + (parameters.empty() ? "" : ", ") + parameters;
  }
  return "(" + parameters + ") -> " + results_of(signature);
}

std::string schema_with_float_tensors(const Signature& signature) {
  std::string parameters;
  for (Parameter parameter : signature.parameters()) {
    if (parameter.type == ParameterType::Float) parameter.type = ParameterType::Tensor;
    parameters += (parameters.empty() ? "" : ", ") + declare(parameter, false);
  }
  return "(" + parameters + ") -> " + results_of(signature);
}

}  // namespace torch_ops

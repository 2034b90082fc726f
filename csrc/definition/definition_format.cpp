// The stored form of a definition: one field on each line, with '%', NUL and newline escaped.
// A formula is its transcript in format 2, and was its program in format 1.
// Enumerators are stored by number, so theirs only ever grow at the end.
#include <charconv>
#include <cstring>
#include <stdexcept>

#include "definition/definition.h"
#include "definition/serialize.h"
#include "formula/transcript.h"

namespace torch_ops {
namespace {

constexpr std::string_view kTitle = "torch-ops definition";
constexpr int64_t kLatestFormat = 2;
// A formula's only property. One without it has the bytes, and so the hash, that it always had.
constexpr const char* kLayout = "layout";

// Writer and Reader have the same members, so that `transfer` states the format once.
class Writer {
 public:
  std::string text;

  void field(std::string_view value) {
    for (const char c : value) {
      if (c == '%' || c == '\n' || c == '\0') text += '%';
      text += c == '\n' ? 'n' : c == '\0' ? '0' : c;
    }
    text += '\n';
  }
  void field(int64_t value) { field(std::to_string(value)); }
  template <class Choice>
  void choice(Choice value, Choice /*last*/) {
    field(static_cast<int64_t>(value));
  }
  template <class List>
  void length(const List& list) {
    field(static_cast<int64_t>(list.size()));
  }
};

class Reader {
 public:
  explicit Reader(std::string_view text) : rest_(text) {}

  void field(std::string& value) {
    const size_t end = rest_.find('\n');
    require(end != std::string_view::npos);
    value.clear();
    for (size_t k = 0; k < end; ++k) {
      const bool escaped = rest_[k] == '%';
      const char c = rest_[escaped ? ++k : k];
      value += escaped && c == 'n' ? '\n' : escaped && c == '0' ? '\0' : c;
    }
    rest_.remove_prefix(end + 1);
  }
  void field(int64_t& value) {
    std::string digits;
    field(digits);
    const char* end = digits.data() + digits.size();
    const auto result = std::from_chars(digits.data(), end, value);
    require(result.ec == std::errc() && result.ptr == end);
  }
  template <class Choice>
  void choice(Choice& value, Choice last) {
    int64_t number = 0;
    field(number);
    require(number >= 0 && number <= static_cast<int64_t>(last));
    value = static_cast<Choice>(number);
  }
  template <class List>
  void length(List& list) {
    size_t count = 0;
    choice(count, rest_.size());
    list.resize(count);
  }
  static void require(bool condition) {
    if (!condition) throw std::invalid_argument("the stored definition is damaged");
  }

 private:
  std::string_view rest_;
};

template <class Archive, class Item>
void transfer(Archive& archive, Item& item) {
  archive.field(item);
}

template <class Archive>
void transfer(Archive& archive, bool& flag) {
  archive.choice(flag, true);
}

template <class Archive>
void transfer(Archive& archive, double& real) {
  int64_t bits = 0;
  std::memcpy(&bits, &real, sizeof bits);
  archive.field(bits);
  std::memcpy(&real, &bits, sizeof bits);
}

template <class Archive>
void transfer(Archive& archive, DType& dtype) {
  archive.choice(dtype, TORCH_OPS_COMPLEX128);
}

template <class Archive>
void transfer(Archive& archive, ParameterType& type) {
  archive.choice(type, parameter_types().back().type);
}

template <class Archive>
void transfer(Archive& archive, Parameter& parameter);

template <class Archive>
void transfer(Archive& archive, std::pair<std::string, std::string>& property) {
  archive.field(property.first);
  archive.field(property.second);
}

template <class Archive, class Item>
void transfer(Archive& archive, std::vector<Item>& items) {
  archive.length(items);
  for (Item& item : items) transfer(archive, item);
}

// Whether `value` follows. If so, it holds `blank` unless it held something.
template <class Archive, class Item>
bool transfer_presence(Archive& archive, std::optional<Item>& value, const Item& blank) {
  bool present = value.has_value();
  transfer(archive, present);
  if (present && !value) value = blank;
  return present;
}

template <class Archive>
void transfer(Archive& archive, Parameter& parameter) {
  transfer(archive, parameter.name);
  transfer(archive, parameter.type);
  transfer(archive, parameter.mutated);
  if (transfer_presence(archive, parameter.default_value, row_of(parameter.type).blank)) {
    std::visit([&](auto& value) { transfer(archive, value); }, *parameter.default_value);
  }
}

// All that shapes the code.
struct Code {
  std::string name;
  Declaration declaration;
  std::string formula;  // empty for a hand-written kernel
  KernelDescription description;
};

template <class Archive>
void transfer(Archive& archive, Code& code) {
  transfer(archive, code.name);
  Declaration& declaration = code.declaration;
  transfer(archive, declaration.parameters);
  if (transfer_presence(archive, declaration.shapes, {})) transfer(archive, *declaration.shapes);
  transfer(archive, declaration.dtypes);
  transfer(archive, declaration.results);
  transfer(archive, code.formula);
  KernelDescription& kernel = code.description;
  for (bool* flag : {&kernel.strided, &kernel.zeroed, &kernel.aten, &kernel.fold_batch}) {
    transfer(archive, *flag);
  }
  std::vector<std::pair<std::string, std::string>> properties(kernel.properties.begin(),
                                                              kernel.properties.end());
  transfer(archive, properties);
  kernel.properties = {properties.begin(), properties.end()};
}

}  // namespace

std::string Definition::serialize_code() const {
  Code code{name_, signature_.declaration, transcript_, description_};
  if (routine_ && format() == Format::One) code.formula = torch_ops::serialize(routine_->program());
  if (output_layout_ == OutputLayout::Input) code.description.properties[kLayout] = "input";
  Writer writer;
  transfer(writer, code);
  return writer.text;
}

std::string Definition::serialize() const {
  Writer writer;
  writer.field(kTitle);
  writer.field(static_cast<int64_t>(format()));
  writer.field(file_);
  writer.choice(backward_.kind, BackwardRule::Kind::HostFunction);
  writer.field(backward_.name);
  return writer.text + serialize_code();
}

Definition::Pointer Definition::deserialize(std::string_view text) {
  Reader reader(text);
  std::string title, file;
  int64_t version = 0;
  reader.field(title);
  reader.field(version);
  Reader::require(title == kTitle);
  if (version > kLatestFormat) {
    throw std::invalid_argument("the definition was stored by a later torch-ops; upgrade this one");
  }
  BackwardRule rule;
  Code code;
  reader.field(file);
  reader.choice(rule.kind, BackwardRule::Kind::HostFunction);
  reader.field(rule.name);
  transfer(reader, code);
  const Signature signature = parse_signature(code.declaration);
  if (code.formula.empty()) {
    return kernel(code.name, file, signature, code.description)->with_backward(rule);
  }
  const OutputLayout layout =
      code.description.properties.count(kLayout) != 0 ? OutputLayout::Input : OutputLayout::Default;
  if (is_transcript(code.formula)) {
    Program program = normalize(replay(signature, code.formula, Format::Two));
    return formula(code.name, file, signature, std::move(program), code.formula, layout)
        ->with_backward(rule);
  }
  Program program = torch_ops::deserialize(code.formula);
  program.format = Format::One;
  return formula(code.name, file, signature, std::move(program), "", layout)->with_backward(rule);
}

}  // namespace torch_ops

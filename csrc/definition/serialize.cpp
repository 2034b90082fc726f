// Version 1 is a sequence of words, where a list is its length and then its items, a string is
// percent-encoded after a quote, and a value is its position among the nodes:
//
//   torch-ops-program 1
//   sizes       name
//   attributes  name type
//   faults      error message
//   nodes       kind type [primitive | combine | payload] operands [coefficients]
//   buffers     name role type shape
//   stores      domain indices guard (check fault | combine buffer value)
#include "definition/serialize.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <unordered_map>

#include "ir/validate.h"

namespace torch_ops {
namespace {

constexpr std::string_view kMagic = "torch-ops-program";
constexpr int64_t kVersion = 1;
constexpr std::string_view kRecurrence = "recurrence";

// Each in the order of its enumeration.
using Words = std::vector<std::string_view>;
const Words kTypes = {"real", "int", "bool"};
const Words kCombines = {"set", "add", "max", "min"};
const Words kRoles = {"input", "output", "temporary"};
const Words kErrors = {"runtime-error", "index-error"};
const Words kKinds = {"constant", "size", "attribute", "variable", "affine",
                      "apply",    "load", "reduce",    "checked"};

class Writer {
 public:
  explicit Writer(const Program& program) {
    // In order of creation, on which the canonical order of an affine form's terms depends.
    Values nodes = topological(program.roots());
    std::sort(nodes.begin(), nodes.end());
    for (size_t k = 0; k < nodes.size(); ++k) positions_[nodes[k]] = static_cast<int64_t>(k);

    word(kMagic).number(kVersion).end_line();
    section("sizes", program.sizes, [&](const std::string& name) { string(name); });
    section("attributes", program.attributes,
            [&](const Attribute& item) { string(item.name).choice(kTypes, item.type); });
    section("faults", program.faults,
            [&](const Fault& item) { choice(kErrors, item.is_index_error).string(item.message); });
    section("nodes", nodes, [&](Value item) { node(item); });
    section("buffers", program.buffers, [&](const Buffer& item) {
      string(item.name).choice(kRoles, item.role).choice(kTypes, item.type).values(item.shape);
      if (!item.recurrence) return;
      word(kRecurrence).number(item.recurrence->is_reversed).number(item.recurrence->checkpoint);
    });
    section("stores", program.stores, [&](const Store& item) { store(item); });
  }

  std::string take() { return std::move(text_); }

 private:
  Writer& word(std::string_view word) {
    text_.append(word).push_back(' ');
    return *this;
  }
  void end_line() { text_.back() = '\n'; }
  Writer& number(int64_t number) { return word(std::to_string(number)); }
  Writer& value(Value value) { return number(positions_.at(value)); }

  template <class Enum>
  Writer& choice(const Words& words, Enum chosen) {
    return word(words.at(static_cast<size_t>(chosen)));
  }

  Writer& string(const std::string& text) {
    constexpr std::string_view kDigits = "0123456789abcdef";
    std::string encoded = "'";
    for (const unsigned char byte : text) {
      if (byte > ' ' && byte <= '~' && byte != '%') {
        encoded += static_cast<char>(byte);
      } else {
        encoded += {'%', kDigits[byte / 16], kDigits[byte % 16]};
      }
    }
    return word(encoded);
  }

  Writer& values(const Values& items) {
    number(static_cast<int64_t>(items.size()));
    for (Value item : items) value(item);
    return *this;
  }

  template <class Items, class Write>
  void section(std::string_view title, const Items& items, const Write& write) {
    word(title).number(static_cast<int64_t>(items.size())).end_line();
    for (const auto& item : items) {
      write(item);
      end_line();
    }
  }

  void node(Value node) {
    choice(kKinds, node.kind()).choice(kTypes, node.type());
    if (node.kind() == Kind::Apply) {
      word(primitive(node.prim()).name);
    } else if (node.kind() == Kind::Reduce) {
      choice(kCombines, node.combine());
    } else if (node.kind() != Kind::Variable) {
      number(node.integer());
    }
    values(node.operands());
    for (const int64_t coefficient : node.coefficients()) number(coefficient);
  }

  void store(const Store& store) {
    values(store.domain).values(store.indices).value(store.guard);
    if (store.is_check()) {
      word("check").number(store.fault);
    } else {
      choice(kCombines, store.combine).number(store.buffer).value(store.value);
    }
  }

  std::unordered_map<Value, int64_t> positions_;
  std::string text_;
};

class Reader {
 public:
  explicit Reader(std::string_view text) : rest_(text) {}

  Program read() {
    expect(kMagic);
    if (const int64_t version = number(); version != kVersion) {
      throw std::invalid_argument("this program is stored in format " + std::to_string(version) +
                                  ", and this release reads format " + std::to_string(kVersion) +
                                  ": upgrade torch-ops");
    }
    section("sizes", [&] { program_.sizes.push_back(string()); });
    section("attributes", [&] { program_.attributes.push_back({string(), choice<Type>(kTypes)}); });
    section("faults", [&] { program_.faults.push_back({choice<bool>(kErrors), string()}); });
    section("nodes", [&] { nodes_.push_back(node()); });
    section("buffers", [&] {
      program_.buffers.push_back({string(), choice<Role>(kRoles), choice<Type>(kTypes), values()});
      if (rest_.substr(0, kRecurrence.size()) != kRecurrence) return;
      expect(kRecurrence);
      program_.buffers.back().recurrence = Recurrence{number() != 0, number()};
    });
    section("stores", [&] { program_.stores.push_back(store()); });
    if (!rest_.empty()) fail("the end", word());
    validate(program_);
    return std::move(program_);
  }

 private:
  [[noreturn]] static void fail(std::string_view expected, std::string_view found) {
    std::string shown(found.substr(0, 40));
    std::replace_if(
        shown.begin(), shown.end(), [](char byte) { return byte < ' ' || byte > '~'; }, '?');
    throw std::invalid_argument("damaged program: expected " + std::string(expected) +
                                ", found \"" + shown + "\"");
  }

  std::string_view word() {
    const size_t end = rest_.find_first_of(" \n");
    if (end == std::string_view::npos) fail("more text", rest_);
    const std::string_view found = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return found;
  }

  void expect(std::string_view expected) {
    if (const std::string_view found = word(); found != expected) fail(expected, found);
  }

  static int64_t parse(std::string_view digits, int base) {
    int64_t result = 0;
    const char* const last = digits.data() + digits.size();
    const auto [end, error] = std::from_chars(digits.data(), last, result, base);
    if (error != std::errc() || end != last) fail("a number", digits);
    return result;
  }

  int64_t number() { return parse(word(), 10); }

  int64_t number_below(size_t limit) {
    const int64_t found = number();
    if (found < 0 || static_cast<size_t>(found) >= limit) {
      fail("a number below " + std::to_string(limit), std::to_string(found));
    }
    return found;
  }

  template <class Enum>
  static Enum find(const Words& words, std::string_view word) {
    const auto found = std::find(words.begin(), words.end(), word);
    if (found == words.end()) fail("a word such as " + std::string(words[0]), word);
    return static_cast<Enum>(found - words.begin());
  }

  template <class Enum>
  Enum choice(const Words& words) {
    return find<Enum>(words, word());
  }

  std::string string() {
    const std::string_view encoded = word();
    if (encoded.empty() || encoded[0] != '\'') fail("a string", encoded);
    std::string text;
    for (size_t k = 1; k < encoded.size(); ++k) {
      if (encoded[k] == '%') {
        text += static_cast<char>(parse(encoded.substr(k + 1, 2), 16));
        k += 2;
      } else {
        text += encoded[k];
      }
    }
    return text;
  }

  Value value() { return nodes_[number_below(nodes_.size())]; }

  Values values() {
    Values items(number_below(rest_.size()));
    for (Value& item : items) item = value();
    return items;
  }

  template <class Read>
  void section(std::string_view title, const Read& read_item) {
    expect(title);
    for (int64_t left = number_below(rest_.size() + 1); left > 0; --left) read_item();
  }

  Value node() {
    Node node;
    node.kind = choice<Kind>(kKinds);
    node.type = choice<Type>(kTypes);
    if (node.kind == Kind::Apply) {
      const std::string_view name = word();
      const std::optional<Prim> prim = find_primitive(name);
      if (!prim) fail("a primitive that this release knows", name);
      node.tag = static_cast<uint8_t>(*prim);
    } else if (node.kind == Kind::Reduce) {
      node.tag = choice<uint8_t>(kCombines);
    } else if (node.kind != Kind::Variable) {
      node.payload = number();
    }
    node.operands = values();
    if (node.kind == Kind::Affine) node.coefficients.resize(node.operands.size());
    for (int64_t& coefficient : node.coefficients) coefficient = number();

    // A load needs its buffer, which comes later, and is checked with the whole program.
    if (node.kind != Kind::Load) validate(program_, node);
    Graph& graph = *program_.graph;
    if (node.kind == Kind::Variable) return graph.variable(node.operands[0], node.operands[1]);
    return graph.intern(std::move(node));
  }

  Store store() {
    Store store;
    store.domain = values();
    store.indices = values();
    store.guard = value();
    if (const std::string_view action = word(); action == "check") {
      store.fault = number();
    } else {
      store.combine = find<Combine>(kCombines, action);
      store.buffer = number_below(program_.buffers.size());
      store.value = value();
    }
    return store;
  }

  std::string_view rest_;
  Program program_;
  Values nodes_;
};

}  // namespace

std::string serialize(const Program& program) { return Writer(program).take(); }

Program deserialize(std::string_view text) { return Reader(text).read(); }

}  // namespace torch_ops

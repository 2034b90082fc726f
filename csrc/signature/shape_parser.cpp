#include "signature/shape_parser.h"

#include <algorithm>
#include <charconv>
#include <stdexcept>

namespace torch_ops {
namespace {

using Op = SizeExpression::Op;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_capital(char c) { return c >= 'A' && c <= 'Z'; }
bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
bool is_letter(char c) {
  return is_capital(c) || (c >= 'a' && c <= 'z') || c == '_' || (c & 0x80) != 0;
}

// What editors, web pages and other keyboards put in place of the syntax. Left alone, each would
// become part of the name of a size.
std::string without_typography(std::string_view text) {
  static constexpr std::pair<std::string_view, std::string_view> kLookalikes[] = {
      {"…", "..."},    {"⋯", "..."},    {"→", "->"},     {"⟶", "->"},     {"−", "-"},
      {"–", "-"},      {"—", "-"},      {"‐", "-"},      {"‑", "-"},      {"×", "*"},
      {"·", "*"},      {"⋅", "*"},      {"∗", "*"},      {"÷", "/"},      {"，", ","},
      {"＋", "+"},     {"－", "-"},     {"＊", "*"},     {"（", "("},     {"）", ")"},
      {"\u00a0", " "}, {"\u2002", " "}, {"\u2003", " "}, {"\u2009", " "}, {"\u202f", " "},
      {"\u3000", " "}, {"\u200b", ""},  {"\ufeff", ""},
  };
  std::string plain(text);
  for (const auto& [lookalike, meant] : kLookalikes) {
    for (size_t at = 0; (at = plain.find(lookalike, at)) != std::string::npos;) {
      plain.replace(at, lookalike.size(), meant);
    }
  }
  return plain;
}

int index_of(std::vector<std::string>& names, std::string_view name) {
  const auto index = std::find(names.begin(), names.end(), name) - names.begin();
  if (index == static_cast<int64_t>(names.size())) names.emplace_back(name);
  return static_cast<int>(index);
}

class Parser {
 public:
  Parser(std::string_view text, Signature& signature) : text_(text), signature_(signature) {}

  void run() {
    skip_spaces();
    if (!looking_at("->")) signature_.inputs = tensors();
    expect("->", "',' or '->'");
    if (at_ < text_.size()) signature_.outputs = tensors();
    if (at_ < text_.size()) fail("expected ',' or the end");
  }

 private:
  std::vector<TensorSpec> tensors() {
    std::vector<TensorSpec> list;
    do {
      if (list.size() == kMaxOutputs) {
        fail("the limit is " + std::to_string(kMaxOutputs) +
             " tensors on each side; stack some of them into one");
      }
      list.push_back(tensor());
    } while (accept(","));
    return list;
  }

  TensorSpec tensor() {
    TensorSpec spec;
    prefix(spec);
    expect("[", "a tensor, such as '[..., n]' or 'int64[m]'");
    if (accept("]")) return spec;
    do {
      if (looking_at("...")) {
        if (spec.batched || !spec.axes.empty()) fail("'...' can only come first, and once");
        spec.batched = accept("...");
      } else if (spec.rank() == kMaxNamedAxes) {
        fail("the limit is " + std::to_string(kMaxNamedAxes) +
             " named axes; cover the leading ones with '...'");
      } else {
        spec.axes.push_back(expression());
      }
    } while (accept(","));
    expect("]", "',' or ']', or one of + - * //");
    return spec;
  }

  void prefix(TensorSpec& spec) {
    size_t start = at_;
    std::string_view word = name();
    if (word == "saved") {
      spec.saved = true;
      start = at_;
      word = name();
    }
    spec.dtype = find_dtype(word);
    if (spec.dtype || word.empty()) return;
    if (word.size() > 1 || !is_capital(word[0])) {
      at_ = start;
      fail("expected '[', a capital letter, or a dtype such as float32, int64 or bool");
    }
    spec.group = index_of(signature_.groups, word);
  }

  SizeExpression expression() {
    const size_t start = at_;
    SizeExpression result;
    sum(result, 0);
    size_t end = at_;
    while (is_space(text_[end - 1])) --end;
    result.text = text_.substr(start, end - start);
    return result;
  }

  void sum(SizeExpression& result, int depth) {
    product(result, depth);
    while (looking_at("+") || (looking_at("-") && !looking_at("->"))) {
      const Op op = accept("+") ? Op::Add : Op::Sub;
      if (op == Op::Sub) accept("-");
      product(result, depth);
      result.postfix.push_back({op, 0});
    }
  }

  void product(SizeExpression& result, int depth) {
    factor(result, depth);
    while (looking_at("*") || looking_at("/")) {
      const Op op = accept("*") ? Op::Mul : Op::FloorDiv;
      if (op == Op::FloorDiv) expect("//", "'//', since sizes are integers");
      factor(result, depth);
      result.postfix.push_back({op, 0});
    }
  }

  void factor(SizeExpression& result, int depth) {
    bool negated = false;
    while (!looking_at("->") && accept("-")) negated = !negated;
    if (negated) result.postfix.push_back({Op::Constant, 0});
    if (looking_at("(")) {
      if (depth == kMaxBrackets) {
        fail("the limit is " + std::to_string(kMaxBrackets) + " levels of brackets; simplify it");
      }
      accept("(");
      sum(result, depth + 1);
      expect(")", "')'");
    } else {
      result.postfix.push_back(at_ < text_.size() && is_digit(text_[at_]) ? number() : variable());
    }
    if (negated) result.postfix.push_back({Op::Sub, 0});
  }

  SizeExpression::Term number() {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(&text_[at_], text_.data() + text_.size(), value);
    if (error != std::errc()) fail("expected a number that fits in 64 bits");
    at_ = end - text_.data();
    skip_spaces();
    return {Op::Constant, value};
  }

  SizeExpression::Term variable() {
    const size_t start = at_;
    const std::string_view word = name();
    if (word.empty()) fail("expected a size: a name, a number or '('");
    for (const Parameter& attribute : signature_.attributes) {
      if (attribute.name != word) continue;
      if (attribute.type == ParameterType::Int) return {Op::Attribute, attribute.index};
      at_ = start;
      fail("the attribute '" + attribute.name + "' is used as a size, so annotate it as int");
    }
    return {Op::Size, index_of(signature_.sizes, word)};
  }

  std::string_view name() {
    const size_t start = at_;
    while (at_ < text_.size() && (is_letter(text_[at_]) || (at_ > start && is_digit(text_[at_])))) {
      ++at_;
    }
    const std::string_view word = text_.substr(start, at_ - start);
    skip_spaces();
    return word;
  }

  bool looking_at(std::string_view token) const { return text_.substr(at_, token.size()) == token; }

  bool accept(std::string_view token) {
    if (!looking_at(token)) return false;
    at_ += token.size();
    skip_spaces();
    return true;
  }

  void expect(std::string_view token, const std::string& expected) {
    if (!accept(token)) fail("expected " + expected);
  }

  void skip_spaces() {
    while (at_ < text_.size() && is_space(text_[at_])) ++at_;
  }

  // Shows the string on one line, with a caret under the place.
  [[noreturn]] void fail(const std::string& problem) const {
    std::string line(text_);
    std::replace_if(line.begin(), line.end(), [](char c) { return (c & 0xe0) == 0; }, ' ');
    const auto column = std::count_if(line.begin(), line.begin() + static_cast<int64_t>(at_),
                                      [](char c) { return (c & 0xc0) != 0x80; });
    throw std::invalid_argument("bad shape string: " + problem + "\n  " + line + "\n  " +
                                std::string(column, ' ') + "^");
  }

  std::string_view text_;
  Signature& signature_;
  size_t at_ = 0;
};

}  // namespace

void parse_shapes(std::string_view text, Signature& signature) {
  const std::string plain = without_typography(text);
  Parser(plain, signature).run();
}

}  // namespace torch_ops

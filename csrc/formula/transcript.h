// A transcript: the calls that a formula's code made to the language, before anything was
// decomposed or simplified. It is how a formula is stored and recognised, since it stays the same
// whichever release builds a program from it.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formula/formula.h"
#include "signature/signature.h"

namespace torch_ops {

// An argument of a call: a number, or something that an earlier call gave.
struct Term {
  // Each is the letter that starts it in a transcript.
  enum class Kind : char {
    Bool = 'b',
    Int = 'i',
    Real = 'r',    // `number` holds its bits
    Value = 'v',   // the result of call `number`
    Tensor = 't',  // likewise
    Size = 's',    // of that tensor, along `axis`
    Index = 'k',   // that call `number` gave to its body, for `axis`
  };
  Kind kind = Kind::Int;
  int64_t number = 0;
  int64_t axis = 0;

  static Term real(double number);
};
using Terms = std::vector<Term>;

// One use of the language. transcript.cpp lists the functions and their arguments.
struct LanguageCall {
  std::string function;
  std::string name;
  Terms arguments;
  Terms shape = {};
  std::vector<Boundary> boundaries = {};
};

// Builds a program from calls, and writes them down.
class Transcriber {
 public:
  // From the indices to the value, which for a scatter comes after its cell's indices.
  using Body = std::function<Terms(const Terms& indices)>;

  Transcriber(const Signature& signature, Format format);

  // Returns the call's number. Throws as Formula does, and can be used again afterwards.
  int64_t run(const LanguageCall& call, const Body& body = {});

  Value value(const Term& term) const;
  const Indexable& tensor(const Term& term) const;
  int64_t call_count() const { return call_count_; }
  const Program& program() const { return formula_.program(); }
  const std::string& transcript() const { return text_; }

 private:
  void perform(const LanguageCall& call, int64_t number, const Body& body);
  void perform_scan(const LanguageCall& call, int64_t number, const Body& body);
  void perform_recurrence(const LanguageCall& call, int64_t number, const Body& body);
  Terms run_body(const Body& body, int64_t number, const Values& indices);
  using Repeatable = std::function<Terms(const Values& indices)>;
  Repeatable repeatable(const Body& body, int64_t number);
  Values values(const Terms& terms, size_t first = 0) const;
  Values indices_of(const Terms& read) const;
  std::vector<Extent> extents(const Terms& ends) const;

  Formula formula_;
  std::string text_;
  int64_t call_count_ = 0;
  std::unordered_map<std::string, int64_t> known_lines_;
  std::unordered_map<int64_t, Value> results_;
  std::map<int64_t, Indexable> tensors_;
  std::map<int64_t, Values> indices_;
  std::map<int64_t, std::vector<Indexable>> parts_;  // of scans and recurrences
};

// What tracing gives. The program is not yet normalised.
struct TracedProgram : Program {
  std::string transcript;
};

bool is_transcript(std::string_view text);

// The program, not yet normalised, that the builder makes of a transcript under that format's
// rules. Throws std::invalid_argument if the text is damaged, and LimitError.
Program replay(const Signature& signature, const std::string& transcript, Format format);

}  // namespace torch_ops

// A transcript has a title, and then a line for each call. Calls are numbered from 0:
//
//   <function> "<name>" <arguments> <shape> <boundaries>     each list starts with its length
//
//   attribute, input          the position
//   apply                     the operands of the operation `name`
//   read, element             a tensor and its indices
//   require                   a condition, and the two sizes that the rule `name` reports
//   output_size               an output's position and an axis
//   table                     the elements
//   append                    the value of the pointwise output `name`
//   copy                      an output's position and a tensor
//   stage                     nothing, and a body
//   output                    the position, and a body
//   sum, amax, amin, argmax, argmin        each range's start and stop, and a body
//   scatter_add, scatter_max, scatter_min  the same
//   scatter_onto              a tensor, then as for scatter_add
//   boundary                  the rank, and a body
//   recurrence                reverse, checkpoint, a `boundary` or a number of its type, and a body
//   scan                      reverse, checkpoint, the steps, the initial tensors, and a body that
//                             returns the next tensors and then the records
//   part                      the number of such a call and a position. In its body that gives the
//                             recurrence or a state, and after a scan a final state or a record.
//
// A boundary is a number, or a mode as an integer, or a bool and then one of those for each end.
// The calls of a body follow its line, and end in `return <terms>`. A call that raised, which the
// formula's code then caught, ends in `failed<number>`. Wheels are found by a digest of this text,
// so the same Python must give the same text in every release.
#include "formula/transcript.h"

#include <cstring>
#include <iomanip>
#include <sstream>

#include "formula/declare.h"
#include "ir/build.h"

namespace torch_ops {
namespace {

constexpr std::string_view kTitle = "torch-ops-transcript 2\n";
constexpr const char* kDamaged = "the stored formula is damaged";

bool has_axis(Term::Kind kind) { return kind == Term::Kind::Size || kind == Term::Kind::Index; }

double real_of(int64_t bits) {
  double number = 0;
  std::memcpy(&number, &bits, sizeof number);
  return number;
}

// Numbers are not written to a stream, whose locale may group their digits.
std::string text_of(const Terms& terms) {
  std::string text = " " + std::to_string(terms.size());
  for (const auto& [kind, number, axis] : terms) {
    text += {' ', static_cast<char>(kind)};
    text += std::to_string(number) + (has_axis(kind) ? " " + std::to_string(axis) : "");
  }
  return text;
}

Term term_of(const BoundaryRule& rule) {
  if (rule.mode == Boundary::Mode::Number) return Term::real(rule.number);
  return {Term::Kind::Int, static_cast<int64_t>(rule.mode)};
}

std::string line_of(const LanguageCall& call) {
  std::string line = call.function + " \"";
  for (const char letter : call.name) {
    if (letter == '"' || letter == '\\') line += '\\';
    line += letter;
  }
  Terms boundaries;
  for (const Boundary& boundary : call.boundaries) {
    if (boundary.high) boundaries.push_back({Term::Kind::Bool, 1});
    boundaries.push_back(term_of(boundary));
    if (boundary.high) boundaries.push_back(term_of(*boundary.high));
  }
  return line + '"' + text_of(call.arguments) + text_of(call.shape) + text_of(boundaries) + '\n';
}

std::string failure_of(int64_t call) { return "failed" + std::to_string(call); }

// The builder trusts its callers with these, and a stored text may be damaged.
void check_declaration(const LanguageCall& call) {
  bool fits = call.function == "input" || call.function == "scatter_onto" ||
              call.boundaries.size() == call.shape.size();
  if (call.function == "table") {
    double elements = 1;
    for (const Term& size : call.shape) {
      fits &= size.kind == Term::Kind::Int && size.number >= 0;
      elements *= static_cast<double>(size.number);
    }
    fits &= elements == static_cast<double>(call.arguments.size());
  }
  if (!fits) throw std::invalid_argument(kDamaged);
}

Program declared(const Signature& signature, Format format) {
  Program program = declare(signature);
  program.format = format;
  return program;
}

Combine combine_of(std::string_view function) {
  if (function == "sum" || function == "scatter_add") return Combine::Add;
  return function.substr(function.size() - 3) == "max" ? Combine::Max : Combine::Min;
}

Recurrence order_of(const Terms& arguments) {
  return {arguments.at(0).number != 0, std::max<int64_t>(arguments.at(1).number, 0)};
}

class Replay {
 public:
  Replay(Transcriber& transcriber, const std::string& calls)
      : transcriber_(transcriber), text_(calls) {
    text_.imbue(std::locale::classic());
    advance();
  }

  Program run() {
    run_calls();
    require(word_.empty());
    return transcriber_.program();
  }

  // A body that raised has no `return`, and so raises again.
  Terms run_body() {
    run_calls();
    require(word_ == "return");
    Terms results = terms();
    advance();
    return results;
  }

 private:
  static void require(bool condition) {
    if (!condition) throw std::invalid_argument(kDamaged);
  }

  void advance() {
    word_.clear();
    text_ >> word_;
  }

  Terms terms() {
    size_t count = 0;
    require(!(text_ >> count).fail());
    Terms list;
    while (list.size() < count) {
      Term& term = list.emplace_back();
      char letter = 0;
      text_ >> letter >> term.number;
      term.kind = static_cast<Term::Kind>(letter);
      if (has_axis(term.kind)) text_ >> term.axis;
      require(!text_.fail());
    }
    return list;
  }

  static BoundaryRule rule_of(const Term& term) {
    if (term.kind == Term::Kind::Real) return {Boundary::Mode::Number, real_of(term.number)};
    require(term.number >= 0 && term.number <= int{kLastMode});
    return {static_cast<Boundary::Mode>(term.number)};
  }

  LanguageCall read_call() {
    LanguageCall call;
    call.function = word_;
    text_ >> std::quoted(call.name);
    call.arguments = terms();
    call.shape = terms();
    const Terms rules = terms();
    for (size_t k = 0; k < rules.size(); ++k) {
      if (rules[k].kind != Term::Kind::Bool) {
        call.boundaries.push_back({rule_of(rules[k])});
        continue;
      }
      call.boundaries.push_back({rule_of(rules.at(k + 1)), rule_of(rules.at(k + 2))});
      k += 2;
    }
    advance();
    check_declaration(call);
    return call;
  }

  void run_calls() {
    while (!word_.empty() && word_ != "return" && word_.rfind("failed", 0) != 0) {
      const LanguageCall call = read_call();
      const std::string failure = failure_of(transcriber_.call_count());
      try {
        transcriber_.run(call, [this](const Terms& /*indices*/) { return run_body(); });
      } catch (const std::exception&) {
        if (word_ != failure) throw;
      }
      if (word_ == failure) advance();
    }
  }

  static constexpr auto kLastMode = static_cast<uint8_t>(Boundary::Mode::Antisymmetric);

  Transcriber& transcriber_;
  std::istringstream text_;
  std::string word_;  // that starts the next line
};

}  // namespace

Term Term::real(double number) {
  Term term{Kind::Real};
  std::memcpy(&term.number, &number, sizeof number);
  return term;
}

Transcriber::Transcriber(const Signature& signature, Format format)
    : formula_(declared(signature, format)), text_(kTitle) {}

Value Transcriber::value(const Term& term) const {
  Graph& graph = *program().graph;
  switch (term.kind) {
    case Term::Kind::Bool:
      return graph.boolean(term.number != 0);
    case Term::Kind::Int:
      return graph.integer(term.number);
    case Term::Kind::Real:
      return graph.real(real_of(term.number));
    case Term::Kind::Size:
      return tensor(term).shape.at(term.axis);
    case Term::Kind::Index:
      return indices_.at(term.number).at(term.axis);
    default:
      return results_.at(term.number);
  }
}

const Indexable& Transcriber::tensor(const Term& term) const { return tensors_.at(term.number); }

Values Transcriber::values(const Terms& terms, size_t first) const {
  Values converted;
  for (size_t k = first; k < terms.size(); ++k) converted.push_back(value(terms[k]));
  return converted;
}

// On an axis with no boundary a negative Python int counts from the end. In format 1 it raised.
Values Transcriber::indices_of(const Terms& read) const {
  Values indices = values(read, 1);
  const Indexable& source = tensor(read.at(0));
  if (program().format == Format::One || indices.size() != source.shape.size()) return indices;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const Term& index = read[axis + 1];
    const Boundary& boundary = source.boundaries[axis];
    if (index.kind == Term::Kind::Int && index.number < 0 &&
        boundary.mode == Boundary::Mode::Raise && !boundary.high && source.position.empty()) {
      indices[axis] = indices[axis] + source.shape[axis];
    }
  }
  return indices;
}

std::vector<Extent> Transcriber::extents(const Terms& ends) const {
  std::vector<Extent> ranges;
  for (size_t k = 0; k + 1 < ends.size(); k += 2) {
    ranges.push_back({value(ends[k]), value(ends[k + 1])});
  }
  return ranges;
}

Terms Transcriber::run_body(const Body& body, int64_t number, const Values& indices) {
  indices_[number] = indices;
  Terms terms;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    terms.push_back({Term::Kind::Index, number, static_cast<int64_t>(axis)});
  }
  Terms results = body(terms);
  text_ += "return" + text_of(results) + '\n';
  return results;
}

// The user's function runs once. If the builder needs the body again, its calls are replayed, and
// keep their numbers.
Transcriber::Repeatable Transcriber::repeatable(const Body& body, int64_t number) {
  return [this, &body, number, start = text_.size()](const Values& indices) {
    if (text_.size() == start) return run_body(body, number, indices);
    const std::string calls = text_.substr(start);
    for (auto line = known_lines_.begin(); line != known_lines_.end();) {
      line = line->second > number ? known_lines_.erase(line) : std::next(line);
    }
    call_count_ = number + 1;
    const Body replayed = [&](const Terms& /*indices*/) { return Replay(*this, calls).run_body(); };
    Terms results = run_body(replayed, number, indices);
    text_.replace(start, std::string::npos, calls);
    return results;
  };
}

void Transcriber::perform_scan(const LanguageCall& call, int64_t number, const Body& body) {
  const Terms& arguments = call.arguments;
  const Value steps = value(arguments.at(2));
  std::vector<Indexable> initial;
  for (size_t k = 3; k < arguments.size(); ++k) initial.push_back(tensor(arguments[k]));
  const Repeatable run_step = repeatable(body, number);
  const auto step = [&](Value index, const std::vector<Indexable>& states) {
    parts_[number] = states;
    Scanned next;
    for (const Term& result : run_step({index})) {
      (next.states.size() < states.size() ? next.states : next.records).push_back(tensor(result));
    }
    return next;
  };
  auto [parts, records] = formula_.scan(steps, initial, order_of(arguments), step);
  parts.insert(parts.end(), records.begin(), records.end());
  parts_[number] = std::move(parts);
}

void Transcriber::perform_recurrence(const LanguageCall& call, int64_t number, const Body& body) {
  const Term& boundary = call.arguments.at(2);
  Indexable outside = boundary.kind == Term::Kind::Tensor ? tensor(boundary) : Indexable();
  if (!outside.outside) outside.outside = value(boundary);
  const Repeatable run_element = repeatable(body, number);
  const auto element = [&](const Indexable& self, const Values& indices) {
    parts_[number] = {self};
    return value(run_element(indices).at(0));
  };
  tensors_[number] = formula_.recurrence(call.name, values(call.shape), call.boundaries, outside,
                                         order_of(call.arguments), element);
}

// Making a constant numbers a node, and programs of format 1 depend on those numbers. So lists of
// values are made inside the calls to `formula_`, in whichever order the C++ compiler takes them.
void Transcriber::perform(const LanguageCall& call, int64_t number, const Body& body) {
  const auto& [function, name, arguments, shape, boundaries] = call;
  const auto element = [&](const Values& indices) {
    return values(run_body(body, number, indices)).at(0);
  };
  const auto contribution = [&](const Values& indices) {
    const Values parts = values(run_body(body, number, indices));
    if (parts.empty()) throw std::invalid_argument(kDamaged);
    return Contribution{{parts.begin(), parts.end() - 1}, parts.back()};
  };
  if (function == "apply") {
    results_[number] = formula_.call(name, values(arguments));
  } else if (function == "read") {
    results_[number] = formula_.read(tensor(arguments.at(0)), indices_of(arguments));
  } else if (function == "element") {
    results_[number] = formula_.element(tensor(arguments.at(0)), values(arguments, 1));
  } else if (function == "require") {
    const Values parts = values(arguments);
    formula_.require(name, parts.at(0), parts.at(1), parts.at(2));
  } else if (function == "output_size") {
    const int64_t output = program().buffers_with(Role::Output).at(arguments.at(0).number);
    results_[number] = program().buffers[output].shape.at(arguments.at(1).number);
  } else if (function == "attribute") {
    const int64_t position = arguments.at(0).number;
    results_[number] = program().graph->attribute(position, program().attributes.at(position).type);
  } else if (function == "sum" || function == "amax" || function == "amin") {
    results_[number] = formula_.reduce(combine_of(function), extents(arguments), element);
  } else if (function == "argmax" || function == "argmin") {
    results_[number] =
        formula_.position_of(combine_of(function), extents(arguments).at(0), element);
  } else if (function == "input") {
    tensors_[number] = formula_.input(arguments.at(0).number, boundaries);
    if (tensors_[number].shape.size() != boundaries.size()) throw std::invalid_argument(kDamaged);
  } else if (function == "stage") {
    tensors_[number] = formula_.stage(name, values(shape), boundaries, element);
  } else if (function == "scatter_add" || function == "scatter_max" || function == "scatter_min") {
    tensors_[number] = formula_.scatter(combine_of(function), name, values(shape), boundaries,
                                        extents(arguments), contribution);
  } else if (function == "scatter_onto") {
    const Indexable base = tensor(arguments.at(0));
    tensors_[number] = formula_.scatter_onto(
        name, base, boundaries, extents({arguments.begin() + 1, arguments.end()}), contribution);
  } else if (function == "scan") {
    perform_scan(call, number, body);
  } else if (function == "recurrence") {
    perform_recurrence(call, number, body);
  } else if (function == "boundary") {
    const auto rank = static_cast<size_t>(arguments.at(0).number);
    if (rank > kMaxNamedAxes) throw std::invalid_argument("a recurrence has at most 16 axes");
    tensors_[number] = formula_.boundary_function(rank, element);
  } else if (function == "part") {
    tensors_[number] = parts_.at(arguments.at(0).number).at(arguments.at(1).number);
  } else if (function == "table") {
    tensors_[number] = formula_.table(values(shape), boundaries, values(arguments));
  } else if (function == "output") {
    formula_.define_output(arguments.at(0).number, element);
  } else if (function == "copy") {
    formula_.copy_to_output(arguments.at(0).number, tensor(arguments.at(1)));
  } else if (function == "append") {
    formula_.append_output(name, value(arguments.at(0)));
  } else {
    throw std::invalid_argument("the stored formula calls '" + function +
                                "', which this torch-ops does not know; upgrade it");
  }
}

int64_t Transcriber::run(const LanguageCall& call, const Body& body) {
  std::string line = line_of(call);
  if (const auto known = known_lines_.find(line); known != known_lines_.end()) {
    perform(call, known->second, body);  // gives the same value, unless it is now out of scope
    return known->second;
  }
  const int64_t number = call_count_++;
  text_ += line;
  try {
    perform(call, number, body);
  } catch (...) {
    text_ += failure_of(number) + '\n';
    throw;
  }
  // Unrolled Python loops repeat these without end, and repeating them changes nothing.
  if (call.function == "apply" || call.function == "read" || call.function == "element" ||
      call.function == "require")
    known_lines_[std::move(line)] = number;
  return number;
}

bool is_transcript(std::string_view text) { return text.substr(0, kTitle.size()) == kTitle; }

Program replay(const Signature& signature, const std::string& transcript, Format format) {
  // A formula with no shape string declared its outputs as it went.
  Declaration declaration = signature.declaration;
  if (transcript.find("\nappend \"") != std::string::npos) declaration.shapes.reset();
  try {
    Transcriber transcriber(parse_signature(std::move(declaration)), format);
    return Replay(transcriber, transcript.substr(kTitle.size())).run();
  } catch (const std::out_of_range&) {
    throw std::invalid_argument(kDamaged);
  } catch (const FormulaTypeError& error) {
    throw std::invalid_argument(std::string(kDamaged) + ": " + error.what());
  }
}

}  // namespace torch_ops

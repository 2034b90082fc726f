// Programs as mathematics that a person can read.
#pragma once

#include <memory>
#include <string>

#include "ir/program.h"

namespace torch_ops {

// One line per store, each ending in a newline. A value that is used twice, or is deeply nested,
// is named on a line of its own, so the text is linear in the program's size.
std::string describe(const Program& program);

// One value of `program`, in the same notation.
std::string describe(const Program& program, Value value);

// The same notation for the values of many statements.
class Notation {
 public:
  struct Statement {
    Values values;
    Values scope;  // the variables that are bound around them
  };

  Notation(const Program& program, const std::vector<Statement>& statements);
  ~Notation();

  // The lines that name the long parts of `values`. They come before any other use of those.
  std::string define(const Values& values);
  std::string list(const Values& values) const;
  std::string ranges(const Values& variables) const;
  std::string element(int64_t buffer, const Values& indices) const;

 private:
  class Printer;
  std::unique_ptr<Printer> printer_;
};

// The head of a loop of steps, and the views that each step makes.
std::string describe_loop(const Program& program, Notation& notation, int64_t loop);
std::string with_indent(const std::string& lines, const std::string& indent);

// " = ", " += ", " max= " or " min= ".
const char* assignment_sign(Combine combine);

}  // namespace torch_ops

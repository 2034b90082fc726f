// How things are written in generated C++, on any target. The code must define `Real`.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include <torch_ops/abi.h>

#include "loops/tree.h"

namespace torch_ops {

std::string literal(Value constant);
std::string type_name(Type type);
std::string storage_name(torch_ops_dtype dtype);

// `prim` of operands of `type`, which are names or literals.
std::string spell(Prim prim, Type type, const std::vector<std::string>& operands);
// An Affine node of such operands.
std::string spell_sum(Value sum, const std::vector<std::string>& operands);
// Declares the program's sizes and attributes, read from `call` or computed, under these names.
std::string declare_arguments(const Program& program, const std::map<Value, std::string>& names);
// The fault's message, for printf to fill in with two long longs.
std::string printf_format(const Fault& fault);
std::string spell_string(const std::string& text);
// The fault's status, then its format.
std::string spell_fault(const Fault& fault);

// The estimate as a double. `spell_extent` writes a value of sizes and attributes.
std::string spell_estimate(const Estimate& estimate,
                           const std::function<std::string(Value)>& spell_extent);
// The initialiser of each constant table.
std::map<int64_t, std::string> spell_tables(const Program& program);

std::string join(const std::vector<std::string>& parts, const std::string& separator = ", ");

// Indents lines by the braces that end and begin them.
std::string indented(const std::string& code, int depth);

// Add, Max or Min.
std::string combiner_name(Combine combine);

// The variable that holds a loop's step, and the head of the loop between those bounds.
std::string step_name(int64_t loop);
std::string spell_steps(const Program& program, int64_t loop, const std::string& begin,
                        const std::string& end);

// The views that the block uses, by the scope in which each can first be declared.
std::multimap<int64_t, int64_t> views_by_scope(const Program& program, const Block& block);

// What a program's sizes, attributes and buffers are called.
struct Glossary {
  explicit Glossary(const Program& program);

  const Program& program;
  std::map<Value, std::string> arguments;
  std::vector<std::string> buffers;
};

// Gives out distinct identifiers.
class Names {
 public:
  // Like the user's name, but ending in an underscore, as no keyword, macro or function does.
  std::string after(const std::string& name);
  // The prefix and a number.
  std::string numbered(const std::string& prefix) { return prefix + std::to_string(count_++); }

 private:
  std::set<std::string> taken_;
  int count_ = 0;
};

}  // namespace torch_ops

// Writes values as C++ declarations, each once and in the outermost scope that it can go in.
#pragma once

#include <map>

#include "loops/spelling.h"

namespace torch_ops::cpu {

// How a value differs between the lanes of the vector loop around it.
enum class Spread : uint8_t {
  Uniform,  // not at all: a scalar
  Ramp,     // by a constant step: a scalar for the first lane
  Varying,  // a vector
};

struct Symbol {
  std::string name;
  Spread spread = Spread::Uniform;
  Value step = {};          // of a ramp
  std::string vector = {};  // the name of all its lanes, once that has been needed
};

struct Scope {
  std::string text;
  Value variable;     // the one that it binds
  Value vector;       // the variable whose lanes run in it
  std::string lanes;  // the mask of the lanes that exist, unless all do
  const std::unordered_set<Value>* unguarded = nullptr;  // what may not be hoisted out of it
  std::unordered_map<Value, Symbol> symbols;
};

// The values must be those of a finished tree. Vectors have the lanes of a type `L`, which the
// surrounding code defines.
class ValueWriter {
 public:
  ValueWriter(const Glossary& glossary, Names& names)
      : glossary_(glossary), names_(names), scopes_(1) {}

  Symbol symbol(Value value);
  std::string scalar(Value value) { return symbol(value).name; }
  std::string vector(Value value);
  std::string spelled(Value value, bool as_vector) {
    return as_vector ? vector(value) : scalar(value);
  }
  // The lanes that exist and pass `guard`; empty for all.
  std::string mask(Value guard);
  // A vector read of `buffer` at an offset that is not uniform.
  std::string load(int64_t buffer, Type type, Value offset, const std::string& mask);

  bool varies(Value value) { return innermost().vector && value.uses(innermost().vector); }
  // The step between the lanes of an offset; null unless it is a ramp.
  Value step_of(Value offset);
  // The base and the vector of offsets, for a gather or a scatter.
  std::string lane_addresses(int64_t buffer, Value offset);

  void line(const std::string& code) { scopes_.back().text += code + "\n"; }
  std::string declare(const std::string& type, const std::string& expression);
  // Starts a scope, which inherits the lanes. It goes into the code, between `header` and
  // `footer`, once it is closed: after whatever was hoisted out of it meanwhile.
  Scope& open();
  void close(const std::string& header, const std::string& footer = "}");
  // Binds `variable` in the innermost scope.
  void bind(Value variable, const std::string& name, bool is_vector);

  Scope& innermost() { return scopes_.back(); }
  const Glossary& glossary() const { return glossary_; }
  std::string fresh(const std::string& prefix) { return names_.numbered(prefix); }

 private:
  struct Found {
    Symbol* symbol;
    size_t depth;
  };

  size_t binding_depth(Value value) const;
  Found find(Value value);
  Values needed_by(Value node);
  void write(Value node);
  // Runs `action` with the scopes inside `depth` set aside.
  void within(size_t depth, const std::function<void()>& action);
  Symbol write_load(Value load);
  Symbol write_affine(Value sum);
  Symbol write_apply(Value node);
  std::string compare_ramp(Value node);

  const Glossary& glossary_;
  Names& names_;
  std::deque<Scope> scopes_;
};

std::string vector_type_name(Type type);

}  // namespace torch_ops::cpu

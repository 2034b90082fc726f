// Writes the body of one kernel. Each value is declared once, outside the loops that it does not
// vary in. Narrow integers and offsets have the type `Index`.
#pragma once

#include <map>

#include "cuda/magnitudes.h"
#include "cuda/packs.h"
#include "loops/spelling.h"

namespace torch_ops::cuda {

// The variable that holds a running result.
struct NamedTotal {
  Combine combine;
  Type type;
  std::string name;
  size_t depth = 0;  // of the scope that declares it
};
using Totals = std::vector<NamedTotal>;

class FunctionWriter {
 public:
  using Action = std::function<void()>;
  using Accumulation = std::function<void(const Totals&)>;

  FunctionWriter(const Glossary& glossary, const Statement& launch);

  // The value's name, after declaring it if need be.
  std::string operator()(Value value);
  std::vector<std::string> operator()(const Values& values);
  // Has the load's indices ready, or those of its pack.
  void prepare(Value load);
  // Whether its variables are all bound here.
  bool can_name(Value value) const;
  std::string type_of(Value value);
  std::string as(const std::string& type, Value value);
  // The address of an element, which may be computed only where it is in range.
  std::string address(int64_t buffer, const Values& indices);
  Value is_inside(int64_t buffer, const Values& indices) const;
  // How many values a variable takes, in its own type.
  std::string steps(Value variable);

  void line(const std::string& code) { scopes_.back().text += code + "\n"; }
  void block(const std::string& header, const Action& body, const std::string& footer = "}");
  // Whatever `body` is the first to need is computed only where `condition` holds.
  void only_if(const std::string& condition, const Action& body);
  // Runs `body` at each step of the loop, after declaring the views that `block` uses there.
  void for_each_step(int64_t loop, const Block& block, const Action& body);
  // Runs `body` in a block that no load or step is moved out of.
  void apart(const std::string& header, const Action& body);
  // Declares `variable` as so many steps from its start.
  void bind(Value variable, const std::string& step);

  Totals declare(Totals totals);
  // Runs `body` at each point of `variables`. What it adds to its totals ends up in `totals`.
  void loop(const Values& variables, const Totals& totals, const Accumulation& body);

  const Glossary& glossary() const { return glossary_; }
  const std::string& text() const { return scopes_.front().text; }
  // The values that it takes from the host, and the names of their parameters.
  const std::map<Value, std::string>& arguments_used() const { return arguments_used_; }
  const std::set<int64_t>& buffers_used() const { return buffers_used_; }
  int64_t scale() const { return magnitudes_.scale(); }

 private:
  struct Scope {
    std::string text;
    bool is_branch = false;
    bool is_apart = false;
    std::unordered_map<Value, std::string> names;
    std::unordered_map<Value, std::string> packs;  // by their first element
  };

  const std::string* name_of(Value value) const;
  size_t home_of(Value value) const;
  void close_scope(const std::string& header, const std::string& footer);
  void plain_loops(const Values& variables, const Action& body);
  void declare_view(int64_t view);
  void name_argument(Value node, const std::string& parameter);
  void define_whole(Value node);
  std::string pack(Value first);
  std::string guarded_read(Value load, const std::string& function, const std::string& zero);
  std::string reduction(Value node);
  std::string shifted_fold(Value node);
  void define(Value node);
  std::string expression(Value node);
  std::string application(Value node);

  const Glossary& glossary_;
  const Packing& packing_;
  Value lane_of_row_;  // if a block keeps a row in registers
  std::unordered_map<Value, PlaceInPack> packed_;
  int row_reductions_ = 0;
  Magnitudes magnitudes_;
  Names names_;
  std::vector<Scope> scopes_;
  int loops_written_ = 0;
  std::set<int64_t> own_steps_;  // the loops that it has written
  std::map<Value, std::string> arguments_used_;
  std::set<int64_t> buffers_used_;
};

// `arguments`, then the totals' names.
std::string with_totals(std::string arguments, const Totals& totals);

}  // namespace torch_ops::cuda

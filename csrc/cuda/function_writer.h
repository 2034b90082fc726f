// Writes the body of one function, for the host or the device. Each value is declared once, outside
// the loops that it does not vary in.
#pragma once

#include <map>

#include "cuda/magnitudes.h"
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

  // Device code is a template over `Index`, the type of its narrow integers and offsets. A check on
  // the host runs its loops through `check`, a HostCheck.
  enum class Place : uint8_t { Device, Host, HostCheck };

  // On the device, `host` is the function that launches this one.
  FunctionWriter(const Glossary& glossary, Place place, FunctionWriter* host = nullptr);

  // The value's name, after declaring it if need be.
  std::string operator()(Value value);
  std::vector<std::string> operator()(const Values& values);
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
  void declare_view(int64_t view);
  // Runs `body` in a block that no load or step is moved out of.
  void apart(const std::string& header, const Action& body);
  // Declares `variable` as so many steps from its start.
  void bind(Value variable, const std::string& step);

  Totals declare(Totals totals);
  // Runs `body` at each point of `variables`. What it adds to its totals ends up in `totals`.
  void loop(const Values& variables, const Totals& totals, const Accumulation& body);

  bool is_device() const { return place_ == Place::Device; }
  const Glossary& glossary() const { return glossary_; }
  const std::string& text() const { return scopes_.front().text; }
  // The values that it takes from the host, under the names that they have there.
  const std::map<Value, std::string>& arguments_used() const { return arguments_used_; }
  const std::set<int64_t>& buffers_used() const { return buffers_used_; }
  int64_t scale() const { return magnitudes_.scale(); }

 private:
  struct Scope {
    std::string text;
    bool is_branch = false;
    bool is_apart = false;
    std::unordered_map<Value, std::string> names;
  };

  const std::string* name_of(Value value) const;
  size_t home_of(Value value) const;
  void close_scope(const std::string& header, const std::string& footer);
  void plain_loops(const Values& variables, const Action& body);
  void take_from_host(Value node);
  void define(Value node);
  std::string expression(Value node);
  std::string application(Value node);

  const Glossary& glossary_;
  const Place place_;
  FunctionWriter* const host_;
  const std::string index_type_;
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

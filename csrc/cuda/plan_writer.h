// Appends steps to a plan. Each value is computed once, where it is first needed.
#pragma once

#include <map>
#include <string_view>

#include "cuda/emit.h"

namespace torch_ops::cuda {

using detail::launch::Action;
using Register = int32_t;
using Registers = std::vector<Register>;

inline void append(Registers& all, const Registers& more) {
  all.insert(all.end(), more.begin(), more.end());
}

class PlanWriter {
 public:
  PlanWriter(LaunchPlan& plan, const Program& program, torch_ops_dtype compute);

  // The value may use sizes, attributes, and the steps and points of the loops around it.
  Register operator()(Value value);
  Registers operator()(const Values& values);
  // The same as a kernel takes it.
  Register argument(Value value);
  Register constant(int64_t number);
  // A function of detail/launch/scalars.h.
  Register apply(std::string_view name, Registers operands, bool takes_reals = false);
  Register negated(Register condition) { return apply("xor", {condition, constant(1)}); }

  // Returns the first of `width` registers for the result.
  Register add(Action action, const Registers& operands, size_t width = 1);
  Register add_with_body(Action action, const Registers& operands,
                         const std::function<void(Register)>& body);
  void only_if(Register condition, const std::function<void()>& body);
  void for_each_step(int64_t loop, const std::function<void()>& body);
  void for_each_point(const Values& variables, const std::function<void()>& body);

 private:
  // The reals of a derived attribute keep all their bits. Others are rounded as a kernel would.
  using Key = std::pair<Value, bool>;

  const Register* find(const Key& key) const;
  Register compute(Value root, bool rounds);
  Register compute_node(Value node, const Registers& operands, bool rounds);
  Register rounded(Register real, bool rounds);

  LaunchPlan& plan_;
  const Program& program_;
  const bool is_float32_;
  std::vector<std::map<Key, Register>> scopes_;
  std::map<int64_t, Register> constants_;
  std::map<int64_t, Register> steps_;
};

}  // namespace torch_ops::cuda

// A walk from results back to operands that knows where, and under what condition, each node is
// used. Derivatives carry a cotangent along it; bounds checks only need the condition.
#pragma once

#include <map>

#include "ir/program.h"

namespace torch_ops {

// A node is used at each point of `domain` where `guard` holds. The guard wraps the whole
// cotangent, since multiplying by zero would not remove a NaN.
struct Use {
  Values domain;
  int guard = 0;    // a conjunction held by the Sweep; 0 is "always"
  Value cotangent;  // null when only the condition matters
};

class Sweep {
 public:
  // Nodes that fail `matters` are not visited.
  Sweep(Graph& graph, ValueTest matters);

  void send(Value node, Use use);
  // `use`, where `condition` holds as well.
  Use narrowed(Use use, Value condition);
  // `use` of a reduction, as a use of its body.
  static Use inside(Use use, Value reduction);
  // `use` of operand `k` of `node`: narrowed if that is one side of a Select.
  Use of_operand(Use use, Value node, int k);
  // `use` on only the variables that pass `keep`, with the cotangent summed over the others.
  Use summed(const Use& use, const ValueTest& keep);
  Value condition(const Use& use) const { return guards_[use.guard].conjunction; }

  // Visits each node after all its users, once for each domain on which it is used.
  void run(const std::function<void(Value node, const Use& use)>& visit);

 private:
  struct Guard {
    int parent;
    int depth;
    Value last;
    Value conjunction;
  };

  int extend(int guard, Value condition);
  int common_prefix(int a, int b) const;
  Value beyond(int guard, int prefix) const;
  Use merged(const Use& a, const Use& b);

  Graph& graph_;
  ValueTest matters_;
  std::vector<Guard> guards_;
  std::map<std::pair<int, Value>, int> extensions_;
  std::map<Value, std::vector<Use>> pending_;
};

}  // namespace torch_ops

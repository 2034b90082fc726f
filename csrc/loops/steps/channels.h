// Finds the *channels* of a loop of steps: axes along which its elements never meet, such as the
// batch. One task or thread can then take a channel through all the steps, with no barrier.
#pragma once

#include "loops/nest.h"

namespace torch_ops {

struct Channels {
  Values variables;
  std::vector<Nest> nests;  // the loop's, which all have those variables
  // The most loops of unknown length, beside the channels, along which a nest passes values on.
  size_t other_axes = 0;
  std::set<int64_t> passed_on;  // the memory through which it does
};

// Offers each loop of steps to `join`, outermost first, until that gives the one Tasks statement
// that is to replace its phases.
void join_steps(Tree& tree, const std::function<std::optional<Statement>(Channels)>& join);

}  // namespace torch_ops

// Matches the parameters of a registered backward, by name, with what the forward knows.
#pragma once

#include <string>
#include <vector>

#include "signature/signature.h"

namespace torch_ops {

struct BackwardArgument {
  enum class Kind : uint8_t { Parameter, Output, OutputGradient };
  Kind kind;
  // Among the forward's parameters, or among its results: the outputs, saved ones too, and then
  // the mutated inputs as they are after the call.
  int index;
};

// Throws std::invalid_argument, listing the names that would match.
std::vector<BackwardArgument> match_backward(const Signature& forward,
                                             const std::vector<std::string>& names);

}  // namespace torch_ops

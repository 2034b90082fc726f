// Matches a registered backward with its forward: its parameters by name, its results by position.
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

// What a call gave for one of the forward's inputs. A list counts as floating.
enum class Given : uint8_t { Nothing, Floating, Other };

// The input that each of the `count` results of a backward is the gradient of. A backward returns
// one for each input that could be floating, or leaves out those that are not in this call.
// Throws CallError.
std::vector<size_t> gradient_owners(const Signature& forward, const std::vector<Given>& inputs,
                                    size_t count);

// The message for a gradient that the backward has no parameter for.
std::string lost_gradient(size_t result);

}  // namespace torch_ops

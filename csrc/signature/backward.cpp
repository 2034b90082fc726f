#include "signature/backward.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace torch_ops {
namespace {

using Kind = BackwardArgument::Kind;
using Offers = std::vector<std::pair<std::string, BackwardArgument>>;

Offers::const_iterator find(const Offers& offers, const std::string& name) {
  return std::find_if(offers.begin(), offers.end(),
                      [&](const auto& offer) { return offer.first == name; });
}

Offers offers_of(const Signature& forward) {
  Offers offers;
  for (const Parameter& parameter : forward.parameters()) {
    offers.push_back({parameter.name, {Kind::Parameter, static_cast<int>(offers.size())}});
  }
  const auto offer_result = [&](const std::string& suffix, int result) {
    for (const Kind kind : {Kind::Output, Kind::OutputGradient}) {
      std::string name = (kind == Kind::Output ? "out" : "grad_out") + suffix;
      while (find(offers, name) != offers.end()) name += '_';
      offers.push_back({name, {kind, result}});
    }
  };
  std::vector<int> visible;
  int results = 0;
  for (const TensorSpec& output : forward.outputs) {
    if (!output.saved) visible.push_back(results);
    ++results;
  }
  for (const TensorSpec& input : forward.inputs) {
    if (input.mutated) visible.push_back(results++);
  }
  if (visible.size() == 1) offer_result("", visible[0]);
  for (int result = 0; result < results; ++result) offer_result(std::to_string(result), result);
  return offers;
}

}  // namespace

std::vector<BackwardArgument> match_backward(const Signature& forward,
                                             const std::vector<std::string>& names) {
  const Offers offers = offers_of(forward);
  std::vector<BackwardArgument> arguments;
  for (const std::string& name : names) {
    const auto found = find(offers, name);
    if (found == offers.end()) {
      std::string known;
      for (const auto& offer : offers) known += (known.empty() ? "" : ", ") + offer.first;
      throw std::invalid_argument("the backward's parameter '" + name +
                                  "' matches nothing; name it one of: " + known);
    }
    arguments.push_back(found->second);
  }
  return arguments;
}

}  // namespace torch_ops

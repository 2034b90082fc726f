#include "signature/backward.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "signature/sizes.h"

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

std::vector<size_t> gradient_owners(const Signature& forward, const std::vector<Given>& inputs,
                                    size_t count) {
  std::vector<size_t> declared, unless_other, floating;
  std::string names;
  for (size_t k = 0; k < inputs.size(); ++k) {
    const TensorSpec& spec = forward.inputs.at(k);
    if (spec.dtype && !is_floating(*spec.dtype) && !is_complex(*spec.dtype)) continue;
    declared.push_back(k);
    if (inputs[k] == Given::Other) continue;
    unless_other.push_back(k);
    names += (names.empty() ? "" : ", ") + spec.name;
    if (inputs[k] == Given::Floating) floating.push_back(k);
  }
  for (const std::vector<size_t>* owners : {&declared, &unless_other, &floating}) {
    if (owners->size() == count) return *owners;
  }
  throw CallError("its backward returned " + std::to_string(count) +
                  " gradients, but must return one, or None, for each of: " + names);
}

std::string lost_gradient(size_t result) {
  const std::string number = std::to_string(result);
  return "a gradient arrived for its result " + number +
         ", but its backward has no parameter grad_out" + number +
         "; add one, or detach that result";
}

}  // namespace torch_ops

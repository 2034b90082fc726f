#include "cuda/packs.h"

#include <algorithm>
#include <tuple>

#include "ir/affine.h"
#include "ir/build.h"
#include "loops/footprint.h"

namespace torch_ops::cuda {

IndexParts::IndexParts(Value index) {
  const Affine whole(index);
  Affine varying_terms, uniform_terms;
  for (const auto& [term, coefficient] : whole.terms) {
    (is_call_constant(term) ? uniform_terms : varying_terms).add(term, coefficient);
  }
  varying = varying_terms.value(index.graph());
  uniform = uniform_terms.value(index.graph());
  number = whole.constant;
}

bool is_multiple(Value integer, int64_t width) {
  const Affine sum(integer);
  return sum.constant % width == 0 &&
         std::all_of(sum.terms.begin(), sum.terms.end(),
                     [=](const auto& term) { return term.second % width == 0; });
}

std::optional<PlaceInPack> place_in_pack(const Program& program, const Packing& packing,
                                         int64_t buffer, const Values& indices) {
  if (packing.buffers.count(buffer) == 0) return std::nullopt;
  const int64_t width = packing.width;
  const Value extent = program.buffers[buffer].shape.back();
  const bool wraps = indices.back().is(Prim::Wrap) && indices.back()[1] == extent;
  const Value index = wraps ? indices.back()[0] : indices.back();
  const auto [varying, uniform, number] = IndexParts(index);
  if (varying.is_constant() || !is_multiple(varying, width) || !is_modest(number) ||
      (!is_multiple(uniform, width) && !contains(packing.multiples, uniform))) {
    return std::nullopt;
  }
  const int64_t lane = (number % width + width) % width;
  Values first = indices;
  first.back() = index - program.graph->integer(lane);
  if (wraps) first.back() = apply(Prim::Wrap, {first.back(), extent});
  return PlaceInPack{program.load(buffer, first), lane};
}

std::unordered_map<Value, PlaceInPack> packed_loads(const Program& program, const Packing& packing,
                                                    const Values& loads) {
  std::unordered_map<Value, PlaceInPack> places;
  std::unordered_map<Value, int> counts;
  for (const Value load : loads) {
    if (const auto place = place_in_pack(program, packing, load.integer(), load.operands())) {
      if (places.emplace(load, *place).second) ++counts[place->first];
    }
  }
  for (auto entry = places.begin(); entry != places.end();) {
    entry = counts[entry->second.first] > 1 ? std::next(entry) : places.erase(entry);
  }
  return places;
}

PackedWrites packed_writes(const Program& program, const Packing& packing, const Block& leaves) {
  std::map<std::tuple<Value, Value, Combine>, std::multimap<int64_t, const Write*>> packs;
  for (const Statement& leaf : leaves) {
    const auto* write = leaf.as<Write>();
    if (write == nullptr || (write->mode == Write::Mode::Merge && write->combine != Combine::Set))
      continue;
    if (const auto place = place_in_pack(program, packing, write->buffer, write->indices)) {
      packs[{place->first, write->guard, write->combine}].emplace(place->lane, write);
    }
  }
  PackedWrites found;
  for (const auto& [key, members] : packs) {
    std::vector<const Write*> lanes;
    for (int64_t lane = 0; members.count(lane) == 1; ++lane) {
      lanes.push_back(members.find(lane)->second);
    }
    if (static_cast<int64_t>(lanes.size()) != packing.width) continue;
    for (const Write* write : lanes) found[write] = lanes;
  }
  return found;
}

}  // namespace torch_ops::cuda

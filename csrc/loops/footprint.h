// Which elements accesses can reach, and so which steps of a loop depend on each other.
#pragma once

#include <map>
#include <optional>

#include "loops/nest.h"

namespace torch_ops {

// Integers wrap, so with larger factors and offsets two indices could meet again far apart.
inline bool is_modest(int64_t number) {
  constexpr int64_t kLargest = 1 << 20;
  return number > -kLargest && number < kLargest;
}

// The least and the greatest value of an index.
struct Interval {
  Value lowest;
  Value highest;
};

// The interval while the terms that pass `is_fixed` keep their values and all other variables run
// over their ranges. None if the index is not affine in those, or if data bound them.
std::optional<Interval> interval_of(Value index, const ValueTest& is_fixed);

// The accesses of some statements to one buffer.
struct Footprint {
  std::vector<Values> indices;  // of each access
  std::set<size_t> nests = {};  // the positions of those that make them
  bool is_written = false;

  // The interval that all the accesses stay in along an axis, if their own differ by constants.
  std::optional<Interval> along(size_t axis, const ValueTest& is_fixed) const;
  // The axis that every access indexes by `loop` itself.
  std::optional<size_t> axis_of(Value loop) const;
  // The most steps of `loop` that can lie between two accesses to one element, while the variables
  // `fixed` keep their values. None if there is no such bound.
  std::optional<int64_t> distance(Value loop, Values fixed) const;
  // Those of `loops` along which two accesses may meet. With none, no two of their points share an
  // element.
  Values carrying(Values loops, Values fixed = {}) const;
};

std::map<int64_t, Footprint> footprints_of(const std::vector<Nest>& nests);

// Those of `loops` along which one access may meet itself, while its other variables stay fixed.
Values carrying_loops(const Values& indices, const Values& loops);

}  // namespace torch_ops

#include "cpu/seams.h"

#include <algorithm>
#include <map>

#include "ir/affine.h"
#include "ir/build.h"
#include "loops/footprint.h"

namespace torch_ops::cpu {
namespace {

// Closer to an end than this it is a stencil's edge, which needs no interior.
constexpr int64_t kEdge = 8;

// One bound of a condition: it holds only on one side of the seam.
struct Bound {
  Seam seam;
  bool holds_below;
};

// The bound of `gap < 0`.
std::optional<Bound> bound_of(Value gap) {
  const Values& loops = gap.free_variables();
  if (loops.size() != 1 || !is_axis(loops[0])) return {};
  const int64_t sign = slope(gap, loops[0]).value_or(0);
  if (sign != 1 && sign != -1) return {};
  const Value place = sign > 0 ? loops[0] - gap : loops[0] + gap + gap.graph().integer(1);
  // Arithmetic on an attribute could wrap.
  const Values parts = topological({place});
  const auto is_attribute = [](Value part) { return part.kind() == Kind::Attribute; };
  if (!is_call_constant(place) || std::any_of(parts.begin(), parts.end(), is_attribute) ||
      !is_modest(Affine(place).constant))
    return {};
  return Bound{{loops[0], place}, sign > 0};
}

std::vector<Bound> bounds_of(Value node) {
  const bool is_range = node.is(Prim::InRange);
  if (!(is_range || node.is(Prim::Less) || node.is(Prim::LessEqual)) || node[0].type() != Type::Int)
    return {};
  Graph& graph = node.graph();
  Values gaps = {node[0] - node[1] - graph.integer(node.is(Prim::LessEqual) ? 1 : 0)};
  if (is_range) gaps.push_back(graph.integer(-1) - node[0]);
  std::vector<Bound> bounds;
  for (const Value gap : gaps) {
    if (const std::optional<Bound> bound = bound_of(gap)) bounds.push_back(*bound);
  }
  return bounds;
}

bool is_near(Value distance) { return distance.is_constant() && distance.integer() <= kEdge; }

}  // namespace

std::optional<Seam> seam_in(const Values& values, const Values& loops) {
  struct Uses {
    bool is_chosen = false;  // by a comparison
    bool has_range_below = false;
    bool has_range_above = false;
  };
  std::map<std::pair<Value, Value>, Uses> all;
  for (const Value node : topological(values)) {
    for (const auto& [seam, holds_below] : bounds_of(node)) {
      if (!contains(loops, seam.loop) || is_near(seam.place) || is_near(seam.loop[1] - seam.place))
        continue;
      Uses& uses = all[{seam.loop, seam.place}];
      if (node.is(Prim::InRange)) {
        (holds_below ? uses.has_range_below : uses.has_range_above) = true;
      } else {
        uses.is_chosen = true;
      }
    }
  }
  for (const auto& [key, uses] : all) {
    const int count = int{uses.is_chosen} + int{uses.has_range_below} + int{uses.has_range_above};
    if (count >= 2) return Seam{key.first, key.second};
  }
  return {};
}

Values beside(Values values, const Seam& seam, bool is_below) {
  Graph& graph = seam.loop.graph();
  Rewriter rewriter(graph, [&](Value old, const Values&) {
    if (old.kind() == Kind::Variable) return old;  // a loop's bounds stay as they are
    for (const Bound& bound : bounds_of(old)) {
      if (bound.seam.loop != seam.loop || bound.seam.place != seam.place) continue;
      if (bound.holds_below != is_below) return graph.boolean(false);
      if (!old.is(Prim::InRange)) return graph.boolean(true);
    }
    return Value();
  });
  for (Value& value : values) value = rewriter(value);
  return values;
}

}  // namespace torch_ops::cpu

// The gradient of f(x[i, k]) * w[j, k] sends g[i, j] * w[j, k] back through f, and only then sums
// over j. That work is linear and ignores j, so the sum can come first, as a matrix product.
#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"
#include "loops/products/contraction.h"

namespace torch_ops {
namespace {

// The products whose factors both use `loop`, if `value` is a sum of multiples of those by values
// that ignore it. Otherwise none.
std::set<Value> products_within(Value value, Value loop) {
  std::set<Value> products;
  bool is_linear = value.uses(loop);
  topological({value}, [&](Value node) {
    if (!node.uses(loop)) return false;
    const auto varies = [&](size_t k) { return node[k].uses(loop); };
    const auto is_term = [&](size_t k) { return varies(k) || node[k].is_constant(0); };
    if (node.is(Prim::Mul) && varies(0) && varies(1)) return products.insert(node), false;
    if (node.is(Prim::Add) || node.is(Prim::Sub)) {
      is_linear &= is_term(0) && is_term(1);
    } else if (node.is(Prim::Fma)) {
      is_linear &= varies(0) != varies(1) && is_term(2);
    } else if (node.is(Prim::Select)) {
      is_linear &= !varies(0) && is_term(1) && is_term(2);
    } else {
      is_linear &= node.is(Prim::Mul) || node.is(Prim::Neg) || (node.is(Prim::Div) && !varies(1));
    }
    return is_linear;
  });
  return is_linear ? products : std::set<Value>();
}

}  // namespace

Store with_sums_inside(const Store& store, const ValueTest& is_contraction) {
  if (store.is_check() || store.combine != Combine::Add || store.value.type() != Type::Real ||
      store.has_fixed_order()) {
    return store;
  }
  std::map<std::set<Value>, Values> loops_by_products;
  for (const Value loop : those(store.domain, is_axis)) {
    if (any_uses(store.indices, loop) || store.guard.uses(loop) || bounds_use(store.domain, loop))
      continue;
    loops_by_products[products_within(store.value, loop)].push_back(loop);
  }
  for (const auto& entry : loops_by_products) {
    const Values& loops = entry.second;
    ValueMap sums;
    for (const Value product : entry.first) sums[product] = reduce(Combine::Add, product, loops);
    const auto pays = [&](const auto& sum) { return is_contraction(sum.second); };
    // A lone product, even with a scale, needs no temporary.
    const auto is_outer = [&](Value node) {
      return !node.free_variables().empty() &&
             std::none_of(loops.begin(), loops.end(), [=](Value v) { return node.uses(v); });
    };
    bool has_outer_factor = false;
    topological({store.value}, [&](Value node) {
      has_outer_factor |= is_outer(node);
      return sums.count(node) == 0;
    });
    if (sums.empty() || !has_outer_factor || !std::all_of(sums.begin(), sums.end(), pays)) continue;

    Store outer = store;
    outer.domain = those(store.domain, [&](Value loop) { return !contains(loops, loop); });
    outer.value = Rewriter(store.value.graph(), [&](Value old, const Values&) {
      return sums.count(old) != 0 ? sums.at(old) : Value();
    })(store.value);
    // An empty sum is 0, even with an infinite factor.
    for (const Value loop : loops) outer.guard = outer.guard & less(loop[0], loop[1]);
    return outer;
  }
  return store;
}

}  // namespace torch_ops

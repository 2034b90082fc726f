#include "loops/sum_order.h"

#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"

namespace torch_ops {
namespace {

// Sums of up to this many terms are not worth sharing out.
constexpr double kShortRow = 8;
constexpr double kShortColumn = 32;

bool is_tiny(Value variable, const Values& siblings) {
  return fixed_extent(variable).value_or(INT64_MAX) <= kTinyExtent &&
         std::none_of(siblings.begin(), siblings.end(), [=](Value other) {
           return other != variable && (other.uses(variable) || variable.uses(other));
         });
}

Values without_tiny(const Values& variables) {
  Values loops;
  std::copy_if(variables.begin(), variables.end(), std::back_inserter(loops),
               [&](Value variable) { return !is_tiny(variable, variables); });
  return loops;
}

bool has_plain_bounds(Value variable) {
  return variable.free_variables().size() == 1 && variable.node().reduce_depth == 0 &&
         !variable[0].node().has_load && !variable[1].node().has_load;
}

// Whether each of the sum's results has elements of `load` to itself, so that there are no more
// results than a tensor has elements. Pairs and sliding windows share theirs.
bool reads_own_elements(Value sum, Value load, Value last) {
  const Values& results = sum.free_variables();
  const auto is_apart = [&](Value index) {
    const auto is_used = [index](Value result) { return index.uses(result); };
    const auto slides = [&](Value result) {
      const int64_t step = slope(index, result).value_or(0);
      return step == 1 || step == -1 || (index.node().has_load && is_used(result));
    };
    return std::count_if(results.begin(), results.end(), is_used) <= 1 &&
           !(index.uses(last) && std::any_of(results.begin(), results.end(), slides));
  };
  return load.uses(last) &&
         std::all_of(results.begin(), results.end(), [=](Value v) { return load.uses(v); }) &&
         std::all_of(load.operands().begin(), load.operands().end(), is_apart);
}

}  // namespace

Order fastest_fixed_order(Value sum) {
  const Values loops = without_tiny({sum.operands().begin() + 1, sum.operands().end()});
  const Values& results = sum.free_variables();
  double terms = 1;
  for (const Value loop : loops)
    terms *= static_cast<double>(fixed_extent(loop).value_or(INT64_MAX));
  if (terms <= kShortRow || !std::all_of(loops.begin(), loops.end(), has_plain_bounds) ||
      !std::all_of(results.begin(), results.end(), is_axis)) {
    return Order::Sequential;
  }
  const Value last = loops.back();
  Order order = results.empty() ? Order::AlongRows : Order::Sequential;
  for (const Value node : topological({sum[0]}, [last](Value v) { return v.uses(last); })) {
    // All lanes must agree on the bounds of inner loops.
    if (node.kind() == Kind::Variable && node != last) return Order::Sequential;
    if (node.kind() != Kind::Load || !reads_own_elements(sum, node, last)) continue;
    const Value innermost = node.operands().back();
    const bool is_column =
        !innermost.uses(last) &&
        std::any_of(results.begin(), results.end(), [=](Value v) { return innermost.uses(v); });
    if (!is_column) order = Order::AlongRows;
    if (order == Order::Sequential && terms > kShortColumn) order = Order::DownColumns;
  }
  return order;
}

Value ordered_sum(Value term, const Values& variables, Order order) {
  if (order < Order::Sequential) return reduce(Combine::Add, term, variables, order);
  // Variables are numbered by depth, and the inner sums are about to take these numbers.
  ValueMap renamed;
  Values fresh;
  for (const Value variable : variables) {
    const Values bounds = substitute(variable.operands(), renamed);
    fresh.push_back(renamed[variable] = term.graph().variable(bounds[0], bounds[1]));
  }
  term = substitute(term, renamed);
  for (auto variable = fresh.rbegin(); variable != fresh.rend(); ++variable) {
    if (is_tiny(*variable, fresh))
      term = reduce(Combine::Add, term, {*variable}, Order::Sequential);
  }
  return reduce(Combine::Add, term, without_tiny(fresh), order);
}

}  // namespace torch_ops

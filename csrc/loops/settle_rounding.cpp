// A kernel may fuse a multiply-add in a loop's interior and not at its edge, or add a sum across
// lanes in one place and term by term in another. That only moves the last bit, which matters in
// two cases:
//
// - A decision, such as a comparison, `floor` or `amax`. The gradient of `amax` looks for the term
//   that equals the maximum, so the term must have the same bits wherever it is computed.
// - The edge of a domain. `sqrt(x * s + c)` is 0 in PyTorch where the fused form is NaN.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "ir/affine.h"
#include "ir/build.h"
#include "ir/cycles.h"
#include "loops/access.h"
#include "loops/lower.h"
#include "loops/sum_order.h"

namespace torch_ops {
namespace {

// What a value's users need of it. Each includes the one before.
enum class Need : uint8_t {
  Nothing,
  Sign,        // that it is negative, zero or positive as in PyTorch
  Arithmetic,  // that + - * / round as in PyTorch, since it may cancel against another value
  Shifted,  // that it is the same wherever one kernel computes it, since its maximum is subtracted
  Bits,     // that it is the same wherever it is computed
};

// Longer sums differ from PyTorch's by their order anyway.
constexpr int64_t kLongestExactSum = 8;

bool is_real_sum(Value node) {
  return node.kind() == Kind::Reduce && node.type() == Type::Real && node.combine() == Combine::Add;
}

// A count is exact in any order.
bool is_count(Value sum) { return sum[0].is(Prim::ToReal) && sum[0][0].type() == Type::Bool; }

// What `node` needs of its Real operand `k`, whatever uses the node.
Need own_need(Value node, size_t k) {
  if (node.kind() == Kind::Reduce) return is_real_sum(node) ? Need::Nothing : Need::Bits;
  if (node.is(Prim::Div) && k == 0) return Need::Nothing;
  if (node.is(Prim::Pow)) {
    const bool is_polynomial = node[1].is_constant() && node[1].real() >= 0 &&
                               node[1].real() == std::floor(node[1].real());
    if (k == 1 || is_polynomial) return Need::Nothing;
  }
  const Hazard hazard = primitive(node.prim()).hazard;
  if (hazard == Hazard::Jump) return Need::Bits;
  if (hazard == Hazard::Edge) return Need::Arithmetic;
  return hazard == Hazard::EdgeAtZero ? Need::Sign : Need::Nothing;
}

// What is known of a Real value from its form.
struct Form {
  bool is_nonnegative = false;
  // These two ignore indices, so f(i) and f(j) agree on them.
  uint64_t sources = 0;  // a bit for each buffer that it is computed from
  int depth = 0;         // of its reductions
};

// Sums that may be the same function at other indices. The last member holds the ids of the loops'
// lengths, with -1 for one that varies.
using Family = std::tuple<uint64_t, int, std::vector<int64_t>>;

class Settler {
 public:
  Settler(Program& program, const Target& target)
      : program_(program),
        target_(target),
        writers_(stores_by_buffer(program)),
        cyclic_(cyclic_buffers(program)),
        buffer_needs_(program.buffers.size(), Need::Nothing) {}

  void run() {
    // In running order, since a load takes its form from the stores before it.
    for (const Store& store : program_.stores) find_forms(store.roots());
    find_forms(program_.roots());
    const Values nodes = topological(program_.roots());
    find_needs(nodes);
    choose_roundings(nodes);
    for (Store& store : program_.stores) {
      const bool adds = !store.is_check() && store.combine == Combine::Add;
      if (adds && buffer_needs_[store.buffer] != Need::Nothing) store.order = Order::Unfused;
    }
    rewrite_with_shapes(
        program_, [this](Value old, const Values& operands) { return settled(old, operands); });
  }

 private:
  bool is_nonnegative(Value node) const {
    const auto at = [&](size_t k) { return forms_.at(node[k]).is_nonnegative; };
    if (node.is_constant()) return node.real() >= 0;
    if (node.kind() == Kind::Reduce) return at(0);
    if (node.kind() != Kind::Apply) return false;
    // clang-format off
    switch (node.prim()) {
      case Prim::Exp: case Prim::Sigmoid: case Prim::Cosh: case Prim::Abs:
      case Prim::Sqrt: case Prim::Rsqrt:
        return true;
      case Prim::Add: case Prim::Div: return at(0) && at(1);
      case Prim::Mul: return node[0] == node[1] || (at(0) && at(1));
      case Prim::Fma: return (node[0] == node[1] || (at(0) && at(1))) && at(2);
      case Prim::Select: return at(1) && at(2);
      case Prim::ToReal: return node[0].type() == Type::Bool || node[0].kind() == Kind::Size;
      default: return false;
    }
    // clang-format on
  }

  Form form_of_elements(int64_t buffer) {
    const auto [entry, is_new] = buffer_forms_.try_emplace(buffer);
    Form& form = entry->second;
    if (!is_new) return form;
    if (cyclic_.count(buffer) != 0) return form = {false, uint64_t{1} << buffer % 64};
    const std::vector<const Store*>& stores = writers_[buffer];
    // `share_reductions` stages a reduction at some of its uses, which must still look like the
    // rest.
    if (stores.size() == 1 && stores[0]->combine == Combine::Set &&
        stores[0]->value.kind() == Kind::Reduce) {
      return form = forms_.at(stores[0]->value);
    }
    form.is_nonnegative =
        !stores.empty() && std::all_of(stores.begin(), stores.end(), [this](const Store* store) {
          return forms_.at(store->value).is_nonnegative;
        });
    // A table is no source, since where it is read at constant indices it is a constant already.
    if (!is_table(program_, buffer, stores)) form.sources = uint64_t{1} << buffer % 64;
    return form;
  }

  Form form_of(Value node) {
    if (node.type() != Type::Real) return {};
    if (node.kind() == Kind::Load) return form_of_elements(node.integer());
    Form form;
    form.is_nonnegative = is_nonnegative(node);
    for (const Value operand : node.operands()) {
      form.sources |= forms_.at(operand).sources;
      form.depth = std::max(form.depth, forms_.at(operand).depth);
    }
    if (node.kind() == Kind::Reduce) ++form.depth;
    return form;
  }

  void find_forms(const Values& roots) {
    const auto is_new = [this](Value node) { return forms_.count(node) == 0; };
    for (const Value node : topological(roots, is_new)) forms_[node] = form_of(node);
  }

  // The part of `need` that fusing could spoil in `node` or below it.
  Need at_risk(Value node, Need need) const {
    if (need >= Need::Shifted || !forms_.at(node).is_nonnegative) return need;
    const bool is_long_sum =
        is_real_sum(node) && fixed_extent(node[1]).value_or(INT64_MAX) > kLongestExactSum;
    return need == Need::Sign || is_long_sum ? Need::Nothing : need;
  }

  // What the operands of `node` need, if it needs `need`.
  static Need passed_on(Value node, Need need) {
    if (need >= Need::Shifted) return need;
    if (is_real_sum(node) || node.is(Prim::Add) || node.is(Prim::Sub) || node.is(Prim::Fma)) {
      return Need::Arithmetic;
    }
    // Other functions differ from PyTorch's in the last bit anyway.
    const bool is_exact = node.is(Prim::Mul) || node.is(Prim::Div) || node.is(Prim::Neg) ||
                          node.is(Prim::Sqrt) || node.is(Prim::Pow) || node.is(Prim::Select) ||
                          node.is(Prim::Detach) || node.is(Prim::Shift);
    return is_exact ? need : Need::Nothing;
  }

  void find_needs(const Values& nodes) {
    std::vector<std::pair<Value, Need>> pending;
    std::set<Value> shifts;
    for (const Value node : nodes) {
      if (node.is(Prim::Shift) && node[0].kind() == Kind::Reduce) shifts.insert(node[0]);
    }
    for (const Value node : nodes) {
      if (node.kind() != Kind::Apply && node.kind() != Kind::Reduce) continue;
      for (size_t k = 0; k < node.operands().size(); ++k) {
        pending.emplace_back(node[k], shifts.count(node) != 0 ? Need::Shifted : own_need(node, k));
      }
    }
    while (!pending.empty()) {
      const auto [node, asked] = pending.back();
      pending.pop_back();
      if (node.type() != Type::Real || asked == Need::Nothing) continue;
      const Need need = at_risk(node, asked);
      if (need <= needs_[node]) continue;
      needs_[node] = need;
      for (const Value operand : node.operands())
        pending.emplace_back(operand, passed_on(node, need));
      if (node.kind() != Kind::Load || need <= buffer_needs_[node.integer()]) continue;
      buffer_needs_[node.integer()] = need;
      for (const Store* store : writers_[node.integer()]) {
        const bool adds = store->combine == Combine::Add;
        pending.emplace_back(store->value, adds ? std::max(need, Need::Arithmetic) : need);
      }
    }
  }

  Family family_of(Value sum) const {
    std::vector<int64_t> lengths;
    for (size_t k = 1; k < sum.operands().size(); ++k) {
      const Value length = sum[k][1] - sum[k][0];
      const bool varies = !length.free_variables().empty() || length.node().has_load;
      lengths.push_back(varies ? -1 : int64_t{length.id()});
    }
    return {forms_.at(sum).sources, forms_.at(sum).depth, std::move(lengths)};
  }

  // In a softmax only the f(k) inside `amax` feeds a decision, but f(i) - amax(f) must be exactly 0
  // at the maximum. So whatever is chosen for a value holds for all that look like it.
  void choose_roundings(const Values& nodes) {
    std::map<Family, Values> families;
    for (const Value node : nodes) {
      const Need need = needs_[node];
      if (is_real_sum(node) && !is_count(node)) families[family_of(node)].push_back(node);
      if (node.is(Prim::Fma) && need != Need::Nothing) unfused_.insert(forms_.at(node).sources);
      if (node.is(Prim::Pow) && need >= Need::Shifted)
        exact_powers_.insert(forms_.at(node).sources);
    }
    for (const auto& entry : families) {
      Need need = Need::Nothing;
      for (const Value sum : entry.second) need = std::max(need, needs_[sum]);
      const Order order = shared_order(entry.second, need);
      for (const Value sum : entry.second) orders_[sum] = order;
      if (need == Need::Shifted) shifted_.insert(entry.second.begin(), entry.second.end());
    }
  }

  static Order shared_order(const Values& sums, Need need) {
    if (need < Need::Shifted) return need == Need::Nothing ? Order::Any : Order::Unfused;
    // A sum that can keep one of these orders can keep those before it.
    Order order = Order::DownColumns;
    for (const Value sum : sums) order = std::min(order, fastest_fixed_order(sum));
    return order;
  }

  Value settled(Value old, const Values& operands) const {
    if (old.is(Prim::Fma) && unfused_.count(forms_.at(old).sources) != 0) return unfused(operands);
    // An exponent that unrolling makes a constant would turn the power into products.
    if (old.is(Prim::Pow) && old.type() == Type::Real && !old[1].operands().empty() &&
        exact_powers_.count(forms_.at(old).sources) != 0) {
      return apply(Prim::Pow, {operands[0], apply(Prim::Opaque, {operands[1]})});
    }
    const auto order = orders_.find(old);
    if (order == orders_.end() || order->second == Order::Any) return {};
    // The mark lets stage_products take the sum, which it then computes once.
    const bool is_marked =
        target_.has_matrix_product() && shifted_.count(old) != 0 && !is_real_sum(old[0]);
    return ordered_sum(is_marked ? apply(Prim::Shift, {operands[0]}) : operands[0],
                       {operands.begin() + 1, operands.end()}, order->second);
  }

  Program& program_;
  const Target& target_;
  const std::vector<std::vector<const Store*>> writers_;
  const std::set<int64_t> cyclic_;
  std::vector<Need> buffer_needs_;
  std::map<int64_t, Form> buffer_forms_;
  std::unordered_map<Value, Form> forms_;
  std::unordered_map<Value, Need> needs_;
  std::set<uint64_t> unfused_;  // these two hold the values' sources
  std::set<uint64_t> exact_powers_;
  std::unordered_map<Value, Order> orders_;
  std::set<Value> shifted_;  // the sums that need no more than that
};

}  // namespace

void settle_rounding(Program& program, const Target& target) { Settler(program, target).run(); }

}  // namespace torch_ops

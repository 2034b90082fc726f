// A softmax subtracts a maximum only to stay in range: any other number would give the same result.
// Where that can be proved, the maximum gets no gradient, and it decides nothing.
#include <algorithm>
#include <cmath>

#include "derive/restate.h"
#include "ir/affine.h"
#include "ir/build.h"

namespace torch_ops {
namespace {

constexpr size_t kMostExtremes = 16;

// What happens to a value if the extreme at `key` grows by d: it grows by rate * d, or if it
// `scales`, by the factor exp(rate * d). The rate is a sum of multiples of scalars.
struct Response {
  std::map<Value, double> rate;  // empty if nothing happens
  bool scales = false;
  Values key = {};

  bool operator==(const Response& other) const {
    return rate == other.rate && (rate.empty() || (scales == other.scales && key == other.key));
  }
};
// None if it responds in any other way.
using Known = std::optional<Response>;

// The response of a + sign * b, or if `scales` that of a * b or a / b.
Known combined(Known a, const Known& b, double sign, bool scales) {
  if (!a || !b) return {};
  if (a->rate.empty()) a = {{}, scales, b->key};
  if (a->scales != scales || (!b->rate.empty() && (b->scales != scales || b->key != a->key)))
    return {};
  for (const auto& [scalar, multiple] : b->rate) {
    if ((a->rate[scalar] += sign * multiple) == 0) a->rate.erase(scalar);
  }
  return a;
}

class ShiftProver {
 public:
  ShiftProver(const Program& program, const CheckedLoads& checked,
              const std::map<Value, Values>& instances)
      : program_(program), checked_(checked), instances_(instances) {}

  bool changes_no_result() {
    for (const Store& store : program_.stores) {
      const auto is_new = [this](Value node) { return responses_.count(node) == 0; };
      for (const Value node : topological(store.roots(), is_new)) {
        const Known response = response_of(node);
        if (!response) return false;
        responses_[node] = *response;
      }
      if (store.is_check() || responses_.at(store.value).rate.empty()) continue;
      if (!is_whole_stage(store)) return false;
      stages_[store.buffer] = &store;
    }
    return true;
  }

 private:
  bool is_whole_stage(const Store& store) const {
    const Buffer& buffer = program_.buffers[store.buffer];
    return buffer.role == Role::Temporary && store.combine == Combine::Set &&
           store.guard.is_constant(1) && store.indices == store.domain &&
           std::equal(store.domain.begin(), store.domain.end(), buffer.shape.begin(),
                      [](Value loop, Value extent) { return is_axis(loop) && loop[1] == extent; });
  }

  bool is_still(Value node) const { return responses_.at(node).rate.empty(); }
  bool grows(Value node) const { return !is_still(node) && !responses_.at(node).scales; }

  Known of_load(Value load) const {
    const Store& stage = *stages_.at(load.integer());
    Response response = responses_.at(stage.value);
    ValueMap place;
    for (size_t axis = 0; axis < stage.domain.size(); ++axis) {
      place[stage.domain[axis]] = load[axis];
      // The zero outside a stage does not grow.
      const Value inside = in_range(load[axis], stage.domain[axis][1]);
      if (!response.scales && !inside.is_constant(1) && checked_.count({load, ~inside}) == 0)
        return {};
    }
    response.key = substitute(response.key, place);
    return response;
  }

  Known of_product(Prim prim, Value a, Value b) const {
    if (prim == Prim::Mul && grows(b)) std::swap(a, b);
    if (!grows(a))
      return combined(responses_.at(a), responses_.at(b), prim == Prim::Mul ? 1 : -1, true);
    if (!is_call_constant(b)) return {};
    Response response{{}, false, responses_.at(a).key};
    for (const auto& [scalar, multiple] : responses_.at(a).rate) {
      response.rate[apply(prim, {scalar, b})] += multiple;
    }
    return response;
  }

  static Known of_sum(const Known& a, const Known& b, double sign) {
    return a && b && a->scales && *a == *b ? a : combined(a, b, sign, false);
  }

  // Zero does not scale, and infinity does not grow.
  Known of_choice(Value a, Value b) const {
    if (a.is_constant()) std::swap(a, b);
    const Response& response = responses_.at(a);
    const bool absorbs =
        b.is_constant() && (response.scales ? b.real() == 0 : std::isinf(b.real()));
    return absorbs || response == responses_.at(b) ? Known(response) : Known();
  }

  Known response_of(Value node) const {
    const Values& operands = node.operands();
    if (instances_.count(node) != 0)
      return Response{{{node.graph().real(1), 1}}, false, instances_.at(node)};
    if (node.kind() == Kind::Load && stages_.count(node.integer()) != 0) return of_load(node);
    if (std::all_of(operands.begin(), operands.end(), [this](Value v) { return is_still(v); }))
      return Response();
    Response first = responses_.at(node[0]);
    if (node.kind() == Kind::Reduce) {
      const bool has_one_key = std::none_of(operands.begin() + 1, operands.end(), [&](Value loop) {
        return std::any_of(first.key.begin(), first.key.end(),
                           [=](Value v) { return v.uses(loop); });
      });
      return node.combine() == Combine::Add && first.scales && has_one_key ? Known(first) : Known();
    }
    switch (node.prim()) {
      case Prim::Add:
      case Prim::Sub:
        return of_sum(first, responses_.at(node[1]), node.is(Prim::Add) ? 1 : -1);
      case Prim::Neg:
        return first.scales ? first : combined(Response(), first, -1, false);
      case Prim::Mul:
      case Prim::Div:
        return of_product(node.prim(), node[0], node[1]);
      case Prim::Fma:
        return of_sum(of_product(Prim::Mul, node[0], node[1]), responses_.at(node[2]), 1);
      case Prim::Exp:
      case Prim::Log:
        first.scales = !first.scales;
        return first.scales == node.is(Prim::Exp) ? Known(first) : Known();
      case Prim::Select:
        return of_choice(node[1], node[2]);
      default:
        return {};
    }
  }

  const Program& program_;
  const CheckedLoads& checked_;
  const std::map<Value, Values>& instances_;
  std::unordered_map<Value, Response> responses_;
  std::map<int64_t, const Store*> stages_;  // those that respond
};

}  // namespace

void mark_shifts(Program& program, const CheckedLoads& checked) {
  const Values nodes = topological(program.roots());
  const auto is_exp = [](Value node) { return node.is(Prim::Exp); };
  if (program.has_recurrence() || std::none_of(nodes.begin(), nodes.end(), is_exp)) return;
  // Extremes that differ only in their variables are one function of those.
  std::map<Value, std::map<Value, Values>> functions;
  for (const Value node : nodes) {
    if (node.kind() != Kind::Reduce || node.type() != Type::Real || node.combine() == Combine::Add)
      continue;
    const Values key = variables_as_met(node);
    functions[number_domain(program.assignment(kNoBuffer, key, node)).value][node] = key;
  }
  if (functions.size() > kMostExtremes) return;
  std::set<Value> shifts;
  for (const auto& [form, instances] : functions) {
    if (!ShiftProver(program, checked, instances).changes_no_result()) continue;
    for (const auto& instance : instances) shifts.insert(instance.first);
  }
  rewrite(program, [&](Value old, const Values& operands) {
    if (shifts.count(old) == 0) return Value();
    return apply(Prim::Shift, {rebuild(*program.graph, old, operands)});
  });
}

}  // namespace torch_ops

#include "cuda/plan_writer.h"

#include <torch_ops/detail/launch/scalars.h>

namespace torch_ops::cuda {

PlanWriter::PlanWriter(LaunchPlan& plan, const Program& program, torch_ops_dtype compute)
    : plan_(plan), program_(program), is_float32_(compute == TORCH_OPS_FLOAT32), scopes_(1) {}

Register PlanWriter::operator()(Value value) { return compute(value, is_float32_); }

Registers PlanWriter::operator()(const Values& values) {
  Registers all;
  for (const Value value : values) all.push_back((*this)(value));
  return all;
}

Register PlanWriter::argument(Value value) {
  const bool is_float = is_float32_ && value.type() == Type::Real;
  return is_float ? apply("as_float_argument", {(*this)(value)}, true) : (*this)(value);
}

Register PlanWriter::constant(int64_t number) {
  const auto [entry, is_new] = constants_.try_emplace(number, plan_.registers.size());
  if (is_new) plan_.registers.push_back(number);
  return entry->second;
}

Register PlanWriter::apply(std::string_view name, Registers operands, bool takes_reals) {
  const auto& functions = detail::launch::kScalarFunctions;
  const auto* found = std::find_if(std::begin(functions), std::end(functions), [&](auto& row) {
    return row.name == name && row.takes_reals == takes_reals;
  });
  if (found == std::end(functions)) {
    throw std::logic_error("detail/launch/scalars.h lacks " + std::string(name));
  }
  operands.insert(operands.begin(), constant(found - std::begin(functions)));
  return add(Action::Apply, operands);
}

Register PlanWriter::add(Action action, const Registers& operands, size_t width) {
  const auto result = static_cast<Register>(plan_.registers.size());
  plan_.registers.resize(plan_.registers.size() + width);
  plan_.steps.push_back({action, result, static_cast<int32_t>(plan_.operands.size()),
                         static_cast<int32_t>(operands.size()), 0});
  append(plan_.operands, operands);
  return result;
}

Register PlanWriter::add_with_body(Action action, const Registers& operands,
                                   const std::function<void(Register)>& body) {
  const Register result = add(action, operands);
  const size_t start = plan_.steps.size();
  scopes_.emplace_back();
  body(result);
  scopes_.pop_back();
  plan_.steps[start - 1].body_length = static_cast<int32_t>(plan_.steps.size() - start);
  return result;
}

void PlanWriter::only_if(Register condition, const std::function<void()>& body) {
  add_with_body(Action::If, {condition}, [&](Register /*unused*/) { body(); });
}

void PlanWriter::for_each_step(int64_t loop, const std::function<void()>& body) {
  const StepLoop& own = program_.loops[loop];
  add_with_body(Action::Steps, {(*this)(own.begin), (*this)(own.end), constant(own.is_reversed)},
                [&](Register step) {
                  steps_[loop] = step;
                  body();
                });
}

void PlanWriter::for_each_point(const Values& variables, const std::function<void()>& body) {
  if (variables.empty()) return body();
  add_with_body(Action::Points, (*this)(variables[0].operands()), [&](Register point) {
    scopes_.back()[{variables[0], is_float32_}] = point;
    for_each_point({variables.begin() + 1, variables.end()}, body);
  });
}

const Register* PlanWriter::find(const Key& key) const {
  for (const auto& scope : scopes_) {
    if (const auto entry = scope.find(key); entry != scope.end()) return &entry->second;
  }
  return nullptr;
}

Register PlanWriter::compute(Value root, bool rounds) {
  for (const Value node : topological({root}, [&](Value v) { return !find({v, rounds}); })) {
    Registers operands;
    for (const Value operand : node.operands()) operands.push_back(*find({operand, rounds}));
    const Register result = compute_node(node, operands, rounds);
    scopes_.back()[{node, rounds}] = result;
  }
  return *find({root, rounds});
}

Register PlanWriter::rounded(Register real, bool rounds) {
  return rounds ? apply("to_float32", {real}, true) : real;
}

Register PlanWriter::compute_node(Value node, const Registers& operands, bool rounds) {
  const bool is_real = node.type() == Type::Real;
  switch (node.kind()) {
    case Kind::Constant:  // a real's payload is its bits
      return rounded(constant(node.integer()), is_real && rounds);
    case Kind::Size:
      return add(Action::Size, {constant(node.integer())});
    case Kind::Step:
      return steps_.at(node.integer());
    case Kind::Attribute: {
      const auto derived = program_.derived_attributes.find(node.integer());
      const Action read = is_real ? Action::RealAttribute : Action::Attribute;
      return rounded(derived != program_.derived_attributes.end()
                         ? compute(derived->second, false)
                         : add(read, {constant(node.integer())}),
                     is_real && rounds);
    }
    case Kind::Affine: {
      Register sum = constant(node.integer());
      for (size_t k = 0; k < operands.size(); ++k) {
        sum = apply("fma", {constant(node.coefficients()[k]), operands[k], sum});
      }
      return sum;
    }
    case Kind::Apply:
      if (node.is(Prim::Opaque)) return operands[0];
      if (node.is(Prim::Not) && node.type() == Type::Bool) return negated(operands[0]);
      return rounded(apply(primitive(node.prim()).name, operands, node[0].type() == Type::Real),
                     is_real && rounds);
    default:
      throw std::logic_error("the host cannot compute a value that needs data or a loop");
  }
}

}  // namespace torch_ops::cuda

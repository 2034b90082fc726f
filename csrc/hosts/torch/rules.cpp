// Gives a registered backward what it names, and checks what it returns.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/real.h>
#include <ATen/ops/zeros.h>

#include <numeric>

#include "hosts/torch/dispatch.h"
#include "hosts/torch/embedder.h"
#include "hosts/torch/gradients.h"

namespace torch_ops {
namespace {

using ArgumentKind = BackwardArgument::Kind;

class RuleApplication {
 public:
  RuleApplication(const Tape& tape, const Tensors& saved, at::TensorList seeds)
      : tape_(tape),
        rule_(*tape.rule),
        function_(*tape.call.function),
        signature_(function_.signature()),
        inputs_(tape.call.inputs),
        saved_(saved),
        seeds_(seeds) {}

  std::vector<at::Tensor> run() const {
    if (!rule_.problem.empty()) throw CallError(rule_.problem);
    check_seeds_are_taken();
    Stack arguments;
    for (const BackwardArgument& argument : rule_.arguments)
      arguments.push_back(value_of(argument));
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    return distribute(rule_.function ? call_operator(arguments) : call_python(arguments));
  }

 private:
  void check_seeds_are_taken() const {
    for (size_t k = 0; k < tape_.results.size(); ++k) {
      const at::TensorList seeds = seeds_.slice(tape_.results.start(k), tape_.results.length(k));
      const auto is_defined = [](const at::Tensor& seed) { return seed.defined(); };
      if (rule_.takes(ArgumentKind::OutputGradient, k) ||
          std::none_of(seeds.begin(), seeds.end(), is_defined)) {
        continue;
      }
      throw CallError(lost_gradient(k));
    }
  }

  c10::IValue value_of(const BackwardArgument& argument) const {
    const size_t index = argument.index;
    const at::TensorList saved = saved_;
    if (argument.kind == ArgumentKind::Parameter) {
      const Parameter& parameter = signature_.parameters()[index];
      if (!parameter.is_tensor()) return tape_.call.attributes[parameter.index];
      return to_ivalue(saved.slice(inputs_.start(parameter.index), inputs_.length(parameter.index)),
                       parameter.type == ParameterType::TensorList);
    }
    const bool is_list = index < signature_.outputs.size() && signature_.outputs[index].list;
    const size_t start = tape_.results.start(index), length = tape_.results.length(index);
    if (argument.kind == ArgumentKind::Output) {
      return to_ivalue(saved.slice(inputs_.flat.size() + start, length), is_list);
    }
    std::vector<at::Tensor> seeds = seeds_.slice(start, length).vec();
    for (size_t k = 0; k < length; ++k) {
      const TensorMeta& meta = tape_.metas[inputs_.flat.size() + start + k];
      if (seeds[k].defined() || meta.dtype == at::ScalarType::Undefined) continue;
      seeds[k] = at::zeros_symint(view_of(meta.shape), at::dtype(meta.dtype).device(tape_.device));
    }
    return to_ivalue(seeds, is_list);
  }

  TensorLists call_operator(Stack& arguments) const {
    const Function& backward = *rule_.function;
    for (size_t k = 0; k < arguments.size(); ++k) {
      if (backward.signature().parameters()[k].type != ParameterType::Float) continue;
      if (!arguments[k].isTensor()) arguments[k] = arguments[k].toScalar().toDouble();
    }
    wrap_numbers(backward, arguments.data());
    Call call = pop_arguments(backward, arguments);
    return visible_outputs(backward, invoke(call));
  }

  TensorLists call_python(const Stack& arguments) const {
    const auto call = [&] { return embedder().call_backward(function_, arguments); };
    const bool is_seen = embedder().is_observing && are_plain(saved_) && are_plain(seeds_);
    return is_seen ? observe(function_, true, arguments, call) : call();
  }

  Given given_for(size_t input) const {
    if (signature_.inputs[input].list) return Given::Floating;
    const at::ScalarType dtype = tape_.metas[inputs_.start(input)].dtype;
    if (dtype == at::ScalarType::Undefined) return Given::Nothing;
    return is_differentiable(dtype) ? Given::Floating : Given::Other;
  }

  std::vector<at::Tensor> distribute(const TensorLists& returned) const {
    std::vector<Given> given(inputs_.size());
    for (size_t k = 0; k < given.size(); ++k) given[k] = given_for(k);
    const std::vector<size_t> owners = gradient_owners(signature_, given, returned.size());
    std::vector<at::Tensor> gradients(inputs_.flat.size());
    for (size_t k = 0; k < owners.size(); ++k) {
      const TensorSpec& spec = signature_.inputs[owners[k]];
      const size_t start = inputs_.start(owners[k]), length = inputs_.length(owners[k]);
      if (returned[k].empty()) continue;
      if (!spec.list && rule_.function != nullptr && rule_.function->signature().has_shaped_lists) {
        // All positions of the lists share this tensor, and each gives a part of its gradient.
        if (tape_.needed[start] == '1')
          gradients[start] = reduce(spec, tape_.metas[start], total(returned[k]));
        continue;
      }
      if (returned[k].size() != length) {
        throw CallError(c10::str("its backward returned ", returned[k].size(), " gradients for '",
                                 spec.name, "', but must return ", length));
      }
      for (size_t item = 0; item < length; ++item) {
        if (tape_.needed[start + item] == '0' || !returned[k][item].defined()) continue;
        gradients[start + item] = reduce(spec, tape_.metas[start + item], returned[k][item]);
      }
    }
    return gradients;
  }

  static at::Tensor total(at::TensorList parts) {
    return std::accumulate(
        parts.begin() + 1, parts.end(), parts[0],
        [](const at::Tensor& sum, const at::Tensor& part) { return sum.add(part); });
  }

  // Sums over the axes along which the input was broadcast.
  at::Tensor reduce(const TensorSpec& spec, const TensorMeta& input, at::Tensor gradient) const {
    const c10::SymIntArrayRef shape = view_of(input.shape), given = gradient.sym_sizes();
    bool fits = at::is_expandable_to(shape, given);
    if (fits && tape_.call.frame) {
      const size_t rank = spec.axes.size();
      fits = at::is_expandable_to(given.slice(0, given.size() - rank),
                                  view_of(tape_.call.frame->batch)) &&
             std::equal(shape.end() - rank, shape.end(), given.end() - rank,
                        SizeRules<c10::SymInt>::expect_equal);
    }
    if (!fits) {
      throw CallError(c10::str("its backward returned a gradient of shape ", given, " for '",
                               spec.name, "', which has shape ", shape));
    }
    if (gradient.is_complex() && !at::isComplexType(input.dtype)) gradient = at::real(gradient);
    return at::sum_to(gradient, shape).to(input.dtype);
  }

  const Tape& tape_;
  const Rule& rule_;
  const Function& function_;
  const Signature& signature_;
  const TensorLists& inputs_;
  const Tensors& saved_;
  const at::TensorList seeds_;
};

}  // namespace

Mask saved_by_rule(const Tape& tape) {
  const TensorLists& inputs = tape.call.inputs;
  Mask mask(tape.metas.size(), '0');
  for (const BackwardArgument& argument : tape.rule->arguments) {
    if (argument.kind == ArgumentKind::Output) {
      std::fill_n(&mask[inputs.flat.size() + tape.results.start(argument.index)],
                  tape.results.length(argument.index), '1');
    } else if (argument.kind == ArgumentKind::Parameter) {
      const Parameter& parameter = tape.call.function->signature().parameters()[argument.index];
      if (!parameter.is_tensor()) continue;
      std::fill_n(&mask[inputs.start(parameter.index)], inputs.length(parameter.index), '1');
    }
  }
  return mask;
}

std::vector<at::Tensor> apply_rule(const Tape& tape, const Tensors& saved,
                                   at::TensorList result_gradients) {
  return RuleApplication(tape, saved, result_gradients).run();
}

}  // namespace torch_ops

#include "runtime/gradients.h"

#include <algorithm>

#include "runtime/compute.h"
#include "runtime/dispatch.h"
#include "runtime/embedder.h"
#include "runtime/threads.h"

namespace torch_ops {
namespace {

Mask defined_among(at::TensorList tensors) {
  Mask mask;
  for (const at::Tensor& tensor : tensors) mask += tensor.defined() ? '1' : '0';
  return mask;
}

// A wheel holds the derivatives for all seeds together and for each alone. Others are sums.
c10::SmallVector<Mask, 1> split_seeds(const Mask& present, const Mask& all, bool is_prebuilt) {
  if (!is_prebuilt || present == all) return {present};
  c10::SmallVector<Mask, 1> parts;
  for (size_t k = 0; k < present.size(); ++k) {
    if (present[k] == '1') parts.push_back(only(k, present.size()));
  }
  return parts;
}

Mask inputs_read_by(const Function& derivative, size_t count) {
  Mask mask(count, '0');
  for (const Origin& origin : derivative.routine()->origins()) {
    if (origin.kind == Origin::Kind::Input) mask[origin.index] = '1';
  }
  return mask;
}

bool reads_only(const Function& derivative, const Tensors& saved) {
  const std::vector<Origin>& origins = derivative.routine()->origins();
  return std::all_of(origins.begin(), origins.end(), [&](const Origin& origin) {
    return origin.kind != Origin::Kind::Input || saved[origin.index].defined();
  });
}

Mask saved_by_derivative(const Tape& tape) {
  const Function& function = *tape.call.function;
  try {
    const Function& derivative = function.vjp(tape.needed, function.routine()->real_outputs());
    return inputs_read_by(derivative, tape.metas.size());
  } catch (const LimitError&) {
    // It is raised again if that gradient is ever asked for.
    return Mask(function.input_count(), '1').append(tape.results.flat.size(), '0');
  }
}

// Adds the derivative's outputs to `totals`. `metas` describe the parent's operands.
void add_derivative(const Function& derivative, const Call& parent, c10::ArrayRef<TensorMeta> metas,
                    at::TensorList inputs, at::TensorList seeds, std::vector<at::Tensor>& totals) {
  const Routine& routine = *derivative.routine();
  Call call(derivative);
  call.attributes = parent.attributes;
  bool is_seeded = false;
  for (const Origin& origin : routine.origins()) {
    is_seeded |= origin.kind != Origin::Kind::Input;
    call.inputs.append((origin.kind == Origin::Kind::Input ? inputs : seeds)[origin.index]);
  }
  Frame& frame = call.frame.emplace();
  frame.sizes = parent.frame->sizes;
  frame.batch = parent.frame->batch;
  frame.dtypes = parent.frame->dtypes;
  for (size_t k = routine.input_count(); k < routine.operands().size(); ++k) {
    const TensorMeta& meta = metas[routine.parent_operands()[k]];
    frame.outputs.push_back(meta.shape);
    frame.output_dtypes.push_back(is_differentiable(meta.dtype)
                                      ? to_dtype(meta.dtype)
                                      : frame.dtypes.of(*derivative.specs()[k]));
  }

  Tensors outputs;
  if (is_seeded) {
    outputs = invoke(call).flat;
  } else {
    const at::Tensor& seed = seeds[defined_among(seeds).find('1')];
    for (size_t k = 0; k < frame.outputs.size(); ++k) {
      const auto options = seed.options().dtype(to_scalar_type(frame.output_dtypes[k]));
      outputs.push_back(seed.new_zeros_symint(view_of(frame.outputs[k]), options));
    }
  }
  for (size_t k = 0; k < outputs.size(); ++k) {
    at::Tensor& total = totals[routine.targets()[k]];
    total = total.defined() ? total.add(outputs[k]) : std::move(outputs[k]);
  }
}

std::vector<at::Tensor> derive_gradients(const Tape& tape, const Tensors& saved,
                                         at::TensorList seeds, const Mask& wanted) {
  const Function& function = *tape.call.function;
  std::vector<at::Tensor> totals(function.input_count());
  const Mask& all = function.routine()->real_outputs();
  for (const Mask& present : split_seeds(defined_among(seeds), all, tape.is_prebuilt)) {
    const Function* derivative = &function.vjp(tape.is_prebuilt ? tape.needed : wanted, present);
    if (!reads_only(*derivative, saved)) derivative = &function.vjp(tape.needed, present);
    add_derivative(*derivative, tape.call, tape.metas, saved, seeds, totals);
  }
  return totals;
}

c10::SmallVector<TensorMeta, 3> metas_of(const Call& call, const TensorLists& results) {
  c10::SmallVector<TensorMeta, 3> metas;
  for (const Tensors* tensors : {&call.inputs.flat, &results.flat}) {
    for (const at::Tensor& tensor : *tensors) {
      TensorMeta& meta = metas.emplace_back();
      if (!tensor.defined()) continue;
      meta.shape.append(tensor.sym_sizes().begin(), tensor.sym_sizes().end());
      meta.dtype = tensor.scalar_type();
    }
  }
  return metas;
}

}  // namespace

Tape::Tape(const Call& forward, const TensorLists& forward_results, Mask needed_inputs)
    : call(forward),
      results{Tensors(forward_results.flat.size()), forward_results.lengths},
      metas(metas_of(forward, forward_results)),
      device(device_of(forward)),
      needed(std::move(needed_inputs)) {
  for (at::Tensor& tensor : call.inputs.flat) tensor.reset();
  const Function& function = *call.function;
  if (!function.has_derived_gradient()) {
    rule = &function.rule();
    saved = saved_by_rule(*this);
    return;
  }
  is_prebuilt = torch_ops::is_prebuilt(forward);
  if (is_prebuilt) needed = function.routine()->real_inputs();
  saved = saved_by_derivative(*this);
}

std::vector<at::Tensor> gradients(const Tape& tape, const Tensors& saved,
                                  at::TensorList result_gradients, const Mask& wanted) {
  if (!has_any(wanted) || !has_any(defined_among(result_gradients))) {
    return std::vector<at::Tensor>(wanted.size());
  }
  const SerialIfForked serial;
  const GradientScope scope(*tape.call.function);
  std::vector<at::Tensor> all = naming_errors(*tape.call.function, [&] {
    return tape.rule != nullptr ? apply_rule(tape, saved, result_gradients)
                                : derive_gradients(tape, saved, result_gradients, wanted);
  });
  for (size_t k = 0; k < all.size(); ++k) {
    if (wanted[k] == '0') all[k].reset();
  }
  return all;
}

std::vector<at::Tensor> tangents(const Call& primal, const TensorLists& outputs,
                                 at::TensorList input_tangents) {
  const Function& function = *primal.function;
  const Mask& all = function.routine()->real_inputs();
  const auto metas = metas_of(primal, outputs);
  std::vector<at::Tensor> totals(outputs.size());
  naming_errors(function, [&] {
    for (const Mask& part : split_seeds(defined_among(input_tangents), all, is_prebuilt(primal))) {
      add_derivative(function.jvp(part), primal, metas, primal.inputs.flat, input_tangents, totals);
    }
  });
  return totals;
}

}  // namespace torch_ops

#include "hosts/torch/gradients.h"

#include <algorithm>

#include "hosts/torch/compute.h"
#include "hosts/torch/dispatch.h"
#include "hosts/torch/embedder.h"
#include "runtime/kernel_table.h"
#include "runtime/threads.h"

namespace torch_ops {
namespace {

// A wheel holds the derivatives for all seeds together and for each alone. Others are sums.
c10::SmallVector<Mask, 1> split_seeds(const Mask& present, const Mask& all, bool is_prebuilt) {
  if (!is_prebuilt || present == all) return {present};
  c10::SmallVector<Mask, 1> parts;
  for (size_t k = 0; k < present.size(); ++k) {
    if (present[k] == '1') parts.push_back(only(k, present.size()));
  }
  return parts;
}

// A stored graph may meet a release whose derivatives read other inputs, so it passes them all.
bool is_traced_to_store() {
  const c10::DispatchKeySet modes = c10::impl::tls_local_dispatch_key_set().included_;
  return (modes.has(c10::DispatchKey::Python) || modes.has(c10::DispatchKey::PreDispatch)) &&
         embedder().is_tracing_to_store();
}

// The inputs that a derivative of `call` must be given. Where a wheel has its kernel, a layout
// that does not fit can still need one to be built.
Mask inputs_read_by(const Function& derivative, const Call& call) {
  const prebuilt::FormulaKernel* wheel = find_in_wheels(derivative, call);
  if (wheel == nullptr) return derivative.routine()->usage().reads;
  const Mask& reads = wheel->usage.reads;
  return can_build_kernels() ? either(reads, derivative.routine()->usage().reads) : reads;
}

// The inputs of the call that have gradients and that its kernel reads.
Mask varying_inputs(const Call& call, const prebuilt::FormulaKernel* wheel) {
  const Routine& routine = *call.function->routine();
  return intersection(routine.real_inputs(), (wheel ? wheel->usage : routine.usage()).reads);
}

Mask saved_by_derivative(const Tape& tape, const Call& forward) {
  const Function& function = *forward.function;
  if (!has_any(tape.needed)) return Mask(function.input_count(), '0');
  try {
    const Function& derivative = function.vjp(tape.needed, function.routine()->real_outputs());
    return inputs_read_by(derivative, forward).substr(0, function.input_count());
  } catch (const LimitError&) {
    // It is raised again if that gradient is ever asked for.
    return Mask(function.input_count(), '1');
  }
}

// The derivative's call on all of its inputs that are at hand.
Call call_of(const Function& derivative, const Call& parent, at::TensorList inputs,
             at::TensorList seeds) {
  Call call(derivative);
  call.attributes = parent.attributes;
  for (const Origin& origin : derivative.routine()->origins()) {
    call.inputs.append((origin.kind == Origin::Kind::Input ? inputs : seeds)[origin.index]);
  }
  Frame& frame = call.frame.emplace();
  frame.sizes = parent.frame->sizes;
  frame.batch = parent.frame->batch;
  frame.dtypes = parent.frame->dtypes;
  return call;
}

// Adds the derivative's outputs to `totals`. `metas` describe the parent's operands.
void add_derivative(Call call, const Mask& reads, c10::ArrayRef<TensorMeta> metas,
                    std::vector<at::Tensor>& totals) {
  const Function& derivative = *call.function;
  const Routine& routine = *derivative.routine();
  Frame& frame = *call.frame;
  for (size_t k = routine.input_count(); k < routine.operands().size(); ++k) {
    const TensorMeta& meta = metas[routine.parent_operands()[k]];
    frame.outputs.push_back(meta.shape);
    frame.output_dtypes.push_back(is_differentiable(meta.dtype)
                                      ? to_dtype(meta.dtype)
                                      : frame.dtypes.of(*derivative.specs()[k]));
  }

  Tensors outputs;
  if (reads.find('1', routine.parent()->input_count()) != Mask::npos) {
    const bool passes_all = is_traced_to_store();
    for (size_t k = 0; k < reads.size(); ++k) {
      if (reads[k] == '0' && !passes_all) call.inputs.flat[k].reset();
    }
    outputs = invoke(call).flat;
  } else {
    const at::Tensor& seed = call.inputs.flat.back();  // none is read, so the outputs are zero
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
                                         at::TensorList seeds, const Mask& wanted,
                                         Residuals* residuals) {
  const Function& function = *tape.call.function;
  std::vector<at::Tensor> totals(function.input_count());
  const Mask& all = function.routine()->real_outputs();
  for (const Mask& present : split_seeds(defined_among(seeds), all, tape.is_prebuilt)) {
    Call call = call_of(function.vjp(tape.is_prebuilt ? tape.needed : wanted, present), tape.call,
                        saved, seeds);
    Mask reads = inputs_read_by(*call.function, call);
    if (!is_subset(reads, defined_among(call.inputs.flat))) {
      call.function = &function.vjp(tape.needed, present);
      reads = inputs_read_by(*call.function, call);
    }
    call.residuals = residuals;
    add_derivative(std::move(call), reads, tape.metas, totals);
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
  call.residuals = nullptr;
  const Function& function = *call.function;
  if (!function.has_derived_gradient()) {
    rule = &function.rule();
    saved = saved_by_rule(*this);
    return;
  }
  const prebuilt::FormulaKernel* wheel = find_in_wheels(forward);
  is_prebuilt = wheel != nullptr;
  const Mask varying = varying_inputs(forward, wheel);
  needed = is_prebuilt ? varying : intersection(needed, varying);
  saved = saved_by_derivative(*this, forward);
  if (is_traced_to_store()) {
    for (const char is_read : saved) spare += is_read == '1' ? '0' : '1';
    saved = Mask(saved.size(), '1');
  }
  saved = intersection(saved, defined_among(forward.inputs.flat));
  saved.append(results.flat.size(), '0');
}

std::vector<at::Tensor> gradients(const Tape& tape, const Tensors& saved,
                                  at::TensorList result_gradients, const Mask& asked,
                                  Residuals* residuals) {
  const Mask wanted = intersection(asked, tape.needed);
  if (!has_any(wanted) || !has_any(defined_among(result_gradients))) {
    return std::vector<at::Tensor>(wanted.size());
  }
  const SerialIfForked serial;
  const GradientScope scope(*tape.call.function);
  std::vector<at::Tensor> all = naming_errors(*tape.call.function, [&] {
    return tape.rule != nullptr
               ? apply_rule(tape, saved, result_gradients)
               : derive_gradients(tape, saved, result_gradients, wanted, residuals);
  });
  for (size_t k = 0; k < all.size(); ++k) {
    if (wanted[k] == '0') all[k].reset();
  }
  return all;
}

std::vector<at::Tensor> tangents(const Call& primal, const TensorLists& outputs,
                                 at::TensorList input_tangents) {
  const Function& function = *primal.function;
  const prebuilt::FormulaKernel* wheel = find_in_wheels(primal);
  const Mask all = varying_inputs(primal, wheel);
  const Mask present = intersection(defined_among(input_tangents), all);
  const auto metas = metas_of(primal, outputs);
  std::vector<at::Tensor> totals(outputs.size());
  if (!has_any(present)) return totals;
  naming_errors(function, [&] {
    for (const Mask& part : split_seeds(present, all, wheel != nullptr)) {
      Call call = call_of(function.jvp(part), primal, primal.inputs.flat, input_tangents);
      const Mask reads = inputs_read_by(*call.function, call);
      add_derivative(std::move(call), reads, metas, totals);
    }
  });
  return totals;
}

}  // namespace torch_ops

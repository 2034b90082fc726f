#include "hosts/torch/compute.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty_strided.h>

#include "hosts/torch/embedder.h"
#include "hosts/torch/overlaps.h"
#include "runtime/threads.h"

namespace torch_ops {
namespace {

// Only formulas follow the layout of their inputs.
SmallVector<AxisOrder, 2> output_orders(const Call& call) {
  const Routine* routine = call.function->routine();
  const Frame& frame = *call.frame;
  if (routine == nullptr) return SmallVector<AxisOrder, 2>(frame.outputs.size());
  SmallVector<TensorInfo<c10::SymInt>> inputs;
  for (const at::Tensor& tensor : call.inputs.flat) {
    if (!tensor.defined()) {
      inputs.push_back({});
      continue;
    }
    inputs.push_back(
        {tensor.sym_sizes().data(), tensor.sym_strides().data(), static_cast<int>(tensor.dim())});
  }
  const AxisOrder of_batch =
      batch_order(frame.batch, inputs.data(), routine->operands().data(), inputs.size());
  SmallVector<AxisOrder, 2> orders;
  for (const SymShape& sizes : frame.outputs) {
    orders.push_back(output_order(*call.function->definition(), *routine, orders.size(),
                                  static_cast<int>(sizes.size()), inputs.data(), of_batch));
  }
  return orders;
}

TensorLists meta_outputs(const Call& call) {
  const Frame& frame = *call.frame;
  const SmallVector<AxisOrder, 2> orders = output_orders(call);
  TensorLists outputs;
  for (size_t k = 0; k < frame.outputs.size(); ++k) {
    const SymShape& sizes = frame.outputs[k];
    const SymShape strides = dense_strides(sizes.data(), static_cast<int>(sizes.size()), orders[k]);
    const auto options = at::TensorOptions(at::kMeta).dtype(to_scalar_type(frame.output_dtypes[k]));
    outputs.append(at::empty_strided_symint(view_of(sizes), view_of(strides), options));
  }
  return outputs;
}

TensorLists meta_lists(const Call& call) {
  std::vector<Tensors> lists(call.function->signature().outputs.size());
  for (const Call& position : bind_positions(call)) {
    const TensorLists outputs = meta_outputs(position);
    for (size_t k = 0; k < lists.size(); ++k) lists[k].push_back(outputs.flat[k]);
  }
  TensorLists outputs;
  for (const Tensors& list : lists) outputs.append(list);
  return outputs;
}

Stack arguments_of(const Call& call) {
  Stack arguments;
  if (call.function->is_derivative()) {
    for (const at::Tensor& input : call.inputs.flat) {
      if (input.defined()) arguments.emplace_back(input);
    }
    arguments.insert(arguments.end(), call.attributes.begin(), call.attributes.end());
  } else {
    push_arguments(call, arguments);
  }
  return arguments;
}

TensorLists run_on_meta(const Call& call) {
  const Function& function = *call.function;
  embedder().note_tracing(function);
  if (function.routine()) return meta_outputs(call);
  if (auto outputs = embedder().call_fake(function, arguments_of(call))) return *std::move(outputs);
  if (call.frame) return meta_outputs(call);
  if (function.signature().has_shaped_lists) return meta_lists(call);
  if (function.signature().outputs.empty()) return {};
  if (!function.definition()->description().aten) return run_handwritten(call, at::kMeta);
  raise(function,
        "it has no shape string, so its outputs cannot be known without running it; describe them "
        "with register_fake");
}

}  // namespace

TensorLists compute_in_place(Call& call) {
  const Function& function = *call.function;
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  bind(call);
  const at::Device device = device_of(call);
  if (device.is_meta()) return run_on_meta(call);
  for (c10::IValue& attribute : call.attributes) {
    if (attribute.isTensor()) attribute = attribute.toTensor().item<double>();
  }
  if (function.mutates() || call.overwritten != nullptr) check_overlaps(call);
  const SerialIfForked serial;
  const auto run = [&] {
    return naming_errors(function, [&] {
      return function.routine() ? run_formula(call, device) : run_handwritten(call, device);
    });
  };
  return embedder().is_observing ? observe(function, false, arguments_of(call), run) : run();
}

TensorLists compute(Call& call) {
  if (!call.function->mutates()) return compute_in_place(call);
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const SerialIfForked serial;
  Call on_copies = call;
  Tensors copies;
  for (size_t k = 0; k < call.inputs.size(); ++k) {
    const TensorSpec& spec = *call.function->specs()[k];
    if (!spec.mutated) continue;
    if (spec.list) {
      raise(*call.function,
            "it writes the list '" + spec.name +
                "' in place, and so has no gradient; call it under torch.no_grad()");
    }
    at::Tensor& tensor = on_copies.inputs.flat[call.inputs.start(k)];
    if (tensor.defined()) tensor = tensor.clone(at::MemoryFormat::Contiguous);
    copies.push_back(tensor);
  }
  TensorLists results = compute_in_place(on_copies);
  for (at::Tensor& copy : copies) results.append(std::move(copy));
  return results;
}

}  // namespace torch_ops

// Carries out a formula's call plan on PyTorch's tensors.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <torch/csrc/autograd/variable.h>

#include "hosts/torch/compute.h"
#include "hosts/torch/launch.h"

namespace torch_ops {
namespace {

FormulaKernels::Choice choose_kernel(const Call& call, at::Device device,
                                     const SmallVector<Shape<int64_t>, 2>& output_sizes) {
  const Function& function = *call.function;
  const Frame& frame = *call.frame;
  SmallVector<TensorInfo<int64_t>> tensors;
  for (const at::Tensor& input : call.inputs.flat) {
    tensors.push_back(input.defined() ? info_of(input, device) : TensorInfo<int64_t>());
  }
  for (size_t k = 0; k < output_sizes.size(); ++k) {
    const auto rank = static_cast<int>(output_sizes[k].size());
    tensors.push_back({output_sizes[k].data(), nullptr, rank, frame.output_dtypes[k]});
  }
  return function.formula_kernels().choose(
      {*function.definition(), *function.routine(), frame.dtypes, concrete(frame.sizes),
       concrete(frame.batch), tensors.data()},
      kernel_device(function, device), true,
      call.residuals != nullptr ? &call.residuals->saving : nullptr);
}

at::Tensor without_repeats(at::Tensor input, const StandIn& stand_in) {
  const int64_t* const sizes = stand_in.sizes.end() - input.dim();
  for (int64_t axis = 0; axis < input.dim(); ++axis) {
    if (sizes[axis] == 1 && input.size(axis) > 1) input = input.narrow(axis, 0, 1);
  }
  return input;
}

bool shares_memory(const at::Tensor& tensor, const at::Tensor& other) {
  return other.has_storage() && tensor.is_alias_of(other) &&
         at::get_overlap_status(tensor, other) != at::MemOverlapStatus::No;
}

bool can_overwrite(const Call& call, const CallPlan& plan, const torch_ops_entry* entry) {
  if (call.overwritten == nullptr || entry == nullptr) return false;
  const Frame& frame = *call.frame;
  const Tensors& inputs = call.inputs.flat;
  size_t output = frame.outputs.size() - call.overwritten->size();
  for (const size_t position : *call.overwritten) {
    const at::Tensor& tensor = inputs[position];
    bool fits = plan.stand_in_for(position) == nullptr &&
                plan.stand_in_for(inputs.size() + output) == nullptr &&
                tensor.sym_sizes() == view_of(frame.outputs[output]) &&
                tensor.scalar_type() == to_scalar_type(frame.output_dtypes[output]);
    for (int64_t axis = 0; fits && axis < tensor.dim(); ++axis) {
      fits = tensor.size(axis) == 1 || tensor.stride(axis) == plan.output_strides[output][axis];
    }
    for (size_t other = 0; fits && other < inputs.size(); ++other) {
      fits = other == position || !shares_memory(tensor, inputs[other]);
    }
    if (!fits) return false;
    ++output;
  }
  return call.function->formula_kernels().can_overwrite(entry, *call.overwritten);
}

}  // namespace

TensorLists run_formula(const Call& call, at::Device device) {
  const Function& function = *call.function;
  const Frame& frame = *call.frame;
  SmallVector<Shape<int64_t>, 2> output_sizes;
  for (const SymShape& sizes : frame.outputs) output_sizes.emplace_back(concrete(sizes));
  const auto [plan, entry] = choose_kernel(call, device, output_sizes);
  const Usage& usage = *plan.usage;
  const size_t input_count = function.input_count();

  TensorLists outputs;
  const size_t fresh =
      output_sizes.size() - (can_overwrite(call, plan, entry) ? call.overwritten->size() : 0);
  for (size_t k = 0; k < output_sizes.size(); ++k) {
    if (k >= fresh) {
      outputs.flat.push_back(call.inputs.flat[(*call.overwritten)[k - fresh]]);
      torch::autograd::impl::bump_version(outputs.flat.back());
      continue;
    }
    outputs.flat.push_back(allocate(function, view_of(output_sizes[k]),
                                    view_of(plan.output_strides[k]), frame.output_dtypes[k],
                                    device));
    if (usage.writes[k] == '0') outputs.flat.back().zero_();
  }
  if (entry == nullptr) return outputs;

  Tensors stand_ins;
  stand_ins.reserve(plan.stand_ins.size());  // the handles point at them
  SmallVector<detail::TorchTensor> handles;
  for (const size_t position : usage.positions) {
    const bool is_input = position < input_count;
    const at::Tensor& tensor =
        is_input ? call.inputs.flat[position] : outputs.flat[position - input_count];
    if (is_input) check_storage(function, *function.specs()[position], tensor);
    const StandIn* stand_in = plan.stand_in_for(position);
    if (stand_in != nullptr) {
      stand_ins.push_back(allocate(function, view_of(stand_in->sizes), view_of(stand_in->strides),
                                   stand_in->dtype, device));
      if (is_input) copy_into(stand_ins.back(), without_repeats(tensor, *stand_in));
    }
    handles.push_back(handle_of(stand_in != nullptr ? stand_ins.back() : tensor));
  }
  launch(call, *entry, device, plan.sizes, {handles.data(), handles.size()});

  for (size_t k = 0; k < stand_ins.size(); ++k) {
    if (plan.stand_ins[k].position < input_count) continue;
    const at::Tensor& output = outputs.flat[plan.stand_ins[k].position - input_count];
    copy_into(output, at::sum_to(stand_ins[k], output.sizes()));
  }
  return outputs;
}

const prebuilt::FormulaKernel* find_in_wheels(const Function& function, const Call& call) {
  if (prebuilt::empty()) return nullptr;
  const Device device = device_of(call).is_cuda() ? Device::Cuda : Device::Cpu;
  return function.formula_kernels().in_wheel(device, call.frame->dtypes);
}

const prebuilt::FormulaKernel* find_in_wheels(const Call& call) {
  const prebuilt::FormulaKernel* kernel = find_in_wheels(*call.function, call);
  const bool can_run =
      kernel != nullptr && is_subset(kernel->usage.reads, defined_among(call.inputs.flat));
  return can_run ? kernel : nullptr;
}

}  // namespace torch_ops

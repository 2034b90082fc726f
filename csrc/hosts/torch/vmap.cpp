#include "hosts/torch/vmap.h"

#include <ATen/functorch/BatchedTensorImpl.h>
// That header does not compile after this one, whose names it repeats.
#include <ATen/LegacyBatchedTensorImpl.h>
#include <ATen/ops/_add_batch_dim.h>
#include <ATen/ops/_remove_batch_dim.h>
#include <ATen/ops/stack.h>

#include <algorithm>

#include "hosts/torch/dispatch.h"
#include "hosts/torch/embedder.h"

namespace torch_ops {
namespace {

// One level of either kind of vmap.
class VmapLevel {
 public:
  VmapLevel(const Call& call, bool is_legacy) : is_legacy_(is_legacy) {
    if (!is_legacy) level_ = embedder().vmap_level();
    for (const at::Tensor& tensor : call.inputs.flat) {
      const auto* batched =
          is_legacy && tensor.defined() ? at::maybeGetBatchedImpl(tensor) : nullptr;
      if (batched != nullptr) level_ = std::max(level_, batched->bdims().back().level());
    }
  }

  // With the samples along its first axis; undefined if this level does not map over it.
  at::Tensor unwrap(const at::Tensor& tensor) const {
    if (!tensor.defined()) return {};
    if (is_legacy_) {
      const auto* batched = at::maybeGetBatchedImpl(tensor);
      if (batched == nullptr || batched->bdims().back().level() != level_) return {};
      const int64_t samples = batched->value().size(batched->bdims().back().dim());
      return at::_remove_batch_dim(tensor, level_, samples, 0);
    }
    const auto* batched = at::functorch::maybeGetBatchedImpl(tensor);
    if (batched == nullptr || batched->level() != level_) return {};
    return batched->bdim() == 0 ? batched->value() : batched->value().movedim(batched->bdim(), 0);
  }

  at::Tensor wrap(const at::Tensor& tensor) const {
    if (!tensor.defined()) return {};
    return is_legacy_ ? at::_add_batch_dim(tensor, 0, level_)
                      : at::functorch::makeBatched(tensor, 0, level_);
  }

 private:
  const bool is_legacy_;
  int64_t level_ = 0;
};

// The samples, then ones for the batch axes that `shape` lacks, then `shape`.
SymShape with_samples(const c10::SymInt& samples, c10::SymIntArrayRef shape, size_t rank) {
  SymShape padded(1, samples);
  padded.resize(1 + rank - shape.size(), 1);
  padded.append(shape.begin(), shape.end());
  return padded;
}

class VmappedCall {
 public:
  VmappedCall(const Call& call, Tensors mapped, const c10::SymInt& samples)
      : call_(call), function_(*call.function), mapped_(std::move(mapped)), samples_(samples) {}

  // A formula's kernel takes batch axes on any tensor.
  TensorLists widen_frame() const {
    Call wide = along_batch();
    const Frame& frame = *call_.frame;
    if (function_.definition()->output_layout() == OutputLayout::Input) {
      // An output follows the inputs of its rank, so those that are not mapped gain an axis too.
      for (size_t k = 0; k < mapped_.size(); ++k) {
        at::Tensor& input = wide.inputs.flat[k];
        if (input.defined() && !mapped_[k].defined()) input = input.unsqueeze(0);
      }
    }
    wide.frame = frame;
    wide.frame->batch = with_samples(samples_, view_of(frame.batch), frame.batch.size());
    if (wide.frame->batch.size() > kMaxAxes) raise(function_, "vmap makes more than 64 batch axes");
    for (size_t k = 0; k < frame.outputs.size(); ++k) {
      wide.frame->outputs[k] =
          with_samples(samples_, view_of(frame.outputs[k]), full_rank(function_.input_count() + k));
    }
    TensorLists outputs = invoke(wide);
    for (size_t k = 0; k < frame.outputs.size(); ++k) {
      at::Tensor& output = outputs.flat[k];
      while (static_cast<size_t>(output.dim()) > 1 + frame.outputs[k].size())
        output = output.squeeze(1);
    }
    return outputs;
  }

  // Whether the samples can be part of `...`, with nothing summed over them.
  bool fits_batch() const {
    if (!call_.frame) return false;
    for (size_t k = 0; k < function_.specs().size(); ++k) {
      const TensorSpec& spec = *function_.specs()[k];
      const bool varies = k >= mapped_.size() || mapped_[k].defined();
      if (varies ? !spec.batched : spec.mutated) return false;
    }
    return true;
  }

  Call along_batch() const {
    Call wide = call_;
    wide.frame.reset();
    for (size_t k = 0; k < mapped_.size(); ++k) {
      if (!mapped_[k].defined()) continue;
      at::Tensor& input = wide.inputs.flat[k] = mapped_[k];
      while (static_cast<size_t>(input.dim()) < 1 + full_rank(k)) input = input.unsqueeze(1);
      // With an axis, a scalar would count in the promotion.
      if (!function_.has_derived_gradient() && call_.inputs.flat[k].dim() == 0) {
        input = input.to(to_scalar_type(call_.frame->dtypes.of(*function_.specs()[k])));
      }
    }
    return wide;
  }

  TensorLists loop(c10::function_ref<TensorLists(Call&)> call_again) const {
    const int64_t count = samples_.guard_int(__FILE__, __LINE__);
    std::vector<TensorLists> results;
    // With no samples, one of zeros gives the shapes.
    for (int64_t sample = 0; sample < std::max<int64_t>(count, 1); ++sample) {
      Call one = call_;
      one.frame.reset();
      for (size_t k = 0; k < mapped_.size(); ++k) {
        if (!mapped_[k].defined()) continue;
        one.inputs.flat[k] = count > 0 ? mapped_[k].select(0, sample)
                                       : mapped_[k].sum(0, false, mapped_[k].scalar_type());
      }
      results.push_back(call_again(one));
      if (results.back().lengths != results.front().lengths) {
        raise(function_, "under vmap every sample must give lists of the same length");
      }
    }
    TensorLists stacked = results.front();
    for (size_t k = 0; k < stacked.flat.size(); ++k) {
      if (!stacked.flat[k].defined()) continue;
      std::vector<at::Tensor> parts;
      for (const TensorLists& result : results) parts.push_back(result.flat[k]);
      stacked.flat[k] = at::stack(parts).narrow(0, 0, count);
    }
    return stacked;
  }

 private:
  size_t full_rank(size_t operand) const {
    return call_.frame->batch.size() + function_.specs()[operand]->axes.size();
  }

  const Call& call_;
  const Function& function_;
  const Tensors mapped_;
  const c10::SymInt samples_;
};

void check_mutated_are_mapped(const Call& call, const Tensors& mapped) {
  for (size_t k = 0; k < call.inputs.size(); ++k) {
    const TensorSpec& spec = *call.function->specs()[k];
    for (size_t item = 0; spec.mutated && item < call.inputs.length(k); ++item) {
      if (!call.inputs[k][item].defined() || mapped[call.inputs.start(k) + item].defined())
        continue;
      raise(*call.function,
            "'" + spec.name + "' is written in place, so vmap must map over it too");
    }
  }
}

}  // namespace

TensorLists vmap(Call& call, c10::DispatchKey key, bool in_place,
                 c10::function_ref<TensorLists(Call&)> call_again) {
  const bool is_legacy = key == c10::DispatchKey::Batched;
  const VmapLevel level(call, is_legacy);
  // The older vmap has one key for all its levels, so that must stay on.
  const c10::impl::ExcludeDispatchKeyGuard below(is_legacy ? c10::DispatchKeySet()
                                                           : c10::DispatchKeySet(key));
  Tensors mapped;
  std::optional<c10::SymInt> samples;
  for (const at::Tensor& input : call.inputs.flat) {
    mapped.push_back(level.unwrap(input));
    if (mapped.back().defined()) samples = mapped.back().sym_size(0);
  }
  if (!samples) return call_again(call);
  if (in_place) check_mutated_are_mapped(call, mapped);

  bind(call);
  const VmappedCall vmapped(call, std::move(mapped), *samples);
  TensorLists results;
  if (call.function->has_derived_gradient()) {
    results = vmapped.widen_frame();
  } else if (vmapped.fits_batch()) {
    Call wide = vmapped.along_batch();
    results = call_again(wide);
  } else {
    results = vmapped.loop(call_again);
  }
  for (at::Tensor& result : results.flat) result = level.wrap(result);
  return results;
}

}  // namespace torch_ops

// The batching rule of every operator.
#pragma once

#include "hosts/torch/call.h"

namespace torch_ops {

// `key` is FuncTorchBatched, or Batched for the older vmap behind `is_grads_batched=True`.
// `call_again` calls the operator that was vmapped; `in_place` says if that writes to its inputs.
TensorLists vmap(Call& call, c10::DispatchKey key, bool in_place,
                 c10::function_ref<TensorLists(Call&)> call_again);

}  // namespace torch_ops

// Inputs that share memory with one that the call writes.
#pragma once

#include "hosts/torch/call.h"

namespace torch_ops {

// Raises if a mutated or `overwritten` input overlaps itself, or partly overlaps another argument.
void check_overlaps(const Call& call);

// Clones each of `inputs` that is only read, and that a mutated one would overwrite. torch.compile
// drops a clone that it takes for needless, and then passes one buffer twice.
void separate_read_from_written(const Function& function, TensorLists& inputs);

}  // namespace torch_ops

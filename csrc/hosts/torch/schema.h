// An operator's signature as PyTorch's dispatcher spells it.
#pragma once

#include <string>

#include "signature/signature.h"

namespace torch_ops {

// "(Tensor x, float dt=0.1) -> Tensor". A default that a schema cannot spell appears as None.
std::string schema_of(const Signature& signature);

// The same with no defaults, and a tensor for each float. torch.compile treats a float that is
// passed to an operator as a constant, but lets the value of a tensor vary.
std::string schema_with_float_tensors(const Signature& signature);

// A parameter's name there, which must be ASCII.
std::string schema_name(const std::string& name);

}  // namespace torch_ops

// Runs a call below autograd, on real or meta tensors.
#pragma once

#include "hosts/torch/call.h"

namespace torch_ops {

// Returns all the outputs, `saved` ones too, and writes to the mutated inputs.
TensorLists compute_in_place(Call& call);

// Changes no input: returns all the outputs, then the new value of each mutated input.
TensorLists compute(Call& call);

// A wheel's kernel for `function`, which is the call's formula or one of its derivatives, in the
// call's dtypes. Null if no wheel has it.
const prebuilt::FormulaKernel* find_in_wheels(const Function& function, const Call& call);

// The same for the call itself, unless that kernel reads an input that the call lacks.
const prebuilt::FormulaKernel* find_in_wheels(const Call& call);

// The parts of `compute_in_place`. The call has been bound.
TensorLists run_formula(const Call& call, at::Device device);
TensorLists run_handwritten(const Call& call, at::Device device);

}  // namespace torch_ops

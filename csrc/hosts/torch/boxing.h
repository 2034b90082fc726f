// Calls and their results as the dispatcher's stacks of values.
#pragma once

#include "hosts/torch/call.h"

namespace torch_ops {

using Stack = torch::jit::Stack;

c10::IValue to_ivalue(at::TensorList tensors, bool is_list);  // None if absent

// Replaces the numbers that were given for tensors by tensors that promote as numbers do.
void wrap_numbers(const Function& function, c10::IValue* arguments);

// As in the operator's own schema, whose results are the outputs that are not `saved`.
Call take_arguments(const Function& function, c10::IValue* arguments);
Call pop_arguments(const Function& function, Stack& stack);
void push_arguments(const Call& call, Stack& stack);
TensorLists pop_outputs(const Function& function, Stack& stack);
void push_outputs(const Function& function, const TensorLists& outputs, Stack& stack);
TensorLists visible_outputs(const Function& function, TensorLists results);

// As in kPinnedSchema, the one operator that can call any Function. It is pinned to a definition,
// so a traced backward survives a redefinition; and it is always registered, so a graph from
// torch.compile's cache runs in a process that has derived nothing yet. It changes no input: its
// results are all the outputs, then the new value of each mutated input. Floats that are given as
// tensors come last among `tensors`, and their positions last among `integers`.
inline constexpr const char* kPinnedSchema =
    "call(str key, Tensor[] tensors, SymInt[] integers, float[] reals) -> Tensor[]";

Call pop_pinned_arguments(Stack& stack);
void push_pinned_arguments(const Call& call, Stack& stack);
TensorLists pop_pinned_results(const Function& function, Stack& stack);
void push_pinned_results(const Function& function, const TensorLists& results, Stack& stack);

}  // namespace torch_ops

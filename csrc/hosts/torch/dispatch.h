// The operators that PyTorch's dispatcher knows, and their kernels for each dispatch key.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "hosts/torch/boxing.h"

namespace torch_ops {

// One name and schema. It is never unregistered, since handles to it would dangle.
struct Operator {
  std::string name;
  std::optional<c10::OperatorHandle> handle;
  std::atomic<const Function*> current{nullptr};  // null while its name has another schema

  const Function& function() const;  // raises if there is none
};

// By the name that `define` returned.
const Operator& find_operator(const std::string& name);

// Registers the schema and its kernels.
void register_operator(Operator& op, const std::string& name, const std::string& schema,
                       bool mutates);

// As a call through torch.ops. Returns the outputs that callers see.
TensorLists call_by_name(const Operator& op, Call& call);

// Calls exactly this Function, through every dispatch key that applies. It changes no input: the
// results are all the outputs, then the new value of each mutated input.
TensorLists invoke(Call& call);

}  // namespace torch_ops

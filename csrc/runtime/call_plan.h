// Decides how a call meets a formula's kernel: what is copied, the strides of the outputs, the
// kernel's variant, and what is summed. It sees only descriptions of tensors, and changes nothing.
//
// A host carries a plan out in four steps:
//   1. It allocates each output with its strides, and clears those that the kernel does not write.
//   2. It allocates each stand-in, and copies into those of inputs.
//   3. It runs the kernel on the tensors of `usage`, or on their stand-ins.
//   4. It copies the stand-ins of outputs back, summed over the axes that the output lacks.
#pragma once

#include "definition/kernel_spec.h"
#include "signature/layout.h"

namespace torch_ops {

// A call of a formula or a derivative, whose tensors have been checked against the signature.
struct FormulaCall {
  const Definition& definition;
  const Routine& routine;
  const DTypeBinding& dtypes;
  const Shape<int64_t>& sizes;  // the named ones
  const Shape<int64_t>& batch;
  // The routine's operands. A derivative may lack inputs, and the outputs have no strides yet.
  const TensorInfo<int64_t>* tensors;
};

// A dense tensor that the kernel gets in place of one that it cannot use as it is. It has at least
// as many axes. Along an axis where it has length 1 and an input has more, the input repeats.
struct StandIn {
  size_t position;  // among the routine's operands
  Shape<int64_t> sizes, strides;
  DType dtype;
};

struct CallPlan {
  SmallVector<Shape<int64_t>, 2> output_strides;
  const Usage* usage = nullptr;
  std::vector<StandIn> stand_ins;  // in the order of their positions
  LayoutPlan layout;               // the kernel's variant
  AxisOrder batch_order;           // of the kernel's tensors
  Shape<int64_t> sizes;            // as in torch_ops_call

  const StandIn* stand_in_for(size_t position) const;  // null if it has none
};

// The kernels that a plan may ask for.
struct KernelChoice {
  enum class Kind : uint8_t {
    Tailored,  // built for the memory order and the short sizes of this call, where that pays
    General,   // built for its dtypes and broadcasting, with the named axes innermost
    Dense,     // the one that a wheel holds, as in `dense_variant`
  };
  Kind kind;
  const Usage& usage;
  const Variant* dense = nullptr;
};

// Whether a wheel's kernel can be given the call's tensors. Under vmap it cannot: a tensor that
// was declared without `...` may have batch axes.
bool can_be_made_dense(const FormulaCall& call, const Usage& usage);

// Throws CallError if the kernel reads an input that the call lacks.
CallPlan plan_call(const FormulaCall& call, const KernelChoice& choice);

// The order of a formula's output, whichever kernel runs. It depends on all the inputs that were
// given, read or not. `of_batch` is their `batch_order`.
template <class Int>
AxisOrder output_order(const Definition& definition, const Routine& routine, size_t output,
                       int rank, const TensorInfo<Int>* inputs, const AxisOrder& of_batch) {
  const size_t count = routine.input_count(), position = count + output;
  if (definition.output_layout() == OutputLayout::Input) {
    const size_t target = routine.parent() != nullptr && !routine.needed().empty()
                              ? routine.parent_operands()[position]
                              : count;
    if (auto order = followed_order(rank, inputs, count, target)) return *std::move(order);
  }
  return with_named_axes(of_batch, routine.operands()[position].rank);
}

}  // namespace torch_ops

// The dtypes, layouts and short sizes that one kernel is built for.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <torch_ops/abi.h>

namespace torch_ops {

// How one tensor is stored. Its axes are the batch axes that it spans, then its named axes that
// are not constant, and it is dense over them.
struct TensorLayout {
  torch_ops_dtype dtype = TORCH_OPS_FLOAT32;  // any real-valued one; converted on load and store
  // Bit k is set if it spans batch axis k. An input is broadcast along the others, and an output
  // summed over them.
  uint64_t batch_axes = 0;
  uint32_t constant_axes = 0;  // inputs only: bit k is set if named axis k has stride 0
  // Those axes from the outermost in memory to the innermost, or empty if that is row-major.
  // Channels-last is {0, 2, 3, 1}.
  std::vector<int> order = {};
};

// A kernel's part in passing residuals from a formula to its gradient. See loops/residuals.h.
struct Handover {
  enum class Side : uint8_t { None, Saves, Loads };
  Side side = Side::None;
  std::string needed = {};  // '1' for each of the formula's inputs that needs a gradient
  std::vector<torch_ops_dtype> dtypes = {};  // of those inputs, needed or not
  // '1' for each that the kernel has of: the inputs, the seeds, the outputs and the gradients.
  std::string tensors = {};

  bool operator==(const Handover& other) const {
    return side == other.side && needed == other.needed && dtypes == other.dtypes;
  }
};

// What a kernel is specialised on. At run time it reads `tensors[k].data`, `attributes`, and
// `sizes`: the program's, then `batch_rank` extents. Outputs arrive uninitialised.
struct Variant {
  torch_ops_dtype compute = TORCH_OPS_FLOAT32;  // or float64
  int batch_rank = 0;
  std::vector<TensorLayout> tensors;  // the inputs, then the outputs
  // The value of each of those sizes that is a constant here, and 0 for the others. Empty if none
  // is. The constant ones are still passed.
  std::vector<int64_t> fixed_sizes = {};
  Handover handover = {};
};

}  // namespace torch_ops

// The dtypes and layouts that one kernel is built for.
#pragma once

#include <cstdint>
#include <vector>

#include <torch_ops/abi.h>

namespace torch_ops {

// How one tensor lies in memory: dense and row-major over the batch axes that it spans, then its
// named axes that are not constant.
struct TensorLayout {
  torch_ops_dtype dtype = TORCH_OPS_FLOAT32;  // any real-valued one; converted on load and store
  // Bit k is set if it spans batch axis k. An input is broadcast along the others, and an output
  // summed over them.
  uint64_t batch_axes = 0;
  uint32_t constant_axes = 0;  // inputs only: bit k is set if named axis k has stride 0
};

// What a kernel is specialised on. At run time it reads `tensors[k].data`, `attributes`, and
// `sizes`: the program's, then `batch_rank` extents. Outputs arrive uninitialised.
struct Variant {
  torch_ops_dtype compute = TORCH_OPS_FLOAT32;  // or float64
  int batch_rank = 0;
  std::vector<TensorLayout> tensors;  // the inputs, then the outputs
};

}  // namespace torch_ops

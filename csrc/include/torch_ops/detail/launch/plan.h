// The host's side of a formula on CUDA, as data: steps that work out sizes in registers, allocate,
// and launch. runner.h carries them out. A wheel holds its own copy of that, so this is no stored
// format.
#pragma once

#include <stdint.h>

namespace torch_ops::detail::launch {

// A kernel's argument is the address of a register, so a narrower type lies in its first bytes.
union Register {
  int64_t integer;  // also a bool
  double real;
  float single;
  void* pointer;
};

// After each are its operands, which are all registers. `kernel` stands for the kernel's number and
// whether 32-bit indices will do.
enum class Action : int32_t {
  // These give a result.
  Size,           // position
  Attribute,      // position
  RealAttribute,  // position
  Tensor,         // position
  Residual,       // number, elements, bytes in each
  Workspace,      // elements, bytes in each. It fills two registers, and reuses what it got before
  Apply,          // a position in kScalarFunctions, then the function's operands
  Volume,         // extents...
  Box,            // extents... It fills the registers that a cuda::Box takes
  AreAligned,     // pointers...
  IsNarrow,       // the scale of cuda/magnitudes.h, the largest size, counts...
  CanMultiply,

  // These run their body.
  If,      // condition
  Steps,   // begin, end, whether reversed. The result is the step
  Check,   // all that the body depends on. The result is whether it left points out
  Points,  // begin, end. The result is the point. Inside a Check, as far as the budget goes

  Raise,          // status, the number of a message, two integers to report
  Zero,           // pointer, elements, bytes in each
  AllowAnyOrder,  // points
  Multiply,       // the compute dtype, whether it adds, the rank, extents...; then for the result,
                  // the left and the right: data, dtype, offset, strides...
  OverPoints,     // kernel, the box of points, arguments...
  OverRows,       // kernel, packs in a row, the box of rows, arguments...
  OverTiles,      // kernel, whether neighbouring threads differ in their term, whether the order is
                  // fixed, the number of phases, terms and totals for each, the box, arguments...
};

struct Step {
  Action action;
  int32_t result;
  int32_t first_operand;
  int32_t operand_count;
  int32_t body_length;  // how many of the steps that follow belong to it
};

struct Plan {
  const Step* steps;
  int32_t step_count;
  const int32_t* operands;
  const int64_t* registers;  // as they start
  int32_t register_count;
  const char* const* kernel_names;
  const char* const* messages;  // formats that take two long longs
};

}  // namespace torch_ops::detail::launch

// What the emulation demands of the host code around a kernel. Each check ends the process.
#pragma once

#include "cuda_runtime.h"

namespace emulation {

void expect_stream_of_call(cudaStream_t stream);
void expect_any_order_allowed();

}  // namespace emulation

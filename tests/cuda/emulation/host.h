// What the emulation demands of the host code around a kernel. Each check ends the process.
#pragma once

#include "cuda_runtime.h"

namespace emulation {

void expect_stream_of_call(cudaStream_t stream);
void expect_any_order_allowed();
void expect_context_of_call(int gpu);

// What the driver holds for this thread, which a call must leave as it found it.
int64_t driver_state();

}  // namespace emulation

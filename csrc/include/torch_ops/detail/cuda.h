// What the device code of formulas is written in. Build it with -fmad=false, so that a gradient
// that recomputes a value rounds it as the forward did.
#pragma once

#if defined(__NVCC__) || defined(__CUDACC_RTC__)
#pragma nv_diag_suppress 221  // a constant beyond float's range is meant to round to 0 or infinity
#pragma nv_diag_suppress 128, 177  // code that a GPU's own instruction replaces; unused variables
#endif

#include <torch_ops/detail/cuda/checks.h>
#include <torch_ops/detail/cuda/indices.h>
#include <torch_ops/detail/cuda/packs.h>
#include <torch_ops/detail/cuda/points.h>
#include <torch_ops/detail/cuda/rows.h>
#include <torch_ops/detail/cuda/tiles.h>
#include <torch_ops/detail/cuda/values.h>

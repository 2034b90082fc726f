// What the CUDA kernels of formulas are written in. Build them with -fmad=false, so that a gradient
// that recomputes a value rounds it as the forward did.
#pragma once

#ifdef __NVCC__
#pragma nv_diag_suppress 221  // a constant beyond float's range is meant to round to 0 or infinity
#endif

#include <torch_ops/detail/cuda/checks.h>
#include <torch_ops/detail/cuda/indices.h>
#include <torch_ops/detail/cuda/launcher.h>
#include <torch_ops/detail/cuda/points.h>
#include <torch_ops/detail/cuda/tiles.h>
#include <torch_ops/detail/cuda/values.h>
#include <torch_ops/detail/steps.h>

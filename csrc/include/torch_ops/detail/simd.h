// Explicit vectors and vector math for generated CPU kernels: AVX-512, AVX2, SSE2 and NEON from one
// source. Every function has a scalar form that gives the bits of one lane, and no lane's result
// depends on its neighbours. Build with -ffp-contract=off -fwrapv -fno-strict-aliasing.
#pragma once

#include "simd/gather.h"
#include "simd/integers.h"
#include "simd/math.h"
#include "simd/memory.h"
#include "simd/reduce.h"
#include "simd/vector.h"

// What generated CPU kernels are written in.
#pragma once

#include "loops/interior.h"
#include "loops/interleave.h"
#include "loops/shared.h"
#include "loops/skewed.h"
#include "loops/spread.h"
#include "loops/tasks.h"
#include "loops/totals.h"
#include "simd.h"
#include "steps.h"

// Special functions of a Real, composed from primitives. Each is accurate in float64 too.
#pragma once

#include "ir/value.h"

namespace torch_ops {

Value erfc(Value x);
Value erfcx(Value x);  // exp(x * x) * erfc(x)
Value erfinv(Value x);
Value lgamma(Value x);
Value digamma(Value x);

}  // namespace torch_ops

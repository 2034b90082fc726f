// Everything that a hand-written kernel needs, for .cpp and .cu files. It includes no PyTorch
// header, and none of the slow standard ones: a file that names std::complex includes <complex>.
#pragma once

#include <stdint.h>

#include <optional>
#include <string_view>

#include <torch_ops/atomic.h>
#include <torch_ops/check.h>
#include <torch_ops/half.h>
#include <torch_ops/parallel.h>
#include <torch_ops/view.h>

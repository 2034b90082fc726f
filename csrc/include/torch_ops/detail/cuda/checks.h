// A fault that depends on data is a device assertion, since reading it back would synchronise.
#pragma once

#include <assert.h>
#include <stdio.h>

#include <torch_ops/detail/cuda/values.h>

namespace torch_ops::detail::cuda {

using Reported = long long;  // NOLINT(google-runtime-int): what "%lld" takes on the device too

[[maybe_unused]] static __device__ int has_asserted;

// `format` has a "%lld" for each integer that it reports. Only the first thread to fail prints.
TORCH_OPS_DEVICE void assert_fault(const char* name, const char* format, Reported first = 0,
                                   Reported second = 0) {
  if (atomicExch(&has_asserted, 1) != 0) return;
  printf("%s: ", name);
  printf(format, first, second);
  printf("\n");
  const char* const condition = "the formula's indices and divisors are valid";
#ifdef __CUDACC_RTC__
  __assertfail(condition, name, 0, name, sizeof(char));
#else
  __assert_fail(condition, name, 0, name);
#endif
}

}  // namespace torch_ops::detail::cuda

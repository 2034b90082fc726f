// Faults. One that follows from sizes and attributes is found by the host, and raised as on the
// CPU. One that depends on data is a device assertion, since reading it back would synchronise.
#pragma once

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include <torch_ops/detail/cuda/launcher.h>

namespace torch_ops::detail::cuda {

using Reported = long long;  // NOLINT(google-runtime-int): what "%lld" takes on the device too

[[maybe_unused]] static __device__ int has_asserted;

// `format` has a "%lld" for each integer that it reports. Only the first thread to fail prints.
TORCH_OPS_DEVICE void assert_fault(const char* name, torch_ops_status /*status*/,
                                   const char* format, Reported first = 0, Reported second = 0) {
  if (atomicExch(&has_asserted, 1) != 0) return;
  printf("%s: ", name);
  printf(format, first, second);
  printf("\n");
  __assert_fail("the formula's indices and divisors are valid", name, 0, name);
}

inline void raise_fault(Launcher& launch, torch_ops_status status, const char* format,
                        Reported first = 0, Reported second = 0) {
  char message[1024];
  snprintf(message, sizeof message, format, first, second);
  launch.fail(status, message);
}

// Runs a check on the host, as far as its budget goes. It remembers the last few sets of `Count`
// sizes and attributes that passed, so that it runs once for a shape and not on each call.
template <int Count>
class HostCheck {
 public:
  // Returns whether it reached every point. Of too many it takes the first ones and the last,
  // since an index that moves steadily is furthest out at one end.
  template <class Body, class... Inputs>
  bool run(Launcher& launch, int64_t points, Body at_point, Inputs... inputs) {
    Verdict verdict = {{points, bits_of(inputs)...}, false};
    for (const Verdict& known : passed_) {
      if (memcmp(known.key, verdict.key, sizeof verdict.key) == 0) return !known.is_partial;
    }
    launch_ = &launch;
    budget_ = kBudget;
    for_each_step(points, at_point);
    verdict.is_partial = budget_ <= 0;
    if (!launch.failed()) passed_[next_++ % kRemembered] = verdict;
    return !verdict.is_partial;
  }

  template <class Body>
  void for_each_step(int64_t count, Body body) {
    int64_t step = 0;
    for (; step < count && budget_ > 0 && !launch_->failed(); ++step, --budget_) body(step);
    if (step < count && !launch_->failed()) body(count - 1);
  }

 private:
  static constexpr int64_t kBudget = int64_t{1} << 20;  // steps; a few milliseconds
  static constexpr unsigned kRemembered = 8;

  struct Verdict {
    int64_t key[Count + 1];
    bool is_partial;
  };

  template <class T>
  static int64_t bits_of(T x) {
    if constexpr (std::is_floating_point_v<T>) return with_bits_of<int64_t>(double{x});
    return static_cast<int64_t>(x);
  }

  Verdict passed_[kRemembered] = {};  // no points means no fault, so zeros are true too
  unsigned next_ = 0;
  Launcher* launch_ = nullptr;
  int64_t budget_ = 0;
};

}  // namespace torch_ops::detail::cuda

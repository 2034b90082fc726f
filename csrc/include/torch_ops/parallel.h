// torch_ops::parallel_for: a loop on the threads of whichever framework called the kernel.
#pragma once

#include <stdint.h>

#include <exception>
#include <type_traits>

#include <torch_ops/abi.h>

namespace torch_ops {
namespace detail {

// The call whose threads this thread may use. It is null inside a parallel region, so a nested
// loop runs serially. Hidden, so that each kernel library has its own.
__attribute__((visibility("hidden"))) inline thread_local const torch_ops_call* current_call =
    nullptr;

class CurrentCallScope {
 public:
  explicit CurrentCallScope(const torch_ops_call* call) : outer_(current_call) {
    current_call = call;
  }
  CurrentCallScope(const CurrentCallScope&) = delete;
  CurrentCallScope& operator=(const CurrentCallScope&) = delete;
  ~CurrentCallScope() { current_call = outer_; }

 private:
  const torch_ops_call* outer_;
};

// No exception may unwind through the host's threads, so the first is carried around them.
template <class Body>
struct ParallelRegion {
  Body& body;
  bool failed = false;
  std::exception_ptr first_exception = nullptr;

  static void run(void* context, int64_t begin, int64_t end) {
    auto& region = *static_cast<ParallelRegion*>(context);
    try {
      region.body(begin, end);
    } catch (...) {
      if (!__atomic_exchange_n(&region.failed, true, __ATOMIC_RELAXED)) {
        region.first_exception = std::current_exception();
      }
    }
  }
};

}  // namespace detail

// Calls body(first, last) on disjoint ranges that cover [begin, end), and returns when all are
// done. A range is split only while it is longer than `grain`. If bodies throw, one of the
// exceptions is rethrown here.
template <class Body>
void parallel_for(int64_t begin, int64_t end, int64_t grain, Body&& body) {
  if (begin >= end) return;
  const torch_ops_call* call = detail::current_call;
  using Region = detail::ParallelRegion<std::remove_reference_t<Body>>;
  Region region{body};
  if (call == nullptr || call->threads <= 1 || end - begin <= grain) {
    Region::run(&region, begin, end);
  } else {
    const detail::CurrentCallScope serial(nullptr);
    call->parallel_for(call, begin, end, grain > 1 ? grain : 1, Region::run, &region);
  }
  if (region.failed) std::rethrow_exception(region.first_exception);
}

template <class Body>
void parallel_for(int64_t begin, int64_t end, Body&& body) {
  parallel_for(begin, end, 1, body);
}

}  // namespace torch_ops

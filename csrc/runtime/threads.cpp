#include "runtime/threads.h"

#include <ATen/Parallel.h>
#include <omp.h>
#include <pthread.h>

namespace torch_ops {
namespace {

// GNU OpenMP waits for ever on threads that a fork did not copy.
bool is_forked_child = false;
[[maybe_unused]] const int watching_forks =
    pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

}  // namespace

int thread_count() {
  return is_forked_child || at::in_parallel_region() ? 1 : at::get_num_threads();
}

SerialIfForked::SerialIfForked() {
  if (!is_forked_child) return;
  threads_ = at::get_num_threads();
  omp_set_num_threads(1);
}

SerialIfForked::~SerialIfForked() {
  if (threads_ > 0) omp_set_num_threads(threads_);
}

void parallel_for(const torch_ops_call* call, int64_t begin, int64_t end, int64_t grain,
                  torch_ops_task task, void* context) {
  if (begin >= end) return;
  if (call->threads <= 1) return task(context, begin, end);
  at::parallel_for(begin, end, grain, [=](int64_t first, int64_t last) {
    if (first < last) task(context, first, last);
  });
}

}  // namespace torch_ops

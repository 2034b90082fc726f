#include "runtime/threads.h"

#include <ATen/Parallel.h>
#include <dlfcn.h>
#include <pthread.h>
#include <torch/csrc/stable/c/shim.h>

#include "runtime/matrix_product.h"

namespace torch_ops {
namespace {

// GNU OpenMP waits for ever on threads that a fork did not copy.
bool is_forked_child = false;
[[maybe_unused]] const int watching_forks =
    pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

// In the OpenMP library that PyTorch loaded. The runtime links none, as Clang would add a second.
void set_openmp_threads(int count) {
  static const auto set =
      reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "omp_set_num_threads"));
  if (set != nullptr) set(count);
}

}  // namespace

int thread_count() {
  return is_forked_child || at::in_parallel_region() ? 1 : at::get_num_threads();
}

bool can_multiply() { return !is_forked_child; }

SerialIfForked::SerialIfForked() {
  if (!is_forked_child) return;
  threads_ = at::get_num_threads();
  set_openmp_threads(1);
}

SerialIfForked::~SerialIfForked() {
  if (threads_ > 0) set_openmp_threads(threads_);
}

void parallel_for(const torch_ops_call* call, int64_t begin, int64_t end, int64_t grain,
                  torch_ops_task task, void* context) {
  if (begin >= end) return;
  if (call->threads <= 1) return task(context, begin, end);
  std::pair job(task, context);
  const auto run = [](int64_t first, int64_t last, void* untyped) {
    const auto& [own_task, own_context] = *static_cast<decltype(job)*>(untyped);
    if (first < last) own_task(own_context, first, last);
  };
  if (torch_parallel_for(begin, end, grain, run, &job) != AOTI_TORCH_SUCCESS) {
    call->fail(call, TORCH_OPS_RUNTIME_ERROR, "PyTorch could not run a parallel loop");
  }
}

}  // namespace torch_ops

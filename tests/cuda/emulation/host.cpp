#include "host.h"

#include <memory>
#include <mutex>
#include <vector>

#include "races.h"

namespace emulation {
namespace {

std::mutex device;  // there is one set of fibres
const torch_ops_call* real_call = nullptr;
char stream_of_call;
bool has_asked_for_any_order = false;
std::vector<std::unique_ptr<char[]>> workspaces;

// Each is an allocation of its own, for AddressSanitizer to guard, and starts as NaNs.
void* workspace(const torch_ops_call* /*call*/, int64_t bytes) {
  workspaces.emplace_back(new char[bytes]);
  return memset(workspaces.back().get(), 0xff, bytes);
}

int32_t allow_any_order(const torch_ops_call* /*call*/) {
  has_asked_for_any_order = true;
  return real_call->allow_any_order(real_call);
}

}  // namespace

void call_as_on_gpu(const torch_ops_call* call, torch_ops_kernel kernel) {
  const std::lock_guard lock(device);
  real_call = call;
  has_asked_for_any_order = false;
  torch_ops_call changed = *call;
  changed.stream = &stream_of_call;
  changed.parallel_for = nullptr;
  changed.workspace = workspace;
  changed.allow_any_order = allow_any_order;
  kernel(&changed);
  workspaces.clear();
}

void expect_stream_of_call(cudaStream_t stream) {
  if (static_cast<void*>(stream) != &stream_of_call) die("work was queued on another stream");
}

void expect_any_order_allowed() {
  if (!has_asked_for_any_order) die("reals were added atomically without asking the host");
}

}  // namespace emulation

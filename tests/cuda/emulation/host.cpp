#include "host.h"

#include <memory>
#include <mutex>
#include <vector>

#include <torch_ops/abi.h>

#include "races.h"

namespace emulation {
namespace {

std::mutex device;  // there is one set of fibres
const torch_ops_call* real_call = nullptr;
char stream_of_call;
int gpu_of_calls = 0;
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

struct Entry : torch_ops_entry {
  const torch_ops_entry* on_gpu;
};

void call_as_on_gpu(const torch_ops_call* call, void* arguments) {
  const std::lock_guard lock(device);
  real_call = call;
  has_asked_for_any_order = false;
  torch_ops_call changed = *call;
  changed.stream = &stream_of_call;
  changed.parallel_for = nullptr;
  changed.workspace = workspace;
  changed.allow_any_order = allow_any_order;
  changed.gpu = gpu_of_calls;
  changed.entry = static_cast<const Entry*>(call->entry)->on_gpu;
  const int64_t state = driver_state();
  changed.entry->wrapper(&changed, arguments);
  if (driver_state() != state) die("the call left a context pushed or retained");
  workspaces.clear();
}

}  // namespace

// An entry that runs `on_gpu` on CPU tensors, with what the runtime would give it on a GPU.
extern "C" const torch_ops_entry* emulate_entry(const torch_ops_entry* on_gpu) {
  return new Entry{{"", nullptr, call_as_on_gpu}, on_gpu};
}

extern "C" const torch_ops_entry* first_entry(const torch_ops_manifest* manifest) {
  return manifest->tables[0]->entries;
}

extern "C" void set_gpu_of_calls(int gpu) { gpu_of_calls = gpu; }

void expect_context_of_call(int gpu) {
  if (gpu_of_calls >= 0 && gpu != gpu_of_calls) die("work was queued on another GPU");
}

void expect_stream_of_call(cudaStream_t stream) {
  if (static_cast<void*>(stream) != &stream_of_call) die("work was queued on another stream");
}

void expect_any_order_allowed() {
  if (!has_asked_for_any_order) die("reals were added atomically without asking the host");
}

}  // namespace emulation

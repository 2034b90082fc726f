// The entry that a wheel's library and Python call to announce prebuilt kernels.
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/version.h>

#include <exception>
#include <string>

#include "hosts/torch/define.h"
#include "runtime/prebuilt.h"

namespace {

// A C++ program has no loader in front of the runtime to compare the versions for it.
std::string version_mismatch() {
  const uint64_t running = aoti_torch_abi_version();
  const std::string version = std::to_string(running >> 56) + "." +
                              std::to_string((running >> 48) & 0xff) + "." +
                              std::to_string((running >> 40) & 0xff);
  if (version == TORCH_VERSION) return "";
  return "libtorch_ops.so was built for PyTorch " TORCH_VERSION ", but this is " + version +
         ". Link the one that `python -m torch_ops runtime` names under that PyTorch.";
}

}  // namespace

// With `define` it also registers the manifest's operators, for a process in which no Python module
// will. Returns null, or a message that lives until the thread's next call. Wheels link to this
// symbol, so it never changes.
extern "C" const char* torch_ops_load_wheel(const char* manifest, int define) {
  thread_local std::string failure;
  try {
    failure = version_mismatch();
    if (!failure.empty()) return failure.c_str();
    for (const auto& listed : torch_ops::prebuilt::add_manifest(manifest).operators) {
      if (define) torch_ops::define_serialized(listed.definition);
    }
    return nullptr;
  } catch (const std::exception& error) {
    failure = error.what();
    return failure.c_str();
  }
}

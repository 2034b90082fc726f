#include "runtime/process.h"

#include <c10/util/Exception.h>
#include <torch/version.h>

namespace torch_ops {

void warn(const std::string& message) { TORCH_WARN(message); }

std::string torch_version() { return TORCH_VERSION; }

}  // namespace torch_ops

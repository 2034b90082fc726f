// What the runtime asks of the PyTorch that is loaded beside it, whichever host calls it.
// hosts/torch answers, as it does for runtime/threads.h.
#pragma once

#include <string>

namespace torch_ops {

// In Python it becomes a UserWarning.
void warn(const std::string& message);

// That this library was built for, as "2.13.0".
std::string torch_version();

}  // namespace torch_ops

// The kernels that installed wheels hold. All of it is safe to call from any thread.
#pragma once

#include <string>
#include <vector>

namespace torch_ops::prebuilt {

// Makes the kernels of a wheel's manifest available to `find`, and returns the serialised
// definitions that it holds. Loads no library. Throws std::runtime_error if it cannot be read.
std::vector<std::string> add_manifest(const std::string& path);

// The library that holds the kernel `key`, for the best instruction set of this CPU, or "".
// A library is passed over if a file that it was built from has been edited since, or if it is
// tied to another PyTorch.
std::string find(const std::string& key);

bool empty();

}  // namespace torch_ops::prebuilt

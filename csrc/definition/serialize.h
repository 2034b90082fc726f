// The stored form of a program: versioned ASCII text that names primitives instead of numbering
// them, so that every later release can read it.
#pragma once

#include <string>
#include <string_view>

#include "ir/program.h"

namespace torch_ops {

// The text depends only on the nodes in use and their order, so tracing again gives the same bytes.
std::string serialize(const Program& program);

// Throws std::invalid_argument if `text` is damaged, ill-typed or from a later release.
Program deserialize(std::string_view text);

}  // namespace torch_ops

// Puts definitions behind operator names.
#pragma once

#include <string>

#include "compiler/definition.h"

namespace torch_ops {

// Makes the definition the current one of its name. Returns the name that the dispatcher knows it
// by, which has a suffix if the name was first defined with another schema. Throws
// std::invalid_argument, and then changes nothing.
std::string define(const Definition::Pointer& definition);

void define_serialized(const std::string& definition);

}  // namespace torch_ops

// Puts definitions behind operator names.
#pragma once

#include <string>

#include "definition/definition.h"

namespace torch_ops {

// Makes the definition the current one of its name. Returns the name that the dispatcher knows it
// by, which has a suffix if the name was first defined with another schema. Throws
// std::invalid_argument, and then changes nothing.
std::string define(const Definition::Pointer& definition);

// The operator that `define` also registered with `schema_with_float_tensors`, or "" if there is no
// float, or no shape string to say that the outputs' shapes do not depend on one.
std::string name_with_float_tensors(const Definition& definition);

void define_serialized(const std::string& text);

}  // namespace torch_ops

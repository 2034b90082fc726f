// Chooses which stores share a loop nest.
#pragma once

#include "ir/program.h"

namespace torch_ops {

// Groups the stores of a lowered program, in running order. A group has one domain and loads
// nothing that it stores. Checks are grouped only with checks, and tables' stores are left out.
std::vector<std::vector<Store>> group_stores(const Program& program);

}  // namespace torch_ops

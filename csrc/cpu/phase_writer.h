// Writes one phase's loops and sums as C++.
#pragma once

#include "loops/spelling.h"

namespace torch_ops::cpu {

// The code of `phase` for one of `tasks`, inside a function that returns if a check fails. The
// tasks' variables are called `rows`, and a tile is [block_begin, block_end).
std::string write_phase(const Statement& tasks, const Statement& phase,
                        const std::vector<std::string>& rows, const Glossary& glossary,
                        Names& names);

}  // namespace torch_ops::cpu

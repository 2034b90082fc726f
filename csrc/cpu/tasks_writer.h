// Writes one Tasks statement as C++: its threads, the buffers that they share, and its phases.
#pragma once

#include "loops/spelling.h"

namespace torch_ops::cpu {

// A block of statements, which returns from the kernel if a check fails or memory runs out.
// Every buffer but the tasks' own must be declared already.
std::string write_tasks(const Statement& tasks, const Glossary& glossary, Names& names);

// An expression for the number of elements of a shape.
std::string element_count(const Values& shape, const Glossary& glossary);

}  // namespace torch_ops::cpu

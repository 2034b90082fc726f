// Writes one Tasks statement as C++: its threads, the buffers that they share, and its phases.
#pragma once

#include "loops/spelling.h"

namespace torch_ops::cpu {

// A block of statements, which returns from the kernel if a check fails or memory runs out.
// Every buffer but the tasks' own must be declared already.
std::string write_tasks(const Statement& tasks, const Glossary& glossary, Names& names);

// The same for a whole loop of steps, whose statements are all Tasks with a Skew.
std::string write_skewed_steps(const std::vector<const Statement*>& body, const Glossary& glossary,
                               Names& names);

// A value of sizes, attributes and steps only, as one expression.
std::string spell_extent(Value value, const Glossary& glossary);

// The head of a loop of steps, and the views of each step that `block` uses.
std::string start_steps(int64_t loop, const Block& block, const Glossary& glossary);
std::string declare_view(int64_t view, const Glossary& glossary);

std::string element_type(const Buffer& temporary);

// An expression for the number of elements of a shape.
std::string element_count(const Values& shape, const Glossary& glossary);

}  // namespace torch_ops::cpu

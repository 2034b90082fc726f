#include "cpu/overwrite.h"

#include <algorithm>

#include "cpu/passes.h"
#include "loops/lower.h"
#include "loops/products/products.h"

namespace torch_ops::cpu {
namespace {

std::set<Value> reads_of(const Values& values, int64_t buffer) {
  std::set<Value> reads;
  for (const Value node : topological(values)) {
    if (node.kind() == Kind::Read && node.integer() == buffer) reads.insert(node);
  }
  return reads;
}

// The printer loads a value at its first use in a block, and keeps it from then on.
bool reads_before_writing(const Block& block, int64_t input, int64_t output) {
  std::set<Value> loaded;
  std::set<Value> written;  // offsets
  for (const Statement& statement : block) {
    for (const Value read : reads_of(own_values(statement), input)) {
      if (loaded.insert(read).second && written.count(read[0]) != 0) return false;
    }
    const auto* write = statement.as<Write>();
    if (write != nullptr && write->buffer == output) written.insert(write->indices[0]);
    if (!reads_before_writing(statement.body, input, output)) return false;
  }
  return std::all_of(loaded.begin(), loaded.end(),
                     [&](Value read) { return written.count(read[0]) != 0; });
}

bool is_safe(const Tree& tree, int64_t input, int64_t output) {
  bool has_written = false;
  for (const Statement& statement : tree.body) {
    const Block alone = {statement};
    bool writes = false;
    bool is_unsafe = false;
    bool has_check = false;
    for (const Write* write : writes_in(alone)) {
      if (write->buffer != output) continue;
      writes = true;
      is_unsafe |= write->combine != Combine::Set || statement.scope != kTop;
    }
    walk(alone, [&](const Statement& part) {
      is_unsafe |= part.as<Fill>() != nullptr && part.as<Fill>()->buffer == output;
      has_check |= part.as<Check>() != nullptr;
    });
    if (has_written) is_unsafe |= !reads_of(values_in(alone), input).empty();
    has_written |= writes;
    if (is_unsafe || (has_written && has_check)) return false;
    if (writes && !reads_before_writing(alone, input, output)) return false;
  }
  return true;
}

}  // namespace

bool can_overwrite(const Program& program, const Variant& variant,
                   const std::vector<size_t>& inputs) {
  if (has_products(program, variant, with_products(kCpu)) || with_even_splits(program))
    return false;
  const Tree tree = schedule(program, variant, kCpu);
  const std::vector<int64_t> read = tree.program.buffers_with(Role::Input);
  const std::vector<int64_t> written = tree.program.buffers_with(Role::Output);
  size_t output = written.size() - inputs.size();
  return std::all_of(inputs.begin(), inputs.end(), [&](size_t input) {
    return is_safe(tree, read.at(input), written.at(output++));
  });
}

}  // namespace torch_ops::cpu

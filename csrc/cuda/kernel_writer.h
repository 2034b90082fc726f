// Writes the kernel of one launch, and says what the host must pass it.
#pragma once

#include <set>

#include "loops/spelling.h"

namespace torch_ops::cuda {

// Its parameters are a Tiling if it uses tiles, then these in turn, then the float64 totals of each
// of its shares, which are null if it needs none.
struct WrittenKernel {
  std::string code;
  std::vector<Values> boxes;  // of the points, then of the lanes of each phase that `has_term_box`
  std::vector<int64_t> buffers;
  Values arguments;
  int64_t scale;  // see magnitudes.h
};

WrittenKernel write_kernel(const Tree& tree, const Glossary& glossary, const Statement& launch,
                           const std::string& name);

// These take a Box<1>, then the buffer, and the second then the totals to add to it.
std::string write_fill_kernel(const Tree& tree, const Fill& fill, const std::string& name);
std::string write_totals_kernel(const Tree& tree, int64_t buffer, const std::string& name);

}  // namespace torch_ops::cuda

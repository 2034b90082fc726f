#include "loops/lower.h"

#include <cstdio>
#include <cstdlib>

#include "ir/print.h"
#include "loops/round_compared_numbers.h"

namespace torch_ops {

void print_after(std::string_view pass, const Program& program) {
  if (std::getenv("TORCH_OPS_PRINT_PASSES") == nullptr) return;
  const std::string text = "--- after " + std::string(pass) + "\n" + describe(program);
  std::fputs(text.c_str(), stderr);
}

Program lower(const Program& program, const Variant& variant, Target target) {
  const std::pair<std::string_view, std::function<void(Program&)>> passes[] = {
      {"round_compared_numbers", [&](Program& p) { round_compared_numbers(p, variant); }},
      {"derive_attributes", derive_attributes},
      {"settle_rounding", settle_rounding},
      {"specialize", [&](Program& p) { specialize(p, variant); }},
      {"follow_memory_order", [&](Program& p) { follow_memory_order(p, variant); }},
      {"fix_sizes", [&](Program& p) { fix_sizes(p, variant); }},
      {"rebase_windows", rebase_windows},
      {"guard_ranges", [&](Program& p) { guard_ranges(p, target); }},
      {"unroll", unroll},
      {"drop_unit_axes", drop_unit_axes},
      {"inline_temporaries", inline_temporaries},
      {"hoist_reductions", hoist_reductions},
      {"skip_unused_sums", skip_unused_sums},
      {"split_axes", split_axes},
      {"gather", gather},
      {"align_domains", align_domains},
      {"merge_stores", merge_stores},
      {"inline_temporaries", inline_temporaries},
      {"place_outputs", [&](Program& p) { place_outputs(p, variant); }},
      {"expand_primitives", expand_primitives},
  };
  Program lowered = clone(program);
  for (const auto& [name, pass] : passes) {
    pass(lowered);
    order_stores(lowered);
    print_after(name, lowered);
  }
  drop_unused_buffers(lowered, false);
  return lowered;
}

}  // namespace torch_ops

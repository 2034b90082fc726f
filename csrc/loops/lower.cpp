#include "loops/lower.h"

#include "loops/products/products.h"
#include "loops/residuals.h"
#include "loops/round_compared_numbers.h"
#include "loops/steps/steps.h"

namespace torch_ops {

std::vector<ProgramPass> lowering_passes(const Variant& variant, const Target& target) {
  return {
      {"drop_hints", drop_hints},
      {"unflatten", unflatten},
      {"round_compared_numbers",
       [&](Program& p) { round_compared_numbers(p, joint_variant(p, variant)); }},
      {"derive_attributes", derive_attributes},
      {"settle_rounding", [&](Program& p) { settle_rounding(p, target); }},
      {"cut_linear_rows", [&](Program& p) { cut_linear_rows(p, target); }},
      {"form_loops", form_loops},
      {"specialize", [&](Program& p) { specialize(p, joint_variant(p, variant)); }},
      {"follow_memory_order", [&](Program& p) { follow_memory_order(p, variant); }},
      {"put_steps_outermost", put_steps_outermost},
      {"keep_own_half", [&](Program& p) { keep_own_half(p, variant); }},
      {"fix_sizes", [&](Program& p) { fix_sizes(p, variant); }},
      {"merge_axes", merge_axes},
      {"split_written_axes", split_written_axes},
      {"rebase_windows", rebase_windows},
      {"stage_products", [&](Program& p) { stage_products(p, target); }},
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
      {"tile_products", [&](Program& p) { tile_products(p, target); }},
      {"shorten_columns", [&](Program& p) { shorten_columns(p, target); }},
      {"sum_products_in_runs", sum_products_in_runs},
      {"widen_totals", [&](Program& p) { widen_totals(p, variant); }},
      {"store_into_rings", store_into_rings},
      {"place_outputs", [&](Program& p) { place_outputs(p, variant); }},
      {"choose_product_dtypes", [&](Program& p) { choose_product_dtypes(p, variant); }},
      {"expand_primitives", expand_primitives},
      {"drop_unused_buffers", [](Program& p) { drop_unused_buffers(p, false); }},
  };
}

}  // namespace torch_ops

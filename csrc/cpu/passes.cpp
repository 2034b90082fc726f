#include "cpu/passes.h"

namespace torch_ops::cpu {

std::vector<Pass> arranging_passes() {
  return {
      {"group_stores", group_stores},
      {"order_loops", order_loops},
      {"pack", pack},
      {"fuse_steps", fuse_steps},
      {"fuse", fuse},
      {"fold_scratch", fold_scratch},
  };
}

Tree schedule(const Program& program, const Variant& variant, const Target& target,
              const Observer& observe) {
  std::vector<Pass> passes = {
      {"stage_invariants", stage_invariants},
      {"stage_pairs", stage_pairs},
      {"divide_lanes", divide_lanes},
      {"keep_values", keep_values},
      {"initialize", initialize},
      {"split_loops", split_loops},
      {"unpack_as_reals", unpack_as_reals},
      {"block_registers", block_registers},
      {"share_buffers", share_buffers},
      {"block_steps", block_steps},
      {"spread_tiles", spread_tiles},
      {"prefetch", prefetch},
      {"place_buffers", place_buffers},
      {"sum_in_registers", sum_in_registers},
      {"flatten_accesses", flatten_accesses},
      {"split_interiors", split_interiors},
      {"write_out_reductions", write_out_reductions},
  };
  const std::vector<Pass> arranging = arranging_passes();
  passes.insert(passes.begin() + 2, arranging.begin(), arranging.end());
  return torch_ops::schedule(program, variant, target, passes, observe);
}

}  // namespace torch_ops::cpu

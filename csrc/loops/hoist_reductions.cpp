#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"
#include "loops/lower.h"

namespace torch_ops {

void hoist_reductions(Program& program) {
  Stager stager(program);
  rewrite(program, [&](Value old, const Values& operands) {
    if (old.kind() != Kind::Reduce) return Value();
    const Value reduction = rebuild(*program.graph, old, operands);
    if (reduction.kind() != Kind::Reduce) return reduction;
    const Values& variables = reduction.free_variables();
    const bool needs_own_nest = reduction.order() > Order::Sequential &&
                                std::all_of(variables.begin(), variables.end(), is_axis);
    if (!needs_own_nest && !stager.fits(reduction)) return reduction;
    return stager.stage(reduction, reduction.combine() == Combine::Add ? "sum" : "extreme");
  });
  stager.finish();
}

}  // namespace torch_ops

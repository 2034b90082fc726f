#include "compiler/ir/build.h"
#include "compiler/schedule/access.h"
#include "compiler/schedule/lower.h"

namespace torch_ops {

// The choice depends on the reduction alone, so all its uses read the same bits.
void hoist_reductions(Program& program) {
  Stager stager(program);
  rewrite(program, [&](Value old, const Values& operands) {
    if (old.kind() != Kind::Reduce) return Value();
    const Value reduction = rebuild(*program.graph, old, operands);
    if (reduction.kind() != Kind::Reduce || !stager.fits(reduction)) return reduction;
    return stager.stage(reduction, reduction.combine() == Combine::Add ? "sum" : "extreme");
  });
  stager.finish();
}

}  // namespace torch_ops

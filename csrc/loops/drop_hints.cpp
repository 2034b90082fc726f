#include <algorithm>

#include "ir/build.h"
#include "loops/lower.h"

namespace torch_ops {
namespace {

void rewrite_all(Program& program, const Rewriter::Rule& rule) {
  rewrite(program, rule);
  Rewriter rewriter(*program.graph, rule);
  transform_extents(program, std::ref(rewriter));
}

}  // namespace

void drop_hints(Program& program) {
  rewrite_all(program, [](Value old, const Values& operands) {
    if (old.kind() != Kind::Apply) return Value();
    switch (old.prim()) {
      case Prim::Sloped:
      case Prim::InverseErf:
      case Prim::Custom:
      case Prim::Saved:
        return operands[0];
      case Prim::Pullback:
      case Prim::Cotangent:
        return old.graph().real(0);
      case Prim::Either:
        return operands[2];
      default:
        return Value();
    }
  });
}

std::optional<std::pair<Program, Value>> with_even_splits(const Program& program) {
  Values roots = program.roots();
  for (const Buffer& buffer : program.buffers) {
    roots.insert(roots.end(), buffer.shape.begin(), buffer.shape.end());
  }
  const Values nodes = topological(roots);
  const auto is_either = [](Value node) { return node.is(Prim::Either); };
  if (std::none_of(nodes.begin(), nodes.end(), is_either)) return std::nullopt;
  Program even = clone(program);
  Value condition = even.graph->boolean(true);
  rewrite_all(even, [&](Value old, const Values& operands) {
    if (!is_either(old)) return Value();
    condition = condition & operands[0];
    return operands[1];
  });
  return std::pair(std::move(even), condition);
}

}  // namespace torch_ops

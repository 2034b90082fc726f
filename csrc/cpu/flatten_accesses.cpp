#include "cpu/passes.h"
#include "ir/build.h"
#include "loops/access.h"
#include "signature/dtype.h"

namespace torch_ops::cpu {
namespace {

void flatten(const Tree& tree, Statement& tasks) {
  const Program& program = tree.program;
  Graph& graph = *program.graph;
  const auto offset_of = [&](int64_t buffer, const Values& indices) {
    Allocate memory{buffer};
    for (const Statement& statement : tasks.body) {
      const auto* own = statement.as<Allocate>();
      if (own != nullptr && own->buffer == buffer) memory = *own;
    }
    return flat_offset(graph, stored_indices(indices, memory),
                       stored_shape(program, tasks.as<Tasks>(), memory));
  };
  // A folded axis is checked too: a row past the end has memory like any other, but reads as zero.
  const auto is_inside = [&](int64_t buffer, const Values& indices) {
    return in_range(graph, indices, program.buffers[buffer].shape);
  };
  Rewriter rewriter(graph, [&](Value old, const Values& indices) {
    // A read converts on the way, without passing through 64 bits.
    if (old.is(Prim::ToReal) && indices[0].kind() == Kind::Read && old[0].type() == Type::Int &&
        dtype_bytes(stored_dtype(program, tree.variant, indices[0].integer())) < 4) {
      return graph.intern({Kind::Read, Type::Real, 0, indices[0].integer(), indices[0].operands()});
    }
    if (old.kind() != Kind::Load) return Value();
    const int64_t buffer = old.integer();
    const Value inside = is_inside(buffer, indices);
    if (inside.is_constant(0)) return graph.zero(old.type());
    return graph.intern({Kind::Read, old.type(), 0, buffer, {offset_of(buffer, indices), inside}});
  });
  rewrite(tasks.body, rewriter);
  for (Write* write : writes_in(tasks.body)) {
    write->exists = write->exists & is_inside(write->buffer, write->indices);
    write->indices = {offset_of(write->buffer, write->indices)};
  }
}

}  // namespace

void flatten_accesses(Tree& tree) {
  for (Statement& statement : tree.body) {
    if (statement.as<Tasks>()) flatten(tree, statement);
  }
  tree.is_flat = true;
}

}  // namespace torch_ops::cpu

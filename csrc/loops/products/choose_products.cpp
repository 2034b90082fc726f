// A kernel with products also holds its plain loops, and chooses between them by its sizes.
#include <algorithm>

#include "ir/build.h"
#include "ir/print.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/lower.h"
#include "loops/products/products.h"

namespace torch_ops {
namespace {

// Our own loops are faster up to this many multiply-adds, counting at least a vector of rows.
constexpr double kMostOwnWork = 64 * 64 * 64;
constexpr double kVector = 16;
// A temporary costs about as much as this many multiply-adds for each of its elements.
constexpr double kLeastReuse = 8;
// Temporaries may always be this large, and so many times as large as all the tensors together.
constexpr double kHarmlessElements = 1 << 25;
constexpr double kMostGrowth = 16;

bool has_sum(const Program& program) {
  const Values roots = program.roots();
  const auto adds = [](const Store& store) {
    return !store.is_check() && std::any_of(store.domain.begin(), store.domain.end(),
                                            [&](Value v) { return !contains(store.indices, v); });
  };
  return std::any_of(roots.begin(), roots.end(),
                     [](Value root) { return root.node().reduce_depth > 0; }) ||
         std::any_of(program.stores.begin(), program.stores.end(), adds);
}

// The program after the lowering pass of that name.
Program lowered_until(std::string_view last, const Program& program, const Variant& variant,
                      const Target& target) {
  Program lowered = clone(program);
  for (const auto& [name, run] : lowering_passes(variant, target)) {
    run(lowered);
    order_stores(lowered);
    if (name == last) break;
  }
  return lowered;
}

Value volume(Graph& graph, const Values& extents) {
  Value points = graph.real(1);
  for (const Value extent : longest_extents(extents)) {
    points = points * apply(Prim::ToReal, {apply(Prim::Maximum, {extent, graph.integer(0)})});
  }
  return points;
}

Value is_large(const Tree& tree, const Statement& statement) {
  const Program& program = tree.program;
  Graph& graph = *program.graph;
  const Write& product = *statement.body[0].as<Write>();
  const Roles roles(statement.variables, product);
  const Value rows = volume(graph, extents_of(roles.rows));
  const Value columns = volume(graph, extents_of(roles.columns));
  const Value terms = volume(graph, extents_of(roles.terms));
  const auto repays = [&](Value operand, Value uses) {
    return graph.boolean(!program.buffers[operand.integer()].is_for_product) |
           less_equal(graph.real(kLeastReuse), uses);
  };
  const auto padded = [&](Value count) {
    return apply(Prim::Maximum, {count, graph.real(kVector)});
  };
  const Value work = padded(rows) * padded(columns) * terms;
  Value has_work = less(graph.real(kMostOwnWork), work);
  // In bfloat16 the library is faster even on small matrices, if there are many.
  if (stored_dtype(program, tree.variant, product.buffer) == TORCH_OPS_BFLOAT16) {
    const Value batch = volume(graph, extents_of(roles.batch));
    has_work = less(graph.real(kMostOwnWork), batch * work) &
               less(graph.real(kVector * kVector * kVector), work);
  }
  return has_work & less_equal(graph.real(kLeastReuse), terms) & repays(product.value[0], columns) &
         repays(product.value[1], rows);
}

}  // namespace

bool has_products(const Program& program, const Variant& variant, const Target& target) {
  if (!has_sum(program)) return false;
  const Program lowered = lowered_until("stage_products", program, variant, target);
  return std::any_of(lowered.stores.begin(), lowered.stores.end(), std::mem_fn(&Store::is_product));
}

Value products_pay(const Tree& tree) {
  const Program& program = tree.program;
  Graph& graph = *program.graph;
  Value pays = graph.boolean(false);
  for (const Statement& statement : tree.body) {
    if (statement.as<MatrixProduct>()) pays = pays | is_large(tree, statement);
  }
  Value tensors = graph.real(0);
  for (const Buffer& buffer : program.buffers) {
    if (buffer.role == Role::Temporary) continue;
    tensors = apply(Prim::Add, {tensors, volume(graph, buffer.shape)});
  }
  // What could not be cut into tiles must not be stored where the plain loops would not store it.
  const Value most =
      apply(Prim::Maximum, {graph.real(kHarmlessElements), graph.real(kMostGrowth) * tensors});
  for (const Buffer& buffer : program.buffers) {
    if (buffer.is_for_product) pays = pays & less_equal(volume(graph, buffer.shape), most);
  }
  return pays;
}

std::string describe_products(const Program& program, const Variant& variant) {
  if (!has_sum(program)) return "";
  const Program lowered = lowered_until("tile_products", program, variant, with_products(kCpu));
  // The loop of a tile is named after the axis that it is a part of.
  const auto lengths = [&](const Values& loops) {
    std::string text;
    for (const Value loop : loops) {
      const bool is_tile = loop[1].node().has_step;
      text +=
          (text.empty() ? "" : " * ") + std::string(is_tile ? "a tile of " : "") +
          describe(lowered, is_tile ? lowered.loops[scope_of(lowered, loop[1])].tiled : loop[1]);
    }
    return text;
  };
  std::string text;
  for (const Store& store : lowered.stores) {
    if (!store.is_product) continue;
    const Roles roles(store.domain, store);
    const auto name = [&](int64_t buffer) { return lowered.buffers[buffer].name; };
    text += "matrix product, when large: " + name(store.buffer) + " from " +
            name(store.value[0].integer()) + " and " + name(store.value[1].integer()) + ", [" +
            lengths(roles.rows) + "] by [" + lengths(roles.columns) + "] over [" +
            lengths(roles.terms) + "]" +
            (roles.batch.empty() ? "" : " for each [" + lengths(roles.batch) + "]") + "\n";
  }
  return text;
}

}  // namespace torch_ops

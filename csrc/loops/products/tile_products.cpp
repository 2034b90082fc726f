// The logits of a language model, the scores of attention and the patches of a convolution are far
// larger than any tensor of the call. The stores that pass them on run in a loop over tiles of
// rows, in which these temporaries hold one tile.
#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/change_loops.h"
#include "loops/lower.h"
#include "loops/products/contraction.h"
#include "loops/products/plan_tiles.h"
#include "loops/products/products.h"

namespace torch_ops {
namespace {

Value real_volume(Graph& graph, const Values& extents) {
  Value volume = graph.real(1);
  for (const Value extent : extents) {
    volume = volume * apply(Prim::ToReal, {apply(Prim::Maximum, {extent, graph.integer(1)})});
  }
  return volume;
}

// The length of equal tiles that are at most `longest`, which is a real.
Value even_length(Value extent, Value longest) {
  Graph& graph = extent.graph();
  const Value whole = real_volume(graph, {extent});
  const Value length = apply(Prim::Maximum, {apply(Prim::Floor, {longest}), graph.real(1)});
  return apply(Prim::ToInt, {apply(Prim::Ceil, {whole / apply(Prim::Ceil, {whole / length})})});
}

class Tiler {
 public:
  Tiler(Program& program, const Target& target)
      : program_(program), graph_(*program.graph), target_(target) {
    const Stager tensors(program, /*only_tensors=*/true);
    for (int64_t id = 0; id < static_cast<int64_t>(program.buffers.size()); ++id) {
      const Buffer& buffer = program.buffers[id];
      if (buffer.role == Role::Temporary && buffer.scope == kTop && !shares_memory(program, id) &&
          !tensors.fits(buffer.shape)) {
        large_.insert(id);
      }
    }
  }

  void run() {
    std::set<int64_t> tried;
    for (size_t k = 0; k < program_.stores.size(); ++k) {
      const Store store = program_.stores[k];
      if (!store.is_product || store.scope != kTop) continue;
      for (const Access& access : accesses_of(store)) {
        if (large_.count(access.buffer) == 0 || !tried.insert(access.buffer).second) continue;
        if (!tile(access, Roles(store.domain, store))) continue;
        k = SIZE_MAX;  // the stores have a new order, so the search starts again
        break;
      }
    }
  }

 private:
  // Tries the rows and then the columns. The side with more sizes is likelier to be the long one.
  bool tile(const Access& seed, const Roles& roles) {
    std::vector<const Values*> sides;
    for (const Value index : seed.indices) {
      const Values* side = &roles.of(index);
      if (side != &roles.batch && std::count(sides.begin(), sides.end(), side) == 0)
        sides.push_back(side);
    }
    const auto sizes_in = [](const Values* side) {
      return those(*side, [](Value loop) { return !fixed_extent(loop); }).size();
    };
    std::stable_sort(sides.begin(), sides.end(),
                     [&](const Values* a, const Values* b) { return sizes_in(a) > sizes_in(b); });
    for (const Values* side : sides) {
      const std::vector<size_t> axes = axes_to_cut(seed, *side);
      if (!axes.empty()) return cut(seed, *side, roles, axes), true;
    }
    return cut(seed, {}, roles, {});
  }

  // Vectors run along the last axis, so it is cut only if no other can be.
  std::vector<size_t> axes_to_cut(const Access& seed, const Values& side) const {
    std::vector<size_t> axes;
    for (size_t axis = 0; axis < seed.indices.size(); ++axis) {
      const bool is_spared = axis + 1 == seed.indices.size() && !axes.empty();
      if (contains(side, seed.indices[axis]) && !is_spared &&
          plan_tiles(program_, kTop, seed.buffer, axis, {}))
        axes.push_back(axis);
    }
    return axes;
  }

  // Cuts the batch axes of the seed and those `axes` of its rows, each in a loop within the last.
  bool cut(const Access& seed, const Values& side, const Roles& roles, std::vector<size_t> axes) {
    const std::vector<size_t> batch = axes_to_cut(seed, roles.batch);
    axes.insert(axes.begin(), batch.begin(), batch.end());
    const Values shape = program_.buffers[seed.buffer].shape;
    int64_t scope = kTop;
    int64_t held = seed.buffer;
    for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
      // What one step along this axis brings: all the axes but those that are cut by now.
      Values others, rows;
      for (size_t k = 0; k < shape.size(); ++k) {
        if (std::count(axes.begin(), axis + 1, k) != 0) continue;
        others.push_back(shape[k]);
        if (contains(side, seed.indices[k])) rows.push_back(shape[k]);
      }
      Value longest =
          graph_.real(static_cast<double>(target_.tile_elements)) / real_volume(graph_, others);
      if (contains(side, seed.indices[*axis])) {
        const Value least = graph_.real(static_cast<double>(target_.tile_rows));
        longest = apply(Prim::Maximum, {longest, least / real_volume(graph_, rows)});
      }
      const std::optional<Tiling> tiling = plan_tiles(program_, scope, held, *axis, large_);
      if (!tiling) continue;
      held = add_loop(*tiling, scope, shape[*axis], even_length(shape[*axis], longest)).at(held);
      scope = program_.buffers[held].scope;
    }
    return scope != kTop;
  }

  // Returns the buffers that hold a tile, by those that they stand for.
  std::map<int64_t, int64_t> add_loop(const Tiling& tiling, int64_t scope, Value extent,
                                      Value length) {
    const auto loop = static_cast<int64_t>(program_.loops.size());
    const Value count = apply(Prim::FloorDiv, {extent + length - graph_.integer(1), length});
    const Value step = graph_.step(loop, count);
    const Value begin = apply(Prim::Opaque, {step * length});
    const Value rows = tile_length(length, extent - begin);
    program_.loops.push_back({scope, step, step[0], count, false, false, extent, begin, rows});

    std::map<int64_t, int64_t> tiles;
    std::map<size_t, Value> loops = tiling.loops;
    for (const auto& [id, axis] : tiling.axes) {
      Buffer tile = program_.buffers[id];
      const Values cell = variables_over(graph_, tile.shape);
      tile.shape[axis] = rows;
      tile.scope = loop;
      tiles[id] = program_.add_buffer(std::move(tile));
      if (large_.count(id) != 0) large_.insert(tiles[id]);
      // For readers outside the loop. Without any, order_stores drops it.
      loops[program_.stores.size()] = cell[axis];
      program_.stores.push_back(program_.assignment(id, cell, program_.load(id, cell)));
    }
    const auto within_tile = [&](int64_t id, Values indices) {
      Value& index = indices[tiling.axes.at(id)];
      index = index - begin;
      return indices;
    };
    Rewriter rewriter(graph_, [&](Value old, const Values& indices) {
      if (old.kind() != Kind::Load || tiles.count(old.integer()) == 0) return Value();
      return program_.load(tiles.at(old.integer()), within_tile(old.integer(), indices));
    });
    for (const auto& [k, variable] : loops) {
      const Value row = graph_.variable(graph_.integer(0), rows);
      Store& store = program_.stores[k];
      store = transform(with_loops(store, variable, {row}, begin + row), std::ref(rewriter));
      if (tiling.loops.count(k) != 0 && tiles.count(store.buffer) != 0) {
        store.indices = within_tile(store.buffer, store.indices);
        store.buffer = tiles.at(store.buffer);
      }
      store.scope = loop;
      store = number_domain(store);
    }
    order_stores(program_);
    return tiles;
  }

  Program& program_;
  Graph& graph_;
  const Target& target_;
  std::set<int64_t> large_;
};

}  // namespace

void tile_products(Program& program, const Target& target) {
  if (!target.has_matrix_product()) return;
  Tiler(program, target).run();
  derive_attributes(program);  // the lengths of the tiles
}

}  // namespace torch_ops

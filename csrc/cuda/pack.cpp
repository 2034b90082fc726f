// Gives a launch a second form, in which each thread takes neighbouring points along the axis that
// lies side by side in memory. It serves the calls whose lengths are multiples of a pack's, so it
// has no remainder to deal with.
#include <algorithm>
#include <utility>

#include "cuda/jam.h"
#include "cuda/packs.h"
#include "cuda/passes.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"
#include "signature/dtype.h"

namespace torch_ops::cuda {
namespace {

constexpr int64_t kPackBytes = 16;
constexpr int64_t kWidestPack = 8;

struct Access {
  int64_t buffer;
  Values indices;
  const Write* write;  // null for a load
};

std::vector<Access> accesses_along(const Nest& nest, Value variable) {
  std::vector<Access> found;
  for (const Write* write : nest.writes()) {
    if (any_uses(write->indices, variable)) found.push_back({write->buffer, write->indices, write});
  }
  for (const Value load : loads_in(nest.leaves)) {
    if (load.uses(variable)) found.push_back({load.integer(), load.operands(), nullptr});
  }
  return found;
}

bool can_divide(const Values& points, const Nest& nest, Value variable) {
  const Values nodes = nest.nodes([=](Value node) { return node.uses(variable); });
  const std::vector<const Write*> writes = nest.writes();
  const auto picks_one_point = [=](const Write* write) {
    return write->combine == Combine::Set && !any_uses(write->indices, variable);
  };
  return !nest.is_check() && is_axis(variable) &&
         std::none_of(writes.begin(), writes.end(), picks_one_point) &&
         !bounds_use(joined(points, nest.loops()), variable) &&
         std::none_of(nodes.begin(), nodes.end(), [](Value v) { return v.kind() == Kind::Reduce; });
}

class Packer {
 public:
  Packer(const Tree& tree, int64_t width) : program_(tree.program) { packing_.width = width; }

  // Whether enough of the nest's accesses would be packs. If so, it is changed.
  bool try_to_pack(Values& points, Nest& nest, Value variable) {
    const Packing before = packing_;
    int64_t lead = 0;  // of the packs over the other accesses, which now coalesce less well
    bool is_possible = can_divide(points, nest, variable) && assume_multiple(variable[1]);
    for (const Access& access : accesses_along(nest, variable)) {
      const bool is_pack = is_possible && try_to_align(access, variable);
      lead += is_pack ? 1 : -1;
      is_possible &= is_pack || (access.write == nullptr && !reduces(nest));
    }
    if (!is_possible || lead < 0 || packing_.buffers.empty()) {
      packing_ = before;
      return false;
    }
    divide(points, nest, variable);
    return true;
  }

  const Packing& packing() const { return packing_; }

  Value condition() const {
    Graph& graph = *program_.graph;
    Value all = graph.boolean(true);
    for (const Value multiple : packing_.multiples) {
      all = all & equal(apply(Prim::FloorMod, {multiple, graph.integer(packing_.width)}),
                        graph.integer(0));
    }
    return all;
  }

 private:
  // False if it cannot be one, as with `n + 2` once `n` is.
  bool assume_multiple(Value integer) {
    Values& known = packing_.multiples;
    if (is_multiple(integer, packing_.width) || contains(known, integer)) return true;
    const auto rules_out = [&](Value other) {
      return (integer - other).is_constant() && !is_multiple(integer - other, packing_.width);
    };
    if (integer.is_constant() || std::any_of(known.begin(), known.end(), rules_out)) return false;
    known.push_back(integer);
    return true;
  }

  bool try_to_align(const Access& access, Value variable) {
    const Values& indices = access.indices;
    const Value index = is_folded_index(indices.back()) ? indices.back()[0] : indices.back();
    const int64_t step = slope(index, variable).value_or(0);
    const auto [varying, uniform, number] = IndexParts(index);
    const auto is_table = [&](const Store& store) { return store.buffer == access.buffer; };
    if (step == 0 || step < -2 || step > 2 ||
        any_uses({indices.begin(), indices.end() - 1}, variable) ||
        !is_multiple(varying - variable * program_.graph->integer(step), packing_.width) ||
        std::any_of(program_.stores.begin(), program_.stores.end(), is_table)) {
      return false;
    }
    if (const Write* write = access.write) {
      const bool is_atomic = write->mode == Write::Mode::Merge && write->combine != Combine::Set;
      const bool is_masked = write->mode != Write::Mode::First && write->guard.uses(variable);
      const bool straddles = std::abs(step) == 1 && (number + (step < 0 ? 1 : 0)) % packing_.width;
      if (is_atomic || is_masked || straddles) return false;
    }
    const Packing before = packing_;
    packing_.buffers.insert(access.buffer);
    const bool is_aligned =
        assume_multiple(program_.buffers[access.buffer].shape.back()) && assume_multiple(uniform);
    if (!is_aligned) packing_ = before;
    return is_aligned;
  }

  // A sum over the variable takes the terms of a pack as one.
  void divide(Values& points, Nest& nest, Value variable) const {
    Graph& graph = *program_.graph;
    const Value width = graph.integer(packing_.width);
    const Value pack = graph.variable(variable[0], apply(Prim::FloorDiv, {variable[1], width}));
    for (Values* loops : {&points, &nest.lanes}) {
      std::replace(loops->begin(), loops->end(), variable, pack);
    }
    const Block original = std::exchange(nest.leaves, {});
    for (int64_t lane = 0; lane < packing_.width; ++lane) {
      Block moved = original;
      substitute(moved, {{variable, pack * width + graph.integer(lane)}});
      for (size_t k = 0; k < moved.size(); ++k) {
        Write& write = *moved[k].as<Write>();
        const bool is_summed = !any_uses(original[k].as<Write>()->indices, variable);
        if (is_summed) {
          write.value = guarded_value(write);
          write.guard = graph.boolean(true);
        }
        if (is_summed && lane > 0) {
          Write& sum = *nest.leaves[k].as<Write>();
          sum.value = combine_values(sum.combine, sum.value, write.value, sum.order);
        } else {
          nest.leaves.push_back(moved[k]);
        }
      }
    }
  }

  const Program& program_;
  Packing packing_;
};

// The variable in which neighbouring threads differ; null if they all do the same.
Value fastest(const Statement& launch, const Nest& nest) {
  const Values& loops = launch.as<Tasks>()->lanes_are_adjacent ? nest.lanes : launch.variables;
  return loops.empty() ? Value() : loops.back();
}

std::optional<Statement> with_width(const Tree& tree, Statement launch, int64_t width) {
  Packer packer(tree, width);
  int64_t most_work = 0;
  edit_nests(launch, [&](std::vector<Nest>& nests) {
    for (Nest& nest : nests) {
      const Value variable = fastest(launch, nest);
      if (variable && packer.try_to_pack(launch.variables, nest, variable)) {
        most_work =
            std::max(most_work, work_of(tree.program, launch.variables, nest, packer.packing()));
      }
    }
  });
  if (most_work == 0 || most_work > kMostWork) return std::nullopt;
  launch.as<Tasks>()->packing = packer.packing();
  launch.as<Tasks>()->condition = packer.condition();
  return launch;
}

std::optional<Statement> packed(const Tree& tree, const Statement& launch) {
  const Tasks* tasks = launch.as<Tasks>();
  if (tasks == nullptr || runs_steps(launch)) return std::nullopt;
  const std::vector<Nest> nests = nests_in(launch.body);
  if (nests[0].has_fixed_order()) return std::nullopt;
  int64_t bytes = kPackBytes;
  for (const Nest& nest : nests) {
    const Value variable = fastest(launch, nest);
    for (const Access& access : variable ? accesses_along(nest, variable) : std::vector<Access>()) {
      const DType dtype = stored_dtype(tree.program, tree.variant, access.buffer);
      bytes = std::min<int64_t>(bytes, dtype_bytes(dtype));
    }
  }
  for (int64_t width = std::min(kPackBytes / bytes, kWidestPack); width > 1; width /= 2) {
    std::optional<Statement> form = with_width(tree, launch, width);
    if (!form) continue;
    if (nests.size() > 1 || !reduces(nests[0]) || tasks->lanes_are_adjacent) return form;
    // Points along another axis may share more of a sum's loads.
    const int64_t work =
        work_of(tree.program, form->variables, Nest(form->body[0]), form->as<Tasks>()->packing);
    const bool pays = static_cast<double>(work) / static_cast<double>(width) <=
                      best_jam(tree, launch).work_per_point;
    return pays ? form : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace

void pack(Tree& tree) {
  Block forms;
  for (Statement& launch : tree.body) {
    if (std::optional<Statement> form = packed(tree, launch)) {
      forms.push_back(std::move(*form));
      launch.as<Tasks>()->is_fallback = true;
    }
    forms.push_back(std::move(launch));
  }
  tree.body = std::move(forms);
}

}  // namespace torch_ops::cuda

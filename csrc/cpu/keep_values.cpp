// A softmax needs exp(x - top) for its sum and again for its result. The first nest that computes
// such a value keeps a row of it for the others.
#include <algorithm>

#include "cpu/passes.h"
#include "ir/affine.h"
#include "loops/access.h"

namespace torch_ops::cpu {
namespace {

// Each row that is kept competes for the first-level cache.
constexpr size_t kMostKeptValues = 4;

class Keeper {
 public:
  Keeper(Tree& tree, Statement& tasks, std::vector<Nest>& nests)
      : tree_(tree), program_(tree.program), tasks_(tasks), nests_(nests) {}

  void run() {
    for (size_t position = 0; position < nests_.size(); ++position) survey(position);
    for (size_t position = 0; position < nests_.size(); ++position) {
      Rewriter rewriter(*program_.graph, [&](Value old, const Values&) {
        const auto kept = loads_.find(old);
        return kept != loads_.end() && first_nest_.at(old) < position ? kept->second : Value();
      });
      Block phase = {nests_[position].phase()};
      rewrite(phase, rewriter);
      nests_[position] = Nest(phase[0]);
    }
  }

 private:
  bool is_tiled() const { return static_cast<bool>(tasks_.as<Tasks>()->tiled); }

  // Keeps what the nest shares with earlier ones, and notes what it could give to later ones.
  void survey(size_t position) {
    const Nest& nest = nests_[position];
    const Values computed = nest.nodes([this](Value node) { return !try_to_keep(node); });
    const Values loops = nest.loops();
    if (!nest.vector() || !is_axis(nest.vector()) || (loops.size() > 1 && !is_tiled())) return;
    for (const Value node : computed) {
      const Values& variables = node.free_variables();
      const bool is_bound = std::all_of(variables.begin(), variables.end(), [&](Value variable) {
        return contains(loops, variable) || contains(tasks_.variables, variable);
      });
      const bool is_innermost =
          std::all_of(loops.begin(), loops.end(), [=](Value loop) { return node.uses(loop); });
      if (node.type() == Type::Real && is_bound && is_innermost) {
        first_nest_.try_emplace(node, position);
      }
    }
  }

  bool try_to_keep(Value node) {
    if (loads_.count(node) != 0) return true;
    const auto first = first_nest_.find(node);
    if (first == first_nest_.end() || loads_.size() == kMostKeptValues) return false;
    Nest& source = nests_[first->second];
    const Value along = source.vector();
    const auto is_repeated = [&](Value v) { return v.uses(along) && loads_.count(v) == 0; };
    if (!tree_.target.is_worth_storing(cost({node}, is_repeated), Storage::Row)) return false;

    const Values indices =
        joined(joined(tasks_.variables, source.outer), joined(source.inner, source.lanes));
    Allocate memory{
        program_.add_buffer({"kept", Role::Temporary, Type::Real, extents_of(indices)})};
    program_.buffers.back().scope = tasks_.scope;
    for (size_t axis = 0; axis < tasks_.variables.size(); ++axis) memory.folded_axes.insert(axis);
    memory.is_tile = is_tiled();
    tasks_.body.insert(tasks_.body.begin(), {memory});
    source.leaves.push_back({as_write(program_.assignment(memory.buffer, indices, node))});
    loads_[node] = program_.load(memory.buffer, indices);
    return true;
  }

  const Tree& tree_;
  Program& program_;
  Statement& tasks_;
  std::vector<Nest>& nests_;
  std::unordered_map<Value, size_t> first_nest_;
  ValueMap loads_;
};

}  // namespace

void keep_values(Tree& tree) {
  edit_tasks(tree, [&tree](Statement& tasks, std::vector<Nest>& nests) {
    if (nests.size() > 1 && !runs_steps(tasks)) Keeper(tree, tasks, nests).run();
  });
}

}  // namespace torch_ops::cpu

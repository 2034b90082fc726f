// Threads that share each tile wait for each other after every phase, and pass its rows between
// their caches. Where tiles are independent, each thread can take whole ones instead.
#include <algorithm>

#include "cpu/passes.h"
#include "ir/affine.h"
#include "ir/scopes.h"

namespace torch_ops::cpu {
namespace {

// Whether the index is the first row of the tile, plus a row within it.
bool is_row_of_tile(Value index, const StepLoop& tiles) {
  const Affine sum(index);
  const auto has = [&sum](const auto& test) {
    return std::any_of(sum.terms.begin(), sum.terms.end(),
                       [&](const auto& term) { return term.second == 1 && test(term.first); });
  };
  return sum.constant == 0 && sum.terms.size() == 2 &&
         has([&](Value term) { return term == tiles.first_row; }) &&
         has([&](Value term) { return term.kind() == Kind::Variable && term[1] == tiles.rows; });
}

bool are_independent(const Tree& tree, int64_t loop) {
  const Program& program = tree.program;
  std::map<int64_t, ptrdiff_t> axes;
  for (const Statement& statement : tree.body) {
    if (!encloses(program, loop, statement.scope)) continue;
    for (const Write* write : writes_in(statement.body)) {
      if (encloses(program, loop, program.buffers[write->buffer].scope)) continue;
      const Values& indices = write->indices;
      const auto row = std::find_if(indices.begin(), indices.end(), [&](Value index) {
        return is_row_of_tile(index, program.loops[loop]);
      });
      const ptrdiff_t axis = row - indices.begin();
      if (row == indices.end() || axes.try_emplace(write->buffer, axis).first->second != axis)
        return false;
    }
    // A buffer that tasks share may be merged whole, other tiles' rows too.
    const auto* tasks = statement.as<Tasks>();
    const auto is_outside = [&axes](const Share& share) { return axes.count(share.buffer) != 0; };
    if (tasks != nullptr && std::any_of(tasks->shares.begin(), tasks->shares.end(), is_outside))
      return false;
  }
  return true;
}

}  // namespace

void spread_tiles(Tree& tree) {
  for (int64_t loop = 0; loop < static_cast<int64_t>(tree.program.loops.size()); ++loop) {
    StepLoop& tiles = tree.program.loops[loop];
    tiles.is_spread = tiles.tiled && tiles.parent == kTop && are_independent(tree, loop);
  }
}

}  // namespace torch_ops::cpu

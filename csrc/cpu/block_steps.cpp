// A field that is larger than the cache would come from memory at every step. If a row needs only
// nearby rows of the steps before, it can go through several steps while those are still at hand.
// detail/loops/skewed.h runs the rows in such an order.
#include <algorithm>

#include "cpu/passes.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"

namespace torch_ops::cpu {
namespace {

constexpr int64_t kLongestReach = 16;

struct Access {
  const Statement* tasks;
  int64_t buffer;
  Values indices;
};

// How far the accesses to what the loop writes are from the tasks' variable at `position`, which
// must run along one axis of each.
std::optional<int64_t> reach_along(const Program& program, const std::vector<Access>& accesses,
                                   const std::map<int64_t, Access>& writes, size_t position) {
  int64_t reach = 0;
  for (const auto& [tasks, buffer, indices] : accesses) {
    const auto write = writes.find(memory_of(program, buffer));
    if (write == writes.end()) continue;
    const Values& written = write->second.indices;
    const auto axis =
        std::find(written.begin(), written.end(), write->second.tasks->variables[position]) -
        written.begin();
    const Value row = tasks->variables[position];
    if (axis == static_cast<ptrdiff_t>(written.size()) ||
        program.buffers[buffer].shape[axis] != row[1])
      return std::nullopt;
    const Value index = indices[axis];
    const Value shift = (is_folded_index(index) && index[1] == row[1] ? index[0] : index) - row;
    if (!shift.is_constant() || shift.integer() < -kLongestReach || shift.integer() > kLongestReach)
      return std::nullopt;
    reach = std::max(reach, std::abs(shift.integer()));
  }
  return reach;
}

void block(const Program& program, const std::vector<Statement*>& body) {
  std::vector<Access> accesses;
  std::map<int64_t, Access> writes;
  size_t rank = SIZE_MAX;
  for (const Statement* statement : body) {
    const auto* tasks = statement->as<Tasks>();
    if (tasks == nullptr || runs_steps(*statement) || !tasks->shares.empty() ||
        !scratch_of(*statement).empty())
      return;
    rank = std::min(rank, statement->variables.size());
    for (const Write* write : writes_in(statement->body)) {
      accesses.push_back({statement, write->buffer, write->indices});
      writes.try_emplace(memory_of(program, write->buffer), accesses.back());
    }
    for (const Value load : loads_in(statement->body))
      accesses.push_back({statement, load.integer(), load.operands()});
  }
  // The variables before the rows are channels, which reach no neighbour.
  for (size_t position = 0; position < rank; ++position) {
    const Value extent = body[0]->variables[position][1];
    const auto agrees = [=](const Statement* tasks) {
      return tasks->variables[position][1] == extent;
    };
    const std::optional<int64_t> reach = reach_along(program, accesses, writes, position);
    if (!reach || !std::all_of(body.begin(), body.end(), agrees)) return;
    if (*reach == 0) continue;

    Skew skew{position, *reach, {}};
    std::set<int64_t> counted;
    for (const Access& access : accesses) {
      const Values& shape = program.buffers[access.buffer].shape;
      const auto rows = std::find(shape.begin(), shape.end(), extent);
      if (rows != shape.end() && counted.insert(access.buffer).second)
        skew.row_elements.push_back({1, {rows + 1, shape.end()}});
    }
    for (Statement* statement : body) statement->as<Tasks>()->skew = skew;
    return;
  }
}

}  // namespace

void block_steps(Tree& tree) {
  const Program& program = tree.program;
  for (int64_t loop = 0; loop < static_cast<int64_t>(program.loops.size()); ++loop) {
    std::vector<Statement*> body;
    for (Statement& statement : tree.body) {
      if (encloses(program, loop, statement.scope)) body.push_back(&statement);
    }
    const auto is_own = [loop](const Statement* statement) { return statement->scope == loop; };
    if (!body.empty() && std::all_of(body.begin(), body.end(), is_own)) block(program, body);
  }
}

}  // namespace torch_ops::cpu

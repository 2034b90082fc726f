#include <algorithm>
#include <map>

#include "loops/access.h"
#include "loops/nest.h"
#include "loops/passes.h"

namespace torch_ops {
namespace {

struct Writer {
  Write* write;
  const Statement* phase;
  bool writes_plane_once;
};

// Each task, and each step of a loop that is not summed in registers, must have its own elements.
bool writes_plane_once(const Program& program, const Statement& tasks, const Values& loops,
                       const Write& write) {
  const auto is_indexed = [&write](Value loop) { return !loop || any_uses(write.indices, loop); };
  return fills_plane(program, write) && sums_in_registers(write, loops) &&
         std::all_of(tasks.variables.begin(), tasks.variables.end(), is_indexed) &&
         is_indexed(tasks.as<Tasks>()->tiled);
}

// The writes that together reach every element before any other does; none if there are no such.
std::vector<Write*> covering(const Buffer& buffer, const std::vector<Writer>& writers) {
  const Plane first = plane_of(writers[0].write->indices);
  std::map<Plane, const Statement*> planes;
  std::vector<Write*> found;
  for (const Writer& writer : writers) {
    const Plane plane = plane_of(writer.write->indices);
    if (!writer.writes_plane_once || !have_same_axes(plane, first)) break;
    const auto [entry, is_new] = planes.try_emplace(plane, writer.phase);
    if (is_new) found.push_back(writer.write);
  }
  // The writes of one phase take turns, so another there could come before a first one.
  const bool is_alone = std::all_of(writers.begin(), writers.end(), [&](const Writer& writer) {
    return std::count(found.begin(), found.end(), writer.write) != 0 ||
           std::none_of(planes.begin(), planes.end(),
                        [&](const auto& entry) { return entry.second == writer.phase; });
  });
  const bool covers = plane_count(buffer, first) == static_cast<int64_t>(found.size());
  return covers && is_alone ? found : std::vector<Write*>();
}

// Puts each of `fills` before the first statement that writes its buffer, in the block that owns
// it.
void insert_fills(Block& block, std::map<int64_t, Combine>& fills, const std::set<int64_t>* own) {
  Block filled;
  for (Statement& statement : block) {
    if (statement.as<Tasks>()) {
      const std::set<int64_t> scratch = scratch_of(statement);
      insert_fills(statement.body, fills, &scratch);
    }
    for (const Write* write : writes_in(statement.body)) {
      if (own != nullptr && own->count(write->buffer) == 0) continue;
      if (auto fill = fills.extract(write->buffer))
        filled.push_back({Fill{fill.key(), fill.mapped()}});
    }
    filled.push_back(std::move(statement));
  }
  block = std::move(filled);
}

}  // namespace

void initialize(Tree& tree) {
  const Program& program = tree.program;
  std::map<int64_t, std::vector<Writer>> writers;
  for (Statement& tasks : tree.body) {
    for (Statement& phase : tasks.body) {
      if (!phase.as<Phase>()) continue;
      const Values loops = Nest(phase).loops();
      for (Write* write : writes_in(phase.body)) {
        writers[write->buffer].push_back(
            {write, &phase, writes_plane_once(program, tasks, loops, *write)});
      }
    }
  }
  std::map<int64_t, Combine> fills;
  for (const auto& [buffer, own] : writers) {
    const std::vector<Write*> first = covering(program.buffers[buffer], own);
    for (Write* write : first) write->mode = Write::Mode::First;
    if (first.empty()) fills[buffer] = own[0].write->combine;
  }
  insert_fills(tree.body, fills, nullptr);

  const auto tables = stores_by_buffer(program);
  for (auto buffer = static_cast<int64_t>(tables.size()); buffer-- > 0;) {
    if (program.buffers[buffer].role != Role::Input && tables[buffer].empty() &&
        writers.count(buffer) == 0) {
      tree.body.insert(tree.body.begin(), {Fill{buffer, Combine::Add}});
    }
  }
  tree.starts_filled = false;
}

}  // namespace torch_ops

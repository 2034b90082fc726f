#include <algorithm>
#include <map>

#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/nest.h"
#include "loops/passes.h"

namespace torch_ops {
namespace {

struct Writer {
  Write* write;
  const Statement* tasks;
  const Statement* phase;
  bool writes_plane_once;
};

// Each task, and each step of a loop that is not summed in registers, must have its own elements.
bool writes_plane_once(const Tree& tree, const Statement& tasks, const Statement& phase,
                       const Write& write) {
  const Values loops = Nest(phase).loops();
  if (indexed_depth(write, loops) < loops.size() && !gets_total(tree, tasks, phase, write))
    return false;
  const auto is_indexed = [&write](Value loop) { return !loop || any_uses(write.indices, loop); };
  return fills_plane(tree.program, write) && sums_in_registers(write, loops) &&
         std::all_of(tasks.variables.begin(), tasks.variables.end(), is_indexed) &&
         is_indexed(tasks.as<Tasks>()->tiled);
}

// Tasks that run steps never wait for each other, so one could add to another's element before that
// has started it.
bool reaches_other_tasks(const Writer& start, const Writer& other) {
  const auto* tasks = start.tasks->as<Tasks>();
  if (tasks == nullptr || other.tasks != start.tasks || !runs_steps(*start.tasks)) return false;
  const Values& own = start.write->indices;
  return !std::equal(own.begin(), own.end(), other.write->indices.begin(), [&](Value a, Value b) {
    return a == b || (a != tasks->tiled && !contains(start.tasks->variables, a));
  });
}

// The writes that together reach every element before any other does; none if there are no such.
std::vector<Write*> covering(const Program& program, const Buffer& buffer,
                             const std::vector<Writer>& writers) {
  const Plane first = plane_of(writers[0].write->indices);
  std::map<Plane, const Statement*> planes;
  std::vector<Write*> found;
  for (const Writer& writer : writers) {
    const Plane plane = plane_of(writer.write->indices);
    if (!writer.writes_plane_once || !have_same_axes(plane, first)) break;
    const auto [entry, is_new] = planes.try_emplace(plane, writer.phase);
    if (!is_new) continue;
    const auto is_rival = [&](const Writer& other) { return reaches_other_tasks(writer, other); };
    if (std::any_of(writers.begin(), writers.end(), is_rival)) return {};
    found.push_back(writer.write);
  }
  // The writes of one phase take turns, so another there could come before a first one.
  const bool is_alone = std::all_of(writers.begin(), writers.end(), [&](const Writer& writer) {
    return std::count(found.begin(), found.end(), writer.write) != 0 ||
           std::none_of(planes.begin(), planes.end(),
                        [&](const auto& entry) { return entry.second == writer.phase; });
  });
  const bool covers = plane_count(buffer, first) == static_cast<int64_t>(found.size());
  // In a loop of steps, a write to another step's elements could come first as well.
  const auto keeps_in_step = [&](const Writer& writer) {
    return std::all_of(found.begin(), found.end(), [&](const Write* start) {
      if (start->scope == buffer.scope) return true;
      const int64_t loop = loops_between(program, buffer.scope, start->scope).back();
      if (!encloses(program, loop, writer.write->scope)) return true;
      return std::equal(start->indices.begin(), start->indices.end(), writer.write->indices.begin(),
                        [](Value a, Value b) { return a.kind() != Kind::Step || a == b; });
    });
  };
  return covers && is_alone && std::all_of(writers.begin(), writers.end(), keeps_in_step)
             ? found
             : std::vector<Write*>();
}

// A task that runs steps fills only its own channels of the buffer.
Statement fill_of_channels(const Tree& tree, const Statement& tasks, const Write& write) {
  const Program& program = tree.program;
  const Buffer& buffer = program.buffers[write.buffer];
  Values cell;
  Nest nest;
  for (const Value index : write.indices) {
    const bool is_channel = !contains(cell, index) &&
                            (contains(tasks.variables, index) || index == tasks.as<Tasks>()->tiled);
    cell.push_back(
        is_channel ? index
                   : program.graph->variable(program.graph->integer(0), buffer.shape[cell.size()]));
    if (!contains(tasks.variables, cell.back())) nest.outer.push_back(cell.back());
  }
  if (!tree.target.is_gpu && !nest.outer.empty()) {
    nest.lanes = {nest.outer.back()};
    nest.outer.pop_back();
  }
  const Value start = identity(*program.graph, write.combine, buffer.type);
  Write fill = as_write(program.assignment(write.buffer, cell, start));
  fill.mode = Write::Mode::Update;
  nest.leaves = {{fill}};
  nest.scope = buffer.scope;
  return nest.phase();
}

// Puts each of `fills` before the first statement or loop that writes its buffer, in the block that
// owns it: the tree's, or that of `tasks`.
void insert_fills(const Tree& tree, Block& block, std::set<int64_t>& fills,
                  const Statement* tasks) {
  const Program& program = tree.program;
  const bool has_steps = tasks != nullptr && runs_steps(*tasks);
  const std::set<int64_t> scratch = tasks != nullptr ? scratch_of(*tasks) : std::set<int64_t>();
  const Statement frame =
      tasks != nullptr ? Statement{tasks->what, tasks->variables, {}, tasks->scope} : Statement();
  Block filled;
  for (Statement& statement : block) {
    if (statement.as<Tasks>()) insert_fills(tree, statement.body, fills, &statement);
    for (const Write* write : writes_in(statement.body)) {
      const int64_t scope = program.buffers[write->buffer].scope;
      const bool is_own = tasks == nullptr || scratch.count(write->buffer) != 0 ||
                          !encloses(program, scope, frame.scope);
      if (!is_own || fills.erase(write->buffer) == 0) continue;
      auto place = filled.end();
      if (statement.scope != scope && scratch.empty()) {
        const int64_t loop = loops_between(program, scope, statement.scope).back();
        while (place != filled.begin() && encloses(program, loop, std::prev(place)->scope)) --place;
      }
      filled.insert(place, has_steps
                               ? fill_of_channels(tree, frame, *write)
                               : Statement{Fill{write->buffer, write->combine}, {}, {}, scope});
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
    if (tasks.as<MatrixProduct>()) {
      Write* product = tasks.body[0].as<Write>();
      writers[product->buffer].push_back(
          {product, &tasks, &tasks,
           product->guard.is_constant(1) && fills_plane(program, *product)});
    }
    for (Statement& phase : tasks.body) {
      if (!phase.as<Phase>()) continue;
      for (Write* write : writes_in(phase.body)) {
        writers[write->buffer].push_back(
            {write, &tasks, &phase, writes_plane_once(tree, tasks, phase, *write)});
      }
    }
  }
  std::set<int64_t> fills;
  for (const auto& [buffer, own] : writers) {
    const std::vector<Write*> first = covering(program, program.buffers[buffer], own);
    for (Write* write : first) write->mode = Write::Mode::First;
    if (first.empty()) fills.insert(buffer);
  }
  insert_fills(tree, tree.body, fills, nullptr);

  const auto tables = stores_by_buffer(program);
  for (auto buffer = static_cast<int64_t>(tables.size()); buffer-- > 0;) {
    if (program.buffers[buffer].role != Role::Input && tables[buffer].empty() &&
        writers.count(buffer) == 0 && !program.buffers[buffer].is_view() &&
        !program.buffers[buffer].slots) {
      tree.body.insert(tree.body.begin(), {Fill{buffer, Combine::Add}});
    }
  }
  tree.starts_filled = false;
}

}  // namespace torch_ops

#include "cpu/region_writer.h"

#include <algorithm>
#include <cmath>

#include "cpu/nest_writer.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"
#include "loops/long_sums.h"

namespace torch_ops {
namespace {

// The trip count assumed of a loop whose bounds vary, and of a vector loop's edges.
constexpr const char* kUnknownExtent = "16";
constexpr int64_t kStoreCost = 2;
constexpr int64_t kScatterCost = 24;
constexpr int64_t kMostElementsOnStack = 64;

// A value of sizes and attributes only, as one expression. These nest no deeper than shapes do.
std::string spell_extent(Value value, const Identifiers& identifiers) {
  if (value.is_constant()) return literal(value);
  if (value.operands().empty()) return identifiers.arguments.at(value);
  std::vector<std::string> operands;
  for (const Value operand : value.operands()) {
    const std::string text = spell_extent(operand, identifiers);
    operands.push_back(operand.operands().empty() ? text : "(" + text + ")");
  }
  return value.kind() == Kind::Affine ? spell_sum(value, operands)
                                      : spell(value.prim(), value.type(), operands);
}

// Whether different values of `variable` never reach the same element through these stores.
bool owns(Value variable, const std::vector<const Store*>& stores) {
  for (size_t axis = 0; axis < stores[0]->indices.size(); ++axis) {
    const Affine first(stores[0]->indices[axis]);
    if (first.terms.size() != 1 || first.terms.begin()->first != variable) continue;
    const double step = std::abs(static_cast<double>(first.terms.begin()->second));
    double lowest = INFINITY;
    double highest = -lowest;
    for (const Store* store : stores) {
      const Affine index(store->indices[axis]);
      lowest = std::min(lowest, static_cast<double>(index.constant));
      highest = index.terms == first.terms ? std::max(highest, static_cast<double>(index.constant))
                                           : INFINITY;
    }
    if (highest - lowest < step && step < INT32_MAX) return true;
  }
  return false;
}

class RegionWriter {
 public:
  RegionWriter(const Plan& plan, const Region& region, Identifiers& identifiers)
      : program_(plan.program),
        region_(region),
        identifiers_(identifiers),
        task_loops_(region.rows),
        has_long_blocks_(!region.is_tiled()) {
    if (region.is_split) task_loops_.push_back(region.nests[0].vector);
    for (const Nest& nest : region.nests) {
      const bool is_at_edges = is_only_at_edges(region, nest);
      work_.push_back(work_of(nest, is_at_edges));
      for (const Store& store : nest.stores) {
        if (store.is_check()) continue;
        Target& target = targets_[store.buffer];
        target.stores.push_back(&store);
        target.is_owned &=
            store.combine == Combine::Set || nest.overwrites.count(store.buffer) != 0;
        target.is_chosen |= std::any_of(store.indices.begin(), store.indices.end(),
                                        [](Value index) { return index.node().has_load; });
        if (is_at_edges && !folds_often(store)) continue;
        target.updates.push_back(point_count(writing_loops(store, nest.loops())));
        // Unless it is counted, a sum in memory only moves to its float64 total between tasks.
        has_long_blocks_ &= is_spread_along_vector(nest, store);
      }
    }
  }

  std::string write() {
    for (const Nest& nest : region_.nests) {
      for (const int64_t buffer : nest.clears) {
        if (!is_scratch(buffer))
          before_ += write_clear(program_, buffer, combine_of(buffer), identifiers_);
      }
    }
    write_tasks();
    for (const auto& [buffer, target] : targets_) {
      if (!is_scratch(buffer)) share_if_needed(buffer, target);
    }
    for (const int64_t buffer : region_.scratch) write_scratch(buffer);
    const std::string rank = std::to_string(region_.rows.size() + 1);
    return "{\n" + before_ + prepare_ +
           "const bool succeeded = tasks.run([=, &tasks]([[maybe_unused]] int64_t chunk, int64_t "
           "task, int64_t end) __attribute__((always_inline)) {\n" +
           chunk_start_ + "for (Position<" + rank +
           "> position(tasks, task); task < end; ++task, position.advance()) {\n" + write_task() +
           task_end_ + "}\n});\nif (!succeeded) return;\n" + after_ + "}\n";
  }

 private:
  struct Target {
    std::vector<const Store*> stores;
    std::vector<std::string> updates = {"0"};  // to be summed
    bool is_owned = true;
    bool is_chosen = false;  // data choose the element
  };

  bool is_scratch(int64_t buffer) const { return region_.scratch.count(buffer) != 0; }
  Combine combine_of(int64_t buffer) const { return targets_.at(buffer).stores[0]->combine; }

  // Whether each step of the vector loop writes other elements, or none until the loop ends.
  static bool is_spread_along_vector(const Nest& nest, const Store& store) {
    if (!nest.vector || indexed_depth(store, nest.loops()) <= nest.outer.size()) return true;
    return std::any_of(store.indices.begin(), store.indices.end(),
                       [&nest](Value index) { return slope(index, nest.vector).value_or(0) != 0; });
  }

  static bool folds_often(const Store& store) {
    return std::any_of(store.indices.begin(), store.indices.end(), [](Value index) {
      return is_folded_index(index) && !folds_only_at_edges(index);
    });
  }

  std::string point_count(Values loops) const {
    loops.insert(loops.begin(), region_.rows.begin(), region_.rows.end());
    return spell_point_count(program_, loops,
                             [this](Value extent) { return spell_extent(extent, identifiers_); });
  }

  // The number of points of the rows and `loops`; null stands for the edges of a loop.
  std::string volume(const Values& loops) const {
    std::vector<std::string> extents;
    for (const Values* group : {&region_.rows, &loops}) {
      for (const Value loop : *group) {
        const bool is_known =
            loop && loop.free_variables().size() == 1 &&
            std::none_of(loop.operands().begin(), loop.operands().end(), [](Value bound) {
              return bound.node().has_load || bound.node().reduce_depth > 0;
            });
        extents.emplace_back(is_known ? spell_extent(loop[1] - loop[0], identifiers_)
                                      : kUnknownExtent);
      }
    }
    return "volume(" + join(extents) + ")";
  }

  std::string work_of(const Nest& nest, bool is_at_edges) const {
    Values loops = nest.loops();
    if (is_at_edges) std::replace(loops.begin(), loops.end(), nest.vector, Value());
    int64_t instructions = cost(body_of(nest.stores));
    for (const Store& store : nest.stores) {
      instructions += is_spread_along_vector(nest, store) ? kStoreCost : kScatterCost;
    }
    return std::to_string(instructions) + " * " + volume(loops);
  }

  void write_tasks() {
    std::vector<std::string> extents;
    for (const Value row : region_.rows) extents.push_back(spell_extent(row[1], identifiers_));
    extents.emplace_back("1");
    const std::string length =
        region_.is_split ? spell_extent(task_loops_.back()[1], identifiers_) : "1";
    before_ += "int64_t extents[] = {" + join(extents) + "};\nTasks tasks{call, extents, " +
               std::to_string(extents.size()) + ", " + join(work_, " + ") + "};\ntasks.plan(" +
               length + ", " + (has_long_blocks_ ? "INT64_MAX" : std::to_string(kTileWidth)) +
               ");\n";
    if (region_.is_split) {
      chunk_start_ += "const int64_t block = tasks.block;\n";
      block_ = "const int64_t block_begin = position.at[" + std::to_string(region_.rows.size()) +
               "] * block;\nconst int64_t block_end = minimum(block_begin + block, " + length +
               ");\n";
    }
  }

  void share_if_needed(int64_t buffer, const Target& target) {
    const auto first_shared =
        std::find_if_not(task_loops_.begin(), task_loops_.end(),
                         [&](Value loop) { return owns(loop, target.stores); });
    const bool is_counted = region_.long_sums.count(buffer) != 0;
    if (!is_counted && (target.is_owned || first_shared == task_loops_.end())) return;
    const Combine combine = combine_of(buffer);
    const Type type = program_.buffers[buffer].type;
    const std::string& data = identifiers_.buffers[buffer];
    const std::string shared = data + "shared";
    const std::string merge =
        combine == Combine::Add ? "kAdd" : (combine == Combine::Max ? "kMax" : "kMin");
    before_ +=
        "Shared<" + type_name(type) + ", Merge::" + merge + "> " + shared + "(" +
        join({"tasks", data, element_count(program_.buffers[buffer], identifiers_),
              std::to_string(first_shared - task_loops_.begin()), join(target.updates, " + "),
              is_counted ? "Counting::kTerms" : "Counting::kTasks",
              target.is_chosen ? "true" : "false"}) +
        ");\n";
    prepare_ += "if (!" + shared + ".prepare(" + literal(identity(*program_.graph, combine, type)) +
                ")) return;\n";
    chunk_start_ += "auto* const " + data + " = " + shared + ".target(chunk);\nint64_t " + data +
                    "counter = 0;\n";
    if (!is_counted) task_end_ += shared + ".count(chunk, " + data + "counter, 1);\n";
    after_ += shared + ".merge();\n";
  }

  // The memory that a task has for a scratch buffer, under the name of its first element.
  Buffer memory_of(int64_t buffer) const {
    return {identifiers_.buffers[buffer] + (region_.is_tiled() ? "tile" : ""), Role::Temporary,
            program_.buffers[buffer].type, region_.stored_shape(program_, buffer)};
  }

  void write_scratch(int64_t buffer) {
    const Buffer scratch = memory_of(buffer);
    const std::string& data = scratch.name;
    if (region_.is_tiled()) {
      block_ += "auto* const " + identifiers_.buffers[buffer] + " = address(" + data +
                ", -block_begin);\n";
    }
    const std::string type = type_name(scratch.type);
    const std::optional<int64_t> count = plane_count(scratch, Plane(scratch.shape.size(), 0));
    if (count && *count > 0 && *count <= kMostElementsOnStack) {
      chunk_start_ += type + " " + data + "[" + std::to_string(*count) + "];\n";
      return;
    }
    prepare_ += "const int64_t " + data + "stride = padded(" +
                element_count(scratch, identifiers_) + ");\nauto* const " + data +
                "rows = allocate<" + type + ">(call, element_count(tasks.chunks, " + data +
                "stride));\nif (" + data + "rows == nullptr) return;\n";
    chunk_start_ += "auto* const " + data + " = " + data + "rows + chunk * " + data + "stride;\n";
  }

  std::string write_task() {
    std::string code;
    std::vector<std::string> row_names;
    for (size_t k = 0; k < region_.rows.size(); ++k) {
      row_names.push_back(identifiers_.names.numbered("row"));
      code += "[[maybe_unused]] const int64_t " + row_names.back() + " = position.at[" +
              std::to_string(k) + "];\n";
    }
    code += block_;
    for (const Nest& nest : region_.nests) {
      for (const int64_t buffer : nest.clears) {
        if (!is_scratch(buffer)) continue;
        const Buffer scratch = memory_of(buffer);
        code += "fill(" +
                join({scratch.name, element_count(scratch, identifiers_),
                      literal(identity(*program_.graph, combine_of(buffer), scratch.type))}) +
                ");\n";
      }
      code += "{\n" + write_nest(program_, region_, nest, row_names, identifiers_) + "}\n";
    }
    return code;
  }

  const Program& program_;
  const Region& region_;
  Identifiers& identifiers_;
  Values task_loops_;
  std::map<int64_t, Target> targets_;
  std::vector<std::string> work_;
  bool has_long_blocks_;
  // The code around the nests, from the outside in and out again.
  std::string before_, prepare_, chunk_start_, block_, task_end_, after_;
};

}  // namespace

std::string write_region(const Plan& plan, const Region& region, Identifiers& identifiers) {
  return RegionWriter(plan, region, identifiers).write();
}

std::string element_count(const Buffer& buffer, const Identifiers& identifiers) {
  std::vector<std::string> extents;
  for (const Value extent : buffer.shape) extents.push_back(spell_extent(extent, identifiers));
  return "element_count(" + join(extents) + ")";
}

std::string write_clear(const Program& program, int64_t buffer, Combine combine,
                        const Identifiers& identifiers) {
  const std::string& data = identifiers.buffers[buffer];
  const std::string count = element_count(program.buffers[buffer], identifiers);
  if (combine == Combine::Max || combine == Combine::Min) {
    const Value start = identity(*program.graph, combine, program.buffers[buffer].type);
    return "fill(" + join({data, count, literal(start)}) + ");\n";
  }
  return "clear(call, " + data + ", " + count + " * sizeof *" + data + ");\n";
}

}  // namespace torch_ops

#include "cuda/launch_writer.h"

#include <algorithm>

#include "cuda/passes.h"
#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"

namespace torch_ops::cuda {
namespace {

// More than these would not stay in registers.
constexpr size_t kMostEarlyLoads = kGpu.registers / 4;

void bind_all(const Values& variables, const std::string& name, const std::string& point,
              FunctionWriter& code) {
  if (!variables.empty()) code.line("const auto " + name + " = " + point + ";");
  for (size_t axis = 0; axis < variables.size(); ++axis) {
    code.bind(variables[axis], name + ".along[" + std::to_string(axis) + "]");
  }
}

class PhaseWriter {
 public:
  // `terms` names the phase's term box, if a team runs it.
  PhaseWriter(const Statement& launch, FunctionWriter& code, std::string terms)
      : tasks_(*launch.as<Tasks>()), code_(code), terms_(std::move(terms)) {}

  void write_phase(const Statement& phase) {
    const bool takes_one_lane = !terms_.empty() && lanes_of(phase).empty();
    takes_one_lane ? write_lanes({}, phase.body, {}) : write_block(phase.body, {});
  }

  // `totals` are those of the Sums around the block, in the order of its terms.
  void write_block(const Block& block, const Totals& totals) {
    if (block[0].body.empty()) load_early(block);
    const PackedWrites packs = packed_writes(code_.glossary().program, tasks_.packing, block);
    auto total = totals.begin();
    for (const Statement& statement : block) {
      const Block& body = statement.body;
      std::visit(Overloaded{
                     [&](const Write& write) {
                       const auto pack = packs.find(&write);
                       if (pack == packs.end()) return store(write, stored_value(write));
                       const std::vector<const Write*>& lanes = pack->second;
                       if (&write == *std::max_element(lanes.begin(), lanes.end()))
                         store_pack(lanes);
                     },
                     [&](const Check& check) { raise(check); },
                     [&](const Accumulate& term) {
                       guarded_line(term.guard, total++->name + ".add(" + code_(term.value) + ");");
                     },
                     [&](const If& branch) {
                       code_.only_if(code_(branch.condition), [&] { write_block(body, totals); });
                     },
                     [&](const Loop&) { write_loop(statement.variables, body, totals); },
                     [&](const Lanes&) { write_lanes(statement.variables, body, totals); },
                     [&](const Sums& sums) { write_sums(sums, body); },
                     [](const auto&) { throw std::logic_error("a CUDA phase cannot hold that"); },
                 },
                 statement.what);
    }
  }

 private:
  void write_loop(const Values& variables, const Block& body, const Totals& totals) {
    code_.loop(variables, totals, [&](const Totals& own) { write_block(body, own); });
  }

  void write_lanes(const Values& variables, const Block& body, const Totals& totals) {
    if (terms_.empty()) return write_loop(variables, body, totals);
    const bool is_box = variables.empty() || has_uniform_bounds(variables[0]);
    const std::string count = is_box ? "Index(" + terms_ + ".count)" : code_.steps(variables[0]);
    const std::string type = is_box ? "Index" : code_.type_of(variables[0]);
    code_.block(
        "tile.for_each_term(" + count + ", [&]([[maybe_unused]] " + type + " n) {",
        [&] {
          is_box ? bind_all(variables, "term", "point_of(" + terms_ + ", n)", code_)
                 : code_.bind(variables[0], "n");
          write_block(body, totals);
        },
        with_totals("}", totals) + ");");
  }

  void write_sums(const Sums& sums, const Block& body) {
    Totals totals;
    for (const Total& total : sums.totals) totals.push_back({total.combine, total.type, {}});
    totals = code_.declare(totals);
    write_block(body, totals);
    const auto store_all = [&] {
      for (size_t k = 0; k < totals.size(); ++k) {
        store(sums.totals[k].destination, totals[k].name + ".value()");
      }
    };
    terms_.empty() ? store_all()
                   : code_.only_if("tile.merge(" + with_totals("", totals) + ")", store_all);
  }

  // Divisions and far boundaries branch, and ptxas moves no load up past a branch. So that a thread
  // waits for all its loads at once, they come after their indices and before the rest.
  void load_early(const Block& leaves) {
    const Values loads =
        those(loads_in(leaves), [this](Value load) { return code_.can_name(load); });
    if (loads.size() > kMostEarlyLoads) return;
    for (const bool is_gather : {false, true}) {
      const Values wave = those(loads, [=](Value load) {
        return is_gather == std::any_of(load.operands().begin(), load.operands().end(),
                                        [](Value index) { return index.node().has_load; });
      });
      for (const Value load : wave) code_.prepare(load);
      code_(wave);
    }
  }

  void raise(const Check& check) {
    std::vector<std::string> arguments = code_(check.reported);
    const Fault& fault = code_.glossary().program.faults[check.fault];
    arguments.insert(arguments.begin(), {"kOperator", spell_string(printf_format(fault))});
    guarded_line(check.failed, "assert_fault(" + join(arguments) + ");");
  }

  std::string stored_value(const Write& write) {
    return code_.as(type_name(write.value.type()), write.value);
  }

  Value takes_place(const Write& write) const {
    return write.guard & write.exists & code_.is_inside(write.buffer, write.indices);
  }

  void store_pack(const std::vector<const Write*>& lanes) {
    const Write& first = *lanes[0];
    std::vector<std::string> values;
    for (const Write* write : lanes) values.push_back(stored_value(*write));
    const std::string type = type_name(first.value.type());
    const std::string function = first.combine == Combine::Set
                                     ? "store_pack<" + type
                                     : "update_pack<" + join({combiner_name(first.combine), type});
    guarded_line(takes_place(first), function + ">(" + code_.address(first.buffer, first.indices) +
                                         ", {" + join(values) + "});");
  }

  void store(const Write& write, const std::string& value) {
    const bool is_atomic = write.mode == Write::Mode::Merge;
    std::string function = "store";
    if (write.combine != Combine::Set) {
      const std::string combiner = combiner_name(write.combine);
      function = is_atomic ? combiner + "::atomic" : "update<" + combiner + ">";
    }
    const std::string address = code_.address(write.buffer, write.indices);
    const bool is_wide = code_.glossary().program.buffers[write.buffer].is_wide;
    std::string call =
        function + "(" + address + ", " + (is_wide ? "double(" + value + ")" : value) + ")";
    if (is_atomic && share_of(tasks_, write.buffer) != nullptr) {
      const std::string& data = code_.glossary().buffers[write.buffer];
      call = wide_name(data) + " == nullptr ? " + call + " : " + function + "(" + wide_name(data) +
             " + (" + address + " - " + data + "), double(" + value + "))";
    }
    guarded_line(takes_place(write), call + ";");
  }

  void guarded_line(Value guard, const std::string& statement) {
    std::vector<std::string> conditions;
    if (tasks_.longest_row > 0) conditions.emplace_back("is_in_row");
    if (!guard.is_constant(1)) conditions.push_back(code_(guard));
    code_.line(conditions.empty() ? statement
                                  : "if (" + join(conditions, " && ") + ") " + statement);
  }

  const Tasks& tasks_;
  FunctionWriter& code_;
  const std::string terms_;
};

void write_for_thread(const Statement& launch, FunctionWriter& code) {
  bind_all(launch.variables, "point", "point_of(points, n)", code);
  const auto write = [&](const Statement& phase) {
    PhaseWriter(launch, code, "").write_phase(phase);
  };
  if (!runs_steps(launch)) return write(launch.body[0]);
  follow_scopes(
      code.glossary().program, launch.scope, launch.body.begin(), launch.body.end(),
      [&](const Statement& phase) { code.apart("{", [&] { write(phase); }); },
      [&](int64_t loop, const auto& body) { code.for_each_step(loop, launch.body, body); });
}

void write_for_row(const Statement& launch, FunctionWriter& code) {
  const Statement& lanes = launch.body[0].body[0];
  bind_all(launch.variables, "point", "point_of(points, Index(blockIdx.x))", code);
  const std::string last = code.as("Index", lanes.variables[0][1]) + " - 1";
  code.line("const bool is_in_row = Index(threadIdx.x) <= " + last + ";");
  code.bind(lanes.variables[0], "minimum(Index(threadIdx.x), " + last + ")");
  PhaseWriter(launch, code, "").write_block(lanes.body, {});
}

}  // namespace

Values lanes_of(const Statement& phase) {
  Values lanes;
  walk(phase.body, [&lanes](const Statement& statement) {
    if (statement.as<Lanes>()) lanes = statement.variables;
  });
  return lanes;
}

bool has_term_box(const Statement& phase) {
  const Values lanes = lanes_of(phase);
  return lanes.empty() || has_uniform_bounds(lanes[0]);
}

void write_launch(const Statement& launch, FunctionWriter& code) {
  if (launch.as<Tasks>()->longest_row > 0) return write_for_row(launch, code);
  if (!uses_tiles(launch)) {
    code.block(
        "for_each_point(Index(points.count), [&]([[maybe_unused]] Index n) {",
        [&] { write_for_thread(launch, code); }, "});");
    return;
  }
  code.block("for (Tile<Index> tile(tiling); tile.exists(); tile.advance()) {", [&] {
    bind_all(launch.variables, "point", "point_of(points, tile.point())", code);
    for (size_t k = 0; k < launch.body.size(); ++k) {
      const std::string number = std::to_string(k);
      const auto write = [&] {
        PhaseWriter(launch, code, "terms" + number).write_phase(launch.body[k]);
      };
      launch.body.size() == 1 ? write() : code.only_if("tile.enters_phase(" + number + ")", write);
    }
  });
}

}  // namespace torch_ops::cuda

#include "cuda/launch_writer.h"

#include <algorithm>

#include "ir/build.h"
#include "loops/access.h"

namespace torch_ops::cuda {
namespace {

// More than these would not stay in registers.
constexpr size_t kMostEarlyLoads = 32;

void bind_all(const Values& variables, const std::string& name, const std::string& point,
              FunctionWriter& code) {
  if (!variables.empty()) code.line("const auto " + name + " = " + point + ";");
  for (size_t axis = 0; axis < variables.size(); ++axis) {
    code.bind(variables[axis], name + ".along[" + std::to_string(axis) + "]");
  }
}

class PhaseWriter {
 public:
  PhaseWriter(const Program& program, const Phase& phase, FunctionWriter& code)
      : program_(program), phase_(phase), code_(code), always_(program.graph->boolean(true)) {}

  void write_for_thread() {
    const Totals totals = declare_totals();
    run_serial(totals);
    store_totals(totals);
  }

  void write_for_team(const std::string& terms) {
    const Totals totals = declare_totals();
    const bool is_box = phase_.has_term_box();
    const std::string count =
        is_box ? "Index(" + terms + ".count())" : code_.steps(phase_.spread[0]);
    const std::string type = is_box ? "Index" : code_.type_of(phase_.spread[0]);
    code_.block(
        "tile.for_each_term(" + count + ", [&]([[maybe_unused]] " + type + " n) {",
        [&] {
          is_box ? bind_all(phase_.spread, "term", terms + "[n]", code_)
                 : code_.bind(phase_.spread[0], "n");
          run_serial(totals);
        },
        with_totals("}", totals) + ");");
    if (totals.empty()) return;
    code_.only_if("tile.merge(" + with_totals("", totals) + ")", [&] { store_totals(totals); });
  }

  void write_for_host() {
    raise_ = "raise_fault(launch, ";
    Values loops = phase_.spread;
    loops.insert(loops.end(), phase_.serial.begin(), phase_.serial.end());
    code_.loop(loops, {}, [&](const Totals&) { run_body({}); });
  }

 private:
  Totals declare_totals() {
    Totals totals;
    for (const PlannedStore& planned : phase_.stores) {
      if (phase_.reduces) totals.push_back({planned.store.combine, planned.store.value.type(), {}});
    }
    return code_.declare(totals);
  }

  void run_serial(const Totals& totals) {
    code_.loop(phase_.serial, totals, [&](const Totals& own) { run_body(own); });
  }

  // One test skips the points where no store has anything to do: for edge terms, nearly all.
  void run_body(const Totals& totals) {
    Value any = program_.graph->boolean(false);
    for (const PlannedStore& planned : phase_.stores) any = any | planned.store.guard;
    code_.only_if(any, [&] {
      load_early();
      for (size_t k = 0; k < phase_.stores.size(); ++k) {
        const Store& store = phase_.stores[k].store;
        const Value guard = store.guard == any ? always_ : store.guard;
        if (store.is_check()) {
          raise(store, guard);
        } else if (phase_.reduces) {
          guarded_line(guard, totals[k].name + ".add(" + code_(store.value) + ");");
        } else {
          write(phase_.stores[k], code_.as(type_name(store.value.type()), store.value), guard);
        }
      }
    });
  }

  // Divisions and far boundaries branch, and ptxas moves no load up past a branch. So that a thread
  // waits for all its loads at once, they come after their indices and before the rest.
  void load_early() {
    const Values loads = those(phase_.loads(), [this](Value load) { return code_.can_name(load); });
    if (loads.size() > kMostEarlyLoads) return;
    for (const bool is_gather : {false, true}) {
      const Values wave = those(loads, [=](Value load) {
        return is_gather == std::any_of(load.operands().begin(), load.operands().end(),
                                        [](Value index) { return index.node().has_load; });
      });
      for (const Value load : wave) code_(load.operands());
      code_(wave);
    }
  }

  void store_totals(const Totals& totals) {
    for (size_t k = 0; k < totals.size(); ++k) {
      write(phase_.stores[k], totals[k].name + ".value()", always_);
    }
  }

  void raise(const Store& check, Value guard) {
    std::vector<std::string> arguments = code_(check.indices);
    arguments.insert(arguments.begin(), spell_fault(program_.faults[check.fault]));
    guarded_line(guard, raise_ + join(arguments) + ");");
  }

  void write(const PlannedStore& planned, const std::string& value, Value guard) {
    const Store& store = planned.store;
    std::string function = "store";
    if (store.combine != Combine::Set && planned.write != Write::Assign) {
      const std::string combiner = combiner_name(store.combine);
      function =
          planned.write == Write::Atomic ? combiner + "::atomic" : "update<" + combiner + ">";
    }
    const std::string address = code_.address(store.buffer, store.indices);
    std::string call = function + "(" + address + ", " + value + ")";
    if (planned.may_widen) {
      const std::string wide = code_.glossary().wide(store.buffer);
      const std::string offset = address + " - " + code_.glossary().buffers[store.buffer];
      call = wide + " == nullptr ? " + call + " : " + function + "(" + wide + " + (" + offset +
             "), double(" + value + "))";
    }
    guarded_line(guard & planned.exists & code_.is_inside(store.buffer, store.indices), call + ";");
  }

  void guarded_line(Value guard, const std::string& statement) {
    code_.line(guard.is_constant(1) ? statement : "if (" + code_(guard) + ") " + statement);
  }

  const Program& program_;
  const Phase& phase_;
  FunctionWriter& code_;
  const Value always_;
  std::string raise_ = "assert_fault(kOperator, ";
};

}  // namespace

bool uses_teams(const Launch& launch) { return !launch[0].spread.empty(); }

void write_kernel(const Program& program, const Launch& launch, FunctionWriter& code) {
  const Values& points = launch[0].points;
  if (!uses_teams(launch)) {
    code.block(
        "for_each_point(Index(points.count()), [&]([[maybe_unused]] Index n) {",
        [&] {
          bind_all(points, "point", "points[n]", code);
          PhaseWriter(program, launch[0], code).write_for_thread();
        },
        "});");
    return;
  }
  code.block("for (Tile<Index> tile(tiling); tile.exists(); tile.advance()) {", [&] {
    bind_all(points, "point", "points[tile.point()]", code);
    for (size_t k = 0; k < launch.size(); ++k) {
      const std::string number = std::to_string(k);
      const auto write = [&] {
        PhaseWriter(program, launch[k], code).write_for_team("terms" + number);
      };
      launch.size() == 1 ? write() : code.only_if("tile.enters_phase(" + number + ")", write);
    }
  });
}

void write_host_check(const Program& program, const Phase& phase, FunctionWriter& code) {
  code.block(
      "const auto at_point = [&]([[maybe_unused]] int64_t n) {",
      [&] {
        bind_all(phase.points, "point", "points[n]", code);
        PhaseWriter(program, phase, code).write_for_host();
      },
      "};");
}

}  // namespace torch_ops::cuda

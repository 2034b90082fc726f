#include "compiler/cuda/launch_writer.h"

#include <algorithm>

#include "compiler/ir/build.h"
#include "compiler/schedule/access.h"

namespace torch_ops::cuda {
namespace {

class LaunchWriter {
 public:
  LaunchWriter(const Program& program, const Launch& launch, FunctionWriter& code)
      : program_(program), launch_(launch), code_(code) {}

  void write_points() {
    const std::string unroll = std::to_string(launch_.unroll);
    code_.block(
        "for_each_point<" + unroll + ">(points.count(), [&](int64_t n) {",
        [&] {
          bind(launch_.points, "point", "points[n]");
          const Totals totals = declare_totals();
          run_serial(totals);
          store_totals(totals);
        },
        "});");
  }

  void write_tiles() {
    code_.block("for (Tile tile(tiling); tile.exists(); tile.advance()) {", [&] {
      bind(launch_.points, "point", "points[tile.point()]");
      const Totals totals = declare_totals();
      const bool is_box = has_term_box(launch_);
      const std::string count = is_box ? "terms.count()" : code_.steps(launch_.spread[0]);
      code_.block(
          "tile.for_each_term(" + count + ", [&](int64_t n) {",
          [&] {
            is_box ? bind(launch_.spread, "term", "terms[n]") : code_.bind(launch_.spread[0], "n");
            run_serial(totals);
          },
          with_totals("}", totals) + ");");
      if (totals.empty()) return;
      code_.only_if("tile.merge(" + with_totals("", totals) + ")", [&] { store_totals(totals); });
    });
  }

  void write_host_check() {
    raise_ = "raise_fault(launch, ";
    Values loops = launch_.spread;
    loops.insert(loops.end(), launch_.serial.begin(), launch_.serial.end());
    code_.block(
        "const auto at_point = [&](int64_t n) {",
        [&] {
          bind(launch_.points, "point", "points[n]");
          code_.loop(loops, {}, [&](const Totals&) { run_body({}); });
        },
        "};");
  }

 private:
  void bind(const Values& variables, const std::string& name, const std::string& point) {
    code_.line("[[maybe_unused]] const auto " + name + " = " + point + ";");
    for (size_t axis = 0; axis < variables.size(); ++axis) {
      code_.bind(variables[axis], name + ".along[" + std::to_string(axis) + "]");
    }
  }

  Totals declare_totals() {
    Totals totals;
    for (const auto& [store, write] : launch_.stores) {
      if (launch_.reduces) totals.push_back({store.combine, store.value.type(), {}});
    }
    return code_.declare(totals);
  }

  void run_serial(const Totals& totals) {
    code_.loop(launch_.serial, totals, [&](const Totals& own) { run_body(own); });
  }

  // An assignment must write even where it has no term.
  Value guard_of(const PlannedStore& planned) const {
    const bool always = planned.write == Write::Assign && !launch_.reduces;
    return always ? program_.graph->boolean(true) : planned.store.guard;
  }

  // One test skips the points where no store has anything to do, which for edge terms is nearly
  // all.
  void run_body(const Totals& totals) {
    Value any = program_.graph->boolean(false);
    for (const PlannedStore& planned : launch_.stores) any = any | guard_of(planned);
    code_.only_if(any, [&] {
      for (size_t k = 0; k < launch_.stores.size(); ++k) {
        const PlannedStore& planned = launch_.stores[k];
        const Store& store = planned.store;
        const Value guard = guard_of(planned);
        const Value own_guard = guard == any ? program_.graph->boolean(true) : guard;
        if (store.is_check()) {
          raise(store, own_guard);
          continue;
        }
        const std::string value = code_(guard == store.guard ? store.value : guarded_value(store));
        if (launch_.reduces) {
          guarded_line(own_guard, totals[k].name + ".add(" + value + ");");
        } else {
          write(planned, value, own_guard);
        }
      }
    });
  }

  void store_totals(const Totals& totals) {
    for (size_t k = 0; k < totals.size(); ++k) {
      write(launch_.stores[k], totals[k].name + ".value()", program_.graph->boolean(true));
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
    guarded_line(guard & code_.is_inside(store.buffer, store.indices),
                 function + "(" + code_.address(store.buffer, store.indices) + ", " + value + ");");
  }

  void guarded_line(Value guard, const std::string& statement) {
    code_.line(guard.is_constant(1) ? statement : "if (" + code_(guard) + ") " + statement);
  }

  const Program& program_;
  const Launch& launch_;
  FunctionWriter& code_;
  std::string raise_ = "assert_fault(kOperator, ";
};

}  // namespace

bool has_term_box(const Launch& launch) {
  return !launch.spread.empty() && has_uniform_bounds(launch.spread[0]);
}

void write_kernel(const Program& program, const Launch& launch, FunctionWriter& code) {
  LaunchWriter writer(program, launch, code);
  launch.spread.empty() ? writer.write_points() : writer.write_tiles();
}

void write_host_check(const Program& program, const Launch& launch, FunctionWriter& code) {
  LaunchWriter(program, launch, code).write_host_check();
}

}  // namespace torch_ops::cuda

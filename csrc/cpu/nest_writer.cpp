#include "cpu/nest_writer.h"

#include <algorithm>

#include "cpu/interior.h"
#include "cpu/store_writer.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"

namespace torch_ops {
namespace {

// A float32 sum moves into a float64 total after this many terms.
constexpr int64_t kTermsPerRun = 256;

// Loops that are being written, and the work of their body.
struct Loops {
  Values variables;
  Value vector;
  std::vector<Update> updates;
  std::vector<std::string> spills;  // code that ends a run of terms
  bool is_split = false;
  std::map<int64_t, Value> prefetches;
};

bool is_long(Values::const_iterator first, Values::const_iterator last) {
  double terms = 1;
  for (; first != last; ++first)
    terms *= static_cast<double>(fixed_extent(*first).value_or(INT64_MAX));
  return terms > kTermsPerRun;
}

class NestWriter {
 public:
  NestWriter(const Program& program, const Values& rows, Identifiers& identifiers)
      : program_(program),
        values_(identifiers, rows, [this](Value reduction) { return write_reduction(reduction); }),
        stores_(program, values_) {}

  std::string write(const Region& region, Nest nest, const std::vector<std::string>& row_names) {
    for (size_t k = 0; k < row_names.size(); ++k) {
      values_.innermost().symbols[region.rows[k]].name = row_names[k];
    }
    prefetch_level_ = nest.prefetch_level;
    Loops loops{{}, {}, flat_updates(program_, region, nest), {}, region.is_split, nest.prefetches};
    loops.variables = nest.loops();
    loops.vector = nest.vector;
    write_loops(loops, 0);
    return "using L [[maybe_unused]] = Lanes<Real, " + std::to_string(nest.registers) + ">;\n" +
           values_.innermost().text;
  }

 private:
  std::string fresh(const std::string& prefix) {
    return values_.identifiers().names.numbered(prefix);
  }

  Symbol write_reduction(Value reduction) {
    const Value around = values_.innermost().vector;
    const bool is_varying = around && reduction.uses(around);
    Loops loops;
    loops.variables.assign(reduction.operands().begin() + 1, reduction.operands().end());
    const Value last = loops.variables.back();
    const Values inside = topological({reduction[0]}, [=](Value node) { return node.uses(last); });
    if (!is_varying && reduction.order() < Order::Sequential &&
        std::none_of(inside.begin(), inside.end(),
                     [=](Value v) { return v.kind() == Kind::Variable && v != last; })) {
      loops.vector = last;
    }

    Update update;
    update.value = reduction[0];
    update.guard = reduction.graph().boolean(true);
    update.combine = reduction.combine();
    update.order = reduction.order();
    update.result = fresh("v");
    loops.updates.push_back(update);
    const Type type = reduction.type();
    values_.line((is_varying ? vector_type_name(type) : type_name(type)) + " " + update.result +
                 ";");
    Scope& scope = values_.open();
    if (!is_varying) std::tie(scope.vector, scope.lanes) = std::pair(Value(), std::string());
    write_loops(loops, 0);
    values_.close("{");
    return {update.result, is_varying ? Spread::Varying : Spread::Uniform, {}, {}};
  }

  // Writes the loops from `depth` inwards, with the sums that run over exactly those.
  void write_loops(Loops loops, size_t depth) {
    if (depth == loops.variables.size()) {
      for (const auto& [buffer, offset] : loops.prefetches) {
        values_.line("prefetch<L, " + std::to_string(prefetch_level_) + ">(address(" +
                     join({values_.identifiers().buffers[buffer], values_.scalar(offset)}) + "));");
      }
      stores_.write_terms(loops.updates);
      for (const std::string& spill : loops.spills) values_.line(spill);
      return;
    }
    const auto first = loops.variables.cbegin() + static_cast<ptrdiff_t>(depth);
    const bool crosses_lanes =
        std::find(first, loops.variables.cend(), loops.vector) != loops.variables.cend();
    const std::string terms = fresh("terms");
    std::string spill;
    std::vector<Update> started;
    for (Update& update : loops.updates) {
      if (update.depth != depth) continue;
      stores_.start_sum(update, crosses_lanes);
      if (update.combine == Combine::Add && update.value.type() == Type::Real &&
          is_long(first, loops.variables.cend())) {
        spill += stores_.start_total(update);
      }
      started.push_back(update);
    }
    const std::string run = std::to_string(kTermsPerRun);
    if (!spill.empty()) {
      values_.line("uint64_t " + terms + " = 0;");
      loops.spills.push_back("if (__builtin_expect(++" + terms + " % " + run + " == 0, 0)) {\n" +
                             spill + "}");
    }

    if (*first == loops.vector) {
      write_vector_loop(loops, depth);
    } else {
      write_serial_loop(loops, depth);
    }

    if (!spill.empty()) {
      values_.open();
      for (const Update& update : started) stores_.add_total(update);
      values_.close("if (" + terms + " >= " + run + ") {");
    }
    for (const Update& update : started) stores_.finish_sum(update);
  }

  void write_serial_loop(const Loops& loops, size_t depth) {
    const Value variable = loops.variables[depth];
    const std::string begin = values_.scalar(variable[0]);
    const std::string end = values_.scalar(variable[1]);
    const std::string i = fresh("i");
    values_.open();
    values_.bind(variable, i, false);
    write_loops(loops, depth + 1);
    values_.close("for (int64_t " + i + " = " + begin + "; " + i + " < " + end + "; ++" + i +
                  ") {");
  }

  // One copy of the body serves the interior, and one masked copy every edge and the tail.
  void write_vector_loop(const Loops& loops, size_t depth) {
    const Value variable = loops.vector;
    const std::string begin = loops.is_split ? "block_begin" : values_.scalar(variable[0]);
    const std::string end = loops.is_split ? "block_end" : values_.scalar(variable[1]);
    Loops inside = loops;
    Values roots;
    for (Update& update : inside.updates) {
      for (const Value* value : update.values_within(depth)) roots.push_back(*value);
    }
    const Interior interior = find_interior(roots, variable, values_.bound_variables());
    auto rewritten = interior.values.begin();
    for (Update& update : inside.updates) {
      for (Value* value : update.values_within(depth)) *value = *rewritten++;
    }

    const std::string range = fresh("interior");
    values_.line("Interior " + range + "{" + begin + ", " + end + "};");
    for (const Requirement& requirement : interior.requirements) {
      values_.line(range + ".require<" + std::to_string(requirement.slope) + ">(" +
                   join({values_.scalar(requirement.base), values_.scalar(requirement.size)}) +
                   ");");
    }

    const std::string j = fresh("j");
    values_.open();
    values_.open().unguarded = &interior.unguarded;
    if (std::all_of(inside.updates.begin(), inside.updates.end(),
                    std::mem_fn(&Update::does_nothing))) {
      values_.line(j + " = " + range + ".end;");
    } else {
      values_.open();
      values_.bind(variable, j, true);
      write_loops(inside, depth + 1);
      values_.line(j + " += L::count;");
      values_.close("do {", "} while (" + j + " <= " + range + ".end - L::count);");
    }
    values_.line("if (" + j + " == " + end + ") break;");
    values_.close("if (" + range + ".holds(" + j + ", L::count)) {");

    values_.open();
    values_.bind(variable, j, true);
    values_.innermost().lanes =
        values_.declare("Mask<L>", "lanes_below<L>(" + j + ", " + end + ")");
    write_loops(loops, depth + 1);
    values_.close("{");
    values_.line("if (" + end + " - " + j + " <= L::count) break;");
    values_.close("for (int64_t " + j + " = " + begin + "; " + j + " < " + end + "; " + j +
                  " += L::count) {");
  }

  const Program& program_;
  ValueWriter values_;
  StoreWriter stores_;
  int prefetch_level_ = 0;
};

}  // namespace

std::string write_nest(const Program& program, const Region& region, Nest nest,
                       const std::vector<std::string>& row_names, Identifiers& identifiers) {
  return NestWriter(program, region.rows, identifiers).write(region, std::move(nest), row_names);
}

bool is_only_at_edges(const Region& region, const Nest& nest) {
  if (!nest.vector) return false;
  Values outside = region.rows;
  outside.insert(outside.end(), nest.outer.begin(), nest.outer.end());
  Values guards;
  for (const Store& store : nest.stores) guards.push_back(store.guard);
  guards = find_interior(guards, nest.vector, outside).values;
  return std::all_of(guards.begin(), guards.end(),
                     [](Value guard) { return guard.is_constant(0); });
}

}  // namespace torch_ops

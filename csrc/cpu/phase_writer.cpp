#include "cpu/phase_writer.h"

#include <algorithm>

#include "cpu/store_writer.h"
#include "ir/build.h"
#include "loops/long_sums.h"

namespace torch_ops::cpu {
namespace {

bool has_terms_in_lanes(const Block& block, int64_t total, bool is_in_lanes) {
  return std::any_of(block.begin(), block.end(), [=](const Statement& statement) {
    const auto* term = statement.as<Accumulate>();
    return term != nullptr ? is_in_lanes && term->total == total
                           : has_terms_in_lanes(statement.body, total,
                                                is_in_lanes || statement.as<Lanes>() != nullptr);
  });
}

class PhaseWriter {
 public:
  PhaseWriter(const Statement& tasks, const Glossary& glossary, Names& names)
      : tasks_(tasks), values_(glossary, names), stores_(*tasks.as<Tasks>(), values_) {}

  std::string write(const Statement& phase, const std::vector<std::string>& rows) {
    for (size_t k = 0; k < rows.size(); ++k) {
      values_.innermost().symbols[tasks_.variables[k]].name = rows[k];
    }
    write_block(phase.body);
    return "using L [[maybe_unused]] = Lanes<Real, " +
           std::to_string(phase.as<Phase>()->registers) + ">;\n" + values_.innermost().text;
  }

 private:
  // A total while its loops are being written.
  struct Running {
    const Total* total;
    std::string name;
    bool crosses_lanes;
    bool is_vector;
    std::string spill;  // code that counts a term, for all the totals of its Sums
  };

  // An interior is written by its vector loop.
  void write_block(const Block& block) {
    const Interleavings groups = stores_.interleavings(block);
    std::set<std::string> spills;
    for (const Statement& statement : block) {
      std::visit(Overloaded{
                     [&](const Write& write) { stores_.write(write, groups); },
                     [&](const Check& check) { stores_.write(check); },
                     [&](const Prefetch& prefetch) { stores_.write(prefetch); },
                     [&](const Accumulate& term) { spills.insert(write_term(term).spill); },
                     [&](const Sums& sums) { write_sums(sums, statement.body); },
                     [&](const Loop&) { write_loop(statement.variables.at(0), statement.body); },
                     [&](const Lanes&) { write_lanes(statement.variables.at(0), statement.body); },
                     [](const Interior&) {},
                     [](const auto&) { throw std::logic_error("a CPU phase cannot hold that"); },
                 },
                 statement.what);
    }
    for (const std::string& spill : spills) values_.innermost().text += spill;
  }

  std::pair<std::string, std::string> bounds_of(Value variable) {
    if (variable == tasks_.as<Tasks>()->tiled) return {"block_begin", "block_end"};
    return {values_.scalar(variable[0]), values_.scalar(variable[1])};
  }

  void write_loop(Value variable, const Block& body) {
    const auto [begin, end] = bounds_of(variable);
    const std::string i = values_.fresh("i");
    values_.open();
    values_.bind(variable, i, false);
    write_block(body);
    values_.close("for (int64_t " + i + " = " + begin + "; " + i + " < " + end + "; ++" + i +
                  ") {");
  }

  // The interior has whole vectors, and one masked copy of the body serves every edge and the tail.
  void write_lanes(Value variable, const Block& body) {
    const auto [begin, end] = bounds_of(variable);
    const std::string j = values_.fresh("j");
    std::vector<std::string> ranges;
    while (ranges.size() < body.size() && body[ranges.size()].as<Interior>()) {
      ranges.push_back(declare_range(*body[ranges.size()].as<Interior>(), begin, end));
    }
    values_.open();
    for (size_t k = 0; k < ranges.size(); ++k) write_interior(variable, body[k], ranges[k], j, end);
    values_.open();
    values_.bind(variable, j, true);
    values_.innermost().lanes =
        values_.declare("Mask<L>", "lanes_below<L>(" + j + ", " + end + ")");
    write_block(body);
    values_.close("{");
    values_.line("if (" + end + " - " + j + " <= L::count) break;");
    values_.close("for (int64_t " + j + " = " + begin + "; " + j + " < " + end + "; " + j +
                  " += L::count) {");
  }

  std::string declare_range(const Interior& interior, const std::string& begin,
                            const std::string& end) {
    std::string range = values_.fresh("interior");
    values_.line("Interior " + range + "{" + begin + ", " + end + "};");
    for (const Requirement& requirement : interior.requirements) {
      values_.line(range + ".require<" + std::to_string(requirement.slope) + ">(" +
                   join({values_.scalar(requirement.base), values_.scalar(requirement.size)}) +
                   ");");
    }
    return range;
  }

  void write_interior(Value variable, const Statement& statement, const std::string& range,
                      const std::string& j, const std::string& end) {
    values_.open().unguarded = &statement.as<Interior>()->unguarded;
    if (statement.body.empty()) {
      values_.line(j + " = " + range + ".end;");
    } else {
      values_.open();
      values_.bind(variable, j, true);
      write_block(statement.body);
      values_.line(j + " += L::count;");
      values_.close("do {", "} while (" + j + " <= " + range + ".end - L::count);");
    }
    values_.line("if (" + j + " == " + end + ") break;");
    values_.close("if (" + range + ".holds(" + j + ", L::count)) {");
  }

  void write_sums(const Sums& sums, const Block& body) {
    const Value reduction = sums.totals[0].reduction;
    if (!reduction) {
      for (const Running& sum : write_totals(sums, body)) {
        stores_.write(sum.total->destination, result_of(sum), sum.is_vector && !sum.crosses_lanes);
      }
      return;
    }
    const bool varies = values_.varies(reduction);
    const std::string name = values_.fresh("v");
    const Type type = reduction.type();
    values_.line((varies ? vector_type_name(type) : type_name(type)) + " " + name + ";");
    Scope& scope = values_.open();
    if (!varies) std::tie(scope.vector, scope.lanes) = std::pair(Value(), std::string());
    values_.line(name + " = " + result_of(write_totals(sums, body)[0]) + ";");
    values_.close("{");
    values_.innermost().symbols[reduction] = {name, varies ? Spread::Varying : Spread::Uniform};
  }

  static std::string result_of(const Running& sum) {
    return sum.crosses_lanes ? across_lanes(sum.total->combine, sum.name) : sum.name;
  }

  // A long float32 sum moves into a float64 total after each run of terms.
  std::vector<Running> write_totals(const Sums& sums, const Block& body) {
    std::vector<Running> all;
    std::string moves;
    std::string finish;
    for (const Total& total : sums.totals) {
      const bool crosses_lanes = has_terms_in_lanes(body, total.id, false);
      const bool is_vector = crosses_lanes || values_.innermost().vector;
      const std::string sum = values_.fresh("sum");
      const Value start = identity(*values_.glossary().program.graph, total.combine, total.type);
      values_.line("auto " + sum + " = " + values_.spelled(start, is_vector) + ";");
      all.push_back({&total, sum, crosses_lanes, is_vector, {}});
      if (!total.is_long) continue;
      values_.line("Wide<decltype(" + sum + ")> " + sum + "_total{};");
      moves += sum + "_total.add(" + sum + ");\n" + sum + " = {};\n";
      finish += sum + " = " + sum + "_total.plus(" + sum + ");\n";
    }
    const std::string terms = values_.fresh("terms");
    const std::string run = std::to_string(kTermsPerRun);
    const std::string spill =
        "if (__builtin_expect(++" + terms + " % " + run + " == 0, 0)) {\n" + moves + "}\n";
    if (!moves.empty()) values_.line("uint64_t " + terms + " = 0;");
    for (Running sum : all) {
      if (!moves.empty()) sum.spill = spill;
      running_[sum.total->id] = sum;
    }
    write_block(body);
    if (!moves.empty()) values_.line("if (" + terms + " >= " + run + ") {\n" + finish + "}");
    return all;
  }

  const Running& write_term(const Accumulate& term) {
    const Running& sum = running_.at(term.total);
    if (term.guard.is_constant(0)) return sum;
    const Total& total = *sum.total;
    const auto spelled = [&](Value value) { return values_.spelled(value, sum.is_vector); };
    const bool is_fused = total.combine == Combine::Add && total.order == Order::Any &&
                          total.type == Type::Real && term.value.is(Prim::Mul);
    std::string next =
        is_fused ? "fma(" + join({spelled(term.value[0]), spelled(term.value[1]), sum.name}) + ")"
                 : combined(total.combine, sum.name, spelled(term.value));
    std::string condition;
    if (sum.crosses_lanes) {
      condition = values_.mask(term.guard);
    } else if (!term.guard.is_constant(1)) {
      condition = values_.symbol(term.guard).name;
    }
    if (!condition.empty()) next = "select(" + join({condition, next, sum.name}) + ")";
    values_.line(sum.name + " = " + next + ";");
    return sum;
  }

  const Statement& tasks_;
  ValueWriter values_;
  StoreWriter stores_;
  std::map<int64_t, Running> running_;
};

}  // namespace

std::string write_phase(const Statement& tasks, const Statement& phase,
                        const std::vector<std::string>& rows, const Glossary& glossary,
                        Names& names) {
  return PhaseWriter(tasks, glossary, names).write(phase, rows);
}

}  // namespace torch_ops::cpu

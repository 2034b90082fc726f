#include "cpu/store_writer.h"

#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"

namespace torch_ops::cpu {

std::string combined(Combine combine, const std::string& a, const std::string& b) {
  if (combine == Combine::Add) return a + " + " + b;
  return (combine == Combine::Max ? "maximum(" : "minimum(") + a + ", " + b + ")";
}

std::string across_lanes(Combine combine, const std::string& lanes) {
  if (combine == Combine::Add) return "reduce_add(" + lanes + ")";
  return (combine == Combine::Max ? "reduce_max(" : "reduce_min(") + lanes + ")";
}

namespace {

std::string scatter_function(Combine combine) {
  if (combine == Combine::Set) return "scatter";
  if (combine == Combine::Add) return "scatter_add";
  return combine == Combine::Max ? "scatter_extreme<true>" : "scatter_extreme<false>";
}

}  // namespace

Type StoreWriter::type_of(const Write& write) const {
  return values_.glossary().program.buffers[write.buffer].type;
}

bool StoreWriter::is_wide(const Write& write) const {
  return values_.glossary().program.buffers[write.buffer].is_wide;
}

Interleavings StoreWriter::interleavings(const Block& block) const {
  const Scope& scope = values_.innermost();
  if (!scope.vector || !scope.lanes.empty()) return {};
  std::map<std::tuple<int64_t, Combine, Value>, const Write*> places;
  for (const Statement& statement : block) {
    const auto* write = statement.as<Write>();
    if (write != nullptr && write->guard.is_constant(1) && write->exists.is_constant(1) &&
        !is_wide(*write) && (write->combine == Combine::Set || write->combine == Combine::Add)) {
      places.try_emplace({write->buffer, write->combine, write->indices[0]}, write);
    }
  }
  Interleavings groups;
  for (const auto& [place, first] : places) {
    const Value offset = first->indices[0];
    const int64_t step = slope(offset, scope.vector).value_or(0);
    std::vector<const Write*> group;
    for (int64_t member = 0; step > 1 && step <= kLongestStep && member < step; ++member) {
      const auto found =
          places.find({first->buffer, first->combine, offset + offset.graph().integer(member)});
      if (found != places.end() && groups.count(found->second) == 0) group.push_back(found->second);
    }
    if (static_cast<int64_t>(group.size()) != step) continue;
    for (const Write* member : group) groups[member] = group;
  }
  return groups;
}

void StoreWriter::write(const Write& write, const Interleavings& groups) {
  if (write.guard.is_constant(0)) return;
  const auto entry = groups.find(&write);
  if (entry == groups.end()) {
    const bool is_vector = static_cast<bool>(values_.innermost().vector);
    return this->write(write, values_.spelled(write.value, is_vector), is_vector);
  }
  const std::vector<const Write*>& group = entry->second;
  if (&write != *std::max_element(group.begin(), group.end())) return;
  std::vector<std::string> arguments = {data(write.buffer) + " + " +
                                        values_.scalar(group[0]->indices[0])};
  for (const Write* member : group) arguments.push_back(values_.vector(member->value));
  values_.line((write.combine == Combine::Set ? "store_interleaved(" : "add_interleaved(") +
               join(arguments) + ");");
  for (const Write* member : group) count_terms(*member);
}

void StoreWriter::write(const Write& write, std::string value, bool is_vector) {
  if (values_.varies(write.indices[0]) || values_.varies(write.exists)) {
    write_lanes(write, value);
  } else {
    write_element(write, std::move(value), is_vector);
  }
  count_terms(write);
}

// The names are those that `write_tasks` declares.
void StoreWriter::count_terms(const Write& write) {
  const Share* share = share_of(tasks_, write.buffer);
  if (share == nullptr || !share->is_counted) return;
  values_.line(data(write.buffer) + "shared.count(chunk, " + data(write.buffer) + "counter, " +
               (values_.varies(write.indices[0]) ? "L::count" : "1") + ");");
}

void StoreWriter::write(const Prefetch& prefetch) {
  values_.line("prefetch<L, " + std::to_string(prefetch.cache) + ">(address(" +
               join({data(prefetch.buffer), values_.scalar(prefetch.offset)}) + "));");
}

void StoreWriter::write(const Check& check) {
  if (check.failed.is_constant(0)) return;
  const bool is_vector = static_cast<bool>(values_.innermost().vector);
  const std::string lanes = is_vector ? values_.mask(check.failed) : "";
  const std::string failed =
      is_vector ? values_.declare("Mask<L>", lanes.empty() ? "splat<L>(true)" : lanes)
                : values_.scalar(check.failed);
  std::vector<std::string> arguments = {spell_fault(values_.glossary().program.faults[check.fault]),
                                        "0", "0"};
  for (size_t k = 0; k < std::min<size_t>(check.reported.size(), 2); ++k) {
    const Symbol number = values_.symbol(check.reported[k]);
    const std::string lane = "first_lane(" + failed + ")";
    if (number.spread == Spread::Varying) {
      arguments[k + 1] = "lane(" + number.name + ", " + lane + ")";
    } else if (number.spread == Spread::Ramp) {
      arguments[k + 1] = number.name + " + " + values_.scalar(number.step) + " * " + lane;
    } else {
      arguments[k + 1] = number.name;
    }
  }
  values_.line("if (" + (is_vector ? "any(" + failed + ")" : failed) + ") return tasks.fail(" +
               join(arguments) + ");");
}

void StoreWriter::write_element(const Write& write, std::string value, bool is_vector) {
  Value condition = write.exists & write.guard;
  if (is_vector) {  // all the lanes merge into it
    if (write.combine == Combine::Set) throw std::logic_error("lanes assign to one element");
    const std::string lanes = values_.mask(write.guard);
    const Value nothing = identity(write.guard.graph(), write.combine, type_of(write));
    if (!lanes.empty()) value = "select(" + join({lanes, value, values_.vector(nothing)}) + ")";
    value = across_lanes(write.combine, value);
    condition = write.exists;
  }
  const std::string element = data(write.buffer) + " + " + values_.scalar(write.indices[0]);
  if (write.combine != Combine::Set) {
    const std::string type = is_wide(write) ? "double" : type_name(type_of(write));
    value = combined(write.combine, "load<" + type + ">(" + element + ")", value);
  }
  const std::string test =
      condition.is_constant(1) ? "" : "if (" + values_.scalar(condition) + ") ";
  values_.line(test + "store(" + element + ", " + value + ");");
}

void StoreWriter::add_to_wide(const Write& write, std::string value) {
  if (!write.guard.is_constant(1))
    value = "select(" + join({values_.vector(write.guard), value, "Floats<L>{}"}) + ")";
  std::vector<std::string> arguments = {
      "address(" + join({data(write.buffer), values_.scalar(write.indices[0])}) + ")", value};
  if (const std::string mask = values_.mask(write.exists); !mask.empty()) arguments.push_back(mask);
  values_.line("add_wide(" + join(arguments) + ");");
}

void StoreWriter::write_lanes(const Write& write, const std::string& value) {
  const Value guard = write.exists & write.guard;
  const Value step = values_.step_of(write.indices[0]);
  const bool assigns = write.combine == Combine::Set;
  std::string mask = values_.mask(guard);
  if (!mask.empty()) mask = values_.declare("Mask<L>", mask);

  // A step that is only known at run time may be 0, and then the lanes meet.
  const bool may_meet = !step || !step.is_constant() || step.is_constant(0);
  const bool adds_wide = is_wide(write) && !assigns;
  if (adds_wide && step && step.is_constant(1)) return add_to_wide(write, value);
  if (!step || adds_wide || (may_meet && !assigns)) {
    if (mask.empty()) mask = "splat<L>(true)";
    values_.line(scatter_function(write.combine) + "(" +
                 join({values_.lane_addresses(write.buffer, write.indices[0]), value, mask}) +
                 ");");
    return;
  }

  const Symbol offset = values_.symbol(write.indices[0]);
  const std::string& base = data(write.buffer);
  std::vector<std::string> arguments = {
      mask.empty() ? base + " + " + offset.name : "address(" + base + ", " + offset.name + ")"};
  const bool is_strided = !offset.step.is_constant(1);
  if (is_strided) arguments.push_back(values_.scalar(offset.step));
  arguments.push_back(
      assigns
          ? value
          : combined(write.combine,
                     values_.load(write.buffer, type_of(write), write.indices[0], mask), value));
  if (!mask.empty()) arguments.push_back(mask);
  // Most vectors of an edge term have no lane at the edge.
  const std::string test = guard == write.exists || mask.empty() ? "" : "if (any(" + mask + ")) ";
  values_.line(test + (is_strided ? "store_strided(" : "store(") + join(arguments) + ");");
}

}  // namespace torch_ops::cpu

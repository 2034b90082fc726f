#include "cpu/store_writer.h"

#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"

namespace torch_ops {
namespace {

std::string combined(Combine combine, const std::string& a, const std::string& b) {
  if (combine == Combine::Add) return a + " + " + b;
  return (combine == Combine::Max ? "maximum(" : "minimum(") + a + ", " + b + ")";
}

std::string across_lanes(Combine combine, const std::string& lanes) {
  if (combine == Combine::Add) return "reduce_add(" + lanes + ")";
  return (combine == Combine::Max ? "reduce_max(" : "reduce_min(") + lanes + ")";
}

Value identity_of(const Update& update) {
  return identity(update.value.graph(), update.combine, update.value.type());
}

}  // namespace

std::vector<Value*> Update::values_within(size_t loop_depth) {
  std::vector<Value*> values = {&guard};
  if (value) values.push_back(&value);
  if (offset && depth > loop_depth) values.insert(values.end(), {&offset, &in_buffer});
  return values;
}

std::vector<Update> flat_updates(const Program& program, const Region& region, Nest& nest) {
  Graph& graph = *program.graph;
  Rewriter flatten(graph, [&](Value old, const Values& indices) {
    if (old.kind() != Kind::Load) return Value();
    const Values& shape = program.buffers[old.integer()].shape;
    const Value in_buffer = in_range(graph, indices, shape);
    if (in_buffer.is_constant(0)) return graph.zero(old.type());
    return program.load(
        old.integer(),
        {flat_offset(graph, indices, region.stored_shape(program, old.integer())), in_buffer});
  });
  nest.rewrite(flatten);

  const Values loops = nest.loops();
  std::vector<Update> updates;
  for (const Store& store : nest.stores) {
    Update& update = updates.emplace_back();
    update.value = store.value;
    update.guard = store.guard;
    update.combine = store.combine;
    update.order = store.order;
    update.depth = indexed_depth(store, loops);
    update.buffer = store.buffer;
    update.fault = store.fault;
    if (store.is_check()) {
      update.reported = store.indices;
      continue;
    }
    const Values& shape = program.buffers[store.buffer].shape;
    update.offset = flat_offset(graph, store.indices, region.stored_shape(program, store.buffer));
    update.in_buffer = in_range(graph, store.indices, shape);
    update.overwrites = store.combine == Combine::Set || nest.overwrites.count(store.buffer) != 0;
    update.is_counted = region.long_sums.count(store.buffer) != 0;
    // Writing the identity is faster than a masked store, and a first write needs it.
    if (update.depth == loops.size() && (update.overwrites || fills_plane(program, store))) {
      update.value = guarded_value(store);
      update.guard = graph.boolean(true);
    }
  }
  return updates;
}

std::string StoreWriter::spelled(Value value, bool as_vector) {
  return as_vector ? values_.vector(value) : values_.scalar(value);
}

void StoreWriter::start_sum(Update& update, bool crosses_lanes) {
  update.crosses_lanes = crosses_lanes;
  update.is_vector_sum = crosses_lanes || values_.innermost().vector;
  update.sum = values_.identifiers().names.numbered("sum");
  const std::string start = spelled(identity_of(update), update.is_vector_sum);
  values_.line("auto " + update.sum + " = " + start + ";");
}

std::string StoreWriter::start_total(Update& update) {
  update.total = update.sum + "_total";
  values_.line("Wide<decltype(" + update.sum + ")> " + update.total + "{};");
  return update.total + ".add(" + update.sum + ");\n" + update.sum + " = {};\n";
}

void StoreWriter::add_total(const Update& update) {
  if (update.total.empty()) return;
  values_.line(update.sum + " = " + update.total + ".plus(" + update.sum + ");");
}

// The updates from `first` on that together write consecutive elements; none if there is a gap.
std::vector<const Update*> StoreWriter::interleaved_with(const Update& first,
                                                         const std::vector<Update>& updates) {
  const auto writes_all_lanes = [&first](const Update& update) {
    return update.buffer == first.buffer && update.offset && update.sum.empty() &&
           update.guard.is_constant(1) && update.in_buffer.is_constant(1) &&
           update.overwrites == first.overwrites &&
           (update.overwrites || update.combine == Combine::Add);
  };
  if (!writes_all_lanes(first) || !values_.innermost().lanes.empty()) return {};
  const Value stride = values_.step_of(first.offset);
  if (!stride || !stride.is_constant()) return {};
  const int64_t step = stride.integer();
  std::vector<const Update*> group;
  for (int64_t member = 0; step > 1 && step <= kLongestStep && member < step; ++member) {
    const Value wanted = first.offset + first.offset.graph().integer(member);
    const auto found = std::find_if(updates.begin(), updates.end(), [&](const Update& update) {
      return writes_all_lanes(update) && update.offset == wanted;
    });
    if (found == updates.end()) return {};
    group.push_back(&*found);
  }
  return group;
}

void StoreWriter::write_terms(const std::vector<Update>& updates) {
  std::set<const Update*> written;
  for (const Update& update : updates) {
    const std::vector<const Update*> group = interleaved_with(update, updates);
    const auto is_written = [&written](const Update* member) { return written.count(member) != 0; };
    if (group.empty() || std::any_of(group.begin(), group.end(), is_written)) continue;
    std::vector<std::string> arguments = {values_.identifiers().buffers[update.buffer] + " + " +
                                          values_.scalar(update.offset)};
    for (const Update* member : group) arguments.push_back(values_.vector(member->value));
    values_.line((update.overwrites ? "store_interleaved(" : "add_interleaved(") + join(arguments) +
                 ");");
    written.insert(group.begin(), group.end());
  }
  for (const Update& update : updates) {
    if (written.count(&update) == 0) write_term(update);
  }
  for (const Update& update : updates) {
    if (update.sum.empty() && !update.guard.is_constant(0)) count_terms(update);
  }
}

// The names are those that `write_region` declares.
void StoreWriter::count_terms(const Update& update) {
  if (!update.is_counted) return;
  const std::string& data = values_.identifiers().buffers[update.buffer];
  values_.line(data + "shared.count(chunk, " + data + "counter, " +
               (values_.varies(update.offset) ? "L::count" : "1") + ");");
}

void StoreWriter::write_term(const Update& update) {
  if (update.guard.is_constant(0)) return;
  if (update.fault >= 0) return write_check(update);
  if (update.sum.empty()) {
    const bool is_vector = static_cast<bool>(values_.innermost().vector);
    return write_to_memory(update, spelled(update.value, is_vector), is_vector, update.guard);
  }

  const Value term = update.value;
  const bool is_vector = update.is_vector_sum;
  std::string next;
  if (update.combine == Combine::Add && update.order == Order::Any && term.is(Prim::Mul) &&
      term.type() == Type::Real) {
    next =
        "fma(" + join({spelled(term[0], is_vector), spelled(term[1], is_vector), update.sum}) + ")";
  } else {
    next = combined(update.combine, update.sum, spelled(term, is_vector));
  }
  std::string condition;
  if (update.crosses_lanes) {
    condition = values_.mask(update.guard);
  } else if (!update.guard.is_constant(1)) {
    condition = values_.symbol(update.guard).name;
  }
  if (!condition.empty()) next = "select(" + join({condition, next, update.sum}) + ")";
  values_.line(update.sum + " = " + next + ";");
}

void StoreWriter::finish_sum(const Update& update) {
  const std::string sum =
      update.crosses_lanes ? across_lanes(update.combine, update.sum) : update.sum;
  if (!update.result.empty()) return values_.line(update.result + " = " + sum + ";");
  write_to_memory(update, sum, update.is_vector_sum && !update.crosses_lanes,
                  update.guard.graph().boolean(true));
  count_terms(update);
}

void StoreWriter::write_check(const Update& update) {
  const bool is_vector = static_cast<bool>(values_.innermost().vector);
  const std::string failed = is_vector ? values_.declare("Mask<L>", values_.mask(update.guard))
                                       : values_.scalar(update.guard);
  std::vector<std::string> arguments = {spell_fault(program_.faults[update.fault]), "0", "0"};
  for (size_t k = 0; k < std::min<size_t>(update.reported.size(), 2); ++k) {
    const Symbol number = values_.symbol(update.reported[k]);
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

void StoreWriter::write_to_memory(const Update& update, std::string value, bool is_vector,
                                  Value guard) {
  Value condition = update.in_buffer & guard;
  if (values_.varies(update.offset) || values_.varies(update.in_buffer)) {
    return write_lanes(update, value, condition);
  }
  if (is_vector) {  // all the lanes merge into one element
    const std::string lanes = values_.mask(guard);
    if (!lanes.empty())
      value = "select(" + join({lanes, value, values_.vector(identity_of(update))}) + ")";
    value = across_lanes(update.combine, value);
    condition = update.in_buffer;
  }
  const std::string element =
      values_.identifiers().buffers[update.buffer] + " + " + values_.scalar(update.offset);
  if (!update.overwrites) {
    value = combined(update.combine,
                     "load<" + type_name(update.value.type()) + ">(" + element + ")", value);
  }
  const std::string test =
      condition.is_constant(1) ? "" : "if (" + values_.scalar(condition) + ") ";
  values_.line(test + "store(" + element + ", " + value + ");");
}

void StoreWriter::write_lanes(const Update& update, const std::string& value, Value guard) {
  const Value step = values_.step_of(update.offset);
  const std::string& data = values_.identifiers().buffers[update.buffer];
  std::string mask = values_.mask(guard);
  if (!mask.empty()) mask = values_.declare("Mask<L>", mask);

  // A step that is only known at run time may be 0, and then the lanes meet.
  const bool may_meet = !step || !step.is_constant() || step.is_constant(0);
  if (!step || (may_meet && !update.overwrites && update.combine == Combine::Add)) {
    if (mask.empty()) mask = "splat<L>(true)";
    values_.line(std::string(update.overwrites ? "scatter(" : "scatter_add(") +
                 join({values_.lane_addresses(update.buffer, update.offset), value, mask}) + ");");
    return;
  }

  const Symbol offset = values_.symbol(update.offset);
  std::vector<std::string> arguments = {
      mask.empty() ? data + " + " + offset.name : "address(" + data + ", " + offset.name + ")"};
  const bool is_strided = !offset.step.is_constant(1);
  if (is_strided) arguments.push_back(values_.scalar(offset.step));
  arguments.push_back(
      update.overwrites
          ? value
          : combined(update.combine,
                     values_.load(update.buffer, update.value.type(), update.offset, mask), value));
  if (!mask.empty()) arguments.push_back(mask);
  // Most vectors of an edge term have no lane at the edge.
  const std::string test =
      guard == update.in_buffer || mask.empty() ? "" : "if (any(" + mask + ")) ";
  values_.line(test + (is_strided ? "store_strided(" : "store(") + join(arguments) + ");");
}

}  // namespace torch_ops

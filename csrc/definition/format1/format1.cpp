#include "definition/format1/format1.h"

#include <algorithm>
#include <stdexcept>
#include <unordered_map>

#include "ir/build.h"

namespace torch_ops::format1 {
namespace {

Mask over_all_inputs(const Routine& routine, const Mask& over_those_read) {
  const Usage& usage = routine.usage();
  if (over_those_read.size() != usage.input_count) {
    throw std::invalid_argument(routine.name() + " has no such derivative");
  }
  Mask mask(routine.input_count(), '0');
  for (size_t k = 0; k < usage.input_count; ++k) mask[usage.positions[k]] = over_those_read[k];
  return mask;
}

// As `number_domain` and `reduce` number them.
std::unordered_map<Value, int64_t> variable_numbers(const Program& program, const Values& nodes) {
  std::unordered_map<Value, int64_t> numbers;
  for (const Store& store : program.stores) {
    int64_t position = 0;
    for (const Value variable : store.domain) numbers.emplace(variable, position++);
  }
  for (const Value node : nodes) {
    if (node.kind() != Kind::Reduce) continue;
    int64_t number = -1 - (node.node().reduce_depth - 1) * kVariablesPerDepth;
    for (size_t k = 1; k < node.operands().size(); ++k) numbers.emplace(node[k], number--);
  }
  return numbers;
}

}  // namespace

Program as_traced(const Program& stored) {
  Values nodes = topological(stored.roots());
  std::sort(nodes.begin(), nodes.end());
  const std::unordered_map<Value, int64_t> numbers = variable_numbers(stored, nodes);
  Program program = stored;
  program.graph = std::make_shared<Graph>();
  ValueMap copies;
  for (const Value node : nodes) {
    Node copy = node.node();
    for (Value& operand : copy.operands) operand = copies.at(operand);
    if (numbers.count(node) != 0) copy.payload = numbers.at(node);
    copies[node] = program.graph->intern(std::move(copy));
  }
  if (program.graph->node_count() != nodes.size()) return stored;  // two variables became one
  for (Buffer& buffer : program.buffers) {
    for (Value& extent : buffer.shape) extent = copies.at(extent);
  }
  for (Store& store : program.stores) {
    store = transform(store, [&](Value value) { return copies.at(value); });
  }
  return program;
}

std::string kernel_key(const Routine& routine, const Variant& dense, Device device) {
  std::string key = routine.hash() + ":" + device_name(device) + ":";
  key.append(dtype_name(dense.compute)).append(dense.batch_rank == 0 ? ".0" : ".1");
  for (const TensorLayout& tensor : dense.tensors) {
    key.append(":").append(dtype_name(tensor.dtype));
    key.append(tensor.batch_axes == 0 ? ".0.0" : ".1.0");
  }
  return key;
}

// A path may end in "#" and a digest of the derivative. The path alone says which one is meant.
const Routine& follow(const Routine& formula, std::string_view path) {
  const Routine* routine = &formula;
  for (const auto& [needed, present] : steps_of(path.substr(0, path.find('#')))) {
    routine = needed.empty() ? &routine->jvp(over_all_inputs(*routine, present))
                             : &routine->vjp(over_all_inputs(*routine, needed), present);
  }
  return *routine;
}

}  // namespace torch_ops::format1

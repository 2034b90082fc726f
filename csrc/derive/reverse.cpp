// Reverse-mode derivatives. A load's adjoint is an add-store and a store's adjoint is a load, so
// the result is a program again. Forward mode is the reverse derivative of the reverse derivative
// with respect to its cotangents, which gives both modes the same slopes and guards.
#include <algorithm>
#include <cmath>
#include <map>

#include "derive/derive.h"
#include "derive/sweep.h"
#include "derive/written.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "ir/cycles.h"

namespace torch_ops {
namespace {

constexpr size_t kMaxOperations = 200000;
constexpr const char* kTooLarge =
    "the derivative has more than 200,000 operations; split the formula into several operators, "
    "or take a derivative of lower order";

// Whether `store` reaches every element of `buffer`, if it reaches all of the axis `except`.
bool covers(const Store& store, const Buffer& buffer, size_t except = SIZE_MAX) {
  Values seen = except == SIZE_MAX ? Values() : store.indices[except].free_variables();
  for (size_t axis = 0; axis < store.indices.size(); ++axis) {
    const Value index = store.indices[axis];
    if (axis == except) continue;
    if (index.kind() != Kind::Variable || index[1] != buffer.shape[axis] || contains(seen, index)) {
      return false;
    }
    seen.push_back(index);
  }
  return store.guard.is_constant(1) &&
         std::all_of(store.domain.begin(), store.domain.end(), is_axis);
}

// Whether one store reaches the state before each step of a scan, and the other the final state.
bool cover_together(const Store& steps, const Store& final, const Buffer& buffer) {
  for (size_t axis = 0; axis < buffer.shape.size(); ++axis) {
    const Value index = steps.indices[axis];
    if (index.free_variables().size() != 1) continue;
    const Value step = index.free_variables()[0];
    const bool is_rest = index == step
                             ? final.indices[axis] == step[1]
                             : (index - step).is_constant(1) && final.indices[axis].is_constant(0);
    if (is_rest && (buffer.shape[axis] - step[1]).is_constant(1) && covers(steps, buffer, axis) &&
        covers(final, buffer, axis)) {
      return true;
    }
  }
  return false;
}

// Adds the stores of the gradients to a program. The outputs that it had become temporaries.
class Reversal {
 public:
  // `seeds` maps outputs to the inputs that hold their cotangents, and `results` maps inputs to
  // the outputs that receive theirs.
  Reversal(Program& program, const std::map<int64_t, int64_t>& seeds,
           const std::map<int64_t, int64_t>& results)
      : program_(program),
        graph_(*program.graph),
        sweep_(graph_, [this](Value node) { return active_nodes_.count(node) != 0; }),
        written_(program),
        cotangents_(results) {
    for (const auto& entry : results) active_buffers_.insert(entry.first);
    cotangents_.insert(seeds.begin(), seeds.end());
  }

  void run(const std::vector<int64_t>& old_outputs) {
    std::vector<Store>& stores = program_.stores;
    stores.erase(std::remove_if(stores.begin(), stores.end(), std::mem_fn(&Store::is_check)),
                 stores.end());
    count_all_reads();
    const std::vector<int> levels = order_stores(program_);
    const std::vector<std::vector<int64_t>> cycles = buffer_cycles(program_);
    // In a circle, what is found of one buffer can be news to those before it.
    for (size_t known = SIZE_MAX; known != active_buffers_.size() + steep_buffers_.size();) {
      known = active_buffers_.size() + steep_buffers_.size();
      find_active();
      if (cycles.empty()) break;
    }

    // Outputs go together, whatever their level, so that they share one walk.
    std::map<int, Writers, std::greater<>> by_level;
    for (const Store& store : stores) {
      const bool is_output = program_.buffers[store.buffer].role == Role::Output;
      by_level[is_output ? INT32_MAX : levels[store.buffer]][store.buffer].push_back(store);
    }
    for (auto& [level, buffers] : by_level) {
      for (const std::vector<int64_t>& cycle : cycles) {
        if (buffers.count(cycle[0]) == 0) continue;
        Writers own;
        for (const int64_t buffer : cycle) own.insert(buffers.extract(buffer));
        reverse_cycle(own);
      }
      for (const auto& [buffer, writers] : buffers) {
        if (cotangents_.count(buffer) == 0 || active_buffers_.count(buffer) == 0) continue;
        const std::optional<int64_t> counter = count_reads(buffer, writers);
        seed(writers, [&](const Values& cell) {
          return counter ? not_equal(program_.load(*counter, cell), graph_.real(0)) : Value();
        });
      }
      sweep();
    }
    for (const auto& entry : adjoints_) {
      for (const Store& store : entry.second) stores.push_back(number_domain(store));
    }
    for (const int64_t output : old_outputs) program_.buffers[output].role = Role::Temporary;
    order_stores(program_);
  }

 private:
  using Writers = std::map<int64_t, std::vector<Store>>;

  void sweep() {
    sweep_.run([this](Value node, const Use& use) { propagate(node, use); });
  }

  // Counting the reads of a recurrence would double the work of its gradient. So a kernel skips the
  // elements whose cotangent is zero instead: WasRead offers both. Only the count can be derived
  // further, since a zero cotangent still has a slope.
  void count_all_reads() {
    if (!program_.has_recurrence()) return;
    rewrite(program_, [this](Value old, const Values& operands) {
      return old.is(Prim::WasRead) ? not_equal(operands[0], graph_.real(0)) : Value();
    });
  }

  // The buffers of a circle are seeded together, so their reads are known only afterwards. The
  // first attempt assumes that every element is read.
  void reverse_cycle(Writers buffers) {
    bool is_used = false;
    bool is_steep = false;
    for (auto entry = buffers.begin(); entry != buffers.end();) {
      is_used |= cotangents_.count(entry->first) != 0;
      const bool is_active = active_buffers_.count(entry->first) != 0;
      is_steep |= is_active && steep_buffers_.count(entry->first) != 0;
      entry = is_active ? std::next(entry) : buffers.erase(entry);
    }
    if (!is_used) return;
    for (const auto& entry : buffers) cotangent_buffer(entry.first);
    const Writers before = adjoints_;
    for (const auto& entry : buffers) seed(entry.second, [](const Values&) { return Value(); });
    sweep();
    const auto is_read = [this](const auto& entry) { return is_all_read(entry.first); };
    if (!is_steep || std::all_of(buffers.begin(), buffers.end(), is_read)) return;

    adjoints_ = before;
    std::map<int64_t, int64_t> counters;
    for (const auto& entry : buffers) {
      const int64_t buffer = entry.first;
      if (!is_all_read(buffer)) counters[buffer] = add_counter(buffer);
      seed(entry.second, [&](const Values& cell) {
        if (counters.count(buffer) == 0) return Value();
        return apply(Prim::WasRead, {program_.load(counters.at(buffer), cell),
                                     program_.load(cotangents_.at(buffer), cell)});
      });
    }
    sweep();
    for (const auto& [buffer, counter] : counters) count_into(counter, buffer);
  }

  bool is_all_read(int64_t buffer) {
    const Buffer& whole = program_.buffers[buffer];
    const std::vector<Store>& reads = adjoints_[cotangents_.at(buffer)];
    return std::any_of(reads.begin(), reads.end(), [&](const Store& read) {
      const auto completes = [&](const Store& last) { return cover_together(read, last, whole); };
      return covers(read, whole) ||
             (whole.recurrence && std::any_of(reads.begin(), reads.end(), completes));
    });
  }

  // A temporary with an element for each of the buffer's, which come in the opposite order.
  int64_t add_adjoint(int64_t buffer, const std::string& prefix) {
    Buffer adjoint = program_.buffers[buffer];
    adjoint.name = prefix + adjoint.name;
    if (adjoint.recurrence) adjoint.recurrence->is_reversed = !adjoint.recurrence->is_reversed;
    return program_.add_buffer(std::move(adjoint));
  }

  int64_t add_counter(int64_t buffer) { return add_adjoint(buffer, "reads_of_"); }

  void count_into(int64_t counter, int64_t buffer) {
    for (Store read : adjoints_[cotangents_.at(buffer)]) {
      read.buffer = counter;
      read.value = graph_.real(1);
      adjoints_[counter].push_back(std::move(read));
    }
  }

  bool is_active(Value node) const { return active_nodes_.count(node) != 0; }

  // A node is active if a slope leads from it to an input whose gradient is needed.
  void find_active() {
    std::unordered_set<Value> seen;
    for (const Store& store : program_.stores) {
      for (const Value node :
           topological({store.value}, [&](Value v) { return seen.insert(v).second; })) {
        if (node.type() != Type::Real) continue;
        const bool has_slope =
            node.kind() == Kind::Reduce ||
            (node.kind() == Kind::Apply && primitive(node.prim()).adjoint != nullptr);
        const Values& operands = node.operands();
        if (node.kind() == Kind::Load
                ? active_buffers_.count(node.integer()) != 0
                : has_slope && std::any_of(operands.begin(), operands.end(),
                                           [this](Value v) { return is_active(v); })) {
          active_nodes_.insert(node);
        }
      }
      if (is_active(store.value)) active_buffers_.insert(store.buffer);
      if (program_.format == Format::Two && !has_finite_slopes(store)) {
        steep_buffers_.insert(store.buffer);
      }
    }
  }

  // Whether a zero cotangent of `store` stays zero all the way to the inputs. Format::One only
  // looks as far as the store's own loads.
  bool has_finite_slopes(const Store& store) const {
    const Values nodes = topological({store.value}, [this](Value v) { return is_active(v); });
    return std::all_of(nodes.begin(), nodes.end(), [this](Value node) {
      if (node.kind() == Kind::Load) return steep_buffers_.count(node.integer()) == 0;
      const auto is_scale = [](Value v) { return v.is_constant() && std::abs(v.real()) < 1e9; };
      if (node.is(Prim::Mul) || node.is(Prim::Fma)) return is_scale(node[0]) || is_scale(node[1]);
      if (node.kind() == Kind::Reduce) return node.combine() == Combine::Add;
      return node.is(Prim::Add) || node.is(Prim::Sub) || node.is(Prim::Neg) ||
             node.is(Prim::Select);
    });
  }

  // An element of a temporary that nothing read has a zero cotangent but maybe an infinite slope.
  // Where that can happen, a buffer counts the reads of each element.
  std::optional<int64_t> count_reads(int64_t buffer, const std::vector<Store>& writers) {
    if (program_.buffers[buffer].role != Role::Temporary || is_all_read(buffer) ||
        std::all_of(writers.begin(), writers.end(),
                    [this](const Store& s) { return has_finite_slopes(s); })) {
      return std::nullopt;
    }
    const int64_t counter = add_counter(buffer);
    count_into(counter, buffer);
    return counter;
  }

  // `is_read` gives the condition under which a cell was read, or null if that does not matter.
  void seed(const std::vector<Store>& writers, const std::function<Value(const Values&)>& is_read) {
    for (const Store& store : writers) {
      if (written_.is_carrier(store.buffer)) {
        sweep_.send(store.value, {store.domain, 0, graph_.real(1)});
        continue;
      }
      const Values& shape = program_.buffers[store.buffer].shape;
      Use use{store.domain, 0, program_.load(cotangents_.at(store.buffer), store.indices)};
      use = sweep_.narrowed(use, store.guard);
      use = sweep_.narrowed(use, in_range(graph_, store.indices, shape));
      if (const Value condition = is_read(store.indices)) use = sweep_.narrowed(use, condition);
      sweep_.send(store.value, use);
    }
  }

  int64_t cotangent_buffer(int64_t buffer) {
    if (cotangents_.count(buffer) == 0) cotangents_[buffer] = add_adjoint(buffer, "grad_");
    return cotangents_.at(buffer);
  }

  // The terms that equal the extreme share its cotangent. A NaN extreme gives NaN to every term.
  Use share_among_ties(Value extreme, Use use) {
    const Value term = extreme[0];
    const Value ties =
        ~(extreme.combine() == Combine::Max ? less(term, extreme) : less(extreme, term));
    const Value count = reduce(Combine::Add, apply(Prim::ToReal, {ties}),
                               {extreme.operands().begin() + 1, extreme.operands().end()});
    use.cotangent = use.cotangent /
                    select(apply(Prim::IsNan, {extreme}), apply(Prim::Detach, {extreme}), count);
    return sweep_.narrowed(std::move(use), ties);
  }

  void propagate(Value node, const Use& use) {
    if (node.kind() == Kind::Load) {
      const int64_t target = cotangent_buffer(node.integer());
      adjoints_[target].push_back(
          {use.domain, target, node.operands(), use.cotangent, sweep_.condition(use)});
    } else if (node.kind() == Kind::Reduce) {
      const Use inner = Sweep::inside(use, node);
      sweep_.send(node[0], node.combine() == Combine::Add ? inner : share_among_ties(node, inner));
    } else if (node.is(Prim::Custom)) {
      cotangent_buffer(node[1].integer());
      propagate(node[0], use);
    } else if (node.is(Prim::Pullback)) {
      Use passed = use;
      const auto cotangent_of = [this](int64_t buffer) { return cotangent_buffer(buffer); };
      passed.cotangent = use.cotangent * written_.gradient(node, cotangent_of, adjoints_);
      sweep_.send(node[0], std::move(passed));
    } else {
      const Primitive& row = primitive(node.prim());
      for (int k = 0; k < row.arity; ++k) {
        if (!is_active(node[k])) continue;
        Use passed = sweep_.of_operand(use, node, k);
        passed.cotangent = row.adjoint(node, k, use.cotangent);
        if (passed.cotangent) sweep_.send(node[k], std::move(passed));
      }
    }
  }

  Program& program_;
  Graph& graph_;
  Sweep sweep_;
  WrittenBackwards written_;
  std::map<int64_t, int64_t> cotangents_;
  std::map<int64_t, std::vector<Store>> adjoints_;
  std::unordered_set<int64_t> active_buffers_;
  std::unordered_set<int64_t> steep_buffers_;  // those that may have an infinite slope
  std::unordered_set<Value> active_nodes_;
};

// A derivative in the making, which remembers where each of its inputs comes from.
struct Draft {
  Program program;
  std::map<int64_t, Origin> origins;

  explicit Draft(const Program& original) : program(clone(original)) {
    // The graph also holds the nodes that the result will not use.
    program.graph->set_limit(5 * kMaxOperations, kTooLarge);
    int index = 0;
    for (const int64_t input : program.buffers_with(Role::Input)) {
      origins[input] = {Origin::Kind::Input, index++};
    }
  }

  int64_t add_like(int64_t model, const std::string& prefix, Role role) {
    Buffer buffer = program.buffers[model];
    buffer.name = prefix + buffer.name;
    buffer.role = role;
    return program.add_buffer(std::move(buffer));
  }

  Derivative finish(std::vector<int> outputs) {
    Derivative derivative;
    for (const int64_t old_number : drop_unused_buffers(program, true)) {
      if (origins.count(old_number) != 0) derivative.inputs.push_back(origins.at(old_number));
    }
    if (topological(program.roots()).size() > kMaxOperations) throw LimitError(kTooLarge);
    derivative.program = clone(program);
    derivative.program.faults.clear();
    derivative.outputs = std::move(outputs);
    return derivative;
  }
};

std::vector<int> positions(const std::vector<bool>& mask) {
  std::vector<int> found;
  for (size_t k = 0; k < mask.size(); ++k) {
    if (mask[k]) found.push_back(static_cast<int>(k));
  }
  return found;
}

}  // namespace

Derivative vjp(const Program& program, const std::vector<bool>& needed,
               const std::vector<bool>& present) {
  Draft draft(program);
  const std::vector<int64_t> inputs = program.buffers_with(Role::Input);
  const std::vector<int64_t> outputs = program.buffers_with(Role::Output);
  std::map<int64_t, int64_t> seeds;
  std::map<int64_t, int64_t> results;
  for (const int k : positions(present)) {
    seeds[outputs.at(k)] = draft.add_like(outputs[k], "grad_", Role::Input);
    draft.origins[seeds[outputs[k]]] = {Origin::Kind::OutputGradient, k};
  }
  for (const int k : positions(needed)) {
    results[inputs.at(k)] = draft.add_like(inputs[k], "grad_", Role::Output);
  }
  Reversal(draft.program, seeds, results).run(outputs);
  return draft.finish(positions(needed));
}

Program beside_vjp(const Program& program, const std::vector<bool>& needed) {
  Draft draft(program);
  Program& joint = draft.program;
  const std::vector<int64_t> inputs = program.buffers_with(Role::Input);
  std::map<int64_t, int64_t> seeds;
  std::map<int64_t, int64_t> results;
  for (const int64_t output : program.buffers_with(Role::Output)) {
    if (program.buffers[output].type == Type::Real)
      seeds[output] = draft.add_like(output, "grad_", Role::Input);
  }
  for (const int k : positions(needed)) {
    results[inputs.at(k)] = draft.add_like(inputs[k], "grad_", Role::Output);
  }
  std::vector<Store> stores = joint.stores;
  Reversal(joint, seeds, results).run({});
  for (size_t k = program.buffers.size(); k < joint.buffers.size(); ++k)
    joint.buffers[k].is_gradient = true;
  std::copy_if(joint.stores.begin(), joint.stores.end(), std::back_inserter(stores),
               [&joint](const Store& store) { return joint.buffers[store.buffer].is_gradient; });
  joint.stores = std::move(stores);
  return clone(joint);
}

Derivative jvp(const Program& program, const std::vector<bool>& present) {
  Draft draft(program);
  const std::vector<int64_t> inputs = program.buffers_with(Role::Input);
  const std::vector<int64_t> outputs = program.buffers_with(Role::Output);
  std::vector<int> real_outputs;
  std::map<int64_t, int64_t> cotangents;
  std::map<int64_t, int64_t> gradients;
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (program.buffers[outputs[k]].type != Type::Real) continue;
    real_outputs.push_back(static_cast<int>(k));
    cotangents[outputs[k]] = draft.add_like(outputs[k], "grad_", Role::Input);
  }
  for (const int k : positions(present)) {
    gradients[inputs.at(k)] = draft.add_like(inputs[k], "grad_", Role::Output);
  }
  Reversal(draft.program, cotangents, gradients).run(outputs);

  const std::vector<int64_t> gradient_outputs = draft.program.buffers_with(Role::Output);
  std::map<int64_t, int64_t> seeds;
  std::map<int64_t, int64_t> results;
  for (const int k : positions(present)) {
    const int64_t tangent = draft.add_like(inputs[k], "tangent_", Role::Input);
    seeds[gradients[inputs[k]]] = tangent;
    draft.origins[tangent] = {Origin::Kind::InputTangent, k};
  }
  for (const auto& [output, cotangent] : cotangents) {
    results[cotangent] = draft.add_like(output, "tangent_", Role::Output);
  }
  Reversal(draft.program, seeds, results).run(gradient_outputs);
  for (const Value node : topological(draft.program.roots())) {
    if (node.kind() != Kind::Load || results.count(node.integer()) == 0) continue;
    throw LimitError(
        "it has no forward-mode derivative, since a backward that it calls is not linear in the "
        "gradient; use reverse mode");
  }
  return draft.finish(std::move(real_outputs));
}

}  // namespace torch_ops

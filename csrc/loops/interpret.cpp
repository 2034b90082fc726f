#include "loops/interpret.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/affine.h"
#include "ir/cycles.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/checked_memory.h"
#include "loops/nest.h"
#include "loops/steps/steps.h"
#include "loops/validate_tree.h"

namespace torch_ops {
namespace {

// So short that small tensors have several.
constexpr int64_t kTileLength = 3;

class Interpreter {
 public:
  Interpreter(const Tree& tree, const std::vector<int64_t>& sizes,
              const std::vector<Scalar>& attributes, int64_t most_steps)
      : tree_(tree),
        program_(tree.program),
        values_(
            program_, sizes, attributes, [this](Value node) { return load(node); }, most_steps),
        buffers_(program_.buffers.size()) {}

  Interpretation run(const std::vector<std::vector<Scalar>>& inputs) {
    const int64_t most_steps = values_.steps_left();
    prepare_buffers(inputs);
    with_steps(kTop, program_.stores, [this](const Store& store) {
      const Write write = as_write(store);
      if (store.is_product) return run_product({MatrixProduct{}, store.domain, {{write}}});
      values_.for_each_point(store.domain, 0, [&] {
        store.is_check() ? execute(Check{store.guard, store.fault, store.indices}) : execute(write);
      });
      values_.forget();
    });
    with_steps(kTop, tree_.body, [this](const Statement& statement) { execute(statement); });

    Interpretation result{{}, std::move(counts_)};
    result.counts["steps"] = most_steps - values_.steps_left();
    result.counts["instructions"] = values_.instructions();
    for (const int64_t id : program_.buffers_with(Role::Output)) {
      Array& array = result.outputs.emplace_back();
      for (size_t k = 0; k < buffers_[id].memory.size(); ++k) {
        array.elements.push_back(buffers_[id].memory.read(static_cast<int64_t>(k), {}));
      }
    }
    return result;
  }

 private:
  struct Stored {
    std::vector<int64_t> shape;
    Combine combine = Combine::Add;
    Allocate placement{kNoBuffer};
    CheckedMemory memory;
    std::vector<CheckedMemory> slots;  // of a ring
    bool is_written = false;
  };

  template <class Items, class Visit>
  void with_steps(int64_t scope, const Items& items, const Visit& visit) {
    follow_scopes(program_, scope, items.begin(), items.end(), visit,
                  [this](int64_t loop, const auto& body) {
                    values_.for_each_step(loop, [&] {
                      count("serial");
                      for (int64_t id = 0; id < static_cast<int64_t>(buffers_.size()); ++id) {
                        if (program_.buffers[id].scope != loop) continue;
                        if (program_.loops[loop].tiled)
                          buffers_[id].shape = extents(program_.buffers[id].shape);
                        for (CheckedMemory& slot : buffers_[id].slots)
                          slot = fresh(id, slot.size());
                        if (buffers_[id].is_written) memory(id) = fresh(id, memory(id).size());
                      }
                      body();
                    });
                  });
  }

  CheckedMemory& memory(int64_t buffer) {
    Stored& owner = buffers_[memory_of(program_, buffer)];
    if (!program_.buffers[buffer].step) return owner.memory;
    return owner.slots.at(values_.integer(slot_of(program_, buffer)));
  }

  CheckedMemory fresh(int64_t buffer, size_t count) const {
    CheckedMemory memory(program_.buffers[buffer].name, count);
    if (tree_.starts_filled && program_.buffers[buffer].role != Role::Input) {
      memory.fill(identity_scalar(buffers_[buffer].combine));
    }
    return memory;
  }

  void prepare_buffers(const std::vector<std::vector<Scalar>>& inputs) {
    const auto note = [this](const Store& store) {
      if (store.is_check()) return;
      buffers_[store.buffer].combine = store.combine;
      buffers_[store.buffer].is_written = true;
    };
    std::for_each(program_.stores.begin(), program_.stores.end(), note);
    for (const Write* write : writes_in(tree_.body)) note(*write);
    std::set<int64_t> placed;
    walk(tree_.body, [&placed](const Statement& statement) {
      if (const auto* memory = statement.as<Allocate>()) placed.insert(memory->buffer);
    });
    auto input = inputs.begin();
    for (int64_t id = 0; id < static_cast<int64_t>(buffers_.size()); ++id) {
      const Buffer& buffer = program_.buffers[id];
      buffers_[id].shape = extents(longest_extents(buffer.shape));
      if (placed.count(id) == 0 && !buffer.is_view()) allocate(Allocate{id});
      if (buffer.role != Role::Input) continue;
      CheckedMemory& memory = buffers_[id].memory;
      if (input == inputs.end() || input->size() != memory.size()) {
        throw std::invalid_argument("expected " + std::to_string(memory.size()) + " elements for " +
                                    buffer.name);
      }
      for (size_t k = 0; k < memory.size(); ++k) memory.start(static_cast<int64_t>(k), (*input)[k]);
      ++input;
    }
  }

  std::vector<int64_t> extents(const Values& shape) {
    std::vector<int64_t> all;
    for (const Value extent : shape) all.push_back(std::max<int64_t>(values_.integer(extent), 0));
    return all;
  }

  void allocate(const Allocate& placement) {
    const Buffer& buffer = program_.buffers[placement.buffer];
    Stored& stored = buffers_[placement.buffer];
    const Values shape = stored_shape(program_, tasks_, placement);
    size_t count = 1;
    for (const int64_t extent : extents(tasks_ != nullptr ? shape : longest_extents(shape))) {
      if (__builtin_mul_overflow(count, extent, &count)) throw std::bad_alloc();
    }
    const int64_t slots = buffer.slots ? values_.integer(buffer.slots) : 1;
    if (placement.takes_over != kNoBuffer) {
      buffers_[placement.takes_over].memory = {program_.buffers[placement.takes_over].name, 0};
    } else if (buffer.role == Role::Temporary && stored.placement.buffer == kNoBuffer) {
      counts_["allocated"] += static_cast<int64_t>(count) * slots;
    }
    stored.placement = placement;
    stored.memory = fresh(placement.buffer, count);
    if (buffer.slots) stored.slots.assign(slots, stored.memory);
  }

  // None if the element is outside the buffer's shape.
  std::optional<int64_t> offset_of(int64_t buffer, const Values& indices, bool is_flat) {
    const std::vector<int64_t>& shape = buffers_[buffer].shape;
    const Allocate& placement = buffers_[buffer].placement;
    const int64_t first = placement.is_tile ? tile_.first : 0;
    if (is_flat) return values_.integer(indices[0]) - first;
    int64_t offset = 0;
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      const int64_t index = values_.integer(indices[axis]);
      if (index < 0 || index >= shape[axis]) return std::nullopt;
      if (placement.folded_axes.count(axis) != 0) continue;
      const bool is_tiled = placement.is_tile && axis + 1 == indices.size();
      offset = offset * (is_tiled ? tasks_->longest_tile : shape[axis]) + index;
    }
    return offset - first;
  }

  void count_access(const char* kind, const Values& indices) {
    ++counts_[kind];
    if (!lanes_ || !any_uses(indices, lanes_)) return;
    const bool is_contiguous = !any_uses({indices.begin(), indices.end() - 1}, lanes_) &&
                               slope(indices.back(), lanes_) == 1;
    ++counts_[is_contiguous ? "contiguous" : "scattered"];
  }

  Scalar load(Value node) {
    const bool is_flat = node.kind() == Kind::Read;
    if (is_flat && !values_.holds(node[1])) return {};
    const std::optional<int64_t> offset = offset_of(node.integer(), node.operands(), is_flat);
    if (!offset) return {};
    count_access("loads", is_flat ? Values{node[0]} : node.operands());
    const Scalar element = memory(node.integer()).read(*offset, thread_);
    const bool converts = node.type() != program_.buffers[node.integer()].type;
    return converts ? Scalar{static_cast<double>(element.integer)} : element;
  }

  // The coordinates on which the tasks that meet in this write must agree. None if none may meet.
  std::optional<std::vector<int64_t>> owner_of(const Write& write) const {
    if (write.mode != Write::Mode::Merge || write.combine == Combine::Set) return std::nullopt;
    const Share* share = tasks_ == nullptr ? nullptr : share_of(*tasks_, write.buffer);
    const size_t owned = share == nullptr ? 0 : share->owned;
    return std::vector(task_.begin(), task_.begin() + static_cast<ptrdiff_t>(owned));
  }

  void execute(const Write& write, const Scalar* total = nullptr) {
    if (!values_.holds(write.exists) || !values_.holds(write.guard)) return;
    const Scalar value = total != nullptr ? *total : values_(write.value);
    const bool is_flat = tree_.is_flat && thread_.phase != 0;
    const std::optional<int64_t> offset = offset_of(write.buffer, write.indices, is_flat);
    if (!offset) return;
    count_access("writes", write.indices);
    const auto owner = owner_of(write);
    counts_["merges"] += owner ? 1 : 0;
    memory(write.buffer)
        .write(*offset, write.combine, program_.buffers[write.buffer].type, value, thread_, owner);
  }

  void execute(const Check& check) {
    if (values_.holds(check.failed)) values_.raise(check.fault, check.reported);
  }

  void execute(const Accumulate& term) {
    if (!values_.holds(term.guard)) return;
    auto& [combine, total] = totals_.at(term.total);
    total = combine_scalars(combine, term.value.type(), total, values_(term.value));
  }

  void execute(const Block& block) {
    for (const Statement& statement : block) {
      const auto* interior = statement.as<Interior>();
      if (interior != nullptr && !holds(*interior)) continue;
      execute(statement);
      if (interior != nullptr) return;
    }
  }

  void execute(const Statement& statement) {
    std::visit(
        Overloaded{
            [&](const Write& write) { execute(write); },
            [&](const Check& check) { execute(check); },
            [&](const Accumulate& term) { execute(term); },
            [&](const Prefetch&) { ++counts_["prefetches"]; },
            [&](const Allocate& placement) { allocate(placement); },
            [&](const Fill& fill) { run_fill(fill); },
            [&](const Tasks& tasks) { run_tasks(statement, tasks); },
            [&](const Phase&) { run_phase(statement); },
            [&](const Loop&) { loop(statement.variables, 0, [&] { execute(statement.body); }); },
            [&](const Lanes&) { run_lanes(statement); },
            [&](const If& branch) {
              values_.holds(branch.condition) ? execute(statement.body) : count("skipped");
            },
            [&](const Interior&) { count("interior"), execute(statement.body); },
            [&](const Sums& sums) { run_sums(statement, sums); },
            [&](const MatrixProduct&) { run_product(statement); },
        },
        statement.what);
  }

  void count(const char* what) { ++counts_[what]; }

  bool holds(const Interior& interior) {
    const __int128 lane = values_.integer(lanes_);
    return std::all_of(interior.requirements.begin(), interior.requirements.end(),
                       [&](const Requirement& requirement) {
                         const __int128 index =
                             values_.integer(requirement.base) + requirement.slope * lane;
                         return index >= 0 && index < values_.integer(requirement.size);
                       });
  }

  // Like Evaluator::for_each_point, but a tiled variable keeps to the task's tile.
  void loop(const Values& variables, size_t first, const std::function<void()>& visit) {
    if (first == variables.size()) return visit();
    const Value variable = variables[first];
    const bool is_tiled = tasks_ != nullptr && variable == tasks_->tiled;
    const auto [begin, end] =
        is_tiled ? tile_ : std::pair(values_.integer(variable[0]), values_.integer(variable[1]));
    values_.for_each(variable, begin, end, [&] { loop(variables, first + 1, visit); });
  }

  void run_fill(const Fill& fill) {
    counts_["filled"] += static_cast<int64_t>(memory(fill.buffer).size());
    memory(fill.buffer).fill(identity_scalar(fill.combine));
  }

  // Tasks that run steps take turns at each phase, so that all can start a step's buffers afresh.
  void run_tasks(const Statement& statement, const Tasks& tasks) {
    if (tasks.is_fallback && has_launched_) return;
    has_launched_ = !tasks.condition || values_.holds(tasks.condition);
    if (!has_launched_) return;
    count("launches");
    if (tasks.condition) count(tasks.longest_row > 0 ? "kept_rows" : "packed");
    if (tasks.skew) count("skewed");
    const int64_t launch = ++clock_;
    tasks_ = &tasks;
    if (runs_steps(statement)) {
      with_steps(statement.scope, statement.body, [&](const Statement& phase) {
        for_each_task(statement, launch, [&] { execute(phase); });
      });
    } else {
      for_each_task(statement, launch, [&] { count("tasks"), execute(statement.body); });
    }
    tasks_ = nullptr;
  }

  void for_each_task(const Statement& statement, int64_t launch,
                     const std::function<void()>& visit) {
    const int64_t length = tasks_->tiled ? values_.integer(tasks_->tiled[1]) : 1;
    int64_t number = 0;
    values_.for_each_point(statement.variables, 0, [&] {
      for (int64_t begin = 0; begin < length; begin += kTileLength) {
        task_.clear();
        for (const Value variable : statement.variables) task_.push_back(values_.integer(variable));
        task_.push_back(begin);
        tile_ = {begin, std::min(begin + kTileLength, length)};
        thread_ = {launch, ++number, 0, 0};
        visit();
      }
    });
    thread_ = {};
  }

  void run_phase(const Statement& phase) {
    values_.forget();
    thread_.phase = ++clock_;
    counts_["registers"] = std::max<int64_t>(counts_["registers"], phase.as<Phase>()->registers);
    for (const Write* write : writes_in(phase.body)) {
      if (write->mode != Write::Mode::First) continue;
      loop(writing_loops(*write, Nest(phase).loops()), 0, [&] {
        const std::optional<int64_t> offset = offset_of(write->buffer, write->indices, false);
        if (!offset || !values_.holds(write->exists)) return;
        memory(write->buffer).start(*offset, identity_scalar(write->combine));
      });
    }
    execute(phase.body);
  }

  // The host checks no index, so each must be in range.
  void run_product(const Statement& statement) {
    const Write& write = *statement.body[0].as<Write>();
    values_.forget();
    if (!values_.holds(write.guard)) return;
    count("products");
    const auto place = [this](int64_t buffer, const Values& indices) {
      return offset_of(buffer, indices, false).value_or(-1);
    };
    CheckedMemory& result = memory(write.buffer);
    if (write.mode == Write::Mode::First) {
      loop(those(statement.variables, [&](Value v) { return any_uses(write.indices, v); }), 0,
           [&] { result.start(place(write.buffer, write.indices), {}); });
    }
    loop(statement.variables, 0, [&] {
      double term = 1;
      for (const Value load : write.value.operands()) {
        term *= memory(load.integer()).read(place(load.integer(), load.operands()), {}).real;
      }
      count("multiplied");
      if (write.is_half_guarded && !std::isfinite(term)) count("has_nan");
      result.write(place(write.buffer, write.indices), Combine::Add, Type::Real, {term}, {}, {});
    });
  }

  void run_lanes(const Statement& statement) {
    const Value around = std::exchange(lanes_, statement.variables.back());
    loop(statement.variables, 0, [&] {
      if (tree_.target.is_gpu) thread_.lane = ++clock_;
      count("lanes");
      execute(statement.body);
    });
    thread_.lane = 0;
    lanes_ = around;
  }

  void run_sums(const Statement& statement, const Sums& sums) {
    for (const Total& total : sums.totals) {
      totals_[total.id] = {total.combine, identity_scalar(total.combine)};
    }
    execute(statement.body);
    for (const Total& total : sums.totals) {
      const Scalar result = totals_[total.id].second;
      total.reduction ? values_.define(total.reduction, result)
                      : execute(total.destination, &result);
    }
  }

  const Tree& tree_;
  const Program& program_;
  Evaluator values_;
  std::vector<Stored> buffers_;
  std::map<int64_t, std::pair<Combine, Scalar>> totals_;
  std::map<std::string, int64_t> counts_;

  // Where the run is.
  const Tasks* tasks_ = nullptr;
  bool has_launched_ = false;
  std::vector<int64_t> task_;
  std::pair<int64_t, int64_t> tile_;
  Value lanes_;
  Thread thread_;
  int64_t clock_ = 0;
};

}  // namespace

Interpretation interpret(const Tree& tree, const std::vector<int64_t>& sizes,
                         const std::vector<Scalar>& attributes,
                         const std::vector<std::vector<Scalar>>& inputs, int64_t most_steps) {
  validate(tree);
  if (!buffer_cycles(tree.program).empty()) {  // they have no order to run in yet
    Tree ordered = tree;
    form_loops(ordered.program);
    order_stores(ordered.program);
    return interpret(ordered, sizes, attributes, inputs, most_steps);
  }
  return Interpreter(tree, sizes, attributes, most_steps).run(inputs);
}

}  // namespace torch_ops

// A gradient's loop needs the forward's steps in the opposite order. Keeping all n of them would
// take too much memory. With segments of k steps, n / k checkpoints and k steps are kept instead,
// and each step is computed twice.
#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"
#include "loops/steps/drafts.h"

namespace torch_ops {
namespace {

// The loads by which `reader` takes the steps of `source` that it has reached itself.
Values stepwise_loads(const Program& program, const Draft& reader, const Draft& source) {
  std::set<Value> found;
  for (const Store& store : program.stores) {
    for (const Value load : store.scope == reader.loop ? loads_of(store) : Values()) {
      const std::optional<size_t> axis = time_axis(program, source, load.integer());
      if (axis && offset_from(reader.step, load[*axis])) found.insert(load);
    }
  }
  return {found.begin(), found.end()};
}

// Whether the source could make the load itself, at the same step.
bool is_known_by_then(const Program& program, const Draft& reader, const Draft& source,
                      Value load) {
  const size_t axis = *time_axis(program, source, load.integer());
  const int64_t read = *offset_from(reader.step, load[axis]);
  return std::all_of(program.stores.begin(), program.stores.end(), [&](const Store& store) {
    if (store.buffer != load.integer()) return true;
    if (store.scope != source.loop) return source.axes.count(store.buffer) != 0;
    const std::optional<int64_t> written = offset_from(source.step, store.indices[axis]);
    return written && source.lag(*written, read) >= 0;
  });
}

// Where a reader needs several fields only to compute one value, the source keeps that instead.
void keep_fewer_values(Program& program, const Draft& reader, const Draft& source) {
  const Values wanted = stepwise_loads(program, reader, source);
  std::set<int64_t> buffers;
  size_t rank = 0;
  for (const Value load : wanted) {
    if (!is_known_by_then(program, reader, source, load)) return;
    buffers.insert(load.integer());
    rank = std::max(rank, load.operands().size() - 1);
  }
  Values roots;
  for (const Store& store : program.stores) {
    if (store.scope == reader.loop) roots = joined(std::move(roots), store.roots());
  }
  // What the source could compute, and the part of that which needs its buffers.
  std::set<Value> possible;
  std::set<Value> needs_source;
  for (const Value node : topological(roots)) {
    const Values& operands = node.operands();
    const auto is_in = [](const std::set<Value>& set) {
      return [&set](Value value) { return set.count(value) != 0; };
    };
    const bool is_wanted = contains(wanted, node);
    const bool is_foreign = node.kind() == Kind::Load && !is_wanted &&
                            program.buffers[node.integer()].role != Role::Input;
    if (!is_foreign && std::all_of(operands.begin(), operands.end(), is_in(possible)))
      possible.insert(node);
    if (is_wanted || std::any_of(operands.begin(), operands.end(), is_in(needs_source)))
      needs_source.insert(node);
  }
  std::set<Value> kept;
  bool can_keep = true;
  topological(roots, [&](Value node) {
    if (needs_source.count(node) == 0 || possible.count(node) == 0)
      return needs_source.count(node) != 0;
    const Values& variables = node.free_variables();
    can_keep &= node.kind() != Kind::Variable && variables.size() <= rank &&
                std::all_of(variables.begin(), variables.end(), is_axis);
    kept.insert(node);
    return false;
  });
  if (!can_keep || kept.size() >= buffers.size()) return;

  ValueMap loads;
  for (const Value value : kept) {
    const Values cell = in_loop_order(value.free_variables());
    Buffer buffer{"kept", Role::Temporary, value.type(),
                  joined({reader.count()}, extents_of(cell))};
    buffer.scope = program.loops[source.loop].parent;
    Store store = program.assignment(program.add_buffer(std::move(buffer)), cell, value);
    store.indices.insert(store.indices.begin(), reader.step);
    loads[value] = program.load(store.buffer, store.indices);
    store.scope = source.loop;
    program.stores.push_back(with_step(store, reader.step, source.step));
  }
  Rewriter rewriter(*program.graph, [&](Value old, const Values&) {
    return loads.count(old) != 0 ? loads.at(old) : Value();
  });
  for (Store& store : program.stores) {
    if (store.scope == reader.loop) store = transform(store, std::ref(rewriter));
  }
}

class Checkpointer {
 public:
  Checkpointer(Program& program, const Draft& source, const Depths& depths)
      : program_(program),
        graph_(*program.graph),
        source_(source),
        depths_(depths),
        scope_(program.loops[source.loop].parent) {}

  std::vector<int64_t> run(const Drafts& all) {
    std::vector<int64_t> copies;
    for (const Draft& reader : all) {
      const std::set<int64_t> rings =
          reader.source == source_.loop ? rings_read_in(reader.loop) : std::set<int64_t>();
      if (rings.empty()) continue;
      if (!interval_) save_checkpoints(rings.size());
      copies.push_back(recompute_for(reader, rings));
    }
    return copies;
  }

 private:
  std::set<int64_t> rings_read_in(int64_t loop) const {
    std::set<int64_t> rings;
    for (const Buffer& view : program_.buffers) {
      if (view.scope == loop && depths_.count(view.memory) != 0) rings.insert(view.memory);
    }
    return rings;
  }

  // The one for which the checkpoints and the steps of one segment take equal room.
  Value best_interval(size_t rings_read) const {
    int64_t saved = 0;
    for (const auto& entry : depths_) saved += entry.second;
    const Value ratio = graph_.real(static_cast<double>(saved) / static_cast<double>(rings_read));
    const Value steps =
        apply(Prim::ToReal, {apply(Prim::Maximum, {source_.count(), graph_.integer(0)})});
    return apply(Prim::ToInt, {apply(Prim::Sqrt, {ratio * steps})});
  }

  // Puts a loop over the segments around `loop`, and returns it.
  int64_t cut_into_segments(int64_t loop) {
    const auto segments = static_cast<int64_t>(program_.loops.size());
    const Value one = graph_.integer(1);
    const Value count = apply(Prim::FloorDiv, {source_.count() + interval_ - one, interval_});
    const Value segment = graph_.step(segments, count);
    program_.loops.push_back(
        {scope_, segment, segment[0], count, program_.loops[loop].is_reversed});
    StepLoop& steps = program_.loops[loop];
    steps.parent = segments;
    steps.begin = segment * interval_;
    steps.end = apply(Prim::Minimum, {steps.begin + interval_, source_.count()});
    steps.is_segment = true;
    return segments;
  }

  // The step that comes `lag` before the first that the source takes in a segment.
  Value before_segment(int64_t loop, int64_t lag) const {
    const StepLoop& steps = program_.loops[loop];
    return source_.order.is_reversed ? steps.end + graph_.integer(lag - 1)
                                     : steps.begin - graph_.integer(lag);
  }

  void save_checkpoints(size_t rings_read) {
    const int64_t chosen = source_.order.checkpoint;
    const Value wanted = chosen > 0 ? graph_.integer(chosen) : best_interval(rings_read);
    interval_ =
        apply(Prim::Maximum, {apply(Prim::Minimum, {wanted, source_.count()}), graph_.integer(1)});
    const int64_t segments = cut_into_segments(source_.loop);
    const Value segment = program_.loops[segments].step;
    for (const auto& [ring, depth] : depths_) {
      const Buffer model = program_.buffers[ring];
      const Values cell = variables_over(graph_, model.shape);
      for (int64_t lag = 1; lag <= depth; ++lag) {
        Buffer saved{"checkpoints_of_" + model.name, Role::Temporary, model.type,
                     joined({segment[1]}, model.shape)};
        saved.scope = scope_;
        saved.recurrence = source_.order;
        const int64_t slot = add_view(program_, ring, segments, before_segment(source_.loop, lag),
                                      Shows::StartOfStep);
        Store store = program_.assignment(program_.add_buffer(std::move(saved)), cell,
                                          program_.load(slot, cell));
        store.indices.insert(store.indices.begin(), segment);
        store.scope = segments;
        checkpoints_[ring].push_back(store.buffer);
        program_.stores.push_back(std::move(store));
      }
    }
  }

  int64_t recompute_for(const Draft& reader, const std::set<int64_t>& rings_read) {
    const int64_t segments = cut_into_segments(reader.loop);
    const auto again = static_cast<int64_t>(program_.loops.size());
    StepLoop steps = program_.loops[reader.loop];
    steps.step = graph_.step(again, source_.count());
    steps.is_reversed = source_.order.is_reversed;
    program_.loops.push_back(steps);

    std::map<int64_t, int64_t> copies;
    for (const auto& [ring, depth] : depths_) {
      Buffer copy = program_.buffers[ring];
      if (rings_read.count(ring) != 0) copy.slots = interval_ + graph_.integer(depth);
      copy.scope = segments;
      const Values cell = variables_over(graph_, copy.shape);
      copies[ring] = program_.add_buffer(std::move(copy));
      for (int64_t lag = 1; lag <= depth; ++lag) {
        const int64_t slot =
            add_view(program_, copies[ring], segments, before_segment(again, lag), Shows::Current);
        const Value saved = program_.load(checkpoints_[ring][lag - 1],
                                          joined({program_.loops[segments].step}, cell));
        program_.stores.push_back(program_.assignment(slot, cell, saved));
      }
    }
    for (Buffer& view : program_.buffers) {
      if (view.scope == reader.loop && rings_read.count(view.memory) != 0)
        view.memory = copies.at(view.memory);
    }
    copy_steps(again, copies);
    return again;
  }

  // What the copy stores needlessly is dropped with all else that nothing reads.
  void copy_steps(int64_t again, std::map<int64_t, int64_t>& copies) {
    Rewriter rewriter(graph_, [&](Value old, const Values& indices) {
      if (old == source_.step) return program_.loops[again].step;
      const bool is_copied = old.kind() == Kind::Load && copies.count(old.integer()) != 0;
      return is_copied ? program_.load(copies.at(old.integer()), indices) : Value();
    });
    for (int64_t id = 0, count = static_cast<int64_t>(program_.buffers.size()); id < count; ++id) {
      Buffer copy = program_.buffers[id];
      if (copy.scope != source_.loop) continue;
      if (copy.is_view() && !copy.step) {
        copies[id] = copy.memory;  // it holds every step by now
        continue;
      }
      copy.scope = again;
      if (copy.is_view())
        std::tie(copy.memory, copy.step) = std::pair(copies.at(copy.memory), rewriter(copy.step));
      copies[id] = program_.add_buffer(std::move(copy));
    }
    for (size_t k = 0, count = program_.stores.size(); k < count; ++k) {
      const Store store = program_.stores[k];
      if (store.scope != source_.loop || copies.count(store.buffer) == 0) continue;
      Store& copy = program_.stores.emplace_back(transform(store, std::ref(rewriter)));
      copy.buffer = copies.at(store.buffer);
      copy.scope = again;
    }
  }

  Program& program_;
  Graph& graph_;
  const Draft& source_;
  const Depths& depths_;
  const int64_t scope_;
  Value interval_;
  std::map<int64_t, std::vector<int64_t>> checkpoints_;  // of each ring, by lag
};

}  // namespace

// A loop that reads another is not computed again itself: that would nest the segments.
void choose_sources(Program& program, Drafts& drafts) {
  std::set<int64_t> sources;
  for (Draft& reader : drafts) {
    for (const Draft& source : drafts) {
      if (sources.count(reader.loop) != 0 || source.loop == reader.loop || source.source != kTop ||
          source.count() != reader.count() || stepwise_loads(program, reader, source).empty()) {
        continue;
      }
      reader.source = source.loop;
      sources.insert(source.loop);
      keep_fewer_values(program, reader, source);
      break;
    }
  }
}

std::vector<int64_t> add_checkpoints(Program& program, const Draft& source, const Depths& depths,
                                     const Drafts& all) {
  return Checkpointer(program, source, depths).run(all);
}

}  // namespace torch_ops

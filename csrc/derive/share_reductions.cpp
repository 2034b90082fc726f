#include <algorithm>
#include <map>
#include <set>

#include "derive/restate.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "ir/cycles.h"

namespace torch_ops {
namespace {

struct Span {
  Value first;
  Value last;
};

// The values that `index` may take, unless it might skip most of them.
std::optional<Span> span_of(Value index) {
  Graph& graph = index.graph();
  const Value one = graph.integer(1);
  std::map<Value, Span> spans;
  const auto of = [&spans](Value node) {
    return is_call_constant(node) ? Span{node, node} : spans.at(node);
  };
  for (const Value node : topological({index}, [](Value v) { return !is_call_constant(v); })) {
    Span& span = spans[node];
    if (node.kind() == Kind::Variable) {
      span = {of(node[0]).first, of(node[1]).last - one};
    } else if (node.kind() == Kind::Affine) {
      span.first = span.last = graph.integer(node.integer());
      for (const auto& [term, scale] : Affine(node).terms) {
        if (scale != 1 && scale != -1 && !is_call_constant(term)) return {};
        span.first =
            span.first + graph.integer(scale) * (scale > 0 ? of(term).first : of(term).last);
        span.last = span.last + graph.integer(scale) * (scale > 0 ? of(term).last : of(term).first);
      }
    } else if (node.type() == Type::Int && (node.is(Prim::Minimum) || node.is(Prim::Maximum))) {
      span = {apply(node.prim(), {of(node[0]).first, of(node[1]).first}),
              apply(node.prim(), {of(node[0]).last, of(node[1]).last})};
    } else if (node.type() == Type::Int && node.is(Prim::FloorDiv) && is_call_constant(node[1])) {
      const auto divided = [node](Value value) { return apply(Prim::FloorDiv, {value, node[1]}); };
      const Span whole = of(node[0]);
      if (node[1].is_constant() && node[1].integer() > 0 && node[1].integer() <= INT32_MAX) {
        span = {divided(whole.first), divided(whole.last + node[1]) - one};  // as a count of pieces
      } else {
        const Values ends = {divided(whole.first), divided(whole.last)};
        span = {apply(Prim::Minimum, ends), apply(Prim::Maximum, ends)};
      }
    } else {
      return {};
    }
  }
  return of(index);
}

// `value` with `point` in the place of `key`, also where that is shifted or implied by a remainder.
Value with_key(Value value, Value key, Value point) {
  const Affine sum(key);
  return Rewriter(value.graph(), [&](Value old, const Values&) {
    if (old.type() != Type::Int) return Value();
    if (Affine(old).terms == sum.terms) return point + (old - key);
    const bool is_rest = old.is(Prim::FloorMod) && key.is(Prim::FloorDiv) &&
                         old.operands() == key.operands() && key[1].is_constant();
    return is_rest ? key[0] - key[1] * point : Value();
  })(value);
}

bool has_attribute(const Values& values) {
  const Values nodes = topological(values);
  return std::any_of(nodes.begin(), nodes.end(),
                     [](Value v) { return v.kind() == Kind::Attribute; });
}

// The nodes that are used only, or also, under some condition.
std::set<Value> conditional_nodes(const Program& program) {
  Values roots;
  for (const Store& store : program.stores) {
    if (store.guard.is_constant(1)) continue;
    roots.insert(roots.end(), store.indices.begin(), store.indices.end());
    roots.push_back(store.value);
  }
  for (const Value node : topological(program.roots())) {
    if (node.is(Prim::Select) || node.is(Prim::And) || node.is(Prim::Or)) {
      roots.insert(roots.end(), node.operands().begin() + 1, node.operands().end());
    }
  }
  const Values nodes = topological(roots);
  return {nodes.begin(), nodes.end()};
}

// An axis of a stage.
struct Axis {
  Value index;  // where the stage is read
  Value loop;   // the longest of the loops that the index uses
};

class Sharer {
 public:
  explicit Sharer(Program& program)
      : program_(program), graph_(*program.graph), cyclic_(cyclic_buffers(program)) {}

  void run() {
    const std::set<Value> conditional = conditional_nodes(program_);
    rewrite(program_, [&](Value old, const Values& operands) {
      if (old.kind() != Kind::Reduce) return Value();
      return shared(rebuild(graph_, old, operands), conditional.count(old) != 0);
    });
    program_.stores.insert(program_.stores.end(), stores_.begin(), stores_.end());
  }

 private:
  // A load of `reduction` from a new stage; null if it has no key or should not be staged.
  Value shared(Value reduction, bool is_conditional) {
    if (reduction.kind() != Kind::Reduce || is_tiny(reduction) || reads_state(reduction) ||
        reduction[0].is(Prim::Pullback))
      return {};
    std::map<Value, Axis> axes;
    for (const Value variable : reduction.free_variables()) axes[variable] = {variable, variable};
    Value value = reduction;
    const Values nodes =
        topological({reduction}, [](Value v) { return !v.free_variables().empty(); });
    for (auto key = nodes.rbegin(); key != nodes.rend(); ++key) {
      if (const Value keyed = by_key(value, *key, axes)) value = keyed;
    }
    if (value == reduction || !fits(value, axes) || may_be_endless(value, is_conditional))
      return {};

    // A store's loops are numbered from 0, and go before those of reductions.
    Values variables = value.free_variables();
    const auto rank = [&axes](Value v) { return static_cast<uint64_t>(axes.at(v).loop.integer()); };
    std::sort(variables.begin(), variables.end(),
              [&](Value a, Value b) { return rank(a) < rank(b); });
    Values shape;
    Values indices;
    for (const Value variable : variables) {
      shape.push_back(variable[1]);
      indices.push_back(axes.at(variable).index);
    }
    Store store = number_domain(program_.assignment(kNoBuffer, variables, value));
    const auto [entry, is_new] = buffers_.try_emplace(store.value);
    if (is_new) {
      entry->second = store.buffer =
          program_.add_buffer({"by_key", Role::Temporary, value.type(), shape});
      stores_.push_back(std::move(store));
    }
    return program_.load(entry->second, indices);
  }

  // `value` in terms of a new axis, if that stands in for all the variables of `key`.
  Value by_key(Value value, Value key, std::map<Value, Axis>& axes) {
    const Values& loops = key.free_variables();
    const auto is_free = [&value](Value variable) { return value.uses(variable); };
    if (key.type() != Type::Int || key.node().has_load ||
        (loops.size() < 2 && !key.is(Prim::FloorDiv)) ||
        !std::all_of(loops.begin(), loops.end(), is_free)) {
      return {};
    }
    const std::optional<Span> span = span_of(key);
    if (!span) return {};
    const Value axis =
        graph_.variable(graph_.integer(0), span->last - span->first + graph_.integer(1));
    const Value keyed = with_key(value, key, span->first + axis);
    for (const Value variable : keyed.free_variables()) {
      if (variable != axis && (key.uses(variable) || !value.uses(variable))) return {};
    }
    const auto length = [](Value v) {
      return std::pair(is_axis(v), fixed_extent(v).value_or(INT64_MAX));
    };
    axes[axis] = {key - span->first,
                  *std::max_element(loops.begin(), loops.end(),
                                    [&](Value a, Value b) { return length(a) < length(b); })};
    return keyed;
  }

  // A stage in a recurrence must have its steps as the leading axes.
  bool reads_state(Value reduction) const {
    const Values nodes = cyclic_.empty() ? Values() : topological({reduction});
    return std::any_of(nodes.begin(), nodes.end(), [this](Value node) {
      return node.kind() == Kind::Load && cyclic_.count(node.integer()) != 0;
    });
  }

  static bool is_tiny(Value reduction) {
    return reduction.operands().size() == 2 && reduction.node().reduce_depth == 1 &&
           fixed_extent(reduction[1]).value_or(INT64_MAX) <= kTinyExtent;
  }

  // Whether the stage would be about as large as some buffer, or smaller.
  bool fits(Value value, const std::map<Value, Axis>& axes) const {
    std::multiset<Value> extents;
    for (const Value variable : value.free_variables()) {
      if (!is_axis(variable)) return false;
      extents.insert(axes.at(variable).loop[1]);
    }
    return extents.size() == 1 ||
           std::any_of(program_.buffers.begin(), program_.buffers.end(), [&](const Buffer& buffer) {
             const std::multiset<Value> shape(buffer.shape.begin(), buffer.shape.end());
             return std::includes(shape.begin(), shape.end(), extents.begin(), extents.end());
           });
  }

  // A stage is computed whole, so it must not hold a loop that may be wild where it is not used.
  static bool may_be_endless(Value value, bool is_conditional) {
    const Values nodes = topological({value});
    return std::any_of(nodes.begin(), nodes.end(), [=](Value node) {
      if (node.kind() != Kind::Variable) return false;
      const Value length = node[1] - node[0];
      return length.node().has_load || length.node().reduce_depth > 0 ||
             (is_conditional && has_attribute({length}));
    });
  }

  Program& program_;
  Graph& graph_;
  const std::set<int64_t> cyclic_;
  std::map<Value, int64_t> buffers_;
  std::vector<Store> stores_;
};

}  // namespace

void share_reductions(Program& program) { Sharer(program).run(); }

}  // namespace torch_ops

// A row h[t] = a[t] * h[t - 1] + b[t] would keep one thread of a GPU busy for all its n steps. But
// a block of such steps is again a product and a sum. So the row is cut into √n blocks, and three
// short loops take its place: each block's product and sum, the value that each block starts
// from, and each block's steps from there.
#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"
#include "loops/steps/drafts.h"
#include "loops/steps/steps.h"

namespace torch_ops {
namespace {

// factor * the carried value + rest
struct Line {
  Value factor;
  Value rest;
  Value depends;   // false where a `where` drops the carried value, even one that is NaN
  Value has_rest;  // false where `rest` is a zero that stands for no term at all
};

// A block's product is trusted while it stays between this and its inverse. Both fit float32.
constexpr double kLargestProduct = 1e30;

// The value as a line in `carried`, if it is one.
std::optional<Line> as_line(Value value, Value carried) {
  Graph& graph = value.graph();
  const Value zero = graph.real(0);
  const Value yes = graph.boolean(true);
  const Value no = graph.boolean(false);
  std::map<Value, Line> lines = {{carried, {graph.real(1), zero, yes, no}}};
  const auto varies = [&lines](Value node) { return lines.count(node) != 0; };
  const auto of = [&](Value node) {
    return varies(node) ? lines.at(node) : Line{zero, node, no, yes};
  };
  // A term that is not there must not meet an infinity.
  const auto both = [&](const Line& line, const std::function<Value(Value)>& change) {
    return Line{line.factor == zero ? zero : change(line.factor),
                select(line.has_rest, change(line.rest), zero), line.depends, line.has_rest};
  };
  const auto plus = [](const Line& a, const Line& b) {
    return Line{a.factor + b.factor, a.rest + b.rest, a.depends | b.depends,
                a.has_rest | b.has_rest};
  };
  for (const Value node : topological({value})) {
    if (std::none_of(node.operands().begin(), node.operands().end(), varies)) continue;
    const bool multiplies = node.is(Prim::Mul) || node.is(Prim::Fma);
    if (multiplies && !(varies(node[0]) && varies(node[1]))) {
      const size_t k = varies(node[0]) ? 0 : 1;
      const Line product = both(of(node[k]), [&](Value part) { return part * node[1 - k]; });
      lines[node] = node.is(Prim::Fma) ? plus(product, of(node[2])) : product;
    } else if (node.is(Prim::Div) && !varies(node[1])) {
      lines[node] = both(of(node[0]), [&](Value part) { return part / node[1]; });
    } else if (node.is(Prim::Add)) {
      lines[node] = plus(of(node[0]), of(node[1]));
    } else if (node.is(Prim::Sub) || node.is(Prim::Neg)) {
      const Line negated = both(of(node.operands().back()), [](Value part) { return -part; });
      lines[node] = node.is(Prim::Sub) ? plus(of(node[0]), negated) : negated;
    } else if (node.is(Prim::Select)) {
      const Line a = of(node[1]);
      const Line b = of(node[2]);
      const auto pick = [&](Value x, Value y) { return (node[0] & x) | (~node[0] & y); };
      lines[node] = {select(node[0], a.factor, b.factor), select(node[0], a.rest, b.rest),
                     pick(a.depends, b.depends), pick(a.has_rest, b.has_rest)};
    } else {
      return std::nullopt;
    }
  }
  return of(value);
}

class RowCutter {
 public:
  RowCutter(Program& program, Circle circle)
      : program_(program), graph_(*program.graph), circle_(std::move(circle)) {}

  void run() {
    if (!find_carried_load()) return;
    const size_t buffers = program_.buffers.size();
    const Value stored = stored_in_circle(carried_.integer());
    const std::optional<Line> line = as_line(stored, carried_);
    if (!line) return program_.buffers.resize(buffers);

    const Value row = add_blocks(stored, *line);
    Rewriter rewriter = carrying(row);
    for (const size_t k : circle_)
      program_.stores[k] = transform(program_.stores[k], std::ref(rewriter));
    program_.stores.insert(program_.stores.end(), added_.begin(), added_.end());
  }

 private:
  // The circle must pass one real number from each step to the next. Its steps must be those of an
  // input, since the blocks keep them all.
  bool find_carried_load() {
    const Values& domain = program_.stores[circle_[0]].domain;
    if (domain.size() != 1) return false;
    step_ = domain[0];
    for (const Link& link : links_of(program_, circle_)) {
      const Buffer& buffer = program_.buffers[link.buffer];
      if (link.read.size() != 1 || !link.read[0] || !link.written[0] || buffer.type != Type::Real)
        return false;
      if (!link.crosses(0)) {
        if (*link.read[0] != 0) return false;
        continue;
      }
      const Value load = program_.load(link.buffer, {step_ + graph_.integer(*link.read[0])});
      if (std::abs(*link.written[0] - *link.read[0]) != 1 || (carried_ && carried_ != load))
        return false;
      carried_ = load;
      is_reversed_ = *link.read[0] > *link.written[0];
    }
    const auto has_only_steps = [&](size_t k) { return program_.stores[k].domain == domain; };
    const auto is_series = [this](const Buffer& buffer) {
      return buffer.role == Role::Input && contains(buffer.shape, step_[1]);
    };
    const std::vector<Link> links = links_of(program_, circle_);
    const auto is_other_use = [this](const Link& link) {
      return link.buffer == carried_.integer() && !link.crosses(0);
    };
    return std::all_of(circle_.begin(), circle_.end(), has_only_steps) &&
           std::none_of(links.begin(), links.end(), is_other_use) &&
           std::any_of(program_.buffers.begin(), program_.buffers.end(), is_series);
  }

  bool is_in_circle(int64_t buffer) const {
    return std::any_of(circle_.begin(), circle_.end(),
                       [&](size_t k) { return program_.stores[k].buffer == buffer; });
  }

  // What one step stores, with the values of the circle's other buffers written out.
  Value stored_in_circle(int64_t buffer) {
    Rewriter rewriter(graph_, [this](Value old, const Values&) {
      if (old.kind() != Kind::Load || old == carried_ || !is_in_circle(old.integer()))
        return Value();
      if (written_out_.count(old) == 0)
        written_out_[old] = stored_in_circle(old.integer()) + stored_outside(old);
      return written_out_.at(old);
    });
    Value total;
    for (const size_t k : circle_) {
      if (program_.stores[k].buffer != buffer) continue;
      const Value term = rewriter(guarded_value(program_.stores[k]));
      total = total ? total + term : term;
    }
    return total;
  }

  // The same load from a buffer that has only the stores outside the circle.
  Value stored_outside(Value load) {
    std::vector<Store> stores;
    for (size_t k = 0; k < program_.stores.size(); ++k) {
      const bool is_outside = !std::binary_search(circle_.begin(), circle_.end(), k);
      if (is_outside && program_.stores[k].buffer == load.integer())
        stores.push_back(program_.stores[k]);
    }
    if (stores.empty()) return graph_.real(0);
    const int64_t buffer = add_buffer("given", program_.buffers[load.integer()].shape);
    for (Store& store : stores) store.buffer = buffer;
    added_.insert(added_.end(), stores.begin(), stores.end());
    return program_.load(buffer, load.operands());
  }

  int64_t add_buffer(const std::string& name, const Values& shape) {
    Buffer buffer = program_.buffers[carried_.integer()];
    buffer.name += "_" + name;
    buffer.shape = shape;
    buffer.recurrence = Recurrence();
    return program_.add_buffer(std::move(buffer));
  }

  Rewriter carrying(Value value) const {
    return Rewriter(graph_, [this, value](Value old, const Values&) {
      return old == carried_ ? value : Value();
    });
  }

  // y[i, ...] = next(y[i - 1, ...]), where y[-1, ...] is `start`.
  int64_t add_recurrence(const std::string& name, const Values& cell, Value start,
                         const std::function<Value(Value)>& next) {
    const int64_t buffer = add_buffer(name, extents_of(cell));
    Values previous = cell;
    previous[0] = cell[0] - graph_.integer(1);
    const Value before =
        select(in_range(previous[0], cell[0][1]), program_.load(buffer, previous), start);
    added_.push_back(program_.assignment(buffer, cell, next(before)));
    return buffer;
  }

  // The value at the end of each block, from steps that are both `line` and `next`.
  int64_t add_ends(const Values& cell, const Line& line, const std::function<Value(Value)>& next) {
    const Value zero = graph_.real(0);
    const Value one = graph_.real(1);
    // The sign of a block's product, which is zero once a step has dropped the block's start.
    const int64_t signs = add_recurrence("signs", cell, one, [&](Value before) {
      return select(line.depends, select(less(line.factor, zero), -before, before), zero);
    });
    // Until then, a sum of zero stands for no term at all, so it must not meet an infinity.
    const int64_t sums = add_recurrence("sums", cell, zero, [&](Value sum) {
      const Value is_empty = equal(sum, zero) & not_equal(program_.load(signs, cell), zero);
      return select(is_empty, line.rest, next(sum));
    });
    const auto size_of = [](Value value) { return apply(Prim::Abs, {value}); };
    const auto log_of = [&](Value value) { return apply(Prim::Log, {size_of(value)}); };
    // A product can overflow or underflow although the row does not. It is then zero from there on,
    // and its logarithm and sign take over.
    const int64_t products = add_recurrence("products", cell, one, [&](Value before) {
      const Value product = line.factor * before;
      const Value is_trusted = less(graph_.real(1 / kLargestProduct), size_of(product)) &
                               less(size_of(product), graph_.real(kLargestProduct));
      return select(is_trusted, product, zero);
    });
    const int64_t logs = add_recurrence("logs", cell, zero,
                                        [&](Value before) { return before + log_of(line.factor); });

    const Values block = variables_over(graph_, {cell[1][1]});
    const auto last = [&](int64_t buffer) {
      return program_.load(buffer, {cell[0][1] - graph_.integer(1), block[0]});
    };
    return add_recurrence("ends", block, zero, [&](Value start) {
      const Value size = apply(Prim::Exp, {last(logs) + log_of(start)});
      const Value by_logs = last(signs) * select(less(start, zero), -size, size);
      const Value kept = select(equal(last(products), zero), by_logs, last(products) * start);
      return select(equal(last(signs), zero), zero, kept) + last(sums);
    });
  }

  // The carried value at `step_`, from recurrences over blocks. Each step stores `stored`.
  Value add_blocks(Value stored, const Line& line) {
    const Value one = graph_.integer(1);
    const Value zero = graph_.real(0);
    const Value steps = apply(Prim::Maximum, {step_[1], one});
    const Value length = apply(Prim::ToInt, {apply(Prim::Sqrt, {apply(Prim::ToReal, {steps})})});
    const Value blocks = apply(Prim::FloorDiv, {steps + length - one, length});
    const auto in_order = [&](Value step) { return is_reversed_ ? step_[1] - one - step : step; };

    // What a step loads is what the one before stored, and what other stores did.
    const Values cell = variables_over(graph_, {length, blocks});
    const Value own = in_order(cell[1] * length + cell[0]);
    const Value before = own + graph_.integer(is_reversed_ ? 1 : -1);
    const Value exists = in_range(carried_[0], program_.buffers[carried_.integer()].shape[0]);
    const Value has_before = in_range(before, step_[1]) & substitute(exists, {{step_, own}});
    const Value given = substitute(stored_outside(carried_), {{step_, own}});
    const auto of_before = [&](Value part) {
      return select(has_before, substitute(part, {{step_, before}}), zero);
    };
    const auto next = [&](Value value) { return of_before(carrying(value)(stored)) + given; };
    const Line own_line = {of_before(line.factor), of_before(line.rest) + given,
                           has_before & substitute(line.depends, {{step_, before}}),
                           graph_.boolean(true)};

    const int64_t ends = add_ends(cell, own_line, next);
    const int64_t row = add_recurrence("blocks", cell, program_.load(ends, {cell[1] - one}), next);
    const Value place = in_order(step_);
    return program_.load(
        row, {apply(Prim::FloorMod, {place, length}), apply(Prim::FloorDiv, {place, length})});
  }

  Program& program_;
  Graph& graph_;
  const Circle circle_;
  Value step_;
  Value carried_;  // the load of the step before
  bool is_reversed_ = false;
  ValueMap written_out_;
  std::vector<Store> added_;
};

}  // namespace

void cut_linear_rows(Program& program, const Target& target) {
  if (!target.is_gpu || !program.has_recurrence()) return;
  for (Circle& circle : circles_in(program, kTop)) RowCutter(program, std::move(circle)).run();
}

}  // namespace torch_ops

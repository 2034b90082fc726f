// r[i, j] needs r[i - 1, j] and r[i, j - 1], so neither axis can fill a vector. But all elements
// with one i + j are independent. The buffers become [i + j, i], and the loops follow.
#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"
#include "loops/steps/drafts.h"

namespace torch_ops {
namespace {

struct Diagonals {
  size_t rows;  // these two are axes
  size_t columns;
  int64_t slope;  // the diagonal of (i, j) is slope * i + j
  Value height;
  Value width;

  Value times_slope(Value row) const { return row.graph().integer(slope) * row; }
  Value diagonals() const { return times_slope(height - height.graph().integer(1)) + width; }
  Values moved(Values indices) const {
    const Value row = indices[rows];
    indices[rows] = times_slope(row) + indices[columns];
    indices[columns] = row;
    return indices;
  }
};

std::optional<Diagonals> skew_of(const Program& program, const Circle& circle) {
  const std::vector<Link> links = links_of(program, circle);
  std::set<size_t> ordered;
  const Buffer* recurrence = nullptr;
  for (const Link& link : links) {
    if (link.first_crossed() == link.read.size()) continue;
    if (!program.buffers[link.buffer].recurrence) return std::nullopt;
    recurrence = &program.buffers[link.buffer];
    ordered.insert(link.first_crossed());
  }
  if (ordered.size() != 2) return std::nullopt;
  const size_t rows = *ordered.begin();
  const size_t columns = *ordered.rbegin();
  // A further axis fills the vectors by itself.
  const auto is_long = [](Value size) {
    return !size.is_constant() || size.integer() > kTinyExtent;
  };
  const Values& shape = recurrence->shape;
  if (columns >= shape.size() ||
      std::any_of(shape.begin() + static_cast<ptrdiff_t>(columns) + 1, shape.end(), is_long)) {
    return std::nullopt;
  }

  Diagonals skew{rows, columns, 1, shape[rows], shape[columns]};
  const int64_t sign = recurrence->recurrence->is_reversed ? -1 : 1;
  for (const Link& link : links) {
    const Buffer& buffer = program.buffers[link.buffer];
    const bool is_regular = columns < link.read.size() && link.written[rows] && link.read[rows] &&
                            link.written[columns] && link.read[columns];
    if (!is_regular || buffer.shape[rows] != skew.height || buffer.shape[columns] != skew.width) {
      return std::nullopt;
    }
    const int64_t up = sign * (*link.written[rows] - *link.read[rows]);
    const int64_t left = sign * (*link.written[columns] - *link.read[columns]);
    if (up < 0 || (up == 0 && left < 0)) return std::nullopt;  // an inner one runs the other way
    if (up > 0) skew.slope = std::max(skew.slope, (up - left) / up);
  }
  const auto spans = [&](size_t k) {
    const Values& domain = program.stores[k].domain;
    return domain[rows][1] == skew.height && domain[columns][1] == skew.width &&
           !bounds_use(domain, domain[rows]) && !bounds_use(domain, domain[columns]);
  };
  const bool fits = skew.slope <= kLongestLag && std::all_of(circle.begin(), circle.end(), spans);
  return fits ? std::optional(skew) : std::nullopt;
}

// A gradient adds to the neighbours of its element, and vectors of such sums would overlap. So the
// terms for each neighbour get a buffer, and the loads add them up.
void separate_terms(Program& program, const Circle& circle, const Diagonals& skew,
                    std::map<int64_t, Diagonals>& skews) {
  std::map<int64_t, std::map<std::pair<Value, Value>, int64_t>> parts;
  for (const size_t k : circle) {
    Store& store = program.stores[k];
    skews.emplace(store.buffer, skew);
    const std::pair shift(store.indices[skew.rows] - store.domain[skew.rows],
                          store.indices[skew.columns] - store.domain[skew.columns]);
    if (shift.first.is_constant(0) && shift.second.is_constant(0)) continue;
    const auto [part, is_new] = parts[store.buffer].try_emplace(shift);
    if (is_new) part->second = program.add_buffer(Buffer(program.buffers[store.buffer]));
    skews.emplace(store.buffer = part->second, skew);
    for (const size_t axis : {skew.rows, skew.columns}) store.indices[axis] = store.domain[axis];
  }
  rewrite(program, [&](Value old, const Values& indices) {
    if (old.kind() != Kind::Load || parts.count(old.integer()) == 0) return Value();
    Value sum = program.load(old.integer(), indices);
    for (const auto& [shift, part] : parts.at(old.integer())) {
      Values from = indices;
      from[skew.rows] = from[skew.rows] - shift.first;
      from[skew.columns] = from[skew.columns] - shift.second;
      sum = sum + program.load(part, from);
    }
    return select(in_range(*program.graph, indices, program.buffers[old.integer()].shape), sum,
                  program.graph->zero(old.type()));
  });
}

Store along_diagonals(const Store& store, const Diagonals& skew, Value row, Value column) {
  Graph& graph = row.graph();
  const Value zero = graph.integer(0);
  const Value slope = graph.integer(skew.slope);
  const Value diagonal = graph.variable(zero, skew.diagonals());
  const Value first = apply(Prim::FloorDiv, {diagonal - skew.width + slope, slope});
  const Value end = apply(Prim::FloorDiv, {diagonal + slope, slope});
  const Value along =
      graph.variable(apply(Prim::Maximum, {zero, first}), apply(Prim::Minimum, {skew.height, end}));
  const ValueMap place = {{row, along}, {column, diagonal - skew.times_slope(along)}};
  Store result = substitute(store, place);
  result.domain.clear();
  for (const Value variable : store.domain) {
    const bool is_first = !contains(result.domain, diagonal);
    if (place.count(variable) != 0) {
      result.domain.push_back(is_first ? diagonal : along);
    } else {
      result.domain.push_back(variable);
    }
  }
  return result;
}

// The store by diagonals, if two of its loops run over the rows and columns of a skewed buffer.
Store following(const Store& store, const std::map<int64_t, Diagonals>& skews) {
  const auto loop_at = [&store](Value index, Value extent) {
    const Values& used = index.free_variables();
    const bool is_loop = used.size() == 1 && contains(store.domain, used[0]) && is_axis(used[0]) &&
                         used[0][1] == extent && offset_from(used[0], index) &&
                         !bounds_use(store.domain, used[0]);
    return is_loop ? used[0] : Value();
  };
  std::vector<std::pair<int64_t, Values>> accesses = {{store.buffer, store.indices}};
  for (const Value load : loads_of(store)) accesses.emplace_back(load.integer(), load.operands());
  for (const auto& [buffer, indices] : accesses) {
    if (skews.count(buffer) == 0) continue;
    const Diagonals& skew = skews.at(buffer);
    const Value row = loop_at(indices[skew.rows], skew.height);
    const Value column = loop_at(indices[skew.columns], skew.width);
    if (row && column && row != column) return along_diagonals(store, skew, row, column);
  }
  return store;
}

}  // namespace

void skew_wavefronts(Program& program, int64_t scope) {
  std::map<int64_t, Diagonals> skews;
  std::map<size_t, std::optional<Diagonals>> members;
  for (const Circle& circle : circles_in(program, scope)) {
    const std::optional<Diagonals> skew = skew_of(program, circle);
    if (skew) separate_terms(program, circle, *skew, skews);
    for (const size_t k : circle) members[k] = skew;
  }
  if (skews.empty()) return;

  for (size_t k = 0; k < program.stores.size(); ++k) {
    Store& store = program.stores[k];
    if (members.count(k) == 0) {
      if (store.scope == scope) store = following(store, skews);
    } else if (const std::optional<Diagonals>& skew = members.at(k)) {
      store = along_diagonals(store, *skew, store.domain[skew->rows], store.domain[skew->columns]);
    }
    if (skews.count(store.buffer) == 0) continue;
    // The cells beside the diagonals stay zero, as a load out of range must be.
    const Diagonals& own = skews.at(store.buffer);
    store.guard = store.guard & in_range(store.indices[own.columns], own.width);
    store.indices = own.moved(store.indices);
  }
  rewrite(program, [&](Value old, const Values& indices) {
    if (old.kind() != Kind::Load || skews.count(old.integer()) == 0) return Value();
    return program.load(old.integer(), skews.at(old.integer()).moved(indices));
  });
  for (const auto& [buffer, skew] : skews) {
    program.buffers[buffer].shape[skew.rows] = skew.diagonals();
    program.buffers[buffer].shape[skew.columns] = skew.height;
  }
}

}  // namespace torch_ops

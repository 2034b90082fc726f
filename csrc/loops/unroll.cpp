#include <algorithm>
#include <set>

#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"
#include "loops/lower.h"

namespace torch_ops {
namespace {

constexpr int64_t kShortExtent = 8;
constexpr int64_t kLongestTableAxis = 32;
constexpr size_t kMostUnrolledNodes = 2048;

// If no tensor has long rows, as with [n, 6], vectors do better across the rows than along them.
std::set<int64_t> short_rows(const Program& program) {
  std::set<int64_t> extents;
  for (const Buffer& buffer : program.buffers) {
    if (buffer.role == Role::Temporary || buffer.shape.size() < 2) continue;
    const Value length = buffer.shape.back();
    if (!length.is_constant() || length.integer() > kShortExtent) return {};
    extents.insert(length.integer());
  }
  return extents;
}

// As g does in x[g * n + i]. Written out, each block would become a store to a piece of an axis.
bool counts_blocks(const Store& store, Value variable) {
  const Values nodes = topological(store.roots(), [=](Value v) { return v.uses(variable); });
  return std::any_of(nodes.begin(), nodes.end(), [=](Value node) {
    return node.is(Prim::Mul) && node.type() == Type::Int && contains(node.operands(), variable);
  });
}

class Unroller {
 public:
  // Unrolling along a table turns its entries into constants, so that offsets taken from it make
  // a stencil. Other loops of that length unroll too, since they share its values.
  explicit Unroller(const Program& program)
      : graph_(*program.graph), also_unrolled_(short_rows(program)) {
    const auto stores = stores_by_buffer(program);
    for (size_t buffer = 0; buffer < stores.size(); ++buffer) {
      if (!is_table(program, static_cast<int64_t>(buffer), stores[buffer])) continue;
      for (const Value extent : program.buffers[buffer].shape) {
        if (extent.integer() <= kLongestTableAxis) also_unrolled_.insert(extent.integer());
      }
    }
  }

  Value unroll(Combine combine, Order order, Value body, Values variables) const {
    // Writing out one of several loops would change the order, and a shared sum needs its loop.
    const bool may_unroll =
        order < Order::Sequential || (order == Order::Sequential && variables.size() == 1);
    for (size_t k = variables.size(); may_unroll && k-- > 0;) {
      const Value variable = variables[k];
      const std::optional<Values> points = points_of(variable, variables, {body}, 1);
      if (!points) continue;
      Value total = points->empty() ? identity(graph_, combine, body.type()) : Value();
      for (const Value point : *points) {
        const Value term = substitute(body, {{variable, point}});
        total = total ? combine_values(combine, total, term, order) : term;
      }
      body = total;
      variables.erase(variables.begin() + static_cast<ptrdiff_t>(k));
    }
    return reduce(combine, body, std::move(variables), order);
  }

  std::vector<Store> unroll(const Store& store) const {
    std::vector<Store> copies = {store};
    if (store.is_product) return copies;
    for (size_t k = store.domain.size(); k-- > 0;) {
      const Value variable = store.domain[k];
      const std::optional<Values> points =
          points_of(variable, store.domain, store.roots(), copies.size());
      if (!points || counts_blocks(store, variable)) continue;
      std::vector<Store> more;
      for (const Value point : *points) {
        for (Store copy : copies) {
          copy.domain.erase(std::find(copy.domain.begin(), copy.domain.end(), variable));
          more.push_back(substitute(copy, {{variable, point}}));
        }
      }
      copies = std::move(more);
    }
    return copies;
  }

 private:
  // The values of `variable`, if its loop should be unrolled.
  std::optional<Values> points_of(Value variable, const Values& siblings, const Values& body,
                                  size_t copies) const {
    const std::optional<int64_t> extent = fixed_extent(variable);
    if (!extent || (*extent > kTinyExtent && also_unrolled_.count(*extent) == 0)) return {};
    const bool is_tied = std::any_of(siblings.begin(), siblings.end(), [=](Value other) {
      return other != variable && (other.uses(variable) || variable.uses(other));
    });
    const size_t nodes = topological(body, [=](Value v) { return v.uses(variable); }).size();
    if (is_tied || nodes * copies * *extent > kMostUnrolledNodes) return {};
    Values points;
    for (int64_t step = 0; step < *extent; ++step) {
      points.push_back(variable[0] + graph_.integer(step));
    }
    return points;
  }

  Graph& graph_;
  std::set<int64_t> also_unrolled_;
};

}  // namespace

void unroll(Program& program) {
  const Unroller unroller(program);
  rewrite(program, [&unroller](Value old, const Values& operands) {
    if (old.kind() != Kind::Reduce) return Value();
    return unroller.unroll(old.combine(), old.order(), operands[0],
                           {operands.begin() + 1, operands.end()});
  });
  std::vector<Store> stores;
  for (const Store& store : program.stores) {
    for (const Store& copy : unroller.unroll(store)) stores.push_back(number_domain(copy));
  }
  program.stores = std::move(stores);
}

}  // namespace torch_ops

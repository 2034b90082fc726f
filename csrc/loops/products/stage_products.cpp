// Each contraction gets a store of its own, and then becomes a product. An operand that is not a
// plain read is computed into a temporary first, and so is a result that is not a plain write.
#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/lower.h"
#include "loops/products/contraction.h"
#include "loops/products/products.h"

namespace torch_ops {
namespace {

bool is_real_sum(Value node) {
  return node.kind() == Kind::Reduce && node.type() == Type::Real && node.combine() == Combine::Add;
}

// A sum of sums as one, in any order; null if the order of its terms must be kept.
Value as_free_sum(Value sum) {
  Values loops;
  Order order = Order::Any;
  for (; is_real_sum(sum); sum = sum[0]) {
    loops.insert(loops.end(), sum.operands().begin() + 1, sum.operands().end());
    order = std::max(order, sum.order());
  }
  // settle_rounding marks the terms of a sum that only needs to be computed once.
  if (sum.is(Prim::Shift)) return reduce(Combine::Add, sum[0], loops);
  return order < Order::Sequential ? reduce(Combine::Add, sum, loops) : Value();
}

// Whether each index is in range, and steps forward with at most one loop.
bool is_strided(const Program& program, int64_t buffer, const Values& indices) {
  const auto is_plain = [](Value index) {
    const Values& loops = index.free_variables();
    return loops.empty() ? is_step_constant(index)
                         : loops.size() == 1 && slope(index, loops[0]).value_or(0) > 0 &&
                               !index.node().has_load;
  };
  return std::all_of(indices.begin(), indices.end(), is_plain) &&
         in_range(*program.graph, indices, program.buffers[buffer].shape).is_constant(1);
}

// The loops in the order in which an access to a buffer of that shape has them. Where it has a
// window, as x[c, i + p, j + q] does, each role's loops are put together: [c, p, q, i, j].
Values in_memory_order(Values loops, const Values& indices, const Values& shape,
                       const Roles& roles) {
  const auto place = [&](Value loop) {
    size_t axis = indices.size();
    while (axis > 0 && !indices[axis - 1].uses(loop)) --axis;
    return std::pair(axis, axis > 0 && contains(topological({loop[1]}), shape[axis - 1]));
  };
  loops = in_loop_order(loops);
  std::stable_sort(loops.begin(), loops.end(),
                   [&](Value a, Value b) { return place(a) < place(b); });
  const auto is_window = [](Value index) { return index.free_variables().size() > 1; };
  if (std::any_of(indices.begin(), indices.end(), is_window)) {
    const Values& innermost = roles.of(loops.back());
    std::stable_partition(loops.begin() + 1, loops.end(),
                          [&](Value loop) { return !contains(innermost, loop); });
  }
  return loops;
}

class ProductStager {
 public:
  ProductStager(Program& program, const Target& target)
      : program_(program),
        graph_(*program.graph),
        // A GPU cannot be asked whether a NaN got through.
        may_half_guard_(!target.is_gpu),
        first_new_(program.buffers.size()) {
    for (const auto& stores : stores_by_buffer(program)) {
      tables_.push_back(is_table(program, static_cast<int64_t>(tables_.size()), stores));
    }
  }

  void run() {
    expose_contractions();
    stage_once(
        "product", [](Value node) { return is_real_sum(node) ? as_free_sum(node) : Value(); },
        [this](Value sum) { return !contractions_in(sum).empty(); });
    std::vector<Store> stores;
    std::vector<Contraction> contractions;
    for (const Store& store : program_.stores) {
      const Parts parts = find_contractions(program_, store, may_half_guard_);
      if (parts.contractions.empty()) stores.push_back(store);
      for (const Contraction& found : parts.contractions) add_or_merge(contractions, found);
      for (const Store& other : parts.others) stores.push_back(number_domain(other));
    }
    if (contractions.empty()) return;
    Stager stager(program_);
    for (const Contraction& found : contractions) add_product(found, stager, stores);
    program_.stores = std::move(stores);
    stager.finish();
    stage_shared_functions();
    for (size_t k = first_new_; k < program_.buffers.size(); ++k)
      program_.buffers[k].is_for_product = true;
  }

 private:
  // A value over the boxes of its free variables.
  struct Boxed {
    Value value;
    Value form;       // the same for all values that differ only in their variables
    ValueMap number;  // the form's variable for each of the value's
    ValueMap back;    // the point of each of the form's variables
  };

  std::optional<Boxed> boxed(Value node) const {
    if (has_wild_loop(program_, {node})) return std::nullopt;
    ValueMap points, offsets;
    for (const Value variable : node.free_variables()) {
      const std::optional<Box> box = box_of(variable);
      if (!box) return std::nullopt;
      points[variable] = box->first + box->axis;
      offsets[box->axis] = variable - box->first;
    }
    Boxed found{substitute(node, points), {}, {}, {}};
    const Values cell = variables_as_met(found.value);
    const Store form = number_domain(program_.assignment(kNoBuffer, cell, found.value));
    found.form = form.value;
    for (size_t k = 0; k < cell.size(); ++k) {
      found.number[cell[k]] = form.domain[k];
      found.back[form.domain[k]] = offsets.at(cell[k]);
    }
    return found;
  }

  std::vector<Contraction> contractions_in(Value sum) const {
    if (!is_real_sum(sum)) return {};
    const Values& cell = sum.free_variables();
    const Store store{joined(cell, {sum.operands().begin() + 1, sum.operands().end()}), 0, cell,
                      sum[0], graph_.boolean(true)};
    return find_contractions(program_, store, may_half_guard_).contractions;
  }

  bool is_contraction(Value sum) const {
    const std::optional<Boxed> whole = sum ? boxed(sum) : std::nullopt;
    return whole && !contractions_in(whole->value).empty();
  }

  // Joins nested sums, and moves sums inward, where that shows a contraction.
  void expose_contractions() {
    const ValueTest test = [this](Value sum) { return is_contraction(sum); };
    rewrite(program_, [&](Value old, const Values& operands) {
      if (!is_real_sum(old)) return Value();
      const Value written = rebuild(graph_, old, operands);
      const Value sum = is_real_sum(written) ? as_free_sum(written) : Value();
      if (!sum || !is_real_sum(sum)) return written;
      if (is_contraction(sum)) return sum;
      const Store whole{
          {sum.operands().begin() + 1, sum.operands().end()}, 0, {}, sum[0], graph_.boolean(true)};
      const Store outer = with_sums_inside(whole, test);
      if (outer.domain == whole.domain || written.order() >= Order::Sequential) return written;
      return reduce(Combine::Add, guarded_value(outer), outer.domain, written.order());
    });
    for (Store& store : program_.stores) store = number_domain(with_sums_inside(store, test));
  }

  // The order of the loops, unless vectors would then run along a few taps of a window.
  Values layout_of(Value value) const {
    Values loops = in_loop_order(value.free_variables());
    const std::vector<Contraction> found = contractions_in(value);
    if (found.empty() || fixed_extent(loops.back()).value_or(INT64_MAX) > kTinyExtent) return loops;
    const Roles roles(loops, loops, found[0].left, found[0].right);
    const Values& short_side = roles.of(loops.back());
    std::stable_partition(loops.begin() + 1, loops.end(),
                          [&](Value loop) { return contains(short_side, loop); });
    return loops;
  }

  // Stages what `candidate` gives for a node, if its boxed value passes `test`. Values that differ
  // only in their variables get one temporary, and so the same bits.
  void stage_once(const std::string& name, const std::function<Value(Value)>& candidate,
                  const ValueTest& test) {
    Stager stager(program_);
    ValueMap loads;
    rewrite(program_, [&](Value old, const Values& operands) {
      if (!candidate(old)) return Value();
      const Value rebuilt = rebuild(graph_, old, operands);
      const Value wanted = rebuilt.kind() == Kind::Reduce ? candidate(rebuilt) : rebuilt;
      const std::optional<Boxed> whole = wanted ? boxed(wanted) : std::nullopt;
      if (!whole || !test(whole->value)) return rebuilt;
      const auto [entry, is_new] = loads.try_emplace(whole->form);
      if (is_new)
        entry->second =
            substitute(stager.stage(whole->value, name, layout_of(whole->value)), whole->number);
      return substitute(entry->second, whole->back);
    });
    stager.finish();
  }

  // A softmax needs exp(score) for its total and for its operand, in loops of different lengths.
  void stage_shared_functions() {
    std::set<int64_t> results;
    for (const Store& store : program_.stores) {
      if (store.is_product) results.insert(store.buffer);
    }
    const auto follows_result = [&results](Value node) {
      const Values nodes = topological({node});
      return std::any_of(nodes.begin(), nodes.end(), [&](Value load) {
        return load.kind() == Kind::Load && results.count(load.integer()) != 0 &&
               load.free_variables() == node.free_variables();
      });
    };
    std::map<Value, std::set<Values>> loops;  // that compute each form
    ValueMap forms;
    for (const Store& store : program_.stores) {
      for (const Value node : topological(store.roots())) {
        const bool is_costly =
            node.kind() == Kind::Apply && primitive(node.prim()).accuracy == Accuracy::Approximate;
        const std::optional<Boxed> whole =
            is_costly && follows_result(node) ? boxed(node) : std::nullopt;
        if (whole) loops[forms[node] = whole->form].insert(node.free_variables());
      }
    }
    const auto is_shared = [&](Value node) {
      return forms.count(node) != 0 && loops.at(forms.at(node)).size() > 1 ? node : Value();
    };
    stage_once("shared", is_shared, [](Value) { return true; });
  }

  // A gradient reaches one sum by several paths: a * w + b * w is one product.
  static void add_or_merge(std::vector<Contraction>& all, const Contraction& next) {
    const auto place = [](const Store& store) {
      return std::tie(store.buffer, store.scope, store.domain, store.indices, store.guard);
    };
    for (Contraction& known : all) {
      if (place(known.store) != place(next.store) || known.terms != next.terms ||
          !known.outer.empty() || !next.outer.empty()) {
        continue;
      }
      const auto merges = [](Value& own, Value other, Value common, Value also_common) {
        const bool does = common == also_common && own.free_variables() == other.free_variables();
        if (does) own = apply(Prim::Add, {own, other});
        return does;
      };
      if (merges(known.left, next.left, known.right, next.right) ||
          merges(known.right, next.right, known.left, next.left)) {
        known.is_half_guarded |= next.is_half_guarded;
        return;
      }
    }
    all.push_back(next);
  }

  Value as_operand(Value value, const Roles& roles, Stager& stager) const {
    const auto is_table_load = [this](Value load) {
      return static_cast<size_t>(load.integer()) < tables_.size() && tables_[load.integer()];
    };
    if (value.kind() == Kind::Load && !is_table_load(value) &&
        is_strided(program_, value.integer(), value.operands())) {
      return value;
    }
    Value model;
    const auto reach = [=](Value load) {
      return those(load.free_variables(), [=](Value loop) { return value.uses(loop); }).size();
    };
    for (const Value node : topological({value})) {
      if (node.kind() == Kind::Load && (!model || reach(node) > reach(model))) model = node;
    }
    if (!model) return stager.stage(value, "operand");
    return stager.stage(value, "operand",
                        in_memory_order(value.free_variables(), model.operands(),
                                        program_.buffers[model.integer()].shape, roles));
  }

  void add_product(const Contraction& found, Stager& stager, std::vector<Store>& stores) {
    Store rest = found.store;
    rest.domain = those(rest.domain, [&](Value loop) { return !contains(found.terms, loop); });
    const Roles roles(found.store.domain, rest.domain, found.left, found.right);
    const Values cell = those(
        rest.domain, [&](Value loop) { return found.left.uses(loop) || found.right.uses(loop); });
    Store product = found.store;
    product.value = as_operand(found.left, roles, stager) * as_operand(found.right, roles, stager);
    product.is_product = true;
    product.is_half_guarded = found.is_half_guarded;

    const auto is_indexed = [&rest](Value loop) { return any_uses(rest.indices, loop); };
    if (!found.outer.empty() || !rest.guard.is_constant(1) || cell != rest.domain ||
        !std::all_of(cell.begin(), cell.end(), is_indexed) ||
        !is_strided(program_, rest.buffer, rest.indices)) {
      product.indices =
          in_memory_order(cell, rest.indices, program_.buffers[rest.buffer].shape, roles);
      product.domain = joined(product.indices, found.terms);
      product.guard = graph_.boolean(true);
      product.scope = scope_of(program_, product.value);
      const auto [entry, is_new] =
          results_.try_emplace({number_domain(product).roots(), product.is_half_guarded});
      if (is_new) {
        entry->second = program_.add_buffer(
            {"product", Role::Temporary, Type::Real, extents_of(product.indices)});
        program_.buffers.back().scope = product.scope;
      }
      product.buffer = entry->second;
      rest.value = multiplied(program_.load(product.buffer, product.indices), found.outer);
      stores.push_back(number_domain(rest));
      if (!is_new) return;
    }
    stores.push_back(number_domain(product));
  }

  Program& program_;
  Graph& graph_;
  const bool may_half_guard_;
  const size_t first_new_;
  std::vector<bool> tables_;
  std::map<std::pair<Values, bool>, int64_t> results_;  // by their products
};

}  // namespace

void stage_products(Program& program, const Target& target) {
  if (!target.has_matrix_product()) return;
  inline_temporaries(program);  // a stage may hold the terms
  order_stores(program);
  ProductStager(program, target).run();
}

}  // namespace torch_ops

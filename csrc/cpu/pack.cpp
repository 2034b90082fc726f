#include <algorithm>

#include "cpu/plan.h"
#include "loops/access.h"

namespace torch_ops {
namespace {

Values with_axis_last(Values values, size_t axis) {
  const auto moved = values.begin() + static_cast<ptrdiff_t>(axis);
  std::rotate(moved, moved + 1, values.end());
  return values;
}

class Packer {
 public:
  explicit Packer(Plan& plan) : plan_(plan), program_(plan.program) {}

  void add(Nest nest) {
    std::map<Key, int64_t> packed_sums;
    if (nest.vector) {
      Rewriter rewriter(*program_.graph, [&](Value old, const Values& indices) {
        if (old.kind() == Kind::Variable) return old;
        const auto axis = old.kind() == Kind::Load ? axis_of(nest, indices) : std::nullopt;
        if (!axis) return Value();
        return program_.load(packed_source({old.integer(), *axis}), with_axis_last(indices, *axis));
      });
      for (Store& store : nest.stores) {
        store = transform(store, std::ref(rewriter));
        if (store.is_check() || store.combine != Combine::Add) continue;
        if (const auto axis = axis_of(nest, store.indices)) {
          const Key key{store.buffer, *axis};
          if (packed_sums.count(key) == 0) packed_sums[key] = add_transposed(key);
          store.buffer = packed_sums[key];
          store.indices = with_axis_last(store.indices, *axis);
        }
      }
    }
    nests_.push_back(std::move(nest));
    for (const auto& [key, packed] : packed_sums) {
      const Values cell = variables_over(*program_.graph, program_.buffers[key.first].shape);
      Store unpack = program_.assignment(key.first, cell,
                                         program_.load(packed, with_axis_last(cell, key.second)));
      unpack.combine = Combine::Add;
      const bool is_output = program_.buffers[key.first].role == Role::Output;
      (is_output ? output_copies_ : nests_).push_back(order_loops(plan_, {unpack}));
    }
  }

  // Copies of inputs go first and those to outputs last, where they keep no other nests apart.
  std::vector<Nest> finish() {
    nests_.insert(nests_.begin(), input_copies_.begin(), input_copies_.end());
    nests_.insert(nests_.end(), output_copies_.begin(), output_copies_.end());
    return std::move(nests_);
  }

 private:
  using Key = std::pair<int64_t, size_t>;  // a buffer, and the axis that goes last

  // An access outside the innermost loop is too rare to be worth a copy.
  static std::optional<size_t> axis_of(const Nest& nest, const Values& indices) {
    if (!nest.inner.empty() && !any_uses(indices, nest.inner.back())) return std::nullopt;
    return axis_to_pack(indices, nest.vector, nest.stores[0].domain);
  }

  int64_t add_transposed(const Key& key) {
    const Buffer original = program_.buffers[key.first];
    return program_.add_buffer({original.name + "_packed", Role::Temporary, original.type,
                                with_axis_last(original.shape, key.second)});
  }

  int64_t packed_source(const Key& key) {
    if (sources_.count(key) != 0) return sources_[key];
    const int64_t packed = sources_[key] = add_transposed(key);
    const Values cell = variables_over(*program_.graph, program_.buffers[key.first].shape);
    const Store copy = program_.assignment(packed, with_axis_last(cell, key.second),
                                           program_.load(key.first, cell));
    const bool is_input = program_.buffers[key.first].role == Role::Input;
    (is_input ? input_copies_ : nests_).push_back(order_loops(plan_, {copy}));
    return packed;
  }

  Plan& plan_;
  Program& program_;
  std::map<Key, int64_t> sources_;
  std::vector<Nest> input_copies_;
  std::vector<Nest> output_copies_;
  std::vector<Nest> nests_;
};

}  // namespace

std::vector<Nest> pack(Plan& plan, std::vector<Nest> nests) {
  Packer packer(plan);
  for (Nest& nest : nests) packer.add(std::move(nest));
  return packer.finish();
}

}  // namespace torch_ops

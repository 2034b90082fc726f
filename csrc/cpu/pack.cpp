#include <algorithm>

#include "cpu/passes.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/footprint.h"

namespace torch_ops::cpu {
namespace {

Values with_axis_last(Values values, size_t axis) {
  const auto moved = values.begin() + static_cast<ptrdiff_t>(axis);
  std::rotate(moved, moved + 1, values.end());
  return values;
}

// The part of a buffer that is copied.
struct Part {
  int64_t buffer;
  size_t last_axis;
  Values shape;

  bool operator<(const Part& other) const {
    return std::tie(buffer, last_axis, shape) <
           std::tie(other.buffer, other.last_axis, other.shape);
  }
};

// An axis ends where the index does, if its loops have nothing to do with the axis's length: a few
// rows of a large input are no reason to copy all of it.
Value reached_extent(Value index, Value extent) {
  const std::optional<Interval> reach = interval_of(index, is_call_constant);
  if (!reach || extent.is_constant() || contains(topological({reach->highest}), extent)) {
    return extent;
  }
  return apply(Prim::Minimum, {extent, reach->highest + extent.graph().integer(1)});
}

class Packer {
 public:
  explicit Packer(Tree& tree) : tree_(tree), program_(tree.program) {}

  void add(Nest nest) {
    std::map<Part, int64_t> packed_sums;
    std::map<Part, Combine> combines;
    Rewriter rewriter(*program_.graph, [&](Value old, const Values& indices) {
      if (old.kind() == Kind::Variable) return old;
      const auto part =
          old.kind() == Kind::Load ? part_of(nest, old.integer(), indices) : std::nullopt;
      if (!part) return Value();
      return program_.load(packed_source(*part, nest.scope),
                           with_axis_last(indices, part->last_axis));
    });
    rewrite(nest.leaves, rewriter);
    for (Write* write : writes_in(nest.leaves)) {
      const auto part = part_of(nest, write->buffer, write->indices);
      if (!part || !can_pack(nest, *write)) continue;
      combines[*part] = write->combine;
      if (packed_sums.count(*part) == 0) packed_sums[*part] = add_transposed(*part);
      write->buffer = packed_sums[*part];
      write->indices = with_axis_last(write->indices, part->last_axis);
    }
    phases_.push_back(nest.phase());
    for (const auto& [part, packed] : packed_sums) {
      const Values cell = variables_over(*program_.graph, part.shape);
      Store unpack = program_.assignment(
          part.buffer, cell, program_.load(packed, with_axis_last(cell, part.last_axis)));
      unpack.combine = combines.at(part);
      const bool is_output = program_.buffers[part.buffer].role == Role::Output;
      (is_output ? output_copies_ : phases_).push_back(phase_of(unpack));
    }
  }

  void keep(const Statement& product) { phases_.push_back(product); }

  // Copies of inputs go first and those to outputs last, where they keep no other phases apart.
  Block finish() {
    phases_.insert(phases_.begin(), input_copies_.begin(), input_copies_.end());
    phases_.insert(phases_.end(), output_copies_.begin(), output_copies_.end());
    return std::move(phases_);
  }

 private:
  std::optional<Part> part_of(const Nest& nest, int64_t buffer, const Values& indices) const {
    // An access outside the innermost loop is too rare to be worth a copy.
    if (!nest.vector() || (!nest.inner.empty() && !any_uses(indices, nest.inner.back()))) return {};
    const std::optional<size_t> last = axis_to_pack(program_, nest, buffer, indices, nest.vector());
    if (!last) return std::nullopt;
    Part part{buffer, *last, program_.buffers[buffer].shape};
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      part.shape[axis] = reached_extent(indices[axis], part.shape[axis]);
    }
    return part;
  }

  // The copy of a step's result goes back after the loops, so it must be an output's.
  bool can_pack(const Nest& nest, const Write& write) const {
    const Buffer& buffer = program_.buffers[write.buffer];
    if (buffer.scope == nest.scope) return write.combine == Combine::Add && !buffer.is_wide;
    const auto is_constant = [](Value index) { return index.is_constant(); };
    return buffer.role == Role::Output && fills_plane(program_, write) &&
           std::none_of(write.indices.begin(), write.indices.end(), is_constant) &&
           (write.combine == Combine::Add || write.combine == Combine::Set);
  }

  Statement phase_of(const Store& copy) const { return ordered(tree_, Nest(copy)).phase(); }

  int64_t add_transposed(const Part& part) {
    const Buffer original = program_.buffers[part.buffer];
    Buffer packed{original.name + "_packed", Role::Temporary, original.type,
                  with_axis_last(part.shape, part.last_axis)};
    packed.scope = original.scope;
    return program_.add_buffer(std::move(packed));
  }

  int64_t packed_source(const Part& part, int64_t scope) {
    if (sources_.count(part) != 0) return sources_[part];
    const int64_t packed = sources_[part] = add_transposed(part);
    const Values cell = variables_over(*program_.graph, part.shape);
    const Store copy = program_.assignment(packed, with_axis_last(cell, part.last_axis),
                                           program_.load(part.buffer, cell));
    const bool is_input = program_.buffers[part.buffer].role == Role::Input;
    Block& block = is_input ? input_copies_ : phases_;
    auto place = block.end();
    if (scope != copy.scope) {
      const int64_t loop = loops_between(program_, copy.scope, scope).back();
      while (place != block.begin() && encloses(program_, loop, std::prev(place)->scope)) --place;
    }
    Nest nest = ordered(tree_, Nest(copy));
    // A whole series has two long axes, and then strided loads cost less than strided stores.
    if (scope != copy.scope && nest.vector() == cell.back() &&
        !fixed_extent(cell[part.last_axis])) {
      nest.outer = those(cell, [&](Value loop) { return loop != cell[part.last_axis]; });
      nest.lanes = {cell[part.last_axis]};
    }
    block.insert(place, nest.phase());
    return packed;
  }

  const Tree& tree_;
  Program& program_;
  std::map<Part, int64_t> sources_;
  Block input_copies_;
  Block output_copies_;
  Block phases_;
};

}  // namespace

void pack(Tree& tree) {
  Packer packer(tree);
  for (const Statement& statement : tree.body) {
    statement.as<Phase>() ? packer.add(Nest(statement)) : packer.keep(statement);
  }
  tree.body = packer.finish();
}

}  // namespace torch_ops::cpu

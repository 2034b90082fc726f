#include "shard/segment_writer.h"

#include <algorithm>

#include "ir/build.h"
#include "loops/access.h"

namespace torch_ops::shard {
namespace {

constexpr size_t kSizesInACarrier = 15;

class SegmentWriter {
 public:
  SegmentWriter(const Segments& whole, const std::set<int64_t>& given)
      : whole_(whole),
        global_(whole.division.program()),
        graph_(*global_.graph),
        given_(given),
        program_(global_) {
    program_.stores.clear();
    for (const auto& [buffer, axes] : whole.axes) {
      program_.buffers[buffer].role = Role::Temporary;
      program_.buffers[buffer].shape = shape_of({buffer, std::vector<int>(axes.size())});
    }
  }

  Segment write(const std::vector<int64_t>& outputs, bool has_checks) {
    for (const Store& store : global_.stores) {
      if (store.is_check() ? has_checks : given_.count(store.buffer) == 0) {
        program_.stores.push_back(localized(store));
      }
    }
    for (const int64_t buffer : outputs) add_output(buffer);
    order_stores(program_);
    Segment segment{{}, {}, outputs, {}, {}};
    for (const int64_t kept : drop_unused_buffers(program_, true)) {
      if (pieces_.count(kept) != 0) segment.inputs.push_back(pieces_.at(kept));
    }
    declare_sizes(segment);
    for (Store& store : program_.stores) store = number_domain(store);
    segment.program = clone(program_);
    return segment;
  }

 private:
  const Partition& partition(const DividedAxis& axis) const {
    return whole_.partitions[axis.partition];
  }

  Values shape_of(const Piece& piece) const {
    Values shape = global_.buffers[piece.buffer].shape;
    auto side = piece.sides.begin();
    for (const DividedAxis& divided : whole_.axes.at(piece.buffer)) {
      const int64_t sizes[] = {divided.low_width, partition(divided).length, divided.high_width};
      shape[divided.axis] = graph_.size(sizes[1 + *side++]);
    }
    return shape;
  }

  Value load_piece(const Piece& piece, const Values& indices) {
    if (given_.count(piece.buffer) == 0) return program_.load(piece.buffer, indices);
    const auto [entry, is_new] = inputs_.try_emplace(piece);
    if (is_new) {
      const Buffer& own = global_.buffers[piece.buffer];
      const bool is_halo =
          std::any_of(piece.sides.begin(), piece.sides.end(), [](int s) { return s; });
      entry->second = program_.add_buffer(
          {own.name + (is_halo ? "_halo" : ""), Role::Input, own.type, shape_of(piece)});
      pieces_.emplace(entry->second, piece);
    }
    return program_.load(entry->second, indices);
  }

  // Picks the piece along each divided axis in turn. The shard's own comes first and under a plain
  // test of range, so that a loop finds its interior. Once the loops are local, the simplifier
  // drops the sides that an index cannot reach.
  Value read(Piece piece, Values indices, const std::vector<Reach>& reaches) {
    const std::vector<DividedAxis>& axes = whole_.axes.at(piece.buffer);
    if (piece.sides.size() == axes.size()) return load_piece(piece, indices);
    const DividedAxis& divided = axes[piece.sides.size()];
    const Reach& reach = reaches[piece.sides.size()];
    const Value origin = graph_.size(partition(divided).origin);
    const Value length = graph_.size(partition(divided).length);
    piece.sides.push_back(0);
    const auto from = [&](int side, Value index) {
      piece.sides.back() = side;
      indices[divided.axis] = index;
      return read(piece, indices, reaches);
    };
    const Value plain = reach.plain - origin, position = reach.position - origin;
    const Value own = from(0, plain);
    if (divided.needs.empty()) return own;
    const Value zero = graph_.zero(own.type());
    const Value beyond = select(less(position, length), reach.mirrors ? from(0, position) : zero,
                                from(1, position - length));
    const Value other = select(less(position, graph_.integer(0)),
                               from(-1, position + graph_.size(divided.low_width)), beyond);
    return select(in_range(plain, length), own, select(reach.exists, other, zero));
  }

  Value with_local_loads(Value old, const Values& indices) {
    if (old.kind() != Kind::Load) return {};
    std::vector<Reach> reaches;
    for (const DividedAxis& divided : whole_.axes.at(old.integer())) {
      reaches.push_back(whole_.division.reach(old.integer(), old.operands(), divided.axis));
    }
    return read({old.integer(), {}}, indices, reaches);
  }

  // A divided loop runs over the rank's part. Its variable keeps its global value in the formula.
  Store localized(Store store) {
    const std::map<Value, int> divided = whole_.division.loops_of(store);
    const Value reduction = store.value;
    const size_t rank = store.domain.size();
    const bool is_opened =
        whole_.division.totals().count(store.buffer) != 0 && reduction.kind() == Kind::Reduce;
    if (is_opened) {
      store.value = reduction[0];
      store.domain.insert(store.domain.end(), reduction.operands().begin() + 1,
                          reduction.operands().end());
    }
    Rewriter loads(graph_, [this](Value old, const Values& indices) {
      return with_local_loads(old, indices);
    });
    store = transform(store, std::ref(loads));

    ValueMap global_values, local_variables;
    for (const auto& [variable, direction] : divided) {
      const Partition& own = whole_.partitions.at(partition_of(whole_, direction, variable[1]));
      const Value local = graph_.variable(graph_.integer(0), graph_.size(own.length));
      local_variables[global_values[variable] = local + graph_.size(own.origin)] = local;
    }
    store = transform(store, [&](Value value) { return substitute(value, global_values); });
    for (Value& variable : store.domain) {
      if (local_variables.count(variable) != 0) variable = local_variables.at(variable);
    }
    if (store.is_check()) return store;
    for (const DividedAxis& axis : whole_.axes.at(store.buffer)) {
      store.indices[axis.axis] = local_variables.at(store.indices[axis.axis]);
    }
    if (is_opened) {
      const Values terms(store.domain.begin() + static_cast<ptrdiff_t>(rank), store.domain.end());
      store.value = reduce(reduction.combine(), store.value, terms);
      store.domain.resize(rank);
    }
    return store;
  }

  void add_output(int64_t buffer) {
    Buffer output = program_.buffers[buffer];
    const auto total = whole_.division.totals().find(buffer);
    const bool is_output = global_.buffers[buffer].role == Role::Output;
    const bool has_ties = total != whole_.division.totals().end() && counts_ties(total->second);
    const int64_t added =
        program_.add_buffer({output.name, Role::Output, output.type, output.shape});
    if (is_output || has_ties) {
      retarget(program_, buffer, added);
    } else {  // the segment may read it too, and an output cannot be read
      const Values cell = variables_over(graph_, output.shape);
      program_.stores.push_back(program_.assignment(added, cell, program_.load(buffer, cell)));
    }
    if (has_ties) add_count_of_ties(added);
  }

  void add_count_of_ties(int64_t extremes) {
    Store count = *stores_by_buffer(program_)[extremes][0];
    const Value extreme = count.value;
    count.buffer =
        program_.add_buffer({"ties", Role::Output, Type::Int, program_.buffers[extremes].shape});
    count.value = graph_.integer(0);
    if (extreme.kind() == Kind::Reduce) {
      count.value = reduce(Combine::Add, apply(Prim::ToInt, {equal(extreme[0], extreme)}),
                           {extreme.operands().begin() + 1, extreme.operands().end()});
    }
    program_.stores.push_back(count);
  }

  // A shape string numbers its sizes as they appear. Each extent that is no single size gets a name
  // too, which the program does not use.
  void declare_sizes(Segment& segment) {
    Values& sizes = segment.sizes;
    const auto name_of = [&sizes](Value extent) {
      if (extent.is_constant()) return std::to_string(std::max<int64_t>(extent.integer(), 0));
      if (!contains(sizes, extent)) sizes.push_back(extent);
      return "s" + std::to_string(std::find(sizes.begin(), sizes.end(), extent) - sizes.begin());
    };
    const auto declare = [&](int64_t buffer) {
      std::vector<std::string>& axes = segment.shapes.emplace_back();
      for (const Value extent : program_.buffers[buffer].shape) axes.push_back(name_of(extent));
    };
    for (const int64_t input : program_.buffers_with(Role::Input)) declare(input);
    size_t carried = sizes.size();
    Values roots = program_.roots();
    for (const Buffer& buffer : program_.buffers) {
      roots = joined(roots, buffer.shape);
      if (buffer.role == Role::Output)
        std::for_each(buffer.shape.begin(), buffer.shape.end(), name_of);
    }
    for (const Value node : topological(roots)) {
      if (node.kind() == Kind::Size) name_of(node);
    }
    do {
      Values shape = {graph_.integer(0)};
      while (carried < sizes.size() && shape.size() <= kSizesInACarrier)
        shape.push_back(sizes[carried++]);
      declare(program_.add_buffer({"sizes", Role::Input, Type::Real, shape}));
    } while (carried < sizes.size());
    for (const int64_t output : program_.buffers_with(Role::Output)) declare(output);

    rewrite_with_shapes(program_, [&](Value old, const Values& /*operands*/) {
      if (old.kind() != Kind::Size) return Value();
      return graph_.size(std::find(sizes.begin(), sizes.end(), old) - sizes.begin());
    });
    program_.sizes.clear();
    for (const Value size : sizes) program_.sizes.push_back(name_of(size));
  }

  const Segments& whole_;
  const Program& global_;
  Graph& graph_;
  const std::set<int64_t>& given_;
  Program program_;
  std::map<Piece, int64_t> inputs_;
  std::map<int64_t, Piece> pieces_;
};

}  // namespace

size_t partition_of(const Segments& whole, int direction, Value extent) {
  const auto matches = [=](const Partition& partition) {
    return partition.direction == direction && partition.extent == extent;
  };
  const std::vector<Partition>& all = whole.partitions;
  return std::find_if(all.begin(), all.end(), matches) - all.begin();
}

Segment write_segment(const Segments& whole, const std::set<int64_t>& given,
                      const std::vector<int64_t>& outputs, bool has_checks) {
  return SegmentWriter(whole, given).write(outputs, has_checks);
}

}  // namespace torch_ops::shard

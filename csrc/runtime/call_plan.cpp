#include "runtime/call_plan.h"

#include <algorithm>

namespace torch_ops {
namespace {

using Tensor = TensorInfo<int64_t>;

// A tailored kernel costs a build, which tensors smaller than this never repay.
constexpr int64_t kLargeTensor = 1 << 15;
// A loop up to this long would leave most of a vector's lanes idle.
constexpr int64_t kShortSize = 4;
// A sum along one up to this long would spend more on merging its lanes than on its terms.
constexpr int64_t kShortSum = 8;
// A row of up to four such vectors, as the channels of an image often are, costs less than its
// loop.
constexpr int64_t kVector = 16;

// The first name in a size, such as h in `h // 2`, or -1.
int64_t size_name(const SizeExpression& size) {
  for (const SizeExpression::Term& term : size.postfix) {
    if (term.op == SizeExpression::Op::Size) return term.value;
  }
  return -1;
}

// Tensors that are declared alike are usually read side by side, so they should share one order.
bool are_declared_alike(const TensorSpec& a, const TensorSpec& b) {
  return std::equal(a.axes.begin(), a.axes.end(), b.axes.begin(), b.axes.end(),
                    [](const auto& x, const auto& y) { return size_name(x) == size_name(y); });
}

// The order in which a kernel gets each of its tensors.
struct Arrangement {
  AxisOrder batch;
  std::vector<AxisOrder> tensors;  // empty if the named axes of all are innermost and row-major
};

class Planner {
 public:
  Planner(const FormulaCall& call, const Usage& usage, CallPlan& plan)
      : call_(call), routine_(call.routine), usage_(usage), plan_(plan) {
    const size_t inputs = routine_.input_count();
    plan.usage = &usage;
    arrangement_.batch = batch_order(call.batch, call.tensors, routine_.operands().data(), inputs);
    for (size_t k = 0; k < routine_.output_count(); ++k) {
      const Tensor& output = call.tensors[inputs + k];
      plan.output_strides.emplace_back(
          dense_strides(output.sizes, output.rank,
                        output_order(call.definition, routine_, k, output.rank, call.tensors,
                                     arrangement_.batch)));
    }
    for (const size_t position : usage.positions) {
      Tensor& tensor = tensors_.emplace_back(call.tensors[position]);
      if (position >= inputs) tensor.strides = plan.output_strides[position - inputs].data();
      if (tensor.rank >= 0) continue;
      throw CallError("it needs '" + spec(tensors_.size() - 1).name +
                      "', which this graph does not pass; trace again");
    }
  }

  void plan_own_kernel(bool is_tailored) {
    if (const int64_t copied = elements_copied(arrangement_); copied > 0) {
      if (is_tailored) prefer_given_order(copied);
      add_stand_ins();
    }
    plan_layout(plan_.layout, call_.batch, arrangement_.batch, tensors_.data(), usage_.operands,
                !arrangement_.tensors.empty());
    plan_.batch_order = arrangement_.batch;
    list_sizes();
    if (is_tailored) fix_short_sizes();
  }

  // Inputs are cast and expanded to the whole batch, and outputs summed afterwards.
  void plan_dense_kernel(const Variant& variant) {
    for (size_t k = 0; k < tensors_.size(); ++k) {
      const Tensor& tensor = tensors_[k];
      const Operand& operand = usage_.operands[k];
      Shape<int64_t> sizes =
          operand.batched ? call_.batch : Shape<int64_t>(tensor.rank - operand.rank, 1);
      sizes.append(tensor.sizes + tensor.rank - operand.rank, tensor.sizes + tensor.rank);
      const AxisOrder order = order_of(arrangement_, k);
      const DType dtype = variant.tensors[k].dtype;
      plan_.layout.tensors.push_back(variant.tensors[k]);
      if (tensor.is_readable && tensor.dtype == dtype && is_dense(tensor, order, false) &&
          element_count(tensor) == element_count(sizes.data(), sizes.size())) {
        continue;
      }
      add_stand_in(k, std::move(sizes), order, dtype);
    }
    plan_.layout.extents.resize(variant.batch_rank,
                                element_count(call_.batch.data(), call_.batch.size()));
    list_sizes();
  }

 private:
  // These count the kernel's tensors.
  const TensorSpec& spec(size_t k) const {
    const Signature& signature = call_.definition.signature();
    const size_t declared = routine_.declared_operands()[usage_.positions[k]];
    const size_t inputs = signature.inputs.size();
    return declared < inputs ? signature.inputs[declared] : signature.outputs[declared - inputs];
  }

  AxisOrder order_of(const Arrangement& arrangement, size_t k) const {
    if (!arrangement.tensors.empty()) return arrangement.tensors[k];
    return with_named_axes(arrangement.batch, usage_.operands[k].rank);
  }

  bool fits(const Arrangement& arrangement, size_t k) const {
    return tensors_[k].is_readable && is_dense(tensors_[k], order_of(arrangement, k), true);
  }

  Shape<int64_t> distinct_sizes(size_t k) const {
    const Tensor& tensor = tensors_[k];
    Shape<int64_t> sizes;
    for (int axis = 0; axis < tensor.rank; ++axis) {
      sizes.push_back(repeats(tensor, axis) ? 1 : tensor.sizes[axis]);
    }
    return sizes;
  }

  // Above zero whenever something must be copied.
  int64_t elements_copied(const Arrangement& arrangement) const {
    int64_t total = 0;
    for (size_t k = 0; k < tensors_.size(); ++k) {
      if (fits(arrangement, k)) continue;
      const Shape<int64_t> sizes = distinct_sizes(k);
      total += std::clamp<int64_t>(element_count(sizes.data(), sizes.size()), 1, INT64_MAX >> 16);
    }
    return total;
  }

  void prefer_given_order(int64_t copied) {
    const auto is_empty = [](const Tensor& tensor) { return element_count(tensor) == 0; };
    const int64_t least_saving = follows_input() ? 1 : kLargeTensor;
    if (copied < least_saving || std::any_of(tensors_.begin(), tensors_.end(), is_empty)) return;
    Arrangement given = given_order();
    if (copied - elements_copied(given) >= least_saving) arrangement_ = std::move(given);
  }

  bool follows_input() const { return call_.definition.output_layout() == OutputLayout::Input; }

  // The tensors that pass `test`, in the order in which they decide. Outputs that follow an input
  // come first, so that the kernel writes them directly.
  template <class Test>
  SmallVector<size_t> deciding(const Test& test) const {
    SmallVector<size_t> found;
    const size_t first = follows_input() ? usage_.input_count : 0;
    for (size_t step = 0; step < tensors_.size(); ++step) {
      if (const size_t k = (first + step) % tensors_.size(); test(k)) found.push_back(k);
    }
    return found;
  }

  // The order that the tensors already have, as far as they agree.
  Arrangement given_order() const {
    const auto batch_rank = static_cast<int>(call_.batch.size());
    SmallVector<Tensor> batches;
    for (const size_t k : deciding([](size_t /*any*/) { return true; })) {
      batches.emplace_back(tensors_[k]).rank -= usage_.operands[k].rank;
    }
    Arrangement given{memory_order(batch_rank, batches), {}};
    const auto is_long_batch_axis = [&](int axis) {
      return axis < batch_rank && call_.batch[axis] != 1;
    };
    for (size_t k = 0; k < tensors_.size(); ++k) {
      SmallVector<Tensor> peers;
      const auto is_peer = [&](size_t other) { return are_declared_alike(spec(k), spec(other)); };
      for (const size_t peer : deciding(is_peer)) peers.push_back(tensors_[peer]);
      AxisOrder& order =
          given.tensors.emplace_back(memory_order(batch_rank + usage_.operands[k].rank, peers));
      // All tensors have the batch axes in one order, so that neighbouring ones can become one.
      const int* next = given.batch.begin();
      for (int& axis : order) {
        if (!is_long_batch_axis(axis)) continue;
        while (!is_long_batch_axis(*next)) ++next;
        axis = *next++;
      }
    }
    return given;
  }

  const StandIn& add_stand_in(size_t k, Shape<int64_t> sizes, const AxisOrder& order, DType dtype) {
    Shape<int64_t> strides = dense_strides(sizes.data(), static_cast<int>(sizes.size()), order);
    plan_.stand_ins.push_back({usage_.positions[k], std::move(sizes), std::move(strides), dtype});
    return plan_.stand_ins.back();
  }

  // Afterwards `tensors_` describe what the kernel gets. A copy of an input keeps its repeats.
  void add_stand_ins() {
    expanded_strides_.resize(tensors_.size());
    for (size_t k = 0; k < tensors_.size(); ++k) {
      if (fits(arrangement_, k)) continue;
      Tensor& tensor = tensors_[k];
      Shape<int64_t>& strides = expanded_strides_[k];
      strides = add_stand_in(k, distinct_sizes(k), order_of(arrangement_, k), tensor.dtype).strides;
      for (int axis = 0; axis < tensor.rank; ++axis) {
        if (repeats(tensor, axis)) strides[axis] = 0;
      }
      tensor.strides = strides.data();
    }
  }

  void list_sizes() {
    plan_.sizes.append(call_.sizes.begin(), call_.sizes.end());
    plan_.sizes.append(plan_.layout.extents.begin(), plan_.layout.extents.end());
  }

  void fix_size(size_t index) {
    plan_.layout.fixed_sizes.resize(plan_.sizes.size());
    plan_.layout.fixed_sizes[index] = plan_.sizes[index];
  }

  // Where in `plan_.sizes` the length of the tensor's innermost axis that is longer than 1 is.
  std::optional<size_t> innermost_size(size_t k) const {
    const Tensor& tensor = tensors_[k];
    const int first_named = tensor.rank - usage_.operands[k].rank;
    for (int axis = first_named; axis < tensor.rank; ++axis) {
      if (tensor.strides[axis] != 1 || tensor.sizes[axis] == 1) continue;
      const SizeExpression& size = spec(k).axes[axis - first_named];
      if (!size.is(SizeExpression::Op::Size)) return std::nullopt;
      return size.postfix[0].value;
    }
    const uint64_t spanned = plan_.layout.tensors[k].batch_axes;
    if (spanned == 0) return std::nullopt;
    return call_.sizes.size() + (63 - __builtin_clzll(spanned));
  }

  // Whole vectors count only where the order needs a build anyway.
  bool is_short(size_t index, size_t k) const {
    const int64_t size = plan_.sizes[index];
    if (size <= (call_.definition.is_summed_over(index) ? kShortSum : kShortSize)) return size > 1;
    return !plan_.layout.tensors[k].order.empty() && size % kVector == 0 && size <= 4 * kVector;
  }

  // In a large call: the named sizes of 1, and the short innermost axes of large tensors.
  void fix_short_sizes() {
    bool is_large = false;
    for (size_t k = 0; k < tensors_.size(); ++k) {
      if (element_count(tensors_[k]) < kLargeTensor) continue;
      is_large = true;
      const std::optional<size_t> size = innermost_size(k);
      if (size && is_short(*size, k)) fix_size(*size);
    }
    for (size_t size = 0; is_large && size < call_.sizes.size(); ++size) {
      if (call_.sizes[size] == 1) fix_size(size);
    }
  }

  const FormulaCall& call_;
  const Routine& routine_;
  const Usage& usage_;
  CallPlan& plan_;
  Arrangement arrangement_;
  SmallVector<Tensor> tensors_;  // the kernel's
  std::vector<Shape<int64_t>> expanded_strides_;
};

}  // namespace

const StandIn* CallPlan::stand_in_for(size_t position) const {
  for (const StandIn& stand_in : stand_ins) {
    if (stand_in.position == position) return &stand_in;
  }
  return nullptr;
}

bool can_be_made_dense(const FormulaCall& call, const Usage& usage) {
  bool has_batch = false;
  for (size_t k = 0; k < usage.positions.size(); ++k) {
    const Tensor& tensor = call.tensors[usage.positions[k]];
    const Operand& operand = usage.operands[k];
    if (tensor.rank < 0) return false;
    has_batch |= operand.batched;
    for (int axis = 0; !operand.batched && axis < tensor.rank - operand.rank; ++axis) {
      if (tensor.sizes[axis] != 1 && !(k < usage.input_count && repeats(tensor, axis)))
        return false;
    }
  }
  return has_batch || element_count(call.batch.data(), call.batch.size()) == 1;
}

CallPlan plan_call(const FormulaCall& call, const KernelChoice& choice) {
  CallPlan plan;
  Planner planner(call, choice.usage, plan);
  if (choice.kind == KernelChoice::Kind::Dense) {
    planner.plan_dense_kernel(*choice.dense);
  } else {
    planner.plan_own_kernel(choice.kind == KernelChoice::Kind::Tailored);
  }
  return plan;
}

}  // namespace torch_ops

#include "hosts/torch/call.h"

#include <algorithm>
#include <numeric>

namespace torch_ops {
namespace {

using SymRules = SizeRules<c10::SymInt>;

constexpr std::pair<DType, at::ScalarType> kScalarTypes[] = {
    {TORCH_OPS_FLOAT32, at::kFloat},
    {TORCH_OPS_FLOAT64, at::kDouble},
    {TORCH_OPS_FLOAT16, at::kHalf},
    {TORCH_OPS_BFLOAT16, at::kBFloat16},
    {TORCH_OPS_INT64, at::kLong},
    {TORCH_OPS_INT32, at::kInt},
    {TORCH_OPS_INT16, at::kShort},
    {TORCH_OPS_INT8, at::kChar},
    {TORCH_OPS_UINT8, at::kByte},
    {TORCH_OPS_BOOL, at::kBool},
    {TORCH_OPS_COMPLEX64, at::kComplexFloat},
    {TORCH_OPS_COMPLEX128, at::kComplexDouble},
};

SymShape integer_attributes(const Call& call) {
  SymShape integers;
  for (const c10::IValue& value : call.attributes) {
    integers.push_back(value.isInt() || value.isSymInt() ? value.toSymInt() : c10::SymInt(0));
  }
  return integers;
}

void check_is_strided(const TensorSpec& spec, const at::Tensor& tensor) {
  if (tensor.layout() == at::kStrided && !tensor.is_nested()) return;
  throw CallError("'" + spec.name + "' is " + (tensor.is_nested() ? "nested" : "sparse") +
                  ", but must be an ordinary tensor; convert it first");
}

TensorInfo<c10::SymInt> describe_input(const TensorSpec& spec, const at::Tensor& tensor) {
  if (!tensor.defined()) {
    if (spec.optional) return {};
    throw CallError("expected a tensor for '" + spec.name + "', but got None");
  }
  check_is_strided(spec, tensor);
  const c10::SymIntArrayRef sizes = tensor.sym_sizes();
  try {
    return {sizes.data(), nullptr, static_cast<int>(sizes.size()), to_dtype(tensor.scalar_type())};
  } catch (const DTypeError& error) {
    throw DTypeError("'" + spec.name + "' " + error.what());
  }
}

void check_mutated_spans_batch(const TensorSpec& spec, const TensorInfo<c10::SymInt>& tensor,
                               const SymShape& batch) {
  if (!spec.mutated || !spec.batched || tensor.rank < 0 ||
      std::equal(batch.begin(), batch.end(), tensor.sizes, tensor.sizes + tensor.rank - spec.rank(),
                 SymRules::expect_equal)) {
    return;
  }
  throw CallError("'" + spec.name + "' is written in place, so it cannot be broadcast from " +
                  shape_text(tensor.sizes, tensor.rank) + " to the batch " +
                  shape_text(batch.data(), batch.size()));
}

void fill_in(Frame& frame, const Call& call) {
  const Signature& signature = call.function->signature();
  SmallVector<TensorInfo<c10::SymInt>> inputs;
  for (size_t k = 0; k < signature.inputs.size(); ++k) {
    inputs.push_back(describe_input(signature.inputs[k], call.inputs.flat[k]));
  }
  bind_call(frame, signature, inputs.data(), integer_attributes(call).data(),
            to_dtype(c10::get_default_dtype_as_scalartype()));
  for (size_t k = 0; call.function->mutates() && k < inputs.size(); ++k) {
    check_mutated_spans_batch(signature.inputs[k], inputs[k], frame.batch);
  }
  for (const TensorSpec& spec : signature.outputs) {
    frame.output_dtypes.push_back(frame.dtypes.of(spec));
  }
}

size_t common_length(const Call& call) {
  const std::vector<TensorSpec>& specs = call.function->signature().inputs;
  const auto is_list = [](const TensorSpec& spec) { return spec.list; };
  const size_t first = std::find_if(specs.begin(), specs.end(), is_list) - specs.begin();
  const size_t length = call.inputs.length(first);
  for (size_t k = first; k < specs.size(); ++k) {
    if (!specs[k].list || call.inputs.length(k) == length) continue;
    raise(*call.function,
          c10::str("expected lists of one length, but '", specs[first].name, "' has ", length,
                   " tensors and '", specs[k].name, "' has ", call.inputs.length(k)));
  }
  return length;
}

void check_same_dtypes(const Frame& frame, const Frame& first) {
  for (size_t group = 0; group < frame.dtypes.groups.size(); ++group) {
    const DType dtype = frame.dtypes.groups[group], expected = first.dtypes.groups[group];
    if (dtype == expected) continue;
    throw CallError(c10::str("the tensors are ", dtype_name(dtype),
                             ", but those at position 0 are ", dtype_name(expected),
                             "; make one call for each dtype"));
  }
}

void check_fits(const TensorSpec& spec, c10::SymIntArrayRef shape, const Frame& frame,
                const detail::SizeEvaluator<c10::SymInt>& evaluator) {
  const size_t batch_rank = shape.size() - spec.axes.size();
  bool fits = shape.size() >= spec.axes.size() && batch_rank <= frame.batch.size();
  for (size_t axis = 0; fits && axis < batch_rank; ++axis) {
    fits = SymRules::is_equal(shape[axis], 1) ||
           SymRules::expect_equal(shape[axis], frame.batch[frame.batch.size() - batch_rank + axis]);
  }
  for (size_t axis = 0; fits && axis < spec.axes.size(); ++axis) {
    fits = SymRules::expect_equal(shape[batch_rank + axis], evaluator(spec, spec.axes[axis]));
  }
  if (fits) return;
  throw CallError("'" + spec.name + "', or its gradient, has shape " +
                  shape_text(shape.data(), shape.size()) +
                  ", which is not the one that it had in the forward call");
}

}  // namespace

std::optional<c10::SymInt> SymRules::apply(SizeExpression::Op op, const c10::SymInt& a,
                                           const c10::SymInt& b) {
  using Op = SizeExpression::Op;
  if (const auto first = a.maybe_as_int(), second = b.maybe_as_int(); first && second) {
    const std::optional<int64_t> result = SizeRules<int64_t>::apply(op, *first, *second);
    return result ? std::optional(c10::SymInt(*result)) : std::nullopt;
  }
  if (op != Op::FloorDiv) return op == Op::Add ? a + b : op == Op::Sub ? a - b : a * b;
  if (!b.sym_ne(0).expect_true(__FILE__, __LINE__)) return std::nullopt;
  return a / b;
}

Shape<int64_t> concrete(const SymShape& shape) {
  Shape<int64_t> sizes;
  for (const c10::SymInt& size : shape) {
    sizes.push_back(size.is_heap_allocated() ? size.guard_int(__FILE__, __LINE__)
                                             : size.as_int_unchecked());
  }
  return sizes;
}

at::ScalarType to_scalar_type(DType dtype) {
  for (const auto& [ours, theirs] : kScalarTypes) {
    if (ours == dtype) return theirs;
  }
  throw std::out_of_range("there is no dtype " + std::to_string(dtype));
}

std::optional<DType> find_dtype(at::ScalarType type) {
  for (const auto& [ours, theirs] : kScalarTypes) {
    if (theirs == type) return ours;
  }
  return std::nullopt;
}

DType to_dtype(at::ScalarType type) {
  if (const std::optional<DType> dtype = find_dtype(type)) return *dtype;
  throw DTypeError(c10::str("is ", type, ", which no kernel can take; convert it first"));
}

size_t TensorLists::start(size_t index) const {
  if (lengths.empty()) return index;
  return std::accumulate(lengths.begin(), lengths.begin() + index, int64_t{0});
}

void TensorLists::append(at::TensorList list) {
  if (lengths.empty()) lengths.assign(flat.size(), 1);
  lengths.push_back(static_cast<int64_t>(list.size()));
  flat.append(list.begin(), list.end());
}

void TensorLists::append(at::Tensor tensor) {
  if (!lengths.empty()) lengths.push_back(1);
  flat.push_back(std::move(tensor));
}

void raise(const Function& function, std::string_view message) {
  C10_THROW_ERROR(Error, function.located(message));
}

void bind(Call& call) {
  if (call.frame || !call.function->signature().has_shapes() || call.function->has_lists()) return;
  naming_errors(*call.function, [&] { fill_in(call.frame.emplace(), call); });
}

std::vector<Call> bind_positions(const Call& call) {
  const Function& function = *call.function;
  std::vector<Call> positions(common_length(call), Call(function));
  for (size_t position = 0; position < positions.size(); ++position) {
    Call& one = positions[position];
    one.attributes = call.attributes;
    for (size_t k = 0; k < call.inputs.size(); ++k) {
      one.inputs.append(call.inputs[k][function.specs()[k]->list ? position : 0]);
    }
    try {
      fill_in(one.frame.emplace(), one);
      check_same_dtypes(*one.frame, *positions[0].frame);
    } catch (const CallError& error) {
      raise(function, c10::str("at position ", position, " of the lists, ", error.what()));
    }
  }
  return positions;
}

void check_frame(const Call& call) {
  const Function& function = *call.function;
  const Frame& frame = *call.frame;
  const SymShape attributes = integer_attributes(call);
  const detail::SizeEvaluator evaluator(function.signature(), frame.sizes.data(),
                                        attributes.data());
  naming_errors(function, [&] {
    for (size_t k = 0; k < function.specs().size(); ++k) {
      const TensorSpec& spec = *function.specs()[k];
      if (k >= function.input_count()) {
        check_fits(spec, view_of(frame.outputs[k - function.input_count()]), frame, evaluator);
        continue;
      }
      if (function.is_derivative() && !call.inputs.flat[k].defined()) continue;
      const TensorInfo<c10::SymInt> input = describe_input(spec, call.inputs.flat[k]);
      check_fits(spec, {input.sizes, static_cast<size_t>(input.rank)}, frame, evaluator);
    }
  });
}

at::Device device_of(const Call& call) {
  const Function& function = *call.function;
  std::optional<at::Device> device;
  const TensorSpec* first = nullptr;
  for (size_t k = 0; k < call.inputs.size(); ++k) {
    const TensorSpec* spec = function.specs()[k];
    for (const at::Tensor& tensor : call.inputs[k]) {
      if (!tensor.defined() || (tensor.is_cpu() && tensor.dim() == 0 && !spec->mutated)) continue;
      if (!device) {
        device = tensor.device();
        first = spec;
      } else if (tensor.device() != *device) {
        raise(function, c10::str("expected all tensors on one device, but '", first->name,
                                 "' is on ", *device, " and '", spec->name, "' on ",
                                 tensor.device(), "; move one of them"));
      }
    }
  }
  if (device) return *device;
  // That is how a fake tensor mode asks for shapes.
  const bool is_fake =
      c10::impl::tls_local_dispatch_key_set().included_.has(c10::DispatchKey::Meta);
  return is_fake ? at::kMeta : at::kCPU;
}

Mask defined_among(at::TensorList tensors) {
  Mask mask;
  for (const at::Tensor& tensor : tensors) mask += tensor.defined() ? '1' : '0';
  return mask;
}

bool are_plain(at::TensorList tensors) {
  using Key = c10::DispatchKey;
  constexpr c10::DispatchKeySet kPlain{Key::CPU,           Key::CUDA,         Key::AutogradCPU,
                                       Key::AutocastCPU,   Key::AutocastCUDA, Key::ADInplaceOrView,
                                       Key::BackendSelect, Key::Conjugate,    Key::Negative};
  c10::DispatchKeySet keys = c10::impl::tls_local_dispatch_key_set().included_;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.defined()) keys = keys | tensor.key_set();
  }
  return (keys | kPlain) == kPlain;
}

}  // namespace torch_ops

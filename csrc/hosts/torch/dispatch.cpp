#include "hosts/torch/dispatch.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/variable.h>
#include <torch/library.h>

#include <algorithm>

#include "hosts/torch/autograd.h"
#include "hosts/torch/compute.h"
#include "hosts/torch/embedder.h"
#include "hosts/torch/overlaps.h"
#include "hosts/torch/vmap.h"
#include "runtime/threads.h"

namespace torch_ops {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;

// Outputs follow the strides of inputs, so a compiler must keep those as it traced them.
const std::vector<at::Tag> kTags{at::Tag::pt2_compliant_tag, at::Tag::needs_exact_strides};

// A conjugate or negated view is resolved with the other copies. PyTorch's own rule for them fails
// on an operator that mutates and returns nothing.
void pass_lazy_views(torch::Library& library, const char* name) {
  for (const DispatchKey key : {DispatchKey::Conjugate, DispatchKey::Negative}) {
    library.impl(name, torch::dispatch(key, torch::CppFunction::makeFallthrough()));
  }
}

namespace pinned {

TensorLists call(Call& call) {
  static const c10::OperatorHandle handle =
      c10::Dispatcher::singleton().findSchemaOrThrow("torch_ops::call", "");
  bind(call);
  Stack stack;
  push_pinned_arguments(call, stack);
  handle.callBoxed(stack);
  return pop_pinned_results(*call.function, stack);
}

TensorLists compute_by_name(Call& call) {
  RECORD_FUNCTION(call.function->name().c_str(),
                  std::vector<c10::IValue>(call.inputs.flat.begin(), call.inputs.flat.end()));
  return compute(call);
}

TensorLists below_autograd(Call& call) {
  if (are_plain(call.inputs.flat)) return compute_by_name(call);
  const at::AutoDispatchBelowADInplaceOrView below;
  return pinned::call(call);
}

TensorLists autograd(Call& call) { return differentiate(call, below_autograd); }

template <DispatchKey kKey>
TensorLists batched(Call& call) {
  return vmap(call, kKey, /*in_place=*/false, pinned::call);
}

template <TensorLists (*kKernel)(Call&)>
void boxed(const c10::OperatorHandle& /*handle*/, Stack* stack) {
  Call call = pop_pinned_arguments(*stack);
  push_pinned_results(*call.function, kKernel(call), *stack);
}

template <TensorLists (*kKernel)(Call&)>
void implement(torch::Library& library, DispatchKey key) {
  library.impl("call",
               torch::dispatch(key, torch::CppFunction::makeFromBoxedFunction<boxed<kKernel>>()));
}

}  // namespace pinned

// The kernels of a user's operator. Each returns the outputs that callers see.
namespace named {

TensorLists call(const Operator& op, Call& call) {
  Stack stack;
  push_arguments(call, stack);
  op.handle->callBoxed(stack);
  return pop_outputs(*call.function, stack);
}

template <class Visit>
void for_each_mutated(Call& call, const Visit& visit) {
  for (size_t k = 0; call.function->mutates() && k < call.inputs.size(); ++k) {
    if (!call.function->specs()[k]->mutated) continue;
    std::for_each_n(call.inputs.flat.begin() + call.inputs.start(k), call.inputs.length(k), visit);
  }
}

void bump_versions(Call& call) {
  for_each_mutated(call, [](const at::Tensor& tensor) {
    if (tensor.defined()) torch::autograd::impl::bump_version(tensor);
  });
}

TensorLists backend(const Operator& /*op*/, Call& call) {
  if (!call.function->has_saved_outputs()) return compute_in_place(call);
  return visible_outputs(*call.function, compute_in_place(call));
}

TensorLists in_place(const Operator& op, Call& call) {
  bump_versions(call);
  const at::AutoDispatchBelowADInplaceOrView below;
  return named::call(op, call);
}

// Under autograd, an in-place kernel runs on a clone that is then copied back with copy_, so that
// PyTorch checks views, leaves and versions.
TensorLists record_with_hidden_results(Call& call) {
  if (are_plain(call.inputs.flat)) check_overlaps(call);
  const SerialIfForked serial;
  Call on_old_values = call;
  for_each_mutated(on_old_values, [](at::Tensor& tensor) {
    if (tensor.defined()) tensor = tensor.clone();
  });
  TensorLists results = pinned::autograd(on_old_values);
  size_t next = call.function->signature().outputs.size();
  for_each_mutated(call, [&](const at::Tensor& tensor) {
    if (tensor.defined()) tensor.copy_(results[next][0]);
    ++next;
  });
  return visible_outputs(*call.function, std::move(results));
}

std::optional<TensorLists> on_shards(Call& call) {
  const auto is_subclass = [](const at::Tensor& tensor) {
    return tensor.key_set().has(DispatchKey::Python);
  };
  if (std::none_of(call.inputs.flat.begin(), call.inputs.flat.end(), is_subclass)) return {};
  bind(call);  // a shard's shape may fit where the whole tensor's does not
  Stack arguments;
  push_arguments(call, arguments);
  return embedder().call_on_shards(*call.function, arguments);
}

TensorLists autograd(const Operator& op, Call& call) {
  const Function& function = *call.function;
  if (std::optional<TensorLists> outputs = on_shards(call)) return *std::move(outputs);
  if ((function.mutates() || function.has_saved_outputs()) && needs_autograd(call)) {
    return record_with_hidden_results(call);
  }
  return differentiate(call, [&](Call& same) {
    if (!are_plain(same.inputs.flat)) return in_place(op, same);
    bump_versions(same);
    return backend(op, same);
  });
}

bool allows(const Signature& signature, const TensorSpec& spec, DType dtype) {
  const std::vector<DType>& allowed = signature.declaration.dtypes;
  return spec.dtype ? *spec.dtype == dtype : std::count(allowed.begin(), allowed.end(), dtype) > 0;
}

TensorLists autocast(const Operator& op, Call& call) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const Signature& signature = call.function->signature();
  for (size_t k = 0; k < call.inputs.size(); ++k) {
    const TensorSpec& spec = signature.inputs[k];
    for (size_t item = 0; !spec.mutated && item < call.inputs.length(k); ++item) {
      at::Tensor& tensor = call.inputs.flat[call.inputs.start(k) + item];
      if (!tensor.defined()) continue;
      const at::ScalarType type = tensor.scalar_type();
      if ((type == at::kHalf || type == at::kBFloat16) &&
          !allows(signature, spec, to_dtype(type))) {
        tensor = tensor.to(at::kFloat);
      }
    }
  }
  return named::call(op, call);
}

template <DispatchKey kKey>
TensorLists batched(const Operator& op, Call& call) {
  return vmap(call, kKey, /*in_place=*/true, [&](Call& wide) { return named::call(op, wide); });
}

using Kernel = TensorLists (*)(const Operator&, Call&);

struct Boxed final : c10::OperatorKernel {
  Boxed(const Operator& op, Kernel kernel) : op(op), kernel(kernel) {}

  void operator()(const c10::OperatorHandle& /*handle*/, DispatchKeySet /*keys*/, Stack* stack) {
    Call call = pop_arguments(op.function(), *stack);
    push_outputs(*call.function, kernel(op, call), *stack);
  }

  const Operator& op;
  const Kernel kernel;
};

}  // namespace named

// `wrap_numbers` for one argument, as an operator that Dynamo can put in a graph.
at::Tensor wrap_number(const at::Scalar& number, std::string_view name, int64_t position,
                       const c10::List<std::optional<at::Tensor>>& tensors) {
  const Function& function = find_operator(std::string(name)).function();
  Stack arguments(function.signature().parameters().size());
  for (size_t k = 0; k < tensors.size(); ++k) arguments.at(k) = tensors.get(k);
  arguments.at(position) = number;
  wrap_numbers(function, arguments.data());
  return arguments[position].toTensor();
}

}  // namespace

TORCH_LIBRARY(torch_ops, library) {
  library.def(kPinnedSchema, kTags);
  pinned::implement<pinned::compute_by_name>(library, DispatchKey::CompositeExplicitAutograd);
  pinned::implement<pinned::autograd>(library, DispatchKey::Autograd);
  pinned::implement<pinned::batched<DispatchKey::Batched>>(library, DispatchKey::Batched);
  pinned::implement<pinned::batched<DispatchKey::FuncTorchBatched>>(library,
                                                                    DispatchKey::FuncTorchBatched);
  pass_lazy_views(library, "call");
  library.def("number(Scalar value, str name, int position, Tensor?[] arguments) -> Tensor",
              wrap_number, {at::Tag::pt2_compliant_tag});
}

const Function& Operator::function() const {
  const Function* function = current.load(std::memory_order_acquire);
  TORCH_CHECK(function != nullptr, name,
              " has been defined again with other parameters, and this handle has the old ones; "
              "get it from torch.ops again");
  return *function;
}

void register_operator(Operator& op, const std::string& name, const std::string& schema,
                       bool mutates) {
  const std::string space = name.substr(0, name.find(':'));
  auto library = std::make_unique<torch::Library>(torch::Library::FRAGMENT, space, std::nullopt,
                                                  __FILE__, __LINE__);
  library->def((name + schema).c_str(), kTags);
  const auto implement = [&](DispatchKey key, named::Kernel kernel) {
    auto boxed =
        torch::CppFunction::makeFromBoxedFunctor(std::make_unique<named::Boxed>(op, kernel));
    library->impl(name.c_str(), torch::dispatch(key, std::move(boxed)));
  };
  implement(DispatchKey::CompositeExplicitAutograd, named::backend);
  implement(DispatchKey::Autograd, named::autograd);
  implement(DispatchKey::AutocastCPU, named::autocast);
  implement(DispatchKey::AutocastCUDA, named::autocast);
  implement(DispatchKey::Batched, named::batched<DispatchKey::Batched>);
  implement(DispatchKey::FuncTorchBatched, named::batched<DispatchKey::FuncTorchBatched>);
  if (mutates) implement(DispatchKey::ADInplaceOrView, named::in_place);
  pass_lazy_views(*library, name.c_str());
  op.handle = c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), "");

  static GrowingList<std::unique_ptr<torch::Library>> kept;
  kept.find_or_add([](const auto& /*other*/) { return false; }, [&] { return std::move(library); });
}

TensorLists call_by_name(const Operator& op, Call& call) {
  const c10::DispatchKeySet excluded = c10::impl::tls_local_dispatch_key_set().excluded_;
  const bool skips_dispatcher =
      excluded == c10::default_excluded_set && are_plain(call.inputs.flat) && !at::hasCallbacks();
  if (skips_dispatcher) return named::autograd(op, call);
  if (c10::InferenceMode::is_enabled()) {  // the autograd kernel will not run
    if (std::optional<TensorLists> outputs = named::on_shards(call)) return *std::move(outputs);
  }
  return named::call(op, call);
}

TensorLists invoke(Call& call) {
  if (!are_plain(call.inputs.flat)) return pinned::call(call);
  if (call.frame) check_frame(call);
  return pinned::autograd(call);
}

}  // namespace torch_ops

#include "runtime/launch.h"

#include <atomic>
#include <deque>
#include <exception>

#include "definition/kernel_spec.h"
#include "runtime/fold_batch.h"
#include "runtime/kernel_table.h"
#include "runtime/pages.h"
#include "runtime/threads.h"

namespace torch_ops::hosts {
namespace {

// One kernel's tensors, and the host's side of its torch_ops_call.
class Launch {
 public:
  explicit Launch(const BoundCall& bound) : bound_(bound), host_(bound.host) {}

  // Describes a tensor whose sizes and strides live as long as this launch.
  torch_ops_tensor layout(const Shape<int64_t>& sizes, const Shape<int64_t>& strides, DType dtype) {
    return {nullptr, shapes_.emplace_back(sizes).data(), shapes_.emplace_back(strides).data(),
            static_cast<int32_t>(sizes.size()), dtype};
  }

  torch_ops_tensor dense_layout(const Shape<int64_t>& sizes, DType dtype, int named_rank = 0,
                                const AxisOrder& order = {}) {
    const auto rank = static_cast<int>(sizes.size());
    return layout(sizes, dense_strides(sizes.data(), rank, named_rank, order), dtype);
  }

  void allocate(size_t index, torch_ops_tensor& output, bool zeroed) {
    const detail::Block block = host_.allocate_output(static_cast<int>(index), output);
    if (!host_.on_cuda()) prefer_huge_pages(block.data, block.bytes);
    if (zeroed && block.bytes > 0) host_.clear(block);
    output.data = block.data;
  }

  Device device() const { return host_.on_cuda() ? Device::Cuda : Device::Cpu; }

  const torch_ops_entry& kernel_for(Variant variant) const {
    const Operation& operation = bound_.operation;
    return find_kernel(
        KernelSpec{operation.definition(), operation.routine(), std::move(variant), device(), ""});
  }

  void run(const torch_ops_entry& entry, const std::vector<torch_ops_tensor>& tensors,
           const Shape<int64_t>& extents) {
    Shape<int64_t> sizes = bound_.binding.sizes;
    sizes.append(extents.begin(), extents.end());
    const int own_threads = host_.on_cuda() ? 1 : host_.threads();
    torch_ops_call call{};
    call.abi_version = TORCH_OPS_ABI_VERSION;
    call.threads = own_threads > 0 ? own_threads : thread_count();
    call.tensors = tensors.data();
    call.attributes = bound_.attributes.data();
    call.sizes = sizes.data();
    call.stream = host_.stream();
    call.host = this;
    call.parallel_for = own_threads > 0 ? parallel_for_on_host : parallel_for;
    call.workspace = workspace;
    call.fail = fail;
    call.allocate_output = allocate_output;
    call.allow_any_order = allow_any_order;
    host_.launch(entry.kernel, call);
    if (failed_) std::rethrow_exception(failure_);
  }

 private:
  static Launch& of(const torch_ops_call* call) { return *static_cast<Launch*>(call->host); }

  void record(std::exception_ptr failure) {
    if (!failed_.exchange(true)) failure_ = std::move(failure);
  }

  // No exception may cross into a kernel.
  template <class Allocate>
  auto or_null(const Allocate& allocate) -> decltype(allocate()) {
    try {
      return allocate();
    } catch (...) {
      record(std::current_exception());
      return nullptr;
    }
  }

  static void parallel_for_on_host(const torch_ops_call* call, int64_t begin, int64_t end,
                                   int64_t grain, torch_ops_task task, void* context) {
    if (begin < end) of(call).host_.parallel_for(begin, end, grain, task, context);
  }

  static void* workspace(const torch_ops_call* call, int64_t bytes) {
    return of(call).or_null([&] {
      if (bytes < 0) throw HostError(HostError::Kind::Memory, "the workspace's size overflows");
      void* memory = of(call).host_.allocate_workspace(bytes);
      if (!of(call).host_.on_cuda()) prefer_huge_pages(memory, bytes);
      return memory;
    });
  }

  static void fail(const torch_ops_call* call, torch_ops_status status, const char* message) {
    const auto kind =
        status == TORCH_OPS_INDEX_ERROR ? HostError::Kind::Index : HostError::Kind::Kernel;
    of(call).record(std::make_exception_ptr(HostError(kind, message)));
  }

  static int32_t allow_any_order(const torch_ops_call* call) {
    if (!of(call).host_.deterministic()) return 1;
    fail(call, TORCH_OPS_RUNTIME_ERROR, "it adds atomically, and determinism is enabled");
    return 0;
  }

  static const torch_ops_tensor* allocate_output(const torch_ops_call* call, int32_t index,
                                                 DType dtype, int32_t rank, const int64_t* sizes) {
    Launch& self = of(call);
    return self.or_null([&] {
      torch_ops_tensor& output =
          self.inferred_.emplace_back(self.dense_layout({sizes, sizes + rank}, dtype));
      self.allocate(index, output, self.bound_.operation.definition()->description().zeroed);
      return &output;
    });
  }

  const BoundCall& bound_;
  Host& host_;
  std::deque<Shape<int64_t>> shapes_;
  std::deque<torch_ops_tensor> inferred_;
  std::atomic<bool> failed_{false};
  std::exception_ptr failure_;
};

Shape<int64_t> shape_of(const torch_ops_tensor& tensor) {
  return {tensor.sizes, tensor.sizes + tensor.rank};
}

bool is_empty(const torch_ops_tensor& tensor) {
  return std::find(tensor.sizes, tensor.sizes + tensor.rank, 0) != tensor.sizes + tensor.rank;
}

// The input as it lies, broadcast to `sizes`.
torch_ops_tensor broadcast(Launch& launch, const torch_ops_tensor& input,
                           const Shape<int64_t>& sizes) {
  Shape<int64_t> strides(sizes.size(), 0);
  const size_t missing = sizes.size() - input.rank;
  for (int axis = 0; axis < input.rank; ++axis) {
    if (input.sizes[axis] == sizes[missing + axis]) strides[missing + axis] = input.strides[axis];
  }
  torch_ops_tensor view = launch.layout(sizes, strides, input.dtype);
  view.data = input.data;
  return view;
}

std::optional<torch_ops_tensor> fold_batch(Launch& launch, const torch_ops_tensor& tensor,
                                           int named_rank) {
  const std::optional<FoldedLayout> layout = fold_batch_axes(info_of(tensor), named_rank);
  if (!layout) return std::nullopt;
  torch_ops_tensor folded = launch.layout(layout->sizes, layout->strides, tensor.dtype);
  folded.data = tensor.data;
  return folded;
}

// An input in the dtype and layout that a hand-written kernel is promised.
torch_ops_tensor fit_input(Launch& launch, const BoundCall& call, int index) {
  const Definition& definition = *call.operation.definition();
  const KernelDescription& description = definition.description();
  const TensorSpec& spec = definition.signature().inputs[index];
  const torch_ops_tensor& input = call.inputs[index];
  const bool has_shapes = definition.signature().has_shapes();
  const DType dtype = has_shapes ? call.binding.dtypes.of(spec) : input.dtype;
  if (input.rank < 0) return {nullptr, nullptr, nullptr, -1, dtype};

  Shape<int64_t> sizes = shape_of(input);
  if (has_shapes && spec.batched) {
    sizes = call.binding.batch;
    sizes.append(input.sizes + input.rank - spec.rank(), input.sizes + input.rank);
  }
  const auto as_promised = [&](const torch_ops_tensor& tensor) {
    const bool folds = has_shapes && spec.batched && description.fold_batch;
    return folds ? fold_batch(launch, tensor, spec.rank()) : tensor;
  };

  torch_ops_tensor dense = launch.dense_layout(sizes, dtype);
  if (input.strides != nullptr && input.dtype == dtype) {
    const torch_ops_tensor view = broadcast(launch, input, sizes);
    if (is_empty(view) || is_dense(info_of(view), view.rank, {}, false)) {
      dense.data = input.data;
      return as_promised(dense).value();
    }
    if (description.strided && !spec.mutated) {
      if (const auto strided = as_promised(view)) return *strided;
    }
  }
  if (spec.mutated) {
    const std::string start = "'" + spec.name + "' is written in place, so expected ";
    if (input.dtype != dtype) throw DTypeError(start + "dtype " + std::string(dtype_name(dtype)));
    throw CallError(start + "shape " + shape_text(sizes.data(), sizes.size()));
  }
  dense.data = call.host.copy_input(index, dense);
  return as_promised(dense).value();
}

// A formula's inputs and outputs, dense in one order of the batch axes.
class FormulaTensors {
 public:
  FormulaTensors(Launch& launch, const BoundCall& call)
      : launch_(launch), call_(call), routine_(*call.operation.routine()) {
    SmallVector<TensorInfo<int64_t>> infos;
    for (const int place : call.operation.places()) {
      const torch_ops_tensor& input = all_.emplace_back(call.inputs[place]);
      infos.push_back(info_of(
          input.strides != nullptr ? input : launch.dense_layout(shape_of(input), input.dtype)));
    }
    order_ = batch_order(call.binding.batch, infos.data(), routine_.operands().data(), all_.size());
    for (size_t k = 0; k < routine_.output_count(); ++k) all_.push_back(layout_of_output(k));
  }

  // Copies those of the kernel's inputs that it cannot read as they lie.
  LayoutPlan plan_for(const Usage& usage) {
    SmallVector<TensorInfo<int64_t>> infos;
    for (const size_t position : usage.positions) {
      if (position < routine_.input_count()) make_dense(position);
      infos.push_back(info_of(all_[position]));
    }
    return plan_layout(call_.binding.batch, order_, infos.data(), usage.operands,
                       usage.input_count);
  }

  // Allocates all the outputs, and returns the kernel's tensors.
  std::vector<torch_ops_tensor> allocate_for(const Usage& usage) {
    for (size_t k = 0; k < routine_.output_count(); ++k) {
      launch_.allocate(k, all_[routine_.input_count() + k], usage.writes[k] == '0');
    }
    std::vector<torch_ops_tensor> tensors;
    tensors.reserve(usage.positions.size());
    for (const size_t position : usage.positions) tensors.push_back(all_[position]);
    return tensors;
  }

 private:
  torch_ops_tensor layout_of_output(size_t index) {
    const Operation& operation = call_.operation;
    const int rank = routine_.operands()[routine_.input_count() + index].rank;
    if (operation.is_derivative()) {
      const torch_ops_tensor& target = call_.inputs[operation.targets()[index]];
      return launch_.dense_layout(shape_of(target), target.dtype, rank, order_);
    }
    const DType dtype = call_.binding.dtypes.of(operation.definition()->signature().outputs[index]);
    return launch_.dense_layout(call_.binding.outputs[index], dtype, rank, order_);
  }

  void make_dense(size_t position) {
    torch_ops_tensor& input = all_[position];
    const int rank = routine_.operands()[position].rank;
    if (input.strides != nullptr && is_dense(info_of(input), rank, order_, true)) return;
    input = launch_.dense_layout(shape_of(input), input.dtype, rank, order_);
    input.data = call_.host.copy_input(call_.operation.places()[position], input);
  }

  Launch& launch_;
  const BoundCall& call_;
  const Routine& routine_;
  AxisOrder order_;
  std::vector<torch_ops_tensor> all_;  // the routine's operands
};

}  // namespace

void launch_formula(const BoundCall& call) {
  const Routine& routine = *call.operation.routine();
  const DTypeBinding& dtypes = call.binding.dtypes;
  Launch launch(call);
  FormulaTensors tensors(launch, call);
  if (const auto* kernel =
          prebuilt::find_formula(*call.operation.definition(), routine, launch.device(), dtypes)) {
    const LayoutPlan plan = tensors.plan_for(kernel->usage);
    if (plan.matches(kernel->variant, dtypes.compute)) {
      launch.run(find_kernel(*kernel), tensors.allocate_for(kernel->usage), plan.extents);
      return;
    }
  }
  const LayoutPlan plan = tensors.plan_for(routine.usage());
  const std::vector<torch_ops_tensor> used = tensors.allocate_for(routine.usage());
  if (used.empty()) return;
  launch.run(launch.kernel_for(plan.variant(dtypes.compute)), used, plan.extents);
}

void launch_handwritten(const BoundCall& call) {
  const Definition& definition = *call.operation.definition();
  const Signature& signature = definition.signature();
  if (definition.description().aten) {
    throw HostError(HostError::Kind::Kernel, "an aten=True kernel runs only in PyTorch");
  }
  Launch launch(call);
  Variant variant;
  std::vector<torch_ops_tensor> tensors(signature.inputs.size());
  for (size_t k = 0; k < signature.inputs.size(); ++k) {
    tensors[k] = fit_input(launch, call, static_cast<int>(k));
  }
  if (signature.has_shapes()) {
    for (size_t k = 0; k < signature.outputs.size(); ++k) {
      const TensorSpec& output = signature.outputs[k];
      torch_ops_tensor dense =
          launch.dense_layout(call.binding.outputs[k], call.binding.dtypes.of(output));
      launch.allocate(k, dense, definition.description().zeroed);
      const bool folds = output.batched && definition.description().fold_batch;
      tensors.push_back(folds ? fold_batch(launch, dense, output.rank()).value() : dense);
    }
    for (const torch_ops_tensor& tensor : tensors) variant.tensors.push_back({tensor.dtype});
  }
  launch.run(launch.kernel_for(std::move(variant)), tensors, call.binding.batch);
}

}  // namespace torch_ops::hosts

#include "runtime/launch.h"

#include <deque>

#include "runtime/convert.h"
#include "runtime/formula_kernels.h"
#include "runtime/handwritten_plan.h"
#include "runtime/kernel_host.h"
#include "runtime/kernel_table.h"
#include "runtime/pages.h"

namespace torch_ops::hosts {
namespace {

// One kernel's memory and errors, from the host's framework.
class Launch final : public KernelHost {
 public:
  explicit Launch(const BoundCall& bound) : bound_(bound), host_(bound.host) {}

  // Its sizes and strides live as long as this launch.
  torch_ops_tensor describe(StridedShape shape, DType dtype, void* data = nullptr) {
    const StridedShape& kept = shapes_.emplace_back(std::move(shape));
    return {data, kept.sizes.data(), kept.strides.data(), static_cast<int32_t>(kept.sizes.size()),
            dtype};
  }

  torch_ops_tensor allocate(size_t index, torch_ops_tensor output, bool zeroed) {
    const detail::Block block = host_.allocate_output(static_cast<int>(index), output);
    if (!host_.on_cuda()) prefer_huge_pages(block.data, block.bytes);
    if (zeroed && block.bytes > 0) host_.clear(block);
    output.data = block.data;
    return output;
  }

  Device device() const { return host_.on_cuda() ? Device::Cuda : Device::Cpu; }

  void run(const torch_ops_entry& entry, const std::vector<torch_ops_tensor>& tensors,
           const Shape<int64_t>& sizes) {
    torch_ops_call call = make_call(entry, bound_.attributes.data(), sizes.data());
    call.tensors = tensors.data();
    call.stream = host_.stream();
    if (host_.on_cuda()) call.multiply = nullptr;  // PyTorch's would run on another stream
    if (const int own_threads = host_.on_cuda() ? 1 : host_.threads(); own_threads > 0) {
      call.threads = own_threads;
      call.parallel_for = parallel_for_on_host;
    }
    host_.launch(entry.kernel, call);
    rethrow_failure();
  }

  void* workspace(int64_t bytes) override {
    if (bytes < 0) throw HostError(HostError::Kind::Memory, "the workspace's size overflows");
    void* memory = host_.allocate_workspace(bytes);
    if (!host_.on_cuda()) prefer_huge_pages(memory, bytes);
    return memory;
  }

  torch_ops_tensor allocate_output(int index, DType dtype, const Shape<int64_t>& sizes) override {
    const auto rank = static_cast<int>(sizes.size());
    return allocate(index, describe({sizes, dense_strides(sizes.data(), rank)}, dtype),
                    bound_.operation.definition()->description().zeroed);
  }

 private:
  static void parallel_for_on_host(const torch_ops_call* call, int64_t begin, int64_t end,
                                   int64_t grain, torch_ops_task task, void* context) {
    if (begin >= end) return;
    static_cast<Launch&>(of(call)).host_.parallel_for(begin, end, grain, task, context);
  }

  void throw_failure(torch_ops_status status, const char* message) override {
    const bool is_index = status == TORCH_OPS_INDEX_ERROR;
    throw HostError(is_index ? HostError::Kind::Index : HostError::Kind::Kernel, message);
  }

  void throw_if_deterministic() override {
    if (!host_.deterministic()) return;
    throw HostError(HostError::Kind::Kernel, "it adds atomically, and determinism is enabled");
  }

  const BoundCall& bound_;
  Host& host_;
  std::deque<StridedShape> shapes_;
};

// An input in the dtype and layout that a hand-written kernel is promised.
torch_ops_tensor fit_input(Launch& launch, const BoundCall& call, int index) {
  const Definition& definition = *call.operation.definition();
  const TensorSpec& spec = definition.signature().inputs[index];
  const torch_ops_tensor& input = call.inputs[index];
  const DType dtype =
      definition.signature().has_shapes() ? call.binding.dtypes.of(spec) : input.dtype;
  if (input.rank < 0) return {nullptr, nullptr, nullptr, -1, dtype};

  const InputPlan plan = plan_input(definition, spec, info_of(input), call.binding.batch, dtype);
  torch_ops_tensor fitted = launch.describe(plan.shape, dtype, input.data);
  if (spec.mutated && (plan.is_copied || !is_dense(info_of(fitted), {}, false))) {
    const std::string start = "'" + spec.name + "' is written in place, so expected ";
    if (input.dtype != dtype) throw DTypeError(start + "dtype " + std::string(dtype_name(dtype)));
    throw CallError(start + "shape " + shape_text(fitted.sizes, fitted.rank));
  }
  if (plan.is_copied) fitted.data = call.host.copy_input(index, fitted);
  return launch.describe(as_kernel_sees(definition, spec, info_of(fitted)), dtype, fitted.data);
}

// The routine's inputs, then its outputs, which have no strides and no memory yet.
std::vector<torch_ops_tensor> operands_of(const BoundCall& call) {
  const Operation& operation = call.operation;
  std::vector<torch_ops_tensor> operands;
  for (const int place : operation.places()) operands.push_back(call.inputs[place]);
  for (size_t k = 0; k < operation.routine()->output_count(); ++k) {
    if (operation.is_derivative()) {
      operands.push_back(call.inputs[operation.targets()[k]]);
      continue;
    }
    const Shape<int64_t>& sizes = call.binding.outputs[k];
    operands.push_back({nullptr, sizes.data(), nullptr, static_cast<int32_t>(sizes.size()),
                        call.binding.dtypes.of(operation.definition()->signature().outputs[k])});
  }
  return operands;
}

FormulaKernels::Choice choose_kernel(Launch& launch, const BoundCall& call,
                                     const std::vector<torch_ops_tensor>& operands) {
  const Operation& operation = call.operation;
  SmallVector<TensorInfo<int64_t>> tensors;
  for (const torch_ops_tensor& operand : operands) {
    TensorInfo<int64_t>& tensor = tensors.emplace_back(info_of(operand));
    if (tensors.size() > operation.places().size()) {
      tensor.is_readable = true;
    } else if (!tensor.is_readable && tensor.rank >= 0) {
      const StridedShape row_major{{}, dense_strides(tensor.sizes, tensor.rank)};
      tensor.strides = launch.describe(row_major, tensor.dtype).strides;
    }
  }
  const Binding<int64_t>& binding = call.binding;
  return operation.kernels().choose({*operation.definition(), *operation.routine(), binding.dtypes,
                                     binding.sizes, binding.batch, tensors.data()},
                                    launch.device(), /*can_copy=*/!call.host.on_cuda());
}

torch_ops_tensor make_stand_in(Launch& launch, const BoundCall& call, const StandIn& stand_in,
                               const torch_ops_tensor& operand) {
  torch_ops_tensor made = launch.describe({stand_in.sizes, stand_in.strides}, stand_in.dtype);
  const bool is_input = stand_in.position < call.operation.places().size();
  if (is_input && operand.strides == nullptr) {
    made.data = call.host.copy_input(call.operation.places()[stand_in.position], made);
    return made;
  }
  int64_t bytes = 0;
  const bool overflows =
      __builtin_mul_overflow(element_count(info_of(made)), dtype_bytes(made.dtype), &bytes);
  made.data = launch.workspace(overflows ? -1 : bytes);
  if (is_input) copy_converted(made, operand);
  return made;
}

}  // namespace

void launch_formula(const BoundCall& call) {
  Launch launch(call);
  std::vector<torch_ops_tensor> operands = operands_of(call);
  const auto [plan, entry] = choose_kernel(launch, call, operands);
  const Usage& usage = *plan.usage;
  const size_t input_count = usage.reads.size();
  for (size_t k = 0; k < usage.writes.size(); ++k) {
    torch_ops_tensor& output = operands[input_count + k];
    output.strides = plan.output_strides[k].data();
    output = launch.allocate(k, output, usage.writes[k] == '0');
  }
  if (entry == nullptr) return;

  std::vector<torch_ops_tensor> tensors;
  for (const size_t position : usage.positions) {
    const StandIn* stand_in = plan.stand_in_for(position);
    const torch_ops_tensor& operand = operands[position];
    tensors.push_back(stand_in ? make_stand_in(launch, call, *stand_in, operand) : operand);
  }
  launch.run(*entry, tensors, plan.sizes);
  for (size_t k = usage.input_count; k < tensors.size(); ++k) {
    const size_t position = usage.positions[k];
    if (plan.stand_in_for(position) != nullptr) sum_converted(operands[position], tensors[k]);
  }
}

void launch_handwritten(const BoundCall& call) {
  const Definition& definition = *call.operation.definition();
  const Signature& signature = definition.signature();
  if (definition.description().aten) {
    throw HostError(HostError::Kind::Kernel, "an aten=True kernel runs only in PyTorch");
  }
  Launch launch(call);
  KernelSpec spec{call.operation.definition(), nullptr, {}, launch.device(), ""};
  std::vector<torch_ops_tensor> tensors(signature.inputs.size());
  for (size_t k = 0; k < signature.inputs.size(); ++k) {
    tensors[k] = fit_input(launch, call, static_cast<int>(k));
  }
  if (signature.has_shapes()) {
    for (size_t k = 0; k < signature.outputs.size(); ++k) {
      const TensorSpec& declared = signature.outputs[k];
      const torch_ops_tensor output = launch.allocate_output(
          static_cast<int>(k), call.binding.dtypes.of(declared), call.binding.outputs[k]);
      tensors.push_back(launch.describe(as_kernel_sees(definition, declared, info_of(output)),
                                        output.dtype, output.data));
    }
    for (const torch_ops_tensor& tensor : tensors) spec.variant.tensors.push_back({tensor.dtype});
  }
  Shape<int64_t> sizes = call.binding.sizes;
  sizes.append(call.binding.batch.begin(), call.binding.batch.end());
  launch.run(find_kernel(spec), tensors, sizes);
}

}  // namespace torch_ops::hosts

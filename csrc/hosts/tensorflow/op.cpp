// The op that runs any operator. It is compiled at first use, for the installed TensorFlow.
//
// A node stores its operator's serialised definition, so a saved graph describes itself. Attributes
// are inputs in host memory: a new value needs no new node, and keeps its 64 bits.
#include <algorithm>

#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tensorflow/core/platform/threadpool.h"
#include "tensorflow/core/util/determinism.h"
#include "xla/stream_executor/stream.h"

#include <torch_ops/detail/host.h>

namespace {

namespace tf = tensorflow;
using torch_ops::detail::Block;
using torch_ops::detail::HostError;
using torch_ops::detail::Operation;
using torch_ops::detail::PartialShape;

torch_ops::detail::OpenOperation open_operation = nullptr;

struct DTypePair {
  torch_ops_dtype ours;
  tf::DataType theirs;
};

constexpr DTypePair kDTypes[] = {
    {TORCH_OPS_BOOL, tf::DT_BOOL},           {TORCH_OPS_UINT8, tf::DT_UINT8},
    {TORCH_OPS_INT8, tf::DT_INT8},           {TORCH_OPS_INT16, tf::DT_INT16},
    {TORCH_OPS_INT32, tf::DT_INT32},         {TORCH_OPS_INT64, tf::DT_INT64},
    {TORCH_OPS_FLOAT16, tf::DT_HALF},        {TORCH_OPS_BFLOAT16, tf::DT_BFLOAT16},
    {TORCH_OPS_FLOAT32, tf::DT_FLOAT},       {TORCH_OPS_FLOAT64, tf::DT_DOUBLE},
    {TORCH_OPS_COMPLEX64, tf::DT_COMPLEX64}, {TORCH_OPS_COMPLEX128, tf::DT_COMPLEX128},
};

torch_ops_dtype from_tensorflow(tf::DataType dtype) {
  for (const DTypePair& pair : kDTypes) {
    if (pair.theirs == dtype) return pair.ours;
  }
  throw HostError(HostError::Kind::DType, "no kernel supports " + tf::DataTypeString(dtype));
}

// TensorFlow's own code is not ready for exceptions, so every entry goes through here.
template <class Function>
absl::Status guarded(Function function) {
  try {
    function();
    return absl::OkStatus();
  } catch (const HostError& error) {
    return error.kind == HostError::Kind::Memory ? absl::ResourceExhaustedError(error.what())
                                                 : absl::InvalidArgumentError(error.what());
  } catch (const std::exception& error) {
    return absl::FailedPreconditionError(error.what());
  }
}

void require(const absl::Status& status, HostError::Kind kind) {
  if (!status.ok()) throw HostError(kind, std::string(status.message()));
}

// What a node says of itself.
struct Node {
  std::shared_ptr<const Operation> operation;
  std::vector<bool> present;  // for each of the operation's inputs, whether the node has it
  int tensor_count = 0;

  template <class Context>
  void read(Context* context, int input_count) {
    std::string definition, derivative, mask;
    require(context->GetAttr("definition", &definition), HostError::Kind::Kernel);
    require(context->GetAttr("derivative", &derivative), HostError::Kind::Kernel);
    require(context->GetAttr("present", &mask), HostError::Kind::Kernel);
    for (const char flag : mask) present.push_back(flag == '1');
    tensor_count = static_cast<int>(std::count(mask.begin(), mask.end(), '1'));
    if (tensor_count > input_count) throw std::invalid_argument("the node lacks inputs");
    operation = open_operation(definition, derivative);
  }
};

torch_ops_attribute describe_attribute(const tf::Tensor& tensor) {
  const void* data = tensor.data();
  if (tensor.dims() > 0) return {0, tensor.NumElements(), data};
  switch (tensor.dtype()) {
    case tf::DT_DOUBLE:
      return {*static_cast<const double*>(data), 0, nullptr};
    case tf::DT_INT64:
      return {0, *static_cast<const int64_t*>(data), nullptr};
    case tf::DT_BOOL:
      return {0, *static_cast<const bool*>(data), nullptr};
    default:
      const auto& text = *static_cast<const tf::tstring*>(data);
      return {0, static_cast<int64_t>(text.size()), text.data()};
  }
}

class CpuHost : public torch_ops::detail::Host {
 public:
  explicit CpuHost(tf::OpKernelContext* context) : context_(context) {}

  torch_ops_tensor describe(const tf::Tensor& tensor) {
    const int rank = tensor.dims();
    std::vector<int64_t>& layout = layouts_.emplace_back(2 * rank + 1);
    int64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; --axis) {
      layout[axis] = tensor.dim_size(axis);
      layout[rank + axis] = stride;
      stride *= std::max<int64_t>(layout[axis], 1);
    }
    return {tensor.data(), layout.data(), layout.data() + rank, rank,
            from_tensorflow(tensor.dtype())};
  }

  Block allocate_output(int index, const torch_ops_tensor& layout) override {
    if (index >= context_->num_outputs() ||
        from_tensorflow(context_->expected_output_dtype(index)) != layout.dtype) {
      throw HostError(HostError::Kind::DType, "the node's outputs are not the operator's");
    }
    tf::Tensor* output = nullptr;
    require(context_->allocate_output(index, shape_of(layout.sizes, layout.rank), &output),
            HostError::Kind::Memory);
    return {output->data(), output->TotalBytes()};
  }

  void* allocate_workspace(int64_t bytes) override {
    const int64_t size = std::max<int64_t>(bytes, 1);
    tf::Tensor& workspace = workspaces_.emplace_back();
    require(context_->allocate_temp(tf::DT_UINT8, shape_of(&size, 1), &workspace),
            HostError::Kind::Memory);
    return workspace.data();
  }

  // Tensors are always dense, and casts and broadcasts are nodes of their own.
  void* copy_input(int /*index*/, const torch_ops_tensor& /*layout*/) override {
    throw HostError(HostError::Kind::Shape, "an input was not cast and broadcast before the node");
  }

  bool deterministic() const override { return tf::OpDeterminismRequired(); }
  int threads() const override { return pool().NumThreads(); }

  void parallel_for(int64_t begin, int64_t end, int64_t grain, torch_ops_task task,
                    void* context) override {
    const int64_t length = end - begin;
    const int64_t parts = std::clamp<int64_t>(length / std::max<int64_t>(grain, 1), 1, threads());
    const auto start = [&](int64_t part) {
      return begin + part * (length / parts) + std::min(part, length % parts);
    };
    using Pool = tf::thread::ThreadPool;
    const Pool::SchedulingParams singly(Pool::SchedulingStrategy::kFixedBlockSize, std::nullopt, 1);
    pool().ParallelFor(parts, singly, [&](int64_t first, int64_t last) {
      task(context, start(first), start(last));
    });
  }

 protected:
  tf::OpKernelContext* context_;

 private:
  static tf::TensorShape shape_of(const int64_t* sizes, int rank) {
    tf::TensorShape shape;
    require(tf::TensorShape::BuildTensorShape({sizes, static_cast<size_t>(rank)}, &shape),
            HostError::Kind::Memory);
    return shape;
  }

  tf::thread::ThreadPool& pool() const {
    return *context_->device()->tensorflow_cpu_worker_threads()->workers;
  }

  std::vector<std::vector<int64_t>> layouts_;
  std::vector<tf::Tensor> workspaces_;
};

// The stream is reached through virtual calls alone, so this needs no CUDA header or library.
class CudaHost final : public CpuHost {
 public:
  using CpuHost::CpuHost;

  bool on_cuda() const override { return true; }
  void* stream() const override { return queue().platform_specific_handle().stream; }

  void clear(Block block) override {
    decltype(memory_of(&stream_executor::Stream::MemZero)) memory(block.data, block.bytes);
    require(queue().MemZero(&memory, block.bytes), HostError::Kind::Kernel);
  }

 private:
  // The name of this type differs between releases.
  template <class Memory>
  static Memory memory_of(absl::Status (stream_executor::Stream::*)(Memory*, uint64_t));

  stream_executor::Stream& queue() const { return *context_->op_device_context()->stream(); }
};

template <class Host>
class CallKernel final : public tf::OpKernel {
 public:
  explicit CallKernel(tf::OpKernelConstruction* context) : OpKernel(context) {
    context->SetStatus(guarded([&] { node_.read(context, context->num_inputs()); }));
  }

  void Compute(tf::OpKernelContext* context) override {
    context->SetStatus(guarded([&] {
      Host host(context);
      int next = 0;
      std::vector<torch_ops_tensor> inputs;
      for (const bool present : node_.present) {
        inputs.push_back(present ? host.describe(context->input(next++))
                                 : torch_ops_tensor{nullptr, nullptr, nullptr, -1, {}});
      }
      std::vector<torch_ops_attribute> attributes;
      while (next < context->num_inputs()) {
        attributes.push_back(describe_attribute(context->input(next++)));
      }
      node_.operation->run(host, inputs, attributes);
    }));
  }

 private:
  Node node_;
};

PartialShape input_shape(tf::shape_inference::InferenceContext* context, int index) {
  const tf::shape_inference::ShapeHandle shape = context->input(index);
  if (!context->RankKnown(shape)) return std::nullopt;
  std::vector<int64_t> sizes;
  for (int axis = 0; axis < context->Rank(shape); ++axis) {
    sizes.push_back(context->Value(context->Dim(shape, axis)));
  }
  return sizes;
}

void infer_shapes(tf::shape_inference::InferenceContext* context) {
  Node node;
  node.read(context, context->num_inputs());
  int next = 0;
  std::vector<PartialShape> inputs;
  for (const bool present : node.present) {
    inputs.push_back(present ? input_shape(context, next++) : std::nullopt);
  }
  std::vector<std::optional<int64_t>> integers;
  while (next < context->num_inputs()) {
    const tf::Tensor* value = context->input_tensor(next++);
    integers.emplace_back();
    if (value != nullptr) integers.back() = describe_attribute(*value).integer;
  }
  const auto outputs = node.operation->output_shapes(inputs, node.present, integers);
  for (int index = 0; index < context->num_outputs(); ++index) {
    const PartialShape& sizes = outputs.at(index);
    std::vector<tf::shape_inference::DimensionHandle> dimensions;
    for (const int64_t size : sizes.value_or(std::vector<int64_t>())) {
      dimensions.push_back(context->MakeDim(size));
    }
    context->set_output(index, sizes ? context->MakeShape(dimensions) : context->UnknownShape());
  }
}

}  // namespace

// Saved graphs name these inputs and attributes: none may change, and new ones need defaults.
REGISTER_OP("TorchOpsCall")
    .Input("inputs: Tin")
    .Input("attributes: Tattributes")
    .Output("outputs: Tout")
    .Attr("definition: string")
    .Attr("derivative: string")
    .Attr("present: string")
    .Attr("Tin: list(type) >= 0")
    .Attr("Tattributes: list({float64, int64, bool, string}) >= 0")
    .Attr("Tout: list(type)")
    .SetShapeFn([](tf::shape_inference::InferenceContext* context) {
      return guarded([&] { infer_shapes(context); });
    });

REGISTER_KERNEL_BUILDER(Name("TorchOpsCall").Device(tf::DEVICE_CPU), CallKernel<CpuHost>);
REGISTER_KERNEL_BUILDER(Name("TorchOpsCall").Device(tf::DEVICE_GPU).HostMemory("attributes"),
                        CallKernel<CudaHost>);

// Called once, right after the library is loaded.
extern "C" __attribute__((visibility("default"))) void torch_ops_connect_tensorflow(
    torch_ops::detail::OpenOperation open) {
  open_operation = open;
}

// Where the NumPy and TensorFlow wrappers meet the runtime.
//
// A wrapper implements Host and is handed an Operation. Only virtual calls cross, so a wrapper
// links to nothing of ours and is compiled once, for all operators.
#pragma once

#include <stdint.h>
#include <string.h>

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <torch_ops/abi.h>

namespace torch_ops::detail {

// A failed call, which each host turns into its usual kind of error.
struct __attribute__((visibility("default"))) HostError : std::runtime_error {
  enum class Kind : uint8_t { Shape, DType, Index, Memory, Kernel };
  HostError(Kind kind, const std::string& message) : std::runtime_error(message), kind(kind) {}
  Kind kind;
};

struct Block {
  void* data;
  size_t bytes;
};

// One call's view of a framework. Each method may throw, except `parallel_for`.
class Host {
 public:
  virtual ~Host() = default;

  virtual bool on_cuda() const { return false; }
  virtual void* stream() const { return nullptr; }
  virtual bool deterministic() const { return false; }

  // The `data` of `layout` is not set. Its strides are dense, and row-major if every input's are.
  virtual Block allocate_output(int index, const torch_ops_tensor& layout) = 0;
  virtual void clear(Block block) { memset(block.data, 0, block.bytes); }
  // Aligned to 64 bytes, and alive until the call ends.
  virtual void* allocate_workspace(int64_t bytes) = 0;
  // A copy of an input, cast and broadcast to `layout`, that lives until the call ends.
  virtual void* copy_input(int index, const torch_ops_tensor& layout) = 0;

  // Zero if the host has no threads of its own: the runtime's are used then.
  virtual int threads() const { return 0; }
  virtual void parallel_for(int64_t begin, int64_t end, int64_t /*grain*/, torch_ops_task task,
                            void* context) {
    task(context, begin, end);
  }

  virtual void launch(torch_ops_kernel kernel, const torch_ops_call& call) { kernel(&call); }
};

// Empty if even the rank is unknown. An unknown size is -1.
using PartialShape = std::optional<std::vector<int64_t>>;

// An operator, or a derivative of a formula. A derivative takes all the inputs of what it was
// derived from, then the gradients of those outputs that were present.
class Operation {
 public:
  virtual ~Operation() = default;

  // An input with null `strides` cannot be read where it lies, and is always copied.
  virtual void run(Host& host, const std::vector<torch_ops_tensor>& inputs,
                   const std::vector<torch_ops_attribute>& attributes) const = 0;

  // `present` says which inputs are given. `integers` holds the values of the attributes, as far as
  // they are known integers. Throws HostError if what is known is already wrong.
  virtual std::vector<PartialShape> output_shapes(
      const std::vector<PartialShape>& inputs, const std::vector<bool>& present,
      const std::vector<std::optional<int64_t>>& integers) const = 0;
};

// Finds an Operation from what a graph stores of it: a serialised definition, and the path from
// there to a derivative.
using OpenOperation = std::shared_ptr<const Operation> (*)(const std::string& definition,
                                                           const std::string& derivative);

}  // namespace torch_ops::detail

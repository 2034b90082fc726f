// What the runtime asks of Python, where there is one. It holds no lock while it asks.
#pragma once

#include "hosts/torch/boxing.h"

namespace torch_ops {

// A kernel or a Python backward that has just run.
struct Observation {
  const Function& function;
  const Function* gradient_of;  // the forward whose gradient is being computed, if any
  bool is_python_backward;
  const Stack& arguments;  // for a derivative, its inputs and then its attributes
  const TensorLists& results;
  double seconds;
};

// These defaults serve a C++ program.
class Embedder {
 public:
  virtual ~Embedder() = default;

  // None is an empty list among the results.
  virtual TensorLists call_backward(const Function& forward, const Stack& arguments);
  // Empty if no fake rule is registered.
  virtual std::optional<TensorLists> call_fake(const Function& function, const Stack& arguments);
  // Runs a call on DTensors shard by shard, above autograd. Empty if no argument is one.
  virtual std::optional<TensorLists> call_on_shards(const Function& function,
                                                    const Stack& arguments);
  // The level of the vmap that is being processed. The header that declares it needs a library that
  // some builds of PyTorch lack.
  virtual int64_t vmap_level();
  // Whether this thread's calls go into a graph that may be saved, and opened by a later release.
  virtual bool is_tracing_to_store() { return false; }
  // Whether the source or library that is known for it serves CUDA alone.
  virtual bool is_cuda_only(const Function& /*function*/) { return false; }
  // May throw what is both a RuntimeError and Python's exception of that name.
  virtual void throw_error(const char* /*name*/, const std::string& /*message*/) {}
  // Comes before each call on meta or fake tensors.
  virtual void note_tracing(const Function& /*function*/) {}
  virtual void observe(const Observation& /*observation*/) {}

  std::atomic<bool> is_observing{false};
};

Embedder& embedder();
void set_embedder(Embedder& embedder);

// Marks the calls on this thread, for Observation::gradient_of.
class GradientScope {
 public:
  explicit GradientScope(const Function& forward);
  GradientScope(const GradientScope&) = delete;
  GradientScope& operator=(const GradientScope&) = delete;
  ~GradientScope();

 private:
  const Function* outer_;
};

// Runs `body`, and tells the embedder of it.
TensorLists observe(const Function& function, bool is_python_backward, const Stack& arguments,
                    c10::function_ref<TensorLists()> body);

}  // namespace torch_ops

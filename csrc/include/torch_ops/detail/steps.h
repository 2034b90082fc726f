// What a kernel's loops of steps need of their host: memory that serves each step again or
// outlives the call, and word of when to stop.
#pragma once

#include <stdint.h>
#include <torch_ops/abi.h>

namespace torch_ops::detail {

// A host frees no workspace until the kernel returns. This stands in for the call inside a loop,
// and gives each launch the blocks that the one before it had. A launch asks for at most `Count`.
template <int Count>
class ReusingCall : public torch_ops_call {
 public:
  explicit ReusingCall(const torch_ops_call* call) : torch_ops_call(*call), outer_(call) {
    workspace = [](const torch_ops_call* self, int64_t bytes) {
      return static_cast<const ReusingCall*>(self)->take(bytes);
    };
  }

  const torch_ops_call* for_next_launch() {
    used_ = 0;
    return this;
  }

 private:
  struct Block {
    void* data;
    int64_t bytes;
  };

  void* take(int64_t bytes) const {
    Block& block = blocks_[used_++];
    if (block.data == nullptr || block.bytes < bytes) {
      // By doubling, a need that grows with each step wastes no more than it uses.
      block.bytes = bytes < 2 * block.bytes ? 2 * block.bytes : bytes;
      block.data = outer_->workspace(outer_, block.bytes);
    }
    return block.data;
  }

  const torch_ops_call* outer_;
  mutable Block blocks_[Count + 1] = {};
  mutable int used_ = 0;
};

// Null if the host has recorded a failure.
template <class T>
T* residual(const torch_ops_call* call, int32_t index, int64_t count) {
  return static_cast<T*>(call->residual(call, index, (count > 0 ? count : 1) * int64_t{sizeof(T)}));
}

inline bool must_stop(const torch_ops_call* call) {
  return call->must_stop != nullptr && call->must_stop(call) != 0;
}

// The same for steps that may take nanoseconds. `steps` counts them, from 0.
inline bool must_stop(const torch_ops_call* call, uint32_t& steps) {
  return __builtin_expect(++steps % 1024 == 0, 0) && must_stop(call);
}

// The elements from one slot of a ring to the next. The gap keeps the slots out of each other's
// cache sets.
inline int64_t slot_length(int64_t elements) {
  return (elements + 63) / 64 * 64 + (elements < 1024 ? 0 : 80);
}

}  // namespace torch_ops::detail

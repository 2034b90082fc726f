// What differs between the supported versions of PyTorch.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/version.h>

#include <memory>
#include <utility>

namespace torch_ops::compat {

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 13

template <class T>
using NodePointer = c10::intrusive_ptr<T>;

template <class T, class... Arguments>
NodePointer<T> make_node(Arguments&&... arguments) {
  return c10::make_intrusive<T>(std::forward<Arguments>(arguments)...);
}

struct Node : torch::autograd::Node {
  using torch::autograd::Node::Node;

  // A saved output refers weakly to its node, which would otherwise keep both alive.
  void release_resources() override {
    torch::autograd::Node::release_resources();
    release_variables();
  }
};

#else

template <class T>
using NodePointer = std::shared_ptr<T>;

// That deleter frees a long chain of nodes without recursion.
template <class T, class... Arguments>
NodePointer<T> make_node(Arguments&&... arguments) {
  return NodePointer<T>(new T(std::forward<Arguments>(arguments)...), torch::autograd::deleteNode);
}

using Node = torch::autograd::Node;

#endif

// Call it once a node is attached to its outputs.
inline void announce_node([[maybe_unused]] const NodePointer<torch::autograd::Node>& node) {
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 14
  torch::autograd::fire_node_creation_hooks(node);
#endif
}

}  // namespace torch_ops::compat

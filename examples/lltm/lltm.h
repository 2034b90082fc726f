// The pointwise part of an LLTM cell, for one unit of one sample. Both devices share it.
#pragma once

#include <cmath>

#include <torch_ops/kernel.h>

using torch_ops::View;

constexpr int kInput = 0;
constexpr int kOutput = 1;
constexpr int kCandidate = 2;

template <class T>
TORCH_OPS_HOST_DEVICE T sigmoid(T z) {
  return 1 / (1 + std::exp(-z));
}

template <class T>
TORCH_OPS_HOST_DEVICE T elu(T z) {
  return z > 0 ? z : std::expm1(z);
}

// `activations` keeps the gates after their nonlinearities, for the backward.
template <class T>
struct Forward {
  View<const T, 3> gates;
  View<const T, 2> cell;
  View<T, 2> new_hidden, new_cell;
  View<T, 3> activations;

  TORCH_OPS_HOST_DEVICE void operator()(int64_t b, int64_t s) const {
    const T input = activations(b, kInput, s) = sigmoid(gates(b, kInput, s));
    const T output = activations(b, kOutput, s) = sigmoid(gates(b, kOutput, s));
    const T candidate = activations(b, kCandidate, s) = elu(gates(b, kCandidate, s));
    new_cell(b, s) = cell(b, s) + input * candidate;
    new_hidden(b, s) = output * std::tanh(new_cell(b, s));
  }
};

template <class T>
struct Backward {
  View<const T, 2> new_cell;
  View<const T, 3> activations;
  View<const T, 2> grad_new_hidden, grad_new_cell;
  View<T, 3> grad_gates;
  View<T, 2> grad_cell;

  TORCH_OPS_HOST_DEVICE void operator()(int64_t b, int64_t s) const {
    const T input = activations(b, kInput, s);
    const T output = activations(b, kOutput, s);
    const T candidate = activations(b, kCandidate, s);
    const T squashed = std::tanh(new_cell(b, s));
    const T grad = grad_new_cell(b, s) + grad_new_hidden(b, s) * output * (1 - squashed * squashed);
    grad_cell(b, s) = grad;
    grad_gates(b, kInput, s) = grad * candidate * input * (1 - input);
    grad_gates(b, kOutput, s) = grad_new_hidden(b, s) * squashed * output * (1 - output);
    // Left of zero, the slope of the ELU is its value plus one.
    grad_gates(b, kCandidate, s) = grad * input * (candidate > 0 ? 1 : candidate + 1);
  }
};

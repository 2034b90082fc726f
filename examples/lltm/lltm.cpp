// The pointwise part of an LLTM cell, fused into one pass forward and one backward.
#include <cmath>

#include <torch_ops/kernel.h>

using torch_ops::View;

namespace {

constexpr int kInput = 0;
constexpr int kOutput = 1;
constexpr int kCandidate = 2;

// Rows of about this many elements in all are not worth a second thread.
constexpr int64_t kGrainElements = 4096;

template <class T>
T sigmoid(T z) {
  return 1 / (1 + std::exp(-z));
}

template <class T>
T elu(T z) {
  return z > 0 ? z : std::expm1(z);
}

// Calls body(b, s) for each unit s of each sample b.
template <class Body>
void for_each_unit(int64_t samples, int64_t units, Body body) {
  torch_ops::parallel_for(0, samples, kGrainElements / (units + 1),
                          [&](int64_t begin, int64_t end) {
                            for (int64_t b = begin; b < end; ++b) {
                              for (int64_t s = 0; s < units; ++s) body(b, s);
                            }
                          });
}

}  // namespace

// `activations` keeps the gates after their nonlinearities, for the backward.
template <class T>
void lltm_gates(View<const T, 3> gates, View<const T, 2> cell, View<T, 2> new_hidden,
                View<T, 2> new_cell, View<T, 3> activations) {
  for_each_unit(cell.size(0), cell.size(1), [&](int64_t b, int64_t s) {
    const T input = activations(b, kInput, s) = sigmoid(gates(b, kInput, s));
    const T output = activations(b, kOutput, s) = sigmoid(gates(b, kOutput, s));
    const T candidate = activations(b, kCandidate, s) = elu(gates(b, kCandidate, s));
    new_cell(b, s) = cell(b, s) + input * candidate;
    new_hidden(b, s) = output * std::tanh(new_cell(b, s));
  });
}

template <class T>
void lltm_gates_backward(View<const T, 2> new_cell, View<const T, 3> activations,
                         View<const T, 2> grad_new_hidden, View<const T, 2> grad_new_cell,
                         View<T, 3> grad_gates, View<T, 2> grad_cell) {
  for_each_unit(new_cell.size(0), new_cell.size(1), [&](int64_t b, int64_t s) {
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
  });
}

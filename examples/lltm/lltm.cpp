// The LLTM's gates on the CPU: one pass forward and one backward.
#include "lltm.h"

// Rows of about this many elements in all are not worth a second thread.
constexpr int64_t kGrainElements = 4096;

template <class Body>
void for_each_unit(int64_t samples, int64_t units, Body body) {
  const int64_t grain = kGrainElements / (units + 1);
  torch_ops::parallel_for(0, samples, grain, [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b) {
      for (int64_t s = 0; s < units; ++s) body(b, s);
    }
  });
}

template <class T>
void lltm_gates(View<const T, 3> gates, View<const T, 2> cell, View<T, 2> new_hidden,
                View<T, 2> new_cell, View<T, 3> activations) {
  for_each_unit(cell.size(0), cell.size(1),
                Forward<T>{gates, cell, new_hidden, new_cell, activations});
}

template <class T>
void lltm_gates_backward(View<const T, 2> new_cell, View<const T, 3> activations,
                         View<const T, 2> grad_new_hidden, View<const T, 2> grad_new_cell,
                         View<T, 3> grad_gates, View<T, 2> grad_cell) {
  for_each_unit(
      new_cell.size(0), new_cell.size(1),
      Backward<T>{new_cell, activations, grad_new_hidden, grad_new_cell, grad_gates, grad_cell});
}

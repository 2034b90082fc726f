// Runs a loop of steps over a field so that each row goes through several steps while it is in the
// cache, and so that threads wait for each other less often.
//
// A *sweep* is one Tasks statement at one step. Its row needs the rows within `reach` of the sweeps
// before. Each thread takes a band of rows through a number of sweeps, each `reach` rows behind the
// last and that much narrower at both ends. Then the wedges between the bands are filled in. The
// last row counts as a neighbour of the first, which serves every boundary.
#pragma once

#include "../steps.h"
#include "tasks.h"

namespace torch_ops::detail::simd {

struct Sweep {
  const Tasks* tasks;
  const void* body;
  void (*run)(const void* body, int64_t step, int64_t task, int64_t end);
};

template <class Body>
TORCH_OPS_INLINE Sweep sweep_of(const Tasks& tasks, const Body& body) {
  return {&tasks, &body, [](const void* context, int64_t step, int64_t task, int64_t end) {
            const Body local = *static_cast<const Body*>(context);
            local(step, task, end);
          }};
}

struct SkewedSteps {
  const torch_ops_call* call;
  const Sweep* sweeps;
  int64_t sweep_count;
  int64_t begin;
  int64_t end;
  bool is_reversed;
  int row_axis;  // among the extents of the tasks; those before it are independent fields
  int64_t reach;
  double row_bytes;

  // False if the host has recorded a failure.
  TORCH_OPS_SETUP bool run() const {
    constexpr double kCache = 512 << 10;
    constexpr double kWorkPerThread = 32768;
    const int64_t* const extents = sweeps[0].tasks->extents;
    const int64_t rows = extents[row_axis];
    int64_t fields = rows > 0 ? 1 : 0;
    for (int axis = 0; axis < row_axis; ++axis) fields *= maximum(extents[axis], int64_t{0});
    if (fields == 0) return true;
    double work = 0;
    for (int64_t k = 0; k < sweep_count; ++k) work += sweeps[k].tasks->work;
    const int64_t threads = clamped(work / kWorkPerThread, call->threads);
    const bool fields_suffice = fields % threads == 0 || fields >= 4 * threads;
    const int64_t bands = fields_suffice ? 1 : minimum(threads, rows);
    const int64_t depth =
        clamped(kCache / (row_bytes * static_cast<double>(reach) + 1), rows / bands / (2 * reach));
    const int64_t stride = clamped(kCache / 32 / (row_bytes + 1), rows);

    const int64_t total = (end - begin) * sweep_count;
    const int64_t grain = threads == 1 ? fields * bands : 1;
    for (int64_t first = 0; first < total; first += depth) {
      const int64_t count = minimum(depth, total - first);
      for (int is_wedge = 0; is_wedge < (count > 1 ? 2 : 1); ++is_wedge) {
        for_ranges(call, fields * bands, grain, [&](int64_t band, int64_t last) {
          for (; band < last; ++band) {
            const Part part{*this, fields, rows, band / bands, first, count};
            const int64_t top = rows * (band % bands) / bands;
            is_wedge != 0 ? part.fill_wedge(top)
                          : part.run_band(top, rows * (band % bands + 1) / bands, stride);
          }
        });
      }
      if (must_stop(call)) return false;
    }
    return true;
  }

 private:
  static int64_t clamped(double number, int64_t most) {
    return maximum(number < static_cast<double>(most) ? static_cast<int64_t>(number) : most,
                   int64_t{1});
  }

  // Some sweeps of one field.
  struct Part {
    const SkewedSteps& steps;
    int64_t fields, rows, field, first, count;

    TORCH_OPS_SETUP void run_rows(int64_t k, int64_t top, int64_t bottom) const {
      if (top >= bottom) return;
      const Sweep& sweep = steps.sweeps[(first + k) % steps.sweep_count];
      const int64_t taken = (first + k) / steps.sweep_count;
      const int64_t per_row = sweep.tasks->count / (fields * rows);
      if (per_row == 0) return;
      sweep.run(sweep.body, steps.is_reversed ? steps.end - 1 - taken : steps.begin + taken,
                (field * rows + top) * per_row, (field * rows + bottom) * per_row);
    }

    TORCH_OPS_SETUP void run_band(int64_t top, int64_t bottom, int64_t stride) const {
      for (int64_t front = top; front < bottom; front += stride) {
        for (int64_t k = 0; k < count; ++k) {
          const int64_t lag = k * steps.reach;
          run_rows(k, maximum(front - lag, top + lag), minimum(front + stride, bottom) - lag);
        }
      }
    }

    TORCH_OPS_SETUP void fill_wedge(int64_t top) const {
      const int64_t above = top == 0 ? rows : top;
      for (int64_t k = 1; k < count; ++k) {
        run_rows(k, above - k * steps.reach, above);
        run_rows(k, top, top + k * steps.reach);
      }
    }
  };
};

}  // namespace torch_ops::detail::simd

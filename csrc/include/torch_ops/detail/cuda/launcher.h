// The host's side of a formula: everything is queued on the call's stream and nothing waits for it,
// so a call can be captured in a graph.
#pragma once

#include <stdio.h>

#include <torch_ops/abi.h>
#include <torch_ops/detail/cuda/tiles.h>

namespace torch_ops::detail::cuda {

template <class T>
__global__ void fill_kernel(T* p, int64_t count, T value) {
  for_each_point(count, [&](int64_t n) { p[n] = value; });
}

template <class T>
__global__ void add_totals_kernel(T* p, const double* totals, int64_t count) {
  for_each_point(count, [&](int64_t n) { p[n] = static_cast<T>(p[n] + totals[n]); });
}

// After the first failure, which the host is told of, it does nothing more.
class Launcher {
 public:
  explicit Launcher(const torch_ops_call* call)
      : call_(call), stream_(static_cast<cudaStream_t>(call->stream)) {}

  bool failed() const { return failed_; }

  // The same call, or one that stands in for it.
  void use(const torch_ops_call* call) { call_ = call; }

  void fail(torch_ops_status status, const char* message) {
    if (!failed_) call_->fail(call_, status, message);
    failed_ = true;
  }

  template <class T>
  T* tensor(int position) const {
    return static_cast<T*>(call_->tensors[position].data);
  }

  template <class T>
  T* workspace(int64_t count) {
    if (failed_ || count == 0) return nullptr;
    void* memory = call_->workspace(call_, count * static_cast<int64_t>(sizeof(T)));
    failed_ = memory == nullptr;
    return static_cast<T*>(memory);
  }

  template <class T>
  void zero(T* p, int64_t count) {
    if (!failed_ && count > 0) check(cudaMemsetAsync(p, 0, count * sizeof(T), stream_));
  }

  template <class T>
  void fill(T* p, int64_t count, T value) {
    run(fill_kernel<T>, blocks_for_points(count), p, count, value);
  }

  // Zeros for `size` float64 sums, if that many atomic `updates` would make float32 ones lose their
  // later terms. Otherwise null.
  double* wide_totals(int64_t size, double updates) {
    // They may all go to one element, and for a small buffer the totals cost little.
    constexpr int64_t kSmall = 1 << 14;
    const double short_sum = size <= kSmall ? 16 : 128;
    if (updates <= short_sum * static_cast<double>(size)) return nullptr;
    auto* const totals = workspace<double>(size);
    zero(totals, size);
    return totals;
  }

  template <class T>
  void add_totals(T* p, const double* totals, int64_t size) {
    if (totals != nullptr) run(add_totals_kernel<T>, blocks_for_points(size), p, totals, size);
  }

  // Comes before a kernel that adds reals atomically.
  template <int Rank>
  void allow_any_order(const Box<Rank>& points) {
    if (failed_ || points.count() == 0 || call_->allow_any_order == nullptr) return;
    failed_ = call_->allow_any_order(call_) == 0;
  }

  template <int Rank, class Kernel, class... Arguments>
  void over_points(Kernel kernel, const Box<Rank>& points, const Arguments&... arguments) {
    run(kernel, blocks_for_points(points.count()), points, arguments...);
  }

  // One launch runs all the phases, unless the points are so few that blocks must share them.
  template <int Rank, class Kernel, class... Arguments>
  void over_tiles(Kernel kernel, std::initializer_list<Work> phases, Fastest fastest,
                  const Box<Rank>& points, const Arguments&... arguments) {
    int64_t most_terms = 0;
    for (const Work& work : phases) most_terms = maximum(most_terms, work.terms);
    Tiling whole(points.count(), most_terms, fastest, phases.size() > 1);
    if (whole.split_bits == 0) {
      whole.last_phase = static_cast<int>(phases.size()) - 1;
      return run(kernel, blocks_for(whole.tiles()), whole, points, arguments...);
    }
    for (const Work& work : phases) {
      Tiling tiling(points.count(), work.terms, fastest, false);
      tiling.first_phase = tiling.last_phase = static_cast<int>(&work - phases.begin());
      run_phase(kernel, tiling, work, points, arguments...);
    }
  }

  // For sums that feed a decision. The teams are chosen as if for a fixed number of points, so the
  // order of the terms depends only on how many there are.
  template <int Rank, class Kernel, class... Arguments>
  void over_tiles_in_fixed_order(Kernel kernel, Work work, Fastest fastest, const Box<Rank>& points,
                                 const Arguments&... arguments) {
    Tiling tiling(fastest == Fastest::Terms ? 1 : 1 << kWarpBits, work.terms, fastest, false);
    tiling.cover(points.count());
    run_phase(kernel, tiling, work, points, arguments...);
  }

 private:
  template <class Kernel, class... Arguments>
  void run_phase(Kernel kernel, Tiling tiling, Work work, const Arguments&... arguments) {
    if (tiling.split_bits > 0 && work.totals > 0) {
      tiling.partials = workspace<int64_t>((tiling.points << tiling.split_bits) * work.totals);
      run(kernel, blocks_for(tiling.tiles()), tiling, arguments...);
      tiling.is_merging = true;
    }
    run(kernel, blocks_for(tiling.tiles()), tiling, arguments...);
  }

  template <class Kernel, class... Arguments>
  void run(Kernel kernel, unsigned blocks, const Arguments&... arguments) {
    if (failed_ || blocks == 0) return;
    cudaLaunchConfig_t configuration = {};
    configuration.gridDim = dim3(blocks);
    configuration.blockDim = dim3(kBlock);
    configuration.stream = stream_;
    check(cudaLaunchKernelEx(&configuration, kernel, arguments...));
  }

  static const char* remedy(cudaError_t error) {
    switch (error) {
      case cudaErrorNoKernelImageForDevice:
        return ". Add this GPU's architecture to TORCH_CUDA_ARCH_LIST and build again";
      case cudaErrorInsufficientDriver:
        return ". Set CUDA_HOME to a toolkit that the driver supports and build again";
      case cudaErrorStreamCaptureUnsupported:
        return ". Call the operator once to warm up before capturing a graph";
      default:
        return "";
    }
  }

  void check(cudaError_t error) {
    if (error == cudaSuccess) return;
    static_cast<void>(cudaGetLastError());  // or a later launch would be blamed for it
    char message[256];
    snprintf(message, sizeof message, "CUDA error: %s%s", cudaGetErrorString(error), remedy(error));
    fail(TORCH_OPS_RUNTIME_ERROR, message);
  }

  const torch_ops_call* call_;
  cudaStream_t stream_;
  bool failed_ = false;
};

}  // namespace torch_ops::detail::cuda

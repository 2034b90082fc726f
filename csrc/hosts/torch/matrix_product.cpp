// A product may have any number of loops. The longest of each kind make the matrices of a batched
// matrix product, which is called once for each point of the others.
#include "runtime/matrix_product.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <array>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "hosts/torch/call.h"

namespace torch_ops {
namespace {

enum Matrix : uint8_t { kResult, kLeft, kRight };
using Offsets = std::array<int64_t, 3>;

struct Axis {
  int64_t extent = 1;
  Offsets strides = {0, 0, 0};
};
using Axes = std::vector<Axis>;

// Two loops become one where the outer one carries on from the inner in all three matrices.
Axes merged_axes(const torch_ops_product& product) {
  Axes axes;
  for (int k = 0; k < product.rank; ++k) {
    if (product.extents[k] == 1) continue;
    axes.push_back(
        {std::max<int64_t>(product.extents[k], 0),
         {product.result.strides[k], product.left.strides[k], product.right.strides[k]}});
  }
  for (size_t inner = 0; inner < axes.size(); ++inner) {
    const Axis own = axes[inner];
    const auto outer = std::find_if(axes.begin(), axes.end(), [&](const Axis& other) {
      return &other != &axes[inner] &&
             std::equal(own.strides.begin(), own.strides.end(), other.strides.begin(),
                        [&](int64_t a, int64_t b) { return a * own.extent == b; });
    });
    if (outer == axes.end()) continue;
    axes[inner].extent *= outer->extent;
    axes.erase(outer);
    inner = SIZE_MAX;  // starts again
  }
  return axes;
}

// Removes the best axis that passes `test`. A matrix that is dense along neither axis is copied.
template <class Test>
Axis take_axis(Axes& axes, const Test& test) {
  constexpr int64_t kLongEnough = 16;
  const auto worth = [&](const Axis& axis) {
    const bool is_dense = std::count(axis.strides.begin(), axis.strides.end(), 1) != 0;
    return std::tuple(test(axis), is_dense && axis.extent >= kLongEnough, axis.extent);
  };
  const auto best = std::max_element(
      axes.begin(), axes.end(), [&](const Axis& a, const Axis& b) { return worth(a) < worth(b); });
  if (best == axes.end() || !test(*best)) return {};
  const Axis taken = *best;
  axes.erase(best);
  return taken;
}

template <class Visit>
void for_each_point(const Axes& axes, size_t first, Offsets offsets, const Visit& visit) {
  if (first == axes.size()) return visit(offsets);
  for (int64_t step = 0; step < axes[first].extent; ++step) {
    for_each_point(axes, first + 1, offsets, visit);
    for (size_t k = 0; k < offsets.size(); ++k) offsets.at(k) += axes[first].strides.at(k);
  }
}

// Whether the processor multiplies bfloat16 into float32 sums. Others have no fast way to.
bool multiplies_bfloat16() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512bf16") != 0 && at::globalContext().userEnabledMkldnn();
#else
  return false;
#endif
}

#ifdef __x86_64__
// Clang 14's __builtin_cpu_supports does not know it.
bool has_amx() {
  static const bool is_present = [] {
    unsigned a = 0, b = 0, c = 0, d = 0;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && (d >> 24 & 1) != 0;
  }();
  return is_present;
}
#endif

// Whether torch.set_float32_matmul_precision would round the operands here. No guard stops that.
bool rounds_float32() {
  const at::Float32Precision precision =
      at::globalContext().float32Precision(at::Float32Backend::MKLDNN, at::Float32Op::MATMUL);
#ifdef __x86_64__
  if (precision == at::Float32Precision::TF32) return has_amx();
#endif
  return precision == at::Float32Precision::TF32 || precision == at::Float32Precision::BF16;
}

class Multiplier {
 public:
  Multiplier(const torch_ops_product& product, at::Device device)
      : product_(product),
        device_(device),
        matrices_{&product.result, &product.left, &product.right},
        outer_(merged_axes(product)) {
    const auto ignored_by = [](Matrix matrix) {
      return [=](const Axis& axis) { return axis.strides[matrix] == 0; };
    };
    const auto is_kept = [](const Axis& axis) { return axis.strides[kResult] != 0; };
    terms_ = take_axis(outer_, ignored_by(kResult));
    const auto sums = std::stable_partition(outer_.begin(), outer_.end(), is_kept);
    more_terms_.assign(sums, outer_.end());
    outer_.erase(sums, outer_.end());
    rows_ = take_axis(outer_, ignored_by(kRight));
    columns_ = take_axis(outer_, ignored_by(kLeft));
    batch_ = take_axis(outer_, is_kept);
    // A batched product is fastest into row-major results.
    if (rows_.strides[kResult] == 1) {
      std::swap(rows_, columns_);
      std::swap(left_, right_);
    }
    term_count_ = terms_.extent;
    for (const Axis& axis : more_terms_) term_count_ *= axis.extent;
    choose_dtype();
  }

  torch_ops_outcome run() {
    const Offsets first = {product_.result.offset, product_.left.offset, product_.right.offset};
    bool has_nan = false;
    for_each_point(outer_, 0, first, [&](const Offsets& offsets) {
      const at::Tensor result = view(kResult, offsets, rows_, columns_);
      sum_into(result, offsets);
      has_nan |= product_.is_half_guarded != 0 && !std::isfinite(result.sum().item<double>());
    });
    return has_nan ? TORCH_OPS_HAS_NAN : TORCH_OPS_DONE;
  }

 private:
  void choose_dtype() {
    constexpr int64_t kNarrow = 64;
    constexpr int64_t kTermsBelowBfloat16 = 1 << 16;
    // A BLAS adds the terms of narrow matrices one by one, and those of others in blocks.
    longest_run_ = std::min(rows_.extent, columns_.extent) < kNarrow ? 1024 : 8192;
    dtype_ = to_scalar_type(product_.compute);
    const auto is_bfloat16 = [](const torch_ops_matrix* matrix) {
      return matrix->dtype == TORCH_OPS_BFLOAT16;
    };
    if (device_.is_cpu() && std::all_of(matrices_.begin(), matrices_.end(), is_bfloat16) &&
        product_.adds == 0 && more_terms_.empty() && term_count_ <= kTermsBelowBfloat16 &&
        multiplies_bfloat16()) {
      dtype_ = at::kBFloat16;
    } else if (device_.is_cpu() && rounds_float32()) {
      dtype_ = at::kDouble;
    }
    if (dtype_ != at::kFloat) longest_run_ = INT64_MAX;
  }

  // With a leading axis only if there is a batch.
  at::Tensor view(Matrix matrix, const Offsets& offsets, const Axis& down,
                  const Axis& across) const {
    const torch_ops_matrix& own = *matrices_.at(matrix);
    const std::array sizes = {batch_.extent, down.extent, across.extent};
    std::array strides = {batch_.strides[matrix], down.strides[matrix], across.strides[matrix]};
    if (across.extent == 1) strides[2] = 1;
    if (down.extent == 1) strides[1] = across.extent * strides[2];
    const size_t skipped = batch_.extent == 1 ? 1 : 0;
    char* const data = static_cast<char*>(const_cast<void*>(own.data));
    return at::for_blob(data + offsets[matrix] * dtype_bytes(own.dtype),
                        at::IntArrayRef(sizes).slice(skipped))
        .strides(at::IntArrayRef(strides).slice(skipped))
        .options(at::TensorOptions(device_).dtype(to_scalar_type(own.dtype)))
        .target_device(device_)
        .make_tensor();
  }

  void multiply_into(const at::Tensor& sum, const Offsets& offsets, const Axis& terms,
                     bool adds) const {
    const auto converted = [this](const at::Tensor& operand) {
      return operand.scalar_type() == dtype_ ? operand : operand.to(dtype_);
    };
    const at::Tensor left = converted(view(left_, offsets, rows_, terms));
    const at::Tensor right = converted(view(right_, offsets, terms, columns_));
    sum.dim() == 2 ? sum.addmm_(left, right, adds ? 1 : 0)
                   : sum.baddbmm_(left, right, adds ? 1 : 0);
  }

  // Runs of terms are added in the compute dtype, and the runs in float64.
  void sum_into(const at::Tensor& result, const Offsets& first) const {
    const bool is_direct = result.scalar_type() == dtype_ && term_count_ <= longest_run_;
    const at::Tensor run =
        is_direct ? result : at::empty(result.sizes(), result.options().dtype(dtype_));
    at::Tensor total;
    bool adds = is_direct && product_.adds != 0;
    int64_t in_run = 0;
    for_each_point(more_terms_, 0, first, [&](Offsets offsets) {
      for (int64_t done = 0; done < terms_.extent;) {
        const Axis piece = {std::min(terms_.extent - done, longest_run_), terms_.strides};
        if (piece.extent > longest_run_ - in_run) {
          total = total.defined() ? total.add_(run) : run.to(at::kDouble);
          adds = false;
          in_run = 0;
        }
        multiply_into(run, offsets, piece, std::exchange(adds, true));
        in_run += piece.extent;
        done += piece.extent;
        for (size_t k = 0; k < offsets.size(); ++k)
          offsets.at(k) += piece.extent * piece.strides.at(k);
      }
    });
    if (term_count_ == 0 && !adds) run.zero_();
    if (is_direct) return;
    total = total.defined() ? total.add_(run) : run;
    product_.adds != 0 ? result.add_(total) : result.copy_(total);
  }

  const torch_ops_product& product_;
  const at::Device device_;
  const std::array<const torch_ops_matrix*, 3> matrices_;
  Matrix left_ = kLeft, right_ = kRight;
  Axes outer_, more_terms_;
  Axis batch_, rows_, columns_, terms_;
  int64_t term_count_ = 0;
  int64_t longest_run_ = 0;
  at::ScalarType dtype_ = at::kFloat;
};

}  // namespace

torch_ops_outcome multiply(const torch_ops_product& product, int gpu) {
  // The matrices are plain memory, whatever modes, transforms or autocast the caller is under.
  const c10::impl::ForceDispatchKeyGuard plain(
      c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset);
  const at::NoTF32Guard exact;
  const at::Device device =
      gpu < 0 ? at::Device(at::kCPU) : at::Device(at::kCUDA, static_cast<c10::DeviceIndex>(gpu));
  return Multiplier(product, device).run();
}

}  // namespace torch_ops

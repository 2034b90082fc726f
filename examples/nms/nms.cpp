// Greedy non-maximum suppression. How many boxes survive depends on the data.
#include <algorithm>
#include <vector>

#include <ATen/Dispatch.h>
#include <ATen/core/Tensor.h>

#include <torch_ops/kernel.h>

namespace {

template <class T>
struct Box {
  T left, top, right, bottom;

  T area() const { return std::max<T>(right - left, 0) * std::max<T>(bottom - top, 0); }

  T intersection_over_union(const Box& other) const {
    const Box shared{std::max(left, other.left), std::max(top, other.top),
                     std::min(right, other.right), std::min(bottom, other.bottom)};
    return shared.area() / (area() + other.area() - shared.area());
  }
};

// Marks each box that no kept box before it overlaps by more than the threshold.
template <class T>
void mark_survivors(const T* corners, int64_t count, double threshold, bool* survives) {
  std::vector<Box<T>> kept;
  for (int64_t k = 0; k < count; ++k, corners += 4) {
    const Box<T> box{corners[0], corners[1], corners[2], corners[3]};
    survives[k] = std::none_of(kept.begin(), kept.end(), [&](const Box<T>& better) {
      return box.intersection_over_union(better) > threshold;
    });
    if (survives[k]) kept.push_back(box);
  }
}

}  // namespace

at::Tensor nms(const at::Tensor& boxes, const at::Tensor& scores, double threshold) {
  TORCH_OPS_CHECK(boxes.dim() == 2 && boxes.size(1) == 4, "boxes must have shape [n, 4], not ",
                  boxes.sizes());
  TORCH_OPS_CHECK(scores.dim() == 1 && scores.size(0) == boxes.size(0), "scores must have shape [",
                  boxes.size(0), "], not ", scores.sizes());

  const at::Tensor order = scores.argsort(/*stable=*/true, /*dim=*/0, /*descending=*/true);
  const at::Tensor sorted = boxes.index_select(0, order).contiguous();
  const at::Tensor survives = order.new_empty(order.sizes(), at::kBool);
  AT_DISPATCH_FLOATING_TYPES(sorted.scalar_type(), "nms", [&] {
    mark_survivors(sorted.const_data_ptr<scalar_t>(), sorted.size(0), threshold,
                   survives.mutable_data_ptr<bool>());
  });
  return order.masked_select(survives);
}

#include "hosts/torch/overlaps.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

namespace torch_ops {
namespace {

struct Extent {
  uintptr_t begin, end;
  size_t input, flat;  // its place among the parameters' tensors, and in TensorLists::flat
};

c10::SmallVector<Extent, 8> extents_of(const TensorLists& inputs) {
  c10::SmallVector<Extent, 8> extents;
  for (size_t input = 0, flat = 0; input < inputs.size(); ++input) {
    for (size_t left = inputs.length(input); left > 0; --left, ++flat) {
      const at::Tensor& tensor = inputs.flat[flat];
      if (!tensor.has_storage() || tensor.is_nested() || tensor.numel() == 0) continue;
      int64_t span = 1;
      for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
        span += (tensor.size(axis) - 1) * tensor.stride(axis);
      }
      const uintptr_t begin = reinterpret_cast<uintptr_t>(tensor.storage().data()) +
                              tensor.storage_offset() * tensor.itemsize();
      extents.push_back({begin, begin + span * tensor.itemsize(), input, flat});
    }
  }
  return extents;
}

// Visits, in both orders, each two inputs whose ranges of addresses meet. They are sorted first,
// since an optimiser's lists hold too many tensors to compare each with each.
template <class Visit>
void for_each_meeting(const TensorLists& inputs, const Visit& visit) {
  c10::SmallVector<Extent, 8> extents = extents_of(inputs);
  std::sort(extents.begin(), extents.end(),
            [](const Extent& a, const Extent& b) { return a.begin < b.begin; });
  for (const Extent* a = extents.begin(); a != extents.end(); ++a) {
    for (const Extent* b = a + 1; b != extents.end() && b->begin < a->end; ++b) {
      visit(*a, *b);
      visit(*b, *a);
    }
  }
}

// For tensors with gaps, of which PyTorch cannot tell: marks the bytes of one, and looks at the
// other's.
bool share_a_byte(const TensorLists& inputs, const Extent& a, const Extent& b) {
  const uintptr_t begin = std::min(a.begin, b.begin), end = std::max(a.end, b.end);
  const at::Tensor marks = at::zeros({static_cast<int64_t>(end - begin)}, at::kBool);
  const auto bytes_of = [&](const Extent& extent) {
    const at::Tensor& tensor = inputs.flat[extent.flat];
    std::vector<int64_t> sizes = tensor.sizes().vec(), strides = tensor.strides().vec();
    for (int64_t& stride : strides) stride *= tensor.element_size();
    sizes.push_back(tensor.element_size());
    strides.push_back(1);
    return marks.as_strided(sizes, strides, static_cast<int64_t>(extent.begin - begin));
  };
  bytes_of(a).fill_(true);
  return bytes_of(b).any().item<bool>();
}

}  // namespace

void check_overlaps(const Call& call) {
  const Function& function = *call.function;
  const auto& specs = function.specs();
  const auto is_written = [&](size_t input) {
    return specs[input]->mutated ||
           (call.overwritten != nullptr &&
            std::count(call.overwritten->begin(), call.overwritten->end(), input) > 0);
  };
  const auto refuse = [&](size_t input, const std::string& what) {
    raise(function,
          "'" + specs[input]->name + "' is written in place, but " + what + "; clone it first");
  };
  for (size_t input = 0; input < call.inputs.size(); ++input) {
    if (!is_written(input)) continue;
    for (const at::Tensor& tensor : call.inputs[input]) {
      if (!tensor.defined() || at::has_internal_overlap(tensor) != at::MemOverlap::Yes) continue;
      refuse(input, "several of its elements share one place in memory");
    }
  }
  for_each_meeting(call.inputs, [&](const Extent& written, const Extent& other) {
    if (!is_written(written.input)) return;
    const at::Tensor &tensor = call.inputs.flat[written.flat],
                     &rival = call.inputs.flat[other.flat];
    if (!tensor.is_alias_of(rival)) return;
    const at::MemOverlapStatus status = at::get_overlap_status(tensor, rival);
    const std::string& name = specs[other.input]->name;
    const bool are_both_mutated = specs[written.input]->mutated && specs[other.input]->mutated;
    const bool is_same = status == at::MemOverlapStatus::Full ||
                         (written.begin == other.begin && tensor.sizes() == rival.sizes() &&
                          tensor.strides() == rival.strides());
    if (is_same && are_both_mutated && specs[written.input]->list) {
      refuse(written.input, "one of its tensors is written again as part of '" + name + "'");
    }
    const bool needs_a_look = status == at::MemOverlapStatus::TooHard && are_both_mutated &&
                              !is_same && written.flat < other.flat;
    if (status == at::MemOverlapStatus::Partial ||
        (needs_a_look && share_a_byte(call.inputs, written, other))) {
      refuse(written.input, "partly overlaps '" + name + "'");
    }
  });
}

void separate_read_from_written(const Function& function, TensorLists& inputs) {
  for_each_meeting(inputs, [&](const Extent& written, const Extent& other) {
    if (!function.specs()[written.input]->mutated || function.specs()[other.input]->mutated) return;
    const at::Tensor& tensor = inputs.flat[written.flat];
    at::Tensor& read = inputs.flat[other.flat];
    if (tensor.is_alias_of(read) &&
        at::get_overlap_status(tensor, read) != at::MemOverlapStatus::No) {
      read = read.clone(at::MemoryFormat::Contiguous);
    }
  });
}

}  // namespace torch_ops

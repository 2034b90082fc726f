// Sizes that a graph may not know yet, so that binding can infer and check shapes ahead of a call.
#pragma once

#include <optional>
#include <string>

#include "signature/sizes.h"

namespace torch_ops {

using PartialSize = std::optional<int64_t>;

template <>
struct SizeRules<PartialSize> {
  static bool is_equal(PartialSize a, PartialSize b) { return a && b && *a == *b; }
  static bool expect_equal(PartialSize a, PartialSize b) { return !a || !b || *a == *b; }
  static bool expect_not_negative(PartialSize a) { return !a || *a >= 0; }
  static std::string text(PartialSize a) { return a ? std::to_string(*a) : "?"; }

  static std::optional<PartialSize> apply(SizeExpression::Op op, PartialSize a, PartialSize b) {
    if (!a || !b) return std::make_optional(PartialSize());
    const PartialSize result = SizeRules<int64_t>::apply(op, *a, *b);
    return result ? std::make_optional(result) : std::nullopt;
  }
};

}  // namespace torch_ops

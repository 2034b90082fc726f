// Lists of strings and of tensors. Only kernels that take one pay for compiling <vector>.
#pragma once

#include <vector>

#include <torch_ops/detail/call.h>

namespace torch_ops::detail {

template <class T>
struct Unpack<std::vector<T>> {
  static std::vector<T> from(const torch_ops_tensor& list, const char* name) {
    return unpack_each(static_cast<const torch_ops_tensor*>(list.data), list.sizes[0], name);
  }
  static std::vector<T> from(const torch_ops_attribute& list, const char* name) {
    return unpack_each(static_cast<const torch_ops_attribute*>(list.items), list.integer, name);
  }

 private:
  template <class Item>
  static std::vector<T> unpack_each(const Item* items, int64_t count, const char* name) {
    std::vector<T> values;
    values.reserve(count);
    for (int64_t k = 0; k < count; ++k) values.push_back(Unpack<T>::from(items[k], name));
    return values;
  }
};

}  // namespace torch_ops::detail

// Stands in for MindSpore's header of this name, for sources that do not bring their own copy.
#pragma once

#include <torch_ops/foreign/extra.h>

class AotKernelData : public torch_ops::detail::foreign::KernelState {};

class AotExtra : public torch_ops::detail::foreign::Extra {
 public:
  template <class T>
  T Attr(std::string name) {
    using torch_ops::detail::foreign::Rows;
    if constexpr (std::is_same_v<T, bool>) {
      return GetAttrBool(std::move(name));
    } else if constexpr (std::is_same_v<T, int64_t>) {
      return GetAttrInt(std::move(name));
    } else if constexpr (std::is_same_v<T, float>) {
      return GetAttrFloat(std::move(name));
    } else if constexpr (std::is_same_v<T, std::string>) {
      return GetAttrStr(std::move(name));
    } else if constexpr (std::is_same_v<T, std::vector<int64_t>>) {
      return GetAttrIntVec(std::move(name));
    } else if constexpr (std::is_same_v<T, std::vector<float>>) {
      return GetAttrFloatVec(std::move(name));
    } else if constexpr (std::is_same_v<T, Rows<int64_t>>) {
      return GetAttrInt2DVec(std::move(name));
    } else {
      static_assert(std::is_same_v<T, Rows<float>>,
                    "an attribute is a bool, an int64_t, a float, a std::string, or a std::vector "
                    "(or vector of vectors) of int64_t or float");
      return GetAttrFloat2DVec(std::move(name));
    }
  }

  void SetWorkSpace(const std::vector<size_t>& bytes) { workspace_bytes_ = bytes; }
  const std::vector<size_t>& WorkSpace() const { return workspace_bytes_; }

  void SetKernelData(AotKernelData* data) { state_ = data; }
  AotKernelData* KernelData() const { return static_cast<AotKernelData*>(state_); }
  void DestructKernelData() { delete std::exchange(state_, nullptr); }
};

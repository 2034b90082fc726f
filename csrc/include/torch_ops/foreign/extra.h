// The object that MindSpore's custom-operator ABI passes as `extra`.
//
// Foreign code is compiled against its own declaration of these classes, so the order of the
// virtual functions and of the data members is a binary contract. The layout of std::string is part
// of it: this header must be compiled with the library's value of _GLIBCXX_USE_CXX11_ABI.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace torch_ops::detail::foreign {

// What a kernel's Init keeps for its launches. The host deletes it.
class KernelState {
 public:
  virtual ~KernelState() = default;
};

template <class T>
using Rows = std::vector<std::vector<T>>;

class Extra {
 public:
  virtual ~Extra() = default;
  virtual bool HasAttr(std::string name) = 0;
  virtual bool GetAttrBool(std::string name) = 0;
  virtual int64_t GetAttrInt(std::string name) = 0;
  virtual float GetAttrFloat(std::string name) = 0;
  virtual std::string GetAttrStr(std::string name) = 0;
  virtual std::vector<int64_t> GetAttrIntVec(std::string name) = 0;
  virtual std::vector<float> GetAttrFloatVec(std::string name) = 0;
  virtual Rows<int64_t> GetAttrInt2DVec(std::string name) = 0;
  virtual Rows<float> GetAttrFloat2DVec(std::string name) = 0;

 protected:
  std::vector<size_t> workspace_bytes_;
  KernelState* state_ = nullptr;
};

}  // namespace torch_ops::detail::foreign

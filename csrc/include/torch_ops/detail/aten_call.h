// What generated code uses to call a function that takes and returns at::Tensors.
#pragma once

#include <tuple>
#include <utility>

#include <torch_ops/detail/aten_arguments.h>
#include <torch_ops/detail/call.h>

namespace torch_ops::detail {

template <>
struct Unpack<at::Tensor> {
  static at::Tensor from(const std::vector<at::Tensor>& tensors, const char* /*name*/) {
    return tensors[0];
  }
};

template <>
struct Unpack<at::ScalarType> {
  static at::ScalarType from(const torch_ops_attribute& attribute, const char* /*name*/) {
    return static_cast<at::ScalarType>(attribute.integer);
  }
};

template <>
struct Unpack<at::Device> {
  static at::Device from(const torch_ops_attribute& attribute, const char* name) {
    return {std::string(Unpack<std::string_view>::from(attribute, name))};
  }
};

template <>
struct Unpack<std::optional<at::Tensor>> {
  static std::optional<at::Tensor> from(const std::vector<at::Tensor>& tensors,
                                        const char* /*name*/) {
    if (tensors.empty()) return std::nullopt;
    return tensors[0];
  }
};

template <>
struct Unpack<std::vector<at::Tensor>> {
  static std::vector<at::Tensor> from(const std::vector<at::Tensor>& tensors,
                                      const char* /*name*/) {
    return tensors;
  }
};

// Files what the function returned under the declared results.
class ResultWriter {
 public:
  // `lists` has a '1' for each result that is a list of tensors, and a '0' for each tensor.
  ResultWriter(AtenArguments& arguments, std::string_view lists)
      : outputs_(arguments.outputs), lists_(lists) {}

  template <class Function>
  void store_results_of(Function function) {
    try {
      if constexpr (std::is_void_v<decltype(function())>) {
        function();
      } else if (auto results = function(); !lists_.empty()) {
        store(results);  // with no declared result, this is a mutated input handed back
      }
    } catch (const c10::IndexError& error) {
      throw Failure(TORCH_OPS_INDEX_ERROR, error.what_without_backtrace());
    } catch (const c10::ValueError& error) {
      throw Failure(TORCH_OPS_VALUE_ERROR, error.what_without_backtrace());
    } catch (const c10::TypeError& error) {
      throw Failure(TORCH_OPS_TYPE_ERROR, error.what_without_backtrace());
    } catch (const c10::NotImplementedError& error) {
      throw Failure(TORCH_OPS_NOT_IMPLEMENTED_ERROR, error.what_without_backtrace());
    } catch (const c10::Error& error) {
      throw Failure(TORCH_OPS_RUNTIME_ERROR, error.what_without_backtrace());
    }
    if (count_ != lists_.size()) {
      throw Failure(TORCH_OPS_RUNTIME_ERROR, "the C++ function returned ", count_,
                    " results, but the operator declares ", lists_.size());
    }
  }

 private:
  void store(const at::Tensor& tensor) { append({tensor}); }

  // A vector is one result if a list is declared there, and otherwise one result for each tensor.
  void store(const std::vector<at::Tensor>& tensors) {
    if (count_ < lists_.size() && lists_[count_] == '1') return append(tensors);
    for (const at::Tensor& tensor : tensors) store(tensor);
  }

  template <class Tuple, size_t = std::tuple_size<Tuple>::value>
  void store(const Tuple& results) {
    std::apply([this](const auto&... result) { (this->store(result), ...); }, results);
  }

  void append(std::vector<at::Tensor> tensors) {
    for (const at::Tensor& tensor : tensors) {
      if (tensor.defined()) continue;
      throw Failure(TORCH_OPS_RUNTIME_ERROR, "result ", count_, " is an undefined tensor");
    }
    if (count_ < outputs_.size()) outputs_[count_] = std::move(tensors);
    ++count_;
  }

  std::vector<std::vector<at::Tensor>>& outputs_;
  std::string_view lists_;
  size_t count_ = 0;
};

}  // namespace torch_ops::detail

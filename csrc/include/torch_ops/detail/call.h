// What generated code uses to call a hand-written function from the C ABI.
#pragma once

#include <limits>

#include <torch_ops/abi.h>
#include <torch_ops/kernel.h>

namespace torch_ops::detail {

// Runs the user's code, and reports whatever it throws to the host.
template <class Function>
void run_guarded(const torch_ops_call* call, Function function) {
  const CurrentCallScope scope(call);
  try {
    function();
  } catch (const Failure& failure) {
    call->fail(call, failure.status(), failure.what());
  } catch (const std::exception& exception) {
    call->fail(call, TORCH_OPS_RUNTIME_ERROR, exception.what());
  } catch (const char* message) {
    call->fail(call, TORCH_OPS_RUNTIME_ERROR, message);
  } catch (...) {
    call->fail(call, TORCH_OPS_RUNTIME_ERROR, "the kernel threw something not a std::exception");
  }
}

// False if the host wants the same bits in every run, and has recorded a failure.
inline bool allows_any_order(const torch_ops_call* call) {
  return call->allow_any_order == nullptr || call->allow_any_order(call) != 0;
}

// Unpack<T>::from makes the C++ argument of type T out of a tensor or an attribute.
template <class T>
struct Unpack {
  static T from(const torch_ops_attribute& attribute, const char* /*name*/) {
    if constexpr (std::is_floating_point_v<T>) {
      return attribute.real;
    } else if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(attribute.integer);
    } else {
      using Items = decltype(T().data());
      return T(static_cast<Items>(attribute.items), attribute.integer);
    }
  }
};

template <class T, int Rank>
struct Unpack<View<T, Rank>> {
  static View<T, Rank> from(const torch_ops_tensor& tensor, const char* name) {
    return {static_cast<T*>(tensor.data), tensor.sizes, tensor.strides, name};
  }
};

template <class T>
struct Unpack<std::optional<T>> {
  static std::optional<T> from(const torch_ops_tensor& tensor, const char* name) {
    if (tensor.rank < 0) return std::nullopt;
    return Unpack<T>::from(tensor, name);
  }
  static std::optional<T> from(const torch_ops_attribute& attribute, const char* name) {
    if (attribute.items != nullptr && attribute.integer < 0) return std::nullopt;
    return Unpack<T>::from(attribute, name);
  }
};

// C++ would silently truncate a float attribute that meets an integer parameter. A parameter is an
// integer if it accepts the first of these types and, unlike a template's, not the second.
struct AnyInteger {
  template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
  operator T() const;
};
struct Unconvertible {};

template <class Probe>
inline constexpr bool kTakesInteger =
    std::is_invocable_v<Probe, AnyInteger> && !std::is_invocable_v<Probe, Unconvertible>;

template <class Integer>
struct Exactly {
  template <class T, class = std::enable_if_t<std::is_same_v<T, Integer>>>
  operator T() const;
};

template <class Probe, class Integer>
void check_fits_in(int64_t value, const char* name) {
  if constexpr (std::is_invocable_v<Probe, Exactly<Integer>>) {
    constexpr int64_t lowest = +std::numeric_limits<Integer>::min();
    constexpr int64_t highest = +std::numeric_limits<Integer>::max();
    if (value >= lowest && value <= highest) return;
    throw Failure(TORCH_OPS_RUNTIME_ERROR, "'", name, "' is ", value,
                  ", but the C++ parameter holds only ", lowest, " to ", highest,
                  ". Make it an int64_t");
  }
}

// Fails if C++ would cut an int attribute to fit its parameter. `Probe` passes its argument in that
// place, in braces, from which no template deduces a type.
template <class Probe>
void check_fits(const Probe& /*probe*/, int64_t value, const char* name) {
  if constexpr (!std::is_invocable_v<Probe, Exactly<int64_t>>) {
    const auto check_each = [&](auto... zeros) {
      (check_fits_in<Probe, decltype(zeros)>(value, name), ...);
    };
    check_each(char{}, int8_t{}, uint8_t{}, int16_t{}, uint16_t{}, int32_t{}, uint32_t{});
  }
}

template <class Probe>
void check_fits(const Probe& probe, std::optional<int64_t> value, const char* name) {
  if (value) check_fits(probe, *value, name);
}

// Also true if the call is ill-formed, which is reported on its own.
template <class Function, class... Arguments>
constexpr bool returns_nothing() {
  if constexpr (std::is_invocable_v<Function, Arguments...>) {
    return std::is_void_v<std::invoke_result_t<Function, Arguments...>>;
  } else {
    return true;
  }
}

#ifdef __CUDACC__
inline void check_launch() {
  const cudaError_t error = cudaGetLastError();
  if (error == cudaSuccess) return;
  throw Failure(TORCH_OPS_RUNTIME_ERROR, "CUDA error: ", cudaGetErrorString(error));
}
#endif

}  // namespace torch_ops::detail

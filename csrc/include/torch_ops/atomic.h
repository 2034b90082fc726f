// torch_ops::atomic_add, for every dtype, in host and device code.
#pragma once

#include <stdint.h>

#include <type_traits>

#include <torch_ops/detail/macros.h>
#include <torch_ops/half.h>

namespace torch_ops {
namespace detail {

// Recognises std::complex without its header, which takes longer to compile than a kernel.
template <class T, class = void>
inline constexpr bool kIsComplex = false;
template <class T>
inline constexpr bool kIsComplex<T, std::void_t<typename T::value_type>> = true;

#ifdef __CUDACC__
template <class T>
__device__ void add_on_device(T* address, T value) {
  if constexpr (std::is_floating_point_v<T>) {
    atomicAdd(address, value);
  } else if constexpr (sizeof(T) >= 4) {
    using Word = std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>;
    atomicAdd(reinterpret_cast<Word*>(address), static_cast<Word>(value));
  } else {
    // Narrow types swap the aligned word around them.
    using Bits = std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>;
    const auto byte = reinterpret_cast<uintptr_t>(address) & 3;
    auto* word = reinterpret_cast<unsigned*>(reinterpret_cast<char*>(address) - byte);
    const unsigned shift = 8 * byte;
    const unsigned mask = ((1U << (8 * sizeof(T))) - 1) << shift;
    unsigned seen = *word;
    unsigned expected;
    do {
      expected = seen;
      const T sum = with_bits_of<T>(static_cast<Bits>(expected >> shift)) + value;
      const unsigned bits = with_bits_of<Bits>(sum);
      seen = atomicCAS(word, expected, (expected & ~mask) | (bits << shift));
    } while (seen != expected);
  }
}
#endif

template <class T>
void add_on_host(T* address, T value) {
  T seen;
  T sum;
  __atomic_load(address, &seen, __ATOMIC_RELAXED);
  do {
    sum = static_cast<T>(seen + value);
  } while (
      !__atomic_compare_exchange(address, &seen, &sum, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
}

}  // namespace detail

// Adds `value` to an element that other threads may be adding to. The order of the additions, and
// so the rounding of a floating sum, differs from run to run.
template <class T, class Value>
TORCH_OPS_HOST_DEVICE void atomic_add(T* address, Value value) {
  const auto addend = static_cast<T>(value);
  if constexpr (detail::kIsComplex<T>) {
    using Part = typename T::value_type;
    for (int k = 0; k < 2; ++k) {
      atomic_add(reinterpret_cast<Part*>(address) + k, reinterpret_cast<const Part*>(&addend)[k]);
    }
  } else {
#ifdef __CUDA_ARCH__
    detail::add_on_device(address, addend);
#else
    detail::add_on_host(address, addend);
#endif
  }
}

template <class T, class Value, class = std::enable_if_t<!std::is_pointer_v<std::decay_t<T>>>>
TORCH_OPS_HOST_DEVICE void atomic_add(T& element, Value value) {
  atomic_add(&element, value);
}

}  // namespace torch_ops

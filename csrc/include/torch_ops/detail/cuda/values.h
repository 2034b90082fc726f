// Conversions, and the accesses to memory of one element at a time.
#pragma once

#include <torch_ops/detail/cuda/math.h>
#include <torch_ops/detail/rounding.h>
#include <torch_ops/half.h>

#define TORCH_OPS_DEVICE __device__ __forceinline__

namespace torch_ops::detail::cuda {

template <class T>
inline constexpr bool kShort = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

// A GPU converts in one instruction, which needs no header.
template <class Short>
TORCH_OPS_DEVICE float widen(Short x) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<Short, Half>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(with_bits_of<uint16_t>(x)));
    return wide;
  }
#endif
  return x;
}

template <class Short>
TORCH_OPS_DEVICE Short narrow(float x) {
#ifdef __CUDA_ARCH__
  uint16_t bits;
  if constexpr (std::is_same_v<Short, Half>) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return with_bits_of<Short>(bits);
  }
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return with_bits_of<Short>(bits);
#endif
#endif
  return x;
}

using rounding::to_float32;

template <class T>
TORCH_OPS_DEVICE T to_float16(T x) {
  return widen(narrow<Half>(static_cast<float>(x)));
}

template <class T>
TORCH_OPS_DEVICE T to_bfloat16(T x) {
  return widen(narrow<BFloat16>(static_cast<float>(x)));
}

// Rounds to odd, so that going through float to a 16-bit dtype rounds only once.
template <class From>
TORCH_OPS_DEVICE float before_narrowing(From x) {
  if constexpr (std::is_same_v<From, float>) return x;
  constexpr uint64_t dropped = (uint64_t{1} << 40) - 1;
  const auto bits = with_bits_of<uint64_t>(static_cast<double>(x));
  return static_cast<float>(with_bits_of<double>((bits | ((bits & dropped) + dropped)) & ~dropped));
}

// Between the dtype of a tensor and the type that its values are computed in.
template <class To, class From>
TORCH_OPS_DEVICE To convert(From x) {
  if constexpr (kShort<From>) {
    return convert<To>(widen(x));
  } else if constexpr (kShort<To>) {
    return narrow<To>(before_narrowing(x));
  } else if constexpr (std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    return static_cast<To>(to_int(x));
  } else {
    return static_cast<To>(x);
  }
}

template <class T, class Stored>
TORCH_OPS_DEVICE T load(const Stored* p) {
  return convert<T>(*p);
}

template <class Stored, class T>
TORCH_OPS_DEVICE void store(Stored* p, T value) {
  *p = convert<Stored>(value);
}

// The ways to merge terms. `atomic` is for an element that other threads merge into too.
struct Add {
  template <class T>
  static TORCH_OPS_DEVICE T of(T a, T b) {
    if constexpr (std::is_integral_v<T>) {
      return integers::plus(a, b);
    } else {
      return a + b;
    }
  }
  template <class T>
  static TORCH_OPS_DEVICE void atomic(T* p, T value) {
    if constexpr (std::is_integral_v<T>) {
      using Word = unsigned long long;  // NOLINT(google-runtime-int): the type of CUDA's overload
      atomicAdd(reinterpret_cast<Word*>(p), static_cast<Word>(value));
    } else {
      atomicAdd(p, value);
    }
  }
};
// The extreme of what the element holds and `value`. CUDA has no such atomic for reals.
template <class Extreme>
struct BySwapping {
  template <class T>
  static TORCH_OPS_DEVICE void atomic(T* p, T value) {
    // NOLINTNEXTLINE(google-runtime-int): the type of CUDA's overload
    using Word = std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>;
    for (Word guess = 0;;) {
      const auto wanted = with_bits_of<Word>(Extreme::of(with_bits_of<T>(guess), value));
      const Word found = atomicCAS(reinterpret_cast<Word*>(p), guess, wanted);
      if (found == guess) return;
      guess = found;
    }
  }
};
struct Max : BySwapping<Max> {
  template <class T>
  static TORCH_OPS_DEVICE T of(T a, T b) {
    return maximum(a, b);
  }
};
struct Min : BySwapping<Min> {
  template <class T>
  static TORCH_OPS_DEVICE T of(T a, T b) {
    return minimum(a, b);
  }
};

template <class Combine, class T>
TORCH_OPS_DEVICE void update(T* p, T value) {
  *p = Combine::of(*p, value);
}

}  // namespace torch_ops::detail::cuda

// Loads and stores of neighbouring elements, up to 16 bytes in one instruction. The host has seen
// to it that they are aligned.
#pragma once

#include <torch_ops/detail/cuda/values.h>

namespace torch_ops::detail::cuda {

// Two 16-bit elements in one register.
template <class Short>
TORCH_OPS_DEVICE uint32_t narrow_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  uint32_t pair;
  if constexpr (std::is_same_v<Short, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return uint32_t{with_bits_of<uint16_t>(narrow<Short>(low))} |
         uint32_t{with_bits_of<uint16_t>(narrow<Short>(high))} << 16;
#endif
}

template <class Stored, int Width>
struct alignas(sizeof(Stored) * Width < 16 ? sizeof(Stored) * Width : 16) Pack {
  static constexpr int kPerWord = kShort<Stored> ? 2 : 1;
  std::conditional_t<kShort<Stored>, uint32_t, Stored> words[Width / kPerWord];

  template <class T>
  TORCH_OPS_DEVICE T get(int lane) const {
    const auto word = words[lane / kPerWord];
    if constexpr (std::is_same_v<Stored, BFloat16>) {
      return with_bits_of<float>(lane % 2 == 0 ? word << 16 : word & 0xffff0000U);
    } else if constexpr (std::is_same_v<Stored, Half>) {
      return widen(with_bits_of<Half>(static_cast<uint16_t>(word >> (lane % 2 * 16))));
    } else {
      return convert<T>(word);
    }
  }
};

template <int Width, class Stored>
TORCH_OPS_DEVICE Pack<Stored, Width> load_pack(const Stored* p) {
  return *reinterpret_cast<const Pack<Stored, Width>*>(p);
}

template <int Width, class Stored>
TORCH_OPS_DEVICE Pack<Stored, Width> zero_pack(const Stored* /*of_this_type*/) {
  return {};
}

template <class T, class Stored, int Width>
TORCH_OPS_DEVICE void store_pack(Stored* p, const T (&values)[Width]) {
  Pack<Stored, Width> pack;
#pragma unroll
  for (int k = 0; k < Width / pack.kPerWord; ++k) {
    if constexpr (!kShort<Stored>) {
      pack.words[k] = convert<Stored>(values[k]);
    } else {
      pack.words[k] =
          narrow_pair<Stored>(before_narrowing(values[2 * k]), before_narrowing(values[2 * k + 1]));
    }
  }
  *reinterpret_cast<Pack<Stored, Width>*>(p) = pack;
}

template <class Combine, class T, class Stored, int Width>
TORCH_OPS_DEVICE void update_pack(Stored* p, const T (&values)[Width]) {
  Pack<Stored, Width> pack = load_pack<Width>(p);
#pragma unroll
  for (int k = 0; k < Width; ++k) pack.words[k] = Combine::of(pack.words[k], Stored{values[k]});
  *reinterpret_cast<Pack<Stored, Width>*>(p) = pack;
}

}  // namespace torch_ops::detail::cuda

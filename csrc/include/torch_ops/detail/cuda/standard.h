// NVRTC has no standard library. It is given this file for each standard header that we include.
#pragma once

// NOLINTBEGIN: the names and types are the standard's.
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;
#define INT64_MAX 9223372036854775807L
#define INT64_MIN (-INT64_MAX - 1)
#define __builtin_inf() __builtin_bit_cast(double, 0x7ff0000000000000L)
#define __builtin_nan(payload) __builtin_bit_cast(double, 0x7ff8000000000000L)

namespace std {

template <class A, class B>
inline constexpr bool is_same_v = false;
template <class A>
inline constexpr bool is_same_v<A, A> = true;

template <class T, class... Types>
inline constexpr bool is_one_of = (is_same_v<T, Types> || ...);
template <class T>
inline constexpr bool is_floating_point_v = is_one_of<T, float, double>;
template <class T>
inline constexpr bool is_integral_v =
    is_one_of<T, bool, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t>;
template <class T>
inline constexpr bool is_arithmetic_v = is_floating_point_v<T> || is_integral_v<T>;

template <bool Condition, class A, class B>
struct conditional {
  using type = A;
  using only_type = A;
};
template <class A, class B>
struct conditional<false, A, B> {
  using type = B;
};
template <bool Condition, class A, class B>
using conditional_t = typename conditional<Condition, A, B>::type;
template <bool Condition, class T = void>
using enable_if_t = typename conditional<Condition, T, void>::only_type;
template <class T>
using make_unsigned_t = conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

template <class T>
struct numeric_limits {};

}  // namespace std
// NOLINTEND

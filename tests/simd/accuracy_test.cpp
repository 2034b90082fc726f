// Measures the real functions against the C library in a wider type. Prints one line for each:
// its name, the type, the worst error in units in the last place, and the operands that gave it.
// A wrong NaN, infinity or zero, a sine above 1, or a scalar form that differs from its lane,
// counts as infinite.
#include <stdio.h>
#include <stdlib.h>
#include <torch_ops/detail/simd.h>

#include <cmath>
#include <limits>

namespace simd = torch_ops::detail::simd;

namespace {

template <class T>
using Wider = std::conditional_t<sizeof(T) == 4, double, long double>;

uint64_t random_bits() {
  static uint64_t state = 1;
  state = state * 6364136223846793005U + 1442695040888963407U;
  return state ^ state >> 29;
}

double uniform() { return static_cast<double>(static_cast<int64_t>(random_bits())) * 0x1p-63; }

template <class T>
T sample() {
  using Limits = std::numeric_limits<T>;
  const T specials[] = {0,
                        0.1,
                        0.5,
                        1,
                        2,
                        3,
                        Limits::infinity(),
                        Limits::quiet_NaN(),
                        Limits::min(),
                        Limits::max(),
                        Limits::denorm_min()};
  const T sign = uniform() < 0 ? -1 : 1;
  switch (random_bits() % 8) {
    case 0:
      return sign * specials[random_bits() % 11];
    case 1:
      return std::ldexp(uniform(), uniform() * (Limits::max_exponent + Limits::digits));
    case 2:
      return uniform() * (sizeof(T) == 4 ? 110 : 750);
    case 3:
      return std::round(std::ldexp(uniform(), random_bits() % 20)) * M_PIl / 2;
    case 4:
      return sign * (1 + std::ldexp(uniform(), -(random_bits() % Limits::digits)));
    case 5:
      return uniform();
    default:
      return std::ldexp(uniform(), random_bits() % 12 - 6);
  }
}

template <class T>
double ulps(T got, Wider<T> exact) {
  using Limits = std::numeric_limits<T>;
  const T nearest = exact;
  if (std::isnan(exact) || std::isnan(got))
    return std::isnan(exact) == std::isnan(got) ? 0 : INFINITY;
  if (std::abs(exact) <= 1 && std::abs(got) > 1) return INFINITY;
  if (std::signbit(got) != std::signbit(exact)) return INFINITY;
  if (std::isinf(nearest) || std::isinf(got) || exact == 0) return got == nearest ? 0 : INFINITY;
  const int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return std::ldexp(std::abs(got - exact), Limits::digits - 1 - exponent);
}

template <class T>
using Vector = simd::Floats<simd::Lanes<T>>;

template <class T>
__attribute__((noinline)) void measure(const char* name, int samples,
                                       Vector<T> (*vector)(Vector<T>, Vector<T>), T (*scalar)(T, T),
                                       Wider<T> (*exact)(Wider<T>, Wider<T>)) {
  constexpr int n = simd::Lanes<T>::count;
  double worst = 0;
  T worst_x = 0, worst_y = 0;
  for (int done = 0; done < samples; done += n) {
    T x[n], y[n], got[n];
    for (int k = 0; k < n; ++k) {
      x[k] = sample<T>();
      // Every other exponent puts the power anywhere in the range of T.
      y[k] = k % 2 == 0 ? sample<T>() : sample<T>() / std::log(std::abs(x[k]));
    }
    simd::store(got, vector(simd::load<Vector<T>>(x), simd::load<Vector<T>>(y)));
    for (int k = 0; k < n; ++k) {
      const bool agree = ulps(got[k], scalar(x[k], y[k])) == 0;
      const double error = agree ? ulps(got[k], exact(x[k], y[k])) : INFINITY;
      if (error > worst) worst = error, worst_x = x[k], worst_y = y[k];
    }
  }
  printf("%s float%zu %.2f %.17g %.17g\n", name, 8 * sizeof(T), worst, worst_x, worst_y);
}

template <class W>
W floored_remainder(W x, W y) {
  const W rest = std::fmod(x, y);
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

template <class W>
W floored_quotient(W x, W y) {
  const W whole =
      std::round((x - std::fmod(x, y)) / y) - (floored_remainder(x, y) != std::fmod(x, y));
  return y == 0 ? x / y : whole == 0 ? std::copysign(W{0}, x / y) : whole;
}

template <class T>
void measure_all(int samples) {
  using W = Wider<T>;
#define MEASURE(name, arguments, reference)                                                 \
  {                                                                                         \
    const auto ours = [](auto x, [[maybe_unused]] auto y) { return simd::name arguments; }; \
    measure<T>(#name, samples, ours, ours,                                                  \
               [](W x, [[maybe_unused]] W y) -> W { return reference; });                   \
  }
#define UNARY(name) MEASURE(name, (x), std::name(x))
  // clang-format off
  UNARY(abs) UNARY(sqrt) UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(erf)
  UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
  UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(floor) UNARY(ceil)
  MEASURE(round, (x), std::nearbyint(x))
  MEASURE(sign, (x), (x > 0) - (x < 0))
  MEASURE(rsqrt, (x), 1 / std::sqrt(x))
  MEASURE(sigmoid, (x), 1 / (1 + std::exp(-x)))
  MEASURE(atan2, (x, y), std::atan2(x, y))
  MEASURE(pow, (x, y), std::pow(x, y))
  MEASURE(minimum, (x, y), x < y || x != x ? x : y)
  MEASURE(maximum, (x, y), x > y || x != x ? x : y)
  MEASURE(floor_mod, (x, y), floored_remainder(x, y))
  MEASURE(floor_div, (x, y), floored_quotient(x, y))
  // clang-format on
}

}  // namespace

int main(int /*count*/, char** arguments) {
  const int samples = static_cast<int>(strtol(arguments[1], nullptr, 10));
  measure_all<float>(samples);
  measure_all<double>(samples);
}

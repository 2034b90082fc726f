// Checks the vector forms of everything but real functions against plain C++, lane by lane.
// Prints each failed check and exits with 1.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <torch_ops/detail/simd.h>
#include <unistd.h>

#include <initializer_list>

namespace torch_ops::detail::simd::test {

int failures = 0;

void check(bool passed, int line, const char* function) {
  if (!passed && ++failures < 20) printf("line %d of %s\n", line, function);
}
#define CHECK(...) check(__VA_ARGS__, __LINE__, __PRETTY_FUNCTION__)
#define EACH_LANE for (int k = 0; k < L::count; ++k)

uint64_t random_bits() {
  static uint64_t state = 1;
  state = state * 6364136223846793005U + 1442695040888963407U;
  return state ^ state >> 29;
}

// Small in the first rounds, so that whole vectors take the fast paths.
int64_t random_integer(int round) {
  constexpr int64_t edges[] = {INT64_MIN, INT64_MAX, INT32_MIN, INT32_MAX, 1LL << 50, -(1LL << 50)};
  const int64_t small = static_cast<int64_t>(random_bits() % 15) - 7;
  if (round < 100 || random_bits() % 3 == 0) return small;
  if (round < 200) return static_cast<int64_t>(random_bits()) >> (round % 2 == 0 ? 14 : 33);
  return random_bits() % 2 == 0 ? edges[random_bits() % 6] + small / 4
                                : static_cast<int64_t>(random_bits()) >> random_bits() % 64;
}

using Big = __int128;
Big floored_mod(Big a, Big b) { return b == 0 ? 0 : (a % b + b) % b; }
Big mirrored(Big index, Big size) {
  const Big phase = floored_mod(index, 2 * (size - 1));
  return size <= 1 ? 0 : phase < size ? phase : 2 * (size - 1) - phase;
}
int64_t repeated_product(int64_t base, int64_t exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 == 0 ? 1 : base) : 0;
  return exponent == 0 ? 1
                       : repeated_product(base * base, exponent / 2) * (exponent % 2 ? base : 1);
}

template <class L>
void integers(int round) {
  using T = typename L::Real;
  int64_t a[L::count], b[L::count];
  EACH_LANE {
    a[k] = random_integer(round);
    b[k] = round < 50 ? 8 : random_integer(round);
  }
  const auto x = load<Ints<L>>(a), y = load<Ints<L>>(b);
#define SAME(vector, scalar, expected)                                     \
  {                                                                        \
    const auto result = vector;                                            \
    EACH_LANE {                                                            \
      const int64_t i = a[k];                                              \
      [[maybe_unused]] const int64_t j = b[k];                             \
      const auto value = static_cast<decltype(lane(result, 0))>(expected); \
      CHECK(lane(result, k) == value && (scalar) == value);                \
    }                                                                      \
  }
#define BINARY(name, expected) SAME(name(x, y), name(i, j), expected)
  SAME((x * y + (x ^ ~y) - (-x & y)) | y, (fma(i, j, i ^ ~j) - (-i & j)) | j,
       (Big{i} * j + (i ^ ~j) - (-i & j)) | j)
  SAME((x < y) ^ (x == y), i <= j, i <= j)
  SAME((x <= y) & (x != y), i < j, i < j)
  SAME(select(x < y, x, -y), select(i < j, i, -j), i < j ? i : -j)
  SAME(abs(x) + sign(y), abs(i) + sign(j), (i < 0 ? -Big{i} : i) + (j > 0) - (j < 0))
  BINARY(minimum, i < j ? i : j)
  BINARY(maximum, i < j ? j : i)
  BINARY(floor_mod, floored_mod(i, j))
  BINARY(floor_div, j == 0 ? 0 : (i - floored_mod(i, j)) / j)
  BINARY(pow, repeated_product(i, j))
  BINARY(in_range, 0 <= i && i < j)
  BINARY(wrap_index, j <= 0 ? 0 : floored_mod(i, j))
  BINARY(reflect_index, mirrored(i, j))
  BINARY(clamp_index, j <= 0 || i < 0 ? 0 : i < j ? i : j - 1)
  SAME(wrap_index(x, 5), wrap_index(i, 5), floored_mod(i, 5))
  SAME(floor_div(x, splat<L>(4)), floor_div(i, 4), (i - floored_mod(i, 4)) / 4)
  SAME(to_real<T>(x), to_real<T>(i), i)
  SAME(to_int(x < y) + to_int(to_real<T>(x < y)), 2 * to_int(i < j), i < j ? 2 : 0)

  const auto ratio = to_real<T>(x) * splat<L>(T{1.7}) / to_real<T>(y);
  const auto whole = to_int(ratio);
  const auto below = lanes_below<L>(a[0], b[0]), within = lanes_within<L>(a[0], b[0]);
  int64_t sum = 0, least = INT64_MAX, most = INT64_MIN;
  int first = -1, count = 0;
  EACH_LANE {
    const T r = lane(ratio, k);
    const int64_t expected = __builtin_fabs(r) < 0x1p63 ? static_cast<int64_t>(r) : INT64_MIN;
    CHECK(lane(whole, k) == expected && to_int(r) == expected);
    CHECK(lane(below, k) == (Big{a[0]} + k < b[0]));
    CHECK(lane(within, k) == (Big{a[0]} + k >= 0 && Big{a[0]} + k < b[0]));
    CHECK(lane(ramp<L>(a[0], b[0]), k) == a[0] + k * b[0]);
    sum += a[k], least = a[k] < least ? a[k] : least, most = a[k] > most ? a[k] : most;
    if (a[k] < b[k] && count++ == 0) first = k;
  }
  CHECK(reduce_add(x) == sum && reduce_min(x) == least && reduce_max(x) == most);
  CHECK(any(x < y) == (count > 0) && all(x < y) == (count == L::count));
  CHECK(count == 0 || first_lane(x < y) == first);
}

template <class L>
void reductions() {
  using T = typename L::Real;
  const auto counting = to_real<T>(ramp<L>(1, 1));
  CHECK(reduce_add(counting) == L::count * (L::count + 1) / 2.0);
  CHECK(reduce_min(counting) == 1 && reduce_max(counting) == L::count);
  Wide<Floats<L>> total{};
  Wide<T> scalar{};
  for (T term : {T{1e10}, T{1}, T{-1e10}}) {
    total.add(splat<L>(term));
    scalar.add(term);
  }
  total.add(counting);
  CHECK(scalar.plus(2) == 3);
  EACH_LANE {
    CHECK(lane(total.plus(counting), k) == 2 * k + 3);
    const auto holed = select(ramp<L>(0, 1) == splat<L>(k), splat<L>(__builtin_nan("")), counting);
    CHECK(isnan(reduce_min(holed)) && isnan(reduce_max(holed)));
  }
}

// One page between two that fault.
char* fenced_page() {
  static char* const page = [] {
    const size_t size = getpagesize();
    char* p = static_cast<char*>(mmap(nullptr, 3 * size, 0, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(p + size, size, PROT_READ | PROT_WRITE);
    return p + size;
  }();
  return page;
}

// Slides a window of lanes over each end of the page.
template <class V, class S, int Step>
void memory() {
  using L = typename V::Shape;
  using E = typename V::Element;
  S* const page = reinterpret_cast<S*>(fenced_page());
  const int64_t size = getpagesize() / sizeof(S);
  const auto value = [](int64_t i) { return std::is_same_v<S, bool> ? i % 3 % 2 : i % 101; };
  const int64_t reach = 3 * L::count + 1;
  for (int64_t shift = -2 * reach; shift < 2 * reach; ++shift) {
    const int64_t base = shift < 0 ? shift + reach : size + shift - reach;
    for (int64_t i = 0; i < size; ++i) store(page + i, value(i));
    const auto at = ramp<L>(base, Step);
    const auto mask = in_range(at, size);
    const V v = Step == 1 ? load<V>(page + base, mask) : load_strided<V>(page + base, Step, mask);
    CHECK(all(v == gather<V>(page, at, mask)));
    EACH_LANE CHECK(lane(v, k) == static_cast<E>(lane(mask, k) ? value(base + k * Step) : 0));
    for (const bool scattered : {false, true}) {
      memset(fenced_page(), 0, getpagesize());
      if (scattered) {
        scatter(page, at, v, mask);
      } else if (Step == 1) {
        store(page + base, v, mask);
      } else {
        store_strided(page + base, Step, v, mask);
      }
      double total = 0;
      for (int64_t i = 0; i < size; ++i) total += load<double>(page + i);
      EACH_LANE {
        total -= lane(v, k);
        CHECK(!lane(mask, k) || load<E>(page + base + k * Step) == lane(v, k));
      }
      CHECK(total == 0);
    }
  }
}

template <class L>
void repeated_offsets_all_add() {
  using T = typename L::Real;
  T totals[2] = {};
  scatter_add(totals, ramp<L>(0, 1) & splat<L>(1), splat<L>(T{1}), lanes_below<L>(1, L::count));
  CHECK(totals[0] == L::count / 2.0 && totals[1] == L::count / 2.0 - 1);
}

// Every value of S survives a round trip, and the points around each tie round to the right side.
template <class L, class S>
void rounding(int mantissa_bits, int bias) {
  using T = typename L::Real;
  const auto exact = [&](int bits) {
    const int exponent = bits >> mantissa_bits, unit = 1 << mantissa_bits;
    return __builtin_ldexp(bits % unit + (exponent > 0 ? unit : 0),
                           (exponent > 0 ? exponent : 1) - bias - mantissa_bits);
  };
  const auto encoded = [](T x) {
    S lanes[L::count], one;
    store(lanes, splat<L>(x));
    store(&one, x);
    CHECK(one.bits == lanes[L::count - 1].bits);
    return one.bits;
  };
  const int infinity = (2 * bias + 1) << mantissa_bits;
  for (int bits = 0; bits < infinity; ++bits) {
    S lanes[L::count];
    EACH_LANE lanes[k].bits = bits | k % 2 << 15;
    const auto v = load<Floats<L>>(lanes);
    CHECK(lane(v, 0) == exact(bits) && lane(v, 1) == -exact(bits) && load<T>(lanes) == exact(bits));
    const T tie = (exact(bits) + exact(bits + 1)) / 2;
    const T nudge = sizeof(T) == 4 ? maximum(tie * T{0x1p-23}, T{0x1p-149}) : tie * 0x1p-52;
    CHECK(encoded(exact(bits)) == bits && encoded(-tie) == (bits + bits % 2 + 0x8000));
    CHECK(encoded(tie - nudge) == bits && encoded(tie + nudge) == bits + 1);
  }
  const S nan{encoded(__builtin_nan(""))}, huge{encoded(__builtin_inf())};
  CHECK(isnan(load<T>(&nan)) && huge.bits == infinity && load<T>(&huge) == __builtin_inf());
}

template <class L>
void arithmetic() {
  for (int round = 0; round < 2000; ++round) integers<L>(round);
  reductions<L>();
  repeated_offsets_all_add<L>();
}

template <class V, class... S>
void storage_types() {
  (memory<V, S, 1>(), ...);
}

template <class T, int Registers>
void run() {
  using L = Lanes<T, Registers>;
  arithmetic<L>();
  storage_types<Floats<L>, float, double, Half, BFloat16, int64_t, uint8_t>();
  storage_types<Ints<L>, int64_t, int32_t, int16_t, int8_t, bool, Half>();
  storage_types<Mask<L>, bool, float>();
  memory<Floats<L>, T, -1>();
  memory<Floats<L>, T, 2>();
  memory<Floats<L>, Half, 3>();
  rounding<L, Half>(10, 15);
  rounding<L, BFloat16>(7, 127);
}

}  // namespace torch_ops::detail::simd::test

int main() {
  using namespace torch_ops::detail::simd::test;
  run<float, 1>();
  run<double, 2>();
  arithmetic<torch_ops::detail::simd::Lanes<float, 4>>();
  return failures == 0 ? 0 : 1;
}

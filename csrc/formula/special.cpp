#include "formula/special.h"

#include <cmath>
#include <initializer_list>

#include "ir/build.h"

namespace torch_ops {
namespace {

constexpr double kTwoOverRootPi = 1.1283791670955126;

Value operator+(Value a, double b) { return a + a.graph().real(b); }
Value operator-(Value a, double b) { return a - a.graph().real(b); }
Value operator-(double a, Value b) { return b.graph().real(a) - b; }
Value operator*(double a, Value b) { return b.graph().real(a) * b; }
Value operator/(double a, Value b) { return b.graph().real(a) / b; }
Value operator<(Value a, double b) { return less(a, a.graph().real(b)); }
Value operator>(Value a, double b) { return less(a.graph().real(b), a); }
Value is(Value a, double b) { return equal(a, a.graph().real(b)); }
Value call(Prim prim, Value x) { return apply(prim, {x}); }
Value at_most(Value x, double bound) { return select(x > bound, x.graph().real(bound), x); }
Value magnitude(Value x) { return select(x < 0, -x, x); }  // with slope 1 at 0

// The coefficients start at the highest power.
Value polynomial(Value x, std::initializer_list<double> coefficients) {
  Value sum;
  for (const double c : coefficients) sum = sum ? sum * x + c : x.graph().real(c);
  return sum;
}

// For x >= 0. The polynomial interpolates (1 + 2 x) erfcx(x) at 24 Chebyshev points of q.
Value scaled_tail(Value x) {
  const Value q = 1 - 8 / (x + 4);
  return polynomial(q, {9.655408225482863e-10,   1.5712153638319064e-09, -1.2544825403855518e-08,
                        -1.6357383982124768e-08, 1.0683442926744586e-07, 7.111912428010423e-08,
                        -8.218020654813044e-07,  2.980596055322769e-07,  5.707239573693257e-06,
                        -1.1225140354449658e-05, -2.439811794207995e-05, 0.0001506231178516207,
                        -0.00019925700412184815, -0.0007577737141838885, 0.005031970032548695,
                        -0.01619773397992426,    0.0371675155318432,     -0.06633036582050367,
                        0.09373283499865172,     -0.10103906603585294,   0.0680970542546862,
                        0.015379652102610162,    -0.1396211168405625,    1.2329951186255526}) /
         (2 * x + 1);
}

// exp(sign * x * x) for x >= 0. The square of `high` is exact, so no rounding is magnified.
Value exp_of_square(Value x, double sign) {
  x = at_most(x, 30);
  const Value high = 0x1p-6 * call(Prim::Floor, 64 * x);
  return call(Prim::Exp, sign * (high * high)) * call(Prim::Exp, sign * ((x - high) * (x + high)));
}

// For x > 0.
Value positive_lgamma(Value x) {
  const Value whole = call(Prim::Round, x);
  const Value r = x - whole;
  // It interpolates lgamma(2 + r) / r at 18 Chebyshev points of [-0.5, 0.5].
  const Value near_two =
      r * polynomial(r, {2.7475390051909663e-07, -5.811277768921246e-07, 9.242852225162277e-07,
                         -1.9743106888421067e-06, 4.3828545383846665e-06, -9.45628851510172e-06,
                         2.050601970174762e-05, -4.4923727564247656e-05, 9.945761692157133e-05,
                         -0.00022315497746292723, 0.0005096695196526673, -0.0011927539009983087,
                         0.002890510330865901, -0.007385551028935545, 0.02058080842778338,
                         -0.06735230105319563, 0.3224670334241132, 0.42278433509846713});
  Value factors = select(whole < 1, r * (r + 1), select(whole < 2, x, x.graph().real(1)));
  for (int k = 2; k < 8; ++k) factors = select(whole > k, factors * (r + k), factors);
  const Value is_large = whole > 8;
  const Value logarithm = call(Prim::Log, select(is_large, x, factors));
  const Value inverse = 1 / x;
  const Value stirling =
      (x - 0.5) * (logarithm - 1) + 0.4189385332046727 +
      inverse *
          polynomial(inverse * inverse, {-3617.0 / 122400, 1.0 / 156, -691.0 / 360360, 1.0 / 1188,
                                         -1.0 / 1680, 1.0 / 1260, -1.0 / 360, 1.0 / 12});
  return select(is_large, stirling, near_two + select(whole < 2, -logarithm, logarithm));
}

// Ten steps up, and then the asymptotic series.
Value positive_digamma(Value x) {
  const Value inverse = 1 / (x + 10);
  const Value square = inverse * inverse;
  Value sum = call(Prim::Log, x + 10) - 0.5 * inverse -
              square * polynomial(square, {1.0 / 12, -691.0 / 32760, 1.0 / 132, -1.0 / 240,
                                           1.0 / 252, -1.0 / 120, 1.0 / 12});
  for (int k = 9; k > 0; --k) sum = sum - 1 / (x + k);
  return sum - 1 / x;
}

}  // namespace

Value erfc(Value x) {
  const Value size = magnitude(x);
  const Value tail = scaled_tail(size) * exp_of_square(size, -1);
  const Value y = select(size < 0.5, 1 - call(Prim::Erf, x), select(x < 0, 2 - tail, tail));
  return apply(Prim::Sloped, {y, x, -kTwoOverRootPi * call(Prim::Exp, -(x * x))});
}

Value erfcx(Value x) {
  const Value size = magnitude(x);
  const Value tail = scaled_tail(size);
  return select(x < 0, 2 * exp_of_square(size, 1) - tail, tail);
}

// Winitzki's estimate has three digits, and each of Halley's steps triples them.
Value erfinv(Value x) {
  constexpr double kFit = 0.147;
  const Value size = call(Prim::Abs, x);
  const Value logarithm = call(Prim::Log, (1 - size) * (size + 1));
  const Value middle = 0.5 * logarithm + 2 / (M_PI * kFit);
  const Value estimate =
      call(Prim::Sqrt, call(Prim::Sqrt, middle * middle - (1 / kFit) * logarithm) - middle);
  const Value is_small = size < 0.5;
  Value y =
      select(is_small, (1 / kTwoOverRootPi) * size * ((M_PI / 12) * size * size + 1), estimate);
  for (int step = 0; step < 3; ++step) {
    const Value growth = call(Prim::Exp, y * y);
    const Value newton =
        (1 / kTwoOverRootPi) * select(is_small, (call(Prim::Erf, y) - size) * growth,
                                      (1 - size) * growth - scaled_tail(y));
    y = y - newton / (y * newton + 1);
  }
  y = select(is(size, 1), x.graph().real(INFINITY), y);
  return apply(Prim::InverseErf, {select(x < 0, -y, select(is(x, 0), x, y)), x});
}

Value lgamma(Value x) {
  const Value size = call(Prim::Abs, x);
  const Value positive = positive_lgamma(size);
  const Value sine = call(Prim::Sin, M_PI * (x - call(Prim::Round, x)));
  const Value mirrored =
      call(Prim::Log, M_PI / call(Prim::Abs, sine)) - call(Prim::Log, size) - positive;
  const Value y = select(is(size, INFINITY), size, select(x < 0, mirrored, positive));
  return apply(Prim::Sloped, {y, x, digamma(x)});
}

Value digamma(Value x) {
  const Value is_negative = x < 0;
  const Value positive = positive_digamma(select(is_negative, 1 - x, x));
  const Value rest = x - call(Prim::Round, x);
  const Value mirrored =
      select(is(rest, 0), x.graph().real(NAN), positive - M_PI / call(Prim::Tan, M_PI * rest));
  return select(is_negative, mirrored, positive);
}

}  // namespace torch_ops

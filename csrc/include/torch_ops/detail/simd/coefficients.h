// Written by tools/fit_coefficients.py. Polynomials start at the constant term.
#pragma once

namespace torch_ops::detail::simd::native {

template <class T>
struct Coefficients;

template <>
struct Coefficients<float> {
  // A sum whose leading parts have exact products with small integers.
  static constexpr float kLn2[] = {0x1.62e4p-1f, 0x1.7f7d1cp-20f};
  // A sum whose leading parts have exact products with small integers.
  static constexpr float kPi[] = {0x1.922p+1f, -0x1.2afp-17f, 0x1.0b48p-33f, -0x1.ee59dap-49f};
  // A sum for fused multiply-adds.
  static constexpr float kPiFused[] = {0x1.921fb6p+1f, -0x1.777a5cp-24f, -0x1.ee59dap-49f};
  // exp(x) = P(x) on the reduced range, to 2^-23.4.
  static constexpr float kExp[] = {0x1p+0f,        0x1.fffff6p-1f, 0x1.fffdc4p-2f,
                                   0x1.555a7cp-3f, 0x1.573acep-5f, 0x1.0fa25ep-7f};
  // expm1(x) = x + x^2 P(x) on the reduced range, to 2^-26.1.
  static constexpr float kExpm1[] = {0x1.fffffep-2f, 0x1.5554bp-3f, 0x1.555718p-5f, 0x1.12279ep-7f,
                                     0x1.6b7122p-10f};
  // erfc(x) = exp(-x - x P(x)) on the reduced range, to 2^-27.6.
  static constexpr float kErf[] = {0x1.06eba8p-3f,   0x1.45f2fep-1f,  0x1.a4f96ep-4f,
                                   -0x1.39c1e2p-6f,  -0x1.5a383p-13f, 0x1.b621f6p-10f,
                                   -0x1.4cf23ep-11f, 0x1.efe096p-14f, -0x1.38ae4ep-17f};
  // f(x) = x + x^3 P(x^2) on the reduced range, to 2^-27.1.
  static constexpr float kSin[] = {-0x1.55554cp-3f, 0x1.110ed4p-7f, -0x1.9f6f2p-13f,
                                   0x1.5da7f2p-19f};
  // f(x) = x + x^3 P(x^2) on the reduced range, to 2^-29.2.
  static constexpr float kTan[] = {0x1.555562p-2f, 0x1.110d08p-3f,  0x1.baf5d4p-5f, 0x1.5b92ccp-6f,
                                   0x1.691ce6p-7f, -0x1.40b48p-13f, 0x1.26e0a6p-8f};
  // f(x) = x + x^3 P(x^2) on the reduced range, to 2^-27.6.
  static constexpr float kAsin[] = {0x1.5555c8p-3f, 0x1.330206p-4f, 0x1.747b72p-5f, 0x1.8c415ap-6f,
                                    0x1.5959aap-5f};
  // f(x) = x + x^3 P(x^2) on the reduced range, to 2^-25.8.
  static constexpr float kAtan[] = {-0x1.5554dcp-2f, 0x1.9978ecp-3f,  -0x1.230a98p-3f,
                                    0x1.b4defep-4f,  -0x1.3551f4p-4f, 0x1.61f27p-5f,
                                    -0x1.0c1de8p-6f, 0x1.7eb5b4p-9f};
  // log1p(x) = x + x^2 P(x) on the reduced range, to 2^-25.0.
  static constexpr float kLog1p[] = {-0x1.fffffap-2f, 0x1.5556f4p-2f,  -0x1.0004b2p-2f,
                                     0x1.98d2a2p-3f,  -0x1.535964p-3f, 0x1.31833ap-3f,
                                     -0x1.251d0cp-3f, 0x1.660a6p-4f};
};

template <>
struct Coefficients<double> {
  // A sum whose leading parts have exact products with small integers.
  static constexpr double kLn2[] = {0x1.62e42ffp-1, -0x1.718432a1b0e26p-35};
  // A sum whose leading parts have exact products with small integers.
  static constexpr double kPi[] = {0x1.921fb544p+1, 0x1.0b4611a6p-33, 0x1.3198a2ep-68,
                                   0x1.b839a252049c1p-103};
  // A sum for fused multiply-adds.
  static constexpr double kPiFused[] = {0x1.921fb54442d18p+1, 0x1.1a62633145c07p-53,
                                        -0x1.f1976b7ed8fbcp-109};
  // exp(x) = P(x) on the reduced range, to 2^-57.8.
  static constexpr double kExp[] = {0x1p+0,
                                    0x1p+0,
                                    0x1.000000000000bp-1,
                                    0x1.5555555555515p-3,
                                    0x1.555555555028dp-5,
                                    0x1.11111111213ep-7,
                                    0x1.6c16c1853272fp-10,
                                    0x1.a01a014c65f1cp-13,
                                    0x1.a01997b0d6a3bp-16,
                                    0x1.71dedb214e5b9p-19,
                                    0x1.28af59313b0c3p-22,
                                    0x1.adf29aa16b6fap-26};
  // expm1(x) = x + x^2 P(x) on the reduced range, to 2^-61.5.
  static constexpr double kExpm1[] = {0x1p-1,
                                      0x1.5555555555559p-3,
                                      0x1.555555555554dp-5,
                                      0x1.111111110f654p-7,
                                      0x1.6c16c16c1ab06p-10,
                                      0x1.a01a01b003fe8p-13,
                                      0x1.a01a018e0ab5ap-16,
                                      0x1.71ddf80de5fe4p-19,
                                      0x1.27e51345f0ecp-22,
                                      0x1.af5f2f47d0b99p-26,
                                      0x1.1f1a2023d83cdp-29};
  // erfc(x) = exp(-x - x P(x)) on the reduced range, to 2^-52.3.
  static constexpr double kErf[] = {
      0x1.06eba8214db61p-3,   0x1.45f306dc9cb12p-1,   0x1.a4f4e2a1691fp-4,
      -0x1.39668579651e2p-6,  -0x1.b6b72d2eb7986p-13, 0x1.bca711146c8cfp-10,
      -0x1.356b08b7562cep-11, 0x1.b4a2d40c47f2p-16,   0x1.0cf233ca95942p-14,
      -0x1.e6ea131d3fb52p-16, 0x1.40024cce426a9p-19,  0x1.0c76ccd7770a4p-18,
      -0x1.768bd009a03efp-19, 0x1.243c3eb80154cp-20,  -0x1.3c58ef7ff7b08p-22,
      0x1.e94ce1eba4bf5p-25,  -0x1.01ce706b0ffdcp-27, 0x1.2e7caa5a89733p-31,
      0x1.51f1cd07d2bebp-38,  -0x1.8948c65d2f4e1p-38, 0x1.275f5bcfd792ep-41,
      -0x1.3e0acf3bab9b7p-46};
  // f(x) = x + x^3 P(x^2) on the reduced range, to 2^-61.6.
  static constexpr double kSin[] = {
      -0x1.5555555555555p-3, 0x1.11111111110c9p-7,  -0x1.a01a01a014eb5p-13, 0x1.71de3a52aaa7ep-19,
      -0x1.ae6454d95305p-26, 0x1.6123ce4c50fefp-33, -0x1.ae43daf1d7766p-41, 0x1.883be5559b9fbp-49};
  // f(x) = x + x^3 P(x^2) on the reduced range, to 2^-60.0.
  static constexpr double kTan[] = {
      0x1.555555555555dp-2,  0x1.11111111106ep-3,    0x1.ba1ba1bab2112p-5,  0x1.664f485fcbc1dp-6,
      0x1.226e3a2f13103p-7,  0x1.d6d2f4b9e1946p-9,   0x1.7db0d996e439bp-10, 0x1.34c30fa9a3f7ep-11,
      0x1.fecc88ca3fc9p-13,  0x1.6069d1808e7ccp-14,  0x1.16728c7833d86p-14, -0x1.9c7d0c9dcaf91p-16,
      0x1.90b32ab4f4774p-15, -0x1.90118332964b2p-16, 0x1.459eb5ab8e413p-17};
  // f(x) = x + x^3 P(x^2) on the reduced range, to 2^-55.9.
  static constexpr double kAsin[] = {
      0x1.555555555539p-3,  0x1.333333336e7fp-4,  0x1.6db6db427c356p-5,  0x1.f1c72c384004ap-6,
      0x1.6e89f4535a139p-6, 0x1.1c6be074843c9p-6, 0x1.c6fdd9feb3979p-7,  0x1.8ec25a5894288p-7,
      0x1.abd4e2ac732a3p-8, 0x1.3ff0e13037483p-6, -0x1.09cd3d1bc6dd6p-6, 0x1.056b684259cf1p-5};
  // f(x) = x + x^3 P(x^2) on the reduced range, to 2^-57.6.
  static constexpr double kAtan[] = {
      -0x1.5555555555525p-2, 0x1.99999999954cp-3,   -0x1.249249237c8c9p-3,  0x1.c71c717f42d2dp-4,
      -0x1.745d11a5ddcafp-4, 0x1.3b13663f7eef2p-4,  -0x1.110e4e7dc0ac2p-4,  0x1.e1bb88ec05fabp-5,
      -0x1.ae5df71bdcc98p-5, 0x1.82d9491c70a9dp-5,  -0x1.59a018ecc4d8cp-5,  0x1.2c26baa7e8c29p-5,
      -0x1.e9e2afd1dbbdep-6, 0x1.6820f62a6df23p-6,  -0x1.c75cd2205dfffp-7,  0x1.d772bb863b766p-8,
      -0x1.79f2b3e5f290cp-9, 0x1.b398a3b810e08p-11, -0x1.3ee2cdf047006p-13, 0x1.bb6a0e676114cp-17};
  // f(x) = x + x^3 P(x^2) on the reduced range, to 2^-59.5.
  static constexpr double kAtanh[] = {
      0x1.5555555555592p-2, 0x1.999999997ff5ap-3, 0x1.24924941dc38ap-3, 0x1.c71c521906625p-4,
      0x1.74663bea5fe67p-4, 0x1.39a2032477822p-4, 0x1.2f02b3881e626p-4};
  // atanh(x) = x + x^3 / 3 + x^5 P(x^2) on the reduced range, to 2^-73.5.
  static constexpr double kAtanhTail[] = {
      0x1.9999999999996p-3, 0x1.2492492492f48p-3, 0x1.c71c71c598176p-4, 0x1.745d182883029p-4,
      0x1.3b136503c0d9ep-4, 0x1.112066657b355p-4, 0x1.de3ece6e9d3adp-5, 0x1.eabab07ecea9ep-5};
  // f(x) = x + x^3 P(x^2) on the reduced range, to 2^-37.6.
  static constexpr double kAtanhShort[] = {0x1.555554fdd2c0fp-2, 0x1.999a7a345d718p-3,
                                           0x1.2438eb1681969p-3, 0x1.e2f3bfe1de999p-4};
  // exp(x) = P(x) on the reduced range, to 2^-34.3.
  static constexpr double kExpShort[] = {0x1p+0,
                                         0x1.00000000e6324p+0,
                                         0x1.000000426f919p-1,
                                         0x1.5555534f809fp-3,
                                         0x1.55548166e0f18p-5,
                                         0x1.11130bfac7edp-7,
                                         0x1.6d95a369d618cp-10,
                                         0x1.9e8e415c2f8c1p-13};
};

}  // namespace torch_ops::detail::simd::native

import math

import pytest
import torch

import torch_ops as to

CODE = """
template <class T>
void limits(torch_ops::View<const T, 0>, torch_ops::View<double, 1> y) {
  using L = std::numeric_limits<T>;
  static_assert(L::is_specialized && L::is_signed && L::has_infinity && !L::is_integer);
  constexpr T values[] = {L::lowest(),     L::max(),         L::min(),      L::epsilon(),
                          L::denorm_min(), L::round_error(), L::infinity(), L::quiet_NaN(),
                          L::signaling_NaN()};
  int k = 0;
  for (T value : values) y(k++) = value;
  for (int value : {L::digits, L::digits10, L::max_digits10, L::min_exponent, L::max_exponent,
                    L::min_exponent10, L::max_exponent10}) y(k++) = value;
}
"""


@to.Library("numeric_limits", code=CODE).kernel(
    "[] -> float64[16]", dtypes=[torch.float16, torch.bfloat16]
)
def limits(x): ...


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_narrow_floats_have_numeric_limits(dtype):
    info = torch.finfo(dtype)
    digits = 1 - math.log2(info.eps)
    expected = [
        *(info.min, info.max, info.tiny, info.eps, info.tiny * info.eps, 0.5),
        *(math.inf, math.nan, math.nan),
        *(digits, math.floor((digits - 1) * math.log10(2)), math.ceil(digits * math.log10(2) + 1)),
        *(math.frexp(info.tiny)[1], math.frexp(info.max)[1]),
        *(math.ceil(math.log10(info.tiny)), math.floor(math.log10(info.max))),
    ]
    found = limits(torch.ones((), dtype=dtype)).tolist()
    assert found == pytest.approx(expected, rel=0, abs=0, nan_ok=True)

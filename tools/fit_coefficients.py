"""Fit the polynomials of the vector math and print detail/simd/coefficients.h.

python tools/fit_coefficients.py | clang-format --assume-filename=coefficients.h
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import mpmath as mp

mp.mp.dps = 120
Real = Any  # mpmath has no type annotations
POINTS = 240


@dataclass(frozen=True)
class Fit:
    """`weight` turns an error in `target` into a relative error in the function that uses it."""

    name: str
    meaning: str
    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    interval: tuple[float, float]
    terms: int
    leading: tuple[int, ...] = ()  # coefficients that must be exact


def rounded(value: Real, bits: int) -> Real:
    with mp.workprec(bits):
        return +value


def solve(fit: Fit, bits: int) -> tuple[list[Real], Real]:
    """Lawson's iteration; then each coefficient is rounded in turn and the rest make up for it."""
    low, high = map(mp.mpf, fit.interval)
    xs = [low + (high - low) * mp.sin(mp.pi * (k + 0.5) / POINTS / 2) ** 2 for k in range(POINTS)]
    weights = [abs(fit.weight(x)) for x in xs]
    targets = [fit.target(x) * w for x, w in zip(xs, weights, strict=True)]
    rows = [[w * x**k for k in range(fit.terms)] for x, w in zip(xs, weights, strict=True)]

    def errors(coefficients: list[Real]) -> list[Real]:
        known = len(coefficients)
        return [
            t - mp.fdot(row[:known], coefficients) for t, row in zip(targets, rows, strict=True)
        ]

    def complete(fixed: list[Real], emphasis: list[Real]) -> list[Real]:
        columns = list(zip(*rows, strict=True))[len(fixed) :]
        scaled = [[e * c for e, c in zip(emphasis, column, strict=True)] for column in columns]
        gram = mp.matrix([[mp.fdot(a, b) for b in columns] for a in scaled])
        rest = errors(fixed)
        return fixed + list(mp.lu_solve(gram, mp.matrix([mp.fdot(a, rest) for a in scaled])))

    fixed = [mp.mpf(c) for c in fit.leading]
    emphasis = [mp.mpf(1)] * POINTS
    for _ in range(12):
        sizes = [abs(e) for e in errors(complete(fixed, emphasis))]
        worst = max(sizes)
        emphasis = [e * (s / worst + 0.01) for e, s in zip(emphasis, sizes, strict=True)]
    while len(fixed) < fit.terms:
        fixed.append(rounded(complete(fixed, emphasis)[len(fixed)], bits))
    return fixed, max(abs(e) for e in errors(fixed))


def odd(title: str, name: str, function: Callable[[Real], Real], reach: float, terms: int) -> Fit:
    return Fit(
        name,
        f"{title}(x) = x + x^3 P(x^2)",
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        (0, reach**2),
        terms,
    )


def fits(single: bool) -> Iterator[Fit]:
    def pick(for_float: int, for_double: int) -> int:
        return for_float if single else for_double

    half_ln2 = (-0.3467, 0.3467)
    atanh_reach = 0.17158  # of (m - 1) / (m + 1), for m within a factor of sqrt(2) of 1
    yield Fit("kExp", "exp(x) = P(x)", mp.exp, lambda x: mp.exp(-x), half_ln2, pick(6, 12), (1,))
    yield Fit(
        "kExpm1",
        "expm1(x) = x + x^2 P(x)",
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / mp.expm1(x),
        half_ln2,
        pick(5, 11),
    )
    yield Fit(
        "kErf",
        "erfc(x) = exp(-x - x P(x))",
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
        (0, pick(4, 6)),
        pick(9, 22),
    )
    yield odd("sin", "kSin", mp.sin, 1.58 if single else 1.571, pick(4, 8))
    yield odd("tan", "kTan", mp.tan, 0.795 if single else 0.7855, pick(7, 15))
    yield odd("asin", "kAsin", mp.asin, 0.5, pick(5, 12))
    yield odd("atan", "kAtan", mp.atan, 1, pick(8, 20))
    if single:
        yield Fit(
            "kLog1p",
            "log1p(x) = x + x^2 P(x)",
            lambda x: (mp.log1p(x) - x) / x**2,
            lambda x: x**2 / mp.log1p(x),
            (-0.293, 0.4143),
            8,
        )
        return
    yield odd("atanh", "kAtanh", mp.atanh, atanh_reach, 7)
    yield Fit(
        "kAtanhTail",
        "atanh(x) = x + x^3 / 3 + x^5 P(x^2)",
        lambda z: (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1 - z / 3) / z**2,
        lambda z: z**2,
        (0, atanh_reach**2),
        8,
    )
    yield odd("atanh", "kAtanhShort", mp.atanh, atanh_reach, 4)
    yield Fit("kExpShort", "exp(x) = P(x)", mp.exp, lambda x: mp.exp(-x), half_ln2, 8, (1,))


def split(value: Real, widths: list[int]) -> list[Real]:
    parts: list[Real] = []
    for width in widths:
        parts.append(rounded(value - sum(parts), width))
    return parts


def print_table(name: str, comment: str, values: list[Real], single: bool) -> None:
    def literal(value: Real) -> str:
        digits, exponent = float(value).hex().split("p")
        return f"{digits.rstrip('0').rstrip('.')}p{exponent}{'f' if single else ''}"

    print(f"// {comment}")
    print(f"static constexpr {'float' if single else 'double'} {name}[] = ", end="")
    print("{" + ", ".join(map(literal, values)) + "};")


def main() -> None:
    print("// Written by tools/fit_coefficients.py. Polynomials start at the constant term.")
    print("#pragma once\n\nnamespace torch_ops::detail::simd::native {\n")
    print("template <class T>\nstruct Coefficients;\n")
    for single, bits, short in ((True, 24, 15), (False, 53, 33)):
        print(f"template <>\nstruct Coefficients<{'float' if single else 'double'}> {{")
        exact = "whose leading parts have exact products with small integers"
        print_table("kLn2", f"A sum {exact}.", split(mp.ln2, [short, bits]), single)
        print_table("kPi", f"A sum {exact}.", split(mp.pi, [short] * 3 + [bits]), single)
        print_table("kPiFused", "A sum for fused multiply-adds.", split(mp.pi, [bits] * 3), single)
        for fit in fits(single):
            values, error = solve(fit, bits)
            comment = f"{fit.meaning} on the reduced range, to 2^{float(mp.log(error, 2)):.1f}."
            print_table(fit.name, comment, values, single)
        print("};\n")
    print("}  // namespace torch_ops::detail::simd::native")


if __name__ == "__main__":
    main()

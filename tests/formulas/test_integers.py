"""Integer and bool arithmetic, as values and as indices."""

import itertools
from math import inf, nan

import pytest
import torch

import torch_ops as to
from tests.common import workload_op

lib = to.Library("integers")
LOWEST = -(2**63)
lengths = pytest.mark.parametrize("length", [1, 67])


@lib.formula("int64[n], int64[n] -> int64[n], int64[n]")
def divide(a, b):
    return lambda i: a[i] // b[i], lambda i: a[i] % b[i]


@lengths
@pytest.mark.parametrize(
    "a, b, quotient, remainder",
    [(-7, 2, -4, 1), (-7, 3, -3, 2), (7, -3, -3, -2), (LOWEST, -1, LOWEST, 0),
     (2**62 + 1, 3, (2**62 + 1) // 3, 2)],
)  # fmt: skip
def test_division_floors(a, b, quotient, remainder, length, device):
    results = divide(torch.full((length,), a), torch.full((length,), b))
    assert [y.tolist() for y in results] == [[quotient] * length, [remainder] * length]


@pytest.mark.parametrize("length, place", [(1, 0), (67, 3), (67, 66)])
def test_division_by_zero_raises(length, place):
    divisor = torch.ones(length, dtype=torch.int64)
    divisor[place] = 0
    with pytest.raises(RuntimeError, match="integers::divide.*by zero"):
        divide(divisor + 5, divisor)
    assert divide(divisor, divisor + 1)[1][place] == 0


@lengths
def test_division_floors_in_an_index(length, device):
    @lib.formula("[9], int64[n] -> [n], [n], [n]")
    def lookup(x, k):
        return lambda i: x[k[i] // 2 + 4], lambda i: x[k[i] % 3], lambda i: x[-k[i] % -3 + 4]

    results = lookup(torch.arange(9.0), torch.full((length,), -7))
    assert [y.tolist() for y in results] == [[0] * length, [2] * length, [2] * length]


@lengths
def test_where_guards_a_division(length, device):
    @lib.formula("int64[n] -> int64[n], int64[n]")
    def share(k, divisor: int):
        (n,) = k.shape
        return (
            lambda i: to.where(k[i] != 0, n // k[i], 0),
            lambda i: to.where(divisor == 0, -1, i % divisor),
        )

    k = torch.arange(length) % 3
    shares, phases = share(k, 0)
    assert shares.tolist() == [length // j if j else 0 for j in k.tolist()]
    assert phases.tolist() == [-1] * length


OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: a - 3 * b,
    lambda a, b: a * b,
    lambda a, b: (a & b) + (a | 5) - (a ^ ~b),
    lambda a, b: a**3 + b**0,
    lambda a, b: a ** (b % 5),
    lambda a, b: abs(a) + (-b).sign(),
    lambda a, b: torch.minimum(a, b) - a.maximum(b) + a.clamp(-2, 3) + b.clamp(max=1),
    lambda a, b: a // 4 + a % 4 + a // -3 + b % 7,
    lambda a, b: torch.where((a < b) ^ (a == 0) | ~(b >= 1) & (a != b), a, 7),
    lambda a, b: (a > 0) + (b > 0) + 2 * (a <= b).long() + a.bool() * b.floor(),
]


def test_arithmetic_wraps_as_in_pytorch(device):
    @lib.formula("int64[...], int64[...] -> " + ", ".join(["int64[...]"] * len(OPERATIONS)))
    def arithmetic(a, b):
        return tuple(operation(a, b) for operation in OPERATIONS)

    numbers = [0, 1, -1, 2, -7, 12, 2**31, -(2**31) - 1, 2**53 + 1, 2**63 - 1, LOWEST]
    a, b = torch.tensor(list(itertools.product(numbers, numbers))).T
    for k, (got, operation) in enumerate(zip(arithmetic(a, b), OPERATIONS)):
        assert torch.equal(got, operation(a, b)), k


def test_pointwise_outputs_take_the_type_of_their_values(device):
    @lib.formula
    def kinds(x):
        return x > 0, x.long(), x.long() / 2, (x > 0) * 1.5, (x > 0).float()

    x = torch.tensor([-1.7, 0, 3.2], requires_grad=True)
    results = kinds(x)
    assert [y.dtype for y in results] == [torch.bool, torch.int64, *[torch.float32] * 3]
    assert [y.requires_grad for y in results[:2]] == [False, False]
    expected = [[0, 0, 1], [-1, 0, 3], [-0.5, 0, 1.5], [0, 0, 1.5], [0, 0, 1]]
    assert [y.tolist() for y in results] == expected


@lengths
def test_an_index_made_from_a_huge_float(length, device):
    rules = {"a": "zeros", "b": "reflect", "c": "replicate", "d": "circular"}

    @lib.formula(
        "[n], [m], [m], [m], [m] -> int64[n], int64[n], [n], [n], [n], [n]", boundary=rules
    )
    def huge(p, a, b, c, d):
        reads = [lambda i, x=x: x[p[i].long() - 1] for x in (a, b, c, d)]
        return lambda i: p[i].long(), lambda i: p[i].long() - 1, *reads

    x, last = torch.arange(1.0, 7.0), 2**63 - 1
    expected = [LOWEST, last, 0, 1 + min(last % 10, 10 - last % 10), 6, 1 + last % 6]
    for number in (nan, inf, -inf, 1e30):
        results = huge(torch.full((length,), number), x, x, x, x)
        assert [y.tolist() for y in results] == [[e] * length for e in expected]


@pytest.mark.parametrize("offset, pixel", [(nan, nan), (inf, nan), (-inf, nan), (1e30, 0)])
def test_resampling_at_a_huge_offset(offset, pixel, device):
    resample = workload_op("resample")
    image = torch.rand(1, 2, 67, requires_grad=True)
    dx = torch.zeros(2, 67)
    dx[1, [5, 66]] = offset
    result = resample(image, torch.zeros(2, 67), dx)
    result.backward(torch.ones_like(result))
    torch.testing.assert_close(result, torch.where(dx == 0, image, pixel), equal_nan=True)
    assert torch.equal(image.grad[0], (dx == 0).float())


UNPACKINGS = [
    lambda b, other: b % 16 - 8,
    lambda b, other: b // 16 % 16,
    lambda b, other: (b & 7) - 3 * (other // 4),
    lambda b, other: (-b) % 2 + b // 3,
    lambda b, other: -b,
    lambda b, other: 1000 * b + other,
    lambda b, other: torch.where(other > 3, b // 2, 5),
]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16])
def test_narrow_integers_unpack_exactly(dtype, device):
    @lib.formula(f"{str(dtype).removeprefix('torch.')}[n], [] -> [{len(UNPACKINGS)}, n]")
    def unpacked(packed, unit):
        def element(row, i):
            cases = [f(packed[i], packed[(7 * i) % packed.shape[0]]).float() for f in UNPACKINGS]
            for k, case in enumerate(cases[:-1]):
                cases[-1] = to.where(row == k, case, cases[-1])
            return cases[-1] * unit

        return element

    every = torch.arange(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    other = every[7 * torch.arange(len(every)) % len(every)]
    expected = torch.stack([f(every, other) for f in UNPACKINGS]).float()
    got = unpacked(every.to(dtype), torch.tensor(1.0))
    assert torch.equal(got, expected) and torch.equal(got.signbit(), expected.signbit())


def test_a_nibble_needs_no_wide_integers():
    @lib.formula("uint8[n], [n] -> [n]")
    def low_nibble(packed, x):
        return lambda i: (packed[i] % 16 - 8) * x[i]

    assert "Ints<L>" not in low_nibble.source()

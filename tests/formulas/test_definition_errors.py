"""Python that cannot be traced, and definitions that are wrong: each says what to do instead."""

import math
import traceback

import numpy as np
import pytest
import torch

import torch_ops as to

lib = to.Library("definition_errors")
WEIGHTS = torch.ones(3)

# The body of one element, and the remedy that its error names.
UNTRACEABLE = [
    (lambda x, i, flag: 1 if x[i] > 0 else 0, "to.where"),
    (lambda x, i, flag: x[i] if flag else 0, "to.where"),
    (lambda x, i, flag: x[i] > 0 and flag, "& | ~"),
    (lambda x, i, flag: not flag, "& | ~"),
    (lambda x, i, flag: 0 < x[i] < 1, "(a < b) & (b < c)"),
    (lambda x, i, flag: x[i] > 0 & x[i] < 1, "(a < b) & (c < d)"),
    (lambda x, i, flag: max(x[i], 0), "to.maximum"),
    (lambda x, i, flag: i in (1, 2), "to.where"),
    (lambda x, i, flag: sum(x[k] for k in range(x.shape[0])), "to.sum"),
    (lambda x, i, flag: [k for k in to.range(0, 3)], "to.sum"),  # noqa: C416
    (lambda x, i, flag: [1.0, 2.0][i], "to.table"),
    (lambda x, i, flag: math.exp(x[i]), "to.exp"),
    (lambda x, i, flag: math.floor(x[i]), "to.exp"),
    (lambda x, i, flag: int(x[i]), ".long()"),
    (lambda x, i, flag: x[i].item(), ".float()"),
    (lambda x, i, flag: sum(v for v in x), "to.sum"),
    (lambda x, i, flag: len(x), "x.shape"),
    (lambda x, i, flag: list(x[i]), "shape string"),
    (lambda x, i, flag: x[i][0], "shape string"),
    (lambda x, i, flag: x[i / 2], ".long()"),
    (lambda x, i, flag: x[1.0], ".long()"),
    (lambda x, i, flag: x[flag], ".long()"),
    (lambda x, i, flag: x[i, i], "1 named axes, got 2"),
    (lambda x, i, flag: x.__setitem__(i, 0), "mutates="),
    (lambda x, i, flag: x[i] * WEIGHTS, "make it a parameter"),
    (lambda x, i, flag: WEIGHTS * x[i], "make it a parameter"),
    (lambda x, i, flag: WEIGHTS[0] + x[i], "make it a parameter"),
    (lambda x, i, flag: WEIGHTS[i], "to.table"),
    (lambda x, i, flag: x[WEIGHTS.long()], "make it a parameter"),
    (lambda x, i, flag: np.ones(3) * x[i], "to.table"),
    (lambda x, i, flag: to.table(WEIGHTS), "tolist()"),
    (lambda x, i, flag: x[i] * 1j > 0, "takes no complex"),
    (lambda x, i, flag: x[i] + None, "`return` missing"),
    (lambda x, i, flag: torch.sort(x), "no operation sort"),
    (lambda x, i, flag: to.exp(x)[i / 2], ".long()"),
    (lambda x, i, flag: to.sum(3, lambda k: x), "index it"),
    (lambda x, i, flag: x[x > 0], "torch.where"),
    (lambda x, i, flag: x[i] + torch.rand(()), "to.rand"),
    (lambda x, i, flag: to.where(x[i], 1, 0), "x != 0"),
    (lambda x, i, flag: -flag, "~"),
    (lambda x, i, flag: i**-1, ".float()"),
    (lambda x, i, flag: to.clamp(x[i]), "min, max or both"),
    (lambda x, i, flag: to.sum(2.5, lambda k: k), "must be an integer"),
    (lambda x, i, flag: to.sum(3, x[i]), "lambda i: ..."),
    (lambda x, i, flag: to.sum((2, 3), lambda k: k), "function of 2 indices"),
    (lambda x, i, flag: to.argmax((2, 3), lambda j, k: k), "one extent"),
    (lambda x, i, flag: to.stage(i, lambda k: k), "large enough"),
    (lambda x, i, flag: to.scatter_add(3, 3, lambda k: x[k]), "(indices, value)"),
    (lambda x, i, flag: to.scatter_add((3, 3), 3, lambda k: (k, 1)), "2 named axes, got 1"),
]


@pytest.mark.parametrize("body, remedy", UNTRACEABLE, ids=[remedy for _, remedy in UNTRACEABLE])
def test_untraceable_python_raises_at_the_users_line(body, remedy):
    def broken(x, flag: bool):
        return lambda i: body(x, i, flag)

    with pytest.raises(TypeError) as caught:
        lib.formula("[n] -> [n]")(broken)
    assert remedy in str(caught.value)
    frames = traceback.extract_tb(caught.tb)
    assert (__file__, body.__code__.co_firstlineno) in [(f.filename, f.lineno) for f in frames]


def test_an_unknown_method_names_a_similar_one():
    with pytest.raises(AttributeError, match="no operation rellu.*there is relu"):

        @lib.formula
        def rectify(x):
            return x.rellu()


def test_values_do_not_outlive_their_trace():
    kept = []

    @lib.formula("[n] -> [n]")
    def keeper(x):
        kept.extend([x[0], x, to.table([1, 2])])
        return x

    value, tensor, table = kept
    for thief in [lambda x: x + value, lambda x: value, lambda x: tensor[0], lambda x: table[0]]:
        thief.__name__ = "thief"
        with pytest.raises(TypeError, match="another formula's trace"):
            lib.formula(thief)
    with pytest.raises(TypeError, match="only while lib.formula traces"):
        value + 1
    with pytest.raises(TypeError, match="PyTorch's own functions"):
        to.exp(torch.ones(3))
    assert repr(tensor) == "x[n]"


def test_an_index_does_not_outlive_its_reduction():
    def leak(x):
        terms = []
        to.sum(x.shape, lambda k: terms.append(x[k]) or terms[0])
        return terms[0]

    with pytest.raises(TypeError, match="outside the reduction.*to.stage"):
        lib.formula("[n] -> []")(leak)


def test_a_captured_number_is_fixed_at_definition():
    factor = np.float32(2)

    @lib.formula
    def scaled(x):
        return factor * x + (factor < x) + np.exp(0 * x) + x / math.factorial(25)

    factor = 3
    assert scaled(torch.tensor([1.0, 5])).tolist() == [3, 12]


def same(x):
    return x


def pair(x):
    return x, x


def scalar(x):
    return x[0]


def nothing(x):
    pass


def by_index(x):
    return lambda i: x[i]


def shorter(x):
    return to.stage(x.shape[0] - 1, lambda i: x[i])


def ragged(x):
    return to.table([[1, 2], [3]])


def enormous(x):
    return lambda i: i + 2**64


def strided(x):
    return to.sum(range(0, 4, 2), lambda k: x[k])


def listed(x, modes: list[int]):
    return x


def optional(x=None):
    return x


def variadic(*xs):
    return xs[0]


BAD_DEFINITIONS = [
    ("[n] [n]", same, {}, "->"),
    ("[n -> [n]", same, {}, "]"),
    ("[n], [n] -> [n]", same, {}, "2"),
    ("[n] -> [m]", same, {}, "m"),
    ("[..., n] -> [n]", same, {}, "..."),
    ("[n] -> [n], [n]", same, {}, "declares 2 outputs, but the formula returned 1"),
    ("[n] -> [n]", pair, {}, "declares 1 output, but the formula returned 2"),
    ("[n] -> [n, n]", by_index, {}, "function of 2 indices"),
    ("[n] -> []", by_index, {}, "function of 0 indices"),
    ("[n] -> [n]", scalar, {}, "function of 1 index"),
    ("[n] -> [n, n]", same, {}, "2 named axes"),
    ("[n] -> [n]", shorter, {}, "size n on axis 0"),
    ("[n] -> int64[n]", by_index, {}, ".long()"),
    ("[n] -> bool[n]", by_index, {}, ".bool()"),
    ("[n] -> []", nothing, {}, "`return` missing"),
    (None, nothing, {}, "`return` missing"),
    (None, by_index, {}, "name the axes"),
    ("[n] -> [2, 2]", ragged, {}, "differ in length"),
    ("[n] -> [n]", enormous, {}, "int64"),
    ("[n] -> []", strided, {}, "step 1"),
    ("[n] -> [n]", listed, {}, "modes"),
    ("[n] -> [n]", optional, {}, "x"),
    ("[n] -> [n]", variadic, {}, "xs"),
    ("[n] -> [n], saved[n]", pair, {}, "saved"),
    ("[n] -> [n]", same, {"dtypes": [torch.int64]}, "int64"),
    ("[n] -> [n]", same, {"boundary": "wrap"}, '"circular"'),
    (None, same, {"boundary": "wrap"}, '"circular"'),
    ("[n] -> [n]", same, {"boundary": {"y": "zeros"}}, "(x), got 'y'"),
    ("[n] -> [n]", same, {"boundary": ("zeros", "zeros")}, "one for each named axis"),
    ("[n] -> [n]", same, {"boundary": torch.ones(1)}, "a name, a number or None"),
    ("int64[n] -> [n + 1]", by_index, {"boundary": 0.5}, "must be an integer"),
]


@pytest.mark.parametrize("shapes, function, options, words", BAD_DEFINITIONS)
def test_a_bad_definition_raises_and_leaves_the_old_one(shapes, function, options, words):
    def good(x):
        return 2 * x

    good.__name__ = function.__name__
    old = lib.formula(good)
    with pytest.raises((TypeError, ValueError)) as caught:
        lib.formula(shapes, **options)(function)
    assert words in str(caught.value)
    assert old(torch.ones(2, 3, device="meta")).shape == (2, 3)
    assert "2 * x" in str(getattr(lib, function.__name__))


def test_a_returned_stage_of_another_size_raises_when_called():
    @lib.formula("[n], [m] -> [n]")
    def second(x, y):
        return y

    assert second(torch.ones(2), torch.zeros(2)).tolist() == [0, 0]
    with pytest.raises(RuntimeError, match="size 2 on axis 0, got y with 3"):
        second(torch.ones(2), torch.zeros(3))


NAMES = ["new", "double", "linux", "NAN", "gamma", "i", "call", "t1", "v0", "out", "grad_out", "θ"]


@pytest.mark.parametrize("name", ["new", "double", "linux", "NAN", "gamma", "i"])
def test_awkward_operator_names(name, device):
    def formula(x):
        return 2 * x

    formula.__name__ = name
    assert lib.formula(formula)(torch.ones(3)).tolist() == [2, 2, 2]


@pytest.mark.parametrize("role", ["tensor", "attribute", "size"])
def test_awkward_parameter_and_size_names(role, device):
    names = [name for name in NAMES if role != "size" or name.isascii()]
    sizes = names if role == "size" else ["n"] * len(names)
    tensors = names if role == "tensor" else [f"x{k}" for k in range(len(names))]
    attributes = names if role == "attribute" else []
    terms = [f"to.sum({x}.shape, lambda k_: {x}[k_] ** 2)" for x in tensors] + attributes
    parameters = tensors + [f"{name}: float = 1.0" for name in attributes]
    namespace = {"to": to}
    exec(f"def {role}s({', '.join(parameters)}): return {' + '.join(terms)}", namespace)
    op = lib.formula(", ".join(f"[{size}]" for size in sizes) + " -> []")(namespace[f"{role}s"])
    inputs = [torch.full((3,), float(k), requires_grad=True) for k in range(len(names))]
    result = op(**dict(zip(tensors, inputs)))
    result.backward()
    assert result == sum(3 * k * k for k in range(len(names))) + len(attributes)
    assert [x.grad.tolist() for x in inputs] == [[2 * k] * 3 for k in range(len(names))]


def test_a_stage_may_have_any_name(device):
    @lib.formula("[n] -> [n]")
    def named_stages(x):
        for name in ("x", "double", "größe", "*/ {{ x }} %s {} \\"):
            running = lambda i, x=x: to.sum(i + 1, lambda k: x[k])
            running.__name__ = name
            x = to.stage(x.shape, running)
        return x

    assert named_stages(torch.ones(3)).tolist() == [1, 5, 15]


def test_keyword_only_parameters(device):
    @lib.formula
    def leaky(x, *, slope: float = 0.5, flip: bool = False):
        return to.where((x > 0) ^ flip, x, slope * x)

    x = torch.tensor([-2.0, 2])
    assert leaky(x).tolist() == [-1, 2]
    assert leaky(x, flip=True, slope=2).tolist() == [-2, 4]

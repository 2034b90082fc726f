"""A formula is stored and recognised by the calls that its code made."""

import contextlib
import random

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import torch_ops as to
from tests.formulas.programs import FIRST_WITH_STATE, random_program
from tests.formulas.test_stored_programs import BOUNDARY, SHAPES, sampler
from torch_ops._core.loader import _C

lib = to.Library("transcripts")


def assert_survives_storing(op):
    stored = _C.Definition.deserialize(op._definition.serialize())
    assert stored.hash == op._definition.hash
    kernels = (
        [spec.key for spec in _C.list_kernels(definition, "cpu", ["float32"], 1, True)]
        for definition in (stored, op._definition)
    )
    assert next(kernels) == next(kernels)


def test_a_stored_formula_builds_the_same_programs():
    for seed in (*range(60), *range(FIRST_WITH_STATE, FIRST_WITH_STATE + 15)):
        assert_survives_storing(random_program(seed).define(lib))


def test_errors_that_the_formula_caught_are_replayed():
    @lib.formula("[n] -> [n]")
    def forgiving(x):
        def term(k):
            with contextlib.suppress(TypeError):
                x[0.5]
            to.stage(3, lambda j: 7 * x[k])
            raise KeyError

        with contextlib.suppress(KeyError):
            to.sum(x.shape, term)
        return lambda i: 7 * x[i] + 3

    assert_survives_storing(forgiving)
    assert forgiving(torch.ones(1)).item() == 10


def looping(x, weight):
    """Both loops run twice in the builder, since their integers turn out to be floats."""

    def step(t, total):
        smooth = lambda y, c: y[c - 1] * weight[c] + x[t, c]
        row = to.recurrence(weight.shape, smooth, boundary=lambda c: c)
        return total + to.scatter_add(row, 1, lambda k: (k, total))[0], total

    return to.scan(x.shape[0], step, 0, reverse=True, checkpoint=3)[1]


def test_loops_are_stored_with_the_calls_of_their_one_trace():
    op = lib.formula("[t, c], [c] -> [t]")(looping)
    assert_survives_storing(op)
    assert op._definition.fingerprint == "b6a5942c41c6b512a85b1f901a4b7f0a"


def test_the_fingerprint_follows_the_calls_and_nothing_else():
    def fingerprint(function, name):
        return lib.formula(name=name)(function)._definition.fingerprint

    def once(a, b, scale: float = 1.0):
        root = to.exp(a)
        return root * root + scale * b

    def twice(a, b, scale: float = 2.0):
        return to.exp(a) * to.exp(a) + scale * b

    def swapped(a, b, scale: float = 1.0):
        return to.exp(b) * to.exp(b) + scale * a

    assert fingerprint(once, "one") == fingerprint(twice, "two") != fingerprint(swapped, "three")


@pytest.mark.parametrize(
    ("function", "shapes", "boundary"),
    [(sampler, SHAPES, BOUNDARY), (looping, "[t, c], [c] -> [t]", None)],
)
def test_a_damaged_transcript_is_refused_or_sound(function, shapes, boundary):
    text = lib.formula(shapes, boundary=boundary)(function)._definition.serialize()
    start = text.index("torch-ops-transcript")
    draw, words, refused = random.Random(0), text[start:].split(" "), 0
    for _ in range(3000):
        damaged = list(words)
        damaged[draw.randrange(len(words))] = draw.choice([*words, "i-1", "i99", "v999", ""])
        try:
            definition = _C.Definition.deserialize(text[:start] + " ".join(damaged))
        except ValueError:
            refused += 1
        else:
            assert _C.Definition.deserialize(definition.serialize()).hash == definition.hash
    assert 1500 < refused < 3000


def test_a_later_format_of_a_path_asks_for_an_upgrade():
    op = lib.formula(name="pinned")(lambda a: a * a)
    with pytest.raises(ValueError, match="later torch-ops"):
        _C.HostOperation(op._definition, ":3/vjp.1.1")


def pinned_tensors(graph):
    (node,) = [n for n in graph.graph.nodes if n.target is torch.ops.torch_ops.call.default]
    return len(node.args[1])


def test_only_a_graph_that_can_be_saved_passes_inputs_that_are_not_read():
    op = lib.formula(name="partly_read")(lambda a, b: to.exp(a) + b)
    a, b = torch.zeros(3, requires_grad=True), torch.ones(3)
    assert pinned_tensors(make_fx(torch.func.grad(lambda a, b: op(a, b).sum()))(a, b)) == 3

    def changes_b(a, b):
        b = b.clone()
        y = op(a, b)
        b.zero_()
        return y.sum()

    graph = make_fx(torch.func.grad(changes_b))(a, b)
    assert pinned_tensors(graph) == 2 and graph(a, b).tolist() == [1, 1, 1]

    from torch._dynamo.backends.common import aot_autograd

    graphs = []
    backend = aot_autograd(fw_compiler=lambda graph, _: graphs.append(graph) or graph)
    with pytest.warns(UserWarning, match="boxed"):
        torch.compile(lambda a, b: op(a, b).sum(), backend=backend)(a, b).backward()
    # Older versions do not say that they are compiling, so their graphs might be saved.
    assert pinned_tensors(graphs[1]) == (2 if torch.__version__ >= "2.13" else 3)

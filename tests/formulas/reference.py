"""The formula language in plain PyTorch, sharing no code with the package.

Values are float64, int64 and bool tensors. Each open loop has a dimension, counted from the right,
and the batch is the outermost loop, so a function of indices is evaluated once for all of them.
So both sides of a `where` are evaluated, and whatever would raise gives `UNDEFINED` instead: an
operator that does not raise must have kept it from its results.
"""

import functools
import inspect
import itertools
import math
from contextlib import contextmanager

import torch

FOLDS = ("circular", "reflect", "replicate")
UNDEFINED = 3.25
DIVISION = "a division by an empty size"


def as_tuple(things):
    return things if isinstance(things, tuple) else (things,)


def fold(index, size, rule):
    """The cell that `index` reads, and whether it counts."""
    inside = (index >= 0) & (index < size)
    if size == 0:
        return torch.zeros_like(index), inside
    if rule == "circular":
        return index % size, True
    if rule == "reflect":
        period = max(2 * size - 2, 1)
        return torch.minimum(index % period, period - index % period), True
    return index.clamp(0, size - 1), True if rule == "replicate" else inside


class Indexed:
    """`data` has the named axes, then one axis for each of `outer_indices`."""

    def __init__(self, data, outer_indices, boundary, faults):
        self.shape = tuple(data.shape[: data.dim() - len(outer_indices)])
        self.data, self.outer_indices, self.faults = data, outer_indices, faults
        self.outside = boundary if callable(boundary) else None
        boundary = "zeros" if self.outside else boundary
        self.rules = boundary if isinstance(boundary, tuple) else (boundary,) * len(self.shape)

    def folded(self, indices):
        indices = [torch.as_tensor(index) for index in as_tuple(indices)]
        if self.is_unreadable():
            self.faults.add("an index into an empty axis")
        return [fold(index, *axis) for index, axis in zip(indices, self.axes(), strict=True)]

    def axes(self):
        return zip(self.shape, self.rules)

    def is_unreadable(self):
        return any(size == 0 and (rule is None or rule in FOLDS) for size, rule in self.axes())

    def __getitem__(self, indices):
        folded = self.folded(indices)
        data = self.data
        if 0 in self.shape:
            data = data.new_zeros([max(size, 1) for size in data.shape])
        value = data[(*(cell for cell, _ in folded), *self.outer_indices)]
        for (_, inside), rule in reversed(list(zip(folded, self.rules))):
            if inside is not True:
                number = 0 if rule == "zeros" else UNDEFINED if rule in (None, *FOLDS) else rule
                value = torch.where(inside, value, torch.tensor(number).to(value.dtype))
        if self.outside:
            inside = functools.reduce(torch.logical_and, (counts for _, counts in folded))
            return torch.where(inside, value, self.outside(*as_tuple(indices)))
        return value


class Language:
    """Stands in for `torch_ops` inside a formula.

    `jitter` scales each term of a sum by its position, as adding in another order would round it.
    """

    def __init__(self, batch_size, jitter=0.0):
        self.lengths = [batch_size]  # of the open loops, outermost first
        self.jitter = jitter
        self.faults = set()  # why an operator may raise

    def __getattr__(self, name):
        def function(*operands):
            tensors = [torch.as_tensor(operand) for operand in operands]
            if name in ("log", "sqrt", "rsqrt"):
                # PyTorch's `where` lets a NaN through from the side that it does not take.
                tensors = [torch.where(tensors[0] > 0, tensors[0], 1.0)]
            return getattr(torch, name)(*tensors)

        return function

    def range(self, start, stop):
        return [start, stop]

    def divisor(self, value):
        """Not in the language: a trial puts it around each size that a formula divides by."""
        is_zero = value == 0
        if torch.as_tensor(is_zero).any():
            self.faults.add(DIVISION)
        return value + is_zero

    def positions(self):
        """The counter of each open loop, innermost first."""
        return [torch.arange(n).view(n, *[1] * k) for k, n in enumerate(self.lengths)][::-1]

    @contextmanager
    def loops(self, extents):
        """Gives the indices, and where they are inside their ranges."""
        depth, indices, inside = len(self.lengths), [], torch.tensor(True)
        for extent in as_tuple(extents):
            start, stop = extent if isinstance(extent, list) else (0, extent)
            lengths = torch.as_tensor(stop - start)
            self.lengths.append(max(int(lengths.max()), 0) if lengths.numel() else 1)
            indices.append(start + self.positions()[0])
            inside = inside & (indices[-1] < stop)
        yield indices, inside
        del self.lengths[depth:]

    def terms(self, extents, function, filler):
        with self.loops(extents) as (indices, inside):
            term = torch.as_tensor(function(*indices))
        term = term.long() if term.dtype == torch.bool else term
        if not term.is_floating_point():
            filler = max(min(filler, 2**62), -(2**62))
        return torch.where(inside, term, filler).flatten(0, len(indices) - 1), indices

    def sum(self, extents, function):
        terms = self.terms(extents, function, 0)[0]
        if self.jitter and terms.is_floating_point():
            weights = 1 + self.jitter * torch.arange(len(terms)).sin()
            terms = terms * weights.view(-1, *[1] * (terms.dim() - 1))
        # Unlike `sum`, this adds in one order whatever the shape, so a sum equals itself.
        return terms.cumsum(0)[-1] if len(terms) else terms.sum(0)

    def extreme(self, reduction, extents, function, filler):
        terms, indices = self.terms(extents, function, filler)
        if len(terms) == 0:
            self.faults.add("an empty extreme")
            return reduction(terms.new_full((1, *terms.shape[1:]), UNDEFINED), 0), 3
        return reduction(terms, 0), indices[0][0]

    def amax(self, extents, function):
        return self.extreme(torch.amax, extents, function, -math.inf)[0]

    def amin(self, extents, function):
        return self.extreme(torch.amin, extents, function, math.inf)[0]

    def argmax(self, extent, function):
        return sum(self.extreme(torch.argmax, extent, function, -math.inf))

    def argmin(self, extent, function):
        return sum(self.extreme(torch.argmin, extent, function, math.inf))

    def stage(self, shape, function, boundary=None):
        with self.loops(shape) as (indices, _):
            data = torch.as_tensor(function(*indices)).expand(self.lengths[::-1])
        own = list(range(len(indices)))
        return expose(
            Indexed(data.movedim(own, own[::-1]), self.positions(), boundary, self.faults)
        )

    def table(self, elements, boundary=None):
        return Indexed(torch.tensor(elements), [], boundary, self.faults)

    def scatter_add(self, shape, extents, function, boundary=None):
        outer = self.positions()
        if isinstance(shape, Indexed):
            start, boundary = shape.data, boundary or shape.rules
        else:
            start = torch.zeros(*as_tuple(shape), *self.lengths[::-1])
        result = Indexed(start, outer, boundary, self.faults)
        with self.loops(extents) as (indices, inside):
            targets, value = function(*indices)
        folded = result.folded(targets)
        for _, counts in folded:
            inside = inside & counts
        *cells, value, inside = torch.broadcast_tensors(
            *(cell for cell, _ in folded), *outer, torch.as_tensor(value), inside
        )
        cells = [cell[inside] for cell in cells]
        result.data = result.data.to(value.dtype).index_put(cells, value[inside], accumulate=True)
        return result

    def whole(self, part):
        """A value or a tensor, as a tensor with an element for each point of the open loops."""
        if isinstance(part, Indexed):
            return part
        data = torch.as_tensor(part).expand(self.lengths[::-1])
        return Indexed(data, self.positions(), (), self.faults)

    def scan(self, steps, step, init, reverse, checkpoint):
        """States and records are flat tuples here. With no steps, one is run for the shapes."""
        state, rows = [self.whole(part) for part in init], []
        rules = [part.rules for part in state]
        for t in sorted(range(max(steps, 1)), reverse=reverse):
            before = [
                Indexed(x.data, x.outer_indices, r, self.faults) for x, r in zip(state, rules)
            ]
            after, records = step(torch.tensor(t), tuple(map(expose, before)))
            rows.append([self.whole(record) for record in records])
            state = [self.whole(part) for part in after] if steps else state
        outer = self.positions()
        finals = [expose(Indexed(x.data, outer, r, self.faults)) for x, r in zip(state, rules)]
        stacks = []
        for column in zip(*(rows[::-1] if reverse else rows)):
            data = torch.stack([record.data for record in column])[:steps]
            stacks.append(Indexed(data, outer, (None, *column[0].rules), self.faults))
        return finals, stacks

    def recurrence(self, shape, function, boundary, reverse, checkpoint):
        """One element at a time. A boundary of 2 stands for integers."""
        zeros = torch.zeros(*shape, *self.lengths[::-1])
        stage = Indexed(
            zeros.long() if boundary == 2 else zeros, self.positions(), boundary, self.faults
        )
        for cell in sorted(itertools.product(*map(range, shape)), reverse=reverse):
            indices = tuple(map(torch.tensor, cell))
            value = self.whole(function(stage, *indices)).data
            stage.data = stage.data.index_put(indices, value.to(stage.data.dtype))
        return stage


def expose(tensor):
    return tensor if tensor.shape else tensor[()]


@contextmanager
def default_dtype(dtype):
    previous = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(previous)


def evaluate(make_formula, inputs, ranks, boundaries, output_shapes, attributes, jitter=0.0):
    """The outputs of `make_formula(language)`, and the faults that an operator may raise.

    Inputs have `ranks` named axes after their batch. The first is real, and sets the precision.
    """
    batch = torch.broadcast_shapes(*(x.shape[: x.dim() - r] for x, r in zip(inputs, ranks)))
    language = Language(math.prod(batch), jitter)
    formula = make_formula(language)
    with default_dtype(inputs[0].dtype):
        arguments = []
        for x, rank, name in zip(inputs, ranks, inspect.signature(formula).parameters):
            named = x.shape[x.dim() - rank :]
            data = x.expand(batch + named).reshape(math.prod(batch), *named).movedim(0, -1)
            tensor = Indexed(data, language.positions(), boundaries.get(name), language.faults)
            arguments.append(expose(tensor))
        results = as_tuple(formula(*arguments, **attributes))
        outputs = []
        for result, shape in zip(results, output_shapes, strict=True):
            if not isinstance(result, Indexed):
                result = language.stage(shape, result if shape else lambda value=result: value)
            data = result.data if shape else result
            outputs.append(data.movedim(-1, 0).reshape(batch + tuple(shape)))
        return outputs, language.faults

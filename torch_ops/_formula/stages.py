"""The functions of the language that make a tensor. They are documented in docs/formulas.md."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .aliases import frozen
from .arguments import (
    Boundary,
    Extents,
    Shape,
    as_function,
    as_tuple,
    chosen,
    declaration,
    ends_of,
    of_indices,
    rules_of,
)
from .context import current_builder, current_trace
from .parts import Part, in_parts
from .sizes import common
from .tensors import (
    Storage,
    Tensor,
    as_traced,
    element,
    expose,
    lazy,
    rules_in,
    sample,
    storage_of,
    with_rules,
)
from .values import KindError, Operand, Traced, detaches, kind_of, operate, term

_MAX_AXES = 16

Scattered = Callable[..., tuple[Any, Operand]]


def exposed(storage: Storage) -> Any:
    """What a function of the language returns, which under `torch.no_grad()` is detached."""
    tensor = expose(storage)
    return with_rules(operate("detach", tensor), storage.rules) if detaches() else tensor


def stage(shape: Shape, function: Callable[..., Any], boundary: Boundary = None) -> Any:
    """An intermediate tensor whose element at each index is `function` of that index."""
    name, sizes, rules = declaration(function, "stage", shape, boundary)
    function = as_function(function, len(sizes), "to.stage", lambda: as_tuple(shape)[-1])
    handles, dtype = in_parts(
        lambda part: current_builder().stage(name, sizes, rules, of_indices(function, part))
    )
    return exposed(Storage(handles, rules, dtype))


def _contribution(result: Any) -> tuple[tuple[Any, ...], Any]:
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise TypeError(
            "the function of a scatter returns (indices, value), as in "
            "`lambda k: ((row[k], column[k]), x[k])`"
        )
    return as_tuple(result[0]), result[1]


def _scatter_body(function: Scattered, part: Part) -> Callable[[list[Any]], Any]:
    def convert(result: Any) -> list[Any]:
        indices, value = _contribution(result)
        return [*map(term, indices), part(value)]

    return of_indices(function, convert)


def _scatter(
    kind: str, shape: Shape, extents: Extents, function: Scattered, boundary: Boundary
) -> Any:
    name, sizes, rules = declaration(function, "scatter", shape, boundary)
    builder, ends = current_builder(), ends_of(extents)
    handles, dtype = in_parts(
        lambda part: builder.scatter(kind, name, sizes, rules, ends, _scatter_body(function, part))
    )
    if len(handles) > 1 and kind != "scatter_add":
        raise KindError(f"complex numbers have no order, so no to.{kind}: take abs of them")
    return exposed(Storage(handles, rules, dtype))


def _target(kind: str, shape: Any) -> Any:
    if callable(shape):
        raise TypeError(f"to.{kind} cannot add to a function: give it a shape with to.stage")
    return as_traced(shape) if isinstance(shape, torch.Tensor) else shape


def scatter_add(
    shape: Shape | Tensor, extents: Extents, function: Scattered, boundary: Boundary = None
) -> Any:
    """A stage of zeros, to which each point of the extents adds `(indices, value)`.

    Given a tensor in place of the shape, it adds to a copy of that, which keeps its boundary.
    """
    base = _target("scatter_add", shape)
    function = as_function(function, len(as_tuple(extents)), "to.scatter_add")
    if not isinstance(base, Tensor):
        return _scatter("scatter_add", base, extents, function, boundary)
    storage = storage_of(base)
    name, _, rules = declaration(function, "scatter", base.shape, boundary)
    kept = rules if boundary is not None else storage.rules
    if len(storage.handles) > 1:
        return with_rules(base + _scatter("scatter_add", base.shape, extents, function, kept), kept)
    body = _scatter_body(function, term)
    given = [] if boundary is None else rules
    handle = current_builder().scatter_onto(name, storage.handles[0], given, ends_of(extents), body)
    return exposed(Storage([handle], kept, storage.dtype))


def _scatter_extreme(
    kind: str, shape: Any, extents: Extents, function: Scattered, boundary: Boundary
) -> Any:
    base = _target(kind, shape)
    function = as_function(function, len(as_tuple(extents)), f"to.{kind}")
    function = current_trace().repeatable(function)
    has_base = isinstance(base, Tensor)
    shape = base.shape if has_base else base
    boundary = rules_in(base) if has_base and boundary is None else boundary
    rules = rules_of(boundary, kind, len(as_tuple(shape)))
    loses = "lt" if kind == "scatter_max" else "gt"
    if any(
        end == "antisymmetric"
        for r in rules
        for end in (r, getattr(r, "low", r), getattr(r, "high", r))
    ):
        raise ValueError(f'to.{kind} cannot write under "antisymmetric": use "symmetric"')
    best = _scatter(kind, shape, extents, function, rules)
    if has_base:
        extreme = "maximum" if kind == "scatter_max" else "minimum"
        best = with_rules(operate(extreme, best, operate("detach", base)), rules)
    if kind_of(sample(best)) != "float":
        return best

    def total(of: Callable[[Any], Any]) -> Any:
        """The sum of that over the terms that tie."""

        def tie(*point: Any) -> tuple[Any, Any]:
            indices, value = _contribution(function(*point))
            found = best[indices] if indices else best
            return indices, operate("where", operate(loses, value, found), 0.0, of(value))

        ties = _scatter("scatter_add", shape, extents, tie, rules)
        return (
            ties + operate("where", operate(loses, base, best), 0.0, of(base)) if has_base else ties
        )

    # The ties share the gradient, as they would in their mean.
    share = 1 / operate("maximum", total(lambda _: 1.0), 1.0)
    return with_rules(operate("sloped", best, total(lambda value: value), share), rules)


def scatter_max(
    shape: Shape | Tensor, extents: Extents, function: Scattered, boundary: Boundary = None
) -> Any:
    """Like `scatter_add`, with the maximum. It starts from -inf, and ties share the gradient."""
    return _scatter_extreme("scatter_max", shape, extents, function, boundary)


def scatter_min(
    shape: Shape | Tensor, extents: Extents, function: Scattered, boundary: Boundary = None
) -> Any:
    """Like `scatter_add`, with the minimum. It starts from inf, and ties share the gradient."""
    return _scatter_extreme("scatter_min", shape, extents, function, boundary)


def table(elements: Any, boundary: Boundary = None) -> Any:
    """A nested list or a NumPy array, indexed like an input."""
    if isinstance(elements, torch.Tensor):
        tensor = frozen(as_traced(elements))
        return with_rules(tensor, rules_of(boundary, "table", len(tensor.shape)))
    as_list = lambda item: item.tolist() if isinstance(item, np.ndarray) else item
    shape: list[int] = []
    level = [as_list(elements)]
    while any(isinstance(item, (tuple, list)) for item in level):
        shape.append(len(level[0]) if isinstance(level[0], (tuple, list)) else -1)
        if any(not isinstance(row, (tuple, list)) or len(row) != shape[-1] for row in level):
            raise ValueError(f"the rows of a table differ in length on axis {len(shape) - 1}")
        if len(shape) > _MAX_AXES:
            raise ValueError(f"a table has at most {_MAX_AXES} axes: merge some")
        level = [as_list(item) for row in level for item in row]
    if any(isinstance(item, (Traced, torch.Tensor)) for item in level):
        return _stacked(shape, [frozen(as_traced(item)) for item in level], boundary)
    rules = rules_of(boundary, "table", len(shape))
    parts = [level]
    if any(isinstance(item, complex) for item in level):
        parts = [[complex(item).real for item in level], [complex(item).imag for item in level]]
    handles = [current_builder().table(shape, rules, [*map(term, part)]) for part in parts]
    return expose(Storage(handles, rules, None))


def _stacked(shape: list[int], items: list[Traced], boundary: Boundary) -> Any:

    inner = items[0].shape
    for item in items:
        if len(item.shape) != len(inner):
            raise ValueError(f"the items of a table differ in their axes: {items[0]!r}, {item!r}")
        inner = tuple(map(common, inner, item.shape))

    def pick(index: Any) -> Any:
        position = 0
        for i, size in zip(index, shape):
            position = position * size + i
        return chosen([element(item, index[len(shape) :]) for item in items], position)

    rules = rules_of(boundary, "table", len(shape) + len(inner))
    return lazy([*shape, *inner], pick, *items, computes=False, rules=rules)

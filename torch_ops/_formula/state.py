"""Loops that carry state. They are documented in docs/recurrences.md."""

import functools
import numbers
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .arguments import (
    Boundary,
    Shape,
    as_function,
    as_tuple,
    declaration,
    of_indices,
    require_arity,
    rules_at_ends,
)
from .context import Retrace, current_builder, current_trace
from .parts import in_parts, part_at
from .stages import exposed
from .tensors import Storage, Tensor, as_traced, expose, storage_of
from .values import Operand, Value, as_value, kind_of, term

__all__ = ["recurrence", "scan"]


def _interval(checkpoint: int | None) -> int:
    if checkpoint is None:
        return 0
    if isinstance(checkpoint, bool) or not isinstance(checkpoint, numbers.Integral):
        raise TypeError(
            "checkpoint= is the number of steps between checkpoints, a Python int or None, "
            f"got {type(checkpoint).__name__}"
        )
    if checkpoint < 1:
        raise ValueError(f"checkpoint= is at least 1, got {checkpoint}")
    return min(int(checkpoint), 2**62)


def _leaves(tree: Any) -> list[Any]:
    if tree is None:
        return []
    if isinstance(tree, (tuple, list)):
        return [leaf for branch in tree for leaf in _leaves(branch)]
    return [tree]


def _like(tree: Any, leaves: Iterator[Any]) -> Any:
    """The tuples of `tree`, around the next of `leaves`."""
    if tree is None:
        return None
    if not isinstance(tree, (tuple, list)):
        return next(leaves)
    branches = [_like(branch, leaves) for branch in tree]
    return tree._make(branches) if hasattr(tree, "_make") else type(tree)(branches)


def _outline(tree: Any) -> str:
    if isinstance(tree, (tuple, list)):
        return f"({', '.join(map(_outline, tree))}{',' * (len(tree) == 1)})"
    return "None" if tree is None else "part"


def _code_of(function: Any) -> object:
    return getattr(function, "__code__", type(function))


def _turns_complex(loop: object) -> Retrace:
    """A state's kind is needed before its step is traced, and known only afterwards."""
    current_trace().findings.complex_loops.add(loop)
    return Retrace()


def _stored(part: Any, role: str) -> Storage:
    if isinstance(part, torch.Tensor):
        part = as_traced(part)
    if isinstance(part, Tensor):
        return storage_of(part)
    if callable(part):
        raise TypeError(
            f"{role} of to.scan is a value or a tensor, not a function: give it a shape with "
            "to.stage"
        )
    if isinstance(part, dict):
        raise TypeError(f"{role} of to.scan cannot be a dict: use a tuple or a NamedTuple")
    handles, dtype = in_parts(
        lambda of: current_builder().stage("value", [], [], lambda _: of(part))
    )
    return Storage(handles, [], dtype)


def _as_complex(real: Storage) -> Storage:
    zeros = current_builder().stage("zeros", real.handles[0].shape, real.rules, lambda _: 0.0)
    return Storage([*real.handles, zeros], real.rules, real.dtype)


def _next_state(part: Any, before: Storage) -> Storage:
    if not callable(part):
        return _stored(part, "a state")
    name, shape = before.handles[0].name, before.handles[0].shape
    function = as_function(part, len(shape), f"the {name} of to.scan", lambda: before.shape[-1])
    rules = [None] * len(shape)
    handles, dtype = in_parts(
        lambda of: current_builder().stage(f"next_{name}", shape, rules, of_indices(function, of))
    )
    return Storage(handles, rules, dtype)


def _handles(storages: list[Storage]) -> list[Any]:
    return [handle for storage in storages for handle in storage.handles]


def _alike(models: list[Storage], handles: Iterator[Any], steps: int = 0) -> list[Storage]:
    return [
        Storage([next(handles) for _ in m.handles], [*[None] * steps, *m.rules], m.dtype)
        for m in models
    ]


def scan(
    steps: Operand,
    step: Callable[[Value, Any], tuple[Any, Any]],
    init: Any,
    *,
    reverse: bool = False,
    checkpoint: int | None = None,
) -> tuple[Any, Any]:
    """Runs `state, record = step(t, state)` for each step, and returns `(final, records)`.

    The state starts as `init`: a value, a tensor or a tuple of them. Each record comes back with a
    leading axis of `steps`.
    """
    require_arity(step, 2, "to.scan needs a function of the step and the state", "t, state")
    if isinstance(steps, (tuple, list)):
        raise TypeError("to.scan takes a number of steps, such as x.shape[0], not a shape")
    trace = current_trace()
    initial = [_stored(part, "the initial state") for part in _leaves(init)]
    for k, storage in enumerate(initial):
        if len(storage.handles) == 1 and (_code_of(step), k) in trace.findings.complex_loops:
            initial[k] = _as_complex(storage)
    record = None
    records: list[Storage] = []

    def body(t: Any, handles: list[Any]) -> list[Any]:
        nonlocal record
        states = _alike(initial, iter(handles))
        with trace.inside([Value(t)], is_step=True):
            result = step(Value(t), _like(init, map(expose, states)))
            if not isinstance(result, (tuple, list)) or len(result) != 2:
                raise TypeError(
                    "the step of to.scan returns (state, record): with no record, "
                    "`return state, None`"
                )
            state, record = result
            if _outline(state) != _outline(init):
                raise ValueError(
                    f"the state of to.scan starts as {_outline(init)}, but the step returns "
                    f"{_outline(state)} before its record"
                )
            following = [_next_state(part, old) for part, old in zip(_leaves(state), states)]
            for k, (new, old) in enumerate(zip(following, states)):
                if len(new.handles) > len(old.handles):
                    raise _turns_complex((_code_of(step), k))
                following[k] = _as_complex(new) if len(new.handles) < len(old.handles) else new
            records.extend(_stored(part, "a record") for part in _leaves(record))
        return _handles(following + records)

    handles = iter(
        trace.builder.scan(
            term(steps), _handles(initial), bool(reverse), _interval(checkpoint), body
        )
    )
    results = map(exposed, _alike(initial, handles) + _alike(records, handles, steps=1))
    return _like(init, results), _like(record, results)


def _widest_number(boundary: Boundary) -> float:
    """A number of the type that the boundary gives."""
    given = [term(rule) for rule in rules_at_ends(boundary) if isinstance(rule, numbers.Real)]
    if any(isinstance(number, float) for number in given):
        return 0.0
    return False if given and all(isinstance(number, bool) for number in given) else 0


def recurrence(
    shape: Shape,
    function: Callable[..., Operand],
    boundary: Boundary | Callable[..., Operand] = None,
    *,
    reverse: bool = False,
    checkpoint: int | None = None,
) -> Any:
    """A stage whose `function` gets the stage itself, then the indices, and reads earlier elements.

    The boundary is the initial condition, and may be a function of the indices.
    """
    rank = len(as_tuple(shape))
    if rank == 0:
        raise ValueError("to.recurrence needs at least one axis")
    indices = "index" if rank == 1 else "indices"
    require_arity(
        function,
        rank + 1,
        f"to.recurrence needs a function of the stage and {rank} {indices}",
        ", ".join(["y", *"tijklpqrsuvwxzab"[:rank]]),
    )
    trace = current_trace()
    is_complex = _code_of(function) in trace.findings.complex_loops
    dtype = None

    def real_or_part(value: Any, last: Any) -> Any:
        nonlocal dtype
        if isinstance(value, (Value, complex)):
            dtype = as_value(value)._content().dtype or dtype
            if not is_complex and kind_of(as_value(value)) == "complex":
                raise _turns_complex(_code_of(function))
        return part_at(value, last) if is_complex else value

    outside: Any
    if callable(boundary):
        start = as_function(boundary, rank, "the boundary of to.recurrence")
        outside = of_indices(lambda *i: real_or_part(start(*i[:rank]), i[-1]))
        boundary = "zeros"
    elif any(isinstance(rule, Value) for rule in as_tuple(boundary)):
        raise TypeError("to start from a traced value, give a function: `boundary=lambda t: x[0]`")
    else:
        outside = 0.0 if is_complex else _widest_number(boundary)
    name, sizes, rules = declaration(function, "recurrence", shape, boundary)

    def body(own: Any, cell: list[Any]) -> Any:
        stage = expose(Storage([own], rules, None, is_complex))
        element = of_indices(functools.partial(function, stage), lambda value: value)
        return term(real_or_part(element(cell[:rank]), Value(cell[-1])))

    handle = trace.builder.recurrence(
        name,
        sizes + [2] * is_complex,
        rules + [None] * is_complex,
        outside,
        bool(reverse),
        _interval(checkpoint),
        body,
    )
    return exposed(Storage([handle], rules, dtype, is_complex))

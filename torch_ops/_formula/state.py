"""Loops that carry state. They are documented in docs/recurrences.md."""

import numbers
from collections.abc import Callable, Iterator
from typing import Any

from .arguments import Boundary, Shape, as_tuple, declaration, of_indices, require_arity
from .values import Indexable, Operand, Value, current_builder, expose, term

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


def _as_tensor(part: Any, role: str) -> Any:
    if isinstance(part, Indexable):
        return part._tensor
    if callable(part):
        raise TypeError(
            f"{role} of to.scan is a value or a tensor, not a function: give it a shape with "
            "to.stage"
        )
    if isinstance(part, dict):
        raise TypeError(f"{role} of to.scan cannot be a dict: use a tuple or a NamedTuple")
    value = term(part)
    return current_builder().stage("value", [], [], lambda _: value)


def _next_state(part: Any, before: Any) -> Any:
    if not callable(part):
        return _as_tensor(part, "a state")
    rank = len(before.shape)
    body = of_indices(part, rank, f"the {before.name} of to.scan")
    return current_builder().stage(f"next_{before.name}", before.shape, [None] * rank, body)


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
    initial = [_as_tensor(part, "the initial state") for part in _leaves(init)]
    record = None

    def body(t: Any, states: list[Any]) -> list[Any]:
        nonlocal record
        result = step(Value(t), _like(init, map(expose, states)))
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError(
                "the step of to.scan returns (state, record): with no record, `return state, None`"
            )
        state, record = result
        if _outline(state) != _outline(init):
            raise ValueError(
                f"the state of to.scan starts as {_outline(init)}, but the step returns "
                f"{_outline(state)} before its record"
            )
        tensors = [_next_state(part, before) for part, before in zip(_leaves(state), states)]
        return tensors + [_as_tensor(part, "a record") for part in _leaves(record)]

    tensors = current_builder().scan(
        term(steps), initial, bool(reverse), _interval(checkpoint), body
    )
    results = map(expose, tensors)
    return _like(init, results), _like(record, results)


def _widest_number(boundary: Boundary) -> float:
    """A number of the type that the boundary gives."""
    given = [term(rule) for rule in as_tuple(boundary) if isinstance(rule, numbers.Real)]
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
    outside: Any
    if callable(boundary):
        outside, boundary = of_indices(boundary, rank, "the boundary of to.recurrence"), "zeros"
    elif any(isinstance(rule, Value) for rule in as_tuple(boundary)):
        raise TypeError("to start from a traced value, give a function: `boundary=lambda t: x[0]`")
    else:
        outside = _widest_number(boundary)

    def body(stage: Any, cell: list[Any]) -> Any:
        return term(function(Indexable(stage), *map(Value, cell)))

    name, sizes, rules = declaration(function, "recurrence", shape, boundary)
    return expose(
        current_builder().recurrence(
            name, sizes, rules, outside, bool(reverse), _interval(checkpoint), body
        )
    )

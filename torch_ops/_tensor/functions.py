"""Backwards that users wrote. csrc/derive/written.h says how a program holds one."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .._formula import language as to
from .._formula.aliases import frozen
from .._formula.context import current_builder, current_trace
from .._formula.parts import in_parts
from .._formula.sizes import extent, is_fixed
from .._formula.tensors import Index, Storage, as_traced, element, lazy
from .._formula.values import Traced, Value, complex_value, detaches, operate, parts_of, term
from .axes import X, check, expanded, kind

Backward = Callable[[list[X], list[X]], Sequence[X]]


def _is_differentiable(x: X) -> bool:
    return isinstance(x, Traced) and kind(x) in ("float", "complex")


def _each_part(function: Callable[..., Value], *values: Value) -> list[Value]:
    parts = zip(*map(parts_of, values))
    return [function(*own) for own in parts if all(part is not None for part in own)]


def _joined(parts: list[Value]) -> Value:
    return parts[0] if len(parts) == 1 else complex_value(*parts)


def _total(x: X, function: Callable[[Index], X]) -> X:
    sizes = [*map(extent, x.shape)]
    return to.sum(sizes, lambda *index: function(index)) if sizes else function([])


def _anchored(value: X, inputs: Sequence[X]) -> X:
    """`value` with no slope. It seems to use every loop that `inputs` do, so a stage of it is made
    for each turn of those loops, and has a gradient for each."""
    anchor = sum(_total(x, lambda i, x=x: parts_of(element(x, i))[0]) for x in inputs)  # type: ignore[misc]
    hide = lambda part: operate("detach", operate("sloped", part, anchor, 1.0))
    return _joined(_each_part(hide, as_traced(value)))


def _staged(shape: Sequence[X], function: Callable[[Index], X]) -> Storage:
    sizes, rules = [term(extent(size)) for size in shape], [None] * len(shape)
    handles, dtype = in_parts(
        lambda part: current_builder().stage(
            "written", sizes, rules, lambda index: part(function([*map(Value, index)]))
        )
    )
    return Storage(handles, rules, dtype)


def _marked(y: X, storage: Storage, mark: Callable[[Value], Value]) -> X:
    at = lambda index: _joined(_each_part(mark, storage.read(index, is_plain=True)))
    return lazy(y.shape, at, computes=False)


def _summed_to(gradient: X, x: X) -> X:
    """Autograd sums the axes along which an input was broadcast."""
    gradient = as_traced(gradient)
    extra = len(gradient.shape) - len(x.shape)
    check(extra >= 0, f"a backward returned {gradient!r} as the gradient of {x!r}")
    gradient = gradient.sum(list(range(extra))) if extra else gradient
    ones = [axis for axis, size in enumerate(x.shape) if is_fixed(size, 1)]
    return expanded(gradient.sum(ones, keepdim=True) if ones else gradient, x.shape)


def with_backward(inputs: Sequence[X], outputs: Sequence[X], backward: Backward) -> list[X]:
    """`outputs`, whose gradients `backward(outputs, their gradients)` takes to `inputs`."""
    trace, traced = current_trace(), [x for x in inputs if isinstance(x, Traced)]
    stages = {
        k: _staged(y.shape, lambda i, y=y: _anchored(element(y, i), traced))  # type: ignore[misc]
        for k, y in enumerate(outputs)
        if _is_differentiable(y)
    }

    def marked(mark: Callable[[Value], Value], other: Callable[[X], X]) -> list[X]:
        return [
            _marked(y, stages[k], mark) if k in stages else other(y) for k, y in enumerate(outputs)
        ]

    saved = marked(lambda load: operate("saved", load), lambda y: y)
    seeds = marked(lambda load: operate("cotangent", load), lambda y: None)
    outer, trace.is_in_backward = trace.is_in_backward, True
    try:
        gradients = backward(saved, seeds)
    finally:
        trace.is_in_backward = outer
    check(
        len(gradients) >= len(inputs) and all(g is None for g in gradients[len(inputs) :]),
        f"a backward returned {len(gradients)} gradients for {len(inputs)} inputs",
    )

    def pulled(x: X, gradient: X) -> X:
        pull = lambda own, g: operate("pullback", own, g)
        return _total(x, lambda i: sum(_each_part(pull, element(x, i), element(gradient, i))))

    pairs = [
        (x, _summed_to(g, x))
        for x, g in zip(inputs, gradients)
        if g is not None and _is_differentiable(x)
    ]
    if not pairs:
        return marked(lambda load: load, lambda y: y)
    carrier = _staged([], lambda _: sum(pulled(*pair) for pair in pairs) + _anchored(0.0, traced))
    if any(
        s.handles[0].enclosing_count != carrier.handles[0].enclosing_count for s in stages.values()
    ):
        raise TypeError(
            "this function captures a value that depends on an index: pass it as an argument"
        )
    return marked(lambda load: operate("custom", load, carrier.read([], True)), lambda y: y)


class Context:
    """The `ctx` of an autograd.Function."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[X, ...] = ()
        self.without_gradient: list[X] = []

    def save_for_backward(self, *tensors: X) -> None:
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *tensors: X) -> None:
        self.without_gradient += tensors

    def save_for_forward(self, *_: X) -> None:
        """Forward mode is derived from the backward."""

    def set_materialize_grads(self, _: bool) -> None:
        """An unused output's gradient is always zeros."""

    def mark_dirty(self, *_: X) -> None:
        """The write itself is refused."""


def _has_setup(function: Any) -> bool:
    return function.setup_context is not torch.autograd.Function.setup_context


def positional(function: Any, args: Sequence[X], kwargs: Mapping[str, X]) -> Sequence[X]:
    if _has_setup(function):
        bound = inspect.signature(function.forward).bind(*args, **kwargs)
        bound.apply_defaults()  # `setup_context` gets those too
        return bound.args
    if not kwargs:
        return args
    return inspect.signature(function.forward).bind(None, *args, **kwargs).args[1:]


def run_forward(function: Any, ctx: Context, inputs: Sequence[X]) -> X:
    if not _has_setup(function):
        return function.forward(ctx, *inputs)
    result = function.forward(*inputs)
    function.setup_context(ctx, tuple(inputs), result)
    return result


def backward_of(function: Any) -> Any:
    base = torch.autograd.Function
    backward = function.backward if function.vjp is base.vjp else function.vjp
    return None if backward is base.backward else backward


def apply_function(function: Any, args: Sequence[X], kwargs: Mapping[str, X]) -> X:
    """`function.apply(*args)`, for a subclass of torch.autograd.Function."""
    inputs = [frozen(x) if isinstance(x, Traced) else x for x in positional(function, args, kwargs)]
    before = [x._content() if isinstance(x, Traced) else None for x in inputs]
    backward = backward_of(function)
    is_derived = backward is None or detaches()
    ctx = Context(tuple(map(_is_differentiable, inputs)))
    with torch.set_grad_enabled(is_derived and torch.is_grad_enabled()):
        result = run_forward(function, ctx, inputs)
    if any(held is not None and x._content() is not held for x, held in zip(inputs, before)):
        raise TypeError(f"{function.__name__} writes to its input: write to a .clone() of it")
    if is_derived:
        return result
    outputs = list(result) if isinstance(result, tuple) else [result]
    outputs = [as_traced(y) if isinstance(y, torch.Tensor) else y for y in outputs]
    is_among = lambda x, things: any(x is thing for thing in things)
    kept = [None if is_among(y, ctx.without_gradient) else y for y in outputs]

    def run_backward(saved: list[X], seeds: list[X]) -> Sequence[X]:
        own = {id(y): new for y, new in zip(kept, saved) if not is_among(y, inputs)}
        ctx.saved_tensors = tuple(own.get(id(x), x) for x in ctx.saved_tensors)
        zeros = lambda y: y.new_zeros(y.shape) if isinstance(y, Traced) else None
        found = backward(
            ctx, *(zeros(y) if seed is None else seed for y, seed in zip(outputs, seeds))
        )
        return found if isinstance(found, tuple) else (found,)

    with torch.enable_grad():
        results = with_backward(inputs, kept, run_backward)
    results = [
        operate("detach", y) if new is None and y is not None else new
        for y, new in zip(outputs, results)
    ]
    return tuple(results) if isinstance(result, tuple) else results[0]

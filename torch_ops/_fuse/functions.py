"""An autograd.Function in a record: its forward's calls, and then its backward's."""

from typing import Any

import torch
from torch import Tensor

from .._tensor.functions import Context, backward_of, positional, run_forward
from .errors import refusal, users_line
from .masks import DEPENDS_ON_MASK
from .proxies import proxy_like
from .record import WrittenBackward
from .recorder import Recorder


def _is_inexact(x: Any) -> bool:
    return isinstance(x, Tensor) and (x.is_floating_point() or x.is_complex())


def record_function(recorder: Recorder, function: Any, args: Any, kwargs: Any) -> Any:
    args = positional(function, args, kwargs)
    if any(isinstance(x, Tensor) and recorder.selections.holds(x) for x in args):
        raise refusal(function.__name__, DEPENDS_ON_MASK)
    ctx = Context(tuple(map(_is_inexact, args)))
    is_detached = recorder.detaches or (recorder.has_grad and not torch.is_grad_enabled())
    requires_grad = torch.is_grad_enabled() and any(
        _is_inexact(x) and x.requires_grad for x in args
    )
    outer, recorder.detaches, first = recorder.detaches, True, len(recorder.calls)
    try:
        with torch.no_grad():
            result = run_forward(function, ctx, args)
    finally:
        recorder.detaches = outer
    backward = backward_of(function)
    if is_detached or not any(_is_inexact(x) and not recorder.is_constant(x) for x in args):
        return result
    if backward is None:
        raise refusal(function.__name__, "it has no backward")
    memories = {recorder.known(x).memory.number for x in args if isinstance(x, Tensor)}
    if any(recorder.infos[k].memory in memories for c in recorder.calls[first:] for k in c.written):
        raise refusal(function.__name__, "it writes to its input. Write to a clone")

    outputs = list(result) if isinstance(result, tuple) else [result]
    kept = [y for y in outputs if _is_inexact(y) and not any(y is x for x in ctx.without_gradient)]
    with recorder.quiet():
        results, saved, seeds = (
            [proxy_like(y, is_own) for y in kept] for is_own in (requires_grad, False, False)
        )
    numbers = [tuple(recorder.add(y).number for y in group) for group in (results, saved, seeds)]
    inputs, ends = recorder.arguments([[x if _is_inexact(x) else None for x in args], kept])
    swapped = lambda news: {id(y): new for y, new in zip(kept, news)}
    own = {key: y for key, y in swapped(saved).items() if all(id(x) != key for x in args)}
    ctx.saved_tensors = tuple(own.get(id(x), x) for x in ctx.saved_tensors)
    # What the backward reads must be in the record before it, where later calls can find it too.
    recorder.arguments(
        [x for x in (*ctx.saved_tensors, *vars(ctx).values()) if isinstance(x, Tensor)]
    )
    calls, recorder.calls, had_grad, recorder.has_grad = (
        recorder.calls,
        [],
        recorder.has_grad,
        False,
    )
    try:
        zeros = lambda y: torch.zeros_like(y) if isinstance(y, Tensor) else None
        with torch.no_grad():
            found = backward(
                ctx,
                *(swapped(seeds)[id(y)] if id(y) in swapped(seeds) else zeros(y) for y in outputs),
            )
        gradients = recorder.arguments(list(found) if isinstance(found, tuple) else [found])
    finally:
        inner, recorder.calls, recorder.has_grad = recorder.calls, calls, had_grad
    calls.append(WrittenBackward((inputs, ends, gradients), *numbers, inner, users_line()))  # type: ignore[call-arg, arg-type]
    outputs = [swapped(results).get(id(y), y) for y in outputs]
    return tuple(outputs) if isinstance(result, tuple) else outputs[0]

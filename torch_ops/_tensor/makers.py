"""Tensors from nothing. These rows are reached when a size, a number or a model is traced."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._formula import language as to
from .._formula import random
from .._formula.aliases import frozen
from .._formula.context import current_trace
from .._formula.sizes import as_size, is_less, larger, quotient, require
from .._formula.tensors import Index, as_traced, element, lazy, sample
from .._formula.values import Traced, Value, as_value, operate
from .axes import X, broadcast_element, check, check_floating, kind, spread
from .dtypes import converted, like, model_of, rounded_like
from .rows import Family

family = Family("Makers")
row = family.anywhere

_PLACEMENT = {"device", "layout", "memory_format", "pin_memory", "requires_grad"}


def _model(options: dict[str, Any], default: X) -> Value:
    """A value of the dtype that a maker's keywords ask for."""
    dtype = options.pop("dtype", None)
    if options.pop("generator", None) is not None:
        raise TypeError("a formula draws from PyTorch's default generator: seed that one")
    if unknown := options.keys() - _PLACEMENT:
        raise TypeError(f"got an unexpected keyword argument {unknown.pop()!r}")
    return sample(as_traced(default)) if dtype is None else model_of(dtype)


def _filled(shape: Sequence[Any], value: X, model: Value) -> X:
    check(not getattr(value, "shape", ()), f"expected one value to fill with, got {value!r}")
    value = (
        like(value, model)
        if isinstance(value, int) and value in (0, 1)
        else rounded_like(value, model)
    )
    return lazy([*map(as_size, shape)], lambda _: value, computes=False)


def _enter_constant(name: str, number: int) -> None:
    def new(x: X, *sizes: Any, size: Any = None, **options: Any) -> X:
        return _filled(spread(sizes, size), number, _model(options, x))

    row(f"torch.{name}")(lambda *sizes, **options: new(0.0, *sizes, **options))
    row(f"torch.{name}_like")(lambda x, **options: new(x, x.shape, **options))
    row(f".new_{name}")(new)


_enter_constant("zeros", 0)
_enter_constant("ones", 1)
_enter_constant("empty", 0)


@row(".new_full")
def new_full(x: X, size: Sequence[Any], fill_value: X, **options: Any) -> X:
    return _filled(size, fill_value, _model(options, x))


row("torch.full")(
    lambda size, fill_value, **options: new_full(fill_value, size, fill_value, **options)
)
row("torch.full_like")(lambda x, fill_value, **options: new_full(x, x.shape, fill_value, **options))
row("torch.scalar_tensor")(lambda value, **options: new_full(0.0, [], value, **options))


@row("torch.as_tensor")
def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> X:
    return converted(data if isinstance(data, Traced) else to.detach(to.table(data)), dtype)


@row("torch.tensor")
def tensor(data: Any, *, dtype: Any = None, **options: Any) -> X:
    """As in PyTorch, it passes no gradient on. `stack` does."""
    _model(options, 0)
    return to.detach(as_tensor(data, dtype))


@row(".new_tensor")
def new_tensor(x: X, data: Any, **options: Any) -> X:
    return like(tensor(data), _model(options, x))


def _sign(step: X) -> X:
    is_falling = is_less(step, 0)
    return (-1 if is_falling else 1) if isinstance(is_falling, bool) else to.sign(step)


@row("torch.arange")
def arange(start: X = 0, end: X = None, step: X = 1, **options: Any) -> X:
    start, end = (0, start) if end is None else (start, end)
    model = _model(options, as_value(start) + end + step)
    if all(kind(number) != "float" for number in (start, end, step)):
        count = quotient(end - start + step - _sign(step), step)
    elif any(isinstance(number, Value) for number in (start, end, step)):
        raise TypeError("a traced arange counts in integers: scale torch.arange(n) afterwards")
    else:
        count = len(torch.arange(start, end, step))
    require("at_least", operate("ne", step, 0), 1, 0)
    require("at_least", operate("ge", (end - start) * step, 0), 0, -1)
    return lazy(
        [larger(count, 0)], lambda i: rounded_like(start + step * i[0], model), computes=False
    )


@row("torch.linspace")
def linspace(start: X, end: X, steps: Any, **options: Any) -> X:
    model, steps = _model(options, 1.0 * as_value(start) * end), as_size(steps)
    start, end = (like(x, model) if kind(model) == "long" else x for x in (start, end))
    step = operate("div", end - start, larger(steps - 1, 1))

    def at(index: Index) -> X:
        (i,) = index
        is_near_start = operate("lt", i, larger(steps // 2, 1))
        return like(to.where(is_near_start, start + step * i, end - step * (steps - 1 - i)), model)

    return lazy([steps], at)


@row("torch.logspace")
def logspace(start: X, end: X, steps: Any, base: X = 10.0, **options: Any) -> X:
    model = _model(options, 0.0)
    start, end = (like(x, model) if kind(model) == "long" else x for x in (start, end))
    return like(base ** linspace(start, end, steps), model)


@row("torch.eye")
def eye(n: Any, m: Any = None, **options: Any) -> X:
    model, shape = _model(options, 0.0), [as_size(n), as_size(n if m is None else m)]
    return lazy(shape, lambda i: like(i[0] == i[1], model), computes=False)


@family.row("torch.meshgrid")
def meshgrid(*tensors: X, indexing: str | None = None) -> X:
    check(indexing in (None, "ij", "xy"), f'indexing= is "ij" or "xy", got {indexing!r}')
    lines = [x if x.shape else x[None] for x in spread(tensors)]
    check(all(len(x.shape) == 1 for x in lines), "meshgrid takes tensors of one axis")
    axes = list(range(len(lines)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [lines[axis].shape[0] for axis in axes]
    grid = lambda x, axis: lazy(shape, lambda i: element(x, [i[axis]]), x, computes=False)
    return tuple(map(grid, lines, axes))


def _drawn(shape: Sequence[Any], distribution: Callable[[Value], X]) -> X:
    """As in a Python loop, each turn of the enclosing loops draws anew."""
    key = random.new_stream(current_trace().indices)
    return lazy([*map(as_size, shape)], lambda index: distribution(random.key_at(key, index)))


def _enter_distribution(name: str, distribution: Callable[[Value], X]) -> None:
    def draw(x: X, *sizes: Any, size: Any = None, **options: Any) -> X:
        model = _model(options, x)
        if kind(model) != "float":
            raise TypeError(f"in a formula, {name} gives floats: pass dtype=torch.float32")
        return like(_drawn(spread(sizes, size), distribution), model)

    row(f"torch.{name}")(lambda *sizes, **options: draw(0.0, *sizes, **options))
    row(f"torch.{name}_like")(lambda x, **options: draw(x, x.shape, **options))


_enter_distribution("rand", random.uniform)
_enter_distribution("randn", random.normal)


@row(".uniform")
def uniform(x: X, low: X = 0.0, high: X = 1.0) -> X:
    return low + (high - low) * _drawn(x.shape, random.uniform)


@row(".normal")
def normal(x: X, mean: X = 0.0, std: X = 1.0) -> X:
    return mean + std * _drawn(x.shape, random.normal)


@row("bernoulli")
def bernoulli(x: X, p: X = None) -> X:
    return like(_drawn(x.shape, random.uniform) < (x if p is None else p), sample(x))


def _dropped(x: X, p: X, training: X, shape: Sequence[Any]) -> X:
    check(isinstance(p, Value) or 0 <= p <= 1, f"a dropout probability is from 0 to 1, got {p}")
    if training is False or (not isinstance(p, Value) and p == 0):
        return x
    check_floating(x, "dropout")
    p = to.where(training, p, 0.0)
    require("probability", (p >= 0) & (p <= 1), 0, 1)
    kept = _drawn(shape, random.uniform) >= p
    scale = to.where(p < 1, 1 / (1 - p), 0.0)
    return lazy(
        x.shape, lambda i: element(x, i) * to.where(broadcast_element(kept, i), scale, 0), x
    )


@family.row("F.dropout torch.dropout", needs_axes=False, aliases=True)
def dropout(x: X, p: X = 0.5, training: X = True, *, train: X = None) -> X:
    """When it drops nothing it returns `x` itself, as in PyTorch."""
    held = frozen(x)
    result = _dropped(held, p, training if train is None else train, x.shape)
    return x if result is held else result


def _enter_channel_dropout(count: int) -> None:
    def drop(x: X, p: X = 0.5, training: X = True) -> X:
        ranks = (count + 2,) if count == 2 else (count + 1, count + 2)
        check(len(x.shape) in ranks, f"dropout{count}d needs {count + 2} named axes, got {x!r}")
        return _dropped(x, p, training, [*x.shape[:-count], *[1] * count])

    family.row(f"F.dropout{count}d")(drop)


for _count in (1, 2, 3):
    _enter_channel_dropout(_count)


@row("torch._assert_async")
def assert_async(x: X, assert_msg: str = "") -> None:
    require("assertion", as_value(x.reshape(()) if x.shape else x).bool(), 0, 0)

"""Calls that no `__torch_function__` sees. They are wrapped while any formula is being traced."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._device import _device_constructors

from .._core.loader import _C
from .._formula.context import active_recorder, active_trace, current_trace
from .._formula.values import Traced
from .trees import leaves

# PyTorch's parser rejects `zeros(n, 3)` with a traced `n` before it looks for an override.
_MAKERS = {name: getattr(torch, name) for name in ("zeros", "ones", "empty", "rand", "randn")}
_APPLY = torch._C._FunctionBase.apply  # type: ignore[attr-defined]

_lock = threading.Lock()
_traces = 0


def _has_traced(arguments: Any) -> bool:
    return active_trace() is not None and any(isinstance(x, Traced) for x in leaves(arguments))


def _maker(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def make(*sizes: Any, **options: Any) -> Any:
        if _has_traced(sizes):
            return current_trace().table.call(original, sizes, options)
        return original(*sizes, **options)

    return make


def _apply(cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> Any:
    kwargs = kwargs or {}
    if (recorder := active_recorder()) is not None and not recorder.is_quiet:
        return recorder.apply_function(cls, args, kwargs)
    if active_trace() is not None and current_trace().table.is_traced((args, kwargs)):
        return current_trace().table.call(cls, args, kwargs)
    return NotImplemented


@contextmanager
def hooked() -> Iterator[None]:
    global _traces
    with _lock:
        if _traces == 0:
            _C.divert_apply(_APPLY, _apply)
            _device_constructors()  # caches the makers, and must not get the wrappers
            vars(torch).update({name: _maker(maker) for name, maker in _MAKERS.items()})
        _traces += 1
    try:
        yield
    finally:
        with _lock:
            _traces -= 1
            if _traces == 0:
                vars(torch).update(_MAKERS)
                _C.divert_apply(_APPLY, None)

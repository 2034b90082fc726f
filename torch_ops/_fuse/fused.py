"""The object that `to.fuse` returns."""

import functools
import itertools
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, overload

import torch
from torch.compiler import is_dynamo_compiling

from .._core.loader import _C
from .._formula.context import active_recorder, active_trace
from . import compiling
from .places import places_of
from .plan import Plan
from .tracing import Tracer

Target = TypeVar("Target", bound=Callable[..., Any])

_MOST_PLANS = 1024
_MOST_HELD_BYTES = 256 << 20  # in the constants of a function's plans

_NO_TARGET = object()
_numbers = itertools.count()


class Fused:
    def __init__(self, function: Callable[..., Any], name: str, sharded: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        if hasattr(function, "__code__"):  # torch.export reads that of a forward
            self.__code__ = function.__code__
        self._objects, self._globals = places_of(function)
        self._survey = functools.partial(_C.survey, torch.nn.Module, self._objects, self._globals)
        self._token = f"function{next(_numbers)}"
        setattr(compiling.registry, self._token, weakref.ref(self))
        self._tracer = Tracer(function, name, self._survey, sharded)
        self._plans: dict[bytes, Plan] = {}
        self._held_bytes = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Inside torch.compile, PyTorch 2.11 answers `is_exporting()` with True.
        if torch.compiler._is_exporting_flag:
            return self._function(*args, **kwargs)
        if is_dynamo_compiling():
            return compiling.call(self, args, kwargs)
        if active_recorder() is not None:
            return self._function(*args, **kwargs)
        if (trace := active_trace()) is not None:
            with trace.as_eager():
                return self._function(*args, **kwargs)
        key, tensors, _ = self._survey(args, kwargs)
        if key is None:  # it is being traced with symbolic sizes, or by torch.fx
            return self._function(*args, **kwargs)
        return (self._plans.get(key) or self._add_plan(key, args, kwargs))(tensors)

    def _add_plan(self, key: bytes, args: Any, kwargs: Any) -> Plan:
        with self._tracer.lock:
            if key not in self._plans:
                plan = self._tracer.plan(args, kwargs)
                self._held_bytes += plan.held_bytes
                while self._plans and (
                    len(self._plans) >= _MOST_PLANS or self._held_bytes > _MOST_HELD_BYTES
                ):
                    self._held_bytes -= self._plans.pop(next(iter(self._plans))).held_bytes
                self._plans[key] = plan
            return self._plans[key]

    def _prepare(self, args: Any, kwargs: Any) -> tuple[Plan, list[torch.Tensor]]:
        key, tensors, _ = self._survey(args, kwargs)
        return self._add_plan(key, args, kwargs), tensors

    def __repr__(self) -> str:
        return f"<fused {self._function!r}>"

    def __reduce__(self) -> Any:
        function, sharded = self._function, self._tracer.sharded
        if isinstance(function, types.MethodType):
            return _fused_method, (function.__self__, function.__name__, sharded)
        found: Any = sys.modules.get(getattr(function, "__module__", None) or "")
        for name in getattr(function, "__qualname__", "?").split("."):
            found = getattr(found, name, None)
        fuse_again = functools.partial(fuse, sharded=sharded)
        return function.__qualname__ if found is self else (fuse_again, (function,))


class _FusedFunction(Fused):
    """It can be a method. A module's own `forward` must not, or PyTorch 2.11 binds it again."""

    def __get__(self, instance: Any, _owner: Any = None) -> Any:
        if instance is None:
            return self
        if is_dynamo_compiling():  # PyTorch 2.11 cannot trace the making of a method
            return functools.partial(self, instance)
        return types.MethodType(self, instance)


def _fused_method(owner: Any, name: str, sharded: bool = False) -> Fused:
    """Stored pickles name this function, so it keeps its place and its parameters."""
    return Fused(types.MethodType(getattr(type(owner), name), owner), type(owner).__name__, sharded)


@overload
def fuse(target: Target, *, sharded: bool = False) -> Target: ...
@overload
def fuse(*, sharded: bool) -> Callable[[Target], Target]: ...
def fuse(target: Any = _NO_TARGET, *, sharded: bool = False) -> Any:
    """Makes one native operator of a PyTorch function, or of a module's forward.

    A module is changed in place and returned. Raises `to.FuseError` at a call that cannot be fused.
    With `sharded=True` it takes DTensors, which stay sharded: the ranks exchange only halos.
    """
    if target is _NO_TARGET:
        return functools.partial(fuse, sharded=sharded)
    if isinstance(target, (torch.jit.ScriptModule, type)) or not callable(target):
        raise TypeError(
            f"to.fuse takes a function or a module that is not scripted, got {target!r}"
        )
    if isinstance(target, torch.nn.Module):
        if not isinstance(target.forward, Fused):
            target.forward = Fused(target.forward, type(target).__name__, sharded)
        return target
    name = getattr(target, "__name__", type(target).__name__)
    return target if isinstance(target, Fused) else _FusedFunction(target, name, sharded)

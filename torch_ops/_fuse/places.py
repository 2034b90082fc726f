"""Where a function reads Python state that a later call must look at again."""

import dis
import functools
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch


def _globals_named(code: types.CodeType) -> Iterator[str]:
    yield from (i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _globals_named(constant)


def places_of(function: Callable[..., Any]) -> tuple[list[Any], list[tuple[dict[str, Any], str]]]:
    """Objects and cells to look into, and the globals that it names."""
    if isinstance(function, functools.partial):
        objects, names = places_of(function.func)
        return [*objects, function.args, (*function.keywords.values(),)], names
    if isinstance(function, types.MethodType):
        objects, names = places_of(function.__func__)
        return [function.__self__, *objects], names
    if not isinstance(function, types.FunctionType):
        name = "forward" if isinstance(function, torch.nn.Module) else "__call__"
        method = getattr(type(function), name)
        is_python = inspect.isfunction(method)
        return places_of(types.MethodType(method, function)) if is_python else ([], [])
    objects = [*(function.__closure__ or ()), function.__defaults__]
    objects.append((*(function.__kwdefaults__ or {}).values(),))
    names = [
        (function.__globals__, name) for name in dict.fromkeys(_globals_named(function.__code__))
    ]
    inner = places_of(function.__wrapped__) if hasattr(function, "__wrapped__") else ([], [])
    return objects + inner[0], names + inner[1]

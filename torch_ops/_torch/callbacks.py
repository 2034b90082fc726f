"""Calls the Python functions given to `register_backward` and `register_fake`."""

import contextlib
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import torch

from .._core.loader import _C
from .._core.registry import PythonBackward, record_of
from .._core.signature import inspect_function

Results = list[Sequence[torch.Tensor | None]]


def are_same(a: Callable[..., Any] | None, b: Callable[..., Any] | None) -> bool:
    """Whether they must act alike, as when one `def` has run twice."""
    if not (isinstance(a, FunctionType) and isinstance(b, FunctionType)):
        return a is b
    pairs = [
        (a.__globals__, b.__globals__),
        *zip(a.__closure__ or (), b.__closure__ or ()),
        *zip(a.__defaults__ or (), b.__defaults__ or ()),
    ]
    return a.__code__ == b.__code__ and all(x is y for x, y in pairs)


def with_python_backward(definition: _C.Definition, backward: Callable[..., Any]) -> _C.Definition:
    parameters = inspect_function(backward, reads_annotations=False).parameters.values()
    names = ",".join(parameter.name for parameter in parameters)
    keywords = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
    # A function's hash differs between processes, so backwards are named python0, python1, ...
    # in the order in which they are registered.
    registered, number = record_of(definition).python_backwards, 0
    while True:
        changed = definition.with_backward(f"python{number}({names})", None)
        known = registered.setdefault(changed.hash, PythonBackward(backward, keywords))
        if are_same(known.function, backward):
            return changed
        number += 1


def _as_results(definition: _C.Definition, returned: Any, is_single: bool, what: str) -> Results:
    several = isinstance(returned, tuple) or (isinstance(returned, list) and not is_single)
    results: Results = []
    for result in returned if several else [returned]:
        items = result if isinstance(result, list | tuple) else [] if result is None else [result]
        for item in items:
            if not isinstance(item, torch.Tensor | None):
                raise RuntimeError(
                    definition.located(
                        f"its {what} must return tensors, but returned a {type(item).__name__}"
                    )
                )
        results.append(items)
    return results


def call_backward(definition: _C.Definition, arguments: list[Any]) -> Results:
    backward = record_of(definition).python_backwards.get(definition.hash)
    if backward is None:
        raise RuntimeError(
            definition.located("its backward is in Python; import the module that defines it")
        )
    keywords = backward.keyword_only
    count = len(arguments) - len(keywords)
    returned = backward.function(*arguments[:count], **dict(zip(keywords, arguments[count:])))
    inputs = definition.signature.inputs
    return _as_results(definition, returned, len(inputs) == 1 and inputs[0].list, "backward")


def _fake_context(arguments: list[Any]) -> contextlib.AbstractContextManager[Any]:
    """Lets the fake call `torch.library.get_ctx()`, as it could in PyTorch's own register_fake."""
    from torch._guards import detect_fake_mode
    from torch._library import fake_impl

    mode = detect_fake_mode(arguments)
    if mode is None:
        return contextlib.nullcontext()
    context: contextlib.AbstractContextManager[Any] = fake_impl.set_ctx_getter(
        lambda: fake_impl.FakeImplCtx(mode, torch.ops.torch_ops.call.default)
    )
    return context


def call_fake(definition: _C.Definition, arguments: list[Any]) -> Results | None:
    fake = record_of(definition).fake
    if fake is None:
        return None
    with _fake_context(arguments):
        returned = fake(*arguments)
    outputs = definition.signature.outputs
    if not outputs:
        return []
    results = _as_results(definition, returned, len(outputs) == 1, "fake rule")
    if len(results) != len(outputs) or any(
        any(item is None for item in result) or (len(result) != 1 and not output.list)
        for result, output in zip(results, outputs)
    ):
        names = ", ".join(output.name for output in outputs)
        raise RuntimeError(definition.located(f"its fake rule must return each of: {names}"))
    return results

"""Takes a call to PyTorch from a formula to its row."""

import difflib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from .._formula.aliases import Holder, snapshot, view_of
from .._formula.context import current_trace
from .._formula.tensors import Tensor
from .._formula.values import Value, detaches, operate
from . import complex_numbers
from .axes import NEEDS_AXES, elementwise
from .constants import MadeTensors
from .functions import apply_function
from .hooks import hooked
from .rows import FUNCTIONS, METHODS, PROPERTIES, Row
from .trees import leaves, mapped
from .writes import assign

_SYNONYMS = {"axis": "dim", "keepdims": "keepdim"}


def _detached(thing: Any, aliases: bool) -> Any:
    if not isinstance(thing, Holder):
        return thing
    detach = lambda x: operate("detach", x)
    return view_of(thing, detach, lambda _, new: new) if aliases else detach(thing)


def _missing(name: str) -> str:
    close = difflib.get_close_matches(name, METHODS, n=1, cutoff=0.8)
    return (
        f"formulas have no operation {name}{f' (there is {close[0]})' if close else ''}: write it "
        "by index, or call it outside the formula. docs/tensors.md lists those that there are"
    )


class OperatorTable:
    """For one run of a formula's function. `inline` takes the calls of other operators."""

    def __init__(self, inline: Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]) -> None:
        self._inline = inline
        self._made = MadeTensors(self.call)

    @contextmanager
    def watching(self) -> Iterator[None]:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
            hooked(),
            self._made,
        ):
            yield

    def lift(self, tensor: torch.Tensor) -> Any:
        return self._made.lift(tensor)

    def is_traced(self, arguments: Any) -> bool:
        return self._made.is_traced(arguments)

    def _lifted(self, tree: Any) -> Any:
        return mapped(lambda x: self.lift(x) if isinstance(x, torch.Tensor) else x, tree)

    def operate(self, name: str, operands: Sequence[Any]) -> Any:
        operands = mapped(snapshot, self._lifted(operands))
        if not any(isinstance(x, Tensor) for x in operands):
            if any(map(complex_numbers.is_complex, operands)):
                return complex_numbers.operate_on(name, operands)
            return operate(name, *operands)
        each = functools.partial(operate, name)
        if detaches():
            each = lambda *values: operate("detach", operate(name, *values))  # type: ignore[assignment]
        return elementwise(each)(*operands)

    def attribute(self, traced: Any, name: str) -> Any:
        if name in PROPERTIES:
            return self._run(PROPERTIES[name], False, (traced,), {})
        if name not in METHODS:
            raise AttributeError(_missing(name))
        return lambda *args, **kwargs: self._run(*METHODS[name], (traced, *args), kwargs)

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if function in FUNCTIONS:
            return self._run(*FUNCTIONS[function], args, kwargs)
        if isinstance(function, type):
            return apply_function(function, self._lifted(args), self._lifted(kwargs))
        name = getattr(function, "__name__", str(function))
        if isinstance(function, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
            if str(function) == f"aten.{name}" and name in METHODS:
                return self._run(*METHODS[name], args, kwargs)
            with self._made:  # PyTorch turns a mode off while it runs
                return self._inline(function, self._lifted(args), self._lifted(kwargs))
        # The rest of a real tensor's protocol, such as `made.shape` or `1 - made`.
        if name == "__get__":
            return getattr(self.lift(args[0]), function.__self__.__name__)
        if function is getattr(torch.Tensor, name, None) and hasattr(Value, name):
            first, *others = self._lifted(args)
            return getattr(first, name)(*others)
        raise TypeError(_missing(name))

    def _run(
        self, row: Row, is_in_place: bool, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        kwargs = {_SYNONYMS.get(name, name): x for name, x in self._lifted(kwargs).items()}
        args = self._lifted(args)
        if "input" in kwargs:
            args = (kwargs.pop("input"), *args)
        if kwargs.pop("out", None) is not None:
            raise TypeError(f"in a formula, {row.spelling} takes no out=: use out.copy_(result)")
        is_in_place |= kwargs.pop("inplace", False)
        lacks_axes = row.needs_axes and current_trace().setting.is_pointwise
        if lacks_axes and any(isinstance(x, Value) for x in leaves(args[:1])):
            raise TypeError(f"{row.spelling.lstrip('.')} {NEEDS_AXES}")
        if row.writes:
            return row.function(*args, **kwargs)
        given = [*args[: row.aliases], *mapped(snapshot, args[row.aliases :])]
        is_detached = detaches()
        with torch.set_grad_enabled(is_detached or torch.is_grad_enabled()):
            result = row.function(*given, **mapped(snapshot, kwargs))
        if is_in_place:
            assign(args[0], result)
            return args[0]
        if is_detached:
            return mapped(lambda x: _detached(x, row.aliases), result)
        return result if row.aliases else mapped(snapshot, result)

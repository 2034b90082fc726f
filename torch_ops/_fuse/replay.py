"""Makes the calls of a record again, on the tensors of a formula."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .._formula.aliases import frozen, view_or_copy
from .._formula.context import current_trace
from .._formula.sizes import quotient
from .._formula.tensors import as_traced
from .._formula.values import known, term
from .._tensor.dtypes import converted, like, model_of
from .._tensor.functions import with_backward
from .._tensor.rows import FUNCTIONS
from .._tensor.trees import leaves, mapped
from .._tensor.writes import overwrite
from .errors import refusal
from .numbers import Arithmetic, Axis
from .record import Call, Record, Ref, Size, Slot, WrittenBackward
from .recorder import name_of
from .sizes import Oracle, text_of

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": quotient,
    "mod": lambda a, b: a - b * quotient(a, b),
}


def _is_narrow(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex or dtype in (torch.bool, torch.int64))


class Pin(BaseException):
    """A call needs Python numbers in place of some that vary, so the replay must start again."""


class Replay:
    def __init__(
        self, record: Record, oracle: Oracle, numbers: Mapping[int, Any], pinned: dict[int, int]
    ) -> None:
        """`numbers` are those that vary. `pinned` says, by call, 1 for its ints and 2 for all."""
        self._record, self._oracle, self._numbers, self._pinned = record, oracle, numbers, pinned
        self.tensors: dict[int, Any] = {}
        self.sizes: dict[Axis, str] = {}  # of every tensor, for later records to be checked by
        self.literals: set[int] = set()  # the slots whose numbers are in the formula

    def _number(self, leaf: Any, level: int) -> Any:
        if isinstance(leaf, Arithmetic):
            left, right = (self._number(side, level) for side in leaf[1:])
            return known(_ARITHMETIC[leaf.operation](left, right))
        if isinstance(leaf, Axis):
            size = self.tensors[leaf.tensor].shape[leaf.axis]
            return self._oracle.fixed(size) if level else size
        number = self._record.numbers[leaf.position]
        if leaf.position in self._numbers and level < (1 if isinstance(number, int) else 2):
            return self._numbers[leaf.position]
        self.literals.add(leaf.position)
        return number

    def _filled(self, tree: Any, level: int = 0) -> Any:
        def fill(leaf: Any) -> Any:
            if isinstance(leaf, Ref):
                return self.tensors[leaf.tensor]
            if isinstance(leaf, (Size, Slot)):
                return self._number(leaf.origin if isinstance(leaf, Size) else leaf, level)
            return leaf

        return mapped(fill, tree)

    def run(self, calls: Sequence[Any]) -> None:
        for call in calls:
            level = self._pinned.get(id(call), 0)
            try:
                if isinstance(call, WrittenBackward):
                    self._attach(call)
                else:
                    self._call(call, *self._filled(call.arguments, level))
            except (TypeError, ValueError, IndexError, AttributeError, KeyError) as error:
                if level < 2 and any(isinstance(x, (Size, Slot)) for x in leaves(call.arguments)):
                    self._pinned[id(call)] = level + 1
                    raise Pin from None
                what = "this autograd.Function" if call.function is None else name_of(call.function)
                raise refusal(what, str(error), call.place) from None

    def _call(self, call: Call, args: Any, kwargs: Any) -> None:
        trace, infos = current_trace(), self._record.infos
        memories = {
            infos[x.tensor].memory: x
            for x in reversed([*leaves(call.arguments)])
            if isinstance(x, Ref)
        }
        bases = [memories.get(infos[k].memory) for k in call.results]
        row = FUNCTIONS[call.function][0] if call.function in FUNCTIONS else None
        if (
            row is not None
            and (row.family in ("Layers", "Losses") or row.spelling == "F.softmin")
            and "nearest" not in kwargs.get("mode", "")
        ):
            first = next(x for x in leaves(call.arguments) if isinstance(x, Ref))
            if _is_narrow(infos[first.tensor].dtype):
                raise TypeError("it has its own rounding for narrow integers. Convert to floats")
        trace.is_view = any(base is not None for base in bases)
        with torch.set_grad_enabled(not call.is_detached):
            result = trace.table.call(call.function, args, kwargs)
        trace.is_view = False
        is_exact = row is not None and row.family in ("Shapes", "Conversions")
        for k in call.written:
            if _is_narrow(infos[k].dtype):
                overwrite(self.tensors[k], converted(frozen(self.tensors[k]), infos[k].dtype))
        results = [*leaves(result)] if call.results else []
        if len(results) != len(call.results):
            raise ValueError(f"it gives {len(call.results)} tensors, not {len(results)}")
        for k, y, base in zip(call.results, results, bases):
            y, dtype = as_traced(y), infos[k].dtype
            if base is None:
                y = frozen(like(frozen(y), model_of(dtype)))
                y = converted(y, dtype) if _is_narrow(dtype) and not is_exact else y
            elif row is None or not row.aliases:
                trace.is_view = None  # a write to either is refused
                y = view_or_copy(self.tensors[base.tensor], lambda _, y=y: y)  # type: ignore[misc]
                trace.is_view = False
            self._bind(k, y)

    def _bind(self, k: int, y: Any) -> None:
        expected = self._record.infos[k].shape
        if not all(isinstance(size, int) or term(size).is_static for size in y.shape):
            raise ValueError("the size of its result depends on data")
        if (found := tuple(map(self._oracle.value, y.shape))) != expected:
            raise ValueError(f"its result has the shape {expected}, not {found}")
        self.tensors[k] = y
        self.sizes |= {Axis(k, axis): text_of(size) for axis, size in enumerate(y.shape)}

    def _attach(self, call: WrittenBackward) -> None:
        inputs, outputs = mapped(
            lambda x: x if x is None else frozen(x), self._filled(call.arguments[:2])
        )

        def backward(saved: list[Any], seeds: list[Any]) -> Any:
            self.tensors |= dict(zip((*call.saved, *call.seeds), (*saved, *seeds)))
            self.run(call.calls)
            return self._filled(call.arguments[2])

        for k, y in zip(call.results, with_backward(inputs, outputs, backward)):
            self._bind(k, frozen(y))

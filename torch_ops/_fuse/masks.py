"""`out[mask] = f(a[mask])`. No size is needed for it, if `f` is pointwise: it is a `where`.

So `a[mask]` gives a copy of all of `a`, and any other use of that is refused.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._tensor.rows import FUNCTIONS
from .errors import refusal
from .recorder import Recorder, name_of, tensors_in

DEPENDS_ON_MASK = "the size of x[mask] depends on data. Use torch.where(mask, x, 0)"
_HARMLESS = ("dtype", "device", "is_floating_point", "requires_grad", "__repr__")


def _is_mask(key: Any) -> bool:
    return isinstance(key, Tensor) and key.dtype == torch.bool and key.ndim > 0


class Selections:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._masks: dict[
            int, tuple[Tensor, Any]
        ] = {}  # by id: a selection, and what tells its mask

    def _identity(self, mask: Tensor, x: Tensor) -> Any:
        return self._recorder.known(mask), mask._version, x.shape

    def holds(self, x: Tensor) -> bool:
        return id(x) in self._masks

    def without_constant_masks(self, key: Any) -> Any:
        is_known = lambda item: _is_mask(item) and self._recorder.is_constant(item)
        items = key if isinstance(key, tuple) else (key,)
        if not any(map(is_known, items)):
            return key
        return tuple(
            i for item in items for i in (item.nonzero(as_tuple=True) if is_known(item) else [item])
        )

    def concerns(self, name: str, args: Any, tensors: list[Tensor]) -> bool:
        is_selecting = (
            name == "__getitem__" and _is_mask(args[1]) and not self._recorder.is_constant(args[1])
        )
        return is_selecting or (name not in _HARMLESS and any(map(self.holds, tensors)))

    def call(self, function: Any, args: Any, kwargs: Any, whole: Callable[..., Any]) -> Any:
        """`whole(function, *args)` records a call as if no tensor were a selection."""
        name = name_of(function)
        if name in ("__getitem__", "__setitem__") and _is_mask(args[1]) and not self.holds(args[0]):
            x, mask, *value = args
            if self.holds(mask) or x.shape[: mask.ndim] != mask.shape:
                raise refusal(name, DEPENDS_ON_MASK)
            if not value:
                y = whole(torch.clone, x)
                self._masks[id(y)] = y, self._identity(mask, x)
                return y
            if self._masks[id(value[0])][1] == self._identity(mask, x):
                spread = whole(Tensor.__getitem__, mask, (..., *[None] * (x.ndim - mask.ndim)))
                whole(Tensor.copy_, x, whole(torch.where, spread, value[0], x))
                return None
        row = FUNCTIONS[function][0] if function in FUNCTIONS else None
        is_pointwise = (
            row and row.family in ("Pointwise", "Activations", "Conversions") and not row.needs_axes
        )
        masks = [self._masks.get(id(x), (x, None))[1] for x in tensors_in((args, kwargs)) if x.ndim]
        is_operator = name in ("__rsub__", "__rdiv__", "__rtruediv__", "__pow__", "__rpow__")
        if not (is_pointwise or is_operator) or any(mask != masks[0] for mask in masks):
            raise refusal(name, DEPENDS_ON_MASK)
        hidden, self._masks = self._masks, {}
        try:
            y = whole(function, *args, **kwargs)
        finally:
            self._masks = hidden
        self._masks[id(y)] = y, masks[0]
        return y

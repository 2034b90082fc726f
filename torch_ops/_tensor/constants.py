"""Real tensors in a trace. One that the function made is a constant where it meets a traced one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .._formula.aliases import frozen
from .._formula.context import current_trace
from .._formula.stages import table
from .._formula.tensors import element, lazy
from .._formula.values import CAPTURED, Traced, as_value
from .dtypes import tagged, widen
from .trees import leaves

_RANDOM = (
    "this tensor was drawn while the formula was traced, so every call would get the same "
    "numbers: use torch.rand_like of a traced tensor, or to.rand"
)


@dataclass(eq=False)
class _Memory:
    """What a tensor shares with its views."""

    scope: object
    refusal: str | None  # why it cannot be a constant
    traced: Any = None  # what stands for the tensor
    as_lifted: Any = None  # the content of that, until a traced write
    version: int = -1

    @property
    def was_written(self) -> bool:
        """If so, the real tensor is out of date."""
        return self.traced is not None and self.traced._held is not self.as_lifted


@dataclass(eq=False)
class _Made:
    tensor: torch.Tensor  # keeps its id taken
    memory: _Memory
    as_view: Callable[[], Any] | None = None


def _constant(tensor: torch.Tensor) -> Any:
    real = tensor.dtype.to_real() if tensor.is_complex() else tensor.dtype
    if real == torch.float64 and tensor.ndim > 0:
        widen()
    typed = lambda value: tagged(as_value(value), real)
    flat = tensor.detach().resolve_conj().flatten()
    first = flat[0].item() if len(flat) else tensor.new_zeros(()).item()
    bits = flat.contiguous().view(torch.uint8).view(len(flat), tensor.element_size())
    if (bits == bits[:1]).all():
        return lazy(tensor.shape, lambda _: typed(first), computes=False)
    if tensor.ndim == 1 and not (tensor.is_complex() or tensor.dtype == torch.bool):
        # A long `arange` needs no table, and as an index it keeps reads in order.
        step = flat[1].item() - first
        is_whole = all(math.isfinite(v) and v == int(v) and abs(v) < 2**24 for v in (first, step))
        if is_whole and flat.tolist() == [first + step * k for k in range(len(flat))]:
            scale = type(first)(1)
            line = lambda index: typed((int(first) + int(step) * index[0]) * scale)
            return lazy(tensor.shape, line, computes=False)
    elements = table(tensor.tolist())
    return lazy(tensor.shape, lambda index: typed(element(elements, index)), computes=False)


def _shares_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.layout == b.layout == torch.strided and torch._C._is_alias_of(a, b)


class MadeTensors(TorchFunctionMode):
    """Runs the calls that have no traced argument, and notes where their results come from."""

    def __init__(self, call: Callable[[Any, Any, Any], Any]) -> None:
        super().__init__()
        self._call = call
        self._made: dict[int, _Made] = {}

    def is_traced(self, arguments: Any) -> bool:
        return any(
            isinstance(x, Traced) or (id(x) in self._made and self._made[id(x)].memory.was_written)
            for x in leaves(arguments)
        )

    def __torch_function__(
        self, function: Any, _types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self.is_traced((args, kwargs)):
            return self._call(function, args, kwargs)
        if function is torch._C._set_grad_enabled or function is torch.promote_types:
            return function(*args, **kwargs)
        given = [*leaves((args, kwargs))]
        tensors = [x for x in given if isinstance(x, torch.Tensor)]
        versions = [x._version if id(x) in self._made else None for x in tensors]
        generator_before = torch.get_rng_state()
        result = function(*args, **kwargs)
        refusal = next(filter(None, map(self._refusal, tensors)), None)
        if (
            not torch.equal(generator_before, torch.get_rng_state())
            or any(isinstance(x, torch.Generator) for x in given)
            or getattr(function, "__name__", "").startswith(("rand", "normal", "bernoulli"))
        ):
            refusal = _RANDOM
        for tensor, version in zip(tensors, versions):
            if version is not None and version != tensor._version:
                memory = self._made[id(tensor)].memory
                memory.refusal = memory.refusal or refusal
        for position, tensor in enumerate(leaves(result)):
            if not isinstance(tensor, torch.Tensor) or any(tensor is x for x in tensors):
                continue
            base = next((x for x in tensors if _shares_memory(x, tensor)), None)
            if base is not None and id(base) in self._made:
                again = lambda k=position: [*leaves(self._call(function, args, kwargs))][k]
                self._made[id(tensor)] = _Made(tensor, self._made[id(base)].memory, again)
            else:
                memory = _Memory(current_trace().scope, refusal)
                self._made[id(tensor)] = _Made(tensor, memory)
        return result

    def _refusal(self, tensor: torch.Tensor) -> str | None:
        made = self._made.get(id(tensor))
        return CAPTURED if made is None else made.memory.refusal

    def lift(self, tensor: torch.Tensor) -> Any:
        if refusal := self._refusal(tensor):
            raise TypeError(refusal)
        made = self._made[id(tensor)]
        if made.as_view is not None:
            return made.as_view()
        memory = made.memory
        with torch._C.DisableTorchFunction(), torch.enable_grad():
            if not memory.was_written and memory.version != tensor._version:
                constant = frozen(_constant(tensor))
                memory.traced = constant if memory.traced is None else memory.traced
                memory.traced._held = memory.as_lifted = constant._held
                memory.traced._scope, memory.version = memory.scope, tensor._version
        return memory.traced

"""Keeps the account of one run of a function: its tensors, and the calls that made them.

A tensor that comes from Python numbers alone is a *constant*. It is really computed, so that Python
may read it. The operator computes it again if that is exact and cheap, and else takes it as an
input.
"""

import numbers
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._tensor.rows import FUNCTIONS
from .._tensor.trees import leaves, mapped
from .._torch.dtensor import is_dtensor
from .errors import refusal, users_line
from .numbers import Axis, SizedFloat, SizedInt, origin_of, size_of
from .proxies import Proxy, attach, proxy_like
from .record import Call, Info, Record, Ref, Size, info_of

_EXACT_FAMILIES = {"Shapes", "Indexing", "Conversions"}
_FILLS = ("zeros", "ones", "full", "empty", "eye", "fill", "where", "meshgrid")


@dataclass(eq=False)
class Memory:
    """What a tensor shares with its views."""

    number: int
    is_constant: bool = False  # so the real tensors hold its values
    is_sized: bool = False  # a constant that depends on some size
    was_constant: bool = False
    requires_grad: bool = False  # since a write. Autograd does not know a constant's views as such


@dataclass(eq=False)
class Known:
    tensor: Tensor  # as the function has it
    memory: Memory
    number: int | None = None  # None for a constant that the record does not have yet
    proxy: Proxy | None = None
    is_detached_view: bool = False


def _storage_of(x: Tensor) -> int:
    return (x.meta if isinstance(x, Proxy) else x).untyped_storage()._cdata  # type: ignore[no-any-return]


def tensors_in(tree: Any) -> list[Tensor]:
    return [x for x in leaves(tree) if isinstance(x, Tensor)]


def name_of(function: Any) -> str:
    name = getattr(function, "__name__", str(function))
    return function.__self__.__name__ if name in ("__get__", "__set__") else name  # type: ignore[no-any-return]


class Recorder:
    def __init__(self, takes_shards: bool = False) -> None:
        self._takes_shards = takes_shards
        self.is_quiet = False  # inside a call that is being recorded
        self.has_grad = torch.is_grad_enabled()  # as the caller has it
        self.detaches = False  # inside the forward of an autograd.Function
        self.infos: list[Info] = []
        self.calls: list[Any] = []
        self.inputs: dict[int, Tensor] = {}  # the real tensor for each input's number
        self.steady: set[int] = set()
        self.read_constants: list[Proxy] = []
        self.selections: Any  # the results of x[mask]
        self.apply_function: Callable[..., Any]  # takes the place of autograd.Function.apply
        self._known: dict[int, Known] = {}
        self._memories: dict[int, Memory] = {}  # by storage

    @contextmanager
    def quiet(self) -> Iterator[None]:
        before, self.is_quiet = self.is_quiet, True
        try:
            yield
        finally:
            self.is_quiet = before

    def _memory_of(self, x: Tensor) -> Memory:
        with self.quiet():
            return self._memories.setdefault(_storage_of(x), Memory(len(self._memories)))

    def _number(self, known: Known) -> int:
        known.number = len(self.infos)
        with self.quiet():
            self.infos.append(info_of(known.tensor, known.memory.number))
        return known.number

    def add(self, proxy: Proxy) -> Known:
        known = self._known[id(proxy)] = Known(proxy, self._memory_of(proxy), proxy=proxy)
        self._number(known)
        return known

    def add_input(self, x: Tensor, is_captured: bool) -> Proxy:
        if is_dtensor(x) and not self._takes_shards:
            raise refusal("a DTensor", "that needs to.fuse(..., sharded=True)")
        is_plain = type(x).__torch_dispatch__ is Tensor.__torch_dispatch__ or is_dtensor(x)
        if x.layout != torch.strided or x.is_nested or x.is_quantized or not is_plain:
            raise refusal(f"a {type(x).__name__}", "only plain, dense tensors can be inputs")
        with self.quiet():
            proxy = proxy_like(x, x.requires_grad)
        known = self._known[id(x)] = self.add(proxy)
        assert known.number is not None
        self.inputs[known.number] = x
        if is_captured:
            self.steady.add(known.number)
        return proxy

    def add_constant(self, x: Tensor, is_sized: bool = False) -> Known:
        memory = self._memory_of(x)
        memory.is_constant = memory.was_constant = True
        memory.is_sized |= is_sized
        return self._known.setdefault(id(x), Known(x, memory))

    def known(self, x: Tensor) -> Known:
        """A real tensor that the function did not make is one that it captured."""
        if id(x) not in self._known:
            if isinstance(x, Proxy):
                raise refusal("this tensor", "it was kept from a trace, or made out of sight")
            self.add_input(x, is_captured=True)
        return self._known[id(x)]

    def is_constant(self, x: Tensor) -> bool:
        return id(x) in self._known and self._known[id(x)].memory.is_constant

    def is_traced(self, x: Tensor) -> bool:
        """Whether it is without data, or with data that a traced write has made out of date."""
        known = self._known.get(id(x))
        is_stale = known is not None and known.memory.was_constant and not known.memory.is_constant
        return is_stale or isinstance(x, Proxy)

    def stand_in(self, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        known = self.known(x)
        if known.proxy is None:
            with self.quiet():
                known.proxy = proxy_like(x, x.requires_grad)
                self._memories[_storage_of(known.proxy)] = known.memory
            self._known[id(known.proxy)] = known
        if known.memory.requires_grad and not (known.proxy.requires_grad or known.is_detached_view):
            with self.quiet():
                attach(known.proxy)
        known.proxy.constant = known.tensor if known.memory.is_constant else None
        return known.proxy

    def ref(self, x: Tensor) -> Ref:
        known = self.known(x)
        if known.number is None:
            if not known.memory.is_constant:
                raise refusal("this view", "its base was written after it was taken: take it again")
            with self.quiet():
                self.inputs[number := self._number(known)] = known.tensor.detach().clone()
            self.infos[number] = info_of(self.inputs[number], -1 - number)
            if not known.memory.is_sized:
                self.steady.add(number)
            # The input itself must stay as it is for the next call.
            copy = self._number(known)
            self.calls.append(Call(torch.clone, ((Ref(number),), {}), (copy,), (), False, ""))
        assert known.number is not None
        return Ref(known.number)

    def size(self, x: Tensor, axis: int, value: int) -> int:
        known = self._known.get(id(x))
        if known is None or value < 2 or (known.number in self.steady and value <= 8):
            return value
        if known.memory.is_constant:
            return SizedInt(value) if known.memory.is_sized else value
        return size_of(value, self, Axis(self.ref(x).tensor, axis))

    def _recorded(self, leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return self.ref(leaf)
        if isinstance(leaf, SizedInt) and leaf.recorder is self:
            return Size(origin_of(leaf, self))
        if isinstance(leaf, (np.ndarray, np.generic)):
            return leaf.tolist()
        if isinstance(leaf, range):
            return list(leaf)
        is_odd = isinstance(leaf, numbers.Real) and not isinstance(leaf, (int, float))
        return float(leaf) if is_odd else leaf

    def arguments(self, tree: Any) -> Any:
        def unsized(branch: Any) -> Any:
            if isinstance(branch, dict):
                return {key: unsized(item) for key, item in branch.items()}
            if isinstance(branch, (tuple, list)):
                return (tuple if isinstance(branch, tuple) else list)(map(unsized, branch))
            return branch

        return mapped(self._recorded, unsized(tree))

    def _note(
        self,
        function: Any,
        args: Any,
        kwargs: Any,
        new: Sequence[Tensor],
        written: Sequence[Tensor],
    ) -> None:
        if (
            function in FUNCTIONS
            and FUNCTIONS[function][0].family == "Conversions"
            and name_of(function) not in ("detach", "data", "clone")
        ):
            if new[0].device != args[0].device:
                raise refusal(name_of(function), "one operator runs on one device")
            function, args, kwargs = Tensor.to, (args[0], new[0].dtype), {"copy": True}
        arguments = self.arguments((args, {k: x for k, x in kwargs.items() if k != "device"}))
        is_detached = self.detaches or (self.has_grad and not torch.is_grad_enabled())
        if any(self.known(x).is_detached_view for x in written):
            if any(x.requires_grad for x in tensors_in((args, kwargs))) and not is_detached:
                raise refusal(
                    name_of(function), "it writes a gradient's history into a detached view"
                )
            is_detached = True
        results = []
        for y in new:
            known = self._known.get(id(y)) or self.add(y)  # type: ignore[arg-type]
            results.append(self._number(known) if known.number is None else known.number)
            base = self.known(args[0]) if args and isinstance(args[0], Tensor) else None
            if base is not None and base.memory is known.memory:
                known.is_detached_view = base.is_detached_view or name_of(function) in (
                    "detach",
                    "data",
                )
        targets = tuple(self.ref(x).tensor for x in written)
        self.calls.append(
            Call(function, arguments, (*results,), targets, is_detached, users_line())
        )

    def call(
        self,
        function: Any,
        args: Any,
        kwargs: Any,
        run: Callable[[Callable[[Any], Any]], Any],
        written: Sequence[Tensor],
    ) -> Any:
        """Records `function` of the table. `run(each)` makes the call on `each(argument)`."""
        originals = {id(self.stand_in(x)): x for x in tensors_in((args, kwargs))}
        self.read_constants = []
        with self.quiet():
            result = run(self.stand_in)
            numbers = {
                id(originals[id(x)]): x.constant.item()
                for x in self.read_constants
                if id(x) in originals and x.constant is not None
            }
            args, kwargs = mapped(lambda x: numbers.get(id(x), x), (args, kwargs))
            made = tensors_in(result)
            if (
                written
                or function is torch._assert_async
                or any(id(y) not in originals for y in made)
            ):
                is_itself = len(made) == 1 and id(made[0]) in originals
                self._note(function, args, kwargs, [] if is_itself else made, written)
            for known in map(self.known, written):
                known.memory.is_constant = False
                known.memory.requires_grad |= (
                    known.memory.was_constant and self.stand_in(known.tensor).requires_grad
                )
        return mapped(lambda y: originals.get(id(y), y), result)

    def become(self, x: Tensor, view: Proxy) -> None:
        """For `unsqueeze_` and its kin, which give a tensor another shape."""
        known = self.known(x)
        if not isinstance(x, Proxy) or known.number in self.inputs:
            raise refusal("a change of shape in place", "it is no local tensor. Drop the `_`")
        with self.quiet():
            x.take_layout_of(view)
        known.number = self.known(view).number

    def constant_call(self, function: Any, args: Any, kwargs: Any, run: Callable[[], Any]) -> Any:
        """`function` is None if the table does not have it."""
        given = tensors_in((args, kwargs))
        with self.quiet():
            versions, generator = [x._version for x in given], torch.get_rng_state()
            result = run()
            if not torch.equal(generator, torch.get_rng_state()):
                raise refusal(
                    "this draw", "an operator has only rand, randn, bernoulli and dropout"
                )
            is_sized = any(isinstance(x, (SizedInt, SizedFloat)) for x in leaves((args, kwargs)))
            is_sized |= any(self.known(x).memory.is_sized for x in given)
            written = {self.known(x).memory for x, was in zip(given, versions) if x._version != was}
            for known in self._known.values() if written else ():
                if known.memory in written:
                    known.number = None
            new = [y for y in tensors_in(result) if not any(y is x for x in given)]
            for y in new:
                if y.layout != torch.strided:
                    raise refusal("a sparse tensor", "only dense tensors can be inputs")
                self.add_constant(y, is_sized)
            is_whole = len(new) == len(tensors_in(result)) > 0 and not written
            if is_whole and self._is_repeated(function, given, new):
                self._note(function, args, kwargs, new, [])
        return result

    def _is_repeated(self, function: Any, given: Sequence[Tensor], new: Sequence[Tensor]) -> bool:
        """Whether the operator computes these constants itself."""
        if function not in FUNCTIONS or any(x.device != new[0].device for x in given):
            return False
        row = FUNCTIONS[function][0]
        if any(self.known(x).memory is self.known(new[0]).memory for x in given):
            return True
        if any(self.known(x).number is None for x in given) or "tensor" in row.spelling:
            return False
        if not any(x.is_floating_point() or x.is_complex() for x in (*given, *new)):
            return row.family != "Reductions"
        return row.family in _EXACT_FAMILIES or any(word in row.spelling for word in _FILLS)

    def finish(self, outputs: Sequence[Tensor]) -> Record:
        numbered = [self.ref(y).tensor for y in outputs]
        record = Record(self.infos, self.calls, [*self.inputs], numbered)
        record.drop_unused()
        record.take_numbers(self.steady)
        return record

    def close(self) -> None:
        """Lets go of every tensor.

        Proxies point back here, and autograd saves them in C++, where Python's collector finds no
        cycles. So the caller's tensors would otherwise never be freed.
        """
        self.inputs, self._known, self.read_constants, self.selections = {}, {}, [], None

"""Picks the member for a call, and adapts the call to it."""

import functools
import math
import operator
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .._core.loader import _C
from .._core.registry import OperatorRecord
from .._formula.context import active_recorder, active_trace, current_trace
from .._formula.values import KindError
from .._torch.dynamo import in_order
from .composite import Composite
from .define import choices_of
from .inlining import make_table
from .members import Traced, traced, undisturbed
from .overlaps import are_same, overlap, overlaps_itself
from .recipe import Choice, Recipe

_NUMBERS = (bool, int, float, complex)


@dataclass(frozen=True)
class Member:
    record: OperatorRecord
    traced: Traced
    entry: Callable[[tuple[Any, ...], dict[str, Any]], Any]  # may write the mutated inputs itself
    positions: Sequence[int]  # of its parameters among the family's
    mutated: Sequence[int]  # among the family's parameters
    complex_inputs: Sequence[int]  # among its own
    complex_outputs: Sequence[int]
    outputs: int  # that the caller gets


def _type_of(x: Any) -> Any:
    return (x.dtype, x.ndim == 0) if isinstance(x, Tensor) else type(x)


def _batch_of(tensors: Sequence[tuple[Tensor, int]]) -> list[Any]:
    batch: list[Any] = []
    for x, rank in tensors:
        own = [*x.shape[: max(x.ndim - rank, 0)]]
        batch[:0] = own[: max(len(own) - len(batch), 0)]
        for axis in range(-len(own), 0):
            batch[axis] = own[axis] if batch[axis] == 1 else batch[axis]
    return batch


def _seeds(batch: Sequence[Any], count: int, device: torch.device) -> list[Tensor]:
    """Their sum is a new seed plus each batch element's position. Two are smaller than one."""
    seed = torch.randint(2**62, (), device=device)
    if not batch:
        return [seed, torch.zeros((), dtype=torch.int64, device=device)][:count]
    rows = torch.arange(math.prod(batch[:-1]), device=device).view(*batch[:-1], 1)
    return [seed + rows * batch[-1], torch.arange(batch[-1], device=device)]


class Family:
    def __init__(
        self,
        name: str,
        place: str,
        module: str | None,
        recipe: Recipe,
        define: Callable[[str, Traced], OperatorRecord],
    ) -> None:
        """`define` makes a native operator of that short name."""
        self.name, self.recipe, self._define = name, recipe, define
        self.module = module  # whose import defines it
        self.location = f"{name} ({place}): "
        self.names = tuple(recipe.python.parameters)
        parameters = recipe.python.parameters.values()
        self.defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._inputs = [(self.names.index(spec.name), spec) for spec in recipe.signature.inputs]
        self._tensors = [position for position, _ in self._inputs]
        self._written = [(position, spec) for position, spec in self._inputs if spec.mutated]
        self._statics = [self.names.index(name) for name in recipe.statics]
        self._by_call: dict[tuple[Any, ...], Member] = {}
        self._by_choice: dict[Choice, Member] = {}
        self._lock = threading.RLock()
        self.default: Member | None = None
        self.composite: Composite

    def start(self, first: tuple[Choice, Traced] | None) -> None:
        """`first` is what was traced at the definition."""
        outputs = None if self.recipe.is_pointwise else len(self.recipe.signature.outputs)
        if first is not None:
            self.default = self._add(*first)
            outputs = self.default.outputs
        self.composite = Composite(self, outputs)

    def _error(self, message: str) -> RuntimeError:
        return RuntimeError(self.location + message)

    def _static_value(self, name: str, value: Any) -> Any:
        static = self.recipe.statics[name]
        accepted = {int: (int, torch.SymInt), float: (int, float)}.get(static.type, static.type)
        if static.type is int and hasattr(value, "__index__") and not isinstance(value, Tensor):
            value = operator.index(value)
        if not isinstance(value, accepted):
            raise self._error(f"expected {static.type.__name__} for '{name}', but got {value!r}")
        if static.allowed is not None and value not in static.allowed:
            raise self._error(f"'{name}' is one of {list(static.allowed)}, but got {value!r}")
        return static.type(value)

    def choice_for(self, values: Sequence[Any]) -> Choice:
        constants = {
            n: self._static_value(n, values[self.names.index(n)]) for n in self.recipe.statics
        }
        groups: list[list[Any]] = [[] for _ in self.recipe.signature.groups]
        complex_inputs = set()
        for position, spec in self._inputs:
            x = values[position]
            if x is None and spec.optional:
                constants[spec.name] = None
                continue
            if not isinstance(x, Tensor if spec.mutated else (Tensor, *_NUMBERS)):
                raise self._error(
                    f"expected a tensor for '{spec.name}', but got {type(x).__name__}"
                )
            if spec.dtype is None:
                groups[spec.group].append(x)
                if isinstance(x, complex) or (isinstance(x, Tensor) and x.is_complex()):
                    complex_inputs.add(spec.name)
        complex_inputs |= self.recipe.always_complex() - constants.keys()
        dtypes = tuple(map(self._real_dtype, groups))
        return Choice(
            tuple(constants.items()), frozenset(complex_inputs), dtypes, self._aliases(values)
        )

    def _aliases(self, values: Sequence[Any]) -> tuple[tuple[str, str], ...]:
        """Raises if a write would reach another argument in any other way."""
        aliases: dict[str, str] = {}
        for k, written in self._written:
            x = values[k]
            if not isinstance(x, Tensor) or written.name in aliases:
                continue
            if overlaps_itself(x):
                raise self._error(f"'{written.name}' is written in place, and its elements overlap")
            for position, spec in self._inputs:
                other = values[position]
                if (
                    position == k
                    or not isinstance(other, Tensor)
                    or not torch._C._is_alias_of(x, other)
                ):
                    continue
                if are_same(x, other) and spec.rank == written.rank:
                    aliases[spec.name] = written.name
                elif overlap(x, other):
                    raise self._error(
                        f"'{written.name}' is written, and overlaps '{spec.name}': pass a clone"
                    )
        return tuple(aliases.items())

    def _real_dtype(self, group: Sequence[Any]) -> torch.dtype:
        """As in PyTorch, a tensor with no axes widens others only if they are not floats."""
        tensors = [x for x in group if isinstance(x, Tensor)]
        floats = [x for x in tensors if x.is_floating_point() or x.is_complex()]
        dtypes = [x.dtype for x in floats if x.ndim > 0] or [x.dtype for x in floats]
        dtype = functools.reduce(torch.promote_types, dtypes or [torch.get_default_dtype()])
        if any(isinstance(x, complex) or (isinstance(x, Tensor) and x.is_complex()) for x in group):
            dtype = torch.promote_types(dtype, torch.complex64)
        if dtype.is_complex and dtype not in self.recipe.dtypes:
            raise self._error(f"it got {dtype}, which its dtypes= do not list")
        return dtype.to_real()

    def member_for(self, values: Sequence[Any]) -> Member:
        key = (
            *[_type_of(values[k]) for k in self._tensors],
            *[repr(values[k]) for k in self._statics],  # tells 1 from True, and 0.0 from -0.0
            self._written and self._aliases(values) or None,
        )
        member = self._by_call.get(key)
        if member is None:
            member = self.member_of(self.choice_for(values))
            is_symbolic = any(isinstance(values[k], torch.SymInt) for k in self._statics)
            if not is_symbolic and any(isinstance(values[k], Tensor) for k in self._tensors):
                self._by_call[key] = member
        return member

    def member_of(self, choice: Choice) -> Member:
        with self._lock:
            member = self._by_choice.get(replace(choice, dtypes=()))
            return (
                member
                or self._by_choice.get(choice)
                or undisturbed(lambda: self._add(choice, traced(self.recipe, choice, make_table)))
            )

    def _add(self, choice: Choice, own: Traced) -> Member:
        record = self._define(f"{self.name.partition('::')[2]}__{own.digest}", own)
        setting, parameters = own.setting, list(own.python.parameters)
        tensors = [spec.name for spec in own.signature.inputs]
        written = [tensors.index(name) for name in setting.mutated]
        outputs = len(record.definition.signature.outputs)
        registered = record.op._parameters.registered_name
        member = Member(
            record,
            own,
            _C.make_entry(registered, record.overload, {}, written),
            [self.names.index(name) for name in parameters if name in self.names],
            [self.names.index(name) for name in setting.mutated],
            [k for k, name in enumerate(parameters) if name in setting.complex_tensors],
            [k for k in range(outputs) if f"->{k}" in setting.complex_tensors],
            outputs - len(written),
        )
        if self.default is not None and member.outputs != self.default.outputs:
            raise self._error(
                f"it returns {self.default.outputs} outputs by default, but {member.outputs} here"
            )
        generic = replace(choice, dtypes=())
        self._by_choice[choice if own.findings.reads_dtype else generic] = member
        return member

    def arguments_for(self, member: Member, values: Sequence[Any]) -> list[Any]:
        arguments = [values[k] for k in member.positions]
        setting = member.traced.setting
        may_save = member.mutated and torch.is_grad_enabled()
        if may_save and any(isinstance(x, Tensor) and x.requires_grad for x in arguments):
            arguments = self._with_copies(member, values)
        for k in member.complex_inputs:
            arguments[k] = self._real_view(arguments[k], member.positions[k], values)
        if not (setting.seeds or member.traced.findings.widens):
            return arguments
        given = [(values[k], spec) for k, spec in self._inputs if isinstance(values[k], Tensor)]
        device = max((x.device for x, _ in given), key=lambda d: d.type != "cpu", default="cpu")
        if setting.seeds:
            batch = _batch_of([(x, spec.rank) for x, spec in given if spec.batched])
            arguments += _seeds(batch, len(setting.seeds), device)
        if member.traced.findings.widens:
            arguments.append(torch.zeros((), dtype=torch.float64, device=device))
        return arguments

    def _real_view(self, x: Any, position: int, values: Sequence[Any]) -> Tensor:
        if not (isinstance(x, Tensor) and x.is_complex() and x.ndim > 0):
            # With its new axis it would widen the others.
            spec = dict(self._inputs)[position]
            own = spec.dtype and getattr(torch, spec.dtype)
            dtype = own or self.choice_for(values).dtypes[spec.group].to_complex()
            x = x.to(dtype) if isinstance(x, Tensor) else torch.tensor(x, dtype=dtype)
        return torch.view_as_real(x.resolve_conj())

    def _with_copies(self, member: Member, values: Sequence[Any]) -> list[Any]:
        """The backward reads the inputs as they were."""
        for k in member.mutated:
            root = values[k] if values[k]._base is None else values[k]._base
            is_seen = self.names[k] in member.traced.findings.seen_writes
            if is_seen and root.is_leaf and root.requires_grad:
                raise self._error(
                    f"'{self.names[k]}' is a leaf that requires grad, so it cannot be written: "
                    "call the operator under torch.no_grad()"
                )
        return [values[k].clone() if k in member.mutated else values[k] for k in member.positions]

    def finish(
        self, member: Member, values: Sequence[Any], arguments: Sequence[Any], result: Any
    ) -> list[Tensor]:
        """Carries out the writes that the kernel did not, and returns the outputs."""
        outputs = list(result) if isinstance(result, tuple) else [result]
        written = [any(y is x for x in arguments) for y in outputs[member.outputs :]]
        for k in member.complex_outputs:
            outputs[k] = torch.view_as_complex(outputs[k])
        writes = [
            (self.names[k], values[k], new)
            for k, new, is_done in zip(member.mutated, outputs[member.outputs :], written)
            if not is_done
        ]
        for name, target, new in writes:
            if target.shape != new.shape:
                raise self._error(
                    f"'{name}' is written in place, so it cannot be broadcast from "
                    f"{list(target.shape)} to {list(new.shape)}"
                )
            if not torch.can_cast(new.dtype, target.dtype):
                raise self._error(f"'{name}' is {target.dtype}, so it cannot take {new.dtype}")
        for name, target, new in writes:
            is_seen = name in member.traced.findings.seen_writes
            with torch.set_grad_enabled(is_seen and torch.is_grad_enabled()):
                target.copy_(new)
        return outputs[: member.outputs]

    def run(self, values: Sequence[Any]) -> list[Tensor]:
        member = self.member_for(values)
        arguments = self.arguments_for(member, values)
        return self.finish(member, values, arguments, member.entry((*arguments,), {}))

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        values = (
            args if len(args) == len(self.names) and not kwargs else in_order(self, args, kwargs)
        )
        if active_trace() is not None and current_trace().table.is_traced(values):
            return current_trace().table.call(self.composite.overload, values, {})
        if active_recorder() is not None:
            return self.composite.overload(*values)
        if torch.compiler.is_exporting() or any(isinstance(x, torch.fx.Proxy) for x in values):
            return self.composite.call(values, {})
        outputs = self.run(values)
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def members_for(
        self, options: Mapping[str, Any], dtypes: Sequence[torch.dtype]
    ) -> Iterator[tuple[Member, torch.dtype]]:
        """Those that calls in `dtypes` may need. `options` override the defaults."""
        optional = [spec.name for spec in self.recipe.signature.inputs if spec.optional]
        given = {**self.defaults, **options}
        if unknown := options.keys() - {*self.recipe.statics, *optional}:
            raise self._error(f"'{unknown.pop()}' is neither static nor an optional tensor")
        if missing := self.recipe.statics.keys() - given.keys():
            raise self._error(f"the static parameter '{missing.pop()}' has no default")
        constants = [(name, self._static_value(name, given[name])) for name in self.recipe.statics]
        constants += [(name, None) for name in optional if given.get(name, True) is None]
        for dtype in dtypes:
            for choice in choices_of(self.recipe, tuple(constants), dtype):
                with suppress(KindError):
                    yield self.member_of(choice), dtype.to_real()

    def source(self, device: Any, dtype: torch.dtype, backward: bool) -> str:
        for member, real in self.members_for({}, [dtype]):
            return str(member.record.op.source(device, real, backward))
        raise self._error(f"it does not take {dtype}")

    def describe(self) -> str:
        if self.default is None:
            return "each value of its static parameters is traced at its first call"
        return f"by default it runs {self.default.record.op}"

"""A record as a formula, and the test of whether that serves another record."""

import dataclasses
import inspect
import re
import threading
from collections.abc import Sequence
from typing import Any

import torch

from .._core.signature import dtype_name
from .._family.inlining import make_table
from .._family.members import traced as trace_recipe
from .._family.recipe import Choice, Recipe
from .._formula.aliases import frozen
from .._formula.context import current_trace
from .._library import Library
from .._op import Op
from .._tensor.shapes import permuted
from .errors import FuseError
from .numbers import Axis
from .record import Record
from .replay import Pin, Replay
from .sizes import Oracle, Solution, evaluated, fits_a_shape_string, names_in, text_of, traced

_MOST_TENSORS = 64
_MANY_NUMBERS = 12  # that vary; beyond this, equal ones share an argument
_MOST_REPLAYS = 200
_SIZES_PER_CARRIER = 2  # so that their product fits in 64 bits

_library = Library("torch_ops_fused")
_defining = threading.Lock()
_ops: dict[str, Op] = {}


class _Explored(BaseException):
    """Ends a replay whose outputs are not declared yet."""


def inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def values_of(record: Record) -> dict[str, Any]:
    """Of the names that a solution starts with."""
    sizes = [size for k in record.inputs for size in record.infos[k].shape]
    named = {f"s{k}": size for k, size in enumerate(sizes)}
    return named | {f"c{k}": number for k, number in enumerate(record.numbers)}


class _Draft:
    """Replays a record until that teaches nothing new.

    Each tensor is declared with its axes in memory order. A size that is no whole axis of an input
    is one of a *carrier*, an empty tensor, since a loop's length may not be an attribute's.
    """

    def __init__(self, record: Record, varying: set[int]) -> None:
        self.record = record
        self.varying = varying - {*record.short_axes.values()}
        self.solution = Solution(values_of(record), {f"c{k}" for k in self.varying})
        firsts: dict[str, int] = {}
        for k in sorted(self.varying) if len(self.varying) > _MANY_NUMBERS else ():
            number = record.numbers[k]
            if (first := firsts.setdefault(repr(number), k)) != k and number == number:
                self.solution.definitions[f"c{k}"] = f"c{first}"
        self.axes: dict[int, list[str]] = {}
        self.literals: set[int] = set()
        names = (f"s{k}" for k in range(len(self.solution.values)))
        for k in record.inputs:
            self.axes[k] = []
            for axis, (size, name) in enumerate(zip(record.infos[k].shape, names)):
                slot = record.short_axes.get(Axis(k, axis))
                is_short = slot is not None and slot not in varying
                self.axes[k].append(str(size) if size < 2 or is_short else name)
                self.literals |= {slot} if is_short else set()  # type: ignore[arg-type]
        self.pinned: dict[int, int] = {}
        self.mutated: list[int] = []
        self.output_axes: list[list[str]] | None = None
        self.widens = any(
            record.infos[k].dtype.to_real() == torch.float64 for k in self._results(record.calls)
        )

    def _results(self, calls: Sequence[Any]) -> list[int]:
        return [k for c in calls for k in (*c.results, *self._results(getattr(c, "calls", ())))]

    def _declared(self, k: int, axes: Sequence[str]) -> str:
        info = self.record.infos[k]
        listed = ", ".join(self.solution.expanded(axes[axis]) for axis in info.order)
        return f"{dtype_name(info.dtype)}[{listed}]"

    def recipe(self) -> Recipe:
        record, solution = self.record, self.solution
        axes = [solution.expanded(axis) for k in record.inputs for axis in self.axes[k]]
        numbers = [solution.expanded(f"c{k}") for k in sorted(self.varying)]
        others = [axis for own in self.output_axes or () for axis in own]
        used = dict.fromkeys(names_in(" ".join(axes + numbers + others)))
        self.attributes = [name for name in used if name in solution.attributes]
        whole = {axis.strip("()") for axis in axes}
        carried = [name for name in used if name not in solution.attributes and name not in whole]
        self.carriers = [
            carried[k : k + _SIZES_PER_CARRIER] for k in range(0, len(carried), _SIZES_PER_CARRIER)
        ]
        inputs = [self._declared(k, self.axes[k]) for k in record.inputs]
        inputs += [f"bool[0, {', '.join(names)}]" for names in self.carriers]
        # It gives a device to a function with no input, and makes the kernel compute in float64.
        self.anchor = torch.float64 if self.widens else None if record.inputs else torch.float32
        inputs += [f"{dtype_name(self.anchor)}[]"] if self.anchor else []
        if max(len(inputs), len(record.outputs)) > _MOST_TENSORS:
            raise FuseError(
                f"cannot fuse a function of more than {_MOST_TENSORS} tensors: fuse its parts"
            )
        outputs = (
            ["bool[]"]
            if self.output_axes is None
            else [*map(self._declared, record.outputs, self.output_axes)]
        )
        mutated = [f"x{record.inputs.index(k)}" for k in self.mutated]
        outputs += ["bool[]"] * (not outputs and not mutated)  # its checks still run

        def function(*arguments: Any) -> Any:
            return self._replay(inputs, arguments)

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(f"x{k}", kind) for k in range(len(inputs))]
        parameters += [
            inspect.Parameter(n, kind, annotation=type(solution.values[n])) for n in self.attributes
        ]
        function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return Recipe(
            function, f"{', '.join(inputs)} -> {', '.join(outputs)}", None, [torch.float32], mutated
        )

    def _replay(self, declared: Sequence[str], arguments: Sequence[Any]) -> Any:
        record, solution, trace = self.record, self.solution, current_trace()
        names = dict(zip(self.attributes, arguments[len(declared) :]))
        for text, x in zip(declared, arguments):
            for axis, size in zip(re.split(r", ", text.partition("[")[2][:-1]), x.shape):
                names.setdefault(axis.strip("()"), size)
        numbers = {k: traced(solution.expanded(f"c{k}"), names) for k in self.varying}
        self.oracle = trace.sizes = Oracle(solution, names)
        trace.is_eager, trace.is_view = True, False
        trace.setting = dataclasses.replace(
            trace.setting, mutated=[f"x{k}" for k in range(len(record.inputs))]
        )
        self.replay = replay = Replay(record, self.oracle, numbers, self.pinned)
        before = [x._content() for x in arguments[: len(record.inputs)]]
        for k, x in zip(record.inputs, arguments):
            order = record.infos[k].order
            replay.tensors[k] = x if order == (*sorted(order),) else x.permute(inverse(order))
        replay.run(record.calls)
        trace.findings.reads_dtype = False  # every dtype is declared
        outputs = [frozen(replay.tensors[k]) for k in record.outputs]
        if self.output_axes is None:
            self.found_axes = [[text_of(size) for size in y.shape] for y in outputs]
            self.found_writes = [
                k for k, x, old in zip(record.inputs, arguments, before) if x._content() is not old
            ]
            raise _Explored
        trace.setting = dataclasses.replace(
            trace.setting, mutated=[f"x{record.inputs.index(k)}" for k in self.mutated]
        )
        results = [permuted(y, record.infos[k].order) for k, y in zip(record.outputs, outputs)]
        return tuple(results) or (None if self.mutated else True)

    def solve(self) -> Recipe:
        for _ in range(_MOST_REPLAYS):
            changes = self.solution.changes
            try:
                trace_recipe(self.recipe(), Choice(), make_table)
            except Pin:
                continue
            except _Explored:
                for text in (text for axes in self.found_axes for text in axes):
                    self.solution.make_sizes(text)
            if self.solution.changes == changes:
                break
        name = lambda text: text if fits_a_shape_string(text) else self.solution.add_quotient(text)
        self.output_axes = [[*map(name, axes)] for axes in self.found_axes]
        self.mutated = self.found_writes
        return self.recipe()


class Template:
    def __init__(self, record: Record, varying: set[int], name: str, sharded: bool) -> None:
        """`varying` are the positions of the numbers that become arguments."""
        draft = _Draft(record, varying)
        try:
            recipe = draft.solve()
            stem = re.sub(r"^(?=\d|_|$)", "f", re.sub(r"\W", "", name, flags=re.ASCII))
            name = f"{stem}_{trace_recipe(recipe, Choice(), make_table).digest}"
            name += "_sharded" * sharded
            with _defining:
                if name not in _ops:
                    define = _library.formula(
                        recipe.signature.shapes,
                        dtypes=recipe.dtypes,
                        name=name,
                        mutates=recipe.mutated,
                        sharded=sharded,
                    )
                    _ops[name] = define(recipe.function)
        except ValueError as limit:
            raise FuseError(f"cannot fuse {name}: {limit}") from None
        self.op, solution = _ops[name], draft.solution
        self.carriers, self.attributes, self.anchor = draft.carriers, draft.attributes, draft.anchor
        self.mutated = [record.inputs.index(k) for k in draft.mutated]
        self._quotients = {n: compile(text, n, "eval") for n, text in solution.quotients.items()}
        self.literals = {k: repr(record.numbers[k]) for k in draft.literals | draft.replay.literals}
        self._types = [*map(type, record.numbers)]
        guards = [
            *draft.oracle.guards,
            *(f"{n} == {text}" for n, text in solution.definitions.items()),
        ]
        guards += [f"0 <= {name} < 2**31" for names in self.carriers for name in names]
        self._guards = compile(f"[{', '.join(guards)}]", "guards", "eval")
        self._axes = [*draft.replay.sizes]
        self._sizes = compile(f"[{', '.join(draft.replay.sizes.values())}]", "sizes", "eval")

    def changed_numbers(self, record: Record) -> set[int]:
        return {k for k, text in self.literals.items() if repr(record.numbers[k]) != text}

    def values_for(self, record: Record) -> dict[str, Any] | None:
        """Of its names, or None if it does not serve that record, which has its structure."""
        if self.changed_numbers(record) or self._types != [*map(type, record.numbers)]:
            return None
        values = values_of(record)
        try:
            for name, code in self._quotients.items():
                values[name] = evaluated(code, values)
            sizes = [record.infos[k].shape[axis] for k, axis in self._axes]
            fits = all(evaluated(self._guards, values)) and evaluated(self._sizes, values) == sizes
        except ZeroDivisionError:
            return None
        return values if fits else None

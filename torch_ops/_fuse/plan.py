"""What a call does once its shapes and numbers have been seen."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from .._family.overlaps import overlap
from .._torch.dtensor import is_dtensor, replicated
from .errors import FuseError
from .record import Record
from .template import Template, inverse


def _permutation(order: Sequence[int]) -> Sequence[int] | None:
    return None if [*order] == sorted(order) else order


class Plan:
    """It takes the call's tensors, as `_C.survey` lists them."""

    def __init__(self, surveyed: Sequence[Tensor], kept: Sequence[object]) -> None:
        self._kept = kept  # the key holds their ids
        self._count = len(surveyed)
        self._others: list[Any] = []  # constants, and tensors that are captured too deep to find
        self._picks: list[int] = []  # the operator's arguments, among both
        self._orders: list[tuple[int, Sequence[int]]] = []
        self._sharded: int | None = None  # the position of an argument that is a DTensor
        self.writes: Sequence[int] = ()
        self._results: list[Callable[[Sequence[Tensor], Sequence[Tensor]], Any]] = []
        self._structure: Any = None
        self._is_simple = False
        self.template: Template | None = None
        self.held_bytes = 0

    def _place(self, thing: Any, positions: Mapping[int, int]) -> int:
        if id(thing) in positions:
            return positions[id(thing)]
        self._others.append(thing)
        self.held_bytes += thing.nbytes if isinstance(thing, Tensor) else 0
        return self._count + len(self._others) - 1

    def use(
        self,
        template: Template,
        record: Record,
        values: Mapping[str, Any],
        inputs: Sequence[Tensor],
        positions: Mapping[int, int],
        device: torch.device,
    ) -> None:
        self.template, self.writes = template, template.mutated
        self._op = template.op
        empty = torch.empty(0, dtype=torch.bool, device=device)
        extras: list[Any] = [
            empty.view(0, *(values[n] for n in names)) for names in template.carriers
        ]
        extras += [torch.zeros((), dtype=template.anchor, device=device)] if template.anchor else []
        extras += [values[name] for name in template.attributes]
        self._picks = [self._place(x, positions) for x in inputs] + [
            self._place(x, {}) for x in extras
        ]
        self._sharded = next((k for k, x in enumerate(inputs) if is_dtensor(x)), None)
        orders = (_permutation(record.infos[k].order) for k in record.inputs)
        self._orders = [(position, order) for position, order in enumerate(orders) if order]

    def returns(
        self, structure: Any, leaves: Sequence[tuple[str, Any]], positions: Mapping[int, int]
    ) -> None:
        """Each leaf is a ("given", tensor), a ("plain", object) or an ("output", details)."""
        self._structure = None if structure.is_leaf() else structure
        for kind, leaf in leaves:
            if kind == "output":
                self._results.append(self._output(*leaf))
            else:
                place = self._place(leaf, positions if kind == "given" else {})
                self._results.append(lambda given, _, place=place: given[place])  # type: ignore[misc]
        is_single = self._structure is None and leaves[0][0] == "output"
        if is_single and not (self._orders or self.writes) and self._sharded is None:
            _, order, is_detached = leaves[0][1]
            self._is_simple = not (_permutation(order) or is_detached)

    @staticmethod
    def _output(position: int, order: Sequence[int], is_detached: bool) -> Any:
        back = _permutation(inverse(order))

        def take(_: Sequence[Tensor], outputs: Sequence[Tensor]) -> Tensor:
            y = outputs[position] if back is None else outputs[position].permute(back)
            return y.detach() if is_detached else y

        return take

    def arguments(self, tensors: list[Tensor]) -> list[Any]:
        given = tensors + self._others
        arguments = [given[k] for k in self._picks]
        if self._sharded is not None:
            for position, (k, x) in enumerate(zip(self._picks, arguments)):
                if k >= self._count and type(x) is Tensor and not x.requires_grad:
                    arguments[position] = replicated(x, like=arguments[self._sharded])
        for position, order in self._orders:
            arguments[position] = arguments[position].permute(order)
        return arguments

    def __call__(self, tensors: list[Tensor]) -> Any:
        if self._is_simple:
            given = tensors + self._others
            return self._op(*[given[k] for k in self._picks])
        arguments = self.arguments(tensors)
        for written in self.writes:
            others = (x for k, x in enumerate(arguments) if k != written and isinstance(x, Tensor))
            if any(overlap(arguments[written], x) for x in others):
                raise FuseError(
                    "cannot fuse a write to a tensor that overlaps another: pass a clone"
                )
        outputs = self._op(*arguments) if self.template else ()
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        results = [take(tensors + self._others, outputs) for take in self._results]
        return (
            results[0]
            if self._structure is None
            else pytree.tree_unflatten(results, self._structure)
        )

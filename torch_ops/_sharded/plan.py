"""What a rank does for one set of shapes, dtypes and placements."""

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._core.loader import _C
from .._core.registry import operators, record_of
from .._core.signature import declare
from .._op import define_op
from .exchange import Fetch, Halo, Route
from .geometry import Halos, Need, share_of
from .replicas import Extreme, Sum

Piece = tuple[int, tuple[int, ...]]  # a buffer, and a side of its shard along each divided axis

_MOST_PARAMETERS = 64
_FARTHEST_WRAP = 1024  # a circular halo repeats the axis, for as many rows as the offset
_ATTRIBUTE_TYPES = {"Float": float, "Int": int, "Bool": bool}


@dataclass(frozen=True)
class _Exchange:
    sources: Sequence[Piece]
    fetched: Sequence[Piece]
    route: Route


@dataclass(frozen=True)
class _Step:
    exchanges: Sequence[_Exchange]
    inputs: Sequence[Piece]
    carriers: Sequence[Sequence[int]]  # the shapes of empty tensors, which give it its sizes
    operator: Any
    outputs: Sequence[tuple[Piece, _C.Total | None]]


def _signature(attributes: Sequence[Any], tensors: int) -> inspect.Signature:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(f"piece_{k}", kind) for k in range(tensors)]
    parameters += [
        inspect.Parameter(f"number_{k}", kind, annotation=_ATTRIBUTE_TYPES[attribute.type])
        for k, attribute in enumerate(attributes)
    ]
    return inspect.Signature(parameters)


class Plan:
    def __init__(
        self,
        definition: _C.Definition,
        cut: _C.Segments,
        mesh: Any,
        inputs: Sequence[tuple[Sequence[int], str]],
        attributes: list[Any],
        varies: Sequence[bool],
    ) -> None:
        """`inputs` are the global shapes and dtypes, and `varies` says which need a gradient."""
        self._definition, self._cut, self._mesh = definition, cut, mesh
        self._attributes = attributes
        self._sizes, self.dtypes = _C.bind_shapes(definition, inputs, attributes)
        self._sizes += [0] * (cut.size_count - len(self._sizes))
        self._compute = "float64" if "float64" in self.dtypes else "float32"
        signature = definition.signature
        self._is_batched = signature.outputs[0].batched
        # A tensor that is no scalar is read in its own dtype, as on one machine.
        own = [
            dtype if shape else promoted for (shape, dtype), promoted in zip(inputs, self.dtypes)
        ]
        self._dtypes = dict(zip(cut.inputs, own))
        self._dtypes |= zip(cut.segments[-1].outputs, self.dtypes[len(inputs) :])
        self._batched = {k: spec.batched for k, spec in zip(cut.inputs, signature.inputs)}
        self._varies = dict(zip(cut.inputs, varies))
        self._axes, self._partitions = cut.axes, cut.partitions
        self._place_rank()
        self._held: set[Piece] = set()
        self._inputs = [*map(self._shard, cut.inputs)]
        self._steps = [*map(self._step, cut.segments)]
        self.outputs = [
            (self._evaluate(cut.shape(buffer)), self._directions(buffer))
            for buffer in cut.segments[-1].outputs
        ]

    def _evaluate(self, values: Iterable[_C.SizeValue], least: int = 0) -> list[int]:
        numbers = self._cut.evaluate([*values], self._sizes, self._attributes)
        return [max(number, least) for number in numbers]

    def _shard(self, buffer: int) -> Piece:
        return buffer, (0,) * len(self._axes[buffer])

    def _directions(self, buffer: int) -> dict[int, int]:
        """The named axis that each direction divides."""
        return {self._partitions[a.partition].direction: a.axis for a in self._axes[buffer]}

    def _place_rank(self) -> None:
        extents = self._evaluate(partition.extent for partition in self._partitions)
        for partition, extent in zip(self._partitions, extents):
            ranks, rank = self._line(partition.direction)
            share = share_of(extent, ranks, rank)
            self._sizes[partition.length], self._sizes[partition.origin] = len(share), share.start
        self._halos: dict[tuple[int, int], Halos] = {}
        for buffer, axes in self._axes.items():
            for k, axis in enumerate(axes):
                needs = set()
                for need in axis.needs:
                    lowest, highest = self._evaluate([need.lowest, need.highest], -(2**63))
                    reach = max(-lowest, highest)
                    if need.wraps and reach > max(extents[axis.partition], _FARTHEST_WRAP):
                        problem = f"an offset of {reach} goes round a sharded axis many times"
                        remedy = "take it modulo the axis's length before the call"
                        raise RuntimeError(self._definition.located(f"{problem}: {remedy}"))
                    needs.add(
                        Need(extents[need.partition], lowest, highest, need.wraps, need.mirrors)
                    )
                ranks, rank = self._line(self._partitions[axis.partition].direction)
                halos = self._halos[buffer, k] = Halos(extents[axis.partition], ranks, [*needs])
                self._sizes[axis.low_width] = len(halos.rows(rank, -1))
                self._sizes[axis.high_width] = len(halos.rows(rank, 1))

    def _line(self, direction: int) -> tuple[int, int]:
        return self._mesh.size(direction), self._mesh.get_local_rank(direction)

    def _dtype(self, buffer: int) -> str:
        kind = self._cut.kind(buffer)
        return self._dtypes.get(buffer, self._compute if kind == "float" else kind)

    def _exchanges(self, wanted: Sequence[Piece]) -> list[_Exchange]:
        """A corner is the halo of a halo, so the directions take turns."""
        wanted, exchanges = [*wanted], []
        for direction in reversed(range(self._mesh.ndim)):
            # One message has one dtype, and sends gradients back for all of its tensors or none.
            groups: dict[tuple[str, bool], list[tuple[Piece, Piece, int]]] = {}
            for buffer, sides in sorted({*wanted} - self._held):
                for k, axis in enumerate(self._axes[buffer]):
                    if sides[k] and self._partitions[axis.partition].direction == direction:
                        source = buffer, (*sides[:k], 0, *sides[k + 1 :])
                        group = groups.setdefault((self._dtype(buffer), self._varies[buffer]), [])
                        group.append((source, (buffer, sides), k))
                        self._held.add((buffer, sides))
                        wanted.append(source)
            exchanges += [self._exchange(direction, group) for group in groups.values()]
        return exchanges[::-1]

    def _exchange(self, direction: int, moves: Sequence[tuple[Piece, Piece, int]]) -> _Exchange:
        sources = [*dict.fromkeys(source for source, _, _ in moves)]
        (_, rank), halos, is_local = self._line(direction), [], True
        for source, (buffer, sides), k in moves:
            runs = [*self._halos[buffer, k].runs(sides[k])]
            is_local &= all(run.sender == run.receiver for run in runs)
            axis = self._axes[buffer][k].axis - len(self._cut.shape(buffer))
            width = len(self._halos[buffer, k].rows(rank, sides[k]))
            own = [run for run in runs if rank in (run.sender, run.receiver)]
            halos.append(Halo(sources.index(source), axis, width, own))
        route = Route(self._mesh, direction, halos, is_local)
        return _Exchange(sources, [piece for _, piece, _ in moves], route)

    def _step(self, segment: _C.Segment) -> _Step:
        inputs = [(piece.buffer, (*piece.sides,)) for piece in segment.inputs]
        exchanges = self._exchanges(inputs)
        totals, outputs, output_dtypes = self._cut.totals, [], []
        for buffer in segment.outputs:
            outputs.append((self._shard(buffer), total := totals.get(buffer)))
            output_dtypes += [self._dtype(buffer)] + ["int64"] * bool(total and total.counts_ties)
            self._varies[buffer] = any(self._varies[source] for source, _ in inputs)
        carriers = segment.shapes[len(inputs) : len(segment.shapes) - len(output_dtypes)]
        sizes = {f"s{k}": size for k, size in enumerate(self._evaluate(segment.sizes))}
        tensors = [(self._dtype(b), self._batched.get(b, self._is_batched)) for b, _ in inputs]
        tensors += [
            (dtype, self._is_batched) for dtype in [self._compute] * len(carriers) + output_dtypes
        ]
        operator = self._define(segment, tensors, len(inputs) + len(carriers))
        shapes = [[sizes.get(name, 0) for name in names] for names in carriers]
        return _Step(exchanges, inputs, shapes, operator, outputs)

    def _define(self, segment: _C.Segment, tensors: Sequence[tuple[str, bool]], inputs: int) -> Any:
        definition = self._definition
        attributes = definition.signature.attributes
        if inputs + len(attributes) > _MOST_PARAMETERS:
            problem = (
                f"with their halos it has over {_MOST_PARAMETERS} arguments: split the formula"
            )
            raise RuntimeError(definition.located(problem))
        specs = [
            f"{dtype}[{', '.join(['...'] * is_batched + axes)}]"
            for (dtype, is_batched), axes in zip(tensors, segment.shapes)
        ]
        shapes = f"{', '.join(specs[:inputs])} -> {', '.join(specs[inputs:])}"
        name = f"{definition.name}__shard_{_C.digest((shapes + segment.text).encode())[:8]}"
        if name not in operators:
            python = _signature(attributes, inputs)
            own = segment.define(name, definition.file, declare(python, shapes, [torch.float32]))
            record_of(own).implementation = record_of(definition).implementation
            define_op(own, python, None, None)
        return operators[name].overload

    def run(self, shards: Sequence[Tensor], batch: Sequence[int], attributes: Sequence[Any]) -> Any:
        """`batch` is this rank's part of it. Returns the outputs' shards."""
        held = dict(zip(self._inputs, shards))
        like = {"dtype": getattr(torch, self._compute), "device": self._mesh.device_type}
        for step in self._steps:
            for exchange in step.exchanges:
                pieces = Fetch.apply(exchange.route, True, *(held[p] for p in exchange.sources))
                held.update(zip([*exchange.sources, *exchange.fetched], pieces))
            shapes = [(*batch, *shape) for shape in step.carriers]
            carriers = [torch.empty_strided(shape, [0] * len(shape), **like) for shape in shapes]
            results = step.operator(*(held[piece] for piece in step.inputs), *carriers, *attributes)
            results = iter(results if isinstance(results, tuple) else [results])
            for piece, total in step.outputs:
                held[piece] = self._merged(next(results), total, results)
        return [held[piece] for piece, _ in self._steps[-1].outputs]

    def _merged(self, part: Tensor, total: _C.Total | None, later: Any) -> Any:
        if total is None:
            return part
        part, directions = part if total.has_gradient else part.detach(), sorted(total.directions)
        if total.sign == 0:
            return Sum.apply(part, self._mesh, directions)
        ties = next(later) if total.counts_ties else None
        return Extreme.apply(part, ties, total.sign, self._mesh, directions)

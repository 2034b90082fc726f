"""Tensors with named axes: a shape and a function of indices, which runs when it is read."""

from __future__ import annotations

import functools
import numbers
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch

from .._core.loader import _C
from .aliases import View, frozen
from .context import current_builder, current_trace
from .parts import in_parts
from .sizes import Int, Size, as_integer, checked, extent, oracle_for
from .values import Traced, Value, as_value, detaches, known, operate, term

Index = Sequence[Int]

# Reading an element recurses through the tensors that it comes from, and through each reduction
# several times. Past these depths a tensor becomes a stage.
_MOST_DEPTH = 40
_MOST_NESTING = 3
_MOST_NESTING_OF_PAIRS = 6  # for one that is larger than any input, as attention's scores are


class Storage:
    """Tensors of the builder: one, or one for each part, or one with a last axis for the parts."""

    def __init__(
        self,
        handles: Sequence[Any],
        rules: Sequence[Any],
        dtype: torch.dtype | None,
        is_interleaved: bool = False,
    ) -> None:
        self.handles, self.rules, self.dtype = handles, rules, dtype
        self.is_interleaved = is_interleaved

    @property
    def shape(self) -> Size:
        sizes = self.handles[0].shape[: -1 if self.is_interleaved else None]
        return Size(Value(size) if isinstance(size, _C.FormulaNode) else size for size in sizes)

    def read(self, index: Index, is_plain: bool = False) -> Value:
        """Under the boundary. A plain read has none, and gives zero out of range."""
        builder, cell = current_builder(), [term(i) for i in index]
        if self.is_interleaved:
            nodes = [builder.read(self.handles[0], [*cell, part], is_plain) for part in (0, 1)]
        else:
            nodes = [builder.read(handle, cell, is_plain) for handle in self.handles]
        if len(nodes) == 1:
            return Value(nodes[0], self.dtype)
        imaginary = Value(nodes[1])
        for i, size, rule in zip(index, self.shape, () if is_plain else self.rules):
            ends = (rule.low, rule.high) if hasattr(rule, "high") else (rule, rule)
            for is_high, end in enumerate(ends):
                if isinstance(end, numbers.Real) and end != 0:  # a real number
                    imaginary = operate("where", i >= size if is_high else i < 0, 0.0, imaginary)
        return Value(nodes[0], self.dtype, term(imaginary))


class Elements:
    """What a tensor holds."""

    def __init__(
        self,
        shape: Sequence[Int],
        function: Callable[[Index], Any],
        sources: Sequence[Elements] = (),
        *,
        name: str = "tensor",
        rules: Sequence[Any] = (),
    ) -> None:
        self.shape, self.function, self.name = Size(shape), function, name
        self.rules = list(rules) or [None] * len(shape)
        self.storage: Storage | None = None
        self.follow: Callable[[Index], Value] | None = None  # reads under the rules, with no stage
        self.depth: int = 1 + max((source.depth for source in sources), default=0)
        self.nesting: int = max((source.nesting for source in sources), default=0)
        self.is_computed: bool = any(source.is_computed for source in sources)
        self.is_reshaped: bool = any(source.is_reshaped for source in sources)
        self.shifted_reads = 0  # as a stencil makes; with two, each element is read twice
        self._known: dict[tuple[Any, ...], Value] = {}

    @functools.cached_property
    def sample(self) -> Value:
        """Some element, which has the kind and the dtype of all."""
        return self.at([0] * len(self.shape))

    def at(self, index: Index) -> Value:
        """The element at an index that is in range wherever the result is used."""
        if not torch.is_grad_enabled():  # what matters is the mode in which the tensor was made
            with torch.enable_grad():
                return self.at(index)
        if self.shifted_reads > 1 and self.is_computed:
            self.prefer_stage()
        index = [known(i) for i in index]
        key = tuple(i if isinstance(i, int) else (term(i).id,) for i in index)
        if key not in self._known:
            self._known[key] = as_value(self.function(index))
        return self._known[key]

    def read(self, index: Index) -> Value:
        """The element at any index, as a subscript gives it."""
        if self.follow is not None:
            return self.follow(index)
        if any(rule is not None for rule in self.rules):
            return self.stored().read(index)
        places = [as_integer(i) for i in index]
        # Only a Python int counts from the end, not a traced one that happens to be known.
        places = [
            i if isinstance(i, Value) and is_negative(p) else p for i, p in zip(index, places)
        ]
        if any(isinstance(i, Value) and not i._content().node.is_static for i in places):
            self.note_read(places)
        return self.at([checked(i, size) for i, size in zip(places, self.shape)])

    def note_read(self, index: Index) -> None:
        """Subscripts such as y[i - 1] and y[i + 1] read each element twice."""
        if tuple(i if isinstance(i, int) else (term(i).id,) for i in index) not in self._known:
            self.shifted_reads += 1

    def stored(self) -> Storage:
        if self.storage is None:
            self.shifted_reads = 0
            builder, sizes = current_builder(), [term(extent(size)) for size in self.shape]
            handles, dtype = in_parts(
                lambda part: builder.stage(
                    self.name, sizes, self.rules, lambda i: part(self.at([*map(Value, i)]))
                )
            )
            self.keep_in(Storage(handles, self.rules, dtype))
        assert self.storage is not None
        return self.storage

    def keep_in(self, storage: Storage) -> None:
        self.storage, self._known = storage, {}
        self.function = lambda index: storage.read(index, is_plain=True)
        self.depth = self.nesting = 0
        self.is_computed = self.is_reshaped = False

    def prefer_stage(self) -> None:
        """Stages it, unless its shape or that of the loops around it varies."""
        self.shifted_reads = 0
        if all(isinstance(size, int) or term(size).is_static for size in self.shape):
            with suppress(TypeError):
                self.stored()

    def fits_an_input(self) -> bool:
        def named(shape: Size) -> Counter[int]:
            return Counter(term(size).id for size in shape if isinstance(size, Value))

        return any(named(self.shape) <= named(x.shape) for x in current_trace().inputs)


def is_negative(place: Int) -> bool:
    return isinstance(place, int) and place < 0


def _is_scalar(index: Any) -> bool:
    return isinstance(index, (Value, numbers.Number))


class Tensor(Traced):
    """An input, a stage, a table, or what an operator makes of them."""

    __slots__ = ()
    __hash__ = object.__hash__

    @property
    def shape(self) -> Size:
        """The sizes of the named axes: Python ints where they are fixed, else traced values."""
        shape: Size = self._held.shape if hasattr(self._held, "shape") else self._content().shape
        return Size(size if isinstance(size, int) else frozen(size) for size in shape)

    def __repr__(self) -> str:
        return f"{self._content().name}{list(self.shape)}"

    def __getitem__(self, key: Any) -> Any:
        index = key if isinstance(key, tuple) else (key,)
        content: Elements = self._content()
        if (
            current_trace().is_eager
            and all(r is None for r in content.rules)
            and len(index) <= len(content.shape)
        ):
            return super().__getitem__(key)
        if len(index) < len(content.shape) or not all(map(_is_scalar, index)):
            return super().__getitem__(key)
        if len(index) > len(content.shape):
            raise TypeError(
                f"{content.name} takes one index for each of its {len(content.shape)} named axes, "
                f"got {len(index)} (batch axes take none)"
            )
        for i, rule in zip(index, content.rules):
            if isinstance(i, int) and i < 0 and rule not in (None, "circular"):
                warnings.warn(
                    f"{content.name} has a boundary, so index {i} reads that, and does not count "
                    f"from the end: for that write n - {-i}, with n from .shape",
                    stacklevel=2,
                )
        index = tuple(frozen(i) if isinstance(i, Value) else i for i in index)
        is_detached = detaches()

        def read(tensor: Tensor) -> Value:
            value = tensor._content().read(index)
            return operate("detach", value) if is_detached else value

        def put(tensor: Tensor, new: Value) -> Tensor:
            changed = frozen(tensor)
            changed[index] = new
            return changed

        result = frozen(read(self))
        result._view = View(self, content, read, put)
        return result

    def __len__(self) -> int:
        if not isinstance(length := self.shape[0], int):
            name = self._content().name
            raise TypeError(
                f"the first axis of {name} has no fixed size, so Python cannot count or unpack "
                f"it: take {name}.shape[0], and loop with to.sum"
            )
        return length

    def __iter__(self) -> Iterator[Any]:
        return iter([self[k] for k in range(len(self))])


def expose(storage: Storage) -> Any:
    """What the builder holds, as a formula sees it: with no named axis, a plain value."""
    if not storage.shape:
        return storage.read([])
    content = Elements(
        storage.shape, storage.read, name=storage.handles[0].name, rules=storage.rules
    )
    content.keep_in(storage)
    content.follow = storage.read
    return Tensor(content)


def _settled(size: Int) -> Int:
    return oracle.settled(size) if (oracle := oracle_for(size)) else size


def lazy(
    shape: Sequence[Int],
    function: Callable[[Index], Any],
    *sources: Any,
    computes: bool = True,
    reduces: bool = False,
    rules: Sequence[Any] = (),
) -> Any:
    """The tensor whose element at each index is `function` of it, which reads `sources`."""
    if not shape:
        return as_value(function([]))
    contents = [source._content() for source in sources if isinstance(source, Tensor)]
    content = Elements([_settled(known(size)) for size in shape], function, contents, rules=rules)
    content.is_computed |= computes
    content.nesting += reduces
    content.sample  # noqa: B018  (raises now, at the user's line, whatever any element would)
    if content.depth > _MOST_DEPTH or (
        reduces
        and (
            content.is_reshaped  # its readers may divide their indices, and share no loop with it
            or content.nesting > _MOST_NESTING_OF_PAIRS
            or (content.nesting > _MOST_NESTING and content.fits_an_input())
        )
    ):
        content.prefer_stage()
    return Tensor(content)


def element(x: Traced, index: Index) -> Value:
    return x._content().at(index) if isinstance(x, Tensor) else x  # type: ignore[return-value]


def sample(x: Traced) -> Value:
    return x._content().sample if isinstance(x, Tensor) else x  # type: ignore[return-value]


def rules_in(x: Traced) -> list[Any]:
    return list(x._content().rules) if isinstance(x, Tensor) else []


def with_rules(x: Traced, rules: Sequence[Any]) -> Any:
    """The same elements under another boundary."""
    if rules_in(x) == list(rules):
        return x
    x = frozen(x)
    return lazy(x.shape, lambda index: element(x, index), x, computes=False, rules=rules)


def storage_of(x: Tensor) -> Storage:
    """With one tensor of the builder for each part."""
    content: Elements = x._content()
    if content.storage is not None and content.storage.is_interleaved:
        content = Elements(content.shape, content.at, name=content.name, rules=content.rules)
    return content.stored()


def as_traced(thing: Any) -> Any:
    if isinstance(thing, torch.Tensor):
        return current_trace().table.lift(thing)
    return thing if isinstance(thing, Traced) else as_value(thing)

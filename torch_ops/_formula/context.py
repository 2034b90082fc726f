"""What one run of a formula's function knows and finds out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from .._core.loader import _C


class Table(Protocol):
    """PyTorch's operators, which are written in the language and so lie above it."""

    def watching(self) -> AbstractContextManager[None]:
        """Sees the calls to PyTorch that have no traced argument."""

    def operate(self, name: str, operands: Sequence[Any]) -> Any:
        """An operation of the builder, on tensors or complex numbers."""

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...

    def attribute(self, traced: Any, name: str) -> Any: ...

    def is_traced(self, arguments: Any) -> bool: ...

    def lift(self, tensor: torch.Tensor) -> Any:
        """What stands for a tensor that the function made."""


class Retrace(BaseException):
    """The function must run again, now that the findings have grown."""


@dataclass
class Findings:
    """What only running the function can tell. They last from one run to the next."""

    reads_dtype: bool = False
    draws: bool = False  # random numbers
    widens: bool = False  # to float64, whatever the inputs are
    complex_outputs: set[int] = field(default_factory=set)
    seen_writes: set[str] = field(default_factory=set)  # inputs written outside `no_grad`
    outputs: list[str] | None = None  # the kinds that a pointwise formula returns
    complex_loops: set[object] = field(default_factory=set)  # states that turned out complex


@dataclass(frozen=True)
class Setting:
    """How the function's parameters differ from those of the signature that is traced."""

    constants: Mapping[str, Any] = field(default_factory=dict)  # static ones and absent tensors
    dtypes: Sequence[torch.dtype] = ()  # of each group; float32 if there are none
    mutated: Sequence[str] = ()  # their new values are the last outputs
    complex_tensors: frozenset[str] = frozenset()  # these have a last axis for the two parts
    seeds: Sequence[str] = ()  # inputs whose sum is the seed plus the place in the batch
    is_pointwise: bool = False
    aliases: Mapping[str, str] = field(default_factory=dict)  # inputs that are a mutated one


@dataclass
class Trace:
    builder: _C.FormulaBuilder
    table: Table
    setting: Setting
    findings: Findings
    compute_dtype: torch.dtype
    default_dtype: torch.dtype  # of a float that no tensor went into
    hides_axes: bool  # some input is all batch, so its `dim` would not be the caller's
    inputs: list[Any] = field(default_factory=list)  # those with named axes
    seed: Any = None
    streams: int = 0  # of random numbers so far
    scope: object = None  # stands for the innermost function of indices, or step
    indices: tuple[Any, ...] = ()  # of all the enclosing ones
    steps: tuple[Any, ...] = ()  # of the enclosing scans alone
    is_in_backward: bool = False
    # These three are for `to.fuse`, which follows eager PyTorch where a formula does not.
    is_eager: bool = False
    is_view: bool | None = None  # whether the call being made returns a view
    sizes: Any = None  # answers questions about sizes, from those of an example

    @contextmanager
    def as_eager(self) -> Iterator[None]:
        outer, self.is_eager = self.is_eager, True
        try:
            yield
        finally:
            self.is_eager = outer

    @contextmanager
    def inside(self, indices: Sequence[Any], *, is_step: bool = False) -> Iterator[None]:
        outer = self.scope, self.indices, self.steps
        self.scope, self.indices = object(), (*self.indices, *indices)
        self.steps = (*self.steps, *indices) if is_step else self.steps
        try:
            yield
        finally:
            self.scope, self.indices, self.steps = outer

    def repeatable(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, which draws the same random numbers however often it runs."""
        first = self.streams

        @functools.wraps(function)
        def again(*args: Any) -> Any:
            latest, self.streams = self.streams, first
            try:
                return function(*args)
            finally:
                self.streams = max(latest, self.streams)

        return again


_trace: ContextVar[Trace | None] = ContextVar("formula_trace", default=None)
active_trace = _trace.get


_recorder: ContextVar[Any] = ContextVar("fuse_recorder", default=None)
active_recorder = _recorder.get


@contextmanager
def recording(recorder: Any) -> Iterator[None]:
    """While `to.fuse` runs a function."""
    token = _recorder.set(recorder)
    try:
        yield
    finally:
        _recorder.reset(token)


@contextmanager
def running(trace: Trace) -> Iterator[None]:
    token = _trace.set(trace)
    try:
        yield
    finally:
        _trace.reset(token)


def current_trace() -> Trace:
    trace = _trace.get()
    if trace is None:
        raise TypeError(
            "the functions and values of a formula work only while lib.formula traces it: "
            "on tensors, use PyTorch's own functions"
        )
    return trace


def current_builder() -> _C.FormulaBuilder:
    return current_trace().builder

"""What this process has defined: a record for each definition, and one for each operator's name."""

import inspect
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from .._build import BuildRequest, Level
from .._build.inputs import Input
from .loader import _C
from .origin import Origin
from .pickling import StoredOp


class Implementation(Protocol):
    """Where a definition's kernels come from."""

    def devices(self) -> list[str]: ...

    def build_request(
        self, specs: Sequence[_C.KernelSpec], level: Level | None
    ) -> BuildRequest: ...


@dataclass(frozen=True)
class SourceFiles:
    """The files of a hand-written kernel, and what to do when one is edited."""

    as_defined: dict[str, Input]
    may_be_prebuilt: bool  # if so, its code can be loaded without a build that lists the files
    redefine: Callable[[], None]


@dataclass(frozen=True)
class PythonBackward:
    function: Callable[..., Any]
    keyword_only: list[str]


@dataclass(eq=False)
class DefinitionRecord:
    """What Python knows of a definition. Those that differ only in their backward share one.

    It is never dropped: a recorded graph may run a definition long after it was replaced.
    """

    implementation: Implementation | None = None  # None if it came from a pickle or a graph
    fake: Callable[..., Any] | None = None
    on_shards: Callable[..., Any] | None = None  # for a formula with sharded=True
    inspected: "Callable[[], OperatorRecord] | None" = None  # defines the twin that to.check runs
    sources: SourceFiles | None = None
    built_from: list[dict[str, Input]] = field(default_factory=list)  # for each loaded kernel
    # These two are by the definition's full hash, which covers its backward.
    python_backwards: dict[str, PythonBackward] = field(default_factory=dict)
    callees: dict[str, Any] = field(default_factory=dict)  # for NumPy and TensorFlow


@dataclass(eq=False)
class OperatorRecord:
    """An operator's name, and what stands behind it now."""

    name: str  # as `library::name`
    definition: _C.Definition
    signature: inspect.Signature
    op: Any = None  # its `to.Op`
    overload: Any = None  # in `torch.ops`
    # By the name in the dispatcher, which is new for each schema. `torch.ops` holds the latest.
    packets: dict[str, Any] = field(default_factory=dict)
    module: str | None = None  # whose import defines it
    origin: Origin | None = None  # None if it came from a pickle...
    stored: StoredOp | None = None  # ...and then this is what the pickle held
    # At most one backward is set.
    backward_operator: "OperatorRecord | None" = None
    python_backward: Callable[..., Any] | None = None
    fake: Callable[..., Any] | None = None
    is_in_graph: bool = False  # of `torch.compile`, since its last reset
    # Random if a backward or fake is in Python, since no hash covers all that such a one reads.
    nonce: str = ""

    @property
    def has_backward(self) -> bool:
        return self.backward_operator is not None or self.python_backward is not None

    def with_backwards(self) -> list["OperatorRecord"]:
        """This operator, its backward if that is an operator, and so on, each once."""
        chain: dict[str, OperatorRecord] = {}
        following: OperatorRecord | None = self
        while following is not None and following.name not in chain:
            chain[following.name] = following
            following = following.backward_operator
        return list(chain.values())


defining = threading.RLock()  # held while an operator's record changes
operators: dict[str, OperatorRecord] = {}
faces: dict[str, Any] = {}  # the `to.Op` of each name. That of a family has no record
_definitions: dict[str, DefinitionRecord] = {}


def record_of(definition: _C.Definition) -> DefinitionRecord:
    code_hash = definition.code_hash
    return _definitions.get(code_hash) or _definitions.setdefault(code_hash, DefinitionRecord())

"""What a pickled formula carries, for a process that cannot import its definition."""

import inspect
import json
import zlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from .loader import _C

_ANNOTATIONS = {"Float": float, "Int": int, "Bool": bool}


def _plain(default: Any, kind: str) -> Any:
    """An attribute's default may be any kind of number, such as NumPy's."""
    return _ANNOTATIONS[kind](default) if kind in _ANNOTATIONS else default


@dataclass(frozen=True)
class StoredOp:
    """Stored pickles hold these fields by name, so a new one needs a default."""

    name: str
    module: str | None
    definition: str | None  # None for a hand-written kernel, which needs its module
    defaults: dict[str, float]
    keyword_only: list[str]
    doc: str | None
    has_backward: bool

    @staticmethod
    def of(
        definition: _C.Definition,
        python: inspect.Signature,
        module: str | None,
        doc: str | None,
        has_backward: bool,
    ) -> "StoredOp":
        if not definition.is_formula:
            return StoredOp(definition.name, module, None, {}, [], None, False)
        pairs = [*zip(python.parameters.values(), definition.signature.parameters)]
        return StoredOp(
            definition.name,
            module,
            definition.serialize(),
            {p.name: _plain(p.default, own.type) for p, own in pairs if p.default is not p.empty},
            [p.name for p, _ in pairs if p.kind is p.KEYWORD_ONLY],
            doc,
            has_backward,
        )

    def signature(self, definition: _C.Definition) -> inspect.Signature:
        Parameter = inspect.Parameter
        return inspect.Signature(
            [
                Parameter(
                    p.name,
                    Parameter.KEYWORD_ONLY
                    if p.name in self.keyword_only
                    else Parameter.POSITIONAL_OR_KEYWORD,
                    default=self.defaults.get(p.name, Parameter.empty),
                    annotation=_ANNOTATIONS.get(p.type, Parameter.empty),
                )
                for p in definition.signature.parameters
            ]
        )


def pack(ops: Iterable[StoredOp]) -> bytes:
    """Plain bytes, so that `torch.load(weights_only=True)` needs no more classes allowed."""
    return zlib.compress(json.dumps([asdict(op) for op in ops]).encode())


def unpack(packed: bytes) -> list[StoredOp]:
    return [StoredOp(**fields) for fields in json.loads(zlib.decompress(packed))]

"""`to.trace`: a record of every kernel that runs, for finding where two runs diverge."""

import contextlib
import hashlib
import json
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from .._core.loader import _C


def _tensors_in(values: list[Any]) -> list[torch.Tensor]:
    flat = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return [item for item in flat if isinstance(item, torch.Tensor)]


def _describe(value: Any) -> Any:
    if isinstance(value, list):
        return [_describe(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no such numbers
    if not isinstance(value, torch.Tensor):
        return value
    dense = torch.empty(value.shape, dtype=value.dtype, device="cpu")
    dense.copy_(value.detach().to_dense())
    return {
        "shape": list(value.shape),
        "dtype": str(value.dtype).removeprefix("torch."),
        "device": str(value.device),
        "checksum": hashlib.sha256(dense.view(-1).view(torch.uint8).numpy()).hexdigest()[:16],
    }


class _Recorder:
    def __init__(self, calls: TextIO) -> None:
        self.calls = calls
        self.process = os.getpid()
        self.count = 0
        self.graph: list[str] = []
        # The node that each storage came from. A weak reference keeps its address from reuse.
        self.sources: dict[StorageWeakRef, str] = {}

    def add(self, record: dict[str, Any], inputs: list[Any], outputs: list[Any]) -> None:
        self.calls.write(json.dumps({"call": self.count, **record}) + "\n")
        self.calls.flush()
        node = f"call{self.count}"
        style = "dashed" if record["phase"] == "backward" else "solid"
        self.graph.append(
            f'{node} [label="{self.count}: {record["op"]}", shape=box, style={style}]'
        )
        for tensor in inputs:
            self.graph.append(f'{self._source(tensor)} -> {node} [label="{list(tensor.shape)}"]')
        for tensor in outputs:
            if tensor.layout == torch.strided:
                self.sources[StorageWeakRef(tensor.untyped_storage())] = node
        self.count += 1

    def _source(self, tensor: torch.Tensor) -> str:
        node = f"tensor{len(self.graph)}"
        if tensor.layout == torch.strided:
            known = self.sources.setdefault(StorageWeakRef(tensor.untyped_storage()), node)
            if known != node:
                return known
        self.graph.append(f"{node} [shape=point]")
        return node

    def dot(self) -> str:
        return "digraph calls {\n" + "".join(f"  {line};\n" for line in self.graph) + "}\n"


_recorders: list[_Recorder] = []
_lock = threading.RLock()


def observe(
    name: str, gradient_of: str | None, arguments: list[Any], outputs: list[Any], seconds: float
) -> None:
    if all(recorder.process != os.getpid() for recorder in _recorders):
        return  # a forked worker would write into its parent's file
    with torch._C._DisableFuncTorch(), torch._C.DisableTorchFunction():
        record = {
            "op": name,
            "phase": "backward" if gradient_of else "forward",
            "gradient_of": gradient_of,
            "seconds": seconds,
            "inputs": _describe(arguments),
            "outputs": _describe(outputs),
        }
        with _lock:
            for recorder in _recorders:
                recorder.add(record, _tensors_in(arguments), _tensors_in(outputs))


@contextlib.contextmanager
def trace(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Writes a line to `calls.jsonl` for each call on any thread, and at the end `graph.dot`."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    graph = Path(folder, "graph.dot").absolute()
    with Path(folder, "calls.jsonl").open("w") as calls:
        recorder = _Recorder(calls)
        with _lock:
            _recorders.append(recorder)
            _C.set_observing(True)
        try:
            yield
        finally:
            with _lock:
                _recorders.remove(recorder)
                _C.set_observing(bool(_recorders))
            graph.write_text(recorder.dot())

"""Runs a call with each hand-written kernel replaced by a build that watches its accesses."""

import re
import shutil
import subprocess
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .._build import BuildError, include_path
from .._core.registry import OperatorRecord, operators, record_of
from .example import Example

_CALLERS = re.compile(r"\ncalled from ([\d ]*)in (.*)", re.DOTALL)


def _users_line(offsets: Iterable[str], library: str) -> str:
    if (addr2line := shutil.which("addr2line")) is None:
        return ""
    command = [addr2line, "--inlines", "--exe", library, *(hex(int(k)) for k in offsets)]
    printed = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
    for place in re.findall(r"^.*:[1-9]\d*(?= \(discriminator|$)", printed, re.MULTILINE):
        if not place.startswith((str(include_path()), "/usr/", "??")):
            return "\nat " + re.sub(r".*/(?=<code= )", "", place)  # that name is no file's
    return ""


def _key(record: OperatorRecord) -> str:
    return f"{record.name}@{record.definition.hash}"


class _Inspecting(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        # A registered backward comes through one shared operator, with its key as an argument.
        self._kernels: dict[object, tuple[OperatorRecord, Callable[[], OperatorRecord]]] = {}
        for record in operators.values():
            if define_twin := record_of(record.definition).inspected:
                self._kernels[record.overload] = self._kernels[_key(record)] = record, define_twin

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        is_keyed, kwargs = function is torch.ops.torch_ops.call.default, kwargs or {}
        found = self._kernels.get(args[0] if is_keyed else function)
        if found is None or not all(getattr(x, "is_cpu", True) for x in tree_leaves(args)):
            return function(*args, **kwargs)
        record, twin = found[0], found[1]()
        try:
            return function(_key(twin), *args[1:]) if is_keyed else twin.overload(*args, **kwargs)
        except BuildError as error:
            # A wheel's kernels are also checked where nothing can be built.
            results = function(*args, **kwargs)
            problem = f"to.check cannot watch how {record.name} uses memory: {error}"
            warnings.warn(problem, RuntimeWarning, stacklevel=1)
            return results
        except (RuntimeError, IndexError) as error:
            message = str(error).replace(twin.name, record.name)
            message = _CALLERS.sub(lambda place: _users_line(place[1].split(), place[2]), message)
            raise type(error)(message) from None


def check_memory(example: Example) -> None:
    """Comes first, since the other checks would run a kernel that damages the heap."""
    with _Inspecting():
        tensors = example.copies()
        outputs = example.call(tensors)
        example.gradients({**tensors, **example.seeds(outputs)}, outputs)

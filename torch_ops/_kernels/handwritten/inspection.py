"""The build of a hand-written kernel that `to.check` watches. See detail/inspect/hooks.h."""

import dataclasses
from typing import Any

from ..._build import BuildRequest
from ..._core.loader import _C
from .arguments import element_type

_MONITOR = "monitor.cpp"
_WRAPPED = ("memcpy", "memmove", "memset", "pthread_mutex_lock")


def roles(spec: _C.KernelSpec, zeroed: bool) -> list[dict[str, Any]]:
    signature = spec.definition.signature
    uses = ["Written" if tensor.mutated else "Read" for tensor in signature.inputs]
    # A saved output may be scratch, of which a kernel uses what it needs.
    uses += ["Written" if zeroed or tensor.saved else "Filled" for tensor in signature.outputs]
    return [
        {"name": tensor.name, "type": element_type(dtype), "use": use}
        for tensor, dtype, use in zip([*signature.inputs, *signature.outputs], spec.dtypes, uses)
    ]


def with_monitor(request: BuildRequest) -> BuildRequest:
    hooked = ["-O1", "-g", "-fsanitize=thread", "-U_FORTIFY_SOURCE"]
    return dataclasses.replace(
        request,
        generated={**request.generated, _MONITOR: "#include <torch_ops/detail/inspect/hooks.h>\n"},
        compile_only_flags=hooked,
        unit_flags={_MONITOR: ["-g0", "-fno-sanitize=thread"]},
        ldflags=[*request.ldflags, *(f"-Wl,--wrap={name}" for name in _WRAPPED), "-ldl"],
    )

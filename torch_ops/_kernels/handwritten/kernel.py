"""`lib.kernel`: an operator whose kernel is a C++ function in the library's sources."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._build import BuildError, BuildRequest, Level, render
from ..._build.languages import refuse_utf16
from ..._build.library import PathLike
from ..._core.loader import _C
from ..generated import entries
from . import inspection
from .arguments import STREAM, Argument, aten_arguments, view_arguments
from .scanning import Site, Source, c_sources, find_function
from .sources import LibrarySources

_NAMESPACE = "torch_ops::detail::handwritten"

Places = Mapping[str, Path | None]  # for each device, a source file, or None for `code=`


def _writes_reals(spec: _C.KernelSpec) -> bool:
    signature = spec.definition.signature
    written = [*(tensor.mutated for tensor in signature.inputs), *(True for _ in signature.outputs)]
    dtypes = [dtype for dtype, is_written in zip(spec.dtypes, written) if is_written]
    return not dtypes or any("float" in dtype or "complex" in dtype for dtype in dtypes)


def _describe_call(function: str, arguments: list[Argument], operator: str) -> dict[str, Any]:
    declaration = ", ".join(f"{argument.type} {argument.name}" for argument in arguments)
    return {
        "arguments": arguments,
        "mismatch": f"the parameters do not fit the operator {operator}, which calls "
        f"{function}({declaration}). Change one of them, or set dtypes= or function=",
        "float_checks": [
            {
                "arguments": ["probe" if a is attribute else a.variable for a in arguments],
                "message": f"{attribute.name} is a float attribute of the operator {operator}, "
                "and an integer parameter would truncate it. Make the parameter a double",
            }
            for attribute in arguments
            if attribute.type in ("double", "std::optional<double>")
        ],
        "int_checks": [
            {
                "arguments": ["{probe}" if a is attribute else a.variable for a in arguments],
                "attribute": attribute,
            }
            for attribute in arguments
            if attribute.type in ("int64_t", "std::optional<int64_t>")
        ],
    }


@dataclass(frozen=True)
class HandwrittenKernel:
    """Includes the file that defines the function, so that templates can be instantiated, and
    links the library's other sources."""

    library: LibrarySources
    function: str
    deterministic: bool | None
    defined_in: Places | None
    zeroed: bool = True
    is_inspected: bool = False
    is_source = True

    def place(self) -> str:
        sources = self.library.read()
        found = [pair for cuda in (False, True) for pair in self._find(sources, cuda)[:1]]
        sites = " and ".join(f"{site.file}:{site.line}" for _, site in found)
        return sites or sources[0].texts[0].file

    def files(self) -> list[str]:
        return [file for source in self.library.read() for file in source.files]

    def properties(self) -> dict[str, str]:
        sources = self.library.read()
        facts: dict[str, object] = {"function": self.function, "deterministic": self.deterministic}
        # By position, which an installation does not change.
        for device, path in (self.defined_in or {}).items():
            facts[f"{device}_source"] = [source.path for source in sources].index(path)
        return self.library.properties(sources, **facts)

    def devices(self) -> list[str]:
        """Those for which the sources hold a function of their own."""
        sources = self.library.read()
        return [device for device in ("cpu", "cuda") if self._find(sources, device == "cuda")]

    def _find(self, sources: Sequence[Source], cuda: bool) -> list[tuple[Source, Site]]:
        name, device = self.function.rpartition("::")[2], "cuda" if cuda else "cpu"
        if self.defined_in is None:
            return find_function(sources, name, cuda)
        if device not in self.defined_in:
            return []
        (source,) = (source for source in sources if source.path == self.defined_in[device])
        # The first line stands in for a definition that a macro hides.
        sites = [*source.definitions(name), source.texts[0].site_at(0, takes_stream=cuda)]
        return [(source, sites[0])]

    def build_request(self, specs: Sequence[_C.KernelSpec], level: Level | None) -> BuildRequest:
        definition = specs[0].definition
        signature = definition.signature
        sources = self.library.read()
        cuda = specs[0].device == "cuda"
        found = self._find(sources, cuda)
        if cuda and not found and definition.aten:
            cuda = False  # a function that only calls ATen works on every device
            found = self._find(sources, cuda)
        if not found:
            for file in self.files():
                refuse_utf16(file)
            raise self._not_found(definition.name, specs[0].device, sources)

        included = [source for source, _ in found]
        for file in (file for source in included for file in source.files):
            refuse_utf16(file)
        site = found[0][1]
        aten = definition.aten or any(source.needs_aten for source in included)
        linked = [
            source
            for source in sources
            if source not in included
            and not source.is_header
            and (cuda or not source.needs_nvcc)
            and (aten or not source.needs_aten)
        ]

        # Without aten=True the launcher must take a stream, and is told so if it does not.
        stream = [STREAM] if cuda and (site.takes_stream or not definition.aten) else []
        calls = []
        for index, spec in enumerate(specs):
            arguments = (
                aten_arguments(signature)
                if definition.aten
                else view_arguments(signature, spec.dtypes)
            )
            call = _describe_call(self.function, stream + arguments, definition.name)
            deterministic = self.deterministic
            if deterministic is None:
                deterministic = not (
                    _writes_reals(spec) and any(s.adds_atomically for s in included)
                )
            roles = inspection.roles(spec, self.zeroed) if self.is_inspected else []
            calls.append(
                {**call, "name": f"call_{index}", "any_order": not deterministic, "roles": roles}
            )

        headers = ["torch_ops/detail/aten_call.h" if definition.aten else "torch_ops/detail/call.h"]
        if any(source.contains(r"\bcomplex\b") for source in included) or any(
            dtype.startswith("complex") for spec in specs for dtype in spec.dtypes
        ):
            headers.insert(0, "complex")

        if any(p.type in ("TensorList", "StringList") for p in signature.parameters):
            headers.append("torch_ops/detail/lists.h")
        if self.is_inspected:
            headers.append("torch_ops/detail/inspect/entry.h")

        suffix = ".cu" if cuda else ".cpp"
        prefix = "inspect_call" if self.is_inspected else "call"
        functions = [f"{_NAMESPACE}::{prefix}_{index}" for index in range(len(specs))]
        generated = {
            f"kernel{suffix}": render(
                "handwritten_kernel.cpp.jinja",
                operator=definition.name,
                function=self.function,
                file=site.file,
                line=site.line,
                headers=headers,
                includes=[source.path or "code.h" for source in included],
                calls=calls,
                aten=definition.aten,
                result_lists="".join(str(int(output.list)) for output in signature.outputs),
                launches=cuda,
                entries=entries(specs, functions),
            )
        }
        options = self.library.build_options()
        for source in (*included, *linked):
            if source.path is None:
                generated["code.h" if source in included else f"code{suffix}"] = source.as_file()
                if len(source.texts) > 1:
                    options["include_paths"].append(self.library.folder)
        request = BuildRequest(
            name=definition.name.replace("::", "_"),
            generated=generated,
            sources=[source.path for source in linked if source.path is not None],
            c_sources=c_sources(sources),
            level=level,
            aten=aten,
            subject=definition.name,
            **options,
        )
        return inspection.with_monitor(request) if self.is_inspected else request

    def _not_found(self, operator: str, device: str, sources: Sequence[Source]) -> BuildError:
        if self.defined_in is not None:
            return BuildError(
                f"{operator} has no kernel for {device} tensors: its defined_in= names a source "
                f"only for {', '.join(self.defined_in)}"
            )
        searched = ", ".join(source.texts[0].file for source in sources)
        wanted = (
            f"a .cu file with a launcher {self.function}(cudaStream_t, ...)"
            if device == "cuda"
            else f"a C++ file that defines {self.function}(...)"
        )
        return BuildError(
            f"{operator} has no kernel for {device} tensors: expected {wanted}, and found none "
            f"among {searched}. Add one to the library, or give its C++ name as function="
        )


def check_sources(library: LibrarySources) -> None:
    name, paths = library.settings.name, library.settings.sources
    if not paths and not library.settings.code:
        raise ValueError(f"the library {name} has no C++ for lib.kernel; give it sources= or code=")
    for path in paths:
        if not path.is_file():
            raise ValueError(f"the library {name} has the source {path}, which is missing")
        if re.search(r'["\r\n]', str(path)):
            raise ValueError(f"C++ cannot include a path with a quote or a newline: {str(path)!r}")


def find_places(library: LibrarySources, defined_in: Mapping[str, PathLike]) -> Places:
    """Checks the argument `defined_in=`."""
    if not isinstance(defined_in, Mapping) or not defined_in or {*defined_in} - {"cpu", "cuda"}:
        raise ValueError(
            'defined_in= gives the source for "cpu", for "cuda" or for both, as in '
            f'{{"cpu": "relu.cpp"}}. Got {defined_in!r}'
        )
    known = [source.path for source in library.read() if source.can_be_included]
    places = {}
    for device, given in defined_in.items():
        places[device] = None if given == "code" else library.folder / given
        if places[device] not in known:
            listed = ", ".join(str(path or '"code"') for path in known)
            raise ValueError(
                f"defined_in= names {given!r}, but the library's C++ and CUDA sources are {listed}"
            )
    return places

"""`lib.kernel`: an operator whose kernel is a C++ function in the library's sources."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..._build import BuildError, BuildRequest, render
from ..._build.languages import refuse_utf16
from .. import requests
from .arguments import STREAM, Argument, aten_arguments, view_arguments
from .sources import Site, Source, build_options, c_sources, properties, read_sources

if TYPE_CHECKING:
    from ..._library import Library
    from ..._op import Op

_NAMESPACE = "torch_ops::detail::handwritten"


def _find(sources: Sequence[Source], function: str, cuda: bool) -> list[tuple[Source, Site]]:
    """The sources that define the function for a device. Each may hold some of its overloads."""
    name = function.rpartition("::")[2]
    readable = [source for source in sources if source.can_be_included]
    found: dict[Site, Source] = {}
    for source in readable:
        # In `code=`, which may serve both devices, the launcher is the one that takes a stream.
        sites = [
            site
            for site in source.definitions(name)
            if (site.takes_stream if source.path is None else source.needs_nvcc) == cuda
        ]
        if sites:
            found.setdefault(sites[0], source)
    if found:
        return [(source, site) for site, source in found.items()]
    # A macro may hide the definition.
    for source in readable:
        if source.needs_nvcc == cuda and (sites := source.mentions(name)):
            return [(source, Site(sites[0].file, sites[0].line, takes_stream=cuda))]
    return []


def _writes_reals(spec: Any) -> bool:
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
            if attribute.type == "double"
        ],
        "int_checks": [
            {
                "arguments": ["{probe}" if a is attribute else a.variable for a in arguments],
                "attribute": attribute,
            }
            for attribute in arguments
            if attribute.type == "int64_t"
        ],
    }


@dataclass(frozen=True)
class HandwrittenKernel:
    """Includes the file that defines the function, so that templates can be instantiated, and
    links the library's other sources."""

    library: "Library"
    function: str
    deterministic: bool | None
    is_source = True

    def place(self) -> str:
        sources = read_sources(self.library)
        found = [pair for cuda in (False, True) for pair in _find(sources, self.function, cuda)[:1]]
        sites = " and ".join(f"{site.file}:{site.line}" for _, site in found)
        return sites or sources[0].texts[0].file

    def files(self) -> list[str]:
        return [file for source in read_sources(self.library) for file in source.files]

    def properties(self) -> dict[str, str]:
        facts = {"function": self.function, "deterministic": self.deterministic}
        return properties(self.library, read_sources(self.library), **facts)

    def devices(self, definition: Any) -> list[str]:
        """Those for which the sources hold a function of their own."""
        sources = read_sources(self.library)
        return [d for d in ("cpu", "cuda") if _find(sources, self.function, cuda=d == "cuda")]

    def build_request(self, specs: Sequence[Any], *, level: Any = None) -> BuildRequest:
        definition = specs[0].definition
        signature = definition.signature
        sources = read_sources(self.library)
        cuda = specs[0].device == "cuda"
        found = _find(sources, self.function, cuda)
        if cuda and not found and definition.aten:
            cuda = False  # a function that only calls ATen serves every device
            found = _find(sources, self.function, cuda)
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
            calls.append({**call, "name": f"call_{index}", "any_order": not deterministic})

        headers = ["torch_ops/detail/aten_call.h" if definition.aten else "torch_ops/detail/call.h"]
        if any(source.contains(r"\bcomplex\b") for source in included) or any(
            dtype.startswith("complex") for spec in specs for dtype in spec.dtypes
        ):
            headers.insert(0, "complex")

        suffix = ".cu" if cuda else ".cpp"
        functions = [f"{_NAMESPACE}::call_{index}" for index in range(len(specs))]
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
                entries=requests.entries(specs, functions),
            )
        }
        options = build_options(self.library)
        for source in (*included, *linked):
            if source.path is None:
                generated["code.h" if source in included else f"code{suffix}"] = source.as_file()
                if len(source.texts) > 1:
                    options["include_paths"].append(self.library._origin)
        return BuildRequest(
            name=definition.name.replace("::", "_"),
            generated=generated,
            sources=[source.path for source in linked if source.path is not None],
            c_sources=c_sources(sources),
            level=level,
            aten=aten,
            subject=definition.name,
            **options,
        )

    def _not_found(self, operator: str, device: str, sources: Sequence[Source]) -> BuildError:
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


def kernel(
    library: "Library",
    shapes: str | Callable[..., Any] | None = None,
    *,
    dtypes: Any = None,
    mutates: Sequence[str] = (),
    strided: bool = False,
    zeroed: bool = True,
    aten: bool = False,
    function: str | None = None,
    deterministic: bool | None = None,
    name: str | None = None,
) -> Callable[[Callable[..., Any]], "Op"]:
    if not isinstance(shapes, str) and not (shapes is None and aten):
        raise TypeError(
            'lib.kernel needs a shape string, as in @lib.kernel("[...] -> [...]"); only with '
            f"aten=True may it be left out. Got {shapes!r}"
        )
    if function is not None and not re.fullmatch(r"[^\W\d]\w*(::[^\W\d]\w*)*", function):
        raise ValueError(f"function= must be a C++ name, such as 'ops::relu'. Got {function!r}")
    if not library.sources and not library.code:
        raise ValueError(
            f"the library {library.name} has no C++ for lib.kernel; give it sources= or code="
        )
    for path in library.sources:
        if not path.is_file():
            raise ValueError(f"the library {library.name} has the source {path}, which is missing")
        if re.search(r'["\r\n]', str(path)):
            raise ValueError(f"C++ cannot include a path with a quote or a newline: {str(path)!r}")

    def define(stub: Callable[..., Any]) -> "Op":
        return library._define_native(
            stub,
            shapes,
            HandwrittenKernel(library, function or getattr(stub, "__name__", ""), deterministic),
            name=name,
            dtypes=dtypes,
            mutates=mutates,
            strided=strided,
            zeroed=zeroed,
            aten=aten,
        )

    return define

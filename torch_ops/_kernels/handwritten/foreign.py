"""`lib.foreign`: an operator whose kernel has MindSpore's custom-operator C ABI."""

import hashlib
import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._build import BuildError, BuildRequest, Level, include_path, render
from ..._build.languages import CXX_SUFFIXES, suffix_of
from ..._core.loader import _C
from ..generated import entries
from .arguments import attribute_argument
from .sources import LibrarySources

_SOURCE_SUFFIXES = (*CXX_SUFFIXES, ".c", ".cu")
_MOST_ENTRIES = 32

# For each library, the digests of the versions that this process has met.
_versions: dict[Path, list[str]] = {}


def _fresh_spelling(path: Path, content: bytes) -> str:
    """dlopen caches by name, so a rebuilt `dir/a.so` is opened as `dir/./a.so`, and so on."""
    seen = _versions.setdefault(path, [])
    digest = hashlib.sha256(content).hexdigest()
    if digest not in seen:
        seen.append(digest)
    return f"{path.parent}/{'./' * seen.index(digest)}{path.name}"


def _uses_cxx11_strings(path: Path, content: bytes, reads_attributes: bool) -> bool:
    # The old std::string always leaves symbols, while the new one can be inlined without a trace.
    old = b"_ZNSs" in content or b"_ZNKSs" in content
    if old and b"__cxx11" in content and reads_attributes:
        raise BuildError(
            f"{path} holds symbols of both std::string ABIs, so its attributes cannot be passed "
            "safely. Give lib.foreign cxx11_abi=False if it was built with "
            "-D_GLIBCXX_USE_CXX11_ABI=0, and cxx11_abi=True otherwise"
        )
    return not old


def _with_other_dtypes(specs: Sequence[_C.KernelSpec]) -> Sequence[_C.KernelSpec]:
    """A foreign function switches on the dtype itself, so one build covers them all."""
    definition = specs[0].definition
    signature = definition.signature
    groups = {t.group for t in (*signature.inputs, *signature.outputs) if t.dtype is None}
    if len(specs) > 1 or len(signature.dtypes) ** len(groups) > _MOST_ENTRIES:
        return specs
    listed = _C.list_kernels(definition, specs[0].device, [], 0, False)
    return list({spec.key: spec for spec in (*listed, *specs)}.values())


def _float_literal(value: float) -> str:
    if math.isfinite(value):
        return f"static_cast<float>({value!r})"
    return '__builtin_nanf("")' if math.isnan(value) else f"{'-' * (value < 0)}__builtin_inff()"


def _table_literal(name: str, rows: Any) -> str:
    """A list of lists as C++. It holds floats if any element is one."""
    is_table = isinstance(rows, list | tuple) and all(isinstance(r, list | tuple) for r in rows)
    items = [item for row in rows for item in row] if is_table else []
    if not is_table or not all(
        isinstance(item, float) or (isinstance(item, int) and abs(item) < 2**63) for item in items
    ):
        raise TypeError(
            f"attributes= holds lists of lists of numbers, but '{name}' is {rows!r}; "
            "declare any other attribute as a parameter"
        )
    real = any(isinstance(item, float) for item in items)
    element = "float" if real else "int64_t"
    spelled = (
        ", ".join(_float_literal(float(x)) if real else str(int(x)) for x in row) for row in rows
    )
    return f"Rows<{element}>{{{', '.join(f'std::vector<{element}>{{{row}}}' for row in spelled)}}}"


@dataclass(frozen=True)
class ForeignKernel:
    library: LibrarySources
    path: Path
    function: str
    tables: Mapping[str, str]
    device: str | None
    cxx11_abi: bool | None
    deterministic: bool | None

    @property
    def is_source(self) -> bool:
        return suffix_of(self.path) in _SOURCE_SUFFIXES

    def check_stub(self, stub: Callable[..., Any]) -> None:
        for key, parameter in inspect.signature(stub).parameters.items():
            if key in self.tables:
                raise ValueError(f"'{key}' is both a parameter and in attributes=; drop one")
            if parameter.default is None or re.search(r"Optional|None", str(parameter.annotation)):
                raise TypeError(f"the foreign ABI has no optional tensors, but '{key}' is one")

    @staticmethod
    def check_parameters(signature: _C.Signature) -> None:
        for parameter in signature.parameters:
            if parameter.needs_pytorch:
                raise TypeError(
                    f"the foreign ABI cannot pass '{parameter.name}', which is {parameter.expected}"
                )

    def place(self) -> str:
        return str(self.path)

    def files(self) -> list[str]:
        return self.library.read_file(self.path).files if self.is_source else [str(self.path)]

    def devices(self) -> list[str]:
        if self.device is not None:
            return [self.device]
        is_cu = suffix_of(self.path) == ".cu"
        cuda = is_cu if self.is_source else b".nv_fatbin" in self._content()
        return ["cuda" if cuda else "cpu"]

    def _is_deterministic(self) -> bool:
        if self.deterministic is not None:
            return self.deterministic
        return not (self.is_source and self.library.read_file(self.path).adds_atomically)

    def _content(self) -> bytes:
        try:
            return self.path.read_bytes()
        except OSError as error:
            raise BuildError(f"cannot read the library of {self.function}: {error}") from None

    def build_request(self, specs: Sequence[_C.KernelSpec], level: Level | None) -> BuildRequest:
        specs = _with_other_dtypes(specs)
        definition = specs[0].definition
        signature = definition.signature
        attributes = {p.name: attribute_argument(p).value for p in signature.attributes}
        attributes.update(self.tables)
        options = self.library.build_options()
        cxx11_abi, library = self.cxx11_abi, None
        if self.is_source:
            options["include_paths"].append(Path(include_path(), "torch_ops", "foreign"))
        else:
            content = self._content()
            library = _fresh_spelling(self.path, content)
            options["cflags"].append("-O1")  # there is no loop to optimise
            options["ldflags"].append("-ldl")
            if cxx11_abi is None:
                cxx11_abi = _uses_cxx11_strings(self.path, content, bool(attributes))
        if cxx11_abi is not None:
            for flags in (options["cflags"], options["cuda_cflags"]):
                flags.append(f"-D_GLIBCXX_USE_CXX11_ABI={int(cxx11_abi)}")

        (device,) = self.devices()
        if device != specs[0].device:
            raise BuildError(
                f"{definition.name} got {specs[0].device} tensors, but {self.path} is taken to be "
                f"for {device}. Move the tensors, or give lib.foreign device={specs[0].device!r}"
            )
        # A built library reports the errors of its own CUDA runtime, and needs no nvcc.
        launches = device == "cuda" and self.is_source
        name = definition.name.replace("::", "_")
        functions = ["torch_ops::detail::foreign::run_foreign"] * len(specs)
        text = render(
            "foreign_kernel.cpp.jinja",
            operator=definition.name,
            function=self.function,
            library=library,
            prefix="torch_ops_foreign_",
            suffixes=["", "Init", "InferShape", "InferType"],
            inputs=len(signature.inputs),
            outputs=len(signature.outputs),
            infers=signature.shapes is None,
            attributes=attributes,
            launches=launches,
            any_order=not self._is_deterministic(),
            entries=entries(specs, functions),
        )
        is_c = self.is_source and self.library.read_file(self.path).may_be_c
        return BuildRequest(
            name=name,
            generated={"kernel.cu" if launches else "kernel.cpp": text},
            sources=[self.path] if self.is_source else [],
            c_sources=[self.path] if is_c else [],
            level=level,
            subject=definition.name,
            **options,
        )

    def properties(self) -> dict[str, str]:
        facts = {
            "foreign": self.function,
            "tables": self.tables,
            "cxx11_abi": self.cxx11_abi,
            "deterministic": self.deterministic,
        }
        if self.is_source:
            return self.library.properties([self.library.read_file(self.path)], **facts)
        # The generated code names the library's path, so a wheel's copy works only at that path.
        digest = hashlib.sha256(bytes(self.path) + self._content()).hexdigest()[:32]
        return self.library.properties([], binary=digest, **facts)


def foreign_kernel(
    library: LibrarySources,
    target: str,
    attributes: Mapping[str, Sequence[Sequence[float]]] | None,
    device: str | None,
    cxx11_abi: bool | None,
    deterministic: bool | None,
) -> ForeignKernel:
    """Checks the arguments of `lib.foreign`."""
    file, _, function = target.rpartition(":") if isinstance(target, str) else ("", "", "")
    if not file or not re.fullmatch(r"[A-Za-z_]\w*", function, re.ASCII):
        raise ValueError(f'lib.foreign expects "file:Function", as "add.so:Add". Got {target!r}')
    if device not in (None, "cpu", "cuda"):
        raise ValueError(f'device= must be "cpu" or "cuda". Got {device!r}')
    path = (library.folder / file).resolve()
    if not path.is_file():
        raise ValueError(f"lib.foreign expects a library or a source file, and {path} is not there")
    tables = {key: _table_literal(key, rows) for key, rows in (attributes or {}).items()}
    return ForeignKernel(library, path, function, tables, device, cxx11_abi, deterministic)

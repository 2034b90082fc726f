"""Builds the files that a wheel holds for one `Library`.

    mypkg/_kernels.so                                     defines the operators in a C++ program
    mypkg/<library>.kernels/mypkg._kernels.manifest       as csrc/runtime/manifest.cpp reads it
    mypkg/<library>.kernels/mypkg._kernels.*.so           one per operator, device and level

Each level has a library of its own, since a linker would let the AVX-512 copy of an inline
function stand in for the others.
"""

import importlib
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ._build import LEVELS, BuildError, BuildRequest, Level, build_library, inputs_of, render
from ._build.cuda import targets_of
from ._build.ninja import job_count
from ._build.toolchain import find_nvcc
from ._core.loader import _C, RUNTIME_FOLDER
from ._core.signature import dtype_name
from ._kernels import requests
from ._kernels.cuda import wheel_targets
from ._kernels.prebuilt import MANIFEST_SUFFIX, kernel_folder
from ._library import Library, contents_of


@dataclass(frozen=True)
class Coverage:
    dtypes: tuple[str, ...]  # empty for all that an operator allows
    order: int
    jvp: bool
    variants: Mapping[str, Sequence[Mapping[str, Any]]]  # by the operator's short name
    levels: Sequence[Level] = LEVELS


@dataclass(frozen=True)
class _Part:
    """One library of kernels."""

    label: str
    level: str  # empty for CUDA, whose host code runs anywhere
    specs: list[_C.KernelSpec]
    request: BuildRequest


def _definitions(library: Library) -> dict[str, _C.Definition]:
    """Those that importing the library makes."""
    _, operators = contents_of(library)
    natives = {
        name: op if op._family is None else op._family.default and op._family.default.record.op
        for name, op in operators.items()
    }
    return {name: op._definition for name, op in natives.items() if op is not None}


def _covered(library: Library, coverage: Coverage) -> list[tuple[_C.Definition, list[str]]]:
    """Each native operator to build, with its dtypes."""
    _, operators = contents_of(library)
    families = {name: op._family for name, op in operators.items() if op._family is not None}
    if unknown := coverage.variants.keys() - families.keys():
        raise BuildError(f"variants= names {unknown.pop()!r}, which is no formula with options")
    natives = {op: [*coverage.dtypes] for op in operators.values() if op._family is None}
    for name, family in families.items():
        dtypes = [
            d for d in family.recipe.dtypes if dtype_name(d) in (coverage.dtypes or [dtype_name(d)])
        ]
        variants = [*[{}] * (family.default is not None), *coverage.variants.get(name, ())]
        if not variants:
            raise BuildError(f"{name} has a static parameter with no default: list it in variants=")
        for options in variants:
            for member, dtype in family.members_for(options, dtypes):
                natives.setdefault(member.record.op, []).append(dtype_name(dtype))
    return [(op._definition, [*dict.fromkeys(dtypes)]) for op, dtypes in natives.items()]


def import_library(target: str, package_folder: Path) -> Library:
    """Imports `"module:attribute"` from that folder, whatever other version is installed."""
    module, _, attribute = target.partition(":")
    package = module.partition(".")[0]
    if (initializer := package_folder / "__init__.py").exists() and package not in sys.modules:
        spec = importlib.util.spec_from_file_location(package, initializer)
        assert spec is not None and spec.loader is not None
        sys.modules[package] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[package])
    elif package not in sys.modules:
        sys.path.insert(0, str(package_folder.parent))
    library = getattr(importlib.import_module(module), attribute, None)
    if not isinstance(library, Library):
        raise BuildError(f"expected {target} to be a to.Library, but found {library!r}")
    if not contents_of(library)[1]:
        raise BuildError(f"{target} has no operators. Name a module that imports all of them.")
    return library


def _parts(library: Library, coverage: Coverage) -> Iterator[_Part]:
    for definition, dtypes in _covered(library, coverage):
        name = definition.name.partition("::")[2]
        for device in requests.implementation_of(definition).devices():
            if device == "cuda" and not os.environ.get("TORCH_CUDA_ARCH_LIST"):
                continue
            specs = _C.list_kernels(
                definition,
                device,
                dtypes,
                coverage.order,
                coverage.jvp,
                for_wheel=True,
            )
            if not specs:
                continue
            for level in coverage.levels if device == "cpu" else LEVELS[-1:]:
                request = requests.build_request(specs, level=level)
                _refuse_native_flags(request)
                tag = level.name if device == "cpu" else ""
                yield _Part(f"{name}.{tag or device}", tag, specs, request)


def _refuse_native_flags(request: BuildRequest) -> None:
    for flag in (*request.cflags, *request.cuda_cflags, *os.environ.get("CXX", "").split()):
        if flag.endswith(("arch=native", "cpu=native")):
            raise BuildError(
                f"{flag} would tie the wheel to this machine. Remove it: a wheel holds a kernel "
                "for each instruction set, and chooses when it is loaded."
            )


def replace(source: Path, target: Path) -> None:
    """Copies to a new file: writing over a library would crash the processes that have it open."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    shutil.copy(source, target)


def _record(tag: str, *fields: str) -> str:
    quoted = (field.replace("\\", "\\\\").replace('"', '\\"') for field in fields)
    return " ".join([tag, *(f'"{field}"' for field in quoted)]) + "\n"


def _gpu_targets(part: _Part) -> list[str]:
    """Empty if it has no device code, or if the user's own flags or library decide."""
    if part.specs[0].device == "cuda" and part.specs[0].definition.is_formula:
        return wheel_targets()
    is_compiled = "kernel.cu" in part.request.generated
    return targets_of(find_nvcc(), part.request.cuda_cflags) if is_compiled else []


def _describe(part: _Part, built: Path, file: str, source: Path, folder: Path) -> Iterator[str]:
    tied = torch.__version__.partition("+")[0].partition(".dev")[0] if part.request.aten else ""
    yield _record("library", file, part.level, tied)
    yield from (_record("gpu", target) for target in _gpu_targets(part))
    inputs = inputs_of(built)
    if inputs is None:
        raise BuildError("the cache was cleared during the build. Build again.")
    for path in map(Path, map(os.path.normpath, inputs)):
        if path.is_relative_to(source):
            yield _record("source", os.path.relpath(path, folder), _C.digest(path.read_bytes()))
    for spec in part.specs:
        if spec.definition.is_formula:
            yield _record("formula", spec.wheel_name, *spec.reads_and_writes)
        else:
            yield _record("kernel", spec.key)


def _build_loader(name: str, manifest: Path, loader: Path) -> Path:
    site_packages = os.path.join("$ORIGIN", *[os.pardir] * name.count("."))
    text = render("wheel.cpp.jinja", manifest=os.path.relpath(manifest, loader.parent))
    ldflags = [
        f"-L{RUNTIME_FOLDER}",
        "-ltorch_ops",
        "-ldl",
        f"-Wl,-rpath,{site_packages}/torch_ops",
    ]
    return build_library(BuildRequest(name, {"wheel.cpp": text}, ldflags=ldflags, level=LEVELS[-1]))


def build(
    library: Library, coverage: Coverage, name: str, source: Path, staged: Path, loader: Path
) -> list[Path]:
    """Writes `loader`, and returns the other files that it wrote.

    `source` is the package's folder, and `staged` the one that mirrors it in the wheel.
    """
    origin, _ = contents_of(library)
    folder = kernel_folder(library.name, origin.resolve())
    if not folder.is_relative_to(source):
        raise BuildError(f"the library {library.name} must be created by a module in {source}")
    output = staged / folder.relative_to(source)
    for stale in output.glob(f"{name}.*"):
        stale.unlink()

    parts = list(_parts(library, coverage))
    if not parts:
        raise BuildError(
            f"the library {library.name} has no kernel to prebuild. Give dtypes= that its "
            "operators allow, and for CUDA kernels set TORCH_CUDA_ARCH_LIST."
        )
    print(f"building {sum(len(part.specs) for part in parts)} kernels for {name}", flush=True)
    pool = ThreadPoolExecutor(job_count())
    try:
        results = list(pool.map(build_library, (part.request for part in parts)))
    finally:
        pool.shutdown(cancel_futures=True)

    records = ["torch-ops-wheel 2\n"]
    for stored, _ in _covered(library, coverage):
        records.append(_record("operator", stored.name, stored.fingerprint, stored.serialize()))
    files = []
    for part, built in zip(parts, results):
        # dlopen goes by name, so in a running process a rebuilt library needs a new one.
        files.append(output / f"{name}.{part.label}.{_C.digest(built.read_bytes())[:8]}.so")
        replace(built, files[-1])
        records += _describe(part, built, files[-1].name, source, folder)
    manifest = output / f"{name}{MANIFEST_SUFFIX}"
    output.mkdir(parents=True, exist_ok=True)
    manifest.write_bytes("".join(records).encode(errors="surrogateescape"))
    replace(_build_loader(name, manifest, loader), loader)
    return [*files, manifest]


def _hashes(library: Library) -> dict[str, str]:
    return {name: definition.hash for name, definition in _definitions(library).items()}


def check_staged(library: Library, target: str, staged: Path) -> None:
    """Imports the wheel's copy of the package in a new process. Unless it defines the very same
    operators, it would not find their kernels once installed."""
    result = subprocess.run(
        [sys.executable, "-B", "-m", __name__, target, str(staged)],
        capture_output=True,
        text=True,
        errors="replace",
    )
    remedy = (
        "Keep its sources, headers and data inside the package, pass other headers with -isystem, "
        "and let no definition depend on chance or on a path. A foreign kernel must be a source."
    )
    if result.returncode:
        raise BuildError(f"{target} does not import from the wheel. {remedy}\n{result.stderr}")
    found = json.loads(result.stdout.splitlines()[-1])
    if changed := [name for name, was in _hashes(library).items() if found.get(name) != was]:
        raise BuildError(f"the wheel would define {', '.join(changed)} differently. {remedy}")


if __name__ == "__main__":
    print(f"\n{json.dumps(_hashes(import_library(sys.argv[1], Path(sys.argv[2]))))}")

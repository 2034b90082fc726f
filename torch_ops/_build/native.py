"""Builds the native half of the package: `libtorch_ops.so` and its bindings, `_C`.

`setup.py`, `make build` and the rebuild for another PyTorch all take these steps.
"""

import filecmp
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .errors import BuildError
from .paths import PACKAGE, SOURCES
from .ninja import Step, ninja_command, write_ninja
from .pytorch import binary_interface, torch_build, torch_cflags, torch_ldflags
from .recipe import Recipe, obtain
from .toolchain import find_compiler, is_gcc

LIBRARY = "libtorch_ops.so"
BINDINGS = f"_C{sysconfig.get_config_var('EXT_SUFFIX')}"
STAMP = "_C.json"
BUILD_FOLDER = "build/native"  # in a checkout; `make build` and `setup.py` share its objects

_FREE_OF_PYTORCH = (
    "signature",
    "ir",
    "formula",
    "derive",
    "loops",
    "cpu",
    "cuda",
    "shard",
    "definition",
    "runtime",
)
# The bindings have none: their time goes to instantiating templates, and one made them slower.
_HEADERS = {"core": "csrc/signature/precompiled.h", "host": "csrc/hosts/torch/precompiled.h"}
_CCACHE_SETTINGS = ["CCACHE_SLOPPINESS=pch_defines,time_macros", "CCACHE_PCH_EXTSUM=1"]
_CFLAGS = ["-fPIC", "-pipe", "-Wall", "-fno-semantic-interposition", "-Icsrc", "-Icsrc/include"]


def compile_steps(sources: Sequence[str], flags: Sequence[str]) -> list[Step]:
    compiler = find_compiler()
    if (ccache := shutil.which("ccache")) and len(compiler) == 1:
        compiler = [ccache, *compiler]
    flags = [*_CFLAGS, *flags, *os.environ.get("TORCH_OPS_NATIVE_FLAGS", "").split()]
    return [Step("compile", f"objects/{source}.o", [source], compiler, flags) for source in sources]


def link_step(output: str, inputs: Sequence[Step], flags: Sequence[str]) -> Step:
    flags = [*flags, *os.environ.get("TORCH_OPS_NATIVE_FLAGS", "").split()]
    return Step("link", output, [step.output for step in inputs], find_compiler(), flags)


def sources_of(*parts: str) -> list[str]:
    paths = (path for part in parts for path in (SOURCES / part).rglob("*.cpp"))
    return sorted(str(path.relative_to(SOURCES.parent)) for path in paths)


def _steps_with_header(name: str, sources: Sequence[str], flags: Sequence[str]) -> list[Step]:
    """The step that precompiles one of `_HEADERS`, then those that compile `sources` with it."""
    (header,) = compile_steps([_HEADERS[name]], [*flags, "-x", "c++-header"])
    tool, output = ["env", *_CCACHE_SETTINGS, *header.tool], f"{name}.h.gch"
    using = ["-include", f"{name}.h", *(["-fpch-preprocess"] if is_gcc(header.tool) else [])]
    steps = compile_steps(sources, [*flags, *using])
    return [
        replace(header, output=output, tool=tool),
        *(replace(step, tool=tool, after=[output]) for step in steps),
    ]


def _header_checksums() -> dict[str, str]:
    """No two builds of a precompiled header have the same bytes, so ccache reads these instead."""
    return {
        f"{name}.h.gch.sum": json.dumps(
            [None if name == "core" else torch_build(), (SOURCES.parent / file).read_text()]
        )
        for name, file in _HEADERS.items()
    }


def native_steps() -> list[Step]:
    # These flags name no PyTorch, so ccache keeps the objects across its versions.
    core = _steps_with_header("core", sources_of(*_FREE_OF_PYTORCH), ["-O2", "-std=c++17"])
    host = _steps_with_header("host", sources_of("hosts/torch"), ["-O2", *torch_cflags()])
    # Its calls to its own functions skip the PLT.
    own = [f"-Wl,-soname,{LIBRARY}", "-Wl,-Bsymbolic-functions", "-Wl,-z,defs"]
    library = link_step(
        LIBRARY, [*core[1:], *host[1:]], ["-shared", *own, *torch_ldflags(), "-ldl"]
    )
    bindings = compile_steps(
        sources_of("python"),
        ["-O1", "-fvisibility=hidden", "-DTORCH_EXTENSION_NAME=_C", *torch_cflags(python=True)],
    )
    module = link_step(
        BINDINGS,
        [*bindings, library],
        ["-shared", "-Wl,-rpath,$ORIGIN", *torch_ldflags(python=True)],
    )
    return [*host, *bindings, *core, library, module]


def _build_in_cache(reason: str) -> Path:
    """The folder of a runtime for the PyTorch and Python that are installed now."""
    recipe = Recipe(
        name="runtime",
        subject=f"the torch-ops runtime for PyTorch {torch_build()['version']}",
        steps=native_steps(),
        sources=sorted(str(path) for path in SOURCES.rglob("*") if path.is_file()),
        generated=_header_checksums(),
        links={"csrc": SOURCES},
        tied_to=binary_interface(),
        notice=f"{reason}. Building its runtime again, once; this takes a few minutes.",
    )
    return obtain(recipe)


def _describe(interface: dict[str, Any]) -> str:
    pytorch = interface["torch"]
    return f"PyTorch {pytorch['version']} ({pytorch['commit'][:8]}, {interface['python']})"


def mismatch() -> str | None:
    """Why the package's own runtime cannot be loaded under this PyTorch, or None if it can."""
    running = binary_interface()
    try:
        built = json.loads((PACKAGE / STAMP).read_text())
        problem = f"torch-ops was built for {_describe(built)}, but this is {_describe(running)}"
    except (OSError, ValueError, LookupError, TypeError):
        return f"torch-ops has no runtime built for {_describe(running)}"
    return None if built == running else problem


def runtime_folder() -> Path:
    """The folder of a `libtorch_ops.so` and `_C` for this PyTorch, built now if need be.

    The runtime uses PyTorch's C++ API, so under another PyTorch it would at best miss a symbol.
    """
    if (problem := mismatch()) is None:
        return PACKAGE
    try:
        return _build_in_cache(reason=problem)
    except BuildError as error:
        raise BuildError(
            f"{problem}, and rebuilding it failed. Install the PyTorch that it was built for, or "
            f"install torch-ops from source again.\n{error}"
        ) from None


def build_incrementally(folder: Path, steps: Sequence[Step], targets: Sequence[str] = ()) -> None:
    # Every build folder sees the sources under one relative path, so all share ccache's hits.
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "csrc").unlink(missing_ok=True)
    (folder / "csrc").symlink_to(SOURCES)
    write_ninja(folder, steps, incremental=True)
    for name, text in _header_checksums().items():
        (folder / name).write_text(text)
    subprocess.run([*ninja_command(folder), *targets], check=True)


def install(folder: Path, package: Path) -> None:
    """Moves a finished build into `package`. A process that has the old files loaded goes on."""
    (folder / STAMP).write_text(json.dumps(binary_interface()))
    package.mkdir(parents=True, exist_ok=True)
    for name in (LIBRARY, BINDINGS, STAMP):
        if not (package / name).exists() or not filecmp.cmp(folder / name, package / name):
            shutil.copy2(folder / name, package / f"{name}.new")
            os.replace(package / f"{name}.new", package / name)


def main(targets: Sequence[str]) -> None:
    """`make build`: builds a checkout in place, or only the given ninja targets."""
    folder = SOURCES.parent / BUILD_FOLDER
    try:
        build_incrementally(folder, native_steps(), targets)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
    if not targets:
        install(folder, PACKAGE)


if __name__ == "__main__":
    main(sys.argv[1:])

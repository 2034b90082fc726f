"""Builds and loads a shared library, just in time or for a wheel."""

import contextlib
import ctypes
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar

from . import cuda, pytorch
from .cache import is_set
from .errors import BuildError
from .flags import anchor, include_folders, response_files
from .inputs import Input
from .store import read_record
from .languages import flags_for, refuse_utf16, suffix_of
from .paths import include_path
from .levels import Level, best_level
from .ninja import Step
from .recipe import Recipe, obtain
from .toolchain import find_compiler, find_nvcc, is_gcc, nvcc_command

Loaded = TypeVar("Loaded")
PathLike = str | os.PathLike[str]

# Results must not depend on what the optimiser may assume, and two versions of a kernel in one
# process must not share their symbols.
_KERNEL_FLAGS = (
    "-ffp-contract=off",
    "-fwrapv",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fvisibility=hidden",
)
# Given to the linker, each adds start-up code that flushes denormals in the whole process.
_FAST_MATH = ("-ffast-math", "-Ofast", "-funsafe-math-optimizations")
_COMPILED = (".cpp", ".cc", ".cu")


@dataclass(frozen=True)
class BuildRequest:
    """What to build. The standard flags are added to these, which come last and so prevail."""

    name: str
    # File name to text. C++ and CUDA files are compiled; the others are there to be included.
    generated: Mapping[str, str] = field(default_factory=dict)
    sources: Sequence[PathLike] = ()
    c_sources: Sequence[PathLike] = ()  # those of `sources` that are compiled as C, not C++
    cflags: Sequence[str] = ()
    compile_only_flags: Sequence[str] = ()  # after `cflags`, and never passed on to the linker
    unit_flags: Mapping[str, Sequence[str]] = field(default_factory=dict)  # last, by file name
    cuda_cflags: Sequence[str] = ()
    include_paths: Sequence[PathLike] = ()
    ldflags: Sequence[str] = ()
    origin: PathLike | None = None  # where relative paths start; by default the working folder
    level: Level | None = None  # by default the best that this CPU runs
    aten: bool = False  # uses PyTorch's C++ API, and so is tied to this PyTorch
    cuda: bool = False  # needs CUDA's headers and runtime even with no `.cu` file
    # An extension or program gets the flags of `torch.utils.cpp_extension`, not a kernel's.
    kind: Literal["kernel", "extension", "program"] = "kernel"
    verbose: bool = False
    subject: str = ""  # how messages name the build

    @property
    def output(self) -> str:
        stem = re.sub(r"\W", "_", self.name, flags=re.ASCII)[:64]
        return stem if self.kind == "program" else f"{stem}.so"


def _openmp_flags(compiler: Sequence[str]) -> list[str]:
    """`at::parallel_for` is an OpenMP loop in a header. Only GCC's runs on PyTorch's threads."""
    return ["-fopenmp"] if is_gcc(compiler) else []


def _base_flags(request: BuildRequest, compiler: Sequence[str]) -> tuple[list[str], list[str]]:
    """The flags that nvcc takes as they are, and those that it must hand to the host compiler."""
    if request.kind == "kernel":
        shared = ["-O2", *(pytorch.torch_cflags(python=True) if request.aten else ["-std=c++17"])]
        host = ["-fPIC", *_KERNEL_FLAGS, *(_openmp_flags(compiler) if request.aten else [])]
    else:
        shared = pytorch.torch_cflags(python=True, extension=True)
        # Keeps the statics of a rebuilt extension apart from those of its earlier version.
        host = ["-fPIC", *(["-fno-gnu-unique"] if is_gcc(compiler) else [])]
    if is_set("TORCH_OPS_DEBUG"):
        shared += ["-g", "-DTORCH_OPS_DEBUG=1"]
    return [*shared, f"-I{include_path()}"], host


def _link_flags(request: BuildRequest, user_flags: list[str], nvcc: str | None) -> list[str]:
    flags = [flag for flag in user_flags if flag not in _FAST_MATH]
    if flags:
        flags.append("-Wl,--dependency-file=link.d")
    # These need their run-time library, and are often given only to the compiler.
    flags += [f for f in request.cflags if f == "-fopenmp" or f.startswith("-fsanitize=")]
    uses_torch = request.aten or request.kind != "kernel"
    if request.aten:
        flags += _openmp_flags(find_compiler())
    if uses_torch:
        flags += pytorch.torch_ldflags(python=request.kind == "extension", cuda=nvcc is not None)
    if nvcc:
        flags += cuda.toolkit_ldflags(nvcc, shared_runtime=uses_torch)
    if request.kind == "program":
        return [*flags, "-Xlinker", f"-rpath={pytorch.torch_folder() / 'lib'}"]
    # Binding at load reports an undefined symbol; binding at the call would end the process.
    return ["-shared", "-Wl,-z,now", *flags]


def _recipe(request: BuildRequest) -> Recipe:
    origin = os.path.abspath(request.origin or os.curdir)
    sources = [os.path.join(origin, source) for source in request.sources]
    c_sources = {os.path.join(origin, source) for source in request.c_sources}
    for source in sources:
        refuse_utf16(source)
    units = [*(name for name in request.generated if name.endswith(_COMPILED)), *sources]
    includes = [f"-I{os.path.join(origin, folder)}" for folder in request.include_paths]
    cflags, cuda_cflags, ldflags = (
        anchor(flags, origin) for flags in (request.cflags, request.cuda_cflags, request.ldflags)
    )
    compiler = find_compiler()
    nvcc = find_nvcc() if request.cuda or ".cu" in map(suffix_of, units) else None
    shared, host = _base_flags(request, compiler)
    shared += [*includes, *(cuda.toolkit_cflags(nvcc) if nvcc else [])]
    if nvcc and (cudnn := os.environ.get("CUDNN_HOME") or os.environ.get("CUDNN_PATH")):
        shared += ["-isystem", os.path.join(cudnn, "include")]
        ldflags = [*ldflags, *(f"-L{os.path.join(cudnn, name)}" for name in ("lib64", "lib"))]
    if nvcc and (headers := os.environ.get("CUDA_INC_PATH")):
        shared += ["-isystem", headers]
    level = (request.level or best_level()).flags if request.kind == "kernel" else ()

    steps = []
    for number, unit in enumerate(units):
        if nvcc and suffix_of(unit) == ".cu":
            flags = [*shared, *(f"-Xcompiler={flag}" for flag in host), "--expt-relaxed-constexpr"]
            flags += [*cuda.host_compiler_flags(compiler, cuda_cflags)]
            flags += [*cuda.architecture_flags(nvcc, cuda_cflags), *cuda_cflags]
            flags = flags_for(unit, flags)
            steps.append(Step("compile", f"objects/{number}.cu.o", [unit], nvcc_command(nvcc), flags))
        else:
            own = [*cflags, *request.compile_only_flags, *request.unit_flags.get(unit, ())]
            flags = flags_for(unit, ["-pipe", *shared, *host, *level, *own], unit in c_sources)
            steps.append(Step("compile", f"objects/{number}.o", [unit], compiler, flags))
    linker = [word for word in compiler if word not in _FAST_MATH]
    objects = [step.output for step in steps]
    steps.append(Step("link", request.output, objects, linker, _link_flags(request, ldflags, nvcc)))
    return Recipe(
        name=request.name,
        subject=request.subject or request.name,
        steps=steps,
        generated=request.generated,
        sources=[*sources, *response_files([*cflags, *ldflags])],
        searched=[*map(os.path.dirname, sources), *include_folders([*includes, *cflags])],
        tied_to=pytorch.binary_interface() if request.aten or request.kind != "kernel" else None,
        verbose=request.verbose,
    )


def build_library(request: BuildRequest) -> Path:
    """The library's path in the cache. Raises `BuildError`, and remembers no failure."""
    try:
        recipe = _recipe(request)
    except BuildError as error:
        raise BuildError(f"could not build {request.subject or request.name}: {error}") from None
    return obtain(recipe) / request.output


def compile_commands(request: BuildRequest) -> list[dict[str, object]]:
    """The entries of a `compile_commands.json`."""
    return [
        {
            "directory": os.path.abspath(request.origin or os.curdir),
            "file": step.inputs[0],
            "arguments": [*step.tool, *step.flags, "-c", *step.inputs],
        }
        for step in _recipe(request).steps
        if step.rule == "compile"
    ]


def inputs_of(library: Path) -> dict[str, Input] | None:
    """The files that a library in the cache was built from, or None if it has been removed."""
    record = read_record(library.parent)
    return None if record is None else record["inputs"]


@contextlib.contextmanager
def _floating_point_mode_kept() -> Iterator[None]:
    """A library's start-up code may turn on flush-to-zero, as `-ffast-math` makes it do."""
    libm, saved = ctypes.CDLL("libm.so.6"), ctypes.create_string_buffer(256)
    libm.fegetenv(saved)
    try:
        yield
    finally:
        libm.fesetenv(saved)


def load_library(request: BuildRequest, open_library: Callable[[str], Loaded]) -> Loaded:
    """Builds if need be, and returns what `open_library` makes of the path."""
    attempts_left = 3
    while True:
        path = build_library(request)
        try:
            with _floating_point_mode_kept():
                return open_library(str(path))
        except BuildError:
            raise
        except (OSError, RuntimeError, ImportError) as error:
            attempts_left -= 1
            if path.exists() or not attempts_left:  # otherwise the cache was cleared just now
                raise BuildError(_load_failure(request, error)) from None


def _load_failure(request: BuildRequest, error: Exception) -> str:
    cause = str(error.__cause__ or error)
    message = f"built {request.subject or request.name}, but could not load it: {cause}"
    if "undefined symbol" in cause:
        message += "\nDefine the symbol, add its file to sources, or its library to extra_ldflags."
    elif "PyInit_" in cause:
        message += "\nIf it has no PYBIND11_MODULE of that name, pass is_python_module=False."
    elif "failed to map segment" in cause:
        message += "\nSet TORCH_OPS_CACHE_DIR to a file system that is not mounted noexec."
    return message

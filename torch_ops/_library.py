"""`to.Library`: a namespace of operators, and the decorators that define them."""

import inspect
import itertools
import keyword
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from . import _formula
from ._core.loader import _C
from ._core.redefinition import Origin, note_origin
from ._core.signature import declare, inspect_function
from ._kernels import handwritten, prebuilt, requests
from ._kernels.handwritten import edits
from ._op import Op, define_op, find_op

Function = Callable[..., Any]
PathLike = str | os.PathLike[str]

_KERNEL_DTYPES = (torch.float32, torch.float64)
_FORMULA_DTYPES = (*_KERNEL_DTYPES, torch.float16, torch.bfloat16)
_RESERVED = {"_", "aten", "prim", "prims", "higher_order", "loaded_libraries", "torch_ops"}
_PACKAGE = os.path.dirname(__file__) + os.sep


def _check_name(name: object, what: str, is_taken: Callable[[str], bool]) -> str:
    if not isinstance(name, str):
        raise TypeError(f"the name of {what} is a string, but got {name!r}")
    if not re.fullmatch(r"(?!__)[A-Za-z_]\w*", name, re.ASCII) or keyword.iskeyword(name):
        raise ValueError(f"the name of {what} must be an ASCII identifier, but is {name!r}")
    if is_taken(name):
        raise ValueError(f"{name!r} is reserved, so it cannot name {what}; choose another name")
    return name


def _items(values: Iterable[PathLike] | PathLike | None, parameter: str) -> list[str]:
    listed = [values] if isinstance(values, str | os.PathLike) else values or []
    try:
        return [os.fspath(value) for value in listed]
    except TypeError:
        raise TypeError(f"{parameter}= is a list of strings, but got {values!r}") from None


def _users_frame() -> FrameType:
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        if frame.f_code.co_name == "<module>":
            break
        frame = frame.f_back
    return frame


def _origin_of(function: Function, is_named: bool) -> Origin:
    frame = _users_frame()
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or code.co_filename.startswith(_PACKAGE):
        file, line = frame.f_code.co_filename, frame.f_lineno
    else:
        file, line = code.co_filename, code.co_firstlineno
    return Origin(frame.f_globals.get("__name__"), file, line, None if is_named else code)


def _printable(path: str) -> str:
    return path.encode(errors="replace").decode()


class Library:
    """Operators that appear as `torch.ops.<name>.*`.

    `sources` and `code` hold the C++ and CUDA of its hand-written kernels, and the `extra_`
    arguments apply to their builds. Relative paths start at the file that creates the library.
    """

    def __init__(
        self,
        name: str,
        sources: Iterable[PathLike] | PathLike | None = None,
        *,
        code: str | None = None,
        extra_cflags: Iterable[str] | None = None,
        extra_cuda_cflags: Iterable[str] | None = None,
        extra_include_paths: Iterable[PathLike] | None = None,
        extra_ldflags: Iterable[str] | None = None,
        verbose: bool = False,
    ) -> None:
        self.name = _check_name(
            name, "a library", lambda n: n in _RESERVED or hasattr(type(torch.ops), n)
        )
        if not isinstance(code, str | None):
            raise TypeError(f"code= is C++ in a string, but got {type(code).__name__}")
        frame = _users_frame()
        file = frame.f_globals.get("__file__")
        self._origin = Path(os.path.abspath(os.path.dirname(file or "")))
        self._site = (frame.f_code.co_filename, frame.f_lineno)
        self._ops: dict[str, Op] = {}
        self.sources = [self._origin / source for source in _items(sources, "sources")]
        self.code = code
        self.extra_cflags = _items(extra_cflags, "extra_cflags")
        self.extra_cuda_cflags = _items(extra_cuda_cflags, "extra_cuda_cflags")
        self.extra_include_paths = _items(extra_include_paths, "extra_include_paths")
        self.extra_ldflags = _items(extra_ldflags, "extra_ldflags")
        self.verbose = verbose
        prebuilt.announce(name, self._origin)

    def formula(
        self,
        shapes: str | Function | None = None,
        *,
        boundary: Any = None,
        dtypes: Iterable[torch.dtype] | None = None,
        name: str | None = None,
    ) -> Any:
        """Decorates a function of traced values. With no `shapes` it is pointwise.

        The operator has the function's name, unless `name` gives another.
        """
        if callable(shapes):
            return self.formula(boundary=boundary, dtypes=dtypes, name=name)(shapes)

        def define(function: Function) -> Op:
            qualified = self._qualify(function, name)
            python = inspect_function(function)
            signature = declare(python, shapes, _FORMULA_DTYPES if dtypes is None else dtypes)
            signature.check_suits_formula()
            program = _formula.trace(function, signature, boundary)
            origin = _origin_of(function, name is not None)
            place = _printable(f"{origin.file}:{origin.line}")
            definition = _C.Definition.formula(qualified, place, signature, program)
            generated = requests.GeneratedKernel(self.verbose)
            return self._add(definition, generated, function, origin)

        return define

    def assignments(self, name: str, assignments: Any, boundary: Any = "zeros") -> Op:
        """An operator from pystencils assignments: it takes the fields read, sorted by name."""
        from ._symbolic import pystencils

        op: Op = pystencils.define(self, name, assignments, boundary)
        return op

    kernel = handwritten.kernel
    foreign = handwritten.foreign

    def __getattr__(self, name: str) -> Op:
        op = find_op(f"{self.__dict__.get('name')}::{name}")
        if op is None:
            raise AttributeError(f"the library has no operator {name!r}")
        return op

    def __repr__(self) -> str:
        return f"<library {self.name}: {', '.join(self._ops) or 'empty'}>"

    def _qualify(self, function: Function, name: str | None) -> str:
        if not callable(function) or isinstance(function, Op):
            raise TypeError(f"expected a Python function to define, but got {function!r}")
        name = _check_name(
            getattr(function, "__name__", None) if name is None else name,
            "an operator",
            lambda n: n == "_dir" or n in vars(self) or hasattr(Library, n),
        )
        return f"{self.name}::{name}"

    def _define_native(
        self,
        stub: Function,
        shapes: str | None,
        implementation: handwritten.HandwrittenKernel | handwritten.ForeignKernel,
        *,
        name: str | None,
        dtypes: Iterable[torch.dtype] | None = None,
        mutates: Sequence[str] = (),
        strided: bool = False,
        zeroed: bool = True,
        aten: bool = False,
        fold_batch: bool = True,
    ) -> Op:
        qualified = self._qualify(stub, name)
        signature = declare(
            inspect_function(stub),
            shapes,
            _KERNEL_DTYPES if dtypes is None else dtypes,
            mutates,
            annotates_results=shapes is None,
        )

        def read_definition() -> Any:
            file, properties = _printable(implementation.place()), implementation.properties()
            # A loaded kernel stays for good, so a changed archive or header needs a new hash.
            for edition in itertools.count():
                facts = {**properties, "edition": str(edition)}
                definition = _C.Definition.kernel(
                    qualified, file, signature, facts, strided, zeroed, aten, fold_batch
                )
                if not requests.is_outdated(definition):
                    return definition

        def watch(definition: Any) -> None:
            has_wheel = prebuilt.kernel_folder(self.name, self._origin).is_dir()
            loads_unseen = has_wheel or not implementation.is_source
            edits.watch(definition, implementation.files(), loads_unseen, redefine)

        def redefine() -> None:
            definition = read_definition()
            requests.register(definition, implementation)
            note_origin(definition, origin, follows_edit=True)
            op._follow(definition)
            watch(definition)

        origin, definition = _origin_of(stub, name is not None), read_definition()
        op = self._add(definition, implementation, stub, origin)
        watch(definition)
        return op

    def _add(
        self,
        definition: Any,
        implementation: requests.Implementation,
        function: Function,
        origin: Origin,
    ) -> Op:
        follows_edit = not definition.is_formula and edits.was_edited(definition.name)
        note_origin(definition, origin, follows_edit)
        requests.register(definition, implementation)
        op = define_op(definition, inspect_function(function), function.__doc__, origin.module)
        self._ops[op.__name__] = op
        return op

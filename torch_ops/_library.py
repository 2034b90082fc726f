"""`to.Library`: a namespace of operators, and the decorators that define them."""

import dataclasses
import keyword
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, overload

import torch

from ._build.library import PathLike
from ._core.loader import _C
from ._core.origin import Origin, users_frame, warn_if_unintended
from ._core.registry import Implementation, OperatorRecord, faces, operators, record_of
from ._core.signature import declare, inspect_function
from ._family.define import first_trace, is_native
from ._family.family import Family
from ._family.members import Traced
from ._family.recipe import Recipe
from ._kernels import prebuilt
from ._kernels.generated import GeneratedKernel
from ._kernels.handwritten import edits
from ._kernels.handwritten.foreign import ForeignKernel, foreign_kernel
from ._kernels.handwritten.kernel import HandwrittenKernel, check_sources, find_places
from ._kernels.handwritten.sources import LibrarySources
from ._op import Op, Parameters, define_family, define_op, replace_code
from ._sharded import ShardedFormula

_KERNEL_DTYPES = (torch.float32, torch.float64)
_FORMULA_DTYPES = (*_KERNEL_DTYPES, torch.float16, torch.bfloat16)
_RESERVED = {"_", "aten", "prim", "prims", "higher_order", "loaded_libraries", "torch_ops"}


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


def _printable(path: str) -> str:
    return path.encode(errors="replace").decode()


class _Decorator(Protocol):
    def __call__(self, function: Callable[Parameters, Any], /) -> Op[Parameters]: ...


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
        frame = users_frame()
        file = frame.f_globals.get("__file__")
        folder = Path(os.path.abspath(os.path.dirname(file or "")))
        self._cxx = LibrarySources(self, folder, (frame.f_code.co_filename, frame.f_lineno))
        self._ops: dict[str, Op] = {}
        self.sources = [folder / source for source in _items(sources, "sources")]
        self.code = code
        self.extra_cflags = _items(extra_cflags, "extra_cflags")
        self.extra_cuda_cflags = _items(extra_cuda_cflags, "extra_cuda_cflags")
        self.extra_include_paths = _items(extra_include_paths, "extra_include_paths")
        self.extra_ldflags = _items(extra_ldflags, "extra_ldflags")
        self.verbose = verbose
        prebuilt.announce(name, folder)

    @overload
    def formula(self, shapes: Callable[Parameters, Any]) -> Op[Parameters]: ...

    @overload
    def formula(
        self,
        shapes: str | None = None,
        *,
        boundary: Any = None,
        dtypes: Iterable[torch.dtype] | None = None,
        name: str | None = None,
        layout: Literal["input"] | None = None,
        mutates: Sequence[str] = (),
        sharded: bool = False,
    ) -> _Decorator: ...

    def formula(
        self,
        shapes: str | Callable[..., Any] | None = None,
        *,
        boundary: Any = None,
        dtypes: Iterable[torch.dtype] | None = None,
        name: str | None = None,
        layout: Literal["input"] | None = None,
        mutates: Sequence[str] = (),
        sharded: bool = False,
    ) -> Any:
        """Decorates a function of traced values. With no `shapes` it is pointwise.

        The operator has the function's name, unless `name` gives another. With `layout="input"`
        each output has the memory order of the first input of its rank, such as channels-last.
        The function may assign to the tensors that `mutates` names. With `sharded=True` a DTensor
        stays sharded along a named axis, and the ranks exchange only halos.
        """
        if layout not in (None, "input"):
            raise ValueError(f'layout= is "input" or None, but got {layout!r}')
        if callable(shapes):
            return self.formula(
                boundary=boundary,
                dtypes=dtypes,
                name=name,
                layout=layout,
                mutates=mutates,
                sharded=sharded,
            )(shapes)

        def define(function: Callable[..., Any]) -> Op:
            qualified = self._qualify(function, name)
            allowed = _FORMULA_DTYPES if dtypes is None else dtypes
            recipe = Recipe(function, shapes, boundary, allowed, mutates)
            first = first_trace(recipe)
            origin = Origin.of(function, name is not None)
            place = _printable(f"{origin.file}:{origin.line}")

            def definition_of(name: str, traced: Traced) -> _C.Definition:
                definition = _C.Definition.formula(
                    f"{self.name}::{name}",
                    place,
                    traced.signature,
                    traced.program,
                    layout == "input",
                )
                record_of(definition).on_shards = ShardedFormula(definition) if sharded else None
                return definition

            def define_member(name: str, traced: Traced) -> OperatorRecord:
                definition = definition_of(name + "i" * (layout == "input"), traced)
                record_of(definition).implementation = GeneratedKernel(self.verbose)
                return define_op(definition, traced.python, function.__doc__, origin.module)

            if first is not None and is_native(recipe, first[1]):
                definition = definition_of(qualified.partition("::")[2], first[1])
                op = self._add(definition, GeneratedKernel(self.verbose), function, origin)
            else:
                family = Family(qualified, place, origin.module, recipe, define_member)
                family.start(first)
                op = define_family(family, function.__doc__)
                self._ops[op.__name__] = op
            op._recipe, op._as_traced = recipe, first and (first[0], first[1].digest)
            return op

        return define

    def assignments(
        self,
        name: str,
        assignments: Any,
        boundary: Any = "zeros",
        *,
        layout: Literal["input"] | None = None,
        tensors: Iterable[Any] = (),
    ) -> Op:
        """An operator from pystencils assignments: it takes the fields read, sorted by name.

        Symbols follow, as attributes. Those in `tensors`, or whose names are, are tensors with no
        named axis instead, and so have gradients. `layout` is as for `formula`.
        """
        from ._symbolic import pystencils

        op: Op = pystencils.define(self, name, assignments, boundary, layout, tensors)
        return op

    def pystencils_kernel(
        self, name: str, kernel: Any, *, outputs: Iterable[Any] = (), mutates: Iterable[Any] = ()
    ) -> Op:
        """An operator that runs what `pystencils.create_kernel` has made for the CPU, as it is.

        `outputs` lists the fields that it only writes, and `mutates` those that it updates in
        place. Unlike one from `assignments`, it has no gradient until `register_backward`.
        """
        from ._symbolic.generated_kernels import wrap

        def stub() -> None: ...

        self._qualify(stub, name)
        wrapping = wrap(f"run_{name}", kernel, outputs, mutates)
        stub.__signature__ = wrapping.signature  # type: ignore[attr-defined]
        own = Library(
            self.name,
            code=wrapping.code,
            extra_cflags=self.extra_cflags,
            extra_include_paths=[*self.extra_include_paths, wrapping.include_path],
            extra_ldflags=self.extra_ldflags,
            verbose=self.verbose,
        )
        define = own.kernel(
            wrapping.shapes, mutates=wrapping.mutates, function=f"run_{name}", name=name
        )
        op = self._ops[name] = define(stub)
        return op

    def kernel(
        self,
        shapes: str | Callable[..., Any] | None = None,
        *,
        dtypes: Any = None,
        mutates: Sequence[str] = (),
        strided: bool = False,
        zeroed: bool = True,
        aten: bool = False,
        function: str | None = None,
        defined_in: Mapping[str, PathLike] | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> _Decorator:
        """Decorates a stub whose kernel is the C++ function of its name in the library's sources.

        The sources are searched for it, unless `defined_in` names one for each device, as in
        `{"cpu": "relu.cpp", "cuda": "relu.cu"}`. docs/kernels.md describes the other options.
        """
        if not isinstance(shapes, str) and not (shapes is None and aten):
            raise TypeError(
                'lib.kernel needs a shape string, as in @lib.kernel("[...] -> [...]"); only with '
                f"aten=True may it be left out. Got {shapes!r}"
            )
        if function is not None and not re.fullmatch(r"[^\W\d]\w*(::[^\W\d]\w*)*", function):
            raise ValueError(f"function= must be a C++ name, such as 'ops::relu'. Got {function!r}")
        check_sources(self._cxx)
        places = None if defined_in is None else find_places(self._cxx, defined_in)

        def define(stub: Callable[..., Any]) -> Op:
            cxx_name = function or getattr(stub, "__name__", "")
            return self._define_native(
                stub,
                shapes,
                HandwrittenKernel(self._cxx, cxx_name, deterministic, places, zeroed),
                name=name,
                dtypes=dtypes,
                mutates=mutates,
                strided=strided,
                zeroed=zeroed,
                aten=aten,
            )

        return define

    def foreign(
        self,
        target: str,
        shapes: str | None = None,
        *,
        dtypes: Any = None,
        mutates: Sequence[str] = (),
        zeroed: bool = True,
        attributes: Mapping[str, Sequence[Sequence[float]]] | None = None,
        device: str | None = None,
        cxx11_abi: bool | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> _Decorator:
        """Decorates a stub whose kernel has MindSpore's custom-operator C ABI.

        `target` is a source file or a built library and the function in it, as in `"add.so:Add"`.
        docs/kernels.md describes the other options.
        """
        kernel = foreign_kernel(self._cxx, target, attributes, device, cxx11_abi, deterministic)

        def define(stub: Callable[..., Any]) -> Op:
            kernel.check_stub(stub)
            return self._define_native(
                stub,
                shapes,
                kernel,
                name=name,
                dtypes=dtypes,
                mutates=mutates,
                zeroed=zeroed,
                fold_batch=False,
            )

        return define

    def __getattr__(self, name: str) -> Op:
        op: Op | None = faces.get(f"{self.__dict__.get('name')}::{name}")
        if op is None:
            raise AttributeError(f"the library has no operator {name!r}")
        return op

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._ops]

    def __repr__(self) -> str:
        return f"<library {self.name}: {', '.join(self._ops) or 'empty'}>"

    def _qualify(self, function: Callable[..., Any], name: str | None) -> str:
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
        stub: Callable[..., Any],
        shapes: str | None,
        implementation: HandwrittenKernel | ForeignKernel,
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

        if isinstance(implementation, ForeignKernel):
            implementation.check_parameters(signature)

        def read_definition() -> _C.Definition:
            file, properties = _printable(implementation.place()), implementation.properties()
            # A loaded kernel is never unloaded, so a changed archive or header needs a new hash.
            edition = 0
            while True:
                facts = {**properties, "edition": str(edition)}
                definition = _C.Definition.kernel(
                    qualified, file, signature, facts, strided, zeroed, aten, fold_batch
                )
                if not edits.is_outdated(definition):
                    return definition
                edition += 1

        def watch(definition: _C.Definition) -> None:
            has_wheel = prebuilt.kernel_folder(self.name, self._cxx.folder).is_dir()
            may_be_prebuilt = has_wheel or not implementation.is_source
            edits.watch(definition, implementation.files(), may_be_prebuilt, redefine)
            takes_views = not aten and not any(tensor.list for tensor in signature.inputs)
            if isinstance(implementation, HandwrittenKernel) and takes_views:
                watched = dataclasses.replace(implementation, is_inspected=True)
                record_of(definition).inspected = lambda: define_twin(definition, watched)

        def define_twin(definition: _C.Definition, watched: HandwrittenKernel) -> OperatorRecord:
            name = f"torch_ops_inspected::{qualified.replace('::', '_')}_{definition.code_hash[:8]}"
            if name not in operators:
                facts = watched.properties()
                twin = _C.Definition.kernel(
                    name, definition.file, signature, facts, strided, zeroed, aten, fold_batch
                )
                record_of(twin).implementation = watched
                define_op(twin, inspect_function(stub), None, None)
            return operators[name]

        def redefine() -> None:
            definition = read_definition()
            record_of(definition).implementation = implementation
            replace_code(operators[qualified], definition)
            watch(definition)

        definition = read_definition()
        op = self._add(definition, implementation, stub, Origin.of(stub, name is not None))
        watch(definition)
        return op

    def _add(
        self,
        definition: _C.Definition,
        implementation: Implementation,
        function: Callable[..., Any],
        origin: Origin,
    ) -> Op:
        earlier = operators.get(definition.name)
        if earlier and earlier.origin and earlier.definition.code_hash != definition.code_hash:
            after_edit = not definition.is_formula and edits.was_edited(earlier.definition)
            warn_if_unintended(definition.name, earlier.origin, origin, after_edit)
        record_of(definition).implementation = implementation
        signature = inspect_function(function)
        record = define_op(definition, signature, function.__doc__, origin.module, origin)
        op: Op = record.op
        self._ops[op.__name__] = op
        return op


def contents_of(library: Library) -> tuple[Path, dict[str, Op]]:
    """For packaging: the folder of the module that made it, and its operators by short name."""
    return library._cxx.folder, library._ops

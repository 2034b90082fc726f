"""`to.Op`: the Python face of one operator name."""

import importlib
import inspect
import re
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import torch
from torch.compiler import is_dynamo_compiling

from . import _embedder
from ._core import pickling
from ._core.loader import _C
from ._core.origin import Origin
from ._core.registry import OperatorRecord, defining, faces, operators, record_of
from ._core.signature import dtype_name
from ._kernels import requests
from ._torch import callbacks, dynamo, graph_caches
from ._torch.function import make_function

Parameters = ParamSpec("Parameters")  # those of the decorated function, for type checkers
Registered = TypeVar("Registered", bound=Callable[..., Any])

_FLOAT_DEFAULT = re.compile(r"(float \w+=)([-+.\de]+)")

_C.embed(_embedder)


class Op(Generic[Parameters]):
    """An operator. There is one for each name, and it follows the name's latest definition."""

    __name__: str
    __signature__: inspect.Signature
    _entry: Callable[[tuple[Any, ...], dict[str, Any]], Any]
    _parameters: dynamo.Parameters

    def __init__(self, name: str) -> None:
        self._name = name
        self.__name__ = self.__qualname__ = name.partition("::")[2]
        self.function = make_function(name)
        self._family: Any = None  # if it is a formula with options
        # For formulas that call it: what `lib.formula` was given, and what that traced to.
        self._recipe: Any = None
        self._as_traced: Any = None

    @property
    def _record(self) -> OperatorRecord:
        if self._family is not None:
            raise TypeError(
                f"{self._name} has options: optional tensors, static parameters, mutates=, random "
                "or complex numbers, or a use of .dtype. So it runs in PyTorch alone, and cannot "
                "have or be a registered backward: call an autograd.Function inside the formula"
            )
        return operators[self._name]

    @property
    def _definition(self) -> _C.Definition:
        return self._record.definition

    def __call__(self, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        # Outside torch.compile, `skip_call_frame` makes calls go straight to `_entry`.
        if is_dynamo_compiling():
            if self._family is not None:
                return self._family.composite.call(args, kwargs)
            return dynamo.call(self._parameters, args, kwargs)
        return self._entry(args, kwargs)

    def register_backward(self, backward: Registered) -> Registered:
        """Sets the gradient to an `Op` or a Python function, whose parameters are matched by name:
        this operator's own, `out` and `grad_out`. Returns it, so that it works as a decorator."""
        if not callable(backward):
            raise TypeError(
                f"register_backward expects an operator or a function, got {backward!r}"
            )
        with defining:
            if isinstance(backward, Op):
                _redefine(self._record, self._definition, backward._record, None)
            else:
                _redefine(self._record, self._definition, None, backward)
        return backward

    def register_fake(self, fake: Registered) -> Registered:
        """Sets the function that makes empty outputs of the right shapes for `torch.compile`."""
        record = self._record
        if record.definition.is_formula:
            raise TypeError(f"{record.name} is a formula, whose shape string gives its outputs")
        if not callable(fake):
            raise TypeError(f"register_fake expects a function, but got {fake!r}")
        with defining:
            _update(
                record, record.definition, record.backward_operator, record.python_backward, fake
            )
            if any(p.type.endswith("Device") for p in record.definition.signature.parameters):
                _let_fake_choose_device(record)
        return fake

    def source(
        self,
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float32,
        backward: bool = False,
    ) -> str:
        """The generated file for dense tensors. It compiles with `-I` `to.include_path()`."""
        if self._family is not None:
            return self._family.source(device, dtype, backward)  # type: ignore[no-any-return]
        definition = self._definition
        if backward and (registered := self._record.backward_operator):
            return str(registered.op.source(device, dtype))
        specs = _C.list_kernels(
            definition, torch.device(device).type, [dtype_name(dtype)], int(backward), False
        )
        if not specs:
            allowed = ", ".join(definition.signature.dtypes)
            raise ValueError(definition.located(f"dtype= is one of {allowed}, but got {dtype}"))
        if backward and len(specs) == 1:
            raise ValueError(definition.located("its backward is not a kernel, or it has none"))
        return requests.source(specs[int(backward)])

    def __repr__(self) -> str:
        return f"<operator {self._name}{self.__signature__}>"

    def __str__(self) -> str:
        if self._family is not None:
            return f"{self._name}{self.__signature__}\n{self._family.describe()}"
        definition = self._definition
        # PyTorch spells 1e-6 with 17 digits.
        schema = _FLOAT_DEFAULT.sub(
            lambda m: f"{m[1]}{float(m[2])}", str(self._record.overload._schema)
        )
        lines = [self._record.name + schema[schema.index("(") :]]
        if definition.signature.shapes is not None:
            lines.append(definition.signature.shapes)
        body = definition.describe() if definition.is_formula else f"kernel in {definition.file}"
        return "\n".join([*lines, "", body.rstrip(), "", self._describe_gradient().rstrip()])

    def __reduce__(self) -> tuple[Any, ...]:
        if self._family is not None:
            return _restore, (self._name, self._family.module)
        record = self._record
        if not record.definition.is_formula:
            return _restore, (record.name, record.module)
        return _restore, (record.name, record.module, pickling.pack(_chain_to_store(record)))

    def _describe_gradient(self) -> str:
        record = self._record
        if record.backward_operator is not None:
            return f"gradient: {record.backward_operator.name}"
        if (backward := record.python_backward) is not None:
            return f"gradient: {getattr(backward, '__qualname__', type(backward).__name__)}"
        if record.stored is not None and record.stored.has_backward:
            return "gradient: registered in another process"
        if not record.definition.is_formula:
            return "gradient: none registered"
        try:
            gradient = record.definition.describe_gradient()
        except RuntimeError as limit:
            return f"gradient: {limit}"
        return f"gradient:\n{gradient}" if gradient else "gradient: none"


_C.skip_call_frame(Op)


def record_behind(op: object, caller: str) -> OperatorRecord:
    """For a public function, called `caller`, that takes an operator."""
    if not isinstance(op, Op):
        raise TypeError(f"{caller} expects an operator of a to.Library, but got {op!r}")
    return op._record


def _let_fake_choose_device(record: OperatorRecord) -> None:
    """The runtime calls a fake on the meta device, and PyTorch then puts its results where the
    inputs are. Only a fake that is registered with PyTorch sees, and can name, real devices."""

    def call_fake(*args: Any, **kwargs: Any) -> Any:
        graph_caches.note_tracing(record.name)
        if record.fake is None:
            raise RuntimeError(record.definition.located("describe its outputs with register_fake"))
        return record.fake(*dynamo.in_order(record.op._parameters, args, kwargs))

    torch.library.register_fake(record.overload, call_fake, allow_override=True)


def _face_of(name: str) -> Op:
    if name not in faces:
        faces[name] = Op(name)
    op: Op = faces[name]
    if op._family is not None:
        graph_caches.forget_graphs()
    return op


def define_family(family: Any, doc: str | None) -> Op:
    library, _, short_name = family.name.partition("::")
    with defining:
        if family.name in operators and operators[family.name].is_in_graph:
            graph_caches.forget_graphs()
        op = _face_of(family.name)
        op.__signature__, op.__doc__ = family.recipe.python, doc
        op._family, op._entry = family, family.call
        setattr(getattr(torch.ops, library), short_name, family.composite.packet)
    return op


def define_op(
    definition: _C.Definition,
    signature: inspect.Signature,
    doc: str | None,
    module: str | None,
    origin: Origin | None = None,
) -> OperatorRecord:
    """Puts `definition` behind its name, with no backward and no fake."""
    library, _, short_name = definition.name.partition("::")
    namespace = getattr(torch.ops, library)
    with defining:
        registered = _C.define(definition)
        record = operators.get(definition.name)
        record = record or OperatorRecord(definition.name, definition, signature)
        if registered not in record.packets:
            record.packets[registered] = getattr(namespace, registered.partition("::")[2])
        setattr(namespace, short_name, record.packets[registered])
        record.overload = record.packets[registered].default
        record.signature, record.module = signature, module
        record.origin, record.stored = origin, None

        op = record.op = _face_of(definition.name)
        op._family = op._recipe = op._as_traced = None
        op.__signature__, op.__doc__ = signature, doc
        op._parameters = dynamo.Parameters(registered, record.overload, definition, signature)
        op._entry = _C.make_entry(registered, record.overload, op._parameters.defaults, [])
        _update(record, definition, None, None, None)
        operators[record.name] = record
    return record


def replace_code(record: OperatorRecord, definition: _C.Definition) -> None:
    """Moves to a definition with the same parameters, keeping the backward and the fake."""
    with defining:
        _redefine(record, definition, record.backward_operator, record.python_backward)


def _redefine(
    record: OperatorRecord,
    definition: _C.Definition,
    backward_operator: OperatorRecord | None,
    python_backward: Callable[..., Any] | None,
) -> None:
    if backward_operator is not None:
        definition = definition.with_backward(backward_operator.name, backward_operator.definition)
    elif python_backward is not None:
        definition = callbacks.with_python_backward(definition, python_backward)
    _C.define(definition)
    _update(record, definition, backward_operator, python_backward, record.fake)


def _update(
    record: OperatorRecord,
    definition: _C.Definition,
    backward_operator: OperatorRecord | None,
    python_backward: Callable[..., Any] | None,
    fake: Callable[..., Any] | None,
) -> None:
    acts_alike = (
        definition.hash == record.definition.hash
        and callbacks.are_same(python_backward, record.python_backward)
        and callbacks.are_same(fake, record.fake)
    )
    record.definition = definition
    record.backward_operator, record.python_backward = backward_operator, python_backward
    record.fake = record_of(definition).fake = fake
    if not acts_alike:
        graph_caches.forget_graphs_of(record)


def _chain_to_store(record: OperatorRecord) -> list[pickling.StoredOp]:
    """The operator and its backwards, up to the first that is hand-written or closes a circle."""
    chain = record.with_backwards()
    if repeated := chain[-1].backward_operator:
        chain.append(repeated)
    stored = []
    for link in chain:
        has_backward = link.has_backward or (link.stored is not None and link.stored.has_backward)
        stored.append(
            pickling.StoredOp.of(
                link.definition, link.signature, link.module, link.op.__doc__, has_backward
            )
        )
        if not link.definition.is_formula:
            break
    return stored


def _import_definition(name: str, module: str | None) -> str:
    """Returns the reason to give if the operator is still not defined."""
    if name not in faces and module is not None:
        try:
            importlib.import_module(module)
        except ImportError as error:
            return f"its module {module} cannot be imported ({error})"
    return f"importing {module} does not define it"


def _define_stored(chain: list[pickling.StoredOp]) -> None:
    """Defines an operator, then its backward, and so on, up to one that this process defines.

    One from an earlier pickle is replaced, so that a worker follows a notebook's edits.
    """
    for stored in chain:
        _import_definition(stored.name, stored.module)
    with defining:
        defined: dict[str, OperatorRecord] = {}
        for stored in chain:
            record = operators.get(stored.name)
            if stored.definition is None or stored.name in defined:
                break
            if record is not None and record.stored is None:
                break
            definition = _C.Definition.deserialize(stored.definition)
            if record is None or record.definition.hash != definition.hash:
                signature = stored.signature(definition)
                record = define_op(definition, signature, stored.doc, stored.module)
            record.stored = stored
            defined[stored.name] = record
        for record, backward in zip(defined.values(), chain[1:]):
            _update(record, record.definition, operators.get(backward.name), None, None)


def _restore(name: str, module: str | None, packed: bytes | None = None) -> Op:
    """Stored pickles name this function, so it keeps its place and its parameters."""
    problem = _import_definition(name, module)
    is_own = name in faces and (faces[name]._family is not None or operators[name].stored is None)
    if packed is not None and not is_own:
        _define_stored(pickling.unpack(packed))
    if name not in faces:
        raise RuntimeError(
            f"the stored object uses the operator {name}, but {problem}. Define it before loading"
        )
    op: Op = faces[name]
    return op

"""`to.Op`: the Python face of one operator name."""

import importlib
import inspect
import re
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.compiler import is_dynamo_compiling

from ._core import pickling
from ._core.loader import _C
from ._core.signature import dtype_name
from ._kernels import requests
from ._torch import dynamo, rules
from ._torch.function import make_function

Rule = TypeVar("Rule", bound=Callable[..., Any])

_ops: dict[str, "Op"] = {}
_packets: dict[str, Any] = {}  # by registered name, since torch.ops is pointed at the latest
_defining = threading.RLock()
_FLOAT_DEFAULT = re.compile(r"(float \w+=)([-+.\de]+)")


class Op:
    """An operator. There is one for each name, and it follows the name's latest definition."""

    __name__: str
    __signature__: inspect.Signature
    _definition: Any
    _overload: Any
    _entry: Callable[[tuple[Any, ...], dict[str, Any]], Any]
    _parameters: dynamo.Parameters
    _backward: Callable[..., Any] | None
    _fake: Callable[..., Any] | None
    _module: str | None
    _stored: pickling.StoredOp | None  # if its definition came in a pickle

    def __init__(self, name: str) -> None:
        self._name = name
        self.__name__ = self.__qualname__ = name.partition("::")[2]
        self.function = make_function(name, find_op)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return dynamo.call(self._overload, self._parameters, args, kwargs)
        return self._entry(args, kwargs)

    def register_backward(self, backward: Rule) -> Rule:
        """Sets the gradient to an `Op` or a Python function, whose parameters are matched by name:
        this operator's own, `out` and `grad_out`. Returns it, and so serves as a decorator."""
        with _defining:
            definition = _with_backward(self._definition, backward)
            _C.define(definition)
            self._replace(definition, backward, self._fake)
        return backward

    def register_fake(self, fake: Rule) -> Rule:
        """Sets the function that makes empty outputs of the right shapes for `torch.compile`."""
        if self._definition.is_formula:
            raise TypeError(f"{self._name} is a formula, whose shape string gives its outputs")
        if not callable(fake):
            raise TypeError(f"register_fake expects a function, but got {fake!r}")
        with _defining:
            self._replace(self._definition, self._backward, fake)
        return fake

    def source(
        self,
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float32,
        backward: bool = False,
    ) -> str:
        """The generated file for dense tensors. It compiles with `-I` `to.include_path()`."""
        definition = self._definition
        if backward and isinstance(self._backward, Op):
            return self._backward.source(device, dtype)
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
        definition = self._definition
        # PyTorch spells 1e-6 with 17 digits.
        schema = _FLOAT_DEFAULT.sub(lambda m: f"{m[1]}{float(m[2])}", str(self._overload._schema))
        lines = [self._name + schema[schema.index("(") :]]
        if definition.signature.shapes is not None:
            lines.append(definition.signature.shapes)
        body = definition.describe() if definition.is_formula else f"kernel in {definition.file}"
        return "\n".join([*lines, "", body.rstrip(), "", self._describe_gradient().rstrip()])

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._definition.is_formula:
            return _restore, (self._name, self._module)
        chain = [self]
        while isinstance(backward := chain[-1]._backward, Op):
            is_circle = backward in chain
            chain.append(backward)
            if is_circle or not backward._definition.is_formula:
                break
        return _restore, (self._name, self._module, pickling.pack(chain))

    def _follow(self, definition: Any) -> None:
        """Moves to a definition with the same parameters, keeping the backward and the fake."""
        with _defining:
            if self._backward is not None:
                definition = _with_backward(definition, self._backward)
            _C.define(definition)
            self._replace(definition, self._backward, self._fake)

    def _describe_gradient(self) -> str:
        if self._backward is not None:
            return f"gradient: {rules.title(self._backward)}"
        if self._stored is not None and self._stored.has_backward:
            return "gradient: registered in another process"
        if not self._definition.is_formula:
            return "gradient: none registered"
        try:
            gradient = self._definition.describe_gradient()
        except RuntimeError as limit:
            return f"gradient: {limit}"
        return f"gradient:\n{gradient}" if gradient else "gradient: none"

    def _replace(
        self, definition: Any, backward: Callable[..., Any] | None, fake: Callable[..., Any] | None
    ) -> None:
        self._definition, self._backward, self._fake = definition, backward, fake
        rules.set_fake(definition, fake)
        dynamo.note_definition(
            self._name,
            definition.hash,
            backward._name if isinstance(backward, Op) else None,
            [rule for rule in (backward, fake) if rule is not None and not isinstance(rule, Op)],
        )


def _with_backward(definition: Any, backward: Callable[..., Any]) -> Any:
    if isinstance(backward, Op):
        return definition.with_backward(backward._name, backward._definition)
    return rules.with_python_backward(definition, backward)


def find_op(name: str) -> Op | None:
    """The operator called `library::name`, if it is defined."""
    return _ops.get(name)


def define_op(
    definition: Any, signature: inspect.Signature, doc: str | None, module: str | None
) -> Op:
    """Puts `definition` behind its name. `signature` gives the parameters' defaults."""
    library, _, short_name = definition.name.partition("::")
    namespace = getattr(torch.ops, library)
    with _defining:
        registered = _C.define(definition)
        if registered not in _packets:
            _packets[registered] = getattr(namespace, registered.partition("::")[2])
        setattr(namespace, short_name, _packets[registered])

        op = _ops.get(definition.name) or Op(definition.name)
        op.__signature__, op.__doc__, op._module = signature, doc, module
        op._stored = None
        op._overload = _packets[registered].default
        op._parameters = dynamo.Parameters(registered, definition, signature)
        op._entry = _C.make_entry(registered, op._overload, op._parameters.defaults)
        op._replace(definition, None, None)
        _ops[definition.name] = op
    return op


def _import_definition(name: str, module: str | None) -> str:
    """Returns the reason to give if the operator is still not defined."""
    if name not in _ops and module is not None:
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
    with _defining:
        defined: dict[str, Op] = {}
        for stored in chain:
            known = _ops.get(stored.name)
            if stored.definition is None or stored.name in defined:
                break
            if known is not None and known._stored is None:
                break
            definition = _C.Definition.deserialize(stored.definition)
            if known is None or known._definition.hash != definition.hash:
                define_op(definition, stored.signature(definition), stored.doc, stored.module)
            defined[stored.name] = _ops[stored.name]
            defined[stored.name]._stored = stored
        for op, backward in zip(defined.values(), chain[1:]):
            op._replace(op._definition, _ops.get(backward.name), None)


def _restore(name: str, module: str | None, packed: bytes | None = None) -> Op:
    """Stored pickles name this function, so it keeps its place and its parameters."""
    problem = _import_definition(name, module)
    if packed is not None and (name not in _ops or _ops[name]._stored is not None):
        _define_stored(pickling.unpack(packed))
    if name not in _ops:
        raise RuntimeError(
            f"the stored object uses the operator {name}, but {problem}. Define it before loading"
        )
    return _ops[name]

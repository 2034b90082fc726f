"""Sees each call that a function makes to PyTorch, and decides how the recorder takes it."""

import functools
import re
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from .._family.inlining import op_behind
from .._formula.context import active_recorder, recording
from .._tensor.hooks import hooked
from .._tensor.rows import FUNCTIONS
from .._tensor.trees import mapped
from . import aten
from .errors import refusal
from .functions import record_function
from .masks import Selections
from .proxies import DEPENDS_ON_DATA, Proxy, on_meta
from .recorder import Recorder, name_of, tensors_in

_DRAWS = re.compile(r"(randn?(_like)?|(bernoulli|uniform|normal)_|bernoulli|dropout(\dd)?)$")
_READS = {
    *("item", "tolist", "numpy", "data_ptr", "storage", "untyped_storage", "equal", "allclose"),
    *("__bool__", "__int__", "__float__", "__complex__", "__index__", "__contains__"),
    *("__array__", "__dlpack__", "is_nonzero"),
}
_AUTOGRAD = {"backward", "grad", "register_hook", "retain_grad", "detach_", "requires_grad_"}
_RESHAPES = {"unsqueeze_", "squeeze_", "t_", "transpose_"}
_NO_ROW = "the table of operators in docs/tensors.md does not have it. Call it outside"


@functools.cache
def _unwatched(function: types.FunctionType) -> types.FunctionType:
    """One of PyTorch's Python functions, which runs its body and does not ask for an override."""
    checks = {f"has_torch_function{kind}": lambda *_: False for kind in ("", "_unary", "_variadic")}
    scope = {**function.__globals__, **checks}
    body = types.FunctionType(
        function.__code__, scope, None, function.__defaults__, function.__closure__
    )
    body.__kwdefaults__ = function.__kwdefaults__
    return body


def _written_by(function: Any, args: Any, kwargs: Any) -> list[Tensor]:
    row, is_in_place = FUNCTIONS[function]
    if is_in_place or kwargs.get("inplace") or row.spelling == ".__setitem__":
        return [args[0] if args else kwargs["input"]]
    if row.writes and kwargs.get("training", kwargs.get("use_input_stats")):
        return tensors_in([*args[1:3], kwargs.get("running_mean"), kwargs.get("running_var")])
    return []


def _with_python_indices(item: Any) -> Any:
    """Eager PyTorch reads a single index at once, and only its result's shape matters here."""
    if isinstance(item, tuple):
        return tuple(map(_with_python_indices, item))
    is_single = isinstance(item, Proxy) and item.ndim == 0 and item.constant is None
    examples = {torch.int32: 0, torch.int64: 0, torch.bool: True}
    return examples.get(item.dtype, item) if is_single else item


def _stacked(data: Any, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    """`torch.tensor` of a list that holds tensors."""
    if not isinstance(data, (tuple, list)):
        item = torch.as_tensor(data, dtype=dtype).detach()
        return item.reshape(()) if item.numel() == 1 else item
    return torch.stack([_stacked(item, dtype) for item in data])


class _Functions(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._entered: set[object] = set()
        self._recorder = recorder

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        recorder, kwargs, name = self._recorder, kwargs or {}, name_of(function)
        if recorder.is_quiet or function is torch._C._set_grad_enabled:
            return function(*args, **kwargs)
        if name in ("__getitem__", "__setitem__") and not recorder.is_constant(args[0]):
            with self:
                args = (args[0], recorder.selections.without_constant_masks(args[1]), *args[2:])
        if recorder.selections.concerns(name, args, tensors_in((args, kwargs))):
            return recorder.selections.call(function, args, kwargs, self._call)
        try:
            return self._call(function, *args, **kwargs)
        except RuntimeError as error:
            if "its data is not allocated" in str(error):
                raise refusal(name, DEPENDS_ON_DATA) from None
            raise

    def _call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        recorder, name = self._recorder, name_of(function)
        if name in ("shape", "size", "numel", "nelement") and isinstance(args[0], Tensor):
            return self._sizes(name, *args, **kwargs)
        if name == "new_tensor":
            function, kwargs = (
                torch.tensor,
                {"dtype": args[0].dtype, "device": args[0].device, **kwargs},
            )
            args = args[1:]
        run = lambda each: function(*mapped(each, args), **mapped(each, kwargs))
        tensors = tensors_in((args, kwargs))
        if _DRAWS.match(name) and not tensors:
            options = {"device": torch.get_default_device(), **kwargs}
            run = lambda _: on_meta(
                function, args, {**options, "device": options["device"] or "cpu"}, options["device"]
            )
        elif all(map(recorder.is_constant, tensors)) and not _DRAWS.match(name):
            return recorder.constant_call(function, args, kwargs, lambda: function(*args, **kwargs))
        if function in (torch.tensor, torch.as_tensor) and isinstance(args[0], (tuple, list)):
            with self:
                return _stacked(*args, **kwargs)
        if name in _READS:
            raise refusal(name, f"{DEPENDS_ON_DATA}. To choose by a value, use torch.where")
        if name in _RESHAPES:
            view = self._call(getattr(Tensor, name[:-1]), *args, **kwargs)
            recorder.become(args[0], view)
            return args[0]
        if name == "requires_grad_" and args[0].requires_grad == (*args, *kwargs.values(), True)[1]:
            return args[0]
        if name in _AUTOGRAD or getattr(function, "__name__", "") == "__set__":
            raise refusal(name, "it changes or reads autograd's own state. Do that outside")
        if kwargs.get("out") is not None:
            return self._into(kwargs["out"], function, args, {**kwargs, "out": None})
        if name in ("__getitem__", "__setitem__"):
            run = lambda each: function(
                each(args[0]),
                _with_python_indices(mapped(each, args[1])),
                *mapped(each, args[2:]),
            )
        if function in FUNCTIONS and FUNCTIONS[function][0].family != "Questions":
            return recorder.call(function, args, kwargs, run, _written_by(function, args, kwargs))
        if isinstance(function, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)) and not str(
            function
        ).startswith("aten."):
            return self._operator(function, args, kwargs, run)
        if isinstance(function, types.FunctionType) and function not in self._entered:
            return self._enter(function, args, kwargs)
        # A question, or what C++ composes of other operators, which `_Operators` then sees.
        originals = {id(recorder.stand_in(x)): x for x in tensors}
        return mapped(lambda y: originals.get(id(y), y), run(recorder.stand_in))

    def _enter(self, function: types.FunctionType, args: Any, kwargs: Any) -> Any:
        self._entered.add(function)  # a helper of it may ask for an override in its name
        try:
            with self:
                return _unwatched(function)(*args, **kwargs)
        finally:
            self._entered.remove(function)

    def _sizes(self, name: str, x: Tensor, dim: Any = None) -> Any:
        sizes = [self._recorder.size(x, axis, size) for axis, size in enumerate(x.shape)]
        if name in ("numel", "nelement"):
            return functools.reduce(lambda a, b: a * b, sizes) if sizes else 1
        if dim is None:
            return torch.Size(sizes)
        x.size(dim)  # raises if it is out of range
        return sizes[dim]

    def _into(self, out: Any, function: Any, args: Any, kwargs: Any) -> Any:
        del kwargs["out"]
        with self:
            result = function(*args, **kwargs)
            if not isinstance(out, Tensor) or out.shape != result.shape:
                raise refusal(
                    f"{name_of(function)} with out=", "its out must have the result's shape"
                )
            return out.copy_(result)

    def _operator(self, function: Any, args: Any, kwargs: Any, run: Any) -> Any:
        try:
            recipe = op_behind(function)._recipe
        except TypeError as error:
            raise refusal(str(function), str(error)) from None
        given = recipe.python.bind(*args, **kwargs).arguments
        written = tensors_in([given.get(name) for name in recipe.mutated])
        return self._recorder.call(function, args, kwargs, run, written)


class _Operators(TorchDispatchMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(
        self, operator: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        recorder, kwargs = self._recorder, kwargs or {}
        with torch._C.DisableTorchFunction():
            if operator is torch.ops.aten.lift_fresh.default and not isinstance(args[0], Proxy):
                recorder.add_constant(args[0])
                return args[0]
            if recorder.is_quiet:
                return operator(*args, **kwargs)
            tensors = tensors_in((args, kwargs))
            if all(map(recorder.is_constant, tensors)):
                real = mapped(
                    lambda x: recorder.known(x).tensor if isinstance(x, Tensor) else x,
                    (args, kwargs),
                )
                return recorder.constant_call(
                    None, real[0], real[1], lambda: operator(*real[0], **real[1])
                )
            translation = aten.translated(operator, args, kwargs)
            if translation is None:
                reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {
                    *operator.tags
                }
                raise refusal(
                    operator.overloadpacket.__name__, DEPENDS_ON_DATA if reads else _NO_ROW
                )
            run = lambda each: operator(*mapped(each, args), **mapped(each, kwargs))
            return recorder.call(*translation, run, _written_by(*translation))


def _refuse_hooks(module: torch.nn.Module, _args: Any) -> None:
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    if active_recorder() is not None and any(getattr(module, kind) for kind in kinds):
        reason = "it has a hook, which would not run in later calls. Fuse the modules inside it"
        raise refusal(f"the call of {type(module).__name__}", reason)


@contextmanager
def watching(recorder: Recorder) -> Iterator[None]:
    recorder.selections = Selections(recorder)
    recorder.apply_function = functools.partial(record_function, recorder)
    with (
        recording(recorder),
        hooked(),
        register_module_forward_pre_hook(_refuse_hooks),
        torch.jit.optimized_execution(False),
        _Operators(recorder),
        _Functions(recorder),
    ):
        yield

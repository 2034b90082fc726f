"""Conversions, and questions about a tensor."""

from typing import Any

import torch

from .._formula.aliases import frozen, view_of, view_or_copy
from .._formula.context import Retrace, current_trace
from .._formula.sizes import Size
from .._formula.tensors import as_traced, rules_in, sample, with_rules
from .._formula.values import Traced, Value, as_value, complex_value, kind_of, operate, parts_of
from .axes import NEEDS_AXES, X, axis_of, elementwise, kind
from .rows import Family

conversions, questions = Family("Conversions"), Family("Questions")

KINDS = ("bool", "long", "float", "complex")
_OF_PYTHON = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
_ROUNDINGS = {
    torch.float32: "to_float32",
    torch.float16: "to_float16",
    torch.bfloat16: "to_bfloat16",
}


def tagged(value: Value, dtype: torch.dtype | None) -> Value:
    """The same number, which eager PyTorch would hold in `dtype`."""
    node, _, imaginary = value._content()
    return Value(node, dtype if node.kind == "float" else None, imaginary)


def _as_kind(value: X, wanted: str) -> Value:
    value = as_value(value)
    if kind_of(value) == wanted:
        return value  # type: ignore[no-any-return]
    if wanted == "complex":
        return complex_value(value, 0.0)
    if kind_of(value) == "complex":
        return value != 0 if wanted == "bool" else _as_kind(parts_of(value)[0], wanted)
    return operate(wanted, value)  # type: ignore[no-any-return]


def _kind_of_dtype(dtype: torch.dtype) -> str:
    if dtype.is_complex or dtype.is_floating_point:
        return "complex" if dtype.is_complex else "float"
    return "bool" if dtype == torch.bool else "long"


def like(x: X, model: Value) -> X:
    """`x` with the kind and the dtype of `model`, unrounded."""
    wanted, dtype = kind_of(model), model._content().dtype
    own = sample(as_traced(x))
    if isinstance(x, Traced) and kind_of(own) == wanted and own._content().dtype == dtype:
        return x
    return elementwise(lambda value: tagged(_as_kind(value, wanted), dtype))(x)


def widen() -> None:
    """Makes the formula compute in float64."""
    trace = current_trace()
    trace.findings.reads_dtype = True
    if trace.compute_dtype != torch.float64:
        trace.findings.widens = True
        raise Retrace


def model_of(dtype: Any) -> Value:
    dtype = _OF_PYTHON.get(dtype, dtype)
    if dtype.to_real() == torch.float64:
        widen()
    return tagged(_as_kind(0, _kind_of_dtype(dtype)), dtype.to_real())


def _converted(value: X, dtype: torch.dtype) -> Value:
    value = _as_kind(value, _kind_of_dtype(dtype))
    if dtype.is_complex:
        return complex_value(*(_converted(part, dtype.to_real()) for part in parts_of(value)))
    if dtype == current_trace().compute_dtype and current_trace().sizes:
        return tagged(operate("float", value), dtype)
    if dtype in _ROUNDINGS:
        return tagged(operate(_ROUNDINGS[dtype], value), dtype)
    if dtype == torch.float64:
        widen()
        return tagged(operate("float", value), dtype)
    if dtype.is_floating_point:
        raise TypeError(f"a formula cannot round to {dtype}: convert its result")
    if dtype in (torch.bool, torch.int64):
        return value  # type: ignore[no-any-return]
    if current_trace().is_eager and not current_trace().sizes:
        raise TypeError(f"a formula computes in int64, so it cannot follow a fused {dtype}")
    limits = torch.iinfo(dtype)
    return (value - limits.min) % 2**limits.bits + limits.min  # type: ignore[no-any-return]


def converted(x: X, dtype: Any) -> X:
    """As `x.to(dtype)`, which rounds. None changes nothing."""
    if dtype is None:
        return x
    dtype = _OF_PYTHON.get(dtype, dtype)
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"expected a dtype such as torch.float32, got {dtype!r}")
    return elementwise(lambda value: _converted(value, dtype))(x)


def _perhaps_itself(x: X, result: X) -> X:
    """PyTorch copies only if the dtype changes, which may differ from call to call."""
    if kind(result) != kind(x):
        return result
    if current_trace().setting.mutated and current_trace().is_view is None:
        return x if dtype_of(result) == dtype_of(x) else with_rules(result, rules_in(x))
    return view_or_copy(x, lambda _: with_rules(result, rules_in(x)))


def rounded_like(x: X, model: Value) -> X:
    """Like `like`, and rounded if that dtype is narrower than the arithmetic's."""
    dtype, x = model._content().dtype, like(x, model)
    is_narrower = dtype is not None and dtype.itemsize < current_trace().compute_dtype.itemsize
    return converted(x, dtype.to_complex() if kind(x) == "complex" else dtype) if is_narrower else x


@conversions.row(".to", needs_axes=False, aliases=True)
def to(x: X, *args: Any, dtype: Any = None, copy: bool = False, **_where: Any) -> X:
    for given in args:
        if isinstance(given, Traced):
            dtype = dtype_of(given)
        elif isinstance(given, (torch.dtype, type)):
            dtype = given
    result = converted(frozen(x), dtype)
    return result if copy else _perhaps_itself(x, result)


@conversions.row(".type .type_as", needs_axes=False, aliases=True)
def type_(x: X, dtype: Any, non_blocking: bool = False) -> X:
    if isinstance(dtype, str):
        raise TypeError(f"expected a dtype such as torch.float32, got {dtype!r}")
    return to(x, dtype if isinstance(dtype, Traced) else getattr(dtype, "dtype", dtype))


@conversions.row(".float", needs_axes=False, aliases=True)
def float_(x: X, memory_format: Any = None) -> X:
    """Gives the compute type, so float64 stays."""
    if current_trace().is_eager:
        return to(x, torch.float32)
    as_float = lambda value: tagged(operate("float", value), torch.float32)
    return _perhaps_itself(x, elementwise(as_float)(frozen(x)))


def _enter_method(name: str, dtype: torch.dtype) -> None:
    convert = lambda x, memory_format=None: to(x, dtype)
    if name in ("long", "bool"):
        convert = lambda x, memory_format=None: _perhaps_itself(x, operate(name, frozen(x)))
    conversions.row(f".{name}", needs_axes=False, aliases=True)(convert)


for _name in ["double", "half", "bfloat16", "long", "int", "short", "bool", "cfloat", "cdouble"]:
    _enter_method(_name, getattr(torch, _name))
_enter_method("byte", torch.uint8)
_enter_method("char", torch.int8)


@conversions.row("detach", needs_axes=False, aliases=True)
def detach(x: X) -> X:
    return view_or_copy(x, lambda base: with_rules(operate("detach", base), rules_in(base)))


@conversions.row(".data", needs_axes=False, aliases=True)
def data(x: X) -> X:
    view = view_of(
        x, lambda base: with_rules(operate("detach", base), rules_in(base)), lambda _, new: new
    )
    view._view.is_hidden = True
    return view


@conversions.row(".contiguous", needs_axes=False, aliases=True)
def contiguous(x: X, memory_format: Any = None) -> X:
    return view_or_copy(x, lambda base: base)


@conversions.anywhere()
def clone(x: X, *, memory_format: Any = None) -> X:
    return x


@questions.anywhere(".dtype")
def dtype_of(x: X) -> torch.dtype:
    value, trace = sample(x), current_trace()
    if kind_of(value) in ("bool", "long"):
        return torch.bool if kind_of(value) == "bool" else torch.int64
    trace.findings.reads_dtype = True
    dtype = value._content().dtype or trace.default_dtype
    return dtype.to_complex() if kind_of(value) == "complex" else dtype


@questions.anywhere("torch.result_type")
def result_type(tensor: X, other: X) -> torch.dtype:
    return dtype_of(operate("mul", sample(as_traced(tensor)), sample(as_traced(other))))


@questions.anywhere(".device")
def device(x: X) -> torch.device:
    """One trace serves every device."""
    return torch.device("cpu")


@questions.row(".size", needs_axes=False)
def size(x: X, dim: Any = None) -> Any:
    if dim is None:
        return Size(x.shape)
    if not x.shape:
        raise TypeError(f"size({dim}) {NEEDS_AXES}")
    return x.shape[axis_of(dim, len(x.shape))]


questions.anywhere(".ndim .dim .ndimension")(lambda x: len(x.shape))
questions.row("numel .nelement")(lambda x: Size(x.shape).numel())
questions.anywhere("is_floating_point")(lambda x: kind(x) == "float")
questions.anywhere("is_complex")(lambda x: kind(x) == "complex")
questions.anywhere(".requires_grad")(lambda x: kind(x) in ("float", "complex"))
questions.anywhere(".is_cuda .is_sparse .is_nested .is_meta .is_quantized")(lambda x: False)
questions.anywhere(".is_contiguous")(lambda x, memory_format=None: True)
questions.anywhere(".layout")(lambda x: torch.strided)
questions.anywhere(".element_size")(lambda x: dtype_of(x).itemsize)

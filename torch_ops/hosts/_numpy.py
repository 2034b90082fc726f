"""The NumPy host."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._build import LEVELS, BuildRequest, load_library
from .._build.paths import SOURCES
from .._build.pytorch import python_include
from .._core.loader import _C
from .._core.registry import OperatorRecord
from ._arguments import NUMBER_DTYPES, attribute, is_differentiable, is_number
from ._callee import Callee, RegisteredBackward, bind

Gradients = tuple[np.ndarray | None, ...]


@functools.cache
def _wrapper() -> int:
    """The address of the C++ wrapper, which serves every operator."""
    request = BuildRequest(
        "numpy_host",
        sources=[SOURCES / "hosts/numpy/wrapper.cpp"],
        cflags=["-isystem", np.get_include(), "-isystem", python_include()],
        level=LEVELS[-1],
        subject="the NumPy wrapper",
    )
    function = load_library(request, ctypes.CDLL).torch_ops_call_numpy
    return int(ctypes.cast(function, ctypes.c_void_p).value or 0)


@functools.cache
def _name_of(dtype: np.dtype) -> str:
    return dtype.name  # NumPy takes microseconds for it


def _dtype_name(array: np.ndarray) -> str:
    return _name_of(array.dtype)


def _as_array(callee: Callee, spec: Any, value: Any) -> np.ndarray:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(callee.located(f"'{spec.name}' is a masked array; fill it first"))
    array = np.asarray(value)
    if not _C.is_dtype(_dtype_name(array)):
        message = f"'{spec.name}' has dtype {array.dtype}, which no kernel supports; convert it"
        raise TypeError(callee.located(message))
    return array


def _convert(callee: Callee, values: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The arrays, with None for those that are absent, and the attributes."""
    given, _ = callee.split(values)
    arrays = [
        None if value is None or is_number(value) else _as_array(callee, spec, value)
        for spec, value in zip(callee.inputs, given)
    ]
    others = [("float32", -1) if a is None else (_dtype_name(a), a.ndim) for a in arrays]
    for k, (spec, value) in enumerate(zip(callee.inputs, given)):
        if spec.mutated and value is not None and not isinstance(value, np.ndarray):
            raise TypeError(callee.located(f"'{spec.name}' is written in place: pass an array"))
        if is_number(value):
            dtype = callee.operation.number_dtype(others, k, NUMBER_DTYPES[type(value)], "float64")
            arrays[k] = np.asarray(value, dtype)
    pairs = zip(callee.parameters, values)
    return arrays, [attribute(callee.definition, p, v) for p, v in pairs if not p.is_tensor]


def _check_writable(callee: Callee, arrays: Sequence[Any], index: int) -> None:
    target, fault = arrays[index], None
    if not target.flags.writeable:
        fault = "is read-only"
    elif any(stride == 0 and size > 1 for size, stride in zip(target.shape, target.strides)):
        fault = "repeats its elements" if target.size else None
    for spec, other in zip(callee.inputs, arrays):
        is_same = other is None or other.__array_interface__ == target.__array_interface__
        if not is_same and np.shares_memory(target, other):
            fault = f"partly overlaps '{spec.name}'"
    if fault:
        name = callee.inputs[index].name
        raise ValueError(callee.located(f"'{name}' is written in place, but {fault}; copy it"))


def _run(callee: Callee, arrays: Sequence[Any], attributes: list[Any]) -> Sequence[np.ndarray]:
    dense = list(arrays)
    for k, spec in enumerate(callee.inputs if callee.mutates else ()):
        if spec.mutated and arrays[k] is not None:
            _check_writable(callee, arrays, k)
            dense[k] = np.require(arrays[k], arrays[k].dtype.newbyteorder("="), ["C", "A"])
    outputs: Sequence[np.ndarray] = callee.operation.call_numpy(_wrapper(), (*dense,), attributes)
    for array, written in zip(arrays, dense):
        if written is not array:
            np.copyto(array, written)
    return outputs


def _seeds(callee: Callee, outputs: Sequence[np.ndarray], given: Sequence[Any]) -> list[Any]:
    """A gradient or None for each output, the saved ones too."""
    visible = callee.visible(range(len(outputs)))
    if len(given) == 1 and len(visible) > 1 and isinstance(given[0], tuple | list):
        given = given[0]
    if len(given) != len(visible):
        message = f"expected {len(visible)} output gradients, but got {len(given)}"
        raise TypeError(callee.located(message))
    seeds: list[Any] = [None] * len(outputs)
    for k, value in zip(visible, given):
        spec, output = callee.outputs[k], outputs[k]
        if value is None or not is_differentiable(_dtype_name(output)):
            continue
        seed = _as_array(callee, spec, value)
        expected = f"for the gradient of '{spec.name}', but got"
        if seed.shape != output.shape:
            message = f"expected shape {list(output.shape)} {expected} {list(seed.shape)}"
            raise ValueError(callee.located(message))
        if not np.can_cast(seed.dtype, output.dtype, "same_kind"):
            raise TypeError(callee.located(f"expected {output.dtype} {expected} {seed.dtype}"))
        seeds[k] = seed.astype(output.dtype, copy=False)
    return seeds


def _derived_gradients(
    callee: Callee, arrays: list[Any], attributes: list[Any], seeds: list[Any], needed: list[bool]
) -> dict[int, np.ndarray]:
    derivative = callee.operation.vjp(needed, [seed is not None for seed in seeds])
    if derivative is None:
        return {}
    results = derivative.call_numpy(_wrapper(), (*arrays, *seeds), attributes)
    return dict(zip(derivative.targets, results))


def _registered_gradients(
    registered: RegisteredBackward,
    arrays: list[Any],
    attributes: list[Any],
    outputs: Sequence[Any],
    seeds: list[Any],
) -> dict[int, np.ndarray]:
    for k in registered.ignored([_dtype_name(output) for output in outputs]):
        if seeds[k] is not None:
            raise RuntimeError(registered.lost_gradient(k))
    seeds = [np.zeros(o.shape, o.dtype) if s is None else s for o, s in zip(outputs, seeds)]
    values = registered.arguments(arrays, attributes, outputs, seeds)
    results = _run(registered.backward, *_convert(registered.backward, values))
    gradients = registered.assign(results, [None if a is None else _dtype_name(a) for a in arrays])
    for k, gradient in gradients.items():
        shape, dtype = arrays[k].shape, np.dtype(_dtype_name(arrays[k]))
        registered.check_shape(k, gradient.shape, shape)
        if gradient.shape != shape:
            padded = (1,) * (gradient.ndim - len(shape)) + shape
            axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
            wide = np.result_type(gradient.dtype, np.float64)
            gradient = gradient.sum(axes, wide, keepdims=True).reshape(shape)
        gradients[k] = (gradient if dtype.kind == "c" else gradient.real).astype(dtype, copy=False)
    return gradients


class NumPyOperator:
    """An operator on arrays. It follows later redefinitions of the operator."""

    def __init__(self, operator: OperatorRecord) -> None:
        self._operator = operator
        self.__signature__ = operator.signature
        Callee.of(operator)

    def __repr__(self) -> str:
        return f"as_numpy({self._operator.name})"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        callee, values = bind(self._operator, args, kwargs)
        return callee.result(_run(callee, *_convert(callee, values)))

    def vjp(self, /, *args: Any, **kwargs: Any) -> tuple[Any, Callable[..., Gradients]]:
        """The result, and a function from the outputs' gradients to those of the inputs.

        That function takes a gradient or None for each output. It returns a tuple with an entry
        for each tensor parameter, which is None for an absent, integer or bool one.
        """
        callee, values = bind(self._operator, args, kwargs)
        registered = callee.registered_backward()
        arrays, attributes = _convert(callee, values)
        outputs = _run(callee, arrays, attributes)
        needed = [array is not None and is_differentiable(_dtype_name(array)) for array in arrays]

        def pullback(*gradients: Any) -> Gradients:
            seeds = _seeds(callee, outputs, gradients)
            if registered is None:
                found = _derived_gradients(callee, arrays, attributes, seeds, needed)
            else:
                found = _registered_gradients(registered, arrays, attributes, outputs, seeds)
            for k, array in enumerate(arrays):
                if needed[k] and k not in found:
                    found[k] = np.zeros(array.shape, _dtype_name(array))
            return tuple(found.get(k) for k in range(len(arrays)))

        return callee.result(outputs), pullback

"""The TensorFlow host: one registered op, whose nodes each hold an operator's definition."""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .._build import LEVELS, BuildRequest, load_library
from .._build.paths import SOURCES
from .._core.loader import _C
from .._core.registry import OperatorRecord
from ._arguments import NUMBER_DTYPES, attribute, is_differentiable, is_number
from ._callee import Callee, RegisteredBackward, bind

_ATTRIBUTE_DTYPES = {
    "Float": tf.float64,
    "Int": tf.int64,
    "Bool": tf.bool,
    "String": tf.string,
    "IntList": tf.int64,
    "FloatList": tf.float64,
}

_loading = threading.Lock()


def _open(path: str) -> Any:
    module = tf.load_op_library(path)
    connect = ctypes.CDLL(path).torch_ops_connect_tensorflow
    connect(ctypes.c_void_p(_C.OPEN_OPERATION))
    return module


@functools.cache
def _load() -> Any:
    request = BuildRequest(
        "tensorflow_host",
        sources=[SOURCES / "hosts/tensorflow/op.cpp"],
        cflags=["-O1", "-DNDEBUG", "-w", *tf.sysconfig.get_compile_flags()],
        ldflags=tf.sysconfig.get_link_flags(),
        level=LEVELS[-1],
        subject="the TensorFlow op",
    )
    return load_library(request, _open)


def op_library() -> Any:
    # TensorFlow refuses a second registration.
    with _loading:
        return _load()


def _as_tensor(callee: Callee, spec: Any, value: Any) -> Any:
    tensor = tf.convert_to_tensor(value)
    if not _C.is_dtype(tensor.dtype.name):
        message = f"'{spec.name}' has dtype {tensor.dtype.name}, which no kernel supports; cast it"
        raise TypeError(callee.located(message))
    return tensor


def _dtypes_and_ranks(tensors: Sequence[Any]) -> list[tuple[str, int]]:
    """An absent tensor has rank -1, and one of unknown rank counts as having axes."""
    return [
        ("float32", -1)
        if t is None
        else (t.dtype.name, 1 if t.shape.rank is None else t.shape.rank)
        for t in tensors
    ]


def _as_tensors(callee: Callee, given: Sequence[Any]) -> list[Any]:
    tensors = [
        None if value is None or is_number(value) else _as_tensor(callee, spec, value)
        for spec, value in zip(callee.inputs, given)
    ]
    others = _dtypes_and_ranks(tensors)
    for k, value in enumerate(given):
        if is_number(value):
            dtype = callee.operation.number_dtype(others, k, NUMBER_DTYPES[type(value)], "float32")
            tensors[k] = tf.constant(np.asarray(value, tf.as_dtype(dtype).as_numpy_dtype))
    return tensors


def _as_attribute(callee: Callee, parameter: Any, value: Any) -> Any:
    """An `int` or a `bool` may be a scalar tensor, as it is in a traced function."""
    dtype = _ATTRIBUTE_DTYPES[parameter.type]
    if tf.is_tensor(value) and value.shape.rank == 0:
        is_integer = parameter.type == "Int" and value.dtype in (tf.int32, tf.int64)
        if is_integer or (parameter.type == "Bool" and value.dtype == tf.bool):
            return tf.cast(value, dtype)
    return tf.constant(attribute(callee.definition, parameter, value), dtype)


def _broadcast_batches(callee: Callee, tensors: list[Any]) -> None:
    """A hand-written kernel is promised one batch. Leaves a mismatch for the node to report."""
    ranks = {k: s.rank for k, s in enumerate(callee.inputs) if s.batched and tensors[k] is not None}
    if len(ranks) < 2:
        return
    shapes = {k: tensors[k].shape for k in ranks}
    if all(shape.rank is not None for shape in shapes.values()):
        if any(shapes[k].rank < rank for k, rank in ranks.items()):
            return
        known = [shapes[k][: shapes[k].rank - rank] for k, rank in ranks.items()]
        if known[0].is_fully_defined() and all(batch == known[0] for batch in known):
            return
        try:
            functools.reduce(tf.broadcast_static_shape, known)
        except ValueError:
            return
    sizes = {k: tf.shape(tensors[k], tf.int64) for k in ranks}
    batches = [sizes[k][: -rank or None] for k, rank in ranks.items()]
    batch = functools.reduce(tf.broadcast_dynamic_shape, batches)
    for k, rank in ranks.items():
        shape = tf.concat([batch, sizes[k][-rank:]], 0) if rank else batch
        tensors[k] = tf.broadcast_to(tensors[k], shape)


def _node(
    callee: Callee,
    derivative: str,
    tensors: list[Any],
    attributes: Sequence[Any],
    dtypes: list[Any],
) -> list[Any]:
    outputs = op_library().torch_ops_call(
        [tensor for tensor in tensors if tensor is not None],
        attributes,
        definition=callee.text,
        derivative=derivative,
        present="".join("0" if tensor is None else "1" for tensor in tensors),
        Tout=[tf.as_dtype(dtype) for dtype in dtypes],  # names would miss the eager fast path
        name=callee.definition.name.replace("::", "_") + "_gradient" * bool(derivative),
    )
    return list(outputs)


def _check_served(callee: Callee) -> None:
    if callee.mutates:
        raise callee.refusal("it writes in place, and TensorFlow's tensors are immutable")
    if not callee.has_shapes:
        raise callee.refusal("TensorFlow must know its outputs ahead; give it a shape string")


def _apply(callee: Callee, given: Sequence[Any], attributes: Sequence[Any]) -> list[Any]:
    _check_served(callee)
    tensors = _as_tensors(callee, given)
    dtypes = callee.operation.promoted_dtypes(_dtypes_and_ranks(tensors))
    # A formula's kernel converts and broadcasts as it reads.
    if not callee.definition.is_formula:
        tensors = [None if t is None else tf.cast(t, dtype) for t, dtype in zip(tensors, dtypes)]
        _broadcast_batches(callee, tensors)
    # One op serves all operators, so TensorFlow takes each to have a kernel for its GPU.
    with tf.device("/CPU:0") if callee.is_cpu_only else contextlib.nullcontext():
        return _node(callee, "", tensors, attributes, dtypes[len(tensors) :])


def _sum_to_input(registered: RegisteredBackward, index: int, gradient: Any, tensor: Any) -> Any:
    if None not in (gradient.shape.rank, tensor.shape.rank):
        registered.check_shape(index, gradient.shape.as_list(), tensor.shape.as_list())
    if not (tensor.shape.is_fully_defined() and gradient.shape == tensor.shape):
        shape = tf.shape(tensor, tf.int64)
        _, axes = tf.raw_ops.BroadcastGradientArgs(s0=tf.shape(gradient, tf.int64), s1=shape)
        wide = tf.cast(gradient, tf.float32) if gradient.dtype.size == 2 else gradient
        gradient = tf.reshape(tf.reduce_sum(wide, axes), shape)
    return tf.cast(gradient if tensor.dtype.is_complex else tf.math.real(gradient), tensor.dtype)


def _registered_gradients(
    registered: RegisteredBackward,
    tensors: list[Any],
    attributes: list[Any],
    outputs: Sequence[Any],
    seeds: list[Any],
) -> dict[int, Any]:
    # TensorFlow gives an unused output a gradient of zeros, so check the values at run time.
    checks = [
        tf.debugging.Assert(tf.reduce_all(tf.equal(seeds[k], 0)), [registered.lost_gradient(k)])
        for k in registered.ignored([output.dtype.name for output in outputs])
        if seeds[k] is not None
    ]
    seeds = [tf.zeros_like(o) if seed is None else seed for o, seed in zip(outputs, seeds)]
    backward = registered.backward
    values = registered.arguments(tensors, attributes, outputs, seeds)
    cast = [
        tf.cast(v, _ATTRIBUTE_DTYPES[p.type])
        for p, v in zip(backward.parameters, values)
        if not p.is_tensor
    ]
    with tf.control_dependencies([check for check in checks if check is not None]):
        results = _apply(backward, backward.split(values)[0], cast)
    gradients = registered.assign(results, [None if t is None else t.dtype.name for t in tensors])
    return {
        k: _sum_to_input(registered, k, gradient, tensors[k]) for k, gradient in gradients.items()
    }


@tf.RegisterGradient("TorchOpsCall")
def _gradient(node: Any, *gradients: Any) -> list[Any]:
    callee = Callee.stored(node.get_attr("definition"))
    path, mask = (tf.compat.as_str(node.get_attr(name)) for name in ("derivative", "present"))
    places = [k for k, flag in enumerate(mask) if flag == "1"]
    inputs = dict(zip(places, node.inputs))
    tensors = [inputs.get(k) for k in range(len(mask))]
    attributes = list(node.inputs)[len(places) :]
    seeds = [None if seed is None else tf.convert_to_tensor(seed) for seed in gradients]

    found = {}
    if registered := callee.registered_backward():
        found = _registered_gradients(registered, tensors, attributes, node.outputs, seeds)
    else:
        # Only under a GradientTape does TensorFlow say which inputs need no gradient.
        skipped = getattr(node, "skip_input_indices", None) or ()
        watched = {k for position, k in enumerate(places) if position not in skipped}
        needed = [
            k in watched and is_differentiable(inputs[k].dtype.name) for k in range(len(mask))
        ]
        operation = _C.HostOperation(callee.definition, path)
        if derivative := operation.vjp(needed, [seed is not None for seed in seeds]):
            dtypes = [inputs[k].dtype for k in derivative.targets]
            results = _node(callee, derivative.derivative, tensors + seeds, attributes, dtypes)
            found = dict(zip(derivative.targets, results))
    return [found.get(k) for k in places] + [None] * len(attributes)


class TensorFlowOperator:
    """An operator on TensorFlow's tensors. It follows later redefinitions of the operator."""

    def __init__(self, operator: OperatorRecord) -> None:
        self._operator = operator
        self.__name__ = operator.name.rpartition("::")[2]
        self.__signature__ = operator.signature
        _check_served(Callee.of(operator))
        op_library()

    def __repr__(self) -> str:
        return f"as_tensorflow({self._operator.name})"

    @tf.autograph.experimental.do_not_convert
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        callee, values = bind(self._operator, args, kwargs)
        pairs = zip(callee.parameters, values)
        attributes = [_as_attribute(callee, p, value) for p, value in pairs if not p.is_tensor]
        return callee.result(_apply(callee, callee.split(values)[0], attributes))

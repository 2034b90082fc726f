"""Times each workload on NumPy and on TensorFlow, against the same operator in PyTorch."""

import argparse
import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import torch
from measure import Call, forward, geometric_mean, medians, reuse_freed_memory, training
from report import Settings, Table, operator
from workloads import WORKLOADS, Workload

import torch_ops as to
from torch_ops.hosts import as_numpy, as_tensorflow

# A forward call, and one that also gives all gradients.
Calls = tuple[Call, Call]
HOSTS = ("NumPy", "TensorFlow", "tf.function")


def on_numpy(op: to.Op, arrays: Sequence[np.ndarray], seed: np.ndarray) -> Calls:
    function = as_numpy(op)
    return lambda: function(*arrays), lambda: function.vjp(*arrays)[1](seed)


def on_tensorflow(op: to.Op, arrays: Sequence[np.ndarray], seed: np.ndarray, traced: bool) -> Calls:
    function = as_tensorflow(op)

    # It returns the result too, or the graph would drop the forward.
    def step(seed: Any, *tensors: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            result = function(*tensors)
        return result, tape.gradient(result, tensors, seed)

    run, train = (tf.function(function), tf.function(step)) if traced else (function, step)
    gradient, *tensors = map(tf.constant, (seed, *arrays))
    return lambda: run(*tensors), lambda: train(gradient, *tensors)[1]


def enlarged(workload: Workload, factor: int) -> Workload:
    """With the first axis of its first input longer, and every axis of that name."""
    declared = re.findall(r"\[([^,\]]*)", workload.shapes or "[...]" * len(workload.timed))
    timed = [
        (shape[0] * factor, *shape[1:]) if axis == declared[0] else shape
        for axis, shape in zip(declared, workload.timed)
    ]
    return dataclasses.replace(workload, timed=timed)


def check(got: object, expected: object) -> None:
    for array, tensor in zip(tf.nest.flatten(got), tf.nest.flatten(expected), strict=True):
        tolerance = 1e-4 * float(tensor.abs().max())
        np.testing.assert_allclose(array, tensor.numpy(), atol=tolerance)


def measure(settings: Settings, scale: int) -> list[Table]:
    columns = ["workload", "PyTorch, ms", *(f"{host} / PyTorch" for host in HOSTS)]
    titles = ("forward", "forward + backward")
    tables = [Table(f"Hosts, inputs × {scale}, {title}", columns) for title in titles]
    for name, workload in settings.chosen(WORKLOADS).items():
        op, inputs = operator(workload), settings.inputs(enlarged(workload, scale))
        seed = torch.randn_like(op(*inputs))
        arrays = [tensor.detach().numpy() for tensor in inputs]
        contenders = {
            "PyTorch": (forward(op, inputs), training(op, inputs, seed)),
            "NumPy": on_numpy(op, arrays, seed.numpy()),
            "TensorFlow": on_tensorflow(op, arrays, seed.numpy(), traced=False),
            "tf.function": on_tensorflow(op, arrays, seed.numpy(), traced=True),
        }
        for index, table in enumerate(tables):
            calls = {host: pair[index] for host, pair in contenders.items()}
            for host in HOSTS:
                check(calls[host](), calls["PyTorch"]())
            seconds = medians(calls, settings.rounds)
            peer = seconds["PyTorch"]
            table.rows.append([name, 1e3 * peer, *(seconds[host] / peer for host in HOSTS)])
    for table in tables:
        means = [geometric_mean(table.column(column)) for column in columns[2:]]
        table.rows.append(["geometric mean", "", *means])
    return tables


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=(), choices=WORKLOADS, metavar="WORKLOAD")
    parser.add_argument("--rounds", type=int, default=11, help="turns that each contender gets")
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to try the script")
    parser.add_argument("--scale", type=int, default=8, help="multiplies the usual input sizes")
    options = parser.parse_args()
    reuse_freed_memory()
    tf.config.set_visible_devices([], "GPU")
    tf.config.threading.set_intra_op_parallelism_threads(torch.get_num_threads())
    settings = Settings(options.rounds, tuple(options.only), options.quick)
    for table in measure(settings, options.scale):
        print(table.markdown())


if __name__ == "__main__":
    main()

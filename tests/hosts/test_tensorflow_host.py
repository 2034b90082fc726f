import functools
import os

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import torch_ops as to
from benchmarks.workloads import WORKLOADS
from tests.common import workload_op
from torch_ops.hosts import as_tensorflow

lib = to.Library("on_tensorflow")
each_mode = pytest.mark.parametrize("mode", ["eager", "graph", "unknown_sizes", "unknown_ranks"])


@pytest.fixture(scope="module", autouse=True)
def tf():
    """A fixture, so that only the process that runs these tests imports it."""
    return pytest.importorskip("tensorflow")


def assert_matches(tf, mode, op, inputs, seeds, outputs, gradients):
    def run(inputs, seeds):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            results = tf.nest.flatten(as_tensorflow(op)(*inputs))
        return results + tape.gradient(results, inputs, seeds)

    def spec(array):
        shape = {"graph": array.shape, "unknown_sizes": [None] * array.ndim}.get(mode)
        return tf.TensorSpec(shape, array.dtype)

    if mode != "eager":
        run = tf.function(run, tf.nest.map_structure(spec, [inputs, seeds]), autograph=False)
    got = run(*tf.nest.map_structure(tf.constant, [inputs, seeds]))
    for tensor, expected in zip(got, outputs + gradients, strict=True):
        assert_allclose(tensor.numpy(), expected, rtol=1e-9, atol=1e-9, strict=True)


def test_a_large_product(tf):
    @lib.formula("[m, k] -> [m, m]")
    def gram(x):
        return lambda i, j: to.sum(x.shape[1], lambda k: x[i, k] * x[j, k])

    x, seed = np.sin(np.arange(4200.0)).reshape(70, 60), np.tri(70)
    assert_matches(tf, "eager", gram, [x], [seed], [x @ x.T], [(seed + seed.T) @ x])


def test_a_recurrence(tf):
    @lib.formula("[t] -> [t]")
    def running_sum(x):
        return to.recurrence(x.shape, lambda y, t: y[t - 1] + x[t], boundary=0)

    x = np.arange(5.0)
    assert_matches(
        tf, "unknown_sizes", running_sum, [x], [x], [x.cumsum()], [x[::-1].cumsum()[::-1]]
    )


@pytest.mark.parametrize("mode", ["eager", "unknown_sizes"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_each_workload_gives_pytorchs_values_and_gradients(tf, reference, name, mode):
    workload = WORKLOADS[name]
    assert_matches(tf, mode, workload_op(name), *reference(workload.plain, workload.small))


@each_mode
@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("weigh", [(2, 3, 4), (4,)]),
        ("weigh", [(0, 4), (4,), (4,)]),
        ("weigh", [(300, 700), (700,), (700,)]),
        ("add_mul_div", [(3, 1), (4,)]),
        ("square", [()]),
        ("scale", [(0, 4), (4,)]),
        ("scale", [(300, 700), (700,)]),
    ],
)
def test_kernels_give_the_values_of_the_pytorch_host(tf, ops, reference, name, shapes, mode):
    op = getattr(ops, name)
    assert_matches(tf, mode, op, *reference(op, shapes))


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("name", ["scale", "square"])
def test_higher_orders(tf, ops, name, traced):
    op = as_tensorflow(getattr(ops, name))

    def derivative(x, order):
        if order == 0:
            return op(x, tf.ones_like(x), 4.0) if name == "scale" else op(op(x))
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = derivative(x, order - 1)
        return tape.gradient(y, x)

    function = tf.function(derivative) if traced else derivative
    x = tf.constant([2.0], tf.float64)
    assert [function(x, order).numpy().item() for order in range(4)] == [16, 32, 48, 48]


def test_variables_train_and_a_tape_may_record_a_traced_function(tf, ops):
    scale, weight = tf.function(as_tensorflow(ops.scale)), tf.Variable([0.0, 0.0], dtype=tf.float64)
    for _ in range(30):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((scale(np.ones((1, 2)), weight) - [3, -1]) ** 2)
        weight.assign_sub(0.25 * tape.gradient(loss, weight))
    assert_allclose(weight.numpy(), [3, -1], atol=1e-6)


def test_forward_mode_and_sparse_gradients(tf, ops):
    product, x = as_tensorflow(ops.product), tf.constant([1.0, 2.0], tf.float64)
    with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as tangents, tf.GradientTape() as tape:
        tape.watch(x)
        y = product(x, x)
        picked = tf.gather(y, [1])
    assert tangents.jvp(y).numpy().tolist() == [2, 4]
    assert tape.gradient(picked, x).numpy().tolist() == [0, 4]


def test_jacobians_datasets_and_keras_models(tf, ops):
    product, x = as_tensorflow(ops.product), tf.constant([1.0, 2.0], tf.float64)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = product(x, x)
    assert tape.jacobian(y, x).numpy().tolist() == [[2, 0], [0, 4]]
    squares = tf.data.Dataset.from_tensors(x).repeat(3).map(lambda v: product(v, v), 2)
    assert [v.tolist() for v in squares.as_numpy_iterator()] == [[1, 4]] * 3

    layers = tf.keras.layers
    dense = layers.Dense(1, use_bias=False, kernel_initializer="ones", dtype="float64")
    model = tf.keras.Sequential([dense, layers.Lambda(lambda v: product(v, v), dtype="float64")])
    model.compile(tf.keras.optimizers.SGD(0.01), "mse", jit_compile=False)
    model.fit(np.ones((40, 1)), np.full((40, 1), 4.0), batch_size=1, verbose=0)
    assert_allclose(dense.kernel.numpy(), 2, atol=1e-3)


def test_it_is_one_real_node_with_inferred_shapes(tf):
    @lib.formula("[..., h, w] -> [..., h - k, 2 * w]")
    def crop(x, k: int):
        return lambda i, j: x[i, j // 2]

    def trace(shape, k=1):
        function = tf.function(as_tensorflow(crop))
        return function.get_concrete_function(tf.TensorSpec(shape), k)

    traced = trace([None, 5, 3])
    types = {node.type for node in traced.graph.get_operations()}
    assert types == {"Placeholder", "Const", "TorchOpsCall", "Identity"}
    assert traced.output_shapes.as_list() == [None, 4, 6]
    assert trace([5, None]).output_shapes.as_list() == [4, None]
    assert trace(None).output_shapes.rank is None
    dynamic = trace([5, 3], tf.TensorSpec([], tf.int32))
    assert dynamic.output_shapes.as_list() == [None, 6]
    assert dynamic(tf.ones([5, 3]), tf.constant(2)).shape == (3, 6)
    with pytest.raises(ValueError, match="would be -4"):
        trace([5, 3], 9)


def test_dtypes_numbers_and_attributes(tf, ops):
    half = as_tensorflow(ops.product)(tf.constant([1, 2], tf.bfloat16), 0.5)
    assert (half.dtype, half.numpy().tolist()) == (tf.bfloat16, [0.5, 1])
    x = np.arange(3.0)
    total = as_tensorflow(ops.scaled_add)(x, x.astype(np.float32), 0.7, [2], offset=2**40)
    assert_allclose(total, x + x * 0.7 * 2 + 2**40, rtol=1e-15)
    taken, largest = as_tensorflow(ops.take)(x, [2, 0])
    assert (taken.numpy().tolist(), largest.dtype, int(largest)) == ([2, 0], tf.int64, 2)


def test_a_kernel_runs_on_tensorflows_threads_and_not_on_pytorchs(tf, request):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    code = """
    #include <unistd.h>
    void thread_ids(torch_ops::View<const float, 1>, torch_ops::View<int32_t, 1> ids) {
      torch_ops::parallel_for(0, ids.size(0), [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) ids(i) = gettid();
        usleep(300000);  // so that one thread cannot take both tasks
      });
    }"""

    # With no input, TensorFlow would fold it into a constant on one thread.
    @to.Library("tensorflow_threads", code=code).kernel("[n] -> int32[n]")
    def thread_ids(x): ...

    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    assert len(set(thread_ids(torch.ones(2)).tolist())) == 1
    assert len(set(as_tensorflow(thread_ids)(tf.ones(2)).numpy())) == 2


X = np.ones(4)


@pytest.mark.parametrize(
    ("name", "args", "error", "message"),
    [
        ("scale", (X, X[:3]), None, "named sizes must agree"),
        ("add_mul_div", (X, X[:3]), None, "do not broadcast"),
        ("take", (X, [4]), None, "4"),
        ("reorder", (X, [7]), None, "no element 7"),
        ("square", (X.astype(np.int32),), TypeError, "'x' is int32"),
        ("square", ("text",), TypeError, "'x' has dtype string"),
        ("square", (None,), TypeError, "a tensor for 'x'"),
        ("scale", (X, X, X), TypeError, "drop the annotation"),
        ("square_into", (X, X), NotImplementedError, "immutable"),
        ("with_aten", (X,), NotImplementedError, "aten=True"),
    ],
)
def test_bad_calls_raise_tensorflows_kind_of_error(tf, ops, name, args, error, message):
    with pytest.raises(error or tf.errors.InvalidArgumentError, match=f"hosted::{name}.*{message}"):
        as_tensorflow(getattr(ops, name))(*args)


def test_a_failed_build_gives_the_compilers_words(tf):
    @to.Library("tensorflow_broken", code="void broken() { nope; }").kernel(" -> [1]")
    def broken(): ...

    with pytest.raises(tf.errors.FailedPreconditionError, match="nope"):
        as_tensorflow(broken)()


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [("python_backward", (), "Python function"), ("reorder", ([0],), "no backward")],
)
def test_a_gradient_that_tensorflow_cannot_have_is_refused(tf, ops, name, args, message):
    x = tf.Variable(X)
    with tf.GradientTape() as tape:
        y = as_tensorflow(getattr(ops, name))(x, *args)
    with pytest.raises(NotImplementedError, match=message):
        tape.gradient(y, x)


@pytest.mark.parametrize("traced", [False, True])
def test_a_gradient_that_the_backward_does_not_take_is_not_dropped(tf, ops, traced):
    def gradient(x, output):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = as_tensorflow(ops.two_multiples)(x)[output]
        return tape.gradient(y, x)

    function = tf.function(gradient, autograph=False) if traced else gradient
    assert_allclose(function(tf.constant(X), 0), 2 * X)
    with pytest.raises(tf.errors.InvalidArgumentError, match="no parameter grad_out1"):
        function(tf.constant(X), 1)


def test_only_a_kernel_that_has_no_cuda_form_is_kept_on_the_cpu(tf, ops):
    code = "void nothing(torch_ops::View<const float, 1>, torch_ops::View<float, 1>) {}"

    @to.Library("tensorflow_placed", code=code).kernel("[n] -> [n]", dtypes=[torch.float32])
    def nothing(x): ...

    @to.Library("tensorflow_placed").formula
    def anywhere(x):
        return x + 1

    both = tf.function(lambda x: as_tensorflow(anywhere)(as_tensorflow(nothing)(x)))
    nodes = both.get_concrete_function(tf.ones(2)).graph.get_operations()
    assert [node.device for node in nodes if node.type == "TorchOpsCall"] == ["/device:CPU:0", ""]


def test_the_cuda_wrapper_is_compiled_and_registered(ops):
    from tensorflow.python.framework import kernels

    as_tensorflow(ops.square)
    registered = kernels.get_registered_kernels_for_op("TorchOpsCall").kernel
    assert {kernel.device_type for kernel in registered} == {"CPU", "GPU"}


KERNELS = """
import torch_ops as to
from benchmarks.workloads import WORKLOADS

lib = to.Library("saved_kernels", code='''
void triple(torch_ops::View<const double, 1> x, torch_ops::View<double, 1> y) {
  for (int64_t i = 0; i < x.size(0); ++i) y(i) = 3 * x(i);
}''')

@lib.kernel("[...] -> [...]")
def triple(x): ...

@lib.formula
def triple_backward(grad_out):
    return 3 * grad_out

triple.register_backward(triple_backward)
"""

LOAD = """
import sys
import torch_ops as to
from benchmarks.workloads import WORKLOADS
import torch_ops.hosts
assert "tensorflow" not in sys.modules

import tensorflow as tf
to.hosts.load_tensorflow()
model = tf.saved_model.load("model")

def show(function):
    x = tf.Variable([[1.0, 2.0]], dtype=tf.float64)
    with tf.GradientTape() as tape:
        y = function(x)
    print(y.numpy().tolist(), tape.gradient(y, x).numpy().tolist())

show(model.formula)
try:
    model.kernel(tf.ones([1, 2], tf.float64))
except tf.errors.OpError as error:
    print("saved_kernels::triple" in error.message and "import" in error.message.lower())
import kernels
show(model.kernel)
"""


def test_a_saved_model_runs_and_differentiates_in_a_fresh_process(tf, ops, tmp_path, run_python):
    (tmp_path / "kernels.py").write_text(KERNELS)
    exec(KERNELS, kernels := {})
    scale, triple = as_tensorflow(ops.scale), as_tensorflow(kernels["triple"])
    model, signature = tf.Module(), [tf.TensorSpec([None, 2], tf.float64)]
    model.weight = tf.Variable([10.0, 100.0], dtype=tf.float64)
    model.formula = tf.function(lambda x: scale(x, model.weight), signature)
    model.kernel = tf.function(lambda x: triple(x), signature)
    tf.saved_model.save(model, tmp_path / "model")
    assert run_python(LOAD).splitlines() == [
        "[[10.0, 400.0]] [[20.0, 400.0]]",
        "True",
        "[[3.0, 6.0]] [[3.0, 3.0]]",
    ]

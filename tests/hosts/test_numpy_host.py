import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import torch_ops as to
from benchmarks.workloads import WORKLOADS
from tests.common import workload_op
from torch_ops.hosts import as_numpy

lib = to.Library("on_numpy", sources=["../handwritten/sources/arithmetic.cpp"])


def assert_matches(op, inputs, seeds, outputs, gradients):
    result, pullback = as_numpy(op).vjp(*inputs)
    got = [*(result if isinstance(result, tuple) else [result]), *pullback(*seeds)[: len(inputs)]]
    for array, expected in zip(got, outputs + gradients, strict=True):
        assert_allclose(array, expected, rtol=1e-9, atol=1e-9, strict=True)


@pytest.mark.parametrize("name", WORKLOADS)
def test_each_workload_gives_pytorchs_values_and_gradients(name, reference):
    op, workload = workload_op(name), WORKLOADS[name]
    assert_matches(op, *reference(workload.plain, workload.small))
    assert_matches(op, *reference(op, workload.small))


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("weigh", [(2, 3, 4), (4,)]),
        ("weigh", [(4,), (4,), (4,)]),
        ("weigh", [(0, 4), (4,), (4,)]),
        ("add_mul_div", [(3, 1), (4,)]),
        ("square", [()]),
        ("scale", [(0, 4), (4,)]),
        ("product", [(300, 700), (300, 700)]),
    ],
)
def test_kernels_and_backwards_give_the_values_of_the_pytorch_host(ops, reference, name, shapes):
    op = getattr(ops, name)
    assert_matches(op, *reference(op, shapes))


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def misaligned(array):
    memory = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    memory[...] = array
    return memory


def in_records(array):
    records = np.zeros(array.shape, [("value", array.dtype), ("tag", "i4")])
    records["value"] = array
    return records["value"]


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "sliced": lambda a: np.repeat(a, 2, -1)[..., ::2],
    "byte_swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "read_only": read_only,
    "misaligned": misaligned,
    "in_records": in_records,
    "list": np.ndarray.tolist,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("name", ["scale", "weigh"])
def test_any_layout_gives_the_dense_results(ops, reference, name, layout):
    op = getattr(ops, name)
    inputs, seeds, *expected = reference(op, [(2, 3, 5), (5,)])
    assert_matches(op, [*map(layout, inputs)], [*map(layout, seeds)], *expected)


@pytest.mark.parametrize("name", ["product", "add_mul_div"])
def test_a_broadcast_view_gets_a_gradient_for_each_element(ops, name):
    op = as_numpy(getattr(ops, name))
    x, y = np.broadcast_to(np.arange(1.0, 5), (3, 4)), np.full((3, 4), 2.0)
    result, pullback = op.vjp(x, y)
    expected, dense_pullback = op.vjp(x.copy(), y)
    assert_array_equal(result, expected)
    assert_array_equal(pullback(result), dense_pullback(result))


@pytest.mark.parametrize(("name", "order"), [("product", "C"), ("product", "F"), ("square", "C")])
def test_dense_inputs_are_not_copied_and_nothing_leaks(ops, name, order):
    op, x = as_numpy(getattr(ops, name)), np.ones((500, 500), order=order)
    inputs = [x] * (2 if name == "product" else 1)
    op(*inputs)
    tracemalloc.start()
    for _ in range(5):
        op(*inputs)
    left, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert x.nbytes <= peak < 1.1 * x.nbytes
    assert left < 0.1 * x.nbytes


def test_a_fortran_array_is_read_in_place_and_followed(reference):
    @lib.formula("[h, w], [w] -> [h, w]", layout="input")
    def by_column(x, gain):
        return lambda i, j: x[i, j] * gain[j]

    (x, gain), *rest = reference(torch.mul, [(300, 200), (200,)])
    x = np.asfortranarray(x)
    assert_matches(by_column, [x, gain], *rest)
    tracemalloc.start()
    out = as_numpy(by_column)(x, gain)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert out.strides == x.strides and peak < 1.1 * x.nbytes


def test_a_number_takes_the_dtype_of_its_own_group():
    @lib.formula("A[n], B[n], B[] -> A[n], B[n]")
    def shifted(a, b, shift):
        return a, lambda i: b[i] + shift

    _, b = as_numpy(shifted)(np.ones(2), np.zeros(2, np.float32), 3)
    assert_array_equal(b, np.full(2, 3, np.float32), strict=True)

    @lib.formula("A[n], B[] -> A[n], B[]")
    def both(a, number):
        return a, number

    assert_array_equal(as_numpy(both)(np.ones(2, np.float32), 0.1)[1], 0.1, strict=True)


def test_the_lock_is_released_while_a_kernel_runs():
    code = """
    #include <unistd.h>
    void meet(torch_ops::View<int32_t, 0> arrived, torch_ops::View<int32_t, 0> seen) {
      torch_ops::atomic_add(arrived(), 1);
      for (int wait = 0; wait < 10000 && seen() < 2; ++wait, usleep(1000)) {
        seen() = __atomic_load_n(arrived.data(), __ATOMIC_SEQ_CST);
      }
    }"""

    @to.Library("meeting", code=code).kernel("int32[] -> int32[]", mutates=["arrived"])
    def meet(arrived): ...

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(as_numpy(meet), [np.zeros((), np.int32)] * 2)) == [2, 2]


def test_dtypes_promote_as_in_pytorch_and_numbers_widen_nothing(ops):
    product, x = as_numpy(ops.product), np.arange(3, dtype=np.float32)
    assert_array_equal(product(x, 0.5), x / 2, strict=True)
    assert_array_equal(product(x[1], 0.5), np.float32(0.5), strict=True)
    assert_array_equal(product(0.1, 3), np.float64(0.1) * 3, strict=True)
    _, pullback = as_numpy(ops.add_mul_div).vjp(x.astype(np.float16), np.full(3, 2.0))
    grad_x, grad_y = pullback(None, [1, 1, 1], None)
    assert_array_equal(grad_x, np.full(3, 2, np.float16), strict=True)
    assert_array_equal(grad_y, np.arange(3.0), strict=True)


def test_integer_tensors_have_no_gradient(ops):
    (taken, largest), pullback = as_numpy(ops.take).vjp([1.0, 9, 4], np.int32([2, 2, 0]))
    assert (taken.tolist(), largest) == ([4, 4, 1], 1)
    grad_x, grad_index = pullback(np.ones(3), None)
    assert (grad_x.tolist(), grad_index) == ([1, 0, 2], None)
    assert pullback(None, None)[0].tolist() == [0, 0, 0]


def test_attributes_are_passed_by_position_or_name(ops):
    x = np.arange(3.0)
    assert_allclose(as_numpy(ops.scale)(x, weight=x, power=np.float32(3)), x**4)
    assert_allclose(as_numpy(ops.scaled_add)(x, x, 0.7, np.array([2]), 4), x + x * 0.7 * 2 + 4)


def test_an_array_of_any_layout_gets_an_in_place_write(ops):
    square_into, x = as_numpy(ops.square_into), np.arange(6.0).reshape(2, 3)
    for y in (np.zeros((2, 3)), np.zeros((3, 2)).T, np.zeros((2, 3), ">f8")):
        assert square_into(x, y) is None
        assert_array_equal(y, x**2)


X = np.ones(4)


@pytest.mark.parametrize(
    ("name", "args", "error", "message"),
    [
        ("scale", (X, X[:3]), ValueError, "named sizes must agree"),
        ("weigh", (X[0], X), ValueError, "at least 1 axis"),
        ("square", (X.astype(np.int32),), TypeError, "'x' is int32"),
        ("square", (X.astype(np.uint16),), TypeError, "'x' has dtype uint16"),
        ("square", ("text",), TypeError, "'x' has dtype <U4"),
        ("square", (np.ma.masked_equal(X, 1),), TypeError, "masked"),
        ("square", (None,), TypeError, "a tensor for 'x'"),
        ("square", (), TypeError, "missing a required argument"),
        ("scale", (X, X, X), TypeError, "drop the annotation"),
        ("scaled_add", (X, X, 1, [], 2.5), TypeError, "an int of 64 bits for 'offset'"),
        ("scaled_add", (X, X, 1, [], 2**63), TypeError, "an int of 64 bits for 'offset'"),
        ("take", (X, X), TypeError, "'index' is float64"),
        ("take", (X, np.int32([4])), IndexError, "4"),
        ("reorder", (X, [7]), RuntimeError, "no element 7"),
        ("square", (np.broadcast_to(X[0], (2**50,)),), MemoryError, "too large"),
        ("square_into", (X, read_only(X)), ValueError, "read-only"),
        ("square_into", (X[1:], X[:3]), ValueError, "partly overlaps 'x'"),
        ("square_into", (X, [0.0] * 4), TypeError, "pass an array"),
        ("square_into", (X, np.ones(1)), ValueError, "written in place"),
        ("with_aten", (X,), NotImplementedError, "aten=True"),
    ],
)
def test_bad_calls_raise_numpys_kind_of_error(ops, name, args, error, message):
    with pytest.raises(error, match=f"hosted::{name}.*{message}"):
        as_numpy(getattr(ops, name))(*args)


@pytest.mark.parametrize(
    ("seeds", "error", "message"),
    [
        ((X[:2],), ValueError, r"expected shape \[4\]"),
        ((X, X), TypeError, "expected 1 output gradients"),
        ((X * 1j,), TypeError, "complex128"),
    ],
)
def test_bad_output_gradients_raise(ops, seeds, error, message):
    with pytest.raises(error, match=message):
        as_numpy(ops.square).vjp(X)[1](*seeds)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("python_backward", (X,), "Python function"),
        ("reorder", (X, [0]), "no backward"),
        ("square_into", (X, X), "writes in place"),
    ],
)
def test_a_gradient_that_numpy_cannot_have_is_refused(ops, name, args, message):
    with pytest.raises(NotImplementedError, match=message):
        as_numpy(getattr(ops, name)).vjp(*args)


def test_a_gradient_that_the_backward_does_not_take_is_not_dropped(ops):
    _, pullback = as_numpy(ops.two_multiples).vjp(X)
    assert_array_equal(pullback(X, None)[0], 2 * X)
    with pytest.raises(RuntimeError, match="no parameter grad_out1"):
        pullback(X, X)


def test_a_failed_build_is_a_build_error():
    @to.Library("numpy_broken", code="void broken() { nope; }").kernel(" -> [1]")
    def broken(): ...

    with pytest.raises(to.BuildError, match="nope"):
        as_numpy(broken)()


def test_a_backward_of_the_wrong_shape_names_the_input():
    @lib.kernel("[n] -> [n]")
    def square(x): ...

    @lib.formula("[n] -> [2]")
    def first_two(grad_out):
        return lambda i: grad_out[i]

    square.register_backward(first_two)
    with pytest.raises(RuntimeError, match=r"shape \[2\] for 'x'"):
        as_numpy(square).vjp(X)[1](X)


def test_a_pullback_keeps_the_definition_that_it_was_made_with():
    def define(factor):
        @lib.formula
        def multiple(x):
            return factor * x

        return as_numpy(multiple)

    doubled = define(2)
    _, pullback = doubled.vjp(X)
    define(3)
    assert (doubled(X)[0], pullback(X)[0][0]) == (3, 2)


def test_a_foreign_kernel_infers_its_outputs():
    @lib.foreign("../handwritten/sources/foreign.cc:Summarise")
    def summarise(x) -> tuple[torch.Tensor, torch.Tensor]: ...

    shape, total = as_numpy(summarise)(np.ones((3, 2), np.float32).T)
    assert (shape.tolist(), total.dtype, total) == ([2, 3], np.float64, 6)


def test_anything_but_an_operator_is_refused():
    with pytest.raises(TypeError, match="expects an operator"):
        as_numpy(torch.relu)

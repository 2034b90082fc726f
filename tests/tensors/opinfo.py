"""The table's rows against PyTorch's own samples.

`python -m tests.tensors.opinfo [NAME ...]` runs every sample, and prints those that differ.
"""

import functools
import itertools
import random
import re
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from tests.tensors.traced import Case, derivatives, is_inexact
from torch_ops._formula.values import as_value
from torch_ops._tensor.rows import ROWS

# What docs/tensors.md says is refused. Any other error is a failure.
REFUSALS = re.compile(
    "depends on data|formulas have no (?!operation)|takes no complex|have no order|got complex"
    "|must not depend on a call|give cross its dim|is a Python number|formulas scatter by"
    "|takes its equation as a string|softmax needs its dim|counts in integers|cannot view the bits"
    "|cannot use a traced value as an int|cannot round to|pooling needs floats"
)
# Their samples are random, uninitialised or not tensors. test_rows.py has them.
UNSAMPLED = re.compile(r"rand|dropout|empty|bernoulli|^uniform|^normal|^equal|^to$|rrelu")


ALWAYS_REFUSED = {"norm.nuc", "scatter_reduce.prod", "index_reduce.prod"}
# In a formula these make integers of bools, as they always have.
COUNT_BOOLS = {"clamp_min", "clamp_max", "sign", "sgn"}
# A formula promotes dtypes, computes in int64 and takes empty channels, where PyTorch raises.
LENIENT = re.compile(
    "Float and Int|should be the same|without overflow|0 dim batch|positive length"
    "|(HxW|channels) to be greater than 0"
)


def spelling_of(name):
    return name.replace("nn.functional.", "F.")


_SPELLINGS = {re.sub(r"^(torch)?\.", "", row.spelling) for row in ROWS}
OPS = {
    f"{op.name}.{op.variant_test_name}".rstrip("."): op
    for op in op_db
    if spelling_of(op.name) in _SPELLINGS
    and not UNSAMPLED.search(op.name)
    and op.variant_test_name != "without_cudnn"
}


def _as_function(call, sample):
    if call.name in ("__getitem__", "cfloat", "cdouble"):  # these are unbound methods
        call = lambda x, *args, name=call.name, **kwargs: getattr(x, name)(*args, **kwargs)
    leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [k for k, x in enumerate(leaves) if isinstance(x, torch.Tensor)]

    def maker(x):
        """With no traced argument the call would run eagerly, so its integers become traced."""
        is_traced = lambda k: type(k) is int and not isinstance(x, torch.Tensor)
        given = pytree.tree_map(
            lambda k: as_value(k) if is_traced(k) else k, (sample.input, *sample.args)
        )
        return [call(*given, **{**sample.kwargs, "requires_grad": False})]

    if not places:
        return maker, [torch.zeros(1, dtype=torch.float64)]

    def function(*tensors):
        own = dict(zip(places, tensors))
        filled = [own[k].clone() if k in own else x for k, x in enumerate(leaves)]
        first, args, kwargs = pytree.tree_unflatten(filled, structure)
        result = call(first, *args, **kwargs)
        return list(result) if isinstance(result, (tuple, list)) else [result]

    return function, [leaves[k] for k in places]


def _widened(x):
    return x.long() if not is_inexact(x) and x.dtype != torch.bool else x


def _is_usable(op, sample):
    """PyTorch checks no shape of an empty index or of an empty batch_norm."""
    tensors = _as_function(op, sample)[1]
    is_unchecked = op.name.endswith(("gather", "batch_norm")) and not all(map(torch.numel, tensors))
    is_random = sample.kwargs.get("dropout_p")
    return tensors and sum(map(torch.numel, tensors)) < 4000 and not (is_unchecked or is_random)


def cases(op, dtype, most=None, widens=True):
    """A function, its inputs and the sample, for each sample that has a tensor."""
    if dtype not in op.supported_dtypes("cpu") or (dtype == torch.bool and op.name in COUNT_BOOLS):
        return
    torch.manual_seed(0)
    has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=has_gradient))
    samples = [sample for sample in samples if _is_usable(op, sample)]
    # Those of meshgrid come from a set of strings, whose order differs between processes.
    samples.sort(key=lambda sample: sample.kwargs.get("indexing", ""))
    for sample in random.Random(0).sample(samples, min(len(samples), most or len(samples))):
        function, inputs = _as_function(op, sample)
        yield function, [_widened(x) if widens else x for x in inputs], sample


def compare(function, inputs, is_named, order=1):
    """Raises if they differ. Returns whether the formula took the sample."""
    inputs = [x.detach().requires_grad_(x.requires_grad) for x in inputs]
    try:
        expected = derivatives(function, inputs, order)
    except (RuntimeError, NotImplementedError):
        expected, order = function(*inputs), 0
    outputs = function(*inputs)
    if not outputs:
        return False
    try:
        formula = Case(function, inputs, outputs, is_named).interpreted()
    except TypeError as error:
        if REFUSALS.search(str(error)):
            return False
        raise
    is_narrow = any(is_inexact(y) and y.dtype.to_real() != torch.float64 for y in outputs)
    run = lambda *xs: [
        y.to(own.dtype) if y.is_complex() == own.is_complex() else y
        for y, own in zip(formula(*xs), outputs)
    ]
    for position, (got, wanted) in enumerate(zip(derivatives(run, inputs, order), expected)):
        if position >= len(outputs):  # where PyTorch's gradient is NaN, ours may be finite
            got = torch.where(wanted.isfinite(), got, wanted)
        tolerance = 2e-2 if wanted.dtype.itemsize == 2 else 1e-4 if is_narrow else 1e-7
        close = {"rtol": tolerance, "atol": tolerance} if is_inexact(wanted) else {}
        torch.testing.assert_close(got, wanted, equal_nan=True, **close)
    return True


def compare_dtypes(function, inputs, dtype):
    expected = function(*inputs)
    try:
        found = Case(function, inputs, expected).dtypes(
            dtype if dtype.is_floating_point else torch.float32
        )
    except TypeError as error:
        assert REFUSALS.search(str(error))
    else:
        assert found == [_widened(y).dtype for y in expected]


def accepted_errors(op):
    """PyTorch's messages for those of its bad inputs that a formula would take."""
    for error in op.error_inputs("cpu") if op.error_inputs_func else ():
        function, inputs = _as_function(op, error.sample_input)
        try:
            inputs = [x.double() if x.is_floating_point() else _widened(x) for x in inputs]
            function(*inputs)
            continue  # it was about a dtype, which a formula promotes
        except Exception:
            if not inputs or sum(map(torch.numel, inputs)) > 4000:
                continue
        total = lambda *xs: [sum(abs(y * 1.0).sum() for y in function(*xs))]  # noqa: B023
        try:
            Case(total, inputs, [torch.zeros(())]).interpreted()(*inputs)
        except (TypeError, ValueError, IndexError, RuntimeError):
            continue
        if not LENIENT.search(str(error.error_regex)):
            yield str(error.error_regex)


def checks(op, most=None):
    """Each is a description and a function that raises, or says whether it compared anything."""
    for dtype in (torch.float64, torch.int64, torch.bool, torch.complex128):
        count = most if dtype == torch.float64 or most is None else 2
        for k, (function, inputs, sample) in enumerate(cases(op, dtype, count)):
            for is_named in (False, True) if most is None else (k % 2 == 0,):
                label = f"{dtype}, named={is_named}: {sample.summary()}"
                yield label, functools.partial(compare, function, inputs, is_named)
    for dtype in (torch.bfloat16, torch.int64, torch.bool):
        for function, inputs, sample in cases(op, dtype, 1 if most else 4):
            yield (
                f"dtypes of {sample.summary()}",
                functools.partial(compare_dtypes, function, inputs, dtype),
            )


def _failures(op, most):
    for label, check in checks(op, most):
        try:
            check()
        except Exception as error:
            yield f"{label[:330]}\n      {error!r:.200}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for name in sys.argv[1:] or OPS:
        for failure in itertools.islice(_failures(OPS[name], 40), 2):
            print(name, failure, flush=True)
        for message in accepted_errors(OPS[name]):
            print(name, "takes", message[:120], flush=True)

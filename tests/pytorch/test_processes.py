"""Threads, forked and spawned processes, and the exit."""

import functools
import pickle
from concurrent.futures import ThreadPoolExecutor

import kinds
import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader

import torch_ops as to

lib = to.Library("processes")


def define_cubic(coefficient):
    return lib.formula(lambda x: coefficient * x * x * x, name="cubic")


def test_a_gradient_is_first_built_on_two_threads_at_once(device):
    op, x = define_cubic(1.125), torch.full([1], 2.0, requires_grad=True)
    with ThreadPoolExecutor(2) as pool:
        slopes = pool.map(lambda y: torch.autograd.grad(y, x)[0].item(), [op(x), op(x)])
        assert list(slopes) == [13.5, 13.5]


def test_a_gradient_is_first_built_inside_a_hook_on_an_autograd_thread(device):
    op, x = define_cubic(1.375), torch.full([1], 2.0, requires_grad=True)

    def descend(depth):  # past 60 levels, PyTorch goes on in a thread of its own
        with torch.enable_grad():
            y = x.clone() if depth else op(x)
        if depth:
            y.register_hook(lambda _: descend(depth - 1))
        return torch.autograd.grad(y, x)[0]

    assert descend(70).item() == 16.5


def test_a_gradient_that_cannot_be_built_raises_from_backward(empty_cache, monkeypatch, device):
    x = torch.full([1], 2.0, requires_grad=True)
    y = define_cubic(1.875 + x.is_cuda)(x)
    with monkeypatch.context() as patch:
        patch.setenv("TORCH_OPS_NO_JIT", "1")
        with pytest.raises(to.BuildError, match="processes::cubic_backward"):
            y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == 12 * (1.875 + x.is_cuda)


def test_repeated_indices_lose_no_update_and_give_the_same_bits():
    @lib.formula("[n], int64[m] -> [m]")
    def take(x, index):
        return lambda i: x[index[i]]

    x, index = torch.ones(7, requires_grad=True), torch.randint(7, (300_000,))
    seed = torch.rand(300_000)
    shifted = (torch.cat([seed[:k], seed])[k:] for k in range(20))
    found = [torch.autograd.grad(take(x, index), x, copy)[0] for copy in shifted]
    assert_close(found[0], torch.bincount(index, seed.double()).float(), rtol=1e-4, atol=0)
    assert all(torch.equal(found[0], other) for other in found)


def test_the_thread_count_is_read_at_each_call():
    counting = to.Library(
        "counting",
        code="""
        #include <torch_ops/kernel.h>
        #include <unistd.h>

        void threads(torch_ops::View<const float, 1> x, torch_ops::View<int64_t, 1> id) {
          torch_ops::parallel_for(0, 2, [&](int64_t begin, int64_t end) {
            for (int64_t half = begin; half < end; ++half) {
              torch_ops::parallel_for(0, 2, [&](int64_t first, int64_t last) {
                for (int64_t i = first; i < last; ++i) id(2 * half + i) = gettid();
              });
            }
          });
        }
        """,
    )

    @counting.kernel("[n] -> int64[4]", dtypes=[torch.float32])
    def threads(x): ...

    before = torch.get_num_threads()
    try:
        for count in (1, 2, 1):
            torch.set_num_threads(count)
            a, b, c, d = threads(torch.ones(1)).tolist()
            assert (a == b, c == d, len({a, c})) == (True, True, count)
    finally:
        torch.set_num_threads(before)


def test_forked_children_and_the_exit(run_python):
    printed = run_python(
        """
        import os, signal, torch, kinds, torch_ops as to
        from torch.utils.data import DataLoader

        @to.Library("forked").formula
        def cold(x, w):
            return x * x * w + 0

        torch.set_num_threads(2)
        x, w = torch.full([5, 200_000], 2.0).t().requires_grad_(), torch.ones(5)
        kinds.named(x, w), kinds.weigh(x, w)

        def last(_=None):
            outputs = [op(x, w) for op in (kinds.named, kinds.weigh, cold)]
            slopes = [torch.autograd.grad(y, x, y)[0] for y in outputs]
            return [tensor[-1, -1].item() for tensor in outputs + slopes]

        if os.fork() == 0:
            signal.alarm(200)
            print(last(), flush=True)
            os._exit(0)
        os.wait()
        options = dict(num_workers=2, collate_fn=last, multiprocessing_context="fork", timeout=200)
        print(*DataLoader(range(2), **options), sep="\\n")
        alive = kinds.ruled(x, w), kinds.weigh_keeping(x, w)  # with Python backwards, to the end
        """
    )
    assert printed == "[4.0, 4.0, 4.0, 16.0, 16.0, 16.0]\n" * 3


def test_a_spawned_worker_imports_the_defining_module():
    x, w = torch.randn(3, 5), torch.randn(5)
    loader = DataLoader(
        [x],
        batch_size=None,
        collate_fn=functools.partial(kinds.weigh, w=w),
        num_workers=1,
        multiprocessing_context="spawn",
    )
    assert_close(list(loader), [kinds.plain(x, w)])


def test_loading_an_operator_that_no_module_defines_names_it():
    stored = pickle.dumps(kinds.named).replace(b"::named", b"::moved")
    with pytest.raises(RuntimeError, match="kinds::moved, but importing kinds does not define it"):
        pickle.loads(stored)
    with pytest.raises(RuntimeError, match="sorts::moved, but its module sorts cannot be imported"):
        pickle.loads(stored.replace(b"kinds", b"sorts"))


def test_formulas_of_a_notebook_reach_another_process(run_python):
    run_python(
        """
        import pickle, torch_ops as to
        lib = to.Library("notebook", code="void copy() {}")

        def define(factor):
            def scale(x, shift=1, *, power: int = 1):
                "Scales."
                return factor * x**power + shift
            return lib.formula(scale, name="scale")

        old, new = pickle.dumps(define(2)), pickle.dumps(define(3))
        through, seven, again, ruled, shadowed = (
            lib.formula(function, name=name)
            for name, function in [
                ("through", lambda x: x),
                ("seven", lambda grad_out: 7 * grad_out),
                ("again", lambda grad_out_: 7 * grad_out_),
                ("ruled", lambda x: x),
                ("shadowed", lambda x: x),
            ]
        )
        through.register_backward(seven)
        seven.register_backward(again)
        again.register_backward(seven)
        ruled.register_backward(lambda grad_out: grad_out)
        copy = lib.kernel("[] -> []", function="copy", name="copy")(lambda x: ...)
        others = map(pickle.dumps, [through, ruled, shadowed, copy])
        pickle.dump([old, new, *others], open("tasks", "wb"))
        """
    )
    run_python(
        """
        import inspect, pickle, pytest, torch, torch_ops as to
        old, new, through, ruled, shadowed, copy = pickle.load(open("tasks", "rb"))
        x = torch.tensor(5.0, requires_grad=True)

        scale = pickle.loads(old)
        assert (scale(x), scale(x, 0, power=2), scale.__doc__) == (11, 50, "Scales.")
        assert str(inspect.signature(scale)) == "(x, shift=1, *, power: int = 1)"
        assert pickle.loads(new)(x) == 16
        assert torch.autograd.grad(scale(x), x)[0] == 3

        through = pickle.loads(through)
        (slope,) = torch.autograd.grad(through(x), x, x, create_graph=True)
        assert (slope, torch.autograd.grad(slope, x)[0]) == (35, 7)
        assert str(through).endswith("gradient: notebook::seven")
        assert str(to.Library("notebook").again).endswith("gradient: notebook::seven")

        ruled = pickle.loads(ruled)
        assert str(ruled).endswith("gradient: registered in another process")
        with pytest.raises(RuntimeError, match="its backward is in Python"):
            ruled(x).backward()

        to.Library("notebook").formula(lambda x: -x, name="shadowed")
        assert pickle.loads(shadowed)(x) == -5
        with pytest.raises(RuntimeError, match="notebook::copy, but importing __main__"):
            pickle.loads(copy)
        """
    )

"""Stored wheels, graphs and models of many kinds of operator, in each format. See `store.py`."""

import importlib.util

import pytest

from tests.stored.conftest import HERE


def test_a_wheel_gives_values_and_gradients_with_and_without_its_python(folder, beside_wheel):
    beside_wheel(folder, "import checks; checks.with_python()")
    beside_wheel(folder, "import checks; checks.without_python()")


def test_exported_derivatives_run_on_the_wheels_kernels(folder, beside_wheel):
    beside_wheel(
        folder, f"import checks; checks.graphs({str(folder)!r}, ['grad', 'vmap', 'second', 'jvp'])"
    )


def test_exported_derivatives_run_with_no_wheel(folder, beside_wheel):
    code = f"import checks; checks.graphs({str(folder)!r}, ['second'])"
    beside_wheel(folder, code, may_build=True, TORCH_OPS_DEBUG=1)


def test_an_edited_formula_says_that_its_wheel_is_passed_over(folder, beside_wheel, tmp_path):
    beside_wheel(folder, "")
    source = tmp_path / "site" / folder.name / "broad/deep.py"
    source.write_text(source.read_text().replace("to.exp(a) + b", "a + to.exp(b)"))
    code = """
        import pytest, torch
        from broad import deep

        a, b = torch.zeros(3), torch.ones(3)
        with pytest.warns(UserWarning, match="exp_first.*will not use the prebuilt kernels of"):
            torch.testing.assert_close(deep.exp_first(a, b), a + b.exp())
    """
    beside_wheel(folder, code, may_build=True)


def test_a_wheel_does_not_cast_an_input_that_is_compared_with_a_number(beside_wheel):
    code = """
        import pytest, torch, torch_ops as to
        from broad import wide

        x, w = torch.ones(3), torch.full([3], 0.1)
        assert wide.edge(x.bfloat16(), w).tolist() == [0] * 3
        with pytest.raises(to.BuildError, match="no cpu kernel for wide::edge"):
            wide.edge(x, w.bfloat16())  # as float32, this w would be above 0.1
    """
    beside_wheel(HERE / "format_2", code)


def test_loading_a_wheels_library_keeps_the_rules_in_python(folder, beside_wheel):
    beside_wheel(
        folder,
        """
        import checks
        from broad import wide

        checks.load_without_python("_wide.so")
        checks.with_python()
        """,
    )


@pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="needs TensorFlow")
def test_a_saved_model_runs_and_differentiates(folder, beside_wheel):
    code = f"""
        import numpy as np, tensorflow as tf, torch_ops as to
        from numpy.testing import assert_allclose

        to.hosts.load_tensorflow()
        model = tf.saved_model.load({str(folder / "broad/saved_model")!r})
        a, b = tf.constant([0.5, 1.0]), tf.constant([2.0, 3.0])
        e = np.exp(a)
        assert_allclose(model.derivatives(a, b), [e + b, e * a, a, e * b * (a + 1)], rtol=1e-5)

        import broad.wide

        with tf.GradientTape() as tape:
            tape.watch(a)
            y = model.weigh(a, b)
        assert_allclose([y, tape.gradient(y, a)], [a * a * b, 2 * a * b], rtol=1e-5)
    """
    beside_wheel(folder, code, may_build=True)

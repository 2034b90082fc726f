"""A plugin for CI, `-p tests.strict_skips`: a test that skips for want of a tool fails instead."""

import pytest

# These come from the machine or from PyTorch, so nothing that CI installs could prevent them.
EXPECTED = {
    "needs a GPU",
    "needs two GPUs",
    "needs a machine where launches fail",
    "needs a CUDA build of PyTorch",
    "needs an x86-64 machine",
    "another PyTorch has other samples",
    "needs two cores",
    "needs user namespaces",
    "it compiles, but this CPU cannot run it",
    "PyTorch functionalises custom writes only while compiling or exporting",
}


def fail_if_unexpected(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if reason not in EXPECTED:
            report.outcome = "failed"
            report.longrepr = f"unexpected skip: {reason} (see tests/strict_skips.py)"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_unexpected((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_if_unexpected((yield))

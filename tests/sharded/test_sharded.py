"""`sharded=True`. The checks themselves are in ranks.py."""

import re

import pytest
import torch

from tests.formulas.test_manual import script_of
from tests.gloo import assert_succeeded, on_ranks, python, torchrun

pytestmark = pytest.mark.skipif(not torch.distributed.is_available(), reason="needs gloo")
slow = lambda *values: pytest.param(*values, marks=pytest.mark.slow)
WRITTEN = "only_halos_are_sent sums_scatters_and_scans batches_dtypes_and_compile fused refusals"


def run(folder, ranks, checks, environment=lambda rank: {}):
    arguments = lambda rank: ("-m", "tests.sharded.ranks", folder / "store", rank, ranks)
    return on_ranks(
        ranks, lambda rank: python(*arguments(rank), *checks.split(), **environment(rank))
    )


@pytest.mark.parametrize(
    ("ranks", "checks"),
    [
        (4, "only_halos_are_sent 2:3"),
        (2, "sums_scatters_and_scans refusals fused writes_after_a_call"),
        slow(2, f"{WRITTEN} 0:12"),
        slow(3, f"{WRITTEN} 12:24"),
        slow(4, f"{WRITTEN} 24:48"),
    ],
)
def test_ranks_equal_one_process(tmp_path, ranks, checks):
    assert_succeeded(run(tmp_path, ranks, checks))


def test_ranks_build_once_and_a_bad_index_on_one_ends_all(tmp_path):
    compiler, log = tmp_path / "c++", tmp_path / "commands"
    compiler.write_text(f'#!/bin/sh\necho "$@" >> {log}\nexec c++ "$@"\n')
    compiler.chmod(0o755)
    environment = {"TORCH_OPS_CACHE_DIR": str(tmp_path / "cache"), "CXX": str(compiler)}
    results = run(tmp_path, 2, "bad_index_on_the_last_rank", lambda rank: environment)
    assert all(result.returncode for result in results)
    assert re.search(r"IndexError: shards::look_up.*99.*table", results[1].stderr)
    assert log.read_text().count(" -c ") == 1


def test_a_failed_build_on_one_rank_ends_all(tmp_path):
    broken = {"TORCH_OPS_CACHE_DIR": str(tmp_path / "cache"), "CXX": "no-such-compiler"}
    results = run(tmp_path, 2, "only_halos_are_sent", lambda rank: broken if rank else {})
    assert all(result.returncode for result in results)
    assert re.search("BuildError.*no-such-compiler", results[1].stderr)


def test_the_example_of_the_manual(tmp_path):
    (tmp_path / "page.py").write_text(script_of("sharding.md"))
    result = torchrun(tmp_path / "page.py")
    assert_succeeded([result])
    assert result.stdout.count("(Shard(dim=0),)") == 4

"""Starts ranks that talk over gloo, on the loopback address."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | environment
    return subprocess.run(
        command, capture_output=True, text=True, timeout=1200, env=environment, cwd=ROOT
    )


def on_ranks(count, run):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def assert_succeeded(results):
    assert not any(result.returncode for result in results), "\n".join(r.stderr for r in results)


def torchrun(*arguments):
    options = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    return python("-m", "torch.distributed.run", *options, "--local-addr=127.0.0.1", *arguments)

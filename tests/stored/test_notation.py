"""A wheel finds its kernels by what the source traces to, so a row may never trace otherwise.

`python -m tests.stored.test_notation` adds the operators that notation.json does not have yet.
"""

import json
from pathlib import Path

import pytest
import torch

from tests.tensors import opinfo
from tests.tensors.traced import Case
from torch_ops._core.loader import _C

FILE = Path(__file__).with_name("notation.json")


def digest_of(name):
    texts = []
    for function, inputs, _ in opinfo.cases(opinfo.OPS[name], torch.float64, 2):
        try:
            texts.append(Case(function, inputs, function(*inputs), True).trace().program.transcript)
        except TypeError as error:
            assert opinfo.REFUSALS.search(str(error))
    return _C.digest("".join(texts).encode())[:8]


@pytest.mark.filterwarnings("ignore")
def test_each_row_traces_as_it_did():
    recorded = json.loads(FILE.read_text())
    if not torch.__version__.startswith(recorded.pop("torch")):
        pytest.skip("another PyTorch has other samples")
    assert {name: digest_of(name) for name in opinfo.OPS} == recorded


if __name__ == "__main__":
    recorded = json.loads(FILE.read_text()) if FILE.exists() else {"torch": torch.__version__[:5]}
    recorded |= {name: digest_of(name) for name in opinfo.OPS if name not in recorded}
    FILE.write_text(json.dumps(recorded, indent=0, sort_keys=True) + "\n")

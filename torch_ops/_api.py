"""The public names that need the runtime. `torch_ops` takes them from here at first use."""

from ._check import check
from ._family.recipe import Static
from ._formula import language
from ._formula.language import *  # noqa: F403
from ._fuse import FuseError, explain, fuse
from ._library import Library
from ._op import Op
from ._symbolic import backward_assignments, from_sympy
from ._torch.call_log import trace

__all__ = [
    "FuseError",
    "Library",
    "Op",
    "Static",
    "backward_assignments",
    "check",
    "explain",
    "from_sympy",
    "fuse",
    "trace",
]
__all__ += language.__all__

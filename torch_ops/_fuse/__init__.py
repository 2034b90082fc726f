"""`to.fuse`: unchanged PyTorch code as one native operator.

For each new shape or number, the function runs on tensors that have no data, which gives a *record*
of its calls. A *template* is a record replayed through the operator table as a formula, with names
for its sizes, and serves every later record that it fits. A *plan* calls it for one record.
"""

from .errors import FuseError
from .explain import explain
from .fused import fuse

__all__ = ["FuseError", "explain", "fuse"]

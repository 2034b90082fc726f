"""PyTorch's operators, written in the formula language. Each family of them has a file."""

from . import (  # noqa: F401  (importing a family enters its rows)
    activations,
    complex_numbers,
    convolutions,
    dtypes,
    indexing,
    joining,
    losses,
    makers,
    norms,
    pointwise,
    products,
    reductions,
    sampling,
    shapes,
    subscripts,
)
from .table import OperatorTable

__all__ = ["OperatorTable"]

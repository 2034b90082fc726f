"""Runs operators on NumPy arrays and on TensorFlow tensors, with the same kernels as in PyTorch."""

from types import ModuleType
from typing import TYPE_CHECKING

from .._op import Op, record_behind
from ._numpy import NumPyOperator

if TYPE_CHECKING:
    from ._tensorflow import TensorFlowOperator

__all__ = ["as_numpy", "as_tensorflow", "load_tensorflow"]


def as_numpy(op: Op) -> NumPyOperator:
    """`op` as a function of arrays. Its `vjp` method gives gradients."""
    return NumPyOperator(record_behind(op, "as_numpy"))


def as_tensorflow(op: Op) -> "TensorFlowOperator":
    """`op` as a TensorFlow op, with shape inference and gradients."""
    record = record_behind(op, "as_tensorflow")
    operator: TensorFlowOperator = _tensorflow_host().TensorFlowOperator(record)
    return operator


def load_tensorflow() -> None:
    """Registers the op that saved graphs use. Call it before `tf.saved_model.load`."""
    _tensorflow_host().op_library()


def _tensorflow_host() -> ModuleType:
    try:
        from . import _tensorflow
    except ModuleNotFoundError as error:
        if error.name != "tensorflow":
            raise
        raise ModuleNotFoundError(
            "this host needs TensorFlow. Install it: pip install 'torch-ops[tensorflow]'",
            name=error.name,
        ) from None
    return _tensorflow

from .ops import leaky_relu, swiglu

__all__ = ["leaky_relu", "swiglu"]

"""The formula language: tracing a Python function into a program."""

from .tracing import trace

__all__ = ["trace"]

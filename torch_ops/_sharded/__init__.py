"""Formulas on DTensors that stay sharded along named axes. csrc/shard rewrites the program."""

from .formula import ShardedFormula

__all__ = ["ShardedFormula"]

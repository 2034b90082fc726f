"""In-place operators."""

import torch

from .._formula.aliases import frozen, is_hidden, owner_of, write
from .._formula.context import current_trace
from .._formula.tensors import rules_in, sample, with_rules
from .._formula.values import Value, complex_value, detaches, kind_of, operate, parts_of
from .axes import X, elementwise, expanded, kind
from .dtypes import KINDS, dtype_of, rounded_like


def _with_history_of(new: Value, old: Value) -> Value:
    """Autograd does not see a write under `no_grad`, so the gradient goes where it went before."""
    if kind_of(new) == "complex":
        return complex_value(*map(_with_history_of, parts_of(new), parts_of(old)))  # type: ignore[arg-type]
    return operate("sloped", new, old, 1.0) if kind_of(new) == "float" else new


def overwrite(target: X, new: X) -> None:
    """`new` has the shape and the kind of `target`."""
    hides = detaches() or is_hidden(target)
    if owner_of(target)._parameter is not None:
        dtype_of(target)  # a later read sees it rounded, so each dtype has its own trace

    def merge(old: X, value: X) -> X:
        value = elementwise(_with_history_of)(value, old) if hides else value
        return with_rules(value, rules_in(old))

    with torch.enable_grad():
        name = write(target, new, merge)._parameter
    if name is not None and not hides:
        current_trace().findings.seen_writes.add(name)


def assign(target: X, result: X) -> None:
    if KINDS.index(kind(result)) > KINDS.index(kind(target)):
        raise TypeError(
            f"a {kind(result)} result cannot be written to a {kind(target)} tensor: convert one"
        )
    with torch.enable_grad():
        new = rounded_like(expanded(result, target.shape), sample(frozen(target)))
    overwrite(target, new)

"""Names that share their elements. What they hold never changes: a write gives them new content."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from .context import active_trace, current_trace

Self = TypeVar("Self", bound="Holder")

_UNKNOWN = object()  # held by a tensor that a write may or may not have reached
_AMBIGUOUS = (
    "this tensor is read after a write to one that PyTorch may or may not have copied it to or "
    "from, as reshape, contiguous and .to do: call .clone() for a copy, or .view for an alias"
)


@dataclass
class View:
    base: Holder
    seen: Any  # the base's content when the view's was made
    read: Callable[[Any], Any] | None  # of the base; None if PyTorch might have made a copy
    put: Callable[[Any, Any], Any] | None  # (base, the view's new value) to the new base
    is_hidden: bool = False  # from autograd, and so are writes through it


class Holder:
    __slots__ = ("_held", "_parameter", "_scope", "_view")

    def __init__(self, content: Any) -> None:
        trace = active_trace()
        self._held = content
        self._view: View | None = None
        self._scope = trace and trace.scope
        self._parameter: str | None = None

    def _content(self) -> Any:
        view = self._view
        if view is not None and (current := view.base._content()) is not view.seen:
            if view.read is None:
                raise TypeError(_AMBIGUOUS)
            self._held, view.seen = view.read(frozen(view.base))._content(), current
        if self._held is _UNKNOWN:
            raise TypeError(_AMBIGUOUS)
        return self._held


def frozen(holder: Self) -> Self:
    """What it holds now, which no later write changes."""
    copy = object.__new__(type(holder))
    Holder.__init__(copy, holder._content())
    return copy


def snapshot(thing: Any) -> Any:
    return frozen(thing) if isinstance(thing, Holder) else thing


def view_of(
    base: Holder, read: Callable[[Any], Any], put: Callable[[Any, Any], Any] | None = None
) -> Any:
    """`read(base)`, which follows writes to the base. With no `put`, a write to it is refused."""
    result = frozen(read(frozen(base)))
    result._view = View(base, base._content(), read, put)
    return result


def view_or_copy(
    base: Holder, read: Callable[[Any], Any], put: Callable[[Any, Any], Any] | None = None
) -> Any:
    """Unless the trace knows which it is, after a write to either the other may not be read."""
    is_view = current_trace().is_view
    if is_view:
        return view_of(base, read, put or (lambda _, new: new))
    result = frozen(read(frozen(base)))
    if is_view is None:
        result._view = View(base, base._content(), None, None)
    return result


def is_hidden(holder: Holder) -> bool:
    return holder._view is not None and (holder._view.is_hidden or is_hidden(holder._view.base))


def owner_of(holder: Holder) -> Holder:
    while holder._view is not None:
        holder = holder._view.base
    return holder


def _writable_root(holder: Holder) -> Holder:
    holder, trace = owner_of(holder), current_trace()
    if (name := holder._parameter) is not None and name not in trace.setting.mutated:
        raise TypeError(
            f"this writes to the input {name}, or to what may be a view of it: write to "
            f'{name}.clone(), or declare lib.formula(..., mutates=["{name}"])'
        )
    if holder._scope is not trace.scope:
        raise TypeError(
            "a function of indices, or a step, cannot write to a tensor from outside it: return "
            "the element from to.stage, or carry the tensor as a state of to.scan"
        )
    return holder


def write(target: Holder, new: Holder, merge: Callable[[Any, Any], Any]) -> Holder:
    """Gives `target` the elements of `new`. `merge(old, new)` makes what their owner then holds.

    Returns that owner.
    """
    root = _writable_root(target)
    while (view := target._view) is not None and view.read is not None:
        if view.put is None:
            raise TypeError(
                "a formula cannot write through this view, such as expand or unfold: "
                "write to its .clone()"
            )
        target, new = view.base, view.put(frozen(view.base), new)
    target._held = merge(frozen(target), new)._content()
    if target is not root:
        target._view, root._held = None, _UNKNOWN
    return root

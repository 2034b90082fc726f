"""Nested arguments and results. PyTorch's own pytrees take ten times as long."""

from collections.abc import Callable, Iterator
from typing import Any


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, slice):
        yield from (tree.start, tree.stop, tree.step)
    elif isinstance(tree, (tuple, list, dict)):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(branch)
    else:
        yield tree


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, slice):
        return slice(*map(function, (tree.start, tree.stop, tree.step)))
    if isinstance(tree, dict):
        return {key: mapped(function, branch) for key, branch in tree.items()}
    if not isinstance(tree, (tuple, list)):
        return function(tree)
    branches = [mapped(function, branch) for branch in tree]
    return tree._make(branches) if hasattr(tree, "_make") else type(tree)(branches)

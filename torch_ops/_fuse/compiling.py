"""A fused function under `torch.compile`.

Dynamo traces `call`. That reads each tensor and number that the function can reach, so Dynamo
guards them, and then runs the plan, whose operator enters the graph. The rest runs while Dynamo
compiles.
"""

import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

_PLAIN = (bool, int, float, str, type(None), torch.dtype, torch.device)

# Dynamo reads an attribute when it comes to it, where it would keep an earlier copy of a dict.
registry = types.SimpleNamespace()

Path = tuple[Any, ...]


def _while_compiling(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `torch.compiler.assume_constant_result`, which would import Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def _fetch(fused: Any, path: Path) -> Any:
    if isinstance(path[0], str):
        found = fused._globals[path[1]][0][path[0]]
    else:
        found = fused._objects[path[0]]
        found = found.cell_contents if path[1] else found
    for step in path[2:]:
        found = getattr(found, step) if isinstance(step, str) else found[step[0]]
    return found


def _paths_in(thing: Any, path: Path, seen: set[int], has_state: bool = False) -> Iterator[Path]:
    if isinstance(thing, (Tensor, *_PLAIN)):
        yield path
    elif isinstance(thing, (tuple, list, dict)):
        for key, item in thing.items() if isinstance(thing, dict) else enumerate(thing):
            is_seen = isinstance(thing, tuple) or isinstance(item, (Tensor, torch.nn.Module))
            if is_seen and isinstance(key, (int, str)):
                yield from _paths_in(item, (*path, (key,)), seen)
    elif (has_state or isinstance(thing, torch.nn.Module)) and id(thing) not in seen:
        seen.add(id(thing))
        state = dict(getattr(thing, "__dict__", {}))
        for kind in ("_parameters", "_buffers", "_modules"):
            state.update(state.pop(kind, {}))
        for name, item in state.items():
            if "_hook" not in name:
                yield from _paths_in(item, (*path, name), seen)


@_while_compiling
def _paths(token: str) -> tuple[Path, ...]:
    fused, seen = getattr(registry, token)(), set[int]()
    paths: list[Path] = []
    for k, thing in enumerate(fused._objects):
        is_cell = isinstance(thing, types.CellType)
        if not is_cell or thing != types.CellType():
            paths += _paths_in(_fetch(fused, (k, is_cell)), (k, is_cell), seen, not is_cell)
    for k, (scope, name) in enumerate(fused._globals):
        paths += _paths_in(scope[name], (name, k), seen) if name in scope else []
    return tuple(paths)


def _described(leaf: Any) -> Any:
    """As constants. None if it is symbolic, or nothing that a graph can take."""
    from torch.fx.experimental.symbolic_shapes import has_static_value

    if isinstance(leaf, Tensor):
        if type(leaf) not in (Tensor, torch.nn.Parameter) or not all(
            has_static_value(n) for n in (*leaf.shape, *leaf.stride())
        ):
            return None
        return (*leaf.shape,), leaf.stride(), leaf.dtype, leaf.device, leaf.requires_grad
    is_symbolic = isinstance(leaf, (int, float)) and not has_static_value(leaf)
    return (leaf,) if isinstance(leaf, _PLAIN) and not is_symbolic else None


def _outline(tree: Any, leaves: list[Any]) -> Any:
    """Of nested arguments, as constants. Their leaves go into the list."""
    if type(tree) is dict:
        return "dict", tuple((key, _outline(item, leaves)) for key, item in tree.items())
    if type(tree) in (tuple, list):
        return type(tree).__name__, tuple(_outline(item, leaves) for item in tree)
    leaves.append(tree)
    return "leaf", len(leaves) - 1


def _filled(outline: Any, leaves: list[Any]) -> Any:
    kind, parts = outline
    if kind == "dict":
        return {key: _filled(part, leaves) for key, part in parts}
    if kind == "leaf":
        return leaves[parts]
    return (tuple if kind == "tuple" else list)(_filled(part, leaves) for part in parts)


def _example(description: Any) -> Any:
    if len(description) == 1:
        return description[0]
    shape, strides, dtype, device, requires_grad = description
    return torch.empty_strided(
        shape, strides, dtype=dtype, device=device, requires_grad=requires_grad
    )


@_while_compiling
def _plan(token: str, outline: Any, given: Any, captured: Any) -> Any:
    """The plan's name, and the place among the leaves of each tensor that it takes."""
    fused = getattr(registry, token)()
    state = [_fetch(fused, path) for path in _paths(token)]
    if [*map(_described, state)] != [*captured]:  # the compiled code has changed it on the way
        return None
    leaves = [*map(_example, given)]
    plan, tensors = fused._prepare(*_filled(outline, leaves))
    places = {id(x): k for k, x in enumerate([*leaves, *state])}
    if plan.writes or any(id(x) not in places for x in tensors):
        return None
    setattr(registry, name := f"plan{id(plan)}", plan)
    return name, tuple(places[id(x)] for x in tensors)


def call(fused: Any, args: Any, kwargs: Any) -> Any:
    leaves: list[Any] = []
    outline = _outline((args, kwargs), leaves)
    state = [_fetch(fused, path) for path in _paths(fused._token)]
    given, captured = tuple(_described(x) for x in leaves), tuple(_described(x) for x in state)
    if any(description is None for description in given + captured):
        return fused._function(*args, **kwargs)
    found = _plan(fused._token, outline, given, captured)
    if found is None:
        return fused._function(*args, **kwargs)
    everything = leaves + state
    return getattr(registry, found[0])([everything[k] for k in found[1]])

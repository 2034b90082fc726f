"""The builder knows only real numbers, so whatever has a body is built once for each part."""

from collections.abc import Callable
from typing import Any

import torch

from .context import current_trace
from .values import Value, as_value, operate, parts_of, term

Part = Callable[[Any], Any]  # from the body's result to what the builder takes


def in_parts(build: Callable[[Part], Any]) -> tuple[list[Any], torch.dtype | None]:
    """What `build` gives for the real part and, if there is one, the imaginary; and the dtype."""
    dtype, is_complex = None, False

    def real(result: Any) -> Any:
        nonlocal dtype, is_complex
        if not isinstance(result, (Value, complex, torch.Tensor)):
            return term(result)
        node, dtype, imaginary = as_value(result)._content()
        is_complex = imaginary is not None
        return node

    build = current_trace().repeatable(build)
    built = [build(real)]
    if is_complex:
        built.append(build(lambda result: as_value(result)._content().imaginary))
    return built, dtype


def part_at(value: Any, position: Any) -> Value:
    """The real part at position 0, and the imaginary at 1."""
    real, imaginary = parts_of(as_value(value))
    chosen: Value = operate("where", position == 0, real, 0.0 if imaginary is None else imaginary)
    return chosen

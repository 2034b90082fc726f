"""Checks that an operator's results do not depend on how its tensors lie in memory."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from .example import Example

Layout = Callable[[Tensor], Tensor]


def _transposed(tensor: Tensor) -> Tensor:
    reverse = tuple(reversed(range(tensor.ndim)))
    return tensor.permute(reverse).clone(memory_format=torch.contiguous_format).permute(reverse)


def _sliced(tensor: Tensor) -> Tensor:
    # The gaps hold NaN or, for integers, a value that is safe to use as an index.
    filler = torch.nan if tensor.is_floating_point() or tensor.is_complex() else 0
    spaced = tensor.new_full((*tensor.shape, 2), filler)
    return spaced[..., 1].copy_(tensor)


def _expanded(tensor: Tensor) -> Tensor:
    axis = next(axis for axis, size in enumerate(tensor.shape) if size > 1)
    return tensor.narrow(axis, 0, 1).clone().expand_as(tensor)


def _layouts(tensor: Tensor, *, may_change_values: bool) -> Iterator[tuple[str, Layout]]:
    if tensor.ndim > 1:
        yield "transposed", _transposed
    if tensor.numel() > 1:
        yield "sliced", _sliced
        if may_change_values:
            yield "expanded", _expanded


def _results(example: Example, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Every output and gradient, given the inputs and the outputs' gradients."""
    outputs = example.call(tensors)
    return {**outputs, **example.gradients(tensors, outputs)}


def _difference(got: Tensor, expected: Tensor) -> str | None:
    tolerances = {}
    if expected.is_floating_point() or expected.is_complex():
        # Another layout may sum in another order, so errors scale with the largest element.
        relative = torch.finfo(expected.dtype).eps ** 0.5
        finite = expected.detach().abs()[expected.isfinite()]
        scale = finite.max().item() if finite.numel() else 0.0
        tolerances = {"rtol": relative, "atol": relative * scale / 8}
    try:
        torch.testing.assert_close(got, expected, equal_nan=True, **tolerances)  # type: ignore[arg-type]
    except AssertionError as error:
        return str(error)
    return None


def check_layouts(example: Example) -> None:
    seeds = example.seeds(example.call(example.copies()))
    for name, tensor in {**example.tensors, **seeds}.items():
        # Expanding repeats values: such indices may be invalid, and such writes overlap.
        repeatable = tensor.is_floating_point() and name not in example.mutated
        for description, layout in _layouts(tensor, may_change_values=repeatable):
            laid_out = layout(tensor)
            dense = laid_out.clone(memory_format=torch.contiguous_format)
            for version in (laid_out, dense):
                version.requires_grad_(name in example.differentiable)
            try:
                expected = _results(example, {**example.copies(), **seeds, name: dense})
            except (RuntimeError, IndexError):
                if layout is _expanded:  # the kernel refuses the values, not the layout
                    continue
                raise
            got = _results(example, {**example.copies(), **seeds, name: laid_out})
            for result in expected:
                if difference := _difference(got[result], expected[result]):
                    raise example.failure(
                        f"{result} changes when '{name}' is {description} (sizes "
                        f"{tuple(laid_out.shape)}, strides {laid_out.stride()}) instead of dense. "
                        "A kernel with strided=True or aten=True must honour strides, and one "
                        f"with zeroed=False must write every element.\n{difference}"
                    )

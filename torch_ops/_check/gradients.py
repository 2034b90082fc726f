"""Compares an operator's gradients with finite differences.

Unlike `torch.autograd.gradcheck`, this takes bounded time and memory at any size, works in the
precision that the kernel has, and accepts any slope between the two sides of a kink.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from .example import Example, gradient_name, seed_name

# Larger inputs have a sample of their elements checked, and then all at once.
MOST_ELEMENTS = 200


def _inner(a: Tensor, b: Tensor) -> float:
    return float((_widen(a).conj() * _widen(b)).real.sum())


def _widen(tensor: Tensor) -> Tensor:
    return tensor.detach().to(torch.complex128 if tensor.is_complex() else torch.float64)


def _directions(tensor: Tensor) -> Iterator[tuple[str, Tensor]]:
    """Where to move the input, each with words for the error message."""
    generator = torch.Generator().manual_seed(0)
    count = tensor.numel()
    positions = list(range(count))
    if count > MOST_ELEMENTS:
        sample = torch.randint(count, (MOST_ELEMENTS,), generator=generator, device="cpu")
        positions = [0, count - 1, *sample.tolist()]
    units = {" (real part)": 1, " (imaginary part)": 1j} if tensor.is_complex() else {"": 1}
    for position in positions:
        index = [int(i) for i in torch.unravel_index(torch.tensor(position), tensor.shape or 1)]
        for part, unit in units.items():
            direction = torch.zeros_like(tensor)
            direction.view(-1)[position] = unit
            yield f"at {index[: tensor.ndim]}{part}", direction
    if count > MOST_ELEMENTS:
        noise = torch.rand(tensor.shape, generator=generator, device="cpu")
        yield "along a random direction", noise.to(tensor)


def _slope(
    example: Example, name: str, step: Tensor, outputs: dict[str, Tensor], seeds: dict[str, Tensor]
) -> tuple[float, float]:
    """The change of the seeded outputs after a step, and how much of it rounding could explain."""
    with torch.no_grad():
        moved = example.call({**example.copies(), name: example.tensors[name] + step})
    change = rounding = 0.0
    for output, before in outputs.items():
        if (seed := seeds.get(seed_name(output))) is None:
            continue
        changed = (moved[output] != before) & before.isfinite()
        old, new = _widen(before)[changed], _widen(moved[output])[changed]
        change += _inner(seed[changed], new - old)
        # Even if the step changes no output, allow for one rounding of the largest.
        terms = (_widen(seed) * _widen(before)).abs().nan_to_num(0, 0, 0)
        largest = float(terms.max()) if terms.numel() else 0.0
        rounding += torch.finfo(before.dtype).eps * (float(terms[changed].norm()) + largest)
    return change, rounding


def check_gradients(example: Example) -> None:
    if not example.differentiable:
        return
    tensors = example.copies()
    outputs = example.call(tensors)
    seeds = example.seeds(outputs)
    gradients = example.gradients({**tensors, **seeds}, outputs)
    for name in example.differentiable if seeds else ():
        tensor = example.tensors[name]
        precision = max(torch.finfo(t.dtype).eps for t in (tensor, *seeds.values()))
        size = precision ** (1 / 3)
        for place, direction in _directions(tensor):
            # Steps that the dtype can represent, in proportion to the elements that they move.
            wanted = size * direction * tensor.abs().clamp(min=1)
            step = ((tensor + wanted) - tensor).nan_to_num(0)
            length = float(step.abs().max())
            if length == 0:
                continue
            ahead, rounding = _slope(example, name, step, outputs, seeds)
            behind, _ = _slope(example, name, -step, outputs, seeds)
            if not math.isfinite(ahead + behind):
                continue
            moved = step != 0
            derived = _inner(gradients[gradient_name(name)][moved], step[moved])
            low, high = sorted((ahead, -behind))
            slack = 8 * rounding + size * max(abs(low), abs(high)) + size**2 * length
            if not low - slack <= derived <= high + slack:
                raise example.failure(
                    f"the gradient of '{name}' is wrong {place}: with random output gradients in "
                    f"{tensor.dtype}, the backward gives {derived / length:.6g} and finite "
                    f"differences give {(ahead - behind) / (2 * length):.6g}"
                )

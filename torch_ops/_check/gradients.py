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
_SHRINKS = (1, 8, 64, 512)  # of the step, where the usual one is too long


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


class _Differences:
    """Of the seeded outputs, as one input moves."""

    def __init__(
        self, example: Example, name: str, outputs: dict[str, Tensor], seeds: dict[str, Tensor]
    ) -> None:
        self._slope = lambda step: _slope(example, name, step, outputs, seeds)
        self._tensor = example.tensors[name]
        self._size = max(torch.finfo(t.dtype).eps for t in (self._tensor, *seeds.values())) ** (
            1 / 3
        )
        self._has_gaps = not all(output.isfinite().all() for output in outputs.values())

    def _step(self, direction: Tensor) -> Tensor:
        """One that the dtype can represent, in proportion to the elements that it moves."""
        wanted = self._size * direction * self._tensor.abs().clamp(min=1)
        return ((self._tensor + wanted) - self._tensor).nan_to_num(0)

    def _sides(self, step: Tensor) -> tuple[float, float, float]:
        """The change ahead of the point and behind it, and the rounding. NaN outside the domain."""
        try:
            (ahead, rounding), (behind, _) = self._slope(step), self._slope(-step)
        except (RuntimeError, IndexError):
            return math.nan, math.nan, math.nan
        return ahead, -behind, rounding

    def contradiction(self, gradient: Tensor, direction: Tensor) -> tuple[float, float] | None:
        """The slopes by the gradient and by differences, if they disagree."""
        for shrink in _SHRINKS:
            step = self._step(direction / shrink)
            if (length := float(step.abs().max())) == 0:
                return None
            ahead, behind, rounding = self._sides(step)
            if not math.isfinite(ahead + behind):
                continue
            if self._has_gaps and ahead == behind == 0:  # it may move only outputs that are NaN
                return None
            derived = _inner(gradient[step != 0], step[step != 0])
            low, high = sorted((ahead, behind))
            slack = 8 * rounding + self._size * max(abs(low), abs(high)) + self._size**2 * length
            if low - slack <= derived <= high + slack:
                return None
            # If half the step gives another slope, the function curves too fast for this one.
            half = self._step(direction / shrink / 2)
            central = (ahead + behind) / 2
            finer = sum(self._sides(half)[:2]) / 2 * length / (float(half.abs().max()) or length)
            doubt = 4 * (abs(finer - central) - 2 * rounding)
            if not (doubt >= abs(derived - central) or doubt > abs(central)):
                return derived / length, central / length
        return None


def check_gradients(example: Example) -> None:
    if not example.differentiable:
        return
    tensors = example.copies()
    outputs = example.call(tensors)
    seeds = example.seeds(outputs)
    gradients = example.gradients({**tensors, **seeds}, outputs)
    for name in example.differentiable if seeds else ():
        tensor, differences = example.tensors[name], _Differences(example, name, outputs, seeds)
        for place, direction in _directions(tensor):
            if slopes := differences.contradiction(gradients[gradient_name(name)], direction):
                raise example.failure(
                    f"the gradient of '{name}' is wrong {place}: with random output gradients in "
                    f"{tensor.dtype}, the backward gives {slopes[0]:.6g} and finite "
                    f"differences give {slopes[1]:.6g}"
                )

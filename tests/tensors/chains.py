"""Random programs of whole-tensor operators, with views and writes through them.

`python -m tests.tensors.chains START STOP` tries those seeds, and prints the programs that differ.
"""

import random
import re
import sys

import torch
import torch.nn.functional as F

from tests.tensors.traced import Case, derivatives

# What docs/tensors.md says raises, at the definition or in a call.
REFUSALS = re.compile(
    "may or may not have copied|cannot write through|do not broadcast|squeeze cannot drop"
    "|must not depend on a call|too short for"
)
NAMES = {"torch": torch, "F": F}


class Chain:
    """Each line runs eagerly as it is drawn, and one that PyTorch rejects is dropped."""

    def __init__(self, seed):
        self.draw = draw = random.Random(seed)
        generator = torch.Generator().manual_seed(seed)
        shape = [draw.choice([2, 3, 4, 6]) for _ in range(draw.randint(1, 3))]
        shapes = [shape, shape[draw.randrange(len(shape)) :]]
        self.inputs = [
            torch.randn(own, dtype=torch.float64, generator=generator, requires_grad=True)
            for own in shapes
        ]
        self.lines, self.names = ["a = x.clone()", "b = y * 1.5"], ["a", "b"]
        self.values = self.run(self.lines, *self.inputs)
        for _ in range(draw.randint(3, 12)):
            self.extend()
        self.results = [self.names[-1], *draw.sample(self.names, 2)]

    def run(self, lines, x, y):
        values = {**NAMES, "x": x, "y": y}
        exec("\n".join(lines), values)
        return values

    def __call__(self, x, y):
        values = self.run(self.lines, x, y)
        return [values[name] * 1 for name in self.results]

    def extend(self):
        is_write = self.draw.random() < 0.3
        name = f"v{len(self.lines)}"
        line = self.write() if is_write else f"{name} = {self.expression()}"
        try:
            values = self.run([*self.lines, line], *self.inputs)
            made = [values[n] for n in self.names] + ([] if is_write else [values[name]])
            if not all(0 < t.numel() < 300 and t.ndim <= 4 and t.abs().max() < 1e4 for t in made):
                return
            torch.autograd.grad(sum(t.sum() for t in made), self.inputs)
        except (RuntimeError, IndexError, ValueError, NotImplementedError):
            return
        self.lines.append(line)
        self.names += [] if is_write else [name]
        self.values = values

    def pick(self):
        return self.draw.choice(self.names[-3:] if self.draw.random() < 0.7 else self.names)

    def key(self, shape, may_list=False):
        def item(size):
            k = self.draw.randrange(size)
            slices = [":", ":", "1:", ":-1", "::2", f"{k}:", f":{k + 1}", f"{-k - 1}:", "1::3"]
            lists = [str(self.draw.sample(range(-size, 0), k + 1))] * may_list
            return self.draw.choice([*slices, str(k), str(k - size), *lists])

        count = self.draw.randint(0, len(shape))
        if self.draw.random() < 0.3:
            return ", ".join(["...", *map(item, shape[len(shape) - count :])])
        return ", ".join(map(item, shape[:count])) or "None"

    def view(self, t):
        draw, shape = self.draw, self.values[t].shape
        rank = max(len(shape), 1)
        d, e = draw.randrange(-rank, rank), draw.randrange(rank)
        return draw.choice([
            f"{t}[{self.key(shape)}]", f"{t}[{self.key(shape)}]", f"{t}.transpose({d}, {e})",
            f"{t}.unsqueeze({d})", f"{t}.view(-1)", f"{t}.view({draw.choice([2, 3])}, -1)",
            f"{t}.unflatten({d}, (-1, 2))", f"{t}.movedim({d}, {e})", f"{t}.chunk(2, {d})[1]",
            f"{t}.narrow({d}, 1, 1)", f"{t}.select({d}, -1)", f"{t}.view(-1, {t}.shape[-1])",
        ])  # fmt: skip

    def expression(self):
        draw, t, u = self.draw, self.pick(), self.pick()
        if draw.random() < 0.4:
            return self.view(t)
        shape = self.values[t].shape
        d, k = draw.randrange(max(len(shape), 1)), draw.randint(-3, 3)
        keep, mode = (
            draw.random() < 0.5,
            draw.choice(["constant", "reflect", "replicate", "circular"]),
        )
        return draw.choice([
            f"{t} + {u}", f"{t} * {u}.sin()", f"{t}.tanh()", f"F.gelu({t})", f"F.softplus({t})",
            f"torch.where({t} > 0.1, {t} * {t}, {u})", f"{t}.sum({d}, keepdim={keep})",
            f"{t}.mean({d}, keepdim={keep})", f"{t}.amax({d}, keepdim={keep})", f"{t}.prod({d})",
            f"{t}.softmax({d})", f"{t}.logsumexp({d})", f"{t}.var({d}, correction=0)",
            f"{t}.cumsum({d})", f"{t}.cummax({d}).values", f"{t}.flip({d})", f"{t}.roll({k}, {d})",
            f"{t}.roll({k})", f"torch.cat([{t}, {u}], {d})", f"torch.stack([{t}, {t}.cos()], {d})",
            f"F.pad({t}[None, None], (1, {abs(k)}) * min({t}.ndim, 2), '{mode}')[0, 0]",
            f"{t}.reshape(-1, 2)", f"{t}.flatten({d})", f"{t}.contiguous()", f"{t}.clone()",
            f"{t}.expand(2, *{t}.shape)", f"{t}.repeat_interleave(2, {d})", f"{t}.tile(2)",
            f"{t}.unfold({d}, 2, {abs(k) or 1})", f"{t}.tril({k})", f"{t}.diagonal({k})",
            f"{t} @ {u}", f"{t} @ {t}.mT", f"{t}.diff(dim={d})", f"{t}[{self.key(shape, True)}]",
            f"{t}.gather({d}, {t}.argmin({d}, keepdim=True))", f"{t} * {t}.detach()",
            f"F.layer_norm({t}, {t}.shape[-1:], eps=0.1)", f"{t} * torch.arange({t}.shape[-1])",
            f"{t}.index_add({d}, torch.tensor([0, 0]), {t}.narrow({d}, 0, 2))",
        ])  # fmt: skip

    def write(self):
        draw, t, u = self.draw, self.pick(), self.pick()
        place = f"{t}[{self.key(self.values[t].shape, True)}]"
        value = draw.choice([f"{u}.clone()", f"{u}.sum().sin()", f"{place}.clone().cos()", "0.5"])
        return draw.choice([
            f"{place} = {value}", f"{place} += {value}", f"{t}.mul_({value})", f"{t}.sin_()",
            f"{self.view(t)}.sub_({value})", f"{t}[{t} < -0.1] = 0.25", f"{self.view(t)}.zero_()",
        ])  # fmt: skip


def check(seed, run=Case.interpreted, order=2):
    """Raises if the formula differs from eager PyTorch. Returns whether it was compared."""
    chain = Chain(seed)
    case = Case(chain, chain.inputs, chain(*chain.inputs), is_named=seed % 2 == 0)
    try:
        expected = derivatives(chain, chain.inputs, order)
    except RuntimeError:  # a write has changed what PyTorch saved
        return False
    try:
        found = derivatives(run(case), chain.inputs, order)
        torch.testing.assert_close(found, expected, rtol=1e-7, atol=1e-7)
    except Exception as error:
        if REFUSALS.search(str(error)):
            return False
        lines = "; ".join(chain.lines)
        raise AssertionError(f"seed {seed}: {case.shapes}: {lines} -> {chain.results}") from error
    return True


if __name__ == "__main__":
    torch.set_num_threads(1)
    compared = 0
    for seed in range(*map(int, sys.argv[1:])):
        try:
            compared += check(seed)
        except AssertionError as error:
            print(error, "\n   ", repr(error.__cause__)[:250], flush=True)
    print(compared, "agree")

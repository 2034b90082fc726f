"""Random formulas that read two axes at bounded offsets, with stages, sums and extremes."""

import random

import torch

import torch_ops as to

lib = to.Library("stencils")
RULES = ["zeros", 1.5, "circular", "reflect", "replicate", "symmetric", "antisymmetric"]


class Stencil:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.shape = (self.random.choice([2, 3, 5, 8, 11]), self.random.choice([2, 3, 7, 12]))
        self.batch = self.random.choice([(), (2,)])
        self.trim = self.random.choice([0, 0, 1])
        shapes = f"[..., h, w], [h, w], [k], [] -> [..., h - {self.trim}, w], [...]"
        rules = {"u": self.boundary(), "v": self.boundary(), "taps": None, "gain": None}
        lines = ["def stencil(u, v, taps, gain):", "(h, w), (k,) = u.shape, taps.shape"]
        names = ["u", "v"]
        for number in range(self.random.randint(0, 2)):
            lines.append(
                f"s{number} = to.stage((h, w), lambda i, j: {self.cell(names)}, b{number})"
            )
            names.append(f"s{number}")
        total = f"to.sum((h, w), lambda i, j: {self.read(names)} ** 2)"
        lines.append(f"return lambda i, j: {self.cell(names)}, {total}")
        self.text = "\n    ".join(lines)
        scope = {"to": to, "b0": self.boundary(), "b1": self.boundary()}
        exec(self.text, scope)
        self.text += f"\n{shapes}, {rules}, {scope['b0']}, {scope['b1']}, {self.shape}"
        define = lib.formula(shapes, boundary=rules, name=f"stencil_{seed}", sharded=True)
        self.op = define(scope["stencil"])

    def boundary(self):
        def rule():
            low, high = self.random.choices(RULES, k=2)
            return to.sides(low, high) if self.random.random() < 0.2 else low

        return rule(), rule()

    def read(self, names):
        offset = lambda: self.random.choice([0, 0, 0, -1, 1, -2, 3])
        return f"{self.random.choice(names)}[i + {offset()}, j + {offset()}]"

    def cell(self, names):
        name = self.random.choice(names)
        special = self.random.choice(
            [
                "gain * i / h + j",
                f"to.sum(k, lambda p: taps[p] * {name}[i + p - k // 2, j])",
                f"to.sum(to.range(j - 1, j + 2), lambda q: {name}[i, q] ** 2)",
                f"to.sum(h, lambda p: {name}[p, j] * gain) / h",
                f"to.amax(w, lambda q: to.clamp({name}[i, q], -1, 0.3) * gain)",
                f"to.amin((h, w), lambda p, q: {name}[p, q])",
            ]
        )
        return f"to.sin({self.read(names)}) * {self.read(names)} + {special}"

    def inputs(self):
        shapes = [(*self.batch, *self.shape), self.shape, (self.random.choice([1, 3, 4]),), ()]
        return [torch.randn(shape, dtype=torch.float64) for shape in shapes]

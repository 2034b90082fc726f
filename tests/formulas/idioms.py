"""Random outputs in the shapes that one pass looks for, which chance would hardly ever make."""

from dataclasses import replace

from .expressions import BINARY, Expressions, Index, Tensor, head

IDIOMS = ("window", "sum by key", "block", "rare sum", "cases", "collision")


class Idioms(Expressions):
    def idiom_output(self, idiom, scope, batched):
        """The tensor, and what the formula returns for it."""
        self.motifs.add(idiom)
        first = scope.tensors[0].axes
        axes = self.pick(first[-1:], first[:1], first[:2])
        if idiom == "cases":
            axes = self.pick((*axes, "2"), (*axes, "5"), ("6", *axes), (*axes[:1], "2", "3"))
        axes = first if idiom == "collision" else axes
        indices, inner = self.over(scope, axes)
        text = getattr(self, idiom.replace(" ", "_"))(inner, self.pick(*indices))
        return Tensor("out", axes, "real", (), batched), f"{head(indices)} {text}"

    def term(self, scope):
        """A value that mostly varies with the innermost index."""
        return self.using(scope.indices[-1:], lambda: self.real(scope, self.pick(0, 1)))

    def mixed(self, scope, text):
        return f"({self.pick(*BINARY).format(*self.random.sample([text, self.term(scope)], 2))})"

    def sliding_range(self, i):
        """A range that is never empty, and a bound on its length."""
        at, n = i.name, i.extent
        ends, length = self.pick(
            (f"{at} - 1, {at} + 2", "3"),
            (f"{at} + shift, {at} + shift + 6", "6"),
            (f"{at} - to.abs(shift), {at} + 1", "3"),
            (f"2 * {at}, 2 * {at} + 2", "2"),
            (f"to.maximum({at} - 2, 0), to.minimum({at} + 3, {n})", "5"),
            (f"to.maximum({at} - 1, 0), {at} + 1", "2"),
            (f"{at}, to.minimum({n}, {at} + 7)", "7"),
        )
        return f"to.range({ends})", length

    def window(self, scope, i):
        extent, length = self.sliding_range(i)
        # It takes the place of `i` as an index of tensors.
        k = Index(self.fresh("k"), i.extent, whole=False)
        self.enter(scope, [Index(k.name, length)])
        term = self.term(self.beside(scope, i, [k], keep=self.chance(0.4)))
        return f"to.{self.pick('sum', 'sum', 'amax', 'amin')}({extent}, {head([k])} {term})"

    def beside(self, scope, i, indices, keep=False):
        """`scope` with `indices`, and without `i` unless it is kept."""
        others = tuple(index for index in scope.indices if keep or index != i)
        return self.enter(replace(scope, indices=others), indices)

    def sum_by_key(self, scope, i):
        key = Index(self.fresh("k"), i.extent, whole=False)
        total, length = self.contraction(self.beside(scope, i, [key]))
        at, a = i.name, self.fresh("k")
        extent, steps, place = self.pick(
            (f"{at} + 1", i.extent, a),
            (f"to.range({at}, {i.extent})", i.extent, a),
            (*self.sliding_range(i), a),
            ("5", "5", f"{at} + {a} - 2"),
            (i.extent, i.extent, f"{at} - {a}"),
            ("2", "2", f"({at} + {a}) // {self.pick('3', '5', '(-2)', '(2 * shift + 1)')}"),
        )
        self.nests.add((*(index.extent for index in scope.indices), steps, length))
        term = self.pick("{}", "to.sqrt(to.abs({}) + 0.5)").format(f"f({place})")
        text = f"to.{self.pick('sum', 'amax')}({extent}, lambda {a}: {term})"
        return f"(lambda f: {text})({head([key])} {total}) / ({steps}) / ({length} + 1)"

    def block(self, scope, i):
        at, k, size = i.name, self.fresh("k"), self.pick(3, 5, 16, 16, 17)
        self.enter(scope, [Index(k, str(size))])
        cell = Index(self.fresh("k"), i.extent, whole=False)
        term = f"{head([cell])} {self.term(self.beside(scope, i, [cell]))}"
        start = self.pick(f"{at} // {size} * {size}", f"{at} - {at} % {size}")
        loop = self.pick(
            f"{size}, lambda {k}: f({start} + {k})", f"to.range({start}, {start} + {size}), f"
        )
        total = f"(lambda f: to.{self.pick('sum', 'amax')}({loop}))({term})"
        return self.mixed(scope, f"({total} / {size})")

    def rare_sum(self, scope, i):
        at, n = i.name, i.extent
        total, length = self.contraction(scope)
        test = self.pick(
            f"{at} == 0", f"{at} == {n} - 1", f"{at} == shift", f"{at} < 2", f"{at} + 2 >= {n}",
            f"({at} >= shift) & ({at} <= shift + 1)", f"({at} == 1) & {self.condition(scope, 0)}",
            f"({at} == 0) | ({at} == 2)", f"{at} > {n} - 7",
        )  # fmt: skip
        other = self.pick(self.term(scope), self.term(scope), "0.0", "0.5 * v")
        choice = self.pick(f"{test}, v, {other}", f"~({test}), {other}, v")
        return f"(lambda v: to.where({choice}))({total} / ({length} + 1))"

    def cases(self, scope, _):
        fixed = [index for index in scope.indices if index.extent.isdigit()][-2:]
        grid = tuple(index for index in scope.indices if index not in fixed)
        cell = replace(scope, indices=grid)

        def chain(inner):
            text = self.real(self.pick(inner, scope), 0)
            for step in range(self.pick(3, 5, 6)):
                tests = [f"({k.name} {self.pick('==', '==', '<=')} {step % 4})" for k in fixed]
                case = f"{inner.tensors[-1].name} * {self.real(inner, 1)}"
                text = f"to.where({' & '.join(tests)}, {case}, {text})"
            return text

        return self.bind(cell, *self.value(cell, 2), chain)

    def collision(self, scope, i):
        """Many costly values that each mix the same few neighbours."""
        x = scope.tensors[0]

        def neighbour(offset):
            place, axis = [k.name for k in scope.indices], scope.indices.index(i)
            place[axis] = f"({i.name} + {offset})" + ("" if x.rules[axis] else f" % ({i.extent})")
            return f"{x.name}[{', '.join(place)}]"

        reads = [neighbour(offset) for offset in self.random.sample(range(-2, 3), 3)]
        mixes = [
            " + ".join(f"{self.random.uniform(-1, 1):.2f} * {read}" for read in reads)
            for _ in range(12)
        ]
        text = f"to.sin({' + '.join(f'to.tanh({mix})' for mix in mixes)})"
        return self.pick(text, f"to.where({self.condition(scope, 0)}, {text}, 0.5)")

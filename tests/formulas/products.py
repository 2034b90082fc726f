"""Random matrix products, in the many ways that they are written, and what surrounds them."""

from dataclasses import replace

from .expressions import SIZES, UNARY, Index, Scope, Tensor, head, listed
from .state import Stateful

PRODUCT_MOTIFS = ("linear", "chained", "attention", "loss", "convolution", "in_scan", "scatter")
SMOOTH = [text for text in UNARY[:20] if "detach" not in text]


class Products(Stateful):
    """Each method gives a tensor and its lines. There is an input for each pair of sizes."""

    def product_inputs(self):
        n, m, c = self.sizes = SIZES
        batch = self.pick(0, 0, 0.6)
        shapes = [tuple(self.random.sample(pair, 2)) for pair in ((n, c), (m, c), (n, m))]
        reals = [
            Tensor(self.fresh("x"), axes, "real", self.rules(2), self.chance(batch))
            for axes in shapes
        ]
        return [*reals, Tensor(self.fresh("x"), (self.pick(*SIZES),), "integer", ("circular",))]

    def only(self, scope, *indices):
        return replace(scope, indices=indices)

    def element(self, scope, i, k):
        """A read of a matrix over the two indices' sizes, mostly the newest."""
        suited = [t for t in scope.tensors if sorted(t.axes) == sorted((i.extent, k.extent))]
        tensor = self.pick(suited[-1], self.pick(*suited))
        places = {index.extent: index.name for index in (i, k)}
        if self.chance(0.15):
            odd = self.pick(i, k)
            looked_up = f"({scope.tensors[3].name}[{{0}}]) % ({{1}})"
            places[odd.extent] = self.pick(
                "({0} + 1) % ({1})", "{1} - 1 - {0}", "{0} // 2", looked_up
            ).format(odd.name, odd.extent)  # fmt: skip
        return f"{tensor.name}[{', '.join(places[axis] for axis in tensor.axes)}]"

    def side(self, scope, i, k):
        read = self.element(scope, i, k)
        if self.chance(0.6):
            return read
        other = self.real(self.only(scope, *self.pick((i,), (k,), (i, k))), 0)
        form = self.pick(self.pick(*SMOOTH), "{} * {}", "{} + {}")
        return f"({form.format(read, other)})"

    def product_term(self, scope, i, j, k):
        pair = lambda: " * ".join(
            self.random.sample([self.side(scope, i, k), self.side(scope, j, k)], 2)
        )
        other = lambda *indices: self.real(self.only(scope, *indices), 0)
        test = lambda *indices: self.condition(self.only(scope, *indices), 0)
        forms = [
            lambda: f"-({pair()})",
            lambda: f"alpha * {pair()}",
            lambda: f"{pair()} * {other(*self.pick((k,), (i,), (i, j)))}",
            lambda: f"{pair()} / ({other(*self.pick((k,), (j, k), (i, j)))} ** 2 + 1)",
            lambda: f"{pair()} {self.pick('+', '-')} {pair()}",
            lambda: f"{pair()} + to.sin({other(i, j, k)})",
            lambda: f"to.where({test(*self.pick((k,), (i, k), (i, j), (j, k)))}, {pair()}, 0.0)",
            lambda: f"to.where({i.name} + shift >= {k.name}, {pair()}, {pair()})",
        ]
        return pair() if self.chance(0.5) else self.pick(*forms)()

    def product(self, scope, i, j):
        """A sum over a size that neither index has, of moderate value."""
        size = self.pick(*(size for size in SIZES if size not in (i.extent, j.extent)))
        k = Index(self.fresh("k"), size)
        self.enter(scope, [k])
        term = self.product_term(scope, i, j, k)
        extent = self.pick(*[size] * 5, f"to.range(1, {size})", f"to.range(0, {size} // 2)")
        return f"(to.sum({extent}, {head([k])} {term}) / ({size} + 1) ** 0.5)"

    def new_stage(self, scope, axes, body):
        indices, inner = self.over(scope, axes)
        tensor = Tensor(self.fresh("s"), axes, "real", (None,) * len(axes))
        text = f"{head(indices)} {body(inner, *indices)}"
        return tensor, [f"{tensor.name} = to.stage({listed(axes)}, {text})"]

    def two_sizes(self):
        return tuple(self.random.sample(SIZES, 2))

    def linear(self, scope):
        after = self.pick("{}", "{}", self.pick(*SMOOTH), self.pick(*UNARY[20:23]))
        return self.new_stage(scope, self.two_sizes(), lambda *at: after.format(self.product(*at)))

    def chained(self, scope):
        """A value for each pair of rows, which is larger than any tensor, times a matrix."""

        def body(inner, i, e):
            j = Index(self.fresh("k"), i.extent)
            hidden = self.pick(*SMOOTH).format(self.product(self.enter(inner, [j]), i, j))
            extent = self.pick(
                j.extent, j.extent, f"{i.name} + 1", f"to.range({i.name}, {j.extent})"
            )
            total = f"to.sum({extent}, {head([j])} ({hidden}) * {self.side(inner, j, e)})"
            return f"{total} / ({j.extent} + 1)"

        return self.new_stage(scope, self.two_sizes(), body)

    def softmax(self, scope, rows, columns):
        """The lines that define `score`, `top` and `total`, and the extent of the row `{0}`."""
        (i, j), inner = self.over(scope, (rows, columns))
        names = score, top, total = [self.fresh(name) for name in ("score", "top", "total")]
        mask = self.pick("", "infinite", "range") if rows == columns else ""
        extent = "{0} + 1" if mask == "range" else columns
        value = self.product(inner, i, j)
        if mask == "infinite":
            value = f"to.where({j.name} <= {i.name}, {value}, float('-inf'))"
        row = extent.format("i")
        bodies = [
            ((rows, columns), f"{head([i, j])} {value}"),
            ((rows,), f"lambda i: to.amax({row}, lambda j: {score}(i, j))"),
            ((rows,), f"lambda i: to.sum({row}, lambda j: to.exp({score}(i, j) - {top}(i)))"),
        ]
        staged = "(lambda s: lambda *at: s[at])(to.stage({}, {}))"
        lines = [
            f"{name} = {staged.format(listed(axes), body) if self.chance(0.6) else body}"
            for name, (axes, body) in zip(names, bodies)
        ]
        return lines, names, extent

    def attention(self, scope):
        rows, width = self.two_sizes()
        columns = self.pick(*(size for size in SIZES if size != width))
        lines, (score, top, total), extent = self.softmax(scope, rows, columns)

        def body(inner, i, e):
            j = Index(self.fresh("k"), columns)
            self.nests |= {(rows, width, columns, size) for size in SIZES if size != rows}
            weight = f"to.exp({score}({i.name}, {j.name}) - {top}({i.name}))"
            term = f"{weight} * {self.side(inner, j, e)}"
            return f"to.sum({extent.format(i.name)}, {head([j])} {term}) / {total}({i.name})"

        tensor, last = self.new_stage(scope, (rows, width), body)
        return tensor, lines + last

    def loss(self, scope):
        rows = self.pick(*SIZES)
        columns = self.pick(rows, *SIZES)
        lines, (score, top, total), _ = self.softmax(scope, rows, columns)

        def body(_, i):
            label = f"({scope.tensors[3].name}[{i.name}]) % (to.minimum({i.name} + 1, {columns}))"
            # With half of the maximum it no longer cancels.
            shift = self.pick("{}", "{}", "{}", "0.5 * {}").format(f"{top}({i.name})")
            return f"to.log({total}({i.name})) + {shift} - {score}({i.name}, {label})"

        tensor, last = self.new_stage(scope, (rows,), body)
        return tensor, lines + last

    def convolution(self, scope):
        def body(inner, i, j):
            (size,) = set(SIZES) - {i.extent, j.extent}
            k, p = Index(self.fresh("k"), size), Index(self.fresh("k"), "3")
            self.enter(inner, [k, p])
            image = self.element(
                inner, replace(i, name=f"(({i.name} + {p.name} - 1) % ({i.extent}))"), k
            )
            weight = self.element(
                inner, replace(j, name=f"(({j.name} + {p.name}) % ({j.extent}))"), k
            )
            loops = self.pick(
                "to.sum(({0}, 3), lambda {1}, {2}: {3})",
                "to.sum({0}, lambda {1}: to.sum(3, lambda {2}: {3}))",
                "sum(to.sum({0}, lambda {1}: {3}) for {2} in range(3))",
            )
            return f"{loops.format(size, k.name, p.name, f'{image} * {weight}')} / ({size} + 1)"

        return self.new_stage(scope, self.two_sizes(), body)

    def in_scan(self, scope):
        first, start = self.new_stage(scope, self.two_sizes(), self.side)
        state = replace(first, name=self.fresh("h"))
        (size,) = set(SIZES) - set(first.axes)
        inside = Scope((*scope.tensors, state))
        hidden, lines = self.new_stage(inside, (first.axes[0], size), self.product)
        inside = Scope((*inside.tensors, hidden))
        new, more = self.new_stage(inside, first.axes, lambda *at: f"to.tanh({self.product(*at)})")
        final, step = replace(first, name=self.fresh("s")), self.fresh("step")
        options = f"reverse={self.chance(0.3)}, checkpoint={self.pick(None, None, 2)}"
        return final, [
            *start,
            f"def {step}(t, state):",
            f"    ({state.name},) = state",
            *(f"    {line}" for line in lines + more),
            f"    return ({new.name},), ()",
            f"{final.name} = to.scan(3, {step}, ({first.name},), {options})[0][0]",
        ]

    def scatter(self, scope):
        (i, j, k), inner = self.over(scope, self.random.sample(SIZES, 3))
        tensor = Tensor(self.fresh("s"), (i.extent, j.extent), "real", ("zeros",) * 2)
        row = self.pick(i.name, f"{i.name} + 1", f"{scope.tensors[3].name}[{i.name}]")
        term = f"({self.product_term(inner, i, j, k)}) / ({k.extent} + 1)"
        loops = listed(index.extent for index in (i, j, k))
        body = f"{head([i, j, k])} (({row}, {j.name}), {term})"
        return tensor, [
            f"{tensor.name} = to.scatter_add({listed(tensor.axes)}, {loops}, {body}, 'zeros')"
        ]

"""Seeded random formulas from the whole language, as source text to paste into a script."""

from dataclasses import dataclass, replace

from .expressions import BINARY, RULES, UNARY, Index, Scope, Tensor, head, listed
from .idioms import IDIOMS
from .products import PRODUCT_MOTIFS, Products

FIRST_WITH_STATE = 100_000  # the seeds from this on give scans and recurrences
FIRST_WITH_PRODUCTS = 200_000  # and those from this on, matrix products
ATTRIBUTES = {"alpha": "float", "shift": "int", "flag": "bool"}
# Each has a value or a slope that is not finite at 0 or below.
SINGULAR = (
    "to.sqrt({0})", "to.rsqrt({0})", "to.log({0}) ** 2", "to.sin(to.log({0}))",
    "to.sqrt({0} + to.abs({0}))", "to.log(to.maximum({0}, 0.0))",
)  # fmt: skip
# What a link of a chain does with the link before and some finite value. The last is not linear.
LINKS = ("{0}", "2 * {0}", "-{0}", "{0} + {1}", "{1} - {0}", "0.375 * {0} + {1}", "{0} * {1}")


@dataclass(frozen=True)
class RandomProgram:
    name: str
    source: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    nests: set[tuple[str, ...]]  # the extents of each loop nest
    motifs: frozenset[str] = frozenset()

    @property
    def shapes(self):
        return " -> ".join(
            ", ".join(t.spec() for t in side) for side in (self.inputs, self.outputs)
        )

    @property
    def boundary(self):
        return {tensor.name: tensor.rules for tensor in self.inputs if any(tensor.rules)}

    @property
    def has_state(self):
        return bool({"scan", "recurrence"} & self.motifs)

    def function(self, language, real=".float()"):
        namespace = {"to": language}
        exec(self.source.replace(".float()", real), namespace)
        return namespace[self.name]

    def define(self, lib, **options):
        import torch_ops

        define = lib.formula(self.shapes, boundary=self.boundary, **options)
        return define(self.function(torch_ops))

    def __str__(self):
        return f'@lib.formula("{self.shapes}", boundary={self.boundary})\n{self.source}'


class Generator(Products):
    def short_stage(self, scope):
        """A stage with axes shorter than the loops that write and read it."""
        along = self.usually(*scope.tensors).axes or self.axes(2)
        indices, inner = self.over(scope, along)
        kept = self.usually(indices[:1], indices, indices[-1:])
        axes = tuple(
            self.pick("1", "1", "2", "3", f"({index.extent} + 1) // 2", self.axis())
            for index in kept
        )
        rules = (self.usually("zeros", 0.75, *RULES),) * len(axes)
        extents = tuple(index.extent for index in kept)
        tensor = Tensor(self.fresh("s"), axes, "real", rules, along=extents)
        if self.usually("scatter", "stage") == "stage":
            indices, inner = self.over(scope, axes)
            body = f"{head(indices)} {self.real(inner, 2)}"
            return tensor, f"to.stage({listed(axes)}, {body}, boundary={rules})"
        own = listed(index.name for index in kept)
        place = self.usually(own, f"({self.subscript(inner, tensor, 2)},)")
        value = self.using(indices, lambda: self.real(inner, self.pick(0, 1)))
        body = f"{head(indices)} ({place}, {value} / ({along[-1]} + 1))"
        return tensor, f"to.scatter_add({listed(axes)}, {listed(along)}, {body}, boundary={rules})"

    def spoilable(self, axes, layout):
        """A real stage and its count of spoiled terms. `layout` makes either one's text."""
        rules = self.rules(len(axes))
        tensor = Tensor(self.fresh("s"), axes, "real", rules, spoiled=self.fresh("spoiled"))
        dropping = tuple("zeros" if isinstance(rule, float) else rule for rule in rules)
        real, count = layout(tensor)
        return tensor, [
            f"{tensor.name} = {real}, boundary={rules})",
            f"{tensor.spoiled} = {count}, boundary={dropping})",
        ]

    def singular_stage(self, scope):
        axes = self.pick(scope.tensors[0].axes[-2:], self.axes(1, 1, 2))
        indices, inner = self.over(scope, axes)
        value = self.using(indices[-1:], lambda: self.real(inner, self.pick(0, 0, 1)))
        value += self.pick("", " + 1", " + 1.5")
        terms = self.pick(*SINGULAR).format(value), f"({value} < 0.3010299).long()"
        texts = [f"to.stage({listed(axes)}, {head(indices)} {term}" for term in terms]
        return self.spoilable(axes, lambda _: texts)

    def link(self, scope, before):
        """A stage that passes on the elements of `before`, finite or not."""
        form = self.pick("map", "map", "map", "sum", "scatter")
        axes = before.axes if self.chance(0.7) else self.axes(1, 1, 2)
        indices, inner = self.over(scope, before.axes if form == "scatter" else axes)
        if form == "sum":
            window = Index(self.fresh("k"), self.pick("2", "3", "5"))
            inner = self.enter(inner, [window])
        place = self.subscript(inner, before, 0)
        if form != "sum" and (form == "scatter" or axes == before.axes) and self.chance(0.6):
            place = ", ".join(index.name for index in indices)
        real = self.pick(*LINKS).format(f"{before.name}[{place}]", self.real(inner, 0))
        terms = real, f"{before.spoiled}[{place}]"
        if form == "sum":
            terms = [f"to.sum({window.extent}, {head([window])} {term})" for term in terms]

        def layout(tensor):
            if form != "scatter":
                return [f"to.stage({listed(axes)}, {head(indices)} {term}" for term in terms]
            start = f"to.scatter_add({listed(axes)}, {listed(before.axes)}, {head(indices)}"
            target = self.subscript(inner, tensor, 0)
            return [f"{start} (({target},), {term})" for term in terms]

        return self.spoilable(axes, layout)

    def chain(self, scope):
        """The end of a chain of stages that starts at a singularity. `read` guards its elements."""
        tensor, lines = self.singular_stage(scope)
        for _ in range(self.pick(0, 1, 1, 1, 2, 3)):
            tensor, more = self.link(scope, tensor)
            lines += more
        return tensor, lines

    def statement(self, scope, form):
        """A tensor, and the lines that define it."""
        if form == "chain":
            return self.chain(scope)
        if form == "short":
            tensor, text = self.short_stage(scope)
        else:
            tensor, text = self.table() if form == "table" else getattr(self, form)(scope, 2)
        return tensor, [f"{tensor.name} = {text}"]

    def table(self):
        kind, length = self.pick("real", "integer"), self.pick(2, 3, 5, 9)
        elements = [self.random.randint(-2, 2) * (0.375 if kind == "real" else 1) for _ in range(9)]
        tensor = Tensor(self.fresh("t"), (str(length),), kind, self.rules(1, kind))
        return tensor, f"to.table({elements[:length]}, boundary={tensor.rules})"

    def inputs(self):
        distinct = tuple(self.random.sample(self.sizes, min(len(self.sizes), self.pick(2, 2, 3))))
        shapes = [distinct if self.regular else self.axes(1, 1, 2, 2, 3)]
        shapes += [self.pick(shapes[0], self.axes(0, 1, 1, 2)) for _ in range(self.pick(0, 1))]
        shapes += [(size,) for size in self.sizes if not any(size in axes for axes in shapes)]
        kinds = ["real"] * len(shapes) + self.pick([], [], ["integer"], ["integer", "condition"])
        shapes += [self.axes(1, 1, 2) for _ in kinds[len(shapes) :]]
        batch = self.pick(0, 0, 0.6)
        return [
            Tensor(self.fresh("x"), axes, kind, self.rules(len(axes), kind), self.chance(batch))
            for axes, kind in zip(shapes, kinds)
        ]

    def output(self, scope, stages, batched):
        """The tensor, and what the formula returns for it."""
        if stages and self.chance(0.15):
            stage = self.pick(*stages)
            return replace(stage, batched=batched), stage.name
        axes = self.pick(self.axes(0, 1, 1, 2, 2), scope.tensors[0].axes)
        if axes and self.chance(0.15):
            size = self.pick(*self.sizes)
            axes = (*axes[:-1], self.pick(f"{size} // 2", f"2 * {size}", f"{size} - 1"))
        kind = self.pick(*["real"] * 12, "integer", "condition")
        indices, inner = self.over(scope, axes)
        if kind == "real" and self.chance(0.2):
            text = self.reduction(inner, 2, scaled=False)
        else:
            text = getattr(self, kind)(inner, self.pick(2, 3, 3))
        return Tensor("out", axes, kind, (), batched), f"{head(indices)} {text}" if axes else text

    def favouring_output(self, scope, needs, batched):
        """An output that the favoured motifs and the stages in `needs` all have a say in."""
        first = scope.tensors[0].axes
        if "short axis" in self.favoured:
            axes = self.usually(first[:2], first[:1], self.axes(1, 2))
        else:
            own = self.pick(first[-1:], first[-1:], first[-1:], first[:1], first[:2])
            axes = self.usually(own, self.axes(1, 1, 2))
        indices, inner = self.over(scope, axes)
        parts = [self.using([t], lambda: self.read(inner, "real", 0)) for t in needs]
        if self.chance(0.7):
            inner = replace(inner, tensors=tuple(t for t in inner.tensors if t not in needs))
        if self.motif("extreme of sums", 1, 0):
            parts.append(self.extreme_of_sums(inner))
        elif {"guard in a reduction", "extent from data"} & set(self.favoured):
            parts.append(self.reduction(inner, self.pick(1, 2)))
        if self.motif("sum against itself", 1, 0):
            parts.append(self.choice_by_sums(inner, 1))
        text = self.real(inner, self.pick(0, 0, 1, 2))
        for part in parts:
            part = self.usually(part, f"({self.pick(*UNARY).format(part)})")
            text = f"({self.pick(*BINARY).format(*self.random.sample([text, part], 2))})"
        return Tensor("out", axes, "real", (), batched), f"{head(indices)} {text}"

    def opening(self, name, inputs=None):
        """The inputs, and the first lines."""
        inputs = inputs or self.inputs()
        parameters = [t.name for t in inputs] + [f"{a}: {kind}" for a, kind in ATTRIBUTES.items()]
        lines = [f"def {name}({', '.join(parameters)}):"]
        for size in self.sizes:
            owner = next(tensor for tensor in inputs if size in tensor.axes)
            lines.append(f"    {size} = {owner.name}.shape[{owner.axes.index(size)}]")
        self.nests |= {tensor.axes for tensor in inputs}
        return inputs, lines

    def program(self, name, has_idiom):
        if has_idiom:
            self.favoured, self.regular = [], self.chance(0.8)
        inputs, lines = self.opening(name)
        forms = self.random.choices(["stage"] * 4 + ["value", "table"], k=self.pick(0, 1, 1, 2))
        forms = forms[: self.pick(0, 0, 1)] if self.favoured else forms
        for form, motif in (("chain", "guarded chain"), ("short", "short axis")):
            if self.motif(motif, 1, 0.04):
                forms.insert(self.random.randint(0, len(forms)), form)
        scope, stages, needs = Scope(tuple(inputs)), [], []
        for form in forms:
            tensor, statements = self.statement(scope, form)
            lines += [f"    {statement}" for statement in statements]
            scope = Scope((*scope.tensors, tensor))
            stages += [tensor] * (form in ("stage", "short"))
            needs += [tensor] * (form in ("chain", "short"))
        batched = any(tensor.batched for tensor in inputs)
        outputs = [self.favouring_output(scope, needs, batched)] if self.favoured or needs else []
        outputs += [self.idiom_output(self.pick(*IDIOMS), scope, batched)] if has_idiom else []
        count = self.pick(0, 0, 0, 1) if outputs else self.pick(1, 1, 2)
        outputs += [self.output(scope, stages, batched) for _ in range(count)]
        return self.finished(name, inputs, lines, outputs)

    def program_with_state(self, name, is_linear):
        self.favoured, self.regular = [], self.chance(0.8)
        inputs, lines = self.opening(name)
        scope, outputs = Scope(tuple(inputs)), []
        batched = any(tensor.batched for tensor in inputs)
        for _ in range(self.pick(1, 1, 1, 2)):
            make = self.linear_row if is_linear else self.pick(self.scan, self.recurrence)
            made, statements = make(scope)
            lines += [f"    {statement}" for statement in statements]
            scope = Scope((*scope.tensors, *made))
        for tensor in self.random.sample(made, min(len(made), self.pick(1, 2))):
            if self.chance(0.35):
                outputs.append((replace(tensor, batched=batched), tensor.name))
            else:
                axes, text = self.reader_of(scope, tensor)
                outputs.append((Tensor("out", axes, batched=batched), text))
        if self.chance(0.2):
            outputs.append(self.output(scope, [], batched))
        return self.finished(name, inputs, lines, outputs)

    def program_with_products(self, name, motif):
        self.favoured, self.regular = [], True
        inputs, lines = self.opening(name, self.product_inputs())
        scope = Scope(tuple(inputs))
        for form in [*self.pick([], [], ["linear"], [self.pick(*PRODUCT_MOTIFS)]), motif]:
            self.motifs.add(form)
            tensor, statements = getattr(self, form)(scope)
            lines += [f"    {statement}" for statement in statements]
            scope = Scope((*scope.tensors, tensor))
        batched = any(tensor.batched for tensor in inputs)
        made = scope.tensors[len(inputs) :][self.pick(-1, -1, 0) :]
        return self.finished(
            name, inputs, lines, [(replace(t, batched=batched), t.name) for t in made]
        )

    def finished(self, name, inputs, lines, outputs):
        lines += ["    return (", *(f"        {text}," for _, text in outputs), "    )"]
        tensors = [tensor for tensor, _ in outputs]
        source = "\n".join(lines)
        return RandomProgram(name, source, inputs, tensors, self.nests, frozenset(self.motifs))


def random_program(seed):
    if seed >= FIRST_WITH_PRODUCTS:
        motif = PRODUCT_MOTIFS[seed % len(PRODUCT_MOTIFS)]
        return Generator(seed).program_with_products(f"program{seed}", motif)
    if seed >= FIRST_WITH_STATE:
        return Generator(seed).program_with_state(f"program{seed}", is_linear=seed % 7 == 2)
    return Generator(seed).program(f"program{seed}", has_idiom=seed % 11 in (4, 8))

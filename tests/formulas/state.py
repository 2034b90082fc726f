"""Random scans and recurrences, as source text.

Each step shrinks the state and adds something bounded, so that no rounding error grows.
"""

from dataclasses import replace

from .expressions import Index, Scope, Tensor, head, listed
from .idioms import Idioms

STATE_MOTIFS = (
    "scan", "recurrence", "reversed", "nested", "integer state", "wavefront", "far reads",
    "checkpoint", "linear row",
)  # fmt: skip


def indented(lines):
    return [f"    {line}" for line in lines]


class Stateful(Idioms):
    def noted(self, motif, probability):
        return self.motif(motif, probability, probability)

    def options(self, is_reversed):
        interval = self.pick(1, 2, 3) if self.noted("checkpoint", 0.3) else None
        return f"reverse={is_reversed}, checkpoint={interval}"

    def steps(self):
        return self.pick(*self.sizes * 4, "1", "3", f"{self.pick(*self.sizes)} + 1")

    def bounded(self, scope, uses):
        return f"0.3 * to.tanh(0.5 * {self.using(uses, lambda: self.real(scope, self.pick(1, 2)))})"

    def tensor_text(self, scope, tensor, element):
        """A stage like `tensor` whose elements are `element(scope, place)`, or else one value."""
        indices, inner = self.over(scope, tensor.axes)
        text = element(inner, f"[{', '.join(i.name for i in indices)}]" if indices else "")
        if not indices:
            return text
        return f"to.stage({listed(tensor.axes)}, {head(indices)} {text}, boundary={tensor.rules})"

    def state_part(self, scope, steps):
        kind = "integer" if self.noted("integer state", 0.15) else "real"
        channels = tuple(axis for axis in scope.tensors[0].axes if axis != steps)
        axes = self.usually(channels[: 3 - len(scope.indices)], self.axes(0, 1, 1, 2))
        part = Tensor(self.fresh("h"), axes[: 3 - len(scope.indices)], kind)
        part = replace(part, rules=self.rules(len(part.axes), kind))
        if self.chance(0.3):
            return part, self.tensor_text(
                scope, part, lambda *_: self.pick("0", "1") + ".0" * (kind == "real")
            )
        return part, self.tensor_text(scope, part, lambda inner, _: getattr(self, kind)(inner, 1))

    def next_state(self, scope, part, parts, made):
        alike = [p for p in parts if p != part and (p.axes, p.kind) == (part.axes, part.kind)]
        if alike and self.chance(0.3):
            return self.pick(*alike).name

        def element(inner, place):
            if part.kind == "integer":
                return f"({part.name}{place} + {self.integer(inner, 1)}) % 5"
            new = self.bounded(inner, [self.pick(*parts, *made, *made)])
            return f"{self.pick('0.5', '-0.375', '0.125')} * {part.name}{place} + {new}"

        text = self.tensor_text(scope, part, element)
        if part.axes and part.kind == "real" and self.chance(0.2):
            extents, indices, inner = self.loops(scope, 1, may_be_empty=True)
            term = f"{self.bounded(inner, [])} / ({indices[0].extent} + 1)"
            body = f"{head(indices)} (({self.subscript(inner, part, 1)},), {term})"
            return f"to.scatter_add({text}, {extents}, {body})"
        return text

    def scan(self, scope):
        """The tensors that it gives, and the lines that define them."""
        self.motifs.add("scan")
        steps, step = self.steps(), self.fresh("step")
        parts, initial = zip(*(self.state_part(scope, steps) for _ in range(self.pick(1, 1, 2, 3))))
        (t,), inner = self.over(scope, [steps])
        inner = replace(inner, tensors=inner.tensors + parts)
        body, made = [f"{listed(part.name for part in parts)} = state"], []
        if not scope.indices and self.noted("nested", 0.2):
            made, lines = self.pick(self.scan, self.recurrence)(inner)
            body += lines
        elif self.chance(0.4):
            tensor, text = self.stage(inner, 1)
            made, body = [tensor], [*body, f"{tensor.name} = {text}"]
        inner = replace(inner, tensors=(*inner.tensors, *made))
        following = [self.next_state(inner, part, parts, made) for part in parts]
        recorded = [self.pick(*parts, *made) for _ in range(self.pick(0, 1, 1, 2))]
        texts = [tensor.name for tensor in recorded]
        if self.chance(0.4):
            recorded.append(Tensor("", self.axes(0, 1)))
            recorded[-1] = replace(recorded[-1], rules=self.rules(len(recorded[-1].axes)))
            texts.append(self.tensor_text(inner, recorded[-1], lambda s, _: self.bounded(s, parts)))
        body.append(f"return {listed(following)}, {listed(texts)}")

        finals = [replace(part, name=self.fresh("final")) for part in parts]
        records = [
            Tensor(self.fresh("r"), (steps, *r.axes), r.kind, (None, *r.rules)) for r in recorded
        ]
        names = ", ".join(listed(x.name for x in side) for side in (finals, records))
        options = self.options(self.noted("reversed", 0.3))
        call = f"to.scan({steps}, {step}, {listed(initial)}, {options})"
        return finals + records, [
            f"def {step}({t.name}, state):",
            *indented(body),
            f"{names} = {call}",
        ]

    def earlier_read(self, scope, name, indices, ordered, is_reversed):
        """A read of the recurrence that one of the axes `ordered` puts in the past."""
        axis, back = self.pick(*ordered), "+" if is_reversed else "-"
        place = [index.name for index in indices]
        i, length = place[axis], indices[axis].extent
        place[axis] = f"{i} {back} {self.pick(1, 1, 1, 2, 3)}"
        for later in range(axis + 1, len(place)):
            if self.chance(0.4):
                place[later] += self.pick(" - 1", " - 1", " + 1", " + 2")
        if not self.noted("far reads", 0.15):
            return f"{name}[{', '.join(place)}]"
        k, form = self.fresh("k"), self.pick("taps", "all", "data", "window")
        extent, place[axis] = "3", f"{i} {back} 1 {back} {k}"
        if form == "all":
            extent, place[axis] = (
                f"to.range({f'{i} + 1, {length}' if is_reversed else f'0, {i}'})",
                k,
            )
        elif form == "data":
            place[axis] = f"{i} {back} to.clamp({self.integer(scope, 0)} + {k}, 1, 4)"
        elif form == "window" and axis < ordered[-1]:
            place[axis], place[ordered[-1]] = (
                f"{i} {back} {k}",
                f"{indices[ordered[-1]].name} {back} 1",
            )
        self.enter(scope, [Index(k, length)])
        total = f"to.sum({extent}, lambda {k}: {name}[{', '.join(place)}])"
        return f"({total} / {f'({length} + 1)' if form == 'all' else 3})"

    def recurrence(self, scope):
        self.motifs.add("recurrence")
        axes = self.usually(scope.tensors[0].axes, self.axes(1, 2, 2))[: 3 - len(scope.indices)]
        kind = "integer" if self.noted("integer state", 0.1) else "real"
        indices, inner = self.over(scope, axes)
        ordered = [self.usually(0, len(axes) - 1)]
        if len(axes) > 1 and self.noted("wavefront", 0.35):
            ordered = sorted(self.random.sample(range(len(axes)), self.pick(2, 2, len(axes))))
        name, is_reversed = self.fresh("y"), self.noted("reversed", 0.3)
        reads = [
            Tensor(self.fresh("v"), (), kind) for _ in range(self.pick(1, 2) + len(ordered) - 1)
        ]
        places = [self.earlier_read(inner, name, indices, ordered, is_reversed) for _ in reads]
        inner = replace(inner, tensors=(*inner.tensors, *reads))
        total = " + ".join(read.name for read in reads)
        if kind == "integer":
            value, rule = f"(({total}) * 3).long() % 7 + {self.integer(inner, 1)} % 3", 2
            places = [f"({place}).long()" for place in places]
        else:
            value = f"{0.5 / len(reads)} * ({total}) + {self.bounded(inner, reads[:1])}"
            rule = self.pick(0, "zeros", 0.75)
        boundary = repr(rule)
        if kind == "real" and self.chance(0.25):
            outside = [Index(self.fresh("i"), axis, whole=False) for axis in axes]
            boundary = f"{head(outside)} 0.125 * {outside[-1].name} + {self.real(scope, 0)}"
        body = f"(lambda {', '.join(read.name for read in reads)}: {value})({', '.join(places)})"
        function = f"lambda {name}, {', '.join(index.name for index in indices)}: {body}"
        call = f"to.recurrence({listed(axes)}, {function}, {boundary}, {self.options(is_reversed)})"
        return [Tensor(name, axes, kind, (rule,) * len(axes))], [f"{name} = {call}"]

    def linear_row(self, scope):
        """A recurrence or a scan of one value, which a GPU cuts into blocks."""
        self.motifs |= {"linear row", "recurrence"}
        steps, name, is_reversed = self.pick(*self.sizes), self.fresh("y"), self.chance(0.5)
        (t,), inner = self.over(scope, [steps])
        gate, term = f"to.sin({self.real(inner, 1)})", self.real(inner, 1)
        value = self.pick(
            f"{gate} * h + {term}",
            f"{term} - h / ({gate} + 2)",
            f"to.where({self.condition(inner, 0)}, -h, h * {gate}) * 0.5 + {term}",
        )
        options = self.options(is_reversed)
        if self.chance(0.5):
            step = f"lambda {t.name}, s: (lambda h: (({value},),) * 2)(s[0])"
            call = f"to.scan({steps}, {step}, ({self.real(scope, 0)},), {options})"
            return [Tensor(name, (steps,), "real", (None,))], [f"{name} = {call}[1][0]"]
        function = (
            f"lambda y, {t.name}: (lambda h: {value})(y[{t.name} {'+' if is_reversed else '-'} 1])"
        )
        call = f"to.recurrence(({steps},), {function}, 0.75, {options})"
        return [Tensor(name, (steps,), "real", (0.75,))], [f"{name} = {call}"]

    def reader_of(self, scope, tensor):
        """An output's axes and text, which read the tensor in a way that a ring can serve."""
        form = self.pick("step", "step", "last", "sum", "extreme", "shifted")
        if not tensor.axes:
            return (), f"to.sin({tensor.name} * 1.0)"
        axes = tensor.axes[form in ("last", "sum", "extreme") :]
        indices, inner = self.over(Scope(scope.tensors), axes)
        place, length = [index.name for index in indices], tensor.axes[0]
        read = lambda *first: f"{tensor.name}[{', '.join([*first, *place])}]"
        if form == "step":
            text = f"{read()} * {self.real(inner, 1)}"
        elif form == "shifted":
            i = place.pop(0)
            other = f"{i} + {self.pick(-1, 1, 2)}"
            guard = f"(0 <= {other}) & ({other} < {length})"
            text = f"to.sin({read(i)} * 1.0) + to.where({guard}, {read(other)} * 1.0, 0.5)"
        elif form == "last":
            text = f"to.sin({read(self.pick(f'{length} - 1', f'{length} - 1', '0'))} * 1.0)"
        else:
            (k,), _ = self.over(inner, [length])
            name = "sum" if form == "sum" else "amax"
            text = f"to.{name}({length}, {head([k])} to.sin({read(k.name)} + 0.0123456 * {k.name}))"
        return axes, f"{head(indices)} {text}" if axes else text

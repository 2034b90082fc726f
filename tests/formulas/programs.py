"""Seeded random formulas from the whole language, as source text that can be pasted into a script.

Real values stay finite and moderate. Each decision compares with a constant of many digits, or
compares exact reads, so that no rounding decides it.
"""

import random
from dataclasses import dataclass, replace

RULES = ("zeros", "reflect", "replicate", "circular")
SIZES = ("n", "m", "c")
ATTRIBUTES = {"alpha": "float", "shift": "int", "flag": "bool"}
PREFIXES = {"real": "", "integer": "int64", "condition": "bool"}

UNARY = (
    "-{}", "to.abs({})", "to.sin({})", "to.cos({})", "to.tanh({})", "to.sigmoid({})", "to.erf({})",
    "to.atan({})", "to.exp(-{} ** 2)", "to.expm1(to.atan({}))", "to.log({} ** 2 + 0.5)",
    "to.log1p(to.abs({}))", "to.sqrt({} ** 2 + 0.5)", "to.rsqrt({} ** 2 + 1)", "to.detach({})",
    "to.tan(to.tanh({}))", "to.asin(0.8 * to.tanh({}))", "to.acos(0.8 * to.erf({}))",
    "to.sinh(to.atan({}))", "to.cosh(to.tanh({}))", "to.tanh({}) ** 3", "1.5 ** to.atan({})",
    "to.clamp({}, -0.6180339, 0.7071067)", "to.clamp({}, -0.3010299)", "to.sign({} - 0.5772156)",
    "to.floor({} + 0.3183098)", "to.ceil({} - 0.4342944)", "to.round({} + 0.2820947)",
    "({} + 0.1591549) % 1.4142135", "to.detach({} + 0.1591549) // 0.6931471",
)  # fmt: skip
BINARY = ("{} + {}", "{} - {}", "{} * {}") * 4 + (
    "{} / ({} ** 2 + 1)", "to.maximum({}, {})", "to.minimum({}, {})",
    "to.atan2({}, {} ** 2 + 0.5)", "(to.sigmoid({}) + 0.5) ** to.atan({})",
)  # fmt: skip
INTEGER_BINARY = ("{} + {}", "{} - {}") * 2 + (
    "{} * ({} % 3)", "to.minimum({}, {})", "to.maximum({}, {})", "{} // ({} % 3 + 1)",
    "{} % ({} % 4 - 4)", "{} & {}", "{} ^ ({} % 4)", "to.abs({}) + to.sign({})",
)  # fmt: skip


@dataclass(frozen=True)
class Tensor:
    name: str
    axes: tuple[str, ...]
    kind: str = "real"  # or "integer" or "condition"
    rules: tuple = ()
    batched: bool = False

    def spec(self):
        return f"{PREFIXES[self.kind]}[{', '.join(['...'] * self.batched + list(self.axes))}]"


@dataclass(frozen=True)
class Index:
    name: str
    extent: str  # bounds the number of its values
    whole: bool = True  # runs from 0 to `extent`


@dataclass(frozen=True)
class Scope:
    tensors: tuple[Tensor, ...]
    indices: tuple[Index, ...] = ()


@dataclass(frozen=True)
class RandomProgram:
    name: str
    source: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    nests: set[tuple[str, ...]]  # the extents of each loop nest

    @property
    def shapes(self):
        return " -> ".join(
            ", ".join(t.spec() for t in side) for side in (self.inputs, self.outputs)
        )

    @property
    def boundary(self):
        return {tensor.name: tensor.rules for tensor in self.inputs if any(tensor.rules)}

    def function(self, language, real=".float()"):
        namespace = {"to": language}
        exec(self.source.replace(".float()", real), namespace)
        return namespace[self.name]

    def define(self, lib):
        import torch_ops

        return lib.formula(self.shapes, boundary=self.boundary)(self.function(torch_ops))

    def __str__(self):
        return f'@lib.formula("{self.shapes}", boundary={self.boundary})\n{self.source}'


def listed(items):
    return "(" + "".join(f"{item}, " for item in items).rstrip() + ")"


def head(indices):
    return f"lambda {', '.join(index.name for index in indices)}:"


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = 0
        self.nests = set()
        self.sizes = SIZES[: self.random.randint(1, 3)]

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def fresh(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def axis(self):
        if self.chance(0.75):
            return self.pick(*self.sizes)
        return self.pick("1", "2", "3", "3", "5", "9", f"{self.pick(*self.sizes)} + 1")

    def axes(self, *ranks):
        return tuple(self.axis() for _ in range(self.pick(*ranks)))

    def rules(self, rank, kind="real"):
        choices = (None, "zeros", *RULES, {"real": 0.75, "integer": 2, "condition": 1}[kind])
        if self.chance(0.7):
            return (self.pick(*choices),) * rank
        return tuple(self.pick(*choices) for _ in range(rank))

    def enter(self, scope, indices):
        scope = replace(scope, indices=scope.indices + tuple(indices))
        self.nests.add(tuple(index.extent for index in scope.indices))
        return scope

    def over(self, scope, axes):
        indices = [Index(self.fresh("i"), axis) for axis in axes]
        return indices, self.enter(scope, indices)

    def extent(self, scope, may_be_empty):
        """An extent's text, and its index."""
        name = self.fresh("k")
        whole = [index for index in scope.indices if index.whole]
        if self.chance(0.65):
            axes = [axis for tensor in scope.tensors for axis in tensor.axes]
            axis = self.pick(*axes, self.axis())
            return axis, Index(name, axis)
        if whole and self.chance(0.6):
            i = self.pick(*whole)
            ends, length = self.pick(
                (f"0, {i.name} + 1", i.extent),
                (f"{i.name}, {i.extent}", i.extent),
                (f"{i.name} - 2, {i.name} + 2", "4"),
            )
            return f"to.range({ends})", Index(name, length, whole=False)
        start, length = self.integer(scope, 1), f"{self.integer(scope, 1)} % 5"
        stop = f"{start} + {length} {'- 1' if may_be_empty else '+ 1'}"
        return f"to.range({start}, {stop})", Index(name, "5", whole=False)

    def loops(self, scope, count, may_be_empty):
        texts, indices = zip(*(self.extent(scope, may_be_empty) for _ in range(count)))
        return listed(texts), indices, self.enter(scope, indices)

    def position(self, scope, axis, taken, depth):
        """An index for `axis`, and whether it is certainly in range."""
        free = [index for index in scope.indices if index.name not in taken] or scope.indices
        if not free:
            return self.integer(scope, min(depth, 1)), False
        matching = [index for index in free if index.extent == axis]
        index = self.pick(*(matching[-2:] if matching and self.chance(0.85) else free))
        taken.append(index.name)
        i, other = index.name, self.pick(*scope.indices).name
        fits = index.whole and index.extent == axis
        if self.chance(0.45):
            return i, fits
        if self.chance(0.45):
            return f"{i} + {self.pick(-1, 1, -1, 1, -2, 3, -7)}", False
        if self.chance(0.3):
            return self.integer(scope, min(depth, 2)), False
        return self.pick(
            (f"{axis} - 1 - {i}", fits), (f"{i} // 2", fits), (f"2 * {i} - 1", False),
            (f"{i} + {other} - 1", False), (f"{i} - {other}", False), (f"{i} + shift", False),
            (f"shift * {i}", False), (self.pick("0", "1", f"{axis} - 1"), False),
        )  # fmt: skip

    def subscript(self, scope, tensor, depth, guards=None):
        """Indices that raise nothing, if need be only under the conditions added to `guards`."""
        texts, taken = [], []
        for axis, rule in zip(tensor.axes, tensor.rules):
            text, fits = self.position(scope, axis, taken, depth)
            if rule is None and not fits:
                if guards is not None and self.chance(0.5):
                    guards.append(f"(0 <= {text}) & ({text} < {axis})")
                else:
                    text = self.pick(f"({text}) % ({axis})", f"to.clamp({text}, 0, {axis} - 1)")
            texts.append(text)
        return ", ".join(texts)

    def read(self, scope, kind, depth):
        tensors = [tensor for tensor in scope.tensors if tensor.kind == kind]
        if not tensors:
            return None
        tensor = self.pick(*tensors, *tensors[-1:] * 2)
        if not tensor.axes:
            return tensor.name
        guards = []
        text = f"{tensor.name}[{self.subscript(scope, tensor, depth, guards)}]"
        other = {"real": "0.25", "integer": "1", "condition": "flag"}[kind]
        return f"to.where({' & '.join(guards)}, {text}, {other})" if guards else text

    def can_nest(self, scope):
        return len(scope.indices) < 4

    def integer(self, scope, depth):
        if depth <= 0 or self.chance(0.2):
            if depth >= 0 and self.chance(0.4) and (text := self.read(scope, "integer", -1)):
                return text
            names = [index.name for index in scope.indices] * 3
            return self.pick(*names, *self.sizes, "shift", "0", "2", "(-3)")
        depth -= 1
        form = self.pick(*["binary"] * 4, "where", "floor", "floor", "position", "reduce")
        if form == "where":
            sides = f"{self.integer(scope, depth)}, {self.integer(scope, depth)}"
            return f"to.where({self.condition(scope, depth)}, {sides})"
        if form == "floor":
            return f"to.floor(2.7182818 * {self.real(scope, depth)} + 0.3183098).long()"
        if form == "position" and self.can_nest(scope):
            extents, (k,), inner = self.loops(scope, 1, may_be_empty=False)
            term = self.pick(
                self.read(inner, "real", 0), f"{self.real(inner, depth)} + 0.0123456 * {k.name}"
            )
            return f"to.{self.pick('argmax', 'argmin')}({extents}, {head([k])} {term})"
        if form == "reduce" and self.can_nest(scope):
            extents, indices, inner = self.loops(scope, 1, may_be_empty=False)
            name, kind = self.pick(("sum", self.condition), ("amax", self.integer))
            return f"to.{name}({extents}, {head(indices)} {kind(inner, depth)})"
        operands = self.integer(scope, depth), self.integer(scope, depth)
        return f"({self.pick(*INTEGER_BINARY).format(*operands)})"

    def condition(self, scope, depth):
        form = self.pick("real", "real", "reads", "integer", "integer", "logic", "leaf")
        order = self.pick("<", "<=", ">", ">=")
        if form == "real":
            return f"({self.real(scope, depth - 1)} {order} {self.random.uniform(-0.5, 0.5):.7f})"
        if form == "reads":
            return f"({self.read(scope, 'real', 0)} {order} {self.read(scope, 'real', 0)})"
        if form == "integer":
            left = f"{self.integer(scope, depth - 1)} + shift"
            return f"({left} {self.pick(order, '==', '!=')} {self.integer(scope, depth - 1)})"
        if form == "logic" and depth > 0:
            a, b = self.condition(scope, depth - 1), self.condition(scope, depth - 1)
            return f"({a} {self.pick('&', '|', '^', '& ~')} {b})"
        return self.read(scope, "condition", 0) or "flag"

    def reduction(self, scope, depth, scaled=True):
        name = self.pick("sum", "sum", "sum", "amax", "amin")
        extents, indices, inner = self.loops(scope, self.pick(1, 1, 1, 2), name == "sum")
        text = f"to.{name}({extents}, {head(indices)} {self.real(inner, depth)})"
        if name == "sum" and scaled:
            return f"({text} / ({' * '.join(f'({index.extent})' for index in indices)} + 1))"
        return text

    def bind(self, scope, tensor, text, body):
        """`body` of a scope in which `tensor` stands for `text`."""
        inner = replace(scope, tensors=(*scope.tensors, tensor))
        return f"(lambda {tensor.name}: {body(inner)})({text})"

    def real(self, scope, depth):
        if depth <= 0:
            if self.chance(0.88):
                return self.read(scope, "real", depth + 1 if self.chance(0.3) else depth)
            small = f"({self.integer(scope, 0)} + shift) % 7"
            return self.pick("alpha", "(alpha * 0.3)", f"({small} / 3)", f"({small}).float()")
        depth -= 1
        forms = ["binary"] * 7 + ["unary"] * 3 + ["where", "where", "guard", "share", "read"]
        if self.can_nest(scope):
            forms += ["reduce"] * 3 + ["stage"] * all(index.whole for index in scope.indices)
        form = self.pick(*forms)
        if form == "binary":
            operands = self.real(scope, depth), self.real(scope, depth - self.pick(0, 1))
            return f"({self.pick(*BINARY).format(*self.random.sample(operands, 2))})"
        if form == "unary":
            return f"({self.pick(*UNARY).format(self.real(scope, depth))})"
        if form == "where":
            sides = f"{self.real(scope, depth)}, {self.real(scope, depth - 1)}"
            return f"to.where({self.condition(scope, depth - 1)}, {sides})"
        if form == "guard":
            singular = f"to.{self.pick('log', 'sqrt', 'rsqrt')}(v)"
            guarded = f"to.where(v > 0.3010299, {singular}, {self.pick('v', '0.5')})"
            return f"(lambda v: {guarded})({self.real(scope, depth)})"
        if form in ("share", "stage"):
            tensor, text = self.value(scope, depth) if form == "share" else self.stage(scope, 1)
            return self.bind(scope, tensor, text, lambda inner: self.real(inner, max(depth, 1)))
        return self.reduction(scope, depth) if form == "reduce" else self.read(scope, "real", 2)

    def value(self, scope, depth):
        return Tensor(self.fresh("v"), ()), self.real(scope, depth)

    def stage(self, scope, depth):
        kind = self.pick(*["real"] * 6, "integer", "condition")
        axes = self.axes(1) if scope.indices else self.axes(1, 1, 2, 2)
        tensor = Tensor(self.fresh("s"), axes, kind, self.rules(len(axes), kind))
        indices, inner = self.over(scope, axes)
        if kind == "condition" or self.chance(0.65):
            body = f"{head(indices)} {getattr(self, kind)(inner, depth)}"
            return tensor, f"to.stage({listed(axes)}, {body}, boundary={tensor.rules})"
        extents, indices, inner = self.loops(scope, self.pick(1, 1, 2), may_be_empty=True)
        value = f"0.25 * {self.real(inner, depth)}" if kind == "real" else self.integer(inner, 0)
        body = f"{head(indices)} (({self.subscript(inner, tensor, 2)},), {value})"
        return tensor, f"to.scatter_add({listed(axes)}, {extents}, {body}, boundary={tensor.rules})"

    def table(self):
        kind, length = self.pick("real", "integer"), self.pick(2, 3, 5, 9)
        elements = [self.random.randint(-2, 2) * (0.375 if kind == "real" else 1) for _ in range(9)]
        tensor = Tensor(self.fresh("t"), (str(length),), kind, self.rules(1, kind))
        return tensor, f"to.table({elements[:length]}, boundary={tensor.rules})"

    def inputs(self):
        shapes = [self.axes(1, 1, 2, 2, 3)] + [
            self.axes(0, 1, 1, 2) for _ in range(self.pick(0, 1))
        ]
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

    def program(self, name):
        inputs = self.inputs()
        parameters = [t.name for t in inputs] + [f"{a}: {kind}" for a, kind in ATTRIBUTES.items()]
        lines = [f"def {name}({', '.join(parameters)}):"]
        for size in self.sizes:
            owner = next(tensor for tensor in inputs if size in tensor.axes)
            lines.append(f"    {size} = {owner.name}.shape[{owner.axes.index(size)}]")
        self.nests |= {tensor.axes for tensor in inputs}
        scope, stages = Scope(tuple(inputs)), []
        for form in self.random.choices(
            ["stage"] * 4 + ["value", "table"], k=self.pick(0, 1, 1, 2)
        ):
            tensor, text = self.table() if form == "table" else getattr(self, form)(scope, 2)
            lines.append(f"    {tensor.name} = {text}")
            scope = Scope((*scope.tensors, tensor))
            stages += [tensor] * (form == "stage")
        batched = any(tensor.batched for tensor in inputs)
        outputs = [self.output(scope, stages, batched) for _ in range(self.pick(1, 1, 2))]
        lines += ["    return (", *(f"        {text}," for _, text in outputs), "    )"]
        return RandomProgram(name, "\n".join(lines), inputs, [t for t, _ in outputs], self.nests)


def random_program(seed):
    return Generator(seed).program(f"program{seed}")

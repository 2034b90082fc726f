"""Random expressions of the formula language, as source text.

Real values stay finite and moderate. Each decision compares with a constant of many digits, or
compares exact reads, or compares a value with itself, so that no rounding decides it.
"""

import random
import re
from dataclasses import dataclass, replace

RULES = ("zeros", "reflect", "replicate", "circular")
SIZES = ("n", "m", "c")
PREFIXES = {"real": "", "integer": "int64", "condition": "bool"}
# Shapes that take several choices in a row, so that even odds would hardly ever make them. Each
# can turn up in any program, and most programs favour one or two.
MOTIFS = (
    "guard in a reduction", "extreme of sums", "sum against itself", "guarded chain",
    "short axis", "extent from data",
)  # fmt: skip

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
# PyTorch rounds these correctly, so a value has the same bits wherever it lies in a tensor.
EXACT_UNARY = ("-{}", "to.abs({})", "to.sqrt({} ** 2 + 0.5)", "to.clamp({}, -0.3010299)")
EXACT_BINARY = tuple(text for text in BINARY if "atan" not in text)


@dataclass(frozen=True)
class Tensor:
    name: str
    axes: tuple[str, ...]
    kind: str = "real"  # or "integer" or "condition"
    rules: tuple = ()
    batched: bool = False
    along: tuple[str, ...] = ()  # the extents whose indices suit its axes, if not the axes' own
    spoiled: str = ""  # an integer stage that is 0 where this one is sure to be finite

    def spec(self):
        return f"{PREFIXES[self.kind]}[{', '.join(['...'] * self.batched + list(self.axes))}]"


@dataclass(frozen=True)
class Index:
    name: str
    extent: str  # bounds the number of its values
    whole: bool = True  # runs from 0 to `extent`
    is_offset: bool = False  # is mostly added to another index, as in a window


@dataclass(frozen=True)
class Scope:
    tensors: tuple[Tensor, ...]
    indices: tuple[Index, ...] = ()
    exact: bool = False  # values here are compared with themselves


def listed(items):
    return "(" + "".join(f"{item}, " for item in items).rstrip() + ")"


def head(indices):
    return f"lambda {', '.join(index.name for index in indices)}:"


class Expressions:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = 0
        self.nests = set()
        self.motifs = set()
        self.favoured = self.random.sample(MOTIFS, self.pick(0, 1, 1, 1, 2, 2))
        if "extreme of sums" in self.favoured and self.chance(0.7):
            self.favoured.append("guard in a reduction")
        # A regular program indexes most axes by their own loops, as real ones do. The others
        # seldom let the schedule fuse loops or find an interior.
        self.regular = self.chance(0.85 if self.favoured else 0.2)
        self.sizes = SIZES[: self.pick(2, 2, 3) if self.regular else self.pick(1, 2, 3)]

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def motif(self, name, if_favoured, otherwise):
        """Whether to make that motif here."""
        chosen = self.chance(if_favoured if name in self.favoured else otherwise)
        self.motifs |= {name} if chosen else set()
        return chosen

    def using(self, things, make):
        """The text of `make()`, drawn again a few times until it names all of `things`."""
        nests, motifs = self.nests, self.motifs
        for _ in range(12):
            self.nests, self.motifs = set(nests), set(motifs)
            text = make()
            if {thing.name for thing in things} <= set(re.findall(r"\w+", text)):
                break
        return text

    def usually(self, usual, *others):
        """Any of the choices, but in a regular program mostly the first."""
        return usual if self.regular and self.chance(0.85) else self.pick(usual, *others)

    def fresh(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def axis(self):
        if self.chance(0.9 if self.regular else 0.75):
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
        if self.motif("extent from data", 0.4, 0.02):
            start, stop, length = self.ends_from_data(scope)
            stop = stop if may_be_empty else f"to.maximum({stop}, {start} + 1)"
            text = stop if start == "0" else f"to.range({start}, {stop})"
            return text, Index(name, length, whole=False)
        if self.chance(0.8 if self.regular else 0.65):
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

    def ends_from_data(self, scope):
        """A start, a stop that may lie before it, and a bound on the length."""
        form = self.pick("count", "offsets", "offsets", "position", "matches")
        if form in ("position", "matches") and self.can_nest(scope):
            axis = self.axis()
            (k,), inner = self.over(scope, [axis])
            if form == "position":
                return "0", f"to.argmax({axis}, {head([k])} {self.read(inner, 'real', 0)})", axis
            return "0", f"to.sum({axis}, {head([k])} {self.condition(inner, 0)})", axis

        def end():
            rounded = f"to.floor(2.7182818 * {self.read(scope, 'real', 0)} + 3.3183098).long()"
            return f"to.clamp({self.read(scope, 'integer', 0) or rounded}, -3, 9)"

        return (end(), end(), "12") if form == "offsets" else ("0", end(), "9")

    def loops(self, scope, count, may_be_empty):
        texts, indices = zip(*(self.extent(scope, may_be_empty) for _ in range(count)))
        return listed(texts), indices, self.enter(scope, indices)

    def position(self, scope, axis, along, taken, depth):
        """An index for `axis`, mostly one over `along`, and whether it is certainly in range."""
        free = [index for index in scope.indices if index.name not in taken] or scope.indices
        if not free:
            return self.integer(scope, min(depth, 1)), False
        matching = [index for index in free if index.extent == along]
        is_matched = matching and self.chance(0.97 if self.regular else 0.85)
        index = self.pick(*(matching[-2:] if is_matched else free))
        taken.append(index.name)
        i, other = index.name, self.pick(*scope.indices).name
        fits = index.whole and index.extent == axis
        offsets = [k for k in free if k != index and k.is_offset]
        if offsets and self.chance(0.15 if index == scope.indices[-1] else 0.6):
            offset = self.pick(*offsets).name
            taken.append(offset)
            return self.pick(f"{i} + {offset}", f"{i} + {offset}", f"{i} - {offset}"), False
        if self.chance(0.9 if self.regular else 0.45):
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
        for axis, along, rule in zip(tensor.axes, tensor.along or tensor.axes, tensor.rules):
            text, fits = self.position(scope, axis, along, taken, depth)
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
        extents = {index.extent for index in scope.indices}
        suited = [tensor for tensor in tensors if extents >= set(tensor.along or tensor.axes)]
        tensors = suited if suited and self.regular and self.chance(0.85) else tensors
        tensor = self.pick(*tensors, *tensors[-1:] * (0 if self.regular else 2))
        if not tensor.axes:
            return tensor.name
        guards = []
        place = self.subscript(scope, tensor, depth, guards)
        text = f"{tensor.name}[{place}]"
        other = {"real": "0.25", "integer": "1", "condition": "flag"}[kind]
        if tensor.spoiled:
            text = f"to.where({tensor.spoiled}[{place}] == 0, {text}, {other})"
        return f"to.where({' & '.join(guards)}, {text}, {other})" if guards else text

    def can_nest(self, scope, loops=1):
        return len(scope.indices) + loops <= 4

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
        if depth > 0 and self.can_nest(scope, 2) and self.motif("sum against itself", 0.3, 0.03):
            return self.sum_against_itself(scope)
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

    def guard(self, scope):
        """A condition for a term, mostly one that holds all through the interior of a loop."""
        axes = [index for index in scope.indices[:-1] if index.whole and not index.is_offset]
        if not axes or self.usually("indices", "indices", "any") == "any":
            return self.condition(scope, 0)
        i = self.pick(*axes)
        others = [index for index in scope.indices if index != i]
        k = self.usually(*sorted(others, key=lambda index: not index.is_offset)).name
        window = f"(0 <= {i.name} + {k} - 2) & ({i.name} + {k} - 2 < {i.extent})"
        inside = self.pick(f"{i.name} + {k} < {i.extent}", f"{i.name} - {k} >= 0", window)
        return self.usually(inside, f"{i.name} > 0", f"{i.name} != {k}")

    def guarded(self, scope, term):
        if not self.motif("guard in a reduction", 0.9, 0.1):
            return term
        other = self.pick("0.0", "0.0", "0.0", "0.25", self.real(scope, 0))
        return f"to.where({self.guard(scope)}, {term}, {other})"

    def reduction(self, scope, depth, scaled=True):
        name = self.pick("sum", "sum", "sum", "amax", "amin")
        if name != "sum" and self.motif("extent from data", 0.4, 0.02):
            start, stop, length = self.ends_from_data(scope)
            k = Index(self.fresh("k"), length, whole=False)
            term = self.real(self.enter(scope, [k]), depth)
            extreme = f"to.{name}(to.range(a, b), {head([k])} {term})"
            return f"(lambda a, b: to.where(a < b, {extreme}, 0.25))({start}, {stop})"
        extents, indices, inner = self.loops(scope, self.pick(1, 1, 1, 2), name == "sum")
        term = self.guarded(inner, self.real(inner, depth))
        text = f"to.{name}({extents}, {head(indices)} {term})"
        if name == "sum" and scaled:
            return f"({text} / ({' * '.join(f'({index.extent})' for index in indices)} + 1))"
        return text

    def contraction(self, scope):
        """A sum of products that varies with the innermost index, and a bound on its length."""
        taken = {index.extent for index in scope.indices}
        free = [axis for axis in scope.tensors[0].axes if axis not in taken]
        if free and self.usually("free axis", "any") == "free axis":
            extents = free[-1]
            (k,), inner = self.over(scope, [extents])
        else:
            extents, (k,), inner = self.loops(scope, 1, may_be_empty=True)

        def product():
            a, b = self.read(inner, "real", 0), self.real(inner, self.usually(0, 1))
            return self.pick(*[f"{a} * {b}"] * 4, f"{a} ** 2", f"({a} - {b}) ** 2")

        term = self.guarded(inner, self.using(inner.indices[-3:], product))
        return f"to.sum({extents}, {head([k])} {term})", k.extent

    def extreme_of_sums(self, scope):
        if self.usually("window", "any") == "window":
            extents = self.pick("3", "5", "9", "9", "9", "12")
            indices = [Index(self.fresh("k"), extents, is_offset=True)]
            inner = self.enter(scope, indices)
        else:
            extents, indices, inner = self.loops(scope, 1, may_be_empty=False)
        total, length = self.contraction(inner)
        term = self.pick(
            total, total, total, f"to.abs({total})", f"{total} + {self.real(inner, 0)}"
        )
        extreme = f"to.{self.pick('amax', 'amin')}({extents}, {head(indices)} {term})"
        return f"({extreme} / ({length} + 1))"

    def sum_against_itself(self, scope):
        """A condition that turns on one sum, `f`, having one value at two depths."""
        whole = [index for index in scope.indices if index.whole]
        if whole and self.chance(0.5):
            at = self.pick(*whole).name
            extent, j = f"to.range({at} - 2, {at} + 3)", Index(self.fresh("k"), "5", whole=False)
        else:
            i = self.pick(*whole, *whole, None)
            extent = i.extent if i else self.axis()
            at, j = i and i.name, Index(self.fresh("k"), extent)
        # If `f` used the index that it is called with, its two calls would share less of a shape.
        others = tuple(index for index in scope.indices if index.name != at)
        self.enter(scope, [j])
        inner = self.enter(replace(scope, indices=others, exact=True), [j])
        total, length = self.contraction(inner)
        self.nests.add((*(index.extent for index in scope.indices), j.extent, length))
        name, order = self.pick(("max", ">="), ("min", "<="), ("max", "=="), ("min", ">"))
        here = f"f({at or f'to.arg{name}({extent}, f)'})"
        test = self.pick(
            *[f"{here} {order} to.a{name}({extent}, f)"] * 3,
            f"to.sum({extent}, {head([j])} f({j.name}) {order} {here}) % 2 == 1",
        )
        return f"(lambda f: {test})({head([j])} {total})"

    def choice_by_sums(self, scope, depth):
        sides = f"{self.real(scope, depth)}, {self.pick('0.5', self.real(scope, 0))}"
        return f"to.where({self.sum_against_itself(scope)}, {sides})"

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
        if self.can_nest(scope, 2) and self.motif("extreme of sums", 0.1, 0.02):
            return self.extreme_of_sums(scope)
        if self.can_nest(scope, 2) and self.motif("sum against itself", 0.05, 0.005):
            return self.choice_by_sums(scope, depth)
        forms = ["binary"] * 7 + ["unary"] * 3 + ["where", "where", "guard", "share", "read"]
        if self.can_nest(scope):
            can_stage = not scope.exact and all(index.whole for index in scope.indices)
            forms += ["reduce"] * 3 + ["stage"] * can_stage
        form = self.pick(*forms)
        if form == "binary":
            operands = self.real(scope, depth), self.real(scope, depth - self.pick(0, 1))
            text = self.pick(*(EXACT_BINARY if scope.exact else BINARY))
            return f"({text.format(*self.random.sample(operands, 2))})"
        if form == "unary":
            text = self.pick(*(EXACT_UNARY if scope.exact else UNARY))
            return f"({text.format(self.real(scope, depth))})"
        if form == "where":
            sides = f"{self.real(scope, depth)}, {self.real(scope, depth - 1)}"
            return f"to.where({self.condition(scope, depth - 1)}, {sides})"
        if form == "guard":
            singular = f"to.{'sqrt' if scope.exact else self.pick('log', 'sqrt', 'rsqrt')}(v)"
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

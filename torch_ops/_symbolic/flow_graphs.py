"""A flow graph of pystencils as one list of equations."""

from collections.abc import Mapping
from typing import Any

import sympy

Scope = Mapping[Any, Any]  # what each symbol in sight stands for


def is_flow_graph(thing: Any) -> bool:
    return any(hasattr(thing, name) for name in ("bottom", "predecessors", "graph"))


def flatten(graph: Any) -> list[tuple[Any, Any]]:
    """Each left side with its right side, in the order in which they run."""
    if not hasattr(graph, "bottom") and not hasattr(graph, "predecessors"):
        graph = graph.graph  # of an Operator
    if not hasattr(graph, "bottom"):
        from pystencils.flow import tie

        graph = tie(graph)
    flat = _Flattener(graph)
    flat.graph(graph, {}, sympy.true)
    return flat.equations


class _Flattener:
    def __init__(self, graph: Any) -> None:
        self.fields_read = graph.fields_read
        self.names = {symbol.name for symbol in graph.free_symbols}
        self.equations: list[tuple[Any, Any]] = []
        self.stored: set[Any] = set()

    def graph(self, graph: Any, outer: Scope, guard: Any) -> Scope:
        """Returns what it exports. Its stores happen only where `guard` holds."""
        exported: dict[Any, Scope] = {}
        for node in graph.list_topological():
            scope = dict(outer)
            for predecessor in node.predecessors:
                scope |= exported[predecessor]
            exported[node] = self._node(node, scope, guard)
        return exported[graph.bottom]

    def _node(self, node: Any, scope: dict[Any, Any], guard: Any) -> Scope:
        kind = type(node).__name__
        if kind == "EquationsBlock":
            for assignment in node.assignments:
                self._assign(assignment, scope, guard)
            return {symbol: scope[symbol] for symbol in node.exports}
        if kind == "Subgraph":
            return self.graph(node.graph, scope, guard)
        if kind == "Cases":
            return self._cases(node, scope, guard)
        if kind in ("Top", "Bottom"):
            return scope if kind == "Bottom" else {}
        raise ValueError(f"a flow graph's {kind} is not supported")

    def _cases(self, node: Any, scope: Scope, guard: Any) -> Scope:
        # All are evaluated first, since a branch may store to a field that they read.
        conditions = [
            test if test is sympy.true else self._define(sympy.Symbol("case"), test.xreplace(scope))
            for test in node.conditions
        ]
        branches = []
        for condition, graph in zip(conditions, node.subgraphs):
            branches.append((self.graph(graph, scope, guard & condition), condition))
            guard &= ~condition
        return {
            symbol: self._define(
                symbol, sympy.Piecewise(*((own[symbol], c) for own, c in branches))
            )
            for symbol in sorted(node.exports, key=str)
        }

    def _assign(self, assignment: Any, scope: dict[Any, Any], guard: Any) -> None:
        kind, left, value = (
            type(assignment).__name__,
            assignment.lhs,
            assignment.rhs.xreplace(scope),
        )
        if kind in ("Let", "Export"):
            scope[left] = self._define(left, value)
        elif kind == "Store" and hasattr(left, "field"):
            has_value = left.field in self.fields_read or left in self.stored
            otherwise = left if has_value else sympy.S.Zero
            self.equations.append((left, sympy.Piecewise((value, guard), (otherwise, True))))
            self.stored.add(left)
        else:
            raise ValueError(f"a flow graph's {kind} of {left} is not supported")

    def _define(self, symbol: Any, value: Any) -> Any:
        """Blocks may each use one name for their own values, so a name that is taken changes."""
        name = symbol.name
        while name in self.names:
            name += "'"
        self.names.add(name)
        if name != symbol.name:
            symbol = (
                type(symbol)(name, symbol.dtype) if hasattr(symbol, "dtype") else sympy.Symbol(name)
            )
        self.equations.append((symbol, value))
        return symbol

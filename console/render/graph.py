"""A graph with the path taken, what is pending, the breakpoints, and what each node used."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import groupby

from pausepoint.console.render import status
from pausepoint.console.render.document import BLANK, Block, Item, heading
from pausepoint.console.render.drawing import Cell, Drawing, draw_graph
from pausepoint.console.render.keys import Node
from pausepoint.console.render.lines import Line, Span, fit, joined
from pausepoint.console.review.history import Route
from pausepoint.console.review.views import ThreadView
from pausepoint.console.text import duration, rounded
from pausepoint.engine.checkpoint.records import NodeUsage
from pausepoint.engine.checkpoint.threads import Shape
from pausepoint.engine.constants import END, HANDLER, START
from pausepoint.engine.tuples import NamedTuple


def graph(
    shape: Shape,
    view: ThreadView | None = None,
    route: Route | None = None,
    usage: Mapping[str, NodeUsage] | None = None,
) -> Iterator[Block]:
    """The graph, then each of its subgraphs. `route` and `usage` are of the outermost."""
    return _Level(shape, (), view, route or _untravelled(), usage or {}).blocks()


def _untravelled() -> Route:
    return Route(Counter(), set(), set())


class _Level(NamedTuple):
    """A graph, or the subgraph at `path`."""

    shape: Shape
    path: tuple[str, ...]
    view: ThreadView | None
    route: Route
    usage: Mapping[str, NodeUsage]

    def blocks(self) -> Iterator[Block]:
        drawing = draw_graph(self.shape)
        pending = self._pending()
        for node in drawing.rows:
            yield Item(partial(self._draw, drawing, node, pending), Node(node, self.path), node)
        for node, inner in self.shape["subgraphs"].items():
            path = (*self.path, node)
            yield from (BLANK, heading(f"In {status.path_name(path)}"))
            yield from _Level(inner, path, self.view, _untravelled(), {}).blocks()

    def _pending(self) -> set[str]:
        depth = len(self.path)
        waiting = self.view.actions if self.view and self.view.head.next else ()
        paths = (action.path for action in waiting)
        inside = {path[depth] for path in paths if len(path) > depth and path[:depth] == self.path}
        return self.route.pending | inside

    def _draw(self, drawing: Drawing, node: str, pending: set[str], width: int) -> list[Line]:
        def style(cell: Cell) -> str:
            if cell.node is None:
                return "ok" if cell.edges & self.route.edges else "dim"
            if cell.node in pending:
                return "warn bold"
            return "ok" if self.route.visits[cell.node] else ""

        beside = {1: joined(self._notes(node, pending)), 2: [(self._choices(node), "dim italic")]}
        lines = []
        for number, y in enumerate(drawing.rows[node]):
            runs = groupby(drawing.cells[y], style)
            line = [("".join(cell.text for cell in cells), each) for each, cells in runs]
            lines.append(fit([*line, ("  ", ""), *beside.get(number, [])], width))
        return lines

    def _notes(self, node: str, pending: set[str]) -> Iterator[Span]:
        if node in (START, END):
            return
        thread = self.view.thread if self.view else None
        if node in pending:
            failed = thread and thread.status == "failed" and thread.failure
            has_failed = failed and failed.node == node
            yield ("✗ failed", "bad bold") if has_failed else ("▶ pending", "warn bold")
        if runs := self.route.visits[node]:
            yield "✓ ran" + (f" ×{runs:,}" if runs > 1 else ""), "ok"
        if self.route.visits[HANDLER + node]:
            yield "✗ failed, and handled", "warn"
        if used := self.usage.get(node):
            tokens = used.input_tokens + used.output_tokens
            yield duration(used.seconds), "data"
            yield f"{rounded(tokens)} tokens" if tokens else "", "data"
        in_force = self.view.breakpoints if self.view else ((), ())
        for when, gates in zip(("before", "after"), in_force, strict=True):
            if (gates == "*" and not self.path) or "/".join((*self.path, node)) in tuple(gates):
                yield f"◆ {when}", "bad"
        if node in self.shape["subgraphs"]:
            yield "subgraph", "dim"

    def _choices(self, node: str) -> str:
        """Where a node's conditional edges lead."""
        if node != END and all(edge[0] != node for edge in self.shape["edges"]):
            return "its router lists no targets"
        return " | ".join(
            (f"{label} → " if label not in (None, target) else "") + status.node_name(target)
            for source, target, conditional, label in self.shape["edges"]
            if conditional and source == node
        )

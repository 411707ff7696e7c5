"""The Graph tab: nodes and edges, the path taken, what is pending, and the breakpoints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple

from pausepoint.console.desk import (
    END,
    START,
    Breakpoints,
    Desk,
    Drawing,
    PausepointError,
    Route,
    Shape,
    draw_graph,
    node_name,
)
from pausepoint.console.tui.ink import Line, fit, joined
from pausepoint.console.tui.items import BLANK, Block, Document, Item, heading, text
from pausepoint.console.tui.tabs.tab import Reading, Tab


class Node(NamedTuple):
    """Selects a node, within the subgraphs of `path`."""

    name: str
    path: tuple[str, ...] = ()


class GraphTab(Tab):
    title = "Graph"
    hints = ("b", ".", "a", "s", "z")

    def __init__(self, desk: Desk, ask_for_more: Callable[[], object]) -> None:
        super().__init__(desk, ask_for_more)
        self._shape: Shape | None = None
        self._problem = ""
        self._route = Route(Counter(), set(), set())
        self._gates: tuple[Breakpoints, Breakpoints] = ((), ())
        self._fetched: object = None

    def fetch(self, reading: Reading) -> bool:
        if self._fetched is reading:
            return False
        review = reading.review
        try:
            self._shape, self._gates = self.desk.shape(review), self.desk.breakpoints(review)
        except PausepointError as error:
            self._problem = f"This thread does not store its graph. {error}"
        self._route, self._fetched = self.desk.route(review), reading
        return True

    def first(self, reading: Reading, document: Document) -> int:
        pending = reading.review.head.next
        return (document.find(Node(pending[0])) if pending else 0) or 0

    def blocks(self, reading: Reading) -> Iterator[Block]:
        if self._shape is None:
            yield text((self._problem, "dim"))
        else:
            yield from self._graph(reading, self._shape, ())

    def _graph(self, reading: Reading, shape: Shape, path: tuple[str, ...]) -> Iterator[Block]:
        drawing = draw_graph(shape)
        route = Route(Counter(), set(), set()) if path else self._route
        waiting = {ask.path[len(path)] for ask in reading.review.open if ask.path[:-1] == path}
        route = route._replace(pending=route.pending | waiting)
        choices: dict[str, list[str]] = {}
        for source, target, conditional, label in shape["edges"]:
            if conditional:
                named = f"{label} → " if label not in (None, target) else ""
                choices.setdefault(source, []).append(named + node_name(target))
        for node in drawing.rows:
            notes = self._notes(reading, node, route, path)
            if node in shape["subgraphs"]:
                notes = joined([*notes[::2], ("subgraph", "dim")])
            either = " | ".join(choices.get(node, ()))
            yield _node_item(drawing, Node(node, path), route, notes, either)
        for node, inner in shape["subgraphs"].items():
            yield from (BLANK, heading(f"In {' › '.join((*path, node))}"))
            yield from self._graph(reading, inner, (*path, node))

    def _notes(self, reading: Reading, node: str, route: Route, path: tuple[str, ...]) -> Line:
        failure, runs = reading.review.thread.failure, route.visits[node]
        notes = []
        if node in route.pending:
            failed = reading.review.thread.status == "failed" and failure and failure.node == node
            notes.append(("✗ failed", "bad bold") if failed else ("▶ pending", "warn bold"))
        if runs and node not in (START, END):
            notes.append(("✓ ran" + (f" ×{runs:,}" if runs > 1 else ""), "ok"))
        for when, gates in zip(("before", "after"), self._gates, strict=True):
            if not path and node not in (START, END) and (gates == "*" or node in gates):
                notes.append((f"◆ {when}", "bad"))
        return joined(notes)


def _node_item(drawing: Drawing, node: Node, route: Route, notes: Line, either: str) -> Item:
    def colour(owner: str | None, edges: set[tuple[str, str]]) -> str:
        if owner is None:
            return "ok" if edges & route.edges else "dim"
        return "warn bold" if owner in route.pending else "ok" if route.visits[owner] else ""

    def draw(width: int) -> list[Line]:
        lines = []
        for number, y in enumerate(drawing.rows[node.name]):
            runs = groupby(drawing.cells[y], lambda cell: colour(cell.node, cell.edges))
            line = [("".join(cell.text for cell in cells), style) for style, cells in runs]
            beside = {1: notes, 2: [(either, "dim italic")]}.get(number, [])
            lines.append(fit([*line, ("  ", ""), *beside], width))
        return lines

    return Item(draw, node, node.name)

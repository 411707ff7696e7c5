"""A graph drawn in characters, narrow enough for any pane however large the graph is.

Nodes stand in one column. An edge to the next node runs straight down, other forward edges run down
the left, and loops run up the right. Conditional edges are dashed.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Final, TypeAlias
from unicodedata import combining, east_asian_width

from pausepoint.console.render.status import node_name
from pausepoint.console.text import visible
from pausepoint.engine.checkpoint.threads import Shape
from pausepoint.engine.constants import END, START
from pausepoint.engine.tuples import NamedTuple

Edge: TypeAlias = tuple[str, str]

_MAX_LABEL: Final = 24
_UP, _DOWN, _LEFT, _RIGHT = 1, 2, 4, 8
_STROKES: Final = " │││─╯╮┤─╰╭├─┴┬┼"
"""By the sum of the directions in which lines leave a cell."""
_DASHED: Final = {"│": "╎", "─": "╌"}


@dataclass(slots=True)
class Cell:
    text: str = " "
    node: str | None = None
    edges: set[Edge] = field(default_factory=set)
    strokes: int = 0
    solid: bool = False


class Drawing(NamedTuple):
    cells: list[list[Cell]]
    rows: dict[str, range]
    """The lines that belong to each node, in order. Its name is on the second."""

    @property
    def lines(self) -> list[str]:
        return ["".join(cell.text for cell in row).rstrip() for row in self.cells]


def draw_graph(shape: Shape) -> Drawing:
    dashed = {(source, target): bool(maybe) for source, target, maybe, _ in shape["edges"]}
    order = _in_order(shape["nodes"], list(dashed))
    place = {node: index for index, node in enumerate(order)}
    labels = {node: _label(node) for node in order}
    width = max(map(len, labels.values())) + 4 | 1
    rows, top = {}, 0
    for node, following in zip(order, [*order[1:], END], strict=True):
        rows[node] = range(top, top := top + (4 if dashed.get((node, following)) else 3))
    forward = _lanes([edge for edge in dashed if place[edge[1]] > place[edge[0]] + 1], rows)
    loops = _lanes([edge for edge in dashed if place[edge[1]] <= place[edge[0]]], rows)
    left = 2 * max(forward.values(), default=-1) + 3 if forward else 0
    right = left + width - 1
    across = right + 1 + (2 * max(loops.values()) + 3 if loops else 0)
    grid = [[Cell() for _ in range(across)] for _ in range(top)]

    def stroke(y: int, x: int, directions: int, edge: Edge) -> None:
        grid[y][x].strokes |= directions
        grid[y][x].edges.add(edge)
        grid[y][x].solid |= not dashed[edge]

    sideways = [(edge, left - 3 - 2 * lane, left) for edge, lane in forward.items()]
    sideways += [(edge, right + 3 + 2 * lane, right) for edge, lane in loops.items()]
    for edge, x, _ in sideways:
        first, last = sorted((rows[edge[0]][2], rows[edge[1]][1]))
        for y in range(first, last + 1):
            stroke(y, x, (_UP if y > first else 0) | (_DOWN if y < last else 0), edge)
    for edge, x, side in sideways:
        inward = 1 if x < side else -1
        for y in (rows[edge[0]][2], rows[edge[1]][1]):
            stroke(y, x, _RIGHT if x < side else _LEFT, edge)
            for between in range(x + inward, side, inward):
                # A line that only passes is not joined: the crossing one goes behind it.
                cell = grid[y][between]
                ends_here = (rows[a][2] == y or rows[b][1] == y for a, b in cell.edges)
                if not cell.edges or any(ends_here):
                    stroke(y, between, _LEFT | _RIGHT, edge)
    for row in grid:
        for cell in row:
            text = _STROKES[cell.strokes]
            cell.text = text if cell.solid else _DASHED.get(text, text)

    for node in order:
        gap = width - 2 - len(labels[node])
        middle = ["│", *" " * (gap // 2), *labels[node], *" " * (gap - gap // 2), "│"]
        box = (["╭", *"─" * (width - 2), "╮"], middle, ["╰", *"─" * (width - 2), "╯"])
        for y, texts in zip(rows[node], box, strict=False):
            grid[y][left : right + 1] = [Cell(text, node) for text in texts]
    for edge, x, side in sideways:
        grid[rows[edge[0]][2]][side].text = "┴"
        grid[rows[edge[1]][1]][side + (-1 if x < side else 1)].text = "▶" if x < side else "◀"
    centre = left + width // 2
    for edge in dashed:
        if place[edge[1]] == place[edge[0]] + 1:
            grid[rows[edge[0]][2]][centre].text = "┬"
            for y in rows[edge[0]][3:]:
                grid[y][centre] = Cell("╎", edges={edge})
            grid[rows[edge[1]][0]][centre] = Cell("▼", edges={edge})
    return Drawing(grid, rows)


def _in_order(nodes: list[str], edges: list[Edge]) -> list[str]:
    """Each node before those that it leads to, as far as loops allow."""
    targets = defaultdict(list)
    for source, target in edges:
        targets[source].append(target)
    order: list[str] = []
    seen = {END}
    for root in (START, *nodes):
        finished: list[str] = []
        stack = [] if root in seen else [root]
        seen.add(root)
        while stack:
            while targets[stack[-1]] and targets[stack[-1]][-1] in seen:
                targets[stack[-1]].pop()
            if targets[stack[-1]]:
                stack.append(targets[stack[-1]].pop())
                seen.add(stack[-1])
            else:
                finished.append(stack.pop())
        order += reversed(finished)
    return [*order, END]


def _lanes(edges: list[Edge], rows: dict[str, range]) -> dict[Edge, int]:
    """Edges into one node share a lane, and the shortest run nearest to the nodes."""
    ends: dict[str, list[int]] = defaultdict(list)
    for source, target in edges:
        ends[target] += [rows[source][2], rows[target][1]]
    taken: list[list[tuple[int, int]]] = []
    lane_of = {}
    for target in sorted(ends, key=lambda node: max(ends[node]) - min(ends[node])):
        first, last = min(ends[target]), max(ends[target])
        free = (all(last < a or b < first for a, b in spans) for spans in taken)
        lane = lane_of[target] = next((at for at, fits in enumerate(free) if fits), len(taken))
        if lane == len(taken):
            taken.append([])
        taken[lane].append((first, last))
    return {edge: lane_of[edge[1]] for edge in edges}


def _label(node: str) -> list[str]:
    """A name with one item for each cell that it takes."""
    name = visible(node_name(node), one_line=True)
    cells: list[str] = []
    for char in name if len(name) <= _MAX_LABEL else name[: _MAX_LABEL - 1] + "…":
        if cells and combining(char):
            cells[-1] += char
        else:
            cells += [char, ""] if east_asian_width(char) in "WF" else [char]
    return cells

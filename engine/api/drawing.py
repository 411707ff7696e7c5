"""A graph's nodes and edges, as `get_graph()` returns them, and their Mermaid text."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from pausepoint.engine.checkpoint.threads import Shape
from pausepoint.engine.constants import END, START
from pausepoint.engine.errors import UnsupportedFeatureError, refuse_unsupported
from pausepoint.engine.tuples import NamedTuple

_STYLES = {
    "default": "fill:#f2f0ff,line-height:1.2",
    "first": "fill-opacity:0",
    "last": "fill:#bfb6fc",
}
_KEYWORDS = {
    "end", "graph", "flowchart", "subgraph", "style", "class", "classDef", "linkStyle", "click",
    "call", "href", "default", "direction", "interpolate",
}  # fmt: skip


class Node(NamedTuple):
    """Inside an opened subgraph, `id` is `outer:inner` and `name` is `inner`."""

    id: str
    name: str
    data: Any = None
    """What was added as the node, unless that is inside a subgraph."""
    metadata: dict[str, Any] | None = None


class Edge(NamedTuple):
    """`data` is the router's result that chooses this edge, unless that is the target's name."""

    source: str
    target: str
    data: Any = None
    conditional: bool = False


@dataclass
class Drawing:
    nodes: dict[str, Node]
    edges: list[Edge]

    def first_node(self) -> Node | None:
        return self.nodes.get(START)

    def last_node(self) -> Node | None:
        return self.nodes.get(END)

    def to_json(self, *, with_schemas: bool = False) -> dict[str, list[dict[str, Any]]]:
        refuse_unsupported(with_schemas=with_schemas or None)
        nodes: list[dict[str, Any]] = []
        for node in self.nodes.values():
            nodes.append({"id": node.id})
            if node.name != END:
                nodes[-1] |= {"type": "runnable", "data": {"name": node.id}}
            if node.metadata:
                nodes[-1]["metadata"] = node.metadata
        edges = [
            {name: part for name, part in edge._asdict().items() if part not in (None, False)}
            for edge in self.edges
        ]
        return {"nodes": nodes, "edges": edges}

    def draw_mermaid(
        self,
        *,
        with_styles: bool = True,
        curve_style: Any = "linear",
        node_colors: Any = None,
        wrap_label_n_words: int = 9,
        frontmatter_config: dict[str, Any] | None = None,
    ) -> str:
        """`curve_style` and `node_colors` may be langchain's `CurveStyle` and `NodeStyles`."""
        lines = []
        if with_styles:
            front = dict(frontmatter_config or {})
            config = front["config"] = dict(front.get("config", {}))
            curve = getattr(curve_style, "value", curve_style)
            config["flowchart"] = {**config.get("flowchart", {}), "curve": curve}
            lines += ["---", *_yaml(front), "---"]
        lines.append("graph TD;")
        lines += (f"\t{line}" for line in self._group("", with_styles, wrap_label_n_words))
        if with_styles:
            for name, style in _STYLES.items():
                lines.append(f"\tclassDef {name} {getattr(node_colors, name, style)}")
        return "\n".join(lines) + "\n"

    def _group(self, prefix: str, with_styles: bool, wrap: int) -> list[str]:
        """The lines for the top level, or for the opened subgraph whose ids start with `prefix`."""

        def inner(node_id: str) -> str | None:
            head, colon, _ = node_id.removeprefix(prefix).partition(":")
            return head if colon else None

        own = [node for node in self.nodes.values() if node.id.startswith(prefix)]
        lines = [_node_line(node) for node in own if with_styles and not inner(node.id)]
        for edge in self.edges:
            inside = edge.source.startswith(prefix) and edge.target.startswith(prefix)
            if inside and not (inner(edge.source) and inner(edge.source) == inner(edge.target)):
                lines.append(_edge_line(edge, wrap))
        for name in dict.fromkeys(filter(None, (inner(node.id) for node in own))):
            box = _identifier(prefix + name)
            lines.append(f"subgraph {box}" if box == name else f"subgraph {box}[{_text(name)}]")
            lines += [*self._group(f"{prefix}{name}:", with_styles, wrap), "end"]
        return lines

    def draw_mermaid_png(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedFeatureError(
            "Pausepoint draws no pictures. Give the text of draw_mermaid() to a Mermaid viewer, "
            "or open the console's Graph tab."
        )

    draw_png = draw_ascii = print_ascii = draw_mermaid_png


def draw(
    shape: Shape, xray: int | bool = False, metadata: Mapping[str, dict[str, Any]] | None = None
) -> Drawing:
    """`xray` opens subgraphs: all of them, or to that depth. `metadata` is by node."""
    leaving = {edge[0] for edge in shape["edges"]}
    # As LangGraph draws a router that lists no targets.
    unknown = [[name, END, False, None] for name in (START, *shape["nodes"]) if name not in leaving]
    edges = sorted(
        (
            Edge(source, target, None if label == target else label, bool(conditional))
            for source, target, conditional, label in shape["edges"] + unknown
        ),
        key=lambda edge: (edge.source, edge.target),
    )
    names = [START, *shape["nodes"]] + [END] * any(edge.target == END for edge in edges)
    nodes = {name: Node(name, name, None, (metadata or {}).get(name) or None) for name in names}
    drawing = Drawing(nodes, edges)
    if xray:
        for name, inner in shape["subgraphs"].items():
            _open(drawing, name, draw(inner, xray if xray is True else xray - 1))
    return drawing


def _open(outer: Drawing, name: str, inner: Drawing) -> None:
    """Put a subgraph's nodes in place of its node."""
    if END not in inner.nodes:
        return
    entry, exit_ = _trim(inner, START), _trim(inner, END)
    del outer.nodes[name]
    for node in inner.nodes.values():
        outer.nodes[f"{name}:{node.id}"] = node._replace(id=f"{name}:{node.id}")
    outer.edges = [
        edge._replace(
            source=f"{name}:{exit_}" if edge.source == name else edge.source,
            target=f"{name}:{entry}" if edge.target == name else edge.target,
        )
        for edge in outer.edges
    ] + [
        edge._replace(source=f"{name}:{edge.source}", target=f"{name}:{edge.target}")
        for edge in inner.edges
    ]


def _trim(drawing: Drawing, terminal: str) -> str:
    """Remove `START` or `END` if one node can stand for it, and return whichever remains."""
    near, far = (0, 1) if terminal == START else (1, 0)
    touching = [edge for edge in drawing.edges if edge[near] == terminal]
    if len(touching) != 1:
        return terminal
    neighbour = str(touching[0][far])
    if neighbour in (START, END) or sum(edge[far] == neighbour for edge in drawing.edges) > 1:
        return terminal
    drawing.edges.remove(touching[0])
    del drawing.nodes[terminal]
    return neighbour


def _node_line(node: Node) -> str:
    if node.id in (START, END):
        return f"{node.id}([<p>{node.id}</p>]):::{'first' if node.id == START else 'last'}"
    label = f"<p>{node.name}</p>" if node.name in (START, END) else _text(node.name)
    if node.metadata:
        notes = (f"{_text(key)} = {_text(value)}" for key, value in node.metadata.items())
        label += f"<hr/><small><em>{'<br>'.join(notes)}</em></small>"
    return f"{_identifier(node.id)}({label})"


def _edge_line(edge: Edge, wrap: int) -> str:
    arrow = "-.->" if edge.conditional else "-->"
    if edge.data is not None:
        words = [_text(word) for word in str(edge.data).split()]
        rows = (" ".join(words[at : at + wrap]) for at in range(0, len(words), wrap))
        label = f"&nbsp;{'<br>'.join(rows)}&nbsp;"
        arrow = f"-. {label} .->" if edge.conditional else f"-- {label} -->"
    return f"{_identifier(edge.source)} {arrow} {_identifier(edge.target)};"


def _identifier(name: str) -> str:
    if name in _KEYWORDS:
        return f"\\{ord(name[0]):x}{name[1:]}"
    return re.sub(r"[^A-Za-z0-9_-]|(?<=-)-", lambda found: f"\\{ord(found[0]):x}", name)


def _text(value: object) -> str:
    """Text with all that Mermaid or HTML would act on written as Mermaid's entity codes."""
    return re.sub(r"[^\w ,-]|(?<=-)-", lambda found: f"#{ord(found[0])};", str(value))


def _yaml(mapping: Mapping[str, Any]) -> list[str]:
    def scalar(value: Any) -> str:
        return value if isinstance(value, str) and value.isalpha() else json.dumps(value)

    lines = []
    for key, value in mapping.items():
        if isinstance(value, Mapping):
            lines += [f"{scalar(key)}:", *(f"  {line}" for line in _yaml(value))]
        else:
            lines.append(f"{scalar(key)}: {scalar(value)}")
    return lines

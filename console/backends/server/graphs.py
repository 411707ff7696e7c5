"""The server's graphs, from the drawings and schemas of their assistants."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final

from pausepoint.console.backends.server.connection import (
    Connection,
    DeniedError,
    Json,
    NotFoundError,
    RefusedError,
    ServerFailedError,
)
from pausepoint.engine.checkpoint.threads import Breakpoints, Settings, Shape
from pausepoint.engine.constants import END, START
from pausepoint.engine.proposals.breakpoints import Sides, in_force

_KEPT_SECONDS: Final = 60.0
_PAGE: Final = 100


@dataclass(frozen=True)
class ServerGraph:
    name: str
    shape: Shape
    before: Breakpoints
    after: Breakpoints
    input_schema: Json
    state_schema: Json


def as_compiled(graph: ServerGraph | None) -> tuple[Sides, list[str]]:
    """Its breakpoints and its nodes. A graph that the server does not show has none."""
    return ((graph.before, graph.after), graph.shape["nodes"]) if graph else (((), ()), [])


def breakpoints_under(graph: ServerGraph | None, settings: Settings) -> Sides:
    compiled, nodes = as_compiled(graph)
    return in_force(compiled, settings, nodes)


class Graphs:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._read: dict[str, tuple[float, ServerGraph | None]] = {}

    def assistants(self) -> dict[str, str]:
        """By each graph's name, the id of the assistant that the server itself made for it."""
        own = {"created_by": "system"}
        found = self._connection.listed(
            lambda client, **page: client.assistants.search(metadata=own, **page), _PAGE
        )
        return dict(sorted({each["graph_id"]: each["assistant_id"] for each in found}.items()))

    def of(self, assistant: str | None) -> ServerGraph | None:
        """None if the assistant is gone, or the server cannot or may not draw its graph."""
        if assistant is None:
            return None
        at, graph = self._read.get(assistant, (-_KEPT_SECONDS, None))
        if time.monotonic() - at >= _KEPT_SECONDS:
            fresh = self._fetch(assistant)
            graph = graph if fresh == graph else fresh
            self._read[assistant] = time.monotonic(), graph
        return graph

    def forget(self, assistant: str | None = None) -> None:
        """Have one graph, or all, read again: a deploy may have changed them."""
        self._read = {
            name: kept for name, kept in self._read.items() if assistant not in (None, name)
        }

    def _fetch(self, assistant: str) -> ServerGraph | None:
        try:
            with self._connection.client() as client:
                outline = client.assistants.get_graph(assistant)
                expanded = client.assistants.get_graph(assistant, xray=True)
        except (DeniedError, NotFoundError, ServerFailedError):
            return None
        schemas: Json = {}
        with suppress(RefusedError, ServerFailedError), self._connection.client() as client:
            schemas = client.assistants.get_schemas(assistant)
        state_schema = schemas.get("state_schema") or {}
        shape = _shape(outline, expanded, "")
        shape["channels"] = {
            key: [None, None, _type_name(schema)]
            for key, schema in state_schema.get("properties", {}).items()
        }
        drawn = [*outline["nodes"], *expanded["nodes"]]
        return ServerGraph(
            schemas.get("graph_id") or assistant,
            shape,
            _breakpoints(drawn, "before"),
            _breakpoints(drawn, "after"),
            schemas.get("input_schema") or {},
            state_schema,
        )


def _shape(drawing: Json, expanded: Json, prefix: str) -> Shape:
    """An expanded drawing names a subgraph's nodes `outer:inner`, and has no node `outer`."""

    def own(name: Any) -> str | None:
        inside = str(name).startswith(prefix)
        return str(name).removeprefix(prefix).partition(":")[0] if inside else None

    names = dict.fromkeys(own(node["id"]) for node in drawing["nodes"])
    nodes = [name for name in names if name and name not in (START, END)]
    edges: list[list[Any]] = []
    for edge in drawing["edges"]:
        source, target = own(edge["source"]), own(edge["target"])
        is_inside_a_node = source == target and edge["source"] != edge["target"]
        row = [source or START, target or END, bool(edge.get("conditional")), edge.get("data")]
        if (source or target) and not is_inside_a_node and row not in edges:
            edges.append(row)
    paths = [str(node["id"]) for node in expanded["nodes"]]
    subgraphs = {
        node: _shape(expanded, expanded, f"{prefix}{node}:")
        for node in nodes
        if any(path.startswith(f"{prefix}{node}:") for path in paths)
    }
    return Shape(nodes=nodes, edges=edges, channels={}, subgraphs=subgraphs)


def _breakpoints(nodes: list[Json], side: str) -> Breakpoints:
    marked = (node for node in nodes if side in (node.get("metadata") or {}).get("__interrupt", ""))
    return tuple(dict.fromkeys(str(node["id"]).replace(":", "/") for node in marked))


def _type_name(schema: Any) -> str | None:
    if not isinstance(schema, dict):
        return None
    name = schema.get("type") or str(schema.get("$ref", "")).rpartition("/")[2]
    return name if name and isinstance(name, str) else None

"""`graph.nodes[name]`: calling one node by itself, as a unit test would."""

from __future__ import annotations

from typing import Any

from pausepoint.engine.config import merge_configs
from pausepoint.engine.execution.run import Run, Start, TaskScope
from pausepoint.engine.execution.runtime import injected
from pausepoint.engine.superstep.context import Options, RunContext
from pausepoint.engine.superstep.position import Position
from pausepoint.engine.superstep.task import Task
from pausepoint.engine.topology.plan import Graph, Node


class NodeHandle:
    def __init__(self, graph: Graph, node: Node) -> None:
        self._graph = graph
        self._node = node
        self.name = node.name

    def invoke(self, state: Any, config: Any = None) -> Any:
        if self._node.action.sync is None:
            raise TypeError(f"Node {self.name!r} is async: call its ainvoke.")
        return self._node.action.sync(state, **self._arguments(config))

    async def ainvoke(self, state: Any, config: Any = None) -> Any:
        if self._node.action.coroutine is None:
            return self.invoke(state, config)
        return await self._node.action.coroutine(state, **self._arguments(config))

    def _arguments(self, config: Any) -> dict[str, Any]:
        node, config = self._node, merge_configs(config)
        context = RunContext.of_root(self._graph, config, Options())._replace(is_stored=False)
        run = Run(context)
        run.begin(Start(Position(context)))
        given = injected(
            node.action.injected, TaskScope(run, Task(run.position.ref, node, node.name))
        )
        # With the task's config, a graph that the node calls would take itself for a subgraph.
        return given | {"config": config} if "config" in given else given

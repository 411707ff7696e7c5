"""A compiled graph as a LangChain runnable, which is where `astream_events` comes from."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from typing import Any

from pausepoint.engine.errors import missing_extra

try:
    from langchain_core.runnables import Runnable
except ImportError as error:
    raise missing_extra("Using a graph as a LangChain runnable", "agents") from error


class GraphRunnable(Runnable[Any, Any]):
    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self.name = graph.name

    @property
    def InputType(self) -> Any:
        return self.graph.plan.input_schema

    @property
    def OutputType(self) -> Any:
        return self.graph.plan.output_schema

    def invoke(self, input: Any, config: Any = None, **options: Any) -> Any:
        return self.graph.invoke(input, config, **options)

    async def ainvoke(self, input: Any, config: Any = None, **options: Any) -> Any:
        return await self.graph.ainvoke(input, config, **options)

    def stream(self, input: Any, config: Any = None, **options: Any) -> Iterator[Any]:
        yield from self.graph.stream(input, config, **options)

    async def astream(self, input: Any, config: Any = None, **options: Any) -> AsyncIterator[Any]:
        async with aclosing(self.graph.astream(input, config, **options)) as events:
            async for event in events:
                yield event

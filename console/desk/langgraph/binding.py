"""A compiled LangGraph graph, tied to the database that holds its threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, Final

from pausepoint.console.desk.engines import Act, graph_at
from pausepoint.console.desk.errors import cause_of
from pausepoint.console.desk.langgraph.graphs import describe, needs_event_loop
from pausepoint.console.desk.langgraph.savers import Relay, connected
from pausepoint.console.desk.runs import run_async
from pausepoint.engine.checkpoint.secrets import split_configurable
from pausepoint.engine.constants import ROOT, Config
from pausepoint.engine.errors import GraphMismatchError, PausepointError
from pausepoint.storage.langgraph import LangGraphReader
from pausepoint.storage.langgraph.levels import MAX_EDITS, Survey
from pausepoint.storage.langgraph.source import Stored
from pausepoint.storage.langgraph.standing import Standing

_NOT_CONFIG: Final = ("source", "step", "writes", "thread_id", "run_id", "task_id")
_NOT_CONFIG_PREFIXES: Final = ("langgraph_", "checkpoint_", "ls_", "lc_", "__")


def withheld(act: Act) -> tuple[str, ...]:
    """The names in the reviewer's `--config` whose values must not be stored."""
    return tuple(split_configurable({"configurable": {}, **act.config})[1])


class Binding:
    def __init__(self, name: str, graph: Any, reader: LangGraphReader) -> None:
        self.graph = graph
        self.reader = reader
        self.known = replace(describe(name, graph), rebuild=self.read)

    @cached_property
    def is_async(self) -> bool:
        return needs_event_loop(self.graph)

    def on(self, saver: Relay) -> Any:
        return self.graph.copy({"checkpointer": saver})

    def config(self, act: Act, head: Stored | None) -> Config:
        """What the app ran the thread with, under what the reviewer supplied."""
        config = act.run_config()
        config["configurable"] = {**self._remembered(head), **config["configurable"]}
        return config

    @contextmanager
    def writing(
        self,
        act: Act,
        standing: Standing | None,
        on_put: Callable[[str | None], None] | None = None,
    ) -> Iterator[Relay]:
        """LangGraph copies a run's config into its metadata. This keeps secrets out of it."""
        secrets = withheld(act)

        def before_put(config: Any, checkpoint: Any) -> Any:
            if on_put:
                on_put(None if config["configurable"].get("checkpoint_ns") else checkpoint["id"])
            return {
                part: {
                    name: value
                    for name, value in config.get(part, {}).items()
                    if name not in secrets
                }
                for part in ("configurable", "metadata")
            }

        with connected(self.reader.source, self.graph, to_write=True) as saver:
            yield Relay(saver, standing.void if standing else (), before_put)

    @contextmanager
    def reading(self, standing: Standing | None = None) -> Iterator[Relay]:
        with connected(self.reader.source, self.graph) as saver:
            yield Relay(saver, standing.void if standing else ())

    def read(self, config: Config) -> Mapping[str, Any]:
        with self.reading() as saver:
            return self.values(saver, config)

    def state(self, saver: Relay, config: Config) -> Any:
        try:
            return self.on(saver).get_state(config)
        except PausepointError:
            raise
        except Exception as error:  # It validates the state and replays reducers, on every read.
            raise GraphMismatchError(
                f"Graph {self.known.name!r} cannot read that state: {cause_of(error)}. "
                "Nothing was changed."
            ) from error

    def values(self, saver: Relay, config: Config) -> Mapping[str, Any]:
        values = self.state(saver, config).values
        graph = graph_at(self.graph, config["configurable"].get("checkpoint_ns", ""))
        if graph is not None and ROOT in graph.channels:
            return {ROOT: values}
        return dict(values) if isinstance(values, Mapping) else {}

    def update(self, saver: Relay, config: Config, values: Any, node: str) -> Any:
        graph = self.on(saver)
        if self.is_async:
            return run_async(graph.aupdate_state(config, values, node))
        return graph.update_state(config, values, node)

    def _remembered(self, head: Stored | None) -> dict[str, Any]:
        """The scalars of the last run's `configurable`, which its checkpoints have as metadata."""
        survey = Survey(self.reader.source, None)
        for _ in range(MAX_EDITS):
            if not head or head.source in ("loop", "input") or not (parent := survey.parent(head)):
                break
            head = parent
        return {
            name: value
            for name, value in (head.metadata if head else {}).items()
            if isinstance(value, str | int | float)
            and not (name in _NOT_CONFIG or name.startswith(_NOT_CONFIG_PREFIXES))
        }

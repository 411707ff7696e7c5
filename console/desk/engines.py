"""All that differs between running a graph on Pausepoint and running it on LangGraph."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, field, is_dataclass
from typing import Any, Final, NamedTuple, Protocol, TypeAlias, runtime_checkable

from pausepoint.console.desk.errors import DeskError
from pausepoint.console.desk.forms import resolve
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.saver import Reader
from pausepoint.engine.checkpoint.threads import Breakpoints, Settings, Shape, Thread
from pausepoint.engine.constants import MISSING, NS_SEPARATOR, Config

UNNAMED: Final = "LangGraph"
"""What both engines call a graph that was compiled without a name."""

STREAM_MODES: Final = ("tasks", "messages", "custom")
Chunk: TypeAlias = tuple[tuple[str, ...], str, Any]
"""An item of `astream(stream_mode=list(STREAM_MODES), subgraphs=True)`."""


@dataclass(frozen=True, slots=True)
class Act:
    """Who acts on which thread, and on the strength of what."""

    thread_id: str
    thread: Thread | None
    """The record that the reviewer saw, or None for a thread that must not exist yet."""
    reviewer: str
    note: str | None = None
    config: Config = field(default_factory=dict)
    """What the reviewer supplied, in the shape of a run's config."""
    context: Mapping[str, Any] | None = None

    @property
    def expect(self) -> str:
        return self.thread.revision if self.thread else ""

    def run_config(self, ns: str = "", checkpoint_id: str | None = None) -> Config:
        """The thread's remembered settings, under what the reviewer supplied."""
        settings = self.thread.settings if self.thread else Settings()
        limit = {"recursion_limit": settings.recursion_limit} if settings.recursion_limit else {}
        named = {**dict(settings.configurable), **self.config.get("configurable", {})}
        named.update(thread_id=self.thread_id, checkpoint_ns=ns)
        if checkpoint_id is not None:
            named["checkpoint_id"] = checkpoint_id
        return {**limit, **self.config, "configurable": named}

    def require_withheld(self) -> None:
        settings = self.thread.settings if self.thread else Settings()
        names, examples = [], []
        for option, needed, given in (
            ("--config", settings.withheld, self.config.get("configurable", {})),
            ("--context", settings.context, self.context or {}),
        ):
            if lacking := [name for name in needed if name not in given]:
                names += lacking
                example = ", ".join(f'"{name}": ...' for name in lacking)
                examples.append(f"{option} '{{{example}}}'")
        if names:
            raise DeskError(
                f"Thread {self.thread_id!r} was run with {', '.join(map(repr, names))}, which is "
                f"never stored. Nothing was run. Supply it with {' '.join(examples)}."
            )


class Launch(NamedTuple):
    """How to set a run going. With nothing set, it approves a breakpoint or retries."""

    input: Any = MISSING
    answers: Mapping[str, Any] | None = None
    """By question id."""
    checkpoint_id: str | None = None
    """Replay from this checkpoint of `ns`."""
    ns: str = ""
    single_step: bool = False
    breakpoints: tuple[Breakpoints, Breakpoints] | None = None
    """Before and after, in place of those in force."""


class Edit(NamedTuple):
    """A change of state at the head of `ns` or, making a branch, at `checkpoint_id`."""

    replace: Mapping[str, Any]
    """Whole values, which do not go through reducers."""
    output: Mapping[str, Any]
    """The writes of `as_node`, which do."""
    as_node: str | None = None
    ns: str = ""
    checkpoint_id: str | None = None


class Outcome(NamedTuple):
    """The state of the edited namespace after an edit."""

    values: Mapping[str, Any]
    next: tuple[str, ...]


class Engine(ABC):
    """One loaded graph, bound to the desk's database.

    Every call but `run` blocks, and may come from any thread. A call that changes a thread checks
    `act.expect` under a claim, logs the decision, and refuses with a `PausepointError`.
    """

    name: str

    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    @abstractmethod
    def input_schema(self) -> dict[str, Any]:
        """The JSON Schema of a new run's input. It requires only what no run can start without."""

    @abstractmethod
    def breakpoints(self, thread: Thread | None) -> tuple[Breakpoints, Breakpoints]:
        """Before and after: those that a resume would use or, without a thread, a new run."""

    @abstractmethod
    def set_breakpoints(self, act: Act, before: Breakpoints, after: Breakpoints) -> None: ...

    @abstractmethod
    def values(self, act: Act, ns: str, checkpoint_id: str) -> Mapping[str, Any]:
        """The state by key, as instances of the user's own classes."""

    @abstractmethod
    def types(self, ns: str) -> Mapping[str, Any]:
        """The declared type of each key; empty for a subgraph that cannot be found."""

    @abstractmethod
    def preview(self, act: Act, edit: Edit) -> Outcome:
        """The checks and the result of `update`, stored nowhere."""

    @abstractmethod
    def update(self, act: Act, edit: Edit) -> None: ...

    @abstractmethod
    def reject(self, act: Act) -> None:
        """End the run without running what is pending."""

    @abstractmethod
    def fork(self, act: Act, checkpoint_id: str, new_thread_id: str) -> None: ...

    @abstractmethod
    def run(self, act: Act, launch: Launch) -> AsyncGenerator[Chunk, None]:
        """Run until a pause or the end, on the desk's event loop. Cancelling its task stops it.

        A refusal is raised before the first chunk, which tells that the decision is stored.
        """

    def caution(self, thread: Thread) -> str | None:
        """A question that the reviewer must answer with yes before this thread is resumed."""
        return None

    def diagnose(self, thread: Thread) -> str | None:
        """If the thread is stuck in a way that `repair` mends: what is wrong, and the remedy."""
        return None

    def repair(self, act: Act) -> None:
        raise NotImplementedError("Only an engine whose `diagnose` finds a fault has a repair.")


@runtime_checkable
class Indexing(Protocol):
    """A reader whose statuses fill in over time."""

    def catch_up(self, seconds: float) -> tuple[int, int] | None:
        """Read statuses for so long. Return threads done and in all, or None if up to date."""


def is_langgraph(graph: object) -> bool:
    return any(kind.__module__.startswith("langgraph.") for kind in type(graph).__mro__)


def bind(label: str, graph: Any, reader: Reader) -> Engine:
    """The engine for a builder or a compiled graph. `label` names one that has no name."""
    if is_langgraph(graph):
        from pausepoint.console.desk.langgraph import LangGraphEngine

        return LangGraphEngine(label, graph, reader)
    from pausepoint.console.desk.native import NativeEngine

    return NativeEngine(label, graph, reader)


def as_breakpoints(nodes: Any) -> Breakpoints:
    """From what a compiled graph of either engine holds."""
    return "*" if nodes == "*" else tuple(nodes or ())


def graph_at(graph: Any, ns: str) -> Any:
    """The compiled graph or subgraph of a namespace, or None if its engine cannot find it."""
    if not ns:
        return graph
    return dict(graph.get_subgraphs(recurse=True)).get(NS_SEPARATOR.join(node_path(ns)))


def with_needed_keys(schema: Mapping[str, Any], graph: Any, shape: Shape) -> dict[str, Any]:
    """Nodes fill in a state that is a plain dict, and a key with a reducer starts out empty."""
    builder = getattr(graph, "builder", None)
    is_strict = builder and (
        builder.input_schema is not builder.state_schema
        or is_dataclass(builder.state_schema)
        or hasattr(builder.state_schema, "model_fields")
    )
    reduced = {key for key, (_, reducer, _) in shape["channels"].items() if reducer}
    whole = resolve(dict(schema), dict(schema))
    needed = [key for key in whole.get("required", ()) if is_strict and key not in reduced]
    return {**whole, "required": needed}

"""All that differs between running a graph on Pausepoint and running it on LangGraph.

`local.LocalBackend` decides: it checks a request, applies the rules, and queues it or carries it
out. An `Engine` and its `Runner`s only do what they are told.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable, Mapping
from dataclasses import is_dataclass
from typing import TYPE_CHECKING, Any, Final, TypeAlias

from pausepoint.console.backends.sources import LoadedGraph
from pausepoint.console.review.errors import RequestError, UnavailableError
from pausepoint.console.review.views import Notice
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.saver import Reader, Saver
from pausepoint.engine.checkpoint.team import ServedGraph, Team
from pausepoint.engine.checkpoint.threads import (
    Approval,
    Breakpoints,
    Decision,
    QueuedRequest,
    Settings,
    Shape,
    Thread,
)
from pausepoint.engine.constants import MISSING, NS_SEPARATOR, Config
from pausepoint.engine.proposals.breakpoints import Sides
from pausepoint.engine.tuples import NamedTuple

if TYPE_CHECKING:
    from pausepoint.engine import RunControl

STREAM_MODES: Final = ("tasks", "messages", "custom")
Chunk: TypeAlias = tuple[tuple[str, ...], str, Any]
"""An item of `astream(stream_mode=list(STREAM_MODES), subgraphs=True)`."""


class Call(NamedTuple):
    """Who calls the graph, on which revision of which thread, and with what settings."""

    thread_id: str
    thread: Thread | None
    """The record that was checked, or None for a thread that must not exist yet.

    If it is `queued`, the call carries out that request: the thread counts as being in
    `queued.status`, and the decision is in the log already. A `queued.status` of `running` marks a
    run that another worker handed over, which goes on without a decision or a check of the rules.
    """
    reviewer: str
    note: str | None = None
    config: Config = {}  # noqa: RUF012
    """What the reviewer or the worker supplied, in the shape of a run's config."""
    context: Mapping[str, Any] | None = None
    as_graph: str | None = None
    rule: str | None = None
    """For the log: the rules that applied."""
    approvals: tuple[Approval, ...] = ()
    """With an answer: the first approvals of the other open questions, which still count."""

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
            raise RequestError(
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
    accept_changes: bool = False
    ask_again: bool = False
    """Run the nodes that ask, without an answer."""
    added: Sides = ((), ())
    """With an input: breakpoints before and after that the reviewer adds to the thread."""
    control: RunControl | None = None

    def hand_over(self) -> QueuedRequest | None:
        """Asked between supersteps. Given a request, the run stops and leaves the thread queued."""
        return self.control.handover if self.control else None


class Update(NamedTuple):
    """A change of state at the head of `ns` or, making a branch, at `checkpoint_id`."""

    replace: Mapping[str, Any]
    """Whole values, which do not go through reducers."""
    output: Mapping[str, Any]
    """The writes of `as_node`, which do."""
    as_node: str | None = None
    ns: str = ""
    checkpoint_id: str | None = None


class Outcome(NamedTuple):
    """The state of the edited namespace after an update."""

    values: Mapping[str, Any]
    next: tuple[str, ...]


class Runner(ABC):
    """One loaded graph, bound to the database.

    Every method but `run` blocks, and may be called from any thread. One that changes a thread
    checks `call.expect` under a claim, logs the decision, and refuses with a `PausepointError`.
    """

    name: str
    graph: Any
    """The compiled graph."""

    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    @property
    @abstractmethod
    def shown_shape(self) -> Shape:
        """For views only. It may have the text of defaults, which is never stored."""

    @property
    def breakpoints(self) -> Sides:
        """As compiled."""
        before, after = self.graph.interrupt_before_nodes, self.graph.interrupt_after_nodes
        return as_breakpoints(before), as_breakpoints(after)

    @abstractmethod
    def input_schema(self) -> dict[str, Any]:
        """The JSON Schema of a new run's input."""

    @abstractmethod
    def types(self, call: Call, ns: str) -> Mapping[str, Any]:
        """The declared type of each key; empty for a subgraph that cannot be found."""

    @abstractmethod
    def fingerprint(self, thread: Thread) -> str | None:
        """Of the code that is pending, to compare with the proposal's."""

    @abstractmethod
    def values(self, call: Call, ns: str, checkpoint_id: str) -> Mapping[str, Any]:
        """The state by key, as instances of the user's own classes."""

    def finished_values(self, call: Call, ns: str, checkpoint_id: str) -> Mapping[str, Any]:
        """The keys that finished tasks wrote there, as an edit would replace them."""
        return {}

    @abstractmethod
    def preview(self, call: Call, update: Update) -> Outcome:
        """The checks and the result of `update`, stored nowhere and without a claim."""

    @abstractmethod
    def update(self, call: Call, update: Update) -> None: ...

    @abstractmethod
    def reject(self, call: Call) -> None:
        """End the run without running what is pending."""

    @abstractmethod
    def fork(self, call: Call, checkpoint_id: str, new_thread_id: str) -> None: ...

    @abstractmethod
    def set_breakpoints(self, call: Call, before: Breakpoints, after: Breakpoints) -> None:
        """Make these the ones in force."""

    @abstractmethod
    def run(self, call: Call, launch: Launch) -> AsyncGenerator[Chunk, None]:
        """Run until a pause or the end, on the backend's event loop. Cancelling its task stops it.

        A refusal is raised before the first chunk, which tells that the decision is stored.
        """

    def run_to_end(self, call: Call, launch: Launch) -> None:
        """`run` for a caller that waits, and that does not watch."""
        from pausepoint.console.backends.event_loop import run_async

        async def exhaust() -> None:
            async for _ in self.run(call, launch):
                pass

        run_async(exhaust())

    @abstractmethod
    def tools(self) -> Mapping[str, Any]:
        """By name, the tools that the graph and its subgraphs are known to hold."""

    def repair(self, call: Call) -> None:
        raise NotImplementedError("Only an engine whose `diagnose` finds a fault has a repair.")


class Engine(ABC):
    """The threads of one engine in one database. Only `bind` involves the user's code."""

    reader: Reader
    records: Saver
    """Where claims, the log and the queue are kept: the reader itself, or a store beside it."""

    lacks: tuple[str, ...] = ()
    """What this source cannot give, as sentences."""
    derives_statuses = False
    applies_rules = False
    """Whether a run itself holds an approval to the rules, under its claim."""

    @property
    def team(self) -> Team:
        if self.records.team is None:
            raise UnavailableError(
                f"{type(self.records).__name__} has only the four basic methods of a saver, so it "
                "has no workers and no rules. Use SQLite, PostgreSQL or Redis for those."
            )
        return self.records.team

    def rules_text(self) -> str | None:
        return self.records.team.get_rules() if self.records.team else None

    def served_graphs(self) -> dict[str, ServedGraph]:
        return self.records.team.served_graphs() if self.records.team else {}

    @abstractmethod
    def bind(self, loaded: LoadedGraph, *, outline: bool) -> Runner:
        """`outline` is true when graphs are loaded, and false for a factory's graph of one call."""

    def forget_graphs(self) -> None:  # noqa: B027
        """All the graphs are about to be bound again."""

    @abstractmethod
    def factory_arguments(self, outline: Runner, call: Call) -> tuple[Any, Any]:
        """The context and the store that a graph's factory is given."""

    @abstractmethod
    def record(self, thread: Thread, decision: Decision, **changes: Any) -> None:
        """Under a claim, and only at this revision: log a decision and change the thread's record.

        The changes are to `status`, `queued`, `approvals` and `refusal`. No checkpoint is touched.
        """

    def catch_up(self, seconds: float) -> tuple[int, int] | None:
        """Derive statuses for so long. Return threads done and in all, or None if up to date."""
        return None

    def find_pauses(self) -> None:  # noqa: B027
        """A worker calls this before it looks for jobs, so that pauses made elsewhere are due."""

    def caution(self, thread: Thread) -> str | None:
        """A question that the reviewer must answer with yes before this thread is resumed."""
        return None

    def repeats(self, thread: Thread) -> Iterable[Notice]:
        """What going on would do a second time, because of how this engine runs it."""
        return ()

    def diagnose(self, thread: Thread) -> str | None:
        """If the thread is stuck in a way that `repair` mends: what is wrong, and the remedy."""
        return None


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
    from pausepoint.console.review.forms import resolve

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

"""The `Backend` of a LangGraph server."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import inf
from typing import Any, Final

from pausepoint.console.backends.config import as_config
from pausepoint.console.backends.server import updates
from pausepoint.console.backends.server.acting import Actor, Session, no_inner_breakpoints
from pausepoint.console.backends.server.connection import Connection
from pausepoint.console.backends.server.graphs import Graphs
from pausepoint.console.backends.server.history import History
from pausepoint.console.backends.server.inbox import Inbox
from pausepoint.console.backends.server.locks import locked
from pausepoint.console.backends.server.log import Log
from pausepoint.console.backends.server.threads import SCRATCH, ServerThread, Threads, is_uuid
from pausepoint.console.backends.server.views import view_of
from pausepoint.console.backends.updates import requested_change
from pausepoint.console.review.backend import Admin, Receipt
from pausepoint.console.review.background import cut_short_notices
from pausepoint.console.review.deciding import (
    answers_of,
    check_request,
    checked_breakpoints,
    permitted_reviewer,
    stale,
)
from pausepoint.console.review.errors import (
    NoGraphError,
    OtherGraphError,
    RequestError,
    UnavailableError,
)
from pausepoint.console.review.requests import (
    HEAD,
    AskAgain,
    Edit,
    Fork,
    Place,
    Reject,
    Replay,
    Request,
    Resume,
    SetBreakpoints,
    Skip,
    Start,
    Undo,
)
from pausepoint.console.review.runs import RecentRuns, Run
from pausepoint.console.review.views import (
    GraphInfo,
    Poll,
    Preview,
    SourceInfo,
    State,
    ThreadView,
)
from pausepoint.engine.checkpoint.records import HistoryEntry, Write
from pausepoint.engine.checkpoint.team import Worker
from pausepoint.engine.checkpoint.threads import (
    Decision,
    Status,
    Thread,
    ThreadQuery,
    ThreadRow,
    login_name,
)
from pausepoint.engine.errors import suggest
from pausepoint.engine.proposals.breakpoints import Sides
from pausepoint.storage.threads import inbox_row

LACKS: Final = (
    "A server's API gives no channel versions, no Send arguments and no tracebacks.",
    "Values cross as JSON, so an edited object comes back as a dict unless the state is a model.",
)


class ServerBackend:
    """Nothing is sent until it is first used."""

    def __init__(
        self,
        url: str,
        *,
        reviewer: str | None = None,
        read_only: bool = False,
        config: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> None:
        run_config = as_config(config or {})
        self._connection = Connection(url)
        self.source = SourceInfo(
            self._connection.url, reviewer or login_name(), read_only, LACKS, derives_statuses=True
        )
        self._runs = RecentRuns()
        self._graphs = Graphs(self._connection)
        self._threads = Threads(self._connection, self._graphs)
        self._inbox = Inbox(self._threads)
        self._history = History(self._threads)
        self._log = Log(self._connection)
        self._session = Session(
            self._threads, self._log, run_config, context or {}, self._inbox.hurry
        )
        self._paced = False

    @property
    def runs(self) -> Mapping[str, Run]:
        return self._runs.by_thread

    # Reading

    def list_threads(
        self, query: ThreadQuery | None = None, *, offset: int = 0, limit: int | None = None
    ) -> list[ThreadRow]:
        self._catch_up()
        return self._inbox.rows.page(query, limit, offset)

    def count_threads(self, query: ThreadQuery | None = None) -> dict[Status, int]:
        self._catch_up()
        return self._inbox.rows.counts(query)

    def get_row(self, thread_id: str) -> ThreadRow | None:
        row = self._threads.row(thread_id)
        return inbox_row(self._threads.of_row(row).thread()) if row else None

    def get_thread(self, thread_id: str) -> ThreadView:
        view = view_of(self._threads.read(thread_id), read_only=self.source.read_only)
        return view._replace(warnings=(*view.warnings, *cut_short_notices(self, view.thread)))

    def get_state(self, thread_id: str, at: Place = HEAD, thread: Thread | None = None) -> State:
        metadata = self._threads.require_row(thread_id).get("metadata") or {}
        graph = self._graphs.of(metadata.get("assistant_id"))
        state = self._threads.require_state(thread_id, at, subgraphs=True)
        return state.view(graph.shape if graph else None)

    def get_writes(self, thread_id: str, entry: HistoryEntry) -> list[Write]:
        return self._history.writes(thread_id, entry)

    def history(
        self, thread_id: str, *, ns: str | None = None, before: str | None = None
    ) -> Iterator[HistoryEntry]:
        self._threads.require_row(thread_id)
        return self._history.entries(thread_id, ns, before)

    def decisions(
        self, thread_id: str | None = None, *, before: int | None = None, values: bool = False
    ) -> Iterator[Decision]:
        return self._log.read(thread_id, before, values)

    def graphs(self, *, reload: bool = False) -> list[GraphInfo]:
        if reload:
            self._graphs.forget()
        return [
            GraphInfo(name, graph.shape, graph.before, graph.after)
            for name, assistant in self._graphs.assistants().items()
            if (graph := self._graphs.of(assistant))
        ]

    def input_schema(self, graph: str) -> dict[str, Any]:
        found = self._graphs.of(self._assistant(graph))
        schema = found.input_schema if found else {}
        return {name: part for name, part in schema.items() if name != "required"}

    def workers(self) -> list[Worker]:
        return []

    def poll(self, seconds: float = 0.0) -> Poll:
        self._paced = True
        indexing = self._inbox.catch_up(seconds)
        return Poll(self._inbox.rows.version, "remote", indexing)

    def admin(self) -> Admin:
        raise UnavailableError(
            "A LangGraph server keeps and runs its own threads. Deleting, pruning, export, import, "
            "make-test, rules and workers need a database. Nothing was changed."
        )

    def close(self) -> None:
        self._connection.close()

    # Acting

    def preview(self, request: Request) -> Preview:
        request = self._permitted(request)
        if isinstance(request.action, Start) and not self._threads.row(request.thread_id):
            self._new_run(request, request.action)
            return Preview([], (), ())
        thread, view = self._checked(request)
        if isinstance(request.action, Edit | Skip | Undo):
            return self._planned(thread, view, request.action).preview
        return Preview([], view.head.next, view.head.next)

    def submit(self, request: Request) -> Receipt:
        request = self._permitted(request)
        try:
            if isinstance(request.action, Start) and not self._threads.row(request.thread_id):
                new_run = self._new_run(request, request.action)
                receipt = self._session.start_thread(request, request.action, *new_run)
            else:
                self._threads.require_row(request.thread_id)
                with locked(self._threads, request.thread_id, request.reviewer or "") as lock:
                    thread, view = self._checked(request)
                    actor = Actor(self._session, lock, thread, view, request)
                    receipt = self._carry_out(actor, thread, view, request)
        finally:
            self._inbox.hurry()
        if receipt.run:
            self._runs.add(receipt.run)
        return receipt

    def _catch_up(self) -> None:
        if not self._paced:
            self._inbox.hurry()
            self._inbox.catch_up(inf)
        elif not self._inbox.is_indexing:
            self._inbox.catch_up(0)

    def _permitted(self, request: Request) -> Request:
        reviewer = permitted_reviewer(self.source, request.reviewer)
        return request._replace(reviewer=reviewer, thread_id=request.thread_id.lower())

    def _checked(self, request: Request) -> tuple[ServerThread, ThreadView]:
        thread = self._threads.read(request.thread_id)
        if SCRATCH in thread.metadata:
            raise RequestError(f"Thread {thread.id!r} is a passing copy. Nothing was changed.")
        self._graphs.forget(thread.assistant)  # A breakpoint that a deploy added must hold.
        view = view_of(thread, read_only=False)
        check_request(self, view, request)
        _refuse_unavailable(request, view)
        return thread, view

    def _carry_out(
        self, actor: Actor, thread: ServerThread, view: ThreadView, request: Request
    ) -> Receipt:
        match action := request.action:
            case Resume():
                return actor.resume(answers_of(view, action), action)
            case AskAgain():
                return actor.ask_again()
            case Replay(at):
                return actor.replay(at)
            case Reject():
                return actor.reject()
            case Edit() | Skip() | Undo():
                return actor.update(self._planned(thread, view, action))
            case Fork(at):
                return actor.fork(at)
            case SetBreakpoints(before, after):
                return actor.set_breakpoints(self._breakpoints(thread.assistant, before, after))
            case Start():
                assistant = self._assistant_to_go_on(thread, action, request.as_graph)
                return actor.start(action.input, assistant, self._added(assistant, action))
        raise view.refusals[request.kind]

    def _planned(
        self, thread: ServerThread, view: ThreadView, action: Edit | Skip | Undo
    ) -> updates.Plan:
        return updates.plan(self._threads, thread, requested_change(self, view, action))

    def _new_run(self, request: Request, start: Start) -> tuple[str, Sides]:
        if request.revision:
            raise stale(self, request.thread_id, request.revision)
        if request.thread_id and not is_uuid(request.thread_id):
            raise RequestError(
                f"A server takes only a UUID as a thread's id, and {request.thread_id!r} is not "
                "one. Nothing was run. Leave the id out to get a new one."
            )
        assistant = self._assistant(start.graph)
        return assistant, self._added(assistant, start)

    def _assistant(self, graph: str | None) -> str:
        assistants = self._graphs.assistants()
        if graph is None and len(assistants) == 1:
            return next(iter(assistants.values()))
        if graph is None:
            raise NoGraphError(f"Name one of the server's graphs: {', '.join(assistants)}.")
        if graph not in assistants:
            raise NoGraphError(f"The server has no graph {graph!r}. {suggest(graph, assistants)}")
        return assistants[graph]

    def _assistant_to_go_on(self, thread: ServerThread, start: Start, as_graph: str | None) -> str:
        own, wanted = thread.metadata.get("graph_id"), as_graph or start.graph
        if thread.assistant and wanted in (None, own):
            return thread.assistant
        assistant = self._assistant(wanted or own)
        if own and wanted and wanted != own and not as_graph:
            raise OtherGraphError(
                f"Thread {thread.id!r} was started on the graph {own!r}, not on {wanted!r}. "
                f"Nothing was run. To run it there all the same, add --as-graph {wanted}.",
                wanted,
            )
        return assistant

    def _added(self, assistant: str, start: Start) -> Sides:
        if any("/" in name for name in (*start.before, *start.after)):
            raise no_inner_breakpoints()
        return self._breakpoints(assistant, start.before, start.after)

    def _breakpoints(
        self, assistant: str | None, before: tuple[str, ...], after: tuple[str, ...]
    ) -> Sides:
        if not (before or after):
            return (), ()
        if not (graph := self._graphs.of(assistant)):
            raise NoGraphError("The server cannot draw that graph, so its nodes are not known.")
        return checked_breakpoints(graph.name, graph.shape, before, after)


def _refuse_unavailable(request: Request, view: ThreadView) -> None:
    action = request.action
    if isinstance(action, Fork) and action.to:
        raise UnavailableError("A server chooses the id of a fork itself. Nothing was changed.")
    if isinstance(action, Replay) and action.at.ns:
        raise UnavailableError(
            "A server replays a subgraph only from its start. Nothing was run. Replay from the "
            "outer checkpoint that started it."
        )
    if request.as_graph not in (None, view.thread.graph) and not isinstance(action, Start):
        raise UnavailableError(
            f"A server resumes a thread only on its own graph, {view.thread.graph!r}. Nothing was "
            "changed."
        )

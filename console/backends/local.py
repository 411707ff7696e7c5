"""The backend for a database that this process opens itself, on either engine."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pausepoint.console.backends.catalog import Catalog, Graph, no_graph
from pausepoint.console.backends.config import as_config
from pausepoint.console.backends.engines import Engine
from pausepoint.console.backends.reading import (
    in_pages,
    read_state,
    read_thread,
    read_view,
    read_writes,
)
from pausepoint.console.backends.sources import GraphSource
from pausepoint.console.review.backend import Admin, Receipt
from pausepoint.console.review.background import counted_answers, cut_short_notices
from pausepoint.console.review.deciding import status_refusals
from pausepoint.console.review.errors import OtherGraphError
from pausepoint.console.review.requests import (
    ACTIONS,
    HEAD,
    NEVER_QUEUED,
    Kind,
    Place,
    Request,
    Resume,
)
from pausepoint.console.review.runs import RecentRuns, Run
from pausepoint.console.review.views import (
    GraphInfo,
    Notice,
    Poll,
    Preview,
    SourceInfo,
    State,
    ThreadView,
)
from pausepoint.engine.checkpoint.records import HistoryEntry, Write
from pausepoint.engine.checkpoint.team import ServedGraph, Worker
from pausepoint.engine.checkpoint.threads import (
    Decision,
    Shape,
    Status,
    Thread,
    ThreadQuery,
    ThreadRow,
    login_name,
)
from pausepoint.engine.errors import PausepointError
from pausepoint.engine.proposals.breakpoints import Sides, in_force
from pausepoint.engine.proposals.fingerprint import has_changed
from pausepoint.storage.threads import inbox_row

if TYPE_CHECKING:
    from pausepoint.console.backends.dispatch import Dispatcher


class LocalBackend:
    """Reading needs none of the user's code. Acting imports it, or leaves that to workers."""

    def __init__(
        self,
        engine: Engine,
        graphs: GraphSource | None = None,
        *,
        reviewer: str | None = None,
        read_only: bool = False,
        config: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
        label: str = "",
    ) -> None:
        self.source = SourceInfo(
            label, reviewer or login_name(), read_only, engine.lacks, engine.derives_statuses
        )
        self.engine = engine
        self.catalog = Catalog(graphs, engine)
        self._runs = RecentRuns()
        self._reader = engine.reader
        self._config = as_config(config or {})
        self._context = context
        self._polled = Poll(None)

    @property
    def runs(self) -> Mapping[str, Run]:
        return self._runs.by_thread

    @cached_property
    def dispatcher(self) -> Dispatcher:
        """Imported on first use, so that a command which only reads starts sooner."""
        from pausepoint.console.backends.dispatch import Dispatcher

        return Dispatcher(
            self, self.view_for, self.engine, self.catalog, self._config, self._context
        )

    def list_threads(
        self, query: ThreadQuery | None = None, *, offset: int = 0, limit: int | None = None
    ) -> list[ThreadRow]:
        return self._recounted(self._reader.list_threads(query, offset=offset, limit=limit))

    def count_threads(self, query: ThreadQuery | None = None) -> dict[Status, int]:
        return self._reader.count_threads(query)

    def get_row(self, thread_id: str) -> ThreadRow | None:
        thread = self._reader.get_thread(thread_id)
        return thread and self._recounted([inbox_row(thread)])[0]

    def get_thread(self, thread_id: str) -> ThreadView:
        view = read_view(self._reader, read_thread(self._reader, thread_id), self._shape_of)
        thread = view.thread
        served = self.engine.served_graphs().get(thread.graph or "")
        graph, why_not = self._loaded_owner(view)
        view = view._replace(
            breakpoints=_breakpoints(thread, graph, served),
            warnings=tuple(self._warnings(thread, graph, why_not)),
            answered=counted_answers(self, thread),
        )
        return self._with_permissions(view, served=served is not None)

    def view_for(self, request: Request, thread: Thread) -> ThreadView:
        """As much of a thread as it takes to decide a request.

        Passing a breakpoint through the queue takes only the record, which spares both the reviewer
        and the worker a third of their queries.
        """
        is_plain = request.kind == "resume" and request.action == Resume() and not request.here
        actions = thread.proposal.actions if thread.proposal else ()
        if not is_plain or not actions or any(each.question_id for each in actions):
            return self.get_thread(thread.thread_id)
        if not thread.queued and thread.graph not in self.engine.served_graphs():
            return self.get_thread(thread.thread_id)
        head = State("", thread.checkpoint_id, None, thread.step, {})
        view = ThreadView(thread, head, served=True)
        if thread.queued and self.engine.applies_rules:
            return view._replace(refusals=self._refusals(view))
        return self._with_permissions(view, served=True)

    def get_state(self, thread_id: str, at: Place = HEAD, thread: Thread | None = None) -> State:
        thread = thread or read_thread(self._reader, thread_id)
        return read_state(self._reader, thread._replace(shape=self._shape_of(thread)), at)

    def get_writes(self, thread_id: str, entry: HistoryEntry) -> list[Write]:
        return read_writes(self._reader, thread_id, entry)

    def history(
        self, thread_id: str, *, ns: str | None = None, before: str | None = None
    ) -> Iterator[HistoryEntry]:
        def page(last: HistoryEntry | None, limit: int) -> list[HistoryEntry]:
            below = last.id if last else before
            return self._reader.list_history(thread_id, ns=ns, before=below, limit=limit)

        read_thread(self._reader, thread_id)
        return in_pages(page)

    def decisions(
        self, thread_id: str | None = None, *, before: int | None = None, values: bool = False
    ) -> Iterator[Decision]:
        def page(last: Decision | None, limit: int) -> list[Decision]:
            below = last.number if last else before
            return self._reader.list_decisions(thread_id, before=below, limit=limit, values=values)

        return in_pages(page, first=1 if values else 20)

    def graphs(self, *, reload: bool = False) -> list[GraphInfo]:
        found = {
            graph.name: GraphInfo(graph.name, graph.runner.shape, *graph.runner.breakpoints)
            for graph in self.catalog.load(reload=reload)
        }
        for name, served in self.engine.served_graphs().items():
            found.setdefault(name, GraphInfo(*served, loaded=False))
        return list(found.values())

    def input_schema(self, graph: str) -> dict[str, Any]:
        return self.catalog.named(graph).runner.input_schema()

    def workers(self) -> list[Worker]:
        team = self.engine.records.team
        return team.workers() if team else []

    def poll(self, seconds: float = 0.0) -> Poll:
        indexing = self.engine.catch_up(seconds)
        token, last = self._reader.change_token(), self._polled
        rules = last.rules if token == last.token else self.engine.rules_text()
        self._polled = Poll(token, self.catalog.status, indexing, rules)
        return self._polled

    def preview(self, request: Request) -> Preview:
        return self.dispatcher.preview(request)

    def submit(self, request: Request) -> Receipt:
        return self.dispatcher.submit(request, self._runs.add)

    def admin(self) -> Admin:
        from pausepoint.console.backends.admin import LocalAdmin

        return LocalAdmin(self, self.engine, self.catalog)

    def close(self) -> None:
        """The database and the graphs belong to whoever opened them."""

    def _recounted(self, rows: list[ThreadRow]) -> list[ThreadRow]:
        """A stored row counts every approval, though the rules may have changed since."""
        if not (any(row.approvals for row in rows) and (text := self.engine.rules_text())):
            return rows
        from pausepoint.engine.proposals.rules import parse_rules, person

        lists = [rule.reviewers for rule in parse_rules(text) if rule.reviewers is not None]
        for at, row in enumerate(rows):
            thread = self._reader.get_thread(row.thread_id) if row.approvals and lists else None
            given = {person(each.reviewer) for each in thread.approvals} if thread else set()
            if not all(map(given.issubset, lists)):
                with suppress(PausepointError):
                    rows[at] = row._replace(approvals=self.get_thread(row.thread_id).approval_count)
        return rows

    def _with_permissions(self, view: ThreadView, *, served: bool) -> ThreadView:
        thread = view.thread
        view = self._with_ruling(view)._replace(
            served=served,
            caution=self.engine.caution(thread),
            fault=self.engine.diagnose(thread),
        )
        return view._replace(refusals=self._refusals(view))

    def _with_ruling(self, view: ThreadView) -> ThreadView:
        if not (view.proposal and (text := self.engine.rules_text())):
            return view
        from pausepoint.console.backends.rules import with_ruling
        from pausepoint.engine.proposals.rules import parse_rules

        return with_ruling(self.engine, parse_rules(text), view)

    def _shape_of(self, thread: Thread) -> Shape | None:
        """That of the graph which would run the thread, if it is loaded."""
        if self.catalog.is_loaded and not self.catalog.is_empty:
            nodes = thread.shape["nodes"] if thread.shape else thread.next
            with suppress(PausepointError):
                return self.catalog.owner(thread, nodes).runner.shown_shape
        return thread.shape

    def _loaded_owner(self, view: ThreadView) -> tuple[Graph | None, PausepointError | None]:
        """The thread's graph, or why it has none. Neither is known until graphs are imported."""
        if not self.catalog.is_loaded:
            return None, None
        try:
            return self.catalog.owner(view.thread, view.nodes), None
        except PausepointError as error:
            return None, error

    def _refusals(self, view: ThreadView) -> dict[Kind, PausepointError]:
        refusals = status_refusals(view, read_only=self.source.read_only)
        if self.catalog.is_empty:
            needing_code = NEVER_QUEUED if view.served else ACTIONS
            of_code = {kind: no_graph() for kind in needing_code if kind != "withdraw"}
            return of_code | refusals
        return refusals

    def _warnings(
        self, thread: Thread, graph: Graph | None, why_not: PausepointError | None
    ) -> Iterator[Notice]:
        if thread.refusal:
            yield Notice("refused", f"The last decision was not carried out. {thread.refusal}")
        yield from cut_short_notices(self, thread)
        yield from self.engine.repeats(thread)
        if isinstance(why_not, OtherGraphError):
            yield Notice(
                "other graph",
                f"It began on the graph {thread.graph!r}, and {why_not.candidate!r} is loaded.",
            )
        at_pause = thread.proposal and thread.proposal.fingerprint
        if graph and at_pause and has_changed(at_pause, graph.runner.fingerprint(thread)):
            yield Notice("code changed", "The code that is pending has changed since the pause.")
        if thread.queued and not any(thread.graph in each.graphs for each in self.workers()):
            import shlex

            label = self.source.label  # That of an app's own kind of saver is only its class.
            database = ["--db", label] if "://" in label or os.path.exists(label) else []
            start = shlex.join(["pausepoint", "worker", *database, "--graph", "TARGET"])
            yield Notice(
                "no worker", f"No worker that serves {thread.graph!r} is alive. Start one: {start}"
            )


def _breakpoints(thread: Thread, graph: Graph | None, served: ServedGraph | None) -> Sides:
    """Those in force. Where the graph's own are unknown, those of the thread's last run."""
    if graph:
        return in_force(graph.runner.breakpoints, thread.settings, graph.runner.shape["nodes"])
    if served:
        compiled = served.interrupt_before, served.interrupt_after
        return in_force(compiled, thread.settings, served.shape["nodes"])
    return thread.settings.interrupt_before, thread.settings.interrupt_after

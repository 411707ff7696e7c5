"""What is done to a local database as a whole: removing, moving threads, and its rules."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta
from itertools import chain
from pathlib import Path

from pausepoint.console.backends.catalog import Catalog
from pausepoint.console.backends.engines import Engine
from pausepoint.console.backends.make_test import make_test
from pausepoint.console.backends.rules import is_at_limit, requirement_of, ruling_on
from pausepoint.console.review.backend import Backend, Trial
from pausepoint.console.review.background import cut_short_notices
from pausepoint.console.review.deciding import permitted_reviewer
from pausepoint.console.review.errors import ReadOnlyError, RequestError, UnavailableError
from pausepoint.console.review.log import awaits_another
from pausepoint.console.review.requests import HEAD, Place
from pausepoint.engine.checkpoint.records import checkpoint_config
from pausepoint.engine.checkpoint.saver import Reader, Saver
from pausepoint.engine.checkpoint.threads import Decision, Pruned, Thread, ThreadQuery
from pausepoint.engine.errors import suggest
from pausepoint.engine.primitives import Interrupt
from pausepoint.engine.proposals.calls import calls_let_through, read_calls
from pausepoint.engine.proposals.entries import is_rule
from pausepoint.engine.proposals.judging import Ruling, judge
from pausepoint.engine.proposals.making import WaitingTask, make_proposal
from pausepoint.engine.proposals.reading import read_proposal, waiting_tasks
from pausepoint.engine.proposals.rules import Rules, parse_rules


class LocalAdmin:
    def __init__(self, backend: Backend, engine: Engine, catalog: Catalog) -> None:
        self._backend = backend
        self._engine = engine
        self._catalog = catalog

    def require_removable(self) -> None:
        self._removable()

    def delete(self, thread_id: str, expect: str | None = None) -> None:
        self._removable().delete_thread(thread_id, expect=expect, reviewer=self._writer())

    def prune(
        self,
        *,
        older_than: timedelta | None = None,
        keep_last: int | None = None,
        dry_run: bool = False,
        progress: Callable[[int, int], None] | None = None,
    ) -> Pruned:
        return self._removable().prune(
            older_than=older_than,
            keep_last=keep_last,
            dry_run=dry_run,
            reviewer=self._writer(),
            progress=progress,
        )

    def export_thread(self, thread_id: str, file: Path) -> None:
        from pausepoint.storage.transfer import export_thread

        export_thread(self._own_saver("exported"), thread_id, file)

    def import_thread(self, file: Path, thread_id: str | None = None) -> str:
        from pausepoint.storage.transfer import import_thread

        return import_thread(
            self._own_saver("imported"), file, thread_id=thread_id, reviewer=self._writer()
        )

    def make_test(self, thread_id: str, at: Place = HEAD) -> str:
        return make_test(self._backend, self._catalog, thread_id, at)

    def get_rules(self) -> str | None:
        return self._engine.team.get_rules()

    def set_rules(self, text: str, note: str | None = None) -> None:
        parse_rules(text)
        self._engine.team.set_rules(text, reviewer=self._writer(), note=note)

    def test_rules(self, text: str) -> Iterator[Trial]:
        return self._trials(parse_rules(text))

    def forget(self, graph: str) -> None:
        self._writer()
        served = self._engine.team.served_graphs()
        if graph not in served:
            raise RequestError(f"No worker has served a graph {graph!r}. {suggest(graph, served)}")
        self._engine.team.forget(graph)

    def _trials(self, rules: Rules) -> Iterator[Trial]:
        reader = self._engine.reader
        for row in reader.list_threads(ThreadQuery(("paused",))):
            if thread := reader.get_thread(row.thread_id):
                thread = thread._replace(proposal=read_proposal(reader, thread))
                doubts = chain(
                    cut_short_notices(self._backend, thread), self._engine.repeats(thread)
                )
                ruling = ruling_on(self._engine, rules, thread, doubts)
                if ruling.approves and is_at_limit(self._engine, thread):
                    ruling = ruling.left_to_people()
                yield Trial(row.thread_id, requirement_of(ruling))
        for entry in self._backend.decisions(values=True):
            if instead := self._ruling_in_place_of(entry, rules):
                yield Trial(entry.thread_id, requirement_of(instead), _as_decided(entry))

    def _ruling_in_place_of(self, entry: Decision, rules: Rules) -> Ruling | None:
        """None unless a person decided a pause here, and its checkpoint is still stored."""
        if entry.action not in ("approve", "answer", "reject") or is_rule(entry.reviewer):
            return None
        if entry.erased or awaits_another(entry):
            return None
        reader = self._engine.reader
        thread = reader.get_thread(entry.thread_id)
        tasks = _tasks_decided(reader, thread, entry) if thread else []
        if not thread or not tasks:
            return None
        proposal = make_proposal(thread.graph, tasks, since=entry.at - (entry.waited or 0))
        return judge(rules, proposal, tasks, now=entry.at)

    def _writer(self) -> str:
        return permitted_reviewer(self._backend.source)

    def _removable(self) -> Saver:
        self._writer()
        if self._engine.reader is not self._engine.records:
            raise ReadOnlyError("Pausepoint removes nothing from a LangGraph database.")
        return self._engine.records

    def _own_saver(self, done: str) -> Saver:
        if self._engine.reader is not self._engine.records:
            raise UnavailableError(
                f"Only the threads of Pausepoint's own engine can be {done}, and this database is "
                "a LangGraph app's. Nothing was changed."
            )
        return self._engine.records


def _tasks_decided(reader: Reader, thread: Thread, entry: Decision) -> list[WaitingTask]:
    """What waited when a decision was made. Questions come from the log: they are closed now."""
    if entry.action != "answer":
        return waiting_tasks(reader, thread, entry.checkpoint_id)
    saved = reader.inspect(checkpoint_config(thread.thread_id, "", entry.checkpoint_id))
    if saved is None:
        return []
    state = saved.checkpoint["channel_values"]
    paths = (
        {each.question_id: each.path for each in entry.proposal.actions} if entry.proposal else {}
    )
    return [
        WaitingTask(paths.get(key, entry.nodes[:1]), key, state, questions=[Interrupt(asked, key)])
        for key, asked in entry.before.items()
    ]


def _as_decided(entry: Decision) -> Decision:
    """An answer that let none of its tool calls through counts as a rejection."""
    for key, asked in entry.before.items() if entry.action == "answer" else ():
        convention, calls = read_calls(asked, None)
        if not convention or any(calls_let_through(convention, calls, entry.after.get(key))):
            return entry
    return replace(entry, action="reject") if entry.action == "answer" else entry

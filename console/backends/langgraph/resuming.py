"""What a run that goes on from a pause is given, and what becomes of questions that changed."""

from __future__ import annotations

from typing import Any, Final

from pausepoint.console.backends.engines import Launch
from pausepoint.console.backends.langgraph.answers import Answered, Answers, Changed
from pausepoint.console.backends.langgraph.calls import called_graphs
from pausepoint.console.backends.langgraph.deploys import REMEDY
from pausepoint.console.backends.langgraph.holds import held_tasks, open_interrupts
from pausepoint.console.backends.langgraph.kept import kept_writes
from pausepoint.console.backends.langgraph.tasks import Supervisor
from pausepoint.console.backends.langgraph.transaction import Transaction
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.values import to_json
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.threads import Breakpoints, Decision
from pausepoint.engine.errors import GraphMismatchError, QuestionChangedError, UnknownInterruptError
from pausepoint.storage.langgraph import DerivedStatus, Rewordings, require_steady

_CUT_SHORT: Final = ("crashed", "cancelled")
_MAX_RETRIES: Final = 100
_DELIVERED: Final = "delivered"
_ASKERS: Final = "askers"
_CALLS: Final = "calls"
"""Keys of a record's `reworded`, beside the ids of questions. The first two are of `Answers`.
The third says, by task that has called a graph with other input, whether that was accepted."""


class Resumption:
    def __init__(self, transaction: Transaction, launch: Launch, before: Breakpoints) -> None:
        self._transaction = transaction
        self._found = found = transaction.derived
        self._thread = thread = transaction.thread
        self._history = Rewordings(thread.reworded, launch.accept_changes)
        self._open = {question.interrupt.id: question for question in found.open}
        self._answers = dict(launch.answers or {})
        is_lost = thread.status in _CUT_SHORT and not launch.answers and not launch.ask_again
        self._logged = self._last_answer() if is_lost or thread.queued else None
        if is_lost and self._logged:
            # LangGraph stores an answer only when its node has finished.
            given = self._logged.after.items()
            self._answers = {name: answer for name, answer in given if name in self._open}
        saver, root = transaction.saver, found.root
        delivered = {place: Answered(*each) for place, each in self._history.of(_DELIVERED).items()}
        self._other_input = {
            ns: True for ns, was in self._history.of(_CALLS).items() if was or launch.accept_changes
        }
        calls = called_graphs(saver, root, transaction.bound.known, self._other_input)
        held = held_tasks(root, self._open if launch.ask_again else self._answers, before)
        answered = {
            each.ns_of(task)
            for each in root.walk()
            for task in each.unfinished
            if task.answers or each.checkpoint.kept
        }
        askers = dict(self._history.of(_ASKERS))
        self.supervisor = Supervisor(
            Answers(self._given(), delivered, saver.as_stored, askers=askers),
            calls,
            open_interrupts(saver, root, {*held, *calls, *answered}),
            held,
            kept=kept_writes(saver, root),
        )

    def decision(self) -> Decision | None:
        asked = {name: self._open[name] for name in self._answers}
        wordings = {name: question.interrupt.value for name, question in asked.items()}
        nodes = [node_path(question.ns)[-1] for question in asked.values()]
        fields = self._history.logged(wordings)
        return self._transaction.decision("answer", nodes, after=self._answers, **fields)

    def rewordings(self, left: DerivedStatus) -> dict[str, dict[str, Any]]:
        """For the thread's record, since LangGraph keeps only a question's latest wording."""
        answers, calls = self.supervisor.answers, self.supervisor.calls
        unanswered = {question.interrupt.id for question in left.open} - self._answers.keys()
        reworded = {name: self._history.of(name) for name in unanswered}
        for name, change in answers.changed.items():
            reworded[name] = self._entry(change)
            if not self._transaction.secret:
                reworded[name]["previous"] = change.earlier.value
        if left.root.checkpoint.id == self._found.root.checkpoint.id:
            refused = {ns: False for ns, each in calls.items() if each.changed}
            reworded[_CALLS] = {**self._history.of(_CALLS), **self._other_input, **refused}
            reworded[_ASKERS] = answers.askers
            if not self._transaction.secret:
                reworded[_DELIVERED] = {key: [*each] for key, each in answers.delivered.items()}
        return {name: each for name, each in reworded.items() if each}

    def raise_if_unsteady(self) -> None:
        thread_id = self._thread.thread_id
        for ns, calls in self.supervisor.calls.items():
            if calls.loss:
                raise GraphMismatchError(
                    f"In the graph that {node_path(ns)[-1]!r} calls, thread {thread_id!r} "
                    f"{calls.loss}. That graph did not run, and the thread still waits. {REMEDY}"
                )
            if calls.changed:
                raise QuestionChangedError(
                    f"Node {node_path(ns)[-1]!r} now calls a graph with other input, in "
                    f"{', '.join(calls.changed[:8])}. That graph did not run, and thread "
                    f"{thread_id!r} still waits. To go on with the earlier input, decide with "
                    "--accept-changes. To start on the new, replay from the checkpoint before."
                )
        for ns in self.supervisor.unmatched:
            raise RequestError(
                f"Node {node_path(ns)[-1]!r} holds an earlier answer, and LangGraph does not store "
                f"which of its tool calls asked for it. Yours was not used, and thread "
                f"{thread_id!r} still waits. To answer them all here, replay from the checkpoint "
                "before."
            )
        for ns in self.supervisor.too_late:
            raise RequestError(
                f"That tool call of {node_path(ns)[-1]!r} has already run, on another answer. "
                f"Yours was not used, and thread {thread_id!r} still waits. Give the earlier "
                "answer to go on, or reject it."
            )
        for change in self.supervisor.answers.changed.values():
            require_steady(self._entry(change), node_path(change.ns)[-1], thread_id)

    def _entry(self, change: Changed) -> dict[str, Any]:
        name = change.earlier.id
        by_edit = name in self._open and self._open[name].edited
        entry = self._history.changed(name, change.parts, by_edit=by_edit)
        return entry | {"accepted": change.earlier.accepted}

    def _last_answer(self) -> Decision | None:
        if self._transaction.secret:
            return None
        reader = self._transaction.bound.reader
        for decision in reader.list_decisions(self._thread.thread_id, limit=_MAX_RETRIES):
            lacks_approvals = decision.details.get("approval", 1) < decision.details.get("of", 1)
            if decision.action not in ("retry", "breakpoints") and not lacks_approvals:
                return decision if decision.action == "answer" else None
        return None

    def _given(self) -> dict[str, Answered]:
        root, thread = self._found.root, f"Thread {self._thread.thread_id!r}"
        if unknown := self._answers.keys() - self._open.keys():
            raise UnknownInterruptError(
                f"{thread} has no open question {min(unknown)!r}. Nothing was changed."
            )
        given = {name: self._answered(name, answer) for name, answer in self._answers.items()}
        if root.checkpoint.format >= 2 or not given:
            return given
        # These questions have no ids, so the answer goes to the first that is asked.
        if len(root.unfinished) > 1 or root.inner:
            raise RequestError(
                f"{thread} was paused by a much older LangGraph, and this one cannot match the "
                "answer to its question. Nothing was changed. Replay from the checkpoint before."
            )
        return {Answers.ANY: next(iter(given.values()))}

    def _answered(self, name: str, answer: Any) -> Answered:
        asked, shown = self._open[name].interrupt, self._logged.before if self._logged else {}
        value, schema = to_json([shown.get(name, asked.value), asked.response_schema])
        accepted = self._history.accepted(name)
        return Answered(name, self._open[name].ns, value, schema, accepted, answer)

"""What a run that goes on from a pause is given, and what becomes of questions that changed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final

from langgraph.types import Command

from pausepoint.console.backends.engines import Launch
from pausepoint.console.backends.langgraph.answers import AnswerGuard
from pausepoint.console.backends.langgraph.checkpointers import Proxy
from pausepoint.console.backends.langgraph.holds import HeldTasks
from pausepoint.console.backends.langgraph.transaction import Transaction
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.values import to_json
from pausepoint.engine.checkpoint.comparing import describe_part
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.threads import Breakpoints, Decision
from pausepoint.engine.errors import NotPausedError, QuestionChangedError, UnknownInterruptError
from pausepoint.storage.langgraph import DerivedStatus

_CUT_SHORT: Final = ("crashed", "cancelled")
_MAX_RETRIES: Final = 100


class Resumption:
    def __init__(self, transaction: Transaction, launch: Launch, before: Breakpoints) -> None:
        self._transaction = transaction
        self._found, self._thread = found, thread = transaction.existing
        self._accepts_changes = launch.accept_changes
        if thread.status in ("done", "rejected"):
            raise NotPausedError(
                f"Thread {thread.thread_id!r} is {thread.status}: nothing is pending."
            )
        self._open = {question.interrupt.id: question for question in found.open}
        self._answers = dict(launch.answers or {})
        is_lost = thread.status in _CUT_SHORT and not launch.answers and not launch.ask_again
        self._logged = self._last_answer() if is_lost or thread.queued else None
        if is_lost and self._logged:
            # LangGraph stores an answer only when its node has finished.
            given = self._logged.after.items()
            self._answers = {name: answer for name, answer in given if name in self._open}
        self.command = self._command()
        decided = self._open if launch.ask_again else self._answers
        holds = HeldTasks(transaction.saver, found.root, decided, before)
        self.callbacks = [holds] if holds.held else []
        self._changed: Mapping[str, list[str]] = {}

    def decision(self) -> Decision | None:
        asked = {name: self._open[name] for name in self._answers}
        wordings = {name: question.interrupt.value for name, question in asked.items()}
        accepted = {}
        for name in asked if self._accepts_changes else ():
            history = self._history(name)
            if "parts" in history:
                accepted[name] = history["parts"]
                wordings[f"{name} (earlier)"] = history.get("previous")
        details = {"accepted_changes": accepted} if accepted else {}
        nodes = [node_path(question.ns)[-1] for question in asked.values()]
        return self._transaction.decision(
            "answer", nodes, before=wordings, after=self._answers, details=details
        )

    def guarding(self, saver: Proxy) -> Proxy:
        shown = self._logged.before if self._logged else {}
        accepted = {name: self._accepted(name) for name in self._answers}
        guard = AnswerGuard(saver, accepted, shown)
        self._changed = guard.changed
        return guard

    def rewordings(self, left: DerivedStatus) -> dict[str, Any]:
        """For the thread's record, since LangGraph keeps only a question's latest wording."""
        still_open = {question.interrupt.id for question in left.open}
        reworded = {
            name: each for name, each in self._thread.reworded.items() if name in still_open
        }
        for name in self._answers:
            reworded.pop(name, None)
        for name, parts in self._changed.items():
            entry = {"parts": parts, "times": self._times(name), "accepted": self._accepted(name)}
            if not self._transaction.secret:
                entry["previous"] = to_json(self._open[name].interrupt.value)
            reworded[name] = entry
        return {"reworded": reworded}

    def raise_if_unsteady(self) -> None:
        """A caller that answers in a loop would otherwise never end."""
        for name, parts in self._changed.items():
            if self._times(name) > 1:
                node = node_path(self._open[name].ns)[-1]
                raise QuestionChangedError(
                    f"The question of {node!r} has changed twice in a row, now in "
                    f"{', '.join(map(describe_part, parts))}. The answer was not used, and thread "
                    f"{self._thread.thread_id!r} still waits. If those parts may differ, answer "
                    "with --accept-changes. Otherwise compute them in an earlier node."
                )

    def _history(self, name: str) -> Mapping[str, Any]:
        return self._thread.reworded.get(name, {})

    def _accepted(self, name: str) -> list[str]:
        history = self._history(name)
        shown = history.get("parts", ()) if self._accepts_changes else ()
        return [*history.get("accepted", ()), *shown]

    def _times(self, name: str) -> int:
        """How often in a row it has changed, if it did so now. A change by an edit is not one."""
        history = self._history(name)
        if self._open[name].edited and "times" not in history:
            return 0
        return int(history.get("times", 0)) + 1

    def _last_answer(self) -> Decision | None:
        if self._transaction.secret:
            return None
        reader = self._transaction.bound.reader
        for decision in reader.list_decisions(self._thread.thread_id, limit=_MAX_RETRIES):
            lacks_approvals = decision.details.get("approval", 1) < decision.details.get("of", 1)
            if decision.action not in ("retry", "breakpoints") and not lacks_approvals:
                return decision if decision.action == "answer" else None
        return None

    def _command(self) -> Command[Any] | None:
        if not self._answers:
            return None
        root, thread = self._found.root, f"Thread {self._thread.thread_id!r}"
        if unknown := self._answers.keys() - self._open.keys():
            raise UnknownInterruptError(
                f"{thread} has no open question {min(unknown)!r}. Nothing was changed."
            )
        if root.checkpoint.format >= 2:
            return Command(resume=dict(self._answers))
        # These questions have no ids, so the answer goes to the first that is asked.
        answer = next(iter(self._answers.values()))
        if len(root.unfinished) > 1 or root.inner or answer in (None, {}):
            raise RequestError(
                f"{thread} was paused by a much older LangGraph, and this one cannot match the "
                "answer to its question. Nothing was changed. Replay from the checkpoint before."
            )
        return Command(resume=answer)

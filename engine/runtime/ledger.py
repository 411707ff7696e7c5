"""A claimed thread: its record, and the log of decisions on it."""

from __future__ import annotations

from collections.abc import Iterable
from time import time
from typing import Any, NamedTuple

from pausepoint.engine.checkpoint.saver import Saver
from pausepoint.engine.checkpoint.threads import Decision, DecisionKind, Status, Thread, login_name
from pausepoint.engine.checkpoint.writer import Prepared
from pausepoint.engine.errors import StaleRevisionError, UnknownThreadError


class Signature(NamedTuple):
    """Who decides, why, and on which revision."""

    expect: str | None = None
    reviewer: str | None = None
    note: str | None = None


class Ledger:
    def __init__(self, saver: Saver, thread_id: str, signature: Signature) -> None:
        """Claim the thread. Whoever makes a ledger must release it."""
        self.saver = saver
        self.thread_id = thread_id
        self.signature = signature
        self.session = saver.claim(thread_id)
        self.found = self.thread = self.session.thread
        self.fault: BaseException | None = None
        """Why a commit failed. Later ones would build on what was not stored, so they fail too."""

    def check_revision(self) -> None:
        expect = self.signature.expect
        if expect is None or expect == (self.found.revision if self.found else ""):
            return
        if expect == "":
            raise StaleRevisionError(
                f"There already is a thread {self.thread_id!r}. Nothing was changed."
            )
        what = "it no longer exists" if self.found is None else f"it is now {self.found.status}"
        for last in self.saver.list_decisions(self.thread_id, limit=1, values=False):
            what = _retold(last)
        raise StaleRevisionError(
            f"Thread {self.thread_id!r} changed after you opened it: {what}. Review it again."
        )

    def require_thread(self) -> Thread:
        if self.found is None:
            raise UnknownThreadError(
                f"There is no thread {self.thread_id!r}. Check the id and the database, or give "
                "input to start one. Nothing was changed."
            )
        return self.found

    def decision(self, action: DecisionKind, nodes: Iterable[str] = (), **details: Any) -> Decision:
        found = self.found
        return Decision(
            self.thread_id,
            action,
            self.signature.reviewer or login_name(),
            time(),
            found.revision if found else "",
            details.pop("checkpoint_id", found.checkpoint_id if found else ""),
            tuple(dict.fromkeys(nodes)),
            self.signature.note,
            **details,
        )

    def log(self, action: DecisionKind, nodes: Iterable[str] = (), **details: Any) -> Prepared:
        return self.session.prepare_decision(self.decision(action, nodes, **details))

    def record(self, status: Status, **changes: Any) -> Prepared:
        """The thread's next record. A pause or a failure lasts only if it is given again."""
        now = time()
        old = self.thread or Thread(self.thread_id, status, "", -1, (), now, now)
        changes = {"gate": None, "failure": None, "summary": "", **changes}
        self.thread = old._replace(status=status, updated_at=now, serial=old.serial + 1, **changes)
        return self.session.prepare_thread(self.thread)

    def commit(self, parts: list[Prepared], durable: bool = False, wait: bool = True) -> bool:
        if self.fault:
            raise self.fault
        try:
            return self.session.commit(parts, durable, wait)
        except BaseException as error:
            self.fault = error
            raise


_PAST = {
    "approve": "approved it",
    "answer": "answered it",
    "reject": "rejected it",
    "skip": "skipped ahead",
    "retry": "retried it",
    "replay": "replayed it",
    "fork": "forked it",
    "supersede": "started a new run on it",
    "breakpoints": "changed its breakpoints",
    "prune": "pruned it",
    "delete": "deleted it",
}


def _retold(decision: Decision) -> str:
    keys = ", ".join(map(repr, decision.after)) or "it"
    seconds = max(0, round(time() - decision.at))
    ago = f"{seconds} s" if seconds < 120 else f"{seconds // 60} min"
    return f"{decision.reviewer} {_PAST.get(decision.action, f'edited {keys}')} {ago} ago"

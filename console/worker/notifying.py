"""Telling people of the threads that need them, at least once, through apprise."""

from __future__ import annotations

import shlex
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Final

from pausepoint.console.backends.local import LocalBackend
from pausepoint.console.backends.rules import ruling_on
from pausepoint.console.review.errors import RequestError, explain
from pausepoint.console.review.views import ThreadView
from pausepoint.console.text import count, visible
from pausepoint.console.worker.jobs import rule_request
from pausepoint.engine.checkpoint.threads import ThreadRow
from pausepoint.engine.errors import missing_extra
from pausepoint.engine.proposals.rules import parse_rules

_LOOK_SECONDS: Final = 0.5
_LEASE_SECONDS: Final = 15.0
"""For each target. If a worker dies while it sends, another sends the message after this long."""
_LONGEST_RETRY: Final = 300.0
_AT_ONCE: Final = 8


class Notifier:
    """It has threads of its own, so a slow target delays no run."""

    def __init__(
        self,
        backend: LocalBackend,
        urls: Sequence[str],
        with_fields: bool,
        report: Callable[[str], None],
    ) -> None:
        self._backend = backend
        self._team = backend.engine.team
        self._urls = list(urls)
        self._with_fields = with_fields
        self._report = report
        self._retries: dict[tuple[str, str], tuple[list[str], float]] = {}
        """By thread and revision: the targets that have not had it, and the last delay."""
        for number, url in enumerate(self._urls, 1):
            _target(url, number)

    def run(self, graphs: list[str], stopping: threading.Event) -> None:
        while not stopping.wait(_LOOK_SECONDS):
            try:
                self.send_due(graphs, stopping)
            except Exception as error:
                self._report(f"Cannot send notifications now. {explain(error)}")

    def send_due(self, graphs: list[str], stopping: threading.Event | None = None) -> None:
        """Try each message that is due, once."""
        tried: set[tuple[str, str]] = set()
        while not (stopping and stopping.is_set()):
            due = self._team.due("notify", graphs, _AT_ONCE)
            rows = [row for row in due if (row.thread_id, row.revision) not in tried]
            if not rows:
                return
            tried.update((row.thread_id, row.revision) for row in rows)
            with ThreadPoolExecutor(len(rows), "pausepoint-notify") as pool:
                list(pool.map(self._send, rows))

    def _send(self, row: ThreadRow) -> None:
        key = row.thread_id, row.revision
        if not self._team.lease("notify", *key, _LEASE_SECONDS * len(self._urls)):
            return
        owed, delay = self._retries.pop(key, (self._urls, 0.5))
        view = self._backend.get_thread(row.thread_id)
        if view.thread.status in ("paused", "failed", "crashed") and not self._is_for_rule(view):
            title, body = message(view, with_fields=self._with_fields)
            owed = [url for url in owed if not _target(url).notify(body, title, body_format="text")]
        else:
            owed = []
        delay = min(2 * delay, _LONGEST_RETRY)
        if self._team.postpone("notify", *key, time.time() + delay if owed else None) and owed:
            self._retries[key] = owed, delay
            targets = count(len(owed), "notification target")
            self._report(f"{row.thread_id}: {targets} failed. Next try in {delay:.0f} s.")

    def _is_for_rule(self, view: ThreadView) -> bool:
        engine = self._backend.engine
        ruling = ruling_on(engine, parse_rules(engine.rules_text()), view.thread, view.warnings)
        return rule_request(self._backend, view, ruling) is not None


def message(view: ThreadView, *, with_fields: bool) -> tuple[str, str]:
    """The title and the body. Without fields they hold names only, and none of the run's values."""
    thread, proposal = view.thread, view.proposal
    names = ", ".join([*dict.fromkeys(each.name for each in view.actions)][:5]) or "the run"
    happened = "waits for a decision" if thread.status == "paused" else f"has {thread.status}"
    lines = [f"{thread.graph}: {names} {happened}"]
    if view.requirement.approvals > 1:
        lines.append(f"Approvals: {view.approval_count} of {view.requirement.approvals}")
    if with_fields and proposal:
        lines += [f"{name}: {value}" for name, value in proposal.headline.fields.items()]
    lines.append(f"Open it with: pausepoint show {shlex.quote(thread.thread_id)}")
    title, *body = (visible(line, one_line=True) for line in lines)
    return title, "\n".join(body)


def _target(url: str, number: int = 1) -> Any:
    """One for each message, since a target is not safe to share between threads."""
    try:
        import apprise
    except ImportError:
        raise RequestError(str(missing_extra("--notify", "notify"))) from None
    target = apprise.Apprise()
    if not target.add(url):
        # The rest of the URL is its credential.
        scheme, separator, _ = url.partition("://")
        named = f" ({scheme[:20]}://...)" if separator else ""
        raise RequestError(
            f"Notification URL {number}{named} is not one that apprise can use: its scheme is "
            "unknown, or a part is missing. Nothing was started. It reads like "
            "slack://TOKEN/#channel or json://host/path."
        )
    return target

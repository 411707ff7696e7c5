"""What every flow has: the revision that was on the screen, and ways to ask and to submit."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pausepoint.console.render.document import text
from pausepoint.console.review.backend import Receipt
from pausepoint.console.review.deciding import opened_read_only
from pausepoint.console.review.errors import (
    ConfirmationNeededError,
    OtherGraphError,
    RequestError,
    explain,
)
from pausepoint.console.review.inbox import short_id
from pausepoint.console.review.requests import Action, Kind, Place, Request
from pausepoint.console.review.views import Preview, State, ThreadView
from pausepoint.console.tui.detail import Detail
from pausepoint.console.tui.dialogs.dialog import Dialog, MovedOnError, Picker
from pausepoint.console.tui.inbox import Inbox
from pausepoint.console.tui.reading import Reading
from pausepoint.engine.errors import ConflictError
from pausepoint.engine.tuples import NamedTuple

T = TypeVar("T")


class Outcome(NamedTuple):
    sentence: str
    select: str | None = None
    """The thread to show next."""


class Flow:
    def __init__(self, inbox: Inbox, detail: Detail) -> None:
        self.inbox, self.detail, self.backend = inbox, detail, detail.backend
        self.selected = detail.tab.key
        self.note: str | None = None
        self.moved_on = False
        """A conflict has brought a newer revision than the one that was on the screen."""
        self._view = detail.view
        self._overrides: dict[str, Any] = {}
        """What the reviewer has said yes to, for every later request of this flow."""

    @property
    def view(self) -> ThreadView:
        """What the reviewer has seen. It moves on only when a dialog has shown what changed."""
        if self._view is None:
            raise RequestError("No run is selected.")
        return self._view

    @property
    def name(self) -> str:
        return short_id(self.view.thread_id)

    def require_writable(self) -> None:
        if self.backend.source.read_only:
            raise opened_read_only()

    def require(self, kind: Kind) -> None:
        """Refuse now, before anything is typed, what could not be done afterwards."""
        refusal = self.view.refusals.get(kind)
        if refusal and not isinstance(refusal, OtherGraphError):
            raise refusal

    async def ask(self, dialog: Dialog) -> bool:
        return await self.detail.app.push_screen_wait(dialog)

    async def pick(
        self, title: str, options: Sequence[tuple[str, str]], start: int = 0
    ) -> int | None:
        picker = Picker(title, options, start)
        return picker.value if await self.ask(picker) else None

    async def state_at(self, at: Place) -> State:
        return await asyncio.to_thread(self.backend.get_state, self.view.thread_id, at)

    async def preview(self, action: Action) -> Preview:
        return await self._send(self.backend.preview, action)

    async def submit(self, action: Action) -> Receipt:
        async with self.detail.own_change():
            return await self._send(self.backend.submit, action)

    def told(self, receipt: Receipt, did: str) -> str:
        """As in "Approved 7f3a.", with what is still to come."""
        if receipt.outcome == "queued":
            return f"{did}. It is queued for a worker."
        if receipt.outcome == "counted":
            given, needed = receipt.approvals
            return f"{did}: {given} of {needed} approvals. It waits for another reviewer."
        return f"{did}."

    async def _send(self, call: Callable[[Request], T], action: Action) -> T:
        while True:
            try:
                request = self.view.request(action, self.note, **self._overrides)
                return await asyncio.to_thread(call, request)
            except ConfirmationNeededError as needed:
                await self._override("Go on?", needed, confirmed=True)
            except OtherGraphError as other:
                title = f"Run it on the graph {other.candidate!r}?"
                await self._override(title, other, as_graph=other.candidate)
            except ConflictError as conflict:
                seen = self.view
                reading = await asyncio.to_thread(Reading, self.backend, seen.thread_id, seen)
                self._view, self.moved_on = reading.view, True
                raise MovedOnError(explain(conflict), reading.news) from conflict

    async def _override(self, title: str, refusal: RequestError, **option: Any) -> None:
        if option.items() <= self._overrides.items():
            raise refusal
        if not await self.ask(
            Dialog(title, [text((str(refusal), "warn"))], "go on", runs_nodes=True)
        ):
            raise RequestError("Nothing was changed.")
        self._overrides |= option

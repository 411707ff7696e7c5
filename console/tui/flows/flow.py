"""What every action has: the revision that was on the screen, and a way to ask the reviewer."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from pausepoint.console.desk import (
    ConfirmationNeededError,
    DeskError,
    PausepointError,
    Review,
    Run,
)
from pausepoint.console.tui.dialogs import Dialog, Submit
from pausepoint.console.tui.items import Block, text
from pausepoint.console.tui.tabs.tab import Reading

if TYPE_CHECKING:
    from pausepoint.console.tui.screen import Console

P = ParamSpec("P")
T = TypeVar("T")


class Flow:
    def __init__(self, console: Console) -> None:
        self.console = console
        self.desk = console.desk
        self.detail = console.detail
        self.reading = console.detail.reading

    @property
    def review(self) -> Review:
        """What the reviewer has seen. It moves on only when a dialog has shown what changed."""
        if self.reading is None:
            raise DeskError("No run is selected.")
        return self.reading.review

    async def ready(self) -> None:
        """Refuse now, before anything is typed, what could not be done afterwards."""
        await asyncio.to_thread(self.desk.require_current, self.review)

    async def ask(self, dialog: Dialog, submit: Submit | None = None) -> bool:
        dialog.submit, dialog.recover = submit, self._catch_up
        return await dialog.ask(self.console)

    async def change(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Make a change to the selected thread, and show the result as the reviewer's own."""
        self.detail.acting_on = self.detail.thread_id
        try:
            result = await asyncio.to_thread(call, *args, **kwargs)
            if isinstance(result, Run):
                await asyncio.to_thread(result.accepted)
            await self.detail.load(check=True)
        except PausepointError:
            # Whatever arrived meanwhile was someone else's doing after all.
            self.detail.acting_on = None
            await self.detail.load(since=self.reading.review if self.reading else None)
            raise
        finally:
            self.detail.acting_on = None
        return result

    async def resume(self, call: Callable[[bool], T]) -> bool:
        """Make a change that the desk may first want a yes for. `call` takes that yes."""
        try:
            await self.change(call, False)
        except ConfirmationNeededError as needed:
            question = text((str(needed), "warn"))
            if not await self.ask(
                Dialog("Go on?", lambda: [question], "go on", consequential=True)
            ):
                return False
            await self.change(call, True)
        return True

    async def _catch_up(self) -> list[Block]:
        if self.reading is None:
            return []
        try:
            seen = self.review
            self.reading = await asyncio.to_thread(Reading.of, self.desk, seen.thread_id, seen)
        except PausepointError:
            return []
        return self.reading.news

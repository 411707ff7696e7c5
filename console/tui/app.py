"""The Textual application: the palette, the list of keys, and starting and stopping cleanly."""

from __future__ import annotations

import asyncio
import gc
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, ClassVar, Final

from textual import events, work
from textual.app import SystemCommand
from textual.binding import BindingType
from textual.screen import Screen

from pausepoint.console.render.document import text
from pausepoint.console.render.inbox import Columns
from pausepoint.console.review.backend import Backend
from pausepoint.console.review.inbox import is_at_work, short_id
from pausepoint.console.review.runs import Run
from pausepoint.console.text import count, visible
from pausepoint.console.tui.base import DARK, LIGHT, BaseApp
from pausepoint.console.tui.keys import REPEAT_DELAY, bind, spelled
from pausepoint.console.tui.output import capturing_prints
from pausepoint.console.tui.screen import MainScreen
from pausepoint.engine.errors import PausepointError

_SAVE_TITLE: Final = "\x1b[22;2t"
_SET_TITLE: Final = "\x1b]2;{}\x07"
_RESTORE_TITLE: Final = "\x1b[23;2t"
_QUITTING: Final = ("ctrl+c", "ctrl+q")
_PATIENCE: Final = 2.0
"""How long quitting waits for a cancelled run to store its status."""


class ConsoleApp(BaseApp):
    TITLE = "Pausepoint"
    CSS_PATH = "console.tcss"
    ALLOW_SELECT = False
    _on_terminal = False
    BINDINGS: ClassVar[list[BindingType]] = [bind("ctrl+c,ctrl+q", "quit")]

    def __init__(self, backend: Backend, columns: Columns | None = None) -> None:
        super().__init__()
        self.backend = backend
        self.main = MainScreen(backend, columns or {})
        self._cleanup = ExitStack()
        self._quitting = False

    def get_default_screen(self) -> Screen[None]:
        return self.main

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        from pausepoint.console.tui.help import all_keys

        helps = {each.key.split(",")[0]: each.tooltip for _, keys in all_keys() for each in keys}
        for key in screen.active_bindings if screen is self.main else ():
            if key in helps:
                yield SystemCommand(
                    helps[key], f"Key: {spelled(key)}", partial(self.simulate_key, key)
                )

    def on_mount(self) -> None:
        self._on_terminal = not self.is_headless
        self._tell_terminal(_SAVE_TITLE)
        self._cleanup.callback(self._tell_terminal, _RESTORE_TITLE)
        self._cleanup.enter_context(capturing_prints())
        self.call_after_refresh(gc.enable)

    def on_unmount(self) -> None:
        self._cleanup.close()

    async def on_event(self, event: events.Event) -> None:
        """Keys typed while a flow is under way were meant for its dialog, and are dropped."""
        is_busy = self.main.workspace.busy and self.screen is self.main
        if is_busy and isinstance(event, events.Key) and not event.is_forwarded:
            # Waiting for a graph that never loads must not be a trap.
            gives_up = event.key == "q" and event.time - self.keyboard.last.at > REPEAT_DELAY
            if not (gives_up or event.key in _QUITTING):
                self.keyboard.note(event)
                return
        await super().on_event(event)

    def watch_title(self, title: str) -> None:
        self._tell_terminal(_SET_TITLE.format(visible(title, one_line=True)))

    def action_toggle_theme(self) -> None:
        self.theme = LIGHT.name if self.current_theme.dark else DARK.name

    def action_keys(self) -> None:
        from pausepoint.console.tui.dialogs.dialog import Report
        from pausepoint.console.tui.help import help_page

        self.push_screen(Report("Keys", help_page(self.backend.source, self.main.status.alive)))

    async def action_quit(self) -> None:
        if not self._quitting:
            self._quitting = True
            self._quit()

    @work
    async def _quit(self) -> None:
        running = await asyncio.to_thread(self._in_progress)
        if await self._may_quit(running):
            for run in running:
                run.cancel()
            await asyncio.gather(*(asyncio.to_thread(run.wait, _PATIENCE) for run in running))
            self.exit()
        self._quitting = False

    async def _may_quit(self, running: list[Run]) -> bool:
        typed = self.unsent or any(getattr(each, "typing", None) for each in self.screen_stack)
        about = [text(("Something that you typed has not been sent.", "warn bold"))] * bool(typed)
        if running:
            names = ", ".join(short_id(run.thread_id) for run in running[:5])
            about += [
                text((f"{count(len(running), 'run')} in progress: ", "warn bold"), (names, "")),
                text(("Quitting cancels them. Each can be continued from its last step.", "")),
            ]
        if not about:
            return True
        from pausepoint.console.tui.dialogs.dialog import Dialog

        return await self.push_screen_wait(Dialog("Quit?", about, "quit"))

    def _tell_terminal(self, sequence: str) -> None:
        """Textual draws through the same stream, and has no call for the terminal's title."""
        if self._on_terminal and sys.__stderr__:
            sys.__stderr__.write(sequence)
            sys.__stderr__.flush()

    def _in_progress(self) -> list[Run]:
        runs = self.backend.runs.values()
        try:
            return [run for run in runs if is_at_work(self.backend, run)]
        except PausepointError:  # A lost database must not keep anyone from quitting.
            return [run for run in runs if not run.finished]

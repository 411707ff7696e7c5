"""The Textual application: themes, the palette, and starting and stopping cleanly."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

from textual.app import App, SystemCommand
from textual.screen import Screen

from pausepoint.console.desk import Desk
from pausepoint.console.text import visible
from pausepoint.console.tui.ink import DARK, LIGHT
from pausepoint.console.tui.keys import KEYS
from pausepoint.console.tui.output import capturing_prints
from pausepoint.console.tui.screen import Console


class ConsoleApp(App[None]):
    TITLE = "Pausepoint"
    CSS_PATH = "console.tcss"
    ALLOW_SELECT = False

    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self.main = Console(desk)
        self._cleanup = ExitStack()
        for theme in (DARK, LIGHT):
            self.register_theme(theme)
        on_white = os.environ.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15")
        wanted = os.environ.get("PAUSEPOINT_THEME", "light" if on_white else "dark")
        if wanted.strip().lower() == "light":
            self.theme = LIGHT.name
        else:
            # Assigning a theme would parse the stylesheet a second time before the first screen.
            self.set_reactive(App.theme, DARK.name)
            self.stylesheet.set_variables(self.get_css_variables())

    def get_theme_variable_defaults(self) -> dict[str, str]:
        return dict(DARK.variables)

    def get_default_screen(self) -> Screen[None]:
        return self.main

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for key in KEYS if screen is self.main else ():
            if key.label and key.action != "palette":
                yield SystemCommand(
                    key.help, f"Key: {key.keys[0]}", partial(self.main.press, key.keys[0])
                )

    def on_mount(self) -> None:
        self._cleanup.enter_context(capturing_prints())
        self.call_after_refresh(gc.enable)

    def on_unmount(self) -> None:
        self._cleanup.close()

    async def action_quit(self) -> None:
        """Textual's own ctrl+q must not cut a run short unasked, either."""
        self.main.press("q")

    def _fatal_error(self) -> None:
        """Textual's own report prints local variables, and those hold the users' state."""
        import traceback

        from rich.text import Text

        self._exit_renderables.append(Text(visible(traceback.format_exc())))
        self._close_messages_no_wait()

"""The editor for a text of many lines or for JSON, and the hand-over to `$EDITOR`."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Hashable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, ClassVar, Final

from textual.app import App, ComposeResult, SuspendNotSupported
from textual.binding import BindingType

from pausepoint.console.render.document import text
from pausepoint.console.review.drafts import Draft
from pausepoint.console.review.errors import RequestError
from pausepoint.console.text import visible
from pausepoint.console.tui.dialogs.dialog import Submit
from pausepoint.console.tui.dialogs.typed import Area, TypedDialog
from pausepoint.console.tui.keys import bind
from pausepoint.console.tui.output import capturing_prints

LARGEST_INLINE: Final = 100_000
"""Characters. A longer text is slow to edit in place, and goes to `$EDITOR`."""
_TAKE_A_LINE: Final = ("vi", "vim", "nvim", "nano", "emacs", "emacsclient", "micro", "kak")
"""The editors that open at a line when given `+N`."""


class Editor(TypedDialog):
    AUTO_FOCUS = "Area"
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("enter,ctrl+j", "break_line"),
        bind("ctrl+o", "outside", "$EDITOR"),
    ]

    def __init__(
        self,
        title: str,
        draft: Draft,
        submit: Submit,
        *,
        subject: Hashable,
        suffix: str,
        offset: int = 0,
        outside: bool = False,
    ) -> None:
        """The cursor starts at `offset`. `suffix` tells `$EDITOR` what kind of text this is."""
        super().__init__(title, verb="preview", submit=submit)
        self.subject = subject
        self._draft, self._suffix = draft, suffix
        self._is_small = len(draft.text) < 200 and "\n" not in draft.text
        self._outside = outside or len(draft.text) > LARGEST_INLINE
        before = draft.text[:offset]
        self._place = (before.count("\n"), len(before.rpartition("\n")[2]))
        self._held: str | None = None
        """A text that is too long for the text area, or unsafe in it."""
        self._area = Area()
        self._area.show_line_numbers = not self._is_small
        self.set_class(not self._is_small, "-large")

    @property
    def value(self) -> str:
        return self._area.text if self._held is None else self._held

    @property
    def typing(self) -> Hashable:
        return None if self.value == self._draft.text else self.value

    def controls(self) -> ComposeResult:
        yield self._area

    def on_mount(self) -> None:
        self.rows.can_focus = False
        self.resume_typing()
        if self._is_small and self._draft.is_json:
            self._area.select_all()
        elif self._is_small and self._place == (0, 0):
            self._area.move_cursor(self._area.document.end)
        else:
            self._area.move_cursor(self._place)
            self.call_after_refresh(self._area.scroll_cursor_visible, center=True)
        if self._outside:
            self.call_after_refresh(self.action_outside)

    def restore(self, typing: Any) -> None:
        whole = self._draft.text if typing is None else typing
        fits = len(whole) <= LARGEST_INLINE and visible(whole) == whole
        self._area.display, self._held = fits, None if fits else whole
        self._area.text = whole if fits else ""
        why = "This text is too long to edit here, or holds hidden characters. ctrl+o edits it."
        self.show([] if fits else [text((why, "dim"))])

    def action_break_line(self) -> None:
        self._area.break_line()

    def action_outside(self) -> None:
        self.start(self._edit_outside)

    async def _edit_outside(self) -> None:
        row = self._area.cursor_location[0] if self._held is None else self._place[0]
        with tempfile.TemporaryDirectory(prefix="pausepoint-") as folder:
            file = Path(folder, "value" + self._suffix)
            file.write_text(self.value, encoding="utf-8")
            problem = _run_editor(self.app, file, row + 1)
            saved = file.read_bytes()
        try:
            self.restore(self._draft.from_file(saved.decode("utf-8-sig")))
        except UnicodeDecodeError:
            self.restore(self._draft.from_file(saved.decode("utf-8-sig", "replace")))
            problem = "The editor did not save UTF-8: look for the mark �."
        if problem:
            raise RequestError(f"{problem} Your text is kept here.")
        await self.finish()


def _run_editor(app: App[Any], file: Path, line: int) -> str:
    """Edit a file, and return what went wrong, if anything did."""
    command = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    terminal: dict[str, Any] = {}
    # `suspend` leaves the terminal broken if its block raises.
    with ExitStack() as stack:
        with suppress(SuspendNotSupported):
            stack.enter_context(app.suspend())
            stack.enter_context(capturing_prints())
            terminal = {"stdin": sys.__stdin__, "stdout": sys.__stdout__, "stderr": sys.__stderr__}
        try:
            program, *options = shlex.split(command)
            place = [f"+{line}"] if Path(program).name in _TAKE_A_LINE else []
            code = subprocess.call([program, *options, *place, str(file)], **terminal)
        except (OSError, ValueError, KeyboardInterrupt) as error:
            return f"The editor {command!r} could not run: {error}. Set $EDITOR."
    return f"The editor {command!r} failed with exit code {code}." if code else ""

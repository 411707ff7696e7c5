"""What the dialogs that take typing share: text fields, and keeping what was typed."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, ClassVar

from textual.binding import BindingType
from textual.content import Content
from textual.widgets import TextArea

from pausepoint.console.text import visible
from pausepoint.console.tui.base import Say
from pausepoint.console.tui.dialogs.dialog import Dialog
from pausepoint.console.tui.keys import bind, in_order


class Area(TextArea):
    """A text area whose keys take effect in the order typed. It keeps every pasted line."""

    BINDINGS: ClassVar[list[BindingType]] = [*in_order(TextArea.BINDINGS)]

    def __init__(self, placeholder: str = "") -> None:
        super().__init__(compact=True, highlight_cursor_line=False)
        self.placeholder = Content(visible(placeholder, one_line=True))
        self.cursor_blink = False

    def break_line(self) -> None:
        self.replace("\n", *self.selection, maintain_selection_offset=False)


class TypedDialog(Dialog):
    """Closing it keeps what was typed, which is back when the same dialog is next opened."""

    BINDINGS: ClassVar[list[BindingType]] = [bind("ctrl+r", "discard", "start over")]

    subject: Hashable = None
    """What the typing is about, besides the title: a thread, a question, a checkpoint."""
    _restored = False

    def restore(self, typing: Any) -> None:
        """Put back what `typing` once gave or, for None, what the dialog started with."""
        raise NotImplementedError

    def resume_typing(self) -> None:
        kept = self.app.unsent.pop((self.title, self.subject), None)
        self.restore(kept)
        if kept is not None:
            self._restored = True
            self.remark("This is what you had typed here before.", "warn")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self._restored if action == "discard" else super().check_action(action, parameters)

    def action_discard(self) -> None:
        self._restored = False
        self.restore(None)
        self.remark("")
        self.refresh_bindings()

    def action_cancel(self) -> None:
        if not self.working and self.typing is not None:
            self.app.unsent[self.title, self.subject] = self.typing
            kept = Say("Nothing was sent. Your typing is kept for when you open this again.", "dim")
            self.app.screen_stack[0].post_message(kept)
        super().action_cancel()

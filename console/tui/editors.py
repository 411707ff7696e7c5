"""Dialogs that take typed text: a prompt, an editor, and a form."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Final

from textual import events
from textual.app import App, ComposeResult, SuspendNotSupported
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widget import Widget
from textual.widgets import TextArea

from pausepoint.console.desk import MISSING, DeskError, Draft, Field, FieldError, Form, brief
from pausepoint.console.text import visible
from pausepoint.console.tui.bar import Bar
from pausepoint.console.tui.dialogs import About, Dialog
from pausepoint.console.tui.ink import Line, wrap
from pausepoint.console.tui.items import Item, text
from pausepoint.console.tui.keys import typed_key
from pausepoint.console.tui.output import capturing_prints

LARGEST_INLINE: Final = 100_000
"""Characters. A longer text is slow to edit in place, and goes to `$EDITOR`."""


class Entry(TextArea):
    """A field that grows with its text. Enter belongs to the dialog; ctrl+j breaks the line."""

    def __init__(self, value: str = "", placeholder: str = "") -> None:
        super().__init__(value, compact=True, highlight_cursor_line=False)
        self.placeholder = Content(visible(placeholder, one_line=True))
        self.cursor_blink = False

    def on_mount(self) -> None:
        self.move_cursor(self.document.end)

    async def _on_key(self, event: events.Key) -> None:
        if event.key == "ctrl+j":
            self.insert("\n")
        if event.key in ("enter", "ctrl+j"):
            event.prevent_default()


class Chooser(Bar, can_focus=True):
    """One of a few values, picked with the arrows, space, or its first letter."""

    def __init__(self, field: Field, start: str) -> None:
        super().__init__(self._draw_choices)
        self.text = start
        self.clicked = self._choose
        self._choices = {str(at): _label(choice) for at, choice in enumerate(field.choices)}
        if field.blank is not MISSING or (not field.required and field.default is MISSING):
            self._choices[""] = "none"

    def on_key(self, event: events.Key) -> None:
        key, order = typed_key(event), list(self._choices)
        at = order.index(self.text) if self.text in order else -1
        onward = order[at + 1 :] + order[: at + 1]
        if key == "left":
            self._choose(order[max(at, 0) - 1])
        elif key in ("right", "space"):
            self._choose(onward[0])
        elif fitting := [each for each in onward if self._choices[each][:1].lower() == key]:
            self._choose(fitting[0])

    def _choose(self, text: str) -> None:
        self.text = text.strip()
        self.redraw()

    def _draw_choices(self, width: int) -> list[Line]:
        spans = []
        for at, label in self._choices.items():
            mark, style = ("◉", "key bold") if at == self.text else ("○", "")
            spans += [(f"{mark}\u00a0{label}", f"{style} @{at or ' '}"), ("   ", "")]
        return wrap(spans, width)


class FormDialog(Dialog):
    """A form. Ctrl+t switches to the whole value as JSON, and back."""

    def __init__(
        self,
        title: str,
        about: About,
        form: Form,
        start: Any = MISSING,
        verb: str = "submit",
        *,
        switches: bool = True,
        consequential: bool = False,
    ) -> None:
        super().__init__(title, about, verb, consequential=consequential)
        self.form, self.start_value, self.switches = form, start, switches
        self._inputs: list[Entry | Chooser] = []
        self._other = Form(form.schema, (Field((), "json", True, hint="JSON"),))
        self._fields = VerticalScroll(*self._build(form.texts(start)), id="fields", can_focus=False)

    @property
    def value(self) -> Any:
        return self.form.read([each.text for each in self._inputs], self.start_value)

    def inputs(self) -> ComposeResult:
        yield self._fields

    def hints(self) -> list[tuple[str, str]]:
        hints = [("enter" if len(self._inputs) == 1 else "ctrl+s", self.verb or "")]
        hints += [("tab", "next")] * (len(self._inputs) > 1)
        if self.switches:
            hints.append(
                (
                    "ctrl+t",
                    "as JSON"
                    if self._other.fields[0].kind == "json" and not self._other.fields[0].path
                    else "as a form",
                )
            )
        return [*hints, ("ctrl+j", "new line"), ("escape", "cancel")]

    def on_mount(self) -> None:
        self.set_focus(self._inputs[0])

    def set_focus(
        self, widget: Widget | None, scroll_visible: bool = True, from_app_focus: bool = False
    ) -> None:
        # Textual would scroll to the field alone, and hide the caption that says what it is.
        super().set_focus(widget, False, from_app_focus)
        if widget in self._inputs:
            self.call_after_refresh(self._reveal, widget)

    def _reveal(self, entry: Widget) -> None:
        if entry in (widgets := self._fields.displayed_children):
            caption = widgets[max(0, widgets.index(entry) - 1)]
            both = caption.virtual_region.union(entry.virtual_region)
            self._fields.scroll_to_region(both, animate=False, immediate=True)

    def guards_enter(self) -> bool:
        """A held enter would walk through the fields, and submit their defaults."""
        untouched = [each.text for each in self._inputs] == self.form.texts(self.start_value)
        return self.consequential and untouched and self.focused is self._inputs[-1]

    def press(self, key: str) -> bool:
        if key == "ctrl+t" and self.switches:
            self.start(self._switch())
        elif key in ("tab", "down") or (key == "enter" and self.focused is not self._inputs[-1]):
            self.focus_next()
        elif key == "up":
            self.focus_previous()
        else:
            return super().press(key)
        return True

    def refuse(self, error: Exception) -> None:
        super().refuse(error)
        for field, entry in zip(self.form.fields, self._inputs, strict=True):
            if isinstance(error, FieldError) and error.path[: len(field.path)] == field.path:
                self.set_focus(entry)

    def _build(self, texts: Sequence[str]) -> list[Widget]:
        widgets: list[Widget] = []
        self._inputs = []
        for field, start in zip(self.form.fields, texts, strict=True):
            entry = (
                Chooser(field, start)
                if field.kind == "choice"
                else Entry(start, "" if field.path else field.hint)
            )
            self._inputs.append(entry)
            if field.path:
                widgets.append(_caption(field))
            widgets.append(entry)
        return widgets

    async def _switch(self) -> None:
        self.start_value = self.form.read(
            [each.text for each in self._inputs], self.start_value, partly=True
        )
        self.form, self._other = self._other, self.form
        # Hidden, not removed: Textual may draw a removed text area once more, and crash on it.
        for widget in self._fields.children:
            widget.display = False
        await self._fields.mount_all(self._build(self.form.texts(self.start_value)))
        self.set_focus(self._inputs[0])


class Prompt(FormDialog):
    """One line of text."""

    def __init__(
        self, title: str, about: About, verb: str, hint: str = "", start: Any = MISSING
    ) -> None:
        form = Form({}, (Field((), "text", True, hint=hint, blank=""),))
        super().__init__(title, about, form, start, verb, switches=False)


class Editor(Dialog):
    """A text of many lines, or JSON."""

    submit_keys = ("ctrl+s",)

    def __init__(self, title: str, draft: Draft, *, outside: bool = False) -> None:
        self._is_small = len(draft.text) < 200 and "\n" not in draft.text
        super().__init__(title, self._notice, "preview", large=not self._is_small)
        self.draft = draft
        self._outside = outside or len(draft.text) > LARGEST_INLINE
        self._held: str | None = None
        """A text that is too long for the text area, or unsafe in it."""
        self._area = TextArea(
            compact=True,
            show_line_numbers=draft.is_json and not self._is_small,
            highlight_cursor_line=False,
        )
        self._area.cursor_blink = False
        self._hold(draft.text)

    @property
    def text(self) -> str:
        return self._area.text if self._held is None else self._held

    def inputs(self) -> ComposeResult:
        yield self._area

    def hints(self) -> list[tuple[str, str]]:
        return [("ctrl+s", self.verb or ""), ("ctrl+o", "$EDITOR"), ("escape", "cancel")]

    def on_mount(self) -> None:
        if self._held is None:
            self.set_focus(self._area)
            if self._is_small and self.draft.is_json:
                self._area.select_all()
            elif self._is_small:
                self._area.move_cursor(self._area.document.end)
        if self._outside:
            self.call_after_refresh(self.press, "ctrl+o")

    def press(self, key: str) -> bool:
        if key == "ctrl+o" and not self._working:
            self.start(self._edit_outside())
            return True
        return super().press(key)

    def _hold(self, text: str) -> None:
        self._area.display = len(text) <= LARGEST_INLINE and visible(text) == text
        self._held = None if self._area.display else text
        if self._area.display:
            self._area.text = text

    def _notice(self) -> list[Item]:
        why = "This text is too long to edit here, or holds hidden characters. ctrl+o edits it."
        return [] if self._held is None else [text((why, "dim"))]

    async def _edit_outside(self) -> None:
        with tempfile.TemporaryDirectory(prefix="pausepoint-") as folder:
            file = Path(folder, "value.json" if self.draft.is_json else "value.txt")
            file.write_text(self.text, encoding="utf-8")
            problem = _run_editor(self.app, file)
            saved = file.read_bytes()
        try:
            self._hold(self.draft.from_file(saved.decode("utf-8-sig")))
        except UnicodeDecodeError:
            self._hold(self.draft.from_file(saved.decode("utf-8-sig", "replace")))
            problem = "The editor did not save UTF-8: look for the mark �."
        if problem:
            raise DeskError(f"{problem} Your text is kept here.")
        await self._submit()


def _run_editor(app: App[Any], file: Path) -> str:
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
            code = subprocess.call([*shlex.split(command), str(file)], **terminal)
        except (OSError, ValueError, KeyboardInterrupt) as error:
            return f"The editor {command!r} could not run: {error}. Set $EDITOR."
    return f"The editor {command!r} failed with exit code {code}." if code else ""


def _caption(field: Field) -> Bar:
    remarks = (
        field.hint,
        "" if field.required else "optional",
        brief(field.description, 200) if field.description else "",
    )
    spans = [(".".join(field.path), "bold"), ("  " + " · ".join(filter(None, remarks)), "dim")]
    caption = Bar(lambda width: wrap(spans, width))
    caption.add_class("caption")
    return caption


def _label(choice: Any) -> str:
    return ("yes" if choice else "no") if isinstance(choice, bool) else brief(choice, 60)

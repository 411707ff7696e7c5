"""Forms: fields built from a schema, and the prompt for one text."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, ClassVar, Final

from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalGroup, VerticalScroll
from textual.content import Content
from textual.widget import Widget
from textual.widgets import RadioButton, RadioSet

from pausepoint.console.render.document import Block
from pausepoint.console.render.lines import wrap
from pausepoint.console.review.errors import FieldError
from pausepoint.console.review.forms import Field, Form
from pausepoint.console.review.values import brief
from pausepoint.console.text import visible
from pausepoint.console.tui.base import Caption
from pausepoint.console.tui.dialogs.dialog import Submit
from pausepoint.console.tui.dialogs.typed import Area, TypedDialog
from pausepoint.console.tui.keys import bind
from pausepoint.engine.constants import MISSING

_WIDEST_ROW: Final = 60
"""Choices that need more cells than this stand one under another."""


class Entry(Area):
    """A field that grows with its text."""

    def fill(self, text: str) -> None:
        self.text = text
        self.move_cursor(self.document.end)


class Choice(RadioButton):
    """The stock button tells on from off by colour alone."""

    BUTTON_LEFT = BUTTON_RIGHT = ""

    def render(self) -> Content:
        self.BUTTON_INNER = "◉" if self.value else "○"
        return super().render()


class Choices(RadioSet):
    """One of a few values, picked with the arrows, space, or its first letter."""

    BINDINGS: ClassVar[list[BindingType]] = [
        bind("right,space", "choose(1)"),
        bind("left", "choose(-1)"),
    ]

    def __init__(self, field: Field) -> None:
        self._labels = {str(at): _label(choice) for at, choice in enumerate(field.choices)}
        if field.blank is not MISSING or (not field.required and field.default is MISSING):
            self._labels[""] = "none"
        self._buttons = {
            text: Choice(Content(label), compact=True) for text, label in self._labels.items()
        }
        super().__init__(*self._buttons.values(), compact=True)
        self.set_class(sum(len(each) + 6 for each in self._labels.values()) < _WIDEST_ROW, "-row")

    @property
    def text(self) -> str:
        """The index of the chosen value, as `Field` spells it."""
        return next((text for text, button in self._buttons.items() if button.value), "")

    def fill(self, text: str) -> None:
        # The set would hear of the change only later, and a quick ctrl+s would miss it.
        with self.prevent(RadioButton.Changed):
            for own, button in self._buttons.items():
                button.value = own == text

    def on_radio_set_changed(self, event: RadioSet.Changed) -> None:
        self.fill(list(self._buttons)[event.index])

    def check_consume_key(self, key: str, character: str | None) -> bool:
        return character is not None and character.isalnum()

    def on_key(self, event: events.Key) -> None:
        fitting = (each for each in self._onward() if self._labels[each][:1].lower() == event.key)
        self.fill(next(fitting, self.text))

    def action_choose(self, direction: int) -> None:
        onward = self._onward()
        self.fill(onward[0] if direction > 0 else onward[-2 % len(onward)])

    def _onward(self) -> list[str]:
        """The choices after the present one, going round to end with it."""
        order = list(self._labels)
        after = order.index(self.text) + 1 if self.text in order else 0
        return order[after:] + order[:after]


class Fields(VerticalGroup):
    """The inputs of one form, each under its caption."""

    def __init__(self, form: Form) -> None:
        self.form = form
        self.inputs: list[Entry | Choices] = [
            Choices(field) if field.kind == "choice" else Entry("" if field.path else field.hint)
            for field in form.fields
        ]
        pairs = zip(form.fields, self.inputs, strict=True)
        super().__init__(*(VerticalGroup(*_caption(field), each) for field, each in pairs))

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(each.text for each in self.inputs)

    def fill(self, texts: Sequence[str]) -> None:
        for each, text in zip(self.inputs, texts, strict=False):
            each.fill(text)


class FormDialog(TypedDialog):
    """A form. Ctrl+t switches to the whole value as JSON, and back."""

    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("enter", "enter_next"),
        bind("enter", "submit", "submit"),
        bind("ctrl+s", "submit", "submit"),
        bind("tab", "field(1)", "next"),
        bind("down", "leave(1)"),
        bind("up", "leave(-1)"),
        bind("shift+tab", "field(-1)"),
        bind("ctrl+t", "switch(True)", "as JSON"),
        bind("ctrl+t", "switch(False)", "as a form"),
        bind("ctrl+j", "break_line", "new line"),
    ]

    def __init__(
        self,
        title: str,
        about: Iterable[Block],
        verb: str,
        submit: Submit,
        form: Form,
        *,
        start: Any = MISSING,
        subject: Hashable = None,
        runs_nodes: bool = False,
    ) -> None:
        super().__init__(title, about, verb, submit, runs_nodes=runs_nodes)
        self.subject = subject
        self._first = self._start = start
        self._form = self._fields = Fields(form)
        self._json = Fields(Form(form.schema, (Field((), "json", True, hint="JSON"),)))

    @property
    def value(self) -> Any:
        return self._fields.form.read(list(self._fields.texts), self._start)

    @property
    def typing(self) -> Hashable:
        untouched = list(self._fields.texts) == self._fields.form.texts(self._first)
        return None if untouched else (self._fields is self._json, self._fields.texts)

    def controls(self) -> ComposeResult:
        yield VerticalScroll(self._form, self._json, id="fields", can_focus=False)

    def on_mount(self) -> None:
        self.rows.can_focus = False
        self.resume_typing()

    def restore(self, typing: Any) -> None:
        as_json, texts = typing or (False, self._form.form.texts(self._first))
        self._start = self._first
        self._show_fields(self._json if as_json else self._form, texts)

    def refuse(self, error: Exception) -> None:
        super().refuse(error)
        for field, each in zip(self._fields.form.fields, self._fields.inputs, strict=True):
            if isinstance(error, FieldError) and error.path[: len(field.path)] == field.path:
                self._focus(each)

    def guards_repeats(self) -> bool:
        """A held enter would walk through the fields, and submit their defaults."""
        return self.runs_nodes and self.typing is None

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        inputs, focused = self._fields.inputs, self.focused
        match action:
            case "enter_next":
                return focused is not inputs[-1]
            case "field":
                return len(inputs) > 1
            case "leave" if isinstance(focused, Entry):
                row = focused.wrapped_document.location_to_offset(focused.cursor_location).y
                return row == (focused.wrapped_document.height - 1 if parameters == (1,) else 0)
            case "switch":
                return parameters == (self._fields is self._form,)
            case "break_line":
                return isinstance(focused, Entry)
        return super().check_action(action, parameters)

    def action_enter_next(self) -> None:
        self.action_field(1)

    def action_leave(self, direction: int) -> None:
        self.action_field(direction)

    def action_field(self, direction: int) -> None:
        inputs = self._fields.inputs
        at = next((at for at, each in enumerate(inputs) if each is self.focused), 0)
        self._focus(inputs[(at + direction) % len(inputs)])

    def action_break_line(self) -> None:
        if isinstance(self.focused, Entry):
            self.focused.break_line()

    def action_switch(self, to_json: bool) -> None:
        try:
            self._start = self._fields.form.read(list(self._fields.texts), self._start, partly=True)
        except FieldError as error:
            self.refuse(error)
        else:
            fields = self._json if to_json else self._form
            self._show_fields(fields, fields.form.texts(self._start))

    def _show_fields(self, fields: Fields, texts: Sequence[str]) -> None:
        self._fields = fields
        for each in (self._form, self._json):
            each.display = each is fields
        fields.fill(texts)
        self._focus(fields.inputs[0])

    def _focus(self, field: Widget) -> None:
        # Textual would scroll to the input alone, and hide the caption that says what it is.
        self.set_focus(field, scroll_visible=False)
        if isinstance(captioned := field.parent, Widget):
            captioned.scroll_visible(animate=False)


class Prompt(FormDialog):
    """One text, such as a reason."""

    def __init__(
        self,
        title: str,
        about: Iterable[Block],
        verb: str,
        submit: Submit,
        hint: str,
        **options: Any,
    ) -> None:
        form = Form({}, (Field((), "text", True, hint=hint, blank=""),))
        super().__init__(title, about, verb, submit, form, **options)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "switch" and super().check_action(action, parameters)


def _caption(field: Field) -> list[Caption]:
    remarks = (
        field.hint,
        "" if field.required else "optional",
        brief(field.description, 200) if field.description else "",
    )
    spans = [(".".join(field.path), "bold"), ("  " + " · ".join(filter(None, remarks)), "dim")]
    return [Caption(lambda width: wrap(spans, width))] if field.path else []


def _label(choice: Any) -> str:
    if isinstance(choice, bool):
        return "yes" if choice else "no"
    return visible(brief(choice, 60), one_line=True)

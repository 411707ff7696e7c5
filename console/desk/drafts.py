"""A value as the text that an editor shows."""

from __future__ import annotations

import typing
from typing import Any, NamedTuple

from pausepoint.console.desk.declared import allowed_types
from pausepoint.console.desk.values import (
    fields_of,
    items_of,
    parse_json,
    to_json,
)
from pausepoint.console.text import visible, visible_json
from pausepoint.engine.constants import MISSING


class Draft(NamedTuple):
    """A value as an editor holds it."""

    text: str
    is_json: bool
    newline: str = "\n"

    @classmethod
    def of(cls, value: Any, declared: Any = Any) -> Draft:
        if not holds_text(value, declared):
            return cls(visible_json(to_json(value), indent=2), True)
        text = to_json(value) or ""
        newline = "\r\n" if 0 < text.count("\r\n") == text.count("\n") else "\n"
        plain = text.replace(newline, "\n")
        # An editor would act on hidden characters or drop them. In a JSON string they are escapes.
        if visible(plain) != plain:
            return cls(visible_json(text), True)
        return cls(plain, False, newline)

    def parse(self, text: str) -> Any:
        return parse_json(text) if self.is_json else text.replace("\n", self.newline)

    def from_file(self, text: str) -> str:
        """What an external editor saved, without the final newline that such editors add."""
        text = text.replace("\r\n", "\n")
        return text if self.text.endswith("\n") else text.removesuffix("\n")


def holds_text(value: Any, declared: Any = Any) -> bool:
    """Whether what is typed for this value is the value itself, as opposed to JSON."""
    if value is not None and value is not MISSING:
        return fields_of(value) is None and items_of(value) is None and type(to_json(value)) is str
    options = allowed_types(declared)
    return bool(options) and all(
        option is str
        or (typing.get_origin(option) is typing.Literal and type(option.__args__[0]) is str)
        for option in options
    )

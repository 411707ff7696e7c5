"""A value as the text that an editor shows."""

import re
from typing import Any, Final, Self

from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.values import (
    Path,
    fields_of,
    items_of,
    parse_json,
    to_json,
    value_at,
)
from pausepoint.console.review.views import State
from pausepoint.console.text import visible, visible_json
from pausepoint.engine.constants import MISSING
from pausepoint.engine.errors import suggest
from pausepoint.engine.tuples import NamedTuple

_TEXT_TYPE: Final = r"(Optional\[)?(None \| )?(str|Literal\['.*\])( \| None)?\]?"


class Draft(NamedTuple):
    """A value as an editor holds it."""

    text: str
    is_json: bool
    newline: str = "\n"

    @classmethod
    def of(cls, value: Any, declared: str | None = None) -> Self:
        if not _is_text(value, declared):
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


def draft_at(state: State, path: Path) -> Draft:
    return Draft.of(value_at(state.values, path), _declared(state, path))


def holds_text(state: State, path: Path) -> bool:
    """Whether what is typed for this path is the value itself, as opposed to JSON."""
    return _is_text(value_at(state.values, path), _declared(state, path))


def _declared(state: State, path: Path) -> str | None:
    """The declared type of a whole key. A key that the state cannot have is refused."""
    channels = state.shape["channels"] if state.shape else {}
    if channels and path[0] not in channels and path[0] not in state.values:
        raise RequestError(
            f"The state has no key {path[0]!r}. {suggest(path[0], channels)} Nothing was changed."
        )
    return channels[path[0]][2] if len(path) == 1 and path[0] in channels else None


def _is_text(value: Any, declared: str | None = None) -> bool:
    if value is not None and value is not MISSING:
        return fields_of(value) is None and items_of(value) is None and type(to_json(value)) is str
    return re.fullmatch(_TEXT_TYPE, declared or "") is not None

"""A value as a tree that folds: text as text, and messages as a conversation."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from pausepoint.console.desk import (
    MISSING,
    Channel,
    Path,
    as_message,
    brief,
    fields_of,
    items_of,
    size_of,
    type_name,
    value_at,
)
from pausepoint.console.text import count
from pausepoint.console.tui.ink import Line, Span, fit, width_of, wrap
from pausepoint.console.tui.items import Block, Item, Lazy, long_text

_ROLES: Final = {"human": "human", "user": "human", "ai": "key", "assistant": "key", "tool": "data"}
_SHORT: Final = 60
_PREVIEW_CHARACTERS: Final = 600
_PREVIEW_LINES: Final = 8
_LONGEST_MESSAGE: Final = 20_000
_DEEPEST_INDENT: Final = 12


class Part(NamedTuple):
    """Selects a part of a value. `scope` is the namespace of a state, or whatever else holds it."""

    scope: Hashable
    path: Path
    rest: bool = False
    """The row that stands for the items left out."""


@dataclass
class Tree:
    scope: Hashable
    toggled: set[Hashable] = field(default_factory=set)
    """What the reviewer has opened that starts folded, or folded that starts open."""
    focus: Path = ()
    """A part that starts open."""
    limit: int = 12
    """How many items of a long list show at first. A conversation shows half as many."""
    whole: bool = False
    """Start with nothing folded or cut, as for what a reviewer is asked to approve."""

    def is_open(self, path: Path, value: Any) -> bool:
        nested = as_message(value) is None and not isinstance(value, str)
        at_first = (
            self.whole
            or (path == self.focus and len(path) == 1)
            or path[-1:] == ("content",)
            or (nested and len(path) == 1)
        )
        return at_first != (Part(self.scope, path) in self.toggled)

    def branch(self, path: Path, value: Any, depth: int = 0) -> Iterator[Block]:
        """A named part, then what is in it."""
        opened = self.is_open(path, value)
        yield self.line(path, value, depth, opened)
        if opened and not self._is_inline(value):
            yield from self.inside(path, value, depth + 1)

    def _is_inline(self, value: Any) -> bool:
        """Whether it stands whole beside its name."""
        sentence = (
            isinstance(value, str) and len(value) <= _PREVIEW_CHARACTERS and "\n" not in value
        )
        return sentence or is_short(value)

    def line(self, path: Path, value: Any, depth: int, opened: bool = False) -> Item:
        indent = "  " * min(depth, _DEEPEST_INDENT)
        name = path[-1] if isinstance(path[-1], str) else brief(path[-1])

        def draw(width: int) -> list[Line]:
            if not opened and (message := _message_lines(value, width, indent, path == self.focus)):
                return message
            label: Span = (f"{name}  ", "key" if isinstance(path[-1], str) else "dim")
            if self._is_inline(value):
                said = shown(value) if is_short(value) else (value, "")
                first, *rest = wrap([label, said], width, (indent + "  ", ""))
                return [[(indent, ""), *first[1:]], *rest]
            about = (about_of(value), "dim") if opened else shown(value, width)
            return [fit([(indent, ""), label, ("▾ " if opened else "▸ ", "dim"), about], width)]

        return Item(draw, Part(self.scope, path), value)

    def inside(self, path: Path, value: Any, depth: int) -> Iterator[Block]:
        """The contents of a value, without its name."""
        indent = "  " * min(depth, _DEEPEST_INDENT)
        fields, items = fields_of(value), items_of(value)
        if fields is None and items is None:
            whole = value if isinstance(value, str) else brief(value, 100_000)
            yield long_text(whole, "", (indent, ""), Part(self.scope, path), value)
            return
        steps: Sequence[Any] = range(len(items or ())) if fields is None else list(fields)
        parts: Any = items if fields is None else fields
        first, last = 0, len(steps)
        rest = Part(self.scope, path, rest=True)
        talk = fields is None and bool(steps) and as_message(parts[-1]) is not None
        limit = self.limit // 2 if talk else self.limit
        if last > limit + 1 and not self.whole and rest not in self.toggled:
            first, last = (last - limit, last) if talk else (0, limit)
        if first:
            yield _more(indent, count(first, "earlier message"), rest)

        def closed(start: int) -> Callable[[int], Item]:
            return lambda at: self.line((*path, steps[start + at]), parts[steps[start + at]], depth)

        # Only an open part needs looking into. The stretches between stay unread until drawn.
        unfolded = {
            key.path[-1]
            for key in self.toggled
            if isinstance(key, Part) and key[:2] == (self.scope, (*path, *key.path[-1:]))
        }
        unfolded |= {"content"} & (fields or {}).keys()
        for at in range(first, last) if unfolded or self.whole else ():
            step = steps[at]
            if step in unfolded or (self.whole and not self._is_inline(parts[step])):
                yield Lazy(at - first, closed(first))
                yield from self.branch((*path, step), parts[step], depth)
                first = at + 1
        yield Lazy(last - first, closed(first))
        if last < len(steps):
            yield _more(indent, f"{len(steps) - last:,} more", rest)

    def body(self, path: Path, value: Any, depth: int = 1) -> Iterator[Block]:
        """The contents under a row that the caller draws. Folded text still shows its start."""
        if self.is_open(path, value):
            yield from self.inside(path, value, depth)
        elif isinstance(value, str):
            margin = "  " * depth
            yield Item(lambda width: _preview(value, width, margin), Part(self.scope, path), value)


def is_short(value: Any) -> bool:
    """Whether one line says all there is to say."""
    if isinstance(value, str):
        return len(value) <= _SHORT and "\n" not in value
    return not fields_of(value) and not items_of(value) and len(brief(value)) <= _SHORT


def shown(value: Any, width: int = 120) -> Span:
    if value is MISSING:
        return "empty", "dim italic"
    if isinstance(value, str) and value.strip():
        return value if is_short(value) else brief(value, width), ""
    return repr(value) if isinstance(value, str) else brief(value, width), (
        "dim" if fields_of(value) or items_of(value) else "data"
    )


def shown_channel(channel: Channel, width: int = 120) -> Span:
    if channel.default is not None:
        return f"{channel.default} (default)", "italic"
    return shown(channel.value, width)


def about_of(value: Any) -> str:
    if isinstance(value, str):
        return count(len(value), "character")
    if items_of(value) is not None or isinstance(value, dict):
        return size_of(value)
    return type_name(value)


def _more(indent: str, what: str, key: Part) -> Item:
    return Item(lambda width: [fit([(f"{indent}… {what} (enter)", "dim italic")], width)], key)


def _preview(whole: str, width: int, margin: str) -> list[Line]:
    start = whole[:_PREVIEW_CHARACTERS].replace("\r\n", "\n").rstrip("\n")
    lines = wrap([(start, "")], width, (margin, ""))
    if len(lines) <= _PREVIEW_LINES and len(whole) <= _PREVIEW_CHARACTERS:
        return lines
    more = f"{margin}… {count(len(whole), 'character')} in all (enter)"
    return [*lines[: _PREVIEW_LINES - 1], fit([(more, "dim italic")], width)]


def _message_lines(value: Any, width: int, indent: str, in_full: bool) -> list[Line]:
    if (message := as_message(value)) is None:
        return []
    role: Line = [(indent, ""), (message.role, f"bold {_ROLES.get(message.role, 'dim')}")]
    role = fit([*role, (f" {message.name}" if message.name else "", "dim"), ("  ", "")], width)
    said = message.text
    if is_short(said) and width_of([*role, (said, "")]) <= width:
        lines = [fit([*role, (said, "")], width)]
    elif in_full and len(said) <= _LONGEST_MESSAGE:
        lines = [role, *wrap([(said, "")], width, (indent + "  ", ""))]
    else:
        lines = [role, *_preview(said, width, indent + "  ")]
    for call in message.tool_calls[:_PREVIEW_LINES]:
        name, args = (brief(value_at(call, (part,)), 300) for part in ("name", "args"))
        lines += wrap([("→ ", "dim"), (name, "data"), (f" {args}", "")], width, (indent + "  ", ""))
    if (unseen := len(message.tool_calls) - _PREVIEW_LINES) > 0:
        lines.append(fit([(f"{indent}  … {count(unseen, 'more call')}", "dim italic")], width))
    return lines

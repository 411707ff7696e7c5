"""A value as a tree that folds: text as text, and messages as a conversation.

Every leaf is either drawn, or lies under a row that says how much is folded there.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Final

from pausepoint.console.render import markup, messages
from pausepoint.console.render.document import (
    DEFAULT,
    PRINTED,
    Block,
    Display,
    Item,
    Lazy,
    long_text,
    more,
)
from pausepoint.console.render.keys import Part
from pausepoint.console.render.leaves import (
    PREVIEW_CHARACTERS,
    about,
    are_numbers,
    attachment,
    is_flat,
    is_plain_text,
    is_short,
    preview,
    shown,
    spelled,
)
from pausepoint.console.render.lines import Line, Span, fit, width_of, wrap
from pausepoint.console.render.text_diff import text_diff
from pausepoint.console.review.values import (
    Message,
    Path,
    fields_of,
    items_of,
)
from pausepoint.console.text import count
from pausepoint.engine.constants import MISSING
from pausepoint.engine.tuples import NamedTuple

_MOST_LINED_UP: Final = 40
_WIDEST_NAME: Final = 16
_DEEPEST_INDENT: Final = 16


class _Place(NamedTuple):
    """A value, and where it stands in the tree."""

    path: Path
    value: Any
    depth: int
    holder: Mapping[Any, Any] | None = None
    """The fields among which it is one."""

    @property
    def name(self) -> Any:
        return self.path[-1] if self.path else None

    @property
    def indent(self) -> str:
        return "  " * min(self.depth, _DEEPEST_INDENT)

    @property
    def attachment(self) -> str | None:
        return attachment(self.value, self.name, self.holder)


class Tree(NamedTuple):
    scope: Hashable
    display: Display = DEFAULT
    focus: Path = ()
    """A part that starts open."""
    limit: int = 12
    """How many items of a long list show at first. A conversation shows half as many."""

    def branch(
        self, path: Path, value: Any, depth: int = 0, label: Line | None = None
    ) -> Iterator[Block]:
        """A part's name, or `label`, and then what is in it."""
        return self._branch(_Place(path, value, depth), label)

    def inside(self, path: Path, value: Any, depth: int) -> Iterator[Block]:
        """The contents of a value, without its name."""
        return self._inside(_Place(path, value, depth))

    def body(self, path: Path, value: Any) -> Iterator[Block]:
        """The contents under a row that the caller draws. What is folded still shows its start."""
        place = _Place(path, value, 1)
        if self._is_open(place) or place.attachment:
            yield from self._inside(place)
        elif isinstance(value, str):
            yield self._item(place, partial(preview, value, place.indent))
        else:
            line = [(f"{place.indent}▸ ", "dim"), shown(value)]
            yield self._item(place, lambda width: [fit(line, width)])

    def _is_open(self, place: _Place) -> bool:
        path, value = place.path, place.value
        if self.display.whole:
            at_first = not is_flat(value) or messages.message_of(value) is not None
        else:
            nested = messages.message_of(value) is None and not isinstance(value, str)
            at_first = path == self.focus or place.name == "content" or (nested and len(path) == 1)
        return at_first != (Part(self.scope, path) in self.display.toggled)

    def _item(self, place: _Place, draw: Callable[[int], list[Line]]) -> Item:
        return Item(draw, Part(self.scope, place.path), place.value)

    def _branch(self, place: _Place, label: Line | None = None) -> Iterator[Block]:
        opened = not _is_inline(place) and self._is_open(place)
        yield self._item(place, partial(self._draw, place, label, opened))
        if opened:
            yield from self._inside(place._replace(depth=place.depth + 1), titled=True)

    def _draw(self, place: _Place, label: Line | None, opened: bool, width: int) -> list[Line]:
        value, first = place.value, (place.indent, "")
        is_inline = not opened and _is_inline(place)
        message = None if is_inline else messages.message_of(value)
        if message and not opened and type(place.name) is int:
            return messages.folded(value, message, place.indent, width)
        named = [_label(place)] if label is None else label
        said: Line = [*named, ("  ", "")] if named else []
        if is_inline:
            said += self._inline(place)
        elif not opened and is_flat(value):
            said.append((spelled(value), ""))
        elif not opened:
            size = (f"▸ {about(value)}  ", "dim")
            return [fit([first, *said, size, shown(value, width)], width)]
        elif message and not isinstance(value, Mapping):  # Its id is not worth a second line.
            return [fit([first, *said, *messages.title(value, message)], width)]
        else:
            said += messages.title(value, message) if message else [(about(value), "dim")]
        # Later lines start under the value, where that leaves them most of the width.
        hanging = width_of(named) + 2 if 3 * (len(place.indent) + width_of(named)) < width else 2
        return wrap(said, width, (place.indent + " " * hanging, ""), first=first)

    def _inline(self, place: _Place) -> Line:
        if kind := place.attachment:
            return [(f"‹{kind}›", "human")]
        value = place.value
        if not isinstance(value, str):
            return [shown(value)]
        language = self._language(place)
        if language in (None, "markdown"):
            return [(spelled(value), "")]
        return markup.highlighted(spelled(value), language)

    def _language(self, place: _Place) -> str | None:
        return None if self.display.raw else markup.language(place.value, place.name, place.holder)

    def _inside(self, place: _Place, *, titled: bool = False) -> Iterator[Block]:
        """`titled` says that `_draw` has drawn the line above, with a message's speaker.

        A printed list of numbers, such as an embedding, is one text and not a line for each.
        """
        value = place.value
        if (message := messages.message_of(value)) and titled:
            yield from self._open_message(place, message)
        elif fields := fields_of(value):
            yield from self._named_parts(place, fields, list(fields))
        elif (items := items_of(value)) and not (self.display == PRINTED and are_numbers(items)):
            yield from self._parts(place, items, range(len(items)))
        elif place.attachment or (is_short(value) and not is_plain_text(value)):
            yield self._item(place, partial(wrap, self._inline(place), margin=(place.indent, "")))
        else:
            yield self._text(place)

    def _text(self, place: _Place) -> Lazy:
        """Text behind a bar, which keeps it from passing for a line of ours."""
        value, key = place.value, Part(self.scope, place.path)
        margin = (f"{place.indent}│ ", "faint")
        if not isinstance(value, str):
            return long_text(spelled(value), "", margin, key, value)
        whole = value.removesuffix("\n")
        if place.holder and messages.has_failed(place.holder):
            return long_text(whole, "bad", margin, key, value)
        if language := self._language(place):
            return markup.marked_up(whole, language, margin, key, value)
        return long_text(whole, "", margin, key, value)

    def _open_message(self, place: _Place, message: Message) -> Iterator[Block]:
        fields = fields_of(place.value) or {}
        content = _Place((*place.path, "content"), message.content, place.depth, fields)
        if not isinstance(message.content, str) or content.attachment:
            yield from self._branch(content)
        elif message.content:
            yield self._text(content)
        others = [
            name
            for name in messages.other_fields(fields, message)
            if name not in messages.tags(fields)
        ]
        calls = items_of(fields.get("tool_calls")) or ()
        if calls and all(map(messages.is_usual_call, calls)):
            others.remove("tool_calls")
            for index, call in enumerate(calls):
                path = (*place.path, "tool_calls", index, "args")
                label = [("→ ", "dim"), (call["name"], "data bold"), (f" {call['id']}", "faint")]
                yield from self._branch(_Place(path, call["args"], place.depth), label)
        yield from self._named_parts(place, fields, others)

    def _named_parts(
        self, place: _Place, fields: Mapping[Any, Any], names: list[Any]
    ) -> Iterator[Block]:
        """A call that replaces an old text with a new one shows the two as a diff."""
        edit = None if self.display.raw else _old_and_new(fields)
        yield from self._parts(place, fields, [each for each in names if each not in (edit or ())])
        if edit:
            old, new = edit
            shown_as = _Place((*place.path, new), fields[new], place.depth)
            label = [(old, "key"), (" → ", "dim"), (new, "key")]
            yield self._item(shown_as, partial(wrap, label, margin=(place.indent, "")))
            key = Part(self.scope, shown_as.path)
            yield from text_diff(fields[old], fields[new], key, place.indent, whole=True)

    def _parts(self, place: _Place, parts: Any, steps: Sequence[Any]) -> Iterator[Block]:
        """`parts` is a list or a mapping, and `steps` those of its indexes or keys to show."""
        holder = parts if isinstance(parts, Mapping) else None
        rest = Part(self.scope, place.path, rest=True)
        talk = holder is None and messages.message_of(parts[-1]) is not None
        limit = self.limit // 2 if talk else self.limit
        first, last = 0, len(steps)
        if last > limit + 1 and not self.display.whole and rest not in self.display.toggled:
            first, last = (last - limit, last) if talk else (0, limit)

        def child(at: int) -> _Place:
            return _Place((*place.path, steps[at]), parts[steps[at]], place.depth, holder)

        def folded(start: int, end: int) -> Lazy:
            def make(offset: int) -> Item:
                each = child(start + offset)
                return self._item(each, partial(self._draw, each, None, False))

            return Lazy(end - start, make)

        if first:
            yield more(count(first, "earlier message"), rest, place.indent)
        # Only an open part needs looking into. The stretches between stay unread until drawn.
        opened = self._opened(place.path)
        for at in range(first, last) if self.display.whole or holder or opened else ():
            may_be_open = self.display.whole or steps[at] in opened or steps[at] == "content"
            if may_be_open and not is_short(parts[steps[at]]):
                yield folded(first, at)
                yield from self._branch(child(at))
                first = at + 1
        yield folded(first, last)
        if last < len(steps):
            yield more(f"{len(steps) - last:,} more", rest, place.indent)

    def _opened(self, path: Path) -> set[Any]:
        """The steps from `path` to those of its parts that do not start folded."""
        toggled = (each for each in self.display.toggled if isinstance(each, Part))
        paths = [self.focus, *(each.path for each in toggled if each.scope == self.scope)]
        return {each[-1] for each in paths if each and each[:-1] == path}


def _is_inline(place: _Place) -> bool:
    """Whether it stands whole beside its name."""
    value = place.value
    if isinstance(value, str) and len(value) <= PREVIEW_CHARACTERS and "\n" not in value:
        return True
    return value is MISSING or is_short(value) or place.attachment is not None


def _label(place: _Place) -> Span:
    """A part's name, as wide as those beside it, so that their values start in one column."""
    if not isinstance(place.name, str):
        return f"[{spelled(place.name)}]", "dim"
    name, beside = spelled(place.name), place.holder or {}
    is_lined_up = len(beside) <= _MOST_LINED_UP and "content" not in beside
    widths = [len(each) for each in beside if isinstance(each, str)] if is_lined_up else []
    return name.ljust(max((each for each in widths if each <= _WIDEST_NAME), default=0)), "key"


def _old_and_new(fields: Mapping[Any, Any]) -> tuple[str, str] | None:
    """The names of two texts such as `old_string` and `new_string`."""
    for ending in ("_string", "_str", "_text", "Text", "_content"):
        old, new = f"old{ending}", f"new{ending}"
        if isinstance(fields.get(old), str) and isinstance(fields.get(new), str):
            return old, new
    return None

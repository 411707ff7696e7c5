"""Rich's Markdown and highlighting, as our lines, and with nothing hidden.

Importing this is slow, so it waits until such text comes into view.
"""

from __future__ import annotations

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from copy import copy
from typing import ClassVar, Final, Self

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Heading, Markdown, MarkdownElement, TableDataElement
from rich.segment import Segment
from rich.style import Style
from rich.syntax import Syntax
from rich.text import Text
from rich.theme import Theme

from pausepoint.console.render.lines import Line, plain, wrap
from pausepoint.console.text import visible

_COLOURS: Final = {
    "blue": "key", "cyan": "data", "magenta": "human", "green": "ok", "yellow": "warn",
    "red": "bad", "black": "dim",
}  # fmt: skip
_ATTRIBUTES: Final = ("dim", "bold", "italic", "underline", "strike")
_THEME: Final = {
    "h1": "bold underline magenta", "h2": "bold magenta", "h3": "bold blue", "h4": "bold",
    "code": "cyan", "block_quote": "italic", "item.bullet": "blue", "item.number": "blue",
    "table.border": "dim", "table.header": "bold",
}  # fmt: skip
_CONSOLE: Final = Console(
    file=io.StringIO(),
    theme=Theme({f"markdown.{name}": style for name, style in _THEME.items()}),
    legacy_windows=False,
)
# What is not parsed stays in view as text: link targets, images, comments and HTML.
_PARSER: Final = (
    MarkdownIt("commonmark", {"html": False})
    .enable(["table", "strikethrough"])
    .disable(["link", "image", "reference", "autolink", "entity", "escape", "code", "lheading"])
)
_LINK: Final = re.compile(r"https?://[^\s)>\]]+")
_NOT_EMPHASIS: Final = re.compile(r"\w\*+\w|__")
"""As in `2*3*4` and `__init__`, whose marks Markdown would take away."""
_WIDEST: Final = 200
_NARROWEST: Final = 12


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Cell(TableDataElement):
    """Breaks a long word, where Rich's own cell would cut it."""

    def on_leave(self, context: object) -> None:
        self.content.overflow = "fold"


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {
        "heading_open": _Heading,
        "td_open": _Cell,
        "th_open": _Cell,
    }

    def showing(self, tokens: list[Token]) -> Self:
        """A copy for other tokens. Each new instance would build a parser, which is slow."""
        for token in tokens:
            for child in token.children or ():
                if child.type == "softbreak":  # In a letter or a chat, a line's end is meant.
                    child.type = "hardbreak"
        copied = copy(self)
        copied.parsed = tokens
        return copied


_MARKDOWN: Final = _Markdown("", code_theme="ansi_dark")


def code(source: str, language: str) -> Line:
    """The spans of `source`, with its newlines."""
    shown = visible(source)
    coloured = Syntax("", language or "text", theme="ansi_dark").highlight(shown)
    return _spans(Text(shown, spans=coloured.spans).render(_CONSOLE))


def markdown(source: str, width: int, fence: str | None = None) -> list[Line]:
    """`fence` is the language of a code block that began before `source`."""
    opening = [] if fence is None else [f"```{fence}"]
    rows = [*opening, *visible(source).expandtabs(4).split("\n")]
    lines: list[Line] = []
    done = len(opening)
    for tokens in _blocks(_PARSER.parse("\n".join(rows))):
        start, end = tokens[0].map or (done, done)
        lines += _as_written(rows[done:start], width)
        own = rows[max(start, done) : end]
        if tokens[0].type == "fence":
            lines += _fenced(own, tokens[0].info, width)
        else:
            lines += _rendered(tokens, own, width)
        done = max(done, end)
    return lines + _as_written(rows[done:], width)


def _blocks(tokens: list[Token]) -> Iterator[list[Token]]:
    """The tokens of each paragraph, list, table or other block at the top level."""
    start = 0
    for index, token in enumerate(tokens):
        if token.level == 0 and token.nesting <= 0:
            yield tokens[start : index + 1]
            start = index + 1


def _rendered(tokens: list[Token], rows: list[str], width: int) -> list[Line]:
    """A block as Rich draws it, unless that loses a letter or a digit.

    Markdown drops a table's surplus cells and renumbers lists, and a narrow pane crops deep ones.
    """
    if width < _NARROWEST or any(map(_NOT_EMPHASIS.search, rows)):
        return _as_written(rows, width)
    options = _CONSOLE.options.update_width(min(width, _WIDEST))
    drawn = [
        _spans(each)
        for each in _CONSOLE.render_lines(_MARKDOWN.showing(tokens), options, pad=False)
    ]
    filled = [number for number, line in enumerate(drawn) if plain(line).strip()]
    lines = drawn[filled[0] : filled[-1] + 1] if filled else []
    if not lines or _letters(rows) - _letters(map(plain, lines)):
        return _as_written(rows, width)
    return [_with_links(line) for line in lines] + [[]] * (not rows[-1].strip())


def _fenced(rows: list[str], info: str, width: int) -> list[Line]:
    head = rows[:1] if rows and rows[0].lstrip().startswith(("```", "~~~")) else []
    rest = rows[len(head) :]
    foot = rest[-1:] if rest and rest[-1].lstrip().startswith(("```", "~~~")) else []
    body = rest[: len(rest) - len(foot)]
    inside = wrap(code("\n".join(body), info.strip()), width, ("  ", "")) if body else []
    return [*_as_written(head, width, "dim"), *inside, *_as_written(foot, width, "dim")]


def _as_written(rows: list[str], width: int, style: str = "") -> list[Line]:
    return wrap([("\n".join(rows), style)], width) if rows else []


def _letters(rows: Iterable[str]) -> Counter[str]:
    return Counter(filter(str.isalnum, "".join(rows)))


def _with_links(line: Line) -> Line:
    marked: Line = []
    for text, style in line:
        at = 0
        for link in _LINK.finditer(text):
            marked += [(text[at : link.start()], style), (link[0], f"{style} key underline")]
            at = link.end()
        marked.append((text[at:], style))
    return marked


def _spans(segments: Iterable[Segment]) -> Line:
    return [(segment.text, _names(segment.style)) for segment in segments if segment.text]


def _names(style: Style | None) -> str:
    if not style:
        return ""
    colour = _COLOURS.get(style.color.name.removeprefix("bright_"), "") if style.color else ""
    attributes = (name for name in _ATTRIBUTES if getattr(style, name))
    return " ".join(filter(None, (colour, *attributes)))

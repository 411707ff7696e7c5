"""Which kind of text a value is, and how to draw it as Markdown or as code."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from typing import Any, Final

from pausepoint.console.render.document import Lazy, chunked
from pausepoint.console.render.lines import Line, Span, wrap

_SUFFIXES: Final = {
    "markdown": ".md", "python": ".py", "bash": ".sh", "sql": ".sql", "json": ".json",
    "javascript": ".js", "typescript": ".ts", "yaml": ".yaml", "toml": ".toml", "html": ".html",
    "css": ".css", "go": ".go", "rust": ".rs", "java": ".java", "diff": ".diff",
}  # fmt: skip
_BY_NAME: Final = {
    "command": "bash", "cmd": "bash", "shell": "bash", "sql": "sql", "diff": "diff",
    "patch": "diff",
}  # fmt: skip
_FILE_NAMES: Final = ("file_path", "path", "filename", "file")
_FILE_TEXTS: Final = ("content", "contents", "text", "file_text")
_BY_START: Final = {
    "json": r'\A\s*(\{\s*"|\[\s*[\[{"])',
    "sql": r"\A\s*(SELECT|INSERT|UPDATE|DELETE|CREATE|ALTER|DROP|WITH) |\Aselect .* from ",
    "bash": r"\A#!.*sh\b",
    "python": r"\A(import [\w.]+$|from [\w.]+ import |(async )?def \w+\(|class \w+[(:])",
    "markdown": r"^(#{1,6} |```|[-*] |\|.*\|\r?$)|\*\*\w",
}
_SAMPLE: Final = 4_000
_FENCE: Final = "\n```"


def language(text: str, name: Any = None, holder: Mapping[Any, Any] | None = None) -> str | None:
    """Judged by the field's `name`, a file name beside it in `holder`, or how the text starts.

    It decides only on styles: the same characters are shown whatever the answer.
    """
    if name in _FILE_TEXTS and holder:
        file = next((holder[each] for each in _FILE_NAMES if each in holder), None)
        for found, ending in _SUFFIXES.items():
            if isinstance(file, str) and file.lower().endswith(ending):
                return found
    if name in _BY_NAME:
        return _BY_NAME[name]
    start = text[:_SAMPLE]
    return next((found for found, sign in _BY_START.items() if re.search(sign, start, re.M)), None)


def suffix(text: str, name: Any = None) -> str:
    """The ending of a file name that makes an editor treat the text as what it is."""
    return _SUFFIXES.get(language(text, name) or "", ".txt")


def highlighted(code: str, language: str) -> Line:
    from pausepoint.console.render import rich_text

    return rich_text.code(code, language)


def marked_up(whole: str, language: str, margin: Span, key: Hashable, value: Any) -> Lazy:
    """Text of any length. Only the chunks in view are parsed."""

    def draw(start: int, end: int, width: int) -> list[Line]:
        from pausepoint.console.render import rich_text

        part = whole[start:end].replace("\r\n", "\n")
        if language != "markdown":
            return wrap(rich_text.code(part, language), width, margin)
        lines = rich_text.markdown(part, width - len(margin[0]), _open_fence(whole, start))
        return [[margin, *line] for line in lines]

    return chunked(whole, draw, key, value)


def _open_fence(whole: str, at: int) -> str | None:
    """The language of the code block that is open at `at`, if one is."""
    if (whole.count(_FENCE, 0, at) + whole.startswith("```", 0, at)) % 2 == 0:
        return None
    opening = whole.rfind(_FENCE, 0, at) + 1
    return whole[opening + 3 : whole.find("\n", opening)].strip()

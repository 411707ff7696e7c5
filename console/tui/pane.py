"""What the inbox and the tabs share: a source to read from, and a text to search for."""

from __future__ import annotations

from typing import ClassVar

from pausepoint.console.review.backend import Backend
from pausepoint.console.review.values import to_json
from pausepoint.console.text import count, visible, visible_json
from pausepoint.console.tui.base import Say
from pausepoint.console.tui.rows import Rows


class Pane(Rows):
    HINTS: ClassVar[tuple[str, ...]]
    """The keys that the footer offers while this has the focus, the most useful first."""
    SEARCH_TITLE: ClassVar[str]
    SEARCH_EXAMPLE: ClassVar[str]

    def __init__(self, backend: Backend, id: str | None = None) -> None:
        super().__init__(id)
        self.backend = backend
        self.search_text = ""

    async def search(self, typed: str) -> None:
        """Set `search_text` and show what it finds, or raise why it is malformed."""
        raise NotImplementedError

    def search_remark(self) -> str:
        """What there is to say about the search, such as that it found nothing."""
        return ""

    def search_words(self) -> list[str]:
        """What a search can be completed with. This may block."""
        return []

    def action_match(self, direction: int) -> None:
        """Go to the next or the previous thing found."""
        self.action_step(direction)

    def say(self, sentence: str, style: str = "ok") -> None:
        self.post_message(Say(sentence, style))

    def copy(self, value: object) -> None:
        plain = to_json(value)
        copied = visible(plain) if isinstance(plain, str) else visible_json(plain, indent=2)
        self.app.copy_to_clipboard(copied)
        short = len(copied) < 40 and copied.isprintable()
        self.say(f"Copied {copied if short else count(len(copied), 'character')}.")

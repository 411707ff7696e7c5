"""The Review tab: why a run waits, and all that approving it would act on."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator

from pausepoint.console.render import state, thread
from pausepoint.console.render.document import Block, Document
from pausepoint.console.render.keys import Action, Asked, Part, owner
from pausepoint.console.tui.reading import Reading
from pausepoint.console.tui.rows import Position
from pausepoint.console.tui.tabs.tab import ThreadTab


class ReviewTab(ThreadTab):
    HINTS = ("a", "r", "c", "F", "u", "x", "enter", "e", "slash", "v", "escape", "s", "f", "d", "y")

    def take(self, reading: Reading) -> None:
        was = self.reading
        super().take(reading)
        if reading is not was:
            # A new revision is read from its top, unless all that is new is the reader's own edit.
            same = was is not None and was.view.revision == reading.view.revision
            self._placed &= same or (bool(reading.background.edits) and not reading.news)
            self.rebuild()

    def blocks(self, reading: Reading) -> Iterator[Block]:
        if reading.news_since:  # Worded afresh, since it says how long ago.
            yield from thread.news(reading.news_since, reading.view, reading.background.latest)
        yield from thread.review(reading.view, reading.background, self.shown_as, reading.saw)

    def start(self, reading: Reading, document: Document) -> None:
        """On the first question or call, else on the latest text, with the top still in view."""
        super().start(reading, document)
        view = reading.view
        keys: list[Hashable] = [Asked(question.id) for question in view.open[:1]]
        keys += [Action(0), Part(view.deciding[0].ns, state.latest_text(view.deciding[0]))]
        places = (at for key in keys if (at := document.find(key)) is not None)
        self.show(document, next(places, self.cursor), Position())

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        # On a question the workspace takes enter first, but the footer would show this tab's label.
        if action == "open" and isinstance(owner(self.key), Asked):
            return not self.query_ancestor("Workspace").check_action("act", ("answer", "asked"))
        return super().check_action(action, parameters)

    def shows(self, calls: Collection[Hashable]) -> bool:
        in_view = set(map(owner, self.keys_in_view()))
        folded = any(owner(key) in calls for key in self.toggled)
        whole = self.shows_all(lambda key: owner(key) in calls)
        return whole and not folded and in_view.issuperset(calls)

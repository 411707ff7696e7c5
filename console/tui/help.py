"""The list of keys, made from the widgets' own bindings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Final

from textual.binding import Binding

from pausepoint.console.render.document import BLANK, Block, heading, text
from pausepoint.console.review.views import SourceInfo
from pausepoint.console.tui.inbox import Inbox
from pausepoint.console.tui.keys import spelled
from pausepoint.console.tui.rows import Rows
from pausepoint.console.tui.tabs.history import HistoryTab
from pausepoint.console.tui.tabs.tab import ThreadTab
from pausepoint.console.tui.workspace import Workspace
from pausepoint.engine.checkpoint.team import Worker

_WITH_KEYS: Final = (Workspace, Inbox, ThreadTab, HistoryTab, Rows)


def all_keys() -> Iterator[tuple[str, list[Binding]]]:
    """The keys of the main screen that have a help text, by group."""
    for widget in _WITH_KEYS:
        bindings = [each for each in widget.BINDINGS if isinstance(each, Binding) and each.tooltip]
        yield widget.BINDING_GROUP_TITLE or "", bindings


def help_page(source: SourceInfo, workers: Sequence[Worker]) -> Iterator[Block]:
    if source.lacks:
        yield heading("What this source cannot give", style="warn bold")
        yield from (*(text((sentence, "")) for sentence in source.lacks), BLANK)
    if workers:
        yield heading("Workers that are alive", style="ok bold")
        for worker in workers:
            yield text((worker.name, "bold"), (f"  {', '.join(worker.graphs)}", "dim"))
        yield BLANK
    for title, bindings in all_keys():
        yield heading(title)
        for binding in bindings:
            keys = " ".join(map(spelled, binding.key.split(",")))
            yield text((f"{keys:<15}", "key bold"), (binding.tooltip, ""))
        yield BLANK
    yield text((f"{'ctrl+p':<15}", "key bold"), ("Search the commands", ""))

"""Which flow an acting key starts. Importing this brings in the editors, so it is done late."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pausepoint.console.tui.flows.branching import Branching
from pausepoint.console.tui.flows.bulk import Bulk
from pausepoint.console.tui.flows.deciding import Deciding
from pausepoint.console.tui.tabs.review import asked_by

if TYPE_CHECKING:
    from pausepoint.console.tui.screen import Console


async def act(console: Console, action: str) -> None:
    deciding, branching = Deciding(console), Branching(console)
    decider = Bulk(console) if console.inbox.marked else deciding
    asked = asked_by(console.detail.rows.key)
    on_call = asked and any(ask.calls for ask in deciding.review.open if ask.id == asked.id)
    if on_call and action in ("edit", "edit_outside", "decide"):
        await deciding.decide_calls(edit=action != "decide")
        return
    await {
        "approve": decider.approve,
        "reject": decider.reject,
        "decide": deciding.answer,
        "step": deciding.step,
        "edit": branching.edit,
        "edit_outside": lambda: branching.edit(outside=True),
        "skip": branching.skip,
        "fork": branching.fork,
        "new_run": branching.new_run,
        "breakpoint": branching.toggle_breakpoint,
    }[action]()

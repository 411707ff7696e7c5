"""Which flow a key starts, given what is marked and what is selected."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from pausepoint.console.render.keys import Asked, owner
from pausepoint.console.tui.detail import Detail
from pausepoint.console.tui.flows.branching import Branching
from pausepoint.console.tui.flows.bulk import Bulk
from pausepoint.console.tui.flows.deciding import Deciding
from pausepoint.console.tui.flows.flow import Outcome
from pausepoint.console.tui.inbox import Inbox


async def run_flow(name: str, inbox: Inbox, detail: Detail) -> Outcome | None:
    deciding, branching = Deciding(inbox, detail), Branching(inbox, detail)
    decider = Bulk(inbox, detail) if inbox.marked else deciding
    flows: dict[str, Callable[[], Awaitable[Outcome | None]]] = {
        "approve": decider.approve,
        "approve_with_note": decider.approve_with_note,
        "reject": decider.reject,
        "answer": deciding.answer,
        "accept_changes": deciding.accept_changes,
        "ask_again": deciding.ask_again,
        "step": deciding.step,
        "edit": branching.edit,
        "edit_outside": lambda: branching.edit(outside=True),
        "undo": branching.undo,
        "skip": branching.skip,
        "fork": branching.fork,
        "new_run": branching.new_run,
        "breakpoint": branching.breakpoint,
        "diff": branching.diff,
    }
    view, selected = detail.view, owner(detail.tab.key)
    if view and view.thread.queued:
        flows["undo"] = deciding.withdraw
    with_calls = [question.id for question in view.open if question.calls] if view else []
    if isinstance(selected, Asked) and selected.id in with_calls:
        flows["edit"] = flows["edit_outside"] = lambda: deciding.decide_calls(edit=True)
    return await flows[name]()

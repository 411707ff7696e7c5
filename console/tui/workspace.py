"""The two panes, and the keys that work in both."""

from __future__ import annotations

from typing import ClassVar, Final

from textual import getters
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal

from pausepoint.console.render.keys import Asked, owner
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.inbox import short_id
from pausepoint.console.review.views import CodeStatus
from pausepoint.console.tui.base import BaseApp, Say, briefly, in_background
from pausepoint.console.tui.detail import TABS, Detail
from pausepoint.console.tui.inbox import Inbox, InboxFrame
from pausepoint.console.tui.keys import DOUBLED, Press, bind, spelled
from pausepoint.console.tui.offers import offers

_WIDE: Final = 124
"""From this many columns on, the inbox gets the room for a table."""
_RUN_AT_ONCE: Final = ("approve", "approve_with_note", "step", "ask_again")
"""The flows that may set nodes going with no preview, unless runs are marked."""


def _acting(key: str, flow: str, help: str, **labels: str) -> list[BindingType]:
    """A key that starts a flow. The footer shows the label of the first offer that holds.

    When none holds the key still works, so that the flow can say why it cannot be done.
    """
    offered = [bind(key, f"act({flow!r}, {offer!r})", label) for offer, label in labels.items()]
    return [*offered, bind(key, f"act({flow!r})", help=help)]


class Workspace(Horizontal):
    app = getters.app(BaseApp)

    BLANK = True
    BINDING_GROUP_TITLE = "Decide, change and debug"
    BINDINGS: ClassVar[list[BindingType]] = [
        *_acting(
            "a", "approve", "Approve, answer or retry, then go to the next run",
            marked="approve marked", agree="agree", answer="answer", retry="retry",
            resume="approve",
        ),
        *_acting("r", "reject", "Reject, with a reason", marked="reject marked", reject="reject"),
        *_acting(
            "c", "accept_changes", "Answer a changed question, and accept those changes",
            changed="accept changes",
        ),
        *_acting("F", "ask_again", "Have the question asked afresh", edited="ask afresh"),
        *_acting(
            "u", "undo", "Take back the last edit, or a queued decision",
            withdraw="withdraw", undo="undo",
        ),
        bind("x", "cancel_run(True)", "cancel"),
        bind("x", "cancel_run(False)", help="Cancel the run in progress"),
        bind("enter", "act('answer', 'asked')", "decide"),
        bind("enter", "enter_detail"),
        *_acting("e", "edit", "Edit the selected value, or a call's arguments", edit="edit"),
        *_acting("E", "edit_outside", "Edit the selected value in $EDITOR"),
        *_acting("s", "skip", "Skip ahead, as if a node had run", skip="skip"),
        *_acting("f", "fork", "Replay, branch or copy from the selected checkpoint", fork="fork"),
        *_acting("n", "new_run", "Start a new run", new="new"),
        *_acting("A", "approve_with_note", "Approve, with a note for the log"),
        *_acting("full_stop", "step", "Run one superstep", resume="step"),
        *_acting("b", "breakpoint", "Set or clear a breakpoint", breakpoints="breakpoint"),
        *_acting("d", "diff", "Diff against the parent, or two marked checkpoints", thread="diff"),
        bind("w", "writer", "who wrote", "Go to the step that last wrote the selected key"),
        bind("i", "internals", "internals", "Show or hide the internal channels"),
        bind("R", "reload_code(True)", "reload code"),
        bind("R", "reload_code(False)", help="Load the graphs' code again"),
        bind("asterisk", "mark_all", help="Mark every paused run that the filter shows"),
        bind("space", "mark"),
        bind("J", "other_run(1)", help="To the next run, from either pane"),
        bind("K", "other_run(-1)", help="To the previous run"),
        bind("tab,shift+tab", "other_pane", help="To the other pane"),
        bind("h,left", "to_inbox", help="To the inbox"),
        bind("l,right", "to_detail", help="To the selected run"),
        *(
            bind(str(number), f"tab({name!r})", help=f"The {name.title()} tab")
            for number, name in enumerate(TABS, 1)
        ),
        bind("z", "toggle_inbox", help="Hide or show the inbox"),
        bind("Z", "toggle_detail", "table", "Hide or show the run: the inbox becomes a table"),
        bind("t", "app.toggle_theme", help="Switch between dark and light"),
        bind("question_mark", "app.keys", "help", "List the keys"),
        bind("q", "app.quit", "quit", "Quit"),
    ]  # fmt: skip

    def __init__(self, inbox: Inbox, detail: Detail) -> None:
        super().__init__()
        self.inbox, self.detail = inbox, detail
        self.busy = False
        """A flow is under way."""
        self.code: CodeStatus = "unloaded"
        self._frame = InboxFrame(inbox)
        self._offered: set[str] = set()

    def compose(self) -> ComposeResult:
        self._frame.set_class(self.app.size.width >= _WIDE, "-wide", update=False)
        yield from (self._frame, self.detail)

    def on_resize(self) -> None:
        self._frame.set_class(self.app.size.width >= _WIDE, "-wide")

    def on_inbox_changed(self) -> None:
        self._follow_selection()
        self.update_offers()

    def on_detail_changed(self) -> None:
        self.update_offers()
        self.refresh_bindings()

    def on_descendant_focus(self) -> None:
        self.update_offers()

    def on_rows_moved(self) -> None:
        self.update_offers()

    def update_offers(self) -> None:
        """Cheap enough for every move of the cursor, which working out the footer is not."""
        offered = self._offers()
        offered |= {"filtered"} if self.inbox.search_text else set()
        offered |= {"running here"} if self.detail.running_here else set()
        if offered != self._offered:
            self._offered = offered
            self.refresh_bindings()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        in_inbox = self.screen.focused is self.inbox
        match action:
            case "act" if len(parameters) > 1:
                return parameters[1] in self._offers()
            case "cancel_run":
                return parameters == (self.detail.running_here is not None,)
            case "reload_code":
                return parameters == ("stale code" in self._offers(),)
            case "enter_detail":
                return in_inbox
            case "mark":
                return not in_inbox and self.detail.tab_name != "history"
        return True

    def action_act(self, flow: str, offer: str = "") -> None:
        """`offer` only tells `check_action` which of a key's labels this is."""
        press = self.app.keyboard.last
        runs_at_once = flow in _RUN_AT_ONCE and not (
            flow.startswith("approve") and self.inbox.marked
        )
        if runs_at_once and press.gap <= DOUBLED:
            return
        self._follow_selection()

        async def act() -> None:
            try:
                await self._act(flow, press if runs_at_once else None)
            finally:
                self.busy = False

        self.busy = True
        in_background(self, act)

    def action_cancel_run(self, running: bool) -> None:
        if run := self.detail.running_here:
            run.cancel()
            remark = "A sync node keeps its thread until it returns."
            self.post_message(Say(f"Cancelling {short_id(run.thread_id)}. {remark}", "warn"))
        else:
            self.post_message(Say("This console is not running this thread.", "bad"))

    async def action_reload_code(self, stale: bool) -> None:
        await self.screen.run_action("reload_code")

    def action_mark(self) -> None:
        self.inbox.action_mark()

    async def action_mark_all(self) -> None:
        await briefly(self, self.inbox.mark_all)

    def action_other_run(self, direction: int) -> None:
        if self.inbox.listing:
            self.inbox.go_to(self.inbox.cursor + direction)

    async def action_other_pane(self) -> None:
        if self.screen.focused is self.inbox:
            await self.action_to_detail()
        else:
            self.action_to_inbox()

    def action_to_inbox(self) -> None:
        self._frame.display = True
        self.screen.set_focus(self.inbox)

    async def action_to_detail(self) -> None:
        await self.action_tab(self.detail.tab_name)

    async def action_enter_detail(self) -> None:
        await self.action_to_detail()

    async def action_tab(self, name: str) -> None:
        self._follow_selection()
        self.remove_class("-table")
        await briefly(self, lambda: self.detail.open(name))

    async def action_writer(self) -> None:
        await briefly(self, self.detail.go_to_writer)

    async def action_internals(self) -> None:
        await briefly(self, self.detail.toggle_internals)

    async def action_toggle_inbox(self) -> None:
        await self.action_to_detail()
        self._frame.display = not self._frame.display

    def action_toggle_detail(self) -> None:
        self.action_to_inbox()
        self.toggle_class("-table")

    def _offers(self) -> set[str]:
        detail = self.detail
        found = offers(detail.backend.source, detail.reading, self.code, detail.tab.key)
        if self.inbox.marked and not self.detail.backend.source.read_only:
            return {"marked"}
        in_detail = self.screen.focused is self.detail.tab
        asked = in_detail and isinstance(owner(self.detail.tab.key), Asked) and "resume" in found
        return found | {"asked"} if asked else found

    def _follow_selection(self) -> None:
        selected = self.inbox.selected
        self.detail.select(selected and selected.thread_id, bool(self.inbox.search_text))

    async def _act(self, flow: str, guarded: Press | None) -> None:
        # The dialogs are imported only now, so that the first screen does not wait for them.
        from pausepoint.console.tui.flows.routes import run_flow

        if guarded and await self.app.keyboard.is_held(guarded):
            return
        await self.detail.load()
        if guarded and self.detail.view and "resume" in self.detail.view.allowed:
            await self._require_seen(guarded)
        if outcome := await run_flow(flow, self.inbox, self.detail):
            self.post_message(Say(outcome.sentence))
            await self.inbox.reload(outcome.select)
            self._follow_selection()
            if outcome.select:
                await self.detail.open("review", focus=False)

    async def _require_seen(self, press: Press) -> None:
        """Nothing may run on a key that was pressed before the run was there to be read."""
        again = f"press {spelled(press.key)} again"
        if self.has_class("-table"):
            self.remove_class("-table")
            raise RequestError(f"Nothing ran: the run was hidden. Read it, then {again}.")
        if self.detail.news_unread:
            self.detail.news_unread = False
            await self.detail.open("review", focus=False)
            raise RequestError(
                "This run changed while you were reading it, so nothing was approved. "
                f"Review the change, then {again}."
            )
        if press.at < self.detail.drawn_at:
            raise RequestError(
                f"Nothing ran: this had only just been drawn. Read it, then {again}."
            )

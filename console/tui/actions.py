"""What each key of the main screen does."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Final

from pausepoint.console.desk import MISSING, DeskError, Run, StorageError, parse_filter, to_json
from pausepoint.console.text import count, visible, visible_json
from pausepoint.console.tui.changes import change_blocks
from pausepoint.console.tui.dialogs import Dialog
from pausepoint.console.tui.ink import DARK, LIGHT
from pausepoint.console.tui.items import BLANK, Block, heading, text
from pausepoint.console.tui.keys import DOUBLED, GROUPS, REPEAT_DELAY, REPEAT_GAP
from pausepoint.console.tui.tabs.history import Step
from pausepoint.console.tui.tabs.review import asked_by
from pausepoint.console.tui.tree import Part

if TYPE_CHECKING:
    from pausepoint.console.tui.screen import Console

_MOST_MARKS: Final = 1_000
_ACTING: Final = frozenset(
    {"approve", "reject", "edit", "edit_outside", "skip", "fork", "new_run", "step", "breakpoint"}
)


class Actions:
    """Keys take effect one after another, each on what the one before has brought up."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self.desk, self.inbox, self.detail = console.desk, console.inbox, console.detail
        self.say = console.status.say
        self.busy = False
        """An action is under way. Keys typed meanwhile were meant for its dialog, not for here."""
        self._busy_since = 0.0
        self._turn = asyncio.Lock()
        self._last = ("", 0.0)
        self._filter_text = ""

    def perform(self, action: str, key: str, at: float) -> None:
        (previous, then), self._last = self._last, (key, at)
        if self.busy:
            # Waiting for a graph that never loads must not be a trap.
            if key == "ctrl+c" or (action == "quit" and at - self._busy_since > REPEAT_DELAY):
                self.console.spawn(self.quit())
        elif action == "quit":
            self.console.spawn(self.quit())
        elif action == "filter":
            self.begin_filter()
        elif action == "move" and self.console.pane is self.inbox.rows and not self._turn.locked():
            self.inbox.rows.navigate(key)
        elif action in _ACTING:
            gap = at - then if previous == key else REPEAT_DELAY
            if not self._runs_at_once(action) or (gap > DOUBLED and self._was_drawn(at)):
                self._begin(action, key, at, gap)
            elif gap > DOUBLED and self.detail.reading:
                self.say(f"Nothing ran: this had only just been drawn. Press {key} again.", "warn")
        else:
            self.console.spawn(self._in_turn(getattr(self, action), key))

    # Moving

    async def move(self, key: str) -> None:
        history = self.detail.history
        if key in ("G", "end") and self.detail.tab is history and not history.query:
            history.wanted = sys.maxsize
            await self.detail.load()
        self.console.pane.navigate(key)

    async def other_run(self, key: str) -> None:
        self.inbox.rows.navigate(key.lower())

    async def pane(self, key: str) -> None:
        in_inbox = self.console.pane is self.inbox.rows
        to_detail = key in ("l", "right") or (key.endswith("tab") and in_inbox)
        self.console.focus_pane(self.detail.rows if to_detail else self.inbox.rows)

    async def tab(self, key: str) -> None:
        self.console.focus_pane(self.detail.rows)
        await self.detail.switch(int(key) - 1)

    async def open(self, key: str) -> None:
        detail, selected = self.detail, self.detail.rows.key
        asked = asked_by(selected)
        if self.console.pane is self.inbox.rows:
            self.console.focus_pane(detail.rows)
        elif isinstance(selected, Step):
            detail.state.visiting = detail.history.selected
            await detail.switch(1)
        elif asked and detail.reading:
            self._begin("decide", key, time.monotonic(), REPEAT_DELAY)
        elif selected is not None:
            detail.tab.toggled ^= {selected}
            await detail.load()
            detail.rebuild()

    async def back(self, key: str) -> None:
        detail, history = self.detail, self.detail.history
        if detail.tab is detail.state and detail.state.visiting:
            detail.state.visiting = None
            await detail.switch(2)
        elif detail.tab is history and (history.marked or history.query):
            history.marked, history.query = [], history.query if history.marked else ""
            history.wanted_step = step if isinstance(step := detail.rows.key, Step) else None
            await detail.load()
            detail.rebuild()
        elif self.inbox.marked:
            self.inbox.marked.clear()
            self.inbox.redraw()
        elif self.console.pane is detail.rows:
            self.console.focus_pane(self.inbox.rows)
        elif self.inbox.filter_text:
            await self._apply_filter("")

    async def zoom(self, key: str) -> None:
        shown = self.inbox.display
        self.console.focus_pane(self.detail.rows)
        self.inbox.display = not shown

    # Finding

    def type_filter(self, key: str, pasted: bool = False) -> None:
        status = self.console.status
        typed, hint = status.typing or ("", "")
        edits = {
            "backspace": typed[:-1],
            "ctrl+w": typed.rstrip().rpartition(" ")[0],
            "ctrl+u": "",
            "escape": "",
            "space": typed + " ",
        }
        now = typed + key if pasted or len(key) == 1 else edits.get(key, typed)
        status.typing = None if key in ("enter", "escape") and not pasted else (now, hint)
        status.redraw()
        self._filter_text = now
        if now != typed or key == "enter":
            self.console.spawn(self._in_turn(self._apply_typed, ""))

    def begin_filter(self) -> None:
        searching = self._searching()
        hint = (
            "node:NAME key:NAME step:N, or text that a step wrote"
            if searching
            else "status:paused node:NAME graph:NAME, or any text"
        )
        self.console.status.typing = (
            self.detail.history.query if searching else self.inbox.filter_text,
            hint,
        )
        self.console.status.redraw()

    async def mark(self, key: str) -> None:
        history, row = self.detail.history, self.inbox.selected
        if self._searching() and (entry := history.selected):
            others = [each for each in history.marked if each != entry]
            history.marked = others if entry in history.marked else [*others[-1:], entry]
            self.detail.rows.redraw()
        elif row:
            if self.inbox.marked.pop(row.thread_id, None) is None:
                self.inbox.marked[row.thread_id] = row.revision
            self.inbox.rows.navigate("j")
            self.inbox.redraw()

    async def mark_all(self, key: str) -> None:
        query = self.inbox.query_in_force
        query = query._replace(statuses=query.statuses or ("paused",))
        rows = await asyncio.to_thread(self.desk.reader.list_threads, query, limit=_MOST_MARKS)
        self.inbox.marked = {row.thread_id: row.revision for row in rows}
        self.inbox.redraw()
        most = ", the most at one time" if len(rows) == _MOST_MARKS else ""
        self.say(f"Marked {count(len(rows), 'run')}{most}.")

    async def diff(self, key: str) -> None:
        if (reading := self.detail.reading) is None:
            return
        review, history = reading.review, self.detail.history
        after, before = await self.detail.selected_frame(), None
        if self.detail.tab is history and history.marked:
            marked = [
                await asyncio.to_thread(self.desk.frame, review, each.ns, each.id)
                for each in history.marked
            ]
            pair = sorted([*marked, after][:2], key=lambda frame: frame.id)
            before, after = (None if pair[0].id == pair[1].id else pair[0]), pair[1]
        elif self.detail.tab_number == 0:
            before = reading.background.previous

        def read() -> list[Block]:
            changes = self.desk.diff(review, after, before)
            return list(change_blocks(changes)) or [text(("No value differs.", "dim"))]

        blocks = await asyncio.to_thread(read)
        title = (
            f"Step {before.step} → step {after.step}"
            if before
            else f"What step {after.step} changed"
        )
        await Dialog(title, lambda: blocks, None, large=len(blocks) > 12).ask(self.console)

    async def who_wrote(self, key: str) -> None:
        selected, reading = self.detail.rows.key, self.detail.reading
        if not (reading and isinstance(selected, Part) and isinstance(selected.scope, str)):
            raise DeskError("Select a value in Review or State first.")
        frame = await self.detail.selected_frame(selected.scope)
        writers = await asyncio.to_thread(self.desk.last_writes, reading.review, frame)
        if (entry := writers.get(selected.path[0])) is None:
            raise DeskError(f"No step wrote {selected.path[0]!r}.")
        self.detail.history.query, self.detail.history.wanted_step = "", Step(entry.ns, entry.id)
        await self.tab("3")

    async def internals(self, key: str) -> None:
        self.detail.state.internals = not self.detail.state.internals
        await self.tab("2")
        self.detail.rebuild()
        self.say(
            f"Internal channels are {'shown' if self.detail.state.internals else 'hidden'}.", "dim"
        )

    # The console itself

    async def copy(self, key: str) -> None:
        item = self.detail.rows.item if self.console.pane is self.detail.rows else None
        value = self.detail.thread_id if item is None or item.value is MISSING else item.value
        if value is not None:
            plain = to_json(value)
            copied = visible(plain) if isinstance(plain, str) else visible_json(plain, indent=2)
            self.console.app.copy_to_clipboard(copied)
            short = len(copied) < 40 and copied.isprintable()
            self.say(f"Copied {copied if short else count(len(copied), 'character')}.")

    async def theme(self, key: str) -> None:
        app = self.console.app
        app.theme = LIGHT.name if app.current_theme.dark else DARK.name

    async def palette(self, key: str) -> None:
        self.console.app.action_command_palette()

    async def help(self, key: str) -> None:
        await Dialog("Keys", _help, None, large=True).ask(self.console)

    async def cancel_run(self, key: str) -> None:
        run = self.desk.runs.get(self.detail.thread_id or "")
        if run is None or run.finished:
            raise DeskError(
                "This console is not running this thread, so there is nothing to cancel."
            )
        run.cancel()
        self.say(
            f"Cancelling {run.thread_id}. A sync node keeps its thread until it returns.", "warn"
        )

    async def quit(self) -> None:
        if running := await asyncio.to_thread(self._in_progress, list(self.desk.runs.values())):
            names = ", ".join(run.thread_id for run in running[:5])
            about = [
                text((f"{count(len(running), 'run')} in progress: ", "warn bold"), (names, "")),
                text(("Quitting cancels them. Each can be continued from its last step.", "")),
            ]
            if not await Dialog("Quit?", lambda: about, "quit").ask(self.console):
                return
            for run in running:
                run.cancel()
            await asyncio.gather(*(asyncio.to_thread(run.settle) for run in running))
        self.console.app.exit()

    def _in_progress(self, runs: list[Run]) -> list[Run]:
        """A cancelled run has ended, but its sync node may not have."""
        running = [run for run in runs if not run.finished]
        with suppress(StorageError):  # A lost database must not keep anyone from quitting.
            for run in runs:
                if run.cancelled and run not in running:
                    thread = self.desk.reader.get_thread(run.thread_id)
                    running += [run] if thread and thread.status == "running" else []
        return running

    async def _in_turn(self, handler: Callable[[str], Awaitable[None]], key: str) -> None:
        async with self._turn:
            await self.detail.load()
            await handler(key)
        self.console.status.redraw()

    def _was_drawn(self, at: float) -> bool:
        reading = self.detail.reading
        shown = reading is not None and reading.review.thread_id == self.detail.thread_id
        return shown and at >= self.detail.drawn_at

    def _runs_at_once(self, action: str) -> bool:
        """Whether a key may set nodes going with no preview."""
        return action == "step" or (action == "approve" and not self.inbox.marked)

    def _begin(self, action: str, key: str, at: float, gap: float) -> None:
        self.busy, self._busy_since = True, at
        self.console.spawn(self._act(action, key, at, gap))

    async def _act(self, action: str, key: str, at: float, gap: float) -> None:
        from pausepoint.console.tui.flows.routes import act

        try:
            if action == "approve" and gap < REPEAT_DELAY:
                # This may be the first repeat of a held key. If it is, the second is on its way.
                await asyncio.sleep(REPEAT_GAP)
                if self._last[0] == key and self._last[1] > at:
                    return
            async with self._turn:
                await self.detail.load()
            if self._runs_at_once(action) and (self.detail.news_unread or not self._was_drawn(at)):
                self.detail.news_unread = False
                await self.detail.switch(0)
                raise DeskError(
                    "This run changed while you were reading it, so nothing was approved. "
                    f"Review the change, then press {key} again."
                )
            await act(self.console, action)
        finally:
            self.busy = False

    def _searching(self) -> bool:
        return self.console.pane is self.detail.rows and self.detail.tab is self.detail.history

    async def _apply_typed(self, key: str) -> None:
        typed, history = self._filter_text.strip(), self.detail.history
        if not self._searching():
            await self._apply_filter(typed)
        elif typed != history.query:
            history.query, history.selected = typed, None
            self.detail.start_over(history)
            await self.detail.load()

    async def _apply_filter(self, typed: str) -> None:
        if typed != self.inbox.filter_text:
            self.inbox.query_in_force = parse_filter(typed)
            self.inbox.filter_text, self.detail.filtered = typed, bool(typed)
            await self.inbox.reload(from_top=True)
            self.detail.thread_id = self.inbox.selected and self.inbox.selected.thread_id
            await self.detail.load(check=True)


def _help() -> Iterator[Block]:
    for number, (title, keys) in enumerate(GROUPS.items()):
        yield from ([BLANK] if number else [])
        yield heading(title)
        for key in keys:
            names = " ".join(
                key.keys[:5]
                if key.action == "tab"
                else key.keys[:2]
                if key.action != "pane"
                else ("tab", "h", "l")
            )
            yield text((f"{names:<17}", "key bold"), (key.help, ""))

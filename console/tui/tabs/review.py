"""The Review tab: why a run waits, and all that approving it would act on."""

from __future__ import annotations

import time
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Final, NamedTuple

from pausepoint.console.desk import (
    MISSING,
    Ask,
    Channel,
    Frame,
    Path,
    as_message,
    brief,
    describe,
    fields_of,
    items_of,
    node_path,
    same,
    value_at,
)
from pausepoint.console.text import age, count
from pausepoint.console.tui.changes import change_blocks
from pausepoint.console.tui.ink import Line, Span, fit, joined, width_of, wrap
from pausepoint.console.tui.items import BLANK, Block, Document, Item, heading, long_text, row, text
from pausepoint.console.tui.tabs.tab import Reading, Tab, standing, tally
from pausepoint.console.tui.tree import Part, Tree, about_of, is_short, shown_channel

_LIST_LIMIT: Final = 4
_MOST_SENDS: Final = 10
_ADVICE: Final = {
    "crashed": "Its process died. Retrying runs: ",
    "cancelled": "Cancelled. Continuing runs: ",
    "unfinished": "Unfinished: it waits at a breakpoint, runs elsewhere, or was killed. Next: ",
    "running": "Running: ",
}


class Asked(NamedTuple):
    """Selects a question, or one of its tool calls."""

    id: str
    call: int = 0


class ReviewTab(Tab):
    title = "Review"
    hints = ("a", "r", "e", "s", "f", "n", "/")

    def first(self, reading: Reading, document: Document) -> int:
        key: Hashable = None
        if asks := reading.review.open:
            key = Asked(asks[0].id)
        elif (frame := reading.review.deciding[0]) and (focus := latest_text(frame)):
            key = Part(frame.ns, focus)
        return (document.find(key) if key else None) or super().first(reading, document)

    def blocks(self, reading: Reading) -> Iterator[Block]:
        yield from reading.news
        yield from self._why(reading)
        edits = [] if reading.news else reading.background.edits
        if not any(ask.edited for ask in reading.review.open):
            for decision, changes in edits[:1]:
                summary = "; ".join(f"{change.key} {change.summary}" for change in changes)
                yield text((f"✎ {decision.reviewer} edited: ", "human"), (summary, ""))
        if changes := reading.background.changes:
            summary = "; ".join(f"{change.key} {change.summary}" for change in changes)
            yield row(("Since the last pause: ", "dim"), (summary, ""))
        yield from self._questions(reading)
        yield from self._states(reading)
        if not any(ask.edited for ask in reading.review.open):
            yield from _edits(reading)
        if changes:
            yield from (BLANK, heading("Changed since the last pause"))
            yield from change_blocks(changes, "since", glance=True)

    def _states(self, reading: Reading) -> Iterator[Block]:
        """Each subgraph at a breakpoint, then the whole graph: its pending calls and its values."""
        review = reading.review
        for frame in review.held:
            yield from (BLANK, heading(f"In {' › '.join(node_path(frame.ns))}"))
            yield from pending_blocks(frame, self.toggled)
            yield from self._table(reading, frame)
        if not review.open and review.deciding[-1] is review.head:
            yield from pending_blocks(review.head, self.toggled)
        yield BLANK
        if review.held:
            yield heading("In the whole graph")
        yield from self._table(reading, review.head)

    def _why(self, reading: Reading) -> Iterator[Block]:
        thread, last = reading.review.thread, reading.background.latest
        pending: Span = (tally(reading.review.runs) or "nothing; the run ends", "key bold")
        if reading.fault:
            yield text((reading.fault, "warn"), (" Press a to repair it.", "bold"))
        if failure := thread.failure if thread.status == "failed" else None:
            yield text((f"{failure.node or 'The run'} raised {failure.type}", "bad bold"))
            yield long_text(failure.message, key="failure", value=failure.traceback)
            yield text(("Retrying runs: ", ""), pending)
            # Python's row of carets points at nothing once the line above it is wrapped.
            lines = [line for line in failure.traceback.splitlines() if line.strip(" ^~")]
            cut = len(lines) > 8 and "traceback" not in self.toggled
            yield BLANK
            if cut:
                yield row(
                    (f"… {len(lines) - 8} earlier lines (enter)", "dim italic"), key="traceback"
                )
            shown_lines = "\n".join(lines[-8:] if cut else lines)
            yield long_text(shown_lines, "dim", key="traceback", value=failure.traceback)
        elif thread.status in _ADVICE:
            if thread.status == "crashed" and thread.summary:
                yield text((thread.summary.capitalize() + ".", "bad bold"))
            yield text((_ADVICE[thread.status], ""), pending)
        elif thread.status == "rejected" and last and last.action == "reject":
            yield text((f"Rejected by {last.reviewer}: ", "bold"), (last.note or "", ""))
        elif thread.status != "paused":
            yield text((f"This run is {standing(thread)}.", "bold"))
        elif not reading.review.open or (thread.gate and thread.gate.reason != "question"):
            yield text(("Approving runs: ", ""), pending)
            yield from self._output(reading)

    def _output(self, reading: Reading) -> Iterator[Block]:
        values = reading.review.deciding[0].values
        for node, wrote in reading.background.output.items():
            fields = fields_of(wrote) or ({"updates": wrote} if wrote else {})
            names = joined(((str(key), "key") for key in fields), (", ", ""))
            yield text((f"{node} wrote: ", ""), *(names or [("nothing", "dim")]))
            tree = Tree(("output", node), self.toggled, limit=_LIST_LIMIT)
            for key, value in fields.items():
                # What the state holds just as it was written is in the table below.
                if not same(value, values.get(key, MISSING)):
                    yield from tree.branch((key,), value, 1)

    def _questions(self, reading: Reading) -> Iterator[Block]:
        review = reading.review
        every = review.questions if review.open else ()
        for number, ask in sorted(
            enumerate(every, 1), key=lambda each: each[1].answer is not MISSING
        ):
            place = f" {number} of {len(every)}" if len(every) > 1 else ""
            where = (f"  {' › '.join(ask.path)}", "dim")
            if ask.answer is not MISSING:
                answer = (f"  {brief(ask.answer)}", "dim")
                yield row((f"✓ Question{place}", "ok"), answer, key=("answered", ask.id))
                continue
            title = "Approval" if ask.calls else "Question"
            if ask is not review.open[0]:
                yield BLANK
            yield heading(title + place, where, style="warn bold", key=Asked(ask.id))
            yield from question_blocks(ask, self.toggled)
        if any(ask.edited for ask in review.open):
            yield from _edits(reading)

    def _table(self, reading: Reading, frame: Frame) -> Iterator[Block]:
        focus = latest_text(frame)
        saw = {} if frame.ns else reading.saw
        previous = None if frame.ns else reading.background.previous
        channels = [each for each in frame.channels if not each.internal]
        channels.sort(
            key=lambda each: (
                each.is_blank,
                not is_short(each.value),
                (each.name,) != focus[:1],
            )
        )

        def cells(channel: Channel) -> list[Span]:
            version = "–" if channel.version is None else str(channel.version)
            was = previous.versions.get(channel.name) if previous else None
            moved = was not in (None, channel.version)
            seen = "/".join(str(versions.get(channel.name, "–")) for versions in saw.values())
            return [
                (channel.name, "dim" if channel.is_blank else "key bold"),
                (f"{was} → {version}", "warn") if moved else (version, ""),
                *([(seen, "dim")] if saw else []),
            ]

        reader = "/".join(saw) if len("/".join(saw)) <= 9 else "node"
        titles = ["channel", "version", *([f"{reader} saw"] if saw else [])]
        table = [[(title, "dim") for title in titles], *map(cells, channels)]
        widths = [max(width_of([each[at]]) for each in table) for at in range(len(titles))]

        def columns(spans: list[Span], width: int) -> Line:
            sizes = (min(size, max(9, width // 3)) for size in widths)
            padded = (fit([span], size, pad=True) for span, size in zip(spans, sizes, strict=True))
            return [span for cell in padded for span in (*cell, ("  ", ""))]

        yield Item(lambda width: [fit([*columns(table[0], width), ("value", "dim")], width)])
        tree = Tree(frame.ns, self.toggled, focus, _LIST_LIMIT)
        for spans, channel in zip(table[1:], channels, strict=True):

            def draw(width: int, spans: list[Span] = spans, own: Channel = channel) -> list[Line]:
                return _value_row(columns(spans, width), own, width)

            yield Item(draw, Part(frame.ns, (channel.name,)), channel.value)
            if not is_short(channel.value):
                yield from tree.body((channel.name,), channel.value)
        for node, versions in saw.items():
            if (version := frame.versions.get(trigger := f"branch:to:{node}")) is not None:
                due = (
                    f"{trigger} is at version {version}; {node} saw {versions.get(trigger, 'none')}"
                )
                yield text((due, "dim"))


def _value_row(start: Line, channel: Channel, width: int) -> list[Line]:
    """A row of a table. A short value that does not fit in it goes on the next line, whole."""
    value = channel.value
    last = shown_channel(channel) if is_short(value) else (about_of(value), "dim italic")
    if width_of([*start, last]) <= width or not is_short(value):
        return [fit([*start, last], width)]
    return [fit(start, width), *wrap([last], width, ("  ", ""))]


def question_blocks(ask: Ask, toggled: set[Hashable] | None = None) -> Iterator[Block]:
    """A question in full, with nothing folded."""
    toggled = set() if toggled is None else toggled
    if ask.edited:
        yield text(("⚠ Asked before the state was edited.", "warn"))
    if not ask.calls:
        yield from Tree(Asked(ask.id), toggled, whole=True).inside((), ask.value, 0)
    for index, call in enumerate(ask.calls):
        key = Asked(ask.id, index)
        allowed = (f"  {' · '.join(call.allowed)}", "dim")
        yield text(("→ ", "dim"), (call.name, "data bold"), allowed, key=key)
        if call.description:
            yield long_text(call.description, "italic", ("  ", ""), key)
        yield from Tree(key, toggled, whole=True).inside((), call.args, 1)


def pending_blocks(frame: Frame, toggled: set[Hashable]) -> Iterator[Block]:
    """The arguments of what is pending, which the table would cut short or leave out."""
    if not frame.next:
        return
    sends = frame.saved.checkpoint.get("pending_sends", [])
    # An agent sends each tool call as a task of its own. Those are shown as calls, below.
    calls = [call for value in frame.values.values() for call in _last_calls(value)]
    sends = [send for send in sends if not any(_carries(send.arg, call) for call in calls)]
    for index, send in enumerate(sends[:_MOST_SENDS]):
        yield from Tree(("send", frame.ns, index), toggled).branch((f"→ {send.node}",), send.arg)
    if len(sends) > _MOST_SENDS:
        yield row((f"… and {count(len(sends) - _MOST_SENDS, 'more task')}", "dim italic"))
    tree = Tree(frame.ns, toggled, whole=True)
    for key, value in frame.values.items():
        for index, call in enumerate(_last_calls(value)):
            path = (key, len(value) - 1, "tool_calls", index, "args")
            name = brief(value_at(call, ("name",)))
            yield text(("→ ", "dim"), (name, "data bold"), key=Part(frame.ns, path))
            yield from tree.inside(path, value_at(call, ("args",)), 2)


def asked_by(key: Hashable) -> Asked | None:
    """The question that an item belongs to."""
    owner = key.scope if isinstance(key, Part) else key
    return owner if isinstance(owner, Asked) else None


def latest_text(frame: Frame) -> Path:
    """The text or message most recently written. Prose comes before a word such as a status."""
    texts: dict[Path, str] = {}
    for key, value in frame.values.items():
        if isinstance(value, str):
            texts[key,] = value
        elif (items := items_of(value)) and (message := as_message(items[-1])):
            texts[key, len(items) - 1] = message.text
    ranked = {
        path: (" " in said[:200].strip(), frame.versions.get(path[0], 0), len(said))
        for path, said in texts.items()
    }
    return max(ranked, key=ranked.__getitem__, default=())


def _last_calls(value: Any) -> Sequence[Any]:
    items = items_of(value)
    last = as_message(items[-1]) if items else None
    return last.tool_calls if last else ()


def _carries(sent: Any, call: Any) -> bool:
    return any(same(value_at(sent, path), call) for path in (("tool_call",), (0,), ()))


def _edits(reading: Reading) -> Iterator[Block]:
    for decision, changes in reading.background.edits:
        when = (f"  {age(time.time() - decision.at)} ago", "dim")
        yield from (
            BLANK,
            heading(f"{decision.reviewer} {describe(decision)}", when, style="human bold"),
        )
        if decision.note:
            yield long_text(decision.note, "italic")
        yield from change_blocks(changes, ("edit", decision.number), glance=True)

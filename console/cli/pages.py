"""What the commands print for a person."""

from __future__ import annotations

import shlex
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Final

from pausepoint.console.cli.layout import changes, labelled, quoted, table
from pausepoint.console.cli.terminal import Line, Span, without_passwords
from pausepoint.console.desk import (
    EDIT,
    MISSING,
    Ask,
    Background,
    Decision,
    Desk,
    Form,
    Frame,
    HistoryRow,
    Plan,
    Review,
    Route,
    Shape,
    Status,
    ThreadRow,
    as_message,
    describe,
    diff_states,
    draw_graph,
    items_of,
    node_name,
    node_path,
    path_text,
)
from pausepoint.console.project import Options
from pausepoint.console.text import age, count, visible_json

_TONES: Final[dict[Status, str]] = {
    "paused": "waiting",
    "unfinished": "waiting",
    "running": "name",
    "failed": "bad",
    "crashed": "bad",
    "done": "good",
}
_BLANK: Final[Line] = ()


def status(name: Status) -> Span:
    return name, _TONES.get(name, "dim")


def listed(nodes: Sequence[str]) -> str:
    """Each node once, as in "check ×3, publish"."""
    times = dict.fromkeys(nodes, 0)
    for node in nodes:
        times[node] += 1
    return ", ".join(node if each == 1 else f"{node} ×{each}" for node, each in times.items())


def inbox(rows: Iterable[ThreadRow], width: int | None) -> Iterator[Line]:
    now = time.time()
    cells = (
        (
            (row.thread_id, "bold"),
            row.graph or "",
            ("damaged", "bad") if row.damaged else status(row.status),
            (age(now - row.updated_at), "dim"),
            row.summary or listed(row.next),
        )
        for row in rows
    )
    return table(("thread", "graph", "status", "age", "summary"), cells, width)


def headline(review: Review) -> Line:
    thread = review.thread
    where = ""
    if gate := thread.gate:
        inside = "".join(f"{node} › " for node in node_path(gate.ns))
        where = f" {gate.reason} {inside}{listed(gate.nodes)}"
        if gate.reason == "question":
            where = f" with {count(len(review.open), 'open question')}"
    elif thread.failure and thread.failure.node:
        where = f" in {thread.failure.node}"
    graph = f" · {thread.graph}" if thread.graph else ""
    about = f" · step {thread.step} · revision {review.revision}"
    return [(thread.thread_id, "bold"), graph, " · ", status(thread.status), where, (about, "dim")]


def situation(review: Review, background: Background | None = None) -> Iterator[Line]:
    """Why a thread has stopped, and what a decision on it would do."""
    thread = review.thread
    yield headline(review)
    if thread.status not in ("done", "rejected") and review.runs and not review.open:
        verb = {"paused": "Approving runs", "running": "Running"}.get(
            thread.status, "Resuming runs"
        )
        yield [f"{verb}: ", (listed(review.runs), "name")]
    if background and (latest := background.latest):
        unknown = ", outcome unknown" if thread.status == "crashed" else ""
        said = f"{latest.reviewer} {describe(latest)} {age(time.time() - latest.at)} ago{unknown}"
        yield [("Last decision: ", "dim"), said, f": {latest.note}" if latest.note else ""]
    if failure := thread.failure:
        yield _BLANK
        yield from quoted(failure.traceback or f"{failure.type}: {failure.message}", 0, "bad")
    for ask in review.questions if review.open else ():
        yield _BLANK
        yield from _question(ask)
    for node, wrote in background.output.items() if background else ():
        yield _BLANK
        yield from labelled([(f"{node} wrote", "bold")], wrote)
    for decision, edited in background.edits if background else ():
        yield _BLANK
        yield [(f"Edited by {decision.reviewer}", "bold")]
        yield from changes(edited, 1)
    if background and background.changes and thread.status == "paused":
        yield _BLANK
        yield [("Since the previous pause", "bold")]
        for change in background.changes:
            yield ["  ", (change.key, "name"), "  ", change.summary]


def proposal(review: Review) -> Iterator[Line]:
    """A thread among several that are decided at once, with every call that it waits to make."""
    yield headline(review)
    if not review.open:
        yield from quoted(review.thread.summary, 1)
        if review.runs != review.head.next:
            yield ["  Approving runs: ", (listed(review.runs), "name")]
        for key, value in (item for frame in review.deciding for item in frame.values.items()):
            if (items := items_of(value)) and (last := as_message(items[-1])) and last.tool_calls:
                yield from labelled([(f"{key}[-1]", "name")], items[-1], 1)
    for ask in review.open:
        for call in ask.calls:
            yield from labelled([("calls ", "dim"), (call.name, "name")], call.args, 1)
        if not ask.calls:
            yield from labelled([("asks", "dim")], ask.value, 1)


def state(desk: Desk, review: Review, frame: Frame, *, internal: bool = False) -> Iterator[Line]:
    """Each channel with its version and value. With `internal`, all that is known of it."""
    title = f"State of {' › '.join(node_path(frame.ns))}" if frame.ns else "State"
    yield _BLANK
    yield [(title, "bold"), (f"  checkpoint {frame.id} · step {frame.step}", "dim")]
    if frame is not review.head and frame.tasks:
        yield ["  Next from here: ", (listed([task.node for task in frame.tasks]), "name")]
    steps = desk.written_steps(review, frame) if internal else {}
    for channel in frame.channels:
        if not internal and (channel.internal or channel.is_blank):
            continue
        about = [] if channel.version is None else [f"v{_version(channel.version)}"]
        if internal:
            about += filter(None, (channel.kind, channel.reducer, channel.declared))
            about += [f"written in step {steps[channel.name]}"] if channel.name in steps else []
            about += (f"{node} saw v{_version(seen)}" for node, seen in channel.seen.items())
        label = [(channel.name, "name"), (f" ({', '.join(about)})" if about else "", "dim")]
        if channel.default:
            yield ["  ", *label, " ", channel.default, (" (default)", "dim")]
        else:
            yield from labelled(label, channel.value, 1)


def next_command(desk: Desk, review: Review, options: Options) -> Iterator[Line]:
    """The command that carries on from exactly what was shown."""
    if review.thread.status in ("done", "rejected", "running") or options.read_only:
        return
    words = ["pausepoint", *["--demo"] * options.demo]
    words += ["--db", without_passwords(options.db)] if options.db else []
    targets = options.graphs if desk.has_graphs else ["TARGET"]
    words += [word for target in targets for word in ("--graph", target)]
    thread = ["--", review.thread_id] if review.thread_id.startswith("-") else [review.thread_id]
    flags = ["--expect", review.revision]
    settings = review.thread.settings
    for option, names in (("--config", settings.withheld), ("--context", settings.context)):
        if names:
            flags += [option, "{" + ", ".join(f"{visible_json(name)}: ..." for name in names) + "}"]
    if plain := next((ask for ask in review.open if not ask.calls), None):
        flags += ["--interrupt", plain.id[:8]] * (len(review.open) > 1) + ["--value", "JSON"]
    words += ["resume", *flags, *thread] if len(thread) > 1 else ["resume", *thread, *flags]
    yield _BLANK
    yield [(f"To carry on: {shlex.join(words)}", "dim")]


def drawing(shape: Shape, route: Route | None) -> Iterator[Line]:
    """The graph, and beside each node whether it has run or is pending."""
    drawn = draw_graph(shape)
    names = {rows[1]: node for node, rows in drawn.rows.items() if node in shape["nodes"]}
    for number, cells in enumerate(drawn.cells):
        line: list[str | Span] = ["".join(cell.text for cell in cells)]
        if route and (node := names.get(number)):
            if times := route.visits[node]:
                line += [" ", ("✓" if times == 1 else f"✓ ×{times}", "good")]
            if node in route.pending:
                line += [" ", ("▶ pending", "waiting")]
        yield line


def history(rows: Iterable[HistoryRow], width: int | None) -> Iterator[Line]:
    def cells(row: HistoryRow) -> tuple[Span, ...]:
        entry = row.entry
        ran = listed([node_name(node) for node in entry.nodes if node != EDIT])
        if entry.source != "loop":
            made = {"update": "edited", "fork": "branched"}.get(entry.source, entry.source)
            ran = f"{made} as {ran}" if ran and entry.source == "update" else made
        inside = "".join(f"{node} › " for node in node_path(entry.ns))
        wrote = row.match or ", ".join(entry.keys)
        tone = "waiting" if entry.source == "update" else "" if row.current else "dim"
        return (
            (row.lanes.rstrip(), "name" if row.current else "dim"),
            (entry.id, "dim"),
            (str(entry.step), ""),
            (inside + ran + (f" → {wrote}" if wrote else ""), tone),
        )

    return table(("", "checkpoint", "step", "ran → wrote"), map(cells, rows), width)


def log(decisions: Iterable[Decision], *, values: bool) -> Iterator[Line]:
    for each in decisions:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(each.at))
        said = f" {describe(each)}" + (f": {each.note}" if each.note else "")
        yield [(when, "dim"), "  ", (each.thread_id, "bold"), "  ", (each.reviewer, "name"), said]
        if values and each.action == "answer":
            for question, answer in each.after.items():
                yield from labelled([("asked", "dim")], each.before.get(question, MISSING), 1)
                yield from labelled([("answered", "dim")], answer, 1)
        elif values:
            yield from changes(diff_states(each.before, each.after), 1)


def plan(found: Plan) -> Iterator[Line]:
    yield from changes(found.changes)
    if found.edit.checkpoint_id:
        yield [f"Branches from checkpoint {found.edit.checkpoint_id}."]
    if found.skipped:
        yield ["Skipped: ", (listed(found.skipped), "waiting")]
    yield ["Runs next: ", (listed(found.next) or "nothing", "name")]


def _question(ask: Ask) -> Iterator[Line]:
    answered = ask.answer is not MISSING
    title = "Answered" if answered else "Question"
    yield [(title, "bold"), " ", (ask.id, "dim"), " from ", (" › ".join(ask.path), "name")]
    if ask.edited and not answered:
        yield ["  ", ("Asked before the edit below.", "waiting")]
    for call in ask.calls:
        yield from labelled([("calls ", "dim"), (call.name, "bold")], call.args, 1)
        if call.description:
            yield from quoted(call.description, 2)
        if not answered:
            yield [("    --decide ", "dim"), " | ".join(call.allowed)]
    if not ask.calls:
        yield from labelled([("asks", "dim")], ask.value, 1)
    if answered:
        yield from labelled([("answer", "dim")], ask.answer, 1)
    elif ask.schema and not ask.calls:
        yield from _takes(ask.schema)


def _takes(schema: dict[str, Any]) -> Iterator[Line]:
    fields = Form.of(schema).fields
    if len(fields) == 1 and not fields[0].path:
        yield ["  ", ("takes ", "dim"), visible_json(schema)]
        return
    yield ["  ", ("takes an object with", "dim")]
    for field in fields:
        # The hint of any other kind begins by naming it.
        kind = "text" if field.kind == "text" else " | ".join(map(visible_json, field.choices))
        about = (kind, field.hint, "" if field.required else "optional", field.description)
        yield ["    ", (path_text(field.path), "name"), " ", ", ".join(filter(None, about))]


def _version(version: object) -> str:
    """LangGraph's are a padded counter, a dot and a random number."""
    return str(version).partition(".")[0].lstrip("0") or "0"

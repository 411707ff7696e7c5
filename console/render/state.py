"""The channels of one checkpoint: as a table for deciding, and in detail for debugging."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Final, TypeAlias

from pausepoint.console.render import status
from pausepoint.console.render.document import (
    BLANK,
    DEFAULT,
    Block,
    Display,
    Item,
    heading,
    more,
    text,
)
from pausepoint.console.render.keys import Part
from pausepoint.console.render.leaves import about, is_flat, is_short, shown, spelled
from pausepoint.console.render.lines import Line, Span, cells, joined, spread, wrap
from pausepoint.console.render.tree import Tree
from pausepoint.console.review.values import Path, as_message, items_of
from pausepoint.console.review.views import Channel, State
from pausepoint.console.text import count
from pausepoint.engine.checkpoint.records import HistoryEntry
from pausepoint.engine.constants import MISSING

Seen: TypeAlias = Mapping[str, Mapping[str, Any]]
"""By pending node, the version of each channel that it saw when it last ran."""

_LIST_LIMIT: Final = 4
_MOST_RESULTS: Final = 10
_WIDEST_COLUMN: Final = 22
_INDENT: Final = ("  ", "")


def table(
    state: State,
    display: Display = DEFAULT,
    saw: Seen | None = None,
    previous: State | None = None,
) -> Iterator[Block]:
    """Each channel's version and value. `previous` is the last pause, to mark what has moved."""
    saw = {node: versions for node, versions in (saw or {}).items() if versions}
    focus = latest_text(state)
    own = [each for each in state.channels if not each.internal]
    filled = [each for each in own if not each.is_blank]
    filled.sort(key=lambda each: (not _is_inline(each, display), (each.name,) != focus[:1]))
    readers = "/".join(saw)
    titles = [
        "channel",
        "version",
        *[f"{readers if len(readers) <= 9 else 'node'} saw"] * bool(saw),
    ]
    rows = [_versions(each, saw, previous) for each in filled]
    widths = [
        min(_WIDEST_COLUMN, max(cells(said) for said in (title, *(row[at][0] for row in rows))))
        for at, title in enumerate(titles)
    ]

    def in_columns(spans: list[Span]) -> Line:
        padded = zip(spans, widths, strict=True)
        return [
            (said + " " * max(2, size + 2 - cells(said)), tone) for (said, tone), size in padded
        ]

    if filled:
        yield text(*in_columns([(title, "dim") for title in titles]), ("value", "dim"))
    tree = Tree(state.ns, display, focus, _LIST_LIMIT)
    for spans, channel in zip(rows, filled, strict=True):
        line = text(*in_columns(spans), _value(channel, display))
        yield line._replace(key=Part(state.ns, (channel.name,)), value=channel.value)
        if not _is_inline(channel, display):
            yield from tree.body((channel.name,), channel.value)
    yield from _empty([each for each in own if each.is_blank], state.ns, display)


def task_results(state: State, display: Display = DEFAULT) -> Iterator[Block]:
    """What the pending nodes have computed and hold outside the state. The latest starts open."""
    for task in state.tasks:
        if not (results := task.results):
            continue
        scope = ("results", task.id)
        tree = Tree(scope, display, (len(results) - 1,), _LIST_LIMIT)
        yield from (BLANK, heading("Finished tasks", (f"  in {task.node}", "dim")))
        is_whole = display.whole or scope in display.toggled
        if first := 0 if is_whole else max(len(results) - _MOST_RESULTS, 0):
            yield more(count(first, "earlier task"), scope)
        for place, (name, value) in enumerate(results[first:], first):
            yield from tree.branch((place,), value, label=[(name, "data bold")])


def channels(
    state: State,
    display: Display = DEFAULT,
    writers: Mapping[str, HistoryEntry] | None = None,
    *,
    internal: bool = False,
) -> Iterator[Block]:
    """Each channel with its kind, reducer, type, readers and the step that last wrote it."""
    tree = Tree(state.ns, display)
    listed = [each for each in state.channels if internal or not each.internal]
    if not listed:
        yield text(("The state is empty.", "dim"))
    for channel in sorted(listed, key=lambda each: each.internal):
        draw = partial(_described, channel, (writers or {}).get(channel.name), display)
        yield Item(draw, Part(state.ns, (channel.name,)), channel.value)
        if not _is_inline(channel, display):
            yield from tree.body((channel.name,), channel.value)
        yield BLANK


def latest_text(state: State) -> Path:
    """The text or message most recently written. Prose comes before a word such as a status."""
    texts: dict[Path, str] = {}
    for key, value in state.values.items():
        if isinstance(value, str):
            texts[key,] = value
        elif (items := items_of(value)) and (message := as_message(items[-1])):
            texts[key, len(items) - 1] = message.text

    def rank(path: Path) -> tuple[bool, str, int]:
        written = version(state.versions.get(path[0], 0)).zfill(20)
        return " " in texts[path][:200].strip(), written, len(texts[path])

    return max(texts, key=rank, default=())


def version(stored: object) -> str:
    """LangGraph's are a padded counter, a dot and a random number."""
    return "–" if stored is None else str(stored).partition(".")[0].lstrip("0") or "0"


def _is_inline(channel: Channel, display: Display) -> bool:
    value = channel.value
    return value is MISSING or is_short(value) or (display.whole and is_flat(value))


def _value(channel: Channel, display: Display) -> Span:
    if channel.default is not None:
        return f"{channel.default} (default)", "italic"
    if not _is_inline(channel, display):
        return about(channel.value), "dim italic"
    return (spelled(channel.value), "") if is_flat(channel.value) else shown(channel.value)


def _versions(channel: Channel, saw: Seen, previous: State | None) -> list[Span]:
    now = version(channel.version)
    was = previous.versions.get(channel.name) if previous else None
    moved = was not in (None, channel.version)
    seen = "/".join(version(versions.get(channel.name)) for versions in saw.values())
    return [
        (channel.name, "key bold"),
        (f"{version(was)} → {now}", "warn") if moved else (now, "dim"),
        *([(seen, "dim")] if saw else []),
    ]


def _empty(blank: list[Channel], ns: str, display: Display) -> Iterator[Block]:
    """One line, which opens into a row for each so that it can be given a value."""
    key = ("empty", ns)
    if blank:
        yield text((f"empty: {', '.join(each.name for each in blank)}", "dim italic"), key=key)
    for channel in blank if key in display.toggled else ():
        name = (channel.name, "key")
        yield text(name, ("  ", ""), shown(MISSING), key=Part(ns, (channel.name,)), margin=_INDENT)


def _described(
    channel: Channel, writer: HistoryEntry | None, display: Display, width: int
) -> list[Line]:
    unversioned = "never written" if channel.value is MISSING else ""
    written = unversioned if channel.version is None else f"version {version(channel.version)}"
    by = f"step {writer.step}" if writer else ""
    if writer and len(writer.nodes) == 1:
        by += f" by {status.node_name(writer.nodes[0])}"
    readers = (f"{status.node_name(node)} saw {version(saw)}" for node, saw in channel.seen.items())
    kind = f"{channel.kind}({channel.reducer})" if channel.reducer else channel.kind
    facts = joined((each or "", "dim") for each in (by, kind, channel.declared, ", ".join(readers)))
    is_inline = _is_inline(channel, display)
    name = [(channel.name, "bold" if channel.internal else "key bold")]
    name += [] if is_inline else [("  ", ""), _value(channel, display)]
    lines = [spread(name, [(written, "")], width)]
    lines += wrap(facts, width, _INDENT) if facts else []
    if is_inline and not (channel.internal and channel.value is None):
        lines += wrap([_value(channel, display)], width, _INDENT)
    return lines

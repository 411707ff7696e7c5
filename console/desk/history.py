"""A thread's checkpoints as a tree, newest first, read a page at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, product
from typing import Any, Final, NamedTuple, Protocol, runtime_checkable

from pausepoint.console.desk.errors import DeskError
from pausepoint.console.desk.inbox import split_filter
from pausepoint.console.desk.review import Frame
from pausepoint.console.desk.values import brief, fields_of, items_of, to_json
from pausepoint.engine.checkpoint.records import HistoryEntry, TaskResult, Write, checkpoint_config
from pausepoint.engine.checkpoint.saver import Reader
from pausepoint.engine.constants import END, NS_SEPARATOR, START, Config, is_internal
from pausepoint.engine.errors import UnknownCheckpointError

_FIRST_PAGE: Final = 100
_LARGEST_PAGE: Final = 2_000


@runtime_checkable
class _ReadsResults(Protocol):
    """A reader that can give what a step wrote without decoding the whole state."""

    def inspect_results(self, config: Config) -> list[TaskResult]: ...


class HistoryRow(NamedTuple):
    entry: HistoryEntry
    lanes: str
    """The branches at this row, drawn as `git log --graph` does."""
    current: bool
    """Whether the head descends from it."""
    match: str = ""
    """In a search: the text around what was found."""


class Route(NamedTuple):
    """The way that a thread has come through its graph."""

    visits: Counter[str]
    edges: set[tuple[str, str]]
    pending: set[str]


def entries(
    reader: Reader, thread_id: str, ns: str | None = None, before: str | None = None
) -> Iterator[HistoryEntry]:
    size = _FIRST_PAGE
    while page := reader.list_history(thread_id, ns=ns, before=before, limit=size):
        yield from page
        if len(page) < size:
            return
        before, size = page[-1].id, min(size * 2, _LARGEST_PAGE)


def tree(history: Iterable[HistoryEntry]) -> Iterator[HistoryRow]:
    """Rows with their lanes. A subgraph's rows stand together, above the step that started it."""
    lanes: list[str | None] = []
    inner: list[HistoryEntry] = []
    current: str | None = None
    for entry in history:
        if entry.ns:
            inner.append(entry)
            if len(inner) == _LARGEST_PAGE:
                yield from _nested(inner, lanes, current is None)
                inner = []
            continue
        on_path = current in (None, entry.id)
        if on_path:
            current = entry.parent_id or ""
        yield from _nested(inner, lanes, on_path)
        inner = []
        meeting = [lane for lane, awaited in enumerate(lanes) if awaited == entry.id]
        if not meeting:
            if None not in lanes:
                lanes.append(None)
            meeting = [lanes.index(None)]
        cells = []
        for lane, awaited in enumerate(lanes):
            crossed = meeting[0] <= lane < meeting[-1]
            if lane in meeting:
                mark = "●" if lane == meeting[0] else "┴" if crossed else "╯"
                lanes[lane] = None
            else:
                mark = ("┼" if awaited else "─") if crossed else "│" if awaited else " "
            cells.append(mark + ("─" if crossed else " "))
        lanes[meeting[0]] = entry.parent_id
        while lanes and lanes[-1] is None:
            lanes.pop()
        yield HistoryRow(entry, "".join(cells), on_path)
    yield from _nested(inner, lanes, False)


def search(reader: Reader, thread_id: str, query: str) -> Iterator[HistoryRow | None]:
    """The rows that match, with None for each that does not, so that a caller can stop early.

    `node:`, `key:` and `step:` narrow the rows. Other text is looked for in the names of a row, and
    in the values that its step wrote.
    """
    named, text = split_filter(query, ("node", "key", "step"))
    for row in tree(entries(reader, thread_id)):
        entry = row.entry
        has = {"node": entry.nodes, "key": entry.keys, "step": (str(entry.step),)}
        folded = {name: {each.casefold() for each in found} for name, found in has.items()}
        if any(value.casefold() not in folded[name] for name, value in named):
            yield None
        elif any(text.casefold() in name for name in folded["node"] | folded["key"]) or not text:
            yield row._replace(lanes="● ")
        else:
            keys = [value.casefold() for name, value in named if name == "key"]
            match = _find_written(reader, thread_id, entry, keys, text)
            yield row._replace(lanes="● ", match=match) if match else None


def find_checkpoint(reader: Reader, thread_id: str, prefix: str) -> HistoryEntry:
    """The one checkpoint whose id starts with `prefix`."""
    wanted = prefix.strip().lower()
    found: list[HistoryEntry] = []
    if not wanted:
        raise DeskError("A checkpoint id cannot be empty.")
    # Ids sort in time, so all that start alike lie together, just below this bound.
    for entry in entries(reader, thread_id, None, wanted + "z"):
        if entry.id == wanted:
            return entry
        if not entry.id.startswith(wanted) or len(found) == 3:
            break
        found.append(entry)
    if len(found) > 1:
        raise DeskError(
            f"Several checkpoints of thread {thread_id!r} start with {prefix!r}, such as "
            f"{found[0].id} and {found[1].id}. Give more of the id."
        )
    if not found:
        raise UnknownCheckpointError(f"Thread {thread_id!r} has no checkpoint {prefix!r}.")
    return found[0]


def route(steps: Iterable[HistoryEntry], head: Frame) -> Route:
    taken = Route(Counter({START: 1}), set(), set(head.next))
    for entry in steps:
        if entry.source == "loop":
            taken.visits.update(entry.nodes)
        if entry.source != "input":
            sources = entry.nodes or ((START,) if entry.source == "loop" else ())
            taken.edges.update(product(sources, entry.next or (END,)))
    taken.visits[END] = not head.next
    return taken


def ancestry(reader: Reader, thread_id: str, frame: Frame) -> Iterator[HistoryEntry]:
    """A checkpoint and those that it descends from, newest first."""
    awaited: str | None = frame.id
    for entry in entries(reader, thread_id, frame.ns, frame.id + "z"):
        if entry.id == awaited:
            yield entry
            if (awaited := entry.parent_id) is None:
                return


def versions_read(reader: Reader, thread_id: str, frame: Frame, node: str) -> dict[str, Any]:
    """The version of each channel that `node` saw when it last ran, if that was lately."""
    if node not in frame.seen:
        return {}
    for entry in islice(ancestry(reader, thread_id, frame), _FIRST_PAGE):
        if entry.source == "loop" and node in entry.nodes and entry.parent_id:
            if saved := reader.inspect(checkpoint_config(thread_id, frame.ns, entry.parent_id)):
                held = saved.checkpoint["channel_versions"]
                return {key: held[key] for key in held if not is_internal(key)} | {
                    **frame.seen[node]
                }
            break
    return dict(frame.seen[node])


def _nested(inner: list[HistoryEntry], lanes: list[str | None], current: bool) -> list[HistoryRow]:
    passing = "".join("│ " if awaited else "  " for awaited in lanes) or "  "
    grouped = sorted(inner, key=lambda entry: entry.ns)
    return [
        HistoryRow(entry, passing + "  " * entry.ns.count(NS_SEPARATOR) + "○ ", current)
        for entry in grouped
    ]


def _find_written(
    reader: Reader, thread_id: str, entry: HistoryEntry, keys: list[str], text: str
) -> str:
    for key, value in _written(reader, checkpoint_config(thread_id, entry.ns, entry.id), entry):
        if keys and key.casefold() not in keys:
            continue
        for leaf in _leaves(value):
            if (at := leaf.lower().find(text.lower())) >= 0:
                start = max(0, at - 10)
                return f"{key}: {'…' if start else ''}{brief(leaf[start : at + 100])}"
    return ""


def _written(reader: Reader, config: Config, entry: HistoryEntry) -> list[Write]:
    if isinstance(reader, _ReadsResults):
        return [write for _, _, writes in reader.inspect_results(config) for write in writes]
    if (saved := reader.inspect(config)) is None:
        return []
    held = saved.checkpoint["channel_values"]
    written = [write for _, _, writes in saved.checkpoint.get("results", ()) for write in writes]
    return written or [(key, held.get(key)) for key in entry.keys]


def _leaves(value: Any) -> Iterator[str]:
    if (fields := fields_of(value)) is not None:
        for key, part in fields.items():
            if isinstance(part, int | float):
                yield f"{key}: {to_json(part)}"
            else:
                yield from _leaves(part)
    elif (items := items_of(value)) is not None:
        for item in items:
            yield from _leaves(item)
    else:
        yield str(to_json(value))

"""A thread's checkpoints as a tree, newest first, read a page at a time."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, product
from typing import Any, Final

from pausepoint.console.review.backend import Backend
from pausepoint.console.review.background import stored_state
from pausepoint.console.review.diff import Change, diff_states
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.requests import Place
from pausepoint.console.review.values import brief, fields_of, items_of, to_json
from pausepoint.console.review.views import State
from pausepoint.engine.checkpoint.records import HistoryEntry
from pausepoint.engine.constants import END, NS_SEPARATOR, START, is_internal
from pausepoint.engine.errors import UnknownCheckpointError
from pausepoint.engine.tuples import NamedTuple

_RECENT_STEPS: Final = 100
_LARGEST_GROUP: Final = 2_000
_TERM: Final = r'(?:(\w+):)?(?:"([^"]*)"?|(\S*))'
_AFTER_ANY_ID: Final = "z"
"""Ids are hexadecimal, so `prefix + this` sorts just above all that start with `prefix`."""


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


def tree(history: Iterable[HistoryEntry]) -> Iterator[HistoryRow]:
    """Rows with their lanes. A subgraph's rows stand together, above the step that started it."""
    lanes: list[str | None] = []
    inner: list[HistoryEntry] = []
    current: str | None = None
    for entry in history:
        if entry.ns:
            inner.append(entry)
            if len(inner) == _LARGEST_GROUP:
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


def search(backend: Backend, thread_id: str, query: str) -> Iterator[HistoryRow | None]:
    """The rows that match, with None for each that does not, so that a caller can stop early.

    `node:`, `key:` and `step:` narrow the rows. Other text is looked for in the names of a row, and
    in the values that its step wrote.
    """
    named, text = _split_query(query)
    for row in tree(backend.history(thread_id)):
        entry = row.entry
        has = {"node": entry.nodes, "key": entry.keys, "step": (str(entry.step),)}
        folded = {name: {each.casefold() for each in found} for name, found in has.items()}
        if any(value.casefold() not in folded[name] for name, value in named):
            yield None
        elif any(text.casefold() in name for name in folded["node"] | folded["key"]) or not text:
            yield row._replace(lanes="● ")
        else:
            keys = [value.casefold() for name, value in named if name == "key"]
            match = _find_written(backend, thread_id, entry, keys, text)
            yield row._replace(lanes="● ", match=match) if match else None


def find_checkpoint(backend: Backend, thread_id: str, prefix: str) -> HistoryEntry:
    """The one checkpoint whose id starts with `prefix`."""
    wanted = prefix.strip().lower()
    found: list[HistoryEntry] = []
    if not wanted:
        raise RequestError("A checkpoint id cannot be empty.")
    # Ids sort in time, so all that start alike lie together, just below this bound.
    for entry in backend.history(thread_id, before=wanted + _AFTER_ANY_ID):
        if entry.id == wanted:
            return entry
        if not entry.id.startswith(wanted) or len(found) == 3:
            break
        found.append(entry)
    if len(found) > 1:
        raise RequestError(
            f"Several checkpoints of thread {thread_id!r} start with {prefix!r}, such as "
            f"{found[0].id} and {found[1].id}. Give more of the id."
        )
    if not found:
        raise UnknownCheckpointError(f"Thread {thread_id!r} has no checkpoint {prefix!r}.")
    return found[0]


def find_step(backend: Backend, thread_id: str, step: int) -> HistoryEntry:
    """The checkpoint of that step on the way to the head."""
    for entry in ancestry(backend, thread_id, backend.get_state(thread_id)):
        if entry.step == step:
            return entry
    raise UnknownCheckpointError(
        f"Thread {thread_id!r} has no step {step} on its current branch. Name a checkpoint of "
        "another branch by its id."
    )


def parent_state(backend: Backend, thread_id: str, state: State) -> State | None:
    """The checkpoint before, unless there is none or it has been pruned."""
    if state.parent_id is None:
        return None
    return stored_state(backend, thread_id, Place(state.ns, state.parent_id))


def diff(
    backend: Backend, thread_id: str, after: State, before: State | None = None
) -> list[Change]:
    """From `before`, by default the parent, to `after`."""
    before = before or parent_state(backend, thread_id, after)
    return diff_states(before.values if before else {}, after.values, fold_ids=True)


def last_writes(backend: Backend, thread_id: str, state: State) -> dict[str, HistoryEntry]:
    """The step that last wrote each key of the state."""
    writers: dict[str, HistoryEntry] = {}
    for entry in ancestry(backend, thread_id, state):
        for key in entry.keys:
            writers.setdefault(key, entry)
        if state.values.keys() <= writers.keys():
            break
    return writers


def route(steps: Iterable[HistoryEntry], head: State) -> Route:
    taken = Route(Counter({START: 1}), set(), set(head.next))
    for entry in steps:
        if entry.source == "loop":
            taken.visits.update(entry.nodes)
        if entry.source != "input":
            sources = entry.nodes or ((START,) if entry.source == "loop" else ())
            taken.edges.update(product(sources, entry.next or (END,)))
    taken.visits[END] = not head.next
    return taken


def ancestry(backend: Backend, thread_id: str, state: State) -> Iterator[HistoryEntry]:
    """A checkpoint and those that it descends from, newest first."""
    awaited: str | None = state.id
    for entry in backend.history(thread_id, ns=state.ns, before=state.id + _AFTER_ANY_ID):
        if entry.id == awaited:
            yield entry
            if (awaited := entry.parent_id) is None:
                return


def versions_read(backend: Backend, thread_id: str, state: State, node: str) -> dict[str, Any]:
    """The version of each channel that `node` saw when it last ran, if that was lately."""
    if node not in state.seen:
        return {}
    for entry in islice(ancestry(backend, thread_id, state), _RECENT_STEPS):
        if entry.source == "loop" and node in entry.nodes and entry.parent_id:
            if read := stored_state(backend, thread_id, Place(state.ns, entry.parent_id)):
                of_state = {
                    key: each for key, each in read.versions.items() if not is_internal(key)
                }
                return {**of_state, **state.seen[node]}
            break
    return dict(state.seen[node])


def _nested(inner: list[HistoryEntry], lanes: list[str | None], current: bool) -> list[HistoryRow]:
    passing = "".join("│ " if awaited else "  " for awaited in lanes) or "  "
    grouped = sorted(inner, key=lambda entry: entry.ns)
    return [
        HistoryRow(entry, passing + "  " * entry.ns.count(NS_SEPARATOR) + "○ ", current)
        for entry in grouped
    ]


def _find_written(
    backend: Backend, thread_id: str, entry: HistoryEntry, keys: list[str], text: str
) -> str:
    for key, value in backend.get_writes(thread_id, entry):
        if keys and key.casefold() not in keys:
            continue
        for leaf in _leaves(value):
            if (at := leaf.lower().find(text.lower())) >= 0:
                start = max(0, at - 10)
                return f"{key}: {'…' if start else ''}{brief(leaf[start : at + 100])}"
    return ""


def _split_query(query: str) -> tuple[list[tuple[str, str]], str]:
    """The `node:`, `key:` and `step:` terms, and the rest as free text."""
    named, free = [], []
    for term in re.finditer(_TERM, query):
        name, value = (term[1] or "").lower(), term[2] or term[3] or ""
        if name not in ("node", "key", "step"):
            free.append(term[0] if name else value)
        elif value:
            named.append((name, value))
    return named, " ".join(filter(None, free))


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

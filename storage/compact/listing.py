"""What a database indexes of a thread, and the searches that it answers from that index.

Each field of a waiting thread is indexed as a term: one text that holds the field's name, the type
of its value, and the value in a form that sorts as the value does. So every comparison is a range
of texts, and every sort is a walk along one, in all three databases.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import pairwise
from struct import Struct
from typing import Final

from pausepoint.engine.checkpoint.proposal import STATE_PREFIX, Scalar
from pausepoint.engine.checkpoint.team import Job
from pausepoint.engine.checkpoint.threads import FieldTest, Sort, Status, Thread, ThreadQuery
from pausepoint.engine.tuples import NamedTuple

MAX_INDEXED_BYTES: Final = 2000
"""PostgreSQL refuses an entry of an index that is much longer."""

WAITING: Final[tuple[Status, ...]] = ("paused", "queued")

JOBS: Final[dict[Job, tuple[Status, ...]]] = {
    "run": ("queued",),
    "judge": ("paused",),
    "notify": ("paused", "failed", "crashed"),
}
"""The statuses in which a thread has each job."""

AT_ONCE: Final = -(2**33)
"""Added to a thread's time, it gives one that is past on any clock, and keeps threads in order."""

# A term's flags. Most fields of the state answer to both names, and one term then serves both.
BARE: Final = 1
OF_STATE: Final = 2
REPEATED: Final = 4
"""The thread has other terms of this name, so a range may hold it more than once."""

# No field has these names, since control characters are escaped in theirs.
_SINCE: Final = "\x02"
_TOOL: Final = "\x03"
_ESCAPES: Final = {code: f"\\x{code:02x}" for code in range(32)}

_NUMBER, _TEXT, _BOOL, _PAST_TYPES = "\x1f0", "\x1f1", "\x1f2", "\x1f3"
_JUST_PAST: Final = "\x01"
_DOUBLE: Final = Struct(">d")


def plain_text(text: str) -> str:
    """Text that any database can index: no NUL and no lone surrogate."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")


def is_plain_text(text: str) -> bool:
    return text.isprintable() or plain_text(text) == text


def _node_list(nodes: Iterable[str]) -> str:
    """Names as one text, in which the list of any one of them can be found."""
    return plain_text("".join([f"\x1f{node}\x1f" for node in nodes]))


def sortable_number(number: float) -> str:
    try:
        nearest = number + 0.0  # This also turns -0.0 into 0.0.
    except OverflowError:
        nearest = number = float("inf" if number > 0 else "-inf")
    bits = int.from_bytes(_DOUBLE.pack(nearest))
    digits = (bits ^ (2**64 - 1 if nearest < 0 else 2**63)).to_bytes(8).hex()
    if 2**53 <= abs(nearest) < float("inf"):
        # Large integers, such as ids, share their nearest float. The rest tells them apart.
        width = int(nearest).bit_length() // 4
        digits += f"{int(number) - int(nearest) + 16**width // 2:0{width}x}"
    return digits


def _typed(value: Scalar) -> str:
    if isinstance(value, str):
        return _TEXT + (value if value.isprintable() else plain_text(value))
    if isinstance(value, bool):
        return f"{_BOOL}{value:d}"
    return _NUMBER + sortable_number(value)


@lru_cache(1024)
def _indexed_name(field: str) -> tuple[str, int]:
    name = field.removeprefix(STATE_PREFIX)
    flag = BARE if name == field else OF_STATE
    return (name if name.isprintable() else plain_text(name.translate(_ESCAPES))), flag


class Listing(NamedTuple):
    status: Status
    updated_at: float
    graph: str | None
    nodes: str
    search: str
    """What free text is looked for in."""
    terms: dict[str, int]
    """The flags of each."""

    def due(self, job: Job) -> float | None:
        return self.updated_at + AT_ONCE if self.status in JOBS[job] else None


def listing_of(thread: Thread) -> Listing:
    proposal = thread.proposal if thread.status != "running" else None
    texts, nodes = [thread.thread_id, thread.summary], thread.next
    values: list[tuple[str, int, Scalar]] = []
    if proposal:
        values += [(*_indexed_name(name), value) for name, value in proposal.searchable_fields()]
        values += [(_TOOL, BARE, tool) for tool in proposal.tools]
        texts += dict.fromkeys([proposal.title, *[str(value) for _, _, value in values]])
        nodes += proposal.nodes
    if thread.status in WAITING:
        values.append((_SINCE, BARE, proposal.since if proposal else thread.updated_at))
    return Listing(
        thread.status,
        thread.updated_at,
        thread.graph and plain_text(thread.graph),
        _node_list(dict.fromkeys(nodes)),
        plain_text("\n".join(texts).casefold()),
        _terms(values) if values else {},
    )


def _terms(values: Iterable[tuple[str, int, Scalar]]) -> dict[str, int]:
    terms: dict[str, int] = {}
    first_of: dict[str, str] = {}
    for name, flags, value in values:
        term = name + _typed(value)
        if value != value or len(term.encode()) > MAX_INDEXED_BYTES:  # NaN equals nothing.
            continue
        if (first := first_of.setdefault(name, term)) != term:
            terms[first] |= REPEATED
            flags |= REPEATED
        terms[term] = terms.get(term, 0) | flags
    return terms


class TermRange(NamedTuple):
    """The terms of one name from `low` up to `high`, which have `flag`."""

    low: str
    high: str
    flag: int = BARE
    excluded: str = ""
    """A term within the range that does not count."""

    def within(self, terms: Mapping[str, int]) -> list[str]:
        return [
            term
            for term, flags in terms.items()
            if self.low <= term < self.high and flags & self.flag and term != self.excluded
        ]


def _compared(name: str, flag: int, operator: str, value: Scalar) -> TermRange:
    typed = _typed(value)
    lowest, past_highest = name + typed[:2], name + typed[0] + chr(ord(typed[1]) + 1)
    term = name + typed
    if operator == "!=":
        return TermRange(lowest, past_highest, flag, excluded=term)
    low = {"=": term, ">=": term, ">": term + _JUST_PAST}.get(operator, lowest)
    high = {"=": term + _JUST_PAST, "<=": term + _JUST_PAST, "<": term}.get(operator, past_highest)
    return TermRange(low, high, flag)


def _tested(test: FieldTest) -> TermRange:
    return _compared(*_indexed_name(test.name), test.operator, test.value)


class Selection(NamedTuple):
    """The threads of one status that pass every test."""

    status: Status
    graph: str | None = None
    node: str | None = None
    """It is found in a listing's `nodes`."""
    words: tuple[str, ...] = ()
    changed_before: float | None = None
    changed_after: float | None = None
    has: tuple[TermRange, ...] = ()
    lacks: tuple[TermRange, ...] = ()

    def admits(self, listing: Listing) -> bool:
        return (
            listing.status == self.status
            and (self.graph is None or listing.graph == self.graph)
            and (self.node is None or self.node in listing.nodes)
            and (self.changed_before is None or listing.updated_at < self.changed_before)
            and (self.changed_after is None or listing.updated_at > self.changed_after)
            and all(word in listing.search for word in self.words)
            and all(terms.within(listing.terms) for terms in self.has)
            and not any(terms.within(listing.terms) for terms in self.lacks)
        )


class Order(NamedTuple):
    """By the first term that each thread has in a range or, without one, by its last change."""

    by: TermRange | None = None
    descending: bool = True

    def narrowed_by(self, selection: Selection) -> list[TermRange]:
        """The selection's ranges that are parts of `by`."""
        if self.by is None:
            return []
        low, high, flag, _ = self.by
        parts = (terms for terms in selection.has if terms != self.by and terms.flag == flag)
        return [terms for terms in parts if low <= terms.low and terms.high <= high]

    def rank(self, listing: Listing) -> str | float:
        if self.by is None:
            return listing.updated_at
        return (max if self.descending else min)(self.by.within(listing.terms))


class Section(NamedTuple):
    """A stretch of the inbox that one walk along an index gives. An `order.by` is in `has`."""

    selection: Selection
    order: Order

    def pick(self, listings: Mapping[str, Listing]) -> list[str]:
        """The thread ids in order, for listings that are at hand."""
        chosen = [name for name, listing in listings.items() if self.selection.admits(listing)]
        ranks = {name: self.order.rank(listings[name]) for name in chosen}
        return sorted(chosen, key=lambda name: (ranks[name], name), reverse=self.order.descending)


def selection_of(query: ThreadQuery, status: Status, now: float) -> Selection:
    has = [_tested(test) for test in query.fields]
    if query.tool is not None:
        has.append(_compared(_TOOL, BARE, "=", query.tool))
    before = None if query.older_than is None else now - query.older_than
    after = None if query.newer_than is None else now - query.newer_than
    if status in WAITING:
        bounds = ("<", before), (">", after)
        has += [_compared(_SINCE, BARE, sign, at) for sign, at in bounds if at is not None]
        before = after = None
    return Selection(
        status,
        query.graph and plain_text(query.graph),
        None if query.node is None else _node_list([query.node]),
        tuple(plain_text(word.casefold()) for word in query.words),
        before,
        after,
        tuple(has),
    )


def sections_of(selection: Selection, sort: Sort | None) -> Iterator[Section]:
    """A selection in the order asked for: by numbers, by text, by truth values, then the rest."""
    if sort is None:
        yield Section(selection, Order())
        return
    if sort.name != "age":
        name, flag = _indexed_name(sort.name)
        types, descending = [_NUMBER, _TEXT, _BOOL, _PAST_TYPES], sort.descending
    elif selection.status in WAITING:
        name, flag, types, descending = _SINCE, BARE, [_NUMBER, _TEXT], not sort.descending
    else:
        yield Section(selection, Order(descending=not sort.descending))
        return
    earlier: tuple[TermRange, ...] = ()
    for kind, next_kind in pairwise(types):
        terms = TermRange(name + kind, name + next_kind, flag)
        typed = selection._replace(has=(*selection.has, terms), lacks=earlier)
        yield Section(typed, Order(terms, descending))
        earlier = (terms._replace(low=name + _NUMBER),)
    yield Section(selection._replace(lacks=earlier), Order())

"""Finding a page of the inbox, or counting threads, with commands that only read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import chain, islice
from typing import Final

from ormsgpack import packb, unpackb

from pausepoint.engine.checkpoint.threads import Status
from pausepoint.storage.compact.listing import (
    BARE,
    OF_STATE,
    REPEATED,
    WAITING,
    Listing,
    Order,
    Section,
    Selection,
    TermRange,
    sortable_number,
)
from pausepoint.storage.redis.client import Client
from pausepoint.storage.redis.scripts import MATCHING, PREFIX

_FEW: Final = 8000
"""Sorting this many matches is as quick as finding a page of them among 100,000 in order."""
_COST_OF_A_LISTING: Final = 20
"""Beside that of reading a thread's id."""
_LARGEST_BATCH: Final = 4096
_TIME_WIDTH: Final = 16
_GRAPH: Final = "\x04"
"""A waiting thread's graph is indexed as a term, so that counting needs no listing."""


def _graph_text(graph: str | None) -> str:
    return "" if graph is None else f"={graph}"


def listing_words(listing: Listing) -> list[str | float | bytes]:
    """As the scripts take it. A term is there once for each of its flags, which leads it."""
    status, at, graph, nodes, search, terms = listing
    single = [f"{BARE}{_GRAPH}{graph}"] if graph is not None and status in WAITING else []
    repeated: list[str] = []
    for term, flags in terms.items():
        flagged = [f"{flag}{term}" for flag in (BARE, OF_STATE) if flags & flag]
        (repeated if flags & REPEATED else single).extend(flagged)
    packed = packb([sortable_number(at)[:_TIME_WIDTH], single, repeated])
    return [status, at, _graph_text(graph), nodes, search, packed]


def _listing_from(status: Status, stored: list[bytes], packed: bytes | None) -> Listing:
    at, graph, nodes, search = (each.decode() for each in stored)
    terms: dict[str, int] = {}
    for flagged in chain(*unpackb(packed)[1:]) if packed else ():
        terms[flagged[1:]] = terms.get(flagged[1:], 0) | int(flagged[0])
    return Listing(status, float(at), graph[1:] if graph else None, nodes, search, terms)


def _graph_term(graph: str) -> TermRange:
    return TermRange(_GRAPH + graph, f"{_GRAPH}{graph}\x01")


def _batches(names: Iterator[bytes]) -> Iterator[list[bytes]]:
    size = 64
    while batch := [*islice(names, size)]:
        yield batch
        size = min(size * 2, _LARGEST_BATCH)


class Search:
    """For the threads of one selection. Without `indexed`, the database has no terms yet."""

    def __init__(self, client: Client, selection: Selection, indexed: bool) -> None:
        self._client = client
        self._selection = selection
        self._by_time = f"{PREFIX}status:{selection.status}"
        self._by_term = [f"{PREFIX}{name}:{selection.status}" for name in ("terms", "repeated")]
        before, after = selection.changed_before, selection.changed_after
        self._earliest = "-inf" if after is None else f"({after!r}"
        self._latest = "+inf" if before is None else f"({before!r}"
        self._ranges = [*selection.has]
        self._unindexed = selection._replace(has=())
        if not selection.has:
            self._unindexed = selection._replace(changed_before=None, changed_after=None)
        if indexed and selection.graph is not None and selection.status in WAITING:
            self._ranges.append(_graph_term(selection.graph))
            self._unindexed = self._unindexed._replace(graph=None)

    @property
    def _needs_listings(self) -> bool:
        return self._unindexed != Selection(self._selection.status)

    def page(self, order: Order, limit: int | None, offset: int) -> list[bytes]:
        if not (self._ranges or self._needs_listings):
            return self._times(order.descending, offset, -1 if limit is None else limit)
        return [*islice(self._in_order(order), offset, None if limit is None else offset + limit)]

    def _in_order(self, order: Order) -> Iterator[bytes]:
        if self._suits_a_script:
            return self._matching(order.descending)
        size, narrowest = self._narrowest() if self._ranges else (0, None)
        walked, descending = order.by, order.descending
        if order.by and narrowest and size < _FEW / _COST_OF_A_LISTING:
            listings = self._listings([*self._along_terms(narrowest)])
            return map(str.encode, Section(self._selection, order).pick(listings))
        if order.by:
            narrower = next(iter(order.narrowed_by(self._selection)), None)
            names = self._along_terms(order.by, descending, narrower)
        elif narrowest and narrowest.high == narrowest.low + "\x01":
            # The members of a single term are in order of time.
            names, walked = self._along_terms(narrowest, descending), narrowest
        elif narrowest and size < _FEW:
            members = chain(*(self._members(key, narrowest, False) for key in self._by_term))
            names = _threads(sorted(members, key=_time_and_id, reverse=descending))
            walked = narrowest
        else:
            names = self._along_time(descending)
        return self._admitted(names) if self._needs_listings or self._ranges != [walked] else names

    def count(self) -> int:
        if self._needs_listings:
            if self._suits_a_script or not self._ranges:
                return sum(1 for _ in self._in_order(Order()))
            return sum(1 for _ in self._admitted(self._along_terms(self._narrowest()[1])))
        if not self._ranges:
            return int(self._client.send("ZCOUNT", self._by_time, self._earliest, self._latest))
        first, *others = self._ranges
        if others:
            return len(set.intersection(*(set(self._along_terms(each)) for each in self._ranges)))
        single, repeated = self._by_term
        several = {*_threads(self._members(repeated, first, False))}
        return self._size([single], first) + len(several)

    @property
    def _suits_a_script(self) -> bool:
        """Whether the server can test the listings, which is ten times as fast as fetching them."""
        rest = self._selection._replace(graph=None, node=None, words=())
        return (
            self._needs_listings and rest == Selection(rest.status) and self._client.may_run_scripts
        )

    def _matching(self, descending: bool) -> Iterator[bytes]:
        status, graph, node, words, *_ = self._selection
        command, tests = (
            "ZREVRANGE" if descending else "ZRANGE",
            (_graph_text(graph), node or "", *words),
        )
        first, size = 0, 256
        while True:
            looked, names = self._client.run(
                MATCHING, command, status, first, first + size - 1, *tests
            )
            yield from names
            if looked < size:
                return
            first, size = first + size, min(size * 2, _LARGEST_BATCH)

    def _narrowest(self) -> tuple[int, TermRange]:
        sizes = [self._size(self._by_term, terms) for terms in self._ranges]
        return min(zip(sizes, self._ranges, strict=True))

    def _size(self, keys: list[str], terms: TermRange) -> int:
        counts = [("ZLEXCOUNT", key, *bounds) for key in keys for bounds in _bounds(terms)]
        return sum(self._client.send_each(counts))

    def _times(self, descending: bool, offset: int, limit: int) -> list[bytes]:
        if (self._earliest, self._latest) == ("-inf", "+inf"):
            # A rank is found at once, whereas an offset within scores is walked to.
            ranks = offset, -1 if limit < 0 else offset + limit - 1
            command = ("ZREVRANGE" if descending else "ZRANGE", self._by_time, *ranks)
            return list(self._client.send(*command))
        if descending:
            walk = "ZREVRANGEBYSCORE", self._by_time, self._latest, self._earliest
        else:
            walk = "ZRANGEBYSCORE", self._by_time, self._earliest, self._latest
        return list(self._client.send(*walk, "LIMIT", offset, limit))

    def _along_time(self, descending: bool) -> Iterator[bytes]:
        offset, size = 0, 128
        while names := self._times(descending, offset, size):
            yield from names
            offset, size = offset + size, min(size * 2, _LARGEST_BATCH)

    def _along_terms(
        self, terms: TermRange, descending: bool = False, narrower: TermRange | None = None
    ) -> Iterator[bytes]:
        """A thread that has only one term of this name must have it in `narrower`."""
        ranges = zip(self._by_term, (narrower or terms, terms), strict=True)
        walks = [self._members(key, each, descending) for key, each in ranges]
        return _threads(merge(*walks, reverse=descending))

    def _members(self, key: str, terms: TermRange, descending: bool) -> Iterator[bytes]:
        command = "ZREVRANGEBYLEX" if descending else "ZRANGEBYLEX"
        step = -1 if descending else 1
        for bounds in _bounds(terms)[::step]:
            (start, stop), size = bounds[::step], 128
            while members := self._client.send(command, key, start, stop, "LIMIT", 0, size):
                yield from members
                if len(members) < size:
                    break
                start, size = b"(" + members[-1], min(size * 2, _LARGEST_BATCH)

    def _admitted(self, names: Iterator[bytes]) -> Iterator[bytes]:
        for batch in _batches(names):
            for name, listing in self._listings(batch).items():
                if self._selection.admits(listing):
                    yield name.encode()

    def _listings(self, names: list[bytes]) -> dict[str, Listing]:
        thread, status = f"{PREFIX}thread:".encode(), self._selection.status
        fields = "updated_at", "graph", "nodes", "search", "terms"
        found = self._client.send_each([("HMGET", thread + name, *fields) for name in names])
        return {
            name.decode(): _listing_from(status, stored, packed)
            for name, (*stored, packed) in zip(names, found, strict=True)
            if None not in stored
        }


def _bounds(terms: TermRange) -> list[tuple[bytes, bytes]]:
    """A member is a flag, a term, NUL, a time and a thread id, so it sorts as its term does."""
    edges = [terms.low, terms.high]
    if terms.excluded:
        edges[1:1] = terms.excluded, terms.excluded + "\x01"
    flagged = [f"{terms.flag}{edge}".encode() for edge in edges]
    return [
        (b"[" + low, b"(" + high) for low, high in zip(flagged[::2], flagged[1::2], strict=True)
    ]


def _time_and_id(member: bytes) -> bytes:
    return member.partition(b"\0")[2]


def _threads(members: Iterable[bytes]) -> Iterator[bytes]:
    """Each once, at its first member."""
    seen = set()
    for member in members:
        if (name := _time_and_id(member)[_TIME_WIDTH:]) not in seen:
            seen.add(name)
            yield name

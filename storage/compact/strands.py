"""Strands: runs of bytes that only grow, each stored as a row of pieces.

A conversation adds a little to its strand at every step. So that reading it takes few rows, its
small pieces are joined from time to time. No byte changes its place, so every rope stays valid.
"""

from __future__ import annotations

import os
from _thread import allocate_lock
from itertools import takewhile
from typing import Final, TypeAlias

from pausepoint.storage.compact.backend import Change, DropPieces, ExtendPiece, PutPiece
from pausepoint.storage.format import Segment, pack_piece

_LARGEST: Final = 2**20
_PAGE: Final = 4000
"""A piece of this size fills a database page, and one of a fifth of it packs well beside others."""

_JOIN_AT: Final = 32
"""How many pieces of up to a page may end a strand."""

_GROWING: Final = 64
"""For how many strands those pieces are kept at hand."""

Piece: TypeAlias = tuple[int, bytes | memoryview]
"""Where it starts, and its bytes."""


def pieces_for(strand: int, start: int, data: bytes) -> list[PutPiece]:
    # Rows of a few thousand bytes would leave up to half of each page empty.
    size = 784 if _PAGE // 4 < len(data) < 2 * _PAGE else _LARGEST
    return [
        PutPiece(strand, start + done, pack_piece(strand, start + done, data[done : done + size]))
        for done in range(0, len(data), size)
    ]


class Strands:
    """Where the strands of a claimed thread end. Only one namespace may extend each.

    With `extends_pieces`, new bytes first fill up the last piece.
    """

    def __init__(self, extends_pieces: bool) -> None:
        self._extends_pieces = extends_pieces
        self._ends: dict[int, tuple[str, int]] = {}
        self._small: dict[int, list[Piece]] = {}
        """The small pieces at the end of each strand, of those that grew last."""
        self._next = 0
        self._lock = allocate_lock()

    def adopt(self, ns: str, strand: int, end: int, read: list[Piece]) -> None:
        """Take up a stored strand, of which an unbroken run of pieces has been `read`."""
        with self._lock:
            if strand not in self._ends:
                self._ends[strand] = ns, end
                if read[-1][0] + len(read[-1][1]) == end:
                    small = takewhile(lambda piece: len(piece[1]) <= _PAGE, reversed(read))
                    self._small_of(strand)[:0] = reversed([*small])

    def append(self, ns: str, after: Segment, data: bytes, changes: list[Change]) -> list[int]:
        """Store bytes right behind a segment if its strand ends there, or else in a new strand."""
        with self._lock:
            if isinstance(after, list) and self._ends.get(after[0]) == (ns, after[2]):
                strand, _, start = after
                small = self._small_of(strand)
            else:
                # A random start spares asking the database which numbers are taken.
                strand = self._next = (self._next or int.from_bytes(os.urandom(8)) >> 2) + 1
                start, small = 0, None
            self._ends[strand] = ns, start + len(data)
        if small is None:
            changes += pieces_for(strand, start, data)
        elif len(small) + len(data) // _PAGE < _JOIN_AT:
            self._add_small(changes, strand, small, start, data)
        else:
            first = small[0][0] if small else start
            if small:
                changes.append(DropPieces(strand, first, start))
            changes += pieces_for(strand, first, b"".join([*(each for _, each in small), data]))
            small.clear()
        return [strand, start, start + len(data)]

    def _add_small(
        self, changes: list[Change], strand: int, small: list[Piece], start: int, data: bytes
    ) -> None:
        done = 0
        if self._extends_pieces and small and (done := _PAGE - len(small[-1][1])):
            first, old = small[-1]
            small[-1] = first, (grown := b"".join((old, data[:done])))
            changes.append(ExtendPiece(strand, first, pack_piece(strand, first, grown)))
        for at in range(start + done, start + len(data), _PAGE):
            small.append((at, piece := data[at - start : at - start + _PAGE]))
            changes.append(PutPiece(strand, at, pack_piece(strand, at, piece)))

    def _small_of(self, strand: int) -> list[Piece]:
        small = self._small[strand] = self._small.pop(strand, [])
        if len(self._small) > _GROWING:
            del self._small[next(iter(self._small))]
        return small

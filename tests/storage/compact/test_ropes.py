import random

from hypothesis import given
from hypothesis import strategies as st

from pausepoint.storage.compact.backend import DropPieces, ExtendPiece
from pausepoint.storage.compact.ropes import LargeValue, rope_sharing, store_literals
from pausepoint.storage.compact.strands import Strands
from pausepoint.storage.format import SEAL_SIZE


class Heap:
    """Stores each value against the one before, and checks that its rope holds it."""

    def __init__(self, extends=True):
        self.strands, self.pieces, self.last, self.longest = Strands(extends), {}, None, 0

    def append(self, after, data):
        changes = []
        placed = self.strands.append("", after, data, changes)
        for change in changes:
            strand, start, last = change
            pieces = self.pieces.setdefault(strand, {})
            if type(change) is DropPieces:
                self.pieces[strand] = {at: pieces[at] for at in pieces if not start <= at < last}
                continue
            if type(change) is ExtendPiece:
                assert last.startswith(pieces.pop(start))
            assert start == sum(map(len, pieces.values()))
            pieces[start] = last[:-SEAL_SIZE]
        return placed

    def store(self, data):
        rope = rope_sharing(data, self.last) if self.last else [data]
        self.last = store_literals(LargeValue.of(data, rope), self.append)
        parts = [s if type(s) is bytes else self.strand(s[0])[s[1] : s[2]] for s in self.last.rope]
        assert b"".join(parts) == data
        self.longest = max(self.longest, len(parts))

    def strand(self, number):
        return b"".join(self.pieces[number].values())

    @property
    def size(self):
        return sum(len(self.strand(number)) for number in self.pieces)


splices = st.tuples(st.floats(0, 1), st.integers(0, 900), st.integers(0, 900), st.booleans())


@given(st.lists(splices, max_size=60))
def test_a_rope_holds_its_bytes_after_any_splices(splices):
    heap, data, noise = Heap(), b"", random.Random(0)
    for where, removed, added, repetitive in splices:
        at = int(where * len(data))
        new = b"ab" * added if repetitive else noise.randbytes(added)
        data = data[:at] + new + data[at + removed :]
        heap.store(data)


def test_a_sliding_window_stores_each_item_once():
    heap, items = Heap(), [random.Random(n).randbytes(500) for n in range(200)]
    for start in range(180):
        heap.store(b"".join(items[start : start + 20]))
    assert heap.size <= 500 * 200


def test_replacing_the_last_item_again_and_again_keeps_the_rope_short():
    heap, kept, noise = Heap(), b"", random.Random(0)
    for _ in range(1000):
        heap.store(kept + noise.randbytes(200))
        kept += noise.randbytes(200)
    assert heap.longest <= 24
    assert heap.size < 3 * 2000 * 200


@given(
    st.lists(st.sampled_from([65, 500, 3999, 4000, 4001, 9000, 200_000]), max_size=90),
    st.booleans(),
)
def test_a_strand_keeps_its_bytes_however_its_pieces_are_joined(sizes, extends):
    heap, noise = Heap(extends), random.Random(0)
    whole = noise.randbytes(100)
    placed = heap.append(b"", whole)
    for size in sizes:
        whole += (data := noise.randbytes(size))
        placed = heap.append(placed, data)
    assert heap.strand(placed[0]) == whole

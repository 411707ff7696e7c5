import random

from hypothesis import given
from hypothesis import strategies as st

from pausepoint.storage.compact.ropes import Stored, Strands, respell
from pausepoint.storage.compact.rows import SEAL_SIZE


class Heap:
    """Stores each value against the one before, and checks that its rope spells it."""

    def __init__(self):
        self.strands, self.bytes, self.last, self.longest = Strands(), {}, None, 0

    def store(self, data):
        changes = []
        rope = respell(data, self.last) if self.last else [data]
        self.last = self.strands.settle("", Stored(data, len(data), rope), changes)
        for _, (strand, start, sealed) in changes:
            assert len(self.bytes.setdefault(strand, b"")) == start
            self.bytes[strand] += sealed[:-SEAL_SIZE]
        parts = [s if type(s) is bytes else self.bytes[s[0]][s[1] : s[2]] for s in self.last.rope]
        assert b"".join(parts) == data
        self.longest = max(self.longest, len(parts))

    @property
    def size(self):
        return sum(map(len, self.bytes.values()))


splices = st.tuples(st.floats(0, 1), st.integers(0, 900), st.integers(0, 900), st.booleans())


@given(st.lists(splices, max_size=60))
def test_a_rope_spells_its_bytes_after_any_splices(splices):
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

"""The rows under the lasting store."""

import pytest

from pausepoint.engine.errors import StorageError
from pausepoint.storage import SqliteSaver
from pausepoint.storage.compact.items import ItemRow, namespace_text

NAMESPACES = [("a",), ("a", ""), ("a", "b"), ("a b",), ("ab", "😀"), ("😀",)]


def put(saver, namespace, key, data, at):
    saver.items.put([ItemRow(namespace_text(namespace, key), key, data, at, at)])


def test_an_item_that_is_replaced_keeps_the_time_it_was_made(saver):
    put(saver, ("a",), "k", b"old", 1.5)
    put(saver, ("a",), "k", b"new", 2.5)
    assert saver.items.get(("a",), "k")[1:] == ("k", b"new", 1.5, 2.5)
    saver.items.delete(("a",), "k")
    assert (saver.items.get(("a",), "k"), saver.items.namespaces((), 9)) == (None, [])


def test_a_prefix_is_made_of_whole_labels_and_its_items_come_newest_first(saver):
    for at, namespace in enumerate(NAMESPACES):
        put(saver, namespace, "k", b"data", float(at))
    assert saver.items.namespaces((), 9) == NAMESPACES
    assert saver.items.namespaces((), 2) == NAMESPACES[:2]
    assert saver.items.namespaces(("a",), 9) == NAMESPACES[:3]
    assert [row.updated_at for row in saver.items.under(("a",), 9)] == [2, 1, 0]
    assert [row.updated_at for row in saver.items.under((), 2)] == [5, 4]
    assert saver.items.under((), 0) == []


@pytest.mark.parametrize("name", ["a\0", "a\x01b", "\ud800", "x" * 2001])
def test_a_name_that_a_database_cannot_index_is_refused(saver, name):
    with pytest.raises(StorageError, match="at most 2,000 bytes"):
        put(saver, (name,), "k", b"data", 1.0)


def test_reading_items_creates_nothing(path):
    with SqliteSaver(path) as saver:
        assert (saver.items.get(("a",), "k"), saver.items.under((), 9)) == (None, [])
    assert not path.exists()

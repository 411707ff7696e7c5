"""A changed byte is noticed, is our own error, and stays within its thread."""

import contextlib
import random
import sqlite3

import pytest

from pausepoint.engine import interrupt
from pausepoint.engine.checkpoint.records import Unreadable
from pausepoint.engine.errors import DamagedDataError, StorageError
from pausepoint.storage import SqliteSaver
from tests.scale import scale
from tests.storage.savers import line, text, thread


def asker(saver):
    return line(saver, write=lambda s: {"log": [text(1, 900)]}, ask=lambda s: interrupt(s["value"]))


@pytest.fixture
def path(path):
    with SqliteSaver(path) as saver:
        for name in ("bad", "good"):
            asker(saver).invoke({"value": name, "log": [text(0)]}, thread(name))
            asker(saver).update_state(thread(name), {"log": ["edit"]})
    return path


def damage(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.create_function("flip", 1, lambda b: b[:9] + bytes([b[9] ^ 1]) + b[10:])
        assert connection.execute(statement).rowcount


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE pausepoint_threads SET record = flip(record) WHERE key = 1",
        "UPDATE pausepoint_threads SET record = 7 WHERE key = 1",
        "UPDATE pausepoint_checkpoints SET data = flip(data) WHERE thread = 1",
        "UPDATE pausepoint_pieces SET data = flip(data) WHERE thread = 1",
        "UPDATE pausepoint_writes SET data = flip(data) WHERE thread = 1",
        "DELETE FROM pausepoint_pieces WHERE thread = 1",
        """DELETE FROM pausepoint_checkpoints
        WHERE id = (SELECT max(id) FROM pausepoint_checkpoints WHERE thread = 1)""",
    ],
)
def test_a_damaged_thread_is_marked_and_can_be_deleted_and_the_rest_work(path, statement):
    damage(path, statement)
    with SqliteSaver(path) as saver:
        graph = asker(saver)
        with pytest.raises(DamagedDataError):
            graph.get_state(thread("bad"))
        with pytest.raises(DamagedDataError):
            graph.invoke(None, thread("bad"))
        marks = {row.thread_id: row.damaged for row in saver.list_threads()}
        assert marks == {"bad": True, "good": False}
        assert graph.get_state(thread("good")).values["log"] == [text(0), text(1, 900), "edit"]
        saver.delete_thread("bad")
        assert [row.thread_id for row in saver.list_threads()] == ["good"]


def test_a_thread_whose_id_is_no_longer_text_is_listed_as_damaged(path):
    damage(path, "UPDATE pausepoint_threads SET thread_id = x'ff00' WHERE key = 1")
    with SqliteSaver(path) as saver:
        assert sorted(row.damaged for row in saver.list_threads()) == [False, True]


@pytest.mark.parametrize("place", range(3))
def test_a_missing_earlier_checkpoint_is_noticed_by_the_history(path, place):
    older = f"FROM pausepoint_checkpoints WHERE thread = 1 ORDER BY id LIMIT 1 OFFSET {place}"
    damage(path, f"DELETE FROM pausepoint_checkpoints WHERE id = (SELECT id {older})")
    with SqliteSaver(path) as saver:
        with pytest.raises(DamagedDataError):
            list(asker(saver).get_state_history(thread("bad")))
        assert [row.thread_id for row in saver.list_threads() if row.damaged] == ["bad"]


def test_a_damaged_head_is_marked_before_anyone_opens_it(path):
    damage(path, "UPDATE pausepoint_checkpoints SET data = flip(data) WHERE thread = 1")
    with SqliteSaver(path) as saver:
        assert [row.thread_id for row in saver.list_threads() if row.damaged] == ["bad"]


def test_damage_in_the_log_is_marked_in_its_entry(path):
    damage(path, "UPDATE pausepoint_decisions SET data = flip(data) WHERE thread_id = 'bad'")
    damage(path, "UPDATE pausepoint_pieces SET data = flip(data) WHERE thread = 2")
    with SqliteSaver(path) as saver:
        readable, lost = saver.list_decisions()
    assert (readable.action, readable.after) == ("edit", {"log": Unreadable("damaged")})
    assert (lost.action, lost.note) == ("damaged", "Log entry 1 is damaged.")


@pytest.mark.soak
def test_a_changed_byte_anywhere_gives_our_error_or_no_wrong_value(path):
    def read(saver):
        saver.list_threads(), saver.count_threads(), saver.change_token()
        found = []
        for name in ("bad", "good"):
            saver.list_history(name, ns=None)
            found += [saved.checkpoint for saved in saver.list(thread(name))]
            found += [saver.get_thread(name), saver.get(thread(name))]
            found += [entry for entry in saver.list_decisions(name) if "damaged" not in repr(entry)]
        return found

    with SqliteSaver(path) as saver:
        right = [None, *read(saver)]
    whole, noise, noticed = path.read_bytes(), random.Random(0), 0
    used = [at for at, byte in enumerate(whole) if byte]
    for at in noise.sample(used, scale(300, len(used))):
        path.write_bytes(
            whole[:at] + bytes([whole[at] ^ noise.randrange(1, 256)]) + whole[at + 1 :]
        )
        try:
            with SqliteSaver(path, timeout=1) as saver:
                assert all(item in right for item in read(saver)), at
        except StorageError:
            noticed += 1
    assert noticed > 100

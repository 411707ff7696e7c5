import sqlite3
from contextlib import closing

import pytest


@pytest.fixture
def stocked(shop):
    for thread in ("done", "rejected", "paused"):
        shop.start(thread)
    shop.finish("done")
    shop("reject", "rejected", "--note", "no")
    return shop


def ids(shop):
    return {row["thread_id"] for row in shop("threads", "--json").json}


def test_nothing_is_removed_without_a_yes(stocked):
    for command in (["prune"], ["delete", "paused"]):
        assert "--yes" in stocked(*command).err
        assert stocked(*command, person=lambda: "n").code == 2
    assert "Would delete 2 threads" in stocked("prune", "--dry-run").out
    assert len(ids(stocked)) == 3


def test_prune_touches_only_finished_threads_that_are_old_enough(stocked):
    assert stocked("prune", "--older-than", "1 Day", "--yes", "--json").json["deleted"] == []
    assert "30d" in stocked("prune", "--older-than", "30").refused()
    assert stocked("prune", "--yes").code == 0
    assert ids(stocked) == {"paused"}


def test_prune_spares_a_thread_that_finished_after_the_preview(stocked):
    stocked("prune", person=lambda: stocked.finish("paused") or "y")
    assert ids(stocked) == {"paused"}


def test_prune_can_keep_the_last_checkpoints(stocked):
    before = stocked.show("done")["values"]
    assert "Shortened" in stocked("prune", "--keep-last", "1", "--yes").out
    assert len(stocked("history", "done", "--json").json) == 1
    assert stocked.show("done")["values"] == before


def test_a_deleted_thread_keeps_its_log(stocked):
    assert stocked("delete", "rejected", person=lambda: "yes").code == 0
    assert "rejected" not in ids(stocked)
    assert [each["action"] for each in stocked("log", "rejected", "--json").json] == [
        "delete", "reject",
    ]  # fmt: skip


def test_a_thread_that_changed_after_the_preview_is_not_deleted(stocked):
    assert stocked("delete", "paused", person=lambda: stocked.finish("paused") or "y").code == 4
    assert "paused" in ids(stocked)


def test_a_damaged_thread_is_deleted_after_asking(shop):
    shop.start("a")
    with closing(sqlite3.connect("runs.db")) as connection, connection:
        connection.execute("UPDATE pausepoint_threads SET record = x'0102030405'")
    assert shop("delete", "a", person=lambda: "n").code == 2
    assert ids(shop) == {"a"}
    assert shop("delete", "a", person=lambda: "y").code == 0
    assert ids(shop) == set()

"""Files that are missing, foreign, locked, full or read-only: one clear error, and no change."""

import asyncio
import contextlib
import os
import resource
import shutil
import signal
import sqlite3
import stat
import tempfile
import threading
from pathlib import Path

import pytest

from pausepoint.engine.errors import DamagedDataError, StorageError, UnsupportedFeatureError
from pausepoint.storage import (
    AsyncSqliteSaver,
    InMemorySaver,
    LangGraphFileError,
    SqliteSaver,
    open_saver,
)
from tests.storage.savers import line, loop, processes, text, thread


def files(path):
    return {file.name: file.read_bytes() for file in path.parent.iterdir()}


def gated(saver, ran=None):
    return line(saver, ["pay"], pay=(ran if ran is not None else []).append)


def make(path):
    with SqliteSaver(path) as saver:
        gated(saver).invoke({"value": text(0, 20_000)}, thread())


def sql(path, script):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def browse(saver):
    saver.change_token()
    saver.inspect(thread())
    saver.list_history("t")
    saver.list_decisions()
    saver.get_pause("t")
    return saver.list_threads(), saver.count_threads()


def test_reading_a_mistyped_path_creates_nothing(path):
    with SqliteSaver.from_conn_string(str(path)) as saver:
        assert gated(saver).get_state(thread()).values == {}
        assert browse(saver) == ([], {})
    with pytest.raises(StorageError, match=r"no Pausepoint database at .*runs\.db"):
        open_saver(str(path), create=False)
    assert files(path) == {}


def test_a_reader_sees_a_database_that_appears_later(path):
    with SqliteSaver(path) as reader:
        token = reader.change_token()
        make(path)
        assert reader.change_token() != token
        assert reader.count_threads() == {"paused": 1}


@pytest.mark.parametrize("read_only", [False, True])
def test_viewing_changes_nothing(path, read_only):
    make(path)
    before = files(path)
    with open_saver(str(path), create=False, read_only=read_only) as saver:
        assert browse(saver)[1] == {"paused": 1}
    assert files(path) == before


def test_a_saver_opened_read_only_runs_nothing(path):
    make(path)
    ran = []
    with SqliteSaver(path, read_only=True) as saver, pytest.raises(StorageError, match="read-only"):
        gated(saver, ran).invoke(None, thread())
    assert ran == []


@pytest.mark.parametrize("through_connection", [False, True])
def test_a_new_database_and_its_side_files_are_for_their_owner_only(path, through_connection):
    with contextlib.ExitStack() as stack:
        where = path
        if through_connection:
            where = stack.enter_context(contextlib.closing(sqlite3.connect(path)))
        gated(stack.enter_context(SqliteSaver(where))).invoke({"value": 1}, thread())
        modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()}
    assert modes == {f"runs.db{side}": 0o600 for side in ("", "-wal", "-shm")}


@pytest.mark.parametrize("name", ["a b?c#d%20é.db", "new/folder/runs.db"])
def test_any_path_names_exactly_that_file(tmp_path, name):
    make(tmp_path / name)
    assert (tmp_path / name).stat().st_size > 0


def cut_to(size):
    return lambda path: (make(path), os.truncate(path, size % path.stat().st_size))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("Dear Sam,\n" * 500), "not a SQLite database"),
        (lambda path: path.write_text("x"), "damaged or was cut short"),
        (lambda path: sql(path, "CREATE TABLE orders (id)"), "another program"),
        (
            lambda path: sql(path, "PRAGMA journal_mode = WAL; CREATE TABLE a (b)"),
            "another program",
        ),
        (lambda path: (make(path), sql(path, "PRAGMA user_version = 7")), "format version 7"),
        (cut_to(8192), "cut short"),
        (cut_to(-10), "cut short"),
        (cut_to(50), "cut short"),
    ],
)
def test_a_bad_file_is_refused_and_left_as_it_was(path, spoil, message):
    spoil(path)
    before = files(path)
    with pytest.raises(StorageError, match=message):
        open_saver(str(path), create=True)
    assert files(path) == before


def test_a_langgraph_file_is_told_apart_and_its_log_is_not_folded_in(tmp_path, path):
    live = tmp_path / "live" / "theirs.db"
    live.parent.mkdir()
    with contextlib.closing(sqlite3.connect(live)) as connection:
        connection.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE checkpoints (a); CREATE TABLE writes (a)"
        )
        for side in ("", "-wal"):
            shutil.copy(f"{live}{side}", f"{path}{side}")
    shutil.rmtree(live.parent)
    before = files(path)
    with pytest.raises(LangGraphFileError):
        SqliteSaver(path)
    assert before.items() <= files(path).items()


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("", "path of a file"),
        (7, "path of a file"),
        ("sqlite:///a.db", "not a URL"),
        (".", "folder"),
    ],
)
def test_what_is_not_a_file_is_refused(where, message):
    with pytest.raises(StorageError, match=message):
        SqliteSaver(where)


def test_what_a_built_in_saver_would_ignore_is_refused():
    with pytest.raises(UnsupportedFeatureError, match="serde"):
        InMemorySaver(serde=object())
    with pytest.raises(UnsupportedFeatureError, match="overrides `put`"):
        type("Audited", (InMemorySaver,), {"put": lambda *arguments: None})


def test_async_with_opens_and_closes(path):
    async def run():
        async with AsyncSqliteSaver.from_conn_string(str(path)) as saver:
            await gated(saver).ainvoke({"value": 1}, thread())
        return saver

    with pytest.raises(StorageError, match="closed"):
        asyncio.run(run()).get_tuple(thread())


def test_nothing_runs_on_a_file_that_was_removed_while_open(path):
    make(path)
    ran = []
    with SqliteSaver(path) as saver:
        path.unlink()
        with pytest.raises(StorageError, match="removed or replaced"):
            gated(saver, ran).invoke(None, thread())
    assert ran == []


def test_a_lock_is_waited_for_and_then_reported(path):
    make(path)
    ran = []
    with contextlib.closing(sqlite3.connect(path, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        with SqliteSaver(path, timeout=0.05) as saver:
            with pytest.raises(StorageError, match=r"locked by another program for 0\.05 s"):
                gated(saver, ran).invoke(None, thread())
            assert (ran, saver.get_thread("t").status) == ([], "paused")
        threading.Timer(0.1, other.rollback).start()
        with SqliteSaver(path) as saver:
            gated(saver, ran).invoke(None, thread())
    assert len(ran) == 1


def approve_without_permission(path):
    ran = []
    graph = gated(InMemorySaver())  # Loads what is needed while the source can still be read.
    graph.invoke({"value": 1}, thread())
    graph.invoke(None, thread())
    browse(graph.checkpointer)

    if os.geteuid() == 0:  # Root may write anything.
        os.setuid(65534)
    with SqliteSaver(path) as saver:
        assert browse(saver)[1] == {"paused": 1}
        with pytest.raises(StorageError, match="is read-only"):
            gated(saver, ran).invoke(None, thread())
    return ran


@pytest.mark.parametrize("folder_mode", [0o777, 0o555])
def test_a_read_only_file_can_be_viewed_and_runs_nothing(folder_mode):
    with tempfile.TemporaryDirectory() as folder, processes().Pool(1) as pool:
        path = Path(folder, "runs.db")
        make(path)
        before = files(path)
        path.chmod(0o444)
        path.parent.chmod(folder_mode)
        assert pool.apply(approve_without_permission, [path]) == []
        assert files(path) == before


def talk(saver):
    return loop(saver, 10**6, lambda state, n: {"log": [text(len(state["log"]), 5000)]})


def test_a_full_disk_stops_the_run_and_keeps_every_stored_step(path):
    with SqliteSaver(path) as saver:
        saver.setup()
        saver._backend.select("PRAGMA max_page_count = 60")
        with pytest.raises(StorageError, match="the disk is full"):
            talk(saver).invoke({"log": []}, thread())
    with SqliteSaver(path) as saver:
        assert saver.get_thread("t").status in ("failed", "crashed")
        log = talk(saver).invoke(None, thread(), interrupt_after=["step"])["log"]
    assert len(log) > 10
    assert log == [text(n, 5000) for n in range(len(log))]


def talk_within_a_quota(path):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
    talk(SqliteSaver(path)).invoke({"log": []}, thread())


def test_a_write_that_the_system_refuses_halfway_damages_nothing(path):
    with processes().Pool(1) as pool, pytest.raises(StorageError, match="free space") as caught:
        pool.apply(talk_within_a_quota, [path])
    assert not isinstance(caught.value, DamagedDataError)
    with SqliteSaver(path) as saver:
        log = talk(saver).invoke(None, thread(), interrupt_after=["step"])["log"]
    assert log == [text(n, 5000) for n in range(len(log))]

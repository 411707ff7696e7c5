"""What people do to a SQLite file that is in use either works or is refused before a node runs."""

import contextlib
import contextvars
import ctypes
import fcntl
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from pausepoint.engine.errors import StorageError, ThreadBusyError
from pausepoint.storage import SqliteSaver
from pausepoint.storage.sql import lockfile
from pausepoint.storage.store import store_of
from tests.storage.savers import have_accidents, line, processes, thread

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It has the locks for these.")


@pytest.fixture(scope="module")
def elsewhere():
    """Calls a function in another process."""
    with processes().Pool(1) as pool:
        yield lambda function, *arguments: pool.apply(function, arguments)


def gated(saver, pay=lambda state: None):
    return line(saver, ["pay"], pay=pay)


def start(path):
    with SqliteSaver(path) as saver:
        gated(saver).invoke({"value": 1}, thread())


def approve(path):
    with SqliteSaver(path) as saver:
        gated(saver).invoke(None, thread())


def status(path):
    with SqliteSaver(path) as saver:
        return saver.get_thread("t").status


def in_a_process_that_dies(function, *arguments):
    process = processes().Process(target=function, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == 0


def test_a_node_that_reads_or_removes_the_files_keeps_its_claim(path, elsewhere):
    def pay(state):
        have_accidents(str(path))
        with pytest.raises(ThreadBusyError):
            elsewhere(approve, path)

    start(path)
    with SqliteSaver(path) as saver:
        gated(saver, pay).invoke(None, thread())
    assert status(path) == "done"


def read_with_another_sqlite(path):
    """A copy of the library's file is a library of its own, which knows of no other's locks."""
    maps = Path("/proc/self/maps").read_text().split()
    library = next(word for word in maps if "libsqlite3" in word)
    other, connection = (
        ctypes.CDLL(shutil.copy(library, path.with_name("other.so")), os.RTLD_DEEPBIND),
        ctypes.c_void_p(),
    )
    assert other.sqlite3_open(bytes(path), ctypes.byref(connection)) == 0
    assert other.sqlite3_exec(connection, b"SELECT * FROM sqlite_master", None, None, None) == 0
    assert other.sqlite3_close(connection) == 0


def copy_then_visit(path):
    shutil.copy(path, path.with_name("backup.db"))
    in_a_process_that_dies(status, path)


def approve_after(accident, path):
    graph = gated(SqliteSaver(path))
    graph.invoke({"value": 1}, thread())
    accident(path)
    graph.invoke(None, thread())
    os._exit(0)


@pytest.mark.parametrize("accident", [copy_then_visit, read_with_another_sqlite])
def test_no_later_commit_is_lost_with_the_write_ahead_log(path, accident):
    if (
        accident is read_with_another_sqlite
        and "libsqlite3" not in Path("/proc/self/maps").read_text()
    ):
        pytest.skip("This Python has SQLite built in.")
    in_a_process_that_dies(approve_after, accident, path)
    assert status(path) == "done"


def test_a_run_outlasts_a_rename_and_nobody_repeats_it_under_the_new_name(path, elsewhere):
    renamed = path.with_name("renamed.db")

    def pay(state):
        path.rename(renamed)
        with pytest.raises(StorageError, match="in use under another name"):
            elsewhere(approve, renamed)

    start(path)
    with SqliteSaver(path) as saver:
        gated(saver, pay).invoke(None, thread())
        with pytest.raises(StorageError, match="renamed, removed or replaced"):
            gated(saver).invoke({"value": 2}, thread("next"))
    assert status(renamed) == "done"


def test_a_hard_link_works_only_while_the_other_name_is_not_in_use(path, elsewhere):
    start(path)
    os.link(path, link := path.with_name("link.db"))
    with SqliteSaver(path):
        for attempt in (approve, lambda link: elsewhere(approve, link)):
            with pytest.raises(StorageError, match="in use under another name"):
                attempt(link)
    approve(link)
    assert status(path) == "done"


def die_while_paying(path):
    gated(SqliteSaver(path), lambda state: os._exit(0)).invoke(None, thread())


@pytest.mark.parametrize("give_name", [os.rename, os.link])
def test_a_new_name_is_refused_until_the_log_that_a_crash_left_is_moved_too(path, give_name):
    start(path)
    if not os.listxattr(path):
        pytest.skip("This file system has no extended attributes.")
    in_a_process_that_dies(die_while_paying, path)
    give_name(path, other := path.with_name("other.db"))
    with pytest.raises(StorageError, match=r"still in .*runs\.db-wal.* to .*other\.db-wal"):
        approve(other)
    os.rename(f"{path}-wal", f"{other}-wal")
    assert status(other) == "crashed"


def test_a_copy_or_a_renamed_folder_is_a_database_like_any_other(tmp_path):
    start(path := tmp_path / "old" / "runs.db")
    in_a_process_that_dies(die_while_paying, path)
    shutil.copytree(path.parent, tmp_path / "copy")
    assert status(tmp_path / "copy" / "runs.db") == "crashed"
    path.parent.rename(tmp_path / "new")
    assert status(tmp_path / "new" / "runs.db") == "crashed"


def test_every_write_and_checkpoint_happens_under_the_writers_lock(path):
    statements = []
    with SqliteSaver(path) as saver:
        saver.setup()
        cursor, writer = saver._backend._file._start_writing()
        trace = cursor.connection.set_trace_callback
        trace(lambda sql: statements.append((sql.split()[:2], writer.in_process.locked())))
        gated(saver).invoke({"value": 1}, thread())
        gated(saver).invoke(None, thread())
        store_of(saver).put(("a",), "k", {})
        saver.team.set_rules("", reviewer="kim")
        saver.delete_thread("t")
    unlocked = {
        " ".join(words) for words, locked in statements if not locked and words[0] != "SELECT"
    }
    assert unlocked <= {"PRAGMA freelist_count", "PRAGMA page_count", "PRAGMA user_version"}
    assert (["PRAGMA", "wal_checkpoint(TRUNCATE)"], True) in statements


def approve_without_waiting(path):
    with SqliteSaver(path, timeout=0) as saver:
        gated(saver).invoke(None, thread())


def test_the_writers_lock_holds_across_processes_and_savers(path, elsewhere):
    start(path)
    with SqliteSaver(path) as saver, saver._backend._file._start_writing()[1]:
        for attempt in (
            approve_without_waiting,
            lambda _: elsewhere(approve_without_waiting, path),
        ):
            with pytest.raises(StorageError, match="locked by another program"):
                attempt(path)


def can_lock_alone(path):
    with open(path, "r+b") as file, contextlib.suppress(BlockingIOError):
        return not fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return False


def test_closing_a_saver_leaves_the_locks_of_the_users_own_connection(path, elsewhere):
    start(path)
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
        SqliteSaver(connection).close()
        assert not elsewhere(can_lock_alone, path)


def test_closed_savers_leave_no_descriptor_and_no_side_file(tmp_path):
    for number in range(5):
        start(tmp_path / f"{number}.db")
    opened = (os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())
    assert [name for name in opened if name.startswith(str(tmp_path))] == []
    assert {file.suffix for file in tmp_path.iterdir()} == {".db"}


def with_posix_locks_only(function, *arguments):
    lockfile.HAS_DESCRIPTION_LOCKS = False
    return function(*arguments)


def pay_while_another_tries(path):
    def pay(state):
        for attempt in (approve, lambda _: pool.apply(with_posix_locks_only, [approve, path])):
            with pytest.raises(ThreadBusyError):
                contextvars.Context().run(attempt, path)

    start(path)
    with processes().Pool(1) as pool, SqliteSaver(path) as saver:
        gated(saver, pay).invoke(None, thread())


def test_where_there_are_only_posix_locks_claims_hold_through_a_side_file(path):
    in_a_process_that_dies(with_posix_locks_only, pay_while_another_tries, path)
    assert (status(path), Path(f"{path}-claims").exists()) == ("done", True)


def test_a_program_that_never_closes_its_saver_ends_quietly_with_all_in_the_one_file(path):
    # What `os` refers to is freed only after the saver's own modules have been emptied.
    program = (
        "import os, sys; from pausepoint.storage import SqliteSaver;"
        "os.saver = SqliteSaver(sys.argv[1]); os.saver.setup()"
    )
    ended = subprocess.run([sys.executable, "-c", program, path], capture_output=True, check=True)
    assert (ended.stderr, os.path.exists(f"{path}-wal")) == (b"", False)

"""A format 1 database is browsed as it is, and migrated whole by the first write."""

import contextlib
import fcntl
import os
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from pausepoint.engine.errors import StorageError
from pausepoint.engine.proposals.filters import parse_filter
from pausepoint.storage import open_saver
from pausepoint.storage.redis.client import Client
from pausepoint.storage.sql.postgres import PostgresBackend
from pausepoint.storage.sql.sqlite import SqliteBackend
from tests import servers
from tests.storage.formats.dumps import contents, restore
from tests.storage.formats.make import gated
from tests.storage.savers import end_leases, eventually, processes, thread

OLD_TOKEN = 2**61 + 7
FILTERS = ["", "log=A", "state.log=A node:b", "sort:log", "sort:-age", "age>1s", "log=none"]


@pytest.fixture(params=servers.STORED)
def kind(request):
    return request.param


@pytest.fixture
def location(kind, tmp_path):
    return restore(kind, 1, tmp_path)


def browse(saver):
    queries = [*map(parse_filter, FILTERS)]
    return (
        [(saver.list_threads(query), saver.count_threads(query)) for query in queries],
        [saver.get_thread(name) for name in ("values", "questions", "long")],
        saver.list_decisions(),
        saver.team.get_rules(),
        saver.team.workers(),
        saver.team.due("run", ["any"], 1),
        saver.items.namespaces((), 9),
    )


def browsed(location):
    with open_saver(location, create=False) as saver:
        return browse(saver)


def version(location):
    with open_saver(location, create=False) as saver:
        return saver._backend.stored_format()


def test_browsing_changes_nothing_and_filters_by_derived_fields(kind, location):
    def stored():
        if kind == "redis":  # Reading reorders its hashes, and so their dumps.
            return servers.server(kind).send("INFO")["rdb_changes_since_last_save"]
        return contents(kind, location)

    before = stored()
    (rows, counts) = browsed(location)[0][FILTERS.index("log=A")]
    assert [(row.thread_id, row.headline.title) for row in rows] == [("values", "b")]
    assert counts == {"paused": 1}
    assert (stored(), version(location)) == (before, 1)


def test_migrating_changes_no_revision_row_or_log_entry_also_for_a_reader_already_there(location):
    with open_saver(location, create=False) as reader:
        before = browse(reader)
        open_saver(location, create=True).close()
        assert version(location) == 2
        assert browse(reader) == browsed(location) == before


def test_the_first_decision_migrates_and_counts_on_the_revision_seen_before(location):
    with open_saver(location, create=False) as saver, open_saver(location, create=False) as reader:
        revision = reader.get_thread("values").revision
        gated(saver).invoke(None, thread("values"), expect=revision, reviewer="kim")
        assert reader.list_decisions()[0].outcome == "done"
        assert reader.list_threads(parse_filter("log=A")) == []


def test_listing_a_migrated_database_reads_no_state(location, monkeypatch):
    with open_saver(location, create=True) as saver:
        monkeypatch.setattr(saver, "inspect", None)
        assert [row.headline.title for row in saver.list_threads(parse_filter("log=A"))] == ["b"]


def test_a_migrated_database_has_the_columns_and_indexes_of_a_new_one(tmp_path):
    def layout(path):
        open_saver(str(path), create=True).close()
        with contextlib.closing(sqlite3.connect(path)) as connection:
            return connection.execute(
                """SELECT m.name, c.name, c.type FROM sqlite_master m, pragma_table_info(m.name) c
                UNION SELECT name, tbl_name, sql FROM sqlite_master WHERE type = 'index'"""
            ).fetchall()

    assert layout(restore("sqlite", 1, tmp_path)) == layout(tmp_path / "new.db")


def test_of_processes_that_migrate_at_once_all_succeed(location):
    before = browsed(location)
    with processes().Pool(3) as pool:
        pool.map(migrate, [location] * 3, 1)
    assert (browsed(location), version(location)) == (before, 2)


def test_of_threads_that_migrate_at_once_all_succeed(location):
    before = browsed(location)
    with open_saver(location, create=False) as saver, ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda number: saver.claim(str(number)).release(), range(12)))
    assert browsed(location) == before


def migrate(location):
    open_saver(location, create=True).close()


def migrate_and_die(location, steps):
    """Dies after it has indexed so many threads or, on Redis, run so many scripts."""

    def counted(step):
        def call(*arguments):
            nonlocal steps
            step(*arguments)
            if not (steps := steps - 1):
                os._exit(9)

        return call

    for owner, name in [
        (SqliteBackend, "_add_terms"),
        (PostgresBackend, "_add_terms"),
        (Client, "run"),
    ]:
        setattr(owner, name, counted(getattr(owner, name)))
    migrate(location)


@pytest.mark.parametrize("steps", [1, 2])
def test_a_migration_that_was_killed_loses_nothing_and_the_next_write_finishes_it(location, steps):
    before = browsed(location)
    process = processes().Process(target=migrate_and_die, args=(location, steps))
    process.start()
    process.join()
    assert (process.exitcode, version(location), browsed(location)) == (9, 1, before)
    migrate(location)
    assert (version(location), browsed(location)) == (2, before)


def take_as_the_old_release(kind, location, thread_id):
    take = f"UPDATE pausepoint_threads SET token = {OLD_TOKEN} WHERE thread_id = '{thread_id}'"
    if thread_id == "new":
        take = f"INSERT INTO pausepoint_threads (thread_id, token) VALUES ('new', {OLD_TOKEN})"
    if kind == "postgres":
        servers.server(kind).sql(take, location)
    elif kind == "sqlite":
        with contextlib.closing(sqlite3.connect(location)) as connection, connection:
            connection.execute(take)
    else:  # Each of its commits begins with this.
        servers.server(kind).send("INCR", "pausepoint:version", url=location)


def hold_as_the_old_release(kind, location, held):
    if kind == "sqlite":
        fcntl.lockf(
            os.open(f"{location}-claims", os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX, 1, OLD_TOKEN
        )
    elif kind == "postgres":
        connection = psycopg.connect(location, autocommit=True)
        connection.execute(f"SELECT pg_advisory_lock({OLD_TOKEN})")
    else:
        Client(location).send("SET", f"pausepoint:lease:{OLD_TOKEN}", "", "EX", 600)
    held.set()
    time.sleep(600)


def test_nothing_is_migrated_or_run_while_the_old_release_holds_a_claim(kind, location):
    take_as_the_old_release(kind, location, "long")
    held = processes().Event()
    holder = processes().Process(target=hold_as_the_old_release, args=(kind, location, held))
    holder.start()
    try:
        assert held.wait(60)
        with open_saver(location, create=False) as saver:
            with pytest.raises(StorageError, match=r"0\.1\.0 process is running"):
                gated(saver).invoke(None, thread("values"))
            assert (version(location), saver.get_thread("values").status) == (1, "paused")
    finally:
        holder.kill()
        end_leases(location)

    def migrates():
        with contextlib.suppress(StorageError):
            return migrate(location) is None

    eventually(migrates)


@pytest.mark.parametrize("thread_id", ["values", "new"])
def test_the_old_release_can_change_nothing_afterwards(kind, location, thread_id):
    migrate(location)
    with pytest.raises(Exception, match=r"upgrade Pausepoint|not an integer"):
        take_as_the_old_release(kind, location, thread_id)

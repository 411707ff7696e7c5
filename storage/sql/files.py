"""Opening a SQLite file: making sure that it is ours, and setting up one that is empty."""

from __future__ import annotations

import errno
import os
import sqlite3
from _thread import allocate_lock
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Final

from pausepoint.engine.errors import DamagedDataError, StorageError
from pausepoint.storage.compact.backend import FIRST_TOKEN, FORMAT_VERSION
from pausepoint.storage.errors import LangGraphFileError, newer_format
from pausepoint.storage.sql.schema import FROM_FORMAT_1, SCHEMA, TOO_OLD

APPLICATION_ID: Final = int.from_bytes(b"PsPt")

_TYPES: Final = {
    "reused_never": "INTEGER PRIMARY KEY AUTOINCREMENT",
    "serial": "INTEGER PRIMARY KEY",
    # Without a separate index, a step writes one page and not two.
    "clustered": "WITHOUT ROWID",
    "terms_key": ", PRIMARY KEY (thread, term)",
    "text": "TEXT",
    "blob": "BLOB",
}
_CANNOT_WRITE: Final = errno.EROFS, errno.EBADF
"""The second is for a write lock on a file that could be opened only for reading."""

_creating = allocate_lock()


def connect(path: str | None, options: str = "mode=rw") -> sqlite3.Connection:
    """Open a file that exists or, without a path, a database in memory. It waits for no lock."""
    escaped = (path or "").replace("%", "%25").replace("?", "%3F").replace("#", "%23")
    connection = sqlite3.connect(
        f"file://{escaped}?{options}" if path else ":memory:",
        uri=True,
        timeout=0,
        isolation_level=None,
        check_same_thread=False,
    )
    # Damaged text must reach a checksum, and not fail the query that other threads' rows are in.
    connection.text_factory = lambda text: text.decode(errors="replace")
    return connection


def is_set_up(connection: sqlite3.Connection, location: str) -> bool:
    """True for a database of ours, False for an empty one; anything else is refused."""
    application, version, tables = connection.execute(
        """SELECT application_id, user_version,
            (SELECT group_concat(name, '/') FROM sqlite_master WHERE type = 'table')
        FROM pragma_application_id, pragma_user_version"""
    ).fetchone()
    if application == APPLICATION_ID:
        if version > FORMAT_VERSION:
            raise newer_format(location, version, FORMAT_VERSION)
        return True
    if not (application or version or tables):
        return False
    if {"checkpoints", "writes"} <= set((tables or "").split("/")):
        raise LangGraphFileError(
            f"{location} is a LangGraph database, and was left as it is. The console can review "
            "it (`pausepoint --db FILE`); give this saver a file of its own."
        )
    raise StorageError(
        f"{location} is the SQLite database of another program, and was left as it is. "
        "Give Pausepoint a file of its own."
    )


def has_content(path: str, location: str) -> bool:
    if os.path.isdir(path):
        raise StorageError(f"{location} is a folder. Name a database file.")
    return os.path.exists(path) and os.path.getsize(path) > 0


def open_existing(path: str, location: str) -> tuple[sqlite3.Connection, bool] | None:
    """A connection, and whether it is a snapshot; or None if nothing has been set up yet."""
    size = os.path.getsize(path)
    has_log = os.path.exists(f"{path}-wal")
    if has_log:
        # A connection that may write folds the log into the file when it closes, whoever's it is.
        with closing(connect(path, "mode=ro")) as connection:
            is_set_up(connection, location)
    # One that may not write would create side files, and be unable to remove them.
    writable = os.access(path, os.W_OK) and os.access(os.path.dirname(path), os.W_OK)
    snapshot = not has_log and not writable
    connection = connect(path, "mode=ro&immutable=1" if snapshot else "mode=rw")
    try:
        ours = is_set_up(connection, location)
        (page_size,) = connection.execute("PRAGMA page_size").fetchone()
        # SQLite fills in a last page that is cut short, and takes a single byte for an empty file.
        if size % page_size and not has_log and size == os.path.getsize(path):
            raise malformed(location)
        if ours:
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute(f"PRAGMA journal_size_limit = {8 * 2**20}")
            # On macOS a plain fsync leaves the data in the drive's cache.
            connection.execute("PRAGMA fullfsync = ON")
            return connection, snapshot
    except BaseException:
        connection.close()
        raise
    connection.close()
    return None


def create_tables(connection: sqlite3.Connection, location: str) -> None:
    connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
    connection.execute("PRAGMA journal_mode = WAL")
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if not is_set_up(connection, location):
            for statement in SCHEMA:
                connection.execute(statement.format_map(_TYPES))
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def upgrade_tables(execute: Callable[[str], object]) -> None:
    for statement in FROM_FORMAT_1:
        execute(statement.format_map(_TYPES))
    for name, event in (("new", "INSERT"), ("taken", "UPDATE OF token")):
        execute(
            f"""CREATE TRIGGER pausepoint_{name}_by_old_release BEFORE {event} ON pausepoint_threads
            WHEN NEW.token < {FIRST_TOKEN} BEGIN SELECT RAISE(ABORT, '{TOO_OLD}'); END"""
        )
    execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def create_file(path: str, location: str) -> None:
    """Set up a missing or empty file, for its owner alone. SQLite's side files follow its mode."""
    # Closing a descriptor drops the locks that this process has on the file, SQLite's too.
    with _creating, suppress(FileExistsError):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    with _creating, suppress(PermissionError):
        os.chmod(path, os.stat(path).st_mode & 0o600)
    with closing(connect(path)) as connection:
        connection.execute("PRAGMA synchronous = NORMAL")
        create_tables(connection, location)


def malformed(location: str) -> DamagedDataError:
    return DamagedDataError(
        f"{location} is damaged or was cut short, and was left as it is. Restore it from a backup."
    )


def read_only(location: str) -> StorageError:
    return StorageError(
        f"{location} is read-only. Its data is as it was. Make the file and its folder writable."
    )


def _code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def is_busy(error: Exception) -> bool:
    busy = sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL
    return isinstance(error, BlockingIOError) or _code(error) in busy


def explain(error: Exception, location: str, waited: float) -> StorageError:
    """What SQLite or the system reported, for a person."""
    code = _code(error)
    if is_busy(error):
        problem = f"has been locked by another program for {waited:g} s"
        advice = "Try again when that has finished."
    elif code == sqlite3.SQLITE_FULL:
        problem, advice = "cannot grow: the disk is full", "Free some space, then try again."
    elif code == sqlite3.SQLITE_READONLY or getattr(error, "errno", 0) in _CANNOT_WRITE:
        return read_only(location)
    elif code == sqlite3.SQLITE_NOTADB:
        problem, advice = "is not a SQLite database", "Check the name."
    elif code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR) or isinstance(error, UnicodeError):
        return malformed(location)
    else:
        problem = f"cannot be used: {error}"
        advice = "Check its permissions, its folder and the free space on its disk."
    return StorageError(f"{location} {problem}. Its data is as it was. {advice}")

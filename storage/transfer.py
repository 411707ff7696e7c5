"""One thread, with its history and log, to a file and from there into any built-in saver.

The file holds the rows and bytes that the savers themselves store, so it is as small as they are.
Importing builds no object of the state, and so imports and calls nothing that the file names.
"""

from __future__ import annotations

import os
import tempfile
import time
from pathlib import Path
from typing import Final

from pausepoint.engine.checkpoint.records import CheckpointTuple, checkpoint_config
from pausepoint.engine.checkpoint.saver import Reader, Saver
from pausepoint.engine.checkpoint.session import Session
from pausepoint.engine.checkpoint.threads import Decision, Thread, login_name
from pausepoint.engine.checkpoint.writer import NamespaceWriter, TaskWrites
from pausepoint.engine.errors import (
    ConflictError,
    DamagedDataError,
    StorageError,
    ThreadBusyError,
    UnsupportedFeatureError,
)
from pausepoint.storage.compact.archive import changes_for, check_archive
from pausepoint.storage.compact.direct import prepare_whole
from pausepoint.storage.compact.log import log_entry
from pausepoint.storage.compact.saver import CompactSaver
from pausepoint.storage.compact.writer import Part
from pausepoint.storage.errors import no_checkpoint, no_thread
from pausepoint.storage.format import EXPORT_MARK, EXPORT_VERSION, Archive
from pausepoint.storage.memory import InMemorySaver

MAX_FILE: Final = 512 * 2**20

_OPEN_NAMESPACES: Final = 16
"""How many writers are kept while copying. Each holds a whole state."""


def export_thread(reader: Reader, thread_id: str, file: str | os.PathLike[str]) -> None:
    """Write a thread to a file that only its owner can read. It may replace an earlier export."""
    data = EXPORT_MARK + EXPORT_VERSION.to_bytes(2) + _archive_at_rest(reader, thread_id).pack()
    if len(data) > MAX_FILE:
        raise StorageError(
            f"Thread {thread_id!r} takes more than {MAX_FILE // 2**20} MiB, which is the most that "
            "can be imported. Nothing was written. Back up its database instead."
        )
    try:
        _replace_export(Path(file).resolve(), data)
    except OSError as error:
        raise StorageError(f"Cannot write {file}: {error.strerror}. Nothing was written.") from None


def _archive_at_rest(reader: Reader, thread_id: str) -> Archive:
    """Exporting claims nothing, so it checks that the thread did not change meanwhile."""
    thread = reader.get_thread(thread_id)
    if thread is None:
        raise no_thread(thread_id)
    source = reader if isinstance(reader, CompactSaver) else _copied(reader, thread)
    archive = source.archive(thread_id)
    after = reader.get_thread(thread_id)
    if after is None or after.revision != thread.revision:
        raise ThreadBusyError(
            f"Thread {thread_id!r} changed while it was exported. Nothing was written. Export it "
            "again when it has paused or ended."
        )
    return archive


def import_thread(
    saver: Saver,
    file: str | os.PathLike[str],
    *,
    thread_id: str | None = None,
    reviewer: str | None = None,
) -> str:
    """Store an exported thread, all or nothing, under `thread_id` or its own id. Returns the id."""
    if not isinstance(saver, CompactSaver):
        raise UnsupportedFeatureError(
            f"{type(saver).__name__} cannot store a whole thread in one transaction. Nothing was "
            "imported. Import into SQLite, PostgreSQL or Redis."
        )
    try:
        archive = _read_file(Path(file))
        exported = check_archive(archive)
        thread = _as_imported(exported, exported.thread_id if thread_id is None else thread_id)
        history = Part(changes_for(archive, thread.thread_id))
        _try_out(history, thread)
    except DamagedDataError:
        raise DamagedDataError(
            f"{file} is damaged or cut short. Nothing was imported. Export the thread again."
        ) from None
    with saver.claim(thread.thread_id) as session:
        if session.thread is not None or session.writer("").load() is not None:
            raise ConflictError(
                f"There already is a thread {thread.thread_id!r}. Nothing was imported. "
                "Import it under another id."
            )
        logged = session.prepare_decision(_arrival(thread, exported.thread_id, reviewer))
        session.commit([history, session.prepare_thread(thread), logged], durable=True)
    return thread.thread_id


def _try_out(history: Part, thread: Thread) -> None:
    """The inbox reads a thread's head, so one that cannot be read must not get into a database."""
    trial = InMemorySaver()
    with trial.claim(thread.thread_id) as session:
        try:
            session.commit([history, session.prepare_thread(thread)])
            trial.list_threads()
            trial.get_pause(thread.thread_id)
            if head := trial.inspect(checkpoint_config(thread.thread_id)):
                trial.get_tasks(head)
        except Exception as error:
            raise DamagedDataError from error


def _arrival(thread: Thread, exported_id: str, reviewer: str | None) -> Decision:
    return Decision(
        thread_id=thread.thread_id,
        action="import",
        reviewer=reviewer or login_name(),
        at=time.time(),
        revision=thread.revision,
        checkpoint_id=thread.checkpoint_id,
        details={"thread": exported_id},
    )


def _as_imported(thread: Thread, thread_id: str) -> Thread:
    """Nobody has decided anything here yet, so no worker may find a decision waiting."""
    status = thread.queued.status if thread.queued else thread.status
    return thread._replace(
        thread_id=thread_id,
        # A saver calls it crashed when it is stored as running and nobody holds it.
        status="running" if status in ("crashed", "queued") else status,
        approvals=(),
        queued=None,
    )


# Files


def _is_export(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(EXPORT_MARK)) in (EXPORT_MARK, b"")


def _replace_export(path: Path, data: bytes) -> None:
    if path.exists() and not (path.is_file() and _is_export(path)):
        raise StorageError(
            f"{path} exists, and is not an exported thread. It was left as it is. Choose another "
            "name."
        )
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".export-") as folder:
        unfinished = Path(folder, "thread")
        unfinished.touch(0o600)
        unfinished.write_bytes(data)
        unfinished.replace(path)


def _read_file(path: Path) -> Archive:
    try:
        with path.open("rb") as file:
            mark, version = file.read(len(EXPORT_MARK)), int.from_bytes(file.read(2))
            if mark != EXPORT_MARK:
                raise _refused(path, "is not a thread that `pausepoint export` wrote")
            if version > EXPORT_VERSION:
                why = f"has format {version}, and this Pausepoint reads up to {EXPORT_VERSION}"
                raise _refused(path, why, " Upgrade Pausepoint.")
            # A pipe has no size to ask for.
            if path.stat().st_size > MAX_FILE or len(data := file.read(MAX_FILE)) == MAX_FILE:
                raise _refused(path, f"is larger than the limit of {MAX_FILE // 2**20} MiB")
    except OSError as error:
        raise _refused(path, f"cannot be read: {error.strerror}") from None
    if version != EXPORT_VERSION:
        raise DamagedDataError
    return Archive.read(data)


def _refused(path: Path, why: str, remedy: str = "") -> StorageError:
    return StorageError(f"{path} {why}. Nothing was imported.{remedy}")


# Threads that another kind of store holds


def _copied(reader: Reader, thread: Thread) -> CompactSaver:
    """A saver in memory that holds what the reader shows of a thread."""
    saver, thread_id = InMemorySaver(), thread.thread_id
    with saver.claim(thread_id) as session:
        _copy_history(reader, thread_id, session)
        log = reversed(reader.list_decisions(thread_id))
        session.commit([Part([log_entry(decision, account=None) for decision in log])])
        # Only LangGraph's files have unfinished threads. Our word for one that may resume is this.
        status = "paused" if thread.status == "unfinished" else thread.status
        session.commit([session.prepare_thread(thread._replace(status=status))])
    return saver


def _copy_history(reader: Reader, thread_id: str, session: Session) -> None:
    read = reader.read if isinstance(reader, Saver) else reader.inspect
    newest: dict[str, tuple[NamespaceWriter, CheckpointTuple | None]] = {}
    for entry in reversed(reader.list_history(thread_id, ns=None)):
        saved = read(checkpoint_config(thread_id, entry.ns, entry.id))
        if saved is None:
            raise no_checkpoint(thread_id, entry.id)
        if entry.usage:  # A reader of LangGraph's threads derives it for the history alone.
            notes = saved.checkpoint.setdefault("notes", {})
            notes.setdefault("usage", [list(row) for row in entry.usage])
        writer, parent = newest.pop(entry.ns, (None, None))
        if writer is None or parent is None or parent.id != entry.parent_id:
            writer = session.writer(entry.ns)
            parent = writer.load(entry.parent_id) if entry.parent_id else None
        step = prepare_whole(writer, saved, parent)
        session.commit([step, writer.prepare_writes(_task_writes(saved))])
        newest[entry.ns] = writer, saved
        if len(newest) > _OPEN_NAMESPACES:
            del newest[next(iter(newest))]


def _task_writes(saved: CheckpointTuple) -> list[TaskWrites]:
    by_task: dict[str, TaskWrites] = {}
    for task, channel, value in saved.pending_writes or ():
        by_task.setdefault(task, TaskWrites(task, [], False)).writes.append((channel, value))
    return list(by_task.values())

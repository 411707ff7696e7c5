"""The locks that a saver takes on a SQLite file, beside SQLite's own.

| Bytes | Locked | So that |
|---|---|---|
| A claim's token | While its holder lives | Others know that the claim is alive |
| A thread's own | While it is claimed | A claim needs no commit of its own |
| `_WRITER` | For each write | No write meets another connection's checkpoint |
| One of `_NAMES` | While connected | The file is never in use under two names |
| SQLite's shared ones | While connected | Nobody removes the write-ahead log as unused |

On Linux they are on the database itself, far beyond its end, so no other file can go missing.
Elsewhere there are only POSIX locks, which SQLite would clear with its own. There the first three
kinds are on the side file `-claims`, as 0.1.0's claims are everywhere.
"""

from __future__ import annotations

import os
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from typing import Final

from xxhash import xxh3_64_intdigest, xxh32_intdigest

from pausepoint.engine.errors import StorageError
from pausepoint.storage.compact.backend import FIRST_TOKEN
from pausepoint.storage.sql import lockfile
from pausepoint.storage.sql.lockfile import LockFile, Mutex, identity_of

_WRITER: Final = FIRST_TOKEN + 2**61
"""Past the last token."""
_NAMES: Final = range(_WRITER + 1, _WRITER + 3 + 2**32)

# From SQLite's "WAL-mode File Format": a connection holds these for as long as it is open.
_DATABASE_IN_USE: Final = 0x40000002, 510
_LOG_INDEX_IN_USE: Final = 128, 1

_LAST_NAME: Final = "user.pausepoint.name"
"""An extended attribute: the file's inode, and the name under which it was last written."""


def byte_of(thread_id: str) -> int:
    return _NAMES.stop + 1 + (xxh3_64_intdigest(thread_id.encode()) >> 4)


class Locks:
    """For one file, whatever becomes of its name. The caller lets one thread in at a time."""

    def __init__(self, path: str, location: str) -> None:
        self._path = path
        self._location = location
        self.identity = identity_of(path)
        self._file = LockFile.open(path) if lockfile.HAS_DESCRIPTION_LOCKS else None
        self._connected = ExitStack()

    def close(self) -> None:
        self.disconnect()
        file, self._file = self._file, None
        if file:
            file.close()

    def has_moved(self) -> bool:
        return identity_of(self._path) != self.identity

    # While connected.

    def connect(self) -> None:
        """SQLite finds the write-ahead log by name, so each name would have commits of its own."""
        if not (lockfile.HAS_DESCRIPTION_LOCKS and (file := self._file)):
            return
        folder, name = os.path.split(self._path)
        own = _NAMES.start + 1 + xxh32_intdigest(os.fsencode(f"{os.stat(folder).st_ino}/{name}"))
        self._share(file, own, 1)
        if (
            any(start in _NAMES and start != own for start in file.shared)
            or file.is_locked(_NAMES.start, own - _NAMES.start)
            or file.is_locked(own + 1, _NAMES.stop - own)
        ):
            raise StorageError(
                f"{self._location} is in use under another name: it was renamed while open, or is "
                "a hard link. Nothing ran and nothing was changed. Use that name, or stop the "
                "programs that have it open."
            )
        if log := self._stray_log(file):
            raise StorageError(
                f"{self._location} was last used under another name, and its latest changes are "
                f"still in {log}. Nothing ran and nothing was changed. Move that file to "
                f"{self._path}-wal."
            )

    def _stray_log(self, file: LockFile) -> str | None:
        with suppress(OSError):  # No name was recorded, or no log is left under it.
            inode, _, name = os.fsdecode(os.getxattr(file.descriptor, _LAST_NAME)).partition(" ")
            is_copy = inode != str(file.identity[1])
            name_is_reused = identity_of(name) not in (None, file.identity)
            log = f"{name}-wal"
            is_own_log = identity_of(log) == identity_of(f"{self._path}-wal")
            if not (is_copy or name_is_reused or is_own_log) and os.path.getsize(log):
                return log
        return None

    def keep_log(self) -> None:
        """Repeat the locks by which SQLite knows that a connection still uses the log.

        Its own are lost if this process reads the file, and a second copy of SQLite ignores them.
        """
        if lockfile.HAS_DESCRIPTION_LOCKS and self._file:
            self._share(self._file, *_DATABASE_IN_USE)
            if index := LockFile.open(f"{self._path}-shm"):
                self._connected.callback(index.close)
                self._share(index, *_LOG_INDEX_IN_USE)

    def _share(self, file: LockFile, start: int, length: int) -> None:
        file.share(start, length)
        self._connected.callback(file.unshare, start, length)

    def disconnect(self) -> None:
        """Call this before closing the connection, so that the last one can remove the log."""
        self._connected.close()

    # Writing.

    def _writable(self) -> LockFile:
        if os.name != "posix":
            raise StorageError("Runs on a SQLite file need POSIX locks. On Windows, use WSL.")
        while self._file is None:
            self._create_side_file()
            self._file = LockFile.open(f"{self._path}-claims")
        return self._file

    def _create_side_file(self) -> None:
        """Whoever may write the database must be able to claim its threads."""
        like = os.stat(self._path)
        with suppress(FileExistsError):
            descriptor = os.open(f"{self._path}-claims", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            with suppress(PermissionError):
                os.fchmod(descriptor, like.st_mode & 0o666)
                os.fchown(descriptor, like.st_uid if os.geteuid() == 0 else -1, like.st_gid)
            os.close(descriptor)

    def writer(self) -> Mutex:
        """What every write must hold.

        SQLite before 3.51.3 can lose a commit that resets the log while another connection starts a
        checkpoint. A connection checkpoints within its own commit, so this keeps the two apart.
        """
        file = self._writable()
        if lockfile.HAS_DESCRIPTION_LOCKS:
            with suppress(OSError):  # Not every file system has extended attributes.
                name = os.fsencode(f"{file.identity[1]} {self._path}")
                os.setxattr(file.descriptor, _LAST_NAME, name)
        return file.mutex(_WRITER)

    # Claims.

    def hold(self, byte: int) -> bool:
        return self._writable().hold(byte)

    def let_go(self, byte: int) -> None:
        if self._file:
            self._file.let_go(byte)

    def is_alive(self, token: int) -> bool:
        if type(token) is not int or not 0 < token < _WRITER:  # A damaged row.
            return False
        if self._file and token >= FIRST_TOKEN:
            return token in self._file.held or self._file.is_locked(token, 1)
        return self._is_in_side_file(token, 1)

    def has_old_claims(self) -> bool:
        return self._is_in_side_file(0, FIRST_TOKEN)

    def _is_in_side_file(self, start: int, length: int) -> bool:
        file = LockFile.open(f"{self._path}-claims") if os.name == "posix" else None
        if file is None:
            return False
        with closing(file):
            return start in file.held or file.is_locked(start, length)


class MemoryLocks:
    """The same for a database in memory, which only one saver can reach."""

    def __init__(self) -> None:
        self._held: set[int] = set()

    def hold(self, byte: int) -> bool:
        was_free = byte not in self._held
        self._held.add(byte)
        return was_free

    def let_go(self, byte: int) -> None:
        self._held.discard(byte)

    def is_alive(self, token: int) -> bool:
        return token in self._held

    def writer(self) -> AbstractContextManager[None]:
        return nullcontext()

    def has_moved(self) -> bool:
        return False

    def has_old_claims(self) -> bool:
        return False

    def disconnect(self) -> None:
        pass

    def close(self) -> None:
        pass

"""Locks on ranges of a file's bytes, which the system frees when their process dies.

A POSIX lock, such as SQLite takes, is also freed when its process closes any descriptor of the
file, as reading or copying it does. Linux has open-file-description locks, which are not. This
module takes those where it can, and keeps one descriptor for each file, so as to drop no others.
"""

from __future__ import annotations

import errno
import os
import sys
from _thread import RLock, allocate_lock
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from struct import Struct
from typing import Final, TypeAlias

if sys.platform != "win32":
    import fcntl

HAS_DESCRIPTION_LOCKS = sys.platform == "linux"

Identity: TypeAlias = tuple[int, int]

_OFD_GETLK: Final = 36
_OFD_SETLK: Final = 37
"""From Linux's `fcntl.h`. A Python built with old headers lacks these names."""

_FLOCK: Final = Struct("hhqqi0q")
"""Linux's `struct flock`: type, whence, start, length and pid."""

_files: dict[Identity, LockFile] = {}
# Reentrant, because the collector may finish an abandoned run, and so release a claim, anywhere.
_guard = RLock()


def identity_of(path: str) -> Identity | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_dev, status.st_ino


class Mutex:
    """A byte that a `with` block locks. If it is taken, that raises `BlockingIOError`."""

    def __init__(self, lock: Callable[[], object], unlock: Callable[[], object]) -> None:
        self._lock = lock
        self._unlock = unlock
        self.in_process = allocate_lock()

    def __enter__(self) -> None:
        if not self.in_process.acquire(False):
            raise BlockingIOError(errno.EAGAIN, "Another thread has the lock")
        try:
            self._lock()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception: object) -> None:
        try:
            self._unlock()
        finally:
            self.in_process.release()


class LockFile:
    """All users in a process share one object, so the system cannot tell their locks apart."""

    def __init__(self, path: str) -> None:
        writable = os.access(path, os.W_OK, effective_ids=True)
        self.descriptor = os.open(path, os.O_RDWR if writable else os.O_RDONLY)
        status = os.fstat(self.descriptor)
        self.identity = status.st_dev, status.st_ino
        self.held: set[int] = set()
        """The bytes that this process has locked for itself alone."""
        self.shared: list[int] = []
        """Where each of this process's shared locks starts, once for each user."""
        self._mutexes: dict[int, Mutex] = {}
        self._users = 0

    @classmethod
    def open(cls, path: str) -> LockFile | None:
        """None if there is no such file. Each call needs one call of `close`."""
        with _guard:
            if (identity := identity_of(path)) is None:
                return None
            file = _files.get(identity)
            if file is None:
                file = cls(path)
                file = _files.setdefault(file.identity, file)
            file._users += 1
            return file

    def close(self) -> None:
        """The descriptor stays open while closing it could drop another connection's lock."""
        with _guard:
            self._users -= 1
            for identity, file in [*_files.items()]:
                # The collector may have come by, and closed it for another saver.
                if not file._users and _files.get(identity) is file and not file._is_in_use():
                    del _files[identity]
                    os.close(file.descriptor)

    def _is_in_use(self) -> bool:
        has_name = os.fstat(self.descriptor).st_nlink
        return bool(HAS_DESCRIPTION_LOCKS and has_name and self.is_locked(0, 0))

    def _request(self, kind: int, start: int, length: int) -> Callable[[], object]:
        """A call that takes or frees a lock, or raises `BlockingIOError`."""
        if HAS_DESCRIPTION_LOCKS:
            wanted = _FLOCK.pack(kind, 0, start, length, 0)
            return partial(fcntl.fcntl, self.descriptor, _OFD_SETLK, wanted)
        return partial(self._set_posix, kind, start, length)

    def _set_posix(self, kind: int, start: int, length: int) -> None:
        ways = {fcntl.F_RDLCK: fcntl.LOCK_SH, fcntl.F_WRLCK: fcntl.LOCK_EX}
        way = ways[kind] | fcntl.LOCK_NB if kind in ways else fcntl.LOCK_UN
        try:
            fcntl.lockf(self.descriptor, way, length, start)
        except PermissionError as error:  # POSIX allows either code.
            raise BlockingIOError(errno.EAGAIN, error.strerror) from None

    def _set(self, kind: int, start: int, length: int) -> None:
        self._request(kind, start, length)()

    def hold(self, byte: int) -> bool:
        """Lock a byte, unless this process or another has."""
        with _guard:
            if byte in self.held:
                return False
            try:
                self._set(fcntl.F_WRLCK, byte, 1)
            except BlockingIOError:
                return False
            self.held.add(byte)
            return True

    def let_go(self, byte: int) -> None:
        with _guard, suppress(OSError):
            if byte in self.held:
                self.held.remove(byte)
                self._set(fcntl.F_UNLCK, byte, 1)

    def mutex(self, byte: int) -> Mutex:
        with _guard:
            if byte not in self._mutexes:
                requests = (self._request(kind, byte, 1) for kind in (fcntl.F_WRLCK, fcntl.F_UNLCK))
                self._mutexes[byte] = Mutex(*requests)
            return self._mutexes[byte]

    def share(self, start: int, length: int) -> None:
        with _guard:
            self._set(fcntl.F_RDLCK, start, length)
            self.shared.append(start)

    def unshare(self, start: int, length: int) -> None:
        with _guard:
            self.shared.remove(start)
            if start not in self.shared:
                self._set(fcntl.F_UNLCK, start, length)

    def is_locked(self, start: int, length: int) -> bool:
        """By another process. With POSIX locks, the range must hold none of this one's."""
        if HAS_DESCRIPTION_LOCKS:
            wanted = _FLOCK.pack(fcntl.F_WRLCK, 0, start, length, 0)
            found = _FLOCK.unpack(fcntl.fcntl(self.descriptor, _OFD_GETLK, wanted))
            return bool(found[0] != fcntl.F_UNLCK)
        try:
            self._set(fcntl.F_RDLCK, start, length)
        except BlockingIOError:
            return True
        self._set(fcntl.F_UNLCK, start, length)
        return False


def forget_all() -> None:
    """For a forked child, whose copies of the descriptors would keep its parent's locks alive."""
    global _guard
    _guard = RLock()
    for file in _files.values():
        os.close(file.descriptor)
    _files.clear()

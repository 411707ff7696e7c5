"""Which claims on a SQLite file are alive: each is a lock on one byte of an empty side file.

The system frees a dead process's locks at once. It also frees all of a process's locks on a file
when any of its descriptors for that file is closed, and never shows a process its own locks. So
this module is the only one to open side files, and it keeps one descriptor for each.
"""

from __future__ import annotations

import errno
import os
from _thread import RLock
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple


class _Open(NamedTuple):
    descriptor: int
    database: str
    tokens: set[int]


_files: dict[tuple[int, int], _Open] = {}
_file_of: dict[int, tuple[int, int]] = {}
# Reentrant, because the collector may finish an abandoned run, and so release a claim, anywhere.
_guard = RLock()


def identity_of(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_dev, status.st_ino


def _create(path: str, database: str) -> None:
    """Whoever may write the database must be able to claim its threads."""
    like = os.stat(database)
    with suppress(FileExistsError):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        with suppress(PermissionError):
            os.fchmod(descriptor, like.st_mode & 0o666)
            os.fchown(descriptor, like.st_uid if os.geteuid() == 0 else -1, like.st_gid)
        os.close(descriptor)


def hold(database: str, token: int) -> None:
    import fcntl

    path = f"{database}-claims"
    with _guard:
        while (identity := identity_of(path)) is None:
            _create(path, database)
        if identity not in _files:
            _files[identity] = _Open(os.open(path, os.O_RDWR), database, set())
        _files[identity].tokens.add(token)
        _file_of[token] = identity
        try:
            fcntl.lockf(_files[identity].descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, token)
        except OSError:
            let_go(token)
            raise


def let_go(token: int) -> None:
    import fcntl

    with _guard, suppress(OSError):
        if identity := _file_of.pop(token, None):
            descriptor, _, tokens = _files[identity]
            tokens.remove(token)
            fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, token)


def close(database: str) -> None:
    """Close a database's side file, unless this process holds a claim there."""
    with _guard:
        for identity, opened in [*_files.items()]:
            # The collector may have come by, and closed it for another saver.
            if opened.database == database and not opened.tokens and _files.get(identity) is opened:
                del _files[identity]
                os.close(opened.descriptor)


def dead(database: str, tokens: Collection[int]) -> set[int]:
    import fcntl

    path = f"{database}-claims"
    with _guard:
        others = [token for token in tokens if token not in _file_of]
        if not others or (identity := identity_of(path)) is None:
            return set(others)
        shared = _files.get(identity)
        descriptor = shared.descriptor if shared else os.open(path, os.O_RDONLY)
        found = set()
        try:
            for token in others:
                try:
                    fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, token)
                    fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, token)
                except (TypeError, OverflowError):
                    pass  # A damaged token, which nobody can be holding.
                except OSError as error:
                    if error.errno in (errno.EACCES, errno.EAGAIN):
                        continue
                    raise
                found.add(token)
        finally:
            if not shared:
                os.close(descriptor)
        return found


def _forget() -> None:
    """A child process inherits descriptors, but no locks."""
    global _guard
    _guard = RLock()
    for opened in _files.values():
        os.close(opened.descriptor)
    _files.clear()
    _file_of.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)

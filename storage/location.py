"""From a path or a URL to its saver, and to text that is safe to show."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from pausepoint.engine.errors import StorageError

if TYPE_CHECKING:
    from pausepoint.storage.compact.saver import CompactSaver

_SAVERS = {
    "postgresql": "PostgresSaver",
    "postgres": "PostgresSaver",
    "redis": "RedisSaver",
    "rediss": "RedisSaver",
}
_LIBPQ_KEYWORD = re.compile(
    r"(^|\s)(host|hostaddr|port|dbname|user|password|passfile|service|sslmode)\s*=", re.IGNORECASE
)


def is_connection_string(location: str) -> bool:
    """Whether it is PostgreSQL's `host=... dbname=...`, which may hold a password."""
    return bool(re.match(r"\s*\w+\s*=", location) and _LIBPQ_KEYWORD.search(location))


def open_saver(location: str, *, create: bool, read_only: bool = False) -> CompactSaver:
    """Open a SQLite path, a `postgresql://` or `redis://` URL, or a libpq connection string.

    With `create`, a missing database is set up; without it, that is a `StorageError`.
    """
    from pausepoint import storage

    name = "PostgresSaver" if is_connection_string(location) else "SqliteSaver"
    if url := re.fullmatch(r"\s*([A-Za-z][\w+.-]+)://(.*?)\s*", location, re.DOTALL):
        scheme = url[1].lower()
        if scheme not in _SAVERS:
            raise StorageError(
                f"Pausepoint has no saver for {scheme}:// URLs. Give the path of a SQLite file, "
                "or a postgresql:// or redis:// URL."
            )
        name, location = _SAVERS[scheme], f"{scheme}://{url[2]}"
    try:
        saver: CompactSaver = getattr(storage, name)(location, read_only=read_only)
    except ImportError as error:
        raise StorageError(str(error)) from error
    try:
        if create and not read_only:
            saver.setup()
        else:
            saver.require_database()
    except BaseException:
        saver.close()
        raise
    return saver


def check_url(url: str) -> None:
    """Refuse a URL in which a driver would take part of the password for a host or a name."""
    rest = url.partition("://")[2]
    login = rest.rpartition("@")[0]
    if ":" in login and re.search(r"[@/?#]", login):
        raise StorageError(
            "The database URL is ambiguous: it has @, /, ? or # before its last @. In a password "
            "or an option, write them as %40, %2F, %3F and %23."
        )

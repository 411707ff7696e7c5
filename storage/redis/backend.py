"""Rows and claims as Redis keys."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from threading import Lock, Thread
from typing import Any, Final, cast
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from pausepoint.engine.checkpoint.threads import Status, ThreadQuery
from pausepoint.engine.errors import StorageError
from pausepoint.storage.compact.backend import (
    FORMAT_VERSION,
    Backend,
    Bound,
    Change,
    Claim,
    Entry,
    Listed,
    node_list,
    plain_text,
)
from pausepoint.storage.errors import (
    claim_lost,
    closed,
    disconnected,
    newer_format,
    opened_read_only,
)
from pausepoint.storage.location import check_url
from pausepoint.storage.redis import scripts
from pausepoint.storage.redis.scripts import PREFIX

_BATCH: Final = 2000
"""Threads for one script to look at: the server does nothing else meanwhile."""

_LAST: Final = b"\xff"
"""Sorts after any UTF-8."""


def _name(kind: str, *parts: str) -> bytes:
    """A row's name. Kinds: c a checkpoint, a the same by id alone, w a write, p a piece."""
    return (kind + "\0".join(parts)).encode()


def _piece(strand: int, start: int) -> bytes:
    return b"p%016x%016x" % (strand, start)


def _words(change: Change) -> list[Any]:
    """A change as `scripts.COMMIT` takes it."""
    kind, fields = change
    if kind == "checkpoint":
        ns, name, data = fields
        return ["set", _name("c", ns, name), data, "set", _name("a", name, ns), ""]
    if kind == "drop_checkpoint":
        return ["remove", _name("c", *fields), "remove", _name("a", *reversed(fields))]
    if kind == "piece":
        return ["set", _piece(*fields[:2]), fields[2]]
    if kind == "drop_pieces":
        strand, start, stop = fields
        return ["remove_range", _piece(strand, start), _piece(strand, stop), ""]
    if kind == "write":
        return ["set", _name("w", *fields[:3]), b"%d%b" % fields[3:]]
    if kind in ("drop_transient", "drop_writes"):
        under = _name("w", *fields, "")
        return ["remove_range", under, under + _LAST, "1" if kind == "drop_transient" else ""]
    if kind == "thread":
        status, at, graph, *rest = fields
        return [kind, status, at, "" if graph is None else f"={graph}", *rest]
    return [kind, *fields]


def _client(url: Any) -> tuple[Any, str]:
    """A client, and its address without the password."""
    if not isinstance(url, str):
        raise StorageError('RedisSaver needs a URL: write RedisSaver("redis://host:6379/0").')
    check_url(url)
    # The driver's own message may quote part of a password.
    with suppress(ValueError, TypeError):
        parts = urlsplit(url)
        if parts.scheme == "unix" or parts.path.strip("/").isdecimal() or not parts.path.strip("/"):
            # A commit must never be sent twice behind our back.
            once = Retry(NoBackoff(), 0)
            client = redis.from_url(url, socket_connect_timeout=5, socket_timeout=30, retry=once)
            return client, f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    raise StorageError(
        "The Redis URL cannot be read. Write redis://user:password@host:port/0, with any special "
        "character of the password percent-encoded."
    )


class RedisBackend(Backend):
    def __init__(self, url: str, read_only: bool, lease: float) -> None:
        self._redis, self.location = _client(url)
        self._read_only = read_only
        self._lease = lease
        self._closed = False
        self._tokens: set[int] = set()
        self._renewing_in: int | None = None
        self._lock = Lock()
        self._scripts: dict[str, Any] = {}
        self.exists()

    def _call(self, work: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if self._closed:
            raise closed(self.location)
        try:
            return work(*arguments, **options)
        except redis.AuthenticationError:
            reason = "the user name or password was not accepted"
        except (redis.ConnectionError, redis.TimeoutError) as error:
            raise disconnected(self.location, error) from error
        except redis.RedisError as error:
            # An error about a command may quote its arguments.
            reason = str(error).partition(", with args")[0].rstrip(".")
        raise StorageError(f"{self.location} refused a request: {reason}. Its data is as it was.")

    def _run(self, script: str, *arguments: Any) -> Any:
        if script not in self._scripts:
            self._scripts[script] = self._redis.register_script(script)
        return self._call(self._scripts[script], args=arguments)

    def _each(self, commands: Sequence[tuple[Any, ...]]) -> list[Any]:
        pipeline = self._redis.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        return list(self._call(pipeline.execute))

    def _range(
        self,
        key: int,
        low: bytes,
        high: bytes,
        limit: int = -1,
        *,
        back: bool = False,
        reader: str = "HGET",
    ) -> list[Any]:
        ends = ("ZREVRANGEBYLEX", high, low) if back else ("ZRANGEBYLEX", low, high)
        return list(self._run(scripts.RANGE, key, *ends, limit, reader))

    def exists(self) -> bool:
        version = self._call(self._redis.get, f"{PREFIX}format")
        if version and int(version) > FORMAT_VERSION:
            raise newer_format(self.location, int(version), FORMAT_VERSION)
        return version is not None

    def setup(self) -> None:
        if self._read_only:
            raise opened_read_only(self.location)
        if not self.exists():
            self._call(self._redis.setnx, f"{PREFIX}format", FORMAT_VERSION)

    def close(self) -> None:
        for token in list(self._tokens):
            self.let_go(token)
        self._closed = True
        self._redis.close()

    def entry(self, thread_id: str) -> Entry | None:
        fields = ["key", "token", "status", "record"]
        key, token, status, record = self._call(
            self._redis.hmget, f"{PREFIX}thread:{thread_id}", fields
        )
        return key and Entry(int(key), thread_id, int(token), status and status.decode(), record)

    def _matching(self, status: Status, query: ThreadQuery) -> Iterator[bytes]:
        graph = "" if query.graph is None else f"={plain_text(query.graph)}"
        node = "" if query.node is None else node_list(query.node)
        text = plain_text((query.text or "").casefold())
        first, looked = 0, _BATCH
        while looked == _BATCH:
            ranks = first, first + _BATCH - 1
            looked, ids = self._run(scripts.FILTER, status, *ranks, graph, node, text)
            yield from ids
            first += _BATCH

    def threads(
        self, status: Status, query: ThreadQuery, limit: int | None, offset: int
    ) -> list[Listed]:
        stop = None if limit is None else offset + limit
        if query._replace(statuses=()) == ThreadQuery():
            last = (stop or 0) - 1
            ids = self._call(self._redis.zrevrange, f"{PREFIX}status:{status}", offset, last)
        else:
            ids = list(islice(self._matching(status, query), offset, stop))
        return [
            Listed(
                name.decode(),
                int(token),
                status,
                float(at),
                record,
                head and head[2:].decode(),
                data,
            )
            for first in range(0, len(ids), _BATCH)
            for name, token, now, at, record, head, data in self._run(
                scripts.LISTED, *ids[first : first + _BATCH]
            )
            if now.decode() == status
        ]

    def count(self, status: Status, query: ThreadQuery) -> int:
        if query._replace(statuses=()) == ThreadQuery():
            return int(self._call(self._redis.zcard, f"{PREFIX}status:{status}"))
        return sum(1 for _ in self._matching(status, query))

    def running(self) -> list[int]:
        ids = self._call(self._redis.zrange, f"{PREFIX}status:running", 0, -1)
        tokens = self._each([("HGET", f"{PREFIX}thread:".encode() + name, "token") for name in ids])
        return [int(token) for token in tokens if token]

    def checkpoints(
        self, key: int, ns: str | None, bound: Bound | None, limit: int
    ) -> list[tuple[str, str, bytes]]:
        under = b"a" if ns is None else _name("c", ns, "")
        low, high = b"[" + under, b"(" + under + _LAST
        if bound:
            # This sorts after the id's own names, in any namespace, and before any other id.
            past = b"" if bound[0] == "<" else b"\0" + _LAST
            edge = b"(" + under + bound[1].encode() + past
            low, high = (edge, high) if bound[0] == ">" else (low, edge)
        rows = self._range(key, low, high, limit, back=not bound or bound[0] != ">")
        if ns is not None:
            return [(ns, name[len(under) :].decode(), data) for name, data in rows]
        names = [name[1:].decode().split("\0")[::-1] for name, _ in rows]
        found = self._each([("HGET", f"{PREFIX}data:{key}", _name("c", *name)) for name in names])
        return [(at, name, data) for (at, name), data in zip(names, found, strict=True) if data]

    def writes(self, key: int, ns: str, low: str, high: str) -> list[tuple[str, str, int, bytes]]:
        first, last = _name("w", ns, low, ""), _name("w", ns, high, "") + _LAST
        found = []
        for name, data in self._range(key, b"[" + first, b"(" + last):
            _, checkpoint_id, task = name.decode().split("\0", 2)
            found.append((checkpoint_id, task, int(data[:1]), data[1:]))
        return found

    def pieces(self, key: int, strand: int, start: int, stop: int) -> list[tuple[int, bytes]]:
        rows = self._run(scripts.PIECES, key, *(_piece(strand, at) for at in (0, start, stop)))
        return [(int(name[17:], 16), data) for name, data in rows]

    def piece_sizes(self, key: int, strand: int | None = None) -> list[tuple[int, int, int]]:
        under, limit = (b"p", -1) if strand is None else (b"p%016x" % strand, 1)
        rows = self._range(
            key, b"[" + under, b"(" + under + _LAST, limit, back=True, reader="HSTRLEN"
        )
        return [(int(name[1:17], 16), int(name[17:], 16), size) for name, size in rows]

    def shape(self, digest: bytes) -> bytes | None:
        return cast(bytes | None, self._call(self._redis.hget, f"{PREFIX}shapes", digest))

    def decisions(
        self, thread_id: str | None, before: int | None, limit: int | None, values: bool
    ) -> list[tuple[int, bytes, bytes | None]]:
        newest = self._call(self._redis.llen, f"{PREFIX}log")
        newest = newest if before is None else min(newest, before - 1)
        numbers: Sequence[int] = range(newest, 0, -1)[:limit]
        if thread_id is not None:
            own = f"{PREFIX}log:{thread_id}"
            found = self._call(self._redis.zrevrangebyscore, own, newest, 0, 0, len(numbers))
            numbers = [int(number) for number in found]
        entries = self._each([("LINDEX", f"{PREFIX}log", number - 1) for number in numbers])
        refs = [None] * len(numbers)
        if values:
            refs = self._each([("HGET", f"{PREFIX}refs", number) for number in numbers])
        return list(zip(numbers, entries, refs, strict=True))

    def version(self) -> Hashable:
        return cast(Hashable, self._call(self._redis.get, f"{PREFIX}version"))

    def hold(self, token: int) -> None:
        self._call(self._redis.set, f"{PREFIX}lease:{token}", "", px=int(self._lease * 1000))
        with self._lock:
            if self._renewing_in != os.getpid():
                # After a fork, the parent's claims are not this process's to keep alive.
                self._tokens = set()
                self._renewing_in = os.getpid()
                Thread(target=self._renew, name="pausepoint-leases", daemon=True).start()
            self._tokens.add(token)

    def _renew(self) -> None:
        while True:
            time.sleep(self._lease / 5)
            with self._lock:
                if not (tokens := list(self._tokens)):
                    self._renewing_in = None
                    return
            # PEXPIRE does not bring back a lease that has run out: its next commit finds that out.
            with suppress(StorageError):
                more = int(self._lease * 1000)
                self._each([("PEXPIRE", f"{PREFIX}lease:{token}", more) for token in tokens])

    def let_go(self, token: int) -> None:
        self._tokens.discard(token)
        with suppress(StorageError):
            self._call(self._redis.delete, f"{PREFIX}lease:{token}")

    def dead(self, tokens: Collection[int]) -> set[int]:
        leases = [f"{PREFIX}lease:{token}" for token in tokens]
        found = self._call(self._redis.mget, leases) if leases else []
        return {token for token, lease in zip(tokens, found, strict=True) if lease is None}

    def take(self, thread_id: str, previous: int | None, token: int) -> bool:
        return bool(self._run(scripts.TAKE, thread_id, "" if previous is None else previous, token))

    def commit(
        self, claim: Claim, changes: Sequence[Change], durable: bool, wait: bool = True
    ) -> bool:
        if not wait:
            return False
        words = [word for change in changes for word in _words(change)]
        held = claim.thread_id, claim.key, claim.token, claim.commits
        if not self._run(scripts.COMMIT, *held, *words):
            raise claim_lost(claim.thread_id)
        return True

    def reclaim(self) -> None:
        """Redis frees the memory of a key as it is removed."""

"""Rows and claims as Redis keys."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from threading import Lock, Thread
from typing import Any, Final

from pausepoint.engine.checkpoint.team import Job
from pausepoint.engine.errors import StorageError
from pausepoint.storage.compact.backend import (
    FORMAT_VERSION,
    AddLogEntry,
    Backend,
    Bound,
    Change,
    Claim,
    Entry,
    Head,
    Listed,
    PieceSize,
    StoredCheckpoint,
    StoredLogEntry,
    StoredPiece,
    StoredWrites,
    Taken,
    TeamKind,
    claim_on_server,
    read_rules,
)
from pausepoint.storage.compact.listing import JOBS, Order, Selection
from pausepoint.storage.errors import claim_lost, newer_format, opened_read_only
from pausepoint.storage.redis import scripts
from pausepoint.storage.redis.client import Client
from pausepoint.storage.redis.items import RedisItems
from pausepoint.storage.redis.rows import LAST, log_words, piece_name, row_name, words
from pausepoint.storage.redis.scripts import PREFIX
from pausepoint.storage.redis.search import Search

_THREAD: Final = f"{PREFIX}thread:".encode()
_ENTRY: Final = "key", "token", "status", "record"
_ROOT: Final = row_name("c", "", "")


def _entry(thread_id: str, fields: Sequence[Any]) -> Entry | None:
    key, token, status, record, *proposal = fields
    if key is None:
        return None
    stored = proposal[0] if proposal and proposal[0] else None
    return Entry(int(key), thread_id, int(token), status and status.decode(), record, stored)


def _names(key: int, low: bytes, high: bytes, limit: int = -1, back: bool = False) -> list[Any]:
    """The command that lists the names of a thread's rows."""
    walk = ("ZREVRANGEBYLEX", high, low) if back else ("ZRANGEBYLEX", low, high)
    return [walk[0], f"{PREFIX}index:{key}", *walk[1:], "LIMIT", 0, limit]


def _head_name(key: int) -> list[Any]:
    return _names(key, b"[" + _ROOT, b"(" + _ROOT + LAST, 1, back=True)


class RedisBackend(Backend):
    def __init__(self, url: str, read_only: bool, lease: float) -> None:
        self._client = Client(url)
        self.location = self._client.location
        self._read_only = read_only
        self._lease = lease
        self._tokens: set[int] = set()
        self._renewing_in: int | None = None
        self._lock = Lock()
        self._last_wake: bytes | None = None
        try:
            self.stored_format()
        except BaseException:
            self._client.close()
            raise

    @property
    def account(self) -> str:
        return self._client.user

    @property
    def items(self) -> RedisItems:
        return RedisItems(self._client, self.setup)

    def stored_format(self) -> int | None:
        version, migrating = self._client.send("MGET", f"{PREFIX}format", f"{PREFIX}migrating")
        if version and int(version) > FORMAT_VERSION:
            raise newer_format(self.location, int(version), FORMAT_VERSION)
        return 1 if migrating is not None else version and int(version)

    def setup(self) -> None:
        if self._read_only:
            raise opened_read_only(self.location)
        while (found := self.stored_format()) != FORMAT_VERSION:
            if found is None:
                self._client.send("SETNX", f"{PREFIX}format", FORMAT_VERSION)
            else:
                from pausepoint.storage.redis.migration import migrate

                migrate(self._client, self)

    def close(self) -> None:
        for token in list(self._tokens) if self._renewing_in == os.getpid() else ():
            self.let_go(token)
        self._client.close()

    def version(self) -> Hashable:
        return tuple(self._client.send("MGET", f"{PREFIX}commits", f"{PREFIX}version"))

    def reclaim(self) -> None:
        """Redis frees the memory of a key as it is removed."""

    # One thread.

    def _data(self, key: int, names: Sequence[bytes]) -> list[tuple[bytes, bytes]]:
        """Names and data, of the rows that are still there."""
        found = self._client.fields(f"{PREFIX}data:{key}", names)
        return [row for row in zip(names, found, strict=True) if row[1] is not None]

    def entry(self, thread_id: str, with_proposal: bool = False) -> Entry | None:
        fields = (*_ENTRY, "proposal") if with_proposal else _ENTRY
        return _entry(thread_id, self._client.fields(f"{PREFIX}thread:{thread_id}", fields))

    def head(self, thread_id: str, for_claim: bool = False) -> Head | None:
        if (entry := self.entry(thread_id, with_proposal=for_claim)) is None:
            return None
        commands = _head_name(entry.key), ["HGET", f"{PREFIX}team:rules", ""]
        names, *sealed = self._client.send_each(commands if for_claim else commands[:1])
        rules = read_rules(sealed[0]) if sealed else None
        for name, data in self._data(entry.key, names):
            return Head(entry, name.removeprefix(_ROOT).decode(), data, True, rules)
        return Head(entry, None, None, False, rules)

    def checkpoints(
        self, key: int, ns: str | None, bound: Bound | None, limit: int
    ) -> list[StoredCheckpoint]:
        under = b"a" if ns is None else row_name("c", ns, "")
        low, high = b"[" + under, b"(" + under + LAST
        if bound:
            # This sorts after the id's own names, in any namespace, and before any other id.
            past = b"" if bound[0] == "<" else b"\0" + LAST
            edge = b"(" + under + bound[1].encode() + past
            low, high = (edge, high) if bound[0] == ">" else (low, edge)
        names = self._client.send(*_names(key, low, high, limit, not bound or bound[0] != ">"))
        if ns is None:
            names = [row_name("c", *name[1:].decode().split("\0")[::-1]) for name in names]
        rows = self._data(key, names)
        return [
            StoredCheckpoint._make([*name[1:].decode().split("\0"), data]) for name, data in rows
        ]

    def _at_one_moment(self, key: int, command: list[Any]) -> list[tuple[bytes, bytes]]:
        """The rows that a command names. A run may drop or join rows between the two reads."""
        names = self._client.send(*command)
        while names:
            data, again = self._client.send_each(
                [["HMGET", f"{PREFIX}data:{key}", *names], command]
            )
            if again == names:
                return [row for row in zip(names, data, strict=True) if row[1] is not None]
            names = again
        return []

    def writes(self, key: int, ns: str, low: str, high: str) -> list[StoredWrites]:
        first, last = row_name("w", ns, low, ""), row_name("w", ns, high, "") + LAST
        found = []
        for name, data in self._at_one_moment(key, _names(key, b"[" + first, b"(" + last)):
            _, checkpoint_id, task_id = name.decode().split("\0", 2)
            found.append(StoredWrites(checkpoint_id, task_id, int(data[:1]), data[1:]))
        return found

    def pieces(self, key: int, strand: int, start: int, stop: int) -> list[StoredPiece]:
        zero, by, before = (piece_name(strand, at) for at in (0, start, stop))
        last_by_start = _names(key, b"[" + zero, b"[" + by, 1, back=True)
        tried: list[bytes] = []
        rows: list[tuple[bytes, bytes]] = []
        while (first := self._client.send(*last_by_start)) != tried and first:
            rows = self._at_one_moment(key, _names(key, b"[" + first[0], b"(" + before))
            if rows and rows[0][0] == first[0]:
                break
            tried = first  # It has just been joined to an earlier piece.
        return [StoredPiece(int(name[17:], 16), data) for name, data in rows]

    def piece_sizes(self, key: int, strand: int | None = None) -> list[PieceSize]:
        under, limit = (b"p", -1) if strand is None else (b"p%016x" % strand, 1)
        names = self._client.send(*_names(key, b"[" + under, b"(" + under + LAST, limit, back=True))
        sizes = self._client.send_each([("HSTRLEN", f"{PREFIX}data:{key}", each) for each in names])
        return [
            PieceSize(int(name[1:17], 16), int(name[17:], 16), size)
            for name, size in zip(names, sizes, strict=True)
        ]

    def shape(self, digest: bytes) -> bytes | None:
        data: bytes | None = self._client.send("HGET", f"{PREFIX}shapes", digest)
        return data

    def log_entries(
        self, thread_id: str | None, before: int | None, limit: int | None, values: bool
    ) -> list[StoredLogEntry]:
        newest = self._client.send("LLEN", f"{PREFIX}log")
        newest = newest if before is None else min(newest, before - 1)
        numbers: Sequence[int] = range(newest, 0, -1)[:limit]
        if thread_id is not None:
            own = "ZREVRANGEBYSCORE", f"{PREFIX}log:{thread_id}", newest, 0
            numbers = [*map(int, self._client.send(*own, "LIMIT", 0, len(numbers)))]
        entries = self._client.send_each([("LINDEX", f"{PREFIX}log", each - 1) for each in numbers])
        reader = "HGET" if values else "HEXISTS"
        refs = self._client.send_each([(reader, f"{PREFIX}refs", each) for each in numbers])
        summaries = self._client.fields(f"{PREFIX}summaries", numbers)
        outcomes = self._client.fields(f"{PREFIX}outcomes", numbers)
        return [
            StoredLogEntry(
                number,
                data,
                kept if values else None,
                summary,
                None if outcome is None else outcome.decode(),
                erased=not kept,
            )
            for number, data, kept, summary, outcome in zip(
                numbers, entries, refs, summaries, outcomes, strict=True
            )
        ]

    # The inbox.

    def _search(self, selection: Selection) -> Search:
        indexed = selection.graph is None or self.stored_format() == FORMAT_VERSION
        return Search(self._client, selection, indexed)

    def _listed(self, names: Sequence[bytes], statuses: Collection[str]) -> list[Listed]:
        """Of the threads that still have one of these statuses."""
        send_each = self._client.send_each
        found = send_each([("HMGET", _THREAD + name, *_ENTRY, "updated_at") for name in names])
        rows = [
            (int(key), name.decode(), int(token), status.decode(), float(at), record)
            for name, (key, token, status, record, at) in zip(names, found, strict=True)
            if status and status.decode() in statuses
        ]
        heads = [
            found[0] if found else b"" for found in send_each([_head_name(r[0]) for r in rows])
        ]
        keys = [f"{PREFIX}data:{row[0]}" for row in rows]
        data = send_each([("HGET", key, head) for key, head in zip(keys, heads, strict=True)])
        return [
            Listed._make([*row[1:], stored and head.removeprefix(_ROOT).decode(), stored])
            for row, head, stored in zip(rows, heads, data, strict=True)
        ]

    def threads(
        self, selection: Selection, order: Order, limit: int | None, offset: int
    ) -> list[Listed]:
        return self._listed(self._search(selection).page(order, limit, offset), [selection.status])

    def count(self, selection: Selection) -> int:
        return self._search(selection).count()

    def running(self) -> list[int]:
        names = self._client.send("ZRANGE", f"{PREFIX}status:running", 0, -1)
        tokens = self._client.send_each([("HGET", _THREAD + name, "token") for name in names])
        return [int(token) for token in tokens if token]

    # Claims.

    def hold(self, token: int) -> None:
        self._client.send("SET", f"{PREFIX}lease:{token}", "", "PX", int(self._lease * 1000))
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
                self._client.send_each([("PEXPIRE", f"{PREFIX}lease:{t}", more) for t in tokens])

    def let_go(self, token: int) -> None:
        self._tokens.discard(token)
        with suppress(StorageError):
            self._client.send("DEL", f"{PREFIX}lease:{token}")

    def dead(self, tokens: Collection[int]) -> set[int]:
        leases = [f"{PREFIX}lease:{token}" for token in tokens]
        found = self._client.send("MGET", *leases) if leases else []
        return {token for token, lease in zip(tokens, found, strict=True) if lease is None}

    def claim(self, thread_id: str) -> Claim:
        return claim_on_server(self, thread_id, self._take)

    def _take(self, thread_id: str, token: int) -> Taken | None:
        taken = self._client.run(scripts.TAKE, thread_id, token)
        return taken.decode() if taken else None

    def mark_crashed(self, thread_id: str, token: int) -> None:
        self._client.run(scripts.MARK_CRASHED, thread_id, token)

    def commit(
        self, claim: Claim, changes: Sequence[Change], durable: bool, wait: bool = True
    ) -> bool:
        if not wait:
            return False
        held = claim.thread_id, claim.key, claim.token, claim.commits
        all_words = [word for change in changes for word in words(change)]
        if not self._client.run(scripts.COMMIT, *held, *all_words):
            raise claim_lost(claim.thread_id)
        return True

    # Rules, workers and their jobs.

    def team_rows(self, kind: TeamKind) -> dict[str, bytes]:
        flat = self._client.send("HGETALL", f"{PREFIX}team:{kind}")
        return {name.decode(): data for name, data in zip(flat[::2], flat[1::2], strict=True)}

    def put_team_row(self, kind: TeamKind, name: str, data: bytes | None) -> None:
        self._client.run(scripts.PUT_TEAM_ROW, kind, name, *([] if data is None else [data]))

    def put_rules(self, data: bytes, entry: AddLogEntry) -> None:
        self._client.run(scripts.PUT_TEAM_ROW, "rules", "", data, *log_words(entry))

    def due(self, job: Job, graphs: Collection[str], now: float, limit: int) -> list[Listed]:
        earliest = "-inf", now, "WITHSCORES", "LIMIT", 0, limit
        found = self._client.send_each(
            [("ZRANGEBYSCORE", f"{PREFIX}due:{job}:{graph}", *earliest) for graph in graphs]
        )
        jobs = [
            pair for flat in found for pair in zip(map(float, flat[1::2]), flat[::2], strict=True)
        ]
        return self._listed([name for _, name in sorted(jobs)[:limit]], JOBS[job])

    def reschedule(self, job: Job, entry: Entry, until: float | None, due_by: float | None) -> bool:
        times = ["" if at is None else at for at in (until, due_by)]
        return bool(
            self._client.run(scripts.RESCHEDULE, entry.thread_id, entry.record, job, *times)
        )

    def wait(self, timeout: float) -> None:
        # From the start of the stream at first, since jobs may have come before this call.
        block = "BLOCK", max(1, int(timeout * 1000))
        stream = "STREAMS", f"{PREFIX}wake", self._last_wake or 0
        for _, entries in self._client.send("XREAD", *block, *stream) or ():
            self._last_wake = entries[-1][0]

"""From format 1, in steps that any process can take up after a kill, or repeat beside another."""

from __future__ import annotations

from itertools import chain
from typing import Final

from pausepoint.storage.compact.backend import FORMAT_VERSION, Backend
from pausepoint.storage.compact.migration import PausedThreads
from pausepoint.storage.errors import held_by_old_release
from pausepoint.storage.redis import scripts
from pausepoint.storage.redis.client import Client
from pausepoint.storage.redis.scripts import PREFIX
from pausepoint.storage.redis.search import listing_words

_BATCH: Final = 500
"""Threads for one script to index: the server does nothing else meanwhile."""

# 0.1.0 reads `format` before each claim. For a claim already on its way: each commit starts by
# counting in `version`, which fails once that is no number.
_SHUT_OUT: Final = f"""#!lua
if redis.call('GET', '{PREFIX}format') ~= '1' then return end
if (redis.call('GET', '{PREFIX}version') or '') ~= ARGV[1] then return end
redis.call('MSET', '{PREFIX}format', {FORMAT_VERSION}, '{PREFIX}version', 'migrated',
    '{PREFIX}migrating', '')
"""
"""Takes the count of commits from before the look for claims, and does nothing if it has moved."""


def migrate(client: Client, backend: Backend) -> None:
    while client.send("GET", f"{PREFIX}format") == b"1":
        commits = client.send("GET", f"{PREFIX}version")
        # Once another process has migrated, the leases may be its own.
        if _has_leases(client) and client.send("GET", f"{PREFIX}format") == b"1":
            raise held_by_old_release(client.location)
        client.run(_SHUT_OUT, commits or "")
    paused = PausedThreads(backend)
    paused.read()
    threads = [
        (name, record, *listing_words(listing))
        for name, (record, _, listing) in paused.migrated.items()
    ]
    for first in range(0, len(threads), _BATCH):
        client.run(scripts.MIGRATE_THREADS, *chain(*threads[first : first + _BATCH]))
    client.send("DEL", f"{PREFIX}migrating")


def _has_leases(client: Client) -> bool:
    cursor = None
    while cursor != b"0":
        cursor, found = client.send("SCAN", cursor or 0, "MATCH", f"{PREFIX}lease:*", "COUNT", 5000)
        if found:
            return True
    return False

"""The saver for a team that has Redis."""

from __future__ import annotations

from typing import Any

from pausepoint.engine.errors import refuse_unsupported
from pausepoint.storage.compact.saver import CompactSaver
from pausepoint.storage.redis.backend import RedisBackend


class RedisSaver(CompactSaver):
    """Threads on one Redis server, under keys that start with `pausepoint:`.

    A claim is a lease of `lease` seconds, renewed while its process lives.
    """

    def __init__(
        self, redis_url: Any, *, serde: None = None, read_only: bool = False, lease: float = 10.0
    ) -> None:
        refuse_unsupported(serde=serde)
        super().__init__(RedisBackend(redis_url, read_only, lease))

"""Where checkpoints live."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pausepoint.engine.checkpoint.records import Checkpoint, CheckpointMetadata, CheckpointTuple
from pausepoint.engine.errors import missing_extra
from pausepoint.storage.base import BaseCheckpointSaver
from pausepoint.storage.codec import register_type
from pausepoint.storage.errors import DisconnectedError, LangGraphFileError
from pausepoint.storage.location import open_saver
from pausepoint.storage.memory import InMemorySaver
from pausepoint.storage.sql.sqlite import SqliteSaver

if TYPE_CHECKING:
    from pausepoint.storage.redis import RedisSaver as RedisSaver
    from pausepoint.storage.sql.postgres import AsyncPostgresSaver as AsyncPostgresSaver
    from pausepoint.storage.sql.postgres import PostgresSaver as PostgresSaver
    from pausepoint.storage.store import PostgresStore as PostgresStore
    from pausepoint.storage.store import RedisStore as RedisStore
    from pausepoint.storage.store import SqliteStore as SqliteStore

MemorySaver = InMemorySaver
AsyncSqliteSaver = SqliteSaver

# The savers that need an extra are left out, so that `import *` works without it.
__all__ = [
    "AsyncSqliteSaver",
    "BaseCheckpointSaver",
    "Checkpoint",
    "CheckpointMetadata",
    "CheckpointTuple",
    "DisconnectedError",
    "InMemorySaver",
    "LangGraphFileError",
    "MemorySaver",
    "SqliteSaver",
    "open_saver",
    "register_type",
]

_ON_FIRST_USE = {
    "PostgresSaver": ("sql.postgres", "postgres"),
    "RedisSaver": ("redis", "redis"),
    "SqliteStore": ("store", None),
    "PostgresStore": ("store", None),
    "RedisStore": ("store", None),
}
"""The module of each, and the extra that importing it needs."""


def __getattr__(name: str) -> Any:
    # One object serves sync and async callers, so LangGraph's async names are the same classes.
    own_name = name.removeprefix("Async")
    if own_name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, extra = _ON_FIRST_USE[own_name]
    try:
        return getattr(import_module(f"{__name__}.{module}"), own_name)
    except ImportError as error:
        if extra is None:
            raise
        raise missing_extra(name, extra) from error

"""LangGraph's checkpoints, read without LangGraph. Nothing here writes to them."""

from pausepoint.storage.langgraph import layout
from pausepoint.storage.langgraph.checkpoint import StoredCheckpoint
from pausepoint.storage.langgraph.checkpointer import checkpointer_errors
from pausepoint.storage.langgraph.file import is_langgraph_file
from pausepoint.storage.langgraph.graphs import KnownGraph
from pausepoint.storage.langgraph.history import TokenCounter
from pausepoint.storage.langgraph.opening import (
    open_checkpointer,
    open_database,
    open_file,
    open_postgres,
)
from pausepoint.storage.langgraph.progress import Snapshot
from pausepoint.storage.langgraph.proposal import with_notices, with_proposal
from pausepoint.storage.langgraph.reader import LangGraphReader
from pausepoint.storage.langgraph.rewordings import Rewordings, require_steady
from pausepoint.storage.langgraph.rows import RowTable
from pausepoint.storage.langgraph.status import DerivedStatus, failure_from
from pausepoint.storage.langgraph.tasks import StoredTask
from pausepoint.storage.langgraph.values import named_classes

__all__ = [
    "DerivedStatus",
    "KnownGraph",
    "LangGraphReader",
    "Rewordings",
    "RowTable",
    "Snapshot",
    "StoredCheckpoint",
    "StoredTask",
    "TokenCounter",
    "checkpointer_errors",
    "failure_from",
    "is_langgraph_file",
    "layout",
    "named_classes",
    "open_checkpointer",
    "open_database",
    "open_file",
    "open_postgres",
    "require_steady",
    "with_notices",
    "with_proposal",
]

"""LangGraph's checkpoints, read without LangGraph. Nothing here writes to them."""

from __future__ import annotations

import os
import sqlite3
from typing import Any

from pausepoint.storage.langgraph.checkpointer import CheckpointerSource, checkpointer_errors
from pausepoint.storage.langgraph.file import FileSource, is_langgraph_file
from pausepoint.storage.langgraph.reader import LangGraphReader

__all__ = ["LangGraphReader", "is_langgraph_file", "open_checkpointer", "open_file"]


def open_file(path: str | os.PathLike[str]) -> LangGraphReader:
    """A reader of the file of LangGraph's SQLite saver."""
    return LangGraphReader(FileSource(path))


def open_checkpointer(saver: Any) -> LangGraphReader:
    """A reader of any LangGraph checkpointer.

    One that keeps a SQLite file is read as that file, so that its reviewers share their claims and
    their log with those who name the file.
    """
    with checkpointer_errors(saver):
        path = _sqlite_file(saver)
        if path and not is_langgraph_file(path):
            saver.get_tuple({"configurable": {"thread_id": ""}})  # Its first call makes its tables.
    if path and is_langgraph_file(path):
        return open_file(path)
    return LangGraphReader(CheckpointerSource(saver))


def _sqlite_file(saver: Any) -> str:
    connection, query = getattr(saver, "conn", None), "PRAGMA database_list"
    if isinstance(connection, sqlite3.Connection):
        return str(connection.execute(query).fetchone()[2])
    if connection is not None and type(connection).__module__.startswith("aiosqlite"):
        import asyncio

        async def ask() -> str:
            await saver.setup()
            return str((await connection.execute_fetchall(query))[0][2])

        return asyncio.run_coroutine_threadsafe(ask(), saver.loop).result()
    return ""

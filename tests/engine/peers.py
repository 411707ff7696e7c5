"""Runs one program on Pausepoint and on LangGraph, and compares what it saw on each."""

import dataclasses
import operator
import re
from typing import Annotated

import pytest
from langchain_core.messages import BaseMessage
from langgraph import (
    channels,
    config,
    constants,
    errors,
    func,
    graph,
    managed,
    prebuilt,
    runtime,
    types,
)
from langgraph.checkpoint import memory
from langgraph.prebuilt import interrupt as inbox
from langgraph.store import memory as stores
from pydantic import BaseModel
from typing_extensions import TypedDict

from pausepoint import engine, storage
from pausepoint.engine import END, START

THREAD = {"configurable": {"thread_id": "t"}}
_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|\b[0-9a-f]{32}\b|\d{4}-\d\d-\d\dT[\d:.+]+")


class Library:
    """The public names of one library, wherever it keeps them."""

    def __init__(self, *modules):
        self.modules = modules

    def __getattr__(self, name):
        for module in self.modules:
            if hasattr(module, name):
                return getattr(module, name)
        raise AttributeError(name)

    def chain(self, schema, *nodes, saved=False, **options):
        """A compiled graph that runs these nodes in order. A builder may stand for the schema."""
        builder = schema if isinstance(schema, self.StateGraph) else self.StateGraph(schema)
        names = list(builder.add_sequence(nodes).nodes)
        builder.add_edge(START, names[-len(nodes)]).add_edge(names[-1], END)
        return builder.compile(
            **({"checkpointer": self.InMemorySaver()} if saved else {}), **options
        )

    def fan(self, schema, *nodes, saved=False, **options):
        """A compiled graph that runs these named nodes side by side."""
        builder = self.StateGraph(schema)
        for name, node in nodes:
            builder.add_node(name, node).add_edge(START, name)
        return builder.compile(self.InMemorySaver() if saved else None, **options)


OURS = Library(engine, storage)
THEIRS = Library(
    graph,
    types,
    errors,
    channels,
    runtime,
    config,
    memory,
    func,
    managed,
    prebuilt,
    inbox,
    stores,
    constants,
)


class Log(TypedDict, total=False):
    text: str
    log: Annotated[list, operator.add]


def logs(name):
    """A named node that adds its name to the log."""
    return name, lambda state: {"log": [name]}


def plain(value):
    """A value in plain types with ids and times blanked, so that two libraries' classes compare."""
    kind = type(value).__name__
    if isinstance(value, BaseMessage):
        return kind, value.content
    if isinstance(value, BaseException):
        return kind
    if kind == "Command":
        return kind, plain(value.update), plain(value.goto)
    if isinstance(value, BaseModel):
        return kind, plain(dict(value))
    if dataclasses.is_dataclass(value):
        return kind, {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    return _ID.sub("#", value) if isinstance(value, str) else value


def refused(kind, call, *args, **options):
    """Fail the test unless the call raises this kind of error."""
    with pytest.raises(kind):
        call(*args, **options)
    return kind.__name__


def alike(program):
    """Make a test of `program(lib, run)`: all that it yields is equal on the two libraries."""

    def test(run):
        theirs = [plain(seen) for seen in program(THEIRS, run)]
        ours = [plain(seen) for seen in program(OURS, run)]
        assert theirs
        for place, (own, other) in enumerate(zip(ours, theirs, strict=True)):
            assert own == other, f"Item {place} differs.\nours:   {own}\ntheirs: {other}"

    return test

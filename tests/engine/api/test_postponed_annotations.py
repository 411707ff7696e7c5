from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, NotRequired, TypedDict

import pytest
from pydantic import BaseModel

from pausepoint.engine import Command, Runtime, StateGraph, StreamWriter

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig


class Typed(TypedDict):
    log: NotRequired[Annotated[list[str], operator.add]]


@dataclass
class Data:
    log: Annotated[list[str], operator.add]


class Model(BaseModel):
    log: Annotated[list[str], operator.add]


def enter(state) -> Literal["first"]:
    return "first"


def first(
    state: Typed, config: RunnableConfig, writer: StreamWriter, runtime: Runtime[str]
) -> Command[Literal["last"]]:
    writer(state)
    return Command(update={"log": [config["configurable"]["model"], runtime.context]}, goto="last")


@pytest.mark.parametrize("schema", [Typed, Data, Model])
def test_reducers_injection_and_routes_are_read_from_postponed_annotations(run, schema):
    builder = StateGraph(schema).add_node(first).add_node("last", lambda state: {"log": ["last"]})
    graph = builder.set_conditional_entry_point(enter).compile()
    events = run(graph).stream(
        {"log": ["in"]}, {"model": "m"}, context="ada", stream_mode=["custom", "values"]
    )
    assert ("custom", {"log": ["in"]}) in events
    assert events[-1] == ("values", {"log": ["in", "m", "ada", "last"]})
    routes = {(edge.source, edge.target) for edge in graph.get_graph().edges if edge.conditional}
    assert routes == {("__start__", "first"), ("first", "last")}

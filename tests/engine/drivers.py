"""Calls a graph through either driver with the same code, and builds small graphs."""

import inspect
import operator
from typing import Annotated, Any, TypedDict

from pausepoint.engine import END, START, StateGraph, ThreadBusyError, interrupt
from pausepoint.storage import InMemorySaver


class Driven:
    """A graph whose calls look sync. With a `loop`, each goes through its async twin.

    `stream` and `get_state_history` return lists.
    """

    def __init__(self, graph, loop=None):
        self.graph = graph
        self.loop = loop

    def __getattr__(self, name):
        if not hasattr(type(self.graph), f"a{name}"):
            return getattr(self.graph, name)

        def call(*args, **kwargs):
            if self.loop is None:
                result = getattr(self.graph, name)(*args, **kwargs)
                return list(result) if hasattr(result, "__next__") else result
            return self.loop.run(finish(getattr(self.graph, f"a{name}")(*args, **kwargs)))

        return call


async def finish(call):
    return await call if inspect.isawaitable(call) else [item async for item in call]


class State(TypedDict, total=False):
    value: Any
    text: str
    count: int
    log: Annotated[list, operator.add]


def thread(name="t", **configurable):
    return {"configurable": {"thread_id": name, **configurable}}


def line(schema=State, /, **nodes):
    """A builder that runs the nodes one after another."""
    builder = StateGraph(schema)
    for previous, (name, node) in zip([START, *nodes], nodes.items(), strict=False):
        builder.add_node(name, node)
        builder.add_edge(previous, name)
    return builder.add_edge(name, END)


def side_by_side(schema=State, /, **nodes):
    """A builder that runs the nodes in one step."""
    builder = StateGraph(schema)
    for name, node in nodes.items():
        builder.add_node(name, node)
        builder.add_edge(START, name)
    return builder


def stored(builder, **options):
    """The graph, compiled with a saver of its own."""
    return builder.compile(checkpointer=InMemorySaver(), **options)


def is_free(graph):
    try:
        graph.checkpointer.claim("t").release()
    except ThreadBusyError:
        return False
    return True


class EitherWay:
    """A node with a sync and an async form, so that `ainvoke` runs its graph on the event loop.

    A graph with nothing to await would go to a thread as a whole, and test the sync driver again.
    """

    def __init__(self, function):
        self.function = function

    def __call__(self, state):
        return self.function(state)

    def invoke(self, state, config):
        return self.function(state)

    async def ainvoke(self, state, config):
        return self.function(state)


def says(word):
    """A node that appends `word` to the log."""
    return EitherWay(lambda state: {"log": [word]})


def asks(question):
    """A node that appends the answer to `question` to the log."""
    return EitherWay(lambda state: {"log": [interrupt(question)]})

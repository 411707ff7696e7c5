"""The graphs that are timed, each built the same way on Pausepoint and on LangGraph."""

import dataclasses
import operator
import random
from collections.abc import Callable
from typing import Annotated, Any, TypedDict

from benchmarks.peers import Delta, Peer

START, END = "__start__", "__end__"


class Count(TypedDict):
    count: int


class Noted(Count):
    note: str


class Sum(TypedDict):
    count: Annotated[int, operator.add]


class Article(TypedDict):
    topic: str
    draft: str
    published: str


class Results(TypedDict):
    results: Annotated[list, operator.add]


def as_async(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    async def call(state: Any) -> Any:
        return function(state)

    return call


def _cycle(lib: Peer, schema: Any, node: Any, goes_on: Callable[[Any], bool]) -> Any:
    builder = lib.StateGraph(schema).add_node("step", node).add_edge(START, "step")
    return builder.add_conditional_edges("step", lambda state: "step" if goes_on(state) else END)


def loop(lib: Peer, steps: int, is_async: bool = False, idle: int = 0, keys: int = 0) -> Any:
    def step(state: Any) -> Any:
        return {"count": state["count"] + 1}

    schema = TypedDict("Wide", {"count": int, **{f"key{n}": str for n in range(keys)}})
    builder = _cycle(
        lib, schema, as_async(step) if is_async else step, lambda s: s["count"] < steps
    )
    for number in range(idle):
        builder.add_node(f"idle{number}", step)
    return builder


def async_loop(lib: Peer, steps: int) -> Any:
    """The router is async too, so nothing leaves the event loop."""
    builder = lib.StateGraph(Count).add_edge(START, "step")
    builder.add_node("step", as_async(lambda state: {"count": state["count"] + 1}))
    router = as_async(lambda state: "step" if state["count"] < steps else END)
    return builder.add_conditional_edges("step", router)


def typed_loop(lib: Peer, steps: int, kind: str) -> Any:
    fields = {"count": (int, 0), "title": (str, "draft"), "score": (float, 0.5)}
    if kind == "pydantic":
        import pydantic

        schema = pydantic.create_model("Typed", **fields)
    else:
        schema = dataclasses.make_dataclass("Typed", [(k, *spec) for k, spec in fields.items()])
    return _cycle(lib, schema, lambda s: {"count": s.count + 1}, lambda s: s.count < steps)


def writing_loop(lib: Peer, steps: int) -> Any:
    def step(state: Any, writer) -> Any:
        writer(state["count"])
        return {"count": state["count"] + 1}

    return _cycle(lib, Count, step, lambda state: state["count"] < steps)


def noting_loop(lib: Peer, steps: int) -> Any:
    """Each step also replaces a text that is too long to stay in its checkpoint's row."""

    def step(state: Any) -> Any:
        return {"count": state["count"] + 1, "note": random.randbytes(150).hex()}

    return _cycle(lib, Noted, step, lambda state: state["count"] < steps)


def command_ring(lib: Peer, steps: int) -> Any:
    """Ten nodes that pass control on with Commands."""
    command, builder = lib.Command, lib.StateGraph(Count)

    def hop(state: Any) -> Any:
        count = state["count"] + 1
        return command(update={"count": count}, goto=f"n{count % 10}" if count < steps else END)

    for number in range(10):
        builder.add_node(f"n{number}", hop)
    return builder.add_edge(START, "n0")


def diamonds(lib: Peer, steps: int) -> Any:
    """Three parallel nodes and a join, over and over."""
    builder = lib.StateGraph(Sum).add_node("join", lambda state: {"count": 1})
    for name in "abc":
        builder.add_node(name, lambda state: {"count": 1}).add_edge(START, name)
    builder.add_edge(list("abc"), "join")
    return builder.add_conditional_edges(
        "join", lambda state: list("abc") if state["count"] < steps else END
    )


def fan_out(lib: Peer, tasks: int, worker: Any) -> Any:
    send = lib.Send
    builder = lib.StateGraph(Results).add_node("work", worker)
    return builder.add_conditional_edges(
        START, lambda state: [send("work", {"item": n, "count": 0}) for n in range(tasks)]
    )


def double(task: Any) -> Any:
    return {"results": [task["item"] * 2]}


def looping_subgraph(lib: Peer) -> Any:
    schema = TypedDict("Inner", {"item": int, "count": int, **Results.__annotations__})

    def step(state: Any) -> Any:
        done = {"results": [state["item"]]} if state["count"] == 9 else {}
        return {"count": state["count"] + 1, **done}

    return _cycle(lib, schema, step, lambda state: state["count"] < 10).compile()


def asking_subgraph(lib: Peer) -> Any:
    """A subgraph that asks one question after another, for ever."""
    ask = lib.interrupt

    def step(state: Any) -> Any:
        return {"count": ask(state["count"]) + 1}

    inner = _cycle(lib, Count, step, lambda state: True).compile()
    return lib.StateGraph(Count).add_node("inner", inner).add_edge(START, "inner")


def conversation(lib: Peer, length: int, with_messages: bool, size: int = 500) -> Any:
    # Random text, so that no store gains from repetition.
    texts = [random.Random(n).randbytes(size // 2).hex() for n in range(length)]
    make: Any = str
    reducer: Any = operator.add
    if with_messages:
        from langchain_core.messages import AIMessage

        make, reducer = AIMessage, lib.add_messages
    elif isinstance(lib, Delta):
        reducer = lib.DeltaChannel(lambda old, writes: old + [x for each in writes for x in each])
    return _cycle(
        lib,
        TypedDict("Chat", {"messages": Annotated[list, reducer]}),
        lambda state: {"messages": [make(texts[len(state["messages"])])]},
        lambda state: len(state["messages"]) < length,
    )


def chat(lib: Peer) -> Any:
    builder = lib.StateGraph(lib.MessagesState).add_edge(START, "reply")
    return builder.add_node(
        "reply", lambda state: {"messages": [("ai", state["messages"][-1].content[::-1])]}
    )


def editorial(lib: Peer) -> Any:
    builder = lib.StateGraph(Article).add_edge(START, "write")
    return builder.add_sequence(
        [
            ("write", lambda state: {"draft": f"On {state['topic']}. " * 40}),
            ("review", lambda state: None),
            ("publish", lambda state: {"published": state["draft"]}),
        ]
    )


def as_subgraph(lib: Any, agent: Any, saver: Any) -> Any:
    builder = lib.StateGraph(lib.MessagesState).add_node("agent", agent)
    return builder.set_entry_point("agent").compile(saver)


def in_entrypoint(lib: Any, agent: Any, saver: Any) -> Any:
    def turn(given: Any, *, previous: Any = None) -> Any:
        state = agent.invoke({"messages": [*(previous or []), *given["messages"]]})
        return lib.entrypoint.final(value=state, save=state["messages"])

    return lib.entrypoint(checkpointer=saver)(turn)

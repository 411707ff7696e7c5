"""Random programs that change their state in place, beside the same changes made once on a copy."""

import copy
import operator
import random
from typing import Annotated, Any, TypedDict

import pytest
from langchain_core.messages import AIMessage, RemoveMessage

from pausepoint.engine import END, START, Command, RetryPolicy, StateGraph, add_messages, interrupt
from pausepoint.storage import InMemorySaver
from tests.engine.drivers import thread
from tests.scale import scale

REDUCERS = {"chat": add_messages, "log": operator.add, "index": operator.or_}


class State(TypedDict):
    chat: Annotated[list, add_messages]
    log: Annotated[list, operator.add]
    index: Annotated[dict, operator.or_]
    doc: Any
    step: int


def record(rng):
    return {"n": rng.random(), "tags": [], "more": {"seen": {1}, "rows": [[rng.random()]]}}


def message(rng, id=None):
    return AIMessage("hi", id=id or str(rng.random()), additional_kwargs=record(rng))


def change(part, rng):
    """Some part of it, in a way that shows if it is lost or made twice."""
    if isinstance(part, AIMessage):
        if rng.random() < 0.5:
            part.content += "!"
        else:
            change(rng.choice([part.additional_kwargs, part.response_metadata]), rng)
        return
    items = [part[key] for key in sorted(part)] if isinstance(part, dict) else part
    inner = [item for item in items if isinstance(item, dict | list | set | AIMessage)]
    if inner and (isinstance(inner[0], AIMessage) or rng.random() < 0.8):
        change(rng.choice(inner), rng)
    elif isinstance(part, dict):
        part[f"k{len(part)}"] = []
    else:
        (part.add if isinstance(part, set) else part.append)(len(part) + 1)


def work(state, seed):
    """A step's changes in place, and its update."""
    rng = random.Random(f"{seed} {state['step']}")
    for key in rng.sample(["chat", "log", "index", "doc"], rng.randrange(3)):
        change(state[key], rng)
    old = rng.choice(state["chat"])
    chat = [message(rng), message(rng), message(rng, old.id), RemoveMessage(old.id), old]
    writes = {
        "chat": [rng.choice(chat)],
        "log": [record(rng)],
        "index": {str(rng.randrange(4)): record(rng)},
        "doc": rng.choice([record(rng), state["doc"]]),
    }
    return {"step": state["step"] + 1, **dict(rng.sample([*writes.items()], rng.randrange(4)))}


def expected_states(given, seed, steps):
    states = [copy.deepcopy(given)]
    for _ in range(steps):
        state = copy.deepcopy(states[-1])
        for key, write in work(state, seed).items():
            state[key] = REDUCERS[key](state[key], write) if key in REDUCERS else write
        states.append(state)
    return states


@pytest.mark.soak
@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("seed", range(scale(3, 200)))
def test_every_change_is_made_once_and_stored_with_its_step(seed, durability):
    rng, steps = random.Random(seed), 24
    given = {"log": [record(rng) for _ in range(20)], "index": {}, "doc": record(rng), "step": 0}
    given["chat"] = [message(rng) for _ in range(30)]
    expected = expected_states(given, seed, steps)
    endings = [rng.choice([None, None, "ask", KeyError, ConnectionError]) for _ in range(steps)]

    def node(state):
        assert state == expected[state["step"]]
        if durability == "sync":
            assert graph.get_state(thread()).values == state
        update, ending = work(state, seed), endings[state["step"]]
        if ending == "ask":
            interrupt("?")
        elif ending:
            endings[state["step"]] = None
            raise ending
        return update

    builder = StateGraph(State).add_edge(START, "node")
    builder.add_node("node", node, retry_policy=RetryPolicy(0, jitter=False, retry_on=KeyError))
    builder.add_conditional_edges("node", lambda state: "node" if state["step"] < steps else END)
    graph = builder.compile(InMemorySaver())
    while True:
        try:
            result = graph.invoke(given, thread(), durability=durability)
        except ConnectionError:
            given = None
            continue
        if "__interrupt__" not in result:
            break
        given = Command(resume="yes")
    assert result == graph.get_state(thread()).values == expected[-1]

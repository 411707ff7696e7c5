"""An edit of a graph that a node, a tool or a task calls is made by that graph's own rules."""

import operator
from typing import Annotated, TypedDict

import pytest

from pausepoint.engine import (
    START,
    InvalidUpdateError,
    StateGraph,
    create_react_agent,
    entrypoint,
    task,
)
from pausepoint.storage import InMemorySaver
from tests.engine.agents.scripted import Model
from tests.engine.drivers import line, stored, thread

T = thread()


class Added(TypedDict):
    count: Annotated[int, operator.add]
    text: str


class Replaced(TypedDict):
    count: int
    text: str


def pricing(schema, limit):
    builder = StateGraph(schema).add_node("read", lambda _: None).add_edge(START, "read")
    for name in ("small", "large"):
        builder.add_node(name, lambda state, name=name: {"text": f"{name} {state['count']}"})
    builder.add_conditional_edges("read", lambda s: "large" if s["count"] > limit else "small")
    return builder.compile(interrupt_before=["small", "large"])


def waiting(app):
    return app.get_state(T).tasks[0].state


@pytest.mark.parametrize("how", ["by name", "from a dict", "in a helper", "in a task", "second"])
def test_of_two_graphs_with_the_same_nodes_the_one_that_runs_is_edited(run, how):
    other, wanted = pricing(Added, 1000), pricing(Replaced, 10)
    graphs, quick = {"other": other, "wanted": wanted}, line(a=lambda _: None).compile()

    def helper(state):
        return (other if state.get("text") else wanted).invoke({"count": 5})

    in_task = task(helper)
    nodes = {
        "by name": helper,
        "from a dict": lambda _: graphs["wanted"].invoke({"count": 5}),
        "in a helper": lambda state: helper(state),
        "in a task": lambda state: in_task(state).result(),
        "second": lambda state: [quick.invoke({}), helper(state)][1],
    }
    app = run(stored(line(price=nodes[how])))
    app.invoke({}, T)
    app.update_state(waiting(app), {"count": 60})
    assert app.get_state(waiting(app)).next == ("large",)
    assert app.invoke(None, T)["text"] == "large 60"


def test_a_graph_that_the_code_does_not_show_is_not_taken_for_one_that_it_does():
    shown = pricing(Added, 1000)

    def price(state):
        return (shown if state.get("text") else pricing(Replaced, 10)).invoke({"count": 5})

    app = stored(line(price=price))
    app.invoke({}, T)
    with pytest.raises(InvalidUpdateError, match="cannot be told"):
        app.update_state(waiting(app), {"count": 60})


def test_a_graph_that_an_entrypoints_task_calls_is_edited_after_a_deploy():
    def deployed(graph):
        price = task(lambda count: graph.invoke({"count": count})["text"], name="price")
        return entrypoint(saver)(lambda count: price(count).result())

    saver = InMemorySaver()
    deployed(pricing(Replaced, 10)).invoke(5, T)
    renamed = pricing(Replaced, 100)
    renamed.name = "pricing"
    app = deployed(renamed)
    app.update_state(waiting(app), {"count": 60})
    assert app.invoke(None, T) == "small 60"


def test_the_call_of_an_agent_that_is_a_tool_is_checked_and_edited(run):
    paid = []

    def pay(amount: int):
        """Pay."""
        paid.append(amount)

    def mail(to: str):
        """Write."""

    def agent(tools, *calls, **options):
        return create_react_agent(Model(turns=[calls], shown=[]), tools, **options)

    writer = agent([mail], interrupt_before=["tools"])
    payer = agent([pay], ("pay", {"amount": 900}), interrupt_before=["tools"])

    def ask_writer():
        """Delegate."""
        return writer.invoke({"messages": "Write."})["messages"][-1].content

    def ask_payer():
        """Delegate."""
        return payer.invoke({"messages": "Pay."})["messages"][-1].content

    app = run(agent([ask_writer, ask_payer], ("ask_payer", {}), checkpointer=InMemorySaver()))
    app.invoke({"messages": "Go."}, T)
    asking = app.get_state(waiting(app)).values["messages"][-1]
    asking.tool_calls[0]["args"]["amount"] = "lots"
    with pytest.raises(InvalidUpdateError, match="valid integer"):
        app.update_state(waiting(app), {"messages": asking})
    asking.tool_calls[0]["args"]["amount"] = 9
    app.update_state(waiting(app), {"messages": asking})
    app.invoke(None, T)
    assert paid == [9]

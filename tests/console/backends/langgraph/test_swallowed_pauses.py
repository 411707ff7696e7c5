"""A pause that a node's own error handling would swallow, and a route to no node."""

import asyncio
from contextlib import suppress

import pytest
from langgraph.func import entrypoint, task
from langgraph.pregel import _algo
from langgraph.types import Command, PregelExecutableTask, RetryPolicy, Send, interrupt

from pausepoint.console.backends.langgraph import tasks
from pausepoint.console.review.errors import NoGraphError
from pausepoint.engine.errors import InvalidUpdateError
from tests.console.backends.langgraph.apps import (
    answer,
    approve,
    ask,
    build,
    edit,
    log,
    ran,
    start,
    status,
    step,
)


def paying_whatever_fails(asking):
    def pay(state):
        said = "unasked"
        with suppress(Exception):
            said = asking(state)
        ran.append(said)

    return pay


careless = paying_whatever_fails(lambda state: interrupt("Pay?"))
asking = build("q", q=lambda state: {"text": interrupt("Pay?")}).compile()
careless_graph = build("pay", pay=careless).compile()


async def careless_and_async(state):
    async def asks():
        careless(state)

    async with asyncio.TaskGroup() as group:
        group.create_task(asks())


@pytest.mark.parametrize(
    "node",
    [
        careless,
        careless_and_async,
        careless_graph,
        lambda state: careless_graph.invoke({}),
        paying_whatever_fails(lambda state: asking.invoke({})["text"]),
    ],
    ids=["node", "async", "subgraph", "in a called graph", "around a called graph"],
)
def test_a_question_gets_past_except_exception(app, node):
    app.graph = build("pay later", pay=node).compile()
    backend = app.backend()
    start(backend, {"text": "v1"})
    assert (ran, status(backend)) == ([], "paused")
    assert [each.value for each in app.state().interrupts] == ["Pay?"]
    answer(backend, "Pay?", "yes")
    assert (ran, status(backend)) == (["yes", "later"], "done")


def test_the_breakpoint_of_a_called_graph_gets_past_except_exception(app):
    gated = build("send").compile(interrupt_before=["send"])
    node = paying_whatever_fails(lambda state: gated.invoke({}) and "sent")
    backend = app.backend(build("pay", pay=node).compile())
    start(backend, {})
    assert (ran, backend.get_thread("t").thread.gate[:2]) == ([], ("before", ("send",)))
    approve(backend)
    assert ran == ["send", "sent"]


def test_a_node_that_catches_everything_pauses_as_it_ends_and_its_output_is_dropped(app):
    def pay(state):
        with suppress(BaseException):
            return {"text": interrupt("Pay?")}
        return {"text": "unasked"}

    app.graph = build("pay later", pay=pay).compile()
    backend = app.backend()
    start(backend, {"text": "v1"})
    assert (ran, app.state().values["text"], status(backend)) == ([], "v1", "paused")
    answer(backend, "Pay?", "yes")
    assert app.state().values["log"] == ["later:yes"]


def test_an_entrypoint_that_swallows_the_question_of_its_task_still_pauses(app):
    @entrypoint()
    def flow(given):
        with suppress(Exception):
            return task(lambda: interrupt("Pay?"), name="confirm")().result()
        return "unasked"

    app.graph = flow
    backend = app.backend()
    start(backend, {})
    answer(backend, "Pay?", "yes")
    assert app.state().values == "yes"


def test_the_apps_own_runs_in_the_same_process_are_left_alone(app):
    start(app.backend(careless_graph), {}, "ours")
    app.start(careless_graph)
    assert ran == ["unasked"]


def routing(way, target):
    def draft(state):
        ran.append("draft")
        goto = {"goto": target, "send": Send(target, state)}.get(way, ())
        return Command(goto=goto, update={"log": ["draft"]})

    def leave(state):
        ran.append("draft")
        return Command(graph=Command.PARENT, goto=target, update={"log": ["draft"]})

    builder = build().set_entry_point("draft").add_node("review", step("review"))
    node = build("leave", leave=leave).compile() if way == "parent" else draft
    builder.add_node("draft", node, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    if way == "router":
        builder.add_conditional_edges("draft", lambda state: target)
    return builder.compile()


@pytest.mark.parametrize("way", ["goto", "send", "router", "parent"])
def test_a_route_to_no_node_fails_the_run_and_a_retry_takes_the_mended_one(app, way):
    backend = app.backend(routing(way, "reveiw"))
    with pytest.raises(ValueError, match=r"no node 'reveiw', which 'draft'.*'review'"):
        start(backend, {"text": "v1"})
    assert (ran, backend.get_thread("t").thread.failure.node) == (["draft"], "draft")
    app.graph = routing(way, "review")
    approve(app.backend())
    assert app.state().values["log"] == ["draft", "review:v1"]


def test_a_route_to_no_node_fails_the_run_inside_a_called_graph(app):
    backend = app.backend(build("a b", a=lambda state: routing("goto", "b").invoke({})).compile())
    with pytest.raises(ValueError, match="no node 'b'"):
        start(backend, {})
    assert (ran, status(backend)) == (["draft"], "failed")


def test_an_edit_that_makes_a_router_choose_no_node_is_refused(app):
    builder = build("draft").add_node("v1", step("v1"))
    builder.add_conditional_edges("draft", lambda state: state["text"])
    app.start(builder.compile(interrupt_before=["v1"]))
    with pytest.raises(InvalidUpdateError, match="no node 'v2'"):
        edit(app.backend(), text="v2")
    assert app.state().next == ("v1",)


@pytest.mark.parametrize("change", ["makes tasks elsewhere", "asks elsewhere"])
def test_nothing_runs_on_a_langgraph_whose_questions_cannot_be_checked(app, monkeypatch, change):
    app.start(build("a", a=ask("a")).compile())
    backend = app.backend()
    tasks.require_supervision()
    tasks.require_supervision.cache_clear()
    monkeypatch.setattr(_algo, "PregelExecutableTask", _algo.PregelExecutableTask)
    if change == "asks elsewhere":
        monkeypatch.setattr(tasks, "interrupt", lambda value: interrupt(value))
    else:
        monkeypatch.setattr(tasks, "_new_task", PregelExecutableTask)
    with pytest.raises(NoGraphError, match="cannot check that an answer reaches"):
        answer(backend, "a 0?", "yes")
    assert (ran, log(backend), status(backend)) == (["a"], [], "paused")

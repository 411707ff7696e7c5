"""A run that is cancelled keeps its finished work, and holds its thread while a node runs."""

import asyncio
import functools
import threading

import pytest
from langchain_core.messages import AIMessage

from pausepoint.engine import (
    START,
    Command,
    MessagesState,
    StateGraph,
    ThreadBusyError,
    ToolNode,
    tools_condition,
)
from tests.engine.drivers import State, asks, is_free, line, says, side_by_side, stored, thread
from tests.engine.jobs import NESTINGS
from tests.storage.savers import eventually

PLACES = {"root": lambda builder, **options: builder, **NESTINGS}


class SlowAction:
    """A sync node that goes on until it is let go."""

    def __init__(self):
        self.runs = 0
        self.started, self.let_go = threading.Event(), threading.Event()

    def __call__(self, state):
        self.runs += 1
        self.started.set()
        assert self.let_go.wait(30)
        return {"log": ["paid"]}


async def idle(state):
    return None


async def to_idle(state):
    return "idle"


def with_an_async_router(pay):
    builder = StateGraph(State).add_node("pay", pay).add_node("idle", idle).add_edge(START, "pay")
    return builder.add_conditional_edges("pay", to_idle)


SHAPES = {
    "sync graph": lambda pay: line(pay=pay, then=lambda _: None),
    "async successor": lambda pay: line(pay=pay, idle=idle),
    "async sibling": lambda pay: side_by_side(pay=pay, idle=idle),
    "async router": with_an_async_router,
    "sync subgraph": lambda pay: line(sub=line(pay=pay).compile(), idle=idle),
    "called subgraph": lambda pay: NESTINGS["called"](line(pay=pay, then=lambda _: None)),
    "mixed subgraph": lambda pay: line(sub=line(pay=pay, idle=idle).compile()),
}


async def invoke(graph):
    await graph.ainvoke({"log": []}, thread())


async def stream(graph):
    async for _ in graph.astream({"log": []}, thread()):
        pass


async def stream_events(graph):
    async for _ in graph.astream_events({"log": []}, thread()):
        pass


@pytest.mark.parametrize("call", [invoke, stream, stream_events])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_sync_node_that_outlasts_a_cancel_is_not_run_twice(shape, call, monkeypatch):
    monkeypatch.setattr("pausepoint.engine.drivers.pool.GRACE_SECONDS", 0.01)
    pay = SlowAction()
    graph = stored(SHAPES[shape](pay))

    async def main():
        running = asyncio.create_task(call(graph))
        await asyncio.to_thread(pay.started.wait, 30)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        with pytest.raises(ThreadBusyError):
            await graph.ainvoke(None, thread())
        pay.let_go.set()
        await asyncio.to_thread(eventually, lambda: is_free(graph))
        assert graph.get_thread(thread()).status in ("cancelled", "done")
        return await graph.ainvoke(None, thread())

    assert (asyncio.run(main())["log"], pay.runs) == (["paid"], 1)


def test_a_sync_node_is_not_run_twice_because_an_async_sibling_failed():
    pay, failures = SlowAction(), [ConnectionError()]

    async def flaky(state):
        await asyncio.to_thread(pay.started.wait, 30)
        if failures:
            asyncio.get_running_loop().call_later(0.05, pay.let_go.set)
            raise failures.pop()

    graph = stored(side_by_side(pay=pay, flaky=flaky))
    with pytest.raises(ConnectionError):
        asyncio.run(invoke(graph))
    assert (asyncio.run(graph.ainvoke(None, thread()))["log"], pay.runs) == (["paid"], 1)


def test_a_sync_node_that_outlasts_the_step_timeout_is_not_run_twice(run):
    pay = SlowAction()
    graph = stored(line(pay=pay))
    with pytest.raises(TimeoutError):
        run(graph.copy({"step_timeout": 0.1})).invoke({}, thread())
    pay.let_go.set()
    eventually(lambda: is_free(graph))
    assert graph.get_thread(thread()).status == "failed"
    assert (run(graph).invoke(None, thread())["log"], pay.runs) == (["paid"], 1)


@pytest.mark.parametrize("place", ["root", "node", "deep"])
def test_a_cancelled_async_node_is_retried_with_its_answer(place, nodes):
    async def main():
        started = asyncio.Event()

        async def slow(state):
            update = asks("?")(state)
            if not started.is_set():
                started.set()
                await asyncio.Event().wait()
            return update

        graph = stored(PLACES[place](side_by_side(a=nodes.does("a"), slow=slow)))
        await invoke(graph)
        running = asyncio.create_task(graph.ainvoke(Command(resume="yes"), thread()))
        await started.wait()
        running.cancel()
        await asyncio.wait([running])
        assert graph.get_thread(thread()).status == "cancelled"
        return await graph.ainvoke(None, thread())

    assert (asyncio.run(main())["log"], nodes.ran) == (["a", "yes"], ["a"])


@pytest.mark.parametrize("driver", ["sync", "async"])
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_stream_left_at_any_event_resumes_at_once(driver, place, nodes, durability):
    builder = side_by_side(**nodes.says("a", "b")).add_node("c", nodes.does("c"))
    builder.add_node("publish", nodes.publishes()).add_edge(["a", "b"], "c")
    builder.add_edge("c", "publish")
    gates = {"interrupt_before": ["publish"]}
    graph = stored(PLACES[place](builder, **gates), **(gates if place == "root" else {}))
    options = {"stream_mode": ["updates", "values"], "subgraphs": True, "durability": durability}
    events = len(list(graph.stream({"log": []}, thread(), **options)))

    def leave(config, left):
        for _ in graph.stream({"log": []}, config, **options):
            if not (left := left - 1):
                break
        if graph.get_pause(config) is None:
            graph.invoke(None, config)

    async def leave_async(config, left):
        async for _ in graph.astream({"log": []}, config, **options):
            if not (left := left - 1):
                break
        if await graph.aget_pause(config) is None:
            await graph.ainvoke(None, config)

    for count in range(1, events + 1):
        nodes.ran.clear()
        config = thread(str(count))
        leave(config, count) if driver == "sync" else asyncio.run(leave_async(config, count))
        assert (sorted(nodes.ran), graph.get_pause(config).nodes) == (["a", "b", "c"], ("publish",))
        assert graph.invoke(None, config)["log"] == ["a", "b", "c", "published None"]


def test_ctrl_c_cancels_the_run_and_frees_its_thread():
    presses = [KeyboardInterrupt()]

    def interrupted(state):
        if presses:
            raise presses.pop()

    graph = stored(line(a=says("a"), b=interrupted))
    with pytest.raises(KeyboardInterrupt):
        graph.invoke({}, thread())
    assert graph.get_thread(thread()).status == "cancelled"
    assert graph.invoke(None, thread()) == {"log": ["a"]}


@pytest.mark.parametrize("wrap", [None, lambda request, execute: execute(request)])
def test_a_sync_tool_that_outlasts_a_cancel_keeps_the_claim_and_its_result(wrap, monkeypatch):
    monkeypatch.setattr("pausepoint.engine.drivers.pool.GRACE_SECONDS", 0.01)
    action = SlowAction()

    def pay():
        """Pay."""
        return action(None)["log"][0]

    graph = stored(line(MessagesState, tools=ToolNode([pay], wrap_tool_call=wrap)))
    asking = AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": "1"}])

    async def main():
        running = asyncio.create_task(graph.ainvoke({"messages": [asking]}, thread()))
        await asyncio.to_thread(action.started.wait, 30)
        running.cancel()
        await asyncio.wait([running])
        assert not is_free(graph)
        action.let_go.set()
        await asyncio.to_thread(eventually, lambda: is_free(graph))
        return await graph.ainvoke(None, thread())

    assert (asyncio.run(main())["messages"][-1].content, action.runs) == ("paid", 1)


def test_a_cancel_is_stored_off_the_event_loop():
    started, committers = asyncio.Event(), []

    async def hang(state):
        committers.clear()
        started.set()
        await asyncio.Event().wait()

    graph = stored(line(hang=hang))

    def claim(thread_id, claim=graph.checkpointer.claim):
        session = claim(thread_id)
        commit = session.commit
        session.commit = lambda *args: committers.append(threading.get_ident()) or commit(*args)
        return session

    async def main():
        running = asyncio.create_task(invoke(graph))
        await started.wait()
        running.cancel()
        await asyncio.wait([running])

    graph.checkpointer.claim = claim
    asyncio.run(main())
    assert graph.get_thread(thread()).status == "cancelled"
    assert committers and threading.get_ident() not in committers


def test_a_sync_router_that_was_quick_so_far_does_not_block_the_event_loop():
    loop_ran = threading.Event()

    async def step(state):
        if state["count"] == 50:
            asyncio.get_running_loop().call_soon(loop_ran.set)
        return {"count": state["count"] + 1}

    def route(state):
        return "step" if state["count"] <= 50 or not loop_ran.wait(30) else []

    graph = line(step=step).add_conditional_edges("step", route).compile()
    assert asyncio.run(graph.ainvoke({"count": 0}))["count"] == 51


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_only_the_engines_own_routers_run_on_the_event_loop(is_wrapped):
    threads = []

    class Reply:
        @property
        def tool_calls(self):
            threads.append(threading.current_thread())

    async def reply(state):
        return {"value": [Reply()]}

    router = own = functools.partial(tools_condition, messages_key="value")
    if is_wrapped:
        router = functools.wraps(tools_condition)(lambda state: own(state))
    graph = line(reply=reply, tools=reply).add_conditional_edges("reply", router).compile()
    asyncio.run(graph.ainvoke({"count": 0}))
    assert (threads == [threading.main_thread()]) != is_wrapped

import asyncio
import contextvars
import threading
import time

import pytest
from langchain_core.runnables import RunnableLambda
from typing_extensions import TypedDict

from pausepoint import engine
from tests.engine.drivers import is_free
from tests.engine.peers import OURS, THREAD, Log, alike, logs, refused
from tests.storage.savers import eventually


def sends(node, count):
    builder = engine.StateGraph(Log).add_node("work", node)
    builder.set_conditional_entry_point(lambda s: [engine.Send("work", n) for n in range(count)])
    return builder.compile()


@pytest.mark.parametrize(("width", "config"), [(32, {}), (50, {"max_concurrency": 50})])
def test_sync_tasks_of_a_step_run_at_the_same_time(run, width, config):
    everyone = threading.Barrier(width, timeout=60)
    graph = sends(lambda n: {"log": [everyone.wait()]}, width)
    assert sorted(run(graph).invoke({}, config)["log"]) == list(range(width))


def test_async_tasks_of_a_step_all_run_at_the_same_time():
    everyone = asyncio.Barrier(200)

    async def meet(n):
        return {"log": [await asyncio.wait_for(everyone.wait(), 60)]}

    assert len(asyncio.run(sends(meet, 200).ainvoke({}))["log"]) == 200


def test_max_concurrency_bounds_sync_and_async_tasks(run):
    running, widths, pair = set(), [], threading.Barrier(2, timeout=60)

    def work(n):
        running.add(n)
        pair.wait()
        time.sleep(0.002)
        widths.append(len(running))
        running.remove(n)

    async def later(n):
        running.add(n)
        await asyncio.sleep(0.002)
        widths.append(len(running))
        running.remove(n)

    run(sends(RunnableLambda(work, afunc=later), 12)).invoke({}, {"max_concurrency": 2})
    run(sends(work, 12)).invoke({}, {"max_concurrency": 2})
    assert (len(widths), max(widths)) == (24, 2)


def test_a_sync_node_does_not_block_the_event_loop():
    started, go = threading.Event(), threading.Event()
    graph = OURS.chain(Log, ("wait", lambda state: started.set() or {"log": [go.wait(60)]}))

    async def main():
        running = asyncio.create_task(graph.ainvoke({}))
        while not started.is_set():
            await asyncio.sleep(0.001)
        go.set()
        return await running

    assert asyncio.run(main()) == {"log": [True]}


@alike
def test_nodes_see_the_callers_context_variables_and_keep_their_own(lib, run):
    user = contextvars.ContextVar("user", default="unset")

    def swap(state):
        seen = user.get()
        user.set("node")
        return {"log": [seen]}

    async def call(graph):
        user.set("async caller")
        return await graph.ainvoke({}), user.get()

    for build in (lib.chain, lib.fan):
        graph = build(Log, ("a", swap), ("b", swap))
        user.set("caller")
        yield graph.invoke({}), user.get(), asyncio.run(call(graph))


@alike
def test_a_slow_step_times_out_and_can_be_tried_again(lib, run):
    naps = [0, 50]

    def slow(state):
        for _ in range(naps.pop()):  # A machine that stalls loses one nap, and not the whole wait.
            time.sleep(0.01)

    graph = lib.chain(Log, logs("a"), slow, saved=True)
    run(graph).invoke({}, THREAD, interrupt_before=["slow"])
    yield refused(TimeoutError, run(graph.copy({"step_timeout": 0.1})).invoke, None, THREAD)
    yield run(graph).get_state(THREAD).values
    eventually(lambda: lib is not OURS or is_free(graph))
    yield run(graph).invoke(None, THREAD)


@alike
def test_cancelling_a_run_cancels_its_nodes_and_keeps_what_finished(lib, run):
    seen = []

    async def main():
        started = asyncio.Event()

        async def slow(state):
            if not seen:
                started.set()
                try:
                    await asyncio.sleep(60)
                except asyncio.CancelledError:
                    seen.append("cancelled")
                    raise
            return {"log": ["slow"]}

        graph = lib.chain(
            Log, logs("a"), ("inner", lib.chain(TypedDict("Own", {"log": list}), slow)), saved=True
        )
        running = asyncio.create_task(graph.ainvoke({}, THREAD))
        await started.wait()
        running.cancel()
        await asyncio.wait([running])
        state = await graph.aget_state(THREAD)
        return (
            running.cancelled(),
            seen,
            state.values,
            state.next,
            await graph.ainvoke(None, THREAD),
        )

    yield asyncio.run(main())


@alike
def test_a_failure_cancels_async_siblings_and_keeps_finished_ones(lib, run):
    seen = []

    async def quick(state):
        return {"log": ["quick"]}

    async def fail(state):
        for _ in range(20):  # One long sleep could be over by the loop's next turn.
            await asyncio.sleep(0.001)
        raise KeyError

    async def slow(state):
        try:
            await asyncio.sleep(60)
        finally:
            seen.append("stopped")

    graph = lib.fan(Log, ("quick", quick), ("fail", fail), ("slow", slow), saved=True)
    yield refused(KeyError, asyncio.run, graph.ainvoke({}, THREAD)), seen
    yield run(graph).get_state(THREAD).values, run(graph).get_state(THREAD).next


@alike
def test_a_caller_may_leave_a_stream_early_and_go_on_later(lib, run):
    graph = lib.chain(Log, logs("a"), ("ask", lambda s: {"text": lib.interrupt("?")}), saved=True)
    for event in graph.stream({}, THREAD):
        if "__interrupt__" in event:
            break
    yield graph.invoke(lib.Command(resume="y"), THREAD)

    async def stream_is_closed():
        """The event loop closes a generator that was left, in a task of its own."""
        await asyncio.sleep(0)
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    async def main():
        async for event in graph.astream({}, THREAD):
            if "a" in event:
                break
        await stream_is_closed()
        async for event in graph.astream(None, THREAD):
            if "__interrupt__" in event:
                break
        await stream_is_closed()
        return await graph.ainvoke(lib.Command(resume="z"), THREAD)

    yield asyncio.run(main())


def test_one_graph_serves_many_threads_at_once():
    graph = OURS.fan(Log, ("a", lambda s: {"log": [s["text"]]}), logs("b"), saved=True)
    names = [str(n) for n in range(40)]
    calls = [{"text": name} for name in names], [{"thread_id": name} for name in names]
    assert [each["log"] for each in graph.batch(*calls)] == [[name, "b"] for name in names]
    results = asyncio.run(graph.abatch(*calls))
    assert [each["log"] for each in results] == [[name, "b"] * 2 for name in names]


def test_a_stream_holds_its_thread_until_it_is_closed():
    graph = OURS.chain(Log, logs("a"), logs("b"), saved=True)
    events = graph.stream({}, THREAD)
    next(events)
    with pytest.raises(engine.ThreadBusyError):
        graph.invoke(None, THREAD)
    events.close()
    assert graph.invoke(None, THREAD) == {"log": ["a", "b"]}


@pytest.mark.parametrize("subgraphs", [False, True], ids=["own events", "with subgraphs"])
def test_a_streamed_question_is_stored_and_can_be_answered_at_once(subgraphs):
    inner = OURS.chain(Log, ("ask", lambda state: {"text": engine.interrupt("?")}))
    graph = OURS.fan(Log, ("inner", inner), ("slow", lambda state: time.sleep(0.02)), saved=True)
    options = {"stream_mode": ["updates", "messages"], "subgraphs": subgraphs}
    answer = engine.Command(resume="yes")

    async def answer_async():
        async for event in graph.astream({}, THREAD, **options):
            if "__interrupt__" in event[-1]:
                break
        assert (await graph.aget_thread(THREAD)).status == "paused"
        return await graph.ainvoke(answer, THREAD)

    events = graph.stream({}, THREAD, **options)
    next(event for event in events if "__interrupt__" in event[-1])
    assert graph.invoke(answer, THREAD)["text"] == "yes"
    assert asyncio.run(answer_async())["text"] == "yes"


@pytest.mark.parametrize("has_async_node", [False, True])
def test_a_burst_of_async_runs_does_not_take_a_thread_each(has_async_node):
    inside, counts, may_leave = [], [], threading.Event()

    async def first(state):
        return None

    def wait(state):
        inside.append(1)
        counts.append(len(inside))
        may_leave.wait(60)
        inside.pop()

    graph = OURS.chain(Log, *[("first", first)] * has_async_node, ("wait", wait))

    async def burst():
        runs = asyncio.gather(*(graph.ainvoke({}) for _ in range(100)))
        await asyncio.to_thread(eventually, lambda: len(counts) >= 64)
        may_leave.set()
        await runs

    asyncio.run(burst())
    assert (len(counts), max(counts)) == (100, 64)

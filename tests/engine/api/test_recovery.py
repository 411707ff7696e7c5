"""What a node's `error_handler` and `timeout` do."""

import asyncio
import threading
from itertools import count
from typing import Annotated, TypedDict

import pytest
from langchain_core.runnables import RunnableLambda
from pydantic import TypeAdapter

from pausepoint.engine import END, START, RetryPolicy
from tests.engine.peers import OURS, THREAD, Log, alike, logs, refused

AT_ONCE = {"initial_interval": 0, "jitter": False}


def fails(state):
    raise ConnectionError("down")


@alike
def test_a_handler_runs_after_the_retries_and_in_place_of_the_nodes_edges(lib, run):
    tries = []

    def charge(state):
        tries.append(1)
        fails(state)

    def handle(state, error: lib.NodeError):
        note = f"{error.node}: {error.error}"
        return lib.Command(update={"log": [note]}, goto=state["text"] or ())

    builder = lib.StateGraph(Log).add_node(*logs("ship")).add_node(*logs("undo"))
    builder.add_node(charge, retry_policy=lib.RetryPolicy(**AT_ONCE), error_handler=handle)
    graph = run(builder.add_edge(START, "charge").add_edge("charge", "ship").compile())
    yield graph.invoke({"text": ""}), len(tries)
    yield graph.stream({"text": "undo"})


@alike
def test_the_default_handler_covers_nodes_without_their_own(lib, run):
    builder = lib.StateGraph(Log).set_node_defaults(error_handler=logs("default")[1])
    builder.add_node("a", fails).add_node("b", fails, error_handler=logs("own")[1])
    graph = run(builder.add_conditional_edges(START, lambda state: state["text"]).compile())
    yield graph.stream({"text": "a"}), graph.stream({"text": "b"})


@alike
def test_a_handler_that_fails_fails_the_run(lib, run):
    builder = lib.StateGraph(Log).add_node("a", fails, error_handler=lambda state: 1 / 0)
    yield refused(ZeroDivisionError, run(builder.add_edge(START, "a").compile()).invoke, {})


def test_a_handler_may_ask_and_the_failed_node_is_not_run_again(run):
    tries = []

    def handle(state, error):
        return {"log": [OURS.interrupt(str(error.error))]}

    builder = OURS.StateGraph(Log).add_node(*logs("ship")).add_edge(START, "a")
    builder.add_node("a", lambda state: tries.append(1) or fails(state), error_handler=handle)
    builder.add_node("slow", lambda state: {"text": OURS.interrupt("?")}).add_edge(START, "slow")
    graph = run(builder.add_edge("a", "ship").compile(OURS.InMemorySaver()))
    asked = {each.value: each.id for each in graph.invoke({}, THREAD)["__interrupt__"]}
    graph.invoke(OURS.Command(resume={asked["down"]: "noted"}), THREAD)
    assert graph.invoke(OURS.Command(resume="x"), THREAD) == {"text": "x", "log": ["noted"]}
    assert len(tries) == 1


def handled(lib, node, handler, **options):
    builder = lib.StateGraph(Log).add_node("a", node, error_handler=handler, **options)
    return builder.add_edge(START, "a").compile(lib.InMemorySaver())


def test_a_handler_gets_neither_the_answers_nor_the_task_results_of_its_node(run):
    sent = []
    notify = OURS.task(sent.append)

    def charge(state):
        notify("charging").result()
        fails(OURS.interrupt("Sure?"))

    def refund(state):
        notify("refunding").result()
        return {"text": OURS.interrupt("Sure?")}

    graph = run(handled(OURS, charge, refund))
    graph.invoke({}, THREAD)
    assert "__interrupt__" in graph.invoke(OURS.Command(resume="charge it"), THREAD)
    assert graph.invoke(OURS.Command(resume="refund it"), THREAD)["text"] == "refund it"
    assert sent == ["charging", "refunding"]


def test_a_handler_has_its_own_idempotency_key_and_counts_its_own_attempts(run):
    seen = []

    def pay(state, runtime):
        seen.append(runtime.execution_info)
        return None if len(seen) == 3 else fails(state)

    policy = RetryPolicy(max_attempts=2, **AT_ONCE)
    run(handled(OURS, pay, pay, retry_policy=policy)).invoke({}, THREAD)
    assert [each.node_attempt for each in seen] == [1, 2, 1]
    assert seen[0].idempotency_key == seen[1].idempotency_key != seen[2].idempotency_key


@alike
def test_a_handler_may_fall_back_on_another_graph_that_asks(lib, run):
    first = lib.chain(Log, ("broken", fails))
    second = lib.chain(Log, ("ask", lambda state: {"text": lib.interrupt("?")}))
    for handler in (second, lambda state: second.invoke(state)):
        graph = run(handled(lib, first, handler))
        yield graph.invoke({}, THREAD), graph.invoke(lib.Command(resume="yes"), THREAD)


def test_an_edit_keeps_the_question_of_a_failed_subgraphs_handler(run):
    def handle(state):
        return {"log": [OURS.interrupt("?"), state["text"]]}

    graph = run(handled(OURS, OURS.chain(Log, ("broken", fails)), handle))
    graph.invoke({}, THREAD)
    graph.update_state(THREAD, {"text": "edited"})
    assert graph.invoke(OURS.Command(resume="yes"), THREAD)["log"] == ["yes", "edited"]


def test_once_a_handler_has_failed_a_retry_starts_with_the_node(run):
    errors = [ExceptionGroup("several", [KeyError()])]

    def flaky(state):
        if errors:
            raise errors.pop()
        return {"text": "done"}

    graph = run(handled(OURS, flaky, fails))
    refused(ConnectionError, graph.invoke, {}, THREAD)
    assert graph.invoke(None, THREAD)["text"] == "done"


def test_a_handler_may_ask_about_an_error_whose_class_cannot_be_stored(run):
    def handle(state, error):
        return {"log": [OURS.interrupt("What now?"), str(error.error)]}

    builder = OURS.StateGraph(Log).add_edge(START, "a")
    builder.add_node("a", lambda _: TypeAdapter(int).validate_python("x"), error_handler=handle)
    graph = run(builder.compile(OURS.InMemorySaver()))
    graph.invoke({}, THREAD)
    answer, said = graph.invoke(OURS.Command(resume="skip"), THREAD)["log"]
    assert answer == "skip" and "valid integer" in said


@alike
def test_a_node_that_outlasts_its_timeout_is_cancelled_and_retried(lib, _run):
    tries = []

    async def hang(state):
        tries.append(1)
        await asyncio.Event().wait()

    retry = lib.RetryPolicy(max_attempts=2, **AT_ONCE)
    for timeout in (0.01, lib.TimeoutPolicy(run_timeout=60, idle_timeout=0.01)):
        builder = lib.StateGraph(Log).add_node(hang, timeout=timeout, retry_policy=retry)
        with pytest.raises(lib.NodeTimeoutError) as raised:
            asyncio.run(builder.add_edge(START, "hang").compile().ainvoke({}))
        error = raised.value
        yield error.node, error.kind, error.timeout, error.run_timeout, error.idle_timeout
    yield len(tries)


@alike
def test_a_subgraph_is_held_to_its_timeout(lib, _run):
    async def hang(state):
        await asyncio.Event().wait()

    builder = lib.StateGraph(Log).add_node("sub", lib.chain(Log, hang), timeout=0.01)
    graph = builder.add_edge(START, "sub").compile(lib.InMemorySaver())
    yield refused(lib.NodeTimeoutError, asyncio.run, graph.ainvoke({}, THREAD))


def test_invoke_refuses_a_timeout_that_it_could_not_keep():
    builder = OURS.StateGraph(Log).add_node("sub", OURS.chain(Log, logs("a")), timeout=1)
    with pytest.raises(TypeError, match="timeout"):
        builder.add_edge(START, "sub").compile().invoke({})


def test_a_graph_that_a_timeout_left_behind_does_not_undo_its_retry(monkeypatch):
    monkeypatch.setattr("pausepoint.engine.drivers.pool.GRACE_SECONDS", 0)
    started, has_asked, ran = threading.Event(), threading.Event(), []

    def slow(state):
        if not started.is_set():
            started.set()
            has_asked.wait(10)

    def ask(state):
        return {"text": OURS.interrupt("?")}

    inner = OURS.chain(Log, slow, ("mail", lambda state: ran.append("mail")), ask)

    async def call(state, runtime):
        if runtime.execution_info.node_attempt == 1:
            first = asyncio.ensure_future(inner.ainvoke(state))
            await asyncio.to_thread(started.wait, 10)
            first.cancel()  # As a timeout does, but at a known moment.
            await asyncio.wait([first])
            fails(state)
        try:
            return await inner.ainvoke(state)
        finally:
            has_asked.set()
            await asyncio.sleep(0.05)  # The first try comes to the end of its step.

    builder = OURS.StateGraph(Log).add_node(call, retry_policy=RetryPolicy(**AT_ONCE))
    graph = builder.add_edge(START, "call").compile(OURS.InMemorySaver())
    asyncio.run(graph.ainvoke({}, THREAD))
    assert asyncio.run(graph.ainvoke(OURS.Command(resume="yes"), THREAD))["text"] == "yes"
    assert ran == ["mail"]


async def beats(state, runtime):
    while True:
        runtime.heartbeat()
        await asyncio.sleep(0)


async def writes(state, runtime):
    while True:
        runtime.stream_writer(".")
        await asyncio.sleep(0)


async def calls_runnables(state):
    while True:
        RunnableLambda(str).invoke(1)
        await asyncio.sleep(0)


async def rests(state):
    await asyncio.sleep(0)


LOOP = OURS.StateGraph(Log).add_node(rests).add_edge(START, "rests").add_edge("rests", "rests")


@pytest.mark.parametrize(
    ("busy", "refresh_on", "kind"),
    [
        (beats, "heartbeat", "run"),
        (writes, "auto", "run"),
        (writes, "heartbeat", "idle"),
        (calls_runnables, "auto", "run"),
        (OURS.chain(Log, beats), "heartbeat", "run"),
        (OURS.chain(Log, ("inner", LOOP.compile())), "auto", "run"),
    ],
)
def test_progress_puts_off_the_idle_timeout(busy, refresh_on, kind, monkeypatch):
    # This clock moves only when it is read, so a machine that stalls does not look idle.
    clock = count(step=0.001).__next__
    for module in ("run", "timeouts"):
        monkeypatch.setattr(f"pausepoint.engine.execution.{module}.monotonic", clock)

    timeout = OURS.TimeoutPolicy(run_timeout=0.06, idle_timeout=0.04, refresh_on=refresh_on)
    graph = OURS.StateGraph(Log).add_node("a", busy, timeout=timeout).add_edge(START, "a").compile()
    with pytest.raises(OURS.NodeTimeoutError) as raised:
        asyncio.run(graph.ainvoke({}))
    assert raised.value.kind == kind


@alike
def test_a_timeout_needs_an_async_node_and_a_positive_time(lib, _run):
    builder = lib.StateGraph(Log).add_node(*logs("a"), timeout=1).add_edge(START, "a")
    yield refused(ValueError, builder.compile)
    yield refused(ValueError, builder.add_node, *logs("b"), timeout=0)


def test_the_wait_between_retries_does_not_overflow(run):
    failures = [ConnectionError()] * 1100

    def flaky(state):
        if failures:
            raise failures.pop()

    policy = RetryPolicy(max_interval=0, max_attempts=2000, jitter=False)
    builder = OURS.StateGraph(Log).add_node(flaky, retry_policy=policy).add_edge(START, "flaky")
    assert run(builder.compile()).invoke({"text": "x"})["text"] == "x"


def test_the_error_that_a_waiting_handler_holds_is_stored_without_secrets(run):
    def connect(state, runtime):
        raise ConnectionError(111, f"refused {runtime.context['key']}", object())

    def handle(state, error):
        return {"log": [OURS.interrupt("Go on?"), error.error.args[:2]]}

    builder = OURS.StateGraph(Log).add_node(connect, error_handler=handle)
    graph = run(builder.add_edge(START, "connect").compile(OURS.InMemorySaver()))
    graph.invoke({}, THREAD, context={"key": "hunter-two"})
    _, (code, text) = graph.invoke(OURS.Command(resume="yes"), THREAD)["log"]
    assert code == 111 and text.startswith("refused") and "hunter" not in text


def test_a_retry_policy_costs_no_second_run_of_a_reducer_and_undoes_a_failed_one(run):
    calls = []

    def extend(value, write):
        calls.append(write)
        value += write
        return value

    class State(TypedDict):
        log: Annotated[list, extend]

    builder = OURS.StateGraph(State).add_node(*logs("a"), retry_policy=RetryPolicy(**AT_ONCE))
    builder.add_conditional_edges("a", lambda state: END if calls[1:] else fails(state))
    graph = run(builder.add_edge(START, "a").compile(OURS.InMemorySaver()))
    assert graph.invoke({}, THREAD) == graph.get_state(THREAD).values == {"log": ["a"]}
    assert len(calls) == 2

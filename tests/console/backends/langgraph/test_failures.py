"""Runs that fail or are cancelled, and their retries."""

import asyncio
import threading

import pytest
from langgraph.types import interrupt

from pausepoint.console.review.requests import (
    Resume,
)
from pausepoint.engine.errors import (
    ThreadBusyError,
)
from tests.console.backends.langgraph.apps import (
    answer,
    approve,
    ask,
    build,
    log,
    ran,
    start,
    status,
    step,
    submit,
)


def test_a_failed_run_keeps_its_traceback_and_is_retried(app):
    def flaky(state):
        ran.append("flaky")
        return {"text": str(1 / (len(ran) - 1))}

    app.start(build("flaky", flaky=flaky).compile(interrupt_before=["flaky"]))
    backend = app.backend()
    with pytest.raises(ZeroDivisionError):
        approve(backend)
    failure = backend.get_thread("t").thread.failure
    assert (failure.node, failure.type) == ("flaky", "ZeroDivisionError")
    assert "in flaky" in failure.traceback
    approve(backend)
    assert [each.action for each in log(backend)] == ["retry", "approve"]
    assert app.state().values["text"] == "1.0"


@pytest.mark.parametrize("sibling", [False, True])
def test_after_a_router_raised_a_retry_does_not_skip_the_rest_of_the_graph(app, sibling):
    asked = threading.Event()

    def route(state):
        if ran.count("a") == 1:
            asked.wait(30 if sibling else 0)
            raise ConnectionError("down")
        return "b"

    def question(state):
        asked.set()
        interrupt("q?")

    builder = build("a", "q" if sibling else "", q=question).add_node("b", step("b"))
    with pytest.raises(ConnectionError):
        app.start(builder.add_conditional_edges("a", route).compile())
    backend = app.backend()
    assert backend.get_thread("t").thread.failure[:2] == ("a", "ConnectionError")
    approve(backend)
    if sibling:
        answer(backend, "q?", 1)
    assert (ran, app.state().values["log"]) == (["a", "a", "b"], ["a:v1", "b:v1"])


def test_a_node_that_failed_once_and_has_since_finished_is_not_run_again(app):
    def flaky(state):
        ran.append("flaky")
        return {"text": str(1 / (ran.count("flaky") - 1))}

    with pytest.raises(ZeroDivisionError):
        app.start(build("flaky", "q", flaky=flaky, q=ask("q")).compile())
    app.invoke(None)
    answer(app.backend(), "q 0?", 1)
    assert ran.count("flaky") == 2


@pytest.mark.parametrize("is_async", [False, True])
def test_a_cancelled_run_holds_its_thread_for_its_sync_node_and_keeps_the_result(app, is_async):
    started, release = threading.Event(), threading.Event()

    def slow(state):
        started.set()
        release.wait(30)

    async def later(state):
        ran.append("later")

    graph = build("slow later", slow=slow, later=later if is_async else None)
    app.start(graph.compile(interrupt_before=["slow"]))
    backend = app.backend()
    run = submit(backend, Resume()).run
    assert started.wait(30)
    run.cancel()
    assert not run.wait(0.2)
    with pytest.raises(ThreadBusyError):
        approve(app.backend())
    release.set()
    assert run.wait(30) and not run.error
    assert (ran, status(backend), app.state().next) == ([], "cancelled", ("later",))


def test_a_hanging_async_node_is_cancelled(app):
    started = threading.Event()

    async def hang(state):
        started.set()
        await asyncio.sleep(600)

    app.start(build("hang", hang=hang).compile(interrupt_before=["hang"]))
    backend = app.backend()
    run = submit(backend, Resume()).run
    assert started.wait(30)
    run.cancel()
    assert run.wait(30) and not run.error
    assert status(backend) == "cancelled"


def test_waiting_sync_nodes_of_an_async_graph_do_not_use_up_the_threads(app):
    names = [f"wait{number}" for number in range(40)]
    together = threading.Barrier(len(names), timeout=60)

    async def last(state):
        return {"text": "done"}

    def wait(state):
        together.wait()

    graph = build(*(f"{name} last" for name in names), last=last, **dict.fromkeys(names, wait))
    backend = app.backend(graph.compile())
    start(backend, {"text": "v1"}, "t")
    assert backend.get_thread("t").head.values["text"] == "done"

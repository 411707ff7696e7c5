"""A decision counts once, or is refused with nothing changed."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.graph import START
from langgraph.types import Command

from pausepoint.console.backends.engines import Call, Launch
from pausepoint.console.backends.langgraph import LangGraphEngine, checkpointers, require_langgraph
from pausepoint.console.backends.local import LocalBackend
from pausepoint.console.review.errors import NoGraphError, RequestError
from pausepoint.console.review.requests import (
    Edit,
    Resume,
    Start,
)
from pausepoint.engine.errors import (
    ConflictError,
    GraphMismatchError,
    StaleRevisionError,
    StorageError,
)
from tests.console.backends.langgraph.apps import (
    answer,
    approve,
    ask,
    build,
    decide,
    editorial,
    finish,
    log,
    on_both_databases,
    ran,
    reject,
    start,
    status,
    step,
)
from tests.console.office import Graphs
from tests.scale import scale


def test_the_side_store_appears_on_the_first_action_and_outside_the_database(app):
    app.start(editorial())
    backend = app.backend()
    backend.list_threads()
    backend.preview(backend.get_thread("t").request(Edit(((("text",), "v2"),))))
    assert not list(app.path.parent.glob("*.pausepoint*"))
    approve(backend)
    assert app.path.with_name("checkpoints.sqlite.pausepoint").exists()
    tables = app.saver.conn.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    assert {name for (name,) in tables} == {"checkpoints", "writes"}


@pytest.mark.soak
@on_both_databases
def test_of_reviewers_who_approve_at_once_only_one_runs_the_action(app):
    app.graph = editorial()
    backends = [app.backend() for _ in range(4)]
    for trial in map(str, range(scale(4, 100))):
        app.invoke({"text": "v1"}, trial)
        ran.clear()
        request = backends[0].get_thread(trial).request(Resume())
        with ThreadPoolExecutor(len(backends)) as pool:
            tries = [pool.submit(lambda each: finish(each.submit(request)), b) for b in backends]  # noqa: B023
        refused = sum(isinstance(each.exception(), ConflictError) for each in tries)
        assert (ran, refused) == (["review"], 3)


def test_a_decision_on_what_the_app_has_since_changed_is_refused_under_the_claim(app):
    app.start(build("a", a=ask("a", 2)).compile())
    backend = app.backend()
    seen = backend.get_thread("t")
    app.invoke(Command(resume="first"))
    runner = backend.catalog.named(None).runner
    with pytest.raises(StaleRevisionError):
        runner.run_to_end(Call("t", seen.thread, "sam"), Launch(answers={seen.open[0].id: "late"}))
    assert [each.value for each in app.state().interrupts] == ["a 1?"]


def test_a_graph_without_the_threads_nodes_is_refused(app):
    app.start(editorial())
    before = app.rows()
    with pytest.raises(NoGraphError, match="review"):
        approve(app.backend(build("draft check publish").compile()), confirmed=True)
    assert app.rows() == before


def test_a_graph_with_another_subgraph_is_refused(app):
    app.start(build("outer", outer=build("q", q=ask("q")).compile()).compile())
    backend = app.backend(build("outer", outer=build("other").compile()).compile())
    with pytest.raises(GraphMismatchError, match="waits on 'q'"):
        answer(backend, "q 0?", "yes")


def test_rejecting_also_ends_what_follows_a_finished_sibling_and_deferred_nodes(app):
    builder = build("x after_x", "q", q=ask("q"))
    builder.add_node("last", step("last"), defer=True).add_edge(START, "last")
    app.start(builder.compile())
    backend = app.backend()
    reject(backend, "no", "t")
    assert (app.state().next, status(backend)) == ((), "rejected")
    app.invoke(None)
    assert sorted(ran) == ["q", "x"]
    app.invoke({"text": "again"})
    assert status(backend) == "paused"


def test_a_new_run_is_one_that_the_app_can_carry_on(app):
    app.graph = editorial()
    backend = app.backend()
    assert "text" in backend.input_schema("app")["properties"]
    start(backend, {"text": "new"}, "n")
    assert [(row.thread_id, row.status) for row in backend.list_threads()] == [("n", "paused")]
    assert app.invoke(None, "n")["log"] == ["draft:new", "review:new"]


def test_nothing_runs_while_the_database_is_locked(app, monkeypatch):
    monkeypatch.setattr(checkpointers, "LOCK_WAIT", 0.05)
    app.start(editorial())
    backend = app.backend()
    app.saver.conn.execute("BEGIN IMMEDIATE")
    with pytest.raises(StorageError, match="locked"):
        approve(backend)
    assert (ran, log(backend), status(backend)) == (["draft"], [], "paused")


def test_nothing_is_stored_while_the_clock_is_behind_the_thread(app, monkeypatch):
    app.start(editorial())
    backend, earlier = app.backend(), time.time() - 3600
    monkeypatch.setattr(time, "time", lambda: earlier)
    for action in (Resume(), Start({"text": "v2"})):
        with pytest.raises(RequestError, match="clock"):
            decide(backend, action)
    assert ran == ["draft"]


def test_a_langgraph_before_release_one_is_named_and_its_threads_are_still_browsed(
    app, monkeypatch
):
    app.start(editorial())
    monkeypatch.setattr("importlib.metadata.version", lambda name: "0.6.11")
    require_langgraph.cache_clear()
    backend = LocalBackend(LangGraphEngine(app.reader()), Graphs({"app": app.graph}))
    with pytest.raises(NoGraphError, match=r"1\.0 or newer, and 0\.6\.11"):
        backend.graphs()
    with pytest.raises(NoGraphError, match="upgrade"):
        approve(backend)
    assert (status(backend), backend.get_thread("t").head.values["text"]) == ("paused", "v1")

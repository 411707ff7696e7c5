import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from langgraph.errors import NodeInterrupt
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel, ValidationError, field_validator

from pausepoint.console.backends.engines import Call, Launch
from pausepoint.console.backends.langgraph import LangGraphEngine, checkpointers, require_langgraph
from pausepoint.console.backends.local import LocalBackend
from pausepoint.console.review.errors import ConfirmationNeededError, NoGraphError, RequestError
from pausepoint.console.review.requests import (
    Edit,
    Resume,
    SetBreakpoints,
    Start,
)
from pausepoint.engine.errors import (
    ConflictError,
    GraphMismatchError,
    StaleRevisionError,
    StorageError,
    ThreadBusyError,
)
from tests.console.backends.langgraph.apps import (
    State,
    answer,
    approve,
    ask,
    build,
    decide,
    edit,
    editorial,
    finish,
    log,
    on_both_databases,
    ran,
    reject,
    start,
    status,
    step,
    submit,
)
from tests.console.office import Graphs
from tests.scale import scale


def test_approving_one_gate_stops_at_the_next_and_the_app_carries_on(app):
    app.start(editorial())
    backend = app.backend()
    assert backend.get_thread("t").thread.gate[:2] == ("before", ("review",))
    approve(backend, note="fine")
    assert (ran, app.state().next, status(backend)) == (["draft", "review"], ("publish",), "paused")
    app.invoke(None)
    assert status(backend) == "done"
    (logged,) = log(backend, "t")
    assert (logged.action, logged.reviewer, logged.note) == ("approve", "sam", "fine")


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


def test_a_breakpoint_after_a_node_shows_what_it_wrote(app):
    app.start(build("a b").compile(interrupt_after=["a"]))
    pause = app.backend().engine.reader.get_pause("t")
    assert (pause.reason, pause.nodes, pause.output) == ("after", ("a",), {"log": ["a:v1"]})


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


def test_an_unfinished_thread_is_resumed_only_after_a_yes(app):
    app.start(build("a b").compile(), interrupt_before=["b"])
    backend = app.backend()
    with pytest.raises(ConfirmationNeededError, match="may be running"):
        approve(backend)
    assert ran == ["a"]
    approve(backend, confirmed=True)
    assert (ran, status(backend)) == (["a", "b"], "done")


def test_a_breakpoint_that_the_app_passes_to_invoke_holds_in_each_round_of_a_loop(app):
    builder = build("plan pay").add_conditional_edges("pay", lambda state: "plan")
    app.start(builder.compile(), interrupt_before=["pay"])
    backend = app.backend()
    approve(backend, confirmed=True)
    assert (ran, status(backend)) == (["plan", "pay", "plan"], "paused")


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


def test_a_bare_builder_is_refused_since_it_has_no_breakpoints(app):
    app.start(editorial())
    with pytest.raises(NoGraphError, match="compiled graph"):
        app.backend(build("draft review publish"))


@pytest.mark.parametrize("value", [None, {}, False, "", {"a": 1}])
def test_every_value_is_delivered_as_an_answer(app, value):
    app.start(build("a", a=ask("a")).compile())
    answer(app.backend(), "a 0?", value)
    assert app.state().values["log"] == [f"a:v1={value}"]


def test_an_answer_that_the_app_gave_does_not_also_answer_a_later_question(app):
    app.start(build("a", a=ask("a", 3)).compile())
    app.invoke(Command(resume="one"))
    backend = app.backend()
    answer(backend, "a 1?", "two")
    assert [each.value for each in app.state().interrupts] == ["a 2?"]
    answer(backend, "a 2?", "three")
    assert app.state().values["log"] == ["a:v1=one,two,three"]


@pytest.mark.parametrize("nested", [False, True])
def test_answering_one_branch_does_not_run_the_other_again(app, nested, caplog):
    graph = build("x", "y", x=ask("x"), y=ask("y")).compile()
    app.start(build("outer", outer=graph).compile() if nested else graph)
    backend = app.backend()
    ran.clear()
    answer(backend, "x 0?", 1)
    assert (ran, caplog.text) == (["x"], "")
    assert [each.value for each in app.state().interrupts] == ["y 0?"]
    assert backend.get_thread("t").thread.summary.startswith("1 of 2 answered")
    app.invoke(Command(resume=2))
    assert app.state().values["log"] == ["x:v1=1", "y:v1=2"]


def test_answering_a_question_does_not_pass_a_parallel_subgraphs_breakpoint(app):
    inner = build("pay").compile(interrupt_before=["pay"])
    app.start(build("q", "sub", q=ask("q"), sub=lambda state: inner.invoke({})).compile())
    backend = app.backend()
    answer(backend, "q 0?", "yes")
    assert "pay" not in ran
    assert backend.get_thread("t").thread.gate[:2] == ("before", ("pay",))
    approve(backend)
    assert (ran[-1], status(backend)) == ("pay", "done")


def test_an_answered_question_is_not_shown_again_at_the_subgraphs_next_breakpoint(app):
    inner = build("q pay", q=ask("q")).compile(interrupt_before=["pay"])
    app.start(build("sub", sub=inner).compile())
    app.invoke(Command(resume="yes"))
    view = app.backend().get_thread("t")
    assert (view.open, view.thread.gate[:2]) == ([], ("before", ("pay",)))


@pytest.mark.parametrize("checkpointer", [None, True])
def test_a_breakpoint_after_a_subgraphs_last_node_is_a_pause(app, checkpointer):
    inner = build("q", q=ask("q")).compile(checkpointer, interrupt_after=["q"])
    app.start(build("sub", sub=inner).compile())
    app.invoke(Command(resume="yes"))
    backend = app.backend()
    assert (backend.get_thread("t").open, backend.get_thread("t").thread.gate[:2]) == (
        [],
        ("after", ("q",)),
    )
    approve(backend)
    assert app.state().values["log"] == ["q:v1=yes"]


class Verdict(BaseModel):
    risk: int

    @field_validator("risk")
    @classmethod
    def not_unlucky(cls, risk):
        if risk == 13:
            raise ValueError("unlucky")
        return risk


def test_an_answer_that_does_not_fit_leaves_the_question_open(app):
    def judge(state):
        return {"text": str(interrupt("risk?", response_schema=Verdict).risk)}

    app.start(build("judge", judge=judge).compile())
    backend, before = app.backend(), app.rows()
    with pytest.raises(RequestError, match="risk"):
        answer(backend, "risk?", {"risk": "high"})
    assert app.rows() == before
    with pytest.raises(ValidationError, match="unlucky"):
        answer(backend, "risk?", {"risk": 13})
    answer(backend, "risk?", {"risk": 2})
    assert app.state().values["text"] == "2"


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


def test_a_step_runs_one_superstep(app):
    app.start(build("a b c d").compile(interrupt_before=["b"]))
    backend = app.backend()
    decide(backend, Resume(single_step=True))
    assert (app.state().next, status(backend)) == (("c",), "paused")
    approve(backend)
    assert ran == ["a", "b", "c", "d"]


def test_a_reviewer_adds_and_clears_breakpoints_and_a_deploy_adds_its_own(app):
    app.start(build("a b c d e").compile(interrupt_before=["b", "c"]))
    decide(app.backend(), SetBreakpoints(("b", "d"), ()))
    deployed = app.backend(build("a b c d e").compile(interrupt_before=["b", "c", "e"]))
    for stop in "de":
        approve(deployed)
        assert (app.state().next, status(deployed)) == ((stop,), "paused")


def test_a_breakpoint_is_set_inside_a_subgraph(app):
    inner = build("x y z").compile()
    app.start(build("a sub", sub=inner).compile(interrupt_before=["sub"]))
    backend = app.backend()
    decide(backend, SetBreakpoints(("sub", "sub/y"), ("sub/y",)))
    for gate, done in ((("before", ("y",)), "ax"), (("after", ("y",)), "axy")):
        approve(backend)
        assert (backend.get_thread("t").thread.gate[:2], ran) == (gate, [*done])
    approve(backend)
    assert status(backend) == "done"


def test_a_breakpoint_that_cannot_reach_a_called_graph_is_refused(app):
    inner = build("x").compile()
    app.start(build("sub", sub=lambda state: inner.invoke({})).compile(interrupt_before=["sub"]))
    with pytest.raises(RequestError, match="Compile it"):
        decide(app.backend(), SetBreakpoints(("sub/x",), ()))


def test_a_new_run_is_one_that_the_app_can_carry_on(app):
    app.graph = editorial()
    backend = app.backend()
    assert "text" in backend.input_schema("app")["properties"]
    start(backend, {"text": "new"}, "n")
    assert [(row.thread_id, row.status) for row in backend.list_threads()] == [("n", "paused")]
    assert app.invoke(None, "n")["log"] == ["draft:new", "review:new"]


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


def test_a_resume_has_the_apps_config_and_stores_none_of_the_reviewers_secrets(app):
    def use(state, config):
        ran.append((config["configurable"]["user"], config["configurable"]["api_key"][:2]))

    graph = build("use again", use=use).compile(interrupt_before=["use", "again"])
    app.start(graph, configurable={"user": "jo"})
    approve(app.backend(config={"api_key": "sk-hunter2"}))
    assert ran == [("jo", "sk")]
    assert not any(b"hunter2" in file.read_bytes() for file in app.path.parent.glob("*-wal"))
    with pytest.raises(RequestError, match="api_key"):
        approve(app.backend())


def test_a_graph_that_takes_a_context_is_not_resumed_without_one(app):
    @dataclass
    class Context:
        tenant: str

    builder = StateGraph(State, Context).set_entry_point("use")
    builder.add_node("use", lambda state, runtime: {"text": runtime.context.tenant})
    app.start(builder.compile(interrupt_before=["use"]))
    with pytest.raises(RequestError, match="--context"):
        approve(app.backend())
    approve(app.backend(context={"tenant": "acme"}))
    assert app.state().values["text"] == "acme"


def test_nothing_runs_while_the_database_is_locked(app, monkeypatch):
    monkeypatch.setattr(checkpointers, "LOCK_WAIT", 0.05)
    app.start(editorial())
    backend = app.backend()
    app.saver.conn.execute("BEGIN IMMEDIATE")
    with pytest.raises(StorageError, match="locked"):
        approve(backend)
    assert (ran, log(backend), status(backend)) == (["draft"], [], "paused")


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


_DIE_IN_THE_NODE = """
import os, signal, sys
from langgraph.graph import StateGraph
from langgraph.types import interrupt
from typing import TypedDict
from pausepoint.storage.langgraph import open_file
from tests.console.backends.langgraph.apps import answer, backend_of

def pay(state):
    interrupt("pay 0?")
    os.kill(os.getpid(), signal.SIGKILL)

builder = StateGraph(TypedDict("State", {"text": str})).add_node(pay).set_entry_point("pay")
answer(backend_of(open_file(sys.argv[1]), builder.compile()), "pay 0?", 120)
"""


def test_an_answer_survives_a_kill_inside_its_node_and_the_retry_uses_it(app):
    app.start(build("pay", pay=ask("pay")).compile())
    killed = subprocess.run([sys.executable, "-c", _DIE_IN_THE_NODE, app.path], env=os.environ)
    assert killed.returncode == -signal.SIGKILL
    backend = app.backend()
    assert [row.status for row in backend.list_threads()] == ["crashed"]
    approve(backend)
    assert app.state().values["log"] == ["pay:v1=120"]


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


@pytest.mark.filterwarnings("ignore:NodeInterrupt")
def test_a_thread_that_a_node_interrupt_stopped_is_edited_and_goes_on(app):
    def check(state):
        if state["text"] == "v1":
            raise NodeInterrupt("Too short")

    app.start(build("check b", check=check).compile())
    backend = app.backend()
    approve(backend)
    assert (backend.get_thread("t").proposal.headline.fields["stopped"], ran) == ("Too short", [])
    edit(backend, text="longer")
    approve(backend)
    assert (ran, status(backend)) == (["b"], "done")


def test_a_context_whose_fields_all_have_defaults_is_made_of_them(app):
    @dataclass
    class Context:
        results: int = 10

    builder = StateGraph(State, Context).set_entry_point("use")
    builder.add_node("use", lambda state, runtime: ran.append(runtime.context.results))
    app.start(builder.compile(interrupt_before=["use"]))
    with pytest.raises(RequestError, match=r"--context does not fit.*reslts"):
        approve(app.backend(context={"reslts": 3}))
    approve(app.backend())
    assert ran == [10]


def test_a_secret_in_an_error_is_stored_nowhere(app):
    def use(state, config):
        raise PermissionError(f"{config['configurable']['api_key']} was refused")

    app.start(build("use", use=use).compile(interrupt_before=["use"]))
    backend = app.backend(config={"api_key": "hunter2-hunter2", "metadata": {"token": "hunter3"}})
    with pytest.raises(PermissionError):
        approve(backend)
    assert "was refused" in backend.get_thread("t").thread.failure.message
    assert "68756E746572" not in "".join(app.rows())
    assert "hunter" not in str(backend.engine.records.get_thread("t"))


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

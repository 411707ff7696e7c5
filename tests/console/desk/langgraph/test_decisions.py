import asyncio
import os
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass

import pytest
from langgraph.graph import START
from langgraph.types import Command, interrupt
from pydantic import BaseModel, ValidationError, field_validator

from pausepoint.console.desk.desk import Desk
from pausepoint.console.desk.engines import Act, Launch
from pausepoint.console.desk.errors import ConfirmationNeededError, DeskError, NoGraphError
from pausepoint.console.desk.langgraph import savers
from pausepoint.console.desk.runs import Run
from pausepoint.engine.errors import (
    ConflictError,
    GraphMismatchError,
    StaleRevisionError,
    StorageError,
    ThreadBusyError,
)
from tests.console.desk.langgraph.apps import (
    State,
    answer,
    approve,
    ask,
    build,
    editorial,
    finish,
    ran,
    status,
    step,
)
from tests.scale import scale


def test_approving_one_gate_stops_at_the_next_and_the_app_carries_on(app):
    app.start(editorial())
    desk = app.desk()
    assert desk.review("t").thread.gate[:2] == ("before", ("review",))
    approve(desk, note="fine")
    assert (ran, app.state().next, status(desk)) == (["draft", "review"], ("publish",), "paused")
    app.invoke(None)
    assert status(desk) == "done"
    (logged,) = desk.reader.list_decisions("t")
    assert (logged.action, logged.reviewer, logged.note) == ("approve", "sam", "fine")


def test_the_ledger_appears_on_the_first_action_and_outside_the_database(app):
    app.start(editorial())
    desk = app.desk()
    desk.reader.list_threads()
    desk.plan_edit(desk.review("t"), {("text",): "v2"})
    assert not desk.reader.source.ledger_path.exists()
    approve(desk)
    assert desk.reader.source.ledger_path.exists()
    tables = app.saver.conn.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    assert {name for (name,) in tables} == {"checkpoints", "writes"}


def test_a_breakpoint_after_a_node_shows_what_it_wrote(app):
    app.start(build("a b").compile(interrupt_after=["a"]))
    pause = app.desk().reader.get_pause("t")
    assert (pause.reason, pause.nodes, pause.output) == ("after", ("a",), {"log": ["a:v1"]})


@pytest.mark.soak
def test_of_reviewers_who_approve_at_once_only_one_runs_the_action(app):
    app.graph = editorial()
    desks = [app.desk() for _ in range(4)]
    for trial in map(str, range(scale(4, 100))):
        app.invoke({"text": "v1"}, trial)
        ran.clear()
        acts = [Act(trial, desk.review(trial).thread, "sam") for desk in desks]
        runs = [
            Run(trial, desk.graphs.load()[0].run(act, Launch()))
            for desk, act in zip(desks, acts, strict=True)
        ]
        refused = 0
        for run in runs:
            try:
                finish(run)
            except ConflictError:
                refused += 1
        assert (ran, refused) == (["review"], 3)


def test_a_decision_on_what_the_app_has_since_changed_is_refused_under_the_claim(app):
    app.start(build("a", a=ask("a", 2)).compile())
    desk = app.desk()
    seen = desk.review("t")
    app.invoke(Command(resume="first"))
    launch = Launch(answers={seen.open[0].id: "late"})
    with pytest.raises(StaleRevisionError):
        finish(Run("t", desk.engine(seen).run(Act("t", seen.thread, "sam"), launch)))
    assert [each.value for each in app.state().interrupts] == ["a 1?"]


def test_an_unfinished_thread_is_resumed_only_after_a_yes(app):
    app.start(build("a b").compile(), interrupt_before=["b"])
    desk = app.desk()
    with pytest.raises(ConfirmationNeededError, match="may be running"):
        approve(desk)
    assert ran == ["a"]
    approve(desk, confirmed=True)
    assert (ran, status(desk)) == (["a", "b"], "done")


def test_a_graph_without_the_threads_nodes_is_refused(app):
    app.start(editorial())
    before = app.rows()
    with pytest.raises(NoGraphError, match="review"):
        approve(app.desk(build("draft check publish").compile()), confirmed=True)
    assert app.rows() == before


def test_a_graph_with_another_subgraph_is_refused(app):
    app.start(build("outer", outer=build("q", q=ask("q")).compile()).compile())
    desk = app.desk(build("outer", outer=build("other").compile()).compile())
    with pytest.raises(GraphMismatchError, match="waits on 'q'"):
        answer(desk, "q 0?", "yes")


def test_a_bare_builder_is_refused_since_it_has_no_breakpoints(app):
    app.start(editorial())
    with pytest.raises(NoGraphError, match="compiled graph"):
        app.desk(build("draft review publish"))


@pytest.mark.parametrize("value", [None, {}, False, "", {"a": 1}])
def test_every_value_is_delivered_as_an_answer(app, value):
    app.start(build("a", a=ask("a")).compile())
    answer(app.desk(), "a 0?", value)
    assert app.state().values["log"] == [f"a:v1={value}"]


def test_an_answer_that_the_app_gave_does_not_also_answer_a_later_question(app):
    app.start(build("a", a=ask("a", 3)).compile())
    app.invoke(Command(resume="one"))
    desk = app.desk()
    answer(desk, "a 1?", "two")
    assert [each.value for each in app.state().interrupts] == ["a 2?"]
    answer(desk, "a 2?", "three")
    assert app.state().values["log"] == ["a:v1=one,two,three"]


@pytest.mark.parametrize("nested", [False, True])
def test_answering_one_branch_does_not_run_the_other_again(app, nested, caplog):
    graph = build("x", "y", x=ask("x"), y=ask("y")).compile()
    app.start(build("outer", outer=graph).compile() if nested else graph)
    desk = app.desk()
    ran.clear()
    answer(desk, "x 0?", 1)
    assert (ran, caplog.text) == (["x"], "")
    assert [each.value for each in app.state().interrupts] == ["y 0?"]
    assert desk.review("t").thread.summary.startswith("1 of 2 answered")
    app.invoke(Command(resume=2))
    assert app.state().values["log"] == ["x:v1=1", "y:v1=2"]


def test_answering_a_question_does_not_pass_a_parallel_subgraphs_breakpoint(app):
    inner = build("pay").compile(interrupt_before=["pay"])
    app.start(build("q", "sub", q=ask("q"), sub=lambda state: inner.invoke({})).compile())
    desk = app.desk()
    answer(desk, "q 0?", "yes")
    assert "pay" not in ran
    assert desk.review("t").thread.gate[:2] == ("before", ("pay",))
    approve(desk)
    assert (ran[-1], status(desk)) == ("pay", "done")


def test_an_answered_question_is_not_shown_again_at_the_subgraphs_next_breakpoint(app):
    inner = build("q pay", q=ask("q")).compile(interrupt_before=["pay"])
    app.start(build("sub", sub=inner).compile())
    app.invoke(Command(resume="yes"))
    review = app.desk().review("t")
    assert (review.open, review.thread.gate[:2]) == ([], ("before", ("pay",)))


@pytest.mark.parametrize("checkpointer", [None, True])
def test_a_breakpoint_after_a_subgraphs_last_node_is_a_pause(app, checkpointer):
    inner = build("q", q=ask("q")).compile(checkpointer, interrupt_after=["q"])
    app.start(build("sub", sub=inner).compile())
    app.invoke(Command(resume="yes"))
    desk = app.desk()
    assert (desk.review("t").open, desk.review("t").thread.gate[:2]) == ([], ("after", ("q",)))
    approve(desk)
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
    desk, before = app.desk(), app.rows()
    with pytest.raises(DeskError, match="risk"):
        answer(desk, "risk?", {"risk": "high"})
    assert app.rows() == before
    with pytest.raises(ValidationError, match="unlucky"):
        answer(desk, "risk?", {"risk": 13})
    answer(desk, "risk?", {"risk": 2})
    assert app.state().values["text"] == "2"


def test_rejecting_also_ends_what_follows_a_finished_sibling_and_deferred_nodes(app):
    builder = build("x after_x", "q", q=ask("q"))
    builder.add_node("last", step("last"), defer=True).add_edge(START, "last")
    app.start(builder.compile())
    desk = app.desk()
    desk.reject(desk.review("t"), "no")
    assert (app.state().next, status(desk)) == ((), "rejected")
    app.invoke(None)
    assert sorted(ran) == ["q", "x"]
    app.invoke({"text": "again"})
    assert status(desk) == "paused"


def test_a_step_runs_one_superstep(app):
    app.start(build("a b c d").compile(interrupt_before=["b"]))
    desk = app.desk()
    finish(desk.step(desk.review("t")))
    assert (app.state().next, status(desk)) == (("c",), "paused")
    approve(desk)
    assert ran == ["a", "b", "c", "d"]


def test_a_reviewer_adds_breakpoints_but_cannot_remove_compiled_ones(app):
    app.start(build("a b c").compile(interrupt_before=["b"]))
    desk = app.desk()
    with pytest.raises(DeskError, match="compiled"):
        desk.set_breakpoints(desk.review("t"), [], [])
    desk.set_breakpoints(desk.review("t"), ["b", "c"], [])
    approve(app.desk())
    assert (app.state().next, status(desk)) == (("c",), "paused")


def test_a_new_run_is_one_that_the_app_can_carry_on(app):
    app.graph = editorial()
    desk = app.desk()
    assert "text" in desk.graphs.named(None).input_schema()["properties"]
    finish(desk.start({"text": "new"}, thread_id="n"))
    assert [(row.thread_id, row.status) for row in desk.reader.list_threads()] == [("n", "paused")]
    assert app.invoke(None, "n")["log"] == ["draft:new", "review:new"]


def test_a_failed_run_keeps_its_traceback_and_is_retried(app):
    def flaky(state):
        ran.append("flaky")
        return {"text": str(1 / (len(ran) - 1))}

    app.start(build("flaky", flaky=flaky).compile(interrupt_before=["flaky"]))
    desk = app.desk()
    with pytest.raises(ZeroDivisionError):
        approve(desk)
    failure = desk.review("t").thread.failure
    assert (failure.node, failure.type) == ("flaky", "ZeroDivisionError")
    assert "in flaky" in failure.traceback
    approve(desk)
    assert [each.action for each in desk.reader.list_decisions()] == ["retry", "approve"]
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
    desk = app.desk()
    assert desk.review("t").thread.failure[:2] == ("a", "ConnectionError")
    approve(desk)
    if sibling:
        answer(desk, "q?", 1)
    assert (ran, app.state().values["log"]) == (["a", "a", "b"], ["a:v1", "b:v1"])


def test_a_node_that_failed_once_and_has_since_finished_is_not_run_again(app):
    def flaky(state):
        ran.append("flaky")
        return {"text": str(1 / (ran.count("flaky") - 1))}

    with pytest.raises(ZeroDivisionError):
        app.start(build("flaky", "q", flaky=flaky, q=ask("q")).compile())
    app.invoke(None)
    answer(app.desk(), "q 0?", 1)
    assert ran.count("flaky") == 2


def test_a_resume_has_the_apps_config_and_stores_none_of_the_reviewers_secrets(app):
    def use(state, config):
        ran.append((config["configurable"]["user"], config["configurable"]["api_key"][:2]))

    graph = build("use again", use=use).compile(interrupt_before=["use", "again"])
    app.start(graph, configurable={"user": "jo"})
    approve(app.desk(config={"api_key": "sk-hunter2"}))
    assert ran == [("jo", "sk")]
    assert not any(b"hunter2" in file.read_bytes() for file in app.path.parent.glob("*-wal"))
    with pytest.raises(DeskError, match="api_key"):
        approve(app.desk())


def test_a_graph_that_takes_a_context_is_not_resumed_without_one(app):
    from langgraph.graph import StateGraph

    @dataclass
    class Context:
        tenant: str

    builder = StateGraph(State, Context).set_entry_point("use")
    builder.add_node("use", lambda state, runtime: {"text": runtime.context.tenant})
    app.start(builder.compile(interrupt_before=["use"]))
    with pytest.raises(DeskError, match="--context"):
        approve(app.desk())
    approve(app.desk(context={"tenant": "acme"}))
    assert app.state().values["text"] == "acme"


def test_nothing_runs_while_the_database_is_locked(app, monkeypatch):
    monkeypatch.setattr(savers, "LOCK_WAIT", 0.05)
    app.start(editorial())
    desk = app.desk()
    app.saver.conn.execute("BEGIN IMMEDIATE")
    with pytest.raises(StorageError, match="locked"):
        approve(desk)
    assert (ran, desk.reader.list_decisions(), status(desk)) == (["draft"], [], "paused")


@pytest.mark.parametrize("is_async", [False, True])
def test_a_cancelled_run_holds_its_thread_until_its_sync_node_returns(app, is_async):
    started, release = threading.Event(), threading.Event()

    def slow(state):
        started.set()
        release.wait(30)

    async def later(state):
        ran.append("later")

    graph = build("slow later", slow=slow, later=later if is_async else None)
    app.start(graph.compile(interrupt_before=["slow"]))
    desk = app.desk()
    run = desk.approve(desk.review("t"))
    assert started.wait(30)
    run.cancel()
    assert not run.wait(0.2)
    with pytest.raises(ThreadBusyError):
        approve(app.desk())
    release.set()
    finish(run)
    assert (ran, status(desk)) == ([], "cancelled")


def test_a_hanging_async_node_is_cancelled(app):
    started = threading.Event()

    async def hang(state):
        started.set()
        await asyncio.sleep(600)

    app.start(build("hang", hang=hang).compile(interrupt_before=["hang"]))
    desk = app.desk()
    run = desk.approve(desk.review("t"))
    assert started.wait(30)
    run.cancel()
    finish(run)
    assert status(desk) == "cancelled"


_DIE_IN_THE_NODE = """
import os, signal, sys
from langgraph.graph import StateGraph
from langgraph.types import interrupt
from typing import TypedDict
from pausepoint.console.desk.desk import Desk
from pausepoint.storage.langgraph import open_file

def pay(state):
    interrupt("pay 0?")
    os.kill(os.getpid(), signal.SIGKILL)

builder = StateGraph(TypedDict("State", {"text": str})).add_node(pay).set_entry_point("pay")
desk = Desk(open_file(sys.argv[1]), lambda: {"app": builder.compile()})
desk.answer(desk.review("t"), 120).wait()
"""


def test_an_answer_survives_a_kill_inside_its_node_and_the_retry_uses_it(app):
    app.start(build("pay", pay=ask("pay")).compile())
    killed = subprocess.run([sys.executable, "-c", _DIE_IN_THE_NODE, app.path], env=os.environ)
    assert killed.returncode == -signal.SIGKILL
    desk = Desk(app.reader(), lambda: {"app": app.graph})
    assert [row.status for row in desk.reader.list_threads()] == ["crashed"]
    approve(desk)
    assert app.state().values["log"] == ["pay:v1=120"]


def test_waiting_sync_nodes_of_an_async_graph_do_not_use_up_the_threads(app):
    names = [f"wait{number}" for number in range(40)]
    together = threading.Barrier(len(names), timeout=10)

    async def last(state):
        return {"text": "done"}

    def wait(state):
        together.wait()

    graph = build(*(f"{name} last" for name in names), last=last, **dict.fromkeys(names, wait))
    desk = app.desk(graph.compile())
    finish(desk.start({"text": "v1"}, thread_id="t"))
    assert desk.review("t").head.values["text"] == "done"

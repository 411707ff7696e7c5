"""Answers to questions: which one they reach, and what else runs."""

import os
import signal
import subprocess
import sys

import pytest
from langgraph.types import Command, interrupt
from pydantic import BaseModel, ValidationError, field_validator

from pausepoint.console.review.errors import RequestError
from tests.console.backends.langgraph.apps import (
    answer,
    approve,
    ask,
    build,
    ran,
    status,
)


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

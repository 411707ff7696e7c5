import json
import os

import pytest
from langgraph.types import Command

from tests.console.backends.langgraph.apps import REQUEST, agent, build, editorial, ran
from tests.console.backends.langgraph.test_deploys import calling, wired
from tests.console.cli.conftest import cli  # noqa: F401
from tests.console.project.home import home, write  # noqa: F401

APPS = "tests.console.backends.langgraph.apps"


@pytest.fixture
def run(cli, app):  # noqa: F811
    """The commands, in a project whose langgraph.json names two factories."""
    write("flows.py", f"from {APPS} import agent as _agent, editorial\nagent = lambda: _agent()\n")
    graphs = {"editorial": "./flows.py:editorial", "support": "./flows.py:agent"}
    write("langgraph.json", json.dumps({"graphs": graphs}))
    return lambda *words, **options: cli(*words, "--db", str(app.path), **options)


def test_without_a_graph_threads_are_browsed_and_not_changed(app, run):
    app.start(editorial())
    os.remove("langgraph.json")
    assert [(row["thread_id"], row["status"]) for row in run("threads", "--json").json] == [
        ("t", "unfinished")
    ]
    shown = run("show", "t", "--json").json
    assert (shown["next"], shown["values"]) == (["review"], app.state().values)
    assert len(run("history", "t", "--json").json) == 3
    assert "--graph" in run("resume", "t").refused()


def test_a_thread_is_edited_approved_skipped_and_copied(app, run):
    app.start(editorial())
    (row,) = run("threads", "--json").json
    assert (row["graph"], row["status"]) == ("editorial", "paused")
    seen = run("show", "t", "--json").json
    assert run("edit", "t", "--set", "text=v2").code == 0
    run("resume", "t", "--expect", seen["revision"]).refused(4)
    assert run("resume", "t").code == 3
    assert run("fork", "t", "--checkpoint", seen["checkpoint_id"], "--to", "copy").code == 0
    assert run("edit", "t", "--as-node", "publish").code == 0
    assert (app.state().values["log"], app.state().next) == (["draft:v1", "review:v2"], ())
    assert run("reject", "copy", "--note", "no").code == 0
    assert app.state("copy").next == ()
    actions = {entry["action"] for entry in run("log", "--json").json}
    assert actions == {"edit", "approve", "fork", "skip", "reject"}


def test_an_agent_is_started_and_approved(app, run):
    app.graph = agent()
    given = json.dumps({"messages": [{"role": "user", "content": "Refund A-17"}]})
    assert run("run", "--name", "support", "--thread", "t", "--input", given).code == 3
    assert "2 decisions" in run("resume", "t", "--value", '{"decisions": []}').refused()
    assert run("resume", "t").code == 0
    assert app.state().values["messages"][-1].content == "refunded 120 / sent"


def test_a_stuck_thread_is_repaired(app, run):
    app.start(agent(), REQUEST)
    with pytest.raises(ValueError, match="decisions"):
        app.invoke(Command(resume={"decisions": []}))
    assert run("repair", "t", "--yes").code == 0
    assert run("resume", "t").code == 0
    assert sorted(ran) == ["email", "refund 120"]


def test_an_unfinished_thread_needs_a_yes(app, run):
    app.start(build("draft review publish").compile(), interrupt_before=["draft"])
    assert "may be running" in run("resume", "t").refused()
    assert (run("resume", "t", "--yes").code, ran) == (3, ["draft"])


@pytest.mark.parametrize("command", [["resume"], ["reject", "--note", "no"]])
def test_a_builder_is_refused_before_anything_is_asked(app, run, command):
    app.start(editorial())
    write("app.py", f"from {APPS} import build\nbuilder = build('draft review publish')\n")
    refusal = run(*command, "t", "--graph", "app.py:builder").refused()
    assert ("is a LangGraph builder" in refusal, "anyway" in refusal) == (True, False)


def test_a_refusal_that_comes_once_the_run_is_under_way_is_no_failure(app, run):
    app.start(calling(wired("^>a ^>b b>q a+q>j")))
    new = 'calling(wired("^>a ^>b b>q q+a>j"))'
    write("app.py", f"from {wired.__module__} import calling, wired\ngraph = {new}\n")
    done = run("resume", "t", "--value", '"yes"', "--graph", "app.py:graph")
    assert (done.code, "join" in done.err, "failed" in done.err) == (2, True, False)


def test_nothing_is_deleted(app, run):
    app.start(editorial())
    assert "LangGraph" in run("delete", "t", "--yes").refused()
    assert app.state().next == ("review",)


_ASYNC_FACTORY = f"""
from contextlib import asynccontextmanager
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from {APPS} import build

async def review(state):
    return {{"log": ["awaited"]}}

@asynccontextmanager
async def make():
    async with AsyncSqliteSaver.from_conn_string(PATH) as saver:
        builder = build("draft review publish", review=review)
        yield builder.compile(saver, interrupt_before=["review", "publish"])
"""


def test_an_async_factory_with_its_own_saver_needs_no_db_option(app, cli):  # noqa: F811
    app.start(editorial())
    write("service.py", f"PATH = {str(app.path)!r}{_ASYNC_FACTORY}")
    assert cli("resume", "t", "--graph", "service.py:make").code == 3
    assert app.state().values["log"] == ["draft:v1", "awaited"]


def test_an_edit_is_undone_and_a_step_becomes_a_test_that_passes(app, run):
    app.start(editorial())
    run("edit", "t", "--set", "text=v2")
    assert (run("undo", "t").code, app.state().values["text"]) == (0, "v1")
    run("resume", "t")
    made = {}
    exec(run("make-test", "t").out, made)
    (test,) = (each for name, each in made.items() if name.startswith("test_"))
    test()
    assert ran == ["draft", "review", "review"]

"""The commands on a LangGraph app's own file, and on servers."""

import importlib
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from tests import servers
from tests.console.project.home import write

APP = """
from contextlib import asynccontextmanager
from typing import TypedDict
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

class State(TypedDict, total=False):
    draft: str
    sent: str

def send(state):
    return {"sent": f"{state['draft']} to {interrupt('To whom?')['name']}"}

builder = StateGraph(State)
builder.add_sequence([("write", lambda state: {"draft": "Hello"}), ("send", send)])
builder.add_edge(START, "write")
graph = builder.compile(interrupt_before=["send"])

@asynccontextmanager
async def make_graph():
    async with AsyncSqliteSaver.from_conn_string("app.sqlite") as saver:
        yield builder.compile(saver, interrupt_before=["send"])
"""
THREAD = {"configurable": {"thread_id": "a"}}


@pytest.fixture
def app():
    """A LangGraph project with one thread at a breakpoint, and the graph as that app runs it."""
    write("mailer.py", APP)
    write("langgraph.json", json.dumps({"graphs": {"mail": "./mailer.py:graph"}}))
    sys.path.append(str(Path.cwd()))
    with closing(sqlite3.connect("app.sqlite", check_same_thread=False)) as connection:
        builder = importlib.import_module("mailer").builder
        graph = builder.compile(SqliteSaver(connection), interrupt_before=["send"])
        graph.invoke({}, THREAD)
        yield graph


@pytest.mark.parametrize("named", ["--db=app.sqlite", "--graph=mailer.py:make_graph"])
def test_a_langgraph_app_is_reviewed_and_carries_on_from_its_file(cli, app, named):
    assert cli(named, "threads", "--json").json[0]["status"] == "paused"
    assert cli(named, "edit", "a", "--set", "draft=Hi").code == 0
    assert cli(named, "resume", "a").code == 3
    assert app.invoke(Command(resume={"name": "Kim"}), THREAD)["sent"] == "Hi to Kim"
    assert [each["action"] for each in cli(named, "log", "--json").json] == ["approve", "edit"]


def test_a_langgraph_file_is_browsed_when_its_code_cannot_be_imported(cli, app):
    del sys.modules["mailer"]
    write("mailer.py", "import not_installed")
    result = cli("--db", "app.sqlite", "show", "a", "--json")
    assert (result.json["status"], result.json["values"]) == ("unfinished", {"draft": "Hello"})
    assert "not_installed" in result.err


def test_removing_from_a_langgraph_file_is_refused_before_it_asks(cli, app):
    for command in (["delete", "a"], ["prune"]):
        assert "removes nothing" in cli("--db=app.sqlite", *command).refused()


def test_a_bare_langgraph_builder_cannot_pass_a_breakpoint(cli, app):
    message = cli("--db=app.sqlite", "--graph=mailer.py:builder", "resume", "a", "-y").refused()
    assert "builder" in message


def test_a_thread_stuck_on_a_malformed_answer_is_repaired(cli, app):
    app.invoke(None, THREAD)
    with pytest.raises(TypeError):
        app.invoke(Command(resume="Kim"), THREAD)
    assert "--yes" in cli("--db=app.sqlite", "repair", "a").err
    assert cli("--db=app.sqlite", "repair", "a", "--yes").code in (0, 3)
    assert cli("--db=app.sqlite", "resume", "a", "--value", '{"name": "Kim"}').code == 0
    assert app.get_state(THREAD).values["sent"] == "Hello to Kim"


@pytest.mark.parametrize("db", [[], ["--db", "new.sqlite"]])
def test_a_first_run_of_a_langgraph_graph_makes_a_langgraph_file(cli, app, home, db):
    assert "--db" in cli("resume", "a").refused()
    assert cli(*db, "run", "--thread", "b", "--input", "{}").code == 3
    path = db[1] if db else next(home.rglob("langgraph.db"))
    with SqliteSaver.from_conn_string(str(path)) as saver:
        saved = saver.get({"configurable": {"thread_id": "b"}})
    assert saved["channel_values"]["draft"] == "Hello"


@pytest.mark.parametrize("kind", ["postgres", "redis"])
def test_a_server_is_used_like_a_file_and_its_password_is_never_shown(shop, tmp_path, kind):
    url = servers.location(kind, tmp_path)
    commands = {
        "run --name=orders --thread=a --input={}": 3,
        "edit a --set note=x": 0,
        "show a": 0,
        "resume a": 3,
        "delete a --yes": 0,
        "threads": 0,
        "show a --json": 2,
    }
    results = [shop("--db", url, *command.split()) for command in commands]
    assert [result.code for result in results] == list(commands.values())
    wrong = shop("--db", url.replace(servers.PASSWORD, servers.PASSWORD + "x"), "threads")
    assert servers.PASSWORD not in repr(results) + wrong.refused()


def test_a_langgraph_project_with_no_database_says_how_to_reach_its_server(cli, app):
    for command in (["threads"], ["threads", "--json"], ["show", "a"]):
        assert "--db http://" in cli(*command).err


def test_a_file_that_the_apps_own_import_makes_becomes_a_langgraph_file(cli, app):
    write("eager.py", "import sqlite3\nfrom mailer import graph\nkept = sqlite3.connect('new.db')")
    assert cli("--db=new.db", "--graph=eager.py:graph", "run", "--input={}").code == 3
    with closing(sqlite3.connect("new.db")) as connection:
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        assert {name for (name,) in tables} == {"checkpoints", "writes"}

import json
import os
import sqlite3
import sys
from pathlib import Path

import pytest
from psycopg.conninfo import make_conninfo

from pausepoint.console.project import Options, SettingsError, open_backend
from pausepoint.console.project.settings import data_folder
from pausepoint.console.review.deciding import answer
from pausepoint.console.review.requests import Reject, Request, Start
from pausepoint.engine.errors import PausepointError
from tests import servers
from tests.console.backends.langgraph.apps import App
from tests.console.office import decide
from tests.console.project.home import FLOW, write

OWN_SAVER = """
from pausepoint.storage import InMemorySaver, SqliteSaver
def saving(path):
    with SqliteSaver.from_conn_string(path) as saver:
        yield builder.compile(saver)
import contextlib
def first(): return contextlib.contextmanager(saving)("first.db")
def second(): return contextlib.contextmanager(saving)("second.db")
fleeting = builder.compile(InMemorySaver())
"""


def run_once(options):
    with open_backend(options, create=True) as backend:
        backend.submit(Request("mine", Start({"text": "hi"}))).run.wait()
        return backend.source.label


def thread_ids(options):
    with open_backend(options) as backend:
        return {row.thread_id for row in backend.list_threads()}


def test_a_named_database_opens_before_any_graph_is_imported():
    write("flow.py", FLOW)
    options = Options("runs.db", ["flow.py:builder"])
    run_once(options)
    del sys.modules["flow"]
    with open_backend(options, create=True) as backend:
        assert backend.get_thread("mine").head.values == {"text": "HI"}
        assert "flow" not in sys.modules


def test_without_db_the_graphs_own_saver_is_used_unless_it_is_in_memory():
    write("flow.py", FLOW + OWN_SAVER)
    assert run_once(Options(graphs=["flow.py:first"])).endswith("first.db")
    assert thread_ids(Options("first.db")) == {"mine"}
    assert run_once(Options(graphs=["flow.py:fleeting"])) == str(data_folder() / "threads.db")
    assert thread_ids(Options()) == {"mine"}


def test_graphs_with_different_savers_are_not_guessed_between():
    write("flow.py", FLOW + OWN_SAVER)
    with pytest.raises(SettingsError, match=r"different databases.*first.db.*second.db"):
        thread_ids(Options(graphs=["flow.py:first", "flow.py:second"]))


def test_a_script_that_changes_folder_does_not_move_the_database():
    here = Path.cwd()
    write("sub/flow.py", FLOW + "import os; os.chdir('sub')")
    run_once(Options("runs.db", ["sub/flow.py:builder"]))
    assert list(here.rglob("runs.db")) == [here / "runs.db"]


def test_with_no_graph_a_mistyped_path_is_not_created():
    with (
        pytest.raises(PausepointError, match="tpyo"),
        open_backend(Options("tpyo.db"), create=True),
    ):
        pass
    assert not Path("tpyo.db").exists()


def test_the_demo_carries_on_until_it_is_started_afresh():
    with open_backend(Options(demo=True)) as backend:
        decide(backend, "article-1", Reject(), "not today")
    for fresh, status in ((False, "rejected"), (True, "paused")):
        with open_backend(Options(demo=True, fresh=fresh)) as backend:
            assert backend.get_thread("article-1").thread.status == status


def test_the_demo_leaves_a_real_database_alone():
    write("flow.py", FLOW)
    run_once(Options("real.db", ["flow.py:builder"]))
    sqlite3.connect("other.db").execute("create table people (name)").connection.close()
    os.environ["PAUSEPOINT_DB"] = "real.db"
    before = {name: Path(name).read_bytes() for name in ("real.db", "other.db")}
    assert "article-1" in thread_ids(Options(demo=True, fresh=True))
    for name in before:
        for fresh in (False, True):
            with pytest.raises(PausepointError, match=name):
                thread_ids(Options(name, demo=True, fresh=fresh))
    assert {name: Path(name).read_bytes() for name in before} == before


def test_the_demo_can_live_in_a_new_file():
    assert thread_ids(Options("try.db", demo=True)) == thread_ids(Options("try.db", demo=True))
    assert "article-1" in thread_ids(Options("try.db"))


ASKING = """
from langgraph.graph import MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import interrupt
store, charged = InMemoryStore(), []
def graph(config):
    account = config["configurable"]["account"]
    def charge(state, store):
        interrupt(f"Charge {account}?")
        store.put(("charges",), account, {})
    return StateGraph(MessagesState).add_node(charge).set_entry_point("charge").compile()
def plain():
    return StateGraph(MessagesState).add_node("a", lambda _: {}).set_entry_point("a").compile()
"""


def langgraph_project(variable):
    write("flow.py", ASKING)
    write("langgraph.json", json.dumps({"graphs": {"desk": f"./flow.py:{variable}"}}))


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "libpq"])
def test_a_langgraph_database_is_opened_and_a_factory_gets_the_threads_settings(home, kind):
    langgraph_project("graph")
    names = {}
    exec(ASKING, names)
    location = servers.location("sqlite" if kind == "sqlite" else "postgres", home)
    with App(location) as app:
        graph = names["graph"]({"configurable": {"account": "sandbox"}})
        app.start(graph, {"messages": "Hi"}, configurable={"account": "sandbox"})
    db = make_conninfo(location, connect_timeout=9) if kind == "libpq" else location
    with open_backend(Options(db, store="flow.py:store"), create=True) as backend:
        assert servers.PASSWORD not in backend.source.label
        decide(backend, "t", lambda view: answer(view, True))
        assert backend.get_thread("t").thread.status == "done"
    assert [each.key for each in sys.modules["flow"].store.search(("charges",))] == ["sandbox"]
    assert not list(Path().glob("*password*"))


def test_nothing_is_created_in_an_empty_postgresql_database_for_a_langgraph_graph(home):
    langgraph_project("plain")
    url = servers.location("postgres", home)
    with pytest.raises(SettingsError, match="setup"), open_backend(Options(url), create=True):
        pass
    query = "SELECT count(*) FROM pg_tables WHERE schemaname = current_schema()"
    assert servers.server("postgres").sql(query, url) == [(0,)]


def test_beside_a_langgraph_json_with_no_database_the_way_to_its_server_is_told():
    langgraph_project("plain")
    with open_backend(Options()) as backend:
        assert "--db http://127.0.0.1:2024" in backend.source.lacks[0]
        assert ([each.name for each in backend.graphs()], backend.list_threads()) == (["desk"], [])
    assert not data_folder().exists()


def test_the_way_to_the_server_is_also_told_where_its_code_cannot_be_imported():
    langgraph_project("missing")
    with pytest.raises(PausepointError, match=r"has no 'missing'.*langgraph dev"):
        thread_ids(Options())


def test_a_run_beside_a_langgraph_json_still_gets_a_database_of_its_own():
    langgraph_project("plain")
    with open_backend(Options(), create=True) as backend:
        backend.submit(Request("mine", Start({"messages": []}))).run.wait()
    assert thread_ids(Options()) == {"mine"}


def test_a_mistyped_store_is_not_created():
    with pytest.raises(SettingsError, match=r"no store at stoer\.db"):
        thread_ids(Options(store="stoer.db"))


def test_the_log_of_another_checkpointer_is_the_same_from_every_working_folder(home):
    own = "from langgraph.checkpoint.memory import InMemorySaver\nclass Own(InMemorySaver): pass\n"
    flow = write(
        "flow.py", f"{ASKING}{own}kept = plain().copy({{'checkpointer': Own()}})"
    ).resolve()
    places = set()
    for folder in (home / "project", home):
        os.chdir(folder)
        with open_backend(Options(graphs=[f"{flow}:kept"])) as backend:
            places.add(backend.engine.records.location)
    assert len(places) == 1

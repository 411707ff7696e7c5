import os
import sqlite3
import sys
from pathlib import Path

import pytest

from pausepoint.console.project import Options, SettingsError, open_backend
from pausepoint.console.project.settings import data_folder
from pausepoint.console.review.requests import Reject, Request, Start
from pausepoint.engine.errors import PausepointError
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

import sys
import time
from dataclasses import dataclass
from typing import TypedDict

import aiosqlite
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.func import entrypoint, task
from langgraph.types import interrupt

from pausepoint.console.backends.event_loop import run_async
from pausepoint.console.backends.langgraph.checkpointers import create_file
from pausepoint.console.review.requests import (
    Edit,
    Fork,
)
from pausepoint.engine.checkpoint.records import StoredObject
from pausepoint.engine.errors import GraphMismatchError, StorageError
from pausepoint.storage.langgraph import open_checkpointer, open_file
from tests import servers
from tests.console.backends.langgraph.apps import (
    App,
    answer,
    approve,
    ask,
    at,
    backend_of,
    build,
    edit,
    editorial,
    ran,
    reject,
    status,
)
from tests.storage.langgraph.files import Mirror, copy_of


def reviewing(app, saver):
    graph = app.graph.copy({"checkpointer": saver})
    return backend_of(app.enter_context(open_checkpointer(saver)), graph)


def review_everything(app):
    inner = build("first q", q=ask("q")).compile()
    app.start(build("sub publish", "other", sub=inner).compile(interrupt_before=["publish"]))
    backend = reviewing(app, app.saver)
    assert [(row.status, row.summary) for row in backend.list_threads()] == [("paused", "q 0?")]
    edit(backend, text="v2")
    view = backend.get_thread("t")
    backend.submit(view.request(Fork(to="copy")))
    answer(backend, "q 0?", "yes")
    assert (app.state().next, status(backend)) == (("publish",), "paused")
    reject(backend, "no", "copy")
    approve(backend)
    assert app.state().values["log"] == ["other:v1", "first:v1", "q:v2=yes", "publish:v2"]
    assert (app.state("copy").next, ran.count("first"), ran.count("other")) == ((), 1, 1)
    assert backend.count_threads() == {"rejected": 1, "done": 1}
    assert [entry.source for entry in list(backend.history("t", ns=""))][2:4] == ["update", "loop"]


def test_another_checkpointer_is_reviewed_through_its_public_calls(app):
    app.saver = InMemorySaver()
    review_everything(app)


def test_langgraphs_postgres_saver_is_reviewed(app):
    with PostgresSaver.from_conn_string(servers.server("postgres").new_url()) as app.saver:
        app.saver.setup()
        review_everything(app)


def test_what_the_app_writes_to_another_checkpointer_reaches_the_inbox(app, monkeypatch):
    app.saver = InMemorySaver()
    app.start(editorial())
    reader = reviewing(app, app.saver).engine.reader
    assert reader.count_threads() == {"paused": 1}
    token = reader.change_token()
    app.invoke({}, "second")
    app.saver.delete_thread("t")
    later = time.monotonic() + 60
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert reader.change_token() != token
    assert [row.thread_id for row in reader.list_threads()] == ["second"]


@dataclass
class Note:
    text: str


class Notes(TypedDict):
    note: Note


def test_browsing_another_checkpointer_builds_no_class(app):
    app.saver = InMemorySaver()
    graph = build("a", state=Notes, a=lambda state: {})
    app.start(graph.compile(), {"note": Note("hi")})
    value = reviewing(app, app.saver).get_thread("t").head.values["note"]
    assert value == StoredObject(__name__, "Note", {"text": "hi"})


def test_a_checkpointers_own_failure_is_one_of_our_errors(app):
    class Unreachable(InMemorySaver):
        def list(self, config, **options):
            raise ConnectionError("refused")

    with open_checkpointer(Unreachable()) as reader, pytest.raises(StorageError, match="refused"):
        reader.list_threads()


def test_a_sqlite_checkpointer_shares_its_log_with_those_who_name_its_file(app):
    app.start(editorial())
    approve(reviewing(app, app.saver))

    async def connect():
        return AsyncSqliteSaver(await aiosqlite.connect(app.path))

    saver = run_async(connect())
    try:
        approve(reviewing(app, saver))
    finally:
        run_async(saver.conn.close())
    assert len(app.reader().list_decisions()) == 2


def test_a_preview_leaves_an_older_file_as_it_is_and_an_action_leaves_no_log_behind(tmp_path):
    path = copy_of("0.6.11", tmp_path)
    before = path.read_bytes()
    graph = build("a publish", state=Counter).compile(interrupt_before=["publish"])
    with open_file(path) as reader:
        backend = backend_of(reader, graph)
        request = backend.get_thread("static").request(Edit(((("n",), 5),)))
        backend.preview(request)
        assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])
        backend.submit(request)
        assert backend.get_thread("static").head.values == {"n": 5}
    assert list(tmp_path.glob("*-wal")) == []


def test_a_new_file_is_langgraphs_and_private(tmp_path):
    with create_file(str(tmp_path / "new.db")) as reader:
        assert reader.list_threads() == []
    assert (tmp_path / "new.db").stat().st_mode & 0o777 == 0o600
    with SqliteSaver.from_conn_string(str(tmp_path / "new.db")) as saver:
        assert build("a").compile(saver).invoke({}, at())["log"] == ["a:"]


def test_encrypted_threads_open_with_the_graphs_key_and_stay_encrypted(app):
    app.saver.serde = EncryptedSerializer(Mirror())
    app.start(editorial(), {"text": "classified"})
    with pytest.raises(GraphMismatchError, match="encrypted"):
        approve(app.backend(), confirmed=True)
    backend = app.backend(app.bound)
    assert backend.get_thread("t").head.values["text"] == "classified"
    edit(backend, text="also classified")
    approve(backend)
    assert app.state().values["log"][-1] == "review:also classified"
    types = app.saver.conn.execute("SELECT type FROM checkpoints UNION SELECT type FROM writes")
    assert all(name.endswith("+mirror") for (name,) in types)
    side_files = app.path.parent.glob("*.pausepoint*")
    assert not any(b"classified" in file.read_bytes() for file in side_files)


def test_a_class_that_a_script_stored_is_found_in_the_graphs_module(app, monkeypatch):
    app.graph = build("a", state=Notes, a=lambda state: {"note": Note(state["note"].text + "!")})
    app.graph = app.graph.compile(interrupt_before=["a"])
    with monkeypatch.context() as script:
        script.setattr(Note, "__module__", "__main__")
        app.invoke({"note": Note("hi")})
    monkeypatch.setitem(sys.modules, "__main__", type(sys)("__main__"))
    approve(app.backend())
    assert app.state().values["note"] == Note("hi!")


def test_an_entrypoint_of_the_functional_api_is_answered(app):
    @task
    def write(topic):
        ran.append("write")
        return f"on {topic}"

    @entrypoint()
    def essay(topic):
        return f"{write(topic).result()}: {interrupt('good?')}"

    app.start(essay, "cats")
    backend = app.backend()
    assert backend.get_thread("t").thread.next == ("essay",)
    answer(backend, "good?", "yes")
    assert (app.state().values, ran, status(backend)) == ("on cats: yes", ["write"], "done")


class Counter(TypedDict):
    n: int


@pytest.mark.parametrize("release", ["0.2.76", "0.6.11"])
def test_threads_from_older_releases_are_approved_and_answered(app, tmp_path, release):
    def count(state):
        return {"n": state["n"] + 1}

    with App(copy_of(release, tmp_path)) as old:
        old.graph = build("a publish", state=Counter, a=count, publish=count)
        old.graph = old.graph.compile(interrupt_before=["publish"])
        approve(old.backend(), "static")
        assert (old.state("static").values, old.state("static").next) == ({"n": 2}, ())
        old.graph = build("a ask", state=Counter, a=count, ask=lambda _: {"n": interrupt("ok?")})
        old.graph = old.graph.compile()
        answer(old.backend(), "ok?", 7, "dyn")
        assert old.state("dyn").values == {"n": 7}

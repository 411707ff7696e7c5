"""LangGraph's PostgreSQL tables, read without the app's code."""

import asyncio
import threading
import time
from contextlib import ExitStack

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import START
from langgraph.types import Command, Send
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool

from pausepoint import engine, storage
from pausepoint.engine.checkpoint.records import checkpoint_config
from pausepoint.engine.errors import DamagedDataError, StorageError
from pausepoint.engine.proposals.entries import log_entry
from pausepoint.storage.langgraph import open_checkpointer, open_database, open_postgres
from pausepoint.storage.langgraph import postgres as source
from pausepoint.storage.langgraph.side import file_in_data_folder
from tests.console.backends.langgraph.apps import REQUEST, State, agent, ask, at, build, editorial
from tests.servers import PASSWORD, postgres
from tests.storage.langgraph.files import Mirror, record

__all__ = ["postgres"]


class App(ExitStack):
    def __init__(self, server):
        super().__init__()
        self.server, self.url = server, server.new_url()
        self.saver = self.enter_context(PostgresSaver.from_conn_string(self.url))
        self.saver.setup()

    def run(self, graph, thread_id="t", given=None):
        graph.copy({"checkpointer": self.saver}).invoke(given or {"text": "v1"}, at(thread_id))

    def reader(self):
        return self.enter_context(open_database(self.url))

    def tables(self):
        query = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        return {name for (name,) in self.server.sql(query, self.url)}


@pytest.fixture
def app(postgres, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with App(postgres) as app:
        yield app


def asking():
    return build("a q", q=ask("q", 2)).compile()


def statuses(reader):
    return {row.thread_id: row.status for row in reader.list_threads()}


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_threads_are_read_without_code_and_viewing_creates_nothing(app):
    app.run(asking())
    app.run(editorial(), "held")
    app.run(build("a").compile(), "over")
    app.run(build("a", a=lambda state: 1 / 0).compile(interrupt_before=["a"]), "broken")
    with pytest.raises(ZeroDivisionError):
        build("a", a=lambda state: 1 / 0).compile(app.saver).invoke(None, at("broken"))
    before, reader = app.tables(), app.reader()
    expected = {"t": "paused", "held": "unfinished", "over": "done", "broken": "failed"}
    assert statuses(reader) == expected
    assert [each.value for each in reader.get_pause("t").interrupts] == ["q 0?"]
    values = reader.inspect(checkpoint_config("t")).checkpoint["channel_values"]
    assert (values["text"], values["log"]) == ("v1", ["a:v1"])
    assert [entry.nodes for entry in reader.list_history("t", limit=2)] == [("a",), (START,)]
    assert (reader.list_decisions(), app.tables()) == ([], before)
    assert PASSWORD not in reader.location


def test_tool_calls_sends_and_subgraphs_reach_the_proposal(app):
    app.run(agent(), "agent", REQUEST)
    fanned = build("a").add_node("work", lambda state: None)
    fanned.add_conditional_edges("a", lambda state: [Send("work", {"amount": 7})])
    app.run(fanned.compile(interrupt_before=["work"]), "sent")
    app.run(build("child", child=asking()).compile(), "nested")
    reader = app.reader()
    assert reader.get_thread("agent").proposal.tools == ("refund", "email")
    assert reader.get_thread("sent").proposal.actions[0].payload == {"amount": 7}
    assert reader.get_thread("nested").proposal.actions[0].path == ("child", "q")


def test_a_node_whose_router_raised_is_still_pending(app):
    graph = build("a", "b").add_conditional_edges("a", lambda state: 1 / 0).compile()
    with pytest.raises(ZeroDivisionError):
        app.run(graph)
    thread = app.reader().get_thread("t")
    assert (thread.status, thread.failure.node) == ("failed", "a")


@pytest.mark.parametrize("tail_blocks", [32, 0], ids=["at the end of the tables", "anywhere"])
def test_the_inbox_follows_the_app(app, monkeypatch, tail_blocks):
    monkeypatch.setattr(source, "_TAIL_BLOCKS", tail_blocks)
    monkeypatch.setattr(source, "_PAGE", 2)
    for name in "abc":
        app.run(asking(), name)
    reader = app.reader()
    assert len(statuses(reader)) == 3
    token = reader.change_token()
    app.run(asking(), "b", Command(resume=1))  # This stores no checkpoint, only writes.
    until(lambda: "q 1?" in {row.summary for row in reader.list_threads()})
    assert reader.change_token() != token
    app.run(asking(), "d")
    app.saver.delete_thread("a")
    until(lambda: statuses(reader).keys() == {"b", "c", "d"})


def test_the_first_decision_puts_the_log_in_that_database_for_every_reviewer(app):
    app.run(asking())
    first, second = app.reader(), app.reader()
    assert statuses(second) == {"t": "paused"}
    record(first, "t", "reject", status="rejected")
    assert "pausepoint_decisions" in app.tables()
    assert [each.action for each in second.list_decisions("t")] == ["reject"]
    assert statuses(second) == statuses(app.reader()) == {"t": "rejected"}


@pytest.mark.parametrize("opened_by", ["url", "checkpointer"])
def test_what_an_earlier_release_kept_in_the_data_folder_still_shows(app, opened_by):
    app.run(asking())
    derived = app.reader().derive("t", None)
    path = file_in_data_folder(app.saver.conn.info.dsn)
    path.parent.mkdir(parents=True)
    with storage.SqliteSaver(path) as earlier:
        session = earlier.claim("t")
        entries = [log_entry(derived.thread(), action, "ana") for action in ("edit", "reject")]
        stored = session.prepare_thread(derived.next_record(status="rejected"))
        session.commit([stored, *map(session.prepare_decision, entries)])
        session.release()
    reader = app.reader() if opened_by == "url" else app.enter_context(open_checkpointer(app.saver))
    assert statuses(reader) == {"t": "rejected"}
    assert reader.get_thread("t").revision == derived.thread().revision
    record(reader, "t", "replay", status="paused")
    log = reader.list_decisions("t")
    assert [(each.number, each.action) for each in log] == [
        (3, "replay"),
        (2, "reject"),
        (1, "edit"),
    ]
    assert [reader.list_decisions(before=n, limit=1) for n in (4, 3, 2)] == [[each] for each in log]
    assert statuses(reader) == {"t": "paused"}


def test_a_pool_that_sets_its_own_search_path_is_read_where_it_writes(app):
    app.run(asking())
    ((schema,),) = app.server.sql("SELECT current_schema()", app.url)
    options = {"autocommit": True, "row_factory": dict_row}

    def configure(connection):
        connection.execute(f"SET search_path = {schema}, public")

    with ConnectionPool(app.server.url, kwargs=options, configure=configure, min_size=1) as pool:
        reader = app.enter_context(open_checkpointer(PostgresSaver(pool)))
    assert (statuses(reader), reader.conninfo is None) == ({"t": "paused"}, False)


def test_an_async_checkpointer_is_read_as_its_database(app):
    app.run(asking())

    async def open_beside():
        async with AsyncPostgresSaver.from_conn_string(app.url) as saver:
            return await asyncio.to_thread(open_checkpointer, saver)

    assert statuses(app.enter_context(asyncio.run(open_beside()))) == {"t": "paused"}


def test_encrypted_sends_do_not_make_a_thread_look_finished(app):
    app.saver.serde = EncryptedSerializer(Mirror())
    fanned = build("a").add_node("work", lambda state: None)
    fanned.add_conditional_edges("a", lambda state: [Send("work", {"amount": 7})])
    app.run(fanned.compile(interrupt_before=["work"]))
    without_key = app.reader()
    assert statuses(without_key)["t"] == "unfinished"
    assert without_key.derive("t", None).confidential
    with_key = app.enter_context(open_checkpointer(app.saver))
    assert with_key.get_thread("t").proposal.actions[0].payload == {"amount": 7}


def test_other_databases_are_not_taken_for_langgraphs(app, postgres):
    assert open_database(postgres.new_url()) is None
    with storage.PostgresSaver(app.url) as native:
        builder = engine.StateGraph(State).add_node("a", lambda state: None)
        builder.add_edge(START, "a").compile(native).invoke({"text": "v1"}, at())
    assert open_database(app.url) is None
    with pytest.raises(StorageError, match="own engine"):
        open_postgres(app.url)


def test_tables_of_another_layout_are_named_as_such(app):
    app.server.sql("ALTER TABLE checkpoints DROP COLUMN checkpoint_id", app.url)
    with pytest.raises(StorageError, match="give --db the server's URL"):
        open_database(app.url)


def test_one_damaged_thread_is_marked_and_odd_ids_find_nothing(app):
    for name in ("t", "u"):
        app.run(asking(), name)
    app.server.sql("UPDATE checkpoints SET checkpoint = '[1]' WHERE thread_id = 'u'", app.url)
    reader = app.reader()
    assert {row.thread_id: row.damaged for row in reader.list_threads()} == {"t": False, "u": True}
    with pytest.raises(DamagedDataError, match="'u'"):
        reader.get_thread("u")
    assert [reader.get_thread(odd) for odd in ("a\0b", "\ud800", "' OR ''='")] == [None] * 3


def test_reading_goes_on_after_the_connection_is_cut(app):
    app.run(asking())
    reader = app.reader()
    assert statuses(reader) == {"t": "paused"}
    cut = """SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
        WHERE application_name = 'pausepoint'"""
    assert app.server.sql(cut)
    assert reader.get_thread("t").status == "paused"


def test_reading_goes_on_while_the_app_writes(app):
    reader, graph = app.reader(), build("a b c").compile()
    writer = threading.Thread(target=lambda: [app.run(graph, str(n)) for n in range(15)])
    writer.start()
    while writer.is_alive():
        reader.catch_up(0.01)
    until(lambda: reader.catch_up(60) is None and reader.count_threads() == {"done": 15})


def test_a_role_that_may_only_read_can_browse(app):
    app.run(asking())
    ((schema,),) = app.server.sql("SELECT current_schema()", app.url)
    role = f"viewer_{schema}"
    app.server.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'look' IN ROLE pg_read_all_data")
    conninfo = psycopg.conninfo.make_conninfo(app.url, user=role, password="look")
    assert statuses(app.enter_context(open_database(conninfo))) == {"t": "paused"}

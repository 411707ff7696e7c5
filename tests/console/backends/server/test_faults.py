"""A server that is slow, refuses or restarts, and where the API key goes."""

import socket
import threading

import pytest

from pausepoint.console.backends.server import ServerBackend, connection, inbox, runs
from pausepoint.console.review.requests import Resume
from pausepoint.engine.errors import ConflictError, StorageError, ThreadBusyError
from tests.console.backends.server.relay import Relay, answering, dropping, hanging
from tests.console.backends.server.reviewing import decide, log, start, until

KEY = "lsv2_pt_0123456789abcdef"


@pytest.fixture
def relayed(server, relay, connect):
    relay.upstream_port = server.port
    return connect(relay.url, reviewer="kim")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (answering(401), r"denied access \(401\). Set LANGGRAPH_API_KEY"),
        (answering(429, retry_after=7), r"limiting requests \(429\). Try again in 7 s"),
        (answering(503), "may be restarting"),
        (answering(404), "that of a LangGraph server's API"),
        (answering(200, b"<html>"), "that of a LangGraph server's API"),
        (answering(200, {"hello": "world"}), "that of a LangGraph server's API"),
        (dropping, "may be restarting"),
        (hanging, "did not answer within 0.2 s"),
    ],
)
def test_each_failure_has_its_own_message(relay, connect, monkeypatch, fault, message):
    monkeypatch.setattr(connection, "ANSWER_SECONDS", 0.2 if fault is hanging else 60)
    relay.faults["*"] = fault
    with pytest.raises(StorageError, match=message):
        connect(relay.url).list_threads()


def test_a_server_that_is_not_running_is_named(connect):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(StorageError, match=f"Cannot reach the LangGraph server at {url}"):
            connect(url).list_threads()


def test_the_key_is_sent_but_follows_no_redirect_and_is_never_quoted(relay, connect, monkeypatch):
    monkeypatch.setenv("LANGSMITH_API_KEY", f' "{KEY}"\n')
    with Relay() as elsewhere:
        monkeypatch.setenv("HTTP_PROXY", elsewhere.url)
        for fault, message in [
            (answering(307, location=f"{elsewhere.url}/threads/search"), "not followed"),
            (answering(422, {"detail": f"bad key {KEY}"}), r"bad key \[the API key\]"),
            (answering(403), "key in LANGSMITH_API_KEY"),
        ]:
            relay.faults["*"] = fault
            with pytest.raises(StorageError, match=message) as refusal:
                connect(relay.url).list_threads()
            assert KEY not in str(refusal.value)
        assert elsewhere.requests == []
    assert {headers["x-api-key"] for _, _, headers in relay.requests} == {KEY}


def test_the_key_is_kept_back_from_plain_http_to_another_machine(relay, connect, monkeypatch):
    monkeypatch.setenv("LANGGRAPH_API_KEY", KEY)
    monkeypatch.setattr(connection, "_is_loopback", lambda host: False)
    relay.faults["*"] = answering(401)
    with pytest.raises(StorageError, match="Use https://"):
        connect(relay.url).list_threads()
    assert KEY not in repr(relay.requests)


def test_the_key_is_stored_nowhere_on_the_server(server, connect, app, monkeypatch):
    monkeypatch.setenv("LANGGRAPH_API_KEY", KEY)
    backend = connect(server.url)
    thread_id = decide(backend, start(backend, "stepwise"), Resume()).thread_id
    stored = [
        app.threads.get(thread_id),
        app.threads.get_history(thread_id),
        app.runs.list(thread_id),
        app.store.search_items(["pausepoint", "log", thread_id]),
    ]
    assert KEY not in repr(stored)


@pytest.mark.parametrize(
    "rest", ["kim:s3cret@127.0.0.1", "127.0.0.1/?key=s3cret", "127.0.0.1:s3cret", "[s3cret", ""]
)
def test_a_malformed_url_is_refused_without_being_quoted(rest):
    with pytest.raises(StorageError, match="server's URL") as refusal:
        ServerBackend(f"http://{rest}")
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize("status", [401, 409, 429])
def test_a_refused_decision_is_not_on_record_and_can_be_made_again(server, relay, relayed, status):
    view = start(relayed, "stepwise")
    relay.faults["POST */runs"] = answering(status)
    with pytest.raises((StorageError, ConflictError), match=str(status)):
        relayed.submit(view.request(Resume()))
    assert log(relayed, view) == []
    relay.faults.clear()
    decide(relayed, view, Resume())
    assert server.effects(view.thread_id) == ["draft v1", "review v1"]


def test_a_decision_whose_answer_is_lost_is_found_and_not_sent_again(server, relay, relayed):
    view = start(relayed, "stepwise")
    relay.faults["POST */runs"] = lambda handler: handler.forward()
    assert decide(relayed, view, Resume()).head.next == ("publish",)
    assert (relay.count("POST */runs"), log(relayed, view)) == (2, ["approve"])
    assert server.effects(view.thread_id) == ["draft v1", "review v1"]


def test_a_decision_that_may_still_arrive_holds_the_thread(server, relay, relayed):
    view = start(relayed, "stepwise")
    relay.faults["POST */runs"] = dropping
    with pytest.raises(StorageError, match="not known whether the run was started"):
        relayed.submit(view.request(Resume()))
    relay.faults.clear()
    with pytest.raises(ThreadBusyError, match="being decided by kim"):
        relayed.submit(view.request(Resume()))
    (entry,) = relayed.decisions(view.thread_id)
    assert ("unconfirmed" in entry.details, relay.count("POST */runs")) == (True, 2)


def test_a_run_that_the_app_has_overtaken_is_cancelled(server, app, relay, relayed):
    view = start(relayed, "stepwise")

    def after_the_app(handler):
        app.runs.wait(view.thread_id, "stepwise")
        # The server's queue is quick, and this keeps the run in it whatever the machine's load.
        handler.body = handler.body.replace(b"{", b'{"after_seconds":60,', 1)
        handler.headers.replace_header("Content-Length", str(len(handler.body)))
        handler.pass_on()

    relay.faults["POST */runs"] = after_the_app
    with pytest.raises(ConflictError, match="Your app changed"):
        relayed.submit(view.request(Resume()))
    assert server.effects(view.thread_id) == ["draft v1", "review v1"]
    assert relayed.get_thread(view.thread_id).thread.status == "paused"


def test_a_run_is_followed_across_a_restart(server, relay, relayed):
    view, lost = start(relayed, "stepwise"), threading.Event()

    def going_down(handler):
        relay.faults = {"*": lambda handler: lost.set()}

    relay.faults["GET */stream"] = going_down
    run = relayed.submit(view.request(Resume())).run
    assert lost.wait(60) and not run.finished
    relay.faults = {}
    assert run.wait(60) and run.error is None
    assert server.effects(view.thread_id) == ["draft v1", "review v1"]


def test_a_server_that_stays_away_ends_the_wait_with_a_message(relay, relayed, monkeypatch):
    view = start(relayed, "stepwise")
    monkeypatch.setattr(runs, "PATIENCE_SECONDS", 0)
    relay.faults["GET */stream"] = lambda handler: relay.faults.update({"*": dropping})
    run = relayed.submit(view.request(Resume())).run
    assert run.wait(60) and "was not sent again" in str(run.error)


def test_the_inbox_starts_with_those_that_wait_and_then_follows_the_server(
    app, relay, relayed, monkeypatch
):
    monkeypatch.setattr(inbox, "_FIRST_PAGE", 2)
    monkeypatch.setattr(inbox, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(inbox, "_COUNT_SECONDS", 0.01)
    waiting = start(relayed, "refunds").thread_id
    idle = [app.threads.create()["thread_id"] for _ in range(5)]
    assert relayed.poll().indexing
    assert [row.next != () for row in relayed.list_threads()] == [True]

    def listed():
        relayed.poll(60)
        return {row.thread_id for row in relayed.list_threads()}

    assert listed() >= {waiting, *idle}
    relay.faults["*"] = dropping
    with pytest.raises(StorageError):
        until(lambda: not listed())
    relay.faults.clear()
    app.threads.delete(idle[0])
    added = app.threads.create()["thread_id"]
    until(lambda: listed() & {idle[0], added} == {added})


def test_a_key_that_may_not_see_the_graph_still_decides(server, relay, relayed, connect):
    view = start(relayed, "stepwise")
    relay.faults["GET /assistants*"] = answering(403)
    limited = connect(relay.url)
    assert decide(limited, limited.get_thread(view.thread_id), Resume()).head.next == ("publish",)
    assert server.effects(view.thread_id) == ["draft v1", "review v1"]

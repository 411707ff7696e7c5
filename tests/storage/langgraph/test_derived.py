"""What is worked out on reading: proposals, statuses, and the time and tokens of steps."""

import sqlite3
import time
from contextlib import closing, suppress
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.errors import NodeInterrupt
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import Command, Overwrite, interrupt

from pausepoint.engine.checkpoint.records import checkpoint_config
from pausepoint.engine.checkpoint.team import ServedGraph
from pausepoint.engine.checkpoint.threads import Approval, QueuedRequest, Settings, Shape
from pausepoint.engine.errors import StorageError
from pausepoint.engine.proposals.filters import parse_filter
from pausepoint.storage.langgraph import KnownGraph, open_checkpointer, open_database
from tests.console.backends.langgraph.apps import REQUEST, agent, ask, at, build, editorial
from tests.storage.langgraph.files import Mirror, record

EDITORIAL = Shape(nodes=["draft", "review", "publish"], edges=[], channels={}, subgraphs={})


def found(reader, text):
    return [row.thread_id for row in reader.list_threads(parse_filter(text))]


def test_rows_lead_with_the_action_and_take_every_filter(app):
    graph = build("pay", pay=lambda state: interrupt({"amount": int(state["text"])})).compile()
    for amount in ("900", "20", "1800"):
        app.start(graph, {"text": amount}, f"pay-{amount}")
    app.start(agent(), REQUEST, "agent")
    reader = app.reader()
    (row,) = reader.list_threads(parse_filter("tool:email"))
    assert row.headline[:3] == ("refund", {"order": "A-17", "amount": 120}, 2)
    assert found(reader, "amount>100 sort:-amount") == ["pay-1800", "pay-900", "agent"]
    assert found(reader, "node:pay sort:amount age<1h") == ["pay-20", "pay-900", "pay-1800"]
    assert (found(reader, "a-17"), found(reader, "age>1h")) == (["agent"], [])


def test_an_edit_by_the_app_does_not_start_the_wait_again(app):
    app.start(editorial())
    since = app.reader().get_thread("t").proposal.since
    app.bound.update_state(at(), {"text": "v2"})
    thread = app.reader().get_thread("t")
    assert (thread.proposal.since, thread.proposal.state_fields["text"]) == (since, "v2")
    assert thread.updated_at > since


def test_a_queued_request_and_approvals_count_until_the_app_moves_the_thread(app):
    app.start(build("q", q=ask("q", 2)).compile())
    reader, approvals = app.reader(), (Approval("ana", 1.0, "digest"),)
    queued = QueuedRequest({"kind": "resume"}, "kim", 2.0, "paused")
    seen = reader.list_threads()[0].revision
    record(
        reader, "t", "answer", status="queued", queued=queued, approvals=approvals, refusal="No."
    )
    (row,), thread = reader.list_threads(), reader.get_thread("t")
    assert (row.status, row.approvals, row.revision != seen) == ("queued", 1, True)
    assert (thread.queued, thread.refusal, thread.gate.reason) == (queued, "No.", "question")
    app.invoke(Command(resume=1))
    thread = reader.get_thread("t")
    assert (thread.status, thread.queued, thread.approvals) == ("paused", None, ())
    assert reader.count_threads() == {"paused": 1}


def test_a_graph_that_workers_serve_explains_its_breakpoints_without_code(app):
    app.start(editorial())
    reader, worker = app.reader(), app.reader()
    assert reader.count_threads() == {"unfinished": 1}
    with worker.side_store.team.serve("w", [ServedGraph("editorial", EDITORIAL, ("review",))]):
        assert [(row.status, row.graph) for row in reader.list_threads()] == [
            ("paused", "editorial")
        ]


def test_the_breakpoints_in_force_are_the_graphs_with_a_reviewers_changes(app):
    app.start(editorial())
    reader = app.reader()
    reader.learn(KnownGraph("editorial", EDITORIAL, ("review", "publish"), (), (), {}))
    changed = Settings(added=((), ("review",)), cleared=(("publish",), ()))
    record(reader, "t", "breakpoints", settings=changed)
    assert reader.get_thread("t").settings[:2] == (("review",), ("review",))


def test_a_graph_that_fits_does_not_take_a_thread_that_names_another(app):
    app.start(editorial(), configurable={"graph_id": "sandbox", "tenant": "acme"})
    reader = app.reader()
    reader.learn(KnownGraph("live", EDITORIAL, ("review",), (), (), {}))
    thread = reader.get_thread("t")
    assert (thread.graph, thread.settings.named) == ("sandbox", True)
    assert dict(thread.settings.configurable)["tenant"] == "acme"
    reader.learn(KnownGraph("trial", EDITORIAL, ("review",), (), (), {}, key="sandbox"))
    assert reader.get_thread("t").graph == "trial"


def test_the_record_of_an_app_that_encrypts_holds_no_failure(app):
    app.saver.serde = EncryptedSerializer(Mirror())
    with pytest.raises(ValueError, match="card 4242"):
        app.start(build("a", a=lambda state: int("card 4242")).compile())
    reader = app.reader()
    reader.learn(
        KnownGraph("g", Shape(EDITORIAL, nodes=["a"]), (), (), (), {}, decrypt=Mirror().decrypt)
    )
    assert "card 4242" in reader.get_thread("t").failure.message
    assert "card 4242" not in repr(reader.derive("t", None).next_record())


@pytest.mark.filterwarnings("ignore:NodeInterrupt is deprecated")
@pytest.mark.parametrize("depth", [0, 1], ids=["in the graph", "in a subgraph"])
def test_a_node_interrupt_is_a_pause_that_takes_no_answer(app, depth):
    def pay(state):
        raise NodeInterrupt("Over the limit")

    graph = build("pay", pay=pay).compile()
    app.start(build("child", child=graph).compile() if depth else graph)
    reader = app.reader()
    thread, pause = reader.get_thread("t"), reader.get_pause("t")
    assert (thread.status, pause.reason, pause.nodes) == ("paused", "before", ("pay",))
    assert (pause.interrupts, thread.proposal.headline.fields["stopped"]) == ((), "Over the limit")
    assert [each.path for each in thread.proposal.actions] == [("child", "pay")[1 - depth :]]


class Chat(TypedDict):
    messages: Annotated[list, DeltaChannel(lambda old, new: [*old, *(m for w in new for m in w)])]


def test_a_conversation_in_a_delta_channel_is_read_as_its_writes_with_its_calls(app):
    call = {"name": "refund", "args": {"amount": 5}, "id": "c"}
    nodes = {
        "reset": lambda state: {"messages": Overwrite(["summary"])},
        "model": lambda state: {"messages": [AIMessage("", tool_calls=[call])]},
    }
    graph = build("reset model tools", state=Chat, **nodes).compile(interrupt_before=["tools"])
    app.start(graph, {"messages": ["hello"]})
    reader = app.reader()
    shown = reader.inspect(checkpoint_config("t")).checkpoint["channel_values"]["messages"].fields
    assert (shown["last_snapshot"], [each.name for each in shown["writes"]]) == (
        ["summary"],
        ["AIMessage"],
    )
    assert reader.get_thread("t").proposal.tools == ("refund",)


def test_a_checkpointers_parallel_writes_to_a_delta_channel_keep_the_order_of_their_step():
    builder, saver = StateGraph(Chat), InMemorySaver()
    for name in "abcdefgh":
        builder.add_node(name, lambda _, name=name: {"messages": [name]}).set_entry_point(name)
    builder.compile(saver).invoke({}, checkpoint_config("t"))
    with open_checkpointer(saver) as reader:
        shown = reader.inspect(checkpoint_config("t")).checkpoint["channel_values"]["messages"]
    assert shown.fields["writes"] == [*"abcdefgh"]


def test_steps_have_their_time_and_tokens_but_a_wait_is_not_counted(app):
    def model(state):
        time.sleep(0.05)
        usage = {"input_tokens": 900, "output_tokens": 70, "total_tokens": 970}
        return {"messages": [AIMessage("Hi", id="reply", usage_metadata=usage)]}

    nodes = {"model": model, "echo": lambda state: state, "held": lambda state: None}
    graph = build("model echo held", state=MessagesState, **nodes)
    app.start(graph.compile(interrupt_before=["held"]), {"messages": "Hello"})
    app.invoke(None)
    reader = app.reader()
    held, echo, answered, *_ = reader.list_history("t")
    assert (held.usage, echo.usage[0][2:], answered.usage[0][2:]) == ((), (0, 0), (900, 70))
    assert answered.usage[0].seconds >= 0.05
    assert reader.list_history("t", before=held.id, limit=1) == [echo]


def test_the_side_file_of_another_checkpointer_depends_on_the_project_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))

    def place(project, folder):
        monkeypatch.chdir(folder)
        with open_checkpointer(InMemorySaver(), project=project) as reader:
            return reader.side_store.location

    assert place("/srv/shop", tmp_path) == place("/srv/shop", "/") != place("/srv/desk", "/")


def test_a_file_from_langgraph_0_1_is_called_that(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.execute("CREATE TABLE checkpoints (thread_id, thread_ts, parent_ts, checkpoint)")
    with pytest.raises(StorageError, match=r"written by LangGraph 0\.1"):
        open_database(str(tmp_path / "old.db"))


@pytest.mark.parametrize(
    ("handler", "status", "questions"),
    [
        (lambda state: {"log": ["handled"]}, "paused", ["q 0?"]),
        (ask("handler"), "paused", ["handler 0?", "q 0?"]),
        (lambda state: {}["key"], "failed", []),
    ],
    ids=["returns", "asks", "raises"],
)
def test_an_error_counts_only_if_its_handler_fails_too(app, handler, status, questions):
    builder = build("q", q=ask("q")).add_node("pay", lambda state: 1 / 0, error_handler=handler)
    with suppress(KeyError):
        app.start(builder.set_entry_point("pay").compile())
    thread = app.reader().get_thread("t")
    asked = [each.payload for each in thread.proposal.actions if each.kind == "question"]
    assert (thread.status, set(thread.next)) == (status, {"pay", "q"})
    assert thread.failure.type == "KeyError" if status == "failed" else asked == questions

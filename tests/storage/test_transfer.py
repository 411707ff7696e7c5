import dataclasses
import random
import sys
from contextlib import suppress

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from pausepoint.engine import Command, MessagesState, interrupt
from pausepoint.engine.checkpoint.threads import Approval, QueuedRequest
from pausepoint.engine.errors import (
    ConflictError,
    DamagedDataError,
    PausepointError,
    StorageError,
    ThreadBusyError,
    UnknownThreadError,
    UnsupportedFeatureError,
)
from pausepoint.storage import InMemorySaver, SqliteSaver, transfer
from pausepoint.storage.codec import decode, encode
from pausepoint.storage.format import EXPORT_MARK, Archive
from pausepoint.storage.transfer import export_thread, import_thread
from tests.scale import scale
from tests.storage.savers import FourMethodSaver, line, loop, text, thread

HEADER = len(EXPORT_MARK) + 2


def asker(saver):
    inner = line(None, ask=lambda state: {"value": interrupt("Pay?")})
    return line(saver, ["inner"], write=lambda state: {"log": [text(1)]}, inner=inner)


def waiting_in_a_subgraph(saver):
    graph = asker(saver)
    graph.invoke({"log": [text(0)]}, thread())
    graph.update_state(thread(), {"value": text(2)}, reviewer="sam", note="typo")
    graph.invoke(None, thread(), reviewer="kim")
    return saver


def contents(saver, name="t"):
    saved = (saver.read(each.config) for each in saver.list(thread(name)))
    return [(each.checkpoint, each.metadata, each.pending_writes) for each in saved]


@pytest.fixture
def file(tmp_path):
    export_thread(waiting_in_a_subgraph(InMemorySaver()), "t", tmp_path / "t.thread")
    return tmp_path / "t.thread"


@pytest.mark.parametrize("other", [InMemorySaver, FourMethodSaver])
def test_a_thread_arrives_whole_and_can_be_resumed(saver, other, tmp_path):
    source = waiting_in_a_subgraph(other())
    export_thread(source, "t", tmp_path / "out")
    assert import_thread(saver, tmp_path / "out", reviewer="lee") == "t"
    assert saver.get_thread("t") == source.get_thread("t")
    assert contents(saver) == contents(source)
    arrival, *log = saver.list_decisions("t")
    assert (arrival.action, arrival.reviewer) == ("import", "lee")
    assert [dataclasses.replace(each, number=0) for each in log] == [
        dataclasses.replace(each, number=0, details={**each.details, "imported": True})
        for each in source.list_decisions("t")
    ]
    assert asker(saver).invoke(Command(resume="yes"), thread())["value"] == "yes"


def test_every_store_exports_and_a_thread_can_take_another_id(saver, tmp_path):
    export_thread(waiting_in_a_subgraph(saver), "t", tmp_path / "out")
    assert import_thread(saver, tmp_path / "out", thread_id="copy") == "copy"
    assert contents(saver, "copy") == contents(saver)
    assert {each.thread_id for each in saver.list_decisions("copy")} == {"copy"}
    assert (tmp_path / "out").stat().st_mode & 0o077 == 0


def test_a_langgraph_thread_can_be_browsed_and_resumed_here(tmp_path):
    from langgraph.checkpoint.sqlite import SqliteSaver as TheirSaver
    from langgraph.graph import MessagesState as TheirState
    from langgraph.graph import StateGraph

    from pausepoint.storage.langgraph import open_file

    def send(state):
        return {"messages": [AIMessage(f"Sent {state['messages'][-1].content}")]}

    builder = StateGraph(TheirState).add_sequence([("draft", send), ("send", send)])
    with TheirSaver.from_conn_string(str(tmp_path / "app.db")) as theirs:
        graph = builder.add_edge("__start__", "draft").compile(theirs, interrupt_before=["send"])
        graph.invoke({"messages": [HumanMessage("hi")]}, thread())
    with open_file(tmp_path / "app.db") as reader:
        export_thread(reader, "t", tmp_path / "out")
        history = reader.list_history("t")
    saver = InMemorySaver()
    import_thread(saver, tmp_path / "out")
    assert saver.list_history("t")[0][4:] == history[0][4:]
    ours = line(saver, ["send"], MessagesState, draft=send, send=send)
    said = [each.content for each in ours.invoke(None, thread())["messages"]]
    assert said == ["hi", "Sent hi", "Sent Sent hi"]


@pytest.mark.parametrize("source", [InMemorySaver, FourMethodSaver])
def test_the_file_holds_a_long_conversation_once(source, tmp_path):
    saver = source()
    loop(saver, 60, lambda state, n: {"log": [text(n, 2000)]}).invoke({"log": []}, thread())
    export_thread(saver, "t", tmp_path / "out")
    assert (tmp_path / "out").stat().st_size < 1.5 * 60 * 2000


def test_a_thread_that_is_there_is_not_replaced(file):
    saver = InMemorySaver()
    line(saver, a=lambda state: None).invoke({"value": "mine"}, thread())
    before = contents(saver)
    with pytest.raises(ConflictError, match="already is a thread 't'"):
        import_thread(saver, file)
    assert (contents(saver), saver.list_decisions()) == (before, [])


def test_an_export_replaces_only_an_earlier_export(path, file):
    with SqliteSaver(path) as saver:
        export_thread(waiting_in_a_subgraph(saver), "t", file)
        with pytest.raises(StorageError, match="is not an exported thread"):
            export_thread(saver, "t", path)
        assert import_thread(saver, file, thread_id="copy") == "copy"
        assert contents(saver, "copy") == contents(saver)


def test_a_thread_that_changes_meanwhile_is_not_exported_in_part(tmp_path):
    class Racing(InMemorySaver):
        def archive(self, thread_id):
            asker(self).invoke(Command(resume="yes"), thread())
            return super().archive(thread_id)

    with pytest.raises(ThreadBusyError, match="changed while it was exported"):
        export_thread(waiting_in_a_subgraph(Racing()), "t", tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_no_decision_arrives_that_a_worker_would_carry_out(tmp_path):
    source, saver = waiting_in_a_subgraph(InMemorySaver()), InMemorySaver()
    with source.claim("t") as session:
        queued = QueuedRequest({"action": "resume"}, "sam", 1.0, "paused")
        approvals = (Approval("kim", 1.0, "digest"),)
        record = session.thread._replace(status="queued", queued=queued, approvals=approvals)
        session.commit([session.prepare_thread(record)])
    export_thread(source, "t", tmp_path / "out")
    arrived = saver.get_thread(import_thread(saver, tmp_path / "out"))
    assert (arrived.status, arrived.queued, arrived.approvals) == ("paused", None, ())


def test_importing_builds_no_value(tmp_path, monkeypatch):
    source = InMemorySaver()
    line(source, a=lambda state: None).invoke(
        {"value": pytest.importorskip("numpy").ones(2)}, thread()
    )
    export_thread(source, "t", tmp_path / "out")
    monkeypatch.setitem(sys.modules, "numpy.lib.format", object())  # Building would now fail.
    assert import_thread(InMemorySaver(), tmp_path / "out") == "t"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:-1], "damaged or cut short"),
        (lambda data: data[:HEADER], "damaged or cut short"),
        (lambda data: data + b"\n", "damaged or cut short"),
        (lambda data: data.replace(b"typo", b"tyqo"), "damaged or cut short"),
        (lambda data: b"", "not a thread"),
        (lambda data: b'{"thread": "t"}', "not a thread"),
        (lambda data: EXPORT_MARK + b"\0\7" + data[HEADER:], "has format 7.*Upgrade"),
        (lambda data: data + bytes(2**20), "larger than the limit of 1 MiB"),
    ],
)
def test_a_bad_file_is_refused_before_a_database_is_made(spoil, cause, file, path, monkeypatch):
    monkeypatch.setattr(transfer, "MAX_FILE", 2**20)
    file.write_bytes(spoil(file.read_bytes()))
    with SqliteSaver(path) as saver, pytest.raises(StorageError, match=cause):
        import_thread(saver, file)
    assert not path.exists()


def places_in(value):
    keys = range(len(value)) if type(value) is list else value if type(value) is dict else ()
    for key in keys:
        yield value, key
        yield from places_in(value[key])


@pytest.mark.soak
def test_a_file_with_a_right_checksum_and_wrong_parts_is_refused_or_can_be_listed(file):
    whole, chance, refused = file.read_bytes(), random.Random(0), 0
    for _ in range(scale(150, 5000)):
        parts = list(Archive.read(whole[HEADER:]))
        record = parts[0] = decode(parts[0])
        holder, key = chance.choice([*places_in(parts)][1:])
        holder[key] = chance.choice([None, -1, 2**62, "\0", b"\xc1", [], [[1, 0, 2**40]], {"a": 1}])
        file.write_bytes(whole[:HEADER] + Archive(encode(record), *parts[1:]).pack())
        saver = InMemorySaver()
        try:
            name = import_thread(saver, file)
        except PausepointError:
            refused += 1
            assert (saver.list_threads(), saver.list_decisions()) == ([], [])
            continue
        assert len(saver.list_threads()) == 1 and saver.list_history(name, ns=None)
        with suppress(DamagedDataError):
            assert saver.list_decisions() and saver.inspect(thread(name))
    assert refused > 75


def test_what_cannot_be_done_is_said_and_writes_nothing(file, tmp_path):
    with pytest.raises(UnknownThreadError):
        export_thread(InMemorySaver(), "t", tmp_path / "new")
    with pytest.raises(StorageError, match=r"Cannot write .*No such file"):
        export_thread(waiting_in_a_subgraph(InMemorySaver()), "t", tmp_path / "no" / "new")
    with pytest.raises(StorageError, match="cannot be read: No such file"):
        import_thread(InMemorySaver(), tmp_path / "new")
    with pytest.raises(UnsupportedFeatureError, match="Import into SQLite"):
        import_thread(FourMethodSaver(), file)
    with pytest.raises(StorageError, match="A thread id is text of at most"):
        import_thread(InMemorySaver(), file, thread_id="a\0")
    assert list(tmp_path.iterdir()) == [file]

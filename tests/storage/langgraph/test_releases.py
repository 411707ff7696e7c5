import subprocess
import sys

import pytest

from pausepoint.engine.checkpoint.records import checkpoint_config
from pausepoint.engine.checkpoint.threads import ThreadQuery
from pausepoint.engine.primitives import Send
from pausepoint.storage.langgraph import open_file
from tests.storage.langgraph.files import RELEASES, copy_of


@pytest.fixture
def latest(tmp_path):
    with open_file(copy_of("1.3.6", tmp_path)) as reader:
        yield reader


@pytest.mark.parametrize("release", RELEASES)
def test_every_release_gives_the_same_threads(release, tmp_path):
    with open_file(copy_of(release, tmp_path)) as reader:
        rows = {row.thread_id: (row.status, row.next) for row in reader.list_threads()}
        assert rows["done"] == ("done", ())
        assert rows["static"] == ("unfinished", ("publish",))
        assert rows["send"] == ("unfinished", ("w",))
        assert rows["error"] == ("failed", ("publish",))
        assert reader.get_thread("error").failure[:3] == ("publish", "ValueError", "boom")
        done = reader.inspect(checkpoint_config("done"))
        assert done.checkpoint["channel_values"] == {"n": 2}
        assert (done.checkpoint["channel_versions"]["n"], done.writes) == (4, {"publish": {"n": 2}})
        assert [(entry.step, entry.nodes) for entry in reader.list_history("done", limit=2)] == [
            (2, ("publish",)),
            (1, ("a",)),
        ]
        sends = reader.inspect(checkpoint_config("send")).checkpoint["pending_sends"]
        assert sends == [Send("w", {"n": 7})]


@pytest.mark.parametrize("release", RELEASES[1:])
def test_a_question_is_found_at_any_depth(release, tmp_path):
    with open_file(copy_of(release, tmp_path)) as reader:
        assert reader.get_pause("dyn").nodes == ("ask",)
        assert [each.value for each in reader.get_pause("sub").interrupts] == ["ok?"]
        (task,) = reader.get_tasks(reader.inspect(checkpoint_config("sub")))
        ns, _, asker = task.progress.open[0].ns.rpartition("|")
        assert asker.startswith("ask:")
        assert reader.inspect(checkpoint_config("sub", ns)).checkpoint["triggered"] == ["ask"]


def test_answered_questions_are_not_open(latest):
    assert latest.get_pause("dyn_done") is None
    assert [each.value for each in latest.get_pause("par").interrupts] == ["y"]
    assert [each.value for each in latest.get_pause("two_q").interrupts] == ["q2"]


def test_a_delta_value_is_shown_as_its_last_snapshot_and_the_writes_since(latest):
    heads = [checkpoint_config("delta", "", entry.id) for entry in latest.list_history("delta")]
    values = [latest.inspect(each).checkpoint["channel_values"].get("log") for each in heads]
    assert values[0].name == "DeltaChannel"
    assert values[0].fields == {"last_snapshot": ["in", 0, 1], "writes": [2, 3]}
    assert values[2] == ["in", 0, 1]


def test_the_inbox_is_ordered_filtered_and_paged(latest):
    rows = latest.list_threads()
    assert list(dict.fromkeys(row.status for row in rows)) == [
        "paused",
        "failed",
        "unfinished",
        "done",
    ]
    assert latest.list_threads(limit=3, offset=4) == rows[4:7]
    assert latest.count_threads(ThreadQuery(node="ask")) == {"paused": 4, "unfinished": 1}
    assert [row.thread_id for row in latest.list_threads(ThreadQuery(text="BOOM"))] == ["error"]
    assert latest.list_threads(ThreadQuery(("paused",), text="%")) == []


def test_history_is_paged_and_covers_subgraphs(latest):
    entries = latest.list_history("sub_twice", ns=None)
    assert len({entry.ns for entry in entries}) == 3
    assert latest.list_history("sub_twice", ns=None, before=entries[2].id, limit=2) == entries[3:5]


def test_browsing_imports_neither_langgraph_nor_langchain(tmp_path):
    script = (
        "import sys; from pausepoint.storage.langgraph import open_file;"
        "reader = open_file(sys.argv[1]);"
        "[reader.get_pause(row.thread_id) for row in reader.list_threads()];"
        "print([name for name in sys.modules if name.startswith(('langgraph', 'langchain'))])"
    )
    command = [sys.executable, "-c", script, copy_of("1.3.6", tmp_path)]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "[]\n"

import random
import sqlite3
import threading
from contextlib import closing, suppress

import pytest
from langgraph.types import Command

from pausepoint.engine.checkpoint.records import checkpoint_config
from pausepoint.engine.errors import DamagedDataError, StorageError
from pausepoint.storage.langgraph import file, index, is_langgraph_file, open_file
from tests.console.backends.langgraph.apps import App, ask, build, editorial
from tests.scale import scale
from tests.storage.langgraph.files import copy_of


def browse(reader):
    for row in reader.list_threads():
        with suppress(StorageError):
            reader.get_pause(row.thread_id)
            for entry in reader.list_history(row.thread_id, ns=None, limit=3):
                if saved := reader.inspect(checkpoint_config(row.thread_id, entry.ns, entry.id)):
                    reader.get_tasks(saved)


def statuses(reader):
    return {row.thread_id: row.status for row in reader.list_threads()}


def test_browsing_creates_and_changes_nothing(tmp_path):
    path = copy_of("1.3.6", tmp_path)
    before = path.read_bytes()
    with open_file(path) as reader:
        browse(reader)
        assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == before


def test_other_files_are_not_taken_for_langgraphs(tmp_path):
    (tmp_path / "text").write_text("not a database, but long enough to have a header" * 9)
    with closing(sqlite3.connect(tmp_path / "other")) as connection:
        connection.execute("CREATE TABLE checkpoints (x)")
    for name in ("text", "other", "missing", "."):
        assert not is_langgraph_file(tmp_path / name)
        with pytest.raises(StorageError):
            open_file(tmp_path / name)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["other", "text"]


def test_a_name_with_url_characters_opens(tmp_path):
    assert is_langgraph_file(copy_of("1.3.6", tmp_path).rename(tmp_path / "a?b#c %20é.db"))


def test_the_inbox_follows_an_app_that_starts_writes_deletes_and_stops(tmp_path):
    path, graph = copy_of("0.6.11", tmp_path), build("q", q=ask("q", 2)).compile()
    with open_file(path) as reader:
        assert "t" not in statuses(reader)
        with App(path) as app:
            for change, expected in (
                (lambda: app.start(graph), "q 0?"),
                (lambda: app.invoke(Command(resume=1)), "q 1?"),
            ):
                token = reader.change_token()
                change()
                assert reader.change_token() != token
                assert reader.list_threads(limit=1)[0].summary == expected
            app.saver.delete_thread("done")
            assert "done" not in statuses(reader)
            app.saver.delete_thread("t")
            app.start(graph, thread_id="u")
            assert {"t", "u"} & statuses(reader).keys() == {"u"}
        with App(path) as app:
            app.start(editorial(), thread_id="v")
        assert statuses(reader)["v"] == "unfinished"


def test_an_app_that_came_and_went_between_two_reads_is_noticed(tmp_path):
    path = copy_of("1.3.6", tmp_path)
    with open_file(path) as reader:
        token = reader.change_token()
        with App(path) as app:
            app.start(editorial())
        assert (reader.change_token() != token, statuses(reader)["t"]) == (True, "unfinished")


def test_reading_goes_on_while_the_app_writes(app):
    app.start(build("a b c").compile())
    reader = app.reader()
    writer = threading.Thread(target=lambda: [app.invoke({}, str(n)) for n in range(30)])
    writer.start()
    while writer.is_alive():
        reader.catch_up(0.01)
        assert not any(row.damaged for row in reader.list_threads())
    assert reader.catch_up(60) is None
    assert reader.count_threads() == {"done": 31}


def test_statuses_fill_in_with_progress_and_the_latest_threads_come_first(tmp_path, monkeypatch):
    monkeypatch.setattr(file, "_PAGE", 4)
    monkeypatch.setattr(index, "_BATCH", 1)
    monkeypatch.setattr(index, "_SWEEP_BATCH", 1)
    with open_file(copy_of("1.3.6", tmp_path)) as reader:
        assert reader.catch_up(0) == (0, 0)
        assert 0 < len(reader.list_threads()) < 5
        assert "killed" in statuses(reader)
        token = reader.change_token()
        progress = list(iter(lambda: reader.catch_up(0), None))
        assert progress == sorted(progress) and progress[-1] == (18, 18)
        assert (len(reader.list_threads()), reader.change_token() != token) == (18, True)


@pytest.mark.parametrize(
    "damage",
    [
        "checkpoint = substr(checkpoint, 1, 40)",
        "checkpoint = x'9101'",
        "checkpoint = NULL",
        "metadata = '[1]'",
        """metadata = '{"step": "x"}'""",
    ],
)
def test_one_damaged_thread_is_marked_and_the_rest_work(tmp_path, damage):
    path = copy_of("1.3.6", tmp_path)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(f"UPDATE checkpoints SET {damage} WHERE thread_id = 'dyn'")
    with open_file(path) as reader:
        rows = reader.list_threads()
        assert ([row.thread_id for row in rows if row.damaged], len(rows)) == (["dyn"], 18)
        with pytest.raises(DamagedDataError, match="'dyn'"):
            reader.get_thread("dyn")


@pytest.mark.soak
@pytest.mark.parametrize("release", ["0.2.14", "0.2.76", "1.3.6"])
def test_changed_bytes_give_only_our_own_errors(tmp_path, release):
    path = copy_of(release, tmp_path)
    original, opened = path.read_bytes(), 0
    for seed in range(scale(25, 2000)):
        chance, data = random.Random(seed), bytearray(original)
        for _ in range(chance.choice([3, 30, 100])):
            data[chance.randrange(4096, len(data))] = chance.randrange(256)
        path.write_bytes(data)
        with suppress(StorageError), open_file(path) as reader:
            browse(reader)
            opened += 1
    assert opened

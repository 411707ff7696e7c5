"""A growing value is kept in few pieces, and every checkpoint reads back whole meanwhile."""

import threading

import pytest

from pausepoint.engine import Overwrite
from pausepoint.storage import SqliteSaver
from tests.storage.savers import line, loop, text, thread


def talker(saver, steps, size=500):
    return loop(saver, steps, lambda state, n: {"log": [text(len(state["log"]), size)]})


def pieces(saver, name="t"):
    return saver._backend.piece_sizes(saver._backend.entry(name).key)


@pytest.mark.parametrize(("runs", "steps"), [(1, 300), (100, 3)])
def test_a_conversation_is_in_few_pieces_and_its_history_is_whole(saver, runs, steps):
    graph = talker(saver, steps)
    for _ in range(runs):
        graph.invoke({"log": []}, thread())
    said = [text(n) for n in range(300)]
    logs = [each.values["log"] for each in graph.get_state_history(thread())]
    assert logs[0] == said
    assert all(log == said[: len(log)] for log in logs)
    assert len(pieces(saver)) < 45


def test_a_branch_and_the_line_it_left_both_grow(saver):
    graph = talker(saver, 70, 2000)
    graph.invoke({"log": []}, thread())
    first, *earlier = graph.get_state_history(thread())
    branch = graph.update_state(earlier[30].config, {"log": ["other"]})
    final = graph.invoke({"log": []}, branch)
    assert graph.get_state(thread()).values == final
    assert graph.get_state(first.config).values == first.values
    assert graph.invoke({"log": []}, first.config)["log"] == [text(n, 2000) for n in range(140)]
    assert graph.get_state(thread()).values["log"] == [text(n, 2000) for n in range(140)]


def test_a_reader_sees_whole_values_while_pieces_are_joined(saver):
    graph, said = talker(saver, 400), [text(n) for n in range(400)]
    writer = threading.Thread(target=graph.invoke, args=({"log": []}, thread()))
    writer.start()
    log = []
    while writer.is_alive() or len(log) < 400:
        for snapshot in graph.get_state_history(thread(), limit=1):
            log = snapshot.values["log"]
            assert log == said[: len(log)]
    writer.join()


def test_a_fork_holds_none_of_the_later_text(path):
    with SqliteSaver(path) as saver:
        graph = talker(saver, 6)
        graph.invoke({"log": []}, thread())
        early = next(s for s in graph.get_state_history(thread()) if len(s.values["log"]) == 3)
        graph.fork(early.config, "fork")
        assert graph.get_state(thread("fork")).values == early.values
        assert sum(size for _, _, size in pieces(saver, "fork")) < 4 * 500


def test_pruning_removes_text_that_shares_a_piece_with_what_stays(saver):
    def slide(state):
        return {"log": Overwrite([*state["log"][-3:], text(next(numbers))])}

    numbers = iter(range(100))
    graph = line(saver, slide=slide)
    for _ in range(60):
        final = graph.invoke({}, thread())
    saver.prune(keep_last=1)
    assert graph.get_state(thread()).values == final
    assert sum(size for _, _, size in pieces(saver)) < 5 * 500
    assert graph.invoke({}, thread()) == graph.get_state(thread()).values

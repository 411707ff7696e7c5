from datetime import timedelta

import pytest

from pausepoint.engine import Command, Overwrite, interrupt
from pausepoint.engine.checkpoint.proposal import Proposal, ProposedAction
from pausepoint.engine.checkpoint.records import Unreadable
from pausepoint.engine.checkpoint.threads import Decision
from pausepoint.engine.errors import (
    StaleRevisionError,
    ThreadBusyError,
    UnknownThreadError,
    UnsupportedFeatureError,
)
from pausepoint.storage import SqliteSaver
from tests.storage.savers import FourMethodSaver, line, loop, text, thread


def talker(saver, steps=40):
    return loop(saver, steps, lambda state, n: {"log": [text(n)], "value": text(-n - 1, 3000)})


def contents(saver, name="t"):
    return [(s.checkpoint, s.metadata, s.pending_writes) for s in saver.list(thread(name))]


def test_deleting_leaves_forks_whole_and_the_log_without_values(saver):
    graph = talker(saver)
    graph.invoke({"log": []}, thread())
    graph.update_state(thread(), {"value": "private"}, reviewer="sam")
    graph.fork(graph.get_state(thread()).config, "fork")
    copied = contents(saver, "fork")
    saver.delete_thread("t", reviewer="kim")
    assert (saver.get_thread("t"), contents(saver)) == (None, [])
    assert contents(saver, "fork") == copied
    deletion, *_, edit = saver.list_decisions("t")
    assert (deletion.action, deletion.reviewer) == ("delete", "kim")
    assert (edit.reviewer, edit.erased, edit.after) == (
        "sam",
        True,
        {"value": Unreadable("erased")},
    )
    assert line(saver, a=lambda state: None).invoke({"log": [1]}, thread()) == {"log": [1]}


def test_pruning_keeps_a_proposals_title_and_fields_until_the_thread_is_deleted(saver):
    call = ProposedAction("call", ("a",), "pay", "1", payload={"card": 4111}, fields={"sum": 5})
    proposal = Proposal(None, "pay", (call,), {}, 1.0)
    talker(saver, 1).invoke({"log": []}, thread())
    with saver.claim("t") as session:
        approval = Decision("t", "approve", "sam", 1.0, "", "", proposal=proposal)
        session.commit([session.prepare_decision(approval)])
    saver.prune()
    pruning, kept = saver.list_decisions("t")
    assert (kept.proposal, kept.erased, pruning.erased) == (
        proposal.without_payloads(),
        True,
        False,
    )
    saver.delete_thread("t")
    deletion, _, erased = saver.list_decisions("t", values=False)
    assert (deletion.action, erased.reviewer, erased.proposal) == ("delete", "sam", None)
    assert erased.erased and saver.list_threads() == []
    with pytest.raises(UnknownThreadError):
        saver.delete_thread("t")


def test_an_unknown_or_held_thread_is_not_deleted(saver):
    with pytest.raises(UnknownThreadError, match="'t'"):
        saver.delete_thread("t")
    talker(saver, 1).invoke({"log": []}, thread())
    session = saver.claim("t")
    with pytest.raises(ThreadBusyError):
        saver.delete_thread("t")
    assert saver.prune() == ((), (), 0)
    session.release()
    assert saver.get_thread("t").status == "done"


def test_pruning_takes_only_finished_threads_that_are_old_enough(saver):
    graph = line(saver, ["b"], a=lambda state: None, b=lambda state: None)
    for name in ("paused", "done", "rejected"):
        graph.invoke({"value": 1}, thread(name))
    graph.invoke(None, thread("done"))
    graph.reject(thread("rejected"), "no")
    assert saver.prune(older_than=timedelta(hours=1)) == ((), (), 0)
    count = len(contents(saver, "done") + contents(saver, "rejected"))
    assert saver.prune(dry_run=True) == (("done", "rejected"), (), count)
    assert len(saver.list_threads()) == 3
    shown = []
    assert saver.prune(progress=lambda *at: shown.append(at)) == (("done", "rejected"), (), count)
    assert shown == [(1, 2), (2, 2)]
    assert [row.thread_id for row in saver.list_threads()] == ["paused"]


def test_the_last_checkpoints_and_the_log_stay_whole_and_can_be_run_on(saver):
    graph = talker(saver)
    graph.invoke({"log": []}, thread())
    graph.update_state(thread(), {"log": Overwrite([text("edit")])}, as_node="step")
    graph.invoke({"log": []}, thread())
    before, log = contents(saver), saver.list_decisions("t")
    assert saver.prune(keep_last=5) == ((), ("t",), len(before) - 5)
    assert contents(saver) == before[:5]
    assert saver.list_decisions("t")[1:] == log
    assert saver.prune(keep_last=5) == ((), (), 0)
    final = graph.invoke({"log": []}, thread())
    assert graph.get_state(thread()).values == final
    assert len(final["log"]) == 81


@pytest.mark.parametrize("steps", [20, 200])
def test_a_history_that_is_pruned_while_it_is_read_just_ends(saver, steps):
    talker(saver, steps).invoke({"log": []}, thread())
    whole, reading = list(saver.list(thread())), saver.list(thread())
    first = next(reading)
    saver.prune(keep_last=2)
    read = [first, *reading]
    assert [each.checkpoint for each in read] == [each.checkpoint for each in whole[: len(read)]]
    assert not saver.list_threads()[0].damaged


def test_trimming_keeps_the_subgraphs_under_what_is_kept(saver):
    inner = line(None, ask=lambda state: {"value": interrupt("?")})
    graph = line(saver, early=line(None, a=lambda state: None), late=inner)
    graph.invoke({"log": [text(0)]}, thread())
    graph.invoke(Command(resume="yes"), thread())
    before = contents(saver)
    saver.prune(keep_last=2)
    assert {e.ns.partition(":")[0] for e in saver.list_history("t", ns=None)} == {"", "late"}
    assert all(kept in before for kept in contents(saver))


@pytest.mark.parametrize("options", [{}, {"keep_last": 1}])
def test_pruning_gives_the_space_back(path, options):
    with SqliteSaver(path) as saver:
        talker(saver, 400).invoke({"log": []}, thread())
    full = path.stat().st_size
    with SqliteSaver(path) as saver:
        saver.prune(**options)
        assert sum(file.stat().st_size for file in path.parent.iterdir()) < full / 2


@pytest.mark.parametrize("options", [{"keep_last": 0}, {"older_than": timedelta(days=-1)}])
def test_a_senseless_limit_prunes_nothing(path, options):
    with SqliteSaver(path) as saver, pytest.raises(ValueError, match=next(iter(options))):
        saver.prune(**options)


def test_a_four_method_saver_says_that_it_cannot_remove():
    with pytest.raises(UnsupportedFeatureError, match="Write `delete_thread`"):
        FourMethodSaver().delete_thread("t")


def test_a_thread_that_changed_after_it_was_read_is_not_deleted(saver):
    graph = talker(saver, 1)
    graph.invoke({"log": []}, thread())
    seen = saver.get_thread("t").revision
    graph.update_state(thread(), {"value": "new"})
    with pytest.raises(StaleRevisionError, match="Nothing was deleted"):
        saver.delete_thread("t", expect=seen)
    saver.delete_thread("t", expect=saver.get_thread("t").revision)
    assert saver.get_thread("t") is None

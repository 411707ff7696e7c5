"""A database written by any format version opens whole, and its threads go on."""

import pytest

from pausepoint.engine import Command
from pausepoint.engine.proposals.filters import parse_filter
from pausepoint.storage import open_saver
from pausepoint.storage.compact.backend import FORMAT_VERSION
from pausepoint.storage.store import store_of
from tests import servers
from tests.storage.formats.dumps import restore
from tests.storage.formats.make import RULES, VALUES, askers, chat, counter, gated, item, refunds
from tests.storage.savers import thread


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def version(request):
    return request.param


@pytest.fixture(params=servers.STORED)
def saver(request, version, tmp_path):
    with open_saver(restore(request.param, version, tmp_path), create=False) as saver:
        yield saver


def test_the_inbox_and_the_log_are_whole(saver, version):
    assert {row.thread_id: row.status for row in saver.list_threads() if not row.damaged} == {
        **dict.fromkeys(["values", "fork", "questions"], "paused"),
        **dict.fromkeys(["long", "chat"], "done"),
        "rejected": "rejected",
        **({"large": "paused", "queued": "queued"} if version > 1 else {}),
    }
    log = [entry for entry in saver.list_decisions() if entry.thread_id not in ("", "large")]
    rejection, answer, *_, edit = log
    assert (rejection.reviewer, rejection.note) == ("kim", "Too early.")
    assert (list(answer.before.values()), list(answer.after.values())) == (["a?"], ["yes"])
    assert (edit.before, edit.after) == ({"log": ["a"]}, {"log": ["A"]})
    assert saver.get_thread("values").shape["nodes"] == ["a", "b"]


def test_values_come_back_as_they_were_and_the_run_resumes(saver):
    assert saver.get_tuple(thread("values")).metadata["team"] == "sales"
    final = gated(saver).invoke(None, thread("values"))
    assert (repr(final["value"]), final["log"]) == (repr(VALUES), ["A", "b"])
    question, reply = chat(saver).get_state(thread("chat")).values["messages"]
    assert (question.content, reply.tool_calls[0]["args"]) == (item(0), {"for": "tea"})


@pytest.mark.parametrize(("name", "length"), [("long", 50), ("fork", 25)])
def test_every_step_of_a_long_thread_and_its_fork_is_there(saver, name, length):
    logs = [each.values["log"] for each in counter(saver).get_state_history(thread(name))]
    expected = {tuple(map(item, range(count))) for count in range(length + 1)}
    assert set(map(tuple, logs)) == expected


def test_half_answered_questions_in_subgraphs_can_be_finished(saver):
    graph = askers(saver)
    while pause := graph.get_pause(thread("questions")):
        answers = {question.id: question.value.upper() for question in pause.interrupts}
        final = graph.invoke(Command(resume=answers), thread("questions"))
    assert final["log"] == ["yes", "SURE?", "B?", "SURE?", "plain"]


def test_a_fork_from_the_middle_runs_to_the_end(saver):
    # It holds 25 items, and a new counter takes 50 steps from wherever it starts.
    assert counter(saver).invoke(None, thread("fork"))["log"] == list(map(item, range(75)))


@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
def test_proposals_rules_approvals_jobs_and_items_are_there(saver):
    (row,) = saver.list_threads(parse_filter("value.amount>1000"))
    assert (row.thread_id, row.approvals, row.headline.title) == ("large", 1, "pay")
    assert (saver.team.get_rules(), [*saver.team.served_graphs()]) == (RULES, ["refunds"])
    assert [each.thread_id for each in saver.team.due("run", ["refunds"], 5)] == ["queued"]
    assert saver.get_thread("queued").queued.reviewer == "sam"
    assert store_of(saver).get(("users", "sam"), "likes").value == {"drink": "tea"}
    assert refunds(saver).invoke(None, thread("large"), reviewer="sam")["log"] == ["paid"]
    second, first = saver.list_decisions("large")
    assert (first.reviewer, first.rule, second.outcome) == ("kim", "large refunds", "done")
    assert first.proposal == second.proposal

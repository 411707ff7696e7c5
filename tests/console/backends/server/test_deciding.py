"""Decisions on a real server: what runs, once, and what is on record."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from pausepoint.console.backends.server import locks
from pausepoint.console.review.deciding import answer, approval, rejection
from pausepoint.console.review.errors import OtherGraphError, RequestError, UnavailableError
from pausepoint.console.review.requests import (
    Fork,
    Reject,
    Request,
    Resume,
    SetBreakpoints,
    Start,
)
from pausepoint.engine.errors import ConflictError, StaleRevisionError, ThreadBusyError
from pausepoint.engine.proposals.calls import Verdict
from tests.console.backends.server.reviewing import REQUEST, decide, edit, log, start, until


def yes(view):
    return answer(view, "yes")


@pytest.mark.parametrize(
    ("graph", "actions", "effects"),
    [
        ("refunds", [yes] * 4, ["refund 0 yes"]),
        ("stepwise", [Resume()] * 4, ["draft v1", "review v1"]),
        ("stepwise", [edit(text=name) for name in "abcd"], ["draft v1"]),
    ],
    ids=["a question", "a breakpoint", "an edit"],
)
def test_of_reviewers_who_race_one_wins_and_a_late_one_is_refused(
    server, backend, connect, graph, actions, effects
):
    view = start(backend, graph)

    def race(action):
        try:
            return decide(connect(server.url), view, action)
        except ConflictError:
            return None

    with ThreadPoolExecutor(len(actions)) as pool:
        (after,) = filter(None, pool.map(race, actions))
    assert race(actions[0]) is None
    assert (after.thread.status, len(log(backend, view))) == ("paused", 1)
    assert server.effects(view.thread_id) == effects


def test_a_decision_on_what_the_app_has_edited_since_is_refused(server, backend, app):
    view = start(backend, "refunds", {"amount": 100})
    app.threads.update_state(view.thread_id, {"amount": 5000}, as_node="__start__")
    with pytest.raises(StaleRevisionError):
        decide(backend, view, yes)
    assert (server.effects(view.thread_id), log(backend, view)) == ([], [])


def test_a_lock_holds_others_off_until_its_lease_has_run_out(backend, app, monkeypatch):
    view = start(backend, "stepwise")
    lock_id = str(uuid.uuid5(uuid.UUID(view.thread_id), "pausepoint lock 0"))
    app.threads.create(thread_id=lock_id, metadata={"pausepoint_scratch": True, "reviewer": "ana"})
    with pytest.raises(ThreadBusyError, match="being decided by ana"):
        backend.submit(view.request(Resume()))
    assert lock_id not in {row.thread_id for row in backend.list_threads()}
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0)
    monkeypatch.setattr(locks, "ANSWER_SECONDS", -60)
    assert decide(backend, view, Resume()).head.next == ("publish",)
    assert app.threads.count(metadata={"pausepoint_scratch": True, "reviewer": "ana"}) == 0


def test_the_log_is_shared_with_its_values_and_how_the_run_came_out(server, backend, connect):
    view = start(backend, "refunds", {"amount": 7})
    decide(backend, view, yes, "Checked.")
    other = connect(server.url, reviewer="sam")
    (entry,) = other.decisions(view.thread_id, values=True)
    assert (entry.reviewer, entry.note, entry.outcome) == ("kim", "Checked.", "paused")
    assert (entry.proposal, entry.after) == (view.proposal, {view.open[0].id: "yes"})
    assert next(other.decisions(values=True)) == entry


def test_a_resume_keeps_the_context_and_the_breakpoints_that_the_app_passed(server, backend, app):
    charged, stepped = (app.threads.create()["thread_id"] for _ in range(2))
    app.runs.create(charged, "charging", input={}, context={"account": "acme"})
    app.runs.wait(stepped, "plain", input={}, interrupt_before=["one", "two", "three"])
    until(lambda: backend.get_thread(charged).open)
    decide(backend, backend.get_thread(charged), yes)
    assert server.effects(charged) == ["charge acme"]
    second = decide(backend, backend.get_thread(stepped), Resume())
    assert decide(backend, second, Resume()).head.next == ("three",)


def test_breakpoints_are_added_cleared_and_stepped_past(backend):
    view = start(backend, "stepwise", after=("draft",))
    assert (view.thread.gate[:2], view.output) == (
        ("after", ("draft",)),
        {"draft": {"log": ["draft"]}},
    )
    cleared = decide(backend, view, SetBreakpoints((), ()))
    assert (cleared.breakpoints, cleared.revision != view.revision) == (((), ()), True)
    assert decide(backend, cleared, Resume()).thread.status == "done"
    held = start(backend, "plain", before=("one",))
    stepped = decide(backend, held, Resume(single_step=True))
    assert (stepped.thread.status, stepped.head.next) == ("paused", ("two",))
    assert decide(backend, stepped, Resume()).thread.status == "done"


def test_a_breakpoint_in_a_subgraph_is_shown_with_that_subgraph(server, backend):
    view = start(backend, "gated")
    assert (view.runs, view.breakpoints[0]) == (("child › send",), ("child/send",))
    assert view.thread.shape["subgraphs"]["child"]["nodes"] == ["prepare", "send"]
    with pytest.raises(UnavailableError, match="inside a subgraph"):
        backend.submit(view.request(SetBreakpoints((), ())))
    decide(backend, view, Resume())
    assert server.effects(view.thread_id) == ["prepare v1", "send v1"]
    steps = [(bool(entry.ns), entry.nodes) for entry in backend.history(view.thread_id)]
    assert steps[:3] == [(False, ("child",)), (True, ("send",)), (True, ("prepare",))]


def test_a_node_interrupt_is_approved_after_an_edit(server, backend):
    view = start(backend, "limited", {"amount": 500})
    assert (view.thread.status, view.open, view.proposal.headline.fields["stopped"]) == (
        "paused",
        [],
        "Over the limit",
    )
    decide(backend, decide(backend, view, edit(amount=50)), approval)
    assert server.effects(view.thread_id) == ["paid 50"]


def test_a_run_streams_its_progress_and_can_be_cancelled(server, backend):
    run = backend.submit(Request("", Start({}, "sleeper"))).run
    until(lambda: ("custom", "working") in {(each.kind, each.text) for each in run.events})
    assert backend.get_row(run.thread_id).status == "running"
    run.cancel()
    assert run.wait(60) and run.cancelled
    until(lambda: backend.get_row(run.thread_id).status == "cancelled")
    assert server.effects(run.thread_id) == ["slow"]


def test_an_agents_call_is_edited_in_its_question_and_its_tokens_are_in_the_history(
    server, backend
):
    view = start(backend, "support", REQUEST)
    smaller = Verdict("edit", {"order": "A-17", "amount": 60})
    receipt = backend.submit(view.request(Resume(verdicts={view.open[0].id: (smaller,)})))
    assert receipt.run.wait(60)
    assert server.effects(view.thread_id) == ["refund 60"]
    assert ("token", "model") in {(each.kind, each.node) for each in receipt.run.events}
    used = [each for entry in backend.history(view.thread_id) for each in entry.usage]
    assert [each[2:] for each in used if each.input_tokens] == [(90, 7)] * 2


@pytest.mark.parametrize("action", [Reject(), Start(REQUEST)], ids=["rejected", "superseded"])
def test_a_call_that_is_not_made_gets_a_result(server, backend, action):
    view = decide(backend, start(backend, "held_agent", REQUEST), action, "Too much.")
    result = view.head.values["messages"][2]
    assert (result["type"], result["tool_call_id"]) == ("tool", "call-1")
    assert "not made. Too much." in result["content"]
    assert (view.head.next, server.effects(view.thread_id)) == ((), [])


def test_a_deep_agent_is_read_whole_and_its_call_is_rejected_in_its_own_convention(backend):
    view = start(backend, "deep", REQUEST)
    assert (view.proposal.tools, len(view.head.values["messages"])) == (("write_file",), 2)
    done = decide(backend, view, rejection(view, "Not there."), "Not there.")
    assert "Not there." in done.head.values["messages"][-1]["content"]
    assert not done.head.values.get("files")


def test_a_fork_of_an_earlier_checkpoint_starts_there(server, backend):
    first = start(backend, "stepwise")
    second = decide(backend, first, Resume())
    with pytest.raises(UnavailableError, match="chooses the id"):
        backend.submit(second.request(Fork(to="mine")))
    copy = decide(backend, second, Fork(first.head.place))
    assert (copy.thread.status, copy.head.next, log(backend, copy)) == (
        "paused",
        ("review",),
        ["fork"],
    )
    assert {row.thread_id: row.status for row in backend.list_threads()}[copy.thread_id] == "paused"
    decide(backend, copy, Resume())
    assert server.effects(copy.thread_id) == ["review v1"]


def test_new_runs_are_checked_before_anything_is_created(backend, app):
    view, threads = start(backend, "stepwise"), app.threads.count()
    for request, error in [
        (Request("order-1", Start({}, "plain")), "only a UUID"),
        (Request("", Start({}, "plan")), "Did you mean 'plain'"),
        (Request("", Start({}, "plain", before=("tree",))), "no node 'tree'"),
    ]:
        with pytest.raises(RequestError, match=error):
            backend.submit(request)
    with pytest.raises(OtherGraphError):
        backend.submit(view.request(Start({}, "plain")))
    assert app.threads.count() == threads


def test_a_retry_after_a_router_raised_does_not_skip_the_rest_of_the_graph(server, backend):
    view = start(backend, "misrouted", {"amount": 0})
    assert (view.thread.failure[:2], view.head.next) == (("check", "ZeroDivisionError"), ("check",))
    assert decide(backend, view, Resume()).thread.status == "done"
    assert server.effects(view.thread_id) == ["check", "check", "small"]
    mended = decide(backend, start(backend, "misrouted", {"amount": 0}), edit(amount=1))
    assert (mended.head.values, mended.head.next) == ({"amount": 1, "log": []}, ("check",))

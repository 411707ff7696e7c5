"""On a real server an answer reaches only the question that it was given to."""

import uuid

import pytest

from pausepoint.console.review.deciding import answer, approval
from pausepoint.console.review.errors import UnavailableError
from pausepoint.console.review.requests import AskAgain, Edit, Reject
from pausepoint.engine.errors import ConflictError, QuestionChangedError
from tests.console.backends.server.reviewing import REQUEST, decide, edit, log, start


def yes(view):
    return answer(view, "yes")


@pytest.fixture
def price(server):
    file = server.folder / "effects" / uuid.uuid4().hex
    file.write_text("100")
    return file


def test_after_an_edit_the_node_waits_again_with_the_difference(server, backend):
    edited = decide(backend, start(backend, "refunds", {"amount": 100}), edit(amount=90))
    edited = decide(backend, edited, edit(amount=80))
    assert [(each.edited, each.value["amount"]) for each in edited.open] == [(True, 100)]
    again = decide(backend, edited, yes)
    (asked,) = again.open
    assert (asked.edited, asked.previous["amount"], asked.value["amount"]) == (False, 100, 80)
    assert server.effects(again.thread_id) == []
    assert not decide(backend, again, yes).open[0].changes
    assert server.effects(again.thread_id) == ["refund 80 yes"]


def test_an_answer_counts_after_an_edit_that_leaves_its_question_as_it_was(server, backend):
    view = decide(backend, decide(backend, start(backend, "refunds"), edit(text="v2")), yes)
    assert (server.effects(view.thread_id), log(backend, view)) == (
        ["refund 0 yes"],
        ["edit", "answer"],
    )


def test_after_an_edit_the_question_is_asked_afresh_without_an_answer(server, backend):
    edited = decide(backend, start(backend, "refunds", {"amount": 100}), edit(amount=80))
    (asked,) = decide(backend, edited, AskAgain()).open
    assert (asked.edited, asked.value["amount"], server.effects(edited.thread_id)) == (
        False,
        80,
        [],
    )


def test_an_answer_does_not_reach_a_question_that_live_data_has_changed(server, backend, price):
    view = start(backend, "live", {"log": [price.name]})
    price.write_text("5000")
    again = decide(backend, view, yes)
    assert (again.open[0].previous["price"], server.effects(view.thread_id)) == ("100", [])
    decide(backend, again, yes)
    assert server.effects(view.thread_id) == ["paid 5000"]


def test_a_question_that_always_differs_is_an_error_until_that_is_accepted(server, backend, price):
    view = decide(backend, start(backend, "live", {"log": [price.name], "text": "timed"}), yes)
    view = decide(backend, view, yes)
    assert isinstance(backend.runs[view.thread_id].error, QuestionChangedError)
    assert (view.thread.status, server.effects(view.thread_id)) == ("paused", [])
    decide(backend, view, yes(view)._replace(accept_changes=True))
    assert server.effects(view.thread_id) == ["paid 100"]
    entry = next(backend.decisions(view.thread_id, values=True))
    assert (len(entry.before), [*entry.details["accepted_changes"].values()]) == (2, [["at"]])


def test_an_answer_is_kept_back_from_a_breakpoint_that_nobody_has_seen(server, backend):
    view = decide(backend, start(backend, "beside"), yes)
    assert isinstance(backend.runs[view.thread_id].error, ConflictError)
    assert server.effects(view.thread_id) == ["draft v1", "review v1"]


def test_an_answer_is_not_left_to_the_quickest_of_several_tool_calls(server, backend):
    def calling(*names):
        arguments = {"order": "A-17", "amount": 5}
        calls = [{"name": name, "args": arguments, "id": name} for name in names]
        message = {"role": "assistant", "content": "", "tool_calls": calls}
        return start(backend, "confirming", {"messages": [message]})

    assert decide(backend, calling("confirm"), yes).thread.status == "done"
    view = calling("confirm", "refund")
    assert "runs all 2 tool calls in 'tools' again" in view.warnings[0].text
    with pytest.raises(UnavailableError, match="2 calls side by side"):
        decide(backend, view, yes)
    assert log(backend, view) == []
    decide(backend, view, yes(view)._replace(accept_changes=True))
    assert "confirm A-17 yes" in server.effects(view.thread_id)
    view = decide(backend, calling("confirm", "refund"), Reject(), note="no")
    assert "outcome is unknown" in str(view.head.values["messages"][-1])


def test_stored_tool_calls_are_approved_in_one_run_unless_they_were_edited(server, backend, app):
    view = decide(backend, start(backend, "support", REQUEST), approval)
    assert (server.effects(view.thread_id), len(app.runs.list(view.thread_id))) == (
        ["refund 120"],
        2,
    )
    amount = ("messages", 1, "tool_calls", 0, "args", "amount")
    edited = decide(backend, start(backend, "support", REQUEST), Edit(((amount, 5),)))
    again = decide(backend, edited, approval)
    assert (again.open[0].calls[0].args["amount"], server.effects(again.thread_id)) == (5, [])

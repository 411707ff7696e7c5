import time
from typing import TypedDict

import pytest

from pausepoint.console.backends import rules
from pausepoint.console.render import thread as rendering
from pausepoint.console.review.requests import (
    Edit,
    Fork,
    Reject,
    Replay,
    Resume,
    SetBreakpoints,
    Skip,
    Withdraw,
)
from pausepoint.engine import START, StateGraph
from pausepoint.engine.errors import RuleError
from pausepoint.engine.proposals.rules import RulesError
from pausepoint.storage.transfer import export_thread, import_thread
from tests.console.office import BATCHED, config, decide
from tests.console.render.pages import page
from tests.console.worker.shop import Refund, until, wait_an_hour

SMALL = 'when = "node:pay amount<=50"\nthen = "allow"'
LARGE = 'when = "graph:refunds amount>1000"\nthen = "ask"\napprovals = 2'
HUGE = 'when = "amount>9000"\nthen = "deny"\nreason = "Ask finance."'


def test_a_worker_allows_and_denies_in_the_name_of_the_rule(shop, office):
    shop.rules(SMALL, HUGE)
    for order, amount in (("small", 20), ("medium", 500), ("huge", 9999)):
        shop.refund(order, amount)
    shop.work()
    assert [office.status(each) for each in ("small", "medium", "huge")] == [
        "done",
        "paused",
        "rejected",
    ]
    assert (shop.paid, office.log("small")) == ([("small", 20)], [("rule:r1", "approve")])
    (entry,) = office.saver.list_decisions("huge")
    assert (entry.reviewer, entry.note, entry.rule) == ("rule:r2", "Ask finance.", "r2")


def test_new_rules_reach_the_threads_that_already_wait(shop):
    shop.refund("A", 20)
    shop.work()
    shop.rules(SMALL)
    shop.work()
    assert shop.paid == [("A", 20)]


def test_a_denied_tool_call_gets_the_questions_own_reject_answer(shop, office):
    shop.rules('when = "tool:refund"\nthen = "deny"\nreason = "Not today."')
    office.ask(BATCHED)
    shop.work()
    assert office.values("ask-1")["answer"]["decisions"][0] == {
        "type": "reject",
        "message": "Not today.",
    }


@pytest.mark.parametrize("here", [False, True])
def test_two_approvals_take_two_people(shop, office, here):
    shop.rules(LARGE)
    shop.refund("A", 5000)
    assert decide(office.backend("kim"), "A", here=here).outcome == "counted"
    view = shop.reviewer().get_thread("A")
    assert ([each.reviewer for each in view.thread.approvals], view.requirement.approvals) == (
        ["kim"],
        2,
    )
    with pytest.raises(RuleError, match="already approved"):
        decide(office.backend("Kim"), "A", here=here)
    shop.work()
    assert shop.paid == []
    decide(office.backend("sam"), "A", here=here)
    shop.work()
    assert (shop.paid, office.log("A")) == ([("A", 5000)], [("kim", "approve"), ("sam", "approve")])


@pytest.mark.parametrize("has_code", [False, True])
def test_an_edit_voids_the_approvals_given(shop, office, has_code):
    shop.rules(LARGE)
    shop.refund("A", 5000)
    decide(shop.reviewer("kim"), "A")
    decide(office.backend("sam", None if has_code else False), "A", Edit(((("amount",), 8000),)))
    shop.work()
    assert decide(shop.reviewer("sam"), "A").outcome == "counted"


def test_withdrawing_the_second_approval_leaves_only_the_first(shop):
    shop.rules(LARGE)
    shop.refund("A", 5000)
    decide(shop.reviewer("kim"), "A")
    decide(shop.reviewer("sam"), "A")
    decide(shop.reviewer("sam"), "A", Withdraw())
    assert [each.reviewer for each in shop.reviewer().get_thread("A").thread.approvals] == ["kim"]


@pytest.mark.parametrize("rule", [LARGE, HUGE])
def test_nothing_gets_around_a_rule_that_holds_a_thread(shop, office, rule):
    shop.rules(rule)
    shop.refund("A", 9999)
    head = shop.reviewer().get_state("A").place
    for action in (Skip("pay"), Replay(head), SetBreakpoints((), ()), Resume(accept_changes=True)):
        for backend in (shop.reviewer(), office.backend()):
            with pytest.raises(RuleError):
                decide(backend, "A", action)
    assert office.log("A") == []


def test_a_fork_starts_with_no_approvals(shop, office):
    shop.rules(LARGE)
    shop.refund("A", 5000)
    decide(shop.reviewer("kim"), "A")
    decide(office.backend("sam"), "A", Fork(to="B"))
    assert decide(shop.reviewer("sam"), "B").outcome == "counted"


@pytest.mark.parametrize("rule", [LARGE, HUGE])
def test_rules_that_were_set_after_a_decision_was_queued_still_hold(shop, office, rule):
    shop.refund("A", 9999)
    decide(shop.reviewer(), "A")
    shop.rules(rule)
    shop.work()
    assert (shop.paid, office.log("A")[1][1]) == ([], "refuse")


@pytest.mark.parametrize(("on_expiry", "status"), [("reject", "rejected"), ("approve", "done")])
def test_a_deadline_decides_a_thread_that_nobody_has(shop, office, on_expiry, status):
    shop.rules(f'when = "node:pay"\nthen = "ask"\nexpires = "1s"\non_expiry = "{on_expiry}"')
    shop.refund("A")
    with shop.worker().running():
        until(lambda: office.status("A") == status)
    (entry,) = office.saver.list_decisions("A")
    assert (entry.reviewer, entry.waited >= 1) == ("rule:r1", True)


def test_a_rule_that_keeps_allowing_a_loop_stops_and_asks(shop, office, monkeypatch):
    class Count(TypedDict):
        turns: int

    monkeypatch.setattr(rules, "MAX_RULE_DECISIONS", 5)
    builder = StateGraph(Count).add_node("turn", lambda state: {"turns": state["turns"] + 1})
    builder.add_edge(START, "turn").add_edge("turn", "turn")
    office.add("loop", builder, interrupt_before=["turn"]).invoke({"turns": 0}, config("loop"))
    shop.rules('when = "node:turn"\nthen = "allow"')
    shop.work()
    assert (office.status("loop"), office.values("loop")["turns"]) == ("paused", 5)
    view = shop.reviewer().get_thread("loop")
    assert "needs 1 approval" in (shown := page(rendering.notices(view)))
    assert "decided 5 times in a row" in shown


def test_a_rule_that_cannot_be_carried_out_leaves_the_thread_to_a_person(shop, office):
    shop.rules(SMALL)
    shop.refund("A", 20, api_key="sk-1")
    shop.work()
    shop.work()
    assert (office.status("A"), [action for _, action in office.log("A")]) == ("paused", ["refuse"])
    assert "allowed" not in page(rendering.notices(shop.reviewer().get_thread("A")))


def test_a_person_cannot_take_the_name_of_a_rule(shop):
    shop.rules(SMALL)
    shop.refund("A", 20)
    with pytest.raises(RuleError, match="rule:"):
        decide(shop.reviewer("rule:r1"), "A")


def test_bad_rules_leave_those_in_force(shop):
    shop.rules(SMALL)
    with pytest.raises(RulesError):
        shop.rules('when = "amount>"\nthen = "allow"')
    assert "amount<=50" in shop.reviewer().admin().get_rules()


def test_a_trial_says_what_rules_would_do_and_would_have_done(shop, office):
    for order, amount in (("waits", 20), ("approved", 5000), ("rejected", 30)):
        shop.refund(order, amount)
    office.ask(BATCHED)
    decide(office.backend(), "approved", here=True)
    decide(office.backend(), "rejected", Reject(), "No.")
    decide(office.backend(), "ask-1", here=True)
    tables = (SMALL, 'when = "tool:refund"\nthen = "deny"')
    text = "".join(f'[[rule]]\nname = "r{n}"\n{each}\n' for n, each in enumerate(tables))
    admin = shop.reviewer().admin()
    found = [
        (each.thread_id, each.requirement.verdict, each.decision and each.decision.action)
        for each in admin.test_rules(text)
    ]
    assert found == [
        ("waits", "allow", None),
        ("ask-1", "deny", "answer"),
        ("rejected", "allow", "reject"),
        ("approved", "ask", "approve"),
    ]
    assert admin.get_rules() is None


def stop_after_paying(office, status, paid):
    """A thread whose allowed payment has been made, though its step was never stored."""

    def pay(state):
        paid.append(state["amount"])
        if len(paid) == 1:
            raise OSError("No reply.")

    builder = StateGraph(Refund).add_sequence([pay, ("mail", lambda state: None)])
    graph = office.add("flaky", builder.add_edge(START, "pay"), interrupt_before=["pay", "mail"])
    graph.invoke({"amount": 5}, config("A"))
    with pytest.raises(OSError, match="No reply"):
        graph.invoke(None, config("A"))
    session = office.saver.claim("A")
    record = session.thread._replace(status="running" if status == "crashed" else status)
    session.commit([session.prepare_thread(record)])
    session.release()
    assert office.status("A") == status


@pytest.mark.parametrize("has_code", [False, True])
@pytest.mark.parametrize("status", ["crashed", "failed", "cancelled"])
def test_no_rule_retries_a_run_that_was_cut_short_and_edited(shop, office, status, has_code):
    paid = []
    shop.rules(SMALL, 'when = "node:mail"\nthen = "allow"')
    stop_after_paying(office, status, paid)
    shop.work()
    editor = office.backend("sam", None if has_code else False)
    for order in ("first", "second"):
        decide(editor, "A", Edit(((("order",), order),)))
        shop.work()
    decide(shop.reviewer(), "A")
    decide(shop.reviewer(), "A", Withdraw())
    shop.work()
    (warning,) = shop.reviewer().get_thread("A").warnings
    assert (office.status("A"), paid) == ("paused", [5])
    assert f"while {status}, and 'pay' may already have acted" in warning.text
    decide(shop.reviewer(), "A")
    shop.work()
    assert (office.status("A"), paid, office.log("A")[-1][0]) == ("done", [5, 5], "rule:r2")


def test_no_rule_approves_an_imported_copy(shop, office, tmp_path):
    shop.rules(SMALL)
    shop.refund("A", 5)
    export_thread(office.saver, "A", tmp_path / "A.thread")
    import_thread(office.saver, tmp_path / "A.thread", thread_id="B")
    shop.work()
    assert (office.status("A"), office.status("B")) == ("done", "paused")
    assert "an imported copy" in page(rendering.notices(shop.reviewer().get_thread("B")))


@pytest.mark.parametrize("is_edited", [False, True])
def test_no_rule_approves_a_fork_of_a_crashed_run(shop, office, is_edited):
    paid = []
    shop.rules(SMALL, 'when = "node:mail"\nthen = "allow"')
    stop_after_paying(office, "crashed", paid)
    if is_edited:
        decide(office.backend(), "A", Edit(((("order",), "new"),)))
    decide(office.backend(), "A", Fork(to="B"))
    office.graphs["flaky"].fork(config("B"), "C")
    shop.work()
    assert (office.status("B"), office.status("C"), paid) == ("paused", "paused", [5])
    said = page(rendering.notices(shop.reviewer().get_thread("B")))
    assert "fork, and 'pay' may already have acted" in said and "allowed" not in said
    trials = shop.reviewer().admin().test_rules(shop.reviewer().admin().get_rules())
    assert {each.requirement.verdict for each in trials if not each.decision} == {"ask"}
    decide(shop.reviewer(), "B")
    shop.work()
    assert (office.status("B"), paid, office.log("B")[-1][0]) == ("done", [5, 5], "rule:r2")


def test_no_rule_pays_again_in_a_fork_of_a_run_that_has_paid(shop, office):
    shop.rules(SMALL)
    shop.refund("A", 20)
    before_paying = shop.reviewer().get_state("A").place
    shop.work()
    decide(office.backend(), "A", Fork(before_paying, "B"))
    shop.work()
    assert (office.status("B"), shop.paid) == ("paused", [("A", 20)])


def test_rules_approve_a_new_run_on_a_fork_of_one_that_had_ended(shop, office):
    shop.rules(SMALL)
    shop.refund("A", 20)
    shop.work()
    decide(office.backend(), "A", Fork(to="B"))
    shop.refund("B", 30)
    shop.work()
    assert shop.paid == [("A", 20), ("B", 30)]


DEADLINE = 'when = "node:pay"\nthen = "ask"\nexpires = "1h"'


@pytest.mark.parametrize("rule", ['when = "node:pay"\nthen = "deny"', DEADLINE])
def test_a_rule_rejects_a_run_that_crashed_and_was_edited(shop, office, monkeypatch, rule):
    paid = []
    stop_after_paying(office, "crashed", paid)
    decide(office.backend(), "A", Edit(((("order",), "new"),)))
    shop.rules(rule)
    wait_an_hour(monkeypatch)
    shop.work()
    last = next(shop.reviewer().decisions("A"))
    assert (office.status("A"), last.reviewer, paid) == ("rejected", "rule:r1", [5])
    assert "'pay' may already have acted" in last.note


def test_a_deadline_counts_from_the_edit_that_paused_a_failed_run(shop, office):
    stop_after_paying(office, "failed", [])
    edited_at = time.time()
    decide(office.backend(), "A", Edit(((("order",), "new"),)))
    shop.rules(DEADLINE)
    assert shop.reviewer().get_thread("A").requirement.expires_at >= edited_at + 3600


def test_a_deadline_that_would_retry_a_crashed_run_is_not_shown(shop, office, monkeypatch):
    paid = []
    stop_after_paying(office, "crashed", paid)
    decide(office.backend(), "A", Edit(((("order",), "new"),)))
    shop.rules(DEADLINE + '\non_expiry = "approve"')
    assert "expire" not in page(rendering.notices(shop.reviewer().get_thread("A")))
    wait_an_hour(monkeypatch)
    shop.work()
    assert (office.status("A"), paid) == ("paused", [5])


def test_a_denial_runs_no_node_of_a_fork(shop, office):
    office.ask(BATCHED)
    decide(office.backend(), "ask-1", Fork(to="B"))
    shop.rules('when = "tool:refund"\nthen = "deny"')
    shop.work()
    assert (office.status("ask-1"), office.status("B")) == ("done", "rejected")

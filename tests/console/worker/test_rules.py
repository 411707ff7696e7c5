import time
from typing import TypedDict

import pytest
from pydantic import SecretStr

from pausepoint.console.backends import rules
from pausepoint.console.render import thread as rendering
from pausepoint.console.render.lines import plain
from pausepoint.console.review.deciding import agreement, answer, approval, rejection
from pausepoint.console.review.errors import RequestError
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
from pausepoint.console.worker.notifying import message
from pausepoint.engine import START, Command, Send, StateGraph, interrupt
from pausepoint.engine.errors import RuleError
from pausepoint.engine.proposals.calls import Verdict
from pausepoint.engine.proposals.rules import RulesError
from tests.console.office import BATCHED, Ruling, config, decide
from tests.console.render.pages import page
from tests.console.worker.shop import Refund, until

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


def wait_an_hour(monkeypatch):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3601)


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


@pytest.fixture
def two_calls(shop, office):
    """A thread with a question on each of two large calls. Gives their ids."""

    def wire(amount):
        asked = {"type": "tool_approval", "name": "wire", "args": {"amount": amount}}
        if interrupt(asked)["type"] == "approve":
            shop.paid.append(amount)

    builder = StateGraph(Refund).add_node(wire)
    builder.add_conditional_edges(START, lambda state: [Send("wire", n) for n in (2000, 3000)])
    office.add("wires", builder).invoke({"order": "A"}, config("A"))
    shop.rules('when = "amount>1000"\nthen = "ask"\napprovals = 2')
    shop.work()
    return [each.id for each in shop.reviewer().get_thread("A").open]


def approval_of(question):
    return lambda view: approval(view, question)


@pytest.mark.parametrize("here", [False, True])
def test_each_question_goes_on_once_it_has_its_approvals(shop, office, two_calls, here):
    decide(office.backend("ann"), "A", here=here)
    for question, paid in zip(two_calls, ([2000], [2000, 3000]), strict=True):
        decide(office.backend("bob"), "A", approval_of(question), here=here)
        shop.work()
        assert shop.paid == paid
    assert office.status("A") == "done"


def test_one_person_who_approves_two_questions_is_counted_once(shop, two_calls):
    ann = shop.reviewer("ann")
    for question in two_calls:
        assert decide(ann, "A", approval_of(question)).approvals == (1, 2)
    view = ann.get_thread("A")
    assert "1 of 2 approvals" in plain(rendering.headline(view))
    assert "Approvals: 1 of 2" in message(view, with_fields=False)[1]
    assert "(question 2)" in page(rendering.notices(view))
    assert [each.approvals for each in (ann.get_row("A"), *ann.list_threads())] == [1, 1]
    with pytest.raises(RuleError, match="already approved"):
        decide(ann, "A")
    decide(shop.reviewer("bob"), "A")
    shop.work()
    assert sorted(shop.paid) == [2000, 3000]


def test_no_question_is_left_waiting_with_all_its_approvals(shop, two_calls):
    decide(shop.reviewer("ann"), "A", approval_of(two_calls[0]))
    with pytest.raises(RuleError, match=f"--interrupt: {two_calls[0]}"):
        decide(shop.reviewer("bob"), "A")


YES, NO = Verdict("approve"), Verdict("reject", "Fraud.")
ALL_CALLS = 'when = "node:ask"\nthen = "ask"\napprovals = 2'


def verdicts(*given):
    return lambda view: Resume(verdicts={view.open[0].id: given})


@pytest.mark.parametrize(
    ("first", "shown"),
    [
        (NO, "rejected refund Fraud."),
        (Verdict("edit", {"amount": 15}), 'edited refund {"amount": 15}'),
        (Verdict("respond", "Paid already."), "responded to refund Paid already."),
    ],
)
def test_a_decision_on_calls_is_shown_and_no_other_replaces_it(shop, office, first, shown):
    shop.rules(ALL_CALLS)
    office.ask(BATCHED)
    decide(shop.reviewer("ann"), "ask-1", verdicts(first, YES))
    said = page(rendering.situation(shop.reviewer().get_thread("ask-1")))
    assert said.startswith("✎ Answered by ann") and "Approving runs" not in said
    assert "Approved by" not in said and shown in " ".join(said.split())
    with pytest.raises(RuleError, match=r"ann gave .* a different answer"):
        decide(shop.reviewer("bob"), "ask-1")
    assert decide(shop.reviewer("bob"), "ask-1", agreement).outcome == "queued"
    shop.work()
    assert office.values("ask-1")["answer"]["decisions"][0]["type"] == first.choice


@pytest.mark.parametrize("first", [YES, NO])
def test_what_a_removed_reviewer_decided_is_shown_not_to_count(shop, office, first):
    shop.rules(f'{ALL_CALLS}\nreviewers = ["ann", "bob"]')
    office.ask(BATCHED)
    decide(shop.reviewer("ann"), "ask-1", verdicts(first, YES))
    shop.rules(f'{ALL_CALLS}\nreviewers = ["bob", "cy"]')
    view = (bob := shop.reviewer("bob")).get_thread("ask-1")
    said = page(rendering.situation(view))
    assert "What ann decided does not count" in said and "by ann" not in said
    assert "0 of 2 approvals" in plain(rendering.headline(view))
    assert [row.approvals for row in (*bob.list_threads(), bob.get_row("ask-1"))] == [0, 0]
    with pytest.raises(RequestError, match="no answer to agree with"):
        agreement(view)
    assert decide(bob, "ask-1").approvals == (1, 2)


def test_an_answer_counts_if_it_rejects_the_call_that_its_author_may_not_approve(shop, office):
    shop.rules(ALL_CALLS, 'when = "tool:refund"\nthen = "ask"\nreviewers = ["bob"]')
    office.ask(BATCHED)
    decide(shop.reviewer("ann"), "ask-1", verdicts(NO, YES))
    assert shop.reviewer().get_thread("ask-1").approval_count == 1
    assert decide(shop.reviewer("cy"), "ask-1", agreement).outcome == "queued"


def test_there_is_nothing_to_agree_with_after_a_plain_approval(shop, office):
    shop.rules(ALL_CALLS)
    office.ask(BATCHED)
    decide(shop.reviewer("ann"), "ask-1")
    with pytest.raises(RequestError, match="no answer to agree with"):
        decide(shop.reviewer("bob"), "ask-1", agreement)


def test_an_answer_that_python_gave_as_a_model_can_be_agreed_with(shop, office):
    shop.rules('when = "node:judge"\nthen = "ask"\napprovals = 2')
    office.contract("rent")
    given = Command(resume=Ruling(decision="strike", risk=4))
    office.graphs["contract"].invoke(given, config("lease"), reviewer="ann")
    decide(shop.reviewer("bob"), "lease", agreement)
    shop.work()
    assert office.values("lease")["rulings"] == ["rent: strike 4"]


def test_an_answer_that_the_log_lacks_is_not_shown_as_an_approval(shop, office):
    shop.rules(ALL_CALLS)
    office.ask(BATCHED)
    decide(shop.reviewer("ann"), "ask-1", verdicts(NO, YES))
    view = shop.reviewer().get_thread("ask-1")._replace(answered={})
    assert "Approv" not in page(rendering.situation(view)).partition("§")[0]
    with pytest.raises(RequestError, match="ann gave is secret or not in the log"):
        agreement(view)


def test_agreeing_never_sends_the_mask_of_a_secret(shop, office):
    shop.rules(ALL_CALLS)
    office.ask("Which key?")
    given = Command(resume={"key": SecretStr("sk-1")})
    office.graphs["asking"].invoke(given, config("ask-1"), reviewer="ann")
    with pytest.raises(RequestError, match="secret"):
        decide(shop.reviewer("bob"), "ask-1", agreement)


def test_a_plain_answer_that_waits_for_another_is_shown(shop, office):
    shop.rules(ALL_CALLS)
    office.ask("Pay?")
    decide(shop.reviewer("ann"), "ask-1", lambda view: answer(view, {"ok": False}))
    said = page(rendering.situation(shop.reviewer().get_thread("ask-1")))
    assert "Answered by ann" in said and "ok false" in " ".join(said.split())


def test_a_call_that_one_rejected_is_not_run_by_avoiding_the_rule(shop, office):
    shop.rules('when = "tool:refund"\nthen = "ask"\napprovals = 2')
    office.ask(BATCHED)
    decide(shop.reviewer("ann"), "ask-1", verdicts(YES, NO))
    with pytest.raises(RuleError, match="different answer"):
        decide(shop.reviewer("bob"), "ask-1", verdicts(NO, YES))


def test_a_disagreement_ends_with_a_new_answer_or_a_rejection(shop, office):
    shop.rules(ALL_CALLS)
    for name in ("changed", "rejected"):
        office.ask(BATCHED, name)
        decide(shop.reviewer("ann"), name, verdicts(NO, YES))
    decide(shop.reviewer("ann"), "changed")
    assert "Approved by ann" in page(rendering.notices(shop.reviewer().get_thread("changed")))
    decide(shop.reviewer("bob"), "changed")
    decide(shop.reviewer("bob"), "rejected", lambda view: rejection(view, "No."))
    shop.work()
    for name, kind in (("changed", "approve"), ("rejected", "reject")):
        assert [each["type"] for each in office.values(name)["answer"]["decisions"]] == [kind] * 2


ALLOW_CALLS = 'when = "node:ask"\nthen = "allow"'
APPROVE_LATE = 'when = "node:ask"\nthen = "ask"\nexpires = "1h"\non_expiry = "approve"'
APPROVALS = {"decisions": [{"type": "approve"}] * 2}


@pytest.mark.parametrize("first", [NO, Verdict("edit", {"amount": 15})])
@pytest.mark.parametrize("looser", [[ALLOW_CALLS], [APPROVE_LATE], []])
def test_looser_rules_do_not_drop_an_answer_that_waits(shop, office, monkeypatch, first, looser):
    shop.rules(ALL_CALLS)
    office.ask(BATCHED)
    decide(shop.reviewer("ann"), "ask-1", verdicts(first, YES))
    shop.rules(*looser)
    wait_an_hour(monkeypatch)
    shop.work()
    assert office.log("ask-1") == [("ann", "answer")]
    assert shop.reviewer().get_thread("ask-1").requirement.verdict == "ask"
    with pytest.raises(RuleError, match="different answer"):
        decide(shop.reviewer("bob"), "ask-1")
    for name in ("bob", "rule:r1"):
        with pytest.raises(RuleError):
            office.graphs["asking"].invoke(
                Command(resume=APPROVALS), config("ask-1"), reviewer=name
            )
    decide(shop.reviewer("bob"), "ask-1", verdicts(first, YES))
    shop.work()
    assert office.values("ask-1")["answer"]["decisions"][0]["type"] == first.choice


def test_a_looser_rule_completes_a_plain_approval(shop, office):
    shop.rules(ALL_CALLS)
    office.ask(BATCHED)
    decide(shop.reviewer("ann"), "ask-1")
    shop.rules(ALLOW_CALLS)
    shop.work()
    assert office.values("ask-1")["answer"] == APPROVALS


def test_without_rules_an_answer_still_waits_while_another_question_is_decided(shop, two_calls):
    lower = Resume(verdicts={two_calls[0]: (Verdict("edit", {"amount": 1500}),)})
    decide(shop.reviewer("ann"), "A", lower)
    shop.rules()
    decide(shop.reviewer("bob"), "A", approval_of(two_calls[1]))
    shop.work()
    with pytest.raises(RuleError, match="different answer"):
        decide(shop.reviewer("bob"), "A")
    assert shop.paid == [3000]

"""Answers to questions, where rules ask for more than one reviewer."""

import pytest
from pydantic import SecretStr

from pausepoint.console.render import thread as rendering
from pausepoint.console.render.lines import plain
from pausepoint.console.review.deciding import agreement, answer, approval, rejection
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.requests import (
    Resume,
)
from pausepoint.console.worker.notifying import message
from pausepoint.engine import START, Command, Send, StateGraph, interrupt
from pausepoint.engine.errors import RuleError
from pausepoint.engine.proposals.calls import Verdict
from tests.console.office import BATCHED, Ruling, config, decide
from tests.console.render.pages import page
from tests.console.worker.shop import Refund, wait_an_hour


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

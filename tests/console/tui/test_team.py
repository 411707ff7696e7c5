"""A reviewer who has none of the code, with workers and rules."""

import time
from typing import TypedDict

from pausepoint.console.review.deciding import answer
from pausepoint.console.review.requests import Resume
from pausepoint.engine.proposals.calls import Verdict
from tests.console.office import BATCHED, decide
from tests.console.tui.person import console
from tests.console.worker.conftest import shop

__all__ = ["shop"]


async def test_a_decision_is_queued_warns_while_no_worker_is_alive_and_is_withdrawn(shop, office):
    shop.refund("A")
    async with console(shop.reviewer()) as person:
        await person.press("a")
        await person.sees("1 queued", "It is queued for a worker", "no worker is alive")
        await person.sees("u withdraw")
        await person.press("u")
        await person.sees("1 paused", "Withdrew")
    shop.work()
    assert (shop.paid, office.log("A")) == ([], [("kim", "approve"), ("kim", "withdraw")])


async def test_a_workers_run_is_followed_step_by_step(shop):
    shop.refund("A")
    shop.may_pay.clear()
    with shop.worker().running() as worker:
        async with console(shop.reviewer()) as person:
            await person.sees("● 1 worker")
            await person.press("?")
            await person.sees(worker.name)
            await person.press("escape", "a", "5")
            await person.sees("Running in another process", "▶ pay")
            shop.may_pay.set()
            await person.sees("✓ pay", "✓ mail", "1 done")
    assert shop.paid == [("A", 100)]


async def test_the_second_reviewer_sees_who_gave_the_first_of_two_approvals(shop, office):
    shop.rules('when = "amount>1000"\nthen = "ask"\napprovals = 2')
    shop.refund("A", 5000)
    async with console(shop.reviewer("kim"), (130, 40)) as kim:
        await kim.press("a")
        await kim.sees("1 of 2 approvals. It waits for another reviewer.")
        await kim.press("a")
        await kim.sees("already approved")
    async with console(shop.reviewer("sam"), (130, 40)) as sam:
        await sam.sees("1 of 2 approvals", "Approved by kim")
        await sam.press("a")
        await sam.sees("1 queued")
    shop.work()
    assert shop.paid == [("A", 5000)]


def edited_by_ann(shop, office, arguments):
    shop.rules('when = "node:ask"\nthen = "ask"\napprovals = 2')
    office.ask(BATCHED)
    given = Verdict("edit", arguments), Verdict("reject", "No mail.")
    decide(shop.reviewer("ann"), "ask-1", lambda view: Resume(verdicts={view.open[0].id: given}))


async def test_one_key_agrees_with_the_first_reviewers_answer(shop, office):
    edited_by_ann(shop, office, {"amount": 15})
    async with console(shop.reviewer("bob")) as bob:
        await bob.sees("Agreeing sends", "edited refund", "No mail.", "a agree")
        await bob.press("a")
        await bob.sees("1 queued")
    shop.work()
    edit, rejection = office.values("ask-1")["answer"]["decisions"]
    assert (edit["edited_action"]["args"], rejection["message"]) == ({"amount": 15}, "No mail.")


async def test_the_key_does_not_turn_a_reviewers_own_answer_into_an_approval(shop, office):
    edited_by_ann(shop, office, {"amount": 15})
    async with console(shop.reviewer("ann"), (130, 40)) as ann:
        await ann.press("a")
        await ann.sees("needs another reviewer")
    assert office.log("ask-1") == [("ann", "answer")]


async def test_an_answer_that_is_not_all_on_the_screen_opens_before_it_is_agreed_with(shop, office):
    edited_by_ann(shop, office, {f"line{n}": "word " * 12 for n in range(40)})
    async with console(shop.reviewer("bob")) as bob:
        await bob.press("a")
        await bob.sees("Agree on ask-1")
        assert office.status("ask-1") == "paused"
        await bob.press("enter")
        await bob.sees("Agree on ask-1")
        await bob.press("end", "enter")
        await bob.sees("1 queued")


async def test_one_key_agrees_with_the_answer_to_a_plain_question(shop, office):
    shop.rules('when = "node:ask"\nthen = "ask"\napprovals = 2')
    office.ask("Pay?")
    decide(shop.reviewer("ann"), "ask-1", lambda view: answer(view, False))
    async with console(shop.reviewer("bob")) as bob:
        await bob.press("a")
        await bob.sees("1 queued")
    shop.work()
    assert office.values("ask-1")["answer"] is False


async def test_an_open_review_follows_a_change_of_the_rules(shop, office):
    two = 'when = "node:ask"\nthen = "ask"\napprovals = 2'
    shop.rules(two)
    office.ask("Pay?")
    decide(shop.reviewer("ann"), "ask-1", lambda view: answer(view, False))
    async with console(shop.reviewer("bob"), (130, 40)) as bob:
        await bob.sees("Answered by ann", "1 of 2 approvals")
        shop.rules(f'{two}\nreviewers = ["bob", "cy"]')
        await bob.sees("What ann decided does not count", "0 of 2 approvals")


async def test_a_denied_run_is_refused_by_the_key_and_left_out_of_a_batch(shop):
    shop.rules('when = "amount>1000"\nthen = "deny"\nreason = "Too much."')
    shop.refund("small", 5)
    shop.refund("large", 5000)
    async with console(shop.reviewer(), (130, 40)) as person:
        await person.press("a")
        await person.until(lambda: "Too much." in "".join(person.lines[-4:]))
        await person.press("*", "a")
        await person.sees("Approve 1 run?", "large left out")


async def test_the_review_tabs_times_move_on_while_the_reader_keeps_their_place(
    shop, office, monkeypatch
):
    shop.rules('when = "node:use"\nthen = "ask"\napprovals = 2\nexpires = "330m"')
    values = {f"key{number:02}": number for number in range(60)}
    office.hold("A", TypedDict("Long", dict.fromkeys(values, int)), values)
    decide(office.backend("ann"), "A")
    async with console(office.backend("bob"), (130, 30)) as bob:
        await bob.sees("expires in 5h")
        tab = bob.main.detail.tab
        tab.go_to(40)
        await bob.settle()
        place = tab.cursor, tab.top
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + 2 * 3600)
        bob.main._redraw_ages()
        await bob.settle()
        assert (tab.cursor, tab.top) == place and tab.top.item > 0
        tab.scroll_lines(-100)
        await bob.sees("Approved by ann 2h ago", "expires in 3h")

import time

import pytest
from langchain_core.messages import AIMessage

from pausepoint.console.review.requests import SetBreakpoints
from pausepoint.engine import START, MessagesState, StateGraph
from tests.console.office import BATCHED, EMAIL, INBOX, REFUND, Article, config, decide
from tests.console.tui.person import console


@pytest.mark.parametrize("size", [(80, 24), (130, 40)])
async def test_the_edited_draft_is_what_is_published(office, size):
    office.article()
    async with console(office.backend(), size) as person:
        await person.sees(
            "Approving runs 1 node ▶ review",
            "channel version value",
            "draft 3 26 characters",
            "All about prices.",
        )
        await person.press("e")
        await person.type("News: ")
        await person.press("ctrl+s")
        await person.sees("Runs next: review", "− All about prices.", "+ News: All about prices.")
        await person.press("enter")
        await person.sees("Saved draft.", "kim edited")
        assert office.ran == []
        await person.press("a")
        await person.sees("This run is done.")
    assert office.values()["published"] == "News: All about prices.\nRead on."
    assert office.log() == [("kim", "edit"), ("kim", "approve")]


async def test_a_skipped_node_never_runs(office):
    office.article()
    async with console(office.backend()) as person:
        await person.press("s")
        await person.sees("review pending")
        await person.press("enter")
        await person.type('{"words": "many"}')
        await person.press("enter")
        await person.sees('{"words": "many"}', "'words'")
        await person.retype('{"words": 7}')
        await person.press("enter")
        await person.sees("Skipped: review", "Runs next: publish")
        await person.press("enter", "a")
        await person.sees("This run is done.")
    assert (office.ran, office.values()["words"]) == (["publish"], 7)


async def test_a_run_left_at_a_pause_carries_on_after_a_restart(office):
    office.article(interrupt_before=["review", "publish"])
    async with console(office.backend()) as person:
        await person.press("a")
        await person.sees("paused before publish", "Since the last pause")
        await person.press("q")
    async with console(office.backend()) as person:
        await person.sees("Approving runs 1 node ▶ publish")
        await person.press("a")
        await person.sees("This run is done.")
    assert office.ran == ["review", "publish"]


async def test_a_pause_after_a_node_shows_what_it_wrote(office):
    office.article(interrupt_after=["draft"])
    decide(office.backend(), "article-1", SetBreakpoints((), ("review",)))
    async with console(office.backend()) as person:
        await person.press("a")
        await person.sees("paused after review", "review wrote: notes, words")


async def test_each_decision_moves_on_to_the_next_run(office):
    for name in ("third", "second", "first"):
        office.article(name)
    async with console(office.backend()) as person:
        await person.press("a")
        assert person.selected == "second"
        await person.press("r", "enter")
        await person.sees("Ends the run without running review", "needs a reason")
        await person.type("Too thin")
        await person.press("enter")
        assert person.selected == "third"
    assert [office.status(name) for name in ("first", "second", "third")] == [
        "done",
        "rejected",
        "paused",
    ]
    assert office.saver.list_decisions("second")[0].note == "Too thin"


@pytest.mark.parametrize(
    "gaps",
    [[0, 0], [0.05], [0.5] + [0.03] * 20, [0.5, 0.03, 0.03, 0.4]],
    ids=["burst", "doubled", "held", "stalled"],
)
async def test_a_doubled_or_held_key_approves_one_run(office, gaps):
    for number in range(4):
        office.article(f"article-{number}")
    async with console(office.backend()) as person:
        await person.press("a")
        await person.sees("Approved article-3")
        # They count as typed after the next run was drawn, so only their gaps can tell.
        person.main.detail.drawn_at = 0
        person.repeat("a", person.app.keyboard.last.at, gaps)
        await person.settle()
    assert len(office.saver.list_decisions()) == 1


async def test_a_held_enter_opens_the_calls_and_sends_nothing(office):
    office.ask(BATCHED)
    async with console(office.backend()) as person:
        await person.press("enter", "enter")
        await person.sees("Decide ask-1")
        person.repeat("enter", time.monotonic(), [0.02] * 15)
        await person.settle()
    assert office.log("ask-1") == []


async def test_an_edit_does_not_send_the_reviewer_back_to_runs_already_passed_over(office):
    for name in ("fourth", "third", "second", "first"):
        office.article(name)
    async with console(office.backend()) as person:
        await person.press("j", "j", "e", "X", "ctrl+s", "enter")
        await person.until(lambda: person.main.inbox.selected.summary.count("XAll"))
        assert sum("third" in line[:30] for line in person.lines) == 1
        await person.sees("3 of 4")
        await person.press("a")
        assert person.selected == "fourth"


async def test_a_key_typed_before_a_run_is_drawn_does_not_approve_it(office):
    office.article("unseen")
    office.article("seen")
    async with console(office.backend()) as person:
        await person.type("ja")
        assert person.selected == "unseen"
    assert office.saver.list_decisions() == []


async def test_false_typed_as_an_answer_is_no_yes(office):
    office.ask("Pay?")
    async with console(office.backend()) as person:
        await person.sees("Pay?")
        await person.press("a")
        await person.type("False")
        await person.press("ctrl+s")
        await person.until(lambda: "answer" in office.values("ask-1"))
    assert office.values("ask-1")["answer"] is False


async def test_parallel_questions_are_answered_one_by_one_in_a_form(office):
    office.contract("rent", "pets")
    async with console(office.backend()) as person:
        await person.sees("Question 1 of 2 check › judge", "Keep rent?", "Keep pets?")
        await person.press("a", "s", "tab")
        await person.type("9")
        await person.press("ctrl+s")
        await person.sees("◉ strike", "risk: Input should be less than or equal")
        await person.press("backspace", "4", "enter")
        await person.sees("✓ Question 1 of 2", "Waiting on 1 question")
        await person.press("a", "ctrl+t")
        await person.retype('{"decision": "keep", "risk": 1}')
        await person.press("ctrl+s")
        await person.sees("This run is done.")
    assert office.values("lease")["rulings"] == ["rent: strike 4", "pets: keep 1"]


async def test_a_plain_question_takes_text_and_is_marked_after_an_edit(office):
    office.ask("Who signs?")
    office.edit("ask-1", answer="nobody")
    async with console(office.backend()) as person:
        await person.sees("Asked before the state was edited", "sam edited 'answer'", "+ nobody")
        await person.press("a")
        await person.type("42")
        await person.press("enter")
        await person.sees("This run is done.")
    assert office.values("ask-1")["answer"] == "42"


async def test_one_key_accepts_the_tool_calls_in_view_and_r_gives_their_own_refusal(office):
    office.ask(INBOX, "second")
    office.ask(BATCHED, "first")
    async with console(office.backend()) as person:
        await person.sees(
            "refund approve · edit · reject · respond",
            "amount 120.5",
            "send_email approve · reject",
        )
        await person.press("a", "r")
        await person.sees("Refuses refund")
        await person.type("no")
        await person.press("enter")
        await person.sees("2 done")
    assert office.values("first")["answer"] == {"decisions": [{"type": "approve"}] * 2}
    assert office.values("second")["answer"] == [{"type": "ignore", "args": None}]


async def test_calls_that_do_not_fit_on_the_screen_are_not_approved_by_one_key(office):
    long = {"name": "refund", "args": {"why": "line\n" * 40}}
    office.ask({**BATCHED, "action_requests": [long, BATCHED["action_requests"][1]]})
    async with console(office.backend()) as person:
        await person.press("a")
        await person.sees("Decide ask-1")
    assert office.log("ask-1") == []


async def test_one_call_is_edited_and_another_rejected(office):
    office.ask(BATCHED)
    async with console(office.backend()) as person:
        await person.press("e", "tab")
        await person.retype("50")
        await person.press("ctrl+s")
        await person.sees("run as edited", "120.5 → 50")
        await person.press("j", "m")
        await person.sees("'send_email' allows only: approve, reject")
        await person.press("r")
        await person.type("Not yet")
        await person.press("enter")
        assert office.log("ask-1") == []
        await person.press("enter")
        await person.sees("This run is done.")
    assert office.values("ask-1")["answer"]["decisions"] == [
        {
            "type": "edit",
            "edited_action": {"name": "refund", "args": {"order": "A-17", "amount": 50}},
        },
        {"type": "reject", "message": "Not yet"},
    ]


async def test_the_preview_of_marked_runs_shows_every_call_that_waits_at_a_breakpoint(office):
    calls = [{"id": "1", **REFUND}, {"id": "2", **EMAIL}]
    said = AIMessage("I will refund the order, and then write to apologise.", tool_calls=calls)
    office.hold("agent", MessagesState, {"messages": [said]})
    async with console(office.backend()) as person:
        await person.press("space", "a")
        await person.sees("Approve 1 run?")
        preview = person.screen.partition("Approve 1 run?")[2].partition("enter approve")[0]
        assert all(part in preview for part in ("refund", "120.5", "send_email", "jo@example.com"))


async def test_the_preview_of_a_marked_run_names_what_waits_inside_its_subgraph(office):
    inner = office.graphs["editorial"].builder.compile(interrupt_before=["publish"])
    outer = StateGraph(Article).add_node("inner", inner).add_edge(START, "inner")
    office.add("outer", outer).invoke({"topic": "tides"}, config("nested"))
    async with console(office.backend()) as person:
        await person.press("space", "a")
        await person.sees("Approve 1 run?", "▶ inner › publish", "about tides. Read on.")


async def test_cancelling_is_not_offered_for_a_run_that_waits(office):
    office.article()
    async with console(office.backend()) as person:
        await person.press("5")
        await person.sees("enter open")
        assert "x cancel" not in person.screen


async def test_marked_runs_are_decided_together_except_those_that_changed_or_need_an_answer(office):
    office.ask("Why?")
    for name in ("one", "two", "three"):
        office.article(name)
    async with console(office.backend()) as person:
        await person.press("space", "space", "space", "space")
        office.edit("two", draft="unseen")
        await person.press("a")
        await person.sees("Approve 2 runs?", "two left out", "ask-1 left out. It needs an answer")
        await person.press("enter")
        await person.sees("✓ one approved", "✓ three approved")
        await person.press("escape")
        await person.sees("2 done")
        await person.press("*", "r")
        await person.type("Stale")
        await person.press("enter")
        await person.sees("✓ two rejected", "✓ ask-1 rejected")
    assert office.ran.count("publish") == 2


async def test_the_filter_narrows_the_inbox_as_it_is_typed(office):
    office.ask("Why?")
    office.article()
    async with console(office.backend()) as person:
        await person.type("/node:ask")
        await person.until(lambda: "article-1" not in person.screen)
        await person.type(" status:x")
        await person.sees("'x' is not a status")
        await person.press("ctrl+w", "enter")
        assert person.selected == "ask-1"
        await person.press("escape")
        await person.sees("article-1")
        await person.type("/quarrel")
        await person.sees("No run matches")
    assert office.saver.list_decisions() == []


async def test_an_empty_inbox_says_how_to_start_and_n_starts_a_run(office):
    async with console(office.backend()) as person:
        await person.sees("No runs yet.", "Press n")
        await person.press("n", "enter")
        await person.type("whales")
        await person.press("shift+tab")
        await person.type("mine")
        await person.press("ctrl+s")
        await person.sees("All about whales.", "paused before review")
        assert person.selected == "mine"

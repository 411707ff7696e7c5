"""No key approves a tool call that the reviewer has not had on the screen."""

import pytest
from langchain_core.messages import AIMessage

from pausepoint.engine import MessagesState
from tests.console.backends.langgraph.apps import REQUEST, agent
from tests.console.backends.langgraph.conftest import app
from tests.console.office import BATCHED, EMAIL, PER_CALL, REFUND
from tests.console.tui.person import console

__all__ = ["app"]

LONG = {"name": "refund", "args": {"why": "line\n" * 40}}


def hold_calls(office, *calls):
    said = AIMessage("On it.", tool_calls=[{"id": str(n), **call} for n, call in enumerate(calls)])
    office.hold("agent", MessagesState, {"messages": [said]})


def ask_calls(office, *calls):
    config = {"allowed_decisions": ["approve", "edit", "reject"]}
    configs = [{"action_name": call["name"], **config} for call in calls]
    office.ask({"action_requests": list(calls), "review_configs": configs}, "agent")


each_way = pytest.mark.parametrize("wait", [hold_calls, ask_calls], ids=["breakpoint", "question"])


@each_way
async def test_one_key_approves_calls_that_are_all_on_the_screen(office, wait):
    wait(office, REFUND, EMAIL)
    async with console(office.backend()) as person:
        await person.sees("120.5", "jo@example.com")
        await person.press("a")
        await person.sees("This run is done.")


async def test_the_footer_says_that_enter_decides_on_a_question(office):
    ask_calls(office, REFUND)
    async with console(office.backend()) as person:
        await person.press("l")
        await person.sees("enter decide")
        await person.press("G")
        await person.sees("enter open")


@each_way
async def test_the_dialog_sends_nothing_until_every_call_has_been_in_view(office, wait):
    wait(office, LONG, {**LONG, "name": "wipe_disk"}, LONG)
    async with console(office.backend()) as person:
        await person.press("a", "G", "enter")
        await person.sees("you had not seen 2 calls", "wipe_disk")
        await person.press("enter")
        await person.sees("you had not seen 1 call")
        assert office.log("agent") == []
        await person.press("enter")
        await person.sees("This run is done.")


@each_way
@pytest.mark.parametrize("key", ["2", "3"])
async def test_calls_are_not_approved_by_one_key_from_another_tab(office, wait, key):
    wait(office, REFUND)
    async with console(office.backend()) as person:
        await person.press(key, "a")
        await person.sees("enter send")
    assert office.log("agent") == []


async def test_a_single_step_does_not_run_calls_that_are_out_of_view(office):
    hold_calls(office, LONG)
    async with console(office.backend()) as person:
        await person.press(".")
        await person.sees("enter send")
    assert office.ran == []


async def test_a_call_whose_arguments_are_folded_away_is_not_approved_by_one_key(office):
    hold_calls(office, {"name": "refund", "args": {"order": {"id": "A-17", "note": "x " * 50}}})
    async with console(office.backend()) as person:
        await person.press("tab", "j", "enter", "a")
        await person.sees("enter send")
    assert office.ran == []


async def test_a_rejection_whose_reason_equals_the_arguments_is_still_a_rejection(office):
    office.ask({**BATCHED, "action_requests": [{"name": "refund", "args": ""}, EMAIL]})
    async with console(office.backend()) as person:
        await person.press("enter", "enter", "r", "enter")
        await person.sees("✗ reject")
        await person.press("enter")
        await person.sees("This run is done.")
    assert office.values("ask-1")["answer"]["decisions"][0] == {"type": "reject"}


async def test_an_argument_of_a_call_at_a_breakpoint_is_edited_in_its_message(office):
    hold_calls(office, REFUND)
    async with console(office.backend()) as person:
        await person.press("tab", "j", "j", "e")
        await person.type("60")
        await person.press("ctrl+s", "enter", "a")
        await person.sees("This run is done.")
    assert office.ran[0]["messages"][0].tool_calls[0]["args"] == {"order": "A-17", "amount": 60}


@pytest.mark.parametrize("key", ["a", "A"])
async def test_marked_runs_are_not_approved_until_every_call_has_been_in_view(office, key):
    for name in ("one", "two", "three"):
        office.ask({**PER_CALL, **LONG}, name)
    async with console(office.backend()) as person:
        await person.press("*", key, "enter")
        await person.sees("you had not seen 2 calls")
        await person.press("enter")
        await person.sees("you had not seen 1 call")
        assert office.saver.list_decisions() == []
        await person.press("enter")
        await person.sees("✓ one approved", "✓ two approved", "✓ three approved")


async def test_a_form_above_the_dialog_of_calls_shows_only_its_own_keys(office):
    ask_calls(office, REFUND, LONG)
    async with console(office.backend()) as person:
        await person.press("e")
        await person.sees("ctrl+s keep")
        assert "enter send" not in person.screen
        await person.press("escape")
        await person.sees("enter send")


@pytest.fixture
def ungated(app):
    """An agent that asks about its refund, and not about its email."""
    app.start(agent(ungated="email"), REQUEST)
    return app.backend()


async def test_a_call_that_is_not_asked_about_is_named_before_any_answer_runs_it(ungated):
    async with console(ungated, (100, 40)) as person:
        await person.sees("Also runs, whatever the answer")
        await person.press("r")
        await person.sees("Refuses refund.", "Runs all the same: → email")
        await person.press("escape", "2", "a")
        await person.sees("→ email", "It runs whatever you decide.")
        await person.press("enter")
        await person.until(lambda: ungated.count_threads() == {"done": 1})

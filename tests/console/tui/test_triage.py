"""Finding the runs that matter among many, and deciding several at once."""

from typing import TypedDict
from uuid import UUID

import pytest

from pausepoint.engine import START, StateGraph
from tests.console.office import config
from tests.console.tui.person import console


class Refund(TypedDict):
    amount: float
    currency: str
    reason: str


def refunds(office, *amounts):
    builder = StateGraph(Refund).add_node("pay", lambda state: office.ran.append(state["amount"]))
    graph = office.add("refunds", builder.add_edge(START, "pay"), interrupt_before=["pay"])
    for amount in amounts:
        given = {"amount": amount, "currency": "EUR", "reason": "charged twice"}
        graph.invoke(given, config(str(UUID(int=int(amount) << 96))))


async def test_the_largest_refunds_are_found_by_sorting_and_approved_together(office):
    refunds(office, 20.0, 1800.0, 5.0, 640.0)
    async with console(office.backend()) as person:
        await person.type("/so")
        await person.press("tab")
        await person.type("-am")
        await person.press("tab", "enter")
        await person.sees("/ sort:-amount", "▌● pay  1,800.00 EUR", "00000708")
        await person.press("space", "space", "a")
        await person.sees("Approve 2 runs?", "amount 1800.0", "amount 640.0")
        await person.press("enter")
        await person.until(lambda: sorted(office.ran) == [640.0, 1800.0])


async def test_a_field_is_compared_and_a_malformed_term_keeps_the_filter_open(office):
    refunds(office, 20.0, 1800.0)
    async with console(office.backend()) as person:
        await person.type("/amount>100")
        await person.sees("1 paused")
        await person.type(" age>soon")
        await person.press("enter")
        await person.sees("soon", "enter keep")
        await person.press("escape")
        await person.sees("2 paused")


@pytest.mark.parametrize("key", ["a", "A", "."])
async def test_without_the_detail_pane_the_inbox_is_a_table_and_nothing_runs_unseen(office, key):
    refunds(office, 20.0, 1800.0)
    async with console(office.backend()) as person:
        await person.press("Z")
        await person.sees("AMOUNT", "REASON", "charged twice")
        assert "Approving" not in person.screen
        await person.press(key)
        await person.sees("Nothing ran", "Approving runs")
        assert office.ran == []


async def test_marked_runs_that_ask_the_same_kind_of_question_take_one_answer(office):
    office.contract("rent")
    for name in ("one", "two"):
        office.ask(f"Who signs {name}?", name)
    async with console(office.backend(), (100, 40)) as person:
        await person.press("*", "a")
        await person.sees("One answer for 2 runs", "Who signs one?", "lease left out")
        await person.type("Ann")
        await person.press("enter")
        await person.sees("✓ one answered", "✓ two answered")
    assert [office.values(name)["answer"] for name in ("one", "two")] == ["Ann", "Ann"]
    assert office.status("lease") == "paused"


async def test_an_arrival_rings_the_bell_and_shows_in_the_title_until_the_next_key(office):
    office.article()
    async with console(office.backend()) as person:
        rung = []
        person.app.bell = lambda: rung.append(True)
        await person.until(lambda: person.main.arrivals.is_primed)
        office.article("newcomer")
        await person.until(lambda: person.app.title.startswith("(1 new) "))
        await person.press("j")
        await person.until(lambda: person.app.title.startswith("Pausepoint"))
        assert rung == [True]


async def test_an_approval_carries_a_note(office):
    office.article()
    async with console(office.backend()) as person:
        await person.press("A")
        await person.type("Checked with legal")
        await person.press("enter")
        await person.sees("This run is done.")
    (entry,) = office.saver.list_decisions()
    assert (entry.action, entry.note) == ("approve", "Checked with legal")

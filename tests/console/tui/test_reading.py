"""Reading a long draft: as Markdown or raw, finding a place in it, and mending it there."""

import sys
from typing import TypedDict

from pausepoint.engine import START, StateGraph, interrupt
from tests.console.office import config
from tests.console.tui.person import console

FILLER = "Nothing much happened in this month, and **sales** held.\n\n" * 60
DRAFT = f"# The year\n\n{FILLER}We recieved one complaint.\n\n{FILLER}And we recieved another.\n"


class Drafted(TypedDict):
    draft: str


async def test_one_key_shows_the_raw_text(office):
    office.hold("year", Drafted, {"draft": DRAFT})
    async with console(office.backend()) as person:
        await person.sees("and sales held")
        await person.press("tab", "v")
        await person.sees("# The year", "**sales**")


async def test_text_is_found_and_the_editor_opens_at_that_place(office):
    office.hold("year", Drafted, {"draft": DRAFT})
    async with console(office.backend()) as person:
        await person.press("tab")
        await person.type("/RECIEVED")
        await person.press("enter", "]")
        await person.sees("And we recieved another")
        await person.press("[")
        await person.sees("We recieved one")
        await person.press("e", *["delete"] * 8)
        await person.type("received")
        await person.press("ctrl+s", "enter")
        await person.sees("Saved draft.", "We received one")
    assert office.values("year")["draft"] == DRAFT.replace("recieved", "received", 1)


async def test_text_that_is_not_there_is_said_to_be_missing(office):
    office.article()
    async with console(office.backend()) as person:
        await person.press("tab")
        await person.type("/whale")
        await person.sees("'whale' is not on this tab")


async def test_the_outside_editor_gets_a_suffix_that_fits(office, monkeypatch):
    office.hold("year", Drafted, {"draft": DRAFT})
    script = "import sys; open(sys.argv[1], 'w').write(sys.argv[1][-8:])"
    monkeypatch.setenv("VISUAL", f'{sys.executable} -c "{script}"')
    async with console(office.backend()) as person:
        await person.press("E", "enter")
    assert office.values("year")["draft"] == "value.md"


async def test_a_form_leaves_the_draft_that_it_asks_about_readable(office):
    builder = StateGraph(Drafted).add_node("ask", lambda state: {"draft": interrupt("Publish?")})
    office.add("asks", builder.add_edge(START, "ask")).invoke({"draft": DRAFT}, config("year"))
    async with console(office.backend()) as person:
        await person.press("a", "n", "o")
        await person.sees("Publish?", "The year", "pagedown and pageup scroll")
        await person.press(*["pagedown"] * 20)
        await person.sees("And we recieved another")
        await person.press("enter")
        await person.sees("This run is done.")
    assert office.values("year")["draft"] == "no"


async def test_u_takes_back_the_last_edit_as_a_new_one(office):
    office.article()
    async with console(office.backend()) as person:
        await person.press("e", "X", "ctrl+s", "enter")
        await person.sees("u undo")
        await person.press("u")
        await person.sees("− XAll about", "+ All about")
        await person.press("enter")
        await person.sees("Took back the last edit")
    assert office.values()["draft"] == "All about prices.\nRead on."
    assert office.log() == [("kim", "edit")] * 2

"""The tutorial's keys do on the demo what it says."""

from pausepoint.demos import analyst, catalog
from tests.console.tui.person import console


async def test_the_tutorial_can_be_followed_in_the_smallest_terminal(office, monkeypatch):
    monkeypatch.setattr(analyst, "FULL_SCAN_SECONDS", 0)
    catalog.seed(office.saver)
    async with console(office.backend(graphs=catalog.graphs())) as person:

        async def filter_for(text):
            await person.type(f"/{text}")
            await person.press("enter")

        await filter_for("graph:refunds sort:-amount")
        await person.sees("2,256.30 EUR")
        await person.press("space", "space", "space", "a", "enter")
        await person.sees("21 paused", "3 done")
        await person.press("escape", "escape")

        await filter_for('topic="year in review"')
        draft = person.selected
        await person.press("tab")
        await filter_for("recieved")
        await person.press(
            "e", "right", "right", "right", "delete", "right", "i", "ctrl+s", "enter"
        )
        await person.sees("We received no")
        await person.press("a")
        await person.until(lambda: office.status(draft) == "done")

        await person.press("h", "escape")
        await filter_for("refund-17")
        await person.press("e", "tab", "ctrl+u", "6", "0", "ctrl+s")
        await person.sees("run as edited", "✓ approve")
        await person.press("enter")
        await person.sees("This run is done.")

        await person.press("escape")
        await filter_for("graph:analyst")
        await person.press("3", "T", "1", "j", "e", "ctrl+u")
        await person.type("2026-09")
        await person.press("ctrl+s", "enter", "a")
        await person.sees("This run is done.")
        await person.press("5", "g")
        await person.sees("kim edited 'messages'", "kim approved 'tools'")
    assert "We received no" in office.values(draft)["published"]

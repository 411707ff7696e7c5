"""The console behaves as any Textual application does, and spells its keys as the manual does."""

import pytest
from textual import events

from pausepoint.console import tui
from pausepoint.console.tui.screen import MainScreen
from tests.console.office import decide
from tests.console.tui.person import console


@pytest.mark.parametrize("key", ["ctrl+q", "ctrl+c"])
async def test_the_keys_that_quit_do_so_while_the_filter_is_open(office, key):
    office.article()
    async with console(office.backend()) as person:
        await person.type("/art")
        await person.press(key)
        await person.until(lambda: person.app.return_code == 0)
        assert person.main.inbox.search_text == "art"


async def test_clicking_a_tab_while_the_filter_is_open_switches_to_it(office):
    office.article()
    async with console(office.backend()) as person:
        await person.type("/art")
        await person.click("3 History")
        await person.sees("Step 1")
        assert person.main.inbox.search_text == "art"


async def test_the_left_arrow_moves_within_the_filter_also_in_a_burst_of_keys(office):
    office.article("other")
    office.article()
    async with console(office.backend()) as person:
        for key in ["/", "o", "h", "e", "r", "left", "left", "left", "t", "enter"]:
            person.hit(key)
        await person.sees("/ other", "1 paused")
        await person.until(lambda: person.selected == "other")


async def test_hints_spell_keys_as_the_manual_does(office):
    office.article()
    async with console(office.backend()) as person:
        await person.sees("a approve", "/ filter", "? help")
        await person.press("e")
        await person.sees("ctrl+s preview", "ctrl+o $EDITOR", "escape cancel")
        assert "^" not in person.screen


async def test_a_reason_keeps_every_pasted_line(office):
    office.article()
    async with console(office.backend()) as person:
        await person.press("r")
        person.app.post_message(events.Paste("Too thin.\nAnd too late."))
        await person.press("ctrl+j", "x", "enter")
        await person.sees("Rejected article-1")
    assert office.saver.list_decisions()[0].note == "Too thin.\nAnd too late.\nx"


async def test_the_filter_keeps_every_pasted_line(office):
    office.article()
    async with console(office.backend()) as person:
        await person.press("slash")
        person.app.post_message(events.Paste("\r\nstatus:paused\r\narticle"))
        await person.sees("status:paused article")


async def test_a_on_a_run_that_someone_else_finished_says_that_it_has_ended(office):
    office.article()
    async with console(office.backend()) as person:
        decide(office.backend("sam"), "article-1")
        await person.sees("This run is done.")
        await person.press("a")
        await person.sees("is done: nothing is pending")
        assert "again" not in person.screen


async def test_escape_keeps_what_was_typed_and_quitting_then_asks(office):
    office.article()
    async with console(office.backend()) as person:
        await person.press("e")
        await person.type("Mine: ")
        await person.press("escape", "r")
        await person.type("Too thin")
        await person.press("escape", "q")
        await person.sees("has not been sent")
        await person.press("escape", "e")
        await person.sees("Mine: All about", "what you had typed")
        await person.press("ctrl+r")
        assert "Mine" not in person.screen
        await person.press("escape", "r", "enter")
        await person.sees("Rejected by kim: Too thin")


def test_a_crash_is_reported_without_the_values_of_local_variables(office, monkeypatch, capfd):
    def crash(screen):
        private = "".join(["hunter", "2"])
        raise ValueError(len(private))

    monkeypatch.setattr(MainScreen, "on_mount", crash)
    monkeypatch.setenv("TEXTUAL_DRIVER", "textual.drivers.headless_driver:HeadlessDriver")
    monkeypatch.setattr(
        "textual.constants.DRIVER", "textual.drivers.headless_driver:HeadlessDriver"
    )
    with pytest.raises(SystemExit, match="ValueError: 7") as stopped:
        tui.run_console(office.backend())
    assert "hunter2" not in f"{stopped.value}{capfd.readouterr()}"

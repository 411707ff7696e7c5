import sys
import threading
import types
from dataclasses import make_dataclass
from pathlib import Path
from typing import Any, TypedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr
from rich.cells import cell_len

from pausepoint.console.desk import Desk, DeskError
from pausepoint.console.text import visible
from pausepoint.console.tui.ink import fit, wrap
from pausepoint.console.tui.items import long_text
from pausepoint.console.tui.keys import BY_KEY
from pausepoint.demos import catalog
from tests.console.tui.person import console

HOSTILE = "[@click=app.quit]x[/] \x1b]0;t\x07 \u202e 価格👩‍💻"


class Anything(TypedDict, total=False):
    text: str
    other: Any


async def test_hostile_state_is_shown_literally_in_every_tab_and_dialog(office, monkeypatch):
    module = types.ModuleType("gone")
    module.Lost = make_dataclass("Lost", ["size"])
    module.Lost.__module__ = "gone"
    monkeypatch.setitem(sys.modules, "gone", module)
    other = {"raw": b"\x1b\xff", "key": SecretStr("hunter2"), "lost": module.Lost(7), HOSTILE: 1}
    office.hold("[b]\x1b[2J", Anything, {"text": HOSTILE, "other": other})
    monkeypatch.delitem(sys.modules, "gone")
    async with console(office.desk(), (110, 30)) as person:
        await person.sees(
            r"[@click=app.quit]x[/] \x1b]0;t\x07 \u202e 価格",
            r"[b]\x1b[2J",
            "Lost(size=7)",
            "**********",
            r"b'\x1b\xff'",
        )
        for key in ["e", "escape", "r", "escape", "y", "2", "3", "d", "escape", "4", "5", "a"]:
            await person.press(key)
            assert visible(person.screen) == person.screen
            assert "hunter2" not in person.screen
            assert {cell_len(line) for line in person.lines} == {110}
        await person.sees("gone.Lost")


async def test_every_demo_thread_can_be_shown_in_every_tab(office):
    catalog.seed(office.saver)
    async with console(Desk(office.saver, catalog.graphs)) as person:
        for at, row in enumerate(office.saver.list_threads()):
            await person.press(*"J" * bool(at), *"23451")
            assert person.selected == row.thread_id
            assert person.main.status._message[1] != "bad"


async def test_the_first_screen_does_not_wait_for_the_graph_and_a_failed_import_is_shown(office):
    go = threading.Event()

    def load():
        go.wait()
        raise DeskError("app.py failed to import.")

    office.article()
    async with console(Desk(office.saver, load)) as person:
        await person.sees("All about prices.", "loading graph")
        go.set()
        await person.sees("app.py failed to import.")
        assert "a approve" not in person.screen
        await person.press("3")
        await person.sees("Step 1")


async def test_an_empty_inbox_says_how_to_open_another_database(office):
    async with console(office.desk()) as person:
        await person.sees("No runs yet.", "pausepoint --db")


async def test_a_failure_takes_one_status_line_and_its_traceback_has_no_carets(office):
    def check(state):
        raise ValueError("2 errors\nfirst detail\nsecond detail")

    office.in_review = lambda state: [state, check(state)]
    office.article()
    async with console(office.desk(), (130, 40)) as person:
        await person.press("a")
        await person.sees("article-1 failed: ValueError: 2 errors", "Retrying runs")
        assert "article-1 failed" in person.lines[-2]
        assert "^^" in office.saver.get_thread("article-1").failure.traceback
        assert "^^" not in person.screen


async def test_a_read_only_console_browses_and_changes_nothing(office):
    office.article()
    async with console(office.desk(read_only=True)) as person:
        for key in "aresfnb.":
            await person.press(key)
            await person.sees("opened with --read-only")
    assert office.log() == []


async def test_a_thread_deleted_by_someone_else_does_not_hand_its_selection_to_another(office):
    office.article("other")
    office.article()
    async with console(office.desk()) as person:
        office.desk().delete("article-1")
        await person.sees("deleted", "There is no thread 'article-1'")
        await person.press("a", "k", "j")
        await person.sees("All about")
    assert office.status("other") == "paused"


async def test_the_mouse_selects_switches_tabs_and_presses_keys(office):
    office.article("older", "whales")
    office.article()
    async with console(office.desk()) as person:
        await person.click("older")
        await person.sees("All about whales.")
        await person.click("3 History")
        await person.sees("Step 1")
        await person.click("1 Review")
        await person.click("a approve")
        await person.sees("Approved older")


async def test_help_zoom_theme_and_palette(office):
    office.article()
    async with console(office.desk()) as person:
        await person.press("?")
        await person.sees("Reject, with a reason")
        await person.press("G")
        await person.sees("Search the commands")
        await person.press("escape", "z", "t")
        assert "Inbox" not in person.screen
        assert not person.app.current_theme.dark
        await person.press("ctrl+p")
        await person.type("with a reason")
        await person.sees("Key: r")
        await person.press("enter")
        await person.sees("Reject article-1")


async def test_without_colour_the_screen_is_grey_and_marks_carry_the_meaning(office, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    office.article()
    async with console(office.desk()) as person:
        await person.sees("▌● article-1", "▶ review")
        strips = person.app.screen._compositor.render_strips()
        colours = {segment.style.color for strip in strips for segment in strip if segment.style}
        assert all(len(set(colour.get_truecolor())) == 1 for colour in colours if colour)


@pytest.mark.parametrize("size", [(40, 10), (12, 4)])
async def test_a_tiny_terminal_does_not_crash_it(office, size):
    office.contract("rent")
    async with console(office.desk(), size) as person:
        await person.press("j", *"23451", "G", "pageup", "a", "escape")
        assert person.app.return_code is None


@given(st.text(), st.integers(2, 30))
def test_lines_fit_their_width_and_wrapping_drops_nothing(text, width):
    lines = ["".join(part for part, _ in line) for line in wrap([(text, "")], width)]
    assert all(cell_len(line.rstrip(" ")) <= width for line in lines)
    assert "".join("".join(lines).split()) == "".join(visible(text).split())
    assert sum(cell_len(part) for part, _ in fit([(text, "")], width)) <= width


@pytest.mark.parametrize("unit", ["x", "word ", "a line\n"])
def test_the_chunks_of_a_long_text_hold_all_of_it(unit):
    whole = unit * 7_001
    chunks = long_text(whole)
    drawn = (line for at in range(chunks.size) for line in chunks.make(at).draw(70))
    assert "".join("".join(part for line in drawn for part, _ in line).split()) == "".join(
        whole.split()
    )


def test_every_key_is_in_the_manual():
    manual = (Path(__file__).parents[3] / "docs/console.md").read_text(encoding="utf-8")
    assert [key for key in BY_KEY if f"`{key}`" not in manual] == []

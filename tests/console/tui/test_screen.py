import sys
import threading
import types
from dataclasses import make_dataclass
from pathlib import Path
from typing import Any, TypedDict

import pytest
from pydantic import SecretStr
from rich.cells import cell_len

from pausepoint.console.backends.local import LocalBackend
from pausepoint.console.backends.native import NativeEngine
from pausepoint.console.review.errors import RequestError
from pausepoint.console.text import visible
from pausepoint.console.tui.help import all_keys
from pausepoint.console.tui.keys import spelled
from pausepoint.demos import analyst, catalog
from tests.console.office import Graphs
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
    async with console(office.backend(), (110, 30)) as person:
        await person.sees(
            r"[@click=app.quit]x[/] \x1b]0;t\x07 \u202e 価格",
            r"[b]\x1b[2J",
            'Lost {"size": 7}',
            "**********",
            r"b'\x1b\xff'",
        )
        for key in ["e", "escape", "r", "escape", "y", "2", "3", "d", "escape", "4", "5", "a"]:
            await person.press(key)
            assert visible(person.screen) == person.screen
            assert "hunter2" not in person.screen
            assert {cell_len(line) for line in person.lines} == {110}
        await person.sees("gone.Lost")


async def test_every_demo_thread_can_be_shown_in_every_tab(office, monkeypatch):
    monkeypatch.setattr(analyst, "FULL_SCAN_SECONDS", 0)
    catalog.seed(office.saver)
    one_of_each = {(row.graph, row.status): row for row in office.saver.list_threads()}
    async with console(office.backend(graphs=catalog.graphs())) as person:
        for row in one_of_each.values():
            await person.select(row.thread_id)
            for key in "23451":
                await person.press(key)
                assert "annot be shown" not in person.screen
                assert "Error" not in person.lines[-2]


async def test_the_first_screen_does_not_wait_for_the_graph_and_a_failed_import_is_shown(office):
    go = threading.Event()

    class Failing(Graphs):
        def reload(self):
            go.wait()
            raise RequestError("app.py failed to import.")

    office.article()
    backend = LocalBackend(NativeEngine(office.saver), Failing({}))
    async with console(backend, import_hangs=True) as person:
        await person.sees("All about prices.", "loading graph")
        go.set()
        await person.sees("app.py failed to import.")
        await person.sees("R reload code")
        assert "a approve" not in person.screen
        await person.press("3")
        await person.sees("Step 1")


async def test_an_empty_inbox_says_how_to_open_another_database(office):
    async with console(office.backend()) as person:
        await person.sees("No runs yet.", "pausepoint --db")


async def test_a_failure_takes_one_status_line_and_its_traceback_has_no_carets(office):
    def check(state):
        raise ValueError("2 errors\nfirst detail\nsecond detail")

    office.in_review = lambda state: [state, check(state)]
    office.article()
    async with console(office.backend(), (130, 40)) as person:
        await person.press("a")
        await person.sees("article-1 failed: ValueError: 2 errors", "Retrying runs")
        assert "article-1 failed" in person.lines[-2]
        assert "^^" in office.saver.get_thread("article-1").failure.traceback
        assert "^^" not in person.screen


async def test_a_read_only_console_browses_and_changes_nothing(office):
    office.article()
    async with console(office.backend(read_only=True)) as person:
        for key in "aresfnb.":
            await person.press(key)
            await person.sees("opened with --read-only")
    assert office.log() == []


async def test_a_thread_deleted_by_someone_else_does_not_hand_its_selection_to_another(office):
    office.article("other")
    office.article()
    async with console(office.backend()) as person:
        office.backend().admin().delete("article-1")
        await person.sees("deleted", "There is no thread 'article-1'")
        await person.press("a", "k", "j")
        await person.sees("All about")
    assert office.status("other") == "paused"


async def test_the_mouse_selects_switches_tabs_and_presses_keys(office):
    office.article("older", "whales")
    office.article()
    async with console(office.backend()) as person:
        await person.click("older")
        await person.sees("All about whales.")
        await person.click("3 History")
        await person.sees("Step 1")
        await person.click("1 Review")
        await person.click("a approve")
        await person.sees("Approved older")


async def test_help_zoom_theme_and_palette(office):
    office.article()
    async with console(office.backend()) as person:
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
    async with console(office.backend()) as person:
        await person.sees("▌● review", "▶ review")
        strips = person.app.screen._compositor.render_strips()
        colours = {segment.style.color for strip in strips for segment in strip if segment.style}
        assert all(len(set(colour.get_truecolor())) == 1 for colour in colours if colour)


@pytest.mark.parametrize("size", [(40, 10), (12, 4)])
async def test_a_tiny_terminal_does_not_crash_it(office, size):
    office.contract("rent")
    async with console(office.backend(), size) as person:
        await person.press("j", *"23451", "G", "pageup", "a", "escape")
        assert person.app.return_code is None


def test_every_key_is_in_the_manual():
    manual = (Path(__file__).parents[3] / "docs/console.md").read_text(encoding="utf-8")
    keys = [key for _, bindings in all_keys() for each in bindings for key in each.key.split(",")]
    assert len(keys) > 50
    assert [key for key in map(spelled, keys) if f"`{key}`" not in manual] == []

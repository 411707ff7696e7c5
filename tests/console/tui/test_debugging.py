import re
from typing import TypedDict

import numpy
import pytest
from langchain_core.language_models import GenericFakeChatModel

from pausepoint.console.review.history import find_step
from pausepoint.console.review.requests import Place, Replay
from pausepoint.demos import analyst, catalog
from pausepoint.engine import START, StateGraph, get_stream_writer
from tests.console.cli.conftest import Cli
from tests.console.office import Article, config, decide
from tests.console.tui.person import console


async def test_a_branch_from_an_old_checkpoint_shows_beside_the_first(office):
    office.article()
    decide(office.backend(), "article-1")
    async with console(office.backend()) as person:
        await person.press("3", "j", "j", "f", "j", "enter", "enter")
        await person.retype("Second try")
        await person.press("ctrl+s")
        await person.sees("starts a new branch")
        await person.press("enter", "a")
        await person.sees("This run is done.")
        await person.press("3")
        await person.sees("✎ edit", "●─╯", "3 publish", "◉ 4 publish")
    assert office.values()["published"] == "Second try"


async def test_a_replay_says_what_runs_again_and_a_copy_runs_nothing(office):
    office.article()
    async with console(office.backend()) as person:
        await person.press("3", "j", "f", "enter")
        await person.sees("Runs again: draft")
        await person.press("enter")
        await person.sees("─╯", "replay", "paused before review")
        await person.press("g", "f", "G", "enter")
        await person.type("copy")
        await person.press("enter")
        assert person.selected == "copy"
    assert (office.ran, office.values("copy")["topic"]) == (["draft"], "prices")


async def test_history_is_searched_compared_and_opened(office):
    office.article()
    decide(office.backend(), "article-1")
    async with console(office.backend()) as person:
        await person.press("3")
        await person.type("/reviewed")
        await person.press("enter")
        await person.sees("1 step", "notes: reviewed", "+ reviewed")
        await person.press("escape", "d")
        await person.sees("What step 2 changed", "notes +1 item")
        await person.press("escape", "space", "G", "k", "space", "d")
        await person.sees("Step 0 → step 2", "notes +2 items")
        await person.press("escape", "enter")
        await person.sees("At step 0")
        assert "All about" not in person.screen


async def test_state_names_kinds_and_writers_and_w_goes_to_the_writer(office):
    office.article()
    async with console(office.backend(), (100, 40)) as person:
        await person.press("2")
        await person.sees("step 1 by draft", "BinaryOperatorAggregate(add)")
        assert "branch:to" not in person.screen
        await person.press("i")
        await person.sees("branch:to:draft", "draft saw 2")
        await person.press("y")
        assert person.app.clipboard == "prices"
        await person.press("w")
        await person.sees("Step 0 next: draft")


async def test_stepping_and_a_breakpoint_set_from_the_graph(office):
    office.article(interrupt_before=["draft"])
    async with console(office.backend()) as person:
        await person.press("4")
        await person.sees("│  draft  │  ▶ pending · ◆ before")
        await person.press(".")
        await person.sees("│  draft  │  ✓ ran", "review  │  ▶ pending")
        await person.press("j", "j", "b", "enter")
        await person.sees("│ publish │  ◆ before")
        await person.press("a")
        await person.sees("paused before publish")
    assert office.ran == ["draft", "review"]


async def test_a_failure_shows_its_traceback_and_prints_and_is_retried(office):
    def fail(state):
        print("checking \x1b[2J facts")
        raise TimeoutError("the [b]fact checker is down")

    office.article()
    office.in_review = fail
    async with console(office.backend()) as person:
        await person.press("a")
        await person.sees(
            "review raised TimeoutError", "the [b]fact checker is down", "in fail", "a retry"
        )
        await person.press("5", "g")
        await person.sees("kim approved 'review'", r"checking \x1b[2J facts")
        office.in_review = lambda state: None
        await person.press("a")
        await person.sees("This run is done.")


async def test_tokens_and_custom_events_show_while_the_node_still_runs(office):
    def think(state):
        get_stream_writer()({"progress": 50})
        GenericFakeChatModel(messages=iter(["Looks fine to me"])).invoke("Well?")
        office.release.wait()

    office.article()
    office.in_review = think
    async with console(office.backend()) as person:
        await person.press("a", "5")
        await person.sees("Running", "{progress: 50}", "Looks fine to me")
        office.release.set()
        await person.sees("Last run", "✓ publish")


async def test_a_node_that_hangs_can_be_cancelled_and_quitting_asks_first(office):
    office.article()
    office.in_review = lambda state: office.release.wait()
    async with console(office.backend()) as person:
        await person.press("a")
        await person.sees("1 running", "Running")
        await person.press("q")
        await person.sees("1 run in progress")
        await person.press("escape", "x")
        await person.sees("Cancelling article-1")
        await person.until(lambda: person.main.backend.runs["article-1"].finished)
        await person.press("q")
        await person.sees("1 run in progress")
        await person.press("escape")
        office.release.set()
        await person.sees("It was cancelled.")
    assert office.ran == ["review"]


async def test_one_key_goes_to_the_error_the_slowest_step_and_the_costliest(office, monkeypatch):
    monkeypatch.setattr(analyst, "FULL_SCAN_SECONDS", 0.1)
    graph = catalog.graphs()["analyst"].copy({"checkpointer": office.saver})
    with pytest.raises(ValueError, match="unconverted"):
        graph.invoke({"messages": "Why?"}, {**config("long"), "recursion_limit": 200})
    timed = [each for each in office.backend().history("long") if each.usage]
    slowest = max(timed, key=lambda each: each.usage[0].seconds)
    async with console(office.backend(), (130, 40)) as person:
        await person.press("3", "!")
        await person.sees("Step 30", "were lost in a migration")
        await person.press("T")
        await person.sees(f"Step {slowest.step} next")
        await person.press("$")
        await person.sees("Step 79", "27,679")
        await person.press("!", "!")
        await person.sees("Step 101", "✗ tools raised ValueError: unconverted")


async def test_a_breakpoint_is_set_inside_a_subgraph(office):
    inner = office.graphs["editorial"].builder.compile()
    outer = StateGraph(Article).add_node("inner", inner).add_edge(START, "inner")
    office.add("outer", outer, interrupt_before=["inner"]).invoke({"topic": "x"}, config("nested"))
    async with console(office.backend()) as person:
        await person.press("b", "G", "k", "enter")
        await person.sees("Set the breakpoint before inner/publish")
        await person.press("a")
        await person.sees("paused before inner › publish")


async def test_history_has_the_same_word_for_a_checkpoint_as_the_command(office, monkeypatch):
    office.article()
    office.edit(draft="Shorter.")
    backend = office.backend()
    before_draft = find_step(backend, "article-1", 0)
    decide(backend, "article-1", Replay(Place("", before_draft.id)))
    _, *printed = Cli(monkeypatch)("--db", office.location, "history", "article-1").out.splitlines()

    def words(lines):
        found = (re.search(r"[●◉].*?  -?\d  (✎ \w+|\w+)", line) for line in lines)
        return [each[1] for each in found if each]

    assert words(printed) == ["draft", "replay", "✎ edit", "draft", "START", "input"]
    async with console(backend, (130, 40)) as person:
        await person.press("3", "z")
        await person.until(lambda: words(person.lines) == words(printed))


async def test_history_is_still_shown_when_a_state_with_an_array_is_read_again(office):
    office.hold("sums", TypedDict("Sums", {"totals": object}), {"totals": numpy.arange(3)})
    async with console(office.backend()) as person:
        await person.press("3")
        await person.main.detail.load(afresh=True)
        await person.sees("START")
        assert "ambiguous" not in person.screen

import shlex
import sys

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from pausepoint.engine import START, MessagesState, StateGraph
from tests.console.office import Article, config
from tests.console.tui.person import console


@pytest.fixture
def editor(monkeypatch):
    def use(expression, exit_code=0):
        script = (
            "import pathlib, sys; file = pathlib.Path(sys.argv[1]); text = file.read_text(); "
            f"file.write_text({expression}); sys.exit({exit_code})"
        )
        monkeypatch.setenv("VISUAL", shlex.join([sys.executable, "-c", script]))

    return use


async def test_an_outside_editor_s_text_is_previewed_and_saved(office, editor):
    office.article()
    editor(r"'\ufeff' + text.replace('prices', 'costs') + '\n'")
    async with console(office.backend()) as person:
        await person.press("E")
        await person.sees("+ All about costs.")
        await person.press("enter")
    assert office.values()["draft"] == "All about costs.\nRead on."


async def test_an_editor_s_final_newline_and_a_cancelled_edit_write_nothing(office, editor):
    office.article()
    editor(r"text + '\n'")
    async with console(office.backend()) as person:
        await person.press("E")
        await person.sees("Nothing changed")
        await person.press("e", "x", "ctrl+s", "escape", "escape")
        await person.sees("Approving runs")
    assert office.log() == []


async def test_text_survives_an_editor_that_fails_or_is_missing(office, editor, monkeypatch):
    office.article()
    editor("'Hard work'", exit_code=1)
    async with console(office.backend()) as person:
        await person.press("E")
        await person.sees("Hard work", "exit code 1")
        monkeypatch.setenv("VISUAL", "no-such-editor")
        await person.press("ctrl+o")
        await person.sees("Hard work", "could not run")
        await person.press("ctrl+s", "enter")
    assert office.values()["draft"] == "Hard work"


async def test_a_long_text_goes_to_the_outside_editor(office, editor):
    office.article(topic="long line\n" * 20_000)
    editor("text + ' The end.'")
    async with console(office.backend()) as person:
        await person.press("e")
        await person.sees("+ Read on. The end.")
        await person.press("enter")
    assert office.values()["draft"].endswith("Read on. The end.")


async def test_bad_json_stays_in_the_editor_and_a_list_is_replaced_not_doubled(office):
    office.article()
    async with console(office.backend()) as person:
        await person.press("2")
        await person.click("notes")
        await person.press("e")
        await person.retype('["drafted", "mine"')
        await person.press("ctrl+s")
        await person.sees("not valid JSON", '"mine"')
        await person.press("]", "ctrl+s")
        await person.sees("notes +1 item")
        await person.press("enter")
    assert office.values()["notes"] == ["drafted", "mine"]


async def test_the_latest_message_is_selected_and_edited_as_text(office):
    office.hold(
        "chat",
        MessagesState,
        {"messages": [HumanMessage("Hi", id="1"), AIMessage("Go away", id="2")]},
    )
    async with console(office.backend()) as person:
        await person.sees("human Hi", "│ Go away")
        await person.press("e")
        await person.retype("Welcome")
        await person.press("ctrl+s", "enter")
    assert office.values("chat")["messages"][1] == AIMessage("Welcome", id="2")


async def test_a_long_conversation_shows_its_last_message_whole_and_opens_to_its_first(office):
    messages = [HumanMessage(f"Message {number}") for number in range(500)]
    office.hold("chat", MessagesState, {"messages": [*messages, AIMessage("word " * 150 + "END.")]})
    async with console(office.backend(), (100, 40)) as person:
        await person.sees("499 earlier messages", "word END.")
        await person.click("499 earlier", times=2)
        await person.sees("human Message 0")


async def test_a_breakpoint_inside_a_subgraph_is_edited_and_skipped_there(office):
    inner = office.graphs["editorial"].builder.compile(interrupt_before=["review"])
    outer = StateGraph(Article).add_node("inner", inner).add_edge(START, "inner")
    office.add("outer", outer).invoke({"topic": "x"}, config("nested"))
    async with console(office.backend()) as person:
        await person.sees("paused before inner › review", "All about x.")
        await person.press("e", "X", "ctrl+s", "enter", "s", "enter", "enter", "enter", "a")
        await person.sees("This run is done.")
    assert office.ran == ["draft", "publish"]
    assert office.values("nested")["published"].startswith("XAll about x.")


async def test_keys_that_queue_up_behind_escape_do_not_confirm_the_closed_dialog(office):
    office.article()
    async with console(office.backend()) as person:
        await person.press("r")
        await person.type("Oops")
        for key in ("escape", "escape", "enter"):
            person.hit(key)
        await person.sees("Approving runs 1 node ▶ review")
    assert office.log() == []


async def test_a_value_inside_a_paused_subgraph_is_edited(office):
    office.contract("rent")
    async with console(office.backend()) as person:
        await person.press("2", "G", "enter", "G", "k")
        await person.press("e")
        await person.sees("Edit clause ")
        await person.retype("fees")
        await person.press("ctrl+s", "enter", "1")
        await person.sees("Asked before the state was edited", "+ fees")

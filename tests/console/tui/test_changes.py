"""A question, a graph or the code is no longer what it was at the pause."""

import itertools

from pausepoint.console.project import Options, open_backend
from pausepoint.console.review.requests import Request, Start
from pausepoint.engine import START, StateGraph, interrupt
from tests.console.office import Article, Asking, config
from tests.console.tui.person import console

APP = """
from typing import TypedDict
from pausepoint.engine import START, StateGraph

class Sum(TypedDict):
    total: float

def divide(state):
    return {"total": state["total"] / %d}

graph = StateGraph(Sum).add_node(divide).add_edge(START, "divide").compile(name="sums")
"""


async def test_a_question_that_changed_shows_its_difference_and_c_accepts_that(office):
    clock = itertools.count(41)
    builder = StateGraph(Asking).add_node(
        "ask", lambda _: {"answer": interrupt({"pay": 5, "at": next(clock)})}
    )
    office.add("timed", builder.add_edge(START, "ask")).invoke({}, config("t"))
    async with console(office.backend()) as person:
        await person.press("a", "y", "enter")
        await person.sees("t asks something else now", "− 41", "+ 42", "c accept changes")
        await person.press("c")
        await person.sees("also holds if these parts change again")
        await person.press("y", "enter")
        await person.sees("This run is done.")
    assert office.values("t")["answer"] == "y"


async def test_after_an_edit_one_key_has_the_question_asked_afresh(office):
    office.ask("Pay 100?")
    office.edit("ask-1", question="Pay 90?")
    async with console(office.backend()) as person:
        await person.sees("Asked before the state was edited", "F ask afresh")
        await person.press("F")
        await person.until(lambda: "Asked before" not in person.screen)
        await person.sees("Waiting on 1 question")
    assert [each.value for each in office.backend().get_thread("ask-1").open] == ["Pay 90?"]


async def test_a_thread_runs_on_a_graph_of_another_name_only_after_a_yes(office):
    office.article()
    live = office.graphs["editorial"].builder.compile(name="live", interrupt_before=["review"])
    async with console(office.backend(graphs={"live": live})) as person:
        await person.sees("It began on the graph 'editorial'")
        await person.press("a")
        await person.sees("Run it on the graph 'live'?")
        await person.press("escape")
        assert office.ran == []
        await person.press("a", "enter")
        await person.sees("This run is done.")
    assert office.saver.list_decisions()[0].details["as_graph"] == "live"


async def test_changed_source_is_pointed_out_and_one_key_reloads_it(tmp_path):
    source = tmp_path / "sums_app.py"
    source.write_text(APP % 0)
    options = Options(str(tmp_path / "sums.db"), [f"{source}:graph"])
    with open_backend(options, create=True) as backend:
        backend.submit(Request("t", Start({"total": 10}))).run.wait(60)
        async with console(backend) as person:
            await person.sees("divide raised ZeroDivisionError")
            source.write_text(APP % 20)
            await person.sees("code changed", "R reload code")
            await person.press("R")
            await person.sees("Loaded 1 graph afresh")
            await person.press("a")
            await person.sees("This run is done.", "0.5")


async def test_review_says_when_the_pending_code_is_not_what_it_was_at_the_pause(office):
    def deploy(node):
        builder = StateGraph(Article).add_node("send", node).add_edge(START, "send")
        return office.add("mail", builder, interrupt_before=["send"])

    notice = "The code that is pending has changed since the pause."
    deploy(lambda state: {"published": "old"}).invoke({"topic": "x"}, config("before"))
    deploy(lambda state: {"published": "new"}).invoke({"topic": "x"}, config("after"))
    async with console(office.backend()) as person:
        await person.until(lambda: person.main.status.poll.code == "loaded")
        assert person.selected == "after" and notice not in person.words
        await person.press("j")
        await person.sees(notice)
        await person.press("a")
        await person.until(lambda: office.status("before") == "done")
    assert office.values("before")["published"] == "new"

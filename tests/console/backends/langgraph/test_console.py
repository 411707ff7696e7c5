import asyncio

import pytest
from langgraph.types import Command

from tests.console.backends.langgraph.apps import (
    REQUEST,
    agent,
    ask,
    build,
    deep_agent,
    editorial,
    ran,
)
from tests.console.tui.person import console


def at_the_console(backend, work):
    async def sit():
        async with console(backend, (110, 32)) as person:
            await work(person)

    asyncio.run(sit())


def test_without_the_graph_a_thread_is_browsed_and_the_apps_writes_appear(app):
    app.start(agent(), REQUEST)

    async def work(person):
        await person.sees("refund", "A-17", "jo@example.com", "Refund order A-17")
        app.invoke(Command(resume={"decisions": [{"type": "approve"}] * 2}))
        await person.sees("1 done")

    at_the_console(app.backend(False), work)


def test_an_edited_text_is_what_runs_after_approval(app):
    app.start(editorial())

    async def work(person):
        await person.sees("paused before review")
        await person.press("e")
        await person.retype("v2")
        await person.press("ctrl+s", "enter")
        await person.until(lambda: "v2" in str(app.state().values))
        await person.sees("sam edited")
        await person.press("a")
        await person.sees("paused before publish")

    at_the_console(app.backend(), work)
    assert (app.state().values["log"][-1], app.state().next) == ("review:v2", ("publish",))


def test_a_question_in_a_subgraph_is_answered(app):
    app.start(build("sub", sub=build("q", q=ask("q")).compile()).compile())

    async def work(person):
        await person.press("a")
        await person.type("yes")
        await person.press("enter")
        await person.sees("1 done")

    at_the_console(app.backend(), work)
    assert app.state().values["log"] == ["q:v1=yes"]


def test_a_stuck_agent_is_repaired_and_approved(app):
    app.start(agent(), REQUEST)
    with pytest.raises(ValueError, match="decisions"):
        app.invoke(Command(resume={"decisions": []}))

    async def work(person):
        await person.sees("takes the answer back")
        await person.press("a", "enter")
        await person.sees("1 paused")
        await person.press("a")
        await person.sees("1 done")

    at_the_console(app.backend(), work)
    assert sorted(ran) == ["email", "refund 120"]


def test_an_unfinished_thread_asks_first(app):
    app.start(build("a b").compile(), interrupt_before=["b"])

    async def work(person):
        await person.press("a")
        await person.sees("may be running")
        assert ran == ["a"]
        await person.press("enter")
        await person.sees("1 done")

    at_the_console(app.backend(), work)
    assert ran == ["a", "b"]


@pytest.mark.parametrize("app", ["postgres"], indirect=True)
@pytest.mark.parametrize("graph", [agent, deep_agent])
def test_an_agent_on_postgresql_is_read_and_approved(app, graph):
    app.start(graph(), REQUEST)

    async def work(person):
        await person.sees("refund", "A-17", "1 paused")
        await person.press("a")
        await person.sees("1 done")

    at_the_console(app.backend(), work)
    assert "refund 120" in ran
    assert [each.reviewer for each in app.backend(False).decisions()] == ["sam"]

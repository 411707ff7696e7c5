"""The console on a LangGraph app says and does what the commands do."""

from pausepoint.console.backends.langgraph.engine import LangGraphEngine
from pausepoint.console.backends.local import LocalBackend
from pausepoint.console.review.inbox import catch_up
from tests.console.backends.langgraph.apps import Graphs, build, editorial, ran
from tests.console.backends.langgraph.conftest import app
from tests.console.tui.person import console

__all__ = ["app"]


async def test_read_only_gives_a_thread_the_status_that_the_commands_give_it(app):
    app.start(editorial())

    def opened():
        return LocalBackend(
            LangGraphEngine(app.reader()), Graphs({"app": app.graph}), read_only=True
        )

    listed = opened()
    catch_up(listed)
    assert listed.count_threads() == {"paused": 1}
    async with console(opened()) as person:
        await person.sees("1 paused", "paused before review", "read-only")


async def test_the_preview_of_unfinished_threads_asks_and_confirming_it_answers(app):
    graph = build("a b").compile()
    for name in ("one", "two"):
        app.start(graph, thread_id=name, interrupt_before=["b"])
    async with console(app.backend(), (110, 32)) as person:
        await person.sees("2 unfinished")
        await person.press("space", "space", "a")
        await person.sees("Approve 2 runs?", "may be running")
        await person.press("enter")
        await person.sees("✓ one approved", "✓ two approved")
        await person.until(lambda: ran.count("b") == 2)


async def test_what_a_source_cannot_give_is_said(office):
    office.article()
    backend = office.backend()
    backend.source = backend.source._replace(lacks=("It keeps no channel versions.",))
    async with console(backend) as person:
        await person.sees("? lists what it lacks")
        await person.press("?")
        await person.sees("It keeps no channel versions.")
        await person.press("escape", "2", "G")
        await person.sees("It keeps no channel versions.")

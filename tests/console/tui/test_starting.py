import asyncio
import threading

from pydantic import BaseModel, create_model

from pausepoint.console.backends.langgraph.engine import LangGraphEngine
from pausepoint.console.backends.local import LocalBackend
from pausepoint.engine import START, MessagesState, StateGraph
from pausepoint.engine.checkpoint.threads import ThreadQuery
from tests.console.backends.langgraph.apps import REQUEST, agent
from tests.console.backends.langgraph.conftest import app
from tests.console.office import Graphs
from tests.console.tui.person import console

__all__ = ["app"]


class Order(BaseModel):
    customer: str = ""
    rush: bool = False
    street: str = ""
    town: str = ""
    country: str = ""
    memo: str = ""


def only(office, schema):
    office.graphs.clear()
    builder = StateGraph(schema).add_node("use", lambda state: None).add_edge(START, "use")
    office.add("only", builder, interrupt_before=["use"])


async def test_a_long_form_keeps_the_caption_of_the_focused_field_in_view(office):
    only(office, Order)
    async with console(office.backend()) as person:
        await person.press("n")
        await person.sees("customer", "◉ no")
        assert "none" not in person.screen
        await person.press("shift+tab")
        await person.sees("(thread id)")
        await person.press("tab")
        await person.sees("customer")


async def test_a_run_does_not_start_without_what_its_model_requires(office):
    only(office, create_model("Parcel", weight=int, label=(str, "")))
    async with console(office.backend()) as person:
        await person.press("n", "ctrl+s")
        await person.sees("weight: This is required.")
        assert office.saver.list_threads(ThreadQuery()) == []
        await person.type("3")
        await person.press("ctrl+s")
        await person.sees("paused before use")


async def test_a_conversation_starts_from_plain_text(office):
    only(office, MessagesState)
    async with console(office.backend()) as person:
        await person.press("n")
        await person.type("Where is my lamp?")
        await person.press("ctrl+s")
        await person.sees("paused before use")
        (said,) = office.values(person.selected)["messages"]
    assert (said.type, said.content) == ("human", "Where is my lamp?")


async def test_a_langgraph_agent_starts_from_roles_and_contents_and_is_selected(app):
    app.start(agent(), REQUEST)
    async with console(app.backend()) as person:
        await person.press("n", "ctrl+t")
        await person.retype('{"messages": [{"role": "user", "content": "Refund it"}]}')
        await person.press("ctrl+s")
        await person.sees("2 paused")
        started = person.selected
    assert app.state(started).values["messages"][0].content == "Refund it"


async def test_the_selected_langgraph_thread_gains_its_graph_once_that_is_loaded(app):
    app.start(agent(), REQUEST)
    go = threading.Event()

    class Slow(Graphs):
        def reload(self):
            go.wait()
            return super().reload()

    backend = LocalBackend(LangGraphEngine(app.reader()), Slow({"helpdesk": app.graph}))
    async with console(backend, (130, 40), import_hangs=True) as person:
        await person.sees("1 paused", "loading graph")
        go.set()
        await person.sees("helpdesk · asking")
        assert "Changed while" not in person.screen


async def test_the_screen_may_be_drawn_at_any_moment_of_a_switch_to_json(app):
    app.start(agent(), REQUEST)
    async with console(app.backend()) as person:
        await person.press("n")
        dialog = person.app.screen
        for _ in range(2):
            person.hit("ctrl+t")
            for _ in range(200):
                dialog._compositor.render_full_update()
                await asyncio.sleep(0)
            await person.settle()
        await person.type("Refund it")
        await person.press("ctrl+s")
        await person.sees("2 paused")

"""Tools that ask in one plain `ToolNode`, whose calls share one list of answers."""

import asyncio
import time

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt

from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.requests import Place, Replay
from tests.console.backends.langgraph.apps import answer, approve, build, decide, ran, status


@pytest.fixture(params=["sync", "async"])
def paying(request):
    """Makes a graph whose tool gets to its questions sooner, the later its call."""

    def graph(questions=lambda to: [f"Pay {to}?"]):
        def ask(to):
            ran.append(paid := f"{to}={','.join(map(interrupt, questions(to)))}")
            return paid

        def pay(to: str) -> str:
            time.sleep(0.03 * "cba".index(to))
            return ask(to)

        async def pay_async(to: str) -> str:
            await asyncio.sleep(0.03 * "cba".index(to))
            return ask(to)

        action = {"func": pay} if request.param == "sync" else {"coroutine": pay_async}
        tool = StructuredTool.from_function(**action, name="pay", description="Pay.")
        return build("tools", state=MessagesState, tools=ToolNode([tool])).compile()

    return graph


def begin(app, graph, *then):
    """The app's own runs. An async graph is run in memory, and its checkpoints copied."""
    calls = [{"name": "pay", "args": {"to": to}, "id": to} for to in "abc"]
    inputs = [{"messages": [AIMessage("", tool_calls=calls)]}, *then]
    app.graph, memory = graph, InMemorySaver()
    if graph.nodes["tools"].bound.tools_by_name["pay"].func:
        for given in inputs:
            app.invoke(given)
        return app.backend()
    for given in inputs:
        asyncio.run(graph.copy({"checkpointer": memory}).ainvoke(given, {"thread_id": "t"}))
    for saved in memory.list(None):
        parent = saved.parent_config or {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
        app.saver.put(parent, saved.checkpoint, saved.metadata, {})
        for task, channel, value in saved.pending_writes:
            app.saver.put_writes(saved.config, [(channel, value)], task)
    return app.backend()


def answer_all(backend, reply):
    while open_now := backend.get_thread("t").open:
        (question,) = open_now
        assert not question.changes
        answer(backend, question.value, reply(question.value))


def results(app):
    return [message.content for message in app.state().values["messages"][1:]]


def test_each_answer_reaches_the_call_that_asked_whichever_is_quicker(app, paying):
    backend = begin(app, paying())
    answer_all(backend, lambda asked: asked[-2].upper())
    assert results(app) == sorted(set(ran)) == ["a=A", "b=B", "c=C"]


def test_calls_that_ask_in_the_same_words_are_answered_in_their_order(app, paying):
    backend, replies = begin(app, paying(lambda to: ["Sure?"])), iter("123")
    answer_all(backend, lambda asked: next(replies))
    assert results(app) == sorted(set(ran)) == ["a=1", "b=2", "c=3"]


def test_calls_may_ask_twice_or_not_at_all(app, paying):
    backend = begin(app, paying(lambda to: [] if to == "b" else [f"{to}1", f"{to}2"]))
    answer_all(backend, str.upper)
    assert results(app) == ["a=A1,A2", "b=", "c=C1,C2"]


def test_an_answer_stays_with_its_call_through_a_failure_and_a_retry(app, paying):
    def questions(to):
        yield f"Pay {to}?"
        if not ran:
            ran.append("failed")
            raise KeyError(to)

    backend = begin(app, paying(questions))
    (first,) = backend.get_thread("t").open
    with pytest.raises(KeyError):
        answer(backend, first.value, first.value[-2].upper())
    approve(backend)
    answer_all(backend, lambda asked: asked[-2].upper())
    assert results(app) == ["a=A", "b=B", "c=C"]


def test_a_question_that_has_changed_is_still_noticed(app, paying):
    begin(app, paying())
    backend = app.backend(paying(lambda to: [f"Pay {to} double?"]))
    (first,) = backend.get_thread("t").open
    answer(backend, first.value, "yes")
    assert (ran, backend.get_thread("t").open[0].previous) == ([], first.value)


def test_an_answer_that_the_app_gave_is_not_handed_to_a_call_by_guess(app, paying):
    backend = begin(app, paying(), Command(resume="yes"))
    ran.clear()
    (question,) = backend.get_thread("t").open
    with pytest.raises(RequestError, match=r"which of its tool calls .* replay"):
        answer(backend, question.value, "no")
    assert (ran, status(backend), backend.get_thread("t").open) == ([], "paused", [question])
    decide(backend, Replay(Place("", backend.get_thread("t").head.parent_id)))
    answer_all(backend, lambda asked: asked[-2].upper())
    assert results(app) == ["a=A", "b=B", "c=C"]

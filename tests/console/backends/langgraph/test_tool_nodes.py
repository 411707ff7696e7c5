"""Tools that ask in one plain `ToolNode`, whose calls share one list of answers."""

import asyncio
import operator
import os
import subprocess
import sys
import time
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.func import task
from langgraph.graph import MessagesState
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, Send, interrupt

from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.requests import Fork, Place, Replay
from tests.console.backends.langgraph.apps import (
    answer,
    approve,
    build,
    decide,
    edit_at,
    on_both_databases,
    ran,
    reject,
    start,
    status,
)
from tests.console.backends.langgraph.test_checkpointers import Mirror


@pytest.fixture(params=["sync", "async"])
def paying(request):
    """Makes a graph whose tool gets to its questions sooner, the later its call."""

    def graph(questions=lambda to: [f"Pay {to}?"], then=lambda paid: paid, kind=ToolNode):
        def ask(to):
            ran.append(paid := f"{to}={','.join(map(interrupt, questions(to)))}")
            return then(paid)

        def pay(to: str):
            time.sleep(0.03 * "cba".index(to))
            return ask(to)

        async def pay_async(to: str):
            await asyncio.sleep(0.03 * "cba".index(to))
            return ask(to)

        action = {"func": pay} if request.param == "sync" else {"coroutine": pay_async}
        tool = StructuredTool.from_function(**action, name="pay", description="Pay.")
        tools = kind([tool], handle_tool_errors=False)  # LangGraph 1.0.0 handles them by default.
        return build("tools", state=MessagesState, tools=tools).compile()

    return graph


def request():
    calls = [{"name": "pay", "args": {"to": to}, "id": to} for to in "abc"]
    return {"messages": [AIMessage("", tool_calls=calls)]}


def begin_here(app, graph):
    app.graph = graph
    start(backend := app.backend(), request())
    return backend


def only(asker):
    return lambda to: [f"Pay {to}?"] if to == asker else []


def begin(app, graph, *then):
    """The app's own runs. An async graph is run in memory, and its checkpoints copied."""
    inputs = [request(), *then]
    app.graph, memory = graph, InMemorySaver()
    if graph.nodes["tools"].bound.tools_by_name["pay"].func:
        for given in inputs:
            app.invoke(given)
        return app.backend()
    for given in inputs:
        asyncio.run(graph.copy({"checkpointer": memory}).ainvoke(given, {"thread_id": "t"}))
    for saved in memory.list(None):
        parent = saved.parent_config or {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
        app.saver.put(
            parent, saved.checkpoint, saved.metadata, saved.checkpoint["channel_versions"]
        )
        for name, channel, value in saved.pending_writes:
            app.saver.put_writes(saved.config, [(channel, value)], name)
    return app.backend()


def answer_all(backend, reply):
    while open_now := backend.get_thread("t").open:
        (question,) = open_now
        assert not question.changes
        answer(backend, question.value, reply(question.value))


def results(app):
    return [message.content for message in app.state().values["messages"][1:]]


@on_both_databases
def test_each_answer_reaches_the_call_that_asked_whichever_is_quicker(app, paying):
    backend = begin(app, paying())
    answer_all(backend, lambda asked: asked[-2].upper())
    assert results(app) == sorted(ran) == ["a=A", "b=B", "c=C"]


def test_calls_that_ask_in_the_same_words_are_answered_in_their_order(app, paying):
    backend, replies = begin(app, paying(lambda to: ["Sure?"])), iter("123")
    answer_all(backend, lambda asked: next(replies))
    assert results(app) == sorted(ran) == ["a=1", "b=2", "c=3"]


def test_calls_may_ask_twice_or_not_at_all(app, paying):
    backend = begin(app, paying(lambda to: [] if to == "b" else [f"{to}1", f"{to}2"]))
    ran.clear()
    answer_all(backend, str.upper)
    assert results(app) == sorted(ran) == ["a=A1,A2", "b=", "c=C1,C2"]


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


@on_both_databases
def test_a_call_that_finished_in_the_consoles_run_does_not_run_again(app, paying):
    backend = begin_here(app, paying(only("c")))
    assert (sorted(ran), backend.get_thread("t").warnings) == (["a=", "b="], ())
    assert app.state().next == ("tools",)
    answer(backend, "Pay c?", "C")
    assert results(app) == sorted(ran) == ["a=", "b=", "c=C"]


def test_the_reviewer_is_warned_of_calls_that_the_app_ran_and_no_rule_answers(app, paying):
    backend = begin(app, paying())
    backend.admin().set_rules(
        '[[rule]]\nname = "r"\nwhen = "node:tools"\nthen = "allow"\nanswer = "y"'
    )
    for each in (backend, app.backend(False)):
        view = each.get_thread("t")
        assert "any that finished will run again" in view.warnings[0].text
        assert view.requirement.verdict == "ask"
    answer(backend, view.open[0].value, "yes")
    view = backend.get_thread("t")
    assert (view.warnings, view.requirement.verdict) == ((), "allow")


@pytest.mark.parametrize("is_new_input", [False, True])
def test_a_call_that_finished_keeps_its_result_when_the_run_is_ended(app, paying, is_new_input):
    def then(paid):
        update = {"messages": [ToolMessage(paid, tool_call_id="b")]}
        return Command(update=update) if paid == "b=" else paid

    backend = begin_here(app, paying(only("c"), then))
    start(backend, {"messages": [AIMessage("Hi")]}) if is_new_input else reject(backend, "no")
    assert results(app)[:2] == ["a=", "b="]
    assert results(app)[2].startswith("This call was not made.")


def test_rejecting_keeps_the_other_keys_that_a_finished_call_wrote(app):
    class Totalled(MessagesState):
        total: Annotated[int, operator.add]
        last: str

    def pay(to: str):
        """Pay."""
        result = ToolMessage(interrupt("Pay?") if to == "c" else to, tool_call_id=to)
        return Command(update={"messages": [result], "total": 2, "last": to})

    graph = build("tools", state=Totalled, tools=ToolNode([pay])).compile()
    reject(begin_here(app, graph), "no")
    assert (app.state().values["total"], app.state().values["last"]) == (4, "b")


def test_rejecting_does_not_say_that_the_calls_which_the_app_began_were_not_made(app, paying):
    reject(begin(app, paying(only("c"))), "no")
    assert ["outcome is unknown" in each for each in results(app)] == [True] * 3


def test_an_edit_runs_anew_only_the_call_that_it_changed(app, paying):
    backend = begin_here(app, paying(only("c")))
    edit_at(backend, ("messages", 0, "tool_calls", 0, "args", "to"), "b")
    assert backend.get_thread("t").warnings == ()
    answer(backend, "Pay c?", "C")
    assert (results(app), sorted(ran)) == (["b=", "b=", "c=C"], ["a=", "b=", "b=", "c=C"])


def test_a_replay_or_a_fork_from_before_runs_the_calls_anew(app, paying):
    backend = begin_here(app, paying(only("c")))
    step = backend.get_thread("t").head.place
    answer(backend, "Pay c?", "C")
    decide(backend, Replay(step))
    assert (ran.count("a="), ran.count("c=C"), status(backend)) == (2, 1, "paused")
    decide(backend, Fork(at=step, to="copy"))
    approve(backend, "copy")
    assert ran.count("a=") == 3


def test_the_app_can_still_resume_the_thread_by_itself(app):
    def pay(to: str):
        """Pay."""
        time.sleep(0.03 * "abc".index(to))
        return f"{to}={interrupt(f'Pay {to}?')}"

    graph = build("tools", state=MessagesState, tools=ToolNode([pay])).compile()
    answer(begin_here(app, graph), "Pay a?", "A")
    assert [each.value for each in app.state().interrupts] == ["Pay b?"]
    app.invoke(Command(resume="B"))
    app.invoke(Command(resume="C"))
    assert results(app) == ["a=A", "b=B", "c=C"]


def test_a_kept_result_is_encrypted_as_the_app_encrypts(app, paying):
    app.saver.serde = EncryptedSerializer(Mirror())
    app.graph = paying(only("c"), then=lambda paid: f"classified {paid}")
    start(backend := app.backend(app.bound), request())
    assert not any(b"classified" in file.read_bytes() for file in app.path.parent.glob("check*"))
    answer(backend, "Pay c?", "C")
    assert (sorted(ran), results(app)[0]) == (["a=", "b=", "c=C"], "classified a=")


@pytest.mark.parametrize("helper", ["task", "graph"])
def test_a_call_does_not_get_what_a_finished_call_got_from_its_helper(app, paying, helper):
    inner = build("send").compile()
    helpers = {
        "task": lambda paid: task(lambda: f"send:{paid}")().result(),
        "graph": lambda paid: inner.invoke({"text": paid})["log"][0],
    }
    graph = paying(then=helpers[helper])
    if helper == "task" and not graph.nodes["tools"].bound.tools_by_name["pay"].func:

        async def pay(to: str):
            """Pay."""

            async def send(paid):
                return f"send:{paid}"

            return await task(send)(f"{to}={interrupt(f'Pay {to}?')}")

        graph = build("tools", state=MessagesState, tools=ToolNode([pay])).compile()
    answer_all(begin_here(app, graph), lambda asked: asked[-2].upper())
    assert results(app) == ["send:a=A", "send:b=B", "send:c=C"]


@pytest.mark.parametrize("stored", [None, True])
def test_calls_are_kept_in_a_subgraph(app, paying, stored):
    inner = paying().builder.compile(stored)
    backend = begin_here(app, build("inner", state=MessagesState, inner=inner).compile())
    answer_all(backend, lambda asked: asked[-2].upper())
    assert results(app) == sorted(ran) == ["a=A", "b=B", "c=C"]


def test_calls_are_kept_and_take_turns_in_a_task(app):
    def pay(to: str):
        """Pay."""
        time.sleep(0.03 * "cba".index(to))
        ran.append(paid := f"{to}={interrupt('Sure?')}")
        return paid

    act, replies = task(lambda state: ToolNode([pay]).invoke(state)), iter("123")
    graph = build("act", state=MessagesState, act=lambda state: act(state).result()).compile()
    answer_all(begin_here(app, graph), lambda asked: next(replies))
    assert results(app) == ran == ["a=1", "b=2", "c=3"]


def test_calls_are_kept_while_another_waits_in_a_graph_that_it_called(app, paying):
    inner = build("ask", ask=lambda state: {"text": interrupt(f"{state['text']}?")}).compile()
    graph = paying(only(None), then=lambda paid: inner.invoke({"text": paid})["text"])
    backend = begin_here(app, graph)
    for to in "bca":
        answer(backend, f"{to}=?", to.upper())
    assert results(app) == ["A", "B", "C"]
    assert [ran.count(f"{to}=") for to in "bca"] == [2, 3, 4]  # Each starts only until it ends.


def test_kept_commands_still_reach_the_parent_graph(app, paying):
    def hand_on(paid):
        return Command(graph=Command.PARENT, goto=[Send("note", paid)])

    def note(paid):
        return {"messages": [ToolMessage(paid, tool_call_id=paid[0])]}

    builder = build("inner", state=MessagesState, inner=paying(then=hand_on)).add_node(note)
    answer_all(begin_here(app, builder.compile()), lambda asked: asked[-2].upper())
    assert results(app) == sorted(ran) == ["a=A", "b=B", "c=C"]


def test_a_retry_policy_runs_only_the_call_that_raised(app, paying):
    def flaky(paid):
        if ran.count("a=") == 1 and paid == "a=":
            raise ConnectionError
        return paid

    tools = paying(only(None), then=flaky).nodes["tools"].bound
    policy = RetryPolicy(initial_interval=0, jitter=False)
    builder = build(state=MessagesState).add_node("tools", tools, retry_policy=policy)
    begin_here(app, builder.set_entry_point("tools").compile())
    assert sorted(ran) == ["a=", "a=", "b=", "c="]


def test_a_call_that_raises_is_not_hidden_by_one_that_asks(app, paying):
    def flaky(paid):
        if ran.count("b=") == 1 and paid == "b=":
            raise ConnectionError
        return paid

    with pytest.raises(ConnectionError):
        begin_here(app, paying(only("a"), then=flaky))
    approve(backend := app.backend())
    answer(backend, "Pay a?", "A")
    assert sorted(ran) == ["a=A", "b=", "b=", "c="]


def test_a_subclass_may_wrap_its_calls_and_add_arguments_that_vary(app, paying):
    class Traced(ToolNode):
        def _parse_input(self, *arguments):
            calls, kind = super()._parse_input(*arguments)
            return [call | {"args": call["args"] | {"at": time.time()}} for call in calls], kind

        async def _arun_one(self, *arguments):
            return await super()._arun_one(*arguments)

    answer(begin_here(app, paying(only("c"), kind=Traced)), "Pay c?", "C")
    assert sorted(ran) == ["a=", "b=", "c=C"]


def test_a_result_that_cannot_be_stored_is_left_to_the_node_and_its_repeat_is_warned_of(app):
    def pay(to: str):
        """Pay."""
        return ToolMessage(interrupt("Pay?") if to == "c" else to, tool_call_id=to, artifact=app)

    def tools(state):
        messages = ToolNode([pay]).invoke(state)["messages"]
        return {"messages": [each.model_copy(update={"artifact": None}) for each in messages]}

    backend = begin_here(app, build("tools", state=MessagesState, tools=tools).compile())
    assert "will run again" in backend.get_thread("t").warnings[0].text
    answer(backend, "Pay?", "C")
    assert results(app) == ["a", "b", "C"]


def dying(at=None):
    def pay(to: str):
        """Pay."""
        time.sleep(0.03 * "abc".index(to))
        if to == at:
            os._exit(9)
        ran.append(paid := f"{to}={interrupt('Sure?')}")
        return paid

    return build("tools", state=MessagesState, tools=ToolNode([pay])).compile()


_DIE_IN_THE_SECOND_CALL = """
import sys
from tests.console.backends.langgraph.apps import App, answer
from tests.console.backends.langgraph.test_tool_nodes import dying
answer(App(sys.argv[1]).backend(dying("b")), "Sure?", "A")
"""


def test_a_call_that_finished_before_a_kill_keeps_its_result_and_its_answer(app):
    backend = begin_here(app, dying())
    assert subprocess.run([sys.executable, "-c", _DIE_IN_THE_SECOND_CALL, app.path]).returncode == 9
    with pytest.raises(RequestError, match="has already run, on another answer"):
        answer(backend, "Sure?", "no")
    replies = iter("ABC")
    answer_all(backend, lambda asked: next(replies))
    assert (results(app), ran) == (["a=A", "b=B", "c=C"], ["b=B", "c=C"])

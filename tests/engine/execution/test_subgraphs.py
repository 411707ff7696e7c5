import asyncio
import operator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel
from typing_extensions import TypedDict

from pausepoint import engine
from pausepoint.engine import END
from tests.engine.drivers import line
from tests.engine.peers import OURS, THREAD, Log, alike, logs, refused


class Text(TypedDict, total=False):
    text: str


class Inner(Text, total=False):
    steps: Annotated[list, operator.add]


def appends(letter):
    return letter, lambda state: {"text": state["text"] + letter}


def asking(lib, question="ok?", **options):
    def ask(state):
        return {"text": state["text"] + lib.interrupt(question)}

    return lib.chain(Inner, appends("a"), ask, appends("z"), **options)


def outline(snapshot):
    """Where a snapshot and those inside it stand."""
    inside = [outline(task.state) for task in snapshot.tasks if hasattr(task.state, "tasks")]
    return snapshot.values, snapshot.next, snapshot.interrupts, inside


@alike
def test_a_question_from_any_depth_is_shown_and_answered_at_the_top(lib, run):
    inner = asking(lib)
    middle = lib.chain(Text, ("call", lambda state: inner.invoke(state)))
    graph = run(lib.chain(Text, ("middle", middle), saved=True))
    yield graph.invoke({"text": ""}, THREAD)
    yield graph.get_state(THREAD), graph.get_state(THREAD, subgraphs=True)
    yield graph.invoke(lib.Command(resume="!"), THREAD)
    yield [name for name, _ in graph.get_subgraphs(recurse=True)]
    yield [name for name, _ in graph.get_subgraphs(namespace="middle|call", recurse=True)]


@alike
def test_a_subgraph_has_its_own_history(lib, run):
    graph = run(lib.chain(Text, ("inner", asking(lib)), saved=True))
    graph.invoke({"text": ""}, THREAD)
    inside = graph.get_state(THREAD).tasks[0].state
    yield graph.get_state(inside), graph.get_state_history(inside)
    graph.invoke(lib.Command(resume="!"), THREAD)
    yield graph.get_state_history(inside, limit=2)
    yield [
        outline(graph.get_state(s.config, subgraphs=True)) for s in graph.get_state_history(THREAD)
    ]


@alike
def test_a_paused_subgraph_can_be_edited_and_its_nodes_skipped(lib, run):
    for as_node in (None, "a", "b"):
        inner = lib.chain(Inner, appends("a"), appends("b"), appends("c"), interrupt_before=["b"])
        graph = run(lib.chain(Text, ("middle", lib.chain(Text, ("inner", inner))), saved=True))
        graph.invoke({"text": ""}, THREAD)
        inside = graph.get_state(THREAD, subgraphs=True).tasks[0].state.tasks[0].state.config
        yield graph.update_state(inside, {"text": "E", "steps": [1]}, as_node)
        yield outline(graph.get_state(THREAD, subgraphs=True))
        yield graph.invoke(None, THREAD)


@alike
def test_a_whole_subgraph_can_be_skipped(lib, run):
    graph = run(lib.chain(Text, ("inner", asking(lib)), appends("b"), saved=True))
    graph.invoke({"text": ""}, THREAD)
    graph.update_state(THREAD, {"text": "E"}, "inner")
    yield outline(graph.get_state(THREAD, subgraphs=True)), graph.invoke(None, THREAD)


def test_a_finished_run_can_branch_from_inside_its_subgraph(run):
    graph = run(OURS.chain(Text, ("inner", asking(OURS)), appends("b"), saved=True))
    graph.invoke({"text": ""}, THREAD)
    inside = graph.get_state(THREAD).tasks[0].state
    graph.invoke(engine.Command(resume="!"), THREAD)
    before = {each.next: each.config for each in graph.get_state_history(inside)}

    assert graph.invoke(None, graph.update_state(before["z",], {"text": "E"})) == {"text": "Ezb"}
    assert graph.invoke(None, before["ask",])["__interrupt__"][0].value == "ok?"
    assert graph.invoke(engine.Command(resume="?"), THREAD) == {"text": "a?zb"}


@alike
def test_the_checkpointer_of_a_subgraph_says_what_it_remembers(lib, run):
    for checkpointer in (None, True, False):
        nodes = ("a", lambda s: {"steps": [1]}), ("b", lambda s: {"text": str(s["steps"])})
        inner = lib.chain(Inner, *nodes, checkpointer=checkpointer)
        for node in (inner, lambda state, inner=inner: inner.invoke(state)):
            graph = run(lib.chain(Text, ("inner", node), saved=True))
            yield graph.invoke({"text": ""}, THREAD), graph.invoke({"text": ""}, THREAD)
            stored = graph.checkpointer.list(THREAD)
            yield sorted(len(each.config["configurable"]["checkpoint_ns"]) for each in stored)


@alike
def test_each_kind_of_subgraph_can_ask(lib, run):
    for checkpointer in (True, False, lib.InMemorySaver()):
        graph = run(lib.chain(Text, ("inner", asking(lib, checkpointer=checkpointer)), saved=True))
        for answer in "12":
            yield graph.invoke({"text": ""}, THREAD)
            yield outline(graph.get_state(THREAD, subgraphs=True))
            yield graph.invoke(lib.Command(resume=answer), THREAD)


@alike
def test_a_subgraph_that_remembers_is_read_and_edited_by_its_nodes_name(lib, run):
    inner = lib.chain(
        Inner, ("a", lambda s: {"text": str(s["steps"]), "steps": [1]}), checkpointer=True
    )
    graph = run(lib.chain(Text, ("inner", inner), saved=True))
    graph.invoke({"text": ""}, THREAD)
    inside = {"configurable": {"thread_id": "t", "checkpoint_ns": "inner"}}
    yield graph.get_state(inside).values
    graph.update_state(inside, {"steps": [2]})
    yield graph.invoke({"text": ""}, THREAD)


@alike
def test_a_node_may_call_several_subgraphs_that_ask(lib, run):
    first, second = asking(lib, "first?"), asking(lib, "second?")

    def both(state):
        return {"text": second.invoke(first.invoke(state))["text"] + lib.interrupt("own?")}

    graph = run(lib.chain(Text, both, saved=True))
    yield graph.invoke({"text": ""}, THREAD)
    for answer in "123":
        yield graph.invoke(lib.Command(resume=answer), THREAD)


@alike
def test_a_node_may_gather_or_stream_subgraphs(lib, run):
    inner = lib.chain(Text, appends("a"), appends("b"))

    async def gather(state, config):
        results = await asyncio.gather(*(inner.ainvoke({"text": t}) for t in "xy"))
        batch = await inner.abatch([{"text": "p"}, {"text": "q"}], config)
        return {"log": [results, batch, [event async for event in inner.astream({"text": "s"})]]}

    def stream(state):
        return {"log": [list(inner.stream({"text": "s"})), inner.batch([{"text": "p"}] * 2)]}

    yield asyncio.run(lib.chain(Log, gather, saved=True).ainvoke({}, THREAD))
    yield run(lib.chain(Log, stream, saved=True)).invoke({}, THREAD)


@alike
def test_a_graph_inside_a_runnable_is_a_subgraph(lib, run):
    inner = asking(lib)
    for node in (
        inner.with_config(tags=["x"]),
        RunnableLambda(lambda s: inner.invoke(s)),
        inner.with_retry(retry_if_exception_type=(OSError,)),
    ):
        graph = run(lib.chain(Text, ("inner", node), saved=True))
        yield graph.invoke({"text": ""}, THREAD)
        yield graph.invoke(lib.Command(resume="!"), THREAD)


@alike
def test_a_command_for_the_parent_updates_and_routes_there(lib, run):
    for goto in ("b", lib.Send("b", {}), END):
        leave = lib.Command(graph=lib.Command.PARENT, update={"log": ["left"]}, goto=goto)
        inner = lib.chain(Log, ("leave", lambda state, leave=leave: leave), logs("never"))
        for node in (inner, lambda state, inner=inner: inner.invoke(state)):
            builder = lib.StateGraph(Log).add_node("inner", node).add_node(*logs("b"))
            graph = run(builder.set_entry_point("inner").compile(lib.InMemorySaver()))
            yield graph.stream({}, THREAD, stream_mode=["updates", "values"], subgraphs=True)
    yield refused(lib.ParentCommand, run(inner).invoke, {})


@alike
def test_subgraphs_may_have_other_state_classes_and_share_the_context(lib, run):
    class Model(BaseModel):
        text: str
        own: int = 1

    def sign(state, runtime, config):
        return {"text": f"{state!r} {runtime.context} {config['configurable']['model']}"}

    graph = run(lib.chain(Log, ("inner", lib.chain(Model, sign))))
    yield graph.invoke({"text": "x"}, {"configurable": {"model": "m"}}, context={"user": "ada"})
    graph = run(lib.chain(Model, ("inner", lib.chain(Text, appends("a")))))
    yield graph.invoke({"text": "x"})


@alike
def test_a_failed_subgraph_goes_on_from_its_failed_node(lib, run):
    calls = []

    def flaky(state):
        calls.append("flaky")
        if calls.count("flaky") == 1:
            raise ConnectionError

    inner = lib.chain(Text, ("first", lambda state: calls.append("first")), flaky)
    graph = run(lib.chain(Text, ("inner", inner), saved=True))
    yield refused(ConnectionError, graph.invoke, {"text": ""}, THREAD)
    yield graph.get_state(THREAD, subgraphs=True)
    yield graph.invoke(None, THREAD), list(calls)


@pytest.mark.parametrize(
    ("saver", "starts"), [(OURS.InMemorySaver, 1), (bool, 2)], ids=["saved", "unsaved"]
)
def test_a_retried_subgraph_does_not_repeat_its_saved_steps(run, saver, starts):
    calls, errors = [], [ConnectionError]

    def flaky(state):
        if errors:
            raise errors.pop()

    inner = OURS.chain(Text, ("first", calls.append), flaky)
    policy = engine.RetryPolicy(initial_interval=0, jitter=False)
    builder = engine.StateGraph(Text).add_node("inner", inner, retry_policy=policy)
    run(builder.set_entry_point("inner").compile(saver())).invoke({"text": ""}, THREAD)
    assert len(calls) == starts


@alike
def test_a_graph_that_a_node_leaves_running_in_the_background_finishes(lib, run):
    inner, later = lib.chain(Text, appends("a")), []

    async def main():
        ended = asyncio.Event()

        async def afterwards():
            await ended.wait()
            return await inner.ainvoke({"text": ""})

        async def start(state):
            later.append(asyncio.create_task(afterwards()))

        await lib.chain(Text, start, saved=True).ainvoke({}, THREAD)
        ended.set()
        return await later[0]

    yield asyncio.run(main())


@alike
def test_a_node_may_give_up_on_its_subgraph_and_go_on(lib, run):
    broken, whole = lib.chain(Text, ("fail", lambda s: 1 / 0)), lib.chain(Text, *map(appends, "ab"))

    def cope(state):
        with pytest.raises(ZeroDivisionError):
            broken.invoke(state)
        return next(iter(whole.stream(state)))["a"]

    yield run(lib.chain(Text, cope, appends("z"), saved=True)).invoke({"text": ""}, THREAD)


@alike
def test_a_subgraph_called_from_another_thread_or_event_loop_can_ask(lib, run):
    inner = asking(lib)

    def on_thread(state, config):
        with ThreadPoolExecutor() as pool:
            return pool.submit(inner.invoke, state, config).result()

    for node in (on_thread, lambda state: asyncio.run(inner.ainvoke(state))):
        graph = run(lib.chain(Text, ("call", node), saved=True))
        yield graph.invoke({"text": ""}, THREAD), graph.invoke(lib.Command(resume="!"), THREAD)


@alike
def test_a_graph_with_its_own_saver_and_thread_runs_apart_from_its_caller(lib, run):
    other, inner = {"configurable": {"thread_id": "other"}}, asking(lib, saved=True)
    graph = lib.chain(
        Text, ("call", lambda state: {"text": inner.invoke(state, other)["text"]}), saved=True
    )
    yield run(graph).invoke({"text": ""}, THREAD), run(inner).get_state(other).next


@alike
def test_a_subgraphs_node_may_have_any_name(lib, run):
    for name in ("my step/é", "1", "a/2"):
        for checkpointer in (None, True):
            graph = run(lib.chain(Text, (name, asking(lib, checkpointer=checkpointer)), saved=True))
            graph.invoke({"text": ""}, THREAD)
            yield outline(graph.get_state(THREAD, subgraphs=True))


@alike
def test_a_subgraph_pauses_and_resumes_when_only_exits_are_stored(lib, run):
    graph = run(lib.chain(Text, ("inner", asking(lib)), appends("b"), saved=True))
    yield graph.invoke({"text": ""}, THREAD, durability="exit")
    yield graph.get_state(THREAD, subgraphs=True)
    yield graph.invoke(lib.Command(resume="!"), THREAD, durability="exit")
    yield [(each.values, each.next) for each in graph.get_state_history(THREAD)]


@pytest.mark.parametrize(
    ("ending", "told"),
    [("rejected", "was not made"), ("superseded", "was not made"), ("failed", "is unknown")],
)
def test_a_subgraph_that_remembers_gives_a_dropped_tool_call_a_result(job, ending, told):
    def model(state):
        calls = [{"name": "pay", "args": {}, "id": "1"}] if len(state["messages"]) == 1 else []
        return {"messages": AIMessage(state["messages"][-2:][0].text, tool_calls=calls)}

    def tools(state):
        raise ConnectionError

    inner = OURS.StateGraph(OURS.MessagesState).add_node(model).add_node(tools)
    inner.set_entry_point("model").add_conditional_edges("model", OURS.tools_condition)
    agent = inner.compile(checkpointer=True, interrupt_before=["tools"])
    job = job(line(ask=lambda _: {"text": agent.invoke({"messages": "Pay."})["messages"][-1].text}))
    job.start()
    if ending == "failed":
        refused(ConnectionError, job.resume)
    if ending != "superseded":
        job.reject()
    assert told in job.start().state.values["text"]

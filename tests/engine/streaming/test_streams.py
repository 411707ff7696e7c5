import asyncio
import operator
import threading
from typing import Annotated

import pytest
from langchain_core.callbacks import BaseCallbackHandler, adispatch_custom_event
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tracers.context import collect_runs
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from pydantic import BaseModel
from typing_extensions import TypedDict

from pausepoint.engine import END
from tests.engine.peers import OURS, THREAD, Log, alike, logs, refused

MODES = ["values", "updates", "custom", "tasks", "checkpoints", "debug"]


class Chat(TypedDict):
    messages: Annotated[list, operator.add]


def model(*replies):
    return GenericFakeChatModel(messages=iter(replies))


def nested(lib, **options):
    def report(state, writer):
        writer("working")
        return {"text": "done"}

    return lib.chain(Log, ("inner", lib.chain(Log, report)), ("last", report), **options)


@alike
def test_each_mode_has_the_same_events(lib, run):
    for mode in MODES:
        yield run(nested(lib, saved=True)).stream({"text": "x"}, THREAD, stream_mode=mode)
    yield run(nested(lib)).stream({"text": "x"})
    yield run(nested(lib)).stream({"text": "x"}, stream_mode=["debug", "checkpoints"])


@alike
def test_several_modes_and_subgraphs_keep_their_order(lib, run):
    for modes in ("updates", ["values"], MODES[:4]):
        yield run(nested(lib)).stream({"text": "x"}, stream_mode=modes, subgraphs=True)
    graph = run(nested(lib, saved=True))
    yield graph.stream({"text": "x"}, THREAD, stream_mode="checkpoints", subgraphs=True)


@alike
def test_version_2_streams_dicts_and_returns_an_output(lib, run):
    class Draft(BaseModel):
        text: str = ""

    for schema in (Log, Draft):
        nodes = ("a", lambda s: {"text": "a"}), ("ask", lambda s: {"text": lib.interrupt("ok?")})
        graph = run(lib.chain(schema, *nodes, saved=True))
        yield graph.stream({"text": ""}, THREAD, stream_mode=MODES[:4], version="v2")
        yield graph.invoke(lib.Command(resume="yes"), THREAD, version="v2")
        yield graph.invoke({"text": ""}, THREAD, version="v2")
    yield run(nested(lib)).stream({}, stream_mode="custom", subgraphs=True, version="v2")
    yield run(nested(lib)).invoke({}, stream_mode="updates", version="v2")


@alike
def test_output_keys_choose_what_is_shown(lib, run):
    graph = run(lib.chain(Log, logs("a"), ("b", lambda state: {"text": "b"})))
    for keys in ("text", ["log"]):
        yield graph.invoke({}, output_keys=keys)
        yield graph.stream({"text": "x"}, stream_mode=["values", "updates"], output_keys=keys)


@alike
def test_a_failed_task_is_reported_before_the_error_is_raised(lib, run):
    graph, seen = lib.chain(Log, logs("a"), ("b", lambda state: 1 / 0), saved=True), []

    async def read():
        async for event in graph.astream({}, THREAD, stream_mode=["updates", "tasks"]):
            seen.append(event)

    yield refused(ZeroDivisionError, asyncio.run, read()), seen
    yield run(graph).get_state(THREAD)


def test_an_event_arrives_while_its_node_is_still_running():
    heard = threading.Event()

    def talk(state, writer):
        writer("hello")
        return {"log": [heard.wait(60)]}

    graph = OURS.chain(Log, ("inner", OURS.chain(Log, talk)))
    options = {"stream_mode": ["custom", "values"], "subgraphs": True}

    def hear(_, mode, data):
        if mode == "custom":
            heard.set()
        return data

    async def listen():
        return [hear(*event) async for event in graph.astream({}, **options)]

    assert [hear(*event) for event in graph.stream({}, **options)][-1] == {"log": [True]}
    heard.clear()
    assert asyncio.run(listen())[-1] == {"log": [True]}


def test_a_fast_branch_is_streamed_before_its_slow_sibling_ends():
    heard = threading.Event()
    graph = OURS.fan(Log, ("slow", lambda state: {"log": [heard.wait(60)]}), logs("fast"))
    events = graph.stream({})
    assert next(events) == {"fast": {"log": ["fast"]}}
    heard.set()
    assert list(events) == [{"slow": {"log": [True]}}]


def spoken(events):
    keys = "langgraph_node", "langgraph_step", "tags", "ls_model_type", "user"
    return [(message, [metadata.get(key) for key in keys]) for message, metadata in events]


@alike
def test_messages_are_the_tokens_of_models_and_what_nodes_return(lib, run):
    def answer(state):
        model("never shown").with_config(tags=["nostream"]).invoke("x")
        return {"messages": [model("one two").with_config(tags=["mine"]).invoke("x")]}

    def whole(state):
        quiet = GenericFakeChatModel(messages=iter(["in one"]), disable_streaming=True)
        return lib.Command(update={"messages": [quiet.invoke("x"), AIMessage("written")]})

    def again(state):
        return {"messages": state["messages"][:2]}

    graph = run(lib.chain(Chat, answer, whole, again))
    first = {"messages": [HumanMessage("hi", id="1")]}
    yield spoken(graph.stream(first, {"metadata": {"user": "ada"}}, stream_mode="messages"))


@alike
def test_messages_come_from_async_nodes_and_routers(lib, run):
    async def answer(state):
        return {"messages": [await model("one two").ainvoke("x")]}

    def route(state):
        return model(END).invoke("x").content

    graph = lib.chain(lib.StateGraph(Chat).add_conditional_edges("answer", route), answer)

    async def read():
        return spoken([event async for event in graph.astream({}, stream_mode="messages")])

    yield asyncio.run(read())


@alike
def test_messages_of_subgraphs_are_tokens_only_when_asked_for(lib, run):
    inner = lib.chain(Chat, ("answer", lambda state: {"messages": [model("a b").invoke("x")]}))
    for node in (inner, lambda state: inner.invoke(state)):
        graph = run(lib.chain(Chat, ("inner", node)))
        yield spoken(graph.stream({"messages": []}, stream_mode="messages"))
        events = graph.stream({"messages": []}, stream_mode="messages", subgraphs=True)
        yield [(ns, spoken([event])) for ns, event in events]


@alike
def test_messages_are_found_in_a_state_class_and_in_a_state_of_one_value(lib, run):
    class Model(BaseModel):
        messages: list = []

    graph = lib.chain(Model, ("a", lambda state: Model(messages=[AIMessage("x")])))
    yield spoken(run(graph).stream({}, stream_mode="messages"))
    graph = lib.chain(Annotated[list, operator.add], ("a", lambda state: [AIMessage("x")]))
    yield spoken(run(graph).stream([], stream_mode="messages"))
    graph = lib.chain(dict, ("a", lambda state: {"messages": [AIMessage("x")]}))
    yield spoken(run(graph).stream({}, stream_mode="messages"))


def events_of(graph, *args, **options):
    async def read():
        return [event async for event in graph.astream_events(*args, version="v2", **options)]

    return [
        (
            e["event"],
            e["name"],
            e["data"],
            e["tags"],
            len(e["parent_ids"]),
            e["metadata"].get("langgraph_node"),
        )
        for e in asyncio.run(read())
    ]


@alike
def test_astream_events_tells_of_the_graph_its_nodes_and_their_tokens(lib, run):
    async def answer(state):
        await adispatch_custom_event("progress", 1)
        return {"text": (await model("a b").ainvoke("x")).content}

    graph = lib.chain(Log, answer, logs("b"))
    yield [(*event[:3], *event[4:]) for event in events_of(graph, {"text": "x"})]
    yield events_of(graph, {"text": "x"}, include_names=["b"])
    yield events_of(
        graph, {"text": "x"}, {"run_name": "mine"}, include_names=["mine"], stream_mode="values"
    )


@alike
def test_astream_events_covers_subgraphs_and_questions(lib, run):
    inner = lib.chain(Log, ("ask", lambda state: {"text": lib.interrupt("ok?")}), name="Inner")
    graph = lib.chain(Log, ("inner", inner), saved=True)
    yield [event[:3] for event in events_of(graph, {"text": "x"}, THREAD)]
    yield [event[:2] for event in events_of(graph, lib.Command(resume="y"), THREAD)]


class Recorder(BaseCallbackHandler):
    def __init__(self):
        self.names, self.seen = {}, []

    def on_chain_start(self, serialized, inputs, *, run_id, parent_run_id, name=None, **_):
        self.names[run_id] = name
        self.seen.append(("start", name, self.names.get(parent_run_id)))

    def on_chat_model_start(self, serialized, messages, *, parent_run_id, **_):
        self.seen.append(("model", self.names.get(parent_run_id)))

    def on_chain_end(self, outputs, *, run_id, **_):
        self.seen.append(("end", self.names[run_id], outputs))

    def on_chain_error(self, error, *, run_id, **_):
        self.seen.append(("error", self.names[run_id], error))


@alike
def test_callbacks_see_each_node_under_its_graph(lib, run):
    inner = lib.chain(
        Log, ("answer", lambda s: {"text": model("a").invoke("x").content}), name="In"
    )
    graph = lib.chain(
        Log, ("call", lambda state: inner.invoke(state)), ("fail", lambda state: 1 / 0)
    )
    recorder = Recorder()
    yield refused(ZeroDivisionError, run(graph).invoke, {}, {"callbacks": [recorder]})
    yield recorder.seen


def test_print_mode_prints_and_leaves_the_result_alone(run, capsys):
    assert run(OURS.chain(Log, logs("a"))).invoke({}, print_mode="updates") == {"log": ["a"]}
    assert capsys.readouterr().out == "[updates] {'a': {'log': ['a']}}\n"


@alike
def test_a_tracer_that_a_with_block_turns_on_sees_the_run_and_its_thread(lib, run):
    with collect_runs() as tracer:
        lib.chain(Log, logs("a"), saved=True).invoke({}, THREAD)
    yield [each.name for each in tracer.traced_runs]
    recorder = RunCollectorCallbackHandler()
    run(lib.chain(Log, logs("a"), saved=True)).invoke({}, {**THREAD, "callbacks": [recorder]})
    yield [each.metadata.get("thread_id") for each in recorder.traced_runs]


@alike
def test_a_message_handed_up_to_the_parent_is_streamed_once(lib, run):
    def hand_up(state):
        update = {"messages": [*state["messages"], AIMessage("handed up")]}
        return lib.Command(graph=lib.Command.PARENT, update=update, goto="history")

    inner = lib.chain(lib.MessagesState, ("say", lambda _: {"messages": AIMessage("a")}), hand_up)
    builder = lib.StateGraph(lib.MessagesState).add_node("inner", inner).set_entry_point("inner")
    graph = run(builder.add_node("history", lambda state: state).compile())
    for subgraphs in (False, True):
        events = graph.stream({"messages": "Hi"}, stream_mode="messages", subgraphs=subgraphs)
        pairs = [event[1] for event in events] if subgraphs else events
        yield [(message.content, metadata["langgraph_node"]) for message, metadata in pairs]


@alike
def test_what_a_called_graph_or_a_task_was_given_is_not_streamed(lib, run):
    inner = lib.chain(lib.MessagesState, ("say", lambda _: {"messages": model("a").invoke("x")}))
    outer = lib.chain(lib.MessagesState, ("ask", lambda _: inner.invoke({"messages": "prompt"})))
    events = run(outer).stream({"messages": "Hi"}, stream_mode="messages", subgraphs=True)
    yield [message for _, (message, _) in events]

    @lib.entrypoint(lib.InMemorySaver())
    def chat(said):
        asked = [HumanMessage(said, id="asked")]
        reply = lib.task(lambda given: model("b").invoke(given))(asked).result()
        return lib.entrypoint.final(value=reply, save=[*asked, reply])

    yield [message for message, _ in run(chat).stream("Hi", THREAD, stream_mode="messages")]


@alike
def test_a_graph_that_a_task_or_a_tool_calls_streams_under_that_name(lib, run):
    inner = lib.chain(Log, logs("inner"))

    def helper():
        """Help."""
        return str(inner.invoke({}))

    @lib.entrypoint()
    def flow(_):
        return lib.task(helper)().result()

    asking = AIMessage("", tool_calls=[{"name": "helper", "args": {}, "id": "1"}])
    tools = lib.chain(Chat, ("tools", lib.ToolNode([helper])))
    for graph in (flow, tools):
        events = run(graph).stream({"messages": [asking]}, stream_mode="updates", subgraphs=True)
        yield [[part.partition(":")[0] for part in ns] for ns, event in events if "inner" in event]


@alike
def test_a_streams_metadata_names_the_checkpoint_that_the_config_does(lib, run):
    graph = run(
        lib.chain(lib.MessagesState, ("say", lambda _: {"messages": AIMessage("a")}), saved=True)
    )
    graph.invoke({"messages": "Hi"}, THREAD)
    earlier = graph.get_state_history(THREAD)[1].config
    ((_, metadata),) = graph.stream(None, earlier, stream_mode="messages")
    yield metadata["checkpoint_id"] == earlier["configurable"]["checkpoint_id"]


@alike
def test_the_last_checkpoint_event_before_the_recursion_limit_is_the_head(lib, _run):
    builder = lib.StateGraph(Log).add_node(*logs("a")).set_entry_point("a").add_edge("a", "a")
    graph, events = builder.compile(lib.InMemorySaver()), []
    with pytest.raises(lib.GraphRecursionError):
        for event in graph.stream({}, {**THREAD, "recursion_limit": 3}, stream_mode="checkpoints"):
            events.append(event)
    yield len(events), events[-1]["values"] == graph.get_state(THREAD).values

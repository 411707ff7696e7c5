import asyncio
import enum
import functools
import operator
from dataclasses import dataclass
from typing import Literal, Optional

import pytest
from langchain_core.runnables import RunnableConfig, RunnableLambda, RunnablePassthrough
from langchain_core.tools import tool
from pydantic import BaseModel

from pausepoint import engine
from pausepoint.engine import END, START
from tests.engine.peers import OURS, THREAD, Log, alike, logs, refused


@dataclass
class Settings:
    user: str = "nobody"


@alike
def test_any_callable_or_runnable_is_a_node_under_its_own_name(lib, run):
    class Worker:
        def __call__(self, state):
            return {"log": ["object"]}

        def method(self, state, config):
            return {"log": [config["metadata"]["langgraph_node"]]}

    def labelled(label, state, suffix="!"):
        return {"log": [label + suffix]}

    @functools.wraps(labelled)
    def decorated(*args, **options):
        return labelled("wrapped", *args, **options)

    @tool
    def echo(text: str):
        """Repeat the text."""
        return {"log": [text]}

    piped = RunnableLambda(lambda state: state["text"]) | (lambda text: {"log": [text]})
    nodes = Worker(), Worker().method, ("partial", functools.partial(labelled, "p")), decorated
    builder = lib.StateGraph(Log).add_node(echo).add_edge("piped", "echo")
    graph = lib.chain(builder, *nodes, ("piped", piped))
    yield list(graph.nodes), run(graph).invoke({"text": "t"})


@alike
def test_async_nodes_and_routers_need_the_async_calls(lib, run):
    class Worker:
        async def __call__(self, state, config):
            return {"log": ["object"]}

    async def work(state, label="function"):
        await asyncio.sleep(0)
        return {"log": [label]}

    async def route(state):
        return END

    builder = lib.StateGraph(Log).add_conditional_edges("work", route)
    nodes = Worker(), work, ("partial", functools.partial(work, label="p")), logs("sync")
    graph = lib.chain(builder, *nodes, ("runnable", RunnableLambda(work)))
    yield asyncio.run(graph.ainvoke({}))
    yield refused(TypeError, graph.invoke, {})


@alike
def test_a_runnable_with_two_forms_runs_the_one_that_fits_the_call(lib, run):
    async def later(state):
        return {"text": "async"}

    both = RunnableLambda(lambda state: {"text": "sync"}, afunc=later)
    yield run(lib.chain(Log, ("a", both))).invoke({})


@alike
def test_config_writer_and_runtime_are_injected_into_nodes_and_routers(lib, run):
    def node(
        state, config: RunnableConfig, writer: lib.StreamWriter, runtime: lib.Runtime[Settings]
    ):
        writer(config["configurable"]["model"])
        runtime.stream_writer(runtime.context)
        lib.get_stream_writer()(lib.get_runtime(Settings).context.user)
        writer(lib.get_config()["configurable"]["model"])

    def optional(state, *, config: Optional[RunnableConfig] = None):  # noqa: UP045
        return {"text": config["configurable"]["model"]}

    def router(state, config, runtime, writer):
        writer((config["metadata"]["langgraph_node"], runtime.context.user))
        return END

    builder = lib.StateGraph(Log, Settings).add_conditional_edges("node", router)
    graph = run(lib.chain(builder, node, optional))
    for context in (Settings("ada"), {"user": "bo"}):
        config = {"configurable": {"model": "m"}}
        yield list(graph.stream({}, config, context=context, stream_mode=["custom", "values"]))


@alike
def test_a_node_sees_the_config_of_its_run_and_its_own_metadata(lib, run):
    seen = []

    def look(state, config):
        own = {key: value for key, value in config["configurable"].items() if key[0] != "_"}
        metadata = {key: value for key, value in config["metadata"].items() if key[:3] != "ls_"}
        seen.append((own, metadata, config.get("tags", []), config.get("recursion_limit")))

    builder = lib.StateGraph(Log).add_node(look, metadata={"team": "a"}).set_entry_point("look")
    graph = builder.compile(lib.InMemorySaver())
    run(graph).invoke({}, THREAD)
    graph = graph.with_config(tags=["x"], configurable={"model": "m", "size": 1}, recursion_limit=9)
    config = {"configurable": {"thread_id": "u", "size": 2}, "tags": ["y"], "metadata": {"k": 1}}
    run(graph).invoke({}, config)
    yield seen, run(graph).get_state(config).metadata


@alike
def test_the_runtime_tells_a_node_which_attempt_it_is(lib, run):
    seen = []

    def flaky(state, runtime):
        info = runtime.execution_info
        seen.append((info.node_attempt, info.thread_id, info.task_id, info.checkpoint_ns))
        if info.node_attempt < 2:
            raise ConnectionError

    policy = lib.RetryPolicy(initial_interval=0, jitter=False)
    builder = lib.StateGraph(Log).add_node(flaky, retry_policy=policy).set_entry_point("flaky")
    yield run(builder.compile(lib.InMemorySaver())).invoke({}, THREAD), seen


@alike
def test_a_retry_policy_decides_which_errors_are_tried_again_and_how_often(lib, run):
    quick = functools.partial(lib.RetryPolicy, initial_interval=0, jitter=False)
    for error, policy in (
        (ConnectionError, quick()),
        (ValueError, quick()),
        (TimeoutError, quick()),
        (Exception, quick(max_attempts=5)),
        (KeyError, quick(retry_on=LookupError)),
        (KeyError, quick(retry_on=[OSError, KeyError])),
        (KeyError, quick(retry_on=lambda error: False)),
        (KeyError, [quick(retry_on=OSError), quick(retry_on=KeyError, max_attempts=2)]),
    ):
        attempts = []

        def fail(state, error=error, attempts=attempts):
            attempts.append(state)
            raise error

        builder = lib.StateGraph(Log).add_node(fail, retry_policy=policy).set_entry_point("fail")
        yield refused(error, run(builder.compile()).invoke, {}), len(attempts)


@alike
def test_a_deferred_node_waits_for_every_other_branch(lib, run):
    builder = lib.StateGraph(Log).add_node(*logs("last"), defer=True).add_node(*logs("short"))
    builder.add_edge(START, "short").add_edge("short", "last").add_edge("c", "last")
    yield run(lib.chain(builder, logs("a"), logs("b"), logs("c"))).invoke({})


@alike
def test_a_badly_built_graph_is_refused(lib, run):
    def one():
        return lib.StateGraph(Log).add_node(*logs("a"))

    for name in ("a", END, START, "x|y", "x:y"):
        yield refused(ValueError, one().add_node, *logs(name))
    yield refused(RuntimeError, one().add_node, "b")
    yield refused(TypeError, one().add_node, "b", 3)
    yield (
        refused(ValueError, one().add_edge, END, "a"),
        refused(ValueError, one().add_edge, "a", START),
    )
    yield refused(ValueError, one().add_edge, ["a", "b"], "a")
    yield refused(ValueError, one().add_sequence, [])
    yield refused(ValueError, one().compile)
    yield refused(ValueError, one().add_edge(START, "b").compile)
    yield refused(ValueError, one().add_edge(START, "a").compile, interrupt_after=["b"])
    yield refused(TypeError, one().add_edge(START, "a").compile, "memory")
    yield refused(ValueError, run(lib.chain(Log, logs("a"), saved=True)).invoke, {})
    yield refused(ValueError, run(lib.chain(Log, logs("a"))).get_state, THREAD)


@alike
def test_members_of_a_string_enum_can_name_nodes(lib, run):
    class Step(enum.StrEnum):
        DRAFT = "draft"
        SEND = "send"

    builder = lib.StateGraph(Log).add_node(*logs(Step.SEND)).add_edge(START, Step.DRAFT)
    builder.add_node(Step.DRAFT, lambda state: lib.Command(goto=lib.Send(Step.SEND, {})))
    builder.add_conditional_edges(Step.DRAFT, lambda state: Step.SEND)
    graph = run(builder.compile(lib.InMemorySaver(), interrupt_before=[Step.SEND]))
    yield graph.invoke({}, THREAD), graph.get_state(THREAD).next
    yield graph.invoke(None, THREAD)


@alike
def test_a_graph_is_a_step_of_a_langchain_pipeline(lib, run):
    graph = lib.chain(Log, logs("a"))
    yield run(RunnableLambda(lambda text: {"text": text}) | graph).invoke("x")
    yield run(graph | operator.itemgetter("log")).invoke({})
    yield run({"text": RunnablePassthrough()} | graph).invoke("x")


@alike
def test_a_graph_has_the_calls_of_a_runnable(lib, run):
    graph = lib.chain(Log, logs("a"))
    yield run(graph).batch([{"text": "1"}, {"text": "2"}])
    yield run(graph.with_retry()).invoke({}), run(graph.pick("log")).invoke({})
    yield run(graph.with_types(input_type=Log)).invoke({})


@alike
def test_a_graph_describes_its_input_as_a_model_and_so_can_be_a_tool(lib, run):
    class Ask(BaseModel):
        text: str

    graph = lib.chain(lib.StateGraph(Log, input_schema=Ask), logs("a"))
    yield list(graph.get_input_schema().model_fields), graph.InputType.__name__
    yield run(graph.as_tool(name="ask", description="Ask.")).invoke({"text": "x"})


@alike
def test_a_compiled_graph_shows_how_it_was_built(lib, run):
    graph = lib.chain(lib.StateGraph(Log, Settings), logs("a"), logs("b"), interrupt_before=["b"])
    yield graph.name, graph.get_name(), graph.checkpointer, graph.stream_mode, graph.step_timeout
    yield graph.interrupt_before_nodes, graph.interrupt_after_nodes, list(graph.nodes)
    yield graph.builder.edges, list(graph.builder.nodes), graph.builder.state_schema is Log
    yield graph.copy({"name": "twin"}).name, graph.name
    yield graph.context_schema is Settings, graph.output_channels, graph.stream_channels


@alike
def test_the_drawing_has_the_same_nodes_and_edges(lib, run):
    def decide(state) -> lib.Command[Literal["inner", "__end__"]]: ...

    builder = (
        lib.StateGraph(Log).add_node(decide).add_node("inner", lib.chain(Log, logs("x"), logs("y")))
    )
    builder.add_node(*logs("a"), destinations={"decide": "go"}).add_node(*logs("b"))
    builder.add_conditional_edges(START, lambda state: True, {True: "a", False: "b"})
    graph = builder.add_edge("b", "decide").compile()
    for xray in (False, True):
        drawing = graph.get_graph(xray=xray)
        yield sorted(drawing.nodes), sorted(map(tuple, drawing.edges), key=str)


@alike
def test_a_node_can_be_called_alone(lib, run):
    yield lib.chain(Log, logs("a"), logs("b")).nodes["b"].invoke({"log": []})


@alike
def test_an_error_says_which_node_raised_it(lib, run):
    with pytest.raises(ZeroDivisionError) as raised:
        run(lib.chain(Log, ("divide", lambda state: 1 / 0))).invoke({})
    yield ["'divide'" in note for note in getattr(raised.value, "__notes__", ())]


def test_a_generator_or_a_runnable_is_not_taken_for_an_update(run):
    def talk(state):
        yield {"text": "x"}

    for node in (talk, lambda state: RunnableLambda(talk)):
        with pytest.raises(engine.InvalidUpdateError, match="Expected a dict of the keys"):
            run(OURS.chain(Log, ("a", node))).invoke({})


@alike
def test_a_pipeline_that_holds_a_graph_can_be_streamed(lib, run):
    pipeline = RunnableLambda(lambda text: {"text": text}) | lib.chain(Log, logs("a"), logs("b"))
    yield run(pipeline).stream("x")

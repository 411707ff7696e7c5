import subprocess
import sys

import pytest
from langgraph.managed import RemainingSteps
from typing_extensions import TypedDict

from pausepoint import engine
from tests.engine.peers import OURS, THEIRS, THREAD, Log, logs


def builder():
    return engine.StateGraph(Log).add_node(*logs("a")).set_entry_point("a")


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("cache", lambda: builder().compile(cache=object())),
        ("cache_policy", lambda: builder().add_node(*logs("b"), cache_policy=object())),
        ("tools", lambda: list(builder().compile().stream({}, stream_mode="tools"))),
        ("RemainingSteps", lambda: engine.StateGraph(TypedDict("State", {"n": RemainingSteps}))),
        ("retry_policy", lambda: setattr(builder().compile(), "retry_policy", [object()])),
        ("AnyValue", lambda: engine.AnyValue),
        ("NamedBarrierValue", lambda: engine.NamedBarrierValue),
        ("MessageGraph", lambda: engine.MessageGraph),
        ("NodeInterrupt", lambda: engine.NodeInterrupt),
        ("CompiledStateGraph", lambda: engine.Pregel),
        ("use StreamPart", lambda: engine.ValuesStreamPart),
    ],
)
def test_a_feature_that_we_lack_is_refused_by_name(name, use):
    with pytest.raises(engine.UnsupportedFeatureError, match=name):
        use()


@pytest.mark.parametrize(
    "result",
    [
        THEIRS.Command(update={"text": "x"}, goto="a"),
        THEIRS.Send("a", {}),
        {"log": THEIRS.Overwrite([])},
    ],
    ids=["Command", "Send", "Overwrite"],
)
def test_a_name_that_is_still_imported_from_langgraph_is_pointed_out(run, result):
    with pytest.raises(engine.PausepointError, match=r"pausepoint\.engine"):
        run(OURS.chain(Log, ("first", lambda state: result))).invoke({})


def test_langgraphs_command_is_not_taken_for_new_input(run):
    graph = run(OURS.chain(Log, ("ask", lambda s: {"text": engine.interrupt("?")}), saved=True))
    graph.invoke({}, THREAD)
    pause = graph.get_pause(THREAD)
    with pytest.raises(engine.PausepointError, match=r"pausepoint\.engine"):
        graph.invoke(THEIRS.Command(resume="yes"), THREAD)
    assert graph.get_pause(THREAD) == pause


def test_a_mistyped_argument_is_refused(run):
    with pytest.raises(TypeError, match="Did you mean 'interrupt_before'"):
        run(builder().compile()).invoke({}, interupt_before=["a"])


WITHOUT_LANGCHAIN = """
import asyncio, sys
sys.modules["langchain_core"] = sys.modules["langgraph"] = None
from pausepoint import engine
from pausepoint.engine import *
from pausepoint.storage import InMemorySaver

builder = StateGraph(dict).add_node("ask", lambda state, config: {"a": interrupt("?")})
graph = builder.set_entry_point("ask").compile(InMemorySaver())
list(graph.stream({}, {"thread_id": "t"}, stream_mode=["debug", "custom"]))
print(asyncio.run(graph.ainvoke(Command(resume=1), {"thread_id": "t"})))
print("ask" in graph.get_graph().draw_mermaid())
for use in (
    lambda: engine.add_messages,
    lambda: engine.create_react_agent,
    lambda: list(graph.stream({}, {"thread_id": "t"}, stream_mode="messages")),
    lambda: graph.batch([]),
):
    try:
        use()
    except ImportError as error:
        print("[agents]" in str(error))
"""


def test_only_the_agent_features_need_langchain():
    done = subprocess.run([sys.executable, "-c", WITHOUT_LANGCHAIN], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["{'a': 1}"] + ["True"] * 5, done.stderr


@pytest.mark.parametrize("is_called", [False, True], ids=["as a node", "called in a node"])
def test_a_langgraph_graph_inside_a_node_cannot_skip_its_question(run, is_called):
    inner, published = THEIRS.chain(Log, ("ask", lambda state: THEIRS.interrupt("ok?"))), []
    nodes = (
        ("inner", (lambda state: inner.invoke(state)) if is_called else inner),
        ("publish", published.append),
    )
    with pytest.raises(engine.PausepointError, match="LangGraph"):
        run(OURS.chain(Log, *nodes, saved=True)).invoke({}, THREAD)
    assert not published

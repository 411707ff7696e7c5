"""What a run gives its nodes besides their writes: the store, and the steps that are left."""

import dataclasses
from contextlib import suppress
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage
from typing_extensions import TypedDict

from pausepoint.engine import END, START
from pausepoint.storage.compact import claimed
from tests.engine.peers import OURS, THREAD, Log, alike, logs, refused


@alike
def test_nodes_routers_and_subgraphs_share_the_store(lib, run):
    def put(state, store):
        store.put(("users", "al"), "likes", {"drink": "tea"})

    def get(state, runtime):
        return {"text": runtime.store.get(("users", "al"), "likes").value["drink"]}

    def search(state):
        found = lib.get_store().search(("users",), filter={"drink": "tea"})
        return {"log": [(item.namespace, item.key) for item in found]}

    store = lib.InMemoryStore()
    graph = lib.chain(Log, put, get, ("inner", lib.chain(Log, search)), store=store)
    yield run(graph).invoke({}), graph.store is store


@alike
def test_a_subgraph_uses_its_parents_store_before_its_own(lib, run):
    store = lib.InMemoryStore()
    look = ("look", lambda state: {"log": [lib.get_store() is store]})
    inner = lib.chain(Log, look, store=lib.InMemoryStore())
    yield run(lib.chain(Log, ("inner", inner), store=store)).invoke({})


@alike
def test_a_runtime_tells_of_retries_and_drains_and_can_be_copied_with_changes(lib, run):
    times, control = [], lib.RunControl()

    def look(state, runtime):
        times.append(runtime.execution_info.node_first_attempt_time)
        if not times[1:]:
            raise ConnectionError
        changed, merged = runtime.override(context=2), runtime.merge(lib.Runtime(previous=3))
        told = [runtime.context, changed.context, merged.context, merged.previous]
        told += [changed.execution_info.node_attempt, runtime.server_info, runtime.drain_requested]
        return {"log": told}

    policy = lib.RetryPolicy(initial_interval=0, jitter=False)
    builder = lib.StateGraph(Log).add_node(look, retry_policy=policy).add_edge(START, "look")
    yield run(builder.compile()).invoke({}, context=1), times[0] == times[1] > 0
    control.request_drain("deploy")
    yield lib.Runtime(control=control).drain_reason


@alike
def test_without_a_store_a_node_finds_none(lib, run):
    def look(state, runtime, store=None):
        return {"log": [store, runtime.store, lib.get_store()]}

    yield run(lib.chain(Log, look)).invoke({})


def test_a_parameter_named_store_keeps_a_default_of_its_own(run):
    graph = OURS.chain(Log, ("a", lambda state, store="Oslo": {"text": store}))
    assert run(graph).invoke({})["text"] == "Oslo"


@alike
def test_a_tool_is_given_the_store_and_the_model_does_not_see_it(lib, run):
    def recall(key: str, store: Annotated[lib.BaseStore, lib.InjectedStore()]):
        """Look up a fact."""
        return store.get(("facts",), key).value["text"]

    store, node = lib.InMemoryStore(), lib.ToolNode([recall], handle_tool_errors=False)
    store.put(("facts",), "sky", {"text": "blue"})
    call = {"name": "recall", "args": {"key": "sky"}, "id": "1"}
    input = {"messages": [AIMessage("", tool_calls=[call])]}
    yield [*node.tools_by_name["recall"].tool_call_schema.model_fields]
    yield run(lib.chain(lib.MessagesState, ("tools", node), store=store)).invoke(input)
    yield refused(ValueError, run(lib.chain(lib.MessagesState, ("tools", node))).invoke, input)


@alike
def test_managed_keys_count_down_and_are_neither_stored_nor_returned(lib, run):
    class State(Log, total=False):
        left: lib.RemainingSteps
        last: lib.IsLastStep

    builder = lib.StateGraph(State).add_edge(START, "step")
    builder.add_node("step", lambda state: {"log": [state["left"], state["last"]]})
    builder.add_conditional_edges("step", lambda state: END if state["left"] <= 2 else "step")
    graph = run(builder.compile(lib.InMemorySaver()))
    for limit in (2, 5):
        yield graph.stream({}, {**THREAD, "recursion_limit": limit}, stream_mode="values")
    yield graph.get_state(THREAD).values


@pytest.mark.parametrize("stop", ["question", "failure"])
def test_a_node_that_starts_again_sees_the_steps_left_that_it_first_saw(run, stop):
    class State(Log, total=False):
        left: OURS.RemainingSteps

    drafts, errors = [], [ConnectionError()]

    def write(state):
        if stop == "question":
            OURS.interrupt(state)
        OURS.task(drafts.append)(state).result()
        if stop == "failure" and errors:
            raise errors.pop()
        return {"text": str(state["left"])}

    graph, config = run(OURS.chain(State, write, saved=True)), {**THREAD, "recursion_limit": 10}
    with suppress(ConnectionError):
        graph.invoke({}, config)
    again = OURS.Command(resume="yes") if stop == "question" else None
    assert graph.invoke(again, config)["text"] == "9" and len(drafts) == 1


@alike
def test_a_dataclass_state_may_have_managed_keys(lib, run):
    @dataclasses.dataclass
    class State:
        text: str = ""
        last: lib.IsLastStep = False

    graph = lib.chain(State, ("a", lambda state: {"text": str(state.last)}), logs("b"))
    yield run(graph).invoke({"text": ""}, {"recursion_limit": 3})
    yield [*graph.get_input_jsonschema()["properties"]]


@alike
def test_a_delta_channel_reduces_a_steps_writes_at_once(lib, run):
    def batches(value, writes):
        return [*value, *(item for write in writes for item in write)]

    class State(TypedDict):
        log: Annotated[list, lib.DeltaChannel(batches, snapshot_frequency=2)]

    graph = run(lib.fan(State, logs("a"), logs("b"), saved=True))
    yield graph.invoke({"log": ["in"]}, THREAD)
    graph.update_state(THREAD, {"log": ["edit"]}, as_node="a")
    yield graph.invoke({"log": ["again"]}, THREAD)
    yield [each.values for each in graph.get_state_history(THREAD)]
    yield graph.invoke({"log": lib.Overwrite(["new"])}, THREAD)
    yield graph.invoke({"log": lib.Overwrite(None)}, THREAD)


def test_a_delta_channel_encodes_only_new_items_until_its_reducer_changes_an_old_one(
    run, monkeypatch
):
    def numbered(value, writes):
        if len(value) == 10:
            value[0]["is_old"] = True
        return [*value, {"text": "x" * 300, "number": len(value)}]

    class State(TypedDict):
        log: Annotated[list, OURS.DeltaChannel(numbered)]

    lengths, encode = [], claimed.encode

    def counted(value, *rest):
        lengths.append(len(value))
        return encode(value, *rest)

    monkeypatch.setattr(claimed, "encode", counted)
    builder = OURS.StateGraph(State).add_node(*logs("a")).add_edge(START, "a")
    builder.add_conditional_edges("a", lambda state: "a" if len(state["log"]) < 20 else END)
    graph = run(builder.compile(OURS.InMemorySaver()))
    assert graph.invoke({}, THREAD) == graph.get_state(THREAD).values
    assert 11 in lengths and max(lengths) <= 12


@alike
def test_names_for_annotations_have_the_same_keys(lib, _run):
    for name in ("HumanInterrupt", "HumanInterruptConfig", "ActionRequest", "HumanResponse"):
        yield sorted(getattr(lib, name).__annotations__)
    yield lib.TAG_NOSTREAM, lib.TAG_HIDDEN, isinstance(lib.InMemorySaver(), lib.Checkpointer)

import dataclasses
import operator
import threading
from collections.abc import Sequence
from typing import Annotated, Any

import pytest
from typing_extensions import TypedDict

from pausepoint import engine
from pausepoint.engine import END
from tests.engine.peers import OURS, THREAD, Log, alike, logs, refused


def writes(name, **update):
    return name, lambda state: update


def values(run, graph, first):
    yield list(run(graph).stream(first, THREAD, stream_mode=["values", "updates"]))
    yield [each.values for each in run(graph).get_state_history(THREAD)]


@alike
def test_an_ephemeral_value_lasts_one_step(lib, run):
    class State(Log):
        hint: Annotated[str, lib.EphemeralValue]

    graph = lib.chain(State, writes("a", hint="x"), logs("b"), writes("c", hint="y"), saved=True)
    yield from values(run, graph, {"hint": "first"})
    yield from values(run, graph, {"text": "again"})


@alike
def test_a_topic_holds_one_step_of_writes_or_all_of_them(lib, run):
    class State(Log):
        last: Annotated[Sequence[str], lib.Topic(str)]
        every: Annotated[Sequence[str], lib.Topic(str, accumulate=True)]

    nodes = writes("a", last="a", every="a"), writes("b", last=["b", "c"], every=["b", "c"])
    yield from values(run, lib.chain(State, *nodes, logs("c"), saved=True), {"every": "in"})
    yield run(lib.fan(State, *nodes)).invoke({})


@alike
def test_an_untracked_value_is_read_by_nodes_and_gone_after_a_pause(lib, run):
    class State(Log):
        client: Annotated[object, lib.UntrackedValue]

    def look(state):
        return {"log": ["client" in state]}

    nodes = ("open", lambda state: {"client": threading.Lock()}), ("a", look), ("b", look)
    graph = run(lib.chain(State, *nodes, saved=True, interrupt_before=["b"]))
    yield sorted(graph.invoke({}, THREAD))
    yield graph.get_state(THREAD).values
    yield graph.invoke(None, THREAD)


@alike
def test_two_writes_in_a_step_clash_unless_the_guard_is_off(lib, run):
    nodes = writes("a", key=1), writes("b", key=2)
    for kind in (lib.LastValue, lib.EphemeralValue, lib.UntrackedValue):
        graph = lib.fan(TypedDict("State", {"key": Annotated[int, kind]}), *nodes)
        yield refused(lib.InvalidUpdateError, run(graph).invoke, {})
    for kind in (lib.EphemeralValue, lib.UntrackedValue):
        graph = lib.fan(TypedDict("State", {"key": Annotated[int, kind(int, guard=False)]}), *nodes)
        yield run(graph).invoke({})


def test_a_clash_names_the_key_both_nodes_and_the_fix(run):
    graph = OURS.fan(Log, writes("left", text="l"), writes("right", text="r"))
    with pytest.raises(engine.InvalidUpdateError, match=r"'text'.*'left' and 'right'.*reducer"):
        run(graph).invoke({})


@alike
def test_a_reduced_key_starts_from_the_empty_value_of_its_type(lib, run):
    def pair(old, new):
        return [old, new]

    for typ in (int, str, list, dict[str, int], set[str], Sequence[str], list | None, Any, bool):
        graph = lib.chain(TypedDict("State", {"key": Annotated[typ, pair]}), writes("a", key=1))
        yield run(graph).invoke({}), run(graph).invoke({"key": None})


@alike
def test_overwrite_goes_past_the_reducer(lib, run):
    for new in (lib.Overwrite(["new"]), {"__overwrite__": ["new"]}):
        graph = run(lib.chain(Log, writes("a", log=new), logs("b"), saved=True))
        yield graph.invoke({"log": ["old"]}, THREAD)
        graph.update_state(THREAD, {"log": new})
        yield graph.get_state(THREAD).values
    yield run(lib.fan(Log, logs("a"), writes("b", log=new), logs("c"))).invoke({"log": ["old"]})
    twice = lib.fan(Log, writes("a", log=new), writes("b", log=new))
    yield refused(lib.InvalidUpdateError, run(twice).invoke, {})


@alike
def test_a_users_own_channel_is_stored_in_its_own_form(lib, run):
    class Mean(lib.BaseChannel):
        ValueType = UpdateType = float

        def __init__(self, typ, total=0, count=0):
            super().__init__(typ)
            self.total, self.count = total, count

        def get(self):
            if not self.count:
                raise lib.EmptyChannelError
            return self.total / self.count

        def update(self, values):
            self.total += sum(values)
            self.count += len(values)
            return bool(values)

        def checkpoint(self):
            return [self.total, self.count]

        def from_checkpoint(self, checkpoint):
            return Mean(self.typ, *checkpoint) if isinstance(checkpoint, list) else Mean(self.typ)

    class State(Log):
        score: Annotated[float, Mean]

    builder = lib.StateGraph(State).add_conditional_edges("a", lambda s: "b" if s["score"] else END)
    nodes = writes("a", score=2), writes("b", score=7)
    graph = lib.chain(builder, *nodes, saved=True, interrupt_before=["b"])
    yield from values(run, graph, {"text": "x"})
    run(graph).update_state(THREAD, {"score": 3})
    yield from values(run, graph, None)


@alike
def test_a_channel_can_be_used_by_itself(lib, run):
    last = lib.LastValue(int)
    yield refused(lib.EmptyChannelError, last.get), last.is_available(), last.update([])
    yield last.update([None]), last.get(), last.from_checkpoint(4).get(), last.ValueType
    yield refused(lib.InvalidUpdateError, last.update, [1, 2])
    total = lib.BinaryOperatorAggregate(int, operator.add)
    yield total.get(), total.update([1, 2]), total.checkpoint(), total.copy().get()
    topic = lib.Topic(str)
    yield topic.update(["a", ["b"]]), topic.checkpoint(), topic.update([]), topic.is_available()
    yield refused(lib.EmptyChannelError, topic.from_checkpoint([]).get)


class Personal(Log):
    user: Annotated[str, engine.Context]


def test_a_context_key_is_filled_by_each_run_and_never_stored(run):
    def sign(state):
        return {"log": [state["user"]]}

    compiled = OURS.chain(Personal, ("a", sign), ("b", sign), saved=True, interrupt_before=["b"])
    graph = run(compiled)
    assert graph.invoke({}, THREAD, context={"user": "ada"}) == {"log": ["ada"]}
    assert graph.invoke(None, THREAD, context={"user": "bo"}) == {"log": ["ada", "bo"]}
    for saved in compiled.checkpointer.list(THREAD):
        assert "user" not in saved.checkpoint["channel_values"]


def test_a_node_cannot_write_a_context_key(run):
    graph = run(OURS.chain(Personal, writes("a", user="eve")))
    with pytest.raises(engine.InvalidUpdateError, match="'user' comes from the run's context"):
        graph.invoke({}, context={"user": "ada"})


def test_a_context_key_reaches_subgraphs_and_routers(run):
    inner = OURS.chain(Personal, ("sign", lambda state: {"log": [state["user"]]}))
    builder = engine.StateGraph(Personal).add_node("ada", inner)
    builder.set_conditional_entry_point(lambda state: state["user"])
    assert run(builder.compile()).invoke({}, context={"user": "ada"}) == {"log": ["ada"]}


@alike
def test_an_overwrite_that_has_been_through_json_is_still_one(lib, run):
    new = dataclasses.asdict(lib.Overwrite(["new"]))
    yield new, run(lib.chain(Log, writes("a", log=new))).invoke({"log": ["old"]})

"""What a failure, a changed graph, a change in place or a subgraph does to a run."""

import operator
import subprocess
import sys
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

import pydantic
import pytest

from pausepoint.engine import (
    END,
    START,
    Command,
    GraphMismatchError,
    GraphRecursionError,
    Overwrite,
    RetryPolicy,
    Send,
    StateGraph,
    interrupt,
)
from tests.engine.drivers import State, line, says, side_by_side
from tests.engine.jobs import NESTINGS, as_node

durabilities = pytest.mark.parametrize("durability", ["sync", "exit"])


def test_each_step_is_stored_before_the_next_starts(job):
    def look(state):
        with job.open_saver() as saver:
            return {"value": job.graph.copy({"checkpointer": saver}).get_state(job.config).values}

    job = job(line(a=says("a"), look=look))
    assert job.start().state.values["value"] == {"log": ["a"]}


@durabilities
def test_a_retry_runs_only_what_failed(anywhere, nodes, durability):
    builder = side_by_side(a=nodes.does("a"), flaky=nodes.fails_once("flaky"))
    builder.add_node("join", nodes.does("join")).add_edge(["a", "flaky"], "join")
    job = anywhere(builder, interrupt_before=["join"])
    with pytest.raises(ConnectionError):
        job.start(durability=durability)
    failed = job.thread
    assert (failed.status, failed.failure.type) == ("failed", "ConnectionError")
    assert "mail server" in failed.failure.traceback
    job.resume(durability=durability)
    assert (job.pause.nodes, job.thread.failure) == (("join",), None)
    assert job.resume(durability=durability)["log"] == ["a", "flaky", "join"]
    assert sorted(nodes.ran) == ["a", "flaky", "flaky", "join"]
    assert job.actions == ["retry", "approve"]


@durabilities
def test_a_retry_after_an_edit_has_the_same_answer_and_key(anywhere, nodes, durability):
    keys, attempt = [], nodes.fails_once("pay")

    def pay(state, runtime):
        answer = interrupt("pay?")
        keys.append(runtime.execution_info.idempotency_key)
        return {**attempt(state), "value": answer}

    job = anywhere(line(pay=pay), interrupt_before=["pay"]).start(durability=durability)
    job.resume(durability=durability)
    with pytest.raises(ConnectionError):
        job.answer("yes", durability=durability)
    job.edit({"text": "another card"})
    assert job.resume(durability=durability)["value"] == "yes"
    assert len(keys) == 2 and keys[0] == keys[1]


def test_every_task_has_an_idempotency_key_of_its_own(job):
    keys = []
    builder = StateGraph(State)
    builder.add_node("pay", lambda _, runtime: keys.append(runtime.execution_info.idempotency_key))
    builder.add_conditional_edges(START, lambda state: [Send("pay", {}), Send("pay", {})])
    job = job(builder, interrupt_before=["pay"]).start()
    old, copy = job.state.config, job.fork("copy")
    for resume in (job.resume, copy.resume, lambda: job.resume(old), lambda: job.start().resume()):
        resume()
    assert len(set(keys)) == len(keys) == 8


def test_a_retry_policy_on_a_subgraph_repeats_only_its_failed_node(job, nodes):
    inner = line(a=nodes.does("a"), flaky=nodes.fails_once("flaky")).compile()
    policy = RetryPolicy(initial_interval=0, jitter=False)
    builder = StateGraph(State).add_node("sub", inner, retry_policy=policy).add_edge(START, "sub")
    assert job(builder).start().state.values["log"] == ["a", "flaky"]
    assert nodes.ran == ["a", "flaky", "flaky"]


def test_a_step_whose_router_raised_is_retried(anywhere, nodes):
    builder = side_by_side(a=nodes.does("a")).add_node("b", nodes.does("b"))
    job = anywhere(builder.add_conditional_edges("a", nodes.fails_once("route", lambda _: "b")))
    with pytest.raises(ConnectionError):
        job.start()
    assert job.resume()["log"] == ["a", "b"]


def test_running_out_of_steps_does_not_open_a_breakpoint(anywhere, nodes):
    job = anywhere(line(**nodes.says("a", "b", "c")), interrupt_before=["c"])
    with pytest.raises(GraphRecursionError):
        job.call("invoke", {"log": []}, {**job.config, "recursion_limit": 2})
    if job.status == "failed":
        job.resume()
    assert (job.pause.nodes, nodes.ran) == (("c",), ["a", "b"])


def extend(old, new):
    old.extend(new)
    return old


class InPlace(TypedDict, total=False):
    log: Annotated[list, extend]
    value: dict


@durabilities
@pytest.mark.parametrize("beside", [{}, {"b": says("b")}], ids=["alone", "parallel"])
def test_a_reducer_that_works_in_place_applies_each_write_once(job, nodes, beside, durability):
    builder = side_by_side(InPlace, a=says("a"), **beside).add_node("ask", nodes.asks("ask"))
    job = job(builder.add_conditional_edges("a", nodes.fails_once("route", lambda _: "ask")))
    with pytest.raises(ConnectionError):
        job.start({"log": ["in"]}, durability=durability)
    job.resume(durability=durability)
    job.call("preview_update", job.config, {"log": ["preview"]})
    job.edit({"log": ["edit"]})
    assert job.answer(1, durability=durability)["log"] == ["in", "a", *beside, "edit", "ask=1"]


def test_a_reducer_that_works_in_place_applies_once_across_subgraphs(job, nodes):
    inner = line(InPlace, a=says("a"), ask=nodes.asks("ask"), b=says("b")).compile()
    middle = line(InPlace, reset=lambda _: {"log": Overwrite(["r"])}, inner=inner).compile()
    job = job(line(InPlace, first=says("first"), middle=middle, last=says("last"))).start()
    assert job.answer(1)["log"] == ["r", "a", "ask=1", "b", "last"]


def test_later_steps_do_not_change_history(job):
    def grow(state):
        state["value"]["n"].append(len(state["log"]))
        return {"log": ["x"], "value": state["value"]}

    job = job(line(InPlace, a=grow, b=grow)).start({"value": {"n": []}})
    assert [each.values for each in job.history()[:3]] == [
        {"log": ["x", "x"], "value": {"n": [0, 1]}},
        {"log": ["x"], "value": {"n": [0]}},
        {"log": [], "value": {"n": []}},
    ]


@pytest.mark.parametrize("stop", ["breakpoint", "question", "hidden question", "end"])
def test_a_change_in_place_is_stored_by_the_next_pause_or_end(anywhere, nodes, stop):
    last = {"question": lambda _: {"text": interrupt("?")}, "hidden question": nodes.asks("?")}
    builder = line(
        a=lambda _: {"value": {}},
        b=lambda state: state["value"].update(seen=True),
        c=says("c"),
        last=last.get(stop, says("last")),
    )
    job = anywhere(builder, interrupt_before=["last"] if stop == "breakpoint" else []).start()
    assert job.inner_state.values["value"] == {"seen": True}


@pytest.mark.parametrize("pause", ["breakpoint", "question"])
def test_a_renamed_pending_node_is_an_error_that_changes_nothing(anywhere, nodes, pause):
    gates = ["publish"] if pause == "breakpoint" else []
    old = anywhere(line(a=says("a"), publish=nodes.asks("?")), interrupt_before=gates).start()
    new = anywhere(line(a=says("a"), release=nodes.asks("?")))
    with old.unchanged(), pytest.raises(GraphMismatchError, match="'publish'"):
        new.resume() if gates else new.answer(1)


@pytest.mark.parametrize("chosen", ["Send", "sibling's goto", "sibling's router", "deferred"])
def test_a_renamed_node_is_missed_however_it_was_chosen(job, nodes, chosen):
    def version(name):
        goto = {"Send": Send(name, {}), "sibling's goto": name}.get(chosen, ())
        builder = side_by_side(a=lambda _: Command(goto=goto), ask=nodes.asks("ask"))
        builder.add_node(name, says(name), defer=chosen == "deferred")
        if chosen == "sibling's router":
            builder.add_conditional_edges("a", lambda _: name)
        return builder.add_edge(START, name) if chosen == "deferred" else builder

    old = job(version("publish")).start()
    with old.unchanged(), pytest.raises(GraphMismatchError, match="'publish'"):
        job(version("release")).answer(1)


class Smaller(TypedDict):
    log: Annotated[list, operator.add]


@pytest.mark.parametrize("shape", [line, side_by_side])
@pytest.mark.parametrize("place", [lambda builder: builder, as_node], ids=["root", "subgraph"])
def test_a_run_continues_after_a_key_was_removed(job, nodes, shape, place):
    def version(schema):
        return job(place(shape(schema, a=lambda _: {"text": "x"}, ask=nodes.asks("ask"))))

    version(State).start()
    assert version(Smaller).answer(1)["log"] == ["ask=1"]


def test_a_run_at_a_breakpoint_continues_after_a_key_was_removed(job):
    def version(schema):
        return job(line(schema, a=lambda _: {"text": "x"}, b=says("b")), interrupt_before=["b"])

    version(State).start()
    assert version(Smaller).resume() == {"log": ["b"]}


class Totals(TypedDict, total=False):
    total: Annotated[int, operator.add]
    log: Annotated[list, operator.add]
    text: str


@durabilities
@pytest.mark.parametrize("remembers", [None, True, False])
def test_a_parent_gets_only_what_its_subgraphs_wrote(job, nodes, remembers, durability):
    def sub(name):
        inner = line(Totals, a=lambda _: {"total": 1}, b=nodes.asks(name), c=nodes.asks(name * 2))
        return line(Totals, inner=inner.compile(checkpointer=remembers)).compile()

    job = job(side_by_side(Totals, x=sub("x"), y=sub("y")))
    job.start({"total": 7, "log": ["in"], "text": "shared"}, durability=durability)
    for question in ("x", "y", "yy", "xx"):
        result = job.answer_to(question, 0, durability=durability)
    assert result == {"total": 9, "log": ["in", "x=0", "xx=0", "y=0", "yy=0"], "text": "shared"}


def test_a_reduced_key_that_a_subgraph_never_wrote_is_left_as_it_was(job):
    inner = line(Totals, mark=lambda _: {"text": "paid"}).compile()
    job = job(line(Totals, sub=inner)).start({"total": 7})
    assert job.state.values == {"total": 7, "log": [], "text": "paid"}


def test_a_key_that_only_one_graph_reduces_gets_the_final_value(job):
    class Plain(TypedDict):
        total: int

    adds = line(Totals, a=lambda _: {"total": 1}, b=lambda _: {"total": 2}).compile()
    assert job(line(Plain, sub=adds)).start({"total": 7}).state.values == {"total": 10}


def test_parallel_calls_of_a_remembering_subgraph_keep_their_own_answers(job):
    inner = line(ask=lambda state: {"log": [interrupt(state["text"])]}).compile(checkpointer=True)
    builder = StateGraph(State).add_node("sub", inner)
    builder.add_conditional_edges(START, lambda _: [Send("sub", {"text": text}) for text in "ab"])
    job = job(builder).start()
    job.answer_to("a", 1)
    assert list(job.questions) == ["b"]
    assert job.answer_to("b", 2)["log"] == [1, 2]


def test_two_subgraphs_called_in_one_node_each_run_once(job, nodes):
    first, second = (line(a=nodes.does(n), ask=nodes.asks(n * 2)).compile() for n in "xy")
    job = job(line(both=lambda _: {"log": first.invoke({})["log"] + second.invoke({})["log"]}))
    job.start().answer(1)
    assert job.answer(2)["log"] == ["x", "xx=1", "y", "yy=2"]
    assert nodes.ran == ["x", "xx", "xx", "y", "yy", "yy"]


def test_a_replay_inside_a_subgraph_starts_at_that_checkpoint(nested, nodes):
    job = nested(line(**nodes.says("a", "b", "c")), interrupt_before=["c"]).start()
    job.resume(job.before("b", job.inner))
    assert job.resume()["log"] == ["a", "b", "c"]
    assert nodes.ran == ["a", "b", "b", "c"]


@pytest.mark.parametrize("nesting", ["node", "called", "sent", "remembering"])
def test_every_command_for_the_parent_applies_also_across_a_pause(job, nodes, nesting):
    def leave(name):
        return nodes.does(
            name, lambda _: Command(graph=Command.PARENT, update={"log": [name]}, goto=name * 2)
        )

    builder = NESTINGS[nesting](side_by_side(x=leave("x"), y=leave("y"), ask=nodes.asks("ask")))
    job = job(builder.add_node("xx", says("xx")).add_node("yy", says("yy"))).start()
    job.edit({"text": "edited"})
    assert job.answer(1)["log"] == ["x", "y", "xx", "yy"]
    assert nodes.ran.count("x") == 1


def test_several_commands_that_one_node_gives_the_parent_all_apply(job):
    commands = [Command(graph=Command.PARENT, update={"log": [n]}, goto="b") for n in (1, 2)]
    builder = as_node(line(a=lambda _: commands)).add_node("b", says("b"))
    assert job(builder).start().state.values["log"] == [1, 2, "b"]


class Model(pydantic.BaseModel):
    log: Annotated[list, operator.add, "what happened"] = ["default"]


@dataclass
class Record:
    log: Annotated[list, operator.add, "what happened"] = field(default_factory=lambda: ["default"])


@pytest.mark.parametrize("schema", [Model, Record])
def test_a_reducer_counts_anywhere_in_annotated_and_starts_from_the_default(job, schema):
    job = job(line(schema, a=says("a"), b=says("b")), interrupt_before=["b"]).start({})
    assert job.resume() == {"log": ["default", "a", "b"]}


@pytest.mark.parametrize("schema", [Model, Record])
def test_the_first_node_sees_the_default_of_a_key_with_a_reducer(job, schema):
    job = job(line(schema, a=lambda state: {"log": [f"saw {state.log}"]})).start({})
    assert job.state.values["log"] == ["default", "saw ['default']"]


def test_a_first_overwrite_is_unwrapped(job):
    class Open(TypedDict):
        log: Annotated[list | None, operator.add]

    job = job(line(Open, a=lambda _: {"log": Overwrite(["a"])}, b=says("b")))
    assert job.start({}).state.values == {"log": ["a", "b"]}


def test_exit_durability_stores_the_pauses_and_decisions_only(job, nodes):
    builder = line(**nodes.says("a", "b", "c", "d")).add_edge("d", END)
    job = job(builder, interrupt_before=["c"]).start(durability="exit")
    job.resume(durability="exit")
    assert [each.next for each in job.history()] == [(), ("c",)]
    assert (job.status, job.actions) == ("done", ["approve"])


def test_a_remembering_subgraph_in_a_loop_hands_each_write_over_once(job, nodes):
    class Inner(TypedDict):
        log: Annotated[list, operator.add]
        calls: Annotated[int, operator.add]

    inner = line(Inner, a=lambda s: {"calls": 1}, ask=lambda s: {"log": [interrupt(s["calls"])]})
    builder = as_node(inner, checkpointer=True)
    job = job(
        builder.add_conditional_edges("sub", lambda s: "sub" if len(s["log"]) < 3 else END)
    ).start()
    for calls in (1, 2, 3):
        job.answer_to(calls, calls)
    assert job.state.values["log"] == [1, 2, 3]


def test_time_travel_on_a_remembering_subgraph_forgets_the_other_branch(job, nodes):
    class Inner(TypedDict):
        calls: Annotated[int, operator.add]
        count: int

    inner = line(Inner, a=lambda s: {"calls": 1}, b=lambda s: {"count": s["calls"]})
    job = job(as_node(inner, checkpointer=True)).start()
    assert job.resume(job.before("sub"))["count"] == 1


def test_a_replay_from_the_root_runs_the_subgraph_afresh_and_stops_at_its_breakpoint(nested, nodes):
    job = nested(line(**nodes.says("a", "b")), interrupt_before=["b"]).start()
    job.resume()
    job.resume(job.before("sub"))
    assert (job.pause.nodes, nodes.ran) == (("b",), ["a", "b", "a"])
    assert job.resume()["log"] == ["a", "b"]


def test_a_replay_inside_a_subgraph_stops_again_at_the_parents_breakpoint(job, nodes):
    sub = line(**nodes.says("a", "b")).compile(interrupt_before=["b"])
    job = job(line(sub=sub, publish=nodes.publishes()), interrupt_before=["publish"]).start()
    old = job.inner_state.config
    job.resume()
    job.resume()
    assert job.resume(old)["log"] == ["a", "b"]
    assert job.pause.nodes == ("publish",)


def test_new_input_on_an_old_checkpoint_is_the_head_though_the_clock_went_back(job, monkeypatch):
    job = job(line(a=says("a"), pay=says("pay")), interrupt_before=["pay"]).start({"count": 900})
    monkeypatch.setattr("pausepoint.engine.superstep.ids.time_ns", lambda: 10**18)
    job.call("invoke", {"count": 90}, job.history()[-1].config)
    assert job.resume()["count"] == 90


def test_the_engine_runs_where_there_is_no_fork():
    code = "import os; del os.register_at_fork; from pausepoint.engine import StateGraph"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

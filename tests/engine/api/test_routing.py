import time
from dataclasses import dataclass
from typing import Literal

import pytest
from langchain_core.runnables import RunnableLambda
from typing_extensions import TypedDict

from pausepoint import engine
from pausepoint.engine import END, START
from tests.engine.peers import OURS, THREAD, Log, alike, logs, refused


def forks(lib, *args):
    builder = lib.StateGraph(Log).add_node("first", lambda state: {"log": ["first"], "text": "b"})
    builder.add_node(*logs("a")).add_node(*logs("b")).set_entry_point("first")
    return builder.add_conditional_edges("first", *args)


@alike
def test_a_router_picks_one_or_many_targets_from_fresh_state(lib, run):
    for args in (
        [lambda state: state["text"]],
        [lambda state: ["b", "a"], ["a", "b"]],
        [lambda state: ("a", END)],
        [lambda state: []],
        [lambda state: len(state["log"]) == 1, {True: "a", False: END}],
        [lambda state: None, {None: "a"}],
        [lambda state: [lib.Send("b", {}), "yes"], {"yes": "a"}],
        [RunnableLambda(lambda state: "a", name="pick")],
    ):
        yield run(forks(lib, *args).compile()).invoke({})


@alike
def test_a_branch_spec_holds_the_ends_and_the_schema_that_the_router_reads(lib, run):
    class Text(TypedDict):
        text: str

    def choose(state: Text) -> Literal["a", "b"]:
        return "a" if list(state) == ["text"] else "b"

    for path_map in (None, ["a"], {"a": "b"}):
        builder = forks(lib, choose, path_map)
        branch = builder.branches["first"]["choose"]
        yield branch.ends, branch.input_schema is Text, run(builder.compile()).invoke({})


@alike
def test_a_bad_route_is_an_error(lib, run):
    def astray(state) -> Literal["a", "nowhere"]: ...

    yield refused(ValueError, forks(lib, astray).compile)
    yield refused(ValueError, forks(lib, astray, {"x": "nowhere"}).compile)
    yield refused(ValueError, forks(lib, astray).add_conditional_edges, "first", astray)
    for kind, args in (
        (KeyError, [lambda state: "c", ["a"]]),
        (ValueError, [lambda state: None]),
        (ValueError, [lambda state: START]),
        (lib.InvalidUpdateError, [lambda state: lib.Send(END, {})]),
    ):
        yield refused(kind, run(forks(lib, *args).compile()).invoke, {})


@alike
def test_one_node_may_have_several_routers(lib, run):
    builder = forks(lib, lambda state: "a")
    builder.add_conditional_edges("first", RunnableLambda(lambda state: "b", name="other"))
    yield run(builder.compile()).invoke({})


def test_several_entry_points_start_together(run):
    builder = engine.StateGraph(Log)
    for name in "abcd":
        builder.add_node(*logs(name))
    builder.set_conditional_entry_points(["a", lambda s: s["text"], (lambda s: 1, {1: "d"})])
    assert run(builder.compile()).invoke({"text": "c"})["log"] == ["a", "c", "d"]


@alike
def test_sends_fan_out_with_their_own_input_and_merge_in_order(lib, run):
    @dataclass
    class Job:
        number: int

    def work(job: Job):
        time.sleep(0.002 * (12 - job.number))
        return {"log": [job.number]}

    builder = lib.StateGraph(Log).add_node(work).add_node(*logs("sum")).add_edge("work", "sum")
    builder.set_conditional_entry_point(lambda s: [lib.Send("work", Job(n)) for n in range(12)])
    yield run(builder.compile()).invoke({})


@alike
def test_a_command_updates_and_routes(lib, run):
    for result in (
        lib.Command(update={"text": "x"}, goto="a"),
        lib.Command(goto=["b", lib.Send("a", {})]),
        lib.Command(update=[("log", [1]), ("log", [2])], goto=END),
        [lib.Command(update={"log": [1]}), lib.Command(update={"log": [2]}, goto="b")],
        [lib.Command(goto="b"), {"text": "x"}],
        lib.Command(),
        lib.Send("a", {}),
    ):
        builder = lib.StateGraph(Log).add_node(*logs("a")).add_node(*logs("b"))
        graph = run(lib.chain(builder, ("first", lambda state, result=result: result), saved=True))
        yield graph.invoke({}, THREAD)
        yield [[task.result for task in each.tasks] for each in graph.get_state_history(THREAD)]
        yield next(iter(graph.stream({}, THREAD)))


@alike
def test_a_command_as_input_updates_and_jumps(lib, run):
    graph = run(lib.chain(Log, logs("a"), logs("b"), logs("c"), saved=True, interrupt_before=["b"]))
    graph.invoke({}, THREAD)
    yield graph.invoke(lib.Command(update={"text": "x"}), THREAD)
    yield graph.invoke(lib.Command(goto="c"), THREAD)
    yield graph.invoke(lib.Command(goto=lib.Send("c", {}), update={"log": ["in"]}), THREAD)


@alike
def test_a_command_can_start_a_run(lib, run):
    for saved in (False, True):
        graph = run(lib.chain(Log, logs("a"), logs("b"), saved=saved))
        yield graph.invoke(lib.Command(update={"text": "x"}, goto="b"), THREAD)


@alike
def test_commands_and_sends_are_plain_values(lib, run):
    yield repr(lib.Command(update={"a": 1}, goto="b")), repr(lib.Send("a", 1))
    yield lib.Send("a", 1) == lib.Send("a", 1), len({lib.Send("a", 1), lib.Send("a", 1)})
    yield lib.Command(goto="a") == lib.Command(goto="a"), lib.Command.PARENT
    yield bool(lib.Command(goto="a").resume)


@alike
def test_the_recursion_limit_counts_supersteps(lib, run):
    graph = run(lib.chain(Log, logs("a"), logs("b"), logs("c"), saved=True))
    yield refused(lib.GraphRecursionError, graph.invoke, {}, {**THREAD, "recursion_limit": 2})
    yield graph.get_state(THREAD).next, graph.invoke(None, {**THREAD, "recursion_limit": 2})
    yield refused(ValueError, graph.invoke, {}, {**THREAD, "recursion_limit": 0})


@alike
def test_subclasses_of_send_and_command_work_like_them(lib, run):
    class Job(lib.Send): ...

    class Handover(lib.Command): ...

    builder = lib.StateGraph(Log).add_node("a", lambda n: Handover(update={"log": [n]}, goto="b"))
    builder.add_node(*logs("b")).set_conditional_entry_point(lambda state: Job("a", 1), ["a"])
    yield run(builder.compile(lib.InMemorySaver())).invoke({}, THREAD)


@pytest.mark.parametrize("target", ["reveiw", OURS.Send("reveiw", {})], ids=["name", "Send"])
@pytest.mark.parametrize("chooser", ["node", "router"])
def test_going_to_no_node_fails_the_run_and_offers_the_nearest(run, target, chooser):
    builder = OURS.StateGraph(Log).add_node(*logs("review")).set_entry_point("a")
    builder.add_node("a", lambda _: OURS.Command(goto=target if chooser == "node" else ()))
    builder.add_conditional_edges("a", lambda _: target)
    graph = run(builder.compile(OURS.InMemorySaver()))
    with pytest.raises(OURS.InvalidUpdateError, match=r"'reveiw'.*Did you mean 'review'"):
        graph.invoke({}, THREAD)
    assert graph.get_thread(THREAD).failure.node == "a"


@pytest.mark.parametrize("value", [5, "text", [5], None])
def test_the_key_of_questions_is_ignored_in_input(run, value):
    assert run(OURS.chain(Log, logs("a"))).invoke({"__interrupt__": value}) == {"log": ["a"]}

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel
from typing_extensions import TypedDict

from tests.engine.peers import THREAD, Log, alike, logs, refused


class Verdict(BaseModel):
    approve: bool
    note: str = ""


@dataclass
class Amount:
    cents: int


class Choice(TypedDict):
    size: int


@alike
def test_a_node_may_ask_until_it_likes_the_answer(lib, run):
    def ask(state):
        question = "age?"
        while not isinstance(answer := lib.interrupt(question), int):
            question = f"{answer!r} is no number"
        return {"log": [answer]}

    graph = run(lib.chain(Log, ask, saved=True))
    yield graph.invoke({}, THREAD)
    for answer in ("old", [], 0):
        yield graph.stream(lib.Command(resume=answer), THREAD, stream_mode=["updates", "values"])


@alike
def test_an_answer_comes_as_the_type_of_its_schema(lib, run):
    for schema, answer in (
        (Verdict, {"approve": "yes"}),
        (Verdict, Verdict(approve=False)),
        (Amount, {"cents": "3"}),
        (Choice, {"size": 2}),
        (int, "4"),
        (Literal["a", "b"], "b"),
        (list[Amount], [{"cents": 1}]),
        ({"type": "string"}, "text"),
    ):

        def ask(state, schema=schema):
            return {"text": repr(lib.interrupt("?", response_schema=schema))}

        graph = run(lib.chain(Log, ask, saved=True))
        yield graph.invoke({}, THREAD), graph.get_state(THREAD).interrupts
        yield graph.invoke(lib.Command(resume=answer), THREAD)


@alike
def test_an_answer_that_does_not_fit_can_be_given_again(lib, run):
    def ask(state):
        return {"log": [lib.interrupt("?", response_schema=Verdict).approve]}

    graph = run(lib.chain(Log, ask, saved=True))
    graph.invoke({}, THREAD)
    yield refused(ValueError, graph.invoke, lib.Command(resume={"approve": "perhaps"}), THREAD)
    yield graph.invoke(lib.Command(resume={"approve": True}), THREAD)


@alike
def test_parallel_questions_are_answered_by_id(lib, run):
    builder = lib.StateGraph(Log).add_node("ask", lambda n: {"log": [lib.interrupt(n)]})
    builder.set_conditional_entry_point(lambda state: [lib.Send("ask", n) for n in range(3)])
    graph = run(builder.compile(lib.InMemorySaver()))
    ids = {item.value: item.id for item in graph.invoke({}, THREAD)["__interrupt__"]}
    yield refused(RuntimeError, graph.invoke, lib.Command(resume="which?"), THREAD)
    yield graph.invoke(lib.Command(resume={ids[2]: "c", ids[0]: "a"}), THREAD)
    yield graph.get_state(THREAD).next, graph.get_state(THREAD).values
    yield graph.invoke(lib.Command(resume="b"), THREAD)


@alike
def test_an_answer_may_come_with_an_update_and_a_jump(lib, run):
    def ask(state):
        return {"log": [lib.interrupt("?"), state.get("text")]}

    graph = run(lib.chain(lib.StateGraph(Log).add_node(*logs("other")), ask, saved=True))
    graph.invoke({}, THREAD)
    yield graph.invoke(lib.Command(resume="y", update={"text": "new"}, goto="other"), THREAD)


@alike
def test_a_router_may_ask(lib, run):
    builder = lib.StateGraph(Log).add_node(*logs("b")).add_node(*logs("a"))
    builder.set_entry_point("a")
    builder.add_conditional_edges("a", lambda state: lib.interrupt("where?"))
    graph = run(builder.compile(lib.InMemorySaver()))
    yield graph.invoke({}, THREAD)["__interrupt__"]
    yield graph.invoke(lib.Command(resume="b"), THREAD)


@alike
def test_without_a_saver_a_run_can_pause_but_not_resume(lib, run):
    graph = run(lib.chain(Log, logs("a"), ("ask", lambda state: lib.interrupt("?"))))
    yield graph.invoke({}), graph.invoke({}, interrupt_after=["a"])
    yield refused(RuntimeError, graph.invoke, lib.Command(resume="y"))
    yield refused(RuntimeError, lib.interrupt, "outside any node")


@alike
def test_breakpoints_of_a_call_replace_the_compiled_ones(lib, run):
    graph = run(lib.chain(Log, *map(logs, "abcde"), saved=True, interrupt_before="*"))
    yield graph.invoke({}, THREAD, interrupt_before=["c"])
    yield graph.stream(None, THREAD, interrupt_before=[])
    yield graph.invoke(None, THREAD, interrupt_before=["a"], interrupt_after="*")

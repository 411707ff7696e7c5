"""An edit changes the values that it names, and loses no pending work, question or answer."""

import operator
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

import pydantic
import pytest

from pausepoint.engine import (
    END,
    START,
    Command,
    InvalidUpdateError,
    Overwrite,
    RemainingSteps,
    Send,
    StateGraph,
    interrupt,
)
from tests.engine.drivers import State, line, side_by_side, stored, thread


class Model(pydantic.BaseModel):
    count: int = 0
    log: Annotated[list[str], operator.add] = []


@dataclass
class Record:
    count: int = 0
    log: Annotated[list[str], operator.add] = field(default_factory=list)


class Typed(TypedDict, total=False):
    count: int
    log: Annotated[list[str], operator.add]


def graph_of(**nodes):
    builder = StateGraph(State)
    for name, node in nodes.items():
        builder.add_node(name, node)
    return builder.add_edge(START, next(iter(nodes)))


def test_the_edited_text_is_what_is_published(anywhere, nodes):
    draft = nodes.does("draft", lambda state: {"text": "rough"})
    job = anywhere(line(draft=draft, publish=nodes.publishes()), interrupt_before=["publish"])
    job.start()
    for text in ("better", "best"):
        job.edit({"text": text})
        assert (job.status, job.pause.nodes) == ("paused", ("publish",))
    assert job.resume() == {"text": "best", "log": ["published best"]}
    assert nodes.ran == ["draft", "publish"]


def test_an_unknown_key_is_refused_with_the_nearest_one(anywhere, nodes):
    job = anywhere(line(**nodes.says("a", "b")), interrupt_before=["b"]).start()
    with job.unchanged(), pytest.raises(InvalidUpdateError, match=r"'txet'.*'text'"):
        job.edit({"count": 1, "txet": "x"})


def test_unknown_keys_in_input_and_output_are_ignored(job):
    job = job(line(a=lambda state: {"txet": 1, "count": 2})).start({"cuont": 1})
    assert job.state.values == {"count": 2, "log": []}


@pytest.mark.parametrize("schema", [Typed, Record, Model])
def test_a_value_of_the_wrong_type_is_refused(job, nodes, schema):
    job = job(line(schema, **nodes.says("a", "b")), interrupt_before=["b"]).start({"count": 1})
    wrong = [{"count": "many"}, {"count": None}, {"log": [3]}, {"log": "x"}, {"log": Overwrite(3)}]
    with job.unchanged():
        for values in wrong:
            with pytest.raises(InvalidUpdateError, match=next(iter(values))):
                job.edit(values)
            with pytest.raises(InvalidUpdateError):
                job.edit(values, "b")
            with pytest.raises(InvalidUpdateError):
                job.call("invoke", Command(update=values), job.config)
    assert nodes.ran == ["a"]


@pytest.mark.parametrize("schema", [Typed, Record, Model])
def test_a_value_that_never_fitted_can_be_read_and_edited(job, nodes, schema):
    builder = line(schema, a=lambda state: {"count": "many"}, b=nodes.does("b"))
    job = job(builder, interrupt_before=["b"]).start()
    assert job.state.values["count"] == job.history()[0].values["count"] == "many"
    job.edit({"count": "lots"})
    job.edit({"count": 3})
    assert job.resume() == {"count": 3, "log": ["b"]}


def test_an_edit_goes_through_the_reducer_unless_it_overwrites(anywhere, nodes):
    job = anywhere(line(**nodes.says("a", "b")), interrupt_before=["b"]).start()
    job.edit({"log": ["added"]})
    assert job.inner_state.values["log"] == ["a", "added"]
    job.edit({"log": Overwrite(["only"])})
    assert job.resume()["log"] == ["only", "b"]


@pytest.mark.parametrize("goto", ["b", Send("b", {}), [Send("b", {}), Send("b", {}), "b"]])
def test_edits_and_forks_keep_what_a_command_chose(anywhere, nodes, goto):
    builder = graph_of(a=lambda state: Command(goto=goto), b=nodes.does("b"))
    job = anywhere(builder, interrupt_before=["b"]).start()
    job.edit({"text": "one"})
    job.edit({"text": "two"})
    expected = {"text": "two", "log": ["b"] * (3 if isinstance(goto, list) else 1)}
    assert job.fork("copy").resume() == job.resume() == expected


def test_routers_choose_again_after_each_edit(anywhere, nodes):
    builder = graph_of(**nodes.says("a", "small", "large"))
    builder.add_conditional_edges("a", lambda state: "large" if state["count"] > 9 else "small")
    job = anywhere(builder, interrupt_after=["a"]).start({"count": 1})
    for count, node in ((10, "large"), (2, "small"), (20, "large")):
        job.edit({"count": count})
        assert job.inner_state.next == (node,)
    assert job.resume()["log"] == ["a", "large"]


def test_the_router_of_a_finished_sibling_chooses_again(anywhere, nodes):
    builder = side_by_side(ask=nodes.asks("ask"), check=nodes.does("check"))
    builder.add_node("pay", nodes.does("pay")).add_node("escalate", nodes.does("escalate"))
    builder.add_conditional_edges("check", lambda s: "escalate" if s["count"] > 99 else "pay")
    job = anywhere(builder).start({"count": 5})
    job.edit({"count": 5000})
    assert job.answer("ok")["log"] == ["ask=ok", "check", "escalate"]


def test_a_router_that_raises_on_the_edit_changes_nothing(job, nodes):
    builder = graph_of(**nodes.says("a", "b"))
    builder.add_conditional_edges("a", lambda state: "b" if 1 / state["count"] else END)
    job = job(builder, interrupt_before=["b"]).start({"count": 1})
    with job.unchanged(), pytest.raises(ZeroDivisionError):
        job.edit({"count": 0})


def test_an_edit_after_parallel_nodes_keeps_both_successors(anywhere, nodes):
    builder = side_by_side(**nodes.says("a", "b"))
    for name in "ab":
        builder.add_node(name * 2, nodes.does(name * 2)).add_edge(name, name * 2)
    job = anywhere(builder, interrupt_before=["aa"]).start()
    job.edit({"text": "x"})
    job.edit({"text": "y"}, "a")
    assert job.resume()["log"] == ["a", "b", "aa", "bb"]


def test_skipping_one_pending_node_leaves_the_others_and_their_join(anywhere, nodes):
    builder = side_by_side(**nodes.says("a", "b", "c"))
    builder.add_node("join", nodes.does("join")).add_edge(["a", "b", "c"], "join")
    job = anywhere(builder, interrupt_before=["a"]).start()
    job.edit({"log": ["not a"]}, "a")
    job.edit({"text": "x"})
    job.edit({"log": ["not c"]}, "c")
    assert job.inner_state.next == ("b",)
    assert job.resume()["log"] == ["not a", "not c", "b", "join"]
    assert nodes.ran == ["b", "join"]


def test_a_skipped_node_never_runs_and_the_next_waits_for_approval(anywhere, nodes):
    job = anywhere(line(ask=nodes.asks("ask"), b=nodes.does("b"))).start()
    job.edit({"log": ["instead"]}, "ask")
    assert (job.questions, job.pause.reason, job.pause.nodes) == ({}, "before", ("b",))
    assert job.resume()["log"] == ["instead", "b"]
    assert (nodes.ran, job.actions) == (["ask", "b"], ["skip", "approve"])


def test_an_edit_keeps_a_half_met_join_and_a_deferred_node(anywhere, nodes):
    builder = side_by_side(**nodes.says("a", "b"))
    builder.add_node("bb", nodes.does("bb")).add_edge("b", "bb")
    builder.add_node("join", nodes.does("join")).add_edge(["a", "bb"], "join")
    builder.add_node("last", nodes.does("last"), defer=True).add_edge("a", "last")
    job = anywhere(builder, interrupt_before=["bb"]).start()
    job.edit({"text": "x"})
    assert job.resume()["log"] == ["a", "b", "bb", "join", "last"]


def test_a_new_route_keeps_a_deferred_node_that_an_earlier_step_chose(anywhere, nodes):
    builder = graph_of(**nodes.says("a", "b", "c")).add_edge("a", "b").add_edge("a", "audit")
    builder.add_node("audit", nodes.does("audit"), defer=True)
    builder.add_conditional_edges("b", lambda state: "c" if state["count"] else "audit")
    job = anywhere(builder, interrupt_after=["b"]).start({"count": 0})
    job.edit({"count": 1})
    assert job.resume()["log"] == ["a", "b", "c", "audit"]


def test_edits_keep_the_question_the_given_answers_and_finished_siblings(anywhere, nodes):
    def two(state):
        return {"log": [interrupt("first"), interrupt("second"), state["text"]]}

    job = anywhere(side_by_side(ask=two, sibling=nodes.does("sibling"))).start({"text": "old"})
    job.answer(1)
    asked = job.questions
    for values in ({"text": "new"}, {"log": ["note"]}, {"count": 1}):
        job.edit(values)
        assert job.questions == asked
    assert job.answer_to("second", 2)["log"] == ["sibling", "note", 1, 2, "new"]
    assert nodes.ran == ["sibling"]


def test_an_answer_to_a_question_that_the_edit_changed_is_asked_for_again(anywhere):
    def pay(state):
        return {"log": [interrupt(f"pay {state['count']}?"), interrupt("from which account?")]}

    job = anywhere(line(pay=pay)).start({"count": 5})
    job.answer("yes")
    job.edit({"count": 5000})
    job.answer("savings")
    assert list(job.questions) == ["pay 5000?"]
    assert job.answer("no")["log"] == ["no", "savings"]


def test_an_answer_is_not_given_to_a_question_that_a_new_earlier_answer_changed(anywhere):
    def pay(state):
        payee = interrupt(f"who gets {state['count']}?")
        return {"log": [interrupt(f"pay {payee}?")]}

    job = anywhere(line(pay=pay)).start({"count": 5})
    job.answer("Ann")
    job.edit({"count": 6})
    job.answer_to("pay Ann?", "yes")
    job.answer_to("who gets 6?", "Bob")
    assert list(job.questions) == ["pay Bob?"]


def test_after_a_failure_an_edit_voids_the_answer_that_it_overtakes(anywhere, nodes):
    pay = nodes.fails_once("pay", lambda state: {"log": [interrupt(f"pay {state['count']}?")]})
    job = anywhere(line(pay=pay)).start({"count": 5})
    with pytest.raises(ConnectionError):
        job.answer("yes")
    job.edit({"count": 5000})
    job.resume()
    assert list(job.questions) == ["pay 5000?"]


def test_an_edit_outlasts_a_finished_siblings_write_to_the_same_key(anywhere, nodes):
    job = anywhere(side_by_side(ask=nodes.asks("ask"), draft=lambda _: {"text": "rough"})).start()
    job.edit({"text": "edited"})
    assert job.answer(1)["text"] == "edited"


def test_an_answer_does_not_pass_a_breakpoint_that_an_edit_routed_to(anywhere, nodes):
    builder = graph_of(a=nodes.does("a"), ask=nodes.asks("ask"), publish=nodes.publishes())
    builder.add_conditional_edges("a", lambda s: ["ask", "publish"] if s["count"] else ["ask"])
    job = anywhere(builder, interrupt_before=["publish"]).start({"count": 0})
    job.edit({"count": 1})
    job.answer("fine")
    assert "publish" not in nodes.ran


def test_an_edit_of_an_old_checkpoint_makes_a_branch(anywhere, nodes):
    job = anywhere(line(a=nodes.does("a"), publish=nodes.publishes()), interrupt_before=["publish"])
    place = job.start({"text": "first"}).inner
    old = job.before("publish", place)
    job.resume()
    first = job.state
    job.edit({"text": "second"}, at=old)
    assert job.status == "paused"
    assert job.resume()["log"] == ["a", "published second"]
    assert job.call("get_state", first.config).values == first.values


def test_a_preview_shows_what_the_edit_would_do_and_stores_nothing(anywhere, nodes):
    builder = side_by_side(ask=nodes.asks("ask"), b=nodes.does("b"))
    job = anywhere(builder.add_node("c", nodes.does("c")).add_edge("ask", "c")).start()
    for values, author in (({"log": ["x"]}, None), ({"text": "y"}, "ask")):
        with job.unchanged():
            shown = job.call("preview_update", job.inner, values, author)
        job.edit(values, author)
        real = job.inner_state
        assert (shown.values, shown.next) == (real.values, real.next)
        assert shown.interrupts == real.interrupts
    with pytest.raises(InvalidUpdateError):
        job.call("preview_update", job.inner, {"count": "many"})


def test_a_question_that_is_no_longer_asked_is_closed(anywhere):
    job = anywhere(
        line(a=lambda s: {"log": [interrupt("big") if s["count"] > 9 else "auto"]})
    ).start({"count": 10})
    job.edit({"count": 1})
    assert job.resume()["log"] == ["auto"]


def test_a_clash_of_parallel_writes_is_mended_by_an_edit(anywhere, nodes):
    job = anywhere(
        side_by_side(
            a=nodes.does("a", lambda _: {"text": "a"}), b=nodes.does("b", lambda _: {"text": "b"})
        )
    )
    with pytest.raises(InvalidUpdateError):
        job.start()
    job.edit({"text": "both"})
    assert (job.resume()["text"], len(nodes.ran)) == ("both", 2)


def test_an_edit_keeps_the_route_that_a_reviewer_chose(anywhere, nodes):
    builder = graph_of(**nodes.says("a", "b"))
    builder.add_conditional_edges("a", lambda state: interrupt("where to?"))
    job = anywhere(builder, interrupt_before=["b"]).start()
    job.answer("b")
    job.edit({"text": "x"})
    assert job.resume()["log"] == ["a", "b"]


def test_a_finished_send_stays_finished_though_it_passed_the_remaining_steps_along(run):
    class Counted(TypedDict):
        note: str
        left: RemainingSteps

    ran = []

    def work(sent):
        ran.append(interrupt("Go?") if sent["asks"] else "plain")

    builder = line(Counted, first=lambda state: None, second=lambda state: None).add_node(work)
    builder.add_conditional_edges(
        "second", lambda state: [Send("work", {**state, "asks": each}) for each in (False, True)]
    )
    app = run(stored(builder))
    app.invoke({"note": "Old."}, thread())
    app.update_state(thread(), {"note": "New."})
    app.invoke(Command(resume="answered"), thread())
    assert ran == ["plain", "answered"]

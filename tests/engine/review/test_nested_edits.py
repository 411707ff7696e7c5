"""Edits of a run that has fanned out, or is inside a subgraph."""

import pytest

from pausepoint.engine import (
    START,
    Command,
    InvalidUpdateError,
    Overwrite,
    Send,
    StateGraph,
    interrupt,
)
from tests.engine.drivers import State, line, side_by_side
from tests.engine.jobs import NESTINGS
from tests.engine.peers import Log


@pytest.mark.parametrize("nesting", sorted(NESTINGS.keys() - {"called"}))
def test_an_edit_of_the_parent_does_not_restart_its_subgraph(job, nodes, nesting):
    job = job(NESTINGS[nesting](line(a=nodes.does("a"), ask=nodes.asks("ask")))).start()
    asked = job.questions
    job.edit({"count": 1}, at=job.config)
    assert job.questions == asked
    assert job.answer(1) == {"count": 1, "log": ["a", "ask=1"]}
    assert nodes.ran.count("a") == 1


def test_an_edit_of_a_key_that_a_subgraph_lacks_leaves_it_at_its_breakpoint(job, nodes):
    inner = line(Log, **nodes.says("a", "b")).compile(interrupt_before=["b"])
    job = job(line(sub=inner)).start({"count": 1})
    job.edit({"count": 2}, at=job.config)
    assert (job.resume(), nodes.ran) == ({"count": 2, "log": ["a", "b"]}, ["a", "b"])


@pytest.mark.parametrize("nesting", ["node", "deep", "remembering", "sent"])
def test_an_edit_of_a_shared_key_reaches_the_paused_subgraph(job, nodes, nesting):
    inner = line(a=nodes.does("a"), publish=nodes.publishes())
    job = job(NESTINGS[nesting](inner, interrupt_before=["publish"])).start({"text": "old"})
    job.edit({"text": "new", "log": ["note"]}, at=job.config)
    assert job.resume() == {"text": "new", "log": ["note", "a", "published new"]}


@pytest.mark.parametrize("nesting", ["node", "deep", "remembering"])
def test_an_update_given_with_the_approval_reaches_the_paused_subgraph(job, nodes, nesting):
    inner = line(publish=nodes.publishes())
    job = job(NESTINGS[nesting](inner, interrupt_before=["publish"])).start({"text": "old"})
    result = job.call("invoke", Command(update={"text": "new"}), job.config)
    assert result["log"] == ["published new"]


@pytest.mark.parametrize("nesting", ["node", "deep", "remembering"])
def test_an_update_given_with_the_answer_reaches_the_paused_subgraph(job, nodes, nesting):
    inner = line(ask=nodes.asks("ask"), publish=nodes.publishes())
    job = job(NESTINGS[nesting](inner)).start({"text": "old"})
    result = job.call("invoke", Command(update={"text": "new"}, resume=1), job.config)
    assert result["log"] == ["ask=1", "published new"]


def fan_out(node):
    builder = StateGraph(State).add_node("each", node)
    return builder.add_conditional_edges(
        START, lambda state: [Send("each", {"text": text}) for text in state["value"]]
    )


def test_editing_the_list_behind_sends_runs_only_the_new_ones(job, nodes):
    def each(state):
        nodes.ran.append(state["text"])
        return {"log": [interrupt("b?") if state["text"] == "b" else state["text"]]}

    job = job(fan_out(each)).start({"value": ["a", "b"]})
    asked = job.questions
    job.edit({"value": ["c", "b", "a"]})
    assert job.questions == asked
    assert job.answer("yes")["log"] == ["c", "yes", "a"]
    assert sorted(nodes.ran) == ["a", "b", "b", "c"]


def test_a_send_that_an_edit_replaced_does_not_go_on_with_the_old_item(job, nodes):
    inner = line(publish=nodes.publishes()).compile(interrupt_before=["publish"])
    job = job(fan_out(inner)).start({"value": ["a", "wrong"]})
    job.edit({"value": ["a", "right"]}, at=job.config)
    for _ in range(2):
        job.resume()
    assert sorted(job.state.values["log"]) == ["published a", "published right"]


def test_skipping_a_subgraph_drops_its_questions_and_breakpoints(nested, nodes):
    job = nested(line(ask=nodes.asks("ask"), b=nodes.does("b"))).start()
    job.edit({"log": ["instead"]}, "sub", at=job.config)
    assert (job.status, job.questions, job.state.values["log"]) == ("done", {}, ["instead"])


def test_skipping_the_last_node_of_a_subgraph_hands_its_values_to_the_parent(nested, nodes):
    job = nested(line(**nodes.says("a", "b")), interrupt_before=["b"]).start()
    job.edit({"log": ["instead"]}, "b")
    assert (job.resume()["log"], nodes.ran) == (["a", "instead"], ["a"])


def test_an_edit_inside_one_of_parallel_subgraphs_leaves_the_other_as_it_is(job, nodes):
    inner = line(
        ask=lambda s: {"log": [f"{s['text']}{s.get('count')}={interrupt(s['text'])}"]}
    ).compile()
    builder = StateGraph(State).add_node("each", inner)
    builder.add_conditional_edges(START, lambda s: [Send("each", {"text": t}) for t in "ab"])
    job = job(builder).start()
    asked = job.questions
    job.edit({"count": 1})
    assert job.questions == asked
    job.answer_to("b", 2)
    assert job.answer(1)["log"] == ["a1=1", "bNone=2"]


def test_an_update_given_as_input_with_a_subgraphs_config_is_refused(nested, nodes):
    job = nested(line(publish=nodes.publishes()), interrupt_before=["publish"]).start()
    with job.unchanged(), pytest.raises(InvalidUpdateError, match="update_state"):
        job.call("invoke", Command(update={"text": "new"}), job.inner)


@pytest.mark.parametrize("texts", ["a", "ab"])
def test_replacing_a_list_in_a_sent_subgraph_keeps_the_other_results(job, texts):
    inner = line(a=lambda state: {"log": [state["text"]]}, ask=lambda state: interrupt("?"))
    job = job(fan_out(inner.compile())).start({"value": ["a", "b", "c"], "log": ["earlier"]})
    for text, task in zip(texts, job.state.tasks, strict=False):
        job.edit({"log": Overwrite([text.upper()])}, at=task.state)
    job.answer({each.id: None for each in job.state.interrupts})
    expected = [text.upper() if text in texts else text for text in "abc"]
    assert (job.status, job.state.values["log"]) == ("done", ["earlier", *expected])


def test_an_edit_keeps_a_question_under_two_remembering_subgraphs(job, nodes):
    remembering = NESTINGS["remembering"]
    job = job(remembering(remembering(line(ask=nodes.asks("ask"))))).start()
    asked = job.questions
    job.edit({"count": 1}, at=job.config)
    assert job.questions == asked


def test_a_finished_send_is_run_again_on_its_new_part_of_an_edited_list(job, nodes):
    builder = side_by_side(ask=nodes.asks("ask"))
    builder.add_node("sum", lambda state: {"log": [sum(state["value"])]})
    builder.add_conditional_edges(
        START, lambda state: [Send("sum", {"value": state["value"][at : at + 2]}) for at in (0, 2)]
    )
    job = job(builder).start({"value": [1, 2, 3, 4]})
    job.edit({"value": [1, 2, 30, 40]})
    assert job.answer("ok")["log"] == ["ask=ok", 3, 70]


def test_edits_after_a_failure_keep_the_questions_of_subgraphs(job, nodes):
    inner = side_by_side(ask=nodes.asks("ask"), flaky=nodes.fails_once("flaky"))
    job = job(NESTINGS["deep"](inner))
    with pytest.raises(ConnectionError):
        job.start()
    asked = job.questions
    for count in range(2):
        job.edit({"count": count}, at=job.config)
        assert job.questions == asked != {}

"""A decision counts once, for what its reviewer saw, and is on record."""

import contextvars
import time
from contextlib import suppress

import pydantic
import pytest

from pausepoint.engine import (
    AmbiguousAnswerError,
    Command,
    ConflictError,
    GraphMismatchError,
    InvalidAnswerError,
    NotPausedError,
    StaleRevisionError,
    StorageError,
    ThreadBusyError,
    UnknownCheckpointError,
    UnknownInterruptError,
    UnknownThreadError,
    interrupt,
)
from pausepoint.storage import InMemorySaver
from tests.engine.drivers import line, side_by_side, thread
from tests.engine.jobs import as_node

UNKNOWN_ID = "0123456789abcdef" * 2


@pytest.fixture
def gated(anywhere, nodes):
    """Paused before `b`, with another breakpoint before `c`."""
    return anywhere(line(**nodes.says("a", "b", "c")), interrupt_before=["b", "c"]).start()


def test_whoever_comes_while_the_approved_node_runs_is_refused(job, nodes):
    def publish(state):
        # Only a thread with none of the node's context is another reviewer.
        with job.open_saver() as saver:
            other = job.graph.copy({"checkpointer": saver})
            assert other.get_thread(job.config).status == "running"
            for call, *args in (
                (other.invoke, None, job.config),
                (other.invoke, {"text": "new run"}, job.config),
                (other.update_state, job.config, {"text": "x"}),
                (other.reject, job.config),
                (other.set_breakpoints, job.config, [], []),
            ):
                with pytest.raises(ThreadBusyError):
                    contextvars.Context().run(call, *args)

    job = job(line(publish=nodes.does("publish", publish)), interrupt_before=["publish"]).start()
    job.resume()
    assert (nodes.ran, job.actions, job.status) == (["publish"], ["approve"], "done")


def test_every_kind_of_decision_is_refused_after_someone_elses_edit(gated, nodes):
    seen = gated.pause.revision
    gated.edit({"text": "unseen"}, reviewer="sam")
    with gated.unchanged():
        for decide in (
            lambda: gated.resume(expect=seen),
            lambda: gated.call("stream", None, gated.config, expect=seen),
            lambda: gated.answer("yes", expect=seen),
            lambda: gated.edit({"count": 1}, expect=seen),
            lambda: gated.reject(expect=seen),
            lambda: gated.start(expect=seen),
            lambda: gated.call("set_breakpoints", gated.config, [], [], expect=seen),
        ):
            with pytest.raises(StaleRevisionError, match="sam edited 'text'"):
                decide()
    assert nodes.ran == ["a"]


def test_a_second_approval_does_not_pass_the_next_breakpoint(gated, nodes):
    seen, checkpoint = gated.pause.revision, gated.inner_state.config
    gated.resume(expect=seen)
    for at in (None, checkpoint):
        with pytest.raises(StaleRevisionError):
            gated.resume(at, expect=seen)
    assert (nodes.ran, gated.pause.nodes) == (["a", "b"], ("c",))


def test_a_second_answer_does_not_reach_the_next_question(anywhere):
    job = anywhere(line(ask=lambda _: {"log": [interrupt("first"), interrupt("second")]})).start()
    seen, first = job.pause.revision, job.questions["first"]
    job.answer(1, expect=seen)
    with job.unchanged():
        with pytest.raises(StaleRevisionError):
            job.answer(1, expect=seen)
        with pytest.raises(UnknownInterruptError):
            job.answer({first: 1})
        job.resume()
    assert job.answer(2)["log"] == [1, 2]


def test_an_empty_expect_starts_only_a_new_thread(job, nodes):
    job = job(line(**nodes.says("a"))).start(expect="")
    with job.unchanged(), pytest.raises(StaleRevisionError, match="already"):
        job.start(expect="")


@pytest.mark.parametrize("decision", [None, Command(resume="yes"), {"text": "new run"}])
def test_nothing_runs_unless_the_decision_was_stored(run, nodes, monkeypatch, decision):
    saver = InMemorySaver()
    gates = [] if isinstance(decision, Command) else ["b"]
    graph = run(line(a=nodes.does("a"), b=nodes.asks("b")).compile(saver, interrupt_before=gates))
    graph.invoke({}, thread())
    claim, before = saver.claim, graph.get_thread(thread())

    def refuse(*args, **options):
        raise StorageError("The disk is full.")

    def claim_on_a_full_disk(thread_id):
        session = claim(thread_id)
        session.commit = refuse
        return session

    monkeypatch.setattr(saver, "claim", claim_on_a_full_disk)
    nodes.ran.clear()
    with pytest.raises(StorageError):
        graph.invoke(decision, thread(), durability="exit")
    assert (nodes.ran, graph.get_thread(thread())) == ([], before)


def test_an_answer_at_a_breakpoint_is_refused(gated, nodes):
    with gated.unchanged(), pytest.raises(NotPausedError, match="breakpoint"):
        gated.answer("reject")
    assert nodes.ran == ["a"]


def test_an_answer_does_not_approve_a_parallel_subgraphs_breakpoint(job, nodes):
    sub = line(publish=nodes.publishes()).compile(interrupt_before=["publish"])
    job = job(side_by_side(ask=nodes.asks("ask"), sub=sub)).start()
    job.answer("yes")
    assert job.pause.nodes == ("publish",) and "publish" not in nodes.ran
    assert job.resume()["log"] == ["ask=yes", "published None"]


def test_a_breakpoint_in_a_loop_stops_on_every_round(anywhere, nodes):
    builder = line(**nodes.says("a"))
    builder.add_conditional_edges("a", lambda state: "a" if len(state["log"]) < 3 else "__end__")
    job = anywhere(builder, interrupt_before=["a"]).start()
    for rounds in range(3):
        assert (len(nodes.ran), job.status) == (rounds, "paused")
        job.resume()
    assert job.status == "done"


def test_a_subgraph_that_stores_nothing_still_gets_its_answers(job, nodes):
    job = job(as_node(line(a=nodes.asks("a"), b=nodes.asks("b")), checkpointer=False)).start()
    job.answer(1)
    assert job.answer(2)["log"] == ["a=1", "b=2"]


def test_a_breakpoint_in_a_subgraph_that_stores_nothing_can_be_approved(job, nodes):
    job = job(as_node(line(**nodes.says("a", "b")), checkpointer=False, interrupt_before=["b"]))
    assert job.start().resume()["log"] == ["a", "b"]


def test_decisions_that_have_no_target_say_which_is_missing(job, nodes):
    job = job(line(ask=nodes.asks("ask")))
    for decide in (job.resume, job.reject, lambda: job.answer(1)):
        with pytest.raises(UnknownThreadError):
            decide()
    assert job.thread is None
    with job.start().unchanged():
        with pytest.raises(UnknownInterruptError, match=UNKNOWN_ID):
            job.answer({job.questions["ask"]: 1, UNKNOWN_ID: 2})
        with pytest.raises(UnknownCheckpointError):
            job.answer(1, thread(checkpoint_id="gone"))
    job.answer(1)
    with job.unchanged(), pytest.raises(NotPausedError, match="finished"):
        job.answer(2)


@pytest.mark.parametrize("answer", [None, {}, False, 0, "", [], {"ok": 1}, {UNKNOWN_ID: 1, "a": 2}])
def test_every_value_is_an_answer(job, answer):
    job = job(as_node(line(ask=lambda _: {"log": [interrupt("a"), interrupt("b")]}))).start()
    job.answer(answer)
    assert job.answer_to("b", answer)["log"] == [answer, answer]


def test_a_branch_without_a_new_answer_stays_paused(anywhere, nodes):
    job = anywhere(side_by_side(a=nodes.asks("a"), b=nodes.asks("b"), c=nodes.asks("c"))).start()
    with job.unchanged(), pytest.raises(AmbiguousAnswerError):
        job.answer("which?")
    job.answer_to("b", 2)
    job.resume()
    assert list(job.questions) == ["a", "c"]
    job.answer_to("c", 3)
    assert job.answer(1)["log"] == ["a=1", "b=2", "c=3"]
    assert sorted(nodes.ran) == ["a", "a", "b", "b", "c", "c"]


def test_a_node_in_a_loop_asks_afresh_on_every_round(anywhere, nodes):
    builder = line(a=nodes.asks("a"))
    builder.add_conditional_edges("a", lambda state: "a" if len(state["log"]) < 2 else "__end__")
    job = anywhere(builder).start()
    first = job.questions
    job.answer(1)
    assert job.questions != first
    assert job.answer(2)["log"] == ["a=1", "a=2"]


class Verdict(pydantic.BaseModel):
    score: int


@pytest.mark.parametrize("schema", [Verdict, Verdict.model_json_schema()], ids=["type", "json"])
def test_an_answer_that_does_not_fit_stores_nothing(job, nodes, schema):
    strict = nodes.does("strict", lambda _: {"value": interrupt("strict", response_schema=schema)})
    job = job(as_node(side_by_side(strict=strict, free=nodes.asks("free")))).start()
    asked = job.questions
    with job.unchanged(), pytest.raises(InvalidAnswerError, match="score"):
        job.answer({asked["free"]: 1, asked["strict"]: {"score": "high"}})
    assert len(nodes.ran) == 2
    assert dict(job.answer_to("strict", {"score": 3}) and job.answer(1)["value"]) == {"score": 3}


def test_new_input_supersedes_a_pause_on_record(gated, nodes):
    gated.start(reviewer="sam")
    assert [(each.action, each.reviewer) for each in gated.decisions] == [("supersede", "sam")]
    assert (nodes.ran, gated.pause.nodes) == (["a", "a"], ("b",))


def test_the_log_says_who_decided_what_on_which_revision(anywhere, nodes):
    job = anywhere(line(a=nodes.does("a"), ask=nodes.asks("ask")), interrupt_before=["a"])
    job.start({"text": "old"})
    began, revisions = time.time(), [job.pause.revision]
    job.edit({"text": "new"}, reviewer="ann", note="typo")
    revisions.append(job.pause.revision)
    job.resume(reviewer="bob")
    revisions.append(job.pause.revision)
    question = job.questions["ask"]
    job.answer("yes", reviewer="cy", note="checked")
    assert [(d.action, d.reviewer, d.note, d.before, d.after) for d in job.decisions] == [
        ("edit", "ann", "typo", {"text": "old"}, {"text": "new"}),
        ("approve", "bob", None, {}, {}),
        ("answer", "cy", "checked", {question: "ask"}, {question: "yes"}),
    ]
    assert [each.revision for each in job.decisions] == revisions
    assert all(began - 1 < each.at < time.time() + 1 for each in job.decisions)


def test_the_log_has_the_value_that_the_editor_saw(job, nodes):
    job = job(side_by_side(ask=nodes.asks("ask"), draft=lambda _: {"text": "drafted"}))
    job.start({"text": "input"}).edit({"text": "edited"})
    assert job.decisions[0].before == {"text": "drafted"}


def test_a_rejected_run_stays_ended(gated, nodes):
    gated.reject("off topic", reviewer="sam")
    assert (gated.status, gated.pause, gated.state.next) == ("rejected", None, ())
    assert [(each.action, each.note) for each in gated.decisions] == [("reject", "off topic")]
    with gated.unchanged():
        gated.resume()
        for decide in (gated.reject, lambda: gated.answer("yes")):
            with pytest.raises(NotPausedError, match="rejected"):
                decide()
    gated.edit({"text": "for the file"})
    gated.resume()
    assert (gated.status, nodes.ran) == ("rejected", ["a"])


def test_an_update_given_as_input_leaves_a_rejected_thread_rejected(job, nodes):
    job = job(line(**nodes.says("a")), interrupt_before=["a"]).start()
    job.reject()
    job.call("invoke", Command(update={"text": "for the file"}), job.config)
    assert (job.status, nodes.ran) == ("rejected", [])


def test_a_subgraphs_config_does_not_revive_a_rejected_run(nested, nodes):
    job = nested(line(publish=nodes.publishes()), interrupt_before=["publish"]).start()
    inner = job.inner
    assert "checkpoint_id" not in inner["configurable"]
    job.reject()
    with suppress(NotPausedError):
        job.resume(inner)
    assert (job.status, nodes.ran) == ("rejected", [])


def test_rejecting_keeps_finished_work_and_drops_all_that_is_pending(job, nodes):
    builder = side_by_side(ask=nodes.asks("ask"), a=nodes.does("a"))
    builder.add_node("b", nodes.does("b")).add_edge("a", "b")
    job = job(builder.add_node("c", nodes.does("c"), defer=True).add_edge("__start__", "c")).start()
    job.reject()
    assert (job.resume()["log"], job.questions, job.state.next) == (["a"], {}, ())


def test_a_join_does_not_count_what_arrived_in_a_rejected_run(job, nodes):
    builder = side_by_side(**nodes.says("legal", "draft"))
    builder.add_node("review", nodes.does("review")).add_node("publish", nodes.publishes())
    builder.add_node("checked", nodes.does("checked")).add_node("hold", nodes.does("hold"))
    builder.add_conditional_edges("legal", lambda state: "checked" if state["count"] else "hold")
    builder.add_conditional_edges("draft", lambda state: "hold" if state["count"] else "review")
    builder.add_edge(["checked", "review"], "publish")
    job = job(builder).start({"count": 1}, interrupt_after=["checked"])
    job.reject()
    job.start({"count": 0})
    assert "publish" not in nodes.ran


def test_a_run_rejected_by_a_graph_without_its_node_stays_ended(job, nodes):
    old = job(line(publish=nodes.publishes()), interrupt_before=["publish"]).start()
    with suppress(GraphMismatchError):
        job(line(release=nodes.publishes())).reject()
        old.resume()
    assert nodes.ran == []


def test_a_new_run_after_a_rejection_asks_for_approval_again(gated, nodes):
    gated.resume()
    gated.reject()
    assert gated.start().pause.nodes == ("b",)
    assert nodes.ran == ["a", "b", "a"]


def test_naming_the_head_is_a_plain_resume(anywhere, nodes):
    job = anywhere(side_by_side(a=nodes.asks("a"), b=nodes.does("b"))).start()
    assert job.answer(1, job.inner_state.config)["log"] == ["a=1", "b"]
    assert (job.actions, nodes.ran.count("b")) == (["answer"], 1)


def test_time_travel_asks_again_and_uses_the_new_answer(anywhere, nodes):
    job = anywhere(line(a=nodes.does("a"), ask=nodes.asks("ask"))).start()
    old = job.inner_state.config
    job.answer("first")
    first = job.state
    job.resume(old)
    assert list(job.questions) == ["ask"]
    assert job.answer("second")["log"] == ["a", "ask=second"]
    assert job.answer("third", old)["log"] == ["a", "ask=third"]
    assert job.call("get_state", first.config).values == first.values
    assert job.actions == ["answer", "replay", "answer", "replay", "answer"]
    assert nodes.ran.count("a") == 1


def test_a_replay_stops_at_the_breakpoints_after_its_checkpoint(gated, nodes):
    old = gated.before("a", gated.inner)
    gated.resume()
    gated.resume()
    gated.resume(old)
    assert (nodes.ran, gated.pause.nodes) == (["a", "b", "c", "a"], ("b",))


def test_a_fork_is_decided_apart_from_its_source(anywhere, nodes):
    ask = lambda _: {"log": [interrupt("first"), interrupt("second")]}  # noqa: E731
    job = anywhere(side_by_side(ask=ask, b=nodes.does("b"))).start()
    job.answer(1)
    with job.unchanged():
        copy = job.fork("copy")
        assert copy.answer("there")["log"] == [1, "there", "b"]
        with pytest.raises(ConflictError, match="already"):
            job.fork("copy")
    assert job.answer("here")["log"] == [1, "here", "b"]
    assert (copy.actions, nodes.ran) == (["fork", "answer"], ["b"])


def test_a_fork_of_the_past_asks_its_questions_again(anywhere, nodes):
    job = anywhere(line(ask=nodes.asks("ask"))).start()
    old = job.state.config
    job.answer("first")
    copy = job.fork("copy", old)
    copy.resume()
    assert copy.answer("second")["log"] == ["ask=second"]


def test_single_steps_run_one_node_each_and_keep_the_breakpoints(job, nodes):
    job = job(line(**nodes.says("a", "b", "c")), interrupt_before=["c"]).start(single_step=True)
    assert (nodes.ran, job.status) == (["a"], "paused")
    job.resume(single_step=True)
    assert (nodes.ran, job.thread.settings[:2]) == (["a", "b"], (("c",), ()))
    job.resume(single_step=True)
    assert job.status == "done"


def test_setting_breakpoints_is_logged_and_leaves_the_pause_as_it_is(job, nodes):
    job = job(line(ask=nodes.asks("ask"), b=nodes.does("b"))).start()
    asked, seen = job.questions, job.pause.revision
    job.call("set_breakpoints", job.config, ["b"], "*", expect=seen)
    assert job.thread.settings[:2] == (("b",), "*")
    assert (job.questions, job.pause.reason, job.actions) == (asked, "question", ["breakpoints"])
    with job.unchanged(), pytest.raises(ValueError, match="nowhere"):
        job.call("set_breakpoints", job.config, ["nowhere"], [])


def test_a_failed_thread_can_be_rejected(anywhere, nodes):
    job = anywhere(line(a=nodes.fails_once("a")))
    with pytest.raises(ConnectionError):
        job.start()
    job.reject()
    job.resume()
    assert (job.status, job.thread.failure, nodes.ran) == ("rejected", None, ["a"])

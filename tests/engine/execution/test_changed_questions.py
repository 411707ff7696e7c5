"""An answer reaches only the question that it was given to."""

import asyncio
import dataclasses
from itertools import count

import pytest
from langchain_core.messages import AIMessage

from pausepoint.engine import Command, Interrupt, QuestionChangedError, interrupt
from pausepoint.engine.checkpoint.comparing import changed_parts
from pausepoint.storage import register_type
from tests.engine.drivers import line, stored, thread


def asking(wording, **options):
    """A node that asks whatever `wording()` gives at the time."""
    return line(ask=lambda state: {"log": [interrupt(wording(), **options)]})


def open_question(job):
    with job.open_saver() as saver:
        (task,) = saver.get_tasks(saver.read(job.config))
    (question,) = task.progress.open
    return question


def test_a_question_that_changed_is_asked_again_beside_its_earlier_wording(anywhere):
    order = {"pay": 100}
    job = anywhere(asking(lambda: dict(order))).start()
    order["pay"] = 5000
    assert job.answer("yes")["__interrupt__"][0].value == {"pay": 5000}
    assert (job.status, open_question(job).previous.value) == ("paused", {"pay": 100})
    assert job.answer("no")["log"] == ["no"]


def test_an_answer_to_the_wording_from_before_an_edit_is_not_used(anywhere):
    job = anywhere(line(ask=lambda state: {"log": [interrupt(state["text"])]}))
    job.start({"text": "to al", "log": []})
    for text in ("to all", "to everyone"):  # Changes that edits made never count as a second.
        job.edit({"text": text})
        assert job.answer("yes")["__interrupt__"][0].value == text
    assert job.answer("no")["log"] == ["no"]


def test_a_changed_schema_is_a_changed_question(job):
    schema = {"type": "integer"}
    job = job(line(ask=lambda _: {"log": [interrupt("?", response_schema=dict(schema))]})).start()
    schema["maximum"] = 5
    assert job.answer(3)["__interrupt__"][0].response_schema == schema


def test_a_second_change_in_a_row_names_the_parts_and_leaves_the_thread_paused(anywhere):
    clock = count()
    job = anywhere(asking(lambda: {"pay": 1, "asked": {"at": next(clock)}})).start()
    job.answer("yes")
    with pytest.raises(QuestionChangedError, match=r"'ask'.*'asked\.at'.*accept-changes.*ignore="):
        job.answer("yes")
    assert (job.status, job.state.interrupts[0].value["asked"]) == ("paused", {"at": 2})


def test_an_ignored_part_may_change_and_no_other(job):
    clock, order = count(), {"pay": 1}
    job = job(asking(lambda: {**order, "at": next(clock)}, ignore=["at"])).start()
    order["pay"] = 2
    assert "__interrupt__" in job.answer("yes")
    assert job.answer("yes")["log"] == ["yes"]


def test_accepting_changes_covers_the_parts_that_were_shown_for_all_later_reruns(anywhere):
    clock, order = count(), {"pay": 1}

    def ask(state):
        return {"log": [interrupt(f"Pay {order['pay']} at {next(clock)}?"), interrupt("Sure?")]}

    job = anywhere(line(ask=ask)).start()
    job.answer("yes", accept_changes=True)  # No difference has been shown yet.
    assert job.answer("yes", accept_changes=True)["__interrupt__"][0].value == "Sure?"
    logged = job.decisions[-1]
    assert sorted(logged.before.values()) == ["Pay 1 at 0?", "Pay 1 at 1?"]
    assert [*logged.details["accepted_changes"].values()] == [["#4"]]
    order["pay"] = 2
    assert job.answer("sure")["__interrupt__"][0].value == "Pay 2 at 3?"
    assert job.answer("again")["log"] == ["again", "sure"]


def test_accepting_changes_does_not_cover_what_a_later_edit_makes_of_them(job):
    job = job(line(ask=lambda state: {"log": [interrupt({"pay": state["count"]})]}))
    job.start({"count": 100}).edit({"count": 200})
    job.answer("yes")
    job.edit({"count": 5000})
    assert job.answer("yes", accept_changes=True)["__interrupt__"][0].value == {"pay": 5000}


def test_an_id_that_langchain_made_up_is_no_change(job):
    clock = count()
    job = job(asking(lambda: {"draft": AIMessage("Dear Al", id=f"lc_{next(clock)}")})).start()
    assert job.answer("yes")["log"] == ["yes"]


def test_a_value_that_the_node_changes_after_its_answer_is_still_the_same_question(job):
    def ask(state):
        form = {"status": "draft"}
        form["status"] = interrupt(form)
        return {"log": [form["status"], interrupt("Sure?")]}

    job = job(line(ask=ask)).start()
    job.answer("sent")
    assert job.answer("yes")["log"] == ["sent", "yes"]


@dataclasses.dataclass
class Order:
    total: float
    note: str = ""


@pytest.mark.parametrize(
    ("old", "new", "ignored", "parts"),
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, [], []),
        ([float("nan")], [float("nan")], [], []),
        ({"a": 1}, {"a": True}, [], ["a"]),
        ({"a": 1}, {"a": 1, "b": None}, [], ["b"]),
        ({"order": Order(1)}, {"order": Order(2)}, [], ["order.total"]),
        (
            {"items": [{"id": 1, "n": 1}]},
            {"items": [{"id": 2, "n": 2}]},
            ["items.*.id"],
            ["items.0.n"],
        ),
        ({"at": 1, "attendees": 1}, {"at": 2, "attendees": 2}, ["at"], ["attendees"]),
        ({"text": "sent at 9"}, {"text": "sent at 10"}, [], ["text#3"]),
        ({"text": "sent at 9"}, {"text": "sent at 10"}, ["text"], []),
    ],
)
def test_wordings_compare_by_content_and_type(old, new, ignored, parts):
    assert changed_parts(Interrupt(old), Interrupt(new), ignored) == parts


@pytest.mark.parametrize("caught", [Exception, BaseException])
def test_a_question_that_the_node_catches_still_pauses_the_run(anywhere, nodes, caught):
    def careful(state):
        try:
            return {"log": [interrupt("Sure?")]}
        except caught:
            nodes.ran.append("fallback")
            return {"log": ["assumed"]}

    job = anywhere(line(careful=careful, pay=nodes.does("pay"))).start()
    assert [*job.questions] == ["Sure?"]
    assert nodes.ran == ([] if caught is Exception else ["fallback"])
    assert job.answer("yes")["log"] == ["yes", "pay"]


def test_questions_asked_in_a_task_group_pause_together():
    async def one(name):
        return interrupt(name)

    async def both(state):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(one(name)) for name in "ab"]
        return {"log": [task.result() for task in tasks]}

    graph = stored(line(both=both))
    asked = asyncio.run(graph.ainvoke({}, thread()))["__interrupt__"]
    answers = Command(resume={each.id: each.value * 2 for each in asked})
    assert asyncio.run(graph.ainvoke(answers, thread())) == {"log": ["aa", "bb"]}


class Money:
    def __init__(self, cents):
        self.cents = cents


def test_an_object_without_equality_is_compared_by_what_it_holds():
    register_type(Money, lambda money: money.cents, Money)
    prices = [100, 500, 500]
    app = stored(line(pay=lambda state: {"log": [interrupt(Money(prices.pop(0)))]}))
    app.invoke({}, thread())
    assert app.invoke(Command(resume="yes"), thread())["log"] == []
    assert app.invoke(Command(resume="yes"), thread())["log"] == ["yes"]

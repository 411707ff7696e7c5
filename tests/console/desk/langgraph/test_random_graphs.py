"""Whatever the graph, the console's edits and copies lose none of its pending work."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st
from langgraph.errors import GraphRecursionError, InvalidUpdateError

from pausepoint.console.desk.engines import Act, Edit
from pausepoint.console.desk.errors import DeskError
from tests.console.desk.langgraph.apps import App, finish
from tests.differential.graphs import THEIRS, build, graphs
from tests.scale import scale

_MOST_DECISIONS = 6


def waiting(desk, thread_id):
    review = desk.review(thread_id)
    asked = sorted(each.value for each in review.open)
    return review.thread.status, sorted(review.thread.next), asked


def decide(desk, thread_id):
    review = desk.review(thread_id)
    if review.open:
        first = min(review.open, key=lambda each: each.value)
        finish(desk.answer(review, f"yes to {first.value}", first.id))
    else:
        finish(desk.approve(review, confirmed=True))


def write_back(desk, thread_id, number):
    """An edit that stores a value as it is, in the graph or in a subgraph that waits."""
    review = desk.review(thread_id)
    places = ["", *review.subgraphs]
    frame = desk.frame(review, places[number % len(places)])
    edit = Edit({"x": frame.values.get("x", 0)}, {}, None, frame.ns)
    try:
        desk.engine(review).update(Act(thread_id, review.thread, "sam"), edit)
    except DeskError as refusal:
        assert "the answers that" in str(refusal)
        event("refused between two questions")


@pytest.mark.soak
@settings(max_examples=scale(25, 1500))
@given(spec=graphs(), number=st.integers(0, 11))
def test_a_run_that_is_edited_and_copied_at_every_pause_goes_like_one_left_alone(spec, number):
    with tempfile.TemporaryDirectory() as folder, App(Path(folder, "checkpoints.db")) as app:
        app.graph = build(spec, THEIRS).with_config(recursion_limit=12)
        desk, edited = app.desk(), "edited"
        for turn in range(_MOST_DECISIONS):
            try:
                decide(desk, "plain") if turn else app.invoke({"x": 0}, "plain")
                expected = app.state("plain")
            except (InvalidUpdateError, GraphRecursionError):
                return
            decide(desk, edited) if turn else app.invoke({"x": 0}, edited)
            if not expected.tasks:
                break
            assert waiting(desk, "plain")[0] == "paused"
            write_back(desk, edited, number + turn)
            review = desk.review(edited)
            edited = desk.fork(review, review.head, f"copy {turn}")
            assert waiting(desk, edited) == waiting(desk, "plain")
            assert app.state(edited).values == expected.values
        assert (app.state(edited).values, app.state(edited).next) == (
            expected.values,
            expected.next,
        )

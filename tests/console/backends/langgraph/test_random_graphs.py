"""Whatever the graph, the console's edits and copies lose none of its pending work."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st
from langgraph.errors import GraphRecursionError, InvalidUpdateError
from langgraph.store.memory import InMemoryStore

from pausepoint.console.backends.engines import Call, Update
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.requests import (
    Fork,
    Place,
    Resume,
)
from tests.console.backends.langgraph.apps import (
    App,
    decide,
)
from tests.differential.graphs import build, graphs
from tests.engine.peers import THEIRS
from tests.scale import scale

_MOST_DECISIONS = 6


def waiting(backend, thread_id):
    view = backend.get_thread(thread_id)
    asked = sorted(each.value for each in view.open)
    return view.thread.status, sorted(view.thread.next), asked


def go_on(backend, thread_id):
    view = backend.get_thread(thread_id)
    if view.open:
        first = min(view.open, key=lambda each: each.value)
        decide(backend, Resume({first.id: f"yes to {first.value}"}), thread_id)
    else:
        decide(backend, Resume(), thread_id, confirmed=True)


def write_back(backend, thread_id, number):
    """An edit that stores a value as it is, in the graph or in a subgraph that waits."""
    view = backend.get_thread(thread_id)
    places = ["", *view.subgraphs]
    state = backend.get_state(thread_id, Place(places[number % len(places)]))
    update = Update({"x": state.values.get("x", 0)}, {}, None, state.ns)
    try:
        backend.catalog.named(None).runner.update(Call(thread_id, view.thread, "sam"), update)
    except RequestError as refusal:
        assert "the answers that" in str(refusal) or "finished with its own" in str(refusal)
        event("refused")


@pytest.mark.soak
@settings(max_examples=scale(12, 1500))
@given(spec=graphs(), number=st.integers(0, 11))
def test_a_run_that_is_edited_and_copied_at_every_pause_goes_like_one_left_alone(spec, number):
    with tempfile.TemporaryDirectory() as folder, App(Path(folder, "checkpoints.db")) as app:
        app.graph = build(spec, THEIRS).with_config(recursion_limit=12)
        app.graph.store = InMemoryStore()
        backend, edited = app.backend(), "edited"
        for turn in range(_MOST_DECISIONS):
            try:
                go_on(backend, "plain") if turn else app.invoke({"x": 0}, "plain")
                expected = app.state("plain")
            except (InvalidUpdateError, GraphRecursionError):
                return
            go_on(backend, edited) if turn else app.invoke({"x": 0}, edited)
            if not expected.tasks:
                break
            assert waiting(backend, "plain")[0] == "paused"
            write_back(backend, edited, number + turn)
            edited = decide(backend, Fork(to=f"copy {turn}"), edited).thread_id
            assert waiting(backend, edited) == waiting(backend, "plain")
            assert app.state(edited).values == expected.values
        assert (app.state(edited).values, app.state(edited).next) == (
            expected.values,
            expected.next,
        )

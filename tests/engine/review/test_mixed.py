"""Decisions of several kinds in a row, on graphs that mix every way of pausing."""

from contextlib import nullcontext, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pausepoint.engine import interrupt
from pausepoint.storage import InMemorySaver
from tests.engine.drivers import Driven, line, side_by_side
from tests.engine.jobs import NESTINGS, Job, Nodes
from tests.scale import scale

MOVES = [
    "answer",
    "answer last",
    "approve",
    "edit",
    "edit inside",
    "append",
    "fork",
    "step",
    "preview",
]


@pytest.mark.soak
@settings(max_examples=scale(30, 3000))
@given(
    st.lists(st.sampled_from(["node", "called", "remembering", "deep"]), max_size=2),
    st.lists(st.tuples(st.sampled_from(MOVES), st.sampled_from(["sync", "exit"])), max_size=12),
)
def test_no_order_of_decisions_repeats_an_action_or_passes_a_breakpoint(nestings, moves):
    nodes, shown = Nodes(), set()

    def act(name, questions=0, gated=False):
        def node(state):
            answers = [interrupt(f"{name}{number}") for number in range(questions)]
            assert answers == [f"re {name}{number}" for number in range(questions)]
            assert not gated or name in shown
            nodes.ran.append(name)
            return {"log": [name]}

        return node

    side = line(c=act("c"), d=act("d", gated=True), e=act("e", 1)).compile(interrupt_before=["d"])
    builder = side_by_side(a=act("a", 2), b=nodes.fails_once("try", lambda _: None), side=side)
    builder.add_node("f", act("f", gated=True)).add_edge(["a", "b", "side"], "f")
    builder.add_node("g", act("g", 1), defer=True).add_edge("a", "g")
    options = {"interrupt_before": ["f"]}
    for nesting in nestings:
        builder, options = NESTINGS[nesting](builder, **options), {}
    saver = InMemorySaver()
    job = Job(builder.compile(**options), Driven, lambda: nullcontext(saver))
    with suppress(ConnectionError):
        job.start()

    for number, (move, durability) in enumerate([*moves, *[("answer", "sync")] * 12]):
        if job.status == "done":
            break
        asked = sorted(job.questions)
        if move.startswith("answer") and asked:
            question = asked[-1 if move == "answer last" else 0]
            job.answer_to(question, f"re {question}", durability=durability)
        elif move in ("edit", "edit inside", "append"):
            values = {"log": ["note"]} if move == "append" else {"count": number}
            # A node that calls a graph gives it its input once, so that graph is edited directly.
            is_inside = move == "edit inside" or "called" in nestings
            job.edit(values, at=None if is_inside else job.config)
            assert sorted(job.questions) == asked
        elif move == "fork":
            job = job.fork(str(number))
            assert sorted(job.questions) == asked
        elif move == "preview":
            job.call("preview_update", job.inner, {"count": 0})
        else:
            if job.status == "paused":
                shown.update(pending(job.call("get_state", job.config, subgraphs=True)))
            job.resume(durability=durability, single_step=move == "step")
    assert job.status == "done"
    assert sorted(nodes.ran) == [*"acdefg", "try", "try"]
    assert sorted(entry for entry in job.state.values["log"] if entry != "note") == [*"acdefg"]


def pending(snapshot):
    inner = (task.state for task in snapshot.tasks if task.state)
    return {*snapshot.next}.union(*map(pending, inner))

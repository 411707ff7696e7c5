"""A `RunControl` stops a run between two steps, so that another process can carry on."""

import pytest

from pausepoint.engine import GraphDrained, RunControl
from pausepoint.engine.checkpoint.threads import QueuedRequest
from tests.engine.drivers import line, side_by_side
from tests.engine.jobs import NESTINGS


@pytest.mark.parametrize("place", ["root", "node", "deep", "sent"])
def test_the_running_step_finishes_and_nothing_runs_twice(job, nodes, place):
    control = RunControl()
    builder = side_by_side(a=nodes.does("a", lambda _: control.request_drain()), b=nodes.does("b"))
    builder.add_node("c", nodes.does("c")).add_edge("a", "c")
    job = job(builder if place == "root" else NESTINGS[place](builder))
    with pytest.raises(GraphDrained, match="shutdown"):
        job.start(control=control)
    assert (job.status, sorted(nodes.ran)) == ("cancelled", ["a", "b"])
    assert (job.resume()["log"], sorted(nodes.ran)) == (["b", "c"], ["a", "b", "c"])


def test_a_node_that_calls_a_graph_is_not_stopped_halfway(job, nodes):
    control = RunControl()
    inner = line(a=lambda _: control.request_drain(), b=nodes.does("b"))
    assert job(NESTINGS["called"](inner)).start(control=control).status == "done"


def test_a_breakpoint_that_is_reached_anyway_is_a_pause(job, nodes):
    control = RunControl()
    job = job(line(a=lambda _: control.request_drain(), b=nodes.does("b")), interrupt_before=["b"])
    assert job.start(control=control).status == "paused"


def test_a_handover_queues_the_rest_of_the_run(job, nodes):
    control, request = RunControl(), QueuedRequest({"action": "resume"}, "ann", 1.0, "cancelled")
    job = job(line(a=lambda _: control.request_drain(handover=request), b=nodes.does("b")))
    with pytest.raises(GraphDrained):
        job.start(control=control)
    assert (job.status, job.thread.queued, job.thread.next) == ("queued", request, ("b",))

"""A graph that changes between a pause and the decision loses no work, and repeats none."""

import operator
from typing import Annotated, TypedDict

import pytest

from pausepoint.engine import (
    START,
    GraphMismatchError,
    ProposalChangedError,
    Send,
)
from tests.engine.drivers import asks, line, says, side_by_side
from tests.engine.jobs import as_node, called

places = pytest.mark.parametrize("place", [lambda graph: graph, as_node], ids=["root", "subgraph"])


def after_a(way, first, *rest):
    builder = line(a=says("a")).add_sequence([(each, says(each)) for each in (first, *rest)])
    if way == "edge":
        return builder.add_edge("a", first)
    choice = first if way == "router" else Send(first, {})
    return builder.add_conditional_edges("a", lambda _: choice)


@pytest.mark.parametrize("way", ["edge", "router", "Send"])
@pytest.mark.parametrize("names", [["release"], ["check", "publish"]], ids=["renamed", "inserted"])
def test_an_edit_as_the_last_node_follows_the_graph_as_deployed(job, way, names):
    job(after_a(way, "publish"), interrupt_before=["publish"]).start()
    new = job(after_a(way, *names))
    new.edit(None, "a")
    assert new.state.next == (names[0],)
    assert new.resume()["log"] == ["a", *names]


def test_an_edit_as_the_last_node_gets_past_a_renamed_node_in_a_subgraph(job):
    job(as_node(after_a("edge", "publish"), interrupt_before=["publish"])).start()
    new = job(as_node(after_a("edge", "release")))
    new.edit(None, "a")
    assert new.resume()["log"] == ["a", "release"]


def test_a_router_that_took_the_place_of_an_edge_chooses_alone(job):
    job(after_a("edge", "publish"), interrupt_before=["publish"]).start()
    new = job(after_a("router", "check", "publish"))
    new.edit({"text": "x"})
    assert new.resume()["log"] == ["a", "check", "publish"]


def test_following_a_new_edge_keeps_what_has_finished(job):
    ran = []

    def version(*more):
        builder = line(a=says("a"), ask=asks("?")).add_node("b", lambda _: ran.append("b"))
        for name in more:
            builder.add_node(name, lambda _: ran.append("new")).add_edge("a", name)
        return builder.add_edge("a", "b")

    job(version()).start()
    new = job(version("c"))
    new.edit(None, "a")
    new.answer("yes")
    assert (ran, new.state.next) == (["b", "new"], ())


def test_skipping_a_node_does_not_drop_a_renamed_sibling(job):
    def version(name):
        return after_a("Send", name).add_node("c", says("c")).add_edge("a", "c")

    old = job(version("b"), interrupt_before=["c"]).start()
    with old.unchanged(), pytest.raises(GraphMismatchError, match="'b'"):
        job(version("b2")).edit(None, "c")


def joined(*sources):
    builder = line(a=says("a"), ask=asks("?")).add_node("end", says("end"))
    for name in sorted({*sources} - {"ask"}):
        builder.add_node(name, says(name)).add_edge(START, name)
    return builder.add_edge([*sources], "end")


@places
def test_a_half_met_join_holds_in_any_order_of_its_sources(job, place):
    job(place(joined("ask", "b"))).start()
    assert job(place(joined("b", "ask"))).answer("yes")["log"][-1] == "end"


def test_a_half_met_join_with_other_sources_is_refused(job):
    old = job(joined("ask", "b")).start()
    with old.unchanged(), pytest.raises(GraphMismatchError, match="join of 'ask', 'b'"):
        job(joined("ask", "b", "c")).answer("yes")


def test_a_waiting_node_that_is_now_deferred_is_refused(job):
    def version(defer):
        builder = side_by_side(a=says("a")).add_node("ask", asks("?"), defer=defer)
        return builder.add_edge(START, "ask")

    old = job(version(False)).start()
    with old.unchanged(), pytest.raises(GraphMismatchError, match="defers"):
        job(version(True)).answer("yes")


@places
def test_after_a_key_was_renamed_the_run_waits_again(job, place):
    def version(key):
        schema = TypedDict("Order", {"log": Annotated[list, operator.add], key: int}, total=False)
        return job(place(line(schema, a=lambda _: {key: 100}, ask=asks("?"))))

    version("amount").start()
    new = version("total")
    with pytest.raises(ProposalChangedError, match="lost 'amount' and gained 'total'"):
        new.answer("yes")
    new.answer("yes")
    assert new.thread.status == "done"


@pytest.mark.parametrize(("accept_changes", "runs"), [(True, 1), (False, 2)])
def test_a_called_graph_that_gained_a_node_starts_again_only_if_told(job, accept_changes, runs):
    ran = []

    def version(**more):
        return job(called(line(a=lambda _: ran.append("a"), ask=asks("?"), **more)))

    version().start()
    new = version(added=says("added"))
    with pytest.raises(GraphMismatchError, match="other nodes"):
        new.answer("yes")
    assert ran == ["a"]
    new.resume(accept_changes=accept_changes)
    assert (len(ran), new.thread.status) == (runs, "done" if accept_changes else "paused")

"""Breakpoints: the graph's, the app's and a reviewer's."""

import pytest
from langgraph.errors import NodeInterrupt
from langgraph.types import Command

from pausepoint.console.review.errors import ConfirmationNeededError, NoGraphError, RequestError
from pausepoint.console.review.requests import (
    Resume,
    SetBreakpoints,
)
from tests.console.backends.langgraph.apps import (
    approve,
    ask,
    build,
    decide,
    edit,
    editorial,
    log,
    ran,
    status,
)


def test_approving_one_gate_stops_at_the_next_and_the_app_carries_on(app):
    app.start(editorial())
    backend = app.backend()
    assert backend.get_thread("t").thread.gate[:2] == ("before", ("review",))
    approve(backend, note="fine")
    assert (ran, app.state().next, status(backend)) == (["draft", "review"], ("publish",), "paused")
    app.invoke(None)
    assert status(backend) == "done"
    (logged,) = log(backend, "t")
    assert (logged.action, logged.reviewer, logged.note) == ("approve", "sam", "fine")


def test_a_breakpoint_after_a_node_shows_what_it_wrote(app):
    app.start(build("a b").compile(interrupt_after=["a"]))
    pause = app.backend().engine.reader.get_pause("t")
    assert (pause.reason, pause.nodes, pause.output) == ("after", ("a",), {"log": ["a:v1"]})


def test_an_unfinished_thread_is_resumed_only_after_a_yes(app):
    app.start(build("a b").compile(), interrupt_before=["b"])
    backend = app.backend()
    with pytest.raises(ConfirmationNeededError, match="may be running"):
        approve(backend)
    assert ran == ["a"]
    approve(backend, confirmed=True)
    assert (ran, status(backend)) == (["a", "b"], "done")


def test_a_breakpoint_that_the_app_passes_to_invoke_holds_in_each_round_of_a_loop(app):
    builder = build("plan pay").add_conditional_edges("pay", lambda state: "plan")
    app.start(builder.compile(), interrupt_before=["pay"])
    backend = app.backend()
    approve(backend, confirmed=True)
    assert (ran, status(backend)) == (["plan", "pay", "plan"], "paused")


def test_a_bare_builder_is_refused_since_it_has_no_breakpoints(app):
    app.start(editorial())
    with pytest.raises(NoGraphError, match="compiled graph"):
        app.backend(build("draft review publish"))


@pytest.mark.parametrize("checkpointer", [None, True])
def test_a_breakpoint_after_a_subgraphs_last_node_is_a_pause(app, checkpointer):
    inner = build("q", q=ask("q")).compile(checkpointer, interrupt_after=["q"])
    app.start(build("sub", sub=inner).compile())
    app.invoke(Command(resume="yes"))
    backend = app.backend()
    assert (backend.get_thread("t").open, backend.get_thread("t").thread.gate[:2]) == (
        [],
        ("after", ("q",)),
    )
    approve(backend)
    assert app.state().values["log"] == ["q:v1=yes"]


def test_a_step_runs_one_superstep(app):
    app.start(build("a b c d").compile(interrupt_before=["b"]))
    backend = app.backend()
    decide(backend, Resume(single_step=True))
    assert (app.state().next, status(backend)) == (("c",), "paused")
    approve(backend)
    assert ran == ["a", "b", "c", "d"]


def test_a_reviewer_adds_and_clears_breakpoints_and_a_deploy_adds_its_own(app):
    app.start(build("a b c d e").compile(interrupt_before=["b", "c"]))
    decide(app.backend(), SetBreakpoints(("b", "d"), ()))
    deployed = app.backend(build("a b c d e").compile(interrupt_before=["b", "c", "e"]))
    for stop in "de":
        approve(deployed)
        assert (app.state().next, status(deployed)) == ((stop,), "paused")


def test_a_breakpoint_is_set_inside_a_subgraph(app):
    inner = build("x y z").compile()
    app.start(build("a sub", sub=inner).compile(interrupt_before=["sub"]))
    backend = app.backend()
    decide(backend, SetBreakpoints(("sub", "sub/y"), ("sub/y",)))
    for gate, done in ((("before", ("y",)), "ax"), (("after", ("y",)), "axy")):
        approve(backend)
        assert (backend.get_thread("t").thread.gate[:2], ran) == (gate, [*done])
    approve(backend)
    assert status(backend) == "done"


def test_a_breakpoint_that_cannot_reach_a_called_graph_is_refused(app):
    inner = build("x").compile()
    app.start(build("sub", sub=lambda state: inner.invoke({})).compile(interrupt_before=["sub"]))
    with pytest.raises(RequestError, match="Compile it"):
        decide(app.backend(), SetBreakpoints(("sub/x",), ()))


@pytest.mark.filterwarnings("ignore:NodeInterrupt")
def test_a_thread_that_a_node_interrupt_stopped_is_edited_and_goes_on(app):
    def check(state):
        if state["text"] == "v1":
            raise NodeInterrupt("Too short")

    app.start(build("check b", check=check).compile())
    backend = app.backend()
    approve(backend)
    assert (backend.get_thread("t").proposal.headline.fields["stopped"], ran) == ("Too short", [])
    edit(backend, text="longer")
    approve(backend)
    assert (ran, status(backend)) == (["b"], "done")

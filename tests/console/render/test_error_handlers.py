import pytest

from pausepoint.console.render import graph, history, proposal, state, thread
from pausepoint.console.render.lines import plain
from pausepoint.console.review.background import waiting_states
from pausepoint.console.review.deciding import answer
from pausepoint.console.review.history import last_writes, route
from pausepoint.console.review.requests import Reject
from pausepoint.engine import START, StateGraph, interrupt
from tests.console.office import Asking, config, decide
from tests.console.render.pages import page


class DeclinedError(Exception):
    pass


def charge(state):
    raise DeclinedError("No funds.")


def ask(state):
    return {"answer": interrupt("What now?")}


@pytest.fixture
def backend(office):
    """Its thread waits in a graph that an error handler called."""
    inner = StateGraph(Asking).add_node(ask).add_edge(START, "ask").compile()
    builder = StateGraph(Asking).add_node(charge, error_handler=lambda state: inner.invoke(state))
    office.add("paying", builder.add_edge(START, "charge")).invoke({"question": ""}, config("t"))
    return office.backend()


def test_a_handlers_question_says_that_its_node_failed(backend):
    view = backend.get_thread("t")
    assert "charge raised DeclinedError. Its error handler goes on" in page(thread.situation(view))
    assert plain(proposal.rejecting(view, Reject())) == "Ends the run without finishing charge."


def test_a_graph_that_a_handler_calls_waits_once(backend):
    view = backend.get_thread("t")
    assert len(view.subgraphs) == len(waiting_states(backend, view)) == 1


def test_the_past_names_a_handler_and_an_edit_in_words(office, backend):
    decide(backend, "t", lambda view: answer(view, "Waive it."))
    view, steps = backend.get_thread("t"), list(backend.history("t", ns=""))
    assert history.happened(steps[0])[0] == "charge's error handler"
    drawn = page(graph.graph(view.thread.shape, view, route(steps, view.head)))
    assert "✗ failed, and handled" in drawn
    office.edit("t", question="Why?")
    head = backend.get_state("t")
    assert "by an edit" in page(state.channels(head, writers=last_writes(backend, "t", head)), 80)

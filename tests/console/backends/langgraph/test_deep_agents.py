import pytest
from deepagents.backends import StoreBackend

from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.requests import Place, Reject, Resume
from pausepoint.console.review.values import to_json
from pausepoint.engine.errors import InvalidAnswerError
from pausepoint.engine.proposals.calls import Verdict
from tests.console.backends.langgraph.apps import (
    REQUEST,
    approve,
    decide,
    deep_agent,
    edit_at,
    on_both_databases,
    ran,
    status,
)

pytestmark = on_both_databases


def innermost(backend):
    return Place(["", *backend.get_thread("t").subgraphs][-1])


@pytest.mark.parametrize("delegates", [False, True])
def test_the_conversation_and_files_are_read_whole_edited_and_approved(app, delegates):
    app.start(deep_agent(delegates), REQUEST)
    backend = app.backend()
    values = to_json(backend.get_state("t", innermost(backend)).values)
    assert [each["type"] for each in values["messages"]] == ["human", "ai", "tool", "ai"]
    assert "Charged twice." in str(values["files"]["/notes.md"])

    edit_at(backend, ("messages", 0, "content"), "Refund it", innermost(backend))
    messages = to_json(backend.get_state("t", innermost(backend)).values["messages"])
    assert (len(messages), messages[0]["content"]) == (4, "Refund it")
    (question,) = backend.get_thread("t").open
    with pytest.raises(InvalidAnswerError, match="amuont"):
        decide(backend, Resume(verdicts={question.id: (Verdict("edit", {"amuont": 5}),)}))
    approve(backend)
    assert (ran, status(backend)) == (["refund 120"], "done")
    assert "/notes.md" in app.state().values["files"]


def test_an_edit_of_the_outer_agent_keeps_its_subagent_where_it_waits(app):
    app.start(deep_agent(delegates=True), REQUEST)
    backend = app.backend()
    edit_at(backend, ("messages", 0, "content"), "Refund it")
    assert len(backend.get_state("t", innermost(backend)).values["messages"]) == 4
    approve(backend)
    assert (ran, app.state().values["messages"][0].content) == (["refund 120"], "Refund it")


def test_ending_the_run_closes_the_call_once(app):
    app.start(deep_agent(), REQUEST)
    decide(app.backend(), Reject(), note="No")
    kinds = [each.type for each in app.invoke({"messages": "And now?"})["messages"]]
    assert (kinds, ran) == (["human", "ai", "tool", "ai", "tool", "human", "ai"], [])


def test_files_that_are_kept_in_the_store_need_it(app):
    app.start(deep_agent(), REQUEST)
    in_store = deep_agent(backend=StoreBackend(namespace=lambda runtime: ("files",)))
    with pytest.raises(RequestError, match="'StoreBackend' uses a store"):
        approve(app.backend(in_store))

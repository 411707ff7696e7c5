"""Edits on a real server store what was typed and keep what is pending, or are refused."""

import pytest

from pausepoint.console.review.deciding import answer
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.requests import AskAgain, Edit, Place, Resume
from pausepoint.engine.errors import InvalidUpdateError
from tests.console.backends.server.reviewing import REQUEST, decide, edit, log, start


def test_keys_with_and_without_a_reducer_get_what_was_typed_and_no_copy_is_left(backend, app):
    view, threads = start(backend, "stepwise"), app.threads.count()
    with pytest.raises(InvalidUpdateError, match="declared type"):
        backend.submit(view.request(edit(amount="lots")))
    edited = decide(backend, view, edit(text="v2", log=["typed"]))
    assert (edited.head.values, edited.head.next) == ({"text": "v2", "log": ["typed"]}, ("review",))
    assert (edited.proposal.since, app.threads.count()) == (view.proposal.since, threads)


def test_a_preview_shows_what_a_router_then_chooses(backend):
    view = start(backend, "routed", {"amount": 5})
    preview = backend.preview(view.request(edit(amount=500)))
    assert (preview.pending, preview.next) == (("small",), ("large",))


@pytest.mark.parametrize(
    ("graph", "lost"),
    [("jumping", "track of 'far'"), ("parallel", "what 'left' has done"), ("outer", "'child'")],
)
def test_an_edit_that_would_lose_work_is_refused(backend, graph, lost):
    view = start(backend, graph)
    with pytest.raises(RequestError, match=f"would lose .*{lost}"):
        backend.submit(view.request(edit(text="v2")))
    assert (backend.get_thread(view.thread_id).revision, log(backend, view)) == (view.revision, [])


def test_an_edit_inside_a_subgraph_keeps_what_that_has_done(server, backend):
    view = start(backend, "outer", {"amount": 100})
    edited = decide(backend, view, Edit(((("amount",), 80),), Place(view.subgraphs[0])))
    assert [each.edited for each in edited.open] == [True]
    asked = decide(backend, edited, AskAgain())
    decide(backend, asked, answer(asked, "yes"))
    assert server.effects(view.thread_id) == ["prepare", "send 80 yes", "report"]


def test_an_edited_call_stays_a_message_and_is_what_runs(server, backend):
    view = start(backend, "held_agent", REQUEST)
    amount = ("messages", 1, "tool_calls", 0, "args", "amount")
    edited = decide(backend, view, Edit(((amount, 5),)))
    assert edited.proposal.actions[0].payload["amount"] == 5
    decide(backend, edited, Resume())
    assert server.effects(view.thread_id) == ["refund 5"]


def test_a_message_is_edited_or_inserted_in_a_delta_channel(backend):
    view = start(backend, "deep", REQUEST)
    human, reply = view.head.values["messages"]
    typed = [{**human, "content": "Take a note"}, {"type": "human", "content": "Briefly"}, reply]
    stored = decide(backend, view, edit(messages=typed)).head.values["messages"]
    assert [each["content"] for each in stored] == ["Take a note", "Briefly", ""]


def test_an_edit_of_an_earlier_checkpoint_starts_a_branch(server, backend):
    first = start(backend, "stepwise")
    second = decide(backend, first, Resume())
    branch = decide(backend, second, Edit(((("text",), "v2"),), first.head.place))
    assert (branch.head.parent_id, branch.head.next) == (first.head.id, ("review",))
    assert branch.head.values == {"text": "v2", "log": ["draft"]}

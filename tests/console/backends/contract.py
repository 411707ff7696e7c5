"""What every backend does.

A test class derives from `BackendContract`, and has a fixture `open_backend(reviewer=,
read_only=)`. Each call of it opens another backend on one source, which has `contract_graphs`.
"""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from pausepoint.console.review import history
from pausepoint.console.review.background import read_background, waiting_states
from pausepoint.console.review.deciding import answer, approval, rejection
from pausepoint.console.review.errors import AnswerNeededError, ReadOnlyError, RequestError
from pausepoint.console.review.inbox import catch_up, find_thread, short_id
from pausepoint.console.review.requests import (
    Edit,
    Fork,
    Reject,
    Replay,
    Request,
    Resume,
    Skip,
    Start,
    Undo,
)
from pausepoint.engine.checkpoint.threads import ThreadQuery
from pausepoint.engine.errors import (
    ConflictError,
    NotPausedError,
    PausepointError,
    UnknownThreadError,
)
from pausepoint.engine.proposals.calls import Verdict
from tests.console.backends.graphs import REFUND, TOOL_APPROVAL


def settle(backend, request):
    """Submit a request as a queue or a server would get it, and view the thread once it rests."""
    receipt = backend.submit(Request.from_json(json.loads(json.dumps(request.to_json()))))
    assert receipt.run is None or receipt.run.wait(120)
    return backend.get_thread(receipt.thread_id)


def start(backend, graph, **given):
    return settle(backend, Request(str(uuid.uuid4()), Start(given, graph)))


def set_draft(text):
    return Edit(((("draft",), text),))


def log(backend, view):
    return [(each.reviewer, each.action) for each in backend.decisions(view.thread_id)][::-1]


class BackendContract:
    @pytest.fixture
    def backend(self, open_backend):
        backend = open_backend(reviewer="kim", read_only=False)
        catch_up(backend)
        return backend

    @pytest.fixture
    def article(self, backend):
        return start(backend, "editorial", topic="prices")

    def test_the_graphs_are_listed_with_their_nodes_and_breakpoints(self, backend):
        (editorial,) = (each for each in backend.graphs() if each.name == "editorial")
        assert editorial.shape["nodes"] == ["draft", "review", "publish"]
        assert editorial.before == ("review",)
        assert "topic" in backend.input_schema("editorial")["properties"]

    def test_a_run_that_waits_is_in_the_inbox_with_what_approving_does(self, backend, article):
        catch_up(backend)
        query = ThreadQuery(("paused",), text=article.thread_id)
        (row,) = backend.list_threads(query)
        assert (row.thread_id, row.graph, row.status) == (article.thread_id, "editorial", "paused")
        assert backend.get_row(article.thread_id).revision == article.revision
        assert backend.count_threads(query)["paused"] == 1
        assert [(each.kind, each.name) for each in article.proposal.actions] == [("node", "review")]
        assert article.head.values["draft"] == "All about prices."
        assert {"resume", "reject", "edit"} <= article.allowed
        assert not {"withdraw", "repair", "ask_again"} & article.allowed

    def test_an_unknown_thread_is_refused_and_a_uuid_has_a_short_form(self, backend, article):
        unknown = str(uuid.uuid4())
        assert backend.get_row(unknown) is None
        with pytest.raises(UnknownThreadError):
            backend.get_thread(unknown)
        catch_up(backend)
        assert find_thread(backend, short_id(article.thread_id)) == article.thread_id

    def test_an_approval_runs_what_is_pending_once_and_is_on_record(self, backend, article):
        token = backend.poll().token
        done = settle(backend, article.request(approval(article), "Reads well."))
        assert (done.thread.status, done.proposal) == ("done", None)
        assert done.head.values["ran"] == ["draft", "review", "publish"]
        (entry,) = backend.decisions(article.thread_id)
        assert (entry.reviewer, entry.action, entry.note) == ("kim", "approve", "Reads well.")
        assert [each.name for each in entry.proposal.actions] == ["review"]
        assert backend.poll().token != token
        with pytest.raises(NotPausedError):
            backend.submit(done.request(Resume()))

    def test_a_decision_on_an_earlier_revision_is_refused_and_says_who_changed_it(
        self, backend, article, open_backend
    ):
        settle(open_backend(reviewer="sam", read_only=False), article.request(set_draft("Unseen")))
        for action in (Resume(), Reject(), set_draft("Mine")):
            with pytest.raises(ConflictError, match="sam edited 'draft'"):
                backend.submit(article.request(action, "No."))
        assert backend.get_thread(article.thread_id).head.values["ran"] == ["draft"]

    def test_of_reviewers_who_race_on_a_question_one_wins(self, backend, open_backend):
        view = start(backend, "asking", question="Who?")

        def race(name):
            try:
                settle(
                    open_backend(reviewer=name, read_only=False), view.request(answer(view, name))
                )
            except ConflictError:
                return None
            return name

        with ThreadPoolExecutor(3) as pool:
            (winner,) = filter(None, pool.map(race, ["kim", "sam", "lee"]))
        assert backend.get_thread(view.thread_id).head.values["answer"] == winner
        assert log(backend, view) == [(winner, "answer")]

    def test_a_rejection_needs_a_reason_and_runs_nothing(self, backend, article):
        with pytest.raises(RequestError, match="reason"):
            backend.submit(article.request(rejection(article, " "), " "))
        ended = settle(backend, article.request(rejection(article, "Off topic"), "Off topic"))
        assert (ended.thread.status, ended.head.values["ran"]) == ("rejected", ["draft"])

    def test_a_preview_stores_nothing_and_an_edit_is_what_then_runs(self, backend, article):
        request = article.request(set_draft("Better."))
        preview = backend.preview(request)
        assert [(each.key, each.after) for each in preview.changes] == [("draft", "Better.")]
        assert backend.get_thread(article.thread_id).revision == article.revision
        edited = settle(backend, request)
        assert (edited.thread.status, edited.head.next) == ("paused", ("review",))
        ((_, changes),) = read_background(backend, edited).edits
        assert [(each.before, each.after) for each in changes] == [("All about prices.", "Better.")]
        assert settle(backend, edited.request(Resume())).head.values["published"] == "Better."

    def test_an_edit_goes_past_the_reducer(self, backend, article):
        edited = settle(backend, article.request(Edit(((("ran", 0), "typed"),))))
        assert edited.head.values["ran"] == ["typed"]

    def test_an_edit_that_changes_nothing_stores_nothing(self, backend, article):
        receipt = backend.submit(article.request(set_draft("All about prices.")))
        assert (receipt.outcome, log(backend, article)) == ("unchanged", [])

    def test_an_undo_takes_back_the_last_edit_as_a_new_edit(self, backend, article):
        with pytest.raises(RequestError, match="nothing to undo"):
            backend.submit(article.request(Undo()))
        edited = settle(backend, article.request(set_draft("Worse.")))
        undone = settle(backend, edited.request(Undo()))
        assert undone.head.values["draft"] == "All about prices."
        assert log(backend, article) == [("kim", "edit")] * 2

    def test_a_skip_goes_on_as_if_the_node_had_run(self, backend, article):
        skipped = settle(backend, article.request(Skip("review", {"ran": ["by hand"]})))
        assert (skipped.head.next, skipped.head.values["ran"]) == (
            ("publish",),
            ["draft", "by hand"],
        )

    def test_a_failed_run_says_why_and_can_be_mended_and_retried(self, backend, article):
        edited = settle(backend, article.request(set_draft("broken")))
        failed = settle(backend, edited.request(Resume()))
        assert failed.thread.status == "failed"
        assert "The draft is broken." in failed.thread.failure.message
        mended = settle(backend, failed.request(set_draft("Mended.")))
        done = settle(backend, mended.request(Resume(), confirmed=True))
        assert done.head.values["published"] == "Mended."

    def test_a_plain_question_takes_an_answer_and_no_approval(self, backend):
        view = start(backend, "asking", question="How many?")
        assert [each.value for each in view.open] == ["How many?"]
        with pytest.raises(AnswerNeededError):
            backend.submit(view.request(Resume()))
        assert settle(backend, view.request(answer(view, 3))).head.values["answer"] == 3

    def test_a_tool_call_is_decided_in_its_own_convention(self, backend):
        view = start(backend, "asking", question=TOOL_APPROVAL)
        assert [(each.name, each.payload) for each in view.proposal.actions] == [
            ("refund", REFUND["args"])
        ]
        smaller = {**REFUND["args"], "amount": 50}
        action = Resume(verdicts={view.open[0].id: (Verdict("edit", smaller),)})
        assert settle(backend, view.request(action)).head.values["answer"] == {
            "decisions": [{"type": "edit", "edited_action": {"name": "refund", "args": smaller}}]
        }

    def test_a_tool_call_cannot_be_edited_into_another_tool(self, backend):
        view = start(backend, "asking", question=TOOL_APPROVAL)
        other = {"type": "edit", "edited_action": {"name": "wire", "args": {}}}
        with pytest.raises(PausepointError, match="'refund' into one of 'wire'"):
            backend.submit(view.request(answer(view, {"decisions": [other]})))
        assert log(backend, view) == []

    def test_a_question_in_a_subgraph_is_shown_with_that_subgraphs_state(self, backend):
        view = start(backend, "nested", question="Deep?")
        assert [each.path for each in view.open] == [("inner", "ask")]
        assert [each.values for each in waiting_states(backend, view)] == [{"question": "Deep?"}]
        assert settle(backend, view.request(answer(view, "yes"))).head.values["answer"] == "yes"

    def test_history_has_each_step_with_its_state_and_what_it_wrote(self, backend, article):
        thread_id = settle(backend, article.request(Resume())).thread_id
        assert [entry.step for entry in backend.history(thread_id)] == [3, 2, 1, 0, -1]
        drafted = history.find_step(backend, thread_id, 1)
        assert (drafted.id, drafted.nodes) == (article.head.id, ("draft",))
        assert dict(backend.get_writes(thread_id, drafted))["draft"] == "All about prices."
        assert backend.get_state(thread_id, article.head.place).values == article.head.values
        assert [entry.step for entry in backend.history(thread_id, before=drafted.id)] == [0, -1]

    def test_a_replay_makes_a_branch_and_keeps_the_first_history(self, backend, article):
        done = settle(backend, article.request(Resume()))
        again = settle(backend, done.request(Replay(article.head.place)))
        assert again.head.id != done.head.id
        assert done.head.id in {entry.id for entry in backend.history(done.thread_id)}
        assert log(backend, done)[-1] == ("kim", "replay")

    def test_a_fork_is_decided_apart_from_its_source(self, backend, article):
        copy = settle(backend, article.request(Fork()))
        assert copy.thread_id != article.thread_id
        assert settle(backend, copy.request(Resume(), confirmed=True)).thread.status == "done"
        assert backend.get_thread(article.thread_id).revision == article.revision

    def test_a_new_run_does_not_take_an_id_that_is_in_use(self, backend, article):
        with pytest.raises(RequestError, match="already a thread"):
            backend.submit(Request(article.thread_id, Start({"topic": "x"}, "editorial")))

    def test_read_only_shows_the_same_and_allows_nothing(self, article, open_backend):
        backend = open_backend(reviewer="kim", read_only=True)
        catch_up(backend)
        view = backend.get_thread(article.thread_id)
        assert (view.thread.status, view.allowed) == ("paused", frozenset())
        with pytest.raises(ReadOnlyError):
            backend.submit(view.request(Resume()))

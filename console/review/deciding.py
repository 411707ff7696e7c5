"""From a reviewer's intent to an action, and the checks of a request that need no graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pausepoint.console.review.backend import Backend
from pausepoint.console.review.errors import (
    AnswerNeededError,
    ConfirmationNeededError,
    ReadOnlyError,
    RequestError,
)
from pausepoint.console.review.log import decided
from pausepoint.console.review.questions import Question
from pausepoint.console.review.requests import (
    ACTIONS,
    Fork,
    Kind,
    Reject,
    Request,
    Resume,
)
from pausepoint.console.review.values import to_json
from pausepoint.console.review.views import ENDED, SourceInfo, ThreadView
from pausepoint.console.text import count
from pausepoint.engine.checkpoint.tasks import is_question_id
from pausepoint.engine.checkpoint.threads import Breakpoints, Shape
from pausepoint.engine.constants import MISSING
from pausepoint.engine.errors import (
    AmbiguousAnswerError,
    NotPausedError,
    PausepointError,
    StaleRevisionError,
    ThreadBusyError,
    UnknownInterruptError,
    suggest,
)
from pausepoint.engine.proposals.calls import Verdict
from pausepoint.engine.proposals.entries import is_rule, reserved_name


def approval(view: ThreadView, question: str | None = None) -> Resume:
    """Pass the breakpoints, retry the run, or accept the tool calls that questions carry."""
    gate = view.thread.gate
    if question is None and not (view.open and gate and gate.reason == "question"):
        return Resume()
    verdicts = _unanimous(view, question, Verdict("approve"))
    if not verdicts:
        raise AnswerNeededError(
            f"Thread {view.thread_id!r} asks a question that needs an answer, not an approval. "
            "Nothing was changed. A command gives one with --value."
        )
    return Resume(verdicts=verdicts)


def answer(view: ThreadView, value: Any, question: str | None = None) -> Resume:
    """Answer one question, named by its id or the start of it, or several with an id map."""
    is_map = isinstance(value, dict) and value and all(map(is_question_id, value))
    given = value if question is None and is_map else {question: value}
    return Resume({open_question(view, name).id: each for name, each in given.items()})


def agreement(view: ThreadView, question: str | None = None) -> Resume:
    """Give the answers that other reviewers gave: to the named question, or else to all."""
    named = None if question is None else open_question(view, question).id
    waiting = [each for name, each in view.waiting_answers.items() if named in (None, name)]
    if not waiting:
        raise RequestError(
            f"Thread {view.thread_id!r} has no answer to agree with. Nothing was changed. A plain "
            "approval needs no --agree."
        )
    if unknown := [each.given_by[0].reviewer for each in waiting if each.value is MISSING]:
        raise RequestError(
            f"The answer that {unknown[0]} gave is secret or not in the log. Nothing was changed. "
            "Ask for it, and give the same one."
        )
    return Resume({each.question.id: to_json(each.value) for each in waiting})


def rejection(view: ThreadView, reason: str, question: str | None = None) -> Resume | Reject:
    """Give the questions their own reject answer and run on or, if they have none, end the run."""
    if view.requirement.verdict == "deny" and any(map(view.unasked_calls, view.open)):
        return Reject()  # Running on would run calls that the rule may be about.
    verdicts = _unanimous(view, question, Verdict("reject", reason))
    return Resume(verdicts=verdicts) if verdicts and view.thread.status == "paused" else Reject()


def open_question(view: ThreadView, name: str | None) -> Question:
    """The one open question whose id starts with `name`."""
    thread = f"Thread {view.thread_id!r}"
    if not view.open:
        raise NotPausedError(
            f"{thread} has no open question, so it takes no answer. Nothing was changed."
        )
    fitting = [question for question in view.open if question.id.startswith(name or "")]
    if len(fitting) == 1:
        return fitting[0]
    ids = ", ".join(question.id for question in (fitting or view.open)[:5])
    if fitting:
        raise AmbiguousAnswerError(
            f"{thread} has {count(len(fitting), 'open question')}. Nothing was changed. Name "
            f"one with --interrupt: {ids}."
        )
    raise UnknownInterruptError(
        f"{thread} has no open question {name!r}. Nothing was changed. Open: {ids}."
    )


def require_reason(note: str | None) -> None:
    if not (note or "").strip():
        raise RequestError("A rejection needs a reason. Nothing was changed.")


def answers_of(view: ThreadView, resume: Resume) -> dict[str, Any]:
    """All that a resume answers, by question id and in each question's own convention, checked."""
    answers = {}
    for name in {**resume.answers, **resume.verdicts}:
        question = open_question(view, name)
        verdicts = resume.verdicts.get(name)
        given = resume.answers[name] if verdicts is None else question.answer_from(verdicts)
        question.check(given, schema=not question.has_model)
        answers[question.id] = given
    return answers


def status_refusals(view: ThreadView, *, read_only: bool) -> dict[Kind, PausepointError]:
    """What no backend allows on a thread as it stands."""
    thread, status = f"Thread {view.thread_id!r}", view.thread.status
    if read_only:
        return dict.fromkeys(ACTIONS, opened_read_only())
    if status == "running":
        return dict.fromkeys(ACTIONS, ThreadBusyError(f"{thread} is running. Nothing was changed."))
    if queued := view.thread.queued:
        busy = ThreadBusyError(
            f"{thread} has a decision by {queued.reviewer} that waits for a worker. Nothing was "
            f"changed. To take it back: pausepoint withdraw {view.thread_id}"
        )
        return {kind: busy for kind in ACTIONS if kind != "withdraw"}
    refusals: dict[Kind, PausepointError] = {
        "withdraw": NotPausedError(f"{thread} is {status}, so no decision on it is queued.")
    }
    if status in ENDED:
        ended = NotPausedError(f"{thread} is {status}: nothing is pending.")
        refusals |= {"resume": ended, "reject": ended}
    if not view.open:
        refusals["ask_again"] = NotPausedError(f"{thread} has no open question to ask again.")
    if view.fault is None:
        refusals["repair"] = RequestError(f"{thread} needs no repair.")
    return refusals


def check_request(backend: Backend, view: ThreadView, request: Request) -> None:
    """Refuse what can be refused without the graph. Every backend starts with this."""
    is_stale = request.revision not in (None, view.revision)
    if is_stale and not backend.source.read_only:
        raise stale(backend, view.thread_id, request.revision)
    if refusal := view.refusals.get(request.kind):
        raise refusal
    action = request.action
    if isinstance(action, Reject):
        require_reason(request.note)
    if isinstance(action, Fork) and action.at.ns:
        raise RequestError("A subgraph's checkpoint cannot start a thread. Choose an outer one.")
    answers = answers_of(view, action) if isinstance(action, Resume) else {}
    gate = view.thread.gate
    if isinstance(action, Resume) and not answers and gate and gate.reason == "question":
        raise AnswerNeededError(f"Thread {view.thread_id!r} waits for an answer first.")
    is_risky = request.kind in ("resume", "reject", "replay") and not answers
    if view.caution and is_risky and not request.confirmed:
        raise ConfirmationNeededError(view.caution)


def checked_breakpoints(
    graph: str, shape: Shape, before: Sequence[str], after: Sequence[str]
) -> tuple[Breakpoints, Breakpoints]:
    """Names of nodes, as `node` or `outer/inner`, that the graph is known to have."""
    known = node_names(shape)

    def checked(names: Sequence[str]) -> Breakpoints:
        for name in names:
            if name != "*" and name not in known:
                raise RequestError(f"Graph {graph!r} has no node {name!r}. {suggest(name, known)}")
        return "*" if "*" in names else tuple(dict.fromkeys(names))

    return checked(before), checked(after)


def node_names(shape: Shape) -> list[str]:
    """A graph's nodes, then those of its subgraphs as `outer/inner`."""
    subgraphs = shape["subgraphs"].items()
    inner = (f"{outer}/{name}" for outer, part in subgraphs for name in node_names(part))
    return [*shape["nodes"], *inner]


def stale(backend: Backend, thread_id: str, revision: str | None) -> PausepointError:
    """The refusal of a request that was made on another revision than the thread's."""
    if revision == "":
        return RequestError(f"There is already a thread {thread_id!r}. Choose another id.")
    last = next(backend.decisions(thread_id), None)
    cause = f": {decided(last)}" if last else ""
    return StaleRevisionError(
        f"Thread {thread_id!r} changed after you opened it{cause}. Review it again."
    )


def permitted_reviewer(source: SourceInfo, name: str | None = None) -> str:
    """`name` or else the source's reviewer, once it is certain that they may change it."""
    if source.read_only:
        raise opened_read_only()
    if is_rule(reviewer := name or source.reviewer):
        raise reserved_name(reviewer)
    return reviewer


def opened_read_only() -> ReadOnlyError:
    return ReadOnlyError("This database was opened with --read-only. Nothing was changed.")


def _unanimous(
    view: ThreadView, name: str | None, verdict: Verdict
) -> dict[str, tuple[Verdict, ...]]:
    """The same verdict on every call, or nothing unless all the questions take it."""
    questions = view.open if name is None else [open_question(view, name)]
    if not all(question.takes(verdict.choice) for question in questions):
        return {}
    return {question.id: (verdict,) * len(question.calls) for question in questions}

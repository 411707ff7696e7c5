"""Matching what a reviewer gave as `resume` to the questions that are open."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pausepoint.engine.checkpoint.answers import schema_problem
from pausepoint.engine.checkpoint.comparing import changed_parts
from pausepoint.engine.checkpoint.format import Question
from pausepoint.engine.checkpoint.tasks import is_question_id
from pausepoint.engine.errors import (
    AmbiguousAnswerError,
    InvalidAnswerError,
    NotPausedError,
    UnknownInterruptError,
)
from pausepoint.engine.execution.questions import answer_type_named


def answered(question: Question, answer: Any, accept_changes: bool) -> Question:
    """`accept_changes` lets the parts that the reviewer has seen change go on changing."""
    accepted = question.accepted
    if accept_changes and question.previous is not None:
        shown = changed_parts(question.previous, question.interrupt, [*question.ignored, *accepted])
        accepted = [*accepted, *shown]
    return replace(question, answer=answer, accepted=accepted)


def match_answers(
    thread: str, status: str, questions: Sequence[Question], resume: Any
) -> list[tuple[Question, Any]]:
    """Pair each answer in `resume` with its open question, or refuse them all."""
    if not questions:
        advice = {
            "paused": "It waits at a breakpoint: approve with invoke(None), or reject() it.",
            "done": "It has finished.",
            "rejected": "It was rejected.",
        }.get(status, f"It is {status}: invoke(None) retries it, with any answer already given.")
        raise NotPausedError(
            f"Thread {thread!r} has no open question. {advice} Nothing was changed."
        )
    by_id = {question.interrupt.id: question for question in questions}
    listed = ", ".join(list(by_id)[:8])
    if (
        isinstance(resume, dict)
        and resume
        and all(is_question_id(key) or key in by_id for key in resume)
    ):
        if unknown := [key for key in resume if key not in by_id]:
            raise UnknownInterruptError(
                f"Thread {thread!r} has no open question {unknown[0]}. Open: {listed}. "
                "Nothing was changed."
            )
        pairs = [(by_id[key], answer) for key, answer in resume.items()]
    elif len(questions) > 1:
        raise AmbiguousAnswerError(
            f"Thread {thread!r} has {len(questions)} open questions, so say which this answers: "
            f"Command(resume={{id: answer}}). Open: {listed}. Nothing was changed."
        )
    else:
        pairs = [(questions[0], resume)]
    for question, answer in pairs:
        check_answer(question, answer)
    return pairs


def check_answer(question: Question, answer: Any) -> None:
    """Raise `InvalidAnswerError` unless the answer fits the question's schema."""
    if (schema := question.interrupt.response_schema) is None:
        return
    if question.answer_type and (typ := answer_type_named(question.answer_type)) is not None:
        from pausepoint.engine.topology.typecheck import validated_answer

        validated_answer(typ, answer)
        return

    from pydantic_core import to_jsonable_python

    document = to_jsonable_python(answer, fallback=repr) if question.answer_type else answer
    if problem := schema_problem(document, schema):
        where = "".join(f"{part}: " for part in problem.path)
        raise InvalidAnswerError(
            f"The answer does not fit the question's schema: {where}{problem.message[:300]}. "
            "Nothing was changed."
        )

"""`interrupt()`, and matching answers to the questions that it asked."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.tasks import Progress, Question, digest_of, is_question_id
from pausepoint.engine.constants import MISSING, NS_SEPARATOR
from pausepoint.engine.errors import (
    AmbiguousAnswerError,
    GraphInterrupt,
    InvalidAnswerError,
    NotPausedError,
    UnknownInterruptError,
)
from pausepoint.engine.primitives import Interrupt
from pausepoint.engine.runtime.scope import current_task
from pausepoint.engine.runtime.state import detached, same

_answer_types: dict[str, Any] = {}
"""The types that this process has asked with, since not all can be found again by name."""


def interrupt(value: Any, *, response_schema: Any = None) -> Any:
    """Pause the run to ask `value`, and return the answer once there is one.

    The node starts again from its top when the run resumes, so do side effects after this call.
    `response_schema` is a type or a JSON Schema, and an answer that does not fit it is refused.
    """
    task = current_task("interrupt")
    ns, slot = task.ns, task.next_slot("question")
    identity = digest_of(f"{ns}#{slot}".encode()).hex()
    asked = Question(Interrupt(value, identity, response_schema), ns, slot)
    is_typed = response_schema is not None and not isinstance(response_schema, dict)
    if is_typed:
        from pausepoint.engine.topology import typecheck

        asked.interrupt.response_schema = typecheck.json_schema(response_schema)
        asked.answer_type = _name_of(response_schema, asked.interrupt.response_schema)
        _answer_types[asked.answer_type] = response_schema

    progress = task.top.track()
    answer = _answer_for(asked, progress)
    progress.questions[identity] = asked
    if answer is MISSING:
        raise GraphInterrupt([asked.interrupt])
    # If the type refuses it only now, the question stays open for a better answer.
    delivered = typecheck.validated_answer(response_schema, answer) if is_typed else answer
    asked.answer = answer
    return detached(delivered)


def _answer_for(asked: Question, progress: Progress) -> Any:
    if known := progress.questions.get(asked.interrupt.id):
        if not known.edited or same(known.interrupt, asked.interrupt):
            return known.answer
        # A new answer to this one may change the questions after it, as the edit changed this.
        for later in list(progress.questions.values()):
            later.edited = later.edited or later.answer is not MISSING
        return MISSING
    for key, old in list(progress.questions.items()):
        if old.replayed and old.slot == asked.slot and node_path(old.ns) == node_path(asked.ns):
            # In a subgraph, one node can ask many times, and only the words tell which time it is.
            nested = NS_SEPARATOR in asked.ns
            if not nested or same(old.interrupt.value, asked.interrupt.value):
                return progress.questions.pop(key, replace(old, answer=MISSING)).answer
    return MISSING


def _name_of(typ: Any, schema: Any) -> str:
    name = f"{typ.__module__}:{typ.__qualname__}" if isinstance(typ, type) else ":"
    return f"{name}#{digest_of(repr(schema).encode(), 8).hex()}"


def _type_named(name: str) -> Any:
    if name in _answer_types:
        return _answer_types[name]
    module, _, path = name.partition("#")[0].partition(":")
    owner: Any = sys.modules.get(module)
    found = reduce(lambda at, part: getattr(at, "__dict__", {}).get(part), path.split("."), owner)
    return found if isinstance(found, type) else None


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
    if question.answer_type and (typ := _type_named(question.answer_type)) is not None:
        from pausepoint.engine.topology.typecheck import validated_answer

        validated_answer(typ, answer)
        return

    import jsonschema
    import referencing
    from pydantic_core import to_jsonable_python

    document = to_jsonable_python(answer, fallback=repr) if question.answer_type else answer
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    # Without a registry of its own, jsonschema fetches any URL that a stored `$ref` names.
    validator = kind(schema, registry=referencing.Registry())
    try:
        error = jsonschema.exceptions.best_match(validator.iter_errors(document))
    except referencing.exceptions.Unresolvable as missing:
        raise InvalidAnswerError(
            f"The question's schema refers to {missing.ref!r}, which is not part of it, so no "
            "answer can be checked. Nothing was changed."
        ) from None
    if error is not None:
        where = "".join(f"{part}: " for part in error.absolute_path)
        raise InvalidAnswerError(
            f"The answer does not fit the question's schema: {where}{error.message[:300]}. "
            "Nothing was changed."
        )

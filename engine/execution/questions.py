"""`interrupt()`: asking a question, and handing over only an answer that was given to it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import reduce
from typing import Any

from pausepoint.engine.checkpoint.comparing import changed_parts, describe_part
from pausepoint.engine.checkpoint.format import Progress, Question
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.tasks import digest_of
from pausepoint.engine.constants import MISSING, NS_SEPARATOR
from pausepoint.engine.errors import GraphInterrupt, QuestionChangedError
from pausepoint.engine.execution.run import TaskScope, current_scope
from pausepoint.engine.primitives import Interrupt
from pausepoint.engine.superstep.state import detached

_answer_types: dict[str, Any] = {}
"""The types that this process has asked with, since not all can be found again by name."""


def interrupt(value: Any, *, response_schema: Any = None, ignore: Sequence[str] = ()) -> Any:
    """Pause the run to ask `value`, and return the answer once there is one.

    The node starts again from its top when the run resumes, so do side effects after this call.
    If it then asks something else, the answer is not used and the run waits again. `ignore` names
    the parts of `value` that may differ, such as `"asked_at"` or `"items.*.id"`.

    `response_schema` is a type or a JSON Schema, and an answer that does not fit it is refused.
    """
    scope = current_scope("interrupt")
    question = _new_question(scope, value, response_schema, ignore)
    progress = scope.root_task.track()
    known = progress.questions.get(question.interrupt.id) or _take_replayed(question, progress)
    answer = MISSING if known is None else _answer_from(known, question, scope)
    progress.questions[question.interrupt.id] = question
    if answer is MISSING:
        raise scope.note_pause(GraphInterrupt([question.interrupt]))
    delivered = answer
    if question.answer_type is not None:
        from pausepoint.engine.topology.typecheck import validated_answer

        # If the type refuses it only now, the question stays open for a better answer.
        delivered = validated_answer(response_schema, answer)
    question.answer = answer
    return detached(delivered)


def _new_question(scope: TaskScope, value: Any, schema: Any, ignore: Sequence[str]) -> Question:
    ignored = [ignore] if isinstance(ignore, str) else list(ignore)
    if not all(type(name) is str and name for name in ignored):
        raise TypeError(f"`ignore` takes names of parts, such as ['asked_at'], not {ignore!r}.")
    ns, slot = scope.task.ns, scope.next_slot("question")
    identity = digest_of(f"{ns}#{slot}".encode()).hex()
    question = Question(Interrupt(value, identity, schema), ns, slot, ignored=ignored)
    if schema is not None and not isinstance(schema, dict):
        from pausepoint.engine.topology.typecheck import json_schema

        question.interrupt.response_schema = json_schema(schema)
        question.answer_type = _name_of(schema, question.interrupt.response_schema)
        _answer_types[question.answer_type] = schema
    return question


def _answer_from(known: Question, asked: Question, scope: TaskScope) -> Any:
    """The answer, if `asked` is still the question that it was given to. Notes any change."""
    # What a reviewer let change does not cover what an edit makes of it, which nobody has seen.
    asked.accepted = [] if known.edited else known.accepted
    if known.answer is MISSING:
        asked.previous, asked.changes = known.previous, known.changes
        return MISSING
    parts = changed_parts(known.interrupt, asked.interrupt, [*asked.ignored, *asked.accepted])
    if not parts:
        # The stored wording is nobody else's, while the node may go on to change its own value.
        asked.interrupt.value = known.interrupt.value
        return known.answer
    asked.previous = known.interrupt
    asked.changes = known.changes if known.edited else known.changes + 1
    if asked.changes > 1 and not known.edited:
        scope.run.root.changed_question = _keeps_changing(scope, parts)
    return MISSING


def _keeps_changing(scope: TaskScope, parts: list[str]) -> QuestionChangedError:
    named = ", ".join(dict.fromkeys(map(describe_part, parts[:8])))
    return QuestionChangedError(
        f"The question of node {scope.task.node.name!r} changed again after it was answered, in "
        f"{named}. The answer was not used, and thread {scope.run.context.thread_id!r} waits on "
        "the new wording. If that may differ each time, answer with --accept-changes (in Python, "
        "accept_changes=True), or name it in interrupt(value, ignore=[...])."
    )


def _take_replayed(asked: Question, progress: Progress) -> Question | None:
    """The question that was answered for this one at the checkpoint that this branch replays."""
    for key, old in list(progress.questions.items()):
        if old.replayed and old.slot == asked.slot and node_path(old.ns) == node_path(asked.ns):
            # In a subgraph, one node can ask many times, and only the words tell which time it is.
            ignored = [*asked.ignored, *old.accepted]
            is_nested = NS_SEPARATOR in asked.ns
            if not is_nested or not changed_parts(old.interrupt, asked.interrupt, ignored):
                return progress.questions.pop(key, None)
    return None


def _name_of(typ: Any, schema: Any) -> str:
    name = f"{typ.__module__}:{typ.__qualname__}" if isinstance(typ, type) else ":"
    return f"{name}#{digest_of(repr(schema).encode(), 8).hex()}"


def answer_type_named(name: str) -> Any:
    """The type behind a question's schema, if this process has it. Nothing is imported."""
    if name in _answer_types:
        return _answer_types[name]
    module, _, path = name.partition("#")[0].partition(":")
    owner: Any = sys.modules.get(module)
    found = reduce(lambda at, part: getattr(at, "__dict__", {}).get(part), path.split("."), owner)
    return found if isinstance(found, type) else None

"""Seeing to it that an answer reaches only the question that it was given to.

LangGraph keeps a task's answers in a list, and `interrupt()` returns the next one whatever the node
asks this time. So it is never handed a reviewer's answer: that is added to the list here, as the
node asks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pausepoint.console.review.values import to_json
from pausepoint.engine.checkpoint.comparing import changed_parts
from pausepoint.engine.primitives import Interrupt
from pausepoint.engine.tuples import NamedTuple
from pausepoint.storage.langgraph import layout


class Answered(NamedTuple):
    """A question as it was when it was answered, in JSON's types."""

    id: str
    ns: str
    """Of the task that keeps it."""
    value: Any
    schema: Any = None
    accepted: Sequence[str] = ()
    """The parts that may differ."""
    answer: Any = None


class Changed(NamedTuple):
    """A question that did not get its answer."""

    earlier: Answered
    parts: list[str]
    ns: str


@dataclass
class Answers:
    ANY: ClassVar[str] = ""
    """In place of an id: the first question that is asked."""

    given: dict[str, Answered] = field(default_factory=dict)
    """By id, those that no task has been handed yet."""
    delivered: dict[str, Answered] = field(default_factory=dict)
    """By task and index, those that are in a task's list, without the answer. LangGraph keeps only
    a task's latest question, and gives it the earlier answers again each time that it starts."""
    as_stored: Callable[[Any], Any] = lambda value: value
    changed: dict[str, Changed] = field(default_factory=dict)
    """By the id that the question has now."""
    askers: dict[str, int] = field(default_factory=dict)
    """By task and index, the call of a `ToolNode` that took an answer."""

    def awaited(self, ns: str, index: int) -> Answered | None:
        """The answer to a question of this very task, if it has not been handed over yet.

        That of a `@task` is kept by its caller, and so is known only by its id.
        """
        ids = (layout.question_id(ns, index), layout.question_id(ns, 0))
        own = (each for each in [*self.given.values()] if each.ns == ns or each.id in ids)
        return next(own, None)

    def differences(self, earlier: Answered, asked: Any) -> list[str]:
        # An older LangGraph may have asked, which stores no schema.
        schema = earlier.schema and to_json(getattr(asked, "response_schema", None))
        old = Interrupt(earlier.value, "", earlier.schema)
        new = Interrupt(to_json(self.as_stored(asked.value)), "", schema)
        return changed_parts(old, new, earlier.accepted)

    def give(self, asked: Any, ns: str, home: str, index: int, answers: list[Any]) -> bool:
        """Whether `answers[index]`, which this may add or remove, is the answer to `asked`."""
        place, is_new = layout.question_id(ns, index), index >= len(answers)
        if not is_new:
            if (earlier := self.delivered.get(place)) is None:
                return True  # The app gave this answer, and its question is on no record.
        elif index > len(answers) or (earlier := self._take(asked.id, ns, home)) is None:
            return False
        if parts := self.differences(earlier, asked):
            self.changed[asked.id] = Changed(earlier, parts, ns)
            del answers[index:]
        elif is_new:
            answers.append(earlier.answer)
            self.delivered[place] = earlier._replace(answer=None)
        return not parts

    def _take(self, question_id: str, ns: str, home: str) -> Answered | None:
        # LangGraph 1.0 gave all the questions of a task the id of its first.
        names = [question_id, layout.question_id(ns, 0), self.ANY]
        if home != ns:  # In a graph that stores nothing, a question has a new id each time.
            names += [name for name, each in [*self.given.items()] if each.ns == home]
        for name in names:
            if found := self.given.pop(name, None):
                return found
        return None

"""The one line that stands for a waiting thread in the inbox."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from pausepoint.engine.checkpoint.format import Question
from pausepoint.engine.checkpoint.threads import Gate
from pausepoint.engine.constants import MISSING
from pausepoint.engine.proposals.plain import one_line

_WIDTH = 120


def of_both(gates: Sequence[Gate], questions: Sequence[Question]) -> str:
    """The breakpoints come first, since an approval lets them through while the questions wait."""
    return summary_line(f"{of_gates(gates, ())} · {of_questions(questions)}")


def of_gates(gates: Sequence[Gate], newest_first: Iterable[Any]) -> str:
    """The breakpoints, and the start of the text or tool call that was written last."""
    place = "; ".join(dict.fromkeys(f"{gate.reason} {', '.join(gate.nodes)}" for gate in gates))
    gists = (gist(value) for value in newest_first if isinstance(value, (str, list)))
    return summary_line(" · ".join(filter(None, (place, next(filter(None, gists), "")))))


def of_questions(questions: Sequence[Question]) -> str:
    unanswered = [question for question in questions if question.answer is MISSING]
    first = gist(unanswered[0].interrupt.value) or "a question"
    if answered := len(questions) - len(unanswered):
        return summary_line(f"{answered} of {len(questions)} answered · {first}")
    return summary_line(f"{len(questions)} questions · {first}" if questions[1:] else first)


def gist(value: Any, depth: int = 3) -> str:
    """The words in a value that tell a person most."""
    if type(value) in (str, int, float):
        return str(value)[: 4 * _WIDTH]
    if not depth:
        return ""
    if isinstance(value, list) and value:
        last = value[-1]
        if hasattr(last, "content"):
            return gist(getattr(last, "tool_calls", None) or last.content, depth)
        return gist(value[0] if isinstance(last, dict) and "content" not in last else last, depth)
    if not isinstance(value, dict):
        return ""
    for key in ("action_requests", "action_request", "question", "content"):
        if key in value:
            return gist(value[key], depth - 1)
    if "args" in value and (tool := value.get("name") or value.get("action")):
        return f"{gist(tool)} {gist(value['args'], 1)}"
    return " ".join(filter(None, (gist(item, depth - 1) for item in islice(value.values(), 4))))


def summary_line(text: str) -> str:
    return one_line(text, _WIDTH)

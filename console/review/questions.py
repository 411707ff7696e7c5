"""A node's question, and the check of an answer to it."""

from collections.abc import Iterator, Sequence
from typing import Any

from pausepoint.console.review.diff import Change, diff_states
from pausepoint.console.review.errors import RequestError
from pausepoint.console.text import count
from pausepoint.engine.constants import MISSING
from pausepoint.engine.proposals.calls import (
    INBOX_TYPES,
    Choice,
    Convention,
    ToolCall,
    Verdict,
    answer_from,
)
from pausepoint.engine.tuples import NamedTuple


class Question(NamedTuple):
    """A question, with its answer if it has one."""

    id: str
    value: Any
    schema: dict[str, Any] | None
    path: tuple[str, ...]
    """The node that asked, after the subgraphs that it is in."""
    edited: bool = False
    answer: Any = MISSING
    convention: Convention | None = None
    calls: tuple[ToolCall, ...] = ()
    previous: Any = MISSING
    """If the node asked something else when it was resumed: the wording that had been answered."""
    previous_schema: Any = MISSING
    has_model: bool = False
    """Its schema was made from a type, with which the engine itself checks an answer."""

    @property
    def changes(self) -> list[Change]:
        """From the wording that had been answered to this one."""
        if self.previous is MISSING:
            return []
        schema = self.schema if self.previous_schema is MISSING else self.previous_schema
        before = {"question": self.previous, "response_schema": schema}
        return diff_states(before, {"question": self.value, "response_schema": self.schema})

    def takes(self, choice: Choice) -> bool:
        """Whether it carries tool calls, and each of them may be decided in this way."""
        return bool(self.calls) and all(choice in call.allowed for call in self.calls)

    def answer_from(self, verdicts: Sequence[Verdict]) -> Any:
        """The answer, in the question's own convention, with one verdict for each call."""
        if self.convention is None or len(verdicts) != len(self.calls):
            raise RequestError(
                f"This question has {count(len(self.calls), 'tool call')}, and each takes one "
                "decision. Nothing was changed."
            )
        return answer_from(self.convention, self.calls, verdicts)

    def check(self, answer: Any, *, schema: bool = True) -> None:
        """Refuse an answer that the asking node could not use."""
        from pausepoint.console.review.forms import check
        from pausepoint.engine.proposals.tools import check_edited_calls

        if self.convention:
            for decision, shape in self._decisions(answer):
                check(decision, shape)
            check_edited_calls(self.value, self.schema, answer, {})
        if self.schema and schema:
            check(answer, self.schema)

    def _decisions(self, answer: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
        """The decision on each call, with the schema that its type gives it."""
        decisions = answer if self.convention == "inbox" else [answer]
        if self.convention == "batched":
            decisions = answer.get("decisions") if isinstance(answer, dict) else None
        if not isinstance(decisions, list) or len(decisions) != len(self.calls):
            form = '{"decisions": [...]}' if self.convention == "batched" else "a list"
            raise RequestError(
                f"This question takes {form} with {count(len(self.calls), 'decision')}, one for "
                "each action in order. Nothing was changed."
            )
        for call, decision in zip(self.calls, decisions, strict=True):
            allowed = {
                INBOX_TYPES[each] if self.convention == "inbox" else each: each
                for each in call.allowed
            }
            kind = decision.get("type") if isinstance(decision, dict) else None
            if not isinstance(kind, str) or kind not in allowed:
                raise RequestError(
                    f'A decision on {call.name!r} needs a "type" of '
                    f"{' or '.join(map(repr, allowed))}. Nothing was changed."
                )
            yield decision, _decision_schema(allowed[kind], call, self.convention == "inbox")


def _decision_schema(choice: Choice, call: ToolCall, inbox: bool) -> dict[str, Any]:
    def holding(**parts: Any) -> dict[str, Any]:
        return {"type": "object", "properties": parts, "required": list(parts)}

    text = {"type": "string"}
    if choice == "respond":
        return holding(args=text) if inbox else holding(message=text)
    if choice != "edit":
        return {"properties": {"message": text}}
    if inbox:
        return holding(args=holding(action=text, args={}))
    arguments = call.args_schema or {"type": "object"}
    shared = {"$defs": arguments.get("$defs", {})}
    return {**shared, **holding(edited_action=holding(name=text, args=arguments))}

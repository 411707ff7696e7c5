"""A node's questions, and the three conventions in which agents ask to call a tool."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final, Literal, NamedTuple, TypeAlias

from pausepoint.console.review.diff import Change, diff_states
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.forms import alternatives, check, resolve
from pausepoint.console.text import count
from pausepoint.engine.constants import MISSING

Choice: TypeAlias = Literal["approve", "edit", "reject", "respond"]
Convention: TypeAlias = Literal["batched", "per call", "inbox"]

CHOICES: Final[tuple[Choice, ...]] = ("approve", "edit", "reject", "respond")
_INBOX_FLAGS: Final = ("allow_accept", "allow_edit", "allow_ignore", "allow_respond")
_INBOX_TYPES: Final = dict(zip(CHOICES, ("accept", "edit", "ignore", "response"), strict=True))


class ToolCall(NamedTuple):
    """An action that waits for a decision."""

    name: str
    args: Any
    description: str
    allowed: tuple[Choice, ...]
    args_schema: dict[str, Any] | None = None


class Verdict(NamedTuple):
    """The decision on one call. `detail` is the new arguments, the reason or the response."""

    choice: Choice
    detail: Any = None


@dataclass(frozen=True, slots=True)
class Question:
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

    @property
    def changes(self) -> list[Change]:
        """From the wording that had been answered to this one."""
        if self.previous is MISSING:
            return []
        return diff_states({"question": self.previous}, {"question": self.value})

    def takes(self, choice: Choice) -> bool:
        """Whether it carries tool calls, and each of them may be decided in this way."""
        return bool(self.calls) and all(choice in call.allowed for call in self.calls)

    def answer_from(self, verdicts: Sequence[Verdict]) -> Any:
        """The answer, in the question's own convention, with one verdict for each call."""
        if len(verdicts) != len(self.calls) or not verdicts:
            raise RequestError(
                f"This question has {count(len(self.calls), 'tool call')}, and each takes one "
                "decision. Nothing was changed."
            )
        write = _inbox_response if self.convention == "inbox" else _middleware_decision
        decisions = [write(*pair) for pair in zip(self.calls, verdicts, strict=True)]
        if self.convention == "batched":
            return {"decisions": decisions}
        return decisions if self.convention == "inbox" else decisions[0]

    def check(self, answer: Any) -> None:
        """Refuse an answer that the asking node could not use."""
        if self.convention:
            self._check_decisions(answer)
        if self.schema:
            check(answer, self.schema)

    def _check_decisions(self, answer: Any) -> None:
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
                _INBOX_TYPES[each] if self.convention == "inbox" else each: each
                for each in call.allowed
            }
            kind = decision.get("type") if isinstance(decision, dict) else None
            if not isinstance(kind, str) or kind not in allowed:
                raise RequestError(
                    f'A decision on {call.name!r} needs a "type" of '
                    f"{' or '.join(map(repr, allowed))}. Nothing was changed."
                )
            check(decision, _decision_schema(allowed[kind], call, self.convention == "inbox"))


def read_calls(
    value: Any, schema: dict[str, Any] | None
) -> tuple[Convention | None, tuple[ToolCall, ...]]:
    """The convention of a question and its calls. One that fits none is a plain question."""
    try:
        match value:
            case {"action_requests": [_, *_] as requests, "review_configs": [*configs]}:
                by_name = {config["action_name"]: config for config in configs}
                return "batched", tuple(_batched(each, by_name[each["name"]]) for each in requests)
            case {"type": "tool_approval", "name": str(), "args": _}:
                return "per call", (_per_call(value, schema),)
            case {"action_request": _}:
                return "inbox", (_inbox(value),)
            case [{"action_request": _}, *_]:
                return "inbox", tuple(map(_inbox, value))
    except (KeyError, TypeError, AttributeError):
        pass
    return None, ()


def _batched(request: Any, config: Any) -> ToolCall:
    allowed = tuple(choice for choice in CHOICES if choice in config["allowed_decisions"])
    about = _description(request)
    return ToolCall(
        str(request["name"]), request["args"], about, allowed, config.get("args_schema")
    )


def _per_call(request: Any, schema: dict[str, Any] | None) -> ToolCall:
    if not schema:
        return ToolCall(request["name"], request["args"], _description(request), CHOICES)
    offered = {
        option["properties"]["type"]["const"]: option for option in alternatives(schema, schema)
    }
    arguments = None
    if "edit" in offered:
        action = resolve(offered["edit"]["properties"]["edited_action"], schema)
        arguments = {"$defs": schema.get("$defs", {}), **action["properties"]["args"]}
    allowed = tuple(choice for choice in CHOICES if choice in offered)
    return ToolCall(request["name"], request["args"], _description(request), allowed, arguments)


def _inbox(request: Any) -> ToolCall:
    flags = zip(CHOICES, _INBOX_FLAGS, strict=True)
    allowed = tuple(choice for choice, flag in flags if request["config"].get(flag))
    action = request["action_request"]
    return ToolCall(str(action["action"]), action["args"], _description(request), allowed)


def _description(request: Any) -> str:
    """A call's description, without the copy of its name and arguments that langchain appends."""
    text = str(request.get("description") or "")
    text = text.removesuffix(f"\n\nTool: {request.get('name')}\nArgs: {request.get('args')}")
    return "" if text == "Tool execution requires approval" else text


def _middleware_decision(call: ToolCall, verdict: Verdict) -> dict[str, Any]:
    if verdict.choice == "edit":
        return {"type": "edit", "edited_action": {"name": call.name, "args": verdict.detail}}
    if verdict.choice == "respond" or (verdict.choice == "reject" and verdict.detail):
        return {"type": verdict.choice, "message": verdict.detail}
    return {"type": verdict.choice}


def _inbox_response(call: ToolCall, verdict: Verdict) -> dict[str, Any]:
    args = {
        "approve": {"action": call.name, "args": call.args},
        "edit": {"action": call.name, "args": verdict.detail},
        "reject": None,
        "respond": verdict.detail,
    }
    return {"type": _INBOX_TYPES[verdict.choice], "args": args[verdict.choice]}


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

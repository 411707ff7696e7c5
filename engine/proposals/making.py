"""From the tasks that wait, the one proposal that screens, rules and the log all read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Final

from pausepoint.engine.checkpoint.proposal import Fields, Proposal, ProposedAction
from pausepoint.engine.checkpoint.secrets import without_credentials
from pausepoint.engine.constants import MISSING
from pausepoint.engine.primitives import Interrupt
from pausepoint.engine.proposals.calls import (
    ToolCall,
    calls_beside,
    read_calls,
    sent_calls,
    unanswered_calls,
)
from pausepoint.engine.proposals.plain import fields_of, one_line, plain, short_fields
from pausepoint.engine.tuples import NamedTuple

_LONG: Final = 200
_WORDING_KEYS: Final = ("question", "title", "prompt", "message")


class WaitingTask(NamedTuple):
    """A task that deciding will set going. Its values may be live or read without their classes."""

    path: tuple[str, ...]
    """Its node, after the nodes whose subgraphs it is in."""
    task_id: str
    state: Mapping[str, Any]
    """Of the graph that it is in, without untracked keys. Tasks of one graph share the object."""
    send: Any = MISSING
    questions: Sequence[Interrupt] = ()
    """Those that are open."""
    runs_tools: bool | None = None
    """Whether its node is a ToolNode. None if no node of its graph is known to be one."""
    is_edited: bool = False
    """The state was edited after its questions were asked, so their values may be out of date."""
    marks: Sequence[str] = ()
    """Those of its graph's checkpoint."""


class LiveAction(NamedTuple):
    """An action with its values as they are, which is what rules read."""

    task: WaitingTask
    question: Interrupt | None = None
    call: ToolCall | None = None

    @property
    def reads_state(self) -> bool:
        return not self.call and not self.question and self.task.send is MISSING

    @property
    def name(self) -> str:
        return self.call.name if self.call else self.task.path[-1]

    @property
    def payload(self) -> Any:
        if self.call:
            return self.call.args
        if self.question:
            return self.question.value
        return self.task.state if self.task.send is MISSING else self.task.send


def live_actions(tasks: Sequence[WaitingTask]) -> list[LiveAction]:
    """For each task its open questions or their calls, else its tool calls, else its node."""
    readers: dict[int, list[WaitingTask]] = {}
    for task in tasks:
        if not task.questions and task.send is MISSING:
            readers.setdefault(id(task.state), []).append(task)
    actions: list[LiveAction] = []
    for task in tasks:
        if task.questions:
            actions += _asked(task)
        elif task.send is not MISSING:
            calls = sent_calls(task.send) or (_calls_in(task.send) if task.runs_tools else ())
            actions += [LiveAction(task, call=call) for call in calls] or [LiveAction(task)]
        else:
            actions += _of_node(task, readers[id(task.state)])
    return actions


def _asked(task: WaitingTask) -> Iterable[LiveAction]:
    for question in task.questions:
        _, calls = read_calls(question.value, question.response_schema)
        for call in calls or (None,):
            yield LiveAction(task, question, call)
        yield from beside(task, question)


def beside(task: WaitingTask, question: Interrupt) -> list[LiveAction]:
    calls = calls_beside(question.value, question.response_schema, task.state)
    return [LiveAction(task, call=call) for call in calls]


def _calls_in(argument: Any) -> list[ToolCall]:
    return unanswered_calls(fields_of(argument) or {"messages": argument})


def _of_node(task: WaitingTask, siblings: Sequence[WaitingTask]) -> list[LiveAction]:
    """The calls stand for a node that runs them. Any other node is an action of its own.

    If no pending node runs them, the calls follow the first node, since they come next.
    """
    runs_them = task.runs_tools or (task.runs_tools is None and len(siblings) == 1)
    leads = task is siblings[0] and not any(each.runs_tools for each in siblings)
    calls = unanswered_calls(task.state) if runs_them or leads else ()
    actions = [LiveAction(task, call=call) for call in calls]
    return actions if runs_them and actions else [LiveAction(task), *actions]


def make_proposal(
    graph: str | None,
    tasks: Sequence[WaitingTask],
    *,
    since: float,
    fingerprint: str | None = None,
    defaults: dict[str, str] | None = None,
) -> Proposal:
    by_state: dict[int, Fields] = {}
    for task in tasks:
        if id(task.state) not in by_state:
            by_state[id(task.state)] = short_fields(task.state)
    live = live_actions(tasks)
    actions = tuple(
        _recorded(action, payload, by_state[id(action.task.state)])
        for action, payload in zip(live, plain_payloads(live), strict=True)
    )
    state_fields = next(iter(by_state.values()), {})
    title = _title(live[0]) if live else "end of the run"
    return Proposal(graph, title, actions, state_fields, since, fingerprint, defaults or {})


def plain_payloads(actions: Sequence[LiveAction]) -> Iterator[Any]:
    """Each action's payload as a proposal holds it."""
    repeats = _Repeats()
    for number, action in enumerate(actions, 1):
        if action.reads_state:
            yield None
        elif action.call or action.question:
            yield plain(action.payload)
        else:
            yield repeats.in_send(action.payload, action.task.state, number)


class _Repeats:
    """A long value that many Sends carry, often the state's own, is written once and then named."""

    def __init__(self) -> None:
        self._places: dict[str, str] = {}
        self._states: set[int] = set()
        self._by_identity: dict[int, tuple[Any, str]] = {}

    def in_send(self, argument: Any, state: Mapping[str, Any], number: int) -> Any:
        fields = fields_of(argument)
        if fields is None or not all(type(key) is str for key in fields):
            return self._once(argument, state, f"action {number}")
        return {
            key: self._once(part, state, f"{key} of action {number}")
            for key, part in fields.items()
        }

    def _once(self, value: Any, state: Mapping[str, Any], place: str) -> Any:
        if known := self._by_identity.get(id(value)):
            return known[1]
        made = plain(value)
        if len(text := repr(made)) <= _LONG:
            return made
        if id(state) not in self._states:
            self._states.add(id(state))
            for key in sorted(state):
                self._places.setdefault(repr(plain(state[key])), f"the state's {key}")
        first = self._places.setdefault(text, place)
        self._by_identity[id(value)] = value, f"<the same as {first}>"
        return made if first == place else self._by_identity[id(value)][1]


def _recorded(action: LiveAction, payload: Any, state_fields: Fields) -> ProposedAction:
    task, question, call = action
    if action.reads_state:
        return ProposedAction(
            "node", task.path, action.name, task.task_id, fields=state_fields, reads_state=True
        )
    fields = short_fields(action.payload)
    if question and not call and (key := _wording_key(question.value)):
        fields.pop(key, None)
    return ProposedAction(
        kind="call" if call else "question" if question else "node",
        path=task.path,
        name=action.name,
        task_id=task.task_id,
        question_id=question.id if question else None,
        call_id=call.id if call else None,
        payload=payload,
        fields=fields,
        error=call.error if call else None,
    )


def _wording_key(value: Any) -> str | None:
    """Which of a question's short fields is the question itself."""
    if isinstance(value, str):
        return "value"
    fields = fields_of(value) or {}
    return next((key for key in _WORDING_KEYS if isinstance(fields.get(key), str)), None)


def _title(action: LiveAction) -> str:
    if action.question and not action.call and (key := _wording_key(action.payload)):
        fields = fields_of(action.payload)
        wording = one_line(action.payload if fields is None else fields[key])
        return without_credentials(wording) or one_line(action.name)
    return one_line(action.name)

"""What a reviewer reads. A view holds one revision, and needs none of the graph's code."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Final, Literal, TypeAlias

from pausepoint.console.review.diff import Change
from pausepoint.console.review.questions import Question
from pausepoint.console.review.requests import ACTIONS, Action, Kind, Place, Request
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.proposal import Proposal, ProposedAction
from pausepoint.engine.checkpoint.secrets import MASK
from pausepoint.engine.checkpoint.threads import (
    Approval,
    Breakpoints,
    Decision,
    Gate,
    Shape,
    Thread,
)
from pausepoint.engine.constants import MISSING, START, is_internal
from pausepoint.engine.errors import PausepointError
from pausepoint.engine.proposals.entries import is_plain_approval
from pausepoint.engine.proposals.plain import leaves, plain
from pausepoint.engine.tuples import NamedTuple


class SourceInfo(NamedTuple):
    """What a backend was opened on. It does not change."""

    label: str
    """Names the source on screen, so it holds no password."""
    reviewer: str
    read_only: bool = False
    lacks: tuple[str, ...] = ()
    """What this source cannot give, as sentences."""
    derives_statuses: bool = False
    """Statuses are exact only once `graphs` has been called and `Poll.indexing` is over."""


ENDED: Final = ("done", "rejected")

CodeStatus: TypeAlias = Literal["remote", "none", "unloaded", "loaded", "changed", "broken"]
"""Of the graphs' code in this process. A server runs its own, so there it is `remote`."""


class Poll(NamedTuple):
    token: Hashable
    """It differs after any process has changed anything."""
    code: CodeStatus = "remote"
    indexing: tuple[int, int] | None = None
    """While statuses are still being read: the threads done, and all."""
    rules: str | None = None
    """Their text. New rules change what a view shows, and not its revision."""


class GraphInfo(NamedTuple):
    name: str
    shape: Shape
    before: Breakpoints = ()
    after: Breakpoints = ()
    loaded: bool = True
    """False for one that is only known from the workers that serve it."""


class Task(NamedTuple):
    """A node that is pending at a checkpoint."""

    id: str
    node: str
    finished: bool = False
    held: bool = False
    """It waits at a breakpoint of its subgraph."""
    error: str | None = None
    send: Any = MISSING
    handling: Any = None
    """What the node raised, while its error handler runs in its place."""
    results: Sequence[tuple[str, Any]] = ()
    """By name, what its finished `@task` calls returned."""


class Channel(NamedTuple):
    """One channel at one checkpoint. `value` is `MISSING` when it is empty."""

    name: str
    value: Any
    version: Any
    seen: dict[str, Any]
    """The version that each node last saw."""
    kind: str | None
    reducer: str | None
    declared: str | None
    internal: bool
    default: str | None
    """While it is empty: what a node gets in its place, in words."""

    @property
    def is_blank(self) -> bool:
        return self.value is MISSING and self.default is None


@dataclass(frozen=True, eq=False, repr=False)
class State:
    """The state of the graph, or of one of its subgraphs, at one checkpoint."""

    ns: str
    id: str
    parent_id: str | None
    step: int
    channel_values: Mapping[str, Any]
    """With the internal channels."""
    tasks: tuple[Task, ...] = ()
    shape: Shape | None = None
    versions: Mapping[str, Any] = field(default_factory=dict)
    seen: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @property
    def place(self) -> Place:
        return Place(self.ns, self.id)

    @property
    def next(self) -> tuple[str, ...]:
        """The pending nodes that have not finished."""
        return tuple(task.node for task in self.tasks if not task.finished)

    @property
    def due(self) -> tuple[str, ...]:
        """Of those, the ones that do not wait at a breakpoint of a subgraph."""
        return tuple(task.node for task in self.tasks if not task.finished and not task.held)

    @cached_property
    def values(self) -> dict[str, Any]:
        """The keys of the state that have a value, in their declared order."""
        held = self.channel_values
        order = {**dict.fromkeys(self.shape["channels"] if self.shape else ()), **held}
        return {key: held[key] for key in order if key in held and not self._is_internal(key)}

    @cached_property
    def channels(self) -> list[Channel]:
        declared = self.shape["channels"] if self.shape else {}
        shape = self.shape
        defaults = shape.get("starts", {}) | shape.get("defaults", {}) if shape else {}
        seen: dict[str, dict[str, Any]] = {}
        for node, versions in self.seen.items():
            for name, version in versions.items():
                seen.setdefault(name, {})[node] = version
        channels = []
        for name in {**declared, **self.channel_values, **self.versions}:
            kind, reducer, typ = declared.get(name, (None, None, None))
            value, version = self.channel_values.get(name, MISSING), self.versions.get(name)
            saw = seen.get(name, {})
            default = defaults.get(name) if value is MISSING else None
            channels.append(
                Channel(
                    name, value, version, saw, kind, reducer, typ, self._is_internal(name), default
                )
            )
        return channels

    def _is_internal(self, channel: str) -> bool:
        """LangGraph keeps an entrypoint's input in `START`, and has no other state to show."""
        if channel == START and self.channel_values.get(START) is not None:
            return not self.tasks or any(task.node == START for task in self.tasks)
        return is_internal(channel)


class Notice(NamedTuple):
    """Something that a reviewer should know before deciding, as a sentence."""

    kind: Literal[
        "code changed", "cut short", "fork", "repeat", "refused", "no worker", "other graph",
        "source", "no rule", "void",
    ]  # fmt: skip
    text: str

    @property
    def is_of_repeat(self) -> bool:
        """Whether it says that going on may do something a second time."""
        return self.kind in ("cut short", "fork", "repeat")


class Requirement(NamedTuple):
    """What the rules in force say about a pause."""

    verdict: Literal["allow", "ask", "deny"] = "ask"
    rules: tuple[str, ...] = ()
    approvals: int = 1
    """How many it takes. Those given so far are `ThreadView.approvals`."""
    reviewers: tuple[str, ...] = ()
    """If any: the only ones who may approve."""
    expires_at: float | None = None
    reason: str | None = None


class WaitingAnswer(NamedTuple):
    """An answer, other than a plain approval, that the next reviewer has to give too."""

    question: Question
    given_by: tuple[Approval, ...]
    value: Any
    """`MISSING` if it holds a secret, or the log lacks it because the app encrypts its state."""


class ThreadView(NamedTuple):
    """What a decision is made on. A request made from it carries its revision."""

    thread: Thread
    """With its `proposal` and `shape`, where the source can give them."""
    head: State
    questions: tuple[Question, ...] = ()
    """Those of the pending step, answered ones too."""
    subgraphs: tuple[str, ...] = ()
    """The namespaces of the subgraphs in which something waits, outermost first."""
    gates: tuple[Gate, ...] = ()
    """All the breakpoints at which it waits."""
    held: tuple[State, ...] = ()
    """The subgraphs whose breakpoints an approval lets through, all at once."""
    output: Mapping[str, Any] = {}
    """At a breakpoint after a node: what each node wrote."""
    breakpoints: tuple[Breakpoints, Breakpoints] = ((), ())
    """Before and after: those in force."""
    refusals: Mapping[Kind, PausepointError] = {}
    """For each kind of action that is not allowed now, what `submit` would raise."""
    warnings: tuple[Notice, ...] = ()
    requirement: Requirement = Requirement()
    served: bool = False
    """Workers serve its graph, so a request that runs a node is queued."""
    caution: str | None = None
    """A question that takes a yes before the thread is resumed or rejected."""
    fault: str | None = None
    """If it is stuck in a way that `Repair` mends: what is wrong, and the remedy."""
    answered: Mapping[Approval, Decision] = {}
    """For each of `Thread.approvals` that answers a question: its log entry, with the values."""
    void: tuple[Approval, ...] = ()
    """Those of `Thread.approvals` whose authors the rules no longer let approve."""

    @property
    def thread_id(self) -> str:
        return self.thread.thread_id

    @property
    def revision(self) -> str:
        return self.thread.revision

    @property
    def proposal(self) -> Proposal | None:
        return self.thread.proposal

    @property
    def actions(self) -> Sequence[ProposedAction]:
        return self.proposal.actions if self.proposal else ()

    @property
    def allowed(self) -> frozenset[Kind]:
        return frozenset(ACTIONS.keys() - self.refusals.keys())

    @property
    def open(self) -> list[Question]:
        if self.thread.status in ENDED:
            return []
        return [question for question in self.questions if question.answer is MISSING]

    @property
    def approvals(self) -> tuple[Approval, ...]:
        """Those that count."""
        return tuple(each for each in self.thread.approvals if each not in self.void)

    @property
    def approval_count(self) -> int:
        return self.thread._replace(approvals=self.approvals).approval_count

    @property
    def waiting_answers(self) -> dict[str, WaitingAnswer]:
        """By question id. All the answers that are counted for one question are the same."""
        given = [each for each in self.approvals if not is_plain_approval(each)]
        found = {}
        for question in self.open if given else ():
            if own := tuple(each for each in given if each.question == question.id):
                entry = self.answered.get(own[0])
                value = entry.after[question.id] if entry else MISSING
                if MASK in leaves(plain(value)):
                    value = MISSING  # Agreeing would send the mask in place of the secret.
                found[question.id] = WaitingAnswer(question, own, value)
        return found

    @property
    def agreeable(self) -> list[str]:
        """The ids of the questions whose waiting answer can be given again as it is."""
        return [name for name, each in self.waiting_answers.items() if each.value is not MISSING]

    @property
    def nodes(self) -> set[str]:
        """The nodes that have run or are pending."""
        return {*self.thread.next, *(node for node in self.head.seen if node[:2] != "__")}

    @property
    def deciding(self) -> list[State]:
        """The graphs that a resume sets going."""
        return [*self.held] if self.held and not self.head.due else [*self.held, self.head]

    @property
    def runs(self) -> tuple[str, ...]:
        """The nodes that a resume starts with, each under the path to its subgraph."""
        gates = subgraph_gates(self.thread, self.gates)
        if not gates:
            return self.head.next
        held, named = {state.ns: state for state in self.held}, []
        for gate in gates:
            path, state = node_path(gate.ns), held.get(gate.ns)
            due = state.due if state else gate.nodes if gate.reason == "before" else ()
            named += [" › ".join((*path, node)) for node in due]
            if not (state.next if state else due):
                last = path if state else (*path, ", ".join(gate.nodes))
                named.append(f"whatever follows {' › '.join(last)}")
        return (*named, *self.head.due)

    def unasked_calls(self, question: Question) -> dict[int, ProposedAction]:
        """By their index in the proposal: the calls that any answer to a question lets run."""
        tasks = {each.task_id for each in self.actions if each.question_id == question.id}
        return {
            index: each
            for index, each in enumerate(self.actions)
            if each.kind == "call" and each.question_id is None and each.task_id in tasks
        }

    def request(self, action: Action, note: str | None = None, **options: Any) -> Request:
        return Request(self.thread_id, action, self.revision, note, **options)


class Preview(NamedTuple):
    """What an edit, a skip or an undo would do."""

    changes: list[Change]
    pending: tuple[str, ...]
    next: tuple[str, ...]
    """What is pending after it."""
    as_node: str | None = None
    exact: bool = True
    """False where the graph is elsewhere, so that its reducers and routers were not run."""

    @property
    def empty(self) -> bool:
        return not self.changes and self.as_node is None

    @property
    def skipped(self) -> tuple[str, ...]:
        gone = (node for node in self.pending if node == self.as_node or node not in self.next)
        return tuple(dict.fromkeys(gone))


def subgraph_gates(thread: Thread, gates: tuple[Gate, ...]) -> list[Gate]:
    """The breakpoints of subgraphs that an approval lets through, one for each subgraph."""
    if thread.gate is None or thread.gate.reason == "question":
        return []
    return [*{gate.ns: gate for gate in gates if gate.ns}.values()]

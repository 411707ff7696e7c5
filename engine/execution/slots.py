"""Which earlier call of a graph or a `@task` a call continues, when its node starts again.

Each call has a numbered slot, which remembers a digest of its input. A call continues the one that
had the same input, in whatever order they come. A call with other input may be new work, or the
old work with a time or an id in its input, and only a person can tell:

- Beside a paused graph it starts afresh, and so asks again. It never gets that graph's answers.
- Beside a finished call it fails once, since running it may repeat a side effect. A retry runs it.
- Beside a graph that had the same input and other nodes, as after a deploy, it fails once too.
- After any of these, `accept_changes` lets it continue the earlier call.

An argument with no `repr` may be a client that its calls change, so it counts only by its class.
Once the state has been edited, its first hundred attributes and items count too.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from threading import Lock
from typing import Any, Final
from weakref import proxy

from pausepoint.engine.checkpoint.comparing import value_digest
from pausepoint.engine.checkpoint.format import (
    MEMO_CALL,
    MEMO_EDITED,
    MEMO_REFUSED,
    MEMO_REMAINING,
    MEMO_RESULT,
    REPLACED,
)
from pausepoint.engine.checkpoint.namespaces import subgraph_namespace
from pausepoint.engine.constants import NS_SEPARATOR
from pausepoint.engine.errors import CallRefusedError, GraphInterrupt, QuestionChangedError, Refusal
from pausepoint.engine.execution.arguments import Arguments, attributes_digest
from pausepoint.engine.execution.run import TaskScope
from pausepoint.engine.topology.plan import Graph
from pausepoint.engine.tuples import NamedTuple

# What became of a slot when a call came with other input.
_REPLACEMENT: Final = "replacement"
_ACCEPTED: Final = "accepted"

_REMEDY: Final = (
    "If the input differs each time, as a time or an id does, resume with --accept-changes (in "
    "Python, accept_changes=True) to go on with the earlier call and its old input, or compute it "
    "in a @task."
)
_claiming = Lock()


class _Call(NamedTuple):
    digest: str
    nodes: list[str]
    input: Any
    attributes: str
    """A digest of those of its arguments that have no `repr`."""

    @property
    def stored(self) -> str:
        return NS_SEPARATOR.join([self.digest, *self.nodes])


class Slot(NamedTuple):
    name: str
    tries: int
    """How many calls of this start of the node have had it before, and failed."""
    reopen: Callable[[], None]
    """Its call failed, so the next call with the same input is a retry, and takes its place."""


def claim_graph_slot(scope: TaskScope, graph: Graph, input: Any) -> str:
    """Of its input only what the graph stores counts, since a node often passes its whole state."""
    plan = graph.plan
    if isinstance(input, dict) and not plan.is_root:
        counted = plan.input_keys.keys() - plan.untracked
        input = {key: value for key, value in input.items() if key in counted}
    return claim_slot(scope, "", input, [*plan.nodes]).name


def claim_slot(scope: TaskScope, prefix: str, input: Any, nodes: list[str] | None = None) -> Slot:
    """A `@task` has its name as `prefix`, and a graph is told from others by its `nodes`."""
    key = scope.part, MEMO_CALL + prefix
    bare: list[Any] = []
    with _claiming:
        if (slots := scope.per_attempt.get(key)) is None:
            slots = scope.per_attempt[key] = _Slots(scope, prefix)
        whole, input = input, slots.arguments.shortened(input, bare)
    digest = value_digest(input if nodes is None else [nodes, input], scope.task.id, bare)
    if nodes is not None and slots.has_free and not slots.has(digest):
        # A stored slot may have the digest of a graph's input with its long lists in full.
        in_full = value_digest([nodes, whole], scope.task.id)
        digest = in_full if slots.has(in_full) else digest
    call = _Call(digest, nodes or [], input, attributes_digest(bare, scope.task.id))
    with _claiming:
        slot: Slot = slots.claim(call)
    return slot


def keep(scope: TaskScope, key: str, value: Any) -> None:
    """Note something for the node's next start, also after a kill."""
    if scope.run.recorder is not None:
        scope.run.recorder.record_memo(scope.task, key, value)
    scope.task.remember(key, value)


def note_graph_finished(scope: TaskScope, call_ns: str) -> None:
    if scope.task.graph is None:
        scope.task.remember(MEMO_RESULT + call_ns, None)


class _Slots:
    def __init__(self, scope: TaskScope, prefix: str) -> None:
        # The scope holds this. A cycle would keep the run's messages from its thread's next run.
        self._scope: TaskScope = proxy(scope)
        self._prefix = scope.part + prefix
        recorder = scope.run.recorder
        self.arguments = Arguments(recorder.loaded_start if recorder else None)
        self._task_name = prefix.removesuffix(":")
        self._memo = scope.task.track().memo
        if scope.run.context.plan.managed and MEMO_REMAINING not in self._memo:
            keep(scope, MEMO_REMAINING, scope.run.position.remaining_steps)
        self._by_digest: defaultdict[str, deque[int]] = defaultdict(deque)
        self._failed: dict[str, list[tuple[int, int]]] = {}
        """By digest, the slots that are open again, each with its `tries`."""
        self._count = 0
        while (stored := self._memo.get(self._key(self._count))) is not None:
            attributes = self._memo.get(self._key(self._count, "="), "")
            digest = self._compared(stored.partition(NS_SEPARATOR)[0], attributes)
            self._by_digest[digest].append(self._count)
            self._count += 1
        self._free = dict.fromkeys(range(self._count))
        """The slots of earlier starts that no call of this one has taken, in order."""
        self._lent: set[int] = set()
        """Those that calls with other input have taken, since the changes were accepted."""

    def _key(self, number: int, suffix: str = "") -> str:
        return f"{MEMO_CALL}{self._prefix}{number}{suffix}"

    def _compared(self, digest: str, attributes: str) -> str:
        return digest + attributes if MEMO_EDITED in self._memo else digest

    def _note(self, number: int, call: _Call) -> None:
        if call.attributes or self._key(number, "=") in self._memo:
            keep(self._scope, self._key(number, "="), call.attributes)
        keep(self._scope, self._key(number), call.stored)

    def _fate(self, number: int) -> str | None:
        return self._memo.get(self._key(number, "?"))

    def _set_fate(self, number: int, fate: str | None) -> None:
        keep(self._scope, self._key(number, "?"), fate)

    @property
    def has_free(self) -> bool:
        return bool(self._free)

    def has(self, digest: str) -> bool:
        return bool(self._by_digest.get(digest))

    def claim(self, call: _Call) -> Slot:
        matching, tries = self._by_digest[self._compared(call.digest, call.attributes)], 0
        while matching and matching[0] not in self._free:
            if matching.popleft() in self._lent and not any(map(self._free.__contains__, matching)):
                raise self._take_back()
        if matching:
            if self._fate(number := matching.popleft()) == REPLACED:
                self._set_fate(number, None)  # The other call was new work, beside this one.
        elif failed := self._failed.get(call.digest):
            number, tries = failed.pop()
        elif (earlier := self._first_free()) is None:
            number = self._add(call)
        else:
            number = self._beside(earlier, call)
        self._free.pop(number, None)
        reopen = partial(self._reopen, call.digest, number, tries + 1)
        return Slot(f"{self._prefix}{number}", tries, reopen)

    def _reopen(self, digest: str, number: int, tries: int) -> None:
        self._failed.setdefault(digest, []).append((number, tries))

    def _first_free(self) -> int | None:
        return next((number for number in self._free if self._fate(number) != REPLACED), None)

    def _add(self, call: _Call) -> int:
        number, self._count = self._count, self._count + 1
        self._note(number, call)
        return number

    def _beside(self, earlier: int, call: _Call) -> int:
        """The slot of a call that comes where an earlier one had other input."""
        scope, fate = self._scope, self._fate(earlier)
        is_finished = self._is_finished(earlier)
        # A retry policy, or the node's own loop, is not a person who has seen the refusal.
        was_refused = MEMO_REFUSED in self._memo and scope.task.ns not in scope.run.root.refused
        if self._task_name and not is_finished:
            # It runs on the new input, and its own questions and calls are compared one by one.
            self._note(earlier, call)
            return earlier
        was_shown = was_refused or fate == _REPLACEMENT
        if fate == _ACCEPTED or (was_shown and scope.run.root.context.options.accept_changes):
            self._set_fate(earlier, _ACCEPTED)
            self._lent.add(earlier)
            return earlier
        if not was_refused and self._had_same_input(earlier, call):
            raise self._refusal(
                f"{self._caller()} with other nodes than before. Nothing was run. If a deploy "
                "changed that graph, resume with --accept-changes (in Python, accept_changes=True) "
                "to go on where it was. A plain retry runs it from its start."
            )
        if is_finished and not was_refused:
            raise self._refusal(
                f"{self._caller()} with other input than when that call finished. Nothing was run. "
                f"Retry the thread to run it again on the new input{self._others()}. {_REMEDY}"
            )
        if fate == _REPLACEMENT and not is_finished and not scope.is_retry:
            scope.run.root.changed_question = QuestionChangedError(
                f"{self._caller()} with other input again, so the decision was not used and the "
                f"thread waits anew. {_REMEDY}"
            )
        self._set_fate(earlier, REPLACED)
        self._set_fate(number := self._add(call), _REPLACEMENT)
        return number

    def _take_back(self) -> GraphInterrupt:
        for number in self._lent:
            self._set_fate(number, None)
        return self._refusal(
            f"{self._caller()} with the earlier input after all, so the call before it was new "
            "work, and was not run. Retry the thread without accepting changes to run that one."
        )

    def _others(self) -> str:
        finished = {name for name, _ in self._scope.task.track().task_results}
        names = ", ".join(f"{name}()" for name in sorted(finished - {self._task_name}))
        return names and f", and also {names} where the input differs"

    def _refusal(self, why: str) -> GraphInterrupt:
        self._scope.task.remember(MEMO_REFUSED, True)
        self._scope.run.root.refused += (self._scope.task.ns,)
        return self._scope.note_pause(Refusal(CallRefusedError(why)))

    def _had_same_input(self, number: int, call: _Call) -> bool:
        digest, *nodes = str(self._memo[self._key(number)]).split(NS_SEPARATOR)
        if not nodes or nodes == call.nodes:  # With the same nodes the digests would have matched.
            return False
        return digest == value_digest([nodes, call.input], self._scope.task.id)

    def _is_finished(self, number: int) -> bool:
        place = f"{self._prefix}{number}"
        if not self._task_name:
            place, _ = subgraph_namespace(self._scope.task.ns, place, keeps_state=False)
        return MEMO_RESULT + place in self._memo

    def _caller(self) -> str:
        called = f"the task {self._task_name}()" if self._task_name else "a graph"
        return f"Node {self._scope.task.node.name!r} called {called}"

"""Which earlier call of a graph or a `@task` a call continues, when its node starts again.

Calls are numbered in the order in which they come. Calls made side by side may come in another
order the next time, so each slot also remembers a digest of its input. A call takes the slot that
had its input. Failing that it takes the first free one, since an input may hold a time or an id.
"""

from __future__ import annotations

from collections import defaultdict, deque
from threading import Lock
from typing import Any, Final

from pausepoint.engine.checkpoint.comparing import value_digest
from pausepoint.engine.checkpoint.format import MEMO_CALL, MEMO_EDITED, MEMO_RESULT
from pausepoint.engine.checkpoint.namespaces import subgraph_namespace
from pausepoint.engine.errors import GraphMismatchError
from pausepoint.engine.execution.run import TaskScope

_EXACT_ONLY: Final = MEMO_CALL + "exact"
_OTHER_INPUT: Final = "other input"
_CONFIRMED: Final = "confirmed"
_claiming = Lock()


def claim_slot(scope: TaskScope, prefix: str, call: Any) -> str:
    """`call` is what tells this call from others. Slots that share a `prefix` are counted alike."""
    key = scope.part, MEMO_CALL + prefix
    digest = value_digest(call, scope.task.id)
    with _claiming:
        if (slots := scope.per_attempt.get(key)) is None:
            slots = scope.per_attempt[key] = _Slots(scope, scope.part + prefix)
        slot: str = slots.claim(digest)
    return slot


def require_same_input(scope: TaskScope, call_ns: str) -> None:
    """A paused graph goes on with the input that it had, and would leave an edit of that unseen."""
    memo, node = scope.task.track().memo, scope.task.node.name
    if (call_ns, _OTHER_INPUT) in scope.per_attempt and memo.pop(MEMO_EDITED, False):
        raise GraphMismatchError(
            f"The edit changed the input of the graph that node {node!r} calls, but that graph is "
            "paused on the input it had. It was not run. Undo the edit, or edit that graph itself "
            f"(pausepoint edit THREAD --subgraph {node}), then retry."
        )


def is_outdated(scope: TaskScope, slot: str, name: str) -> bool:
    """Whether a finished `@task` is to run again, because an edit has changed its arguments.

    Its old result would be wrong, and running it again may repeat a side effect. So the first start
    after the edit fails, and a retry is taken as the reviewer's word.
    """
    edited = scope.task.track().memo.get(MEMO_EDITED)
    if not edited or _place(scope, slot) not in scope.per_attempt:
        return False
    if edited != _CONFIRMED:
        scope.task.remember(MEMO_EDITED, _CONFIRMED)
        raise GraphMismatchError(
            f"The edit changed the arguments of the task {name}(), which has already run. Retry "
            "the thread to run it, and others like it, on the new arguments. Or undo the edit."
        )
    return True


def keep_result(scope: TaskScope, slot: str, result: Any) -> None:
    """Note what a `@task` returned and, if it took another input's slot, the input that it had."""
    entries = {MEMO_RESULT + slot: result}
    if digest := scope.per_attempt.get(_place(scope, slot)):
        entries[MEMO_CALL + slot] = digest
    for key, value in entries.items():
        _keep(scope, key, value)


def _keep(scope: TaskScope, key: str, value: Any) -> None:
    if scope.run.recorder is not None:
        scope.run.recorder.record_memo(scope.task, key, value)
    scope.task.remember(key, value)


def _place(scope: TaskScope, slot: str) -> tuple[str, str]:
    """Where an attempt notes the digest of a call that took the slot of another input."""
    return subgraph_namespace(scope.task.ns, slot, keeps_state=False)[0], _OTHER_INPUT


class _Slots:
    def __init__(self, scope: TaskScope, prefix: str) -> None:
        self._scope, self._prefix = scope, prefix
        self._memo = scope.task.track().memo
        self._by_digest: defaultdict[str, deque[int]] = defaultdict(deque)
        self._count = 0
        while (digest := self._memo.get(self._key(self._count))) is not None:
            self._by_digest[digest].append(self._count)
            self._count += 1
        self._free = dict.fromkeys(range(self._count))
        """The slots of earlier starts that no call of this one has taken, in order."""

    def _key(self, number: int) -> str:
        return f"{MEMO_CALL}{self._prefix}{number}"

    def claim(self, digest: str) -> str:
        if matching := self._by_digest.get(digest):
            if (number := matching.popleft()) not in self._free:
                raise self._mixed_up()
            del self._free[number]
        elif self._free and _EXACT_ONLY not in self._memo:
            del self._free[number := next(iter(self._free))]
            self._scope.per_attempt[_place(self._scope, f"{self._prefix}{number}")] = digest
        else:
            number = self._add(digest)
        return f"{self._prefix}{number}"

    def _add(self, digest: str) -> int:
        number, self._count = self._count, self._count + 1
        _keep(self._scope, self._key(number), digest)
        return number

    def _mixed_up(self) -> GraphMismatchError:
        self._scope.task.remember(_EXACT_ONLY, True)
        return GraphMismatchError(
            f"Node {self._scope.task.node.name!r} made a new call before one that it had made "
            "earlier, and the new call was given that one's result. Retry the thread: calls will "
            "then be matched by their input alone."
        )

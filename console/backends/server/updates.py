"""Edits, skips and rejections, through the server's `update_state`.

That call acts as a node: it keeps only the pending nodes that follow from that node's edges, and
passes values through reducers that the API does not show. So each change is first tried on a copy
of the thread, and is made only if the result there is what the reviewer asked for.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Final

from pausepoint.console.backends.server.connection import Json, OvertakenError, ServerFailedError
from pausepoint.console.backends.server.states import ServerState
from pausepoint.console.backends.server.threads import (
    SCRATCH,
    ServerThread,
    Threads,
    checkpoint_of,
)
from pausepoint.console.backends.updates import RequestedChange, would_lose
from pausepoint.console.review.errors import FieldError, RequestError
from pausepoint.console.review.forms import check
from pausepoint.console.review.requests import Place
from pausepoint.console.review.views import Preview
from pausepoint.engine.constants import END, MISSING, ROOT, START
from pausepoint.engine.errors import InvalidUpdateError, StorageError
from pausepoint.engine.proposals.calls import calls_of
from pausepoint.engine.tuples import NamedTuple

_MOST_ENDS: Final = 20
_CANDIDATES: Final = 4


class Update(NamedTuple):
    """One call of `update_state`."""

    values: Any
    as_node: str


class Plan(NamedTuple):
    change: RequestedChange
    updates: list[Update]
    preview: Preview


def plan(threads: Threads, thread: ServerThread, change: RequestedChange) -> Plan:
    if change.is_empty:
        return Plan(change, [], change.preview({}, change.pending))
    change = change._replace(is_branch=change.is_branch or thread.repeats_step)
    at = change.state.place if change.is_branch else Place(change.state.ns)
    state = threads.require_state(thread.id, at, subgraphs=True)
    _require_fit(thread, change)
    if not change.is_branch:
        _require_nothing_lost(thread.id, state, change.as_node)
    with _trial(threads, thread.id) as trial:
        updates, result = [], state
        if change.replaced:
            candidates = _candidates(threads, thread, state)
            as_node = trial.node_that_keeps(state, change.pending, candidates)
            update, result = trial.replacing(state, change.replaced, as_node)
            updates.append(update)
        if change.as_node is not None:
            output = change.output.get(ROOT, change.output or None)
            updates.append(Update(output, change.as_node))
            result = trial.apply(result, updates[-1])
    return Plan(change, updates, change.preview(result.values, result.next))


def apply(threads: Threads, thread_id: str, update: Update, at: Place) -> None:
    """Without a checkpoint id this goes on top of the head, and so discards nobody's edit."""
    with threads.connection.client() as client:
        client.threads.update_state(
            thread_id, update.values, as_node=update.as_node, checkpoint=checkpoint_of(at)
        )


def carry_out(threads: Threads, thread_id: str, plan: Plan) -> None:
    ns, parent = plan.change.state.ns, plan.change.state.id
    for number, update in enumerate(plan.updates):
        starts_branch = plan.change.is_branch and number == 0
        apply(threads, thread_id, update, Place(ns, parent if starts_branch else None))
        head = threads.require_state(thread_id, Place(ns))
        if head.parent_id != parent and not starts_branch:
            raise OvertakenError(
                f"Your app changed thread {thread_id!r} at the same moment. Your change was "
                "stored too, and nothing was run by it. Review the thread again."
            )
        parent = head.id


def end(threads: Threads, thread_id: str) -> ServerState | None:
    """One `END` is not enough: it triggers deferred nodes, and what follows finished tasks."""
    for _ in range(_MOST_ENDS):
        if not (head := threads.state(thread_id)) or not head.tasks:
            return head
        apply(threads, thread_id, Update(None, END), Place())
    raise RequestError(f"The server keeps work pending in thread {thread_id!r}. Nothing was run.")


class Trial:
    """A copy of a thread, on which updates are tried from any checkpoint."""

    def __init__(self, threads: Threads, copy_id: str) -> None:
        self._threads = threads
        self._copy_id = copy_id

    def apply(self, state: ServerState, update: Update) -> ServerState:
        try:
            apply(self._threads, self._copy_id, update, Place(state.ns, state.id))
            return self._threads.require_state(self._copy_id, Place(state.ns))
        except ServerFailedError:
            raise InvalidUpdateError(
                "The graph refused this change: a reducer, a router or a validator raised, and the "
                "server's own log has the cause. Nothing was changed."
            ) from None

    def node_that_keeps(
        self, state: ServerState, pending: tuple[str, ...], candidates: list[str]
    ) -> str:
        for node in candidates:
            with suppress(InvalidUpdateError):
                if sorted(self.apply(state, Update(None, node)).next) == sorted(pending):
                    return node
        lost = ", ".join(map(repr, dict.fromkeys(pending))) or "the end"
        raise RequestError(
            f"On a server this edit would lose track of {lost}, since no single node's edges lead "
            "there. Nothing was changed. Edit the checkpoint before, or skip as a node."
        )

    def replacing(
        self, state: ServerState, wanted: Json, as_node: str
    ) -> tuple[Update, ServerState]:
        """Each key has several forms to be sent in, of which its reducer decides the right one."""
        forms = {key: _forms(state.values.get(key), value) for key, value in wanted.items()}
        while True:
            values = {key: each[0] for key, each in forms.items()}
            update = Update(values.get(ROOT, values), as_node)
            try:
                result = self.apply(state, update)
                wrong = [key for key in wanted if not _agree(result.values.get(key), wanted[key])]
            except InvalidUpdateError:
                if not (wrong := [key for key in wanted if len(forms[key]) > 1]):
                    raise
            if not wrong:
                return update, result
            for key in wrong:
                forms[key] = forms[key][1:]
                if not forms[key]:
                    raise InvalidUpdateError(
                        f"The server would not store {key!r} as you gave it. Nothing was changed."
                    )


@contextmanager
def _trial(threads: Threads, thread_id: str) -> Iterator[Trial]:
    with threads.connection.client() as client:
        copy_id = client.threads.copy(thread_id)["thread_id"]
    try:
        with threads.connection.client() as client:
            client.threads.update(copy_id, metadata={SCRATCH: True})
        yield Trial(threads, copy_id)
    finally:
        with suppress(StorageError), threads.connection.client() as client:
            client.threads.delete(copy_id)


def _candidates(threads: Threads, thread: ServerThread, state: ServerState) -> list[str]:
    """The nodes that an edit could be made as: those that ran last, then any with an edge."""
    step = threads.last_step(thread.id, state)
    shape = state.view(thread.shape).shape
    pending = {task.node for task in state.tasks} or {END}
    edges = shape["edges"] if shape else []
    nodes = [
        *([thread.record["as_node"]] if "as_node" in thread.record else ()),
        *(task.node for task in (step.tasks if step else ())),
        *(edge[0] for edge in edges if edge[1] in pending and not edge[2]),
        *(() if step else (START,)),
    ]
    return list(dict.fromkeys(nodes))[:_CANDIDATES]


def _forms(old: Any, new: Any) -> list[Any]:
    """A key without a reducer would store `__overwrite__` itself, and others need it.

    Past its reducer a message would stay a dict, so a conversation is changed by message ids.
    """
    if not (_is_conversation(old) and isinstance(new, list)):
        return [{"__overwrite__": new}, new]
    was = {message["id"]: message for message in old}
    kept = {message.get("id") for message in new if isinstance(message, dict)}
    removed = [{"type": "remove", "id": each, "content": ""} for each in was if each not in kept]
    changed = [
        each for each in new if not isinstance(each, dict) or was.get(each.get("id")) != each
    ]
    everything = {"type": "remove", "id": "__remove_all__", "content": ""}
    return [[*removed, *changed], [everything, *new]]


def _is_conversation(value: Any) -> bool:
    """Whether a value is a list of langchain's messages, as the server writes them."""
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(each, dict) and each.get("id") for each in value)
        and all("additional_kwargs" in each for each in value)
    )


def _agree(stored: Any, wanted: Any) -> bool:
    """A message gains an id and empty fields as it is stored."""
    if not (_is_conversation(stored) and isinstance(wanted, list)):
        return bool(stored == wanted)
    return len(stored) == len(wanted) and all(
        isinstance(given, dict)
        and given.get("content") == message["content"]
        and given.get("id") in (None, message["id"])
        and calls_of(given) == calls_of(message)
        for message, given in zip(stored, wanted, strict=True)
    )


def _require_fit(thread: ServerThread, change: RequestedChange) -> None:
    """LangGraph stores a value of the wrong type."""
    schema = thread.graph.state_schema if thread.graph and not change.state.ns else {}
    for key, value in change.replaced.items():
        declared = schema.get("properties", {}).get(key)
        old = change.values.get(key, MISSING)
        if not isinstance(declared, dict) or _is_conversation(old):
            continue
        declared = {**declared, "$defs": schema.get("$defs", {})}
        if (problem := _misfit(value, declared)) and (old is MISSING or not _misfit(old, declared)):
            raise InvalidUpdateError(
                f"{key!r} would not fit its declared type: {problem} Nothing was changed."
            )


def _misfit(value: Any, schema: Json) -> FieldError | None:
    try:
        check(value, schema)
    except FieldError as error:
        return error
    return None


def _require_nothing_lost(thread_id: str, state: ServerState, as_node: str | None) -> None:
    """An update forgets what the tasks of the step have done, so that they would do it again."""
    tasks, wait = state.tasks, "Let the step finish first."
    finished = [task.node for task in tasks if task.result is not None]
    if finished and as_node != END:
        raise would_lose(thread_id, f"what {finished[0]!r} has done in this step", wait)
    under_way = [task.node for task in tasks if task.inner]
    if under_way and as_node is None:
        advice = "Edit the state of that subgraph."
        raise would_lose(thread_id, f"the progress of {under_way[0]!r}", advice)
    others = [task.node for task in tasks if as_node not in (None, END, task.node)]
    if others and len(others) < len(tasks):
        raise would_lose(thread_id, f"the pending node {others[0]!r}", wait)

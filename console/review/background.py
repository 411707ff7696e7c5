"""How a waiting thread came to be as it is."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Final

from pausepoint.console.review.backend import Backend
from pausepoint.console.review.diff import Change, diff_states
from pausepoint.console.review.log import actions_decided, awaits_another, in_effect, with_values
from pausepoint.console.review.requests import Place
from pausepoint.console.review.views import Notice, State, ThreadView
from pausepoint.engine.checkpoint.threads import Approval, Decision, Thread
from pausepoint.engine.errors import UnknownCheckpointError
from pausepoint.engine.tuples import NamedTuple

_RESUMES: Final = ("approve", "answer", "replay", "supersede")
_RECENT_DECISIONS: Final = 20


class Background(NamedTuple):
    edits: list[tuple[Decision, list[Change]]]
    """Those made since the run paused, newest first."""
    previous: State | None
    """The pause before this one."""
    changes: list[Change]
    """From that pause to now."""
    latest: Decision | None
    queued: list[Change]
    """What an edit that waits for a worker is to change."""


def read_background(backend: Backend, view: ThreadView) -> Background:
    recent = list(islice(backend.decisions(view.thread_id), _RECENT_DECISIONS))
    edits, previous, queued = [], None, []
    for decision in in_effect(recent):
        if decision.action in ("edit", "skip") and decision.after:
            full = with_values(backend, decision)
            changed = diff_states(full.before, full.after)
            if view.thread.queued and decision is recent[0]:
                queued = changed
            else:
                edits.append((full, changed))
        elif decision.action in _RESUMES and decision.checkpoint_id != view.head.id:
            if decision.action == "answer" and any(question.edited for question in view.open):
                continue  # That was an answer to the present pause, from before the edit.
            previous = stored_state(backend, view.thread_id, Place("", decision.checkpoint_id))
            break
    changes = diff_states(previous.values, view.head.values) if previous else []
    return Background(edits, previous, changes, recent[0] if recent else None, queued)


def cut_short_notices(backend: Backend, thread: Thread) -> Iterator[Notice]:
    """For a pause whose nodes may act twice: a copy's, or one that an edit made of a broken run."""
    if thread.status != "paused":
        return
    resumed: set[str] = set()
    for entry in in_effect(backend.decisions(thread.thread_id)):
        if entry.action in ("supersede", "replay", "reject", "delete"):
            return
        if entry.action in ("approve", "answer", "retry") and not awaits_another(entry):
            resumed |= {*entry.nodes, *(each.path[0] for each in actions_decided(entry))}
            if resumed.issuperset(thread.next):
                return
        run = entry.details.get("cut_short")
        # A decision on one part of the pause leaves the other parts in doubt.
        if run and (not resumed or set(run["nodes"]) & set(thread.next) - resumed):
            nodes = ", ".join(map(repr, dict.fromkeys(run["nodes"]))) or "a node"
            yield Notice(
                "cut short",
                f"The run was edited while {run['status']}, and {nodes} may already have acted. "
                "No rule approves it.",
            )
            return
        if entry.action in ("fork", "import"):
            yield from _fork_notices(backend, thread, entry, resumed)
            return


def _fork_notices(
    backend: Backend, thread: Thread, fork: Decision, resumed: set[str]
) -> Iterator[Notice]:
    """The source may have run the copied step, crashed in it, or be about to run it."""
    start = stored_state(backend, thread.thread_id, Place("", fork.checkpoint_id))
    copied = [task.node for task in start.tasks] if start else thread.next
    if nodes := [each for each in copied if each in thread.next and each not in resumed]:
        named = ", ".join(map(repr, dict.fromkeys(nodes)))
        kind = "a fork" if fork.action == "fork" else "an imported copy"
        yield Notice(
            "fork",
            f"It is {kind}, and {named} may already have acted in the original. "
            "No rule approves it.",
        )


def counted_answers(backend: Backend, thread: Thread) -> dict[Approval, Decision]:
    """An approval holds only a digest of its answer. The answer is in the log."""
    wanted = {(each.reviewer, each.question): each for each in thread.approvals if each.question}
    found: dict[Approval, Decision] = {}
    entries = filter(awaits_another, backend.decisions(thread.thread_id))
    while wanted and (entry := next(entries, None)):
        if own := [key for name in entry.after if (key := (entry.reviewer, name)) in wanted]:
            found |= dict.fromkeys(map(wanted.pop, own), with_values(backend, entry))
    return found


def stored_state(
    backend: Backend, thread_id: str, at: Place, thread: Thread | None = None
) -> State | None:
    """None if it was pruned, or belongs to a subgraph that stores no checkpoints."""
    with suppress(UnknownCheckpointError):
        return backend.get_state(thread_id, at, thread)
    return None


def waiting_states(backend: Backend, view: ThreadView) -> list[State]:
    """The heads of the subgraphs in which something waits."""
    found = (stored_state(backend, view.thread_id, Place(ns), view.thread) for ns in view.subgraphs)
    return [state for state in found if state]

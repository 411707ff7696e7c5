"""What each step did and used, for finding the one that failed, was slow or was costly."""

from collections.abc import Iterable, Iterator
from typing import Any

from pausepoint.console.review.backend import Backend
from pausepoint.console.review.values import as_message, brief, items_of, value_at
from pausepoint.engine.checkpoint.records import HistoryEntry, NodeUsage, Write
from pausepoint.engine.checkpoint.threads import Thread
from pausepoint.engine.tuples import NamedTuple


class StepSummary(NamedTuple):
    gist: str
    """The tools called, or the start of the text written."""
    error: str | None
    """From a tool message, or the failure of the step that starts here."""
    seconds: float | None
    """None where the source does not record it."""
    input_tokens: int
    output_tokens: int

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


def recorded(entry: HistoryEntry) -> StepSummary:
    """What an entry tells before its step's writes have been read."""
    seconds = max((each.seconds for each in entry.usage), default=None)
    read = sum(each.input_tokens for each in entry.usage)
    written = sum(each.output_tokens for each in entry.usage)
    return StepSummary("", None, seconds, read, written)


def summarize(backend: Backend, thread: Thread, entry: HistoryEntry) -> StepSummary:
    """This reads what the step wrote."""
    writes = backend.get_writes(thread.thread_id, entry) if entry.keys else []
    messages = list(_messages(writes))
    failed = (each for each in messages if value_at(each, ("status",)) == "error")
    error = next((brief(value_at(each, ("content",)), 200) for each in failed), None)
    if thread.failure and (entry.ns, entry.id) == ("", thread.checkpoint_id):
        node, kind, message, _ = thread.failure
        error = f"{node or 'the next step'} raised {kind}: {brief(message, 200)}"
    used, answered = recorded(entry), messages if entry.source == "loop" else []
    read = used.input_tokens or _tokens(answered, "input_tokens")
    written = used.output_tokens or _tokens(answered, "output_tokens")
    return StepSummary(_gist(writes, messages), error, used.seconds, read, written)


def totals(steps: Iterable[HistoryEntry]) -> dict[str, NodeUsage]:
    """What each node used over these steps."""
    found: dict[str, NodeUsage] = {}
    for node, seconds, read, written in (usage for entry in steps for usage in entry.usage):
        was = found.get(node) or NodeUsage(node, 0.0)
        found[node] = NodeUsage(
            node, was.seconds + seconds, was.input_tokens + read, was.output_tokens + written
        )
    return found


def _messages(writes: list[Write]) -> Iterator[Any]:
    for _, value in writes:
        yield from filter(as_message, items_of(value) or (value,))


def _tokens(messages: list[Any], name: str) -> int:
    """By the last message alone, since a node may return the whole conversation."""
    number = value_at(messages[-1], ("usage_metadata", name)) if messages else 0
    return number if isinstance(number, int) else 0


def _gist(writes: list[Write], messages: list[Any]) -> str:
    if messages and (last := as_message(messages[-1])):
        calls = [brief(value_at(call, ("name",)), 40) for call in last.tool_calls]
        return f"→ {', '.join(calls)}" if calls else brief(last.text)
    return next((brief(value) for _, value in writes if isinstance(value, str) and value), "")

"""Reads what a node returned, or a caller passed, as writes and targets."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import TYPE_CHECKING, Any

from pausepoint.engine.checkpoint.records import Write
from pausepoint.engine.checkpoint.tasks import Target
from pausepoint.engine.constants import INTERRUPT, PARENT, ROOT
from pausepoint.engine.errors import InvalidUpdateError, refuse_foreign
from pausepoint.engine.primitives import Command, Send
from pausepoint.engine.runtime.frame import checked_targets
from pausepoint.engine.topology.schema import values_of

if TYPE_CHECKING:
    from pausepoint.engine.graph.plan import Plan


def read_output(
    plan: Plan, output: Any, keys: Container[str], author: str
) -> tuple[list[Write], list[Target]]:
    """The writes to `keys`, and where to go. A Command for the parent is a write to `PARENT`."""
    writes: list[Write] = []
    goto: list[Target] = []
    steers = isinstance(output, (list, tuple)) and any(
        isinstance(x, (Command, Send)) for x in output
    )
    for part in output if steers else (output,):
        if isinstance(part, Send):
            goto.append(part)
        elif not isinstance(part, Command):
            writes += [write for write in read_update(plan, part, author) if write[0] in keys]
        elif part.graph == PARENT:
            writes.append((PARENT, [part.update, targets_of(part)]))
        elif part.graph is not None:
            raise InvalidUpdateError(
                f"A Command's `graph` can only be Command.PARENT, but {author} gave {part.graph!r}."
            )
        else:
            updates = (
                part.update if _is_pairs(part.update) else read_update(plan, part.update, author)
            )
            writes += [(key, value) for key, value in updates if key in keys]
            goto += targets_of(part)
    return writes, checked_targets(goto)


def read_update(plan: Plan, update: Any, author: str) -> list[Write]:
    if update is None:
        return []
    for part in update[:1] if isinstance(update, list) else (update,):
        refuse_foreign(part)
    if plan.is_root:
        return [(ROOT, update)]
    is_runnable = hasattr(update, "invoke")
    values = update if isinstance(update, dict) else None if is_runnable else values_of(update)
    if values is None:
        hint = " Make the function `async def`." if hasattr(update, "__await__") else ""
        raise InvalidUpdateError(
            f"Expected a dict of the keys to update from {author}, but got a "
            f"{type(update).__name__}.{hint}"
        )
    for question in values.get(INTERRUPT) or ():
        refuse_foreign(question)
    return list(values.items())


def targets_of(command: Command[Any]) -> list[Any]:
    goto = command.goto
    return [] if goto is None else [goto] if isinstance(goto, (str, Send)) else list(goto)


def _is_pairs(update: Any) -> bool:
    return isinstance(update, (list, tuple)) and all(
        isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[0], str) for pair in update
    )


def as_result(plan: Plan, writes: Sequence[Write]) -> Any:
    """Writes as a snapshot or a `tasks` event shows them."""
    if plan.is_root:
        return next((value for key, value in writes if key == ROOT), None)
    grouped: dict[str, list[Any]] = {}
    for key, value in writes:
        if key in plan.state_keys:
            grouped.setdefault(key, []).append(value)
    return {key: each[0] if len(each) == 1 else {"$writes": each} for key, each in grouped.items()}

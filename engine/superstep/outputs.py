"""Reads what a node returned, or a caller passed, as writes and targets."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import Any

from pausepoint.engine.checkpoint.format import Target
from pausepoint.engine.checkpoint.records import Write
from pausepoint.engine.constants import END, INTERRUPT, MISSING, PARENT, PREVIOUS, ROOT, plain_name
from pausepoint.engine.errors import EmptyInputError, InvalidUpdateError, refuse_foreign, suggest
from pausepoint.engine.primitives import Command, Send
from pausepoint.engine.topology.plan import Plan
from pausepoint.engine.topology.schema import values_of


def read_input(plan: Plan, input: Any) -> tuple[list[Write], list[Target]]:
    if input is None:
        raise EmptyInputError("There is no input, and no stored run to continue.")
    if not isinstance(input, Command):
        return read_output(plan, input, plan.input_keys, "the input")
    if input.graph is not None:
        raise InvalidUpdateError("A Command given as input has no parent graph to go to.")
    if input.update is None and not input.goto and input.resume is MISSING:
        raise EmptyInputError("The Command is empty: give it `resume`, `update` or `goto`.")
    return read_output(plan, input, plan.state_keys, "the input")


def read_output(
    plan: Plan, output: Any, keys: Container[str], author: str
) -> tuple[list[Write], list[Target]]:
    """The writes to `keys`, and where to go. A Command for the parent is a write to `PARENT`."""
    writes: list[Write] = []
    goto: list[Target] = []
    is_several = isinstance(output, (list, tuple)) and _steers(output)
    for part in output if is_several else (output,):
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
            update = part.update
            pairs = update if _is_pairs(update) else read_update(plan, update, author)
            writes += [(key, value) for key, value in pairs if key in keys]
            goto += targets_of(part)
    return writes, checked_targets(plan, goto, author)


def _steers(parts: Sequence[Any]) -> bool:
    return any(isinstance(part, (Command, Send)) for part in parts)


def checked_targets(plan: Plan, targets: Iterable[Target], author: str) -> list[Target]:
    """A mistyped target must fail the run: ending that branch would skip the step it names."""
    checked = []
    for target in targets:
        if type(target) is not str and type(target) is not Send:
            target = _plain_target(target)
        name = target if isinstance(target, str) else target.node
        if name not in plan.nodes and target != END:
            if name == END:
                raise InvalidUpdateError("A Send needs a node to run, and END is not one.")
            raise InvalidUpdateError(
                f"There is no node {name!r}, which {author} goes to. {suggest(name, plan.nodes)}"
            )
        checked.append(target)
    return checked


def _plain_target(target: Any) -> Target:
    if isinstance(target, str):
        return plain_name(target)
    if isinstance(target, Send):
        return Send(target.node, target.arg)
    refuse_foreign(target)
    raise TypeError(f"Expected a node's name or a Send to go to, but got {target!r}.")


def read_update(plan: Plan, update: Any, author: str) -> list[Write]:
    if update is None:
        return []
    if type(update) is dict and not plan.is_root and INTERRUPT not in update:
        return [*update.items()]
    for part in update[:1] if isinstance(update, list) else (update,):
        refuse_foreign(part)
    if plan.is_entrypoint:
        # An edit names the keys that it changes, or else stands for what the function returns.
        is_keyed = type(update) is dict and update and plan.channels.keys() >= update.keys()
        return [*update.items()] if is_keyed else [(ROOT, update), (PREVIOUS, update)]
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
    if isinstance(questions := values.get(INTERRUPT), (list, tuple)):
        for question in questions:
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

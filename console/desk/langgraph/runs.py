"""One run on LangGraph, from the claim to the record of how it stopped."""

from __future__ import annotations

import traceback
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Final

from langgraph.types import Command
from pydantic import ValidationError

from pausepoint.console.desk.engines import Act, Launch
from pausepoint.console.desk.errors import DeskError
from pausepoint.console.desk.langgraph.binding import Binding, withheld
from pausepoint.console.desk.langgraph.claims import Claim
from pausepoint.console.desk.langgraph.holds import HeldTasks
from pausepoint.console.desk.langgraph.streams import Stream
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.checkpoint.threads import (
    Breakpoints,
    Decision,
    DecisionKind,
    Failure,
    Status,
)
from pausepoint.engine.constants import MISSING, START
from pausepoint.engine.errors import NotPausedError, UnknownInterruptError
from pausepoint.engine.topology.schema import defaults_of, field_types
from pausepoint.storage.langgraph.standing import Standing
from pausepoint.storage.threads import joined_breakpoints

_CUT_SHORT: Final = ("crashed", "cancelled")
_MAX_RETRIES: Final = 100


def run(binding: Binding, act: Act, launch: Launch, stream: Stream) -> None:
    """Blocks. A refusal is raised before anything is stored."""
    if launch.ns:
        raise DeskError(
            "LangGraph replays a subgraph only from its start. Nothing was run. Replay from the "
            "outer checkpoint that started it."
        )
    with Claim.taken(binding.reader, binding.known, act) as claim:
        standing, thread = claim.standing, claim.thread
        head = standing.root.stored if standing else None
        if head and launch.checkpoint_id == head.id:
            launch = launch._replace(checkpoint_id=None)
        resuming = launch.input is MISSING and not launch.checkpoint_id
        if launch.input is MISSING:
            act.require_withheld()
        _require_context(binding, act)
        if resuming and thread and thread.status in ("done", "rejected"):
            raise NotPausedError(
                f"Thread {act.thread_id!r} is {thread.status}: nothing is pending."
            )
        _remember(claim, binding, launch)
        before = joined_breakpoints(binding.known.before, claim.settings.interrupt_before)
        after = joined_breakpoints(binding.known.after, claim.settings.interrupt_after)
        after = "*" if launch.single_step else after
        config = binding.config(act, head)
        if launch.checkpoint_id:
            config["configurable"]["checkpoint_id"] = launch.checkpoint_id

        with binding.writing(act, standing, claim.advance) as saver:
            if standing:
                binding.state(saver, config)  # Whatever cannot be loaded is refused here.
            given = None if launch.input is MISSING else launch.input
            if resuming and standing:
                answers = launch.answers or _lost_answers(binding, claim, standing)
                given = _resume(standing, answers)
                holds = HeldTasks(saver, standing.root, answers, passing=not launch.answers)
                config["callbacks"] = [holds] if holds.held else []
            claim.recheck()
            claim.begin(_decision(claim, launch))
            error: BaseException | None = None
            try:
                stream.drive(
                    binding.on(saver),
                    given,
                    binding.is_async,
                    config=config,
                    context=act.context,
                    interrupt_before=before,
                    interrupt_after=after,
                )
            except BaseException as raised:
                error = raised
                raise
            finally:
                stopped = claim.current(replace(binding.known, before=before, after=after))
                claim.finish(stopped, *_ending(stopped, error, stream.cancelled))


def added(compiled: Breakpoints, wanted: Breakpoints) -> Breakpoints:
    """Only these are remembered, so that later changes to the graph's own still count."""
    if wanted == "*":
        return () if compiled == "*" else "*"
    return tuple(node for node in wanted if compiled != "*" and node not in compiled)


def _remember(claim: Claim, binding: Binding, launch: Launch) -> None:
    act, known = claim.act, binding.known
    claim.settings = claim.settings._replace(
        recursion_limit=act.config.get("recursion_limit", claim.settings.recursion_limit),
        withheld=withheld(act),
        context=tuple(act.context or ()),
    )
    if launch.breakpoints:
        claim.settings = claim.settings._replace(
            interrupt_before=added(known.before, launch.breakpoints[0]),
            interrupt_after=added(known.after, launch.breakpoints[1]),
        )


def _require_context(binding: Binding, act: Act) -> None:
    """LangGraph does not even store that a run had one, so only the graph's schema can tell."""
    if act.context is not None or not (schema := binding.graph.context_schema):
        return
    optional = {*defaults_of(schema), *getattr(schema, "__optional_keys__", ())}
    if needed := [name for name in field_types(schema) if name not in optional]:
        example = ", ".join(f'"{name}": ...' for name in needed)
        raise DeskError(
            f"Graph {binding.known.name!r} takes a context, which LangGraph never stores. Nothing "
            f"was run. Supply it with --context '{{{example}}}'."
        )


def _lost_answers(binding: Binding, claim: Claim, standing: Standing) -> Mapping[str, Any]:
    """Answers that are in the log only: LangGraph stores one when its node has finished."""
    if claim.confidential or not claim.thread or claim.thread.status not in _CUT_SHORT:
        return {}
    waiting = {question.interrupt.id for question in standing.open}
    for decision in binding.reader.list_decisions(claim.act.thread_id, limit=_MAX_RETRIES):
        if decision.action not in ("retry", "breakpoints"):
            given = decision.after if decision.action == "answer" else {}
            return {name: answer for name, answer in given.items() if name in waiting}
    return {}


def _resume(standing: Standing, answers: Mapping[str, Any]) -> Command[Any] | None:
    if not answers:
        return None
    thread = f"Thread {standing.root.stored.thread_id!r}"
    waiting = {question.interrupt.id for question in standing.open}
    if unknown := answers.keys() - waiting:
        raise UnknownInterruptError(
            f"{thread} has no open question {min(unknown)!r}. Nothing was changed."
        )
    if standing.root.stored.format >= 2:
        return Command(resume=dict(answers))
    # These questions have no ids, so the answer goes to the first that is asked.
    answer = next(iter(answers.values()))
    if len(standing.root.unfinished) > 1 or standing.root.inner or answer in (None, {}):
        raise DeskError(
            f"{thread} was paused by a much older LangGraph, and this one cannot match the answer "
            "to its question. Nothing was changed. Replay from the checkpoint before."
        )
    return Command(resume=answer)


def _decision(claim: Claim, launch: Launch) -> Decision | None:
    standing, thread = claim.standing, claim.thread
    if not (standing and thread):
        return None
    if launch.input is not MISSING:
        return None if thread.status in ("done", "rejected") else claim.decision("supersede")
    if launch.checkpoint_id:
        return replace(claim.decision("replay", ()), checkpoint_id=launch.checkpoint_id)
    if launch.answers:
        asked = [each for each in standing.open if each.interrupt.id in launch.answers]
        nodes = [node_path(each.ns)[-1] for each in asked]
        questions = {each.interrupt.id: each.interrupt.value for each in asked}
        return claim.decision("answer", nodes, questions, launch.answers)
    action: DecisionKind = "approve" if thread.status in ("paused", "unfinished") else "retry"
    return claim.decision(action)


def _ending(
    standing: Standing | None, error: BaseException | None, cancelled: bool
) -> tuple[Status | None, Failure | None]:
    thread = standing.thread() if standing else None
    if error is not None:
        # A validator in the graph has refused the answer, and the question is still open.
        if thread and thread.status == "paused" and isinstance(error, ValidationError):
            return None, None
        node = thread.failure.node if thread and thread.failure else None
        lines = "".join(traceback.format_exception(error))
        return "failed", Failure(
            None if node == START else node, type(error).__name__, str(error), lines
        )
    if cancelled and thread and thread.status != "done":
        return "cancelled", None
    return None, None

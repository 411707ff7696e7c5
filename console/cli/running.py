"""The commands that set a graph running, or stop it for good."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from pausepoint.console.cli import bulk, completion, pages
from pausepoint.console.cli.arguments import (
    JSON,
    NAME,
    VERDICT,
    Given,
    expect_option,
    json_option,
    note_option,
    yes_option,
)
from pausepoint.console.cli.completion import thread_argument
from pausepoint.console.cli.invocation import Exit, Invocation, command
from pausepoint.console.cli.selection import checkpoint_option
from pausepoint.console.cli.watching import conclude
from pausepoint.console.desk import (
    MISSING,
    ConfirmationNeededError,
    Desk,
    DeskError,
    Review,
    Run,
    Verdict,
)
from pausepoint.console.project import SettingsError
from pausepoint.console.text import count

T = TypeVar("T")

verbose_option = click.option(
    "--verbose", "-v", is_flag=True, help="Tell of nodes and tokens on stderr as they come."
)
threads_argument = click.argument(
    "thread_ids", metavar="THREAD...", nargs=-1, shell_complete=completion.thread_ids
)
where_option = click.option(
    "--where",
    type=NAME,
    metavar="FILTER",
    help="In place of THREAD: all paused threads that match.",
)
interrupt_option = click.option(
    "--interrupt",
    type=NAME,
    metavar="ID",
    shell_complete=completion.question_ids,
    help="The question that is meant, by the start of its id.",
)


@command()
@click.option(
    "--input", "given", type=JSON, required=True, metavar="JSON|@FILE|-", help="The run's input."
)
@click.option(
    "--thread",
    "thread_id",
    metavar="ID",
    shell_complete=completion.thread_ids,
    help="A new thread, or one to continue with this input. Default: a new id.",
)
@click.option("--name", type=NAME, help="Which graph, if several are loaded.")
@click.option("--before", multiple=True, metavar="NODE", help="Also pause before this node, or *.")
@click.option("--after", multiple=True, metavar="NODE", help="Also pause after this node, or *.")
@expect_option
@note_option
@verbose_option
@json_option
def run(
    invocation: Invocation,
    given: Given,
    thread_id: str | None,
    name: str | None,
    before: tuple[str, ...],
    after: tuple[str, ...],
    expect: str | None,
    note: str | None,
    verbose: bool,
    as_json: bool,
) -> Exit:
    """Start a run, and wait until it pauses or ends."""
    values = given.json()
    desk = invocation.to_act(create=True)
    earlier = desk.reader.get_thread(thread_id) if thread_id else None
    started = desk.start(
        values,
        name=name,
        thread_id=thread_id,
        before=before,
        after=after,
        note=note,
        expect=expect or (earlier.revision if earlier else ""),
    )
    code = conclude(invocation, desk, started, verbose=verbose, as_json=as_json)
    if earlier and earlier.status == "paused":
        invocation.terminal.tell([f"Thread {thread_id!r} was paused. This run supersedes that."])
    return code


@command()
@threads_argument
@where_option
@click.option("--value", type=JSON, help="The answer, or an object of answers by question id.")
@click.option(
    "--decide",
    "verdicts",
    type=VERDICT,
    multiple=True,
    help="approve, edit=JSON, reject=REASON or respond=TEXT. One for each tool call, in order.",
)
@interrupt_option
@expect_option
@note_option
@yes_option
@verbose_option
@json_option
def resume(
    invocation: Invocation,
    thread_ids: tuple[str, ...],
    where: str | None,
    value: Given | None,
    verdicts: tuple[Verdict, ...],
    interrupt: str | None,
    expect: str | None,
    note: str | None,
    yes: bool,
    verbose: bool,
    as_json: bool,
) -> Exit:
    """Approve a pause, answer a question, or retry a failed run."""
    if value and verdicts:
        raise click.UsageError("Give --value or --decide, not both.")
    several = bulk.is_bulk(thread_ids, where, expect=expect, interrupt=interrupt)
    answer = _answer(value) if value else MISSING
    desk = invocation.to_act()

    def decide(review: Review) -> Run:
        if verdicts:
            return desk.answer(review, _answers(desk, review, interrupt, verdicts), note=note)
        if answer is not MISSING:
            return desk.answer(review, answer, interrupt, note=note)
        return _cautiously(
            invocation, yes, lambda sure: desk.approve(review, interrupt, note=note, confirmed=sure)
        )

    if several:
        rows = bulk.choose(invocation, desk, thread_ids, where)
        return bulk.decide_all(
            invocation, desk, rows, "Resume", decide, yes=yes, verbose=verbose, as_json=as_json
        )
    started = decide(desk.review(thread_ids[0], expect))
    return conclude(invocation, desk, started, verbose=verbose, as_json=as_json)


@command()
@threads_argument
@where_option
@click.option("--note", type=NAME, required=True, metavar="TEXT", help="The reason.")
@interrupt_option
@expect_option
@yes_option
@verbose_option
@json_option
def reject(
    invocation: Invocation,
    thread_ids: tuple[str, ...],
    where: str | None,
    note: str,
    interrupt: str | None,
    expect: str | None,
    yes: bool,
    verbose: bool,
    as_json: bool,
) -> Exit:
    """Refuse the proposed tool calls, or else end the run.

    A question with a reject answer of its own gets that answer, and the run goes on. Any other
    run ends without running what is pending.
    """
    several = bulk.is_bulk(thread_ids, where, expect=expect, interrupt=interrupt)
    desk = invocation.to_act()

    def decide(review: Review) -> Run | None:
        if interrupt and len(review.open) > 1 and not desk.rejection(review, note, interrupt):
            question = "That question has no reject answer. End the whole run?"
            invocation.confirm((), question, yes=yes)
        return _cautiously(
            invocation, yes, lambda sure: desk.reject(review, note, interrupt, confirmed=sure)
        )

    if several:
        rows = bulk.choose(invocation, desk, thread_ids, where)
        code = bulk.decide_all(
            invocation, desk, rows, "Reject", decide, yes=yes, verbose=verbose, as_json=as_json
        )
    elif started := decide(desk.review(thread_ids[0], expect)):
        code = conclude(invocation, desk, started, verbose=verbose, as_json=as_json)
    else:
        code = Exit.OK
        invocation.report(desk.review(thread_ids[0]), as_json=as_json)
    return Exit.OK if code is Exit.PAUSED else code


@command()
@thread_argument
@expect_option
@note_option
@yes_option
@verbose_option
@json_option
def step(
    invocation: Invocation,
    thread_id: str,
    expect: str | None,
    note: str | None,
    yes: bool,
    verbose: bool,
    as_json: bool,
) -> Exit:
    """Run one superstep, and pause again."""
    desk = invocation.to_act()
    review = desk.review(thread_id, expect)
    started = _cautiously(
        invocation, yes, lambda sure: desk.step(review, note=note, confirmed=sure)
    )
    return conclude(invocation, desk, started, verbose=verbose, as_json=as_json)


@command()
@thread_argument
@checkpoint_option("Where to start again.", required=True)
@expect_option
@note_option
@yes_option
@verbose_option
@json_option
def replay(
    invocation: Invocation,
    thread_id: str,
    checkpoint: str,
    expect: str | None,
    note: str | None,
    yes: bool,
    verbose: bool,
    as_json: bool,
) -> Exit:
    """Run again from an earlier checkpoint, as a new branch.

    It names the nodes that will run again, and asks first.
    """
    desk = invocation.to_act()
    review = desk.review(thread_id, expect)
    frame = desk.find_frame(review, checkpoint)
    if again := pages.listed([task.node for task in frame.tasks]):
        invocation.confirm((), f"Run {again} again, and all that follows?", yes=yes)
    started = _cautiously(
        invocation, yes, lambda sure: desk.replay(review, frame, note=note, confirmed=sure)
    )
    return conclude(invocation, desk, started, verbose=verbose, as_json=as_json)


def _answer(value: Given) -> object:
    try:
        return value.json()
    except SettingsError as error:
        if value.from_file or value.text.lstrip()[:1] in ("{", "["):
            raise
        raise DeskError(f"{error} Text needs quotes of its own: --value '\"yes\"'.") from None


def _answers(
    desk: Desk, review: Review, interrupt: str | None, verdicts: Sequence[Verdict]
) -> dict[str, Any]:
    """By question id. The verdicts go to the open calls in the order in which `show` lists them."""
    asks = [desk.open_question(review, interrupt)] if interrupt else review.open
    calls = sum(len(ask.calls) for ask in asks)
    if calls != len(verdicts):
        raise DeskError(
            f"Thread {review.thread_id!r} waits on {count(calls, 'tool call')}, and --decide is "
            "given once for each. Nothing was changed."
        )
    left = iter(verdicts)
    return {ask.id: ask.answer_from([next(left) for _ in ask.calls]) for ask in asks if ask.calls}


def _cautiously(invocation: Invocation, yes: bool, act: Callable[[bool], T]) -> T:
    """Act, and if the desk has a question first, put it to the person."""
    try:
        return act(yes)
    except ConfirmationNeededError as question:
        invocation.confirm((), str(question), yes=False)
        return act(True)

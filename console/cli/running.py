"""The commands that set a graph running, or stop it for good."""

from __future__ import annotations

from collections.abc import Sequence

import click

from pausepoint.console.cli import completion
from pausepoint.console.cli.arguments import JSON, NAME, VERDICT, Given
from pausepoint.console.cli.bulk import decide_on
from pausepoint.console.cli.completion import thread_argument
from pausepoint.console.cli.invocation import RUNNING, Exit, Invocation, command, flag
from pausepoint.console.cli.outcomes import conclude
from pausepoint.console.cli.selection import checkpoint_options, chosen_place, state_at
from pausepoint.console.project import SettingsError
from pausepoint.console.render.status import tally
from pausepoint.console.review import deciding
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.requests import Action, AskAgain, Reject, Replay, Resume, Start
from pausepoint.console.review.views import ThreadView
from pausepoint.console.text import count
from pausepoint.engine.constants import MISSING
from pausepoint.engine.proposals.calls import Verdict

threads_argument = click.argument(
    "names", metavar="THREAD...", nargs=-1, shell_complete=completion.thread_ids
)
where_option = click.option(
    "--where",
    type=NAME,
    metavar="FILTER",
    shell_complete=completion.filter_terms,
    help="In place of THREAD: all paused threads that match.",
)
interrupt_option = click.option(
    "--interrupt",
    type=NAME,
    metavar="ID",
    shell_complete=completion.question_ids,
    help="The question that is meant, by the start of its id.",
)


@command(
    """run --graph app.py:graph --input '{"topic": "prices"}' --before publish""",
    *(name for name in RUNNING if name != "yes"),
)
@click.option(
    "--input", "given", type=JSON, required=True, metavar="JSON|@FILE|-", help="The run's input."
)
@click.option(
    "--thread",
    "thread_id",
    type=NAME,
    metavar="ID",
    shell_complete=completion.thread_ids,
    help="A new thread, or one to continue with this input. Default: a new id.",
)
@click.option("--name", type=NAME, help="Which graph, if several are loaded.")
@click.option("--before", multiple=True, metavar="NODE", help="Also pause before this node, or *.")
@click.option("--after", multiple=True, metavar="NODE", help="Also pause after this node, or *.")
def run(
    invocation: Invocation,
    given: Given,
    thread_id: str | None,
    name: str | None,
    before: tuple[str, ...],
    after: tuple[str, ...],
) -> Exit:
    """Start a run, and wait until it pauses or ends."""
    start = Start(given.json(), name, before, after)
    backend = invocation.to_act(create=True)
    thread_id = invocation.thread_id(thread_id) if thread_id else ""
    earlier = backend.get_row(thread_id) if thread_id else None
    revision = invocation.flags.expect or (earlier.revision if earlier else "")
    with invocation.terminal.working("Loading the graphs"):
        receipt = backend.submit(invocation.request(thread_id, revision, start))
    code = conclude(invocation, receipt)
    if earlier and earlier.status == "paused":
        invocation.terminal.remark(f"Thread {thread_id!r} was paused. This run supersedes that.")
    return code


@command("""resume refund-17 --decide 'edit={"amount": 60}' --decide approve""", *RUNNING)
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
@click.option("--agree", is_flag=True, help="Give the answer that another reviewer has given.")
@interrupt_option
@click.option(
    "--accept-changes",
    is_flag=True,
    help="The answer also holds if the parts of the question that have changed do so again.",
)
@click.option(
    "--ask-again", is_flag=True, help="Have the question asked on the state as it is now."
)
def resume(
    invocation: Invocation,
    names: tuple[str, ...],
    where: str | None,
    value: Given | None,
    verdicts: tuple[Verdict, ...],
    agree: bool,
    interrupt: str | None,
    accept_changes: bool,
    ask_again: bool,
) -> Exit:
    """Approve a pause, answer a question, or retry a failed run."""
    if bool(value) + bool(verdicts) + agree + ask_again > 1:
        raise click.UsageError("Give only one of --value, --decide, --agree and --ask-again.")
    answer = _answer(value) if value else MISSING

    def decide(view: ThreadView) -> Action:
        if ask_again:
            return AskAgain()
        if verdicts:
            action = _with_verdicts(view, interrupt, verdicts)
        elif agree:
            action = deciding.agreement(view, interrupt)
        elif answer is not MISSING:
            action = deciding.answer(view, answer, interrupt)
        else:
            action = deciding.approval(view, interrupt)
        return action._replace(accept_changes=accept_changes)

    return decide_on(invocation, names, where, "Resume", decide, interrupt=interrupt)


@command(
    "reject refund-17 --note 'Refunded already'", *(name for name in RUNNING if name != "note")
)
@threads_argument
@where_option
@flag("--note", type=NAME, required=True, metavar="TEXT", help="The reason.")
@interrupt_option
def reject(
    invocation: Invocation, names: tuple[str, ...], where: str | None, interrupt: str | None
) -> Exit:
    """Refuse the proposed tool calls, or else end the run.

    A question with a reject answer of its own gets that answer, and the run goes on. Any other
    run ends without running what is pending.
    """

    def decide(view: ThreadView) -> Action:
        action = deciding.rejection(view, invocation.flags.note or "", interrupt)
        if interrupt and len(view.open) > 1 and isinstance(action, Reject):
            invocation.confirm((), "That question has no reject answer. End the whole run?")
        return action

    code = decide_on(invocation, names, where, "Reject", decide, interrupt=interrupt)
    return Exit.OK if code is Exit.PAUSED else code


@command("step article-1 --verbose", *RUNNING)
@thread_argument
def step(invocation: Invocation, thread_id: str) -> Exit:
    """Run one superstep, and pause again."""
    invocation.to_act()
    view = invocation.view(thread_id)
    return conclude(invocation, invocation.submit(view, Resume(single_step=True)))


@command("replay article-1 --step 2", *RUNNING)
@thread_argument
@checkpoint_options("Where to start again.")
def replay(invocation: Invocation, thread_id: str) -> Exit:
    """Run again from an earlier checkpoint, as a new branch.

    It names the nodes that will run again, and asks first.
    """
    if invocation.flags.checkpoint is None and invocation.flags.step is None:
        raise click.UsageError("Say where to start again, with --checkpoint or --step.")
    invocation.to_act()
    view = invocation.view(thread_id)
    state = state_at(invocation, view, chosen_place(invocation, view))
    if again := tally(task.node for task in state.tasks):
        invocation.confirm((), f"Run {again} again, and all that follows?")
    return conclude(invocation, invocation.submit(view, Replay(state.place)))


def _answer(value: Given) -> object:
    try:
        return value.json()
    except SettingsError as error:
        if value.from_file or value.text.lstrip()[:1] in ("{", "["):
            raise
        raise RequestError(f"{error} Text needs quotes of its own: --value '\"yes\"'.") from None


def _with_verdicts(view: ThreadView, interrupt: str | None, verdicts: Sequence[Verdict]) -> Resume:
    """The verdicts go to the open calls in the order in which `show` lists them."""
    asked = [deciding.open_question(view, interrupt)] if interrupt else view.open
    calls = sum(len(question.calls) for question in asked)
    if refusal := view.refusals.get("resume"):
        raise refusal
    if not view.open:
        raise RequestError(
            f"Thread {view.thread_id!r} asks no question, and --decide is for the tool calls in "
            "one. Nothing was changed. `resume` alone runs all that is pending, `edit --set` "
            "changes a call's arguments first, and `reject` runs none."
        )
    if calls != len(verdicts):
        raise RequestError(
            f"Thread {view.thread_id!r} waits on {count(calls, 'tool call')}, and --decide is "
            "given once for each. Nothing was changed."
        )
    left = iter(verdicts)
    shared = {each.id: tuple(next(left) for _ in each.calls) for each in asked if each.calls}
    return Resume(verdicts=shared)

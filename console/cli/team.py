"""The commands for a team: workers, the queue and rules."""

from __future__ import annotations

import signal
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final

import click

from pausepoint.console.cli import documents, pages
from pausepoint.console.cli.arguments import FILE, NAME
from pausepoint.console.cli.completion import thread_argument
from pausepoint.console.cli.invocation import COMMON_OPTIONS, Invocation, command, write_example
from pausepoint.console.project import read_file, read_stream
from pausepoint.console.render.lines import Line
from pausepoint.console.render.log import clock
from pausepoint.console.review.backend import Trial
from pausepoint.console.review.requests import Withdraw
from pausepoint.console.text import count
from pausepoint.engine.checkpoint.records import iso_time
from pausepoint.engine.proposals.rules import Rules, RulesError, parse_rules

_EFFECTS: Final = {"allow": "allowed", "deny": "denied", "ask": "left to people"}
_NAMED: Final = 10


@command("worker --graph app.py:graph --concurrency 8", "json")
@click.option(
    "--concurrency",
    type=click.IntRange(1, 1_000),
    default=4,
    metavar="N",
    help="How many decisions to carry out at a time. Default: 4.",
)
@click.option("--once", is_flag=True, help="Do all that is due now, and exit.")
@click.option(
    "--notify",
    type=NAME,
    multiple=True,
    metavar="URL",
    envvar="PAUSEPOINT_NOTIFY",
    help="An apprise URL to tell when a thread needs a person. Repeatable.",
)
@click.option("--notify-fields", is_flag=True, help="Add the action's fields to each message.")
@click.option("--forget", type=NAME, metavar="GRAPH", help="Stop queueing this graph, and exit.")
def worker(
    invocation: Invocation,
    concurrency: int,
    once: bool,
    notify: tuple[str, ...],
    notify_fields: bool,
    forget: str | None,
) -> None:
    """Carry out queued decisions, rules and deadlines.

    From its first start, decisions on its graphs are queued for workers. On SIGTERM or Ctrl-C it
    takes nothing new, and lets running steps finish.
    """
    terminal = invocation.terminal
    if forget:
        invocation.to_act().admin().forget(forget)
        invocation.result({"forgotten": forget}, f"Decisions on {forget!r} are no longer queued.")
        return
    from pausepoint.console.worker import Worker

    def report(message: str) -> None:
        now = time.time()
        if invocation.flags.json:
            terminal.json({"at": iso_time(now), "message": message}, indent=None)
        else:
            terminal.lines([[(f"{clock(now)}  ", "dim"), (message, "")]])

    running = Worker(
        invocation.to_act(create=True),
        concurrency=concurrency,
        notify=list(notify),
        notify_fields=notify_fields,
        report=report,
    )

    def stop(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # A second one ends the process at once.
        running.stop()

    for each in (signal.SIGTERM, signal.SIGINT):
        invocation.closing.callback(signal.signal, each, signal.signal(each, stop))
    running.run(once=once)


@command("withdraw refund-17", "expect", "note", "json")
@thread_argument
def withdraw(invocation: Invocation, thread_id: str) -> None:
    """Take back a queued decision that no worker has taken."""
    backend = invocation.to_act()
    receipt = invocation.submit(invocation.view(thread_id), Withdraw())
    pages.report(invocation, backend.get_thread(receipt.thread_id))


@command("rules set rules.toml", "note", "json", name="set")
@click.argument("file", type=FILE)
def set_rules(invocation: Invocation, file: Path) -> None:
    """Check a rules file, and put it in force for every process."""
    source, parsed = _read_rules(file)
    invocation.to_act(create=True).admin().set_rules(source, invocation.flags.note)
    invocation.result(_rules_document(source), f"{count(len(parsed), 'rule')} in force.")


@command("rules show > rules.toml", "json", name="show")
def show_rules(invocation: Invocation) -> None:
    """Print the rules in force, as they were written."""
    source = invocation.open().admin().get_rules()
    if invocation.flags.json:
        invocation.terminal.json(_rules_document(source))
    elif source:
        invocation.terminal.text(source)
    else:
        invocation.terminal.remark("No rules are set, so one person decides each pause.")


@command("rules test rules.toml", "json", name="test")
@click.argument("file", type=FILE)
def test_rules(invocation: Invocation, file: Path) -> None:
    """Say what rules would do to waiting threads and past decisions."""
    source, parsed = _read_rules(file)
    admin, terminal = invocation.to_read().admin(), invocation.terminal
    invocation.index()
    with terminal.working("Trying the rules"):
        trials = list(admin.test_rules(source))
    if invocation.flags.json:
        terminal.json_list(map(_trial_document, trials))
    else:
        terminal.lines(_trial_page(parsed, trials))


class _Rules(click.Group):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_example(formatter, "rules test rules.toml")
        self.format_commands(ctx, formatter)


rules = _Rules(
    "rules",
    [set_rules, show_rules, test_rules],
    params=[*COMMON_OPTIONS],
    no_args_is_help=False,
    help="Set, show or try the rules that allow, ask and deny.",
)


def _read_rules(file: Path) -> tuple[str, Rules]:
    source = read_stream(sys.stdin.buffer, "stdin") if str(file) == "-" else read_file(file)
    if not source.strip():  # More often a failed export than a wish.
        raise RulesError(f"{file} is empty. For no rules at all, put a comment in it.")
    try:
        return source, parse_rules(source)
    except RulesError as error:
        raise RulesError(f"{file}: {error} Nothing was changed.") from None


def _rules_document(source: str | None) -> documents.Document:
    return {"names": [rule.name for rule in parse_rules(source)], "text": source}


def _trial_document(trial: Trial) -> documents.Document:
    past = trial.decision
    decided = past and {
        "number": past.number,
        "reviewer": past.reviewer,
        "action": past.action,
    }
    return {
        "thread_id": trial.thread_id,
        **documents.ruling(trial.requirement),
        "decision": decided,
    }


def _trial_page(parsed: Rules, trials: Sequence[Trial]) -> Iterator[Line]:
    waiting = [each for each in trials if each.decision is None]
    past = [each for each in trials if each.decision is not None]
    for title, some in (("waiting thread", waiting), ("past decision", past)):
        yield [(count(len(some), title), "bold")]
        for effect, word in _EFFECTS.items():
            if ruled := [each for each in some if each.requirement.verdict == effect]:
                yield [(f"  {len(ruled):,} {word}", ""), (_overruled(effect, ruled), "warn")]
    uses = Counter(name for each in trials for name in each.requirement.rules)
    yield [("By rule", "bold")]
    for rule in parsed:
        used = f"{rule.then} {uses[rule.name]:,}" if uses[rule.name] else "decided nothing"
        yield [(f"  {rule.name}", "key"), (f"  {used}", "" if uses[rule.name] else "dim")]


def _overruled(effect: str, trials: Sequence[Trial]) -> str:
    """The past decisions of people that went the other way."""
    differing = [
        each.thread_id
        for each in trials
        if each.decision and effect == ("allow" if each.decision.action == "reject" else "deny")
    ]
    if not differing:
        return ""
    named = ", ".join(differing[:_NAMED]) + ", …" * (len(differing) > _NAMED)
    did = "rejected" if effect == "allow" else "approved"
    return f", of which people {did} {len(differing):,}: {named}"

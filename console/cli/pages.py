"""How the commands put the renderer's parts together for one thread."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator
from itertools import chain

from pausepoint.console.cli import documents
from pausepoint.console.cli.invocation import Invocation
from pausepoint.console.cli.terminal import without_passwords
from pausepoint.console.render import state, thread
from pausepoint.console.render.document import BLANK, PRINTED, Block, Item, heading, text
from pausepoint.console.render.lines import Line
from pausepoint.console.render.status import subgraph_name
from pausepoint.console.review.views import State, ThreadView
from pausepoint.console.text import visible_json


def title(view: ThreadView) -> Item:
    about = f" · step {view.thread.step} · revision {view.revision}"
    return text(*thread.title(view), (about, "dim"))


def state_heading(shown: State) -> list[Block]:
    about = f"  checkpoint {shown.id} · step {shown.step}"
    title = f"State of {subgraph_name(shown.ns)}" if shown.ns else "State"
    return [BLANK, heading(title, (about, "dim"))]


def state_page(shown: State) -> Iterator[Block]:
    return chain(
        state.task_results(shown, PRINTED), state_heading(shown), state.table(shown, PRINTED)
    )


def report(invocation: Invocation, view: ThreadView, more: Iterable[Block] = ()) -> None:
    """Say how a thread stands after a change."""
    if invocation.flags.json:
        invocation.terminal.json(documents.thread(view, view.head))
    else:
        invocation.terminal.print(chain([title(view)], thread.situation(view, None, PRINTED), more))


def next_command(invocation: Invocation, view: ThreadView) -> Iterator[Block]:
    """The command that carries on from exactly what was shown."""
    options, status = invocation.options, view.thread.status
    if status in ("done", "rejected", "running") or options.read_only:
        return
    words = ["pausepoint", *["--demo"] * options.demo]
    words += ["--db", without_passwords(options.db)] if options.db else []
    words += ["--store", without_passwords(options.store)] if options.store else []
    lacks_code = not view.served and invocation.backend.poll().code == "none"
    for target in ["TARGET"] if lacks_code else options.graphs:
        words += ["--graph", target]
    lead, name, flags = "To carry on", "resume", ["--expect", view.revision, *_resume_flags(view)]
    if status == "queued":
        lead, name, flags = "To take it back", "withdraw", []
    elif view.requirement.verdict == "deny":
        lead, name, flags = "To reject it", "reject", ["--note", "REASON"]
    is_like_an_option = view.thread_id.startswith("-")
    words += (
        [name, *flags, "--", view.thread_id]
        if is_like_an_option
        else [name, view.thread_id, *flags]
    )
    # It is never broken, so that it can be copied.
    line: Line = [(f"{lead}: {shlex.join(words)}", "dim")]
    yield from (BLANK, Item(lambda width: [line]))


def _resume_flags(view: ThreadView) -> list[str]:
    flags: list[str] = []
    settings = view.thread.settings
    for option, names in (("--config", settings.withheld), ("--context", settings.context)):
        if names and not view.served:
            flags += [option, "{" + ", ".join(f"{visible_json(name)}: ..." for name in names) + "}"]
    if view.agreeable:
        return [*flags, "--agree"]
    if any(question.edited for question in view.open):
        return [*flags, "--ask-again"]
    if plain := next((question for question in view.open if not question.calls), None):
        flags += ["--interrupt", plain.id[:8]] * (len(view.open) > 1) + ["--value", "JSON"]
    return flags

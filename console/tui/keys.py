"""Every key of the main screen. The footer, the help, the palette and the manual follow this."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final, NamedTuple

from textual import events

from pausepoint.console.tui.ink import Line, width_of


class Key(NamedTuple):
    keys: tuple[str, ...]
    """As they are typed. The first is the one that is shown."""
    action: str
    label: str
    help: str


GROUPS: Final[dict[str, tuple[Key, ...]]] = {
    "Decide": (
        Key(("a",), "approve", "approve", "Approve, answer or retry, then go to the next run"),
        Key(("r",), "reject", "reject", "Reject, with a reason"),
        Key(("space",), "mark", "mark", "Mark a run for a and r, or a checkpoint for d"),
        Key(("*",), "mark_all", "mark all", "Mark every paused run that the filter shows"),
    ),
    "Change": (
        Key(("e",), "edit", "edit", "Edit the selected value, or a tool call's arguments"),
        Key(("E",), "edit_outside", "$EDITOR", "Edit the selected value in $EDITOR"),
        Key(("s",), "skip", "skip", "Skip ahead, as if a node had run"),
        Key(("f",), "fork", "fork", "Replay, branch or copy from the selected checkpoint"),
        Key(("n",), "new_run", "new run", "Start a new run"),
    ),
    "Debug": (
        Key((".",), "step", "step", "Run one superstep"),
        Key(("b",), "breakpoint", "breakpoint", "Set or clear a breakpoint"),
        Key(("x",), "cancel_run", "cancel", "Cancel the run in progress"),
        Key(("d",), "diff", "diff", "Diff against the parent, or two marked checkpoints"),
        Key(("w",), "who_wrote", "who wrote", "Go to the step that last wrote the selected key"),
        Key(("i",), "internals", "internals", "Show or hide the internal channels"),
    ),
    "Move": (
        Key(("j", "k", "down", "up"), "move", "", "Down and up"),
        Key(("g", "G", "home", "end"), "move", "", "To the top and the bottom"),
        Key(("pagedown", "pageup", "ctrl+d", "ctrl+u"), "move", "", "By a page or half a page"),
        Key(("J", "K"), "other_run", "", "To the next and the previous run, from any pane"),
        Key(("tab", "shift+tab", "h", "l", "left", "right"), "pane", "pane", "Between the panes"),
        Key(("1", "2", "3", "4", "5"), "tab", "", "Review, State, History, Graph, Log"),
        Key(("enter",), "open", "open", "Open or fold what is selected"),
        Key(("escape",), "back", "back", "Clear marks, search or filter; back to the inbox"),
        Key(("/",), "filter", "filter", "Filter the inbox, or search the history"),
    ),
    "Console": (
        Key(("y",), "copy", "copy", "Copy the selected value or id"),
        Key(("z",), "zoom", "zoom", "Hide or show the inbox"),
        Key(("t",), "theme", "theme", "Switch between dark and light"),
        Key(("?",), "help", "help", "Show these keys"),
        Key(("ctrl+p",), "palette", "palette", "Search the commands"),
        Key(("q", "ctrl+c"), "quit", "quit", "Quit"),
    ),
}
KEYS: Final = tuple(key for group in GROUPS.values() for key in group)
BY_KEY: Final = {typed: key for key in KEYS for typed in key.keys}

DOUBLED: Final = 0.3
"""Seconds within which a second press is a slip or a held key, and not a second decision."""
REPEAT_DELAY: Final = 1.0
"""The longest that a keyboard waits before a held key starts to repeat."""
REPEAT_GAP: Final = 0.12
"""The longest between two repeats."""

_NAMES: Final = {"escape": "esc", "j": "j/k"}


def typed_key(event: events.Key) -> str:
    """A key as this table spells it: "?" where Textual says "question_mark"."""
    return (
        event.character if event.is_printable and event.character not in (None, " ") else event.key
    )


def hint_line(hints: Iterable[tuple[str, str]], width: int) -> Line:
    """Keys with their labels, each clickable. Those before the last give way if room is short."""
    pairs = [
        [(_NAMES.get(key, key), f"key bold @{key}"), (f" {label}", f"dim @{key}"), ("  ", "")]
        for key, label in hints
    ]
    while len(pairs) > 1 and sum(map(width_of, pairs)) > width + 2:
        del pairs[-2]
    return [span for pair in pairs for span in pair]

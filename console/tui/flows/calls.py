"""The dialog in which each proposed tool call is approved, edited, rejected or answered."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from pausepoint.console.desk import (
    Ask,
    Choice,
    DeskError,
    Form,
    Verdict,
    check,
    diff_states,
    fields_of,
    same,
    to_json,
)
from pausepoint.console.tui.changes import change_blocks
from pausepoint.console.tui.dialogs import Dialog
from pausepoint.console.tui.editors import FormDialog, Prompt
from pausepoint.console.tui.ink import spread
from pausepoint.console.tui.items import BLANK, Block, Item, heading, long_text, unselectable
from pausepoint.console.tui.tree import Tree

_KEYS: Final[dict[str, Choice]] = {"a": "approve", "e": "edit", "r": "reject", "m": "respond"}
_SHOWN: Final = {
    None: ("undecided", "warn bold"),
    "approve": ("✓ approve", "ok bold"),
    "edit": ("✎ run as edited", "human bold"),
    "reject": ("✗ reject", "bad bold"),
    "respond": ("↩ respond", "key bold"),
}


class CallsDialog(Dialog):
    selects = True

    def __init__(self, thread_id: str, ask: Ask, start: int, edit: bool) -> None:
        super().__init__(
            f"Decide {thread_id} · {' › '.join(ask.path)}", self._calls, "send", consequential=True
        )
        self._ask, self._first, self._edit = ask, start, edit
        self._verdicts = [
            Verdict("approve") if "approve" in call.allowed else None for call in ask.calls
        ]

    def verdicts(self) -> list[Verdict]:
        for call, verdict in zip(self._ask.calls, self._verdicts, strict=True):
            if verdict is None:
                raise DeskError(f"Decide on {call.name!r} first: {', '.join(call.allowed)}.")
        return [verdict for verdict in self._verdicts if verdict]

    def hints(self) -> list[tuple[str, str]]:
        allowed = self._ask.calls[self._selected()].allowed
        choices = [(key, choice) for key, choice in _KEYS.items() if choice in allowed]
        return [("enter", "send"), *choices, ("escape", "cancel")]

    def on_mount(self) -> None:
        self.rows.moved = self._footer.redraw
        self.call_after_refresh(self._begin)

    def press(self, key: str) -> bool:
        if key in _KEYS and not self._working:
            self.start(self._decide(self._selected(), _KEYS[key]))
            return True
        return super().press(key)

    def _begin(self) -> None:
        self.rows.go_to(self.rows.document.find(self._first) or 0)
        if self._edit:
            self.press("e")

    def _selected(self) -> int:
        return key if isinstance(key := self.rows.key, int) else self._first

    async def _decide(self, index: int, choice: Choice) -> None:
        call, was = self._ask.calls[index], self._verdicts[index]
        if choice not in call.allowed:
            raise DeskError(f"{call.name!r} allows only: {', '.join(call.allowed)}.")
        if choice == "approve":
            self._verdicts[index] = Verdict(choice)
            return
        earlier = was.detail if was and was.choice == choice else None
        if choice == "edit":
            arguments = earlier or to_json(call.args)
            form = Form.of(call.args_schema) if call.args_schema else Form.like(arguments)
            dialog = FormDialog(f"Arguments of {call.name}", tuple, form, arguments, "keep")
        else:
            hint = (
                "The reason, for the model"
                if choice == "reject"
                else "What the model is told in place of the tool's result"
            )
            dialog = Prompt(
                f"{choice.capitalize()}: {call.name}", tuple, "keep", hint, earlier or ""
            )

        async def submit() -> None:
            if choice == "edit":
                check(dialog.value, call.args_schema or {"type": "object"})
            elif choice == "respond" and not dialog.value:
                raise DeskError("A response cannot be empty.")
            unchanged = same(dialog.value, to_json(call.args)) and "approve" in call.allowed
            self._verdicts[index] = (
                Verdict("approve") if unchanged else Verdict(choice, dialog.value)
            )

        dialog.submit = submit
        await dialog.ask(self)

    def _calls(self) -> Iterator[Block]:
        for index, (call, verdict) in enumerate(zip(self._ask.calls, self._verdicts, strict=True)):
            if index:
                yield BLANK
            yield _title(call.name, verdict, index)
            if call.description:
                yield long_text(call.description, "italic", ("  ", ""))
            edited = verdict.detail if verdict and verdict.choice == "edit" else None
            arguments = call.args if edited is None else edited
            yield from unselectable(Tree(index, whole=True).inside((), arguments, 1))
            if edited is not None:
                yield heading("Your edit", style="human")
                yield from change_blocks(diff_states(to_json(fields_of(call.args) or {}), edited))
            elif verdict and verdict.detail:
                yield long_text(f"“{verdict.detail}”", "italic", ("  ", ""))


def _title(name: str, verdict: Verdict | None, index: int) -> Item:
    left, right = (
        [("→ ", "dim"), (name, "data bold")],
        [_SHOWN[verdict.choice if verdict else None]],
    )
    return Item(lambda width: [spread(left, right, width)], index)

"""The dialog in which each proposed tool call is approved, edited, rejected or answered."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, ClassVar, Final

from textual.binding import BindingType

from pausepoint.console.render import proposal
from pausepoint.console.render.changes import changes
from pausepoint.console.render.document import BLANK, Block, Item, heading, long_text, unselectable
from pausepoint.console.render.lines import Span, spread
from pausepoint.console.review.diff import diff_states
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.forms import Form, check
from pausepoint.console.review.values import fields_of, same, to_json
from pausepoint.console.tui.dialogs.dialog import Submit
from pausepoint.console.tui.dialogs.form import FormDialog, Prompt
from pausepoint.console.tui.dialogs.typed import TypedDialog
from pausepoint.console.tui.keys import bind
from pausepoint.engine.proposals.calls import Choice, ToolCall, Verdict

_SHOWN: Final[dict[Choice | None, Span]] = {
    None: ("undecided", "warn bold"),
    "approve": ("✓ approve", "ok bold"),
    "edit": ("✎ run as edited", "human bold"),
    "reject": ("✗ reject", "bad bold"),
    "respond": ("↩ respond", "key bold"),
}
_HINTS: Final = {
    "reject": "The reason, for the model",
    "respond": "What the model is told in place of the tool's result",
}


class CallsDialog(TypedDialog):
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("a", "decide('approve')", "approve"),
        bind("a", "refuse"),
        bind("e", "decide('edit')", "edit"),
        bind("e", "refuse"),
        bind("r", "decide('reject')", "reject"),
        bind("r", "refuse"),
        bind("m", "decide('respond')", "respond"),
        bind("m", "refuse"),
    ]

    def __init__(
        self,
        title: str,
        caveats: Iterable[Block],
        calls: Sequence[ToolCall],
        submit: Submit,
        *,
        subject: Hashable = None,
        first: int = 0,
        edit: bool = False,
    ) -> None:
        """The call at index `first` is selected and, with `edit`, its arguments are opened."""
        super().__init__(title, verb="send", submit=submit, runs_nodes=True)
        self.subject, self.rows.selects = subject, True
        self._caveats, self._calls, self._first, self._edit = list(caveats), calls, first, edit
        self._verdicts = self._defaults = tuple(
            Verdict("approve") if "approve" in call.allowed else None for call in calls
        )
        self.unseen = list(range(len(calls)))
        self.add_class("-wide")

    @property
    def value(self) -> tuple[Verdict | None, ...]:
        for call, verdict in zip(self._calls, self._verdicts, strict=True):
            if verdict is None:
                raise RequestError(f"Decide on {call.name!r} first: {', '.join(call.allowed)}.")
        return self._verdicts

    @property
    def typing(self) -> Hashable:
        return self._verdicts if any(each and each.detail for each in self._verdicts) else None

    def on_mount(self) -> None:
        self.resume_typing()
        self.call_after_refresh(self._begin)

    def on_rows_moved(self) -> None:
        self.refresh_bindings()

    def restore(self, typing: Any) -> None:
        self._verdicts = typing or self._defaults
        self.show([*self._caveats, *self._blocks()])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "decide":
            return parameters[0] in self._calls[self._selected].allowed
        return super().check_action(action, parameters)

    def action_decide(self, choice: Choice) -> None:
        self.start(lambda: self._decide(self._selected, choice))

    def action_refuse(self) -> None:
        call = self._calls[self._selected]
        self.remark(f"{call.name!r} allows only: {', '.join(call.allowed)}.")

    @property
    def _selected(self) -> int:
        return key if isinstance(key := self.rows.key, int) else self._first

    def _begin(self) -> None:
        if self._first or self._edit:
            self.scroll_to_key(self._first)
        else:
            self.rows.show(self.rows.document, self.rows.document.find(0), self.rows.top)
        if self._edit:
            self.action_decide("edit")

    async def _decide(self, index: int, choice: Choice) -> None:
        call, was = self._calls[index], self._verdicts[index]
        earlier = was.detail if was and was.choice == choice else None
        subject = (self.subject, index)

        def decide(verdict: Verdict) -> None:
            self.restore((*self._verdicts[:index], verdict, *self._verdicts[index + 1 :]))

        async def keep_arguments(arguments: Any) -> None:
            check(arguments, call.args_schema or {"type": "object"})
            unchanged = same(arguments, to_json(call.args)) and "approve" in call.allowed
            decide(Verdict("approve") if unchanged else Verdict("edit", arguments))

        async def keep_message(message: str) -> None:
            if choice == "respond" and not message:
                raise RequestError("A response cannot be empty.")
            decide(Verdict(choice, message))

        if choice not in call.allowed:
            self.action_refuse()
        elif choice == "approve":
            decide(Verdict(choice))
        elif choice == "edit":
            start = earlier or to_json(call.args)
            form = Form.of(call.args_schema) if call.args_schema else Form.like(start)
            title = f"Arguments of {call.name}"
            await self.app.push_screen_wait(
                FormDialog(title, (), "keep", keep_arguments, form, start=start, subject=subject)
            )
        else:
            title, hint = f"{choice.capitalize()}: {call.name}", _HINTS[choice]
            await self.app.push_screen_wait(
                Prompt(title, (), "keep", keep_message, hint, start=earlier or "", subject=subject)
            )

    def _blocks(self) -> Iterator[Block]:
        for index, (call, verdict) in enumerate(zip(self._calls, self._verdicts, strict=True)):
            if index:
                yield BLANK
            yield _title(call.name, verdict, index)
            edited = verdict.detail if verdict and verdict.choice == "edit" else None
            shown = call if edited is None else call._replace(args=edited)
            yield from unselectable(islice(proposal.call(shown, index), 1, None))
            if edited is not None:
                yield heading("Your edit", style="human")
                yield from changes(diff_states(to_json(fields_of(call.args) or {}), edited))
            elif verdict and verdict.detail:
                yield long_text(f"“{verdict.detail}”", "italic", ("  ", ""))


def _title(name: str, verdict: Verdict | None, index: int) -> Item:
    left, right = (
        [("→ ", "dim"), (name, "data bold")],
        [_SHOWN[verdict.choice if verdict else None]],
    )
    return Item(lambda width: [spread(left, right, width)], index)

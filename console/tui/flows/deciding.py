"""Approving, answering and rejecting the selected run."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from typing import Any

from pausepoint.console.desk import MISSING, Ask, DeskError, Field, Form, same
from pausepoint.console.tui.dialogs import Dialog, Picker
from pausepoint.console.tui.editors import FormDialog, Prompt
from pausepoint.console.tui.flows.calls import CallsDialog
from pausepoint.console.tui.flows.flow import Flow
from pausepoint.console.tui.items import BLANK, Block, text
from pausepoint.console.tui.tabs.review import asked_by, question_blocks
from pausepoint.console.tui.tabs.tab import tally


class Deciding(Flow):
    async def approve(self) -> None:
        await self.ready()
        review, ask = self.review, self._question()
        gate = review.thread.gate
        at_question = gate is not None and gate.reason == "question"
        if fault := await asyncio.to_thread(self.desk.diagnose, review):
            options = [("Repair", fault), ("Retry", "run it again with the same answer")]
            picked = await Picker(f"{review.thread_id} is stuck", options).pick(self.console)
            if picked == 0:
                await self.change(self.desk.repair, review)
                self.console.say(f"Repaired {review.thread_id}.")
            if picked != 1:
                return
        if ask is None or not at_question:
            following = self._following()
            if await self.resume(lambda yes: self.desk.approve(review, confirmed=yes)):
                verb = (
                    "Approved" if review.thread.status in ("paused", "unfinished") else "Retrying"
                )
                await self.console.move_on(review.thread_id, following, verb)
        elif not ask.calls:
            await self._answer(ask)
        elif ask.unanimous("approve") is MISSING or not self._in_view(ask):
            await self.decide_calls()
        else:
            following = self._following(ask)
            await self.change(self.desk.approve, review, ask.id)
            await self.console.move_on(review.thread_id, following, "Approved")

    async def answer(self) -> None:
        """Open the form of the selected question."""
        await self.ready()
        if (ask := self._question()) is None:
            raise DeskError("This question can be answered once the run is paused again.")
        await self._answer(ask)

    async def decide_calls(self, edit: bool = False) -> None:
        """Decide on each of a question's tool calls."""
        await self.ready()
        ask, selected = self._question(), asked_by(self.detail.rows.key)
        if ask is None or not ask.calls:
            raise DeskError("Press a to answer this question, or select a value to edit.")
        dialog = CallsDialog(self.review.thread_id, ask, selected.call if selected else 0, edit)
        await self._submit_answer(dialog, ask, lambda: ask.answer_from(dialog.verdicts()))

    async def reject(self) -> None:
        await self.ready()
        ask, thread_id = self._question(), self.review.thread_id
        if self.review.thread.status in ("done", "rejected"):
            raise DeskError(f"Thread {thread_id!r} has ended, so there is nothing to reject.")
        own = ask and self.desk.rejection(self.review, "", ask.id)
        following = self._following(ask if own else None)

        def about() -> Iterator[Block]:
            if ask and own:
                names = ", ".join(call.name for call in ask.calls)
                yield text(
                    ("Refuses ", ""), (names, "data bold"), (". The run goes on without it.", "")
                )
            else:
                pending = tally(self.review.head.next) or "anything more"
                yield text(("Ends the run without running ", ""), (pending, "key bold"), (".", ""))
            yield BLANK

        async def submit() -> None:
            review, note, question = self.review, dialog.value, ask.id if ask and own else None
            await self.resume(lambda yes: self.desk.reject(review, note, question, confirmed=yes))

        dialog = Prompt(f"Reject {thread_id}", about, "reject", "The reason, for the log")
        if await self.ask(dialog, submit):
            await self.console.move_on(thread_id, following, "Rejected")

    async def step(self) -> None:
        review = self.review
        if await self.resume(lambda yes: self.desk.step(review, confirmed=yes)):
            self.console.say(f"Stepped: {tally(review.head.next)}.")

    async def _answer(self, ask: Ask) -> None:
        plain = Form({}, (Field((), "text", True, hint="Your answer, sent as text"),))
        form = Form.of(ask.schema) if ask.schema else plain

        def about() -> Iterator[Block]:
            yield from question_blocks(next((q for q in self.review.open if q.id == ask.id), ask))
            yield BLANK

        title = f"Answer {self.review.thread_id} · {' › '.join(ask.path)}"
        dialog = FormDialog(title, about, form, verb="answer", consequential=True)
        await self._submit_answer(dialog, ask, lambda: dialog.value)

    async def _submit_answer(self, dialog: Dialog, ask: Ask, read: Callable[[], Any]) -> None:
        thread_id, following = self.review.thread_id, self._following(ask)

        async def submit() -> None:
            now = next((each for each in self.review.open if each.id == ask.id), ask)
            if ask.calls and not same(now.value, ask.value):
                raise DeskError(
                    "The proposed calls have changed. Close this and review them again."
                )
            await self.change(self.desk.answer, self.review, read(), ask.id)

        if await self.ask(dialog, submit):
            await self.console.move_on(thread_id, following, "Answered")

    def _question(self) -> Ask | None:
        """The selected question, else the first that is open."""
        selected = asked_by(self.detail.rows.key)
        asks = self.review.open if self.review.thread.status == "paused" else []
        return next(
            (ask for ask in asks if selected and ask.id == selected.id), asks[0] if asks else None
        )

    def _in_view(self, ask: Ask) -> bool:
        return self.detail.rows.in_view(
            lambda key: (asked := asked_by(key)) is not None and asked.id == ask.id
        )

    def _following(self, ask: Ask | None = None) -> str | None:
        """Where to go afterwards: nowhere, while this run has other questions."""
        if any(each is not ask for each in self.review.open) and ask:
            return None
        return self.console.inbox.following(self.review.thread_id)

"""Approving, answering and rejecting the selected run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Hashable, Iterator
from typing import Any

from pausepoint.console.render import proposal, state, thread
from pausepoint.console.render.changes import changes
from pausepoint.console.render.document import BLANK, Block, Display, heading, text
from pausepoint.console.render.keys import Action, Asked, Part, owner
from pausepoint.console.render.leaves import is_short
from pausepoint.console.render.status import path_name, tally
from pausepoint.console.render.tree import Tree
from pausepoint.console.review import deciding
from pausepoint.console.review.backend import Receipt
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.forms import Field, Form
from pausepoint.console.review.questions import Question
from pausepoint.console.review.requests import AskAgain, Repair, Resume, Withdraw
from pausepoint.console.review.values import path_text, same, value_at
from pausepoint.console.review.views import ThreadView
from pausepoint.console.tui.dialogs.calls import CallsDialog
from pausepoint.console.tui.dialogs.dialog import Dialog
from pausepoint.console.tui.dialogs.form import FormDialog, Prompt
from pausepoint.console.tui.flows.flow import Flow, Outcome
from pausepoint.console.tui.offers import question_meant
from pausepoint.engine.checkpoint.proposal import ProposedAction
from pausepoint.engine.proposals.calls import ToolCall, Verdict


class Deciding(Flow):
    _accepts_changes = False
    _receipt: Receipt

    async def approve(self) -> Outcome | None:
        self.require("resume")
        if self.view.fault:
            options = [("Repair", self.view.fault), ("Retry", "run it again with the same answer")]
            picked = await self.pick(f"{self.name} is stuck", options)
            if picked == 0:
                return Outcome(self.told(await self.submit(Repair()), f"Repaired {self.name}"))
            if picked is None:
                return None
        gate, question = self.view.thread.gate, self._question()
        if question and gate and gate.reason != "question":
            # One key must not mean both, since passing the breakpoint runs nodes.
            options = [
                ("Answer", f"the question of {path_name(question.path)}"),
                ("Approve", f"pass the breakpoint {gate.reason} {tally(gate.nodes)}"),
            ]
            if (picked := await self.pick(f"{self.name} waits for both", options)) is None:
                return None
            question = None if picked else question
        if question is None:
            waited = self.view.thread.status in ("paused", "unfinished")
            return await self._pass(Resume(), "Approved" if waited else "Retrying")
        if question.id in self.view.agreeable and not self._accepts_changes:
            return await self._agree(question)
        if not question.calls:
            return await self._answer(question)
        calls = {Asked(question.id, index) for index in range(len(question.calls))}
        seen = self._has_seen({*calls, *map(Action, self.view.unasked_calls(question))})
        if self._accepts_changes or not question.takes("approve") or not seen:
            return await self.decide_calls()
        self._receipt = await self.submit(deciding.approval(self.view, question.id))
        return self._decided("Approved", question)

    async def approve_with_note(self) -> Outcome | None:
        self.require("resume")

        outcomes: list[Outcome | None] = [None]

        async def approve(note: str) -> bool:
            self.note = note.strip() or None
            outcomes.append(await self.approve())
            return outcomes[-1] is not None

        title, hint = f"Approve {self.name} with a note", "The note, for the log"
        await self.ask(Prompt(title, (), "approve", approve, hint, runs_nodes=True))
        return outcomes[-1]

    async def accept_changes(self) -> Outcome | None:
        question = self._question()
        if question is None or not question.changes:
            raise RequestError("This question has not changed since it was last answered.")
        self._accepts_changes = True
        return await self.approve()

    async def answer(self) -> Outcome | None:
        """Open the selected question, however short it is."""
        self.require("resume")
        if (question := self._question()) is None:
            raise RequestError("This question can be answered once the run is paused again.")
        return await (self.decide_calls() if question.calls else self._answer(question))

    async def decide_calls(self, edit: bool = False) -> Outcome | None:
        self.require("resume")
        question, selected = self._question(), owner(self.selected)
        if question is None:
            raise RequestError("These calls can be decided once the run is paused again.")

        async def send(verdicts: tuple[Verdict, ...]) -> None:
            self._require_unchanged(question)
            own = {question.id: verdicts[: len(question.calls)]}
            resume = Resume(verdicts=own, accept_changes=self._accepts_changes)
            self._receipt = await self.submit(resume)

        unasked = self.view.unasked_calls(question).values()
        dialog = CallsDialog(
            self._title("Decide", question),
            self._caveats(question),
            [*question.calls, *(_fixed(each, "It runs whatever you decide.") for each in unasked)],
            send,
            subject=repr((question.calls, len(unasked))),
            first=selected.call if isinstance(selected, Asked) else 0,
            edit=edit,
        )
        return self._decided("Answered", question) if await self.ask(dialog) else None

    async def reject(self) -> Outcome | None:
        self.require("reject")
        question = self._question()
        name = question.id if question else None
        planned = deciding.rejection(self.view, "", name)
        about = text(*proposal.rejecting(self.view, planned))

        async def send(reason: str) -> None:
            deciding.require_reason(reason)
            self.note = reason
            self._receipt = await self.submit(deciding.rejection(self.view, reason, name))

        title, hint = f"Reject {self.name}", "The reason, for the log"
        prompt = Prompt(title, [about], "reject", send, hint)
        refused = question if isinstance(planned, Resume) else None
        return self._decided("Rejected", refused) if await self.ask(prompt) else None

    async def step(self) -> Outcome | None:
        self.require("resume")
        if await self._pass(Resume(single_step=True), "Stepped") is None:
            return None
        return Outcome(self.told(self._receipt, f"Stepped: {tally(self.view.runs)}"))

    async def ask_again(self) -> Outcome:
        return Outcome(self.told(await self.submit(AskAgain()), f"{self.name} asks afresh"))

    async def withdraw(self) -> Outcome:
        await self.submit(Withdraw())
        return Outcome(f"Withdrew the queued decision. {self.name} waits again.")

    async def _pass(self, resume: Resume, did: str) -> Outcome | None:
        """Let the pending nodes run, once the tool calls among them have been seen."""
        seen = self.view
        calls = {
            Action(index): _fixed(each)
            for index, each in enumerate(seen.actions)
            if each.kind == "call" and each.question_id is None
        }

        async def send(verdicts: object = None) -> None:
            self._require_revision(seen)
            self._receipt = await self.submit(resume)

        if not calls or self._has_seen(calls):
            await send()
        elif not await self.ask(
            CallsDialog(f"Run these calls of {self.name}?", (), [*calls.values()], send)
        ):
            return None
        return self._decided(did)

    async def _agree(self, question: Question) -> Outcome | None:
        """Give another reviewer's answer, once it has been seen with all that it lets run."""
        seen, resume = self.view, deciding.agreement(self.view, question.id)
        unasked = seen.unasked_calls(question)
        keys: list[Hashable] = [Asked(question.id, is_answer=True), *map(Action, unasked)]
        about = [*thread.waiting_answer(seen, seen.waiting_answers[question.id])]
        if unasked:
            about += [BLANK, heading("Also runs, whatever the answer")]
        for index, action in unasked.items():
            about += proposal.waiting_action(action, index)
        if not question.calls:
            about += [BLANK, heading("The question"), *proposal.question(question), *self._draft()]

        async def send(_: object = None) -> None:
            self._require_revision(seen)
            self._receipt = await self.submit(resume)

        if self._has_seen(keys if question.calls else [*keys, Asked(question.id)]):
            await send()
        else:
            dialog = Dialog(
                self._title("Agree on", question), about, "agree", send, runs_nodes=True
            )
            dialog.unseen = [Part(keys[0], (at,)) for at in range(len(question.calls))] + keys[1:]
            if not await self.ask(dialog):
                return None
        return self._decided("Agreed on", question)

    async def _answer(self, question: Question) -> Outcome | None:
        async def send(value: Any) -> None:
            self._require_unchanged(question)
            resume = Resume({question.id: value}, accept_changes=self._accepts_changes)
            self._receipt = await self.submit(resume)

        about = [*self._caveats(question), *proposal.question(question), *self._draft()]
        dialog = answer_form(self._title("Answer", question), about, question, send)
        return self._decided("Answered", question) if await self.ask(dialog) else None

    def _has_seen(self, calls: Collection[Hashable]) -> bool:
        return not self.moved_on and self.detail.shows(calls)

    def _require_revision(self, seen: ThreadView) -> None:
        if self.view.revision != seen.revision:
            raise RequestError("The run has changed. Close this and review it again.")

    def _require_unchanged(self, question: Question) -> None:
        """A dialog that has met a conflict still shows the question as it was."""
        if not same(deciding.open_question(self.view, question.id).value, question.value):
            raise RequestError("The question has changed. Close this and read it again.")

    def _caveats(self, question: Question) -> Iterator[Block]:
        if self._accepts_changes:
            yield text(("Your answer also holds if these parts change again.", "warn bold"))
        if question.calls and question.changes:
            yield text(("⚠ The calls changed after they were decided on.", "warn"))
            yield from (*changes(question.changes), BLANK)

    def _draft(self) -> Iterator[Block]:
        """A question is often about a text that is in the state, and the form covers that."""
        shown = self.view.deciding[0]
        path = state.latest_text(shown)
        if path and not is_short(draft := value_at(shown.values, path)):
            yield from (BLANK, heading(path_text(path)))
            yield from Tree(None, Display(whole=True)).inside(path, draft, 0)

    def _title(self, verb: str, question: Question) -> str:
        return f"{verb} {self.name} · {path_name(question.path)}"

    def _question(self) -> Question | None:
        return question_meant(self.view, self.selected)

    def _decided(self, did: str, question: Question | None = None) -> Outcome:
        """The next run comes up, unless this one has other questions."""
        stays = question and any(each.id != question.id for each in self.view.open)
        following = None if stays else self.inbox.following(self.view.thread.status)
        return Outcome(
            self.told(self._receipt, f"{did} {self.name}"), following or self.view.thread_id
        )


def _fixed(call: ProposedAction, remark: str = "") -> ToolCall:
    """For the dialog, a call that no question offers a choice on."""
    return ToolCall(call.name, call.payload, call.error or remark, ("approve",))


def answer_form(
    title: str, about: list[Block], question: Question, send: Callable[[Any], Awaitable[None]]
) -> Dialog:
    # The text "false" would be a yes to a node that writes `if interrupt(...)`.
    words = ("true", True), ("false", False)
    plain = Form({}, (Field((), "text", True, hint="true, false or a text", words=words),))
    form = Form.of(question.schema) if question.schema else plain
    return FormDialog(title, about, "answer", send, form, subject=question.id, runs_nodes=True)

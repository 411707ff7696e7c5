"""Approving, answering or rejecting all marked runs, after a preview, with a result for each."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Hashable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, ClassVar, Final

from pausepoint.console.render import proposal, thread
from pausepoint.console.render.document import BLANK, Block, Item, row, text
from pausepoint.console.render.lines import restyled
from pausepoint.console.render.status import path_name
from pausepoint.console.review import deciding
from pausepoint.console.review.backend import Receipt
from pausepoint.console.review.errors import AnswerNeededError, RequestError, explain
from pausepoint.console.review.forms import check
from pausepoint.console.review.inbox import short_id
from pausepoint.console.review.questions import Question
from pausepoint.console.review.requests import Action, Kind, Resume
from pausepoint.console.review.views import ThreadView
from pausepoint.console.text import count
from pausepoint.console.tui.dialogs.dialog import Dialog, Report
from pausepoint.console.tui.dialogs.form import Prompt
from pausepoint.console.tui.flows.deciding import answer_form
from pausepoint.console.tui.flows.flow import Flow, Outcome
from pausepoint.engine.errors import PausepointError

_AT_ONCE: Final = 8
_PATIENCE: Final = 5.0
"""How long the batch waits for room before it starts one more run anyway."""
_REFRESH: Final = 0.2


@dataclass
class Batch:
    """The marked runs that can be decided. It keeps no state of theirs, only their revisions."""

    revisions: dict[str, str] = field(default_factory=dict)
    cautioned: set[str] = field(default_factory=set)
    """Those whose caution the preview shows, so that confirming it says yes to them."""
    shown: list[Block] = field(default_factory=list)
    left_out: list[Block] = field(default_factory=list)

    @property
    def preview(self) -> list[Block]:
        return [*self.left_out, *[BLANK] * bool(self.left_out and self.shown), *self.shown]

    @property
    def calls(self) -> list[Hashable]:
        """The keys of the lines that name a tool call."""
        return [each.key for each in self.shown if isinstance(each, Item) and each.key]

    @property
    def size(self) -> str:
        return count(len(self.revisions), "run")


class Results(Report):
    """What became of each run so far."""

    OUTCOMES: ClassVar = {"queued": ", queued", "counted": ", waits for another approval"}

    def __init__(self, total: int, did: str) -> None:
        super().__init__("Results")
        self.results: dict[str, Receipt | Exception] = {}
        self._total, self._did = total, did

    def on_mount(self) -> None:
        self.set_interval(_REFRESH, lambda: self.show(self._blocks()))
        self.about = list(self._blocks())

    def _blocks(self) -> Iterator[Item]:
        if len(self.results) < self._total:
            progress = f"{len(self.results):,} of {self._total:,}… Closing this stops the rest."
            yield text((progress, "warn"))
        good = []
        for thread_id, result in self.results.items():
            name = short_id(thread_id)
            if isinstance(result, Exception):
                yield text((f"✗ {name}", "bad bold"), (f"  {explain(result)}", ""))
            elif result.run and result.run.error:
                failure = f"  {self._did}, then failed: {explain(result.run.error)}"
                yield text((f"✗ {name}", "bad bold"), (failure, ""))
            else:
                going = result.run and not result.run.finished
                now = ", running" if going else self.OUTCOMES.get(result.outcome, "")
                good.append(row((f"✓ {name}", "ok bold"), (f"  {self._did}{now}", "dim")))
        yield from good


class Bulk(Flow):
    _asked: tuple[str | None, Question] | None = None
    """The graph and the question of the first run that needs an answer."""

    async def approve(self) -> Outcome | None:
        batch = await asyncio.to_thread(self._gather, "resume", self._approvable)
        if not batch.revisions and self._asked:
            return await self._answer(self._asked[1])
        dialog = Dialog(f"Approve {batch.size}?", batch.preview, "approve", runs_nodes=True)
        dialog.unseen = batch.calls
        return await self._decide(batch, dialog, deciding.approval, "approved")

    async def approve_with_note(self) -> Outcome | None:
        batch = await asyncio.to_thread(self._gather, "resume", self._approvable)

        async def keep(note: str) -> None:
            self.note = note.strip() or None

        about, hint = batch.preview, "The note, for the log"
        prompt = Prompt(f"Approve {batch.size}?", about, "approve", keep, hint, runs_nodes=True)
        prompt.unseen = batch.calls
        return await self._decide(batch, prompt, deciding.approval, "approved")

    async def reject(self) -> Outcome | None:
        batch = await asyncio.to_thread(self._gather, "reject", _rejectable)

        async def keep(reason: str) -> None:
            deciding.require_reason(reason)
            self.note = reason

        hint = "The reason, for the log"
        prompt = Prompt(f"Reject {batch.size}?", batch.preview, "reject", keep, hint)
        return await self._decide(
            batch, prompt, lambda view: deciding.rejection(view, self.note or ""), "rejected"
        )

    async def _answer(self, question: Question) -> Outcome | None:
        batch = await asyncio.to_thread(self._gather, "resume", self._answerable)

        answers: list[Any] = []

        async def accept(value: Any) -> None:
            check(value, question.schema or {})
            answers.append(value)

        title = f"One answer for {batch.size} · {path_name(question.path)}"
        form = answer_form(title, batch.preview, question, accept)
        return await self._decide(
            batch,
            form,
            lambda view: Resume({each.id: answers[-1] for each in view.open}),
            "answered",
        )

    def _gather(self, kind: Kind, describe: Callable[[ThreadView], list[Block]]) -> Batch:
        """`describe` gives a run's part of the preview, or raises why it is left out."""
        self.require_writable()
        batch = Batch()
        for thread_id, revision in dict(self.inbox.marked).items():
            try:
                view = self.backend.get_thread(thread_id)
                if view.revision != revision:
                    raise RequestError("It changed after it was marked.")
                if refusal := view.refusals.get(kind):
                    raise refusal
                batch.shown += [*[BLANK] * bool(batch.shown), *describe(view)]
            except PausepointError as error:
                name, why = f"– {short_id(thread_id)}", f"  left out. {error}"
                batch.left_out.append(text((name, "warn bold"), (why, "warn")))
                continue
            batch.revisions[thread_id] = revision
            if view.caution:
                batch.cautioned.add(thread_id)
                batch.shown.append(text((view.caution, "warn"), margin=("  ", "")))
        return batch

    def _approvable(self, view: ThreadView) -> list[Block]:
        try:
            self.backend.preview(view.request(deciding.approval(view), confirmed=True))
        except AnswerNeededError:
            if not view.open[0].calls:
                self._asked = self._asked or (view.thread.graph, view.open[0])
            raise RequestError("It needs an answer.") from None
        return list(thread.preview(view))

    def _answerable(self, view: ThreadView) -> list[Block]:
        """Questions are of one kind if the same node of the same graph asks with one schema."""
        assert self._asked is not None
        graph, first = self._asked
        kinds = [(view.thread.graph, each.path, each.schema, each.calls) for each in view.open]
        if not kinds or any(kind != (graph, first.path, first.schema, ()) for kind in kinds):
            raise RequestError("It does not ask this kind of question.")
        return list(thread.preview(view))

    async def _decide(
        self, batch: Batch, dialog: Dialog, action: Callable[[ThreadView], Action], did: str
    ) -> Outcome | None:
        """Once `dialog` is confirmed. With no run to decide, only say why each is left out."""
        shown = dialog if batch.revisions else Report(f"No run can be {did}", batch.preview)
        if not await self.ask(shown.add_class("-wide")):
            return None
        report = Results(len(batch.revisions), did)
        closed = self.detail.app.push_screen(report, wait_for_dismiss=True)

        def decide(thread_id: str) -> Receipt:
            receipts = (each for each in report.results.values() if isinstance(each, Receipt))
            running = [each.run for each in receipts if each.run and not each.run.finished]
            if len(running) >= _AT_ONCE:
                running[-_AT_ONCE].wait(_PATIENCE)
            view = self.backend.get_thread(thread_id)
            request = view.request(action(view), self.note, confirmed=thread_id in batch.cautioned)
            return self.backend.submit(request._replace(revision=batch.revisions[thread_id]))

        for thread_id in batch.revisions:
            if closed.done():
                break
            is_shown = thread_id == self.detail.thread_id
            try:
                async with self.detail.own_change() if is_shown else nullcontext():
                    report.results[thread_id] = await asyncio.to_thread(decide, thread_id)
                del self.inbox.marked[thread_id]
            except Exception as error:
                report.results[thread_id] = error
        else:
            self.inbox.marked.clear()
        await closed
        await self.inbox.reload(from_top=True)
        decided = sum(isinstance(each, Receipt) for each in report.results.values())
        return Outcome(f"{did.capitalize()} {decided:,} of {batch.size}.")


def _rejectable(view: ThreadView) -> list[Block]:
    effect = proposal.rejecting(view, deciding.rejection(view, ""))
    return [*thread.preview(view), text(*restyled(effect, "bad"), margin=("  ", ""))]

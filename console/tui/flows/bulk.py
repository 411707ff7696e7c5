"""Approving or rejecting all marked runs, after a preview, with a result for each."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from typing import Final

from pausepoint.console.desk import (
    MISSING,
    AnswerNeededError,
    NotPausedError,
    PausepointError,
    Review,
    Run,
    brief,
    explain,
    value_at,
)
from pausepoint.console.text import count
from pausepoint.console.tui.dialogs import Dialog
from pausepoint.console.tui.editors import Prompt
from pausepoint.console.tui.flows.flow import Flow
from pausepoint.console.tui.items import BLANK, Block, row, text
from pausepoint.console.tui.tabs.review import latest_text, pending_blocks, question_blocks
from pausepoint.console.tui.tabs.tab import standing, tally

_AT_ONCE: Final = 8
_PATIENCE: Final = 5.0
"""How long the batch waits for room before it starts one more run anyway."""


class Bulk(Flow):
    """Only revisions are kept from the preview, so a batch holds one state at a time."""

    async def approve(self) -> None:
        ready, preview = await asyncio.to_thread(self._preview, self._approval)
        dialog = Dialog(
            f"Approve {count(len(ready), 'run')}?",
            lambda: preview,
            "approve" if ready else None,
            consequential=True,
        )
        if await self.ask(dialog):
            await self._decide(ready, self.desk.approve, "approved")

    async def reject(self) -> None:
        ready, preview = await asyncio.to_thread(self._preview, self._rejection)
        dialog = Prompt(
            f"Reject {count(len(ready), 'run')}?",
            lambda: [*preview, BLANK],
            "reject",
            "The reason, for the log",
        )

        async def submit() -> None:
            self.desk.require_reason(dialog.value)

        if await self.ask(dialog, submit):
            note = dialog.value
            await self._decide(ready, lambda review: self.desk.reject(review, note), "rejected")

    def _preview(self, tell: Callable[[Review], list[Block]]) -> tuple[dict[str, str], list[Block]]:
        self.desk.require_writable()
        ready, shown, left_out = {}, [], []
        for thread_id, revision in dict(self.console.inbox.marked).items():
            try:
                review = self.desk.review(thread_id, expect=revision)
                self.desk.require_current(review)
                if review.thread.status in ("done", "rejected"):
                    raise NotPausedError("It has ended.")
                shown += tell(review)
                ready[thread_id] = revision
            except PausepointError as error:
                left_out.append(
                    text((f"– {thread_id}", "warn bold"), (f"  left out. {error}", "warn"))
                )
        return ready, [*left_out, *[BLANK] * bool(left_out and shown), *shown]

    def _approval(self, review: Review) -> list[Block]:
        gate = review.thread.gate
        asks = review.open if gate and gate.reason == "question" else []
        if any(ask.unanimous("approve") is MISSING for ask in asks):
            raise AnswerNeededError("It needs an answer.")
        runs = "" if asks else f"; runs {tally(review.runs) or 'nothing more'}"
        blocks: list[Block] = [
            text((review.thread_id, "bold"), (f"  {standing(review.thread)}{runs}", "dim"))
        ]
        blocks += [block for ask in asks for block in question_blocks(ask)]
        for frame in () if asks else review.deciding:
            path = latest_text(frame)
            latest = brief(value_at(frame.values, path), 200)
            blocks.append(row((f"  {path[0]}  " if path else "  ", "key"), (latest, "")))
            blocks += pending_blocks(frame, set())
        return blocks

    def _rejection(self, review: Review) -> list[Block]:
        effect = f"ends without running {tally(review.head.next) or 'more'}"
        if self.desk.rejection(review, ""):
            effect = f"refuses {', '.join(call.name for ask in review.open for call in ask.calls)}"
        return [text((review.thread_id, "bold"), (f"  {effect}", "dim"))]

    async def _decide(
        self, ready: dict[str, str], act: Callable[[Review], Run | None], verb: str
    ) -> None:
        results: dict[str, Run | Exception | None] = {}
        report = Dialog("Results", lambda: self._report(ready, results, verb), None)
        shown = asyncio.ensure_future(self.ask(report))

        def one(thread_id: str) -> Run | None:
            busy = [run for run in results.values() if isinstance(run, Run) and not run.finished]
            if len(busy) >= _AT_ONCE:
                busy[-_AT_ONCE].settle(_PATIENCE)
            run = act(self.desk.review(thread_id, expect=ready[thread_id]))
            return run and run.accepted()

        for thread_id in ready:
            if shown.done():
                break
            try:
                selected = thread_id == self.detail.thread_id
                results[thread_id] = await (
                    self.change(one, thread_id) if selected else asyncio.to_thread(one, thread_id)
                )
                del self.console.inbox.marked[thread_id]
            except Exception as error:
                results[thread_id] = error
            if report.is_mounted and not shown.done():
                report.redraw()
        if len(results) == len(ready):
            self.console.inbox.marked.clear()
        while not shown.done():
            await asyncio.wait([shown], timeout=0.2)
            if report.is_mounted and not shown.done():
                report.redraw()
        decided = sum(not isinstance(result, Exception) for result in results.values())
        self.console.say(f"{verb.capitalize()} {decided:,} of {count(len(ready), 'run')}.")
        await self.console.inbox.reload(from_top=True)

    def _report(
        self, ready: dict[str, str], results: dict[str, Run | Exception | None], verb: str
    ) -> Iterator[Block]:
        if len(results) < len(ready):
            yield text(
                (f"{len(results):,} of {len(ready):,}… Closing this stops the rest.", "warn")
            )
        good, bad = [], []
        for thread_id, result in results.items():
            error = result.error if isinstance(result, Run) else result
            if error:
                did = f"{verb}, then failed: " if isinstance(result, Run) else ""
                bad.append(text((f"✗ {thread_id}", "bad bold"), (f"  {did}{explain(error)}", "")))
            else:
                going = ", running" if isinstance(result, Run) and not result.finished else ""
                good.append(row((f"✓ {thread_id}", "ok bold"), (f"  {verb}{going}", "dim")))
        yield from (*bad, *good)

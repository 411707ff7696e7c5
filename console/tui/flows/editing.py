"""Editing a value, and skipping ahead."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator

from pausepoint.console.desk import (
    END,
    DeskError,
    Frame,
    Path,
    Plan,
    as_message,
    node_name,
    node_path,
    parse_json,
    path_text,
    value_at,
)
from pausepoint.console.tui.changes import change_blocks
from pausepoint.console.tui.dialogs import Dialog, Picker
from pausepoint.console.tui.editors import Editor, Prompt
from pausepoint.console.tui.flows.flow import Flow
from pausepoint.console.tui.items import BLANK, Block, text
from pausepoint.console.tui.tabs.graph import Node
from pausepoint.console.tui.tabs.review import latest_text
from pausepoint.console.tui.tabs.tab import tally
from pausepoint.console.tui.tree import Part, shown_channel


class Editing(Flow):
    async def edit(self, outside: bool = False) -> None:
        key = self.detail.rows.key
        if isinstance(key, Part) and isinstance(key.scope, str):
            await self.ready()
            await self.edit_at(await self.detail.selected_frame(key.scope), key.path, outside)
        else:
            await self.choose_and_edit(await self.detail.selected_frame(), outside)

    async def choose_and_edit(self, frame: Frame, outside: bool = False) -> None:
        await self.ready()
        channels = [channel for channel in frame.channels if not channel.internal]
        if not channels:
            raise DeskError("This state has no key to edit.")
        names = [channel.name for channel in channels]
        entry = self.detail.history.selected if self.detail.tab is self.detail.history else None
        recent = entry.keys if entry else latest_text(frame)[:1]
        likely = next((key for key in recent if key in names), None)
        options = [(channel.name, shown_channel(channel, 45)[0]) for channel in channels]
        picker = Picker(f"Edit at step {frame.step}", options, names.index(likely) if likely else 0)
        if (picked := await picker.pick(self.console)) is not None:
            await self.edit_at(frame, (names[picked],), outside)

    async def edit_at(self, frame: Frame, path: Path, outside: bool = False) -> None:
        message = as_message(value_at(frame.values, path))
        if message and isinstance(message.content, str) and not message.tool_calls:
            path = (*path, "content")
        head = await asyncio.to_thread(self.desk.frame, self.review, frame.ns)
        draft = await asyncio.to_thread(self.desk.draft, self.review, path, frame)
        title = f"Edit {path_text(path)}" + (" as JSON" if draft.is_json else "")
        editor = Editor(f"{title} · {self.review.thread_id}", draft, outside=outside)

        def plan() -> Plan:
            # After a conflict the head is another checkpoint, and the edit belongs there.
            target = self.desk.frame(self.review, frame.ns) if frame.id == head.id else frame
            return self.desk.plan_edit(self.review, {path: draft.parse(editor.text)}, target)

        async def submit() -> bool:
            planned = None if editor.text == draft.text else await asyncio.to_thread(plan)
            if planned is None or planned.empty:
                self.console.say("Nothing changed, so nothing was saved.", "dim")
                return True
            return await self._confirm(planned, "Save this edit?", f"Saved {path_text(path)}.")

        await self.ask(editor, submit)

    async def skip(self) -> None:
        await self.ready()
        waiting, key = [frame.ns for frame in self.review.deciding], self.detail.rows.key
        inner = key.scope if isinstance(key, Part) and key.scope in waiting else waiting[0]
        frame = await self.detail.selected_frame(str(inner))
        head = await asyncio.to_thread(self.desk.frame, self.review, frame.ns)
        shape = frame.shape or (
            None if frame.ns else await asyncio.to_thread(self.desk.shape, self.review)
        )
        nodes = list(dict.fromkeys((*frame.next, *(shape["nodes"] if shape else ()), END)))
        remarks = {END: "end the run here", **dict.fromkeys(frame.next, "pending")}
        selected = self.detail.rows.key
        start = (
            nodes.index(selected.name)
            if isinstance(selected, Node) and selected.name in nodes
            else 0
        )
        inside = "".join(f" in {node}" for node in node_path(frame.ns)[-1:])
        options = [(node_name(node), remarks.get(node, "")) for node in nodes]
        picked = await Picker(
            f"Skip ahead{inside}, as if this node had just run", options, start
        ).pick(self.console)
        if picked is None:
            return
        node = nodes[picked]

        def plan() -> Plan:
            target = self.desk.frame(self.review, frame.ns) if frame.id == head.id else frame
            output = parse_json(dialog.value) if dialog.value.strip() else None
            return self.desk.plan_edit(self.review, {}, target, as_node=node, output=output)

        async def submit() -> bool:
            planned = await asyncio.to_thread(plan)
            return await self._confirm(
                planned, "Skip ahead?", f"Skipped ahead as {node_name(node)}."
            )

        keys = ", ".join(channel.name for channel in frame.channels if not channel.internal)
        about = [text(("What it would have returned, as JSON. Keys: ", ""), (keys, "key")), BLANK]
        dialog = Prompt(
            f"Output of {node_name(node)}", lambda: about, "preview", "Leave blank for no output"
        )
        await self.ask(dialog, submit)

    async def _confirm(self, plan: Plan, title: str, done: str) -> bool:
        blocks = await asyncio.to_thread(list, _plan_blocks(plan))
        if not await self.ask(Dialog(title, lambda: blocks, "save")):
            return False
        await self.change(self.desk.apply, plan)
        if plan.edit.checkpoint_id:
            self.detail.state.visiting = None
            await self.detail.switch(0)
        waits = f" Press a to run {tally(plan.next)}." if plan.next and not self.review.open else ""
        self.console.say(done + waits)
        return True


def _plan_blocks(plan: Plan) -> Iterator[Block]:
    if plan.edit.checkpoint_id:
        yield text(("This starts a new branch. The history so far is kept.", "human"))
    if plan.skipped:
        yield text(("Skipped: ", ""), (tally(plan.skipped), "warn bold"))
    label = (
        "Still pending: " if plan.next == plan.pending and not plan.edit.as_node else "Runs next: "
    )
    yield text((label, ""), (tally(plan.next) or "nothing; the run ends", "key bold"))
    if plan.changes:
        yield BLANK
        yield from change_blocks(plan.changes)

"""Starting runs and branches, and setting where they stop."""

from __future__ import annotations

import asyncio
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from pausepoint.console.desk import DeskError, Field, Form, Frame, Run, brief, check
from pausepoint.console.tui.dialogs import Dialog, Picker
from pausepoint.console.tui.editors import FormDialog, Prompt
from pausepoint.console.tui.flows.editing import Editing
from pausepoint.console.tui.items import BLANK, text
from pausepoint.console.tui.tabs.graph import Node
from pausepoint.console.tui.tabs.tab import tally

_THREAD_ID = "(thread id)"
_FIRST_MESSAGE = {"type": "string", "description": "What the user says"}


class Branching(Editing):
    async def fork(self) -> None:
        await self.ready()
        frame = await self.detail.selected_frame()
        again = tally(tuple(task.node for task in frame.tasks))
        options = [
            (
                "Replay",
                f"runs {again} again, on a new branch"
                if again
                else "nothing comes after this step",
            ),
            ("Edit and branch", "change a value here; nothing runs until you approve"),
            ("Copy to a new thread", "this checkpoint and its past; nothing runs"),
        ]
        title = f"From step {frame.step} of {self.review.thread_id}"
        picked = await Picker(title, options).pick(self.console)
        if picked is not None:
            await (self._replay, self.choose_and_edit, self._copy)[picked](frame)

    async def new_run(self) -> None:
        self.desk.require_writable()
        engines = await asyncio.to_thread(self.desk.graphs.some)
        names, picked = [engine.name for engine in engines], 0
        if len(engines) > 1:
            current = self.reading.review.thread.graph if self.reading else None
            options = [
                (engine.name, brief(", ".join(engine.shape["nodes"]), 44)) for engine in engines
            ]
            picker = Picker("New run of", options, names.index(current) if current in names else 0)
            if (choice := await picker.pick(self.console)) is None:
                return
            picked = choice
        schema = await asyncio.to_thread(engines[picked].input_schema)
        reducers = {
            key: reducer
            for key, (_, reducer, _) in engines[picked].shape["channels"].items()
            if reducer and key in schema.get("properties", ())
        }
        talks = [key for key, reducer in reducers.items() if reducer.endswith("add_messages")]
        # A reducer takes more than its key's declared type, such as a role and a content.
        demands = _retyped(schema, reducers, {})
        form = Form.of(_retyped(schema, talks, _FIRST_MESSAGE))
        named = all(field.path for field in form.fields)
        if named:
            form = replace(form, fields=(*form.fields, Field((_THREAD_ID,), "text", False)))
        started: list[Run] = []

        async def submit() -> None:
            given = dialog.value
            thread_id = given.pop(_THREAD_ID, None) if isinstance(given, dict) else None
            check(given, demands)
            for key in talks:
                if isinstance(said := given.get(key), str):
                    given[key] = [{"role": "user", "content": said}]
            run = await asyncio.to_thread(
                self.desk.start, given, name=names[picked], thread_id=thread_id
            )
            started.append(await asyncio.to_thread(run.accepted))

        dialog = FormDialog(
            f"New run of {names[picked]}", tuple, form, verb="start", consequential=True
        )
        if await self.ask(dialog, submit):
            self.console.say(f"Started {started[0].thread_id}.")
            await self.console.go_to(started[0].thread_id)

    async def toggle_breakpoint(self) -> None:
        await self.ready()
        review = self.review
        nodes = (await asyncio.to_thread(self.desk.shape, review))["nodes"]
        gates = [
            list(nodes if each == "*" else each)
            for each in await asyncio.to_thread(self.desk.breakpoints, review)
        ]
        selected = self.detail.rows.key
        if isinstance(selected, Node) and selected.path:
            raise DeskError("A breakpoint inside a subgraph is set where that is compiled.")
        near = selected.name if isinstance(selected, Node) else next(iter(review.head.next), None)
        places = [(node, side) for node in nodes for side in (0, 1)]
        options = [
            (
                f"{'◆' if node in gates[side] else '◇'} {('before', 'after')[side]} {node}",
                "set" if node in gates[side] else "",
            )
            for node, side in places
        ]
        start = 2 * nodes.index(near) if near in nodes else 0
        if (
            picked := await Picker("Set or clear a breakpoint", options, start).pick(self.console)
        ) is None:
            return
        node, side = places[picked]
        cleared = node in gates[side]
        gates[side] = [each for each in gates[side] if each != node] + [node] * (not cleared)
        await self.change(self.desk.set_breakpoints, review, *gates)
        self.console.say(
            f"{'Cleared' if cleared else 'Set'} the breakpoint {options[picked][0][2:]}."
        )

    async def _replay(self, frame: Frame) -> None:
        review, again = self.review, tally(tuple(task.node for task in frame.tasks))
        if not again:
            raise DeskError(
                "Nothing comes after this checkpoint. Choose an earlier one in History."
            )
        about = [
            text(("Runs again: ", ""), (again, "warn bold"), (", and what follows.", "")),
            text(("Their side effects happen again. The history so far is kept.", "dim")),
        ]
        if not await self.ask(
            Dialog(f"Replay from step {frame.step}?", lambda: about, "replay", consequential=True)
        ):
            return
        if await self.resume(lambda yes: self.desk.replay(review, frame, confirmed=yes)):
            self.console.say(f"Replaying from step {frame.step}.")

    async def _copy(self, frame: Frame) -> None:
        copies: list[str] = []

        async def submit() -> None:
            to = dialog.value.strip() or None
            copies.append(await asyncio.to_thread(self.desk.fork, self.review, frame, to))

        pending = tally(tuple(task.node for task in frame.tasks)) or "nothing"
        about = [text(("Approving the copy runs: ", ""), (pending, "key bold")), BLANK]
        hint = "The new thread's id, or blank to have one made"
        dialog = Prompt(f"Copy step {frame.step} to a new thread", lambda: about, "copy", hint)
        if await self.ask(dialog, submit):
            self.console.say(f"Copied to {copies[0]}.")
            await self.console.go_to(copies[0])


def _retyped(schema: dict[str, Any], keys: Collection[str], part: dict[str, Any]) -> dict[str, Any]:
    if not keys:
        return schema
    return {**schema, "properties": {**schema["properties"], **dict.fromkeys(keys, part)}}

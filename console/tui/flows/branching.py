"""Starting runs, making and comparing branches, and setting where they stop."""

from __future__ import annotations

import asyncio
from collections.abc import Collection
from dataclasses import replace
from typing import Any, Final

from pausepoint.console.render.changes import changes
from pausepoint.console.render.document import text
from pausepoint.console.render.keys import Node
from pausepoint.console.render.status import tally
from pausepoint.console.review.deciding import node_names
from pausepoint.console.review.errors import NoGraphError, RequestError
from pausepoint.console.review.forms import Field, Form, check
from pausepoint.console.review.history import diff
from pausepoint.console.review.inbox import short_id
from pausepoint.console.review.requests import Fork, Place, Replay, Request, SetBreakpoints, Start
from pausepoint.console.review.values import brief
from pausepoint.console.review.views import GraphInfo, State
from pausepoint.console.tui.dialogs.dialog import Dialog, Report
from pausepoint.console.tui.dialogs.form import FormDialog, Prompt
from pausepoint.console.tui.flows.editing import Editing
from pausepoint.console.tui.flows.flow import Outcome
from pausepoint.console.tui.tabs.history import HistoryTab
from pausepoint.console.tui.tabs.review import ReviewTab

_THREAD_ID: Final = "(thread id)"
_FIRST_MESSAGE: Final = {"type": "string", "description": "What the user says"}


class Branching(Editing):
    async def fork(self) -> Outcome | None:
        self.require("fork")
        state = await self.state_at(self.detail.place())
        again = tally(tuple(task.node for task in state.tasks))
        options = [
            ("Replay", f"runs {again} again, on a new branch" if again else "nothing follows"),
            ("Edit and branch", "change a value here; nothing runs yet"),
            ("Copy to a new thread", "this checkpoint and its past; nothing runs"),
        ]
        match await self.pick(f"From step {state.step} of {self.name}", options):
            case 0:
                return await self._replay(state, again)
            case 1:
                return await self.choose_and_edit()
            case 2:
                return await self._copy(state, again)
        return None

    async def new_run(self) -> Outcome | None:
        self.require_writable()
        if (graph := await self._choose_graph()) is None:
            return None
        schema = await asyncio.to_thread(self.backend.input_schema, graph.name)
        reducers = {
            key: reducer
            for key, (_, reducer, _) in graph.shape["channels"].items()
            if reducer and key in schema.get("properties", ())
        }
        talks = [key for key, reducer in reducers.items() if reducer.endswith("add_messages")]
        form = Form.of(_retyped(schema, talks, _FIRST_MESSAGE))
        if all(field.path for field in form.fields):
            form = replace(form, fields=(*form.fields, Field((_THREAD_ID,), "text", False)))

        async def start(given: Any) -> None:
            thread_id = given.pop(_THREAD_ID, "") if isinstance(given, dict) else ""
            # A reducer takes more than its key's declared type, such as a role and a content.
            check(given, _retyped(schema, reducers, {}))
            for key in talks:
                if isinstance(said := given.get(key), str):
                    given[key] = [{"role": "user", "content": said}]
            request = Request(thread_id, Start(given, graph.name))
            receipt = await asyncio.to_thread(self.backend.submit, request)
            did = f"Started {short_id(receipt.thread_id)}"
            self._outcome = Outcome(self.told(receipt, did), receipt.thread_id)

        await self.ask(
            FormDialog(f"New run of {graph.name}", (), "start", start, form, runs_nodes=True)
        )
        return self._outcome

    async def breakpoint(self) -> Outcome | None:
        self.require("breakpoints")
        if (shape := self.view.thread.shape) is None:
            raise NoGraphError("This thread's nodes are not known until its graph is loaded.")
        nodes = node_names(shape)
        sides = [set(shape["nodes"] if each == "*" else each) for each in self.view.breakpoints]
        places = [(node, side) for node in nodes for side in (0, 1)]
        names = [f"{('before', 'after')[side]} {node}" for node, side in places]
        options = [
            (f"◆ {name}", "set") if node in sides[side] else (f"◇ {name}", "")
            for name, (node, side) in zip(names, places, strict=True)
        ]
        near = next(iter(self.view.head.next), None)
        if isinstance(self.selected, Node):
            near = "/".join((*self.selected.path, self.selected.name))
        start = places.index((near, 0)) if near in nodes else 0
        if (picked := await self.pick("Set or clear a breakpoint", options, start)) is None:
            return None
        node, side = places[picked]
        sides[side] ^= {node}
        receipt = await self.submit(
            SetBreakpoints(tuple(sorted(sides[0])), tuple(sorted(sides[1])))
        )
        verb = "Set" if node in sides[side] else "Cleared"
        return Outcome(self.told(receipt, f"{verb} the breakpoint {names[picked]}"))

    async def diff(self) -> None:
        before, after = await self._pair()
        found = await asyncio.to_thread(diff, self.backend, self.view.thread_id, after, before)
        blocks = await asyncio.to_thread(list, changes(found))
        step = after.step
        title = f"Step {before.step} → step {step}" if before else f"What step {step} changed"
        report = Report(title, blocks or [text(("No value differs.", "dim"))])
        await self.ask(report.add_class("-wide"))

    async def _pair(self) -> tuple[State | None, State]:
        """The older and the newer. Without an older one, the newer is compared with its parent."""
        tab, selected = self.detail.tab, await self.state_at(self.detail.place())
        if isinstance(tab, ReviewTab) and tab.reading:
            return tab.reading.background.previous, selected
        if not (isinstance(tab, HistoryTab) and tab.marked):
            return None, selected
        marked = [await self.state_at(Place(each.ns, each.id)) for each in tab.marked]
        older, newer = sorted([*marked, selected][:2], key=lambda state: state.id)
        return None if older.id == newer.id else older, newer

    async def _choose_graph(self) -> GraphInfo | None:
        graphs = await asyncio.to_thread(self.backend.graphs)
        if not graphs:
            raise NoGraphError("No graph is loaded. Name one with --graph FILE:NAME.")
        if len(graphs) == 1:
            return graphs[0]
        current = self.detail.view.thread.graph if self.detail.view else None
        picked = await self.pick(
            "New run of",
            [(graph.name, brief(", ".join(graph.shape["nodes"]), 44)) for graph in graphs],
            next((index for index, graph in enumerate(graphs) if graph.name == current), 0),
        )
        return None if picked is None else graphs[picked]

    async def _replay(self, state: State, again: str) -> Outcome | None:
        if not again:
            raise RequestError("Nothing follows this checkpoint. Choose an earlier one in History.")
        about = [
            text(("Runs again: ", ""), (again, "warn bold"), (", and what follows.", "")),
            text(("Their side effects happen again. The history so far is kept.", "dim")),
        ]
        title = f"Replay from step {state.step}?"
        if not await self.ask(Dialog(title, about, "replay", runs_nodes=True)):
            return None
        receipt = await self.submit(Replay(state.place))
        return Outcome(self.told(receipt, f"Replaying from step {state.step}"))

    async def _copy(self, state: State, pending: str) -> Outcome | None:
        async def copy(name: str) -> None:
            receipt = await self.submit(Fork(state.place, name.strip() or None))
            did = f"Copied to {receipt.thread_id}"
            self._outcome = Outcome(self.told(receipt, did), receipt.thread_id)

        about = [text(("Approving the copy runs: ", ""), (pending or "nothing", "key bold"))]
        title = f"Copy step {state.step} of {self.name} to a new thread"
        hint = "The new thread's id, or blank to have one made"
        await self.ask(Prompt(title, about, "copy", copy, hint))
        return self._outcome


def _retyped(schema: dict[str, Any], keys: Collection[str], part: dict[str, Any]) -> dict[str, Any]:
    if not keys:
        return schema
    return {**schema, "properties": {**schema["properties"], **dict.fromkeys(keys, part)}}

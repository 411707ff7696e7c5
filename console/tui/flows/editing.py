"""Editing a value, skipping ahead, and taking an edit back."""

from __future__ import annotations

import asyncio

from pausepoint.console.render import changes, markup
from pausepoint.console.render.document import text
from pausepoint.console.render.keys import Action, Node, Part, owner
from pausepoint.console.render.leaves import shown
from pausepoint.console.render.state import latest_text
from pausepoint.console.render.status import node_name, tally
from pausepoint.console.review.drafts import draft_at
from pausepoint.console.review.errors import RequestError
from pausepoint.console.review.requests import Edit, Place, Skip, Undo
from pausepoint.console.review.values import (
    Path,
    as_message,
    items_of,
    parse_json,
    path_text,
    value_at,
)
from pausepoint.console.review.views import State
from pausepoint.console.tui.dialogs.dialog import Dialog
from pausepoint.console.tui.dialogs.editor import Editor
from pausepoint.console.tui.dialogs.form import Prompt
from pausepoint.console.tui.flows.flow import Flow, Outcome
from pausepoint.engine.checkpoint.namespaces import node_path
from pausepoint.engine.constants import END


class Editing(Flow):
    _outcome: Outcome | None = None

    async def edit(self, outside: bool = False) -> Outcome | None:
        self.require("edit")
        if isinstance(action := owner(self.selected), Action) and (found := self._call(action)):
            ns, arguments = found
            within = self.selected.path if isinstance(self.selected, Part) else ()
            return await self._edit_at(Place(ns), (*arguments, *within), outside)
        if isinstance(part := self.selected, Part) and isinstance(part.scope, str):
            return await self._edit_at(self.detail.place(part.scope), part.path, outside)
        return await self.choose_and_edit(outside)

    async def choose_and_edit(self, outside: bool = False) -> Outcome | None:
        at = self.detail.place()
        state = await self.state_at(at)
        channels = [channel for channel in state.channels if not channel.internal]
        if not channels:
            raise RequestError("This state has no key to edit.")
        entry = self.detail.tab.checkpoint
        recent = entry.keys if entry else latest_text(state)[:1]
        likely = next((index for index, each in enumerate(channels) if each.name in recent), 0)
        options = [(each.name, each.default or shown(each.value, 45)[0]) for each in channels]
        picked = await self.pick(f"Edit at step {state.step}", options, likely)
        return (
            None if picked is None else await self._edit_at(at, (channels[picked].name,), outside)
        )

    async def skip(self) -> Outcome | None:
        self.require("skip")
        waiting, selected = [state.ns for state in self.view.deciding], self.selected
        scope = selected.scope if isinstance(selected, Part) else None
        at = self.detail.place(next((ns for ns in waiting if ns == scope), waiting[0]))
        state = await self.state_at(at)
        declared = state.shape["nodes"] if state.shape else ()
        nodes = list(dict.fromkeys((*state.next, *declared, END)))
        remarks = {END: "end the run here", **dict.fromkeys(state.next, "pending")}
        where = "".join(f" in {node}" for node in node_path(state.ns)[-1:])
        picked = await self.pick(
            f"Skip ahead{where}, as if this node had just run",
            [(node_name(node), remarks.get(node, "")) for node in nodes],
            nodes.index(selected.name)
            if isinstance(selected, Node) and selected.name in nodes
            else 0,
        )
        if picked is None:
            return None
        node, name = nodes[picked], node_name(nodes[picked])

        async def confirm(output: str) -> bool:
            skip = Skip(node, parse_json(output) if output.strip() else None, at=at)
            return await self._confirm(skip, "Skip ahead?", f"Skipped ahead as {name}")

        keys = ", ".join(channel.name for channel in state.channels if not channel.internal)
        about = [text(("What it would have returned, as JSON. Keys: ", ""), (keys, "key"))]
        title, hint = f"Output of {name} · {self.name}", "Leave blank for no output"
        await self.ask(Prompt(title, about, "preview", confirm, hint))
        return self._outcome

    async def undo(self) -> Outcome | None:
        await self._confirm(Undo(), "Take back the last edit?", "Took back the last edit")
        return self._outcome

    def _call(self, action: Action) -> tuple[str, Path] | None:
        """Where in the state the arguments of a call that waits at a breakpoint are."""
        wanted = self.view.actions[action.number].call_id
        for state in self.view.deciding if wanted else ():
            for key, value in state.values.items():
                for at, item in reversed(list(enumerate(items_of(value) or ()))):
                    message = as_message(item)
                    for index, call in enumerate(message.tool_calls if message else ()):
                        if value_at(call, ("id",)) == wanted:
                            return state.ns, (key, at, "tool_calls", index, "args")
        return None

    async def _edit_at(self, at: Place, path: Path, outside: bool) -> Outcome | None:
        state = await self.state_at(at)
        path = _text_of_message(state, path)
        draft = await asyncio.to_thread(draft_at, state, path)

        async def confirm(typed: str) -> bool:
            if typed == draft.text:
                self._outcome = Outcome("Nothing changed, so nothing was saved.")
                return True
            edit = Edit(((path, draft.parse(typed)),), at)
            return await self._confirm(edit, "Save this edit?", f"Saved {path_text(path)}")

        editor = Editor(
            f"Edit {path_text(path)}{' as JSON' * draft.is_json} · {self.name}",
            draft,
            confirm,
            subject=(self.view.thread_id, at),
            suffix=".json" if draft.is_json else markup.suffix(draft.text, path[-1]),
            offset=self.detail.tab.offset_in(draft.text),
            outside=outside,
        )
        await self.ask(editor)
        return self._outcome

    async def _confirm(self, action: Edit | Skip | Undo, title: str, did: str) -> bool:
        """Preview an action and, on a yes, submit it. False sends the reviewer back."""
        preview = await self.preview(action)
        if preview.empty:
            self._outcome = Outcome("Nothing changed, so nothing was saved.")
            return True
        branches = not isinstance(action, Undo) and action.at.checkpoint_id is not None
        about = await asyncio.to_thread(list, changes.preview(preview))
        if branches:
            about.insert(
                0, text(("This starts a new branch. The history so far is kept.", "human"))
            )
        if not await self.ask(Dialog(title, about, "save")):
            return False
        receipt = await self.submit(action)
        if branches:
            await self.detail.open("review")
        waits = receipt.outcome == "stored" and preview.next and not self.view.open
        advice = f" Press a to run {tally(preview.next)}." if waits else ""
        self._outcome = Outcome(self.told(receipt, did) + advice)
        return True


def _text_of_message(state: State, path: Path) -> Path:
    """A message that is only text is edited as that text."""
    message = as_message(value_at(state.values, path))
    is_text = message and isinstance(message.content, str) and not message.tool_calls
    return (*path, "content") if is_text else path

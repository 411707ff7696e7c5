"""An edit or a skip, worked out and checked before anything is stored."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from pausepoint.console.desk.declared import require_keys, typed_as
from pausepoint.console.desk.diff import Change, diff_states
from pausepoint.console.desk.edits import edited
from pausepoint.console.desk.engines import Act, Edit, Engine
from pausepoint.console.desk.errors import (
    DeskError,
)
from pausepoint.console.desk.review import (
    Frame,
    Review,
)
from pausepoint.console.desk.values import Path
from pausepoint.engine.constants import END, MISSING, ROOT


class Plan(NamedTuple):
    """An edit or a skip that has been checked and not yet stored."""

    review: Review
    edit: Edit
    changes: list[Change]
    pending: tuple[str, ...]
    next: tuple[str, ...]
    """What is pending after it."""

    @property
    def empty(self) -> bool:
        return not self.changes and self.edit.as_node is None

    @property
    def skipped(self) -> tuple[str, ...]:
        gone = (node for node in self.pending if node == self.edit.as_node or node not in self.next)
        return tuple(dict.fromkeys(gone))


def plan_edit(
    engine: Engine,
    act: Act,
    review: Review,
    frame: Frame,
    typed: Mapping[Path, Any],
    as_node: str | None,
    output: Any,
    *,
    is_head: bool,
) -> Plan:
    values, types = engine.values(act, frame.ns, frame.id), engine.types(frame.ns)
    if ROOT in types and output is not None:
        output = {ROOT: output}
    if not isinstance(output, dict | None):
        raise DeskError("A node's output must be a JSON object with keys of the state.")
    require_keys(review.thread_id, (*(path[0] for path in typed), *(output or ())), types)
    new = dict(values)
    for path, part in typed.items():
        new[path[0]] = edited(new.get(path[0], MISSING), path, part, types.get(path[0], Any))
    replaced = {key: part for key, part in new.items() if part is not values.get(key, MISSING)}
    written = {key: typed_as(part, types.get(key, Any)) for key, part in (output or {}).items()}
    older = None if is_head else frame.id
    edit = Edit(replaced, written, END if as_node == "END" else as_node, frame.ns, older)
    pending = tuple(task.node for task in frame.tasks) if older else frame.next
    if not replaced and as_node is None:
        return Plan(review, edit, [], pending, pending)
    outcome = engine.preview(act, edit)
    touched = [*replaced, *written]
    before = {key: values[key] for key in touched if key in values}
    after = {key: outcome.values[key] for key in touched if key in outcome.values}
    return Plan(review, edit, diff_states(before, after), pending, outcome.next)

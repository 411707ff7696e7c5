"""Seeing to it that an answer reaches only the question that it was given to.

LangGraph keeps a task's answers in a list, and `interrupt()` returns the next one whatever the node
asks this time. It has no hook for that moment, so the list itself looks at what is being asked.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import interrupt
from pydantic import TypeAdapter

from pausepoint.console.backends.langgraph.checkpointers import Proxy
from pausepoint.console.backends.langgraph.staging import writes_by_task
from pausepoint.console.review.values import to_json
from pausepoint.engine.checkpoint.comparing import changed_parts
from pausepoint.engine.constants import INTERRUPT
from pausepoint.engine.primitives import Interrupt
from pausepoint.storage.langgraph import layout


class AnswerGuard(Proxy):
    """Gives each task that is being answered a list of answers that checks the wording."""

    def __init__(
        self, inner: Proxy, accepted: Mapping[str, Collection[str]], shown: Mapping[str, Any]
    ) -> None:
        """By id: for each answered question the parts that may differ, and the wording that was
        answered if that is known from the log."""
        super().__init__(inner)
        self.changed: dict[str, list[str]] = {}
        """By id, the parts that differed in each question that did not get its answer."""
        self._accepted = accepted
        self._shown = shown

    def get_tuple(self, config: Any) -> CheckpointTuple | None:
        saved = super().get_tuple(config)
        if saved is None or not self._accepted:
            return saved
        guarded = {}
        for task, writes in writes_by_task(saved).items():
            latest = dict(writes)
            questions = latest.get(INTERRUPT)
            # Questions that an early release stored come singly, and have no id to answer by.
            for asked in questions if isinstance(questions, list | tuple) else ():
                if getattr(asked, "id", None) in self._accepted:
                    is_same = partial(self._is_same, asked)
                    guarded[task] = _Answers(latest.get(layout.RESUME) or (), is_same)
        others = [
            write
            for write in saved.pending_writes or ()
            if write[1] != layout.RESUME or write[0] not in guarded
        ]
        lists = [(task, layout.RESUME, answers) for task, answers in guarded.items()]
        return saved._replace(pending_writes=others + lists)

    def _is_same(self, asked: Any, value: Any, schema: Any) -> bool:
        stored_schema = getattr(asked, "response_schema", None)
        if stored_schema is None:  # An older LangGraph may have asked, which stores none.
            schema = None
        elif not isinstance(schema, dict | None):
            schema = TypeAdapter(schema).json_schema()
        as_stored = self.serde.loads_typed(self.serde.dumps_typed(value))
        old = Interrupt(to_json(self._shown.get(asked.id, asked.value)), "", to_json(stored_schema))
        new = Interrupt(to_json(as_stored), "", to_json(schema))
        if parts := changed_parts(old, new, self._accepted[asked.id]):
            self.changed[asked.id] = parts
        return not parts


class _Answers(list[Any]):
    """A task's earlier answers, to which LangGraph appends the new one."""

    def __init__(self, earlier: Any, is_same: Callable[[Any, Any], bool]) -> None:
        super().__init__(earlier)
        self._new = len(self)
        self._is_same = is_same

    def append(self, answer: Any) -> None:
        """LangGraph appends it each time that it prepares the task."""
        if len(self) == self._new:
            super().append(answer)

    def __getitem__(self, index: Any) -> Any:
        caller = sys._getframe(1)
        if index == self._new and caller.f_code is interrupt.__code__:
            given = caller.f_locals
            value, schema = given["value"], given.get("response_schema")
            if not self._is_same(value, schema):
                del self[index:]
                # With the answer gone, this pauses on the question as it is now.
                return interrupt(value, **({} if schema is None else {"response_schema": schema}))
        return super().__getitem__(index)

"""langchain's messages in a short form: `[form, which fields were set, content, id, others]`.

A message that does not have its usual shape is stored like any other pydantic model.
"""

import sys
from functools import cache
from typing import Any, Final

from pausepoint.engine.constants import MISSING
from pausepoint.storage.codec.instances import build_model
from pausepoint.storage.codec.kinds import Attribute, in_fields

MESSAGE: Final = 16
MODULE: Final = "langchain_core.messages"

_set = object.__setattr__


class Form:
    """One class of message. Its defaults are part of the file format, whatever langchain's are."""

    def __init__(self, module: str, name: str, kind: str, /, **own: Any) -> None:
        self.module = f"{MODULE}.{module}"
        self.name = name
        self.defaults: dict[str, Any] = {
            "content": MISSING,
            "additional_kwargs": {},
            "response_metadata": {},
            "type": kind,
            "name": None,
            "id": MISSING,
            **own,
        }
        self.bits = {field: 1 << place for place, field in enumerate(self.defaults)}
        self._others = [
            (field, type(default), default)
            for field, default in self.defaults.items()
            if field not in ("content", "id")
        ]
        self._containers = [(field, cls) for field, cls, _ in self._others if cls in (list, dict)]
        self._given: dict[int, set[str]] = {}

    def dump(self, number: int, message: Any) -> list[Any] | None:
        fields = message.__dict__
        if (
            len(fields) != len(self.defaults)
            or message.__pydantic_extra__ != {}
            or message.__pydantic_private__ is not None
        ):
            return None
        try:
            given = sum(map(self.bits.__getitem__, message.__pydantic_fields_set__))
            parts = [number, given, fields["content"], fields["id"]]
            others = {}
            for field, cls, default in self._others:
                value = fields[field]
                if type(value) is not cls or value != default:
                    others[field] = value
        except KeyError:
            return None
        if others:
            parts.append(others)
        return parts

    def show(self, content: Any, identity: Any, others: dict[str, Any] | None) -> dict[str, Any]:
        fields = {"type": self.defaults["type"], "content": content}
        if identity is not None:
            fields["id"] = identity
        return fields if others is None else fields | others

    def build(self, given: int, content: Any, identity: Any, others: dict[str, Any] | None) -> Any:
        cls, unchanged = _class(self)
        fields = self.defaults.copy()
        fields["content"] = content
        fields["id"] = identity
        for field, container in self._containers:
            fields[field] = container()
        if others is not None:
            fields |= others
        if given not in self._given:
            self._given[given] = {field for field, bit in self.bits.items() if given & bit}
        if not unchanged:
            return build_model(
                cls, fields, list(fields.keys() - self._given[given]), [], None, None
            )
        message = object.__new__(cls)
        _set(message, "__dict__", fields)
        _set(message, "__pydantic_fields_set__", self._given[given].copy())
        _set(message, "__pydantic_extra__", {})
        _set(message, "__pydantic_private__", None)
        return message


_AI: Final[dict[str, Any]] = {"tool_calls": [], "invalid_tool_calls": [], "usage_metadata": None}

# A form is stored as its place in this list, so new ones go at the end.
FORMS: Final = (
    Form("human", "HumanMessage", "human"),
    Form("ai", "AIMessage", "ai", **_AI),
    Form("system", "SystemMessage", "system"),
    Form("tool", "ToolMessage", "tool", tool_call_id=MISSING, artifact=None, status="success"),
    Form("chat", "ChatMessage", "chat", role=MISSING),
    Form("function", "FunctionMessage", "function"),
    Form("modifier", "RemoveMessage", "remove"),
    Form("ai", "AIMessageChunk", "AIMessageChunk", **_AI, tool_call_chunks=[], chunk_position=None),
)


def number_of(cls: type) -> int | None:
    for number, form in enumerate(FORMS):
        if getattr(sys.modules.get(form.module), form.name, None) is cls:
            return number
    return None


def locate(message: Any, path: list[Any]) -> list[Any]:
    if path[0] == 4:
        return in_fields(message, path)
    return [Attribute("content" if path[0] == 2 else "id"), *path[1:]]


@cache
def import_classes() -> bool:
    """Load langchain's messages, if it is installed."""
    try:
        import langchain_core.messages as package
    except ImportError:
        return False
    for form in FORMS:
        getattr(package, form.name)  # The package imports each of its modules on first use.
    return True


@cache
def _class(form: Form) -> tuple[Any, bool]:
    """The class, and whether it has the same fields as the form."""
    cls = getattr(sys.modules[form.module], form.name)
    return cls, cls.__pydantic_fields__.keys() == form.defaults.keys()

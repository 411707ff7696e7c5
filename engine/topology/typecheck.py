"""Declared types as pydantic sees them: checks of edits and answers, and JSON Schemas.

Importing this imports pydantic, so the engine does it only when it must.
"""

from __future__ import annotations

import dataclasses
import operator
import types
import typing
from functools import lru_cache, reduce
from typing import Annotated, Any, Literal, get_args, get_origin

import pydantic
import typing_extensions

from pausepoint.engine.errors import InvalidAnswerError
from pausepoint.engine.topology.schema import is_model

_ANY_CLASS = pydantic.ConfigDict(arbitrary_types_allowed=True)


class AnswerValidationError(InvalidAnswerError, pydantic.ValidationError):
    """A refused answer that LangGraph programs can catch as the `ValidationError` they expect."""

    def __str__(self) -> str:
        return f"The answer does not fit {self.title}: {describe(self)}. Nothing was changed."


def adapter_for(typ: Any) -> pydantic.TypeAdapter[Any]:
    try:
        return _cached_adapter(typ, repr(typ))
    except TypeError:  # `Annotated` may hold something that cannot be hashed.
        return _cached_adapter.__wrapped__(typ, "")


@lru_cache(maxsize=512)
def _cached_adapter(typ: Any, _spelling: str) -> pydantic.TypeAdapter[Any]:
    # The spelling is part of the key since `int | str` equals `str | int`.
    typ = _portable(typ, ())
    bare = get_args(typ)[0] if get_origin(typ) is Annotated else typ
    has_config = is_model(bare) or typing_extensions.is_typeddict(bare)
    if has_config or dataclasses.is_dataclass(bare):
        return pydantic.TypeAdapter(typ)
    return pydantic.TypeAdapter(typ, config=_ANY_CLASS)


def _portable(typ: Any, enclosing: tuple[Any, ...]) -> Any:
    """The same type with each `typing.TypedDict` remade: pydantic refuses those on Python 3.11."""
    if typing_extensions.is_typeddict(typ):
        if typ in enclosing:
            return dict[str, Any]
        fields = {}
        for key, hint in typing.get_type_hints(typ, include_extras=True).items():
            hint = _portable(hint, (*enclosing, typ))
            marked = get_origin(hint) in (typing.Required, typing.NotRequired)
            fields[key] = (
                hint if marked or key in typ.__required_keys__ else typing.NotRequired[hint]
            )
        remade = typing.cast(Any, typing_extensions.TypedDict)(typ.__name__, fields)
        remade.__doc__ = typ.__doc__
        remade.__pydantic_config__ = {**_ANY_CLASS, **getattr(typ, "__pydantic_config__", {})}
        return remade
    origin, arguments = get_origin(typ), get_args(typ)
    if origin is None or origin is Literal:
        return typ
    if origin is Annotated:
        return Annotated[_portable(arguments[0], enclosing), *arguments[1:]]
    changed = tuple(_portable(argument, enclosing) for argument in arguments)
    if all(map(operator.is_, changed, arguments)):
        return typ
    if origin in (typing.Union, types.UnionType):
        return reduce(operator.or_, changed)
    return origin[changed if len(changed) > 1 else changed[0]]


def describe(error: pydantic.ValidationError) -> str:
    problems = [
        f"{'.'.join(map(str, each['loc']))}: {each['msg']}".removeprefix(": ")
        for each in error.errors()[:3]
    ]
    return "; ".join(problems)


def misfit(typ: Any, value: Any) -> str | None:
    """Why `value` is not of this type as it stands, without conversion; `None` if it is."""
    try:
        adapter_for(typ).validate_python(value, strict=True)
    except pydantic.ValidationError as error:
        return describe(error)
    except (pydantic.PydanticUserError, NameError, TypeError):  # A type that cannot be checked.
        return None
    return None


def model_misfits(model: Any, values: dict[str, Any]) -> dict[str, str]:
    """Why a node could not be given these values, by field; `""` is the model as a whole."""
    try:
        model.model_validate(values, by_name=True)
    except pydantic.ValidationError as error:
        names = {field.alias: name for name, field in model.model_fields.items()}
        found = {}
        for each in error.errors():
            first, *inner = each["loc"] or ("",)
            if inner or each["type"] != "missing":
                where = "".join(f"{part}: " for part in inner)
                found[str(names.get(first, first))] = where + each["msg"]
        return found
    return {}


def validated_answer(typ: Any, answer: Any) -> Any:
    try:
        return adapter_for(typ).validate_python(answer)
    except pydantic.ValidationError as error:
        from pydantic_core import PydanticCustomError

        details: list[Any] = [
            {**each, "type": PydanticCustomError(each["type"], each["msg"])}
            for each in error.errors(include_context=False, include_url=False)
        ]
        raise AnswerValidationError.from_exception_data(error.title, details) from None


def json_schema(typ: Any, title: str | None = None) -> dict[str, Any]:
    """The JSON Schema of a type. One that has no title of its own gets `title`."""
    schema = adapter_for(typ).json_schema()
    return schema if title is None or "title" in schema else {**schema, "title": title}

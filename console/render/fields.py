"""A proposal's short fields in words, the most telling first."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Final

from pausepoint.console.render.leaves import spelled
from pausepoint.console.render.lines import Line, Span
from pausepoint.engine.checkpoint.proposal import Fields, Scalar

_SUMS: Final = ("amount", "total", "price", "cost")
_IDENTIFIER: Final = r"(^|[._])(id|uuid)$|[a-z]Id$"


def ordered(fields: Fields, first: Sequence[str] = ()) -> list[str]:
    """Those named in `first`, then a sum of money, then the others, with ids and flags last."""

    def rank(name: str) -> int:
        if name in first:
            return first.index(name) - len(first)
        if is_sum(name, fields):
            return 0
        return 2 if re.search(_IDENTIFIER, name) or isinstance(fields[name], bool) else 1

    return sorted((name for name in fields if fields[name] != ""), key=rank)


def is_number(value: Scalar) -> bool:
    return not isinstance(value, str | bool)


def is_sum(name: str, fields: Fields) -> bool:
    return is_number(fields[name]) and name.endswith(_SUMS)


def currency_of(name: str, fields: Fields) -> str | None:
    """The name of the field that gives a sum's currency."""
    beside = name[: name.rfind(".") + 1] + "currency"
    return beside if is_sum(name, fields) and isinstance(fields.get(beside), str) else None


def cell(name: str, fields: Fields) -> Line:
    """A value at a glance, as in "1,800.00 EUR". It is never rounded."""
    value = fields[name]
    if isinstance(value, str):
        return [(" ".join(value.split()), "")]
    if not is_sum(name, fields) or not abs(value) < 1e15:
        return [(spelled(value), "data")]
    currency = currency_of(name, fields)
    in_cents = round(value, 2) == value and (currency or isinstance(value, float))
    figure = f"{value:,.2f}" if in_cents else f"{value:,}"
    return [(figure, "data"), (f" {fields[currency]}" if currency else "", "dim")]


def glance(fields: Fields, first: Sequence[str] = (), without: Sequence[str] = ()) -> list[Line]:
    """For a row of the inbox. Text and money speak for themselves, and the rest is named."""
    told = {*without, *(currency_of(name, fields) for name in fields)}

    def named(name: str) -> Line:
        is_clear = isinstance(fields[name], str) or name == "amount" or currency_of(name, fields)
        return [("" if is_clear else f"{name} ", "dim"), *cell(name, fields)]

    return [named(name) for name in ordered(fields, first) if name not in told]


def listed(parts: Iterable[Line]) -> Line:
    return [span for part in parts for span in ((" · ", "faint"), *part)][1:]


def exact(fields: Fields, most: int | None = None) -> Line:
    """Each name with its value as it is stored, as in "amount 1800.0 · currency EUR".

    Past `most` fields, only numbers are added, and the rest are counted.
    """
    names = ordered(fields)
    kept = [
        name for at, name in enumerate(names) if not most or at < most or is_number(fields[name])
    ]
    parts = [[(f"{name} ", "dim"), _exactly(fields[name])] for name in kept]
    if len(kept) < len(names):
        parts.append([(f"{len(names) - len(kept)} more", "dim")])
    return listed(parts)


def _exactly(value: Scalar) -> Span:
    return spelled(value), "" if isinstance(value, str) else "data"

"""Reading and checking a rules file."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any, Final, Literal, TypeAlias

from pausepoint.engine.checkpoint.threads import ThreadQuery
from pausepoint.engine.constants import MISSING
from pausepoint.engine.errors import PausepointError, suggest
from pausepoint.engine.proposals.filters import (
    KEYS,
    FilterError,
    parse_duration,
    parse_filter,
    split_terms,
)
from pausepoint.engine.tuples import NamedTuple

Effect: TypeAlias = Literal["allow", "ask", "deny"]

MAX_RULES: Final = 1_000
MAX_LENGTH: Final = 1_000_000

_COMMON: Final = ("name", "when", "then")
_OPTIONS: Final = {
    "allow": ("answer", "reason"),
    "ask": ("approvals", "reviewers", "expires", "on_expiry", "answer", "reason"),
    "deny": ("reason",),
}


class RulesError(PausepointError, ValueError):
    """A rules file that cannot be used."""


class Rule(NamedTuple):
    name: str
    when: ThreadQuery
    then: Effect
    answer: Any = MISSING
    """What it answers a plain question with, when it allows one."""
    approvals: int = 1
    reviewers: tuple[str, ...] | None = None
    expires: float | None = None
    """Seconds from the start of the wait."""
    on_expiry: Literal["reject", "approve"] = "reject"
    reason: str = ""


Rules: TypeAlias = tuple[Rule, ...]


@lru_cache(maxsize=4)
def parse_rules(text: str | None) -> Rules:
    """No text means no rules."""
    if not text:
        return ()
    text = text.removeprefix("\ufeff")
    headers = re.finditer(r"(?im)^[ \t]*\[\[[ \t]*rule[ \t]*\]\]", text)
    rules: dict[str, Rule] = {}
    for number, table in enumerate(_tables(text), 1):
        header = next(headers, None)
        try:
            rule = _rule(_lowered(table))
            if rules.setdefault(rule.name, rule) is not rule:
                raise RulesError(f"An earlier rule is also called {rule.name!r}.")
        except (RulesError, FilterError) as error:
            name = f" ({table['name']!r})" if "name" in table else ""
            line = f", line {1 + text.count(chr(10), 0, header.start())}" if header else ""
            raise RulesError(f"Rule {number}{name}{line}: {error}") from None
    return tuple(rules.values())


def _tables(text: str) -> list[dict[str, Any]]:
    import tomllib

    if len(text) > MAX_LENGTH:
        raise RulesError(f"A rules file may have at most {MAX_LENGTH:,} characters.")
    try:
        document = _lowered(tomllib.loads(text))
    except RecursionError:
        raise RulesError("The rules are nested too deeply.") from None
    except ValueError as error:
        raise RulesError(f"The rules are not valid TOML: {error}.") from None
    tables = document.pop("rule", [])
    if document:
        raise RulesError(f"{min(document)!r} has no meaning here. Start each rule with [[rule]].")
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise RulesError("Start each rule with [[rule]], in double brackets.")
    if len(tables) > MAX_RULES:
        raise RulesError(f"A rules file may have at most {MAX_RULES:,} rules.")
    return tables


def _lowered(table: dict[str, Any]) -> dict[str, Any]:
    lowered = {key.lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        raise RulesError("A key is given twice, in different letter case.")
    return lowered


def _rule(table: dict[str, Any]) -> Rule:
    then = _choice(table, "then", tuple(_OPTIONS))
    known = (*_COMMON, *_OPTIONS[then])
    for key in table:
        if key not in known:
            raise RulesError(f"A rule to {then} has no key {key!r}. {suggest(key, known)}")
    rule = Rule(
        name=_text(table, "name"),
        when=_condition(_text(table, "when"), then),
        then=then,
        answer=table.get("answer", MISSING),
        approvals=table.get("approvals", 1),
        reviewers=_reviewers(table["reviewers"]) if "reviewers" in table else None,
        expires=_seconds(table["expires"]) if "expires" in table else None,
        on_expiry=_choice({"on_expiry": "reject", **table}, "on_expiry", ("reject", "approve")),
        reason=_text(table, "reason") if "reason" in table else "",
    )
    _check_together(rule, table)
    return rule


def _check_together(rule: Rule, table: dict[str, Any]) -> None:
    if type(rule.approvals) is not int or rule.approvals < 1:
        raise RulesError("`approvals` is a whole number, 1 or more.")
    if rule.reviewers is not None and len(rule.reviewers) < rule.approvals:
        raise RulesError(f"It asks for {rule.approvals} approvals, and has fewer `reviewers`.")
    if "on_expiry" in table and rule.expires is None:
        raise RulesError('`on_expiry` needs a deadline, such as expires = "24h".')
    if rule.on_expiry == "approve" and "approvals" in table:
        raise RulesError('on_expiry = "approve" would get around `approvals`. Remove one of them.')
    if rule.then == "ask" and "answer" in table and rule.on_expiry != "approve":
        raise RulesError('A rule to ask gives its `answer` only with on_expiry = "approve".')


def _text(table: dict[str, Any], key: str) -> str:
    if key not in table:
        raise RulesError(f"It has no `{key}`. A rule needs {', '.join(_COMMON)}.")
    if not isinstance(text := table[key], str) or not text.strip():
        raise RulesError(f"`{key}` is text in quotes, and is not blank.")
    return text.strip()


def _choice(table: dict[str, Any], key: str, choices: tuple[str, ...]) -> Any:
    if (chosen := _text(table, key).lower()) not in choices:
        raise RulesError(f"`{key}` cannot be {chosen!r}. {suggest(chosen, choices)}")
    return chosen


def _reviewers(names: Any) -> tuple[str, ...]:
    if not isinstance(names, list) or not all(isinstance(n, str) and n.strip() for n in names):
        raise RulesError('`reviewers` is a list of names, such as ["ann", "sam"].')
    return tuple(dict.fromkeys(map(person, names)))


def person(name: str) -> str:
    """A reviewer's name as it is compared: "Ann " is not a second person beside "ann"."""
    return " ".join(name.casefold().split())


def _seconds(expires: Any) -> float:
    if not (seconds := parse_duration(expires) if isinstance(expires, str) else None):
        raise RulesError('`expires` is a time with its unit (s, m, h, d or w), such as "24h".')
    return seconds


def _condition(when: str, then: Effect) -> ThreadQuery:
    for term in split_terms(when):
        if term.sign == ":" and term.name.lower() in ("status", "sort"):
            raise term.error("has no meaning in a rule, which applies to paused threads.")
        # As free text, a mistyped `tool:shell` would quietly match nothing.
        if not term.sign and (key := re.match(r"([^\W\d]+):(?!//)", term.text)):
            raise term.error(
                f"has an unknown key. {suggest(key[1], KEYS[1:4])} Put free text in quotes."
            )
        if not term.sign and then == "allow":
            raise term.error("is free text, which a rule to allow does not take.")
    query = parse_filter(when)
    if then == "allow" and query.tool is None and query.node is None:
        raise RulesError("A rule to allow must name a tool or a node, as in tool:search.")
    return query

"""What a value held at one moment, in a form that is quick to compare with it later.

Encoding a value again to see whether it has changed takes microseconds for each object in it. A
baseline keeps a shallow copy of each container instead. Comparing those runs in C and stops at
items that are the same object, so it takes a thirtieth of the time, however long the texts are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import Enum
from functools import lru_cache
from gc import get_referents
from itertools import chain
from operator import is_, methodcaller
from sys import getrefcount
from typing import Any, Final, Literal

from pausepoint.engine.checkpoint.records import StoredObject
from pausepoint.engine.constants import ATOMS
from pausepoint.engine.errors import UnstorableValueError

_CONTAINERS: Final = frozenset({dict, list, set})
_HOLDERS: Final = (tuple, frozenset, str, bytes, int, float)
_CONSTANTS: Final = (type, Enum, StoredObject, complex, range)
_MODULES_OF_CONSTANTS: Final = frozenset(
    {"datetime", "decimal", "fractions", "ipaddress", "pathlib", "re", "uuid", "zoneinfo"}
)
_copy: Final = methodcaller("copy")


def is_constant(kind: type) -> bool:
    return (
        issubclass(kind, _CONSTANTS) or kind.__module__.partition(".")[0] in _MODULES_OF_CONSTANTS
    )


@lru_cache(maxsize=1024)
def _sort_of(kind: Any) -> Literal["constant", "model", "object", "opaque"]:
    """An object holds nothing but references, while an array or a table is opaque.

    A model is a pydantic object whose assignments all go into the dicts that it already has.
    """
    if is_constant(kind):
        return "constant"
    if hasattr(kind, "__pydantic_fields_set__"):
        return "object" if kind.model_config.get("validate_assignment") else "model"
    is_object = hasattr(kind, "__dataclass_fields__") or issubclass(kind, _HOLDERS)
    return "object" if is_object else "opaque"


class Baseline:
    """It may take an unchanged value for a changed one.

    `fingerprint` is for opaque parts. What is inside the parts in `besides` is not watched.
    """

    def __init__(
        self, value: Any, fingerprint: Callable[[Any], bytes], besides: Iterable[Any] = ()
    ) -> None:
        self._fingerprint = fingerprint
        self._is_list = type(value) is list
        self._items: list[Any] = value.copy() if self._is_list else [value]
        self._item_count = len(self._items)
        """How many items are watched, with those that have left the list."""
        self.kinds: set[type] = set()
        """The classes of its parts, besides plain containers and `ATOMS`."""
        # Each sort of part, with what it is compared with.
        self._empty: list[Any] = []
        self._containers: list[Any] = []
        self._copies: list[Any] = []
        self._objects: list[Any] = []
        self._attributes: list[Any] = []
        self._opaque: list[Any] = []
        self._fingerprints: list[bytes | None] = []
        self._fields: list[tuple[Any, Any]] = []
        """Each model's dict with a copy, which only `restore` reads."""
        self._given: list[set[str]] = []
        """The names of the fields that each model was given. An assignment can only add one."""
        self._given_count = 0
        # Every part that refers to others, and those others, for an exact comparison.
        self._holders: list[Any] = []
        self._referents: list[Any] = []
        self._watch(self._items, {*map(id, besides)})

    def copy(self) -> Baseline:
        twin = object.__new__(Baseline)
        for name, part in vars(self).items():
            setattr(twin, name, part.copy() if type(part) in _CONTAINERS else part)
        return twin

    def _watch(self, level: list[Any], seen: set[int]) -> None:
        holders: list[Any] = []
        while level:
            containers: list[Any] = []
            instances: list[Any] = []
            for part in level:
                if type(part) in ATOMS:
                    continue
                if type(part) in _CONTAINERS and not part:
                    self._empty.append(part)
                elif (identity := id(part)) not in seen:
                    seen.add(identity)
                    (containers if type(part) in _CONTAINERS else instances).append(part)
            level = self._watch_instances(instances, holders) if instances else []
            if containers:
                holders += containers
                self._containers += containers
                self._copies += (copies := [*map(_copy, containers)])
                # Of the copies, since on Python 3.13 an object's `vars()` has no referents.
                level += get_referents(*copies)
        self._holders += holders
        self._referents += get_referents(*holders)

    def _watch_instances(self, instances: list[Any], holders: list[Any]) -> list[Any]:
        """Add to the `holders`, and return the parts inside that are still to be watched."""
        objects: list[Any] = []
        below: list[Any] = []
        self.kinds.update(map(type, instances))
        for part in instances:
            kind: type = type(part)
            if (sort := _sort_of(kind)) == "model":
                holders.append(part)
                objects.append(fields := part.__dict__)
                self._fields.append((fields, fields.copy()))
                self._given.append(given := part.__pydantic_fields_set__)
                self._given_count += len(given)
                below += part.__pydantic_extra__, part.__pydantic_private__
            elif sort == "object":
                getattr(part, "__dict__", None)  # Python makes that only on first use.
                objects.append(part)
            elif sort == "opaque":
                self._opaque.append(part)
                self._fingerprints.append(self._fingerprint_of(part))
        holders += objects
        self._objects += objects
        # The names of attributes are fixed, and comparing only their values takes half the time.
        self._attributes += (attributes := get_referents(*objects))
        return attributes + below

    def _fingerprint_of(self, part: Any) -> bytes | None:
        try:
            return self._fingerprint(part)
        except UnstorableValueError:  # It is cached on an object, or inside a registered type.
            return None

    def holds(self, value: Any, exactly: bool = False) -> bool:
        """Whether `value` is surely as it was. Unless `exactly`, equal parts count as the same."""
        return not self.differs(value, exactly) and None not in self._fingerprints

    def differs(self, value: Any, exactly: bool = False) -> bool:
        """Whether a change can be seen. One in a part that has no fingerprint is missed."""
        items = value if self._is_list else [value]
        try:
            if (
                any(self._empty)
                or self._containers != self._copies
                or not self._has_same_fingerprints()
            ):
                return True
            if not exactly:
                return items != self._items or get_referents(*self._objects) != self._attributes
        except Exception:  # A new part, such as an array, has no plain equality.
            return True
        return not (
            _are_identical(items, self._items)
            and _are_identical(get_referents(*self._holders), self._referents)
            and sum(map(len, self._given)) == self._given_count
        )

    def _has_same_fingerprints(self) -> bool:
        return not self._opaque or [*map(self._fingerprint_of, self._opaque)] == self._fingerprints

    def follow(self, value: Any) -> bool:
        """Move to the next value of a key, if it is the same or a list that keeps old items.

        Changes in place to what is kept still show. After False, make a new baseline.
        """
        if not self._is_list or type(value) is not list:
            return not self._is_list and value is self._items[0]
        old = self._items
        if _starts_with(value, old):
            new = value[len(old) :]
            old += new
        else:
            known = set(map(id, old))
            new = [item for item in value if id(item) not in known]
            self._items = value.copy()
        self._item_count += len(new)
        self._watch(new, set())
        return self._item_count <= 2 * len(value)

    def restore(self, value: Any, is_shared: Callable[[Any], bool] | None = None) -> bool:
        """Undo the changes to its lists, dicts and sets, and return whether those were all.

        If one of the changed parts `is_shared`, nothing is undone.
        """
        pairs = [*zip(self._containers, self._copies, strict=True), *self._fields]
        pairs += [(container, type(container)()) for container in self._empty]
        pairs += [(value, self._items)] if self._is_list else []
        # The others are left alone, since a parallel node may be reading them.
        changed = [pair for pair in pairs if not _holds_same(*pair)]
        if is_shared and any(is_shared(container) for container, _ in changed):
            return False
        for container, copy in changed:
            container.clear()
            (container.extend if type(container) is list else container.update)(copy)
        attributes = get_referents(*self._objects)
        return _are_identical(attributes, self._attributes) and self._has_same_fingerprints()

    def add(self, value: Any, seen: set[int]) -> list[Any]:
        """Watch one more value, and return those of its parts whose ids were not `seen`."""
        holders, empty = len(self._holders), len(self._empty)
        self._watch([value], seen)
        return self._holders[holders:] + self._empty[empty:]

    def count_references(self) -> int:
        """To all its parts. The count is higher while anything else holds one of them."""
        return sum(map(getrefcount, chain(self._holders, self._empty, self._given)))


def _are_identical(one: list[Any], other: list[Any]) -> bool:
    return len(one) == len(other) and all(map(is_, one, other))


def _holds_same(container: Any, copy: Any) -> bool:
    if type(container) is set:  # A copy may have another order.
        return bool(container == copy)
    if type(container) is dict and not _are_identical([*container.values()], [*copy.values()]):
        return False
    return _are_identical([*container], [*copy])


def _starts_with(items: list[Any], start: list[Any]) -> bool:
    try:
        return items[: len(start)] == start
    except Exception:
        return False

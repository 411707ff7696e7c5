"""The rows of the lasting store, which belong to no thread."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Final

from pausepoint.engine.errors import StorageError
from pausepoint.engine.tuples import NamedTuple
from pausepoint.storage.compact.listing import MAX_INDEXED_BYTES, is_plain_text

_END_OF_LABEL: Final = "\x01"
"""Sorts before any text, so a namespace comes right before those under it."""


class ItemRow(NamedTuple):
    namespace: str
    """As `namespace_text` gives it."""
    key: str
    data: bytes
    created_at: float
    updated_at: float


class Items(ABC):
    """Reading creates nothing. The first change sets up the database, or migrates it."""

    @abstractmethod
    def get(self, namespace: tuple[str, ...], key: str) -> ItemRow | None: ...

    @abstractmethod
    def put(self, rows: Sequence[ItemRow]) -> None:
        """Each row is of another item. One that is replaced keeps its `created_at`."""

    @abstractmethod
    def delete(self, namespace: tuple[str, ...], key: str) -> None: ...

    @abstractmethod
    def under(self, prefix: tuple[str, ...], limit: int, part: bytes = b"") -> list[ItemRow]:
        """The items of a namespace and of those under it, the latest change first.

        Those whose data lacks `part` may be left out.
        """

    @abstractmethod
    def namespaces(self, prefix: tuple[str, ...], limit: int) -> list[tuple[str, ...]]:
        """Those that start with `prefix` and hold an item, in order."""


def namespace_text(namespace: tuple[str, ...], key: str = "") -> str:
    """A namespace as one text. Raises unless every database can index it together with `key`."""
    text = _END_OF_LABEL.join((*namespace, ""))
    whole = text + key
    if (
        text.count(_END_OF_LABEL) != len(namespace)
        or not is_plain_text(whole)
        or len(whole.encode()) > MAX_INDEXED_BYTES
    ):
        raise StorageError(
            f"An item's namespace and key are text of at most {MAX_INDEXED_BYTES:,} bytes "
            f"together, without NUL, \\x01 or lone surrogates. {(*namespace, key)!r:.80} is not. "
            "Nothing was changed."
        )
    return text


def namespace_from(text: str) -> tuple[str, ...]:
    return tuple(text.split(_END_OF_LABEL)[:-1])


def namespace_range(prefix: tuple[str, ...]) -> tuple[str, str]:
    """The texts of the namespaces that start with `prefix` lie from the first up to the second."""
    low = namespace_text(prefix)
    return low, low[:-1] + "\x02" if prefix else "\U0010ffff" * 2

"""Values to bytes and back: equal and of the same type, or refused.

The bytes are msgpack. A list, a str or a dict with text keys is written as msgpack's own type, so
a grown value starts with the bytes of its old items; everything else is an extension. The same
value always gives the same bytes.
"""

from typing import Any

from pausepoint.engine.errors import DamagedDataError
from pausepoint.storage.codec.classes import register_script
from pausepoint.storage.codec.limits import MAX_BYTES, MAX_DEPTH
from pausepoint.storage.codec.reader import decode
from pausepoint.storage.codec.writer import (
    encode,
    encode_plain,
    list_body,
    list_header,
    register_type,
)

__all__ = [
    "MAX_BYTES",
    "MAX_DEPTH",
    "Serde",
    "decode",
    "encode",
    "encode_plain",
    "list_body",
    "list_header",
    "register_script",
    "register_type",
]

_FORMAT = "pausepoint"


class Serde:
    """The codec as a saver's `serde`."""

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return _FORMAT, encode(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, encoded = data
        if kind != _FORMAT:
            raise DamagedDataError(f"A stored value has the format {kind!r}, not {_FORMAT!r}.")
        return decode(encoded)

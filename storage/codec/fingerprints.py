"""A short stand-in for a value's bytes, for noticing that it has changed."""

import sys
from typing import Any

from xxhash import xxh3_128_digest

from pausepoint.storage.codec.writer import encode


def fingerprint(value: Any) -> bytes:
    """It differs whenever `encode(value)` does, and raises where that does."""
    numpy = sys.modules.get("numpy")
    if numpy and type(value) is numpy.ndarray and value.size and not value.dtype.hasobject:
        # Encoding would copy the array several times.
        data = numpy.ascontiguousarray(value).view(numpy.uint8)
        return xxh3_128_digest(data) + f"{value.dtype}{value.shape}".encode()
    return xxh3_128_digest(encode(value))

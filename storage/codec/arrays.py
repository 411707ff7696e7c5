"""numpy arrays and scalars, as their type, shape and raw bytes."""

import struct
from itertools import islice
from typing import Any, Final

from pausepoint.storage.codec.kinds import Kind, Refusal, exactly

_SHOWN: Final = 1000
_STRUCT_CODES: Final = {
    "b1": "?", "f2": "e", "f4": "f", "f8": "d",
    "i1": "b", "i2": "h", "i4": "i", "i8": "q", "u1": "B", "u2": "H", "u4": "I", "u8": "Q",
}  # fmt: skip


def _dump(array: Any) -> list[Any]:
    from numpy.lib.format import descr_to_dtype

    dtype = array.dtype
    if dtype.hasobject:
        raise Refusal(array, "it holds Python objects; store array.tolist()")
    description = dtype.descr if dtype.names else dtype.str
    if dtype.metadata or descr_to_dtype(description) != dtype:
        raise Refusal(array, f"its dtype {dtype} has no portable description")
    return [description, list(array.shape), array.tobytes()]


def _load(cls: Any, description: Any, shape: list[int], data: bytes) -> Any:
    from numpy.lib.format import descr_to_dtype

    dtype = descr_to_dtype(description)
    if dtype.hasobject:
        raise ValueError("an array of pointers")
    array = cls(exactly(list, shape), dtype, buffer=bytearray(exactly(bytes, data)))
    if array.nbytes != len(data):
        raise ValueError("an array of the wrong size")
    return array


def _dump_scalar(scalar: Any) -> list[Any]:
    import numpy

    parts = _dump(numpy.asarray(scalar))
    loaded = _load_scalar(None, *parts)
    if type(loaded) is not type(scalar) or (isinstance(scalar, str | bytes) and loaded != scalar):
        raise Refusal(scalar, "it would come back changed; store value.item()")
    return parts


def _load_scalar(cls: Any, description: Any, shape: list[int], data: bytes) -> Any:
    import numpy

    return _load(numpy.ndarray, description, shape, data)[()]


def _show(description: Any, shape: list[int], data: bytes) -> dict[str, Any]:
    fields = {"dtype": description, "shape": shape}
    if type(description) is str and (code := _STRUCT_CODES.get(description[1:])):
        numbers = struct.iter_unpack(description[0].replace("|", "=") + code, data)
        values = [number for (number,) in islice(numbers, _SHOWN + 1)]
        return {**fields, "values" if len(values) <= _SHOWN else "first_values": values[:_SHOWN]}
    return {**fields, "data": data}


ARRAY: Final = Kind(80, "numpy", "ndarray", _dump, _load, show=_show)
SCALAR: Final = Kind(81, "numpy", "generic", _dump_scalar, _load_scalar, show=_show)

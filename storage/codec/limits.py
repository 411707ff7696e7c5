"""How large and how deep a stored value may be."""

from typing import Any, Final

MAX_BYTES: Final = 256 * 2**20
MAX_DEPTH: Final = 100

SCALARS: Final = frozenset({str, int, float, bool, type(None), bytes})
PLAIN: Final = SCALARS | {list, dict}

_ITEM: Final = 64


def is_plain(container: Any, levels: int, weight: int = 2**22) -> bool:
    """Whether a list or dict holds only msgpack's own types, within these levels and this weight.

    ormsgpack cannot be left to find out: it writes a bytearray as bytes, and writes a cyclic value
    255 times over before it gives up. The weight counts characters and nested items, which stops
    a cycle or a much-shared part early.
    """
    level = [container]
    weight += _ITEM * len(container)
    while levels > 0:
        below = []
        for holder in level:
            weight -= _ITEM * len(holder)
            if weight < 0:
                return False
            for item in holder.values() if type(holder) is dict else holder:
                cls = type(item)
                if cls is str or cls is bytes:
                    weight -= len(item)
                elif cls in SCALARS:
                    continue
                elif cls is dict or cls is list:
                    below.append(item)
                else:
                    return False
        if not below:
            return weight >= -MAX_BYTES  # It has been walked to its end, so it is no cycle.
        level = below
        levels -= 1
    return False

"""Keeping the garbage collector out of the way while the program's own modules are imported."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Importing makes many objects and no garbage. Looking for some takes a tenth of its time.

    All that exists when the block ends is never looked at again, not even at exit. So this is not
    for the user's modules, whose open files must still be flushed then.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

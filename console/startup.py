"""Importing the program's own modules, with the garbage collector out of the way."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from types import ModuleType


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Importing makes many objects and no garbage. Looking for some takes a tenth of its time.

    All that exists afterwards is never looked at again, not even at exit. So this comes before the
    user's modules, whose open files must still be flushed then.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@cache
def load(module: str) -> ModuleType:
    with lasting_imports():
        return import_module(module)

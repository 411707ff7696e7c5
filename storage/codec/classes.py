"""What a class's instances hold, and how it is named in stored data and found again.

A name is `module:qualname`. A script's module is `__main__/<its name if imported>`. A class that
its qualname does not lead to, such as one defined in a function, has `#<number>` at the end.
"""

import os
import sys
from _thread import allocate_lock
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import count
from types import MemberDescriptorType, ModuleType
from typing import Any
from weakref import WeakValueDictionary

_MAIN = "__main__"
_IMMUTABLE_TYPE = 1 << 8
"""CPython's flag for a class that is defined in C."""
_MOVED = {
    "pausepoint.engine.graph.drawing": "pausepoint.engine.api.drawing",
    "pausepoint.engine.graph.retry": "pausepoint.engine.topology.retry",
    "pausepoint.engine.runtime.calls": "pausepoint.engine.api.calls",
    "pausepoint.engine.runtime.scope": "pausepoint.engine.execution.runtime",
}
"""Where the engine's storable classes were in 0.1.0, whose databases name them so."""

_scripts: dict[str, ModuleType] = {}
_numbered: WeakValueDictionary[str, type] = WeakValueDictionary()
_lookalikes: WeakValueDictionary[str, type] = WeakValueDictionary()
_numbering = allocate_lock()


def has_own_storage(cls: type) -> bool:
    """Whether this very class makes its instances in compiled code."""
    constructor = vars(cls).get("__new__")
    return constructor is not None and not isinstance(constructor, staticmethod)


def is_in_python(cls: type) -> bool:
    return not (cls.__flags__ & _IMMUTABLE_TYPE or has_own_storage(cls))


def caches_of(cls: type) -> set[str]:
    """Names in an instance's `__dict__` that are no part of its value."""
    members = (item for base in cls.__mro__ for item in vars(base).items())
    return {"__orig_class__", *(name for name, each in members if type(each) is cached_property)}


def without(fields: dict[str, Any], names: set[str]) -> dict[str, Any]:
    if names.isdisjoint(fields):
        return fields
    return {name: value for name, value in fields.items() if name not in names}


def attribute_reader(cls: type, ignoring: type = object) -> Callable[[Any], dict[str, Any]]:
    """What gives an instance's slots and `__dict__`, but not the slots of a base to be ignored."""
    caches, has_dict = caches_of(cls), bool(cls.__dictoffset__)
    slots = {
        name: member
        for base in reversed(cls.__mro__)
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType and base not in ignoring.__mro__
    }

    def read(value: Any) -> dict[str, Any]:
        fields = without(value.__dict__, caches) if has_dict else {}
        if not slots:
            return fields
        in_slots = {}
        for name, member in slots.items():
            with suppress(AttributeError):
                in_slots[name] = member.__get__(value)
        return in_slots | fields

    return read


def register_script(module: ModuleType) -> None:
    """Say that this imported file may also have been run as a script, and the other way round."""
    _scripts[module.__name__] = module


def name_of(cls: type) -> str:
    module = cls.__module__
    home = sys.modules.get(module)
    if home is not None and home is sys.modules.get(_MAIN):
        module = f"{_MAIN}/{home.__spec__.name if home.__spec__ else _stem(home)}"
    name = f"{module}:{cls.__qualname__}"
    if _member(home, cls.__qualname__) is cls:
        return name
    with _numbering:
        names = (f"{name}#{number}" for number in count(1))
        return next(each for each in names if _numbered.setdefault(each, cls) is cls)


def split(name: str) -> tuple[str, str]:
    """The module and the qualname, as a person would write them."""
    module, _, qualname = name.partition(":")
    return module.partition("/")[0], qualname.partition("#")[0]


def find(name: str) -> type | None:
    """The class with this name. Nothing is imported, and no `__getattr__` is called."""
    module, _, rest = name.partition(":")
    qualname, numbered, _ = rest.partition("#")
    if numbered and (known := _numbered.get(name) or _lookalikes.get(name)):
        return known
    homes = _homes(_MOVED.get(module, module))
    for home in homes:
        if (found := _member(home, qualname)) is not None:
            return found
    if numbered and (found := _newest({home.__name__ for home in homes}, qualname)):
        _lookalikes[name] = found
        return found
    return None


def _homes(module: str) -> list[ModuleType]:
    """The modules that a stored module name may mean here, the likeliest first."""
    is_script, _, imported = module.rpartition("/")
    homes = [sys.modules[imported]] if imported in sys.modules else []
    if homes and not is_script:
        return homes
    scripts = [sys.modules[_MAIN], *_scripts.values()]
    homes[:0] = (script for script in scripts if _stem(script) == imported.rpartition(".")[2])
    # A script that was renamed is still the script.
    return homes or (scripts if is_script else [])


def _stem(module: ModuleType) -> str:
    return os.path.splitext(os.path.basename(vars(module).get("__file__") or ""))[0]


def _member(holder: Any, qualname: str) -> type | None:
    for part in qualname.split("."):
        if not issubclass(type(holder), ModuleType | type):
            return None
        holder = vars(holder).get(part)
    return holder if issubclass(type(holder), type) else None


def _newest(modules: set[str], qualname: str) -> type | None:
    """A class that this process has defined but not stored: a graph factory's, after a restart."""
    seen = {id(object)}
    classes: list[type] = [object] if modules else []
    found = None
    for cls in classes:
        if cls.__qualname__ == qualname and cls.__module__ in modules:
            found = cls
        subclasses: list[type] = type.__subclasses__(cls)
        for subclass in subclasses:
            if id(subclass) not in seen:
                seen.add(id(subclass))
                classes.append(subclass)
    return found

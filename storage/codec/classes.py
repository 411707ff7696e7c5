"""How a class is named in stored data, and found again among the modules already imported.

A name is `module:qualname`. A script's module is `__main__/<its name if imported>`. A class that
its qualname does not lead to, such as one defined in a function, has `#<number>` at the end.
"""

import os
import sys
from _thread import allocate_lock
from itertools import count
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

_MAIN = "__main__"

_scripts: dict[str, ModuleType] = {}
_numbered: WeakValueDictionary[str, type] = WeakValueDictionary()
_lookalikes: WeakValueDictionary[str, type] = WeakValueDictionary()
_numbering = allocate_lock()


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
    homes = _homes(module)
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

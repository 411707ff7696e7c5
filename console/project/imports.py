"""Import the user's module under the name that their own program knows it by.

The name matters: a stored value names its class by module.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from pausepoint.console.project.changes import STANDARD_LIBRARY
from pausepoint.console.project.errors import GraphLoadError
from pausepoint.console.project.manifest import Target
from pausepoint.engine.errors import suggest

_RELATIVE_IMPORT = re.compile(rb"^\s*from\s+\.[\w.]*\s+import\b", re.MULTILINE)


def extend_path(folders: Iterable[Path]) -> None:
    """Search these folders, and their `src`, before installed packages.

    They come after the standard library, which a user's `email.py` must not hide from the console.
    """
    place = sys.path.index(STANDARD_LIBRARY) + 1 if STANDARD_LIBRARY in sys.path else 0
    for folder in folders:
        for entry in (os.path.realpath(folder / "src"), os.path.realpath(folder)):
            if entry not in sys.path and os.path.isdir(entry):
                sys.path.insert(place, entry)


class Importer:
    """Imports the targets of one project."""

    def __init__(self) -> None:
        self._by_file: dict[Path, ModuleType] = {}
        self._roots: set[Path] = set()

    def module(self, target: Target) -> ModuleType:
        if target.file is None:
            return importlib.import_module(target.source)
        file = target.file.resolve()
        if not file.is_file():
            nearby = [other.name for other in file.parent.glob("*.py")]
            hint = suggest(file.name, nearby) if nearby else ""
            raise GraphLoadError(f"Cannot load {target}: there is no file {file}. {hint}".strip())
        if file.suffix != ".py":
            raise GraphLoadError(f"Cannot load {target}: a graph is in a .py file.")
        if file not in self._by_file:
            self._by_file[file] = self._from_file(target, file)
        return self._by_file[file]

    def _from_file(self, target: Target, file: Path) -> ModuleType:
        root = _import_root(file)
        extend_path((root,))
        # A script in a package may import the files beside it by their bare names. They come last,
        # or `agents/agents.py` would hide its own package, and `agents/openai.py` an installed one.
        if str(file.parent) not in sys.path:
            sys.path.append(str(file.parent))
        self._roots.add(root)
        parts = file.relative_to(root).with_suffix("").parts
        name = ".".join(parts).removesuffix(".__init__")
        # Python keeps one module per name, so this file would silently be given another folder's
        # `state.py` for its own. Setting those aside shows whether it asks for one.
        rivals = {other: sys.modules.pop(other) for other in self._rivals(root)}
        taken = name in rivals
        try:
            module = _execute(name, file, taken=taken)
            clashes = [other for other in rivals if other in sys.modules]
        finally:
            sys.modules.update(rivals)
        if clashes:
            raise GraphLoadError(
                f"Cannot load {target}: it and another graph each import their own module "
                f"{clashes[0]!r}. Rename one, or load one graph at a time."
            )
        return module

    def _rivals(self, root: Path) -> list[str]:
        """Modules from other graphs' folders that have a namesake in this one."""
        if not (others := self._roots - {root}):
            return []
        return [
            file.stem
            for file in root.glob("*.py")
            if (origin := getattr(sys.modules.get(file.stem), "__file__", None))
            and Path(origin).parent in others
        ]


def _import_root(file: Path) -> Path:
    """The folder above the file's outermost package."""
    root = file.parent
    # A folder without `__init__.py` is a package too, if its files import relatively.
    if not (root / "__init__.py").exists() and _RELATIVE_IMPORT.search(file.read_bytes()):
        root = root.parent
    while (root / "__init__.py").exists() and root.name.isidentifier():
        root = root.parent
    return root


def _execute(name: str, file: Path, *, taken: bool) -> ModuleType:
    if not taken and _origin(name) == file:
        return importlib.import_module(name)
    # The name leads elsewhere, as `email` does, or the file's name is no module's.
    name = f"_graphs.{file.stem}"
    while name in sys.modules:
        name = f"_{name}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _origin(name: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:
        return None
    except ModuleNotFoundError as error:
        if error.name and f"{name}.".startswith(f"{error.name}."):
            return None
        raise  # The package's own `__init__.py` lacks something.
    return Path(spec.origin).resolve() if spec and spec.origin else None

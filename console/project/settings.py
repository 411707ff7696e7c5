"""Where the database and the graphs are named: options, variables, or the project's files."""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from pausepoint.console.project.errors import SettingsError
from pausepoint.console.project.files import read_file, read_json
from pausepoint.engine.errors import suggest


class Target(NamedTuple):
    """A variable in a file or a module. A file and a module are both looked for in `folder`."""

    source: str
    variable: str
    folder: Path
    name: str | None = None
    """Its key in `langgraph.json`."""

    @classmethod
    def parse(cls, text: str, folder: Path, name: str | None = None) -> Target:
        source, _, variable = (part.strip() for part in text.rpartition(":"))
        if not source or not all(part.isidentifier() for part in variable.split(".")):
            raise SettingsError(
                f"The graph {text!r} should be written file.py:name or package.module:name."
            )
        return cls(source, variable, folder, name)

    @property
    def file(self) -> Path | None:
        source = self.source.replace("\\", "/")
        if source.lower().endswith(".py") or "/" in source:
            return self.folder / os.path.expanduser(source)
        return None

    def __str__(self) -> str:
        return f"{self.source}:{self.variable}"


class Sources(NamedTuple):
    """The graphs to load, and what their code expects to find."""

    targets: tuple[Target, ...] = ()
    search_path: tuple[Path, ...] = ()
    env: Path | dict[str, str] | None = None

    def variables(self) -> dict[str, str]:
        """An env file that is not there sets nothing: such files are rarely committed."""
        if not isinstance(self.env, Path):
            return self.env or {}
        if not self.env.exists():
            return {}
        from dotenv import dotenv_values
        from dotenv.parser import parse_stream

        text = read_file(self.env)
        for binding in parse_stream(io.StringIO(text)):
            if binding.error:  # The line itself may hold a secret, so only its number is told.
                raise SettingsError(
                    f"Line {binding.original.line} of {self.env} should be written NAME=value."
                )
        values = dotenv_values(stream=io.StringIO(text))
        return {name: value for name, value in values.items() if value is not None}


class Settings:
    """For the database and for the graphs alike, the first place that names any wins.

    A file is read only once something is looked up in it, so that options get past a broken one.
    """

    def __init__(self, db: str | None = None, graphs: Sequence[str] = ()) -> None:
        self._db = db
        self._graphs = graphs
        self._here = Path.cwd()

    @cached_property
    def db(self) -> str | None:
        if self._db is not None:
            return _location(self._db, "--db", Path())
        if text := os.environ.get("PAUSEPOINT_DB", "").strip():
            return _location(text, "PAUSEPOINT_DB", Path())
        if (given := self._table.get("db")) is not None:
            return _location(given, f"`db` in {self._root / 'pyproject.toml'}", self._root)
        return None

    @cached_property
    def sources(self) -> Sources:
        variable = os.environ.get("PAUSEPOINT_GRAPH", "").split(",")
        if named := self._graphs or [text for text in variable if text.strip()]:
            return Sources(tuple(Target.parse(text, self._here) for text in named), (self._here,))
        if (given := self._table.get("graph")) is not None:
            named = given if isinstance(given, list) else [given]
            if not all(isinstance(text, str) for text in named):
                raise SettingsError(
                    f"`graph` in {self._root / 'pyproject.toml'} should be a target such as "
                    '"app.py:graph", or a list of them.'
                )
            return Sources(tuple(Target.parse(text, self._root) for text in named), (self._root,))
        manifest = self._root / "langgraph.json"
        return _read_manifest(manifest) if manifest.is_file() else Sources()

    @cached_property
    def _root(self) -> Path:
        """The nearest folder that has either file."""
        for folder in (self._here, *self._here.parents):
            # Anyone can leave a file in a shared folder such as /tmp, and these name code to run.
            if folder != self._here and folder.stat().st_mode & stat.S_ISVTX:
                break
            if any(
                (folder / name).exists() for name in ("pyproject.toml", "langgraph.json", ".git")
            ):
                return folder
        return self._here

    @cached_property
    def _table(self) -> dict[str, Any]:
        path = self._root / "pyproject.toml"
        if not path.is_file():
            return {}
        import tomllib

        try:
            table: Any = tomllib.loads(read_file(path))
        except tomllib.TOMLDecodeError as error:
            raise SettingsError(f"{path} is not TOML: {error}.") from None
        for name in ("tool", "pausepoint"):
            table = _folded(table, f"[tool.pausepoint] in {path}").get(name, {})
        settings = _folded(table, f"[tool.pausepoint] in {path}")
        for key in settings:
            if key not in ("db", "graph"):
                raise SettingsError(
                    f"[tool.pausepoint] in {path} has no setting {key!r}. "
                    + suggest(key, ("db", "graph"))
                )
        return settings


def data_folder() -> Path:
    import platformdirs

    return platformdirs.user_data_path("pausepoint", appauthor=False)


def _location(given: object, origin: str, folder: Path) -> str:
    # An empty option is usually an unset shell variable: falling back would open another database.
    if not isinstance(given, str) or not (text := given.strip()):
        raise SettingsError(f"{origin} should be the path or URL of a database.")
    return text if "://" in text else str(folder / os.path.expanduser(text))


def _folded(table: object, name: str) -> dict[str, Any]:
    """A table of settings, whose keys count in any letter case."""
    if not isinstance(table, dict):
        raise SettingsError(f"{name} should be a table of settings.")
    return {key.strip().lower(): value for key, value in table.items()}


def _read_manifest(path: Path) -> Sources:
    folder = path.parent
    manifest = _folded(read_json(read_file(path), str(path)), str(path))
    graphs = manifest.get("graphs")
    if not isinstance(graphs, dict):
        raise SettingsError(f'{path} should have "graphs": {{"name": "./file.py:graph"}}.')
    targets = []
    for name, entry in graphs.items():
        text = _folded(entry, name).get("path") if isinstance(entry, dict) else entry
        if not isinstance(text, str):
            raise SettingsError(f'The graph {name!r} in {path} should be like "./file.py:graph".')
        targets.append(Target.parse(text, folder, name))

    # Entries that start with a dot are the app's own folders, which a deployment would install.
    dependencies = manifest.get("dependencies") or []
    if not isinstance(dependencies, list):
        raise SettingsError(f'"dependencies" in {path} should be a list.')
    local = [folder / entry for entry in map(str, dependencies) if entry.startswith(".")]

    env = manifest.get("env")
    if isinstance(env, dict) and all(isinstance(value, str) for value in env.values()):
        return Sources(tuple(targets), (folder, *local), env)
    if isinstance(env, str | None):
        return Sources(tuple(targets), (folder, *local), folder / env.strip() if env else None)
    raise SettingsError(f'"env" in {path} should be a path, or an object whose values are text.')

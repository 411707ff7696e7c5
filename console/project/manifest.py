"""Where graphs are, as an option or a `langgraph.json` names them."""

import io
import os
from pathlib import Path
from typing import Any, Final, Self

from pausepoint.console.project.errors import SettingsError
from pausepoint.console.project.files import read_file, read_json
from pausepoint.engine.tuples import NamedTuple

_JAVASCRIPT: Final = (".ts", ".mts", ".cts", ".js", ".mjs", ".cjs")


class Target(NamedTuple):
    """A variable in a file or a module. A file and a module are both looked for in `folder`."""

    source: str
    variable: str
    folder: Path
    name: str | None = None
    """Its key in `langgraph.json`."""

    @classmethod
    def parse(cls, text: str, folder: Path, name: str | None = None) -> Self:
        source, _, variable = (part.strip() for part in text.rpartition(":"))
        target = cls(source, variable, folder, name)
        is_name = all(part.isidentifier() for part in variable.split("."))
        if not source or not (is_name or target.is_javascript):
            raise SettingsError(
                f"The graph {text!r} should be written file.py:name or package.module:name."
            )
        return target

    @property
    def is_javascript(self) -> bool:
        return self.name is not None and self.source.lower().endswith(_JAVASCRIPT)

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
    manifest: Path | None = None
    """The `langgraph.json` that they come from."""

    def variables(self) -> dict[str, str]:
        """An env file that is not there sets nothing: such files are rarely committed.

        As under `langgraph dev`, python-dotenv passes over a stray line and logs its number.
        """
        if not isinstance(self.env, Path):
            return self.env or {}
        if not self.env.exists():
            return {}
        from dotenv import dotenv_values

        values = dotenv_values(stream=io.StringIO(read_file(self.env)))
        return {name: value for name, value in values.items() if value is not None}


def folded_table(table: object, name: str) -> dict[str, Any]:
    """A table of settings, whose keys count in any letter case."""
    if not isinstance(table, dict):
        raise SettingsError(f"{name} should be a table of settings.")
    return {key.strip().lower(): value for key, value in table.items()}


def read_manifest(path: Path) -> Sources:
    manifest = folded_table(read_json(read_file(path), str(path)), str(path))
    search_path = (path.parent, *_local_folders(manifest.get("dependencies") or [], path))
    targets = _targets(manifest.get("graphs"), path)
    return Sources(targets, search_path, _env(manifest.get("env"), path), path)


def _targets(graphs: object, path: Path) -> tuple[Target, ...]:
    if not isinstance(graphs, dict):
        raise SettingsError(f'{path} should have "graphs": {{"name": "./file.py:graph"}}.')
    targets = []
    for name, entry in graphs.items():
        text = folded_table(entry, name).get("path") if isinstance(entry, dict) else entry
        if not isinstance(text, str):
            raise SettingsError(f'The graph {name!r} in {path} should be like "./file.py:graph".')
        targets.append(Target.parse(text, path.parent, name))
    return tuple(targets)


def _local_folders(dependencies: object, path: Path) -> list[Path]:
    """The app's own folders, which a deployment would install. The other entries are packages."""
    if not isinstance(dependencies, list):
        raise SettingsError(f'"dependencies" in {path} should be a list.')
    folders = (path.parent / str(entry).strip() for entry in dependencies)
    return [folder for folder in folders if os.path.isdir(folder)]


def _env(env: object, path: Path) -> Path | dict[str, str] | None:
    if isinstance(env, dict) and all(isinstance(value, str) for value in env.values()):
        return env
    if isinstance(env, str | None):
        return path.parent / env.strip() if env else None
    raise SettingsError(f'"env" in {path} should be a path, or an object whose values are text.')

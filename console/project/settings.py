"""Where the database and the graphs are named: options, variables, or the project's files."""

import os
import stat
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Final

from pausepoint.console.project.errors import SettingsError
from pausepoint.console.project.files import read_file
from pausepoint.console.project.manifest import Sources, Target, folded_table, read_manifest
from pausepoint.engine.errors import suggest
from pausepoint.engine.tuples import NamedTuple

_KEYS: Final = ("db", "graph", "store", "columns")


class Options(NamedTuple):
    """What every command takes."""

    db: str | None = None
    graphs: Sequence[str] = ()
    demo: bool = False
    fresh: bool = False
    """Seed the demo again."""
    read_only: bool = False
    reviewer: str | None = None
    config: dict[str, Any] | None = None
    context: dict[str, Any] | None = None
    store: str | None = None
    team: bool = False
    """The demo is the one with rules, for a worker to serve."""

    @property
    def for_backend(self) -> dict[str, Any]:
        """Those that every kind of backend is given as they are."""
        names = ("reviewer", "read_only", "config", "context")
        return {name: getattr(self, name) for name in names}


class Settings:
    """For the database and for the graphs alike, the first place that names any wins.

    A file is read only once something is looked up in it, so that options get past a broken one.
    """

    def __init__(
        self, db: str | None = None, graphs: Sequence[str] = (), store: str | None = None
    ) -> None:
        self._db = db
        self._store = store
        self._graphs = graphs
        self._here = Path.cwd()

    @cached_property
    def db(self) -> str | None:
        return self._location("db", self._db)

    @cached_property
    def store(self) -> str | None:
        """A database, or a target such as `file.py:name`."""
        return self._location("store", self._store)

    @cached_property
    def columns(self) -> dict[str, tuple[str, ...]]:
        """By graph, the fields that the inbox shows first."""
        given = self._table.get("columns", {})
        if not isinstance(given, dict) or not all(map(_is_list_of_text, given.values())):
            raise SettingsError(
                f"`columns` in {self._file} should give each graph a list of fields, as in "
                'columns.refunds = ["amount", "reason"].'
            )
        return {graph: tuple(name.strip() for name in names) for graph, names in given.items()}

    @cached_property
    def sources(self) -> Sources:
        variable = os.environ.get("PAUSEPOINT_GRAPH", "").split(",")
        if named := self._graphs or [text for text in variable if text.strip()]:
            return Sources(tuple(Target.parse(text, self._here) for text in named), (self._here,))
        if (given := self._table.get("graph")) is not None:
            named = given if isinstance(given, list) else [given]
            if not _is_list_of_text(named):
                raise SettingsError(
                    f"`graph` in {self._file} should be a target such as "
                    '"app.py:graph", or a list of them.'
                )
            return Sources(tuple(Target.parse(text, self.root) for text in named), (self.root,))
        manifest = self.root / "langgraph.json"
        return read_manifest(manifest) if manifest.is_file() else Sources()

    @cached_property
    def root(self) -> Path:
        """The nearest folder that is the top of a project."""
        for folder in (self._here, *self._here.parents):
            # Anyone can leave a file in a shared folder such as /tmp, and these name code to run.
            if folder != self._here and folder.stat().st_mode & stat.S_ISVTX:
                break
            if is_project(folder):
                return folder
        return self._here

    @property
    def _file(self) -> Path:
        return self.root / "pyproject.toml"

    def _location(self, name: str, option: str | None) -> str | None:
        variable = f"PAUSEPOINT_{name.upper()}"
        if option is not None:
            return _location(option, f"--{name}", Path())
        if text := os.environ.get(variable, "").strip():
            return _location(text, variable, Path())
        if (given := self._table.get(name)) is not None:
            return _location(given, f"`{name}` in {self._file}", self.root)
        return None

    @cached_property
    def _table(self) -> dict[str, Any]:
        path = self._file
        if not path.is_file():
            return {}
        table: Any = _parsed(read_file(path), path)
        for name in ("tool", "pausepoint"):
            table = folded_table(table, f"[tool.pausepoint] in {path}").get(name, {})
        settings = folded_table(table, f"[tool.pausepoint] in {path}")
        for key, value in settings.items():
            if any("\0" in text for text in _texts(value)):
                raise SettingsError(f"`{key}` in {path} holds a NUL, which no name can have.")
            if key not in _KEYS:
                raise SettingsError(
                    f"[tool.pausepoint] in {path} has no setting {key!r}. " + suggest(key, _KEYS)
                )
        return settings


@lru_cache(maxsize=1)
def _parsed(text: str, path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not TOML: {error}.") from None
    except RecursionError:
        raise SettingsError(f"{path} is nested too deeply to be read.") from None
    except ValueError as error:  # Python refuses a number with thousands of digits.
        raise SettingsError(f"{path} cannot be read: {error}.") from None


def is_project(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("pyproject.toml", "langgraph.json", ".git"))


def data_folder() -> Path:
    import platformdirs

    return platformdirs.user_data_path("pausepoint", appauthor=False)


def is_server(location: str) -> bool:
    from pausepoint.storage.location import is_connection_string

    return "://" in location or is_connection_string(location)


def _location(given: object, origin: str, folder: Path) -> str:
    # An empty option is usually an unset shell variable: falling back would open another database.
    if not isinstance(given, str) or not (text := given.strip()):
        raise SettingsError(f"{origin} should be the path or URL of a database.")
    return text if is_server(text) else str(folder / os.path.expanduser(text))


def _is_list_of_text(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _texts(value: object) -> list[str]:
    return [each for each in (value if isinstance(value, list) else [value]) if type(each) is str]

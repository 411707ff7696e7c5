"""The demo's own database: seeded once, and kept between sittings."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path
from types import ModuleType

from pausepoint.console.backends.sources import LoadedGraph, LoadedGraphs
from pausepoint.console.project.errors import SettingsError
from pausepoint.console.project.settings import data_folder, is_server
from pausepoint.engine.checkpoint.saver import Reader
from pausepoint.engine.checkpoint.threads import ThreadQuery
from pausepoint.storage import SqliteSaver


@cache
def demo_graphs() -> LoadedGraphs:
    from pausepoint import demos
    from pausepoint.demos import catalog

    graphs = catalog.graphs()
    modules = (each for each in vars(demos).values() if isinstance(each, ModuleType))
    targets = {
        id(value): f"{module.__name__}:{variable}"
        for module in modules
        for variable, value in vars(module).items()
    }
    return LoadedGraphs(
        tuple(
            LoadedGraph(name, True, each, target=targets[id(each)]) for name, each in graphs.items()
        )
    )


def demo_location(db: str | None, *, fresh: bool, team: bool) -> str:
    """The path of a seeded database. One that exists is never seeded, and only ours is replaced."""
    if db is not None and is_server(db):
        raise SettingsError("The demo keeps its threads in a file. Leave --db out, or give a path.")
    path = Path(db) if db else data_folder() / ("demo-team.db" if team else "demo.db")
    if db and fresh and path.exists():
        raise SettingsError(
            f"--fresh replaces only the demo's own database, so {path} was left as it is."
        )
    try:
        if db is None:
            data_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        if fresh:
            for suffix in ("", "-wal", "-shm"):
                Path(f"{path}{suffix}").unlink(missing_ok=True)
        if not os.path.lexists(path):
            _seed(path, team)
    except OSError as error:
        raise SettingsError(f"Cannot write the demo to {path}: {error.strerror}.") from None
    return str(path)


def require_demo(reader: Reader, label: str) -> None:
    """The demo's graphs must not be let loose on real threads."""

    def threads(graph: str | None) -> int:
        return sum(reader.count_threads(ThreadQuery(graph=graph)).values())

    if not 0 < threads(None) == sum(threads(each.name) for each in demo_graphs().graphs):
        raise SettingsError(
            f"{label} is not a demo database, and was left as it is. Leave --db out, or give a "
            "path that does not exist yet."
        )


def _seed(path: Path, team: bool) -> None:
    """Seeded aside and then moved, so that an interrupted start leaves no half of a demo."""
    from tempfile import TemporaryDirectory

    from pausepoint.demos import catalog

    with TemporaryDirectory(prefix=".demo-", dir=path.parent) as folder:
        draft = Path(folder, path.name)
        with SqliteSaver.from_conn_string(str(draft)) as saver:
            (catalog.seed_team if team else catalog.seed)(saver)
        if not os.path.lexists(path):
            draft.rename(path)

"""From what the user asked for to a desk."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pausepoint.console.desk import Desk, LoadGraphs, as_config
from pausepoint.console.project.database import open_database
from pausepoint.console.project.demo import demo_graphs, demo_location, require_demo
from pausepoint.console.project.errors import SettingsError
from pausepoint.console.project.loader import Loader
from pausepoint.console.project.settings import Settings


@dataclass
class Options:
    """What every command takes."""

    db: str | None = None
    graphs: list[str] = field(default_factory=list)
    demo: bool = False
    fresh: bool = False
    """Seed the demo again."""
    read_only: bool = False
    reviewer: str | None = None
    config: dict[str, Any] | None = None
    context: dict[str, Any] | None = None


@contextmanager
def open_desk(options: Options, *, create: bool = False, code: bool = True) -> Iterator[Desk]:
    """Only with `create` is a missing database made. Without `code`, no graph is ever imported."""
    settings = Settings(options.db, options.graphs)
    load: LoadGraphs | None = None
    with ExitStack() as closing:
        if options.demo:
            if options.graphs:
                raise SettingsError("The demo brings its own graphs. Leave --graph out.")
            given = None if options.db is None else settings.db
            location: str | None = demo_location(given, fresh=options.fresh)
            load = demo_graphs
        else:
            location = settings.db
            if code and settings.sources.targets:
                loader = Loader(settings.sources, as_config(options.config or {}))
                load = partial(_by_name, loader)
                closing.callback(loader.close)
        reader, label = open_database(
            location,
            load,
            closing,
            create=create and not options.read_only,
            read_only=options.read_only,
        )
        if options.demo and options.db is not None:
            require_demo(reader, label)
        yield Desk(
            reader,
            load,
            reviewer=options.reviewer,
            read_only=options.read_only,
            config=options.config,
            context=options.context,
            label=label,
        )


def _by_name(loader: Loader) -> dict[str, Any]:
    graphs, failures = loader.load()
    if not graphs:
        raise next(iter(failures.values()))
    return {each.name: each.graph for each in graphs}

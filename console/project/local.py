"""The graphs and the database of a project, or of the demo, as this process opens them."""

from __future__ import annotations

import os
from contextlib import ExitStack, closing
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pausepoint.console import startup
from pausepoint.console.backends.config import as_config
from pausepoint.console.backends.local import LocalBackend
from pausepoint.console.backends.native import NativeEngine
from pausepoint.console.backends.sources import (
    NO_STORE,
    FixedGraphs,
    GraphSource,
    LoadedGraphs,
    StoreChoice,
)
from pausepoint.console.project.database import Database, Opener
from pausepoint.console.project.errors import SettingsError
from pausepoint.console.project.manifest import Sources, Target
from pausepoint.console.project.settings import Options, Settings, is_server
from pausepoint.console.review.backend import Backend
from pausepoint.engine.constants import Config

if TYPE_CHECKING:
    from pausepoint.console.project.loader import Loader


def local_backend(
    options: Options, settings: Settings, opened: ExitStack, *, create: bool, code: bool
) -> Backend:
    graphs, database = (
        _demo(options, settings, opened)
        if options.demo
        else _project(options, settings, opened, create=create, code=code)
    )
    return LocalBackend(database.engine, graphs, label=database.label, **options.for_backend)


class _OnFirstUse:
    """A `GraphSource` that spares the commands that only read the import of the loader."""

    def __init__(self, sources: Sources, config: Config, opened: ExitStack) -> None:
        self._arguments = sources, config
        self._opened = opened.enter_context(ExitStack())
        self.is_for_native = False

    @cached_property
    def loader(self) -> Loader:
        if self.is_for_native:  # The user's module would import it, too late to be lasting.
            startup.load("pausepoint.engine.api.builder")
        from pausepoint.console.project.loader import Loader

        return self._opened.enter_context(closing(Loader(*self._arguments)))

    def load(self, config: Config | None = None) -> LoadedGraphs:
        return self.loader.load(config)

    def changed_files(self) -> list[str]:
        return self.loader.changed_files()

    def reload(self) -> LoadedGraphs:
        return self.loader.reload()


def _project(
    options: Options, settings: Settings, opened: ExitStack, *, create: bool, code: bool
) -> tuple[GraphSource | None, Database]:
    sources = settings.sources if code else Sources()
    loader = _OnFirstUse(sources, as_config(options.config or {}), opened)
    graphs = loader if sources.targets else None
    opener = Opener(
        graphs,
        opened,
        # With no graph to run and nothing to import, a missing database is a mistyped path.
        create=create and (graphs is not None or not code) and not options.read_only,
        read_only=options.read_only,
        store=_store_choice(settings, loader),
    )
    if settings.db is None:
        return graphs, opener.open_default(sources.manifest)
    database = opener.open(settings.db)
    loader.is_for_native = isinstance(database.engine, NativeEngine)
    return graphs, database


def _demo(options: Options, settings: Settings, opened: ExitStack) -> tuple[GraphSource, Database]:
    from pausepoint.console.project.demo import demo_graphs, demo_location, require_demo

    if options.graphs:
        raise SettingsError("The demo brings its own graphs. Leave --graph out.")
    given = None if options.db is None else settings.db
    location = demo_location(given, fresh=options.fresh, team=options.team)
    opener = Opener(None, opened, create=False, read_only=options.read_only)
    database = opener.open(location)
    if given is not None:
        require_demo(database.engine.reader, database.label)
    return FixedGraphs(demo_graphs), database


def _store_choice(settings: Settings, loader: _OnFirstUse) -> StoreChoice:
    text = settings.store
    if text is None or is_server(text):
        return text
    if os.path.isfile(text):
        return os.path.abspath(text)
    # A value from pyproject.toml has been made a path under the project's root.
    written = text.removeprefix(f"{settings.root}{os.sep}")
    if written.lower() == NO_STORE:
        return NO_STORE
    if ":" not in os.path.splitdrive(written)[1]:
        raise SettingsError(
            f"There is no store at {text}. --store takes the database of the app's store, "
            f"file.py:name, or {NO_STORE}."
        )
    target = Target.parse(written, Path.cwd() if written == text else settings.root)
    return cache(lambda: loader.loader.load_object(target))

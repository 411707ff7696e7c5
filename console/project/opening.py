"""From what the user asked for to a backend."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from pausepoint.console.project.settings import Options, Settings
from pausepoint.console.review.backend import Backend


@contextmanager
def open_backend(options: Options, *, create: bool = False, code: bool = True) -> Iterator[Backend]:
    """Only with `create` is a missing database made. Without `code`, no graph is ever imported."""
    settings = Settings(options.db, options.graphs, options.store)
    with ExitStack() as opened:
        if not options.demo and (settings.db or "").lower().startswith(("http://", "https://")):
            # A server runs its own code, so no graph is loaded.
            from pausepoint.console.backends.server import ServerBackend

            backend: Backend = ServerBackend(str(settings.db), **options.for_backend)
        else:
            from pausepoint.console.project.local import local_backend

            backend = local_backend(options, settings, opened, create=create, code=code)
        yield opened.enter_context(closing(backend))

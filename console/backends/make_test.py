"""A pytest file that runs one recorded step again."""

from __future__ import annotations

from pausepoint.console.backends.catalog import Catalog
from pausepoint.console.review.backend import Backend
from pausepoint.console.review.requests import Place


def make_test(backend: Backend, catalog: Catalog, thread_id: str, at: Place) -> str:
    raise NotImplementedError
